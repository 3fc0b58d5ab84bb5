"""Force constants, from forces or from springs, and the phonons that they give."""

import itertools
from typing import Any

import ase
import jax
import jax.numpy as jnp
import numpy as np
from ase.geometry import minkowski_reduce
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from probegym.kernels.compmat import phonons as kernel
from probegym.kernels.compmat.bonds import Bonds
from probegym.kernels.compmat.phonons import ForceConstants
from probegym.physics.checks import numbers
from probegym.physics.compiling import is_traced
from probegym.physics.compmat.bonds import bond_rows, bond_values, make_bonds
from probegym.physics.compmat.precision import array, positive, precise
from probegym.physics.errors import InputError
from probegym.physics.padding import bucket, padded

MAX_MODES = 8192
_SAME_A = 1e-3

_fit, _frequencies = jax.jit(kernel.fit_force_constants), jax.jit(kernel.frequencies)
_matrix = jax.jit(kernel.dynamical_matrix)


@precise
def force_constants(
    unit: ase.Atoms,
    supercell: ase.Atoms,
    displaced: ArrayLike,
    displacements_a: ArrayLike,
    forces_ev_a: ArrayLike,
) -> ForceConstants:
    """Those of `unit`, from frames in which one atom of the ideal `supercell` is moved.

    `displaced` is that atom's index in each frame, and the forces are [frame, atom, 3], less any
    on the ideal supercell. No symmetry is used: move one copy of every site along three
    independent directions, best both ways. Equally near images of an atom share its constant.
    """
    atoms, moves = (
        numbers("displaced", displaced, "iu"),
        numbers("displacements_a", displacements_a),
    )
    forces = array("forces_ev_a", forces_ev_a)
    if atoms.ndim != 1 or (moves.shape, forces.shape) != (
        (len(atoms), 3),
        (len(atoms), len(supercell), 3),
    ):
        raise InputError(
            f"Give [frame] atoms, [frame, 3] displacements and [frame, {len(supercell)}, 3] "
            f"forces; got {atoms.shape}, {moves.shape} and {forces.shape}."
        )
    sites, chosen = sites_of(unit, supercell), np.unique(atoms)
    if not set(chosen) <= {*range(len(sites))} or sorted(sites[chosen]) != [*range(len(unit))]:
        raise InputError(f"Displace exactly one copy of each of the unit cell's {len(unit)} sites.")
    rows, values = [], []
    for atom in chosen:
        if np.linalg.matrix_rank(own := moves[atoms == atom], 1e-6) < 3:
            raise InputError(f"Atom {atom} must be displaced along three independent directions.")
        others, vectors, weights = _nearest_images(supercell, atom)
        vectors += unit.positions[sites[atom]] - unit.positions[sites[others]]
        offsets = unit.cell.scaled_positions(vectors).round()
        rows.append(np.column_stack([np.full(len(others), sites[atom]), sites[others], offsets]))
        fitted = jax.device_get(_fit(own.astype(forces.dtype), forces[atoms == atom]))
        values.append(fitted[others] * weights[:, None, None].astype(forces.dtype))
    found: Any = jnp.concatenate(values) if is_traced(values) else np.concatenate(values)
    kept = slice(None) if is_traced(found) or not found.any() else found.any((1, 2))
    return ForceConstants(make_bonds(np.concatenate(rows)[kept], len(unit)), found[kept])


@precise
def spring_constants(bonds: Bonds, stiffness_ev_a2: ArrayLike) -> ForceConstants:
    """For E = ½ Σ_pairs Δuᵀ K Δu, with each pair listed both ways.

    K is [bond, axis, axis], or [bond] where each site moves along one axis only.
    """
    springs = array("stiffness_ev_a2", stiffness_ev_a2)
    springs = springs[:, None, None] if springs.ndim == 1 else springs
    rows = bond_rows(bonds)
    if springs.shape != (len(rows), *springs.shape[-1:] * 2):
        raise InputError(f"Give a number or a square matrix for each of the {len(rows)} bonds.")
    bond_values("stiffness_ev_a2", springs.transpose(1, 2, 0), bonds)
    onsite = np.column_stack([rows[:, 0], rows[:, 0], 0 * rows[:, 2:]])
    both = (jnp if is_traced(springs) else np).concatenate([-springs, springs])
    return ForceConstants(make_bonds(np.concatenate([rows, onsite]), bonds.sites), both)


def central_springs(vectors_a: np.ndarray, along_ev_a2: Any, across_ev_a2: Any) -> Any:
    """K = k∥ r̂r̂ᵀ + k⊥(1 − r̂r̂ᵀ) for each bond vector."""
    along = vectors_a[:, :, None] * vectors_a[:, None] / (vectors_a**2).sum(1)[:, None, None]
    return along_ev_a2 * along + across_ev_a2 * (np.eye(vectors_a.shape[1]) - along)


def supercell_constants(
    constants: ForceConstants, unit: ase.Atoms, supercell: ase.Atoms
) -> ForceConstants:
    """The same crystal on the bonds of a supercell, whose atoms may come in any order."""
    rows, sites = bond_rows(constants.bonds), sites_of(unit, supercell)
    first, bond = np.nonzero(sites[:, None] == rows[:, 0])
    vectors = unit.positions[rows[:, 1]] - unit.positions[rows[:, 0]] + rows[:, 2:] @ unit.cell
    second, offsets = _located(supercell, supercell.positions[first] + vectors[bond])
    bonds = make_bonds(np.column_stack([first, second, offsets]), len(supercell))
    return ForceConstants(bonds, constants.values_ev_a2[bond])


@precise
def phonon_frequencies(constants: ForceConstants, masses_amu: ArrayLike, q: ArrayLike) -> Any:
    """ν in THz as [..., branch], for q as [..., axis] in reciprocal cells.

    They ascend, and an imaginary frequency is given as a negative one.
    """
    constants, masses, points = checked_lattice(constants, masses_amu, q)
    found = _frequencies(constants, masses, points.reshape(-1, points.shape[-1]))
    return jax.device_get(found).reshape(*points.shape[:-1], -1)


@precise
def dynamical_matrix(constants: ForceConstants, masses_amu: ArrayLike, q: ArrayLike) -> Any:
    """D = Σ Φ exp(2πi q·R)/√(mm′) in THz² at one q, where R is a bond's cell offset."""
    if np.ndim(q) != 1:
        raise InputError(f"Give one q; got an array of the shape {np.shape(q)}.")
    return _matrix(*checked_lattice(constants, masses_amu, q))


def checked_lattice(
    constants: ForceConstants, masses_amu: Any, q: Any = None
) -> tuple[ForceConstants, Any, Any]:
    """As arrays of one precision. No q means the zone centre."""
    bonds, values = constants.bonds, array("The force constants", constants.values_ev_a2)
    count, axes = bonds.offset.shape
    if values.shape != (count, *values.shape[-1:] * 2):
        raise InputError(f"The force constants need a square matrix for each of {count} bonds.")
    if bonds.sites * values.shape[-1] > MAX_MODES:
        raise InputError(f"A cell may have at most {MAX_MODES:,} modes.")
    points = array("q", np.zeros(axes) if q is None else q)
    if points.shape[-1:] != (axes,) or not points.size:
        raise InputError(f"Each q needs {axes} components; got the shape {points.shape}.")
    if not is_traced(constants):
        rows = padded(bond_rows(bonds), bucket(count), 0, np.int32)
        bonds = Bonds(rows[:, 0], rows[:, 1], rows[:, 2:], bonds.sites)
        values = padded(values, len(rows), 0, values.dtype)
    return ForceConstants(bonds, values), positive("masses_amu", masses_amu, (bonds.sites,)), points


def sites_of(unit: ase.Atoms, supercell: ase.Atoms) -> np.ndarray:
    """The site of the unit cell that each atom of the supercell is a copy of."""
    if unit.cell.rank < 3 or supercell.cell.rank < 3:
        raise InputError("The unit cell and the supercell need three independent vectors each.")
    multiples = unit.cell.scaled_positions(supercell.cell.array)
    copies = round(abs(np.linalg.det(multiples)))
    if abs(multiples - multiples.round()).max() > _SAME_A or len(supercell) != copies * len(unit):
        raise InputError("The supercell must be whole copies of the unit cell, turned alike.")
    return _located(unit, supercell.positions)[0]


def _located(atoms: ase.Atoms, points_a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The atom and the cell at each point."""
    own, wanted = (atoms.cell.scaled_positions(p) for p in (atoms.positions, points_a))
    index = KDTree(own % 1 % 1, boxsize=1).query(wanted % 1 % 1)[1]
    offsets = wanted - own[index]
    if abs((offsets - offsets.round()) @ atoms.cell).max() > _SAME_A:
        raise InputError(f"Every atom must lie within {_SAME_A} Å of a site of the unit cell.")
    return index, offsets.round()


def _nearest_images(supercell: ase.Atoms, atom: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every atom's images that are nearest to one: their atom, their vector and their share."""
    cell = np.asarray(minkowski_reduce(supercell.cell)[0])
    fractions = (supercell.positions - supercell.positions[atom]) @ np.linalg.inv(cell)
    shifts = np.array(list(itertools.product(range(-2, 3), repeat=3)))
    vectors = ((fractions - fractions.round())[:, None] + shifts) @ cell
    lengths = np.linalg.norm(vectors, axis=2)
    nearest = lengths < lengths.min(1, keepdims=True) + _SAME_A
    others = nearest.nonzero()[0]
    return others, vectors[nearest], 1 / nearest.sum(1)[others]
