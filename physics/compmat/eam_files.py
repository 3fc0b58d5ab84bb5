"""Embedded-atom potentials in the setfl format of LAMMPS's pair style eam/alloy."""

import io
import re
from typing import Any

import ase
import numpy as np
from ase.calculators.eam import EAM
from ase.data import atomic_masses, atomic_numbers
from scipy.interpolate import CubicSpline

from probegym.kernels.compmat.potentials import SecondMomentEam, Splines, TabulatedEam
from probegym.physics.checks import numbers
from probegym.physics.compmat.lammps_outputs import file_lines
from probegym.physics.compmat.precision import precise
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.reading import check_ending, refusing

_POINTS = 1000


def read_eam_alloy(text: str, atoms: ase.Atoms) -> TabulatedEam:
    """The potential in an eam/alloy file's text, for these atoms' elements, as cubic splines."""
    lines = file_lines(text)
    if (units := re.search(r"UNITS:\s+(?!metal)(\w+)", "".join(lines[:1]))) is not None:
        raise InputError(f"The potential is in {units[1]} units, and only metal units are read.")
    words = " ".join(line.partition("#")[0] for line in lines[3:])
    check_ending(text, "The potential")
    with refusing(
        "This is cut short, or is not in the eam/alloy (setfl) format", "Check the file."
    ):
        table: Any = EAM(potential=io.StringIO("\n" * 3 + words), form="alloy")
    count, elements = table.Nelements, list(table.elements)
    expected = 6 + count * (5 + table.nrho + table.nr) + count * (count + 1) // 2 * table.nr
    if len(words.split()) != expected:
        raise InputError("This file holds more tables than eam/alloy does. Is it eam/fs or adp?")
    for symbol in set(atoms.symbols) - set(elements):
        raise unknown_name("element", symbol, elements)
    first, second = np.indices((count, count)).reshape(2, -1)
    pairs = table.rphi_data[np.minimum(first, second), np.maximum(first, second)]
    return TabulatedEam(
        _splines(table.embedded_data, table.drho),
        _splines(table.density_data, table.dr),
        _splines(pairs, table.dr),
        np.array([elements.index(own) for own in atoms.symbols]),  # type: ignore[arg-type]
        table.cutoff,
    )


@precise
def eam_alloy_text(potential: SecondMomentEam, element: str) -> str:
    """An eam/alloy file for one element. It gives no lattice constant away."""
    distances = np.linspace(0, potential.cutoff_a, _POINTS)
    pair, density = (np.asarray(own) for own in potential.terms(distances))  # type: ignore[arg-type]
    densities = np.linspace(0, 60 * potential.hopping_ev**2, _POINTS)
    number = atomic_numbers[element]

    def rows(values: np.ndarray) -> str:
        return ("%.11e %.11e %.11e %.11e %.11e\n" * (_POINTS // 5)) % tuple(values)

    return (
        f"A model metal, not fitted to real {element}. UNITS: metal\n"
        f"Second-moment embedded atoms\nWritten by probegym\n1 {element}\n"
        f"{_POINTS} {densities[1]:.15e} {_POINTS} {distances[1]:.15e} {potential.cutoff_a:.10f}\n"
        f"{number} {atomic_masses[number]:.4f} 0.0 fcc\n"
        + "".join(map(rows, (-np.sqrt(densities), density, pair * distances)))
    )


def _splines(tables: np.ndarray, step: float) -> Splines:
    pieces = CubicSpline(step * np.arange(tables.shape[1]), numbers("The tables", tables).T).c
    return Splines(np.ascontiguousarray(pieces.T), np.asarray(step))  # type: ignore[arg-type]
