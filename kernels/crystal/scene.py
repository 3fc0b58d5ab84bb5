"""The render protocol: eight cells of a crystal in a dashed box, framed anew by each camera."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from probegym.kernels.crystal.projection import project
from probegym.kernels.crystal.raster import Marks
from probegym.kernels.numerics import matmul

SIZE = 768
COPIES = np.array(list(itertools.product((0, 1), repeat=3)))
"""The cells that are drawn."""
MARGIN = 1.05


def line_px(size: int) -> float:
    """The width of outlines and dashes: one point at 100 dpi, at the protocol's size."""
    return 100 / 72 * size / SIZE


class Scene(eqx.Module):
    """One cell. An atom without a radius is padding.

    `dashes` counts those of an edge along each vector, and `slots` is room for all twelve edges'.
    Eight times the atoms, plus the slots, is a multiple of 32.
    """

    positions_a: Float[Array, "atom 3"]
    cell_a: Float[Array, "3 3"]
    radii_a: Float[Array, " atom"]
    colours: Float[Array, "atom 3"]
    dashes: Int[Array, " 3"]
    slots: int = eqx.field(static=True)


def marks(scene: Scene, camera: Float[Array, "3 3"], size: int) -> Marks:
    """What a camera sees, far to near. The frame holds all discs and the box, with a margin."""
    shifts = matmul(jnp.asarray(COPIES, scene.cell_a.dtype), scene.cell_a)
    atoms = (shifts[:, None] + scene.positions_a[None]).reshape(-1, 3)
    radii = jnp.tile(scene.radii_a, 8)
    middles, halves, drawn = _dashes(scene, atoms, radii)
    seen = project(jnp.concatenate([atoms, middles]), camera)

    discs, corners = seen[: len(atoms), :2], project(2 * shifts, camera[:, :2])
    reach = jnp.where(radii > 0, radii, -jnp.inf)[:, None]
    low = jnp.minimum((discs - reach).min(0), corners.min(0))
    high = jnp.maximum((discs + reach).max(0), corners.max(0))
    scale = size / (MARGIN * (high - low).max())
    axes = (scale * jnp.array([1, -1], scale.dtype))[None]

    after, before = (0, scene.slots), (len(atoms), 0)
    unsorted = Marks(
        size / 2 + axes * (seen[:, :2] - (low + high)[None] / 2),
        jnp.pad(axes * project(halves, camera[:, :2]), (before, (0, 0))),
        jnp.pad(scale * radii, after),
        jnp.pad(jnp.tile(scene.colours, (8, 1)), (after, (0, 0))),
        jnp.concatenate([radii > 0, drawn]),
    )
    order = jnp.argsort(seen[:, 2])
    ordered: Marks = jax.tree.map(lambda leaf: leaf[order], unsorted)
    return ordered


def _dashes(scene: Scene, atoms: Array, radii: Array) -> tuple[Array, Array, Bool[Array, " slot"]]:
    """Each dash's middle and half, and whether it is drawn. One inside an atom is not."""
    slot, ends = jnp.arange(scene.slots, dtype=jnp.int32), 4 * jnp.cumsum(scene.dashes)
    axis = (slot >= ends[0]).astype(jnp.int32) + (slot >= ends[1])
    count, edges = scene.dashes[axis], 2 * scene.cell_a
    edge, index = jnp.divmod(slot - ends[axis] + 4 * count, count)

    def times(factor: Array, turn: int) -> Array:
        return factor.astype(edges.dtype)[:, None] * edges[(axis + turn) % 3]

    halves = times(1 / (4 * count - 2).astype(edges.dtype), 0)
    middles = (4 * index + 1).astype(edges.dtype)[:, None] * halves
    middles += times(edge // 2, 1) + times(edge % 2, 2)

    def inside(points: Array) -> Array:
        squares = sum((points[:, i, None] - atoms[None, :, i]) ** 2 for i in range(3))
        return squares - radii[None] ** 2

    clearance = jnp.maximum(inside(middles - halves), inside(middles + halves)).min(1)
    return middles, halves, (slot < ends[2]) & (clearance >= 0)
