"""An agent that designs on its own copy of the tracer, with its own rays, before it submits."""

from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Array

from probegym.benchmarks.agents import Agent
from probegym.envs.neutron.env import Feedback, NeutronEnv, Submission
from probegym.kernels import sobol
from probegym.kernels.batching import in_turn, when
from probegym.oracle.neutron.ladder import Problem
from probegym.physics.neutron.family import FLOOR_EVENTS, Family
from probegym.physics.neutron.optimisers import ascend, project, solve

RAYS = 2**13
"""Of a simulation in the count of an ascent, whose gradient takes at most twice as many."""
_SCAN, _NEWTON_STEPS, _PAIRS = 32, 200, 2048
_GOOD = 0.3
"""The share of a tolerance that its own check may miss by."""


class Designer(eqx.Module):
    """It knows the family's layout, as a sheet states it, and nothing else that is hidden."""

    family: Family = eqx.field(static=True)
    tolerances: np.ndarray
    iterations: int = eqx.field(static=True)
    rate: float = eqx.field(static=True)

    def __call__(
        self, memory: Any, seen: Feedback, findings: Any, key: Array
    ) -> tuple[Any, Submission]:
        stop = (seen.steps >= 1) & self.family.open_ended
        design = self.match if self.family.matching else self.maximise
        idle, arguments = (seen.design, jnp.float32(0)), (seen.problem, self.tolerances, key)
        place, simulations = when(~stop, lambda: in_turn(design)(*arguments), idle)
        return memory, Submission(self.family.from_unit(place), stop, simulations)

    def match(self, problem: Problem, tolerances: Any, key: Array) -> tuple[Array, Array]:
        """Gauss-Newton on the logarithms, from the best of a coarse scan."""
        family, (low, high) = self.family, self.family.bounds

        def residuals(place: Array, key: Array, coarse: Any = 1.0) -> Array:
            noise = family.allowed_noise(tolerances) * coarse
            values, _, events = family.measure(problem.context, family.from_unit(place), key, noise)
            misses = jnp.log(values / problem.targets + 1e-3) - np.log1p(1e-3)
            starved = jnp.log(1.15 * FLOOR_EVENTS / (events[0] + 1)).clip(0)
            return jnp.append(misses / tolerances, 4 * starved)

        def jacobian(place: Array, key: Array) -> Array:
            values, _, events = family.measure(
                problem.context, family.from_unit(place), key, jnp.inf
            )
            slopes = family.slopes(problem.context, family.from_unit(place), key, _PAIRS)
            starved = jnp.where(events[0] < 1.15 * FLOOR_EVENTS, -4 / (events[0] + 1), 0)
            rows = slopes.values.T / ((values + 1e-3 * problem.targets) * tolerances)[:, None]
            return jnp.concatenate([rows, starved * slopes.events.T[:1]]) * (high - low)[None]  # type: ignore[no-any-return]

        places = self.scan(key)
        misses = jax.lax.map(lambda place: jnp.linalg.norm(residuals(place, key, jnp.inf)), places)
        found = solve(residuals, jacobian, places[jnp.argsort(misses)], key, _GOOD, _NEWTON_STEPS)
        return found.place, jnp.float32(_SCAN + found.steps * (2 + len(low)))

    def maximise(self, problem: Problem, tolerances: Any, key: Array) -> tuple[Array, Array]:
        """Projected Adam on the intensity, from the baseline, within the limits."""
        family, (low, high) = self.family, self.family.bounds

        def linearised(place: Array, key: Array) -> tuple[Array, Array]:
            design = family.from_unit(place)
            slopes = family.slopes(problem.context, design, key, pairs(family))
            rise = slopes.values[:, 0] * (high - low) / problem.targets[0]
            margins, normals = _limits(family, problem, place)
            return jnp.append(0, margins), jnp.concatenate([rise[None], normals])

        place = ascend(
            linearised, family.to_unit(problem.baseline), key, self.iterations, self.rate
        )
        return within_limits(family, problem, place), jnp.float32(
            self.iterations * 2 * len(low) * pairs(family) / RAYS
        )

    def scan(self, key: Array) -> Array:
        seeds, first = jax.random.bits(key, (1, 2), jnp.uint32), jnp.zeros(1, jnp.uint32)
        axes = range(len(self.family.knobs))
        return jnp.stack([sobol.uniform(seeds, first, _SCAN, k)[0] for k in axes], -1)


def pairs(family: Family) -> int:
    """For each knob in a step of the ascent. They come in powers of two."""
    return 1 << (RAYS // len(family.knobs)).bit_length() - 1


def within_limits(family: Family, problem: Problem, place: Array) -> Array:
    """The nearest place that keeps the limits, which costs no simulation."""

    def closer(_: Array, place: Array) -> Array:
        return project(place, place, *_limits(family, problem, place), jnp.ones_like(place))

    kept: Array = jax.lax.fori_loop(0, 6, closer, place)
    return kept


def _limits(family: Family, problem: Problem, place: Array) -> tuple[Array, Array]:
    low, high = family.bounds

    def margins(place: Array) -> Array:
        return family.margins(problem.context, low + place * (high - low)) - 1e-4

    return margins(place), jax.jacfwd(margins)(place)


def gradient(
    env: NeutronEnv,
    iterations: Annotated[int, pydantic.Field(ge=1, le=10**5)] = 200,
    rate: Annotated[float, pydantic.Field(gt=0, le=1)] = 0.06,
) -> Agent:
    """`iterations` and `rate` are those of the ascent in a family that maximises."""
    return Agent(Designer(env.family, env.tolerances, iterations, rate))
