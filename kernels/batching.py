"""Running over batches: in groups, and without work that no member needs."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

T = TypeVar("T")


def map_batches(function: Callable[[Array], T], inputs: Array, batch: int) -> T:
    """`function` over the first axis, `batch` at a time. A batch of one avoids vmap's gathers.

    Under grad each group is recomputed, so only one's intermediate values are held at a time.
    """
    stacked: T = jax.lax.map(
        jax.checkpoint(function), inputs, batch_size=batch if batch > 1 else None
    )
    return stacked


def map_lines(function: Callable[..., Any], columns: Sequence[Array], line: int) -> Array:
    """`function(*columns)` as [..., point], for a `line` of points at a time.

    The columns' first axis is the points.
    """
    count = len(columns[0])
    lines = [
        jnp.pad(own, [(0, -count % line)] + [(0, 0)] * (own.ndim - 1), "edge") for own in columns
    ]
    lines = [own.reshape(-1, line, *own.shape[1:]) for own in lines]
    found = jax.lax.map(jax.checkpoint(lambda own: jnp.asarray(function(*own))), lines)
    return jnp.moveaxis(found, 0, -2).reshape(*found.shape[1:-1], -1)[..., :count]


def when(wanted: Bool[Array, ""], compute: Callable[[], T], otherwise: T) -> T:
    """`compute()` if wanted. Unlike `lax.cond`, under vmap it is skipped if no member wants it."""

    result: T = jax.lax.cond(
        any_member(wanted), lambda: select(wanted, compute(), otherwise), lambda: otherwise
    )
    return result


def select(wanted: Bool[Array, ""], this: T, otherwise: T) -> T:
    """One of two trees of the same shapes."""
    chosen: T = jax.tree.map(lambda new, old: jnp.where(wanted, new, old), this, otherwise)
    return chosen


@jax.custom_batching.custom_vmap
def any_member(wanted: Array) -> Array:
    """`wanted` itself; under vmap, one value that says whether it holds for any member."""
    return wanted


@any_member.def_vmap
def _across_batch(size: int, batched: list[bool], wanted: Array) -> tuple[Array, bool]:
    return any_member(jnp.any(wanted)), False


def settled(tree: T) -> T:
    """The same floats, computed once.

    On a CPU, XLA repeats a chain of cheap operations in every kernel that needs its result, unless
    the chain ends in a division that it cannot see through.
    """
    if jax.default_backend() != "cpu":
        return tree
    kept: T = jax.tree.map(lambda leaf: leaf / (1 + jnp.isnan(leaf).astype(leaf.dtype)), tree)
    return kept


def in_turn(function: Callable[..., T]) -> Callable[..., T]:
    """Under vmap on a CPU, one member after another: a batch would gain nothing there, and all
    would wait for the longest loop. What differs between members must come as arguments."""
    if jax.default_backend() != "cpu":
        return function
    return jax.custom_batching.sequential_vmap(function)  # type: ignore[no-any-return]


def sum_wanted(
    term: Callable[[Array], T], rows: Array, wanted: Bool[Array, " row"], group: int = 4
) -> T:
    """Σ `term(row)` over the wanted rows, at a cost that follows their number, also under grad."""
    spare = -len(rows) % group
    wanted = jnp.pad(wanted, (0, spare))
    order = jnp.argsort(~wanted, stable=True).reshape(-1, group)
    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, rows[0]))

    def add(total: T, members: Array) -> T:
        for member in members:
            own = select(wanted[member], term(rows[jnp.minimum(member, len(rows) - 1)]), zero)
            total = jax.tree.map(jnp.add, total, own)
        return total

    def step(total: T, members: Array) -> tuple[T, None]:
        busy = any_member(wanted[members[0]])
        return jax.lax.cond(busy, add, lambda same, _: same, total, members), None

    total: T = jax.lax.scan(step, zero, order)[0]
    return total
