"""From the few probe positions that determine an image to any scan, with source blur.

As a function of probe position every STEM signal is band-limited to B = 2α/λ, so samples
λ/4α apart determine it. Interpolation and the Gaussian source both act on each axis alone.
"""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probegym.kernels.numerics import FWHM_PER_SIGMA, matmul


class Interpolator(eqx.Module):
    """Takes `count` evenly spaced nodes, `step_a` apart, to points measured from the first.

    If the nodes span one period, the result is exact. Otherwise they must reach past the points
    and oversample: the filter is flat up to `flat_per_a`, and falls to zero where the alias of
    that frequency lies, which keeps it short.
    """

    points_a: Float[Array, " point"]
    step_a: Float[Array, ""]
    flat_per_a: Float[Array, ""]
    count: int = eqx.field(static=True)
    periodic: bool = eqx.field(static=True)

    def matrix(self, source_fwhm_a: Float[Array, ""]) -> Float[Array, "point node"]:
        dtype = self.points_a.dtype
        length = self.count if self.periodic else 2 * self.count
        index = np.arange(length // 2 + 1 if self.periodic else length)
        k = jnp.asarray(index, dtype) / (length * self.step_a)
        gain = jnp.asarray(np.where(index == 0, 1, 2) / length, dtype)
        gain *= jnp.exp(-2 * (jnp.pi * k * source_fwhm_a / FWHM_PER_SIGMA) ** 2)
        if not self.periodic:
            fall = (k - self.flat_per_a) / (1 / self.step_a - 2 * self.flat_per_a)
            gain *= (1 + jnp.cos(jnp.pi * jnp.clip(fall, 0, 1))) / 2
        nodes_a = jnp.arange(self.count, dtype=dtype) * self.step_a
        at_points, at_nodes = (2 * jnp.pi * jnp.outer(x, k) for x in (self.points_a, nodes_a))
        weights = sum(
            matmul(wave(at_points) * gain[None], wave(at_nodes).T) for wave in (jnp.cos, jnp.sin)
        )
        return weights / jnp.sum(weights, axis=1, keepdims=True)


def resample(
    samples: Float[Array, "node_y node_x ..."],
    axes: tuple[Interpolator | None, Interpolator | None],
    source_fwhm_a: Float[Array, ""],
) -> Float[Array, "y x ..."]:
    """Apply the (x, y) interpolators; None stands for nodes that are the scan points."""
    for axis, interpolator in zip((1, 0), axes, strict=True):
        if interpolator is not None:
            weights = interpolator.matrix(source_fwhm_a)
            samples = jnp.moveaxis(
                jnp.tensordot(weights, samples, (1, axis), precision="highest"), 0, axis
            )
    # Rounding and the finite filter can leave an empty pixel a hair below zero.
    return jnp.maximum(samples, 0)
