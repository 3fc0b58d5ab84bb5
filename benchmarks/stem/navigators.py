"""Open-loop navigators."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from probegym.analysts.stem.registry import make_analyst
from probegym.benchmarks.agents import Agent
from probegym.envs.stem.actions import Action, ActionType
from probegym.envs.stem.env import StemEnv
from probegym.physics.stem.measurement import Field, Findings, Observation


class Tour(eqx.Module):
    """Acquires each tile of the grid once, row by row or shuffled, until the budget is spent."""

    field: Field = eqx.field(static=True)
    budget: Any
    shuffled: bool
    dwell: float | Array
    zoom: float | Array

    def __init__(self, env: StemEnv, shuffled: bool = False, dwell: Any = 1.0, zoom: Any = 1.0):
        self.field, self.budget = env.field, env.budget
        self.shuffled, self.dwell, self.zoom = shuffled, dwell, zoom

    def initial(self, key: Array) -> tuple[Int[Array, " tile"], Int[Array, ""]]:
        tiles = jnp.arange(math.prod(self.field.grid))
        return (jax.random.permutation(key, tiles) if self.shuffled else tiles), jnp.int32(0)

    def __call__(
        self, memory: tuple[Array, Array], observation: Observation, findings: Findings, key: Array
    ) -> tuple[tuple[Array, Array], Action]:
        order, visited = memory
        cost = self.dwell * self.zoom**2 / self.budget
        refused = (visited > 0) & ~observation.fresh
        more = (visited < len(order)) & (cost <= observation.budget_remaining + 1e-6) & ~refused
        kind = jnp.where(more, ActionType.MOVE_AND_ACQUIRE, ActionType.DONE)
        action = Action(kind, self.field.centre_nm(order[visited]), self.zoom, self.dwell)
        return (order, visited + 1), action


def analyst(name: str, env: StemEnv) -> Any:
    """An analyst by name. With none, the trained one, unless the environment runs its own."""
    if not name and env.analyst is not None:
        return None
    return make_analyst(name or "trained", env.field, env.protocol.name == "paper")


def raster(env: StemEnv) -> Agent:
    """Row by row from the top left corner."""
    return Agent(Tour(env))


def random(env: StemEnv) -> Agent:
    """Tiles drawn uniformly, without replacement."""
    return Agent(Tour(env, shuffled=True))
