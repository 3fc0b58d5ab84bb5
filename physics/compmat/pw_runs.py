"""Total-energy runs of pw.x on cubic crystals: their decks, their outputs, and a stored pool."""

import functools
import json
import lzma
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ase.build import bulk
from scipy.constants import physical_constants

from probegym.physics.compmat.decks.write import pw_text
from probegym.physics.compmat.equation_of_state import EquationOfState, fit_equation_of_state
from probegym.physics.errors import InputError

BOHR_A: float = physical_constants["Bohr radius"][0] * 1e10
RYDBERG_EV: float = physical_constants["Rydberg constant times hc in eV"][0]
POOL = Path(__file__).parent / "data/pw_pool.json.xz"
POOL_VERSION = 1
PRIMITIVE_CELLS = {"fcc": 4, "bcc": 2, "diamond": 4, "zincblende": 4}
"""How many fill the conventional cubic cell."""


class PwRun(NamedTuple):
    """The last energy that a run printed, and whether it met its own threshold."""

    volume_a3: float
    energy_ry: float
    converged: bool


def read_pw_run(text: str) -> PwRun:
    """pw.x claims convergence whenever scf_must_converge is off, so the accuracy decides."""

    def last(words: str) -> float:
        found = re.findall(rf"{words} +[=<] *(-?\d+\.\d*(?:E[-+]?\d+)?)\s", text)
        if not found:
            raise InputError(f"This output of pw.x has no {words}. Check that it is whole.")
        return float(found[-1])

    converged = last("estimated scf accuracy") <= last("convergence threshold")
    # An output that is cut short may end with an energy whose accuracy is still to come.
    converged &= not re.search(r"total energy +=", text.rpartition("estimated scf accuracy")[2])
    return PwRun(last("unit-cell volume") * BOHR_A**3, last("total energy"), converged)


def scan_deck(settings: Mapping[str, Any], a_a: float, **electrons: Any) -> str:
    """The primitive cell of one of the pool's `settings`, at a cubic lattice constant in Å."""
    system = {"ecutwfc": settings["ecutwfc_ry"]}
    if smearing := settings["smearing"]:
        system |= {"occupations": "smearing", "smearing": smearing}
        system |= {"degauss": settings["degauss_ry"]}
    namelists = {
        "control": {"outdir": "/tmp", "disk_io": "none", "tstress": True},
        "system": system,
        "electrons": {"conv_thr": settings["conv_thr_ry"], **electrons},
    }
    atoms = bulk(settings["formula"], settings["structure"], a=a_a)
    return pw_text(atoms, namelists, settings["pseudopotentials"], settings["k_mesh"], (1, 1, 1))


@functools.cache
def pool() -> list[dict[str, Any]]:
    """Series, each with its `settings`, rising `a_a`, an output for each, and `unconverged` ones.

    Those are pairs of an index into `a_a` and an output.
    """
    stored = json.loads(lzma.decompress(POOL.read_bytes()))
    assert stored["version"] == POOL_VERSION
    return list(stored["series"])


def fit_runs(runs: Sequence[PwRun], unit_ev: float = RYDBERG_EV) -> EquationOfState:
    volumes, energies = zip(
        *((run.volume_a3, run.energy_ry * unit_ev) for run in runs), strict=True
    )
    return fit_equation_of_state(volumes, energies)


def lattice_constant_a(volume_a3: float, structure: str) -> float:
    """The edge of the conventional cubic cell, from the volume of the primitive one."""
    return float((volume_a3 * PRIMITIVE_CELLS[structure]) ** (1 / 3))
