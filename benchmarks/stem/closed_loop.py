"""A hand-written navigator that listens to its analyst."""

from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Array

from probegym.benchmarks.agents import Agent
from probegym.benchmarks.stem.navigators import Dwell, Pace, Zoom, best_unvisited
from probegym.envs.stem.actions import Action
from probegym.envs.stem.env import StemEnv
from probegym.oracle.stem import paper, strict
from probegym.physics.stem.measurement import MAX_PHASES, Findings, Observation

_PRIOR_TILES = 2.0
"""How many tiles' worth of weight the whole field's rate has in a local estimate."""

Weight = Annotated[float, pydantic.Field(ge=0, le=100)]


class ClosedLoop(eqx.Module):
    """Goes where the findings nearby promise most, with a bonus for what is not yet known.

    A visited tile counts its claims by their confidence, plus `doubt` times the analyst's
    uncertainty. Within a Gaussian of `length` sides, these give a Gamma posterior for the local
    rate, and the navigator takes its mean plus `optimism` deviations. When it `maps_phases`, it
    goes instead where few visits are near and their phases disagree or are in doubt.
    """

    pace: Pace
    length: Any
    optimism: Any
    doubt: Any
    maps_phases: bool = eqx.field(static=True)

    def __call__(
        self, memory: None, observation: Observation, findings: Findings, key: Array
    ) -> tuple[None, Action]:
        visited = observation.visited_mask
        seen = visited.astype(jnp.float32)
        unsure, exposure = self.doubt * seen * findings.uncertainty, self._nearby(seen)
        if self.maps_phases:
            labels = jax.nn.one_hot(findings.phase_map, MAX_PHASES, axis=0) * seen[None]
            votes = jax.vmap(self._nearby)(labels)
            discord = votes.sum(axis=0) - votes.max(axis=0) + self._nearby(unsure)
            gaps = 1 / (1 + 10 * self._nearby(seen, 0.5))
            values = (0.1 * self.optimism + discord / (exposure + 1e-6)) * gaps
        else:
            events = seen * findings.per_tile(self.pace.field, findings.confidence) + unsure
            usual = (events.sum() + 0.5) / (seen.sum() + 1)
            shape, rate = self._nearby(events) + _PRIOR_TILES * usual, exposure + _PRIOR_TILES
            values = (shape + self.optimism * jnp.sqrt(shape)) / rate
        return None, self.pace.visit(observation, best_unvisited(values, visited, key))

    def _nearby(self, values: Array, scale: float = 1.0) -> Array:
        width = scale * self.length * max(values.shape)
        down, across = (
            jnp.exp(-0.5 * (np.subtract.outer(*[np.arange(n, dtype="f4")] * 2) / width) ** 2)
            for n in values.shape
        )
        return down @ values @ across


def closed_loop(
    env: StemEnv,
    dwell: Dwell = 1.0,
    zoom: Zoom = 1.0,
    length: Annotated[float, pydantic.Field(ge=0.001, le=10)] = 0.05,
    optimism: Weight = 0.5,
    doubt: Weight = 0.25,
) -> Agent:
    """The last three defaults were chosen on training seeds of the defect census."""
    phases = isinstance(env.rule, strict.Phases | paper.Phases)
    return Agent(
        ClosedLoop(
            Pace.of(env, dwell, zoom),
            np.float32(length),
            np.float32(optimism),
            np.float32(doubt),
            phases,
        )
    )
