"""Searches without derivatives, which spend one graded step on each design that they try."""

from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Array

from probegym.benchmarks.agents import Agent
from probegym.envs.neutron.env import Feedback, NeutronEnv, Submission
from probegym.kernels.batching import select
from probegym.physics.neutron.family import Family
from probegym.physics.seeds import fold

Simulations = Annotated[int, pydantic.Field(ge=1, le=10_000)]

_FIRST_STEP = 1 / 8


class Search(eqx.Module):
    """It works in the unit cube, and stops after `simulations` designs.

    `start(problem)` is its first design: by default the baseline, and NaN to abstain.
    """

    family: Family = eqx.field(static=True)
    simulations: np.ndarray
    start: Any = None
    random_start: bool = eqx.field(static=True, default=False)

    def initial(self, key: Array) -> Any:
        return self.begin(jnp.zeros(len(self.family.knobs), jnp.float32))

    def begin(self, place: Array) -> Any:
        return ()

    def advance(self, memory: Any, place: Array, merit: Array, key: Array) -> tuple[Any, Array]:
        """Given the last place and its merit, the next to try."""
        return memory, jax.random.uniform(key, place.shape, jnp.float32)

    def __call__(
        self, memory: Any, seen: Feedback, findings: Any, key: Array
    ) -> tuple[Any, Submission]:
        family, first, opening = self.family, seen.steps == 0, seen.problem.baseline
        if self.random_start:
            opening = family.from_unit(
                jax.random.uniform(fold(key, "start"), opening.shape, jnp.float32)
            )
        abstains = jnp.bool_(False)
        if self.start is not None:
            proposed = self.start(seen.problem)
            abstains = first & jnp.isnan(proposed).any()
            opening = jnp.where(abstains, opening, proposed)
        memory, place = self.advance(memory, family.to_unit(seen.design), seen.grade.merit, key)
        memory = select(first, self.begin(family.to_unit(opening)), memory)
        stop = (seen.steps >= self.simulations) | abstains & (self.simulations == 1)
        return memory, Submission(jnp.where(first, opening, family.from_unit(place)), stop)


class CoordinateDescent(Search):
    """Up and then down each axis, keeping gains. A sweep without any halves the step."""

    def begin(self, place: Array) -> Any:
        return (
            place,
            jnp.float32(-jnp.inf),
            jnp.float32(_FIRST_STEP),
            jnp.int32(0),
            jnp.bool_(False),
        )

    def advance(self, memory: Any, place: Array, merit: Array, key: Array) -> tuple[Any, Array]:
        best, height, step, turn, gained = memory
        gained |= (merit > height) & (turn > 0)
        best, height = select(merit > height, (place, merit), (best, height))
        swept = (turn > 0) & (turn % (2 * len(place)) == 0)
        step = jnp.where(swept & ~gained, step / 2, step)
        trial = best.at[turn // 2 % len(place)].add(jnp.where(turn % 2, -step, step))
        return (best, height, step, turn + 1, gained & ~swept), trial


class NelderMead(Search):
    """The usual reflection, expansion, contraction and shrinking, with the bounds as walls."""

    _FILL, _REFLECT, _EXPAND, _CONTRACT = range(4)

    def begin(self, place: Array) -> Any:
        inward = jnp.where(place > 0.5, -_FIRST_STEP, _FIRST_STEP)
        simplex = place[None] + jnp.eye(len(place) + 1, len(place), -1) * inward[None]
        merits = jnp.full(len(simplex), jnp.nan, jnp.float32)
        return simplex, merits, jnp.int32(self._FILL), place, jnp.float32(0)

    def advance(self, memory: Any, place: Array, merit: Array, key: Array) -> tuple[Any, Array]:
        simplex, merits, phase, reflected, height = memory
        ranked, worst = jnp.sort(merits), jnp.argmin(merits)
        centre = (simplex.sum(0) - simplex[worst]) / len(place)
        expand = (phase == self._REFLECT) & (merit > ranked[-1])
        contract = (phase == self._REFLECT) & (merit <= ranked[1])
        shrink = (phase == self._CONTRACT) & (merit <= jnp.maximum(height, ranked[0]))
        outer = jnp.where(merit > ranked[0], place, simplex[worst])
        further = jnp.where(expand, 2 * place - centre, (centre + outer) / 2)

        point, value = select(
            (phase == self._EXPAND) & (merit <= height), (reflected, height), (place, merit)
        )
        slot = jnp.where(phase == self._FILL, jnp.isnan(merits).argmax(), worst)
        stored = simplex.at[slot].set(point), merits.at[slot].set(value)
        top = jnp.argmax(merits)
        shrunk = (
            (simplex + simplex[top][None]) / 2,
            jnp.full_like(merits, jnp.nan).at[top].set(merits[top]),
        )
        simplex, merits = select(
            expand | contract, (simplex, merits), select(shrink, shrunk, stored)
        )

        unknown, worst = jnp.isnan(merits), jnp.argmin(merits)
        mirrored = 2 * (simplex.sum(0) - simplex[worst]) / len(place) - simplex[worst]
        cases = [expand, contract, unknown.any()]
        phase = jnp.select(cases, [self._EXPAND, self._CONTRACT, self._FILL], self._REFLECT)
        trial = jnp.select(cases, [further, further, simplex[unknown.argmax()]], mirrored)
        return (simplex, merits, phase, place, merit), trial


def random_search(env: NeutronEnv, simulations: Simulations = 10) -> Agent:
    return Agent(Search(env.family, np.array(simulations, np.int32), random_start=True))


def nelder_mead(env: NeutronEnv, simulations: Simulations = 10) -> Agent:
    return Agent(NelderMead(env.family, np.array(simulations, np.int32)))


def coordinate_descent(
    env: NeutronEnv, simulations: Simulations = 10, random_start: bool = False
) -> Agent:
    return Agent(CoordinateDescent(env.family, np.array(simulations, np.int32), None, random_start))
