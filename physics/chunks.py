"""Running a kernel over any number of points with one compiled shape, on all cores."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probegym.physics.compiling import chunk_jit
from probegym.physics.executor import Executor


def arrays(tree: Any) -> Any:
    """With its numbers as float32 arrays, so that a new value is no new program."""
    leaves, structure = jax.tree.flatten(tree)
    floats = (
        type(own) in (int, float) or getattr(own, "dtype", None) == np.float64 for own in leaves
    )
    return jax.tree.unflatten(
        structure, [np.asarray(v, "f4") if f else v for v, f in zip(leaves, floats, strict=True)]
    )


def spread(function: Callable[..., Any], chunks: Iterable[Any], *shared: Any) -> Iterator[Any]:
    """`Executor.map`, without its threads for a chunk or two."""
    if len(chunks := list(chunks)) > 2:
        return Executor().map(function, chunks, *shared)
    return (jax.device_get(function(*shared, chunk)) for chunk in chunks)


def over_points(
    function: Callable[..., Any],
    columns: tuple[np.ndarray, ...],
    *shared: Any,
    line: int = 2048,
    lines: int = 16,
) -> np.ndarray:
    """`function(*shared, *columns)` as [..., point]. The columns' first axis is the points.

    The function must not call `arctan`: see `chunk_jit`.
    """
    chunks = in_lines(columns, line, lines)
    return joined(spread(each_line, chunks, function, arrays(shared)), len(columns[0]))


def in_lines(
    columns: tuple[np.ndarray, ...], line: int, lines: int, dtype: Any = "f4"
) -> Iterator[Any]:
    """Chunks of [lines, line, ...], each with the number of its lines in use.

    With no `dtype`, each column keeps its own.
    """
    for first in range(0, len(columns[0]), line * lines):
        count, blocks = min(line * lines, len(columns[0]) - first), []
        for column in columns:
            block = np.zeros((line * lines, *column.shape[1:]), dtype or column.dtype)
            block[:count] = column[first : first + count]
            block[count : count + -count % line] = block[count - 1]
            blocks.append(block.reshape(lines, line, *column.shape[1:]))
        yield np.array(-(-count // line), "i4"), blocks


def lines_in_use(function: Callable[..., Any], chunk: Any) -> Any:
    """`function` on those lines of a chunk, as [..., point]."""
    count, blocks = chunk
    shape = jax.eval_shape(lambda *line: jnp.asarray(function(*line)), *(b[0] for b in blocks))

    def one(index: Any, found: Any) -> Any:
        return found.at[index].set(jnp.asarray(function(*(own[index] for own in blocks))))

    found = jax.lax.fori_loop(0, count, one, jnp.zeros((len(blocks[0]), *shape.shape), shape.dtype))
    return jnp.moveaxis(found, 0, -2).reshape(*shape.shape[:-1], -1)


@chunk_jit
def each_line(function: Callable[..., Any], shared: tuple[Any, ...], chunk: Any) -> Any:
    return lines_in_use(lambda *line: function(*shared, *line), chunk)


def joined(results: Iterable[np.ndarray], count: int) -> np.ndarray:
    return np.concatenate(list(results), -1)[..., :count]
