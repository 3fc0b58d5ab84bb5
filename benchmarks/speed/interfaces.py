"""Each feature through each of its interfaces: cold, restarted, warm and at ten times the size."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from probegym.benchmarks.speed import features
from probegym.benchmarks.speed.features import FEATURES
from probegym.benchmarks.speed.ways import FIRST_SEED
from probegym.benchmarks.speed.worker import Comparison, Timing, Worker
from probegym.oracle.verdict import check

JOBS = Path(features.__file__)
_STATES = ("Cold", "Restarted", "Warm", "Ten times")
_HELP_S, _MCP_MS = 0.5, 10
_WORDS_ONLY = ("neutron/tools", "compmat/tools")

Cases = Callable[[int, int], dict[str, Any]]
"""The arguments of a job, given its size and a number that chooses its seed."""


def compare(name: str, quick: bool) -> Comparison:
    """A row for each interface. One that fails is reported, and spares the rest."""
    feature, result = FEATURES[name], Comparison()
    sizes = feature.sizes[: 1 if quick else 2]
    largest: dict[str, float] = {}
    with TemporaryDirectory() as folder, Worker(JOBS, home=Path(folder)) as maker:

        @functools.cache
        def cases(size: int, number: int) -> dict[str, Any]:
            (given := Path(folder, f"given-{number}")).mkdir()
            case = {"size": size, "seed": FIRST_SEED + 1001 * number, "given": str(given)}
            if feature.inputs:
                maker.call("prepare", inputs=feature.inputs, **case)
            return case

        for way in feature.ways:
            try:
                timings, missed = _measure(name, way, sizes, cases)
            except ChildProcessError as error:
                result.checks.append(check(f"{way}: seconds", None, "at_least", 0))
                result.notes.append(str(error))
                continue
            result.timings += timings.values()
            result.rows.append(_row(name, way, timings))
            if missed:
                result.checks.append(check(f"{way}: compiled again", missed, "at_most", 0))
            largest[way] = [*timings.values()][-1].seconds
    if name == "start/help" and largest:
        result.checks.append(check("seconds", largest["CLI"], "at_most", _HELP_S))
    if name in _WORDS_ONLY and len(largest) == 2:
        added_ms = 1e3 * (largest["MCP"] - largest["Python"]) / sizes[-1]
        result.checks.append(check("ms that MCP adds to a call", added_ms, "at_most", _MCP_MS))
    return result


COMPARISONS = {name: functools.partial(compare, name) for name in FEATURES}


def _measure(
    name: str, way: str, sizes: tuple[int, ...], cases: Cases
) -> tuple[dict[str, Timing], int]:
    """The timing of each state, and how many entries a restart added to the cache."""
    timings, outs = {}, itertools.count()
    with TemporaryDirectory() as folder:
        home = Path(folder)

        def entries() -> int:
            return len(list(home.glob("probegym/*/*")))

        def timed(worker: Worker, state: str, case: dict[str, Any]) -> int:
            (out := home / f"out-{next(outs)}").mkdir()
            job, before = {"name": name, "way": way, "out": str(out), **case}, entries()
            timing = worker.time(f"{way}, {state.lower()}", "use", 0, **job)[0]
            # A command's own process starts within the timing.
            whole = way != "CLI" and state in _STATES[:2]
            timings[state] = worker.from_start(timing) if whole else timing
            return entries() - before

        first = cases(sizes[0], 0)
        with Worker(JOBS, home=home) as worker:
            timed(worker, "Cold", first)
        with Worker(JOBS, home=home) as worker:
            missed = timed(worker, "Restarted", first)
            for number, (state, size) in enumerate(zip(_STATES[2:], sizes, strict=False)):
                if (way == "CLI" and state == "Warm") or name.startswith("start/"):
                    continue
                if timed(worker, state, cases(size, 2 * number + 1)):
                    timed(worker, state, cases(size, 2 * number + 2))
    return timings, missed


def _row(name: str, way: str, timings: dict[str, Timing]) -> dict[str, str]:
    feature = FEATURES[name]
    cells = {state: f"{t.seconds:.3g} ({t.cpu_s:.3g})" for state, t in timings.items()}
    peaks = [timings[state].peak_mb for state in ("Cold", "Ten times") if state in timings]
    return {
        "Feature": f"`{name}`",
        "Size": f"{feature.sizes[0]:,} {feature.unit}" if feature.unit else "",
        "Interface": way,
        **{state: cells.get(state, "") for state in _STATES},
        "Peak MB": " / ".join(f"{peak:,.0f}" for peak in peaks),
    }
