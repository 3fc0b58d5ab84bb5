"""Curie point, polarisation and coercive field of a Landau-Devonshire ferroelectric."""

from typing import Any

import numpy as np

from probegym.oracle.compmat.job_files import json_text
from probegym.oracle.compmat.problem import Problem, numeric_problem
from probegym.oracle.compmat.rules import Scalar
from probegym.physics.compmat.ferroelectrics import landau_devonshire, polar_fields

FIELDS = """\
- `polarisation_c_m2`: the size of the spontaneous polarisation at `temperature_k`, in C/m².
- `coercive_field_v_m`: the size of the opposing field at which that state stops being a local
  minimum of F, at `temperature_k`, in V/m."""

METHOD = """\
At zero field the polar minimum has P² = (√(b² − 4ac) − b)/2c. The coercive field is
|aP + bP³ + cP⁵| at the outer root of a + 3bP² + 5cP⁴ = 0."""

_STATEMENT = f"""\
# A ferroelectric in Landau-Devonshire theory

One domain of a ferroelectric has the free energy density F = aP²/2 + bP⁴/4 + cP⁶/6 − EP, with
a = a0 (T − T0). `landau.json` gives `a0`, `t0_k`, `b`, `c` and `temperature_k`, in SI units.

Write `answer.json` with these fields, each within 1%:

- `curie_temperature_k`: the temperature above which P = 0 is the equilibrium state at zero field.
{FIELDS}
"""

_CURIE = """
With b > 0 the transition is continuous, at T0. With b < 0 it is of first order, where the polar
minimum has F = 0: at T0 + 3b²/(16 a0 c)."""


def draw(rng: np.random.Generator) -> Problem | None:
    t0, polarisation = round(rng.uniform(300, 800), 1), rng.uniform(0.1, 0.8)
    temperature, a0 = round(t0 * rng.uniform(0.3, 0.9), 1), 10 ** rng.uniform(5.3, 6.2)
    quartic = rng.uniform(-2.5, -0.7) if rng.random() < 0.6 else rng.uniform(0.2, 0.8)
    depth = a0 * (t0 - temperature)
    a0, b, c = (
        float(f"{own:.4g}")
        for own in (a0, depth * quartic / polarisation**2, depth * (1 - quartic) / polarisation**4)
    )
    found = landau_devonshire(a0, t0, b, c, temperature)
    fields = {"curie_temperature_k": found.curie_k, **polar_fields(found)}
    mistakes: dict[str, Any] = {"T_c taken as T0": {"curie_temperature_k": t0}}
    if b > 0:
        mistakes = {
            "sixth order dropped": polar_fields(landau_devonshire(a0, t0, b, 1.0, temperature))
        }
    given = {"a0": a0, "t0_k": t0, "b": b, "c": c, "temperature_k": temperature}
    rules = [Scalar(field=name, truth=value) for name, value in fields.items()]
    files = {"landau.json": json_text(given)}
    return numeric_problem(_STATEMENT, METHOD + _CURIE, files, rules, mistakes)
