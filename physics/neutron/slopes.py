"""Gradients of expected values, from rays traced in pairs.

Differentiating a ray's path misses every edge that moves: an aperture's, a chopper's, and the one
between n and n + 1 reflections. Here each ray is instead traced through the designs a step to
either side, with the same random numbers, so that a ray which crosses an edge carries the whole
jump. The bias is of second order in the step.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probegym.kernels.neutron.tally import estimates, standard_error
from probegym.physics.errors import InputError
from probegym.physics.executor import Progress
from probegym.physics.neutron.histograms import Limits, Tally, tally
from probegym.physics.neutron.layout import Setup
from probegym.physics.neutron.results import Slope

_PILOT_RAYS, _PILOT_NOISE = 2**17, 0.01
_FIRST_STEP = 0.05
_TRIALS = 40


def slopes(
    setup: Setup,
    steps: dict[str, float],
    rays: int,
    seed: int,
    limits: Limits,
    progress: Progress | None = None,
) -> dict[str, dict[str, Slope]]:
    """By monitor and parameter."""
    pairs = {name: _neighbours(setup, name, step) for name, step in steps.items()}
    designs = [pair[::order] for pair in pairs.values() for order in (1, -1)]
    tallies = iter(tally(designs, rays, seed, limits, progress))  # type: ignore[arg-type]
    found: dict[str, dict[str, Slope]] = {monitor: {} for monitor in setup.monitors}
    for name, (below, above) in pairs.items():
        low, high, span = next(tallies), next(tallies), above.values[name] - below.values[name]
        for monitor, own in found.items():
            parts = [
                (b - a) / span
                for a, b in zip(*map(_parts, (low[monitor], high[monitor])), strict=True)
            ]
            own[name] = Slope(
                tuple(part.mean(0) for part in parts),
                tuple(standard_error(part, np) for part in parts),
            )
    return found


def choose_steps(
    setup: Setup, names: Sequence[str], limits: Limits, run: dict[str, Tally], rays: int
) -> dict[str, float]:
    """For each parameter, a step over which a pilot finds every monitor's response nearly straight.

    It starts at 5% of the value, or at 1 for a value of zero, and shrinks until then. The pilot is
    long enough to see each monitor that `run`, of `rays` rays, has lit.
    """
    lit = [own.sums.weight for own in run.values() if own.sums.weight.any()]
    noise = max((standard_error(own, np) / own.mean() for own in lit), default=0)
    pilot = max(int(rays * min((noise / _PILOT_NOISE) ** 2, 1)), _PILOT_RAYS)
    kinds = {p.name: p.kind for p in setup.layout.instrument.parameters}
    steps = {}
    for name in dict.fromkeys(names):
        step = _FIRST_STEP * abs(setup.values[name]) or 1.0
        least = 1e-5 * abs(setup.values[name]) or 1e-9
        for _ in range(_TRIALS if kinds[name] == "double" else 0):
            if step < least:
                break
            if (excess := _excess(setup, name, step, limits, pilot)) <= 1:
                steps[name] = float(step)
                break
            step /= min(max(excess, 1.5), 8)
        if name not in steps:
            raise InputError(
                f"There is no gradient in {name}: it is a count or a switch, or the results "
                "jump at this value. Leave it out."
            )
    return steps


def _neighbours(setup: Setup, name: str, step: float) -> tuple[Setup, Setup]:
    """To both sides, or from the value itself where it is the least or the most allowed."""
    sides, value = [], setup.values[name]
    for sign in (-1, 1):
        try:
            sides.append(setup.at({name: value + sign * step}))
        except InputError:
            try:
                setup.at({name: value + sign * step * 1e-6})
            except InputError:
                sides.append(setup)
            else:
                raise
    if sides[0] is sides[1]:
        raise InputError(f"{name} cannot be varied.")
    return sides[0], sides[1]


def _parts(own: Tally) -> tuple[Any, Any, Any]:
    return estimates(own.sums, 1, np)


def _excess(setup: Setup, name: str, step: float, limits: Limits, rays: int) -> float:
    """By what factor the step is too long."""
    try:
        below, above = _neighbours(setup, name, step)
    except InputError:
        return 4
    middle = setup.at({name: (below.values[name] + above.values[name]) / 2})
    runs = tally([(below, above), (middle, above), (above, below)], rays, 0, limits)
    worst, one_sided = 0.0, setup is below or setup is above
    for monitor, centre in runs[1].items():
        low, mid, high = (_parts(run[monitor]) for run in runs)
        if not all(part[0].mean() > 3 * standard_error(part[0], np) for part in (low, mid, high)):
            # Too dim for anything but to see whether a side has lost the beam that the middle has.
            lost = min(low[0].mean(), high[0].mean()) < 0.25 * mid[0].mean()
            worst = max(worst, 4 * lost)
            continue
        bins = np.array([(s.high - s.low) / s.bins for s in centre.scales])
        width = np.maximum(mid[2].mean(0), bins)
        # Bin edges ripple the moments, and the step need not resolve that.
        ripple = bins**2 / width / 4
        # A mean may travel any distance in a step, so long as it does so evenly.
        allowances = (mid[0].mean(), 0, 0.4), (width, ripple, np.inf), (width, ripple, 0.4)
        for a, b, c, (scale, ripple, reach) in zip(low, mid, high, allowances, strict=True):
            first, second = np.abs((c - a).mean(0)), a + c - 2 * b
            allowed = (0.05 * first + 1e-3 * scale) / (10 if one_sided else 1)
            allowed += ripple + 4 * standard_error(second, np)
            ratios = np.append(np.abs(second.mean(0)) / allowed, first / (reach * scale))
            worst = max(worst, ratios.max(initial=0))
    return worst
