"""The space groups of every way to substitute a few atoms of a supercell."""

from typing import Any

import ase
import numpy as np
from ase.build import bulk, make_supercell
from ase.geometry import minkowski_reduce

from probegym.oracle.compmat.job_files import json_text
from probegym.oracle.compmat.problem import Problem, numeric_problem
from probegym.oracle.compmat.rules import Counts
from probegym.physics.compmat.decks.vasp import read_poscar
from probegym.physics.compmat.decks.write import poscar_text
from probegym.physics.compmat.substitutions import Substitution, group_counts, host_classes

TASK = """\
`POSCAR` is a periodic supercell. A configuration replaces `count` of its atoms of the element
`host` by the element `dopant`; each choice of atoms is one configuration, even if it is equivalent
to another. Atoms stay in place. A configuration's space group is that of the infinite crystal, with
spins ignored, at a tolerance of 0.001 Å."""

FIELD = """\
- `counts`: an object that gives, exactly, the number of configurations of each space group, with
  the group's international number as the key, such as {"1": 3, "229": 7}."""

METHOD = """\
List every choice of atoms, find the space group of each with spglib, and tally them. If you reduce
the choices by symmetry first, weight each class by its number of members."""

_STATEMENT = f"""\
# Space groups of a substituted supercell

Count the configurations of the substitution in `substitution.json` by space group.

{TASK}

Write `answer.json` with this field:

{FIELD}
"""

_HOSTS = {"NiAs": ("Mn", "Te"), "rocksalt": ("Mn", "O"), "wurtzite": ("Zn", "S")}
_DOPANTS = {"Mn": "Cr", "Zn": "Cd", "Te": "Se", "O": "S", "S": "Se"}


def draw(rng: np.random.Generator) -> Problem | None:
    kind, sites, count = str(rng.choice(list(_HOSTS))), int(rng.integers(8, 33)), rng.integers(2, 4)
    atoms = draw_supercell(rng, kind, sites if kind == "rocksalt" else sites // 2)[0]
    host = str(rng.choice(_HOSTS[kind]))
    given = {"host": host, "dopant": _DOPANTS[host], "count": int(count)}
    classes = host_classes(atoms, given)
    if len(group_counts(classes)) < 3:
        return None
    rule, mistakes = count_grading(classes)
    files = {"POSCAR": poscar_text(atoms), "substitution.json": json_text(given)}
    return numeric_problem(_STATEMENT, METHOD, files, [rule], mistakes)


def count_grading(classes: list[Substitution]) -> tuple[Counts, dict[str, dict[str, Any]]]:
    once = group_counts(own._replace(multiplicity=1) for own in classes)
    rule = Counts(field="counts", truth=group_counts(classes))
    return rule, {"counting classes": {"counts": once}}


def draw_supercell(rng: np.random.Generator, kind: str, cells: int) -> tuple[ase.Atoms, Any]:
    """Of so many primitive cells, in a random Hermite normal form; as it is staged, and (a, c)."""
    a, formula = round(rng.uniform(3.8, 4.5), 3), "".join(_HOSTS[kind])
    c = round(a * rng.uniform(1.56, 1.68), 3)
    if kind == "NiAs":
        places = [[0, 0, 0], [0, 0, 1 / 2], [1 / 3, 2 / 3, 1 / 4], [2 / 3, 1 / 3, 3 / 4]]
        cell = [a, a, c, 90, 90, 120]
        unit = ase.Atoms("Mn2Te2", scaled_positions=places, cell=cell, pbc=True)
    else:
        unit = bulk(formula, kind, a, c=c, u=0.38) if kind == "wurtzite" else bulk(formula, kind, a)
    sides = range(1, cells + 1)
    shapes = [(i, j, cells // (i * j)) for i in sides for j in sides if not cells % (i * j)]
    diagonal = np.array(shapes[rng.integers(len(shapes))])
    shear = np.tril(rng.integers(0, diagonal, (3, 3)), -1) * (rng.random((3, 1)) < 0.6)
    matrix = np.diag(diagonal) + shear
    matrix = minkowski_reduce(matrix @ unit.cell.array)[1] @ matrix
    atoms = make_supercell(unit, matrix, order="atom-major")
    return read_poscar(poscar_text(atoms[np.argsort(-atoms.numbers, stable=True)])), (a, c)
