"""Bond lists, from a structure or from rows of numbers."""

from typing import Any, NamedTuple

import ase
import jax.numpy as jnp
import numpy as np
from ase.neighborlist import neighbor_list
from numpy.typing import ArrayLike

from probegym.kernels.compmat.bonds import Bonds
from probegym.physics.checks import numbers
from probegym.physics.compiling import is_traced
from probegym.physics.compmat.precision import array
from probegym.physics.errors import InputError

MAX_BONDS, MAX_SHELLS = 2_000_000, 100
_SAME_A = 1e-3


class Neighbours(NamedTuple):
    """Directed bonds, shortest first. `shell` counts the distinct lengths from 0."""

    bonds: Bonds
    shell: np.ndarray
    vectors_a: np.ndarray


def neighbour_bonds(atoms: ase.Atoms, cutoff_a: float, tolerance_a: float = 1e-3) -> Neighbours:
    """Every bond shorter than the cutoff, once each way, across the periodic axes of `atoms`.

    A new shell starts wherever the sorted lengths step by more than `tolerance_a`.
    """
    if not 0 < cutoff_a < np.inf or not 0 <= tolerance_a < np.inf:
        raise InputError(f"cutoff_a and tolerance_a must be positive; got {cutoff_a, tolerance_a}.")
    numbers("The positions and the cell", [*atoms.positions, *atoms.cell])
    if (
        not len(atoms)
        or not atoms.cell.lengths()[atoms.pbc].all()
        or not atoms.cell.complete().volume
    ):
        raise InputError("The structure needs atoms, and independent vectors on its periodic axes.")
    images = 1 + 2 * cutoff_a * atoms.cell.complete().reciprocal().lengths()[atoms.pbc]
    if np.prod(images - 1) * len(atoms) ** 2 > 2 * MAX_BONDS and atoms.pbc.all():
        raise InputError(f"A cutoff of {cutoff_a} Å gives more than {MAX_BONDS:,} bonds.")
    first, second, offset, vectors = neighbor_list("ijSD", atoms, float(cutoff_a))
    if not len(first):
        raise InputError(f"No two atoms are closer than the cutoff of {cutoff_a} Å.")
    lengths = np.linalg.norm(vectors, axis=1)
    if lengths[at := lengths.argmin()] < _SAME_A:
        raise InputError(f"Atoms {first[at]} and {second[at]} are in one place. Remove one.")
    levels = np.sort(lengths)
    shell = np.searchsorted(levels[1:][np.diff(levels) > tolerance_a], lengths, side="right")
    order = np.lexsort((*offset.T[::-1], second, first, shell))
    rows = np.column_stack([first, second, offset])[order]
    return Neighbours(make_bonds(rows, len(atoms)), shell[order], vectors[order])


def shell_bonds(atoms: ase.Atoms, shells: int, tolerance_a: float = 1e-3) -> Neighbours:
    """The bonds of the nearest so many shells of a crystal."""
    if not atoms.pbc.any() or not len(atoms) or shells not in range(1, MAX_SHELLS + 1):
        raise InputError(f"This takes a periodic structure, and 1 to {MAX_SHELLS} shells.")
    size = atoms.cell.lengths()[atoms.pbc].prod() / len(atoms)
    cutoff_a = max(1.5 * size ** (1 / atoms.pbc.sum()), 0.1)
    while (found := neighbour_bonds(atoms, cutoff_a, tolerance_a)).shell[-1] < shells:
        cutoff_a *= 1.4
    kept = found.shell < shells
    rows = bond_rows(found.bonds)[kept]
    return Neighbours(make_bonds(rows, len(atoms)), found.shell[kept], found.vectors_a[kept])


def make_bonds(rows: ArrayLike, sites: int, both_ways: bool = False) -> Bonds:
    """From rows (i, j, *offset), with sites counted from 0 and an offset for each periodic axis.

    With `both_ways` the reverse of each row is added after them all, in the same order.
    """
    table = numbers("The bonds", rows)
    if table.ndim != 2 or table.shape[1] < 3 or not len(table) or (table != table.round()).any():
        raise InputError("The bonds must be rows of whole numbers: i, j, then the cell offset.")
    if len(table) > MAX_BONDS or abs(table).max() >= 2**30:
        raise InputError(f"At most {MAX_BONDS:,} bonds are allowed, with offsets below 2³⁰.")
    if table[:, :2].min() < 0 or table[:, :2].max() >= sites:
        raise InputError(f"The bonds' sites must be numbered from 0 to {sites - 1}.")
    table = np.concatenate([table, _reversed(table)]) if both_ways else table
    parts = table[:, 0], table[:, 1], table[:, 2:]
    first, second, offset = (jnp.asarray(own.astype(np.int32)) for own in parts)
    return Bonds(first, second, offset, sites)


def bond_rows(bonds: Bonds) -> np.ndarray:
    """The rows (i, j, *offset) that `make_bonds` takes."""
    if is_traced(bonds):
        raise InputError("The bonds cannot be traced here. Make them outside the jitted function.")
    return np.column_stack([np.asarray(own) for own in (bonds.first, bonds.second, bonds.offset)])


def bond_values(name: str, values: Any, bonds: Bonds) -> Any:
    """A number for each bond on the last axis; a bond and its reverse must be conjugates."""
    found = array(name, values, kinds="iufc")
    if found.shape[-1:] != bonds.first.shape or not found.size:
        raise InputError(f"{name} needs one value for each of the {len(bonds.first)} bonds.")
    if not is_traced((found, bonds)):
        rows, given = bond_rows(bonds), np.asarray(found).reshape(-1, len(bonds.first)).T
        _, kind = np.unique(np.concatenate([rows, _reversed(rows)]), axis=0, return_inverse=True)
        excess = np.zeros((kind.max() + 1, given.shape[1]), given.dtype)
        np.add.at(excess, kind, np.concatenate([given, -given.conj()]))
        wrong = abs(excess[kind[: len(rows)]]).max(1) > 1e-5 * abs(given).max()
        if wrong.any():
            raise InputError(
                f"{name}: the bond {rows[wrong.argmax()].tolist()} needs its reverse in the list, "
                "with the same value (if complex, its conjugate)."
            )
    return found


def wavevectors(k: Any, bonds: Bonds) -> Any:
    """[*points, axis], in reciprocal cells."""
    found, axes = array("k", k), bonds.offset.shape[1]
    if found.shape[-1:] != (axes,) or not found.size:
        raise InputError(f"k must be points of {axes} coordinates; got the shape {found.shape}.")
    return found


def _reversed(rows: np.ndarray) -> np.ndarray:
    return np.column_stack([rows[:, 1], rows[:, 0], -rows[:, 2:]])
