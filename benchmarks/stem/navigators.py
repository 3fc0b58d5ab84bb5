"""What all navigators share, and those whose path is fixed beforehand."""

import math
from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Array, Bool, Int

from probegym.analysts.stem.registry import make_analyst
from probegym.benchmarks.agents import Agent
from probegym.envs.stem.actions import DWELL_RANGE, ZOOM_RANGE, Action, ActionType
from probegym.envs.stem.env import MAX_STEPS, StemEnv
from probegym.physics.stem.measurement import Field, Findings, Observation

MAX_VISITS = MAX_STEPS // 2

Dwell = Annotated[float, pydantic.Field(ge=DWELL_RANGE[0], le=DWELL_RANGE[1])]
Zoom = Annotated[float, pydantic.Field(ge=ZOOM_RANGE[0], le=ZOOM_RANGE[1])]

_PLASTIC = 1.324717957244746


class Pace(eqx.Module):
    """How a navigator acquires the tiles of the grid."""

    field: Field = eqx.field(static=True)
    budget: Any
    dwell: Any
    zoom: Any

    @classmethod
    def of(cls, env: StemEnv, dwell: Any = 1.0, zoom: Any = 1.0) -> "Pace":
        return cls(env.field, env.budget, jnp.float32(dwell), jnp.float32(zoom))

    def visit(self, observation: Observation, tile: Array, more: Any = True) -> Action:
        """Acquire a tile, or stop: unless `more`, or once the dose or the tiles have run out."""
        cost = self.dwell * self.zoom**2 / self.budget
        refused = (observation.step_count > 0) & ~observation.fresh
        more &= (cost <= observation.budget_remaining + 1e-6) & ~refused
        more &= ~observation.visited_mask.all()
        kind = jnp.where(more, ActionType.MOVE_AND_ACQUIRE, ActionType.DONE)
        return Action(kind, self.field.centre_nm(tile), self.zoom, self.dwell)


def best_unvisited(values: Array, visited: Bool[Array, "row column"], key: Array) -> Array:
    """The tile of the highest value. Near ties are broken at random, so no corner is favoured."""
    values = jnp.nan_to_num(values.ravel())
    noise = (1e-4 * jnp.ptp(values) + 1e-20) * jax.random.uniform(key, values.shape, values.dtype)
    return jnp.where(visited.ravel(), -jnp.inf, values - values.max() + noise).argmax()


class Tour(eqx.Module):
    """Acquires each tile once: in `order`, by default row by row, or else shuffled."""

    pace: Pace
    order: Any
    shuffled: Any

    def __init__(
        self,
        env: StemEnv,
        shuffled: bool = False,
        dwell: Any = 1.0,
        zoom: Any = 1.0,
        order: np.ndarray | None = None,
    ) -> None:
        self.pace, self.shuffled = Pace.of(env, dwell, zoom), np.bool_(shuffled)
        self.order = np.int32(np.arange(math.prod(env.field.grid)) if order is None else order)

    def initial(self, key: Array) -> tuple[Int[Array, " tile"], Int[Array, ""]]:
        shuffled = jax.random.permutation(key, self.order)
        return jnp.where(self.shuffled, shuffled, self.order), jnp.int32(0)

    def __call__(
        self, memory: tuple[Array, Array], observation: Observation, findings: Findings, key: Array
    ) -> tuple[tuple[Array, Array], Action]:
        order, done = memory
        return (order, done + 1), self.pace.visit(observation, order[done], done < len(order))


def analyst(name: str, env: StemEnv) -> Any:
    """An analyst by name. With none, the trained one, unless the environment runs its own."""
    if not name and env.analyst is not None:
        return None
    return make_analyst(name or "trained", env.field, env.protocol.name == "paper")


def raster(env: StemEnv, dwell: Dwell = 1.0, zoom: Zoom = 1.0) -> Agent:
    """Row by row from the top left corner."""
    return Agent(Tour(env, False, dwell, zoom))


def random(env: StemEnv, dwell: Dwell = 1.0, zoom: Zoom = 1.0) -> Agent:
    """Tiles drawn uniformly, without replacement."""
    return Agent(Tour(env, True, dwell, zoom))


def space_filling(env: StemEnv, dwell: Dwell = 1.0, zoom: Zoom = 1.0) -> Agent:
    """The R₂ sequence from the centre, whose first points, however many, lie evenly."""
    grid, count = env.field.grid, math.prod(env.field.grid)
    points = (0.5 + np.arange(8 * MAX_VISITS)[:, None] / [_PLASTIC, _PLASTIC**2]) % 1
    tiles = np.append(np.ravel_multi_index((points * grid).astype(int).T, grid), np.arange(count))
    order = tiles[np.sort(np.unique(tiles, return_index=True)[1])]
    return Agent(Tour(env, False, dwell, zoom, order))
