"""The box and atoms of a LAMMPS run, from a data file or a lattice. Lengths are the deck's own."""

import itertools
import re
from dataclasses import dataclass, field, replace

import ase
import numpy as np

from probegym.physics.compmat.decks.cells import checked_cell, crystal
from probegym.physics.compmat.decks.text import (
    MAX_ENTRIES,
    count,
    integer,
    is_real,
    leading,
    lines_of,
    reading,
    real,
)
from probegym.physics.errors import InputError

MAX_TYPES = 100
_COLUMNS = {"atomic": (1, 2), "charge": (1, 3), "full": (2, 4)}
_COLUMNS |= dict.fromkeys(("molecular", "bond", "angle"), (2, 3))
"""By atom style, where a row of atoms has its type and its x."""
_FCC = [(0, 0, 0), (0.5, 0.5, 0), (0.5, 0, 0.5), (0, 0.5, 0.5)]
_BASES = {
    "sc": _FCC[:1],
    "bcc": [(0, 0, 0), (0.5, 0.5, 0.5)],
    "fcc": _FCC,
    "hcp": [(0, 0, 0), (0.5, 0.5, 0), (0.5, 5 / 6, 0.5), (0, 1 / 3, 0.5)],
    "diamond": [
        *[(0, 0, 0), (0, 0.5, 0.5), (0.5, 0, 0.5), (0.5, 0.5, 0)],
        *[(0.25, 0.25, 0.25), (0.25, 0.75, 0.75), (0.75, 0.25, 0.75), (0.75, 0.75, 0.25)],
    ],
}


@dataclass(frozen=True)
class Box:
    """`types` has one entry for each atom, counted from 1 up to `number_of_types`."""

    number_of_types: int
    origin: np.ndarray
    cell: np.ndarray
    types: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    positions: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))

    def __post_init__(self) -> None:
        checked_cell(self.cell)
        if self.number_of_types > MAX_TYPES or len(self.types) > MAX_ENTRIES:
            raise InputError(f"the limits are {MAX_TYPES} atom types and {MAX_ENTRIES:,} atoms.")
        if not ((self.types > 0) & (self.types <= self.number_of_types)).all():
            raise InputError(f"an atom's type is not from 1 to {self.number_of_types}.")

    def atoms(self) -> ase.Atoms:
        """Their atomic numbers are their types."""
        return crystal(self.types.tolist(), self.cell, self.positions - self.origin)

    def plus(self, types: np.ndarray, positions: np.ndarray) -> "Box":
        joined = np.concatenate([self.positions, positions])
        return replace(self, types=np.concatenate([self.types, types]), positions=joined)

    def replicated(self, times: list[int]) -> "Box":
        count(str(max(len(self.types), 1) * times[0] * times[1] * times[2]))
        shifts = np.array(list(np.ndindex(*times))) @ self.cell
        positions = (shifts[:, None] + self.positions).reshape(-1, 3)
        cell, types = np.diag(times) @ self.cell, np.tile(self.types, len(shifts))
        return replace(self, cell=cell, types=types, positions=positions)


def read_data(text: str, atom_style: str | None = None) -> tuple[Box, dict[int, float]]:
    """A data file's box, with its atoms in the order of their ids, and its masses by type.

    The style, unless given, is that of the comment after `Atoms`, or else atomic.
    """
    header: dict[str, list[str]] = {}
    sections: dict[str, list[list[str]]] = {}
    with reading("data file"):
        lines = lines_of(text)[1:]
        for line, following in itertools.pairwise([*lines, ""]):
            words, comment = line.partition("#")[0].split(), line.partition("#")[2].split()
            if words and not is_real(words[0]):
                if following.partition("#")[0].strip():
                    raise InputError(f"an empty line must follow {line!r:.40}.")
                rows = sections[" ".join(words)] = []
                atom_style = atom_style or next(iter(comment * (words == ["Atoms"])), None)
            elif words and sections:
                rows.append(words)
            elif words:
                values = list(itertools.takewhile(is_real, words))
                header[" ".join(words[len(values) :])] = values
        if (atom_style or "atomic") not in _COLUMNS:
            raise InputError(f"only these atom styles can be read: {', '.join(_COLUMNS)}.")
        kind, x = _COLUMNS[atom_style or "atomic"]
        rows = sorted(sections.get("Atoms", []), key=lambda row: integer(row[0]))
        number, types = (count(header.get(key, [])[0]) for key in ("atoms", "atom types"))
        if not len(rows) == len({row[0] for row in rows}) == number:
            raise InputError(f"it announces {number} atoms, and {len(rows)} rows follow.")
        if any(len(row) not in (x + 3, x + 6) for row in rows):
            raise InputError(f"its rows of atoms do not fit atom_style {atom_style or 'atomic'}.")
        bounds = (header.get(f"{axis}lo {axis}hi", ["-0.5", "0.5"]) for axis in "xyz")
        low, high = np.array([leading(" ".join(own), 2) for own in bounds]).T
        cell = np.diag(high - low)
        cell[[1, 2, 2], [0, 0, 1]] = leading(" ".join(header.get("xy xz yz", "000")), 3)
        positions = np.array([[real(word) for word in row[x : x + 3]] for row in rows])
        masses = {count(row[0]): real(row[1]) for row in sections.get("Masses", [])}
        if masses and sorted(masses) != list(range(1, types + 1)):
            raise InputError("Masses must list each atom type.")
        return Box(types, low, cell, np.array([count(r[kind]) for r in rows]), positions), masses


def data_text(atoms: ase.Atoms, types: list[int], title: str = "Atoms for LAMMPS") -> str:
    """Without masses. The cell must be lower triangular, as LAMMPS wants it."""
    cell = atoms.cell.array
    lines = [title, "", f"{len(atoms)} atoms", f"{max(types)} atom types", ""]
    lines += [f"0.0 {cell[i, i]:.8f} {axis}lo {axis}hi" for i, axis in enumerate("xyz")]
    rows = enumerate(zip(types, atoms.positions, strict=True), 1)
    lines += ["", "Atoms # atomic", ""]
    lines += [f"{i} {kind} {x:.8f} {y:.8f} {z:.8f}" for i, (kind, (x, y, z)) in rows]
    return "\n".join([*lines, ""])


@dataclass(frozen=True)
class Lattice:
    spacing: np.ndarray
    basis: np.ndarray

    @classmethod
    def of(cls, words: list[str], units: str) -> "Lattice | None":
        """None if it is custom, turned, moved or tiny. In lj units the scale is a density."""
        if words[0] == "none":
            return cls(np.full(3, real(words[1])), np.zeros((0, 3)))
        if words[0] not in _BASES or words[2:]:
            return None
        basis, scale = np.array(_BASES[words[0]], float), real(words[1])
        shape = np.sqrt([1, 3, 8 / 3]) if words[0] == "hcp" else np.ones(3)
        if scale <= 0:
            raise InputError("its scale must be positive.")
        if scale < 0.01:
            return None
        length = (len(basis) / shape.prod() / scale) ** (1 / 3) if units == "lj" else scale
        return cls(length * shape, basis)

    def fill(self, box: Box, types: np.ndarray) -> Box:
        """An upright periodic box, with the given type on each site of the basis."""
        low, high = box.origin / self.spacing, (box.origin + box.cell.diagonal()) / self.spacing
        first, sizes = np.floor(low), np.ceil(high) - np.floor(low)
        if not 0 < sizes.prod() * len(self.basis) <= 2 * MAX_ENTRIES:
            raise InputError(f"it needs a lattice, and may make up to {MAX_ENTRIES:,} atoms.")
        sites = first + np.array(list(np.ndindex(*sizes.astype(int))))[:, None] + self.basis
        inside = ((sites > low - 1e-6) & (sites < high - 1e-6)).all(axis=-1)
        return box.plus(np.broadcast_to(types, inside.shape)[inside], sites[inside] * self.spacing)


def type_range(word: str, number: int) -> range:
    """`2`, `*`, `2*`, `*3` or `2*3`."""
    if found := re.fullmatch(r"([0-9]{0,9})(\*?)([0-9]{0,9})", word):
        low = int(found[1] or 1)
        high = int(found[3] or number) if found[2] else low
        if word and 1 <= low <= high <= number:
            return range(low, high + 1)
    raise InputError(f"{word!r:.40} is not among the {number} atom types.")
