"""Dragging atoms from one fcc site to the next. The odds are STM-Bench's assumptions, after Eigler
and Schweizer, Nature 344, 524 (1990)."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from probegym.kernels.numerics import Number
from probegym.kernels.stm.surface import Points, Terrain, terrace
from probegym.kernels.stm.tip import BLUNT_NM, UNSTABLE_RATE, Tip

STRIDE_NM = 0.05
"""The tip's path is walked in steps of at most this."""
_LAG, _EDGE_NM = 0.6, 0.3


class Grip(NamedTuple):
    """How a kind of atom follows the tip: below its own threshold resistance and `speed_nm_s`, and
    from within `capture_nm`. Below `pick_kohm` it jumps to the tip."""

    pick_kohm: Number
    speed_nm_s: Number
    capture_nm: Number
    slip: Number


class Atoms(NamedTuple):
    """`held` are within the tip's reach, and `left` have slipped from it since they came into
    it."""

    positions_nm: Float[Array, "atom 2"]
    present: Bool[Array, " atom"]
    thresholds_kohm: Float[Array, " atom"]
    held: Bool[Array, " atom"]
    left: Bool[Array, " atom"]


class Moves(NamedTuple):
    """For each step of a path: the atom that hopped or was picked up, or −1, and where it went."""

    atom: Int[Array, " step"]
    picked: Bool[Array, " step"]
    to_nm: Float[Array, "step 2"]


def nearest_site(terrain: Terrain, points_nm: Any) -> Any:
    """The fcc site nearest to each point. A NumPy array is handled by NumPy, in float64."""
    xp = points_nm.__array_namespace__()
    cos, sin = xp.cos(terrain.lattice_angle), xp.sin(terrain.lattice_angle)
    x, y = points_nm[..., 0], points_nm[..., 1]
    along, across = x * cos + y * sin, y * cos - x * sin
    width, height = terrain.lattice_nm, terrain.lattice_nm * math.sqrt(3)
    # The lattice is two rectangular ones.
    (u, v), (s, t) = (
        ((xp.round(along / width - o) + o) * width, (xp.round(across / height - o) + o) * height)
        for o in (0, 0.5)
    )
    first = (u - along) ** 2 + (v - across) ** 2 <= (s - along) ** 2 + (t - across) ** 2
    u, v = xp.where(first, u, s), xp.where(first, v, t)
    return xp.stack([u * cos - v * sin, u * sin + v * cos], axis=-1)


def drag(
    terrain: Terrain,
    debris: Float[Array, "debris 4"],
    grip: Grip,
    tip: Tip,
    atoms: Atoms,
    path_nm: Points,
    walked: Bool[Array, " step"],
    resistance_kohm: Number,
    speed_nm_s: Number,
    luck: Float[Array, "step 2"],
) -> tuple[Atoms, Bool[Array, ""], Moves]:
    """Walk a path that has one point more than steps. Returns also whether the tip is loaded.

    An atom that the tip has left 0.6 spacings behind hops to the free neighbour nearest the apex,
    with the chance 1/[(1 + (R/Rth)⁸)(1 + (v/vmax)²)], or else stays behind. Every apex grips, and
    of several atoms the nearest goes first. Steps and `debris`, rows as a `Surface`'s bumps, block
    it.
    """
    angles = terrain.lattice_angle + np.arange(6) * (math.pi / 3)
    hops = terrain.lattice_nm * jnp.stack([jnp.cos(angles), jnp.sin(angles)], 1)
    unstable = jnp.where(tip.change_rate >= UNSTABLE_RATE, 0.88, 1)
    steady = (1 - grip.slip) * unstable / (1 + (speed_nm_s / grip.speed_nm_s) ** 2)
    blunt = jnp.where(tip.radius_nm >= BLUNT_NM, (2.5 / tip.radius_nm) ** 0.8, 1)
    numbers = jnp.arange(len(atoms.present))

    def below(threshold_kohm: Array) -> Array:
        return jax.nn.sigmoid(8 * jnp.log(threshold_kohm / resistance_kohm))

    def step(carry: tuple[Atoms, Array], own: tuple[Array, ...]) -> tuple[Any, Moves]:
        (atoms, loaded), (before, point, live, luck) = carry, own
        to_apexes = (point[None] + tip.apexes[:, :2])[None] - atoms.positions_nm[:, None]
        apart = jnp.where(tip.apexes[None, :, 3] > 0, _lengths(to_apexes), jnp.inf)
        lags, distances = to_apexes[numbers, apart.argmin(1)], apart.min(1)
        held = atoms.present & (distances < grip.capture_nm)
        caught = held & ~atoms.held
        picked = live & ~loaded & caught.any() & (luck[0] < below(grip.pick_kohm))
        behind = jnp.sum(lags * (point - before)[None], 1) > 0
        due = held & ~atoms.left & behind & (distances > _LAG * terrain.lattice_nm)
        index = jnp.where(jnp.where(picked, caught, due), distances, jnp.inf).argmin()
        place, tried = atoms.positions_nm[index], live & ~loaded & ~picked & due.any()

        sites = jnp.concatenate([place[None], place[None] + hops])
        others = _lengths(sites[:, None] - atoms.positions_nm[None])
        others = jnp.where((atoms.present & (numbers != index))[None], others, jnp.inf).min(1)
        edge = jnp.minimum(*terrace(terrain, sites)[1:])
        clear = _lengths(sites[:, None] - debris[None, :, :2]) > 2 * debris[None, :, 3]
        free = (others > terrain.lattice_nm / 2) & (edge > _EDGE_NM) & clear.all(1)
        misses = _lengths(sites - (place + lags[index])[None])
        best = jnp.where(free.at[0].set(True), misses, jnp.inf).argmin()
        threshold = atoms.thresholds_kohm[index] * blunt
        threshold *= jnp.where(edge[0] < 1, 0.6, 1) * jnp.where(others[0] < 0.6, 0.8, 1)
        follows = luck[1] < steady * below(threshold)
        hopped, mine = tried & follows & (best > 0), numbers == index
        after = Atoms(
            jnp.where((mine & hopped)[:, None], sites[best][None], atoms.positions_nm),
            atoms.present & ~(mine & picked),
            atoms.thresholds_kohm,
            jnp.where(live, held, atoms.held),
            jnp.where(live, held & (atoms.left | (mine & tried & ~follows)), atoms.left),
        )
        moves = Moves(jnp.where(hopped | picked, index, -1), picked, sites[best])
        return (after, loaded | picked), moves

    steps = path_nm[:-1], path_nm[1:], walked, luck
    (atoms, loaded), moves = jax.lax.scan(step, (atoms, jnp.asarray(tip.loaded)), steps)
    return atoms, loaded, moves


def _lengths(vectors: Array) -> Array:
    return jnp.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2 + 1e-12)
