"""The rows of the studies' tables."""

from collections.abc import Callable

import numpy as np

from probegym.benchmarks.gate import Admission, Blind
from probegym.benchmarks.statistics import mean_interval, wilson_interval, with_interval

Row = dict[str, str]
Studies = dict[str, dict[str, Callable[[], Row]]]
"""By study and case, the function that gives the case's row."""


def mean_cell(values: np.ndarray) -> str:
    return with_interval(values.mean(), mean_interval(values))


def share_cell(passes: np.ndarray) -> str:
    count = int(np.sum(passes))
    return with_interval(count / len(passes), wilson_interval(count, len(passes)))


def yes_or_no(passed: bool) -> str:
    return "yes" if passed else "no"


def blind_cell(probe: Blind) -> str:
    return f"{probe.mean:.3f} ({probe.upper_bound:.3f})"


def gate_row(result: Admission) -> Row:
    """Whether a task is admitted, and each probe's mean with its upper bound."""
    probes = {name: blind_cell(probe) for name, probe in result.probes.items()}
    return {"Admitted": yes_or_no(result.verdict.passed), **probes}
