"""A family in words, for language models: the task sheet, feedback, and reading a reply."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from probegym.envs.neutron.env import Feedback, NeutronEnv
from probegym.oracle.neutron.ladder import Problem, failures
from probegym.physics.neutron.family import FLOOR_EVENTS, Family

_NUMBERS = (int, float, np.integer, np.floating)


def sheet(env: NeutronEnv, problem: Problem) -> str:
    """It does not name the instance, since the generator is public and would give it away."""
    family, knobs = env.family, zip(env.family.knobs.items(), problem.baseline, strict=True)
    lines = [
        f"Design task {family.name}. {family.goal}",
        "Lengths are in m, wavelengths and sphere radii in Å, angles in degrees, frequencies "
        "in Hz.",
        "Fixed:",
        *(f"  {n} = {v:.7g}" for n, v in zip(family.context, problem.context, strict=True)),
        "Yours to choose, bounds included:",
        *(f"  {n} in [{k.low:g}, {k.high:g}] (baseline {v:.6g})" for (n, k), v in knobs),
        "To pass:" if not family.open_ended else "Your score is your best design's:",
    ]
    for k, (observable, target) in enumerate(zip(family.observables, problem.targets, strict=True)):
        if family.matching:
            wanted = f"{target:.4g} ± {env.tolerances[k]:.2%}"
        elif observable.band:
            wanted = " to ".join(f"{target * factor:.4g}" for factor in observable.band)
        else:
            wanted = "at most 1" if family.open_ended else f"above {target:.4g}"
            wanted += f" (baseline {problem.baseline_values[k]:.4g})"
        lines.append(f"  {observable.label} on {observable.monitor}: {wanted}")
    lines += [f"  with {limit.text}" for limit in family.limits]
    example = json.dumps(
        dict(zip(family.knobs, (round(float(v), 6) for v in problem.baseline), strict=True))
    )
    lines += [
        f"  with at least {FLOOR_EVENTS} events on {family.observables[0].monitor}, of "
        f"{family.rays:,.0f} rays",
        f"You have {env.longest} tries. End each reply with one JSON object, such as {example}",
    ]
    return "\n".join(lines)


def feedback(env: NeutronEnv, seen: Feedback) -> str:
    family, graded, problem = env.family, seen.grade, seen.problem
    level, reason = failures(family)[int(graded.failure)]
    lines = [
        f"Level {int(graded.level)} of 4. "
        + (f"Failed at L{level}: {reason}." if level < 5 else "Passed.")
    ]
    if family.open_ended and level == 4:
        lines = ["The design is valid."]
    if seen.repeat_of:
        lines.append(f"This repeats step {int(seen.repeat_of)}.")
    for k, observable in enumerate(family.observables if graded.level >= 2 else ()):
        value, target = graded.measured[k], problem.targets[k]
        if family.matching:
            beside = f"target {target:.4g}, {seen.relative_error[k]:+.2%}"
        else:
            beside = f"{value / problem.baseline_values[k]:.4g} times the baseline"
            beside += "" if k or family.open_ended else f", {value / target:.4g} times the target"
        lines.append(f"{observable.label}: {value:.4g} ({beside})")
    return "\n".join(lines)


def design_of(family: Family, values: Mapping[str, Any]) -> np.ndarray:
    """NaN, which fails L1, unless they are numbers for exactly the family's knobs."""
    given: list[Any] = [values.get(name) for name in family.knobs]
    given = [v[()] if hasattr(v, "shape") and not np.ndim(v) else v for v in given]
    numbers = all(
        type(v) is not bool and isinstance(v, _NUMBERS) and -1e30 < v < 1e30 for v in given
    )
    valid = numbers and len(values) == len(given)
    return np.array(given if valid else [np.nan] * len(given), np.float32)


def parse_reply(family: Family, reply: str) -> np.ndarray:
    """The last flat JSON object that has all the knobs. Its other keys are dropped."""
    for text in reversed(re.findall(r"\{[^{}]*\}", reply)):
        try:
            values = json.loads(text)
        except (ValueError, RecursionError):
            continue
        if set(family.knobs) <= set(values):
            return design_of(family, {name: values[name] for name in family.knobs})
    return design_of(family, {})
