"""What keeps a world's free overview from showing too much."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from probegym.kernels.numerics import matmul
from probegym.kernels.poisson import poisson
from probegym.kernels.stem.filters import blur_matrix
from probegym.physics.stem.worlds.world import World

_SURVEY_BLUR_NM = 1.0


def displaced(image: Array, world: World, shift_nm: float, key: Array) -> Array:
    """The overview with each particle redrawn as a spot of its size, somewhere near its place.

    One shift for all could be worked out from the particles at the field's edges.
    """
    marks, pixel_nm, floor = world.marks, world.field.overview_pixel_nm, jnp.median(image)
    shifts_nm = jax.random.uniform(key, marks.positions_nm.shape, jnp.float32, -shift_nm, shift_nm)
    centres = (marks.positions_nm + shifts_nm) / pixel_nm - 0.5
    widths = jnp.maximum(marks.diameters_nm / (20**0.5 * pixel_nm), 0.5)[:, None]
    along_x, along_y = (
        jnp.exp(-0.5 * ((jnp.arange(n)[None] - centres[:, k, None]) / widths) ** 2) / widths
        for k, n in enumerate(image.shape[::-1])
    )
    signals = jnp.maximum(jnp.sum(image - floor), 0) * marks.diameters_nm**3
    signals /= 2 * jnp.pi * jnp.sum(marks.diameters_nm**3)
    return floor + matmul(along_y.T * signals[None], along_x)


def defocused(image: Array, pixel_nm: float) -> Array:
    rows, columns = (blur_matrix(_SURVEY_BLUR_NM / pixel_nm, n) for n in image.shape)
    return matmul(matmul(rows, image), columns.T)


def exposed(image: Array, pixel_nm: float, dose_e_per_a2: Array, key: Array) -> Array:
    """With shot noise, still in fractions of the beam."""
    electrons = dose_e_per_a2 * (10 * pixel_nm) ** 2
    return poisson(key, electrons * image) / jnp.maximum(electrons, 1e-30)
