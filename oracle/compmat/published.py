"""A user's own copy of CompMat-Bench's release (arXiv:2610.00636), graded by its own programs."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from probegym.oracle.compmat import programs
from probegym.oracle.compmat.assignment import Assignment, Graded
from probegym.oracle.compmat.folders import copy_inputs, files_in, read_prompt
from probegym.oracle.compmat.submission import ANSWER, MAX_BYTES, Submission
from probegym.oracle.verdict import Verdict
from probegym.physics.confined import Confined
from probegym.physics.errors import InputError, need_extra
from probegym.physics.reading import read_json, read_utf8, refusing

_EXPECTED = {
    "202602_001": "references/kdotpy-1.4.1",
    "202602_003": "kdotpy-1.4.1",
    "202603_014": "vampire",
}
"""Where three prompts expect a code's folder, which the release keeps under env/."""
_CARD_BYTES = 2**17
_ANSWERS = "trajectories"
_SECRETS = ("tasks/*/grader", "workflows/*/grader", f"env/*/{_ANSWERS}")
"""Covered one by one as well, since a mount may be a part of the release."""


@dataclass(frozen=True, kw_only=True)
class Published(Assignment):
    """`home` is the task's or the workflow's folder, and `bundles` are copied in by their paths."""

    home: Path
    inputs: Path
    bundles: Mapping[str, Path]
    workflow: bool

    def stage(self, folder: Confined) -> None:
        for path, source in self.bundles.items():
            shutil.copytree(source, folder.root / path, ignore=shutil.ignore_patterns(_ANSWERS))
        copy_inputs(self.inputs, folder, self.prompt)

    def grade(self, folder: Confined) -> Graded:
        if not self.workflow:
            checks = programs.task_checks(self.home / "grader/grader.py", folder)
            return Graded(Verdict(tuple(checks)), programs.written(folder, self.inputs))
        reference, submission = self.home / "grader/reference.json", Submission(folder)
        checks = programs.workflow_checks(self.home.parent / "grader.py", reference, folder)
        kept = {} if checks[0].name == ANSWER else {ANSWER: submission.text(ANSWER)}
        return Graded(Verdict(tuple(checks)), kept)

    def solution(self) -> Mapping[str, bytes] | None:
        return files_in(self.home / "grader/reference_submission")


def release_root(path: Path) -> Path:
    for root in (path, path / "compmat_bench"):
        if (root / "tasks").is_dir() or (root / "workflows/manifest.json").is_file():
            return root.resolve()
    raise InputError(
        f"{path} has no tasks/ or workflows/. Give the unpacked release, compmat_bench/."
    )


def listed(root: Path, workflows: bool) -> list[Path]:
    """The tasks by name, or the workflows in the manifest's order, the supplementary ones last."""
    if not workflows:
        return sorted(path.parent for path in root.glob("tasks/*/task.yaml"))
    manifest = root / "workflows/manifest.json"
    with refusing(f"{manifest} does not list the workflows", "Unpack the release again."):
        entries = map(dict, read_json(manifest, MAX_BYTES)["workflows"])
        ordered = sorted(entries, key=lambda own: bool(own.get("supplementary")))
        return [root / "workflows" / own["id"] for own in ordered]


def published(home: Path, reduced: bool) -> Published:
    root, workflow = home.parents[1], home.parent.name == "workflows"
    inputs = home / "agent" / (("LA" if reduced else "LG") if workflow else "")
    bundles = (root / "env").glob("*") if workflow else _bundles(home)
    expected = [path for key, path in _EXPECTED.items() if key in home.name]
    return Published(
        name=home.name,
        prompt=read_prompt(inputs, reduced),
        secrets=(root, *(path for pattern in _SECRETS for path in root.glob(pattern))),
        manuals={own.name: own for bundle in bundles for own in sorted(bundle.glob("reflib/*/"))},
        home=home,
        inputs=inputs,
        bundles={path: _code(root, path) for path in expected if not (inputs / path).exists()},
        workflow=workflow,
    )


def _bundles(home: Path) -> list[Path]:
    need_extra("compmat", "yaml")
    import yaml

    with refusing(f"{home / 'task.yaml'} is not a task's card", "Unpack the release again."):
        card = dict(yaml.safe_load(read_utf8(home / "task.yaml", _CARD_BYTES)))
        named = (home.parents[1] / "env" / Path(own).name for own in card.get("env_bundles") or ())
        return [path for path in named if path.is_dir()]


def _code(root: Path, path: str) -> Path:
    found = (own for own in (root / "env").rglob(Path(path).name) if own.is_dir())
    usable = [own for own in found if _ANSWERS not in own.relative_to(root).parts]
    if not usable:
        raise InputError(
            f"The prompt expects {path}, which {root / 'env'} lacks. Unpack all of it."
        )
    return min(usable, key=lambda own: ("reflib" in own.parts, len(own.parts), own))
