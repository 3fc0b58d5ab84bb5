"""Filling the gaps of an image by least total variation."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def inpaint(image: Float[Array, "y x"], known: Bool[Array, "y x"], iterations: int = 300) -> Array:
    """The image of least Σ|∇u| that keeps the known pixels.

    It is the primal-dual iteration of Chambolle and Pock, J. Math. Imaging Vis. 40, 120 (2011),
    started from the known pixels' mean. Each iteration carries a value one pixel further.
    """
    count = jnp.maximum(known.sum(), 1).astype(image.dtype)
    mean = jnp.where(known, image, 0).sum() / count
    centred = jnp.where(known, image - mean, 0)
    scale = jnp.sqrt(jnp.sum(centred**2) / count) + 1e-30
    data, step = centred / scale, 8**-0.5

    def iterate(_: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        u, ahead, dual = carry
        slopes = jnp.diff(ahead, axis=0, append=ahead[-1:]), jnp.diff(ahead, append=ahead[:, -1:])
        dual += step * jnp.stack(slopes)
        dual /= jnp.maximum(jnp.sqrt(dual[0] ** 2 + dual[1] ** 2), 1)[None]
        divergence = sum(jnp.diff(dual[axis], axis=axis, prepend=0.0) for axis in (0, 1))
        new = jnp.where(known, data, u + step * divergence)
        return new, 2 * new - u, dual

    start = data, data, jnp.zeros((2, *image.shape), image.dtype)
    filled: Array = jax.lax.fori_loop(0, iterations, iterate, start)[0]
    return mean + scale * filled
