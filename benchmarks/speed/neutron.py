"""The comparisons of the neutron suite, each on one core."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from probegym.benchmarks.neutron.references import INSTRUMENTS
from probegym.benchmarks.speed.worker import Comparison, Worker
from probegym.oracle.verdict import check
from probegym.physics.neutron.installation import home
from probegym.physics.neutron.run import trace

_JOBS = Path(__file__).with_name("neutron_jobs.py")


def rays(quick: bool) -> Comparison:
    """The four reference instruments: at McStas's ray count, and then at its errors.

    For the second, rays double until no intensity, mean or width has a larger error than McStas's.
    """
    result, count, gains = Comparison(), 200_000 if quick else 10**7, []
    for name, path in list(INSTRUMENTS.items())[: 1 if quick else None]:
        with Worker(_JOBS, one_core=True) as worker:
            ours = worker.time(f"{name}, {count:.0e} rays", "native", path=str(path), rays=count)[0]
            result.timings.append(ours)
            if home() is None:
                result.notes = ["McStas was not timed: run `make peers`."]
                continue
            wanted = _errors(trace(path, rays=count, engine="mcstas").record()["monitors"])
            theirs = worker.time(
                f"  McStas, {count:.0e} rays", "binary", path=str(path), rays=count
            )[0]
            few = 2**12
            while (_errors(worker.call("native", path=str(path), rays=few)[1]) > wanted).any():
                few *= 2
            label = f"  probegym at McStas's errors, {few:,} rays"
            equal = worker.time(label, "native", path=str(path), rays=few)[0]
        result.timings += [theirs, equal]
        gains.append(theirs.seconds / equal.seconds)
        ratio = theirs.seconds / ours.seconds
        result.checks.append(check(f"{name}: times McStas's speed", ratio, "at_least", 2))
    if gains:
        result.checks.append(
            check("at equal errors, geometric mean", stats.gmean(gains), "at_least", 10)
        )
    return result


def grading(quick: bool) -> Comparison:
    """Batched steps of `guide_match`, at the noise that a grade allows."""
    count = 16 if quick else 512
    with Worker(_JOBS, one_core=True) as worker:
        label = f"{count} random designs of guide_match"
        timing = worker.time(label, "grading", task="neutron/guide_match", count=count)[0]
    return Comparison(
        [timing], [check("designs a second", count / timing.seconds, "at_least", 300)]
    )


def gradient_cost(quick: bool) -> Comparison:
    """A gradient in the 26 knobs of `guide_transport`, beside one simulation."""
    count = 4 if quick else 200
    with Worker(_JOBS, one_core=True) as worker:
        timings = [
            worker.time(f"{count} {what}", "transport", gradient=what == "gradients", count=count)[
                0
            ]
            for what in ("simulations", "gradients")
        ]
    cost = timings[1].seconds / timings[0].seconds
    return Comparison(timings, notes=[f"A gradient costs {cost:.2f} simulations."])


def _errors(monitors: dict[str, Any]) -> np.ndarray:
    keys = ("error", "mean_error", "std_error")
    return np.hstack([monitors[name][key] for name in sorted(monitors) for key in keys])


COMPARISONS = {"rays": rays, "grading": grading, "gradient_cost": gradient_cost}
