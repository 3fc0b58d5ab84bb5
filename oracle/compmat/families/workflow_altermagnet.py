"""From the substitutions of an antiferromagnet to the spin splitting of each space group."""

import numpy as np

from probegym.oracle.compmat.families import substitutions
from probegym.oracle.compmat.job_files import json_text
from probegym.oracle.compmat.problem import Problem, numeric_problem
from probegym.oracle.compmat.rules import Curve
from probegym.physics.compmat.altermagnets import group_splittings
from probegym.physics.compmat.decks.write import poscar_text
from probegym.physics.compmat.substitutions import host_classes

_STATEMENT = f"""\
# Spin splitting of a substituted antiferromagnet

Find which space groups the substitution in `model.json` produces in a NiAs-type antiferromagnet,
and how strongly the bands of each are split by spin.

{substitutions.TASK}

The tight-binding model has one orbital on each atom. `spins` gives s = ±1 for each Mn atom and 0
for each anion, in the order of `POSCAR`. For electrons of spin σ = ±1 (up, down), the on-site
energy is −σsΔ on Mn, with Δ `exchange_ev`, `anion_level_ev` on the host anion and `dopant_level_ev`
on the dopant. The only hoppings join a Mn atom and an anion closer than `cutoff_a` (Å), periodic
images included. They are −`hopping_ev` for the host and −`dopant_hopping_ev` for the dopant.

A configuration's splitting is the root mean square of E_up − E_down, with each spin's bands in
rising order, over all bands and the 27 wavevectors (i, j, l)/3, for i, j and l from 0 to 2, in
units of the supercell's reciprocal vectors.

Write `answer.json` with these fields:

{substitutions.FIELD}
- `splittings_mev`: for each of those groups, in rising order of their numbers, the largest
  splitting among its configurations, in meV, within 1% or 0.05 meV.
"""

_METHOD = f"""\
1. {substitutions.METHOD}
2. Equivalent configurations have the same splitting, but those of one space group need not. For one
   of each class, build the Bloch Hamiltonian of each spin and diagonalise it at all 27 points.
"""


def draw(rng: np.random.Generator) -> Problem | None:
    atoms, (a, c) = substitutions.draw_supercell(rng, "NiAs", int(rng.choice([5, 6])))
    spins = (atoms.symbols == "Mn") * np.cos(2 * np.pi * atoms.positions[:, 2] / c).round()
    hopping, level = rng.uniform(0.5, 1.2), rng.uniform(-3, -1)
    given = {
        "host": "Te",
        "dopant": "Se",
        "count": int(rng.integers(2, 4)),
        "spins": spins.astype(int),
        "cutoff_a": round(1.04 * np.hypot(a / 3**0.5, c / 4), 2),
        "exchange_ev": round(rng.uniform(1, 3) * hopping, 3),
        "hopping_ev": round(hopping, 3),
        "dopant_hopping_ev": round(hopping * rng.uniform(0.6, 0.9), 3),
        "anion_level_ev": round(level, 3),
        "dopant_level_ev": round(level - rng.uniform(0.3, 1), 3),
    }
    classes = host_classes(atoms, given)
    if len(classes) > 14 or len({own.space_group for own in classes}) < 2:
        return None
    splittings = group_splittings(atoms, given, classes, 3)
    if max(splittings) < 2:
        return None
    rule, mistakes = substitutions.count_grading(classes)
    mistakes["zone centre only"] = {"splittings_mev": group_splittings(atoms, given, classes, 1)}
    rules = [rule, Curve(field="splittings_mev", truth=splittings, atol=0.05)]
    files = {"POSCAR": poscar_text(atoms), "model.json": json_text(given)}
    return numeric_problem(_STATEMENT, _METHOD, files, rules, mistakes)
