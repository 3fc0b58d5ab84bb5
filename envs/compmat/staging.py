"""Laying out a workspace and grading one, for work that is done outside an episode."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from probegym.envs.compmat.task import CompmatTask
from probegym.envs.task import Task, in_suite, make_instance, make_task
from probegym.oracle.compmat import folders
from probegym.oracle.compmat.assignment import Assignment
from probegym.oracle.compmat.leaks import vet
from probegym.oracle.verdict import Verdict
from probegym.physics.confined import Confined
from probegym.physics.errors import InputError
from probegym.physics.files import PathLike, check_writable

TaskLike = PathLike | Task


def stage(
    task: TaskLike, out: PathLike, seed: int = 0, split: str = "heldout", **settings: Any
) -> Path:
    """Write a computational-materials task's prompt.md and inputs into a new or empty folder.

    `task` is a name, or the folder of your own task or of one in the published release.
    """
    out = Path(out)
    check_writable(out)
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty. Choose a new folder.")
    assignment = _assignment(task, seed, split, settings)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".probegym-") as scratch:
        assignment.stage(Confined(scratch))
        for entry in list(Path(scratch).iterdir()):
            entry.rename(out / entry.name)
    return out


def grade_workspace(
    task: TaskLike, folder: PathLike, seed: int = 0, split: str = "heldout", **settings: Any
) -> Verdict:
    """The verdict on a workspace, check by check. Give what `stage` was given."""
    if not Path(folder).is_dir():
        raise InputError(f"There is no workspace at {folder}. Give the folder that was staged.")
    return _assignment(task, seed, split, settings).grade(Confined(folder)).verdict


def check_task(folder: PathLike) -> Verdict:
    """Whether your own task's solution passes, an untouched workspace fails, and nothing that an
    agent sees gives the answer away. For a folder of tasks, the checks of all."""
    checks = []
    for home in (homes := folders.listed(Path(folder))):
        tasks = [folders.folder_task(home, reduced) for reduced in (False, True)]
        verdict = vet(tasks[: 1 + (tasks[0].prompt != tasks[1].prompt)], tasks[0].rules)
        prefix = f"{home.name}: " if homes[1:] else ""
        checks += [replace(own, name=prefix + own.name) for own in verdict.checks]
    return Verdict(tuple(checks))


def _assignment(task: TaskLike, seed: int, split: str, settings: dict[str, Any]) -> Assignment:
    if not isinstance(task, Task):
        home, name = Path(task).resolve(), str(task)
        if (home / folders.CARD).is_file():
            name, settings = "folder", settings | {"path": home}
        elif (home / "task.yaml").is_file() or (home / "grader/reference.json").is_file():
            span = "workflow" if home.parent.name == "workflows" else "single"
            name, own = "published", {"path": home.parents[1], "id": home.name, "span": span}
            settings = settings | own
        task = in_suite("compmat", name)
    if not isinstance(made := make_task(task, **settings), CompmatTask):
        raise InputError(f"{made.name} has no workspace. Choose a task of compmat.")
    assignment: Assignment = make_instance(made, split, seed).truth
    return assignment
