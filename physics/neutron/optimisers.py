"""Optimisers in the unit cube for noisy values and noisy gradients. Both run under jit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probegym.kernels.batching import select
from probegym.physics.seeds import fold

Place = Float[Array, " knob"]
Linearised = Callable[[Place, Array], tuple[Float[Array, " row"], Float[Array, "row knob"]]]
"""At a place and with a key: the objective, then margins that must not be negative; and their
gradients."""

_MOMENTUM, _MEMORY = 0.6, 0.9
_SWEEPS = 20


def ascend(linearised: Linearised, start: Place, key: Array, steps: int, rate: float) -> Place:
    """Adam, with each step projected onto the bounds and the linearised margins.

    The result is the mean place over the last quarter of the steps.
    """

    def step(state: _Ascent, index: Array) -> tuple[_Ascent, Array]:
        state = _ascended(state, linearised(state.place, fold(key, index)), index, steps, rate)
        return state, state.place

    zeros = jnp.zeros_like(start)
    places = jax.lax.scan(step, _Ascent(start, zeros, zeros), jnp.arange(steps))[1]
    return places[-max(steps // 4, 1) :].mean(0)


def ascend_stepwise(
    linearised: Linearised, start: np.ndarray, key: Array, steps: int, rate: float
) -> np.ndarray:
    """`ascend` from the host, for a `linearised` that is compiled already and need not be again."""
    state, places, step = _Ascent(start, 0 * start, 0 * start), [], jax.jit(_ascended)
    for index in range(steps):
        state = step(state, linearised(state.place, fold(key, index)), index, steps, rate)
        places.append(state.place)
    return np.asarray(np.mean(places[-max(steps // 4, 1) :], 0))


class _Ascent(NamedTuple):
    place: Any
    mean: Any
    square: Any


def _ascended(
    state: _Ascent, found: tuple[Array, Array], index: Array, steps: int, rate: float
) -> _Ascent:
    place, mean, square = state
    values, slopes = jax.tree.map(jnp.nan_to_num, found)
    mean = _MOMENTUM * mean + (1 - _MOMENTUM) * slopes[0]
    square = _MEMORY * square + (1 - _MEMORY) * slopes[0] ** 2
    size = jnp.sqrt(square / (1 - _MEMORY ** (index + 1.0)))
    metric = 1 / (size + 0.1 * size.mean() + 1e-12)
    pace = rate * (1 - 0.9 * index / steps) / (1 - _MOMENTUM ** (index + 1.0))
    moved = project(place + pace * metric * mean, place, values[1:], slopes[1:], metric)
    moved = place + (moved - place) / jnp.maximum(jnp.abs(moved - place).max() / 0.25, 1)
    return _Ascent(moved, mean, square)


def project(wanted: Place, at: Place, margins: Array, slopes: Array, metric: Array) -> Place:
    """The place in the cube nearest to `wanted` at which the margins, linear about `at`, hold."""
    metric = metric / metric.max()

    def place(forces: Array) -> Array:
        return jnp.clip(wanted + metric * (forces[:, None] * slopes).sum(0), 0, 1)

    def relax(turn: Array, forces: Array) -> Array:
        k = turn % len(margins)
        short = -margins[k] - (slopes[k] * (place(forces) - at)).sum()
        stiffness = (metric * slopes[k] ** 2).sum() + 1e-12
        return forces.at[k].set(jnp.maximum(forces[k] + short / stiffness, 0))

    forces = jnp.zeros_like(margins)
    return place(
        jax.lax.fori_loop(0, _SWEEPS * len(margins), relax, forces) if len(margins) else forces
    )


class Solution(NamedTuple):
    """The best place found, its largest residual, and the steps taken."""

    place: Place
    miss: Array
    steps: Array


def solve(
    residuals: Callable[[Place, Array], Array],
    jacobian: Callable[[Place, Array], Array],
    starts: Float[Array, "start knob"],
    key: Array,
    good: float,
    steps: int,
) -> Solution:
    """Gauss-Newton in a trust region, from each start in turn, until no residual exceeds `good`.

    With more knobs than residuals, a step is the shortest that cancels them.
    """

    def advance(state: tuple[Solution, Array, Array, Array, Array]) -> tuple[Solution, ...]:
        best, start, place, own, radius = state
        fresh, folded = radius < 0.01, fold(key, best.steps)
        move = _newton(own, jacobian(place, folded), place)
        length = jnp.linalg.norm(move) + 1e-12
        trial = jnp.clip(place + move * jnp.minimum(radius / length, 1), 0, 1)
        trial = jnp.where(fresh, starts[start % len(starts)], jnp.nan_to_num(trial))
        found = residuals(trial, fold(folded, "trial"))
        gain = jnp.linalg.norm(found) / jnp.linalg.norm(own)
        radius = jnp.where(gain < 0.95, jnp.minimum(1.5 * radius, 0.5), radius / 2.5)
        place, own = select(fresh | (gain < 1), (trial, found), (place, own))
        miss = jnp.abs(found).max()
        kept = select(miss < best.miss, (trial, miss), (best.place, best.miss))
        return (
            Solution(*kept, best.steps + 1),
            start + fresh,
            place,
            own,
            jnp.where(fresh, 0.25, radius),
        )  # type: ignore[return-value]

    own = jnp.ones(jax.eval_shape(residuals, starts[0], key).shape, jnp.float32)
    nothing = Solution(starts[0], jnp.float32(jnp.inf), jnp.int32(0))
    state = jax.lax.while_loop(
        lambda state: (state[0].miss > good) & (state[0].steps < steps),
        advance,  # type: ignore[arg-type]
        (nothing, jnp.int32(0), starts[0], own, jnp.float32(0)),
    )
    return state[0]


def _newton(residuals: Array, jacobian: Array, place: Place) -> Array:
    """A knob at a bound that the step would cross is held, and the step found again."""
    free = jnp.ones(len(place), bool)
    for _ in range(2):
        move = -(jnp.linalg.pinv(jacobian * free[None], rtol=1e-3) * residuals[None]).sum(1)
        free &= ~((place <= 0) & (move < 0) | (place >= 1) & (move > 0))
    return move
