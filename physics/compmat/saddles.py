"""Relaxation and saddle searches: of atoms under a potential, or of any energy function."""

from collections.abc import Callable
from typing import Any

import ase
import equinox as eqx
import jax
import numpy as np
from ase.constraints import FixAtoms
from ase.geometry import find_mic
from numpy.typing import ArrayLike

from probegym.kernels.compmat import saddles as kernel
from probegym.kernels.compmat.potentials import Energy, Potential, TabulatedEam
from probegym.kernels.compmat.saddles import EnergyFunction, Saddle
from probegym.physics.checks import whole
from probegym.physics.compiling import is_traced
from probegym.physics.compmat.bonds import bond_rows, make_bonds, neighbour_bonds
from probegym.physics.compmat.precision import array, positive, precise
from probegym.physics.errors import InputError
from probegym.physics.padding import padded, rounded_up

MAX_COORDINATES = 8192
_SKINS_A = (0.5, 1.5, 4.0)
_saddle, _relax = eqx.filter_jit(kernel.saddle), eqx.filter_jit(kernel.relax)
_UNFINISHED = (
    f"The search did not converge in {kernel.STEPS} steps. Check that the energy is smooth, and "
    "that the ends are near two different minima, with their atoms in the same order."
)


@precise
def find_saddle(
    energy: EnergyFunction,
    start_a: ArrayLike,
    end_a: ArrayLike,
    masses_amu: ArrayLike,
    free: ArrayLike | None = None,
    images: int = 5,
) -> Saddle:
    """The highest saddle on the path between the minima near two sets of [atom, axis] positions.

    `energy` is a JAX function of the positions in Å, in eV, and `free` says which atoms may move.
    A search that fails raises, except under jit, vmap or grad, where `converged` tells.
    """
    start, end = array("start_a", start_a), array("end_a", end_a)
    if start.ndim != 2 or start.shape != end.shape or not 0 < start.size <= MAX_COORDINATES:
        raise InputError(
            f"The ends must both be [atom, axis], with at most {MAX_COORDINATES:,} coordinates; "
            f"got {start.shape} and {end.shape}."
        )
    moving: Any = np.ones(len(start), bool) if free is None else np.asarray(free)
    if moving.shape != (len(start),) or moving.dtype != bool or not moving.any():
        raise InputError("free must be true or false for each atom, and true for one at least.")
    whole("images", images, 1, 64)
    if not is_traced((start, end)) and abs(start - end)[~moving].max(initial=0) > 1e-6:
        raise InputError("A fixed atom must have the same place at both ends.")
    masses = positive("masses_amu", masses_amu, (len(start),))
    found = _saddle(_as_arrays(energy), start, end, masses, moving, images)
    if not is_traced(found) and not (found.converged and found.negative_modes):
        raise InputError(_UNFINISHED)
    return found


@precise
def find_hop(potential: Potential, start: ase.Atoms, end: ase.Atoms, images: int = 5) -> Saddle:
    """`find_saddle` for two structures in one cell, with the masses and `FixAtoms` of the first.

    Each atom goes to the nearest periodic image of its place in `end`.
    """
    if len(start) != len(end) or not np.allclose(start.cell.array, end.cell.array):
        raise InputError("Both ends need the same cell, and the same atoms in the same order.")
    if not start.numbers.all() and not start.has("masses"):
        raise InputError("An atom X has no mass. Name the elements, or set the masses.")
    first, moves = start.positions, find_mic(end.positions - start.positions, start.cell, start.pbc)
    path = np.linspace(first, first + moves[0], 2 + int(moves[1].max()))

    def search(energy: Energy) -> tuple[Saddle, Any]:
        found = find_saddle(energy, first, path[-1], start.get_masses(), _free(start), images)
        return found, (found.minimum_a, found.saddle_a)

    result: Saddle = _with_enough_bonds(potential, start, path, search)
    return result


@precise
def relax_atoms(potential: Potential, atoms: ase.Atoms) -> tuple[Any, Any]:
    """The energy in eV and the positions of the nearby minimum, in a fixed cell."""

    def search(energy: Energy) -> tuple[tuple[Any, Any], Any]:
        positions, done = _relax(energy, array("The positions", atoms.positions), _free(atoms))
        if not is_traced(done) and not done:
            raise InputError(_UNFINISHED)
        return (energy_of(energy, positions), positions), (positions,)

    result: tuple[Any, Any] = _with_enough_bonds(potential, atoms, [atoms.positions], search)
    return result


def energy_function(potential: Potential, atoms: ase.Atoms, path_a: Any, skin_a: float) -> Energy:
    """On every pair that comes within the cutoff plus the skin, at any of these positions."""
    if isinstance(potential, TabulatedEam) and potential.species.shape != (len(atoms),):
        raise InputError("The EAM tables were read for another structure. Read them for this one.")
    if is_traced(potential.cutoff_a):
        raise InputError("The cutoff sets the bond list, and so must be a plain number.")
    if not is_traced(taper := getattr(potential, "taper_a", 0)) and taper >= potential.cutoff_a:
        raise InputError("taper_a, where the taper starts, must be below cutoff_a.")
    rows = _pairs(atoms, path_a, float(potential.cutoff_a) + skin_a)
    beyond_the_cutoff = 0, 0, 10**4, 0, 0
    rows = padded(rows, rounded_up(len(rows), 512), beyond_the_cutoff, int)
    bonds = make_bonds(rows, len(atoms))
    return Energy(_as_arrays(potential), bonds, array("The cell", atoms.cell.complete().array))


@eqx.filter_jit
def energy_of(energy: EnergyFunction, positions_a: Any) -> Any:
    return energy(positions_a)


def _with_enough_bonds(
    potential: Potential, atoms: ase.Atoms, path: Any, search: Callable[[Energy], tuple[Any, Any]]
) -> Any:
    """Searches again with a longer list, if atoms came within the cutoff that it lacked."""
    for skin in _SKINS_A:
        energy = energy_function(potential, atoms, path, skin)
        result, points = search(energy)
        points = jax.lax.stop_gradient(points)
        if is_traced(points):
            return result
        needed = _pairs(atoms, jax.device_get(points), float(potential.cutoff_a))
        if {*map(tuple, needed.tolist())} <= {*map(tuple, bond_rows(energy.bonds).tolist())}:
            return result
    raise InputError(f"Atoms moved over {_SKINS_A[-1] / 2} Å. Start nearer to the minima.")


def _pairs(atoms: ase.Atoms, path: Any, reach_a: float) -> np.ndarray:
    moved, found = ase.Atoms(atoms.numbers, cell=atoms.cell, pbc=atoms.pbc), []
    for positions in path:
        moved.positions = positions
        found.append(bond_rows(neighbour_bonds(moved, reach_a).bonds))
    rows = np.unique(np.concatenate(found), axis=0)
    signs = np.sign(np.column_stack([rows[:, 1] - rows[:, 0], rows[:, 2:]]))
    return np.asarray(rows[signs @ (8, 4, 2, 1) > 0])


def _free(atoms: ase.Atoms) -> Any:
    free = np.ones(len(atoms), bool)
    for constraint in atoms.constraints:
        if not isinstance(constraint, FixAtoms):
            raise InputError(f"FixAtoms is the only constraint allowed; got {constraint}.")
        free[constraint.index] = False
    return free


def _as_arrays(tree: Any) -> Any:
    """So that a new value of a parameter is no new program."""
    return jax.tree.map(
        lambda own: array("A parameter", own) if isinstance(own, float) else own, tree
    )
