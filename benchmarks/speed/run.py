"""`probegym speed`: every comparison of a suite, in one run on the same cores."""

import os
import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

from probegym.benchmarks.speed import (
    card,
    compmat,
    crystal,
    interfaces,
    neutron,
    stem,
    stem_episodes,
    stm,
)
from probegym.benchmarks.speed.worker import Comparison, Timing
from probegym.oracle.verdict import Verdict, check
from probegym.physics.errors import unknown_name
from probegym.physics.executor import Progress

SUITES: dict[str, Mapping[str, Callable[[bool], Comparison]]] = {
    "stem": stem.COMPARISONS | stem_episodes.COMPARISONS,
    "stm": stm.COMPARISONS,
    "neutron": neutron.COMPARISONS,
    "crystal": crystal.COMPARISONS,
    "compmat": compmat.COMPARISONS,
    "interfaces": interfaces.COMPARISONS,
    "card": card.COMPARISONS,
}


@dataclass(frozen=True)
class SpeedReport:
    machine: str
    comparisons: dict[str, Comparison]

    def record(self) -> dict[str, Any]:
        verdict = Verdict(
            tuple(check for entry in self.comparisons.values() for check in entry.checks)
        )
        comparisons = {name: asdict(entry) for name, entry in self.comparisons.items()}
        return {"machine": self.machine, "passed": verdict.passed, "comparisons": comparisons}

    def text(self) -> str:
        lines = [self.machine]
        for name, entry in self.comparisons.items():
            if entry.rows:
                lines += ["", name] if (findings := _findings(entry)) else []
                lines += findings
                continue
            lines += ["", f"{name:<66}{'seconds':>10}{'CPU s':>10}{'compile s':>11}{'peak MB':>9}"]
            lines += [*map(_line, entry.timings), *_findings(entry)]
        if rows := [row for entry in self.comparisons.values() for row in entry.rows]:
            table = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
            lines += ["", "Seconds, with CPU seconds in brackets.", ""]
            lines += [f"| {' | '.join(cells)} |" for cells in table]
        return "\n".join(lines)


def speed(
    suite: str | None = None,
    *,
    only: Sequence[str] = (),
    quick: bool = False,
    progress: Progress | None = None,
) -> SpeedReport:
    """Run the comparisons of one suite, or of all. `quick` shrinks the jobs to check the set-up.

    `only` takes comparisons' names, or either half of one such as `stem/image`.
    """
    if suite is not None and suite not in SUITES:
        raise unknown_name("suite", suite, SUITES)
    offered = {
        (s, name): run for s in ([suite] if suite else SUITES) for name, run in SUITES[s].items()
    }
    names = {key: (key[1], *key[1].split("/")) for key in offered}
    known = dict.fromkeys(name for own in names.values() for name in own)
    for name in only:
        if name not in known:
            raise unknown_name("comparison", name, known)
    chosen = {
        "/".join(key): run for key, run in offered.items() if not only or {*only} & {*names[key]}
    }
    comparisons = {}
    for name, run in chosen.items():
        try:
            comparisons[name] = run(quick)
        except ChildProcessError as error:  # It must not cost the others' figures.
            comparisons[name] = Comparison(
                [], [check("seconds", None, "at_least", 0)], [str(error)]
            )
        if progress is not None:
            progress(len(comparisons), len(chosen))
    machine = f"{platform.machine()}, {os.cpu_count()} cores, jax {version('jax')}" + (
        ", quick" if quick else ""
    )
    return SpeedReport(machine, comparisons)


def _line(timing: Timing) -> str:
    cpu_s = "" if timing.cpu_s is None else f"{timing.cpu_s:.4g}"
    compile_s = "" if timing.first_s is None else f"{timing.first_s - timing.seconds:.1f}"
    return (
        f"  {timing.label:<64}{timing.seconds:>10.4g}{cpu_s:>10}"
        f"{compile_s:>11}{timing.peak_mb:>9.0f}"
    )


def _findings(entry: Comparison) -> list[str]:
    lines = [f"  {'met   ' if c.passed else 'MISSED'} {c.name}: {c.reason}" for c in entry.checks]
    return lines + [f"  {note}" for note in entry.notes]
