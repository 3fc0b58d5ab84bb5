"""Phonon frequencies from the forces of a real LAMMPS run."""

import functools
import io
import json
import math
from typing import NamedTuple

import ase
import numpy as np
from ase.io.lammpsrun import read_lammps_dump_text

from probegym.kernels.compmat.phonons import ForceConstants
from probegym.oracle.compmat.problem import Problem, numeric_problem
from probegym.oracle.compmat.rules import Multiset
from probegym.physics.compmat import zincblende
from probegym.physics.compmat.atomistic_pool import pool
from probegym.physics.compmat.phonons import phonon_frequencies

FORCES = """\
LAMMPS computed the forces, in eV/Å, in a periodic 2×2×2 cubic supercell of a zincblende crystal
whose conventional lattice constant is a. In each frame one atom is moved from its ideal place.

- `supercell.data`: the ideal supercell, in Å. Types 1 and 2 are the two sublattices.
- `forces.dump`: the frames, as LAMMPS wrote them.
- `displacements.json`: for each frame's `timestep`, the `id` of the moved atom and its
  `displacement_a` in Å.

The harmonic force constants are the central differences of these forces. They reach no further
than second neighbours, and there is no long-range Coulomb term."""
FORCES_METHOD = """\
Match the dump's rows to atoms by their id. For the moved atom i,
Φ_iα,jβ = −[F_jβ(+u) − F_jβ(−u)]/2u, with each atom j at its nearest image;
translations give the other atoms' constants."""

_STATEMENT = f"""\
# Phonons from computed forces

Find the phonon frequencies of a crystal at Γ, X and L.

{FORCES}

`crystal.json` has `masses_amu`, of types 1 and 2, and `q_points`: Cartesian wavevectors in units
of 2π/a.

Write `answer.json` as `{{"frequencies_thz": [[6 numbers], [6 numbers], [6 numbers]]}}`: for each
wavevector, in the file's order, all six frequencies ν = ω/2π in THz, a degenerate one repeated.
Each must be within 1% or 0.05 THz, whichever is larger.
"""
_METHOD = f"""{FORCES_METHOD}
Build the 6×6 matrix D(q) = Σ_R Φ(R) exp(iq·R)/√(mm′) of the two-atom cell. Its eigenvalues are ω²;
1 eV/(Å² amu) is (2π × 15.6333 THz)².
"""


class ForceRun(NamedTuple):
    """`unsorted` is what comes of taking the dump's rows to be in the order of their ids."""

    files: dict[str, str]
    supercell: ase.Atoms
    unit: ase.Atoms
    constants: ForceConstants
    unsorted: ForceConstants


def draw_run(rng: np.random.Generator) -> ForceRun:
    return _run(int(rng.integers(len(pool()["forces"]))))


@functools.cache
def _run(index: int) -> ForceRun:
    stored = pool()["forces"][index]
    dump, frames = stored["dump"], stored["frames"]
    data = zincblende.supercell_text(stored["a_a"])
    supercell = zincblende.read_supercell(data)
    rows = read_lammps_dump_text(io.StringIO(dump), index=slice(None), order=False)
    (unit, right), (_, wrong) = (
        zincblende.fitted_constants(supercell, frames, forces)
        for forces in (zincblende.dumped_forces(dump, frames), [own.get_forces() for own in rows])
    )
    files = {zincblende.DATA: data, zincblende.DUMP: dump, zincblende.FRAMES: json.dumps(frames)}
    return ForceRun(files, supercell, unit, right, wrong)


def draw_masses(rng: np.random.Generator) -> np.ndarray:
    return np.exp(rng.uniform(math.log(12), math.log(120), 2)).round(2)


def draw(rng: np.random.Generator) -> Problem:
    run, masses = draw_run(rng), draw_masses(rng).tolist()
    points = [[0, 0, 0], [1, 0, 0], [0.5, 0.5, 0.5]]
    right, unsorted = (
        phonon_frequencies(own, masses, zincblende.in_reciprocal_cells(points))
        for own in (run.constants, run.unsorted)
    )
    return numeric_problem(
        _STATEMENT,
        _METHOD,
        run.files | {"crystal.json": json.dumps({"masses_amu": masses, "q_points": points})},
        [Multiset(field="frequencies_thz", truth=right.round(5), atol=0.05)],
        {
            "dump not sorted by id": {"frequencies_thz": unsorted},
            "2π lost": {"frequencies_thz": 2 * math.pi * right},
        },
    )
