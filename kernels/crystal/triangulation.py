"""Testing candidate points against the views that did not propose them."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from probegym.kernels.crystal.projection import meeting, project

SLANT = np.array([0.8191725133961645, 0.5735471151789876])
"""The direction along which a view's points are sorted. No lattice row lies across it."""


def candidates(
    seen: Float[Array, "view point 2"],
    runs: Int[Array, "view species"],
    pairs: Int[Array, "3 candidate"],
    cameras: Float[Array, "view 3 3"],
    views: Int[Array, ""],
    radius: Float[Array, ""],
) -> tuple[Float[Array, "candidate 3"], Float[Array, " candidate"]]:
    """The midpoints of pairs of rays, and their squared residuals over the first `views` views.

    `pairs` holds a point of view 0, one of view 1, and their species s, whose points in a view are
    `seen[view, runs[view, s]:runs[view, s + 1]]`. The residual is ∞ if a view has none in reach.
    """
    first, second, species = pairs
    points, gap = meeting(seen[0][first], seen[1][second], cameras[:2])

    def check(view: Array, residual: Array) -> Array:
        start, queries = runs[view][species], project(points, cameras[view, :, :2])
        stop = jnp.where(jnp.isfinite(residual), runs[view][species + 1], start)
        return residual + nearest_within(seen[view], start, stop, queries, radius)

    return points, jax.lax.fori_loop(jnp.int32(2), views, check, gap**2)


def nearest_within(
    seen: Float[Array, "point 2"],
    start: Int[Array, " query"],
    stop: Int[Array, " query"],
    queries: Float[Array, "query 2"],
    radius: Float[Array, ""],
) -> Float[Array, " query"]:
    """Each query's squared distance to the nearest of `seen[start:stop]`; ∞ beyond the radius.

    Every such run is sorted along `SLANT`, so a bisection finds the few points that can be near.
    """
    u, v, (cos, sin) = queries[:, 0], queries[:, 1], SLANT.tolist()
    along = cos * u + sin * v

    def at(index: Array) -> tuple[Array, Array, Array]:
        x, y = (seen.at[index, axis].get(mode="clip") for axis in (0, 1))
        return x, y, cos * x + sin * y

    def halve(power: Array, index: Array) -> Array:
        ahead = index + (1 << (powers - 1 - power))
        return jnp.where((ahead <= stop) & (at(ahead - 1)[2] < along - radius), ahead, index)

    powers = 32 - jax.lax.clz((stop - start).max().astype(jnp.int32))
    low = jax.lax.fori_loop(jnp.int32(0), powers, halve, start)

    def is_open(index: Array) -> Array:
        return jnp.logical_and(index < stop, at(index)[2] <= along + radius)

    def visit(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        index = low + carry[0]
        x, y, _ = at(index)
        square = jnp.where(index < stop, (x - u) ** 2 + (y - v) ** 2, jnp.inf)
        return carry[0] + 1, jnp.minimum(carry[1], square)

    begin = jnp.int32(0), jnp.full_like(along, jnp.inf)
    best = jax.lax.while_loop(lambda carry: is_open(low + carry[0]).any(), visit, begin)[1]
    return jnp.where(best <= radius**2, best, jnp.inf)


def soft_phantoms(
    positions: Float[Array, "atom 3"],
    species: Int[Array, " atom"],
    cameras: Float[Array, "view 3 3"],
    width: Array,
) -> Float[Array, ""]:
    """A smooth count of phantoms, in which "within δ" is a Gaussian of this width.

    Species 0 is padding.
    """
    seen = jax.vmap(project, (None, 0))(positions, cameras[..., :2])
    alike = (species[:, None] == species[None]) & (species[None] > 0)
    points, gap = meeting(seen[0][:, None], seen[1][None], cameras[:2])

    def matched(own: Array, others: Array) -> Array:
        squares = ((own[:, :, None] - others[None, None]) ** 2).sum(-1)
        return jnp.exp(-jnp.where(alike[:, None], squares, 1e4).min(-1) / (2 * width**2))

    weight = alike * jnp.exp(-(gap**2) / (2 * width**2)) * (1 - matched(points, positions))
    for own, camera in zip(seen[2:], cameras[2:], strict=True):
        weight *= matched(project(points, camera[:, :2]), own)
    return weight.sum()
