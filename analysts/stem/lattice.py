"""Image operations that the analysts share: peaks, and a tile's lattice translations."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probegym.kernels.numerics import power
from probegym.physics.stem.measurement import TILE_PX, Findings

_REACH_PX = TILE_PX // 2
_TRANSLATIONS = 6
_SAME_COLUMN_NM = 0.08


def shifted_sum(images: Float[Array, "n 128 128"], shifts: Array, usable: Array) -> Array:
    """At each pixel, the sum over the usable shifts that lead to a pixel of the tile."""
    padded = jnp.pad(images, ((0, 0), (_REACH_PX,) * 2, (_REACH_PX,) * 2))
    total = jnp.zeros_like(images)
    for (x, y), use in zip(jnp.round(shifts).astype(jnp.int32) + _REACH_PX, usable, strict=True):
        total += jnp.where(use, jax.lax.dynamic_slice(padded, (0, y, x), images.shape), 0)
    return total


def translations(image: Array) -> tuple[Array, Array]:
    """The shortest (x, y) shifts, in pixels, that map the tile onto itself, in opposite pairs."""
    size = (TILE_PX + _REACH_PX,) * 2
    sums = jnp.fft.irfft2(power(jnp.fft.rfft2(image - image.mean(), s=size)), s=size)
    ys, xs = np.arange(-2, _REACH_PX), np.arange(-_REACH_PX, _REACH_PX)
    overlap = jnp.asarray(np.outer(TILE_PX - abs(ys), TILE_PX - abs(xs)), image.dtype)
    at, heights = peaks(jnp.roll(sums, (2, _REACH_PX), (0, 1))[: len(ys), : len(xs)] / overlap, 96)
    shifts = at + jnp.array([[xs[0], ys[0]]], at.dtype)
    length = jnp.linalg.norm(shifts, axis=1)
    distinct = (length > 3) & ((shifts[:, 1] > 0.7) | ((shifts[:, 1] > -0.7) & (shifts[:, 0] > 0)))
    # Partial periods at the tile's edges make the heights of true translations differ by a few %.
    exact = distinct & (heights > 0.88 * jnp.max(jnp.where(distinct, heights, 0)))
    chosen = jax.lax.top_k(jnp.where(exact, -length, -jnp.inf), _TRANSLATIONS)[1]
    return jnp.concatenate([shifts[chosen], -shifts[chosen]]), jnp.tile(exact[chosen], 2)


def peaks(image: Array, count: int) -> tuple[Array, Array]:
    """The (x, y) and height of the highest local maxima; missing ones have height −∞."""
    rows, columns = image.shape
    centre, peak = image[1:-1, 1:-1], jnp.ones((rows - 2, columns - 2), bool)
    for dy, dx in ((0, 0), (0, 1), (0, 2), (1, 0)):
        peak &= centre > image[dy : rows - 2 + dy, dx : columns - 2 + dx]
        peak &= centre >= image[2 - dy : rows - dy, 2 - dx : columns - dx]
    heights, index = jax.lax.top_k(jnp.where(peak, centre, -jnp.inf).ravel(), count)
    y, x = index // (columns - 2) + 1, index % (columns - 2) + 1
    offsets = []
    for before, after in ((image[y, x - 1], image[y, x + 1]), (image[y - 1, x], image[y + 1, x])):
        curvature = jnp.minimum(before + after - 2 * image[y, x], -1e-12)
        offsets.append(jnp.clip((before - after) / (2 * curvature), -0.5, 0.5))
    at = jnp.stack([x, y], axis=1).astype(image.dtype) + jnp.stack(offsets, axis=1)
    return at, jnp.where(heights > -jnp.inf, sample(image, at), -jnp.inf)


def sample(image: Array, at: Array) -> Array:
    """Quadratic interpolation at (x, y) points; linear would flatten a peak by up to 5%."""
    nearest, weights = [], []
    for axis in (0, 1):
        pixel = jnp.clip(jnp.round(at[..., axis]), 1, image.shape[1 - axis] - 2)
        t = jnp.clip(at[..., axis] - pixel, -1, 1)
        nearest.append(pixel.astype(jnp.int32))
        weights.append((t * (t - 1) / 2, 1 - t**2, t * (t + 1) / 2))
    flat, width = image.ravel(), image.shape[1]
    corner = (nearest[1] - 1) * width + nearest[0] - 1
    terms = (
        weights[1][j] * weights[0][i] * jnp.take(flat, corner + j * width + i, mode="clip")
        for j in range(3)
        for i in range(3)
    )
    return sum(terms, start=jnp.zeros_like(t))


def with_new(findings: Findings, more: Findings) -> Findings:
    """With those of `more` that lie on no column already listed."""
    known = within(more.positions_nm, findings.positions_nm, _SAME_COLUMN_NM) & findings.valid[None]
    return findings.extended(dataclasses.replace(more, valid=more.valid & ~known.any(axis=1)))


def within(these: Array, those: Array, distance: Array | float) -> Array:
    squares = (these[:, None, 0] - those[None, :, 0]) ** 2 + (
        these[:, None, 1] - those[None, :, 1]
    ) ** 2
    return squares < distance**2


def peaks_to_the_edge(image: Array, count: int) -> tuple[Array, Array]:
    """Like `peaks`, with those on the border too."""
    at, heights = peaks(
        jnp.pad(image, 1, mode="reflect") - jnp.pad(0 * image, 1, constant_values=1e-3), count
    )
    return at - 1, heights
