"""The comparisons of the computational-materials suite."""

from collections.abc import Callable
from pathlib import Path

from probegym.benchmarks.speed import compmat_phonons, compmat_spins
from probegym.benchmarks.speed.worker import Comparison, Worker
from probegym.envs.compmat.names import FAMILIES
from probegym.oracle.verdict import check

_JOBS = Path(__file__).with_name("tools_jobs.py")
_STAGING_S = 5


def staging(quick: bool) -> Comparison:
    """The slowest of five new instances of each task, after five others."""
    result = Comparison()
    with Worker(_JOBS) as worker:
        for name in ("landau_devonshire",) if quick else FAMILIES:
            timing, slowest = worker.time(f"{name}, 5 staged and graded", "staging", 1, name=name)
            result.timings.append(timing)
            result.checks.append(check(f"{name}: seconds", slowest, "at_most", _STAGING_S))
    return result


def workspace(quick: bool) -> Comparison:
    """A call of each tool, through Python and Gymnasium, in a small and a crowded workspace."""
    result, calls = Comparison(), 2 if quick else 20
    with Worker(_JOBS) as worker:
        for tool in ("read_file",) if quick else ("read_file", "shell", "python"):
            for gym, files in ((False, 0), (True, 0), (False, 1000)):
                label = f"{calls} × {tool}" + " in Gymnasium" * gym + f", {files:,} more files"
                how = {"tool": tool, "calls": calls, "gym": gym, "files": files}
                result.timings.append(worker.time(label, "workspace", 2, **how)[0])
    return result


COMPARISONS: dict[str, Callable[[bool], Comparison]] = {
    **compmat_spins.COMPARISONS,
    **compmat_phonons.COMPARISONS,
    "staging": staging,
    "workspace": workspace,
}
