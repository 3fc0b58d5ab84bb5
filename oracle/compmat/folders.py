"""A user's own task, as a folder: task.toml, prompt.md and inputs/."""

import hashlib
import importlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probegym.oracle.compmat import programs
from probegym.oracle.compmat.assignment import PROMPT, Assignment, Graded
from probegym.oracle.compmat.problem import answer_file, grade
from probegym.oracle.compmat.rules import Deviation, Interval, Rule, Sign
from probegym.oracle.compmat.submission import MAX_BYTES, Submission
from probegym.oracle.verdict import Verdict
from probegym.physics.confined import Confined
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.options import lowered_keys
from probegym.physics.reading import check_version, read_toml, read_utf8

CARD, REDUCED, GRADER = "task.toml", "prompt_reduced.md", "grader.py"
FORMAT_VERSION = 1
_LOOSE = (Deviation, Interval)


@dataclass(frozen=True, kw_only=True)
class FolderTask(Assignment):
    home: Path
    rules: Sequence[Rule]

    def stage(self, folder: Confined) -> None:
        copy_inputs(self.home / "inputs", folder, self.prompt)

    def grade(self, folder: Confined) -> Graded:
        submission = Submission(folder)
        verdict = grade(self.rules, submission)
        if not (self.home / GRADER).is_file():
            return Graded(verdict, submission.seen)
        checks = (*verdict.checks, *programs.task_checks(self.home / GRADER, folder))
        return Graded(Verdict(checks), programs.written(folder, self.home / "inputs"))

    def solution(self) -> Mapping[str, bytes] | None:
        """That in solution/, or else the answer that the checks imply, if they imply all of it."""
        if given := files_in(self.home / "solution"):
            return given
        loose_first = sorted(
            self.rules, key=lambda own: (not isinstance(own, Sign), not isinstance(own, _LOOSE))
        )
        right = {name: value for rule in loose_first for name, value in rule.right().items()}
        checks = grade(self.rules, Submission(implied := answer_file(right))).checks
        if not right or any(own.cause == "format" for own in checks):
            return None
        return {path: text.encode() for path, text in implied.items()}

    def fingerprint(self) -> bytes:
        """Not of the checks, so that a run can be graded again after one is mended."""
        inputs = Confined(self.home / "inputs").entries()
        sizes = [(path, own.st_size) for path, own in inputs.items()]
        return hashlib.sha256(super().fingerprint() + repr(sizes).encode()).digest()


def listed(path: Path) -> list[Path]:
    """The folder itself if it is a task, and otherwise the tasks in it, by name."""
    found = [path] if (path / CARD).is_file() else sorted(p.parent for p in path.glob(f"*/{CARD}"))
    if not found:
        raise InputError(f"{path} holds no {CARD}, and no folder that does. Check the path.")
    return [own.resolve() for own in found]


def folder_task(home: Path, reduced: bool = False) -> FolderTask:
    card = lowered_keys(read_toml(home / CARD, MAX_BYTES))
    for key in card.keys() - {"version", "check"}:
        raise unknown_name(f"key of {CARD},", key, ("version", "check"))
    check_version(home / CARD, card.get("version", FORMAT_VERSION), FORMAT_VERSION)
    entries = card.get("check", [])
    if not isinstance(entries, list) or not all(isinstance(own, dict) for own in entries):
        raise InputError(f"{home / CARD}: begin each check with [[check]].")
    if not entries and not (home / GRADER).is_file():
        raise InputError(f"{home / CARD} has no [[check]], so nothing could pass. Add one.")
    rules = []
    for number, entry in enumerate(entries, 1):
        try:
            rules.append(_rule(lowered_keys(entry), home))
        except InputError as error:
            raise InputError(f"{home / CARD}, check {number}: {error}") from None
    prompt = read_prompt(home, reduced)
    # Each task too, since a mount may be one of them.
    secrets = (home.parent, home, *(path.parent for path in home.parent.glob(f"*/{CARD}")))
    return FolderTask(name=home.name, prompt=prompt, secrets=secrets, home=home, rules=rules)


def read_prompt(folder: Path, reduced: bool) -> str:
    """A task without a reduced prompt keeps its full one."""
    name = REDUCED if reduced and (folder / REDUCED).is_file() else PROMPT
    return read_utf8(folder / name, MAX_BYTES)


def copy_inputs(inputs: Path, folder: Confined, prompt: str) -> None:
    """With the one prompt that is chosen."""

    def prompts(where: str, names: list[str]) -> list[str]:
        return [PROMPT, REDUCED] if Path(where) == inputs else []

    if folder.root.is_relative_to(inputs.resolve()):
        raise InputError(f"A workspace cannot lie within {inputs}. Choose another folder.")
    try:
        if inputs.is_dir():
            shutil.copytree(inputs, folder.root, ignore=prompts, dirs_exist_ok=True)
    except shutil.Error as error:
        raise InputError(f"Cannot stage {inputs}: {error.args[0][0][2]:.300}.") from None
    # A release may be kept read-only, and its copy must not be.
    for path in (folder.root, *folder.root.rglob("*")):
        path.chmod(path.stat().st_mode | 0o200)
    folder.write(PROMPT, prompt.encode())


def files_in(home: Path) -> dict[str, bytes] | None:
    return {path: (home / path).read_bytes() for path in Confined(home).entries()} or None


def _rule(entry: dict[str, Any], home: Path) -> Rule:
    """A value written { file = "PATH" } stands for the text of that file of the task."""
    importlib.import_module("probegym.oracle.compmat.decks")
    kind = str(entry.pop("kind", "scalar")).strip().lower()
    if kind not in Rule.kinds:
        raise unknown_name("kind of check", kind, Rule.kinds)
    for key, value in entry.items():
        if isinstance(value, dict) and list(value) == ["file"]:
            entry[key] = read_utf8(home / str(value["file"]), MAX_BYTES)
    return Rule.kinds[kind](**entry)
