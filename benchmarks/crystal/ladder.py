"""The ladder from the truth down to a model that sees pictures, and perception's share."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probegym.analysts.crystal.solve import solve
from probegym.benchmarks.crystal.controls import share
from probegym.benchmarks.llm.agents import named_model
from probegym.benchmarks.statistics import with_interval
from probegym.envs.crystal import words
from probegym.envs.loading import load
from probegym.physics.crystal.cameras import CamerasLike, read_cameras
from probegym.physics.crystal.crystal import Crystal, CrystalsLike, read_crystals
from probegym.physics.crystal.render import render_all
from probegym.physics.crystal.symmetry import GROUP_SYSTEMS, space_group, stable_labels
from probegym.physics.crystal.triangulation import Projections, triangulate
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.executor import Progress

Model = Callable[[str, Sequence[np.ndarray]], str]
"""`model(prompt, images)` returns its reply. The images are RGB bytes, and there may be none."""

RUNGS = {
    "R0": "spglib on the truth",
    "R1": "ideal oracle (privileged)",
    "R2": "solver, from pixels",
    "R3": "model, given the structure as text",
    "R4": "model, given the pictures",
    "no_image": "model, given the formula",
}
_ANSWERS = {"system": 7, "space_group": 230}


@dataclass(frozen=True)
class Ladder:
    """`right` says for each rung which structures it got."""

    task: str
    names: tuple[str, ...]
    right: dict[str, np.ndarray]

    @property
    def perception_share(self) -> float | None:
        """(R3 − R4)/(R1 − R4). None without a model, or if R4 is at the ceiling."""
        mean = {rung: float(own.mean()) for rung, own in self.right.items()}
        if "R4" not in mean or mean["R1"] <= mean["R4"]:
            return None
        return (mean["R3"] - mean["R4"]) / (mean["R1"] - mean["R4"])

    def record(self) -> dict[str, Any]:
        rungs = {rung: share(own) for rung, own in self.right.items()}
        facts = {"task": self.task, "n": len(self.names), "rungs": rungs}
        return facts | {"perception_share": self.perception_share}

    def text(self) -> str:
        lines = [f"crystal/{self.task}, {len(self.names)} structures"]
        for rung, own in self.record()["rungs"].items():
            figure = with_interval(own["accuracy"], own["ci95"])
            lines.append(f"  {rung:<9}{figure}  {RUNGS[rung]}")
        if self.perception_share is not None:
            lines.append(f"  Perception share {self.perception_share:.3f}")
        return "\n".join(lines)


def ladder(
    structures: CrystalsLike,
    model: Model | str | None = None,
    *,
    task: str = "system",
    cameras: CamerasLike = "standard",
    samples: int = 3,
    progress: Progress | None = None,
    **picture: Any,
) -> Ladder:
    """Score rungs R0 to R2, and with a `model` also R3, R4 and the no-image control.

    The model is asked `samples` times and its commonest answer counts; a reply that names nothing
    is wrong. As text it is `llm:MODEL` or `package.module:name`. Quarantined structures are left
    out. Other keywords are `render`'s.
    """
    if isinstance(model, str):
        model = named_model(model) if model.lower().startswith("llm:") else load(model, "model")
    if (task := task.removeprefix("crystal/")) not in _ANSWERS:
        raise unknown_name("crystal task", task, _ANSWERS)
    if not 1 <= samples <= 100:
        raise InputError(f"Ask for 1 to 100 samples; got {samples}.")
    rotations, answers = read_cameras(cameras, 2), _ANSWERS[task]
    crystals, groups = zip(*stable_labels(read_crystals(structures)), strict=True)
    labels = GROUP_SYSTEMS if answers == 7 else np.arange(231)
    ideal = triangulate([Projections.of(crystal, rotations) for crystal in crystals], rotations)

    def asked(model: Model, opening: str, images: Sequence[np.ndarray] = ()) -> int:
        replies = [model(f"{opening}\n{words.question(answers)}", images) for _ in range(samples)]
        if not all(isinstance(reply, str) for reply in replies):
            raise InputError("A model takes a prompt and images, and must return text.")
        votes = Counter(filter(None, (words.parse_reply(answers, reply) for reply in replies)))
        return max(votes, key=votes.__getitem__, default=0)

    rows = []
    pictures = render_all(crystals, rotations, **picture)
    for done, crystal, points, views in zip(itertools.count(1), crystals, ideal, pictures):
        recovered = space_group(Crystal(*points, crystal.cell_a))
        rows.append(labels[[space_group(crystal), recovered, solve(views).space_group]].tolist())
        if model is not None:
            opening = f"A crystal has the formula {crystal.formula}."
            rows[-1] += [
                asked(model, f"{opening}\n{words.structure_text(crystal)}"),
                asked(
                    model,
                    f"{opening} {words.PICTURES}\n{words.cameras_text(rotations)}",
                    views.images,
                ),
                asked(model, opening),
            ]
        if progress is not None:
            progress(done, len(crystals))
    right = dict(zip(RUNGS, np.transpose(rows) == labels[list(groups)], strict=False))
    return Ladder(task, tuple(crystal.name for crystal in crystals), right)
