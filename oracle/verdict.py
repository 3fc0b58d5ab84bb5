"""The one result type of every grader, and the rules by which values pass."""

import math
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any, Literal

import numpy as np

Rule = Literal["absolute", "relative", "at_least", "at_most", "holds"]
Cause = Literal["scientific", "software usage", "format", "time limit"]


@dataclass(frozen=True)
class Check:
    """A named value, what it was held to, and in words why it passed or failed."""

    name: str
    value: float | None
    reference: float
    rule: Rule
    tolerance: float
    passed: bool
    reason: str
    cause: Cause | None = None
    """The kind of error that a failure is, where a suite tells them apart."""


@dataclass(frozen=True)
class Verdict:
    """Passes if it has checks and they all pass. `score` is for tasks that are not pass/fail."""

    checks: tuple[Check, ...]
    score: float | None = None
    protocol: str | None = None
    """The rules that it was graded under, where a task has several."""

    @property
    def passed(self) -> bool:
        return bool(self.checks) and all(check.passed for check in self.checks)

    def text(self) -> str:
        """A line for each check, and then the outcome."""
        lines = (
            f"{'pass' if own.passed else 'FAIL'}  {own.name}: {own.reason}"
            + (f" [{own.cause}]" if own.cause and not own.passed else "")
            for own in self.checks
        )
        return "\n".join([*lines, "Passed." if self.passed else "Failed."])

    def record(self) -> dict[str, Any]:
        """As plain values, for JSON."""
        return {
            "passed": self.passed,
            "score": self.score,
            **({"protocol": self.protocol} if self.protocol else {}),
            "checks": [
                {key: value for key, value in asdict(own).items() if value or key != "cause"}
                for own in self.checks
            ],
        }


def check(name: str, value: object, rule: Rule, reference: float, tolerance: float = 0.0) -> Check:
    """Hold a value to a reference. Bounds are inclusive; whatever is not a finite number fails.

    A `relative` tolerance is a share of |reference|. The one-sided rules add theirs as slack.
    """
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        return Check(
            name, None, reference, rule, tolerance, False, f"{value!r:.40} is not a finite number"
        )
    slack = tolerance * abs(reference) if rule == "relative" else tolerance
    low = -math.inf if rule == "at_most" else reference - slack
    high = math.inf if rule == "at_least" else reference + slack
    wanted = {"at_least": f"at least {low:.4g}", "at_most": f"at most {high:.4g}"}.get(
        rule, f"between {low:.6g} and {high:.6g}"
    )
    number = float(value)
    passed = low <= number <= high
    return Check(
        name,
        number,
        reference,
        rule,
        tolerance,
        passed,
        f"{number:.4g} is {'' if passed else 'not '}{wanted}",
    )


def near(name: str, values: Any, truth: Any, rtol: float = 0.0, atol: float = 0.0) -> Check:
    """Of the entry that is worst off: each may miss by max(atol, rtol·|its truth|)."""
    values, truth = np.asarray(values, float), np.asarray(truth, float)
    slack = np.maximum(atol, rtol * abs(truth))
    with np.errstate(all="ignore"):
        misses = np.nan_to_num(abs(values - truth) / slack)
    at = np.unravel_index(misses.argmax(), truth.shape)
    found = check(name, float(values[at]), "absolute", float(truth[at]), float(slack[at]))
    where = f"entry {'.'.join(map(str, at))}: " if at else ""
    return replace(found, reason=where + found.reason)


def holds(name: str, passed: object, reason: str, cause: Cause | None = None) -> Check:
    """A condition that is true or false. `reason` says what was found, in either case."""
    return Check(name, float(bool(passed)), 1.0, "holds", 0.0, bool(passed), reason, cause)
