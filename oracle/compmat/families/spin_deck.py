"""A TB2J command for VASP's Wannier functions, and a VAMPIRE deck for a Heisenberg model."""

import itertools
from typing import Any

import numpy as np
from scipy.constants import Boltzmann, elementary_charge

from probegym.oracle.compmat.decks import DeckSettings, VampireModel
from probegym.oracle.compmat.decks.runs import deck_answer
from probegym.oracle.compmat.job_files import job_file
from probegym.oracle.compmat.problem import Problem
from probegym.physics.compmat.decks.recipes import SCAN_KEYWORDS, tb2j_command, vampire_files

_STATEMENT = """# Prepare TB2J and VAMPIRE inputs for a magnet

`job.json` describes two steps on the way to a magnet's ordering temperature. Neither code is
installed.

**Exchange constants.** VASP 6 ran with `ISPIN = 2` and `LWANNIER90 = .TRUE.`, and Wannier90 then
ran on each spin channel under the seed name that VASP gave it. Write a shell script with one call
of TB2J's `wann2J.py` for these collinear functions, using the values under `tb2j`. It will be run
in the folder that holds them and the structure file. It is graded by reading, so give the options
as plain values or variables, and not as the output of other commands.

**Monte Carlo.** Write a VAMPIRE deck (`input`, a material file and a unit-cell file) for

    H = -2 Σ J S_i·S_j

where the sum takes each bond once, and S_i is a classical vector of length `spin`, with g = 2. A
bond in `bonds` joins the sublattice `from` to the sublattice `to` (counted from 0) in the cell that
lies `cell` lattice vectors away, and is listed once. The cell is orthorhombic, with edges `cell_a`
in Å.

- Each sublattice is a material of its own, and all must be built. There is no anisotropy, field,
  constraint or rescaling of temperature.
- Lengths must be right to 0.1%, and moments and exchange to 1%.
- Run the `curie-temperature` program with the Monte Carlo integrator, on a fully periodic block
  at least `cells` cells long on each axis. Use the temperatures under `monte_carlo` and at least
  its steps. Output `temperature` and `material-mean-magnetisation-length`.

Name the script and the deck's folder in `answer.json`:

    {"runs": {"tb2j": "relative/path/to/script.sh", "vampire": "relative/path/to/folder"}}
"""
_METHOD = """VASP 6 names the channels `wannier90.1` and `wannier90.2`, which are not TB2J's
defaults: pass them as `--prefix_up` and `--prefix_down`.

VAMPIRE's energy is -Σ J' s_i·s_j over pairs of unit vectors, so J' = 2 J S_i S_j, in joules. The
unit-cell file lists each bond from both ends. It counts materials from 0, and an atom of material m
is built only if some material has `unit-cell-category = m + 1`. A moment is 2S, written with
`!muB`.
"""
_SITES = [
    [(0, 0, 0), (0.5, 0.5, 0.5)],
    [(0, 0, 0), (0.5, 0.5, 0)],
    [(0.5, 0.5, 0), (0.5, 0, 0.5), (0, 0.5, 0.5)],
    [(0, 0, 0), (0.5, 0.5, 0), (0.5, 0, 0.5), (0, 0.5, 0.5)],
]
_SPINS = {"Cr": 1.5, "Mn": 2.5, "Fe": 2.0, "Co": 1.5, "Ni": 1.0}
_MEV_J = 1e-3 * elementary_charge


def _bonds(rng: np.random.Generator, sites: np.ndarray, cell_a: np.ndarray) -> list[dict[str, Any]]:
    """Each pair of sublattices is joined at its shortest distance, with a J of its own."""
    bonds = []
    cells = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
    for i, j in itertools.combinations_with_replacement(range(len(sites)), 2):
        own = cells[14:] if i == j else cells
        lengths = np.linalg.norm((sites[j] + own - sites[i]) * cell_a, axis=1)
        j_mev = round(rng.choice([-1, 1]) * rng.uniform(0.5, 3 if i == j else 10), 2)
        nearest = own[lengths < lengths.min() + 1e-6].tolist()
        bonds += [{"from": i, "to": j, "cell": cell, "j_mev": j_mev} for cell in nearest]
    return bonds


def _settings(job: dict[str, Any]) -> list[DeckSettings]:
    own, scan = job["tb2j"], job["monte_carlo"]
    prefixes = {"prefix_up": "wannier90.1", "prefix_down": "wannier90.2"}
    command = prefixes | {
        **{"posfile": own["structure_file"], "efermi": own["fermi_energy_ev"], "spinor": False},
        **{"kmesh": own["k_mesh"], "elements": own["magnetic_elements"]},
    }
    names = {name: f"{name} as VASP names the spin channel" for name in prefixes}
    sizes = zip("xyz", job["cell_a"], strict=True)
    at_least = {f"dimensions:system-size-{axis}": 0.999 * a * scan["cells"] for axis, a in sizes}
    equals: dict[str, Any] = {
        **{"sim:program": "curie-temperature", "sim:integrator": "monte-carlo"},
        **{"sim:applied-field-strength": 0.0, "anisotropy": False, "output:temperature": True},
        **{f"create:periodic-boundaries-{axis}": True for axis in "xyz"},
        **{"material[*]:minimum-height": 0.0, "material[*]:maximum-height": 1.0},
        **{"material[*]:density": 1.0, "material[*]:non-magnetic": False},
        **{"output:material-mean-magnetisation-length": True, "shape": "full"},
        "extra_physics": "none",
    }
    for key, word in SCAN_KEYWORDS.items():
        (at_least if key.endswith("steps") else equals)[f"sim:{word}"] = scan[key]
    return [
        DeckSettings(code="tb2j", run="tb2j", equals=command, names=names, usage=list(prefixes)),
        DeckSettings(code="vampire", run="vampire", equals=equals, at_least=at_least),
    ]


def draw(rng: np.random.Generator) -> Problem:
    sites = rng.permutation(np.array(_SITES[rng.integers(len(_SITES))], float))
    cell_a = rng.uniform(3.8, 4.6, 3).round(3)
    elements = rng.choice(rng.choice(list(_SPINS), 2), len(sites)).tolist()
    spins, bonds = [_SPINS[element] for element in elements], _bonds(rng, sites, cell_a)
    joules = [2 * own["j_mev"] * _MEV_J * spins[own["from"]] * spins[own["to"]] for own in bonds]
    mean_field_k = 2 * np.abs(joules).sum() / len(sites) / (3 * Boltzmann)
    step_k = 5 * int(np.ceil(mean_field_k / 250))
    job: dict[str, Any] = {
        "tb2j": {
            "structure_file": str(rng.choice(["POSCAR", "CONTCAR"])),
            "fermi_energy_ev": round(rng.uniform(3, 9), 4),
            "k_mesh": rng.choice([5, 7, 9], 3).tolist(),
            "magnetic_elements": sorted(set(elements)),
        },
        "cell_a": cell_a.tolist(),
        "sublattices": [
            {"element": element, "fractional": site.tolist(), "spin": _SPINS[element]}
            for element, site in zip(elements, sites, strict=True)
        ],
        "bonds": bonds,
        "monte_carlo": {
            **{"cells": int(rng.integers(8, 17)), "lowest_k": step_k, "highest_k": 50 * step_k},
            **{"step_k": step_k, "equilibration_steps": 1000 * int(rng.integers(2, 11))},
            "averaging_steps": 5000 * int(rng.integers(2, 9)),
        },
    }
    rows = [(b["from"], b["to"], *b["cell"], j) for b, j in zip(bonds, joules, strict=True)]
    model = VampireModel(
        run="vampire",
        cell_a=job["cell_a"],
        sites=sites.tolist(),
        moments_bohr=2 * np.array(spins),
        bonds=rows,
    )
    files = {"tb2j.sh": tb2j_command(job), **vampire_files(job)}
    lines = files["vampire/model.mat"].splitlines(keepends=True)
    wrong = {
        "prefixes .up and .dn": {"tb2j.sh": tb2j_command(job, ("wannier90.up", "wannier90.dn"))},
        "no unit-cell-category": {
            "vampire/model.mat": "".join(line for line in lines if "category" not in line)
        },
        "J in meV": vampire_files(job, 2),
        "factor 2 lost": vampire_files(job, _MEV_J),
    }
    runs = {"tb2j": "tb2j.sh", "vampire": "vampire"}
    mistakes = {name: deck_answer(runs, files | own) for name, own in wrong.items()}
    rules = [*_settings(job), model]
    return Problem(_STATEMENT, _METHOD, job_file(job), rules, deck_answer(runs, files), mistakes)
