"""Blurring and shifting square images."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from probegym.kernels.numerics import matmul
from probegym.kernels.stem.render import cubic_weight


def blur_matrix(sigma_px: Array | float, size: int = 128) -> Float[Array, "size size"]:
    """Gaussian weights along one axis. Each row adds up to 1, at the edges too."""
    pixels = jnp.arange(size, dtype=jnp.float32)
    weights = jnp.exp(-0.5 * jnp.minimum(((pixels[:, None] - pixels[None]) / sigma_px) ** 2, 60))
    return weights / weights.sum(axis=1, keepdims=True)


def blurred(image: Float[Array, "y x"], blur: Float[Array, "x x"]) -> Float[Array, "y x"]:
    return matmul(blur, matmul(image, blur.T))


def shift_rows(
    image: Float[Array, "y x"], dx_px: Float[Array, " y"], dy_px: Float[Array, " y"]
) -> Float[Array, "y x"]:
    """Row j read from (x + dx[j], j + dy[j]) by cubic convolution. The edges repeat."""

    def along(image: Array, points: Array, axis: int) -> Array:
        taps = (jnp.floor(points) + step for step in (-1, 0, 1, 2))
        terms = (
            cubic_weight(points - tap)
            * jnp.take_along_axis(image, tap.astype(jnp.int32).clip(0, len(image) - 1), axis)
            for tap in taps
        )
        return sum(terms, start=jnp.zeros_like(image))

    pixels = jnp.arange(len(image), dtype=image.dtype)
    return along(along(image, (pixels + dy_px)[:, None], 0), pixels[None] + dx_px[:, None], 1)
