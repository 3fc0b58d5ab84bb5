"""Checks of the numbers that a user gives. Each returns what it has checked."""

import math
from typing import Any

import numpy as np

from probegym.physics.errors import InputError


def whole(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """An integer within both ends. A boolean is not one, and nor is 2.0."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool) and low <= value <= high:
        return int(value)
    upper = f"to {high:,}" if high < math.inf else "up"
    raise InputError(f"{name} is a whole number from {low} {upper}; got {value!r:.60}.")


def number(name: str, value: Any) -> float:
    """A finite number, or its text."""
    try:
        if not isinstance(value, bool) and math.isfinite(found := float(value)):
            return found
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} must be a finite number; got {value!r:.60}.")


def numbers(name: str, values: Any, kinds: str = "iuf") -> np.ndarray:
    """Finite numbers in a regular array."""
    try:
        found = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} must be an array whose rows are equally long.") from None
    if found.dtype.kind not in kinds or not np.isfinite(found).all():
        wanted = "finite" if "c" in kinds else "finite, real" if "f" in kinds else "whole"
        raise InputError(f"{name} must be {wanted} numbers.")
    return found
