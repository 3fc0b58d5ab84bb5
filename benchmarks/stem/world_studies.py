"""The studies behind the figures on worlds, analysts and tasks."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from probegym.benchmarks.gate import audit
from probegym.benchmarks.runner import evaluate
from probegym.benchmarks.statistics import mean_interval, with_interval
from probegym.benchmarks.stem import fidelity, unseen
from probegym.benchmarks.stem.perception import detections
from probegym.benchmarks.tables import (
    Row,
    Studies,
    mean_cell,
)
from probegym.envs.task import make_task
from probegym.physics.stem.worlds.crystal import CrystalWorld
from probegym.physics.stem.worlds.materials import DIFFICULTIES, MATERIALS
from probegym.physics.stem.worlds.saving import make_world


def contents(world: str, difficulty: str, seeds: int = 8) -> Row:
    """What is planted, over some held-out seeds."""
    made: list[Any] = [make_world(world, s, "heldout", difficulty=difficulty) for s in range(seeds)]
    d_prime = np.concatenate([one.marks.d_prime[one.marks.types > 0] for one in made])
    row = {
        "Marks": f"{len(d_prime) / seeds:,.0f}",
        "d′": f"{d_prime.min():.1f} to {d_prime.max():.1f}",
    }
    if not isinstance(made[0], CrystalWorld):
        return row
    record = made[0].record()
    return {
        "Thickness (nm)": f"{record['thickness_nm']:.1f}",
        "Defects": record["defects"],
        "Of all columns": f"{max(np.mean(one.rows().types > 0) for one in made):.2%}",
    } | row


def rendering(world: str, difficulty: str, phonons: int = 24, marks: int = 6) -> Row:
    """Patches around marks beside frozen phonons: 3 Å squares on a crystal, 12 Å on particles."""
    made: Any = make_world(world, 0, "heldout", difficulty=difficulty)
    row = {}
    if isinstance(made, CrystalWorld):
        pairs = [
            (
                fidelity.patch(made, mark, 5, 6, phonons=phonons),
                fidelity.patch(made, mark, 5, 6, omit=True, phonons=phonons),
            )
            for mark in fidelity.one_of_each_variant(made)[:marks]
        ]
        patches = [pair[0] for pair in pairs]
        row["Error of the contrast"] = f"{fidelity.contrast_error(pairs):.1%}"
    else:
        patches = [fidelity.patch(made, mark, 6, 20, phonons=phonons) for mark in range(marks)]
    errors = [patch.error for patch in patches]
    return {
        "Patches": str(len(patches)),
        "Mean error": f"{np.mean(errors):.1%}",
        "Worst": f"{max(errors):.1%}",
        "Phonon noise": f"{np.mean([patch.noise for patch in patches]):.1%}",
    } | row


def perception(world: str, difficulty: str, seeds: int = 16) -> Row:
    """Each analyst's F1 on random tiles, and the trained one's IoU on them."""
    settings: dict[str, Any] = {"world": world, "difficulty": difficulty}
    if world == "pt":
        task: Any = make_task("stem/particle_census", budget=100, **settings)
        return {"trained": _f1(*detections(task, "trained", range(4 * seeds)))}
    task = make_task("stem/defect_census", **settings)
    names = ("trained", "ideal")
    counts = {name: detections(task, name, range(seeds)) for name in names}
    row = {name: _f1(*pair) for name, pair in counts.items()}
    ours, ideal = (counts[name][0].sum() / counts[name][1].sum() for name in names[:2])
    row["trained / ideal"] = f"{ours / ideal:.1%}"
    if task.settings.has_phases:
        result = evaluate("stem/phase_mapping", "random", range(seeds), **settings)
        row["IoU, visited tiles"] = mean_cell(result.summary["visited_iou"])
    return row


def gate(seeds: int | None = None, **settings: Any) -> Row:
    """The best blind probe of each task that runs with these settings, and the highest bound."""
    row = {}
    for task, result in audit("stem", seeds=seeds, **settings).items():
        name, best = max(result.probes.items(), key=lambda item: item[1].mean)
        bound = max(probe.upper_bound for probe in result.probes.values())
        row[task.partition("/")[2]] = f"{best.mean:.3f} ({bound:.3f}), {name}"
    return row


def _f1(twice_hits: np.ndarray, totals: np.ndarray) -> str:
    interval = mean_interval(twice_hits, per=totals)
    return with_interval(twice_hits.sum() / max(totals.sum(), 1), interval)


def _each_world(
    study: Callable[[str, str], Row], levels: Iterable[str] = DIFFICULTIES
) -> dict[str, Callable[[], Row]]:
    return {f"{w}, {level}": partial(study, w, level) for w in MATERIALS for level in levels}


STUDIES: Studies = {
    "contents": _each_world(contents),
    "rendering": _each_world(rendering, ("easy", "hard")),
    "perception": _each_world(perception),
    "unseen": {"NiO [001]": unseen.study},
    "gate": {
        "Default worlds, easy": gate,
        **{
            f"{world}, {level}": partial(gate, world=world, difficulty=level)
            for world, level in (("gan", "easy"), ("pt", "hard"))
        },
        "paper protocol, 100 seeds": partial(gate, 100, protocol="paper"),
    },
}
