"""Exchange constants from the energies of collinear orders."""

import ase
import numpy as np
from ase.build import bulk

from probegym.oracle.compmat.job_files import json_text
from probegym.oracle.compmat.magnet_runs import FIT, HAMILTONIAN, RUNS, draw_runs, draw_spin
from probegym.oracle.compmat.problem import Problem, numeric_problem
from probegym.oracle.compmat.rules import Curve, Label

_STATEMENT = f"""\
# Exchange constants from total energies

Find the exchange constants of a magnet from the energies of several collinear orders, and use them
to choose its ground state.

{HAMILTONIAN}

{RUNS} Only the first `shells` of the J_n are not zero.

`candidates.json` gives the σ_i of further orders of the same supercell, which were not run.

Write `answer.json` with these fields:

- `exchange_mev`: the list J_1, J_2, ... in meV, each within 1% or 0.01 meV.
- `rejected_run`: the name of the one run that the model does not describe.
- `ground_state`: the name of the candidate with the lowest energy in the model.
"""


def draw(rng: np.random.Generator) -> Problem | None:
    shells = int(rng.integers(2, 5))
    exchange = rng.uniform(0.3, 10, shells) * rng.choice([-1, 1], shells)
    runs = draw_runs(rng, _supercell(rng), exchange, draw_spin(rng), shells=shells)
    if runs is None:
        return None
    energies = runs.spare_derivatives @ runs.exchange_mev
    if np.diff(np.sort(energies))[0] < 0.05 * np.ptp(energies) + 1:
        return None
    names = [f"order_{letter}" for letter in "abcdef"]
    candidates = json_text(dict(zip(names, runs.spare_signs, strict=True)))
    rules = [
        Curve(field="exchange_mev", truth=runs.exchange_mev.tolist(), atol=0.01),
        Label(field="rejected_run", truth=runs.rejected),
        Label(field="ground_state", truth=names[energies.argmin()]),
    ]
    lowest = names[(runs.spare_derivatives @ runs.with_bad_run_mev).argmin()]
    mistakes = {
        "double counting": {"exchange_mev": runs.exchange_mev / 2},
        "bad run kept": {"exchange_mev": runs.with_bad_run_mev, "ground_state": lowest},
    }
    files = runs.files | {"candidates.json": candidates}
    return numeric_problem(_STATEMENT, FIT, files, rules, mistakes)


def _supercell(rng: np.random.Generator) -> ase.Atoms:
    """The axial ratios keep the shells at least 1% apart."""
    element, a = str(rng.choice(["Cr", "Mn", "Fe", "Co", "Ni"])), round(rng.uniform(3, 4.5), 3)
    kind, c = rng.integers(5), round(a * rng.uniform(1.1, 1.3), 3)
    if kind < 2:
        atoms = ase.Atoms(element, cell=[a, a, c, 90, 90, (90, 120)[kind]], pbc=True)
        return ase.Atoms(atoms.repeat((4, 4, 2)))
    lattice, repeats = (("sc", (4, 4, 2)), ("bcc", (4, 2, 2)), ("fcc", (2, 2, 2)))[kind - 2]
    return ase.Atoms(bulk(element, lattice, a, cubic=True).repeat(repeats))
