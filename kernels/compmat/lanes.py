"""Algebra on stacks of complex matrices, each held as real numbers [2, row, column, lane].

Small matrices are written out with the stack as the last axis, so that one vector instruction
serves several of them. Larger ones go to LAPACK, one at a time.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Inexact

from probegym.kernels.batching import in_turn, settled
from probegym.kernels.numerics import matmul

Stack = Float[Array, "2 row column lane"]
WRITTEN_OUT = 24
"""The largest matrix that is written out."""


def repeated(matrix: Inexact[Array, "row column"], lanes: int) -> Stack:
    parts = jnp.stack([matrix.real, matrix.imag])
    return jnp.broadcast_to(parts[..., None], (*parts.shape, lanes))


def diagonal(values: Float[Array, "2 lane"], size: int) -> Stack:
    """Each lane's complex number times the identity."""
    return values[:, None, None] * jnp.eye(size, dtype=values.dtype)[None, :, :, None]


def transposed(a: Stack) -> Stack:
    return a.swapaxes(1, 2)


def adjoint(a: Stack) -> Stack:
    return transposed(a) * _signs(a)


def product(a: Stack, b: Stack) -> Stack:
    return settled(_product(a, b))


@jax.custom_jvp
def inverse(a: Stack) -> Stack:
    """Gauss-Jordan without pivoting, which needs (A − A†)/2i to be definite, as in ω² + iη − D."""
    size = a.shape[1]
    if size > WRITTEN_OUT:
        return _stack(jax.lax.map(in_turn(lambda own: jnp.linalg.inv(own)), _matrices(a)))
    if size <= 2:
        return _by_cofactors(a)
    step = 4 if size > 4 else 2
    for start in range(0, size, step):
        block = slice(start, start + step)
        unit = np.eye(size, dtype=a.dtype)[block]
        ones, others = np.stack([unit, 0 * unit])[..., None], 1 - unit.sum(0)[None, None, :, None]
        row = product(inverse(a[:, block, block]), a[:, block] * others + ones)
        column = settled(a[:, :, block] * transposed(others) - ones.swapaxes(1, 2))
        a = settled(a * (others * transposed(others)) - _product(column, row))
    return a


@inverse.defjvp
def _inverse_jvp(primals: tuple[Stack], tangents: tuple[Stack]) -> tuple[Stack, Stack]:
    found = inverse(primals[0])
    return found, -_product(_product(found, tangents[0]), found)


def _product(a: Stack, b: Stack) -> Stack:
    if a.shape[2] > WRITTEN_OUT:
        return _stack(matmul(_matrices(a), _matrices(b)))
    real, imaginary = (
        sum(a[part, None, :, k, None] * own[:, None, k] for k in range(a.shape[2]))
        for part, own in enumerate((b, b[::-1]))
    )
    return real - _signs(a) * imaginary


def _by_cofactors(a: Stack) -> Stack:
    if a.shape[1] == 1:
        return a * _signs(a) / (a[:1] ** 2 + a[1:] ** 2)
    signs = np.array([[1, -1], [-1, 1]], a.dtype)[None, :, :, None]
    cofactors = transposed(a[:, ::-1, ::-1]) * signs
    factor = _by_cofactors(_product(a[:, :1], cofactors[:, :, :1]))
    return settled(factor[:1] * cofactors - _signs(a) * factor[1:] * cofactors[::-1])


def _signs(a: Stack) -> Array:
    return jnp.array([1, -1], a.dtype)[:, None, None, None]


def _matrices(a: Stack) -> Complex[Array, "lane row column"]:
    return jnp.moveaxis(jax.lax.complex(a[0], a[1]), -1, 0)


def _stack(matrices: Complex[Array, "lane row column"]) -> Stack:
    return jnp.moveaxis(jnp.stack([matrices.real, matrices.imag]), 1, -1)
