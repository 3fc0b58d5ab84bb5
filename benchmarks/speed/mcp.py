"""What the MCP layer adds to a tool's call, in each suite."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from probegym.benchmarks.speed.worker import Comparison, Worker
from probegym.oracle.verdict import check
from probegym.physics.errors import need_extra

_JOBS = Path(__file__).with_name("tools_jobs.py")
_ADDED_MS = 10
_CALLS: tuple[tuple[str, str, dict[str, Any], bool], ...] = (
    ("compmat/spin_waves", "read_file", {"path": "prompt.md"}, False),
    ("stem/defect_census", "navigate", {"x_nm": 10, "y_nm": 10}, False),
    ("stm/P1", "status", {}, False),
    ("neutron/guide_match", "submit", {"w_in": 0.05, "w_out": 0.03, "m_coat": 2}, False),
    ("stem/defect_census", "acquire", {}, True),
    ("crystal/system", "look", {"x_deg": 10, "y_deg": 20, "z_deg": 0}, True),
)


def calls(quick: bool) -> Comparison:
    """The median of 30 calls in Python, and through the SDK's client and `probegym serve`."""
    need_extra("llm", "mcp")
    result = Comparison()
    for task, tool, arguments, picture in _CALLS[: 1 if quick else None]:
        medians = []
        for served in (False, True):
            with Worker(_JOBS) as worker:
                label = f"{task}, start and 30 × {tool}, " + ("MCP" if served else "Python")
                how = {"task": task, "tool": tool, "arguments": arguments, "served": served}
                timing, median = worker.time(label, "calls", 0, **how)
            result.timings.append(timing)
            medians.append(1e3 * median)
        result.notes.append("{} {}: {:.2f} ms, and over MCP {:.2f}.".format(task, tool, *medians))
        if not picture:
            added = medians[1] - medians[0]
            result.checks.append(check(f"{task}: ms added", added, "at_most", _ADDED_MS))
    return result


COMPARISONS: dict[str, Callable[[bool], Comparison]] = {"calls": calls}
