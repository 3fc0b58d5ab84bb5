"""Arithmetic that every suite needs to stay exact, or differentiable."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

Number = Any
"""A Python number, or an array that broadcasts against the others."""

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))


def matmul(a: Any, b: Any) -> Array:
    """In the full precision of its dtype. On a GPU, `@` keeps only three digits of float32."""
    return jnp.matmul(a, b, precision="highest")


def safe_sqrt(x: Array) -> Array:
    """√x with gradient 0, not infinity, at x ≤ 0."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def phasor(radians: Array) -> Array:
    """exp(i·radians) for a real argument."""
    return jax.lax.complex(jnp.cos(radians), jnp.sin(radians))


def power(wave: Array) -> Array:
    """|wave|², differentiable at zero."""
    return wave.real**2 + wave.imag**2


def horner(coefficients: Sequence[float], x: Array) -> Array:
    """A polynomial, from its highest power down."""
    value: Any = coefficients[0]
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return jnp.asarray(value)
