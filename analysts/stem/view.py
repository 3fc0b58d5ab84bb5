"""What the networks see of a tile. Nothing here is learned, and nothing needs the dose.

Each column is shown beside the mean of its repeats in the same tile, in units of the noise, which
is measured from frequencies too high for any image. That carries over to crystals never seen.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float

from probegym.analysts.stem.lattice import (
    peaks_to_the_edge,
    sample,
    shifted_sum,
    translations,
)
from probegym.kernels.stem.filters import blur_matrix, blurred
from probegym.physics.stem.measurement import TILE_PX, Frame

PATCH_PX = 32
MAX_COLUMNS = 256
LEVELS, TRAITS, COLUMN_TRAITS = 10, 29, 37
"""The lengths of the vectors that go with a tile's brightness, a whole tile and a column."""

_PATCH_PIXEL_A = 0.2
_BLUR_A = 0.28
_FOLDED = 16
_TINY = 1e-12


class Sketch(eqx.Module):
    """The blurred tile on a common scale of brightness, and numbers that describe that scale."""

    image: Float[Array, "128 128"]
    levels: Float[Array, " level"]


class View(eqx.Module):
    """`image` and `expected` have mean 0 and deviation 1; `z` is their difference over the noise.

    `glance` holds the mean patch around the brightest columns, its part that inversion changes
    (a polar shift), and the whole tile shrunk. `peaks` are the maxima of `expected`.
    """

    image: Float[Array, "128 128"]
    expected: Float[Array, "128 128"]
    z: Float[Array, "128 128"]
    repeats: Float[Array, "128 128"]
    glance: Float[Array, "32 32 3"]
    traits: Float[Array, " trait"]
    peaks: Float[Array, "peak 2"]
    heights: Float[Array, " peak"]
    pixel_a: Float[Array, ""]

    def around(self, at: Float[Array, "n 2"]) -> tuple[Array, Array]:
        """The patch and the traits of each column, at (x, y) pixels."""
        xs, ys = (jnp.round(axis).astype(jnp.int32) for axis in _patch_points(at, self.pixel_a))
        inside = (xs >= 0) & (xs < TILE_PX) & (ys >= 0) & (ys < TILE_PX)
        layers = jnp.stack([self.image / 2, self.image - self.expected, _squashed(self.z)], -1)
        patches = jnp.where(inside[..., None], layers[ys.clip(0, 127), xs.clip(0, 127)], 0)
        own, usual, z, repeats = (
            sample(layer, at) for layer in (self.image, self.expected, self.z, self.repeats)
        )
        floor = self.expected.min()
        edge_a = self.pixel_a * jnp.minimum(at, TILE_PX - 1 - at).min(axis=1)
        traits = [own / 2, usual / 2, own - usual, _squashed(z), abs(z).clip(0, 10) / 3]
        traits += [jnp.arcsinh(3 * (own - usual) / (usual - floor + 0.3)), repeats / 6]
        traits += [jnp.minimum(edge_a, 1)]
        shared = jnp.broadcast_to(self.traits[None], (len(at), TRAITS))
        return patches, jnp.concatenate([jnp.stack(traits, axis=1), shared], axis=1)


def sketch(frame: Frame) -> Sketch:
    image = blurred(frame.tile, _blur(frame))
    calibrated = jnp.asarray(frame.calibrated, jnp.float32)
    level = jnp.log(jnp.clip(_tapered_mean(image), 1e-4, 10))
    turns = 2 * jnp.pi * level / jnp.array([0.5, 1.0, 2.0])
    rest = [calibrated, level / 2 + 2, jnp.log(50 * frame.pixel_nm) * 2]
    rest += [(image.std() / (abs(image.mean()) + _TINY)).clip(0, 3)]
    levels = jnp.concatenate([jnp.stack(rest), jnp.sin(turns), jnp.cos(turns)])
    return Sketch((image * (2 + 18 * calibrated)).clip(-1, 8), levels)


def view(frame: Frame) -> View:
    blur, pixel_a = _blur(frame), 10 * frame.pixel_nm
    image = blurred(frame.tile, blur)
    mean, deviation = image.mean(), image.std() + 1e-6 * abs(image.mean()) + _TINY
    raw, image = (frame.tile - mean) / deviation, (image - mean) / deviation
    along_axis = jnp.sum(blur**2, axis=1)
    shifts, usable = translations(jax.lax.stop_gradient(image))

    # The second pass gives little weight to the repeats that the first found odd.
    weights = jnp.ones_like(raw)
    for _ in range(2):
        total, repeats = shifted_sum(jnp.stack([weights * raw, weights]), shifts, usable)
        expected = blurred((total + 0.01 * raw) / (repeats + 0.01), blur)
        # Shifts by whole pixels blur the mean; one Laplacian, fitted, sharpens it again.
        curvature = sum(_second_difference(jnp.pad(expected, 1, "edge"), axis) for axis in (0, 1))
        expected += (
            curvature * jnp.sum(curvature * (image - expected)) / (jnp.sum(curvature**2) + _TINY)
        )
        variance = _variance(raw, expected, (image + expected) / 2)
        noise = jnp.sqrt(
            variance * jnp.outer(along_axis, along_axis) * (1 + 1 / jnp.maximum(repeats, 1))
        )
        z = (image - expected) / noise
        weights = 1 / (1 + (z / 4) ** 4)

    at, heights = peaks_to_the_edge(jax.lax.stop_gradient(expected), MAX_COLUMNS)
    floor = expected.min()
    heights = jax.lax.stop_gradient((heights - floor) / (heights[0] - floor + _TINY))
    bright = heights > 0.6
    excess = jnp.where(
        bright, sample(image - expected, at) / (sample(expected, at) - floor + 0.3), 9
    )
    ranks = (jnp.array([0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97]) * bright.sum()).astype(jnp.int32)
    spread = jnp.where(bright.any(), jnp.sort(excess)[ranks], 0)

    clear = pixel_a * jnp.minimum(at, TILE_PX - 1 - at).min(axis=1) > 2.4
    merit, chosen = jax.lax.top_k(jnp.where(bright & clear, heights, 0), _FOLDED)
    share = jnp.where(merit > 0.8 * merit[0], 1.0, 0)
    patches = map_coordinates(image, _patch_points(at[chosen], pixel_a)[::-1], 1, mode="nearest")
    folded = jnp.tensordot(share, patches, 1) / jnp.maximum(share.sum(), 1)
    odd = folded - folded[::-1, ::-1]
    shrunk = image.reshape(PATCH_PX, 4, PATCH_PX, 4).mean(axis=(1, 3))

    area_a2, typical = (TILE_PX * pixel_a) ** 2, noise.mean()
    traits = [
        jnp.log(typical) + 2,
        jnp.log(noise.max()) + 1.5,
        jnp.log(jnp.std(image - expected) / typical + 0.1) * 2,
        jnp.log(jnp.std(odd) + 1e-3) + 2.5,
        jnp.log(jnp.std(odd) / typical + 1e-3) + 1,
        jnp.log(10 * (1 + bright.sum()) / area_a2),
        jnp.log(10 * (1 + jnp.sum(heights > 0.15)) / area_a2),
        jnp.mean(image * expected),
        jnp.mean(image**3).clip(-3, 6) / 2,
        repeats.mean() / 6,
        # What outliers add to the brightness, so that defects need not blur an alloy's phase.
        *(
            jnp.arcsinh(
                40
                * _tapered_mean(
                    jnp.maximum(image - expected - share * (expected - floor), 0) * (z > 4)
                )
            )
            for share in (0.15, 0.4)
        ),
    ]
    traits_in_all = jnp.concatenate(
        [sketch(frame).levels, jnp.stack(traits), jnp.arcsinh(8 * spread)]
    )
    glance = jnp.stack([folded / 2, jnp.arcsinh(8 * odd), shrunk / 2], axis=-1)
    return View(image, expected, z, repeats, glance, traits_in_all, at, heights, pixel_a)


def _blur(frame: Frame) -> Array:
    return blur_matrix(jnp.maximum(_BLUR_A / (10 * frame.pixel_nm), 0.8))


def _tapered_mean(image: Array) -> Array:
    """A plain mean would depend by 2% on where the tile's edges cut the lattice."""
    taper = scipy.signal.windows.tukey(TILE_PX, 0.3).astype(np.float32)
    return jnp.sum(image * np.outer(taper, taper)) / taper.sum() ** 2  # type: ignore[no-any-return]


def _second_difference(padded: Array, axis: int) -> Array:
    """Of an image with a border of one pixel, which the result has lost."""
    return jnp.diff(padded, 2, axis)[(slice(None), slice(1, -1))[:: 1 - 2 * axis]]


def _variance(raw: Array, expected: Array, at: Array) -> Array:
    """A pixel's variance at the brightness `at`, fitted as a line, as for counts with any gain."""
    squares = jnp.diff(jnp.diff(raw, 2, 0), 2, 1) ** 2 / 36
    inner = expected[1:-1, 1:-1]
    slope = jnp.mean((inner - inner.mean()) * squares) / (inner.var() + 1e-6)
    mean = squares.mean() + 1e-5
    return jnp.maximum(mean + jnp.maximum(slope, 0) * (at - inner.mean()), 0.15 * mean)


def _patch_points(at: Array, pixel_a: Array) -> list[Array]:
    """The x and y pixels of each patch."""
    offsets = (jnp.arange(PATCH_PX) - (PATCH_PX - 1) / 2) * (_PATCH_PIXEL_A / pixel_a)
    xs, ys = (at[:, axis, None] + offsets[None] for axis in (0, 1))
    return jnp.broadcast_arrays(xs[:, None], ys[:, :, None])


def _squashed(z: Array) -> Array:
    return jnp.arcsinh(z / 3)
