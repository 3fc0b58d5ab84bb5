"""Néel temperatures of the cubic J1–J2 antiferromagnets, from stored Monte Carlo runs."""

import functools
import json
from pathlib import Path
from typing import Any

from numpy.polynomial import Polynomial

from probegym.physics.compmat.monte_carlo import MEV_PER_K
from probegym.physics.reading import check_version

PATH, VERSION = Path(__file__).with_name("data") / "neel_table.json", 1


def read_rows() -> list[dict[str, Any]]:
    table = json.loads(PATH.read_text(encoding="utf-8"))
    check_version(PATH.name, table["version"], VERSION)
    return list(table["rows"])


@functools.cache
def reduced_temperature(lattice: str) -> Polynomial:
    """kT_N/(2|J1|S²) against J2/J1: the weighted cubic through the stored runs."""
    rows = [row for row in read_rows() if row["lattice"] == lattice]
    ratios, values, errors = ([row[key] for row in rows] for key in ("ratio", "value", "error"))
    return Polynomial.fit(ratios, values, 3, w=[1 / own for own in errors])


def neel_temperature_k(lattice: str, j1_mev: float, j2_mev: float, spin: float) -> float:
    """For J1 < 0 and J2/J1 from −0.3 to 0.1."""
    reduced = float(reduced_temperature(lattice)(j2_mev / j1_mev))
    return float(reduced * 2 * abs(j1_mev) * spin**2 / MEV_PER_K)
