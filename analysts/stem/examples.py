"""From a scene to a tile as some microscope would record it, with its labels."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Bool, Float

from probegym.analysts.stem.networks import NO_PHASES
from probegym.analysts.stem.scenes import CANVAS_PX, PHASE_PX, Scene
from probegym.kernels.poisson import poisson
from probegym.kernels.stem.filters import blur_matrix, blurred
from probegym.physics.seeds import fold
from probegym.physics.stem.measurement import TILE_PX, Frame

_SHOWN = 384


class Example(eqx.Module):
    """A frame, and the scene's labels in its pixels. `phases` is each label's share of the tile."""

    frame: Frame
    columns: Float[Array, "column 2"]
    defects: Float[Array, "defect 3"]
    particles: Float[Array, "particle 4"]
    phases: Float[Array, " phase"]
    known: Bool[Array, "2"]


def example(scene: Scene, key: Array) -> Example:
    """Half of the tiles are as the benchmark's. The others vary in pixel size, rotation, shear,
    scan noise and blur, and most of those in gain, offset, response and readout noise too.
    """
    draws = iter(jax.random.uniform(fold(key, "draws"), (40,), jnp.float32))

    def chance(odds: float) -> Array:
        return next(draws) < odds  # type: ignore[no-any-return]

    def between(low: float, high: float) -> Array:
        return low + (high - low) * next(draws)  # type: ignore[no-any-return]

    varied = chance(0.5) & ~scene.measured
    finer = jnp.where(chance(0.2) & ~scene.measured, jnp.where(chance(0.85), 0.5, 0.3), 1.0)
    scale = jnp.where(varied, jnp.exp(between(-0.45, 0.3)), 1) * finer
    angle = jnp.where(varied, between(0, 2 * jnp.pi), jnp.pi * (chance(0.5) & ~scene.measured))
    flip = jnp.where(chance(0.5) & ~scene.measured, -1, 1)
    cos, sin = (
        jnp.where(varied, part, jnp.round(part)) for part in (jnp.cos(angle), jnp.sin(angle))
    )
    skew = jnp.array(
        [[flip, varied * between(-0.04, 0.04)], [0, 1 + varied * between(-0.03, 0.03)]]
    )
    matrix = scale * jnp.array([[cos, -sin], [sin, cos]]) @ skew
    room = jnp.maximum(TILE_PX - 2 - TILE_PX / 2 * abs(matrix).sum(axis=1), 0).clip(0, 40)
    centre = TILE_PX + jnp.round(room * jnp.stack([between(-1, 1), between(-1, 1)]))

    offsets = jnp.arange(TILE_PX, dtype=jnp.float32) - TILE_PX // 2
    pixel_a = scene.pixel_a * scale
    jitter = jax.random.normal(fold(key, "jitter"), (2, TILE_PX, 1), jnp.float32)
    jitter *= varied * between(0, 1) ** 2 * 0.15 / pixel_a
    x, y = offsets[None] + jitter[0], offsets[:, None] + jitter[1] / 2
    xs, ys = (centre[k] + matrix[k, 0] * x + matrix[k, 1] * y for k in (0, 1))
    clean = map_coordinates(scene.canvas, [ys, xs], 1, mode="nearest")
    clean = blurred(clean, blur_matrix(0.1 + varied * between(0, 1) ** 2 * 0.42 / pixel_a))

    # Counts are physical, or as the paper's protocol has them, or on an unknown scale.
    usual = jnp.where(chance(0.15), between(-2.3, 3.4), between(-1, 1)) * chance(0.6)
    low, high = scene.levels
    unknown = varied & chance(0.6)
    scaled = ~scene.calibrated | (~unknown & chance(0.15))
    clean = jnp.where(scaled, ((clean - low) / (high - low)).clip(0, 1), clean)
    electrons = jnp.exp(usual) * jnp.where(
        scaled, 100, scene.dose_e_per_a2 * (pixel_a * jnp.where(finer < 1, between(1, 1.5), 1)) ** 2
    )
    tile = poisson(fold(key, "counts"), electrons * clean) / electrons
    readout = jax.random.normal(fold(key, "readout"), tile.shape, jnp.float32)
    altered = (tile / jnp.where(scaled, 1, high)) ** between(0.85, 1.15) + between(
        0, 1
    ) ** 2 * 0.05 * readout
    # A slow detector, or resampling, spreads the noise over neighbouring pixels.
    altered = blurred(altered, blur_matrix(0.1 + chance(0.4) * between(0.3, 1.1)))
    altered = jnp.exp(between(-1.3, 0)) * altered + between(0, 1) ** 2 * 0.4
    tile = jnp.where(scene.measured, clean, jnp.where(unknown, altered, tile))

    inverse = jnp.linalg.inv(matrix)

    def moved(rows: Array) -> Array:
        return rows.at[:, :2].set((rows[:, :2] - centre[None]) @ inverse.T + TILE_PX // 2)

    columns = moved(scene.columns)
    nearest = jax.lax.top_k(-jnp.maximum(*abs(columns - TILE_PX // 2).T), _SHOWN)[1]
    i, j = ((axis[8::16, 8::16] * PHASE_PX // CANVAS_PX).astype(jnp.int32) for axis in (xs, ys))
    labels = scene.phases[j.clip(0, PHASE_PX - 1), i.clip(0, PHASE_PX - 1)].astype(jnp.int32)
    return Example(
        Frame(tile, jnp.zeros(2), pixel_a / 10, electrons / pixel_a**2, ~(scaled | unknown)),
        columns[nearest],
        moved(scene.defects),
        moved(scene.particles).at[:, 2].divide(scale),
        jax.nn.one_hot(labels, NO_PHASES + 1).mean(axis=(0, 1)),
        scene.known,
    )
