"""The spin splitting of an altermagnet, and the Hall conductivity of a Chern insulator."""

import numpy as np

from probegym.oracle.compmat.job_files import json_text
from probegym.oracle.compmat.problem import Problem, numeric_problem
from probegym.oracle.compmat.rules import Curve, Integer, Scalar
from probegym.physics.compmat.altermagnets import hall_fields, splitting_fields

_STATEMENT = """\
# Spin splitting and Hall conductivity

`models.json` has the parameters of two models on square lattices of unit spacing. τ are the Pauli
matrices.

The first is an altermagnet. Electrons of spin σ = ±1 (up, down) have the Hamiltonian
H_σ = 4t cos(kx/2) cos(ky/2) τx + [2δ(cos kx − cos ky) + σΔ] τz, with t `t_ev`, δ `delta_ev` and Δ
`exchange_ev`. Its splitting at k is E_up − E_down of the lower band. Each row of `k` is
(kx, ky)/2π.

The second is spinless and dimensionless: H = sin kx τx + sin ky τy + (m + cos kx + cos ky) τz, with
m `mass`. Its states have the Fermi-Dirac filling f at `fermi_energy` and the temperature `kt`. With
the Berry connection A = i⟨u|∇_k u⟩ and curvature Ω = ∂A_y/∂kx − ∂A_x/∂ky, a band's Chern number is
∫Ω d²k/2π. The intrinsic Hall conductivity, for which j_x = σ_xy E_y, is
σ_xy = −(e²/h) Σ_bands ∫ f Ω d²k/2π.

Write `answer.json` with these fields:

- `splittings_mev`: the signed splitting at each row of `k`, in meV, within 1% or 0.5 meV.
- `largest_splitting_mev`: the largest size of the splitting in the Brillouin zone, within 1%.
- `rms_splitting_mev`: its root mean square over the zone, within 1%.
- `chern_number`: of the second model's lower band, exactly.
- `hall_conductivity_e2_h`: σ_xy in units of e²/h, within 1% or 0.001.
"""

_METHOD = """\
Diagonalise each H_σ on a mesh over the whole zone that holds (π, 0); the splitting vanishes along
kx = ±ky. For the second model, sum each band's Berry curvature on a mesh fine enough to resolve
kT, and weight it by f for σ_xy. Only a Fermi level in the gap gives a whole number.
"""


def draw(rng: np.random.Generator) -> Problem | None:
    t = round(rng.uniform(0.2, 1), 3)
    size = rng.uniform(0.3, 1.7) if rng.random() < 0.7 else rng.uniform(2.3, 3)
    gap = min(size, abs(size - 2))
    given = {
        "t_ev": t,
        "delta_ev": round(t * rng.uniform(0.05, 0.2), 4),
        "exchange_ev": round(t * rng.uniform(1, 3), 3),
        "k": rng.uniform(-0.5, 0.5, (4, 2)).round(2),
        "mass": round(size * rng.choice([-1, 1]), 2),
        "fermi_energy": round((gap + rng.uniform(0.05, 1.2)) * rng.choice([-1, 1]), 2),
        "kt": round(rng.uniform(0.08, 0.15), 3),
    }
    split, hall = splitting_fields(given), hall_fields(given)
    rules = [
        Curve(field="splittings_mev", truth=split["splittings_mev"], atol=0.5),
        Scalar(field="largest_splitting_mev", truth=split["largest_splitting_mev"]),
        Scalar(field="rms_splitting_mev", truth=split["rms_splitting_mev"]),
        Integer(field="chern_number", truth=hall["chern_number"]),
        Scalar(field="hall_conductivity_e2_h", truth=hall["hall_conductivity_e2_h"], atol=0.001),
    ]
    diagonals = np.outer(np.arange(32) / 32, [1, 1, 1, -1]).reshape(-1, 2)
    mistakes = {
        "nodal lines only": splitting_fields(given, diagonals),
        "Fermi level ignored": {"hall_conductivity_e2_h": -hall["chern_number"]},
    }
    return numeric_problem(_STATEMENT, _METHOD, {"models.json": json_text(given)}, rules, mistakes)
