"""Running a solver in float64: its inputs, and any number of frequencies in one compiled shape."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.dtypes import canonicalize_dtype

from probegym.kernels.batching import map_lines
from probegym.physics.checks import numbers
from probegym.physics.chunks import each_line, in_lines, joined, spread
from probegym.physics.compiling import is_traced
from probegym.physics.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")
MAX_FREQUENCIES = 2**22


def precise(function: Callable[P, T]) -> Callable[P, T]:
    """In float64, giving NumPy arrays. Under jit, vmap or grad, in the caller's precision."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if is_traced((args, kwargs)):
            return function(*args, **kwargs)
        with jax.enable_x64(True):
            result: T = jax.device_get(function(*args, **kwargs))
            return result

    return call


def array(name: str, values: Any, kinds: str = "iuf") -> Any:
    """`numbers` in the widest precision that is enabled. Traced values go unchecked."""
    found = jnp.asarray(values) if is_traced(values) else numbers(name, values, kinds)
    return found.astype(canonicalize_dtype(complex if jnp.iscomplexobj(found) else float))


def positive(name: str, values: Any, shape: tuple[int, ...] | None = None) -> Any:
    """An `array` above zero, of the given shape. A size of −1 is any but 0."""
    found = array(name, values)
    if shape is not None and (
        len(shape) != found.ndim
        or any(n not in (-1, own) or not own for n, own in zip(shape, found.shape, strict=True))
    ):
        wanted = str(shape).replace("-1", "n")
        raise InputError(f"{name} must have the shape {wanted}; got {found.shape}.")
    if not is_traced(found) and not (found > 0).all():
        raise InputError(f"{name} must be above zero; got {np.min(found):g}.")
    return found


def over_frequencies(
    function: Callable[..., Any], shared: tuple[Any, ...], *columns: Any, line: int, lines: int
) -> Any:
    """`function(*shared, *columns)` as [..., frequency], a line at a time, on all cores."""
    count = len(columns[0])
    if count > MAX_FREQUENCIES:
        raise InputError(f"At most {MAX_FREQUENCIES:,} frequencies are allowed. Split them.")
    if is_traced((shared, columns)):
        return map_lines(functools.partial(function, *shared), columns, line)
    chunks = in_lines(columns, line, lines, None)
    return joined(spread(each_line, chunks, function, shared), count)
