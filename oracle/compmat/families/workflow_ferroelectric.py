"""From a double well and Berry phases to the polarisation and coercive field at a temperature."""

import numpy as np

from probegym.oracle.compmat.families import berry_phase, landau_devonshire
from probegym.oracle.compmat.job_files import json_text
from probegym.oracle.compmat.problem import Problem, numeric_problem
from probegym.oracle.compmat.rules import Scalar
from probegym.physics.compmat.ferroelectrics import (
    fitted_well,
    in_si,
    joules_m3,
    polarisation_change,
)

_STATEMENT = f"""\
# A ferroelectric from its double well

A crystal is made of parallel Rice-Mele chains, one in each area `area_a2` (Å²). Find its
polarisation and coercive field from `chain.json`.

{berry_phase.CHAIN} Δ is `stagger_ev`.

Each row of `well` is [u in Å, the total energy of one cell in eV] at 0 K. The energies are
synthetic, and even in u. P(u) is the crystal's polarisation, of ions and electrons together,
measured continuously from u = 0. The energy per volume, measured from u = 0, is a(0)P²/2 + bP⁴/4 +
cP⁶/6. At a temperature T and in a field E the free energy density is F = a(T)P²/2 + bP⁴/4 + cP⁶/6 −
EP, where a(T) is linear in T and vanishes at `t0_k`.

Write `answer.json` with these fields, each within 1%:

{landau_devonshire.FIELDS}
"""

_METHOD = f"""\
1. {berry_phase.METHOD} Divide by the area.
2. Fit a(0), b and c to the energies per volume by least squares. Then a = a(0)(1 − T/T0).
3. {landau_devonshire.METHOD}
"""


def draw(rng: np.random.Generator) -> Problem | None:
    chain, t0 = berry_phase.draw_chain(rng), round(rng.uniform(300, 800), 1)
    hopping, stagger = chain["hopping_ev"], rng.uniform(0.3, 0.8) * rng.choice([-1, 1])
    chain |= {
        "stagger_ev": round(stagger * hopping, 3),
        "area_a2": round(rng.uniform(8, 16), 2),
        "t0_k": t0,
        "temperature_k": round(t0 * rng.uniform(0.3, 0.8), 1),
    }
    shifts = (np.linspace(0, rng.uniform(0.3, 0.8), 11) * hopping / chain["coupling_ev_a"]).round(4)
    path = np.column_stack([shifts, 0 * shifts + chain["stagger_ev"]])
    change = polarisation_change(chain, path)
    if (np.diff(abs(change)) < 0.002).any():
        return None
    polarisation = in_si(chain, change)
    least, quartic = polarisation[-1] * rng.uniform(0.7, 0.85), rng.uniform(-1.5, 0.7)
    x, depth = (polarisation / least) ** 2, 10 ** rng.uniform(8.3, 9) * least**2 / joules_m3(chain)
    energies = depth * (-x / 2 + quartic * x**2 / 4 + (1 - quartic) * x**3 / 6) - rng.uniform(5, 15)
    chain["well"] = np.column_stack([shifts, energies.round(10)]).tolist()
    rules = [Scalar(field=name, truth=own) for name, own in fitted_well(chain, change).items()]
    unclosed = polarisation_change(chain, path, berry_phase.open_phases(chain, path))
    mistakes = {
        "no closing link": fitted_well(chain, unclosed),
        "ions alone": fitted_well(chain, polarisation_change(chain, path, 0 * shifts)),
        "temperature ignored": fitted_well(chain | {"temperature_k": 0.0}, change),
    }
    finite = {name: own for name, own in mistakes.items() if np.isfinite([*own.values()]).all()}
    return numeric_problem(_STATEMENT, _METHOD, {"chain.json": json_text(chain)}, rules, finite)
