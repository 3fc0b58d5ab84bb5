"""Reading structures from CIF, POSCAR, (extended) XYZ and ASE."""

import io
import itertools
import re
from collections.abc import Callable
from pathlib import Path

import ase
import numpy as np
from ase.data import atomic_numbers, chemical_symbols
from ase.io.extxyz import read_extxyz
from ase.io.vasp import read_vasp

from probegym.physics.errors import InputError
from probegym.physics.files import PathLike
from probegym.physics.reading import check_ending, check_size, refusing
from probegym.physics.structures.cif import parse_cif
from probegym.physics.structures.structure import MAX_ATOMS, Structure

MAX_FILE_BYTES = 2**30
_BOND_A = 2.9
_FLUSH_A = 0.25

StructureLike = Structure | ase.Atoms | PathLike

_TO_RMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "rms_a": lambda rms: rms,
    "u_iso": np.sqrt,
    "b_iso": lambda b: np.sqrt(b / (8 * np.pi**2)),
}


def read_structure(source: StructureLike) -> Structure:
    """A structure from a path or ASE Atoms. A file's name says its format."""
    if isinstance(source, Structure):
        return source
    if isinstance(source, ase.Atoms):
        return _from_atoms(source, source.get_chemical_formula(empirical=True) or "The structure")
    return _read(Path(source), lambda text: [text])[0]


def read_frames(path: PathLike) -> list[Structure]:
    """Every structure in a file. Only XYZ can hold several."""
    return _read(Path(path), _frames)


def _read(path: Path, split: Callable[[str], list[str]]) -> list[Structure]:
    if not path.is_file():
        raise InputError(f"There is no structure file at {path}.")
    check_size(path, MAX_FILE_BYTES)
    kind, parse = _format(path)
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if not text.strip():
        raise InputError(f"{path.name} is empty. Give a file that holds a structure.")
    check_ending(text, path.name)
    cure = "Check that it is whole and that its name matches its format."
    with refusing(f"{path.name} is not a complete {kind} file in UTF-8", cure):
        frames = split(text) if kind == "XYZ" else [text]
        return [
            parse(frame, f"{path.name}, frame {index}" if frames[1:] else path.name)
            for index, frame in enumerate(frames)
        ]


def _frames(text: str) -> list[str]:
    """Each begins with its count of atoms, alone on a line, and a comment that may be anything."""
    starts = [found.start() for found in re.finditer(r"(?m)^[ \t]*\d+[ \t]*\n.*\n", text)]
    return [text[a:b] for a, b in itertools.pairwise([0, *starts[1:], len(text)])]


def _format(path: Path) -> tuple[str, Callable[[str, str], Structure]]:
    suffix = path.suffix.lower()
    if suffix == ".cif":
        return "CIF", parse_cif
    if suffix in (".xyz", ".extxyz"):
        return "XYZ", _parse_xyz
    if suffix == ".vasp" or re.search("poscar|contcar", path.name, re.IGNORECASE):
        return "POSCAR", _parse_poscar
    raise InputError(
        f"The name {path.name!r} does not say its format. Use .cif, .xyz, .extxyz, .vasp, or a "
        "name with POSCAR or CONTCAR; from Python, pass any ASE Atoms."
    )


def _parse_xyz(text: str, name: str) -> Structure:
    count, comment, *rest = text.lstrip().split("\n")
    rows = [row.split(None, 1) for row in rest if row.strip() and not row.lstrip().startswith("#")]
    if not count.strip().isdecimal() or int(count) != len(rows):
        raise InputError(
            f"{name}: the first line must count the atoms, but it reads {count[:40]!r} and "
            f"{len(rows)} rows follow the comment line. The file must hold one whole structure."
        )
    comment, keys = re.subn(r"(?i)\b(lattice|properties)\s*=", lambda m: m[0].capitalize(), comment)
    comment = re.sub(r"(?i)\bpbc\s*=", "pbc=", comment) if keys else ""
    if "Properties" not in comment:
        rows = [[chemical_symbols[int(z)] if z.isdecimal() else z, xyz] for z, xyz in rows]
    clean = "\n".join([count, comment, *map(" ".join, rows), ""])
    return _from_atoms(next(read_extxyz(io.StringIO(clean), 0)), name)


def _parse_poscar(text: str, name: str) -> Structure:
    return _from_atoms(read_vasp(io.StringIO("\n".join([*poscar_rows(text, name), ""]))), name)


def poscar_rows(text: str, name: str) -> list[str]:
    """From the title to the last atom, with element symbols and no comments or empty rows."""
    title, *rest = text.split("\n")
    rows = [re.split("[!#]", row)[0].strip() for row in rest]
    rows = [row for row in rows if row]
    counted = rows[4 if rows[4][0].isdecimal() else 5]
    if not all(re.fullmatch("[0-9]{1,15}", count) for count in counted.split()):
        raise InputError(f"{name}: the row {counted!r:.60} must count each element's atoms.")
    if rows[4][0].isdecimal():
        words = [w for w in re.split(r"[\s_,-]+", title) if re.fullmatch(r"([A-Z][a-z]?\d*)+", w)]
        symbols = list(dict.fromkeys(re.findall("[A-Z][a-z]?", "".join(words))))
        if not _title_fits(words, symbols, [int(count) for count in rows[4].split()]):
            raise InputError(
                f"{name} has no line of element symbols, and its title does not fit the counts. "
                "Add that line above the atom counts."
            )
        rows.insert(4, " ".join(symbols))
    rows[4] = " ".join(symbol.capitalize() for symbol in rows[4].split())
    counts = [int(count) for count in rows[5].split()]
    if len(counts) != len(rows[4].split()) or sum(counts) > min(len(rows), MAX_ATOMS):
        raise InputError(
            f"{name}: the atom counts ({rows[5]:.100}) do not match the symbols or the rows."
        )
    header = 8 if rows[6][0] in "sS" else 7
    if not rows[header - 1][0].isalpha():
        raise InputError(f"{name}: a line saying Direct or Cartesian must precede the coordinates.")
    places = rows[header : header + sum(counts)]
    # ASE would take a row's only number for all three.
    short = [row for row in (*rows[1:4], *places) if len(row.replace(",", " ").split()) < 3]
    if short or len(places) < sum(counts):
        raise InputError(
            f"{name} lacks rows, or three numbers in the row {[*short, rows[-1]][0]!r:.60}. Check "
            "that it is whole."
        )
    return [title, *rows[:header], *places]


def _title_fits(words: list[str], symbols: list[str], counts: list[int]) -> bool:
    """Whether a title names one element for each count, in the proportions of any formula in it."""
    amounts = [int(n or 1) for n in re.findall(r"[A-Z][a-z]?(\d*)", "".join(words))]
    if len(symbols) != len(counts) or not set(symbols) <= set(atomic_numbers):
        return False
    return set(amounts) == {1} or (
        len(amounts) == len(counts) and np.ptp(np.divide(counts, amounts)) == 0
    )


def _from_atoms(atoms: ase.Atoms, name: str) -> Structure:
    columns = {key.lower(): values for key, values in atoms.arrays.items()}
    numbers, ones = atoms.numbers, np.ones(len(atoms))
    rms_a = next((to(columns[key]) for key, to in _TO_RMS.items() if key in columns), ones * np.nan)
    occupancy = next(
        (columns[key] for key in ("occupancy", "occupancies", "occ") if key in columns), ones
    )
    index = np.arange(len(atoms))
    if isinstance(mixtures := atoms.info.get("occupancy"), dict):
        # ASE keeps one atom per shared site, and the site's mixture under its kind or tag.
        kinds = columns.get("spacegroup_kinds", atoms.get_tags())
        rows = []
        for i, (kind, symbol) in enumerate(zip(kinds, atoms.symbols, strict=True)):
            mixture = mixtures.get(str(kind), {})
            # An atom that is not its site's main element was changed or added since.
            if not mixture or mixture.get(symbol) != max(mixture.values()):
                mixture = {symbol: occupancy[i]}
            rows += [(i, atomic_numbers[element], share) for element, share in mixture.items()]
        index, numbers, occupancy = map(np.array, zip(*rows, strict=True))
    if np.ndim(rms_a) != 1 or np.ndim(occupancy) != 1:
        raise InputError(f"{name}: give one occupancy and one thermal displacement per atom.")

    cell, frame = atoms.cell.array.copy(), np.zeros((3, 3))
    if len(atoms) and np.isfinite(cell).all():
        along_a, lengths = (
            atoms.positions @ np.linalg.pinv(cell) * atoms.cell.lengths(),
            atoms.cell.lengths(),
        )
        inside = (along_a.min(axis=0) > -_FLUSH_A) & (along_a.max(axis=0) < lengths + _FLUSH_A)
        gap_a = lengths - np.ptp(along_a, axis=0)
        # Atoms that fill a cell but for one bond are a crystal, even if pbc was never set.
        open_axes = ~atoms.pbc & ~(inside & (gap_a > 0.5) & (gap_a < _BOND_A))
        frame[open_axes & inside & (gap_a >= _BOND_A)] = cell[
            open_axes & inside & (gap_a >= _BOND_A)
        ]
        cell[open_axes] = 0
    return Structure(
        np.array(numbers, int),
        atoms.positions[index],
        cell,
        np.array(occupancy, float),
        np.array(rms_a, float)[index],
        name,
        frame,
    )
