"""Trigonometry in float32 as polynomials, which a CPU runs some ten times faster than JAX's own."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.kernels.batching import settled
from probegym.kernels.numerics import Number, horner

_ARCTAN = (
    *(0.0028662257, -0.0161657367, 0.0429096138, -0.0752896400),
    *(0.1065626393, -0.1420889944, 0.1999355085, -0.3333314528),
)
_COSINE = (
    np.polynomial.Chebyshev.interpolate(
        lambda square: np.cos(2 * np.pi * square**0.5), 6, (0, 0.25)
    )
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .tolist()
)
"""cos 2πt in powers of t², for |t| ≤ ½."""


def arctan2(y: Number, x: Number = 1.0) -> Array:
    """To 2e-7, by Abramowitz and Stegun's 4.4.49."""
    up, across = jnp.abs(y), jnp.abs(x)
    ratio = jnp.minimum(up, across) / jnp.maximum(jnp.maximum(up, across), 1e-30)
    series: Number = 0.0
    for coefficient in _ARCTAN:
        series = (series + coefficient) * ratio**2
    angle = ratio + ratio * series
    angle = jnp.where(up > across, math.pi / 2 - angle, angle)
    angle = jnp.where(x < 0, math.pi - angle, angle)
    return settled(jnp.where(y < 0, -angle, angle))


def sinc(angle: Number) -> Number:
    """sin(x)/x, for |x| ≤ π/2."""
    square, value = angle * angle, 1.0
    for k in (12, 10, 8, 6, 4, 2):
        value = 1 - square * value * (1 / (k * (k + 1)))
    return value


def sin(angle: Number) -> Number:
    """For |x| ≤ π/2."""
    return angle * sinc(angle)


def cos(angle: Number) -> Number:
    """For |x| ≤ π."""
    return 1 - 2 * sin(angle / 2) ** 2


def sin_and_cos(angle: Array) -> tuple[Array, Array]:
    """Of any angle."""
    half = angle / 2 - math.pi * jnp.floor(angle * (0.5 / math.pi) + 0.5)
    return 2 * sin(half) * cos(half), cos(2 * half)


def sin_and_cos_exactly(angle: Array) -> tuple[Array, Array]:
    """To the precision of the dtype, which may be float64."""
    if angle.dtype.itemsize > 4:
        return jnp.sin(angle), jnp.cos(angle)
    return _cos_of_turns(angle * (0.5 / math.pi) - 0.25), _cos_of_turns(angle * (0.5 / math.pi))


def _cos_of_turns(turns: Array) -> Array:
    return horner(_COSINE, (turns - jnp.floor(turns + 0.5)) ** 2)
