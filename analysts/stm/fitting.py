"""Least squares through a kernel, with its Jacobian from JAX."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import optimize


def fit(
    misses: Callable[..., Any], start: Any, *data: Any, bounds: Any = (-np.inf, np.inf)
) -> tuple[np.ndarray, np.ndarray, float]:
    """The parameters that minimise Σ `misses(parameters, *data)`², their standard errors, and the
    root mean square of the misses. A miss of exactly 0 is padding."""
    found = optimize.least_squares(
        lambda p: np.asarray(_values(misses, p, *data), float),
        start,
        lambda p: np.asarray(_slopes(misses, p, *data), float),
        bounds,
        x_scale="jac",
        ftol=1e-5,
        xtol=1e-6,
        max_nfev=60,
    )
    variance = 2 * found.cost / max(np.count_nonzero(found.fun) - len(found.x), 1)
    errors = np.sqrt(variance * (np.linalg.pinv(found.jac) ** 2).sum(1))
    return found.x, errors, float(np.sqrt(variance))


def filled(*columns: np.ndarray) -> tuple[np.ndarray, ...]:
    """The columns repeated up to one of a few lengths, and then which rows are their own."""
    size = 256 * 2 ** int(np.ceil(np.log2(max(len(columns[0]) / 256, 1))))
    return *(np.resize(own, size) for own in columns), np.arange(size) < len(columns[0])


@jax.jit(static_argnums=0)
def _values(misses: Callable[..., Any], *arguments: Any) -> Any:
    return misses(*arguments)


@jax.jit(static_argnums=0)
def _slopes(misses: Callable[..., Any], *arguments: Any) -> Any:
    return jax.jacfwd(misses)(*arguments)
