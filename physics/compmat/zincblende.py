"""The two-species crystal whose forces LAMMPS gave: its cells, its files, and stacks of it."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import ase
import numpy as np
from ase.build import bulk
from ase.io.lammpsdata import read_lammps_data

from probegym.kernels.compmat.phonons import ForceConstants
from probegym.physics.compmat.decks.lammps_atoms import data_text
from probegym.physics.compmat.junctions import Conductance, phonon_conductance, phonon_junction
from probegym.physics.compmat.lammps_outputs import read_lammps_dump
from probegym.physics.compmat.phonons import force_constants, supercell_constants

DATA, DUMP, FRAMES = "supercell.data", "forces.dump", "displacements.json"


def unit_cell(a_a: float) -> ase.Atoms:
    """Its first two vectors lie in a (001) plane. The atomic numbers are the LAMMPS types."""
    cell = a_a / 2 * np.array([[1, 1, 0], [-1, 1, 0], [0, 1, 1]])
    return ase.Atoms([1, 2], [[0, 0, 0], [a_a / 4] * 3], cell=cell, pbc=True)


def cubic_cells(structure: str, a_a: float, cells: int) -> ase.Atoms:
    """Of "zincblende" or "rocksalt", with the atomic numbers 1 and 2."""
    atoms: ase.Atoms = bulk("HHe", structure, a=a_a, cubic=True).repeat(cells)
    return atoms


def supercell_text(a_a: float) -> str:
    """The LAMMPS data file of 2 × 2 × 2 cubic cells."""
    atoms = cubic_cells("zincblende", a_a, 2)
    return data_text(atoms, atoms.numbers.tolist(), "Zincblende")


def read_supercell(text: str) -> ase.Atoms:
    atoms: ase.Atoms = read_lammps_data(io.StringIO(text), atom_style="atomic")
    return atoms


def fitted_constants(
    supercell: ase.Atoms, frames: Sequence[Mapping[str, Any]], forces_ev_a: Any
) -> tuple[ase.Atoms, ForceConstants]:
    """The unit cell of a cubic supercell, and its force constants."""
    unit = unit_cell((8 * supercell.get_volume() / len(supercell)) ** (1 / 3))
    atoms, moves = [own["id"] - 1 for own in frames], [own["displacement_a"] for own in frames]
    return unit, force_constants(unit, supercell, atoms, moves, forces_ev_a)


def dumped_forces(dump: str, frames: Sequence[Mapping[str, Any]]) -> np.ndarray:
    by_step = {own.info["timestep"]: own.get_forces() for own in read_lammps_dump(dump)}
    return np.array([by_step[own["timestep"]] for own in frames])


def in_reciprocal_cells(q: Any) -> np.ndarray:
    """From Cartesian wavevectors in units of 2π/a."""
    return np.asarray(np.dot(q, unit_cell(1).cell.array.T))


def mass_junctions(
    unit: ase.Atoms, constants: ForceConstants, interface: Mapping[str, Any]
) -> list[Any]:
    """A (001) interface at which only the masses change, at each of its wavevectors."""
    stack = supercell_constants(constants, unit, unit.repeat((1, 1, 4)))
    masses = 2 * list(interface["left_masses_amu"]) + 2 * list(interface["right_masses_amu"])
    points = in_reciprocal_cells(np.pad(interface["q_parallel"], ((0, 0), (0, 1)))) * (1, 1, 0)
    return [phonon_junction(stack, masses, np.arange(8) // 2, q) for q in points]


def per_area(unit: ase.Atoms, junctions: Sequence[Any], temperature_k: Any) -> Conductance:
    """The junctions' mean conductances over the area of a surface cell, in MW/(m² K)."""
    found = [phonon_conductance(own, temperature_k) for own in junctions]
    return Conductance(*np.mean(found, 0) * 1e14 / unit.cell.area(2))
