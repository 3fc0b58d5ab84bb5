"""Painting outlined discs and dashes, far to near, with anti-aliased edges.

The image is cut into tiles, each of which visits only the marks whose bounds touch it.
"""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt32

_TILE = 16
_TILES_AT_ONCE = 32
_WORD = 32


class Marks(eqx.Module):
    """In pixels, in the order of painting. A disc has a radius; a dash reaches ±`half`.

    Their number is a multiple of 32.
    """

    centre: Float[Array, "mark 2"]
    half: Float[Array, "mark 2"]
    radius: Float[Array, " mark"]
    colour: Float[Array, "mark 3"]
    shown: Bool[Array, " mark"]


def disc_cover(distance: Array, radius: Array, line: Array, softness: Array) -> tuple[Array, Array]:
    """The shares of a pixel under a disc with its outline, and under its fill alone.

    The outline, `line` wide, is centred on the radius. An edge is a ramp `softness` wide.
    """
    inside = radius - distance
    return _ramp(inside + line / 2, softness), _ramp(inside - line / 2, softness)


def over(below: Array, covered: Array, filled: Array, colour: Array) -> Array:
    """A mark on top of what lies below. What it covers and does not fill is black."""
    return below * (1 - covered) + colour * filled


def paint(
    marks: Marks, size: int, line: float, softness: Array, layers: int
) -> Float[Array, "y x 3"]:
    """Values from 0 to 1 on white, differentiable in the marks' places, radii and colours.

    A tile of 16 × 16 pixels under more than `layers` marks comes out as NaN.
    """
    tiles, places = _tiles(marks, size, line, softness, layers)
    channels = jnp.moveaxis(tiles, 1, 0).reshape(3, -1, _TILE**2)
    return jnp.stack([_untiled(channel, places, size) for channel in channels], axis=-1)


def paint_bytes(marks: Marks, size: int, line: float) -> UInt8[Array, "y x 4"]:
    """The same picture as opaque RGBA, with any number of layers and no gradient."""
    tiles, places = _tiles(marks, size, line, jnp.float32(1), None)
    words = _untiled(tiles.reshape(-1, _TILE**2), places, size)
    return jax.lax.bitcast_convert_type(words, jnp.uint8)


def _ramp(inside: Array, softness: Array) -> Array:
    return jnp.clip(inside / softness + 0.5, 0, 1)


def _band(offset: Array, half_width: Array, softness: Array) -> Array:
    return _ramp(half_width - offset, softness) - _ramp(-half_width - offset, softness)


def _tiles(
    marks: Marks, size: int, line: float, softness: Array, layers: int | None
) -> tuple[Array, Int[Array, " tile"]]:
    """Painted tiles in groups, and where each tile of the image lies among them."""
    side = math.ceil(size / _TILE)
    columns, rows = _touched(marks, side, (line + softness) / 2)
    counts = jax.lax.population_count(rows[:, None] & columns[None]).sum(-1).ravel()
    # Tiles with about as many marks go together, since a group waits for its fullest.
    order = jnp.argsort(counts.astype(jnp.int32), stable=False)
    groups = jnp.pad(order, (0, -len(order) % _TILES_AT_ONCE), "edge").reshape(-1, _TILES_AT_ONCE)
    half = jnp.where((abs(marks.half) < 1e-6).all(-1, keepdims=True), 1e-6, marks.half)
    length = jnp.linalg.norm(half, axis=-1, keepdims=True)
    parts = marks.centre, half / length, length, marks.radius[:, None], marks.colour
    # A tile that has run out of marks paints this last one, which is nowhere.
    table = jnp.pad(jnp.concatenate(parts, axis=1), ((0, 1), (0, 0)))
    table = table.at[-1, jnp.array([0, 5])].set(jnp.array([-1e6, 1], table.dtype))

    def group(numbers: Array) -> Array:
        row, column = jnp.divmod(numbers, side)
        corner, needed = _TILE * jnp.stack([column, row], 1).astype(table.dtype), counts[numbers]

        def layer(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            index, left = _take_first(carry[0])
            return left, _blend(carry[1], table[index], corner, line, softness)

        shape = _TILES_AT_ONCE, _TILE**2
        if layers is None:
            start = rows[row] & columns[column], jnp.full(shape, 2**32 - 1, jnp.uint32)
            steps = needed.max().astype(jnp.int32)
            return jax.lax.fori_loop(0, steps, lambda _, carry: layer(carry), start)[1]  # type: ignore[no-any-return]
        painted = jax.lax.fori_loop(
            0,
            layers,
            jax.checkpoint(lambda i, c: jax.lax.cond(i < needed.max(), layer, lambda s: s, c)),
            (rows[row] & columns[column], jnp.ones((3, *shape), table.dtype)),
        )[1]
        return jnp.where(needed[None, :, None] > layers, jnp.nan, painted)

    places = jnp.zeros_like(order).at[order].set(jnp.arange(len(order), dtype=order.dtype))
    return jax.lax.map(jax.checkpoint(group), groups), places


def _touched(marks: Marks, side: int, margin: Array) -> UInt32[Array, "2 side word"]:
    """For each column and each row of tiles, a bit for every mark whose bounds reach it."""
    reach = jnp.abs(marks.half) + marks.radius[:, None] + margin * 2**0.5
    middles = _TILE * (jnp.arange(side, dtype=reach.dtype) + 0.5)
    apart = jnp.abs(marks.centre.T[:, None] - middles[None, :, None])
    near = (apart < reach.T[:, None] + (_TILE - 1) / 2) & marks.shown[None, None]
    bits = near.reshape(2, side, -1, _WORD).astype(jnp.uint32)
    return (bits << jnp.arange(_WORD, dtype=jnp.uint32)[None, None, None]).sum(-1, dtype=jnp.uint32)


def _take_first(bits: UInt32[Array, "tile word"]) -> tuple[Int[Array, " tile"], Array]:
    """The number of each row's lowest bit, or of one past the last; and the rows without it."""
    words = jnp.arange(bits.shape[1], dtype=jnp.uint32)[None]
    lowest = _WORD * words + jax.lax.population_count(~bits & (bits - 1))
    first = jnp.where(bits > 0, lowest, bits.shape[1] * _WORD).min(1)
    return first, jnp.where(words == first[:, None] // _WORD, bits & (bits - 1), bits)


def _blend(below: Array, marks: Array, corner: Array, line: float, softness: Array) -> Array:
    """One mark on each tile. Tiles are three planes of floats, or one of packed bytes."""
    x0, y0, cos, sin, length, radius, *colour = marks.T[..., None]
    pixel = jnp.arange(_TILE**2, dtype=jnp.int32)[None]
    x = (pixel & (_TILE - 1)).astype(x0.dtype) + (corner[:, :1] + 0.5 - x0)
    y = (pixel >> _TILE.bit_length() - 1).astype(x0.dtype) + (corner[:, 1:] + 0.5 - y0)
    width = jnp.asarray(line, x0.dtype)
    covered, filled = disc_cover(jnp.sqrt(x * x + y * y + 1e-12), radius, width, softness)
    dash = _band(x * sin - y * cos, width / 2, softness) * _band(
        x * cos + y * sin, length, softness
    )
    covered, filled = jnp.where(radius > 0, covered, dash), jnp.where(radius > 0, filled, 0)
    if below.dtype != jnp.uint32:
        return over(below, covered[None], filled[None], jnp.stack(colour))
    packed = jnp.full_like(below, 255 << 24)
    for shift, own in zip((0, 8, 16), colour, strict=True):
        old = (below >> shift & 255).astype(jnp.int32).astype(x0.dtype)
        # Adding 2²³ rounds a float to a whole number, which then lies in its lowest bits.
        new = (over(old, covered, filled, 255 * own) + 2**23).astype(jnp.float32)
        packed |= (jax.lax.bitcast_convert_type(new, jnp.uint32) & 255) << shift
    return packed


def _untiled(tiles: Array, places: Array, size: int) -> Array:
    side = math.ceil(size / _TILE)
    lines = (
        places.reshape(side, 1, side) * _TILE + jnp.arange(_TILE, dtype=places.dtype)[None, :, None]
    )
    whole = tiles.reshape(-1, _TILE).at[lines].get(mode="promise_in_bounds")
    return whole.reshape(side * _TILE, -1)[:size, :size]
