"""Readers of LAMMPS's text dumps and logs."""

import io
import re
from collections.abc import Sequence
from typing import NamedTuple

import ase
import numpy as np
from ase.calculators.singlepoint import SinglePointCalculator
from ase.data import atomic_numbers
from ase.io.lammpsrun import read_lammps_dump_text

from probegym.physics.errors import InputError, unknown_name
from probegym.physics.reading import refusing

_SET_UP = re.compile(r"^(?:Per MPI rank memory|Memory usage per).*\n", re.M)


class LammpsRun(NamedTuple):
    """One `run` or `minimize`: its thermodynamic columns as printed, and its last atom count."""

    thermo: dict[str, np.ndarray]
    atoms: int


def read_lammps_dump(text: str, elements: Sequence[str] = ()) -> list[ase.Atoms]:
    """Every frame of a dump in metal units, with its atoms in the order of their ids.

    Forces are in `get_forces()`, types in `arrays["type"]` and the step in `info["timestep"]`.
    `elements` names the types 1, 2, ...; without it or an `element` column, every atom is an X.
    """
    text, ended = _tidied(text), text[-1:].isspace()
    counts = re.findall(r"^ITEM: NUMBER OF ATOMS\n(\d+)$", text, re.M)
    columns = re.findall(r"^ITEM: ATOMS(.*)\n((?:(?!ITEM:).+\n)*)", text, re.M)
    if not counts or [int(own) for own in counts] != [rows.count("\n") for _, rows in columns]:
        raise InputError("This is no LAMMPS text dump, or a frame lacks atoms. Is it cut short?")
    if not ended:
        raise InputError("The dump may be cut short in its last number. If not, end the line.")
    if any("id" not in names.split() for names, _ in columns):
        raise InputError("The dump has no id column, so its rows cannot be told apart. Add one.")
    if (units := re.search(r"^ITEM: UNITS\n(?!metal)(\w+)", text, re.M)) is not None:
        raise InputError(f"The dump is in {units[1]} units, and only metal units are read.")
    for symbol in set(elements) - set(atomic_numbers):
        raise unknown_name("element", symbol, atomic_numbers)
    # ASE would guess an element from a mass, and keep that element's mass instead.
    text = re.sub(r"^(ITEM: ATOMS.*) mass\b", r"\1 v_mass", text, flags=re.M)
    with refusing("The dump cannot be read", "Check that it is whole."):
        frames = read_lammps_dump_text(io.StringIO(text), index=slice(None))
        for frame, (names, _) in zip(frames, columns, strict=True):
            _amend(frame, set(names.split()), elements)
    return list(frames)


def read_lammps_log(text: str) -> list[LammpsRun]:
    """Every run of a log, for the thermo styles `one` and `custom`. Warnings are passed over."""
    text = _tidied(text)
    if (error := re.search(r"^ERROR.*", text, re.M)) is not None:
        raise InputError(f"LAMMPS stopped with {error[0]:.200}")
    runs: list[LammpsRun] = []
    names: list[str] = []
    parts = re.split(r"^Loop time of .* with (\d+) atoms", text, flags=re.M)
    for block, atoms in zip(parts[::2], [*parts[1::2], None], strict=True):
        *before, table = _SET_UP.split(block)
        lines = [own.split() for own in table.splitlines() if own[:7] != "WARNING"]
        if not before:
            # A run with `pre no` or `every` is not set up, and has the columns of the last one.
            lines = lines[lines.index(names) :] if names and names in lines else []
        if before[1:] or (atoms is None and (before or lines)):
            raise InputError(f"Run {len(runs) + 1} of the log never ended. Is it cut short?")
        if atoms is None:
            break
        names, *others = lines or [[]]
        rows = [row for words in others if len(row := _numbers(words)) == len(names)]
        if not rows or not names:
            raise InputError("The log has no table of numbers. Use thermo_style one or custom.")
        runs.append(LammpsRun(dict(zip(names, np.transpose(rows), strict=True)), int(atoms)))
    if not runs:
        raise InputError("The text holds no run of LAMMPS. Give the whole log.")
    return runs


def _amend(frame: ase.Atoms, columns: set[str], elements: Sequence[str]) -> None:
    """ASE takes a type for an atomic number, and scaled positions from 0, not the box's corner."""
    forces, velocities = frame.calc and frame.get_forces(), frame.get_velocities()
    if elements:
        types = frame.arrays.get("type")
        if types is None or not 0 < types.min() <= types.max() <= len(elements):
            raise InputError("elements needs a type column, and a name for each type from 1 on.")
        frame.symbols[:] = [elements[own - 1] for own in types]
    elif "element" not in columns:
        frame.numbers[:] = 0
    if "mass" in columns:
        frame.set_masses(frame.arrays.pop("v_mass"))
    if frame.has("momenta"):
        frame.set_velocities(velocities)
    if "x" not in columns and ("xs" in columns or "xu" not in columns):
        frame.translate(frame.get_celldisp().ravel())
    frame.calc = frame.calc and SinglePointCalculator(frame, forces=forces)


def _numbers(words: list[str]) -> list[float]:
    try:
        return [float(word) for word in words]
    except ValueError:
        return []


def file_lines(text: str) -> list[str]:
    if not isinstance(text, str):
        raise InputError(f"Give the file's text, as from Path.read_text(); got {text!r:.80}.")
    return text.lstrip("\ufeff").splitlines()


def _tidied(text: str) -> str:
    lines = (line.split() for line in file_lines(text))
    return "".join(" ".join(words) + "\n" for words in lines if words)
