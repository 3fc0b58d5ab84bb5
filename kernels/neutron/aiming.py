"""Drawing only rays that can get through. Each draw returns the odds that undo its preference."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from probegym.kernels.batching import settled
from probegym.kernels.numerics import Number

_FRINGE_DENSITY = 0.15


class Window(NamedTuple):
    """A rectangle or a disc in the plane z."""

    centre: tuple[Number, Number]
    half: tuple[Number, Number]
    round: Number = False
    z: Number = 0.0

    @property
    def area(self) -> Number:
        return self.half[0] * self.half[1] * jnp.where(self.round, jnp.pi, 4.0)

    def holds(self, x: Array, y: Array) -> Array:
        x, y = x - self.centre[0], y - self.centre[1]
        if self.round:
            return x * x + y * y < self.half[0] ** 2  # type: ignore[no-any-return]
        return (jnp.abs(x) < self.half[0]) & (jnp.abs(y) < self.half[1])  # type: ignore[no-any-return]

    def height_at(self, x: Array) -> Number:
        """Half its extent in y."""
        if self.round is False:
            return self.half[1]
        chord = jnp.sqrt(jnp.maximum(self.half[0] ** 2 - (x - self.centre[0]) ** 2, 0))
        return jnp.where(self.round, chord, self.half[1])


class Funnel(NamedTuple):
    """|taper · (u − centre) + slope| ≤ limit in the plane z: what a guide takes in along u.

    Beyond `core`, rays survive with next to no weight, and fewer are drawn.
    """

    centre: Number
    taper: Number
    limit: Number
    core: Number
    z: Number


def lines(
    uniforms: Sequence[Array], windows: Sequence[Window], funnels: Sequence[Funnel] = ()
) -> tuple[list[Array], list[Array], Array]:
    """Straight lines through all the windows, and through a funnel in x and one in y.

    A point of the smallest window is drawn, then a slope that the others allow. Returns x and y at
    z = 0, the two slopes, and the phase space in m² that each line stands for.
    """
    smallest = jnp.argmin(jnp.stack([window.area for window in windows]))
    anchor: Window = jax.tree.map(lambda *all_: jnp.stack(all_)[smallest], *windows)
    points: list[Array] = []
    slopes: list[Array] = []
    volume: Number = 1.0
    for axis in (0, 1):
        half = anchor.height_at(points[0]) if axis else anchor.half[0]
        point = anchor.centre[axis] + half * (2 * uniforms[2 * axis + 1] - 1)
        bands = []
        for window in windows:
            dz = window.z - anchor.z
            room = window.height_at(points[0] + slopes[0] * dz) if axis else window.half[0]
            bands.append((window.centre[axis] - point, room, dz))
        core = None
        for funnel in funnels[axis : axis + 1]:
            lever = 1 + funnel.taper * (funnel.z - anchor.z)
            bands.append((funnel.taper * (funnel.centre - point), funnel.limit, lever))
            core = bands[-1][0] / lever, funnel.core / lever
        low: Number = -jnp.inf
        high: Number = jnp.inf
        for middle, room, lever in bands:
            # A window in the anchor's own plane allows every slope or none.
            inverse = 1 / jnp.where(jnp.abs(lever) < 1e-12, 1e-12, lever)
            room = room * (1 + 1e-6) * jnp.abs(inverse)
            low = jnp.maximum(low, middle * inverse - room)
            high = jnp.minimum(high, middle * inverse + room)
        span = jnp.maximum(high - low, 0)
        slope = low + span * uniforms[2 * axis]
        if core is not None:
            slope, span = _mostly_within(low, low + span, *core, uniforms[2 * axis])
        slope = jnp.where(span > 0, slope, 0)
        point, slope, volume = settled((point, slope, volume * 2 * half * span))
        points.append(point)
        slopes.append(slope)
    return [p - s * anchor.z for p, s in zip(points, slopes, strict=True)], slopes, volume


def _mostly_within(
    low: Array, high: Array, middle: Array, half: Array, uniform: Array
) -> tuple[Array, Array]:
    """A value from `low` to `high`, more often within `half` of `middle`, and the span that it
    stands for."""
    start, end = settled(tuple(jnp.clip(middle + side * half, low, high) for side in (-1, 1)))
    before = _FRINGE_DENSITY * (start - low)
    total = before + (end - start) + _FRINGE_DENSITY * (high - end)
    drawn = start + total * uniform - before
    beyond = drawn - jnp.clip(drawn, start, end)
    stretch = jnp.where(beyond == 0, 1, 1 / _FRINGE_DENSITY).astype(total.dtype)
    return drawn + beyond * (stretch - 1), total * stretch


def open_phase(low: Array, high: Array, duty: Number, uniform: Array) -> tuple[Array, Array]:
    """A phase from `low` to `high` at which a shutter is open, and the share of them that are.

    Phases count periods, and the shutter is open for the first `duty` of each.
    """
    whole = jnp.floor(low)

    def opened(phase: Array) -> Array:
        return jnp.floor(phase) * duty + jnp.minimum(phase - jnp.floor(phase), duty)  # type: ignore[no-any-return]

    first, last = opened(low - whole), opened(high - whole)
    drawn = first + uniform * (last - first)
    return whole + drawn + jnp.floor(drawn / duty) * (1 - duty), (last - first) / (high - low)


def peaked(uniform: Array, half: Number, peak: Array, width: Array) -> tuple[Array, Array]:
    """A point of ±half with a density ∝ (|u − peak| + width)⁻², and its odds against a flat one."""
    peak = jnp.clip(peak, -half, half)
    low, high = ((edge - peak) / (jnp.abs(edge - peak) + width) for edge in (-half, half))
    drawn = low + (high - low) * uniform
    stretch = 1 / (1 - jnp.abs(drawn))
    return peak + width * drawn * stretch, (high - low) * width * stretch**2 / (2 * half)
