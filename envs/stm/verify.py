"""Playing a recorded episode again, and comparing all that it stored."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from probegym.envs.stm import journal
from probegym.envs.stm.experiment import Experiment
from probegym.envs.stm.journal import ACTIONS, DATA, EPISODE, EVENTS, REPORT
from probegym.physics.errors import InputError
from probegym.physics.files import PathLike
from probegym.physics.reading import check_version, parse_json, read_utf8
from probegym.physics.stm.data import Frame, Spectrum
from probegym.physics.stm.nanonis import read_measurement

TOLERANCE = 1e-3
"""Of an array's largest magnitude, or of a number."""
MAX_BYTES = 2**30
_SHOWN = 10
_COMPUTED = ("trace", "tip", "reference", "checks: value")


@dataclass
class Verification:
    """`exact` says that every array has its recorded hash. `passed` is the replay's verdict."""

    task: str
    finished: bool
    calls: int = 0
    files: int = 0
    exact: bool = True
    largest_gap: float = 0.0
    passed: bool = False
    environment: list[str] = field(default_factory=list)
    """How this machine differs from the record's."""
    faults: list[str] = field(default_factory=list)

    @property
    def verified(self) -> bool:
        return not self.faults

    def record(self) -> dict[str, Any]:
        return {"verified": self.verified, "tolerance": TOLERANCE, **asdict(self)}

    def text(self) -> str:
        if self.faults:
            more = [f"and {n} more"] if (n := len(self.faults) - _SHOWN) > 0 else []
            return "\n  ".join([f"{self.task}: NOT verified.", *self.faults[:_SHOWN], *more])
        lines = [f"{self.task}: verified, {self.calls} calls and {self.files} files."]
        if not self.exact:
            lines.append(
                f"The hashes differ here ({'; '.join(self.environment)}), so "
                f"the stored data were compared with the replay's. They agree to "
                f"{self.largest_gap:.1g} of their size, where {TOLERANCE:g} is allowed."
            )
        ending = "The episode" if self.finished else "The episode was cut off. So far it"
        return "\n".join([*lines, f"{ending} {'passes' if self.passed else 'fails'}."])


def read_episode(folder: PathLike) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Its `episode.json`, and the lines of `actions.jsonl` but for one that a kill cut short."""
    if not Path(folder, EPISODE).is_file():
        raise InputError(f"{folder} holds no {EPISODE}. Give the folder of one STM episode.")
    head = _json(Path(folder, EPISODE))
    if not isinstance(head, dict) or head.get("format") != journal.FORMAT:
        raise InputError(f"{folder} holds no {journal.FORMAT}.")
    check_version(folder, head.get("format_version"), journal.FORMAT_VERSION)
    return head, _json(Path(folder, ACTIONS), lines=True)


def verify_stm(folder: PathLike) -> Verification:
    """Replay an episode's folder, finished or not.

    It shows that the record is what these actions give on this seed, not who took them.
    """
    head, lines = read_episode(folder)
    try:
        return _verify(Path(folder), head, lines)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"The record in {folder} is malformed: {error!r:.100}.") from None


def _verify(folder: Path, head: dict[str, Any], lines: list[dict[str, Any]]) -> Verification:
    replay = Experiment(head["task"], head["seed"], head["split"])
    if head["task_version"] != replay.task.version:
        raise InputError(f"{folder} follows version {head['task_version']} of its task's rules.")
    found, here = Verification(head["task"], bool(head["finished"])), journal.environment()
    found.environment = [
        f"{name} was {was}, and is {here.get(name)}"
        for name, was in head["environment"].items()
        if here.get(name) != was
    ]

    def compare(what: str, stored: Any, wanted: Any) -> None:
        if place := _difference(
            stored, json.loads(journal.plain_json(wanted)), what, bool(found.environment)
        ):
            found.faults.append(f"{place} is not what the replay gives")

    reports = []
    for number, line in enumerate(lines):
        where, start_s, result = (
            f"{ACTIONS}, line {number + 1}",
            replay.state.clock_s,
            line["result"],
        )
        if line["kind"] not in ("refused", "observe"):
            try:
                result = replay.call(line["name"], **line["params"])
            except InputError as error:
                found.faults.append(f"{where}: {error}")
                return found
            del result["instrument_time_s"], result["budget_s"]
        wanted = {"i": number, "t0_s": start_s, "t1_s": replay.state.clock_s, "result": result}
        compare(where, {name: line[name] for name in wanted}, wanted)
        if line["kind"] == "act" and "file" in result:
            kept = replay.microscope.frames if "frame" in result else replay.microscope.spectra
            _compare_file(found, folder / DATA / result["file"], line["sha256"], kept[-1].data)
        if line["kind"] in ("report", "diagnosis"):
            reports.append(json.loads(journal.plain_json(journal.reported(replay))))
        found.calls += 1

    events, found.passed = _json(folder / EVENTS), replay.verdict().passed
    # A kill may fall between a call's line and the files that follow it.
    compare(EVENTS, events, replay.state.events[: None if found.finished else len(events)])
    if found.finished:
        compare(f"{EPISODE}: finished", True, replay.finished)
        compare(REPORT, _json(folder / REPORT), journal.reported(replay))
        outcome = journal.outcome(replay)
        for own in (head, outcome) if found.environment else ():
            for one in own["verdict"]["checks"]:
                del one["reason"]
        compare(EPISODE, {name: head[name] for name in outcome}, outcome)
        sums = {name: journal.file_hash(folder / name) for name in (ACTIONS, EVENTS, REPORT)}
        files = {line["result"]["file"]: line["sha256"] for line in lines if "sha256" in line}
        for name, digest in (sums | {DATA: files}).items():
            if head["sha256"][name] != digest:
                found.faults.append(f"{name} does not have its hash in {EPISODE}")
    elif "verdict" in head:
        found.faults.append(f"{EPISODE} has a verdict, but is not finished")
    elif (folder / REPORT).exists() and _json(folder / REPORT) not in reports[-2:]:
        found.faults.append(f"{REPORT} is not what the replay gives")
    named = {line["result"]["file"] for line in lines if "sha256" in line}
    others = sorted(p.name for p in (folder / DATA).glob("[!.]*.*") if p.name not in named)
    # A kill may also fall between a file and its line.
    if len(others := [name for name in others if name.lower().endswith((".sxm", ".dat"))]) > (
        not found.finished
    ):
        found.faults.append(f"{DATA} holds {others[-1]}, which no action made")
    return found


def _compare_file(
    found: Verification, path: Path, sums: dict[str, str], data: Frame | Spectrum
) -> None:
    found.files += 1
    if not path.is_file() or journal.file_hash(path) != sums["file"]:
        found.faults.append(f"{DATA}/{path.name} is missing or changed")
        return
    stored, replayed = journal.named_arrays(read_measurement(path)), journal.named_arrays(data)
    same = journal.hashes(data).items() <= sums.items()
    found.exact &= same
    if not same and not found.environment:
        found.faults.append(f"{DATA}/{path.name} has other hashes, in the same environment")
    for name, wanted in replayed.items():
        own = stored.get(name, np.empty(0))
        gap = abs(own - wanted).max() if own.shape == wanted.shape else math.inf
        gap /= abs(wanted).max() or 1
        found.largest_gap = max(found.largest_gap, min(float(gap), 1))
        if not gap <= (1e-7 if same else TOLERANCE):
            found.faults.append(f"{DATA}/{path.name}: {name} is not what the replay gives")


def _difference(stored: Any, wanted: Any, place: str, elsewhere: bool) -> str:
    """Where two JSON values first differ, or nothing. On another machine, what was measured
    or computed there has some slack."""
    if isinstance(stored, dict) and isinstance(wanted, dict) and stored.keys() == wanted.keys():
        parts = [(stored[key], wanted[key], f"{place}: {key}") for key in wanted]
    elif isinstance(stored, list) and isinstance(wanted, list) and len(stored) == len(wanted):
        parts = [(*pair, place) for pair in zip(stored, wanted, strict=True)]
    elif isinstance(stored, float) and isinstance(wanted, float):
        loose = elsewhere and any(f": {name}" in place for name in _COMPUTED)
        close = math.isclose(
            stored, wanted, rel_tol=TOLERANCE if loose else 1e-9, abs_tol=1e-4 * loose
        )
        return "" if close else place
    else:
        return "" if stored == wanted else place
    return next((found for part in parts if (found := _difference(*part, elsewhere))), "")


def _json(path: Path, lines: bool = False) -> Any:
    text = read_utf8(path, MAX_BYTES)
    if not lines:
        return parse_json(text, path)
    return [parse_json(own, f"{path}, line {n}") for n, own in enumerate(text.split("\n")[:-1], 1)]
