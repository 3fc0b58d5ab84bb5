"""The standing waves of a whole surface, at one point or summed over a bias window."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from probegym.kernels.batching import map_batches, map_lines, sum_wanted
from probegym.kernels.numerics import matmul
from probegym.kernels.stm import surface_state
from probegym.kernels.stm.junction import Window
from probegym.kernels.stm.surface import Points, Terrain, near, terrace
from probegym.kernels.stm.surface_state import Band

REACH_NM = 60.0
"""Beyond it, a scatterer is left out."""
LINE = 256
"""The points whose multiple scattering is computed together."""
_PROFILE = 4096


class Scatterers(eqx.Module):
    """The atoms of the `cluster` scatter many times, and the `lone` ones once.

    Their third column is 1 for a row in use. Either may be None.
    """

    terrain: Terrain
    lone: Float[Array, "lone 3"] | None = None
    cluster: Float[Array, "atom 3"] | None = None


def scattered(
    band: Band, scatterers: Scatterers, energies_ev: Float[Array, " energy"], point_nm: Array
) -> Float[Array, " energy"]:
    """S at one point."""
    distances = terrace(scatterers.terrain, point_nm[None])[1:]
    total = sum(
        jnp.where(d < REACH_NM, surface_state.at_step(band, energies_ev, d, side), 0)
        for side, (d,) in enumerate(distances)
    )
    if (lone := scatterers.lone) is not None:

        def one(row: Array) -> Array:
            distance = jnp.sqrt(jnp.sum((row[:2] - point_nm) ** 2) + 1e-6)
            return surface_state.at_atom(band, energies_ev, distance)

        total += sum_wanted(one, lone, _in_reach(lone, point_nm[None]), 1)
    if (cluster := scatterers.cluster) is not None:

        def many(energy_ev: Array) -> Array:
            present = _in_reach(cluster, point_nm[None])
            return surface_state.at_point(band, energy_ev, cluster[:, :2], present, point_nm)

        total += map_batches(many, energies_ev, 16)
    return jnp.asarray(total)


def profiles(band: Band, window: Window) -> Float[Array, "3 sum distance"]:
    """weights·S against the distance to a step that descends, one that ascends, and a lone atom."""
    distances = jnp.linspace(0, REACH_NM, _PROFILE, dtype=window.weights.dtype)

    def one(row: Array) -> Array:
        steps = [surface_state.at_step(band, row[0], distances, side) for side in (0, 1)]
        shapes = jnp.stack([*steps, surface_state.at_atom(band, row[0], distances)])
        return shapes[:, None] * row[None, 1:, None]

    rows = jnp.concatenate([window.energies_ev[None], window.weights]).T
    return sum_wanted(one, rows, (window.weights != 0).any(0), 1).at[..., -2:].set(0)


def scattered_once(
    shapes: Float[Array, "3 sum distance"], scatterers: Scatterers, points: Points
) -> Float[Array, "sum point"]:
    """weights·S of the steps and the lone atoms, from their `profiles`."""

    def lookup(rows: Array, distance_nm: Array) -> Array:
        place = jnp.clip(distance_nm * ((_PROFILE - 1) / REACH_NM), 0, _PROFILE - 1.5)
        index = place.astype(jnp.int32)
        ends = ([row.at[index + i].get(mode="promise_in_bounds") for i in (0, 1)] for row in rows)
        return jnp.stack([low + (place - index) * (high - low) for low, high in ends])

    _, down, up = terrace(scatterers.terrain, points)
    total, (x, y) = lookup(shapes[0], down) + lookup(shapes[1], up), points.T
    if (lone := scatterers.lone) is None:
        return total

    def one(row: Array) -> Array:
        return lookup(shapes[2], jnp.sqrt((x - row[0]) ** 2 + (y - row[1]) ** 2 + 1e-6))

    return total + sum_wanted(one, lone, _in_reach(lone, points), 1)


def summed(
    band: Band, scatterers: Scatterers, window: Window, points: Points
) -> Float[Array, "sum point"]:
    """weights·S of all scatterers."""
    total = scattered_once(profiles(band, window), scatterers, points)
    if (cluster := scatterers.cluster) is None:
        return total
    found = among_atoms(band, window.energies_ev, cluster[:, :2], cluster[:, 2] > 0, points)
    return total + matmul(window.weights, found)


def among_atoms(
    band: Band, energies_ev: Array, atoms_nm: Array, present: Array, points: Points
) -> Float[Array, "energy point"]:
    """S of a cluster alone, in pieces that stay in a CPU's cache."""
    size = LINE if jax.default_backend() == "cpu" else 64 * LINE
    forms = jax.vmap(surface_state.quadratic_form, (None, 0, None, None))
    shared = surface_state.wave(band, energies_ev), forms(band, energies_ev, atoms_nm, present)
    return map_lines(lambda line: surface_state.at_points(*shared, atoms_nm, line), [points], size)


def _in_reach(rows: Array, points: Points) -> Bool[Array, " row"]:
    return jnp.logical_and(rows[:, 2] > 0, near(rows[:, :2], points, REACH_NM))
