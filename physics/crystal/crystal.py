"""An ordered, periodic crystal, and files of one or many."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import ase
import ase.io
import numpy as np
from ase.data import chemical_symbols

from probegym.physics.errors import InputError
from probegym.physics.files import PathLike, atomic_path, check_target
from probegym.physics.structures.read import StructureLike, read_frames, read_structure
from probegym.physics.structures.structure import Structure

MAX_ATOMS = 16_384
_WHOLE = 0.999


@dataclass(frozen=True, eq=False)
class Crystal:
    """One cell, as stored: atoms are neither wrapped nor standardised."""

    numbers: np.ndarray
    positions_a: np.ndarray
    cell_a: np.ndarray
    name: str = "crystal"

    @property
    def fractions(self) -> np.ndarray:
        return np.asarray(self.positions_a @ np.linalg.inv(self.cell_a))

    @property
    def formula(self) -> str:
        """Reduced, so that it does not tell the size of the cell."""
        return str(self.atoms().get_chemical_formula("metal", empirical=True))

    def atoms(self) -> ase.Atoms:
        return ase.Atoms(self.numbers, self.positions_a, cell=self.cell_a, pbc=True)


CrystalLike = Crystal | StructureLike
CrystalsLike = CrystalLike | Iterable[CrystalLike]


def read_crystal(source: CrystalLike) -> Crystal:
    """From a structure file or ASE Atoms. Partial occupancy and open cells are refused."""
    if isinstance(source, Crystal):
        finite = np.isfinite(source.positions_a).all() and np.isfinite(source.cell_a).all()
        if not finite or abs(np.linalg.det(source.cell_a)) < 1e-3:
            raise InputError(f"{source.name} holds a NaN, or its lattice is singular. Correct it.")
        return source
    found = read_structure(source)
    if not found.periodic.all():
        raise InputError(
            f"{found.name} has a singular lattice, or does not repeat along all three vectors. "
            "Give a full periodic cell."
        )
    if (found.occupancy < _WHOLE).any():
        atom = found.occupancy.argmin()
        raise InputError(
            f"{found.name} has partial occupancy: {chemical_symbols[found.numbers[atom]]} at "
            f"{found.occupancy[atom]:g}. A disc is a whole atom, so give an ordered structure."
        )
    if len(found.numbers) > MAX_ATOMS:
        raise InputError(
            f"{found.name} has {len(found.numbers):,} atoms; a cell holds {MAX_ATOMS:,} at most."
        )
    found.shared_sites()
    return Crystal(found.numbers, found.positions_a, found.cell_a, found.name)


def read_crystals(source: CrystalsLike) -> list[Crystal]:
    """Every frame of an extended XYZ file, every structure file in a folder, or a list of any."""
    if isinstance(source, Crystal | Structure | ase.Atoms):
        return [read_crystal(source)]
    if isinstance(source, str | os.PathLike):
        if not Path(source).is_dir():
            return [read_crystal(frame) for frame in read_frames(source)]
        source = sorted(path for path in Path(source).glob("[!.]*") if path.is_file())
    crystals = [crystal for one in source for crystal in read_crystals(one)]
    if not crystals:
        raise InputError("There are no structures. Give at least one.")
    return crystals


def write_crystals(crystals: Iterable[Crystal], out: PathLike) -> None:
    """As extended XYZ, or a single one as a CIF in P1."""
    frames = [crystal.atoms() for crystal in crystals]
    kind = check_output(out, len(frames))
    with atomic_path(out) as scratch:
        ase.io.write(scratch, frames, format=kind)


def check_output(out: PathLike, count: int) -> str:
    """The format that a name asks for."""
    suffix = check_target(out, ".extxyz", ".xyz", ".cif")
    if suffix == ".cif" and count != 1:
        raise InputError(f"A CIF holds one crystal. Name the file .extxyz; got {out}.")
    return "cif" if suffix == ".cif" else "extxyz"
