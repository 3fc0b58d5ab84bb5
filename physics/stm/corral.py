"""Standing waves among many atoms, as maps and as spectra, on all cores."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from probegym.kernels.batching import map_batches
from probegym.kernels.stm import surface_state, waves
from probegym.kernels.stm.surface_state import Band
from probegym.physics.chunks import arrays, each_line, in_lines, joined, over_points, spread
from probegym.physics.compiling import chunk_jit, is_traced
from probegym.physics.errors import InputError
from probegym.physics.stm.area import as_cluster

MAX_ATOMS, MAX_VALUES = 1024, 2**28


def corral_map(
    band: Band, energies_ev: ArrayLike, atoms_nm: ArrayLike, points_nm: ArrayLike
) -> Any:
    """What scattering adds to the band's density of states, S, as [energy, ...points].

    Under `jit`, `vmap` or `grad` it becomes part of that computation.
    """
    shape = _checked(energies_ev, atoms_nm, points_nm)
    if is_traced((band, energies_ev, atoms_nm, points_nm)):
        energies, atoms, at = (jnp.asarray(a) for a in (energies_ev, atoms_nm, points_nm))
        present = jnp.ones(len(atoms), bool)
        return waves.among_atoms(band, energies, atoms, present, at.reshape(-1, 2)).reshape(shape)
    points = np.reshape(points_nm, (-1, 2))
    blocks, cluster, rows = list(in_lines((points,), waves.LINE, 40)), as_cluster(atoms_nm), []
    left = np.asarray(energies_ev, "f4")
    while len(left):
        # Few sizes of group, so that few programs are compiled.
        group, left = np.split(left, [8 if len(left) >= 8 else 2 if len(left) >= 2 else 1])
        shared = _forms(arrays(band), group, cluster)
        rows.append(joined(spread(each_line, blocks, surface_state.at_points, shared), len(points)))
    return np.concatenate(rows).reshape(shape)


def corral_spectrum(
    band: Band, energies_ev: ArrayLike, atoms_nm: ArrayLike, point_nm: ArrayLike
) -> Any:
    """S at one point, for each energy. Under a transformation it is as `corral_map`."""
    if len(_checked(energies_ev, atoms_nm, point_nm)) != 1:
        raise InputError("A spectrum is at one point, (x, y). For several, use corral_map.")
    if is_traced((band, energies_ev, atoms_nm, point_nm)):
        cluster = jnp.pad(jnp.asarray(atoms_nm), ((0, 0), (0, 1)), constant_values=1)
        own = jnp.asarray(point_nm)
        return map_batches(lambda e: _at(band, cluster, own, e), jnp.asarray(energies_ev), 16)
    shared = band, as_cluster(atoms_nm), np.asarray(point_nm, "f4")
    return over_points(_spectrum, (np.asarray(energies_ev),), *shared, line=16, lines=7)


def _checked(energies_ev: Any, atoms_nm: Any, points_nm: Any) -> tuple[int, ...]:
    energies, atoms, points = (np.shape(a) for a in (energies_ev, atoms_nm, points_nm))
    if (
        len(energies) != 1
        or atoms[1:] != (2,)
        or points[-1:] != (2,)
        or 0 in energies + atoms + points
    ):
        raise InputError(
            f"Give [n] energies, [n, 2] atoms and [..., 2] points, not "
            f"{energies}, {atoms} and {points}."
        )
    if atoms[0] > MAX_ATOMS or np.prod(energies + points[:-1]) > MAX_VALUES:
        raise InputError(f"The limits are {MAX_ATOMS:,} atoms and {MAX_VALUES:,} values. Split it.")
    given = (a for a in (energies_ev, atoms_nm, points_nm) if not is_traced(a))
    if not all(np.isfinite(a).all() for a in given):
        raise InputError("Energies, atoms and points must be finite.")
    return tuple(energies + points[:-1])


@chunk_jit
def _forms(band: Band, energies_ev: Any, cluster: Any) -> Any:
    atoms, present = cluster[:, :2], cluster[:, 2] > 0
    forms = jax.lax.map(
        lambda e: surface_state.quadratic_form(band, e, atoms, present), energies_ev
    )
    return surface_state.wave(band, energies_ev), forms, atoms


def _at(band: Band, cluster: Any, point_nm: Any, energy_ev: Any) -> Any:
    return surface_state.at_point(band, energy_ev, cluster[:, :2], cluster[:, 2] > 0, point_nm)


_spectrum = jax.vmap(_at, (None, None, None, 0))
