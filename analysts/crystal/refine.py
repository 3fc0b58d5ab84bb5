"""Refining a model by differentiable rendering: its discs are drawn, and compared with the pixels.

Only pixels near a rim depend on the parameters, so only a sample of those is drawn.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import sparse

from probegym.analysts.crystal.model import Model, least_squares
from probegym.kernels.crystal.raster import disc_cover, over
from probegym.kernels.crystal.scene import line_px
from probegym.physics.compiling import chunk_jit
from probegym.physics.crystal.render import COLOURS

_LUMA = np.array([0.299, 0.587, 0.114]) / 255
"""JPEG keeps this mixture at full resolution."""
_PIXELS = 32_768
_LAYERS = 3
_STEPS = 5


class Refined(NamedTuple):
    """`error_a` is the standard error of the worst placed atom, along its worst direction."""

    model: Model
    error_a: float


def refine(model: Model, images: Sequence[np.ndarray]) -> Refined:
    """Gauss-Newton on atoms, lattice, frames, line width and blur, with Cauchy's weights.

    The box's dashes are not drawn, since other renderers snap them to pixels. They are outliers.
    """
    size = len(images[0])
    centres, layers, seen = _sample(model, images)
    shades = np.append(np.tile(np.repeat(COLOURS[model.numbers] @ _LUMA, 8), len(images)), 0)
    pen, rows = np.array([line_px(size), 1.0]), np.arange(0, 3 * layers.size + 1, 3 * _LAYERS)
    for _ in range(_STEPS):
        radii = np.repeat(model.radii(), 8, axis=1).reshape(-1, 1)
        discs = np.vstack([np.hstack([model.pixels().reshape(-1, 2), radii]), (-1e4, 0, 0)])[layers]
        discs[..., :2] -= centres[:, None]
        filled = (np.resize(own, (_PIXELS, *own.shape[1:])) for own in (discs, shades[layers]))
        drawn = _drawn(*(jnp.asarray(own, jnp.float32) for own in (*filled, pen)))
        values, by_disc, by_pen = (np.asarray(own, float)[: len(seen)] for own in drawn)
        columns = (3 * layers.clip(0)[..., None] + np.arange(3)).ravel()
        slopes = sparse.csr_array((by_disc.ravel(), columns, rows), (len(seen), 3 * radii.size))
        jacobian = sparse.hstack([slopes @ model.slopes(), by_pen], format="csr")
        misses = seen - values
        spread = max(1.48 * float(np.median(abs(misses[by_pen[:, 0] != 0]))), 0.01)
        step, normal = least_squares(jacobian, misses, 1 / (spread**2 + misses**2 / 6))
        model, pen = model.moved(step[:-2]), (pen + step[-2:]).clip(0.3 * pen, 3 * pen)
    own = np.arange(model.middles_a.size).reshape(-1, 3)
    weakest = np.linalg.eigvalsh(normal[own[:, :, None], own[:, None]]).min()
    return Refined(model, float(weakest**-0.5))


def _sample(model: Model, images: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Pixels on the rims that show: their centres, their nearest discs (or −1), and their luma."""
    rng, discs, size = np.random.default_rng(0), 8 * len(model.numbers), len(images[0])
    centres, layers, seen, each = [], [], [], _PIXELS // len(images)
    for view, (image, xy, radii) in enumerate(
        zip(images, model.pixels(), model.radii(), strict=True)
    ):
        disc = np.arange(2 * each) % discs
        spokes = (radii[disc // 8] + rng.uniform(-1.5, 1.5, len(disc))) * np.exp(
            2j * np.pi * rng.random(len(disc))
        )
        places = xy.reshape(-1, 2)[disc] + np.column_stack([spokes.real, spokes.imag])
        keys = places.astype(int).clip(0, size - 1) @ (1, size)
        first = np.sort(np.unique(keys, return_index=True)[1])
        y, x = np.divmod(keys[first], size)
        points = np.column_stack([x, y]) + 0.5
        stack, depth_px = model.in_front(view, points, _LAYERS, 2.5)
        kept = np.flatnonzero((stack[:, 0] >= 0) & (depth_px < 2.5))[:each]
        centres.append(points[kept])
        layers.append(np.where(stack[kept] < 0, -1, stack[kept] + view * discs))
        seen.append(image[y[kept], x[kept]] @ _LUMA)
    return tuple(np.concatenate(part) for part in (centres, layers, seen))


@chunk_jit
def _drawn(
    discs: Float[Array, "pixel layer 3"],
    shades: Float[Array, "pixel layer"],
    pen: Float[Array, " 2"],
) -> tuple[Array, Array, Array]:
    """Each pixel's value, and its slopes in its discs and in the line's width and softness."""

    def pixel(own: Array, pen: Array, colours: Array) -> Array:
        value = jnp.ones((), own.dtype)
        for (x, y, radius), colour in zip(own[::-1], colours[::-1], strict=True):
            covers = disc_cover(jnp.sqrt(x * x + y * y + 1e-12), radius, pen[0], pen[1])
            value = over(value, *covers, colour)
        return value

    values, slopes = jax.vmap(jax.value_and_grad(pixel, (0, 1)), (0, None, 0))(discs, pen, shades)
    return values, slopes[0], slopes[1]
