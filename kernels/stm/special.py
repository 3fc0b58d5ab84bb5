"""Bessel and Struve functions of order zero, for x > 0.

Below x = 3 they are polynomials in x², and above it a modulus and a phase in 1/x. The polynomials
are fitted here, to the power series and to the Laplace integrals (DLMF 10.8.2, 11.2.1, 11.5.2 and
10.40), at a degree that suits the dtype. The absolute error is under 1e-12 in float64, and in
float32 under 2e-6 plus what the rounding of x itself causes.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.polynomial import chebyshev, hermite, laguerre

from probegym.kernels import trigonometry
from probegym.kernels.numerics import horner

_JOIN = 3.0
_DEGREES = {4: (5, 4), 8: (13, 26)}
"""By the bytes of a float: below the join, and above it."""


def bessel(x: Array) -> tuple[Array, Array]:
    """J₀(x) and Y₀(x)."""
    near, far = jnp.minimum(x, _JOIN), jnp.maximum(x, _JOIN)
    root = jax.lax.rsqrt(far)
    j = _polynomial("j", near * near)
    y = _polynomial("y", near * near) + (2 / math.pi) * j * jnp.log(near)
    modulus = _polynomial("modulus", root * root) * root
    sin, cos = trigonometry.sin_and_cos_exactly(far + _polynomial("phase", root * root))
    return jnp.where(x < _JOIN, j, modulus * cos), jnp.where(x < _JOIN, y, modulus * sin)


def struve(x: Array) -> Array:
    """Struve's H₀(x)."""
    near, far = jnp.minimum(x, _JOIN), jnp.maximum(x, _JOIN)
    above = bessel(far)[1] + _polynomial("struve_far", 1 / far) / far
    return jnp.where(x < _JOIN, near * _polynomial("struve", near * near), above)


def _polynomial(name: str, of: Array) -> Array:
    """Of x² below the join, and of 1/x above it."""
    place = of * (2 / _JOIN**2 if name in _SERIES else 2 * _JOIN) - 1
    return horner(_coefficients(name, of.dtype.itemsize), place)


@functools.cache
def _coefficients(name: str, size: int) -> list[float]:
    """Highest first, in a variable that runs from −1 to 1."""

    def exact(place: Any) -> Any:
        if name in _SERIES:
            quarter = _JOIN**2 * (place + 1) / 8
            return np.sum([_SERIES[name](n) * (-quarter) ** n for n in range(30)], 0)
        return _INTEGRALS[name]((place + 1) / (2 * _JOIN))

    degree = _DEGREES[size][name not in _SERIES] + (name == "struve_far") * 3
    return list(map(float, chebyshev.cheb2poly(chebyshev.chebinterpolate(exact, degree))[::-1]))


def _envelope(inverse: np.ndarray) -> np.ndarray:
    """H₀⁽¹⁾(x) √x exp(−ix) at 1/x."""
    nodes, weights = hermite.hermgauss(150)
    integral = (1 + 0.5j * np.outer(inverse, nodes**2)) ** -0.5 @ weights
    return np.asarray(integral * np.exp(-0.25j * np.pi) * math.sqrt(2) / np.pi)


def _struve_excess(inverse: np.ndarray) -> np.ndarray:
    """x (H₀ − Y₀) at 1/x."""
    nodes, weights = laguerre.laggauss(100)
    return np.asarray((1 + np.outer(inverse, nodes) ** 2) ** -0.5 @ weights * 2 / np.pi)


def _y_term(n: int) -> float:
    harmonic = sum(1 / m for m in range(1, n + 1))
    return 2 / math.pi * (np.euler_gamma - math.log(2) - harmonic) / math.factorial(n) ** 2


_SERIES: dict[str, Callable[[int], float]] = {
    "j": lambda n: 1 / math.factorial(n) ** 2,
    "y": _y_term,
    "struve": lambda n: 0.5 / math.gamma(n + 1.5) ** 2,
}
"""The factors of (−x²/4)ⁿ."""
_INTEGRALS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "modulus": lambda inverse: np.abs(_envelope(inverse)),
    "phase": lambda inverse: np.angle(_envelope(inverse)),
    "struve_far": _struve_excess,
}
