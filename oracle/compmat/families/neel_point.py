"""The Néel temperature of a cubic J1–J2 antiferromagnet."""

import numpy as np

from probegym.oracle.compmat.job_files import json_text
from probegym.oracle.compmat.magnet_runs import BINDER, HAMILTONIAN, NEEL, draw_antiferromagnet
from probegym.oracle.compmat.problem import Problem, numeric_problem
from probegym.oracle.compmat.rules import Scalar
from probegym.physics.compmat.magnets import neel_magnet
from probegym.physics.compmat.monte_carlo import mean_field_temperature
from probegym.physics.compmat.neel_table import neel_temperature_k

_STATEMENT = f"""\
# Néel temperature of a Heisenberg antiferromagnet

Find the temperature below which the magnet in `magnet.json` orders.

{HAMILTONIAN}

Its `lattice` is simple cubic (`sc`) or body-centred cubic (`bcc`), with a spin of length `spin` (S)
on every site. `exchange_mev` has J for the nearest and the second-nearest neighbours.

{NEEL}

Write `answer.json` with the field `neel_temperature_k`, in kelvin, within 3%.
"""


def draw(rng: np.random.Generator) -> Problem | None:
    lattice, j1, j2, spin = draw_antiferromagnet(rng)
    text = json_text({"lattice": lattice, "spin": spin, "exchange_mev": [j1, j2]})
    rule, mistakes = neel_grading(lattice, j1, j2, spin)
    return numeric_problem(_STATEMENT, BINDER, {"magnet.json": text}, [rule], mistakes)


def neel_grading(
    lattice: str, j1: float, j2: float, spin: float
) -> tuple[Scalar, dict[str, dict[str, float]]]:
    """The total moment never orders, so whoever watches it finds no transition above 0 K."""
    truth = neel_temperature_k(lattice, j1, j2, spin)
    wrong = {
        "mean field": mean_field_temperature(*neel_magnet(lattice, [j1, j2], spin)),
        "total moment as order": 0.0,
        "factor 2": truth / 2,
    }
    mistakes = {name: {"neel_temperature_k": value} for name, value in wrong.items()}
    return Scalar(field="neel_temperature_k", truth=truth, rtol=0.03), mistakes
