"""Padding to a few sizes, so that few programs are compiled."""

from typing import Any

import numpy as np


def bucket(count: int, least: int = 1, factor: int = 2) -> int:
    """The first of `least`, `least`·`factor`, `least`·`factor`², ... that holds `count`."""
    while least < count:
        least *= factor
    return least


def rounded_up(count: int, step: int) -> int:
    return count + -count % step


def padded(rows: Any, size: int, blank: Any = 0, dtype: Any = np.float32) -> Any:
    """Filled up to `size` rows with `blank`, which is a number or a row."""
    out = np.full((size, *np.shape(rows)[1:]), blank, dtype)
    out[: len(rows)] = rows
    return out
