"""What happens to a picture after it is drawn: blur, resizing and noise, in that order."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from probegym.kernels.numerics import matmul


def blurred(image: Float[Array, "y x 3"], sigma_px: Array) -> Float[Array, "y x 3"]:
    """By a Gaussian, which is renormalised at the border."""
    places = jnp.arange(len(image), dtype=image.dtype)
    apart = (places[:, None] - places[None]) / jnp.maximum(sigma_px, 1e-3)
    weights = jax.nn.softmax(-(apart**2) / 2, axis=0)
    for _ in range(2):
        image = matmul(jnp.moveaxis(image, 0, -1), weights).swapaxes(1, 2)
    return image


def resized(image: Float[Array, "y x 3"], size: int) -> Float[Array, "size size 3"]:
    """With Lanczos's three-lobed kernel, anti-aliased."""
    return jnp.asarray(jax.image.resize(image, (size, size, 3), "lanczos3"))


def noisy(image: Float[Array, "y x 3"], sigma: Array, key: Array) -> Float[Array, "y x 3"]:
    """Independent Gaussian noise in every channel, as a share of white."""
    return image + sigma * jax.random.normal(key, image.shape, image.dtype)
