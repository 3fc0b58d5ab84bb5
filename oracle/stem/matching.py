"""Pairing claims with the truth, and the ratios made from the counts."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from probegym.physics.stem.measurement import Findings

_BLOCK = 64


def ratio(above: Any, below: Any, empty: Any = 0.0) -> Float[Array, "..."]:
    """`empty` where there is nothing to divide by."""
    above, below = jnp.asarray(above, jnp.float32), jnp.asarray(below, jnp.float32)
    return jnp.where(below > 0, above / jnp.where(below > 0, below, 1), empty)


def f1(precision: Array, recall: Array) -> Float[Array, ""]:
    return ratio(2 * precision * recall, precision + recall)


def extra_claims(findings: Findings) -> Float[Array, ""]:
    """The claims with no position: those that overflowed, and those given only as counts."""
    counts = jnp.append(findings.unplaced[1:], findings.overflow)
    return jnp.sum(jnp.maximum(counts, 0).astype(jnp.float32))


def look_up(
    find: Callable[[Array], Int[Array, " query"]], findings: Findings, claims: Bool[Array, " n"]
) -> Int[Array, " n"]:
    """`find(positions)` for each claim, and −1 for the other entries.

    Most of the list is usually empty, so only the blocks up to the last claim are looked at.
    """
    size = min(_BLOCK, len(claims))
    positions = jax.lax.stop_gradient(findings.positions_nm)

    def one(block: Array, found: Array) -> Array:
        at = jax.lax.dynamic_slice_in_dim(positions, block * size, size)
        return jax.lax.dynamic_update_slice_in_dim(found, find(at), block * size, 0)

    blocks = jnp.max(jnp.where(claims, jnp.arange(len(claims)) // size + 1, 0))
    found = jax.lax.fori_loop(0, blocks, one, jnp.full(len(claims), -1, jnp.int32))
    return jnp.where(claims, found, -1)


def marked(indices: Int[Array, " n"], count: int) -> Bool[Array, " count"]:
    """Which of `count` places the indices name; −1 names none."""
    return jnp.zeros(count, bool).at[jnp.where(indices < 0, count, indices)].set(True, mode="drop")


def closest_first(
    findings: Findings, claims: Array, positions_nm: Array, real: Array, radius_nm: Any
) -> Int[Array, " true"]:
    """For each true point its claim, or −1: one to one within the radius, closest pairs first."""
    at = jax.lax.stop_gradient(findings.positions_nm)
    squares = sum((positions_nm[:, k, None] - at[None, :, k]) ** 2 for k in (0, 1))
    squares = jnp.where((squares <= radius_nm**2) & real[:, None] & claims[None], squares, jnp.inf)

    def pair_off(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """Two that are each other's nearest would be paired whatever the order."""
        squares, partners = carry
        nearest = squares.argmin(axis=1)
        mutual = (squares[:, nearest].argmin(axis=0) == jnp.arange(len(real))) & (
            squares.min(axis=1) < jnp.inf
        )
        taken = marked(jnp.where(mutual, nearest, -1), len(claims))
        squares = jnp.where(mutual[:, None] | taken[None], jnp.inf, squares)
        return squares, jnp.where(mutual, nearest.astype(jnp.int32), partners)

    start = squares, jnp.full(len(real), -1, jnp.int32)
    partners: Array = jax.lax.while_loop(lambda c: c[0].min() < jnp.inf, pair_off, start)[1]
    return partners


def mean_iou(pixels: Float[Array, "tile phase"], phase_map: Int[Array, "row column"]) -> Array:
    """The mean, over the labels in either map, of intersection over union.

    Labels that the truth cannot have count as one more; −1 is none.
    """
    labels, count = phase_map.ravel(), pixels.shape[1]
    chosen = jax.nn.one_hot(jnp.minimum(labels, count), count + 1)
    pixels = jnp.pad(pixels, ((0, 0), (0, 1)))
    both = jnp.sum(pixels * chosen, axis=0)
    either = pixels.sum(axis=0) + jnp.sum(pixels.sum(axis=1)[:, None] * chosen, axis=0) - both
    return ratio(ratio(both, either).sum(), jnp.sum(either > 0))
