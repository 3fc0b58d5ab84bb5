"""NeutronGym's ladder: L1 specification, L2 the run, L3 structure, L4 the science."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from probegym.physics.neutron.family import FLOOR_EVENTS, Family, Measured
from probegym.physics.seeds import fold

BOUND_MARGIN = 1.1
_ROUNDING = 1e-6


class Problem(eqx.Module):
    """What a task sheet says of one instance.

    `targets` has an entry for each observable: the value to match or to exceed, or for one that is
    held in a band, the baseline's. Without a target to exceed it is the phase-space bound.
    """

    context: Float[Array, " context"]
    targets: Float[Array, " observable"]
    baseline: Float[Array, " knob"]
    baseline_values: Float[Array, " observable"]


class Truth(eqx.Module):
    """`solution` is the hidden design or the calibrated optimum, and `seed` that of every grade."""

    problem: Problem
    solution: Float[Array, " knob"]
    seed: Any


class Grade(eqx.Module):
    """`level` is the highest one passed, and `failure` a place in `failures(family)`.

    `measured` is zero below level 2, and `ratio` below level 3. A ratio above 1 passes.
    """

    level: Int[Array, ""]
    failure: Int[Array, ""]
    measured: Float[Array, " observable"]
    ratio: Float[Array, ""]

    @property
    def reward(self) -> Array:
        return jnp.where(self.level < 3, self.level / 4, 0.75 + jnp.minimum(self.ratio, 2) / 4)

    @property
    def merit(self) -> Array:
        """Ranks grades as the reward does, and beyond its cap."""
        return jnp.where(self.level < 3, self.level - 3, self.ratio)


def failures(family: Family) -> list[tuple[int, str]]:
    """Each way to fail, in the order checked: its level and its words."""
    floor = f"{family.observables[0].monitor} would count fewer than {FLOOR_EVENTS} events"
    return [
        (1, f"give exactly {', '.join(family.knobs)}, as finite numbers"),
        *((1, f"{n} must lie in [{k.low:g}, {k.high:g}]") for n, k in family.knobs.items()),
        *((1, f"the design must keep {limit.text}") for limit in family.limits),
        (2, "the simulation did not complete"),
        (3, floor),
        *((3, f"the {o.label} left its band") for o in family.observables if o.band),
        (3, "the intensity exceeds the phase-space bound"),
        (4, "a target is missed" if family.matching else "the target is not exceeded"),
        (5, "every target is met"),
    ]


def grading_key(seed: Any, regrade: Any = 0) -> Array:
    return fold(jax.random.key(0, impl="threefry2x32"), jnp.uint32(seed), "grade", regrade)


def specified(family: Family, context: Any, design: Array) -> Array:
    """The checks of L1."""
    low, high = family.bounds
    inside = (design >= low) & (design <= high)
    kept = family.margins(context, design) >= -_ROUNDING
    return jnp.concatenate([jnp.isfinite(design).all()[None], inside, kept])


def grade(
    family: Family, problem: Problem, design: Array, key: Array, tolerances: Any, wanted: Any = True
) -> Grade:
    """Only a design that passes L1 is simulated."""
    legal = specified(family, problem.context, design).all()
    safe, noise = jnp.where(legal, design, problem.baseline), family.allowed_noise(tolerances)
    measured = family.measure(problem.context, safe, key, noise, legal & wanted)
    return climb(family, problem, design, measured, tolerances)


def climb(
    family: Family, problem: Problem, design: Array, measured: Measured, tolerances: Any
) -> Grade:
    """The grade of a measurement. The bound comes after the floor, below which it would be
    noise."""
    values, targets = measured.values, problem.targets
    if family.matching:
        # The gradient of `max` is infinite if XLA rounds its operand differently in two kernels.
        misses = jnp.abs(values / targets - 1) / tolerances
        ratio = 1 / jnp.maximum(misses[misses.argmax()], 1e-6)
    else:
        ratio = values[0] / targets[0]
    bound = family.bound(family.named(problem.context, design)) if family.bound else jnp.inf
    later: list[Any] = [
        jnp.isfinite(values).all(),
        measured.events[0] >= FLOOR_EVENTS,
        *(
            (values[k] >= o.band[0] * targets[k]) & (values[k] <= o.band[1] * targets[k])
            for k, o in enumerate(family.observables)
            if o.band
        ),
        values[0] <= BOUND_MARGIN * bound,
        (ratio > 1) & (not family.open_ended),
        False,
    ]
    failure = jnp.argmin(jnp.append(specified(family, problem.context, design), jnp.stack(later)))
    level = jnp.asarray(np.array([level for level, _ in failures(family)], np.int32))[failure] - 1
    shown = jnp.where(level >= 2, values, 0)
    return Grade(level, failure.astype(jnp.int32), shown, jnp.where(level >= 3, ratio, 0))
