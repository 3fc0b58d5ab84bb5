"""Linear spin waves of a collinear magnet with two to four sites."""

import itertools
from typing import Any

import jax
import numpy as np

from probegym.kernels.compmat.bonds import Bonds, bloch_sum
from probegym.oracle.compmat.job_files import json_text
from probegym.oracle.compmat.magnet_runs import HAMILTONIAN, draw_spin
from probegym.oracle.compmat.problem import Problem, numeric_problem
from probegym.oracle.compmat.rules import Multiset, Scalar
from probegym.physics.compmat.bonds import make_bonds
from probegym.physics.compmat.magnets import chiral_splitting
from probegym.physics.compmat.spin_waves import magnon_energies
from probegym.physics.compmat.tight_binding import zone_mesh

_STATEMENT = f"""\
# Spin waves of a collinear magnet

Find the magnon energies of the magnet in `magnet.json`, in linear spin-wave theory at 0 K.

{HAMILTONIAN}

Every site has the spin length `spin` (S), and points up or down along z as `signs` says. This order
is stable. Each row of `bonds` is [i, j, R1, R2, R3], and stands for one pair: site i of the home
cell and site j of the cell R, with sites counted from 0. The reverse of a row is not listed.
`exchange_mev` has the J of each row. `k` has six wavevectors in units of the reciprocal cell, so
that the cell R has the phase 2π k·R.

Write `answer.json` with these fields, in meV, each number within 1% or 0.02 meV:

- `energies_mev`: for each k in turn, the list of the energies ħω ≥ 0, one for each site.
- `splitting_mev`: at the last k, the lowest energy of a magnon that lowers the total S_z, minus the
  lowest energy of one that raises it.
"""

_METHOD = """\
Form J_ij(k) = Σ J exp(2πi k·R) over the bonds from i to j, with each row taken both ways, and
M_ij = 2S[δ_ij Σ_l J_il(0) σ_l − σ_i J_ij(k)]. M is not Hermitian. Its eigenvalues are real: ħω for
the magnons that lower S_z, and −ħω for those that raise it.
"""

_PLACES = np.array([[0, 0, 0], [0.5, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0]])
_ZONE = np.concatenate([zone_mesh(6, 3), 0.03 * (3 * zone_mesh(3, 3) - 1)])
_bloch_sum = jax.jit(bloch_sum)


def draw(rng: np.random.Generator) -> Problem | None:
    sites, spin = int(rng.integers(2, 5)), draw_spin(rng)
    signs, rows = rng.permutation([1, -1, *rng.choice([1, -1], sites - 2)]), _pairs(sites)
    first, second = rows.T[:2]
    strength = rng.uniform(1, 10, len(rows)) * np.where(first == second, 0.5, 1)
    strength *= np.where(rng.random(len(rows)) < 0.2, -0.3, 1)
    exchange = (strength * signs[first] * signs[second]).round(2)
    k = rng.uniform(-0.5, 0.5, (6, 3)).round(2)
    bonds, both = make_bonds(rows, sites, both_ways=True), np.tile(exchange, 2)
    found = magnon_energies(bonds, both, spin * signs, np.concatenate([k, _ZONE]), signed=True)
    if not np.isfinite(found).all() or abs(found[:6]).min() < 0.5:
        return None
    right = _fields(found[:6], signs)
    rules = [
        Multiset(field="energies_mev", truth=right["energies_mev"], atol=0.02),
        Scalar(field="splitting_mev", truth=right["splitting_mev"], atol=0.02),
    ]
    matrices = dynamical_matrices(bonds, both, signs, spin, k)
    mistakes = {
        "Hermitian solver": _fields(np.linalg.eigvalsh(matrices), signs),
        "factor 2": _fields(found[:6] / 2, signs),
    }
    given = {"spin": spin, "signs": signs, "bonds": rows, "exchange_mev": exchange, "k": k}
    return numeric_problem(_STATEMENT, _METHOD, {"magnet.json": json_text(given)}, rules, mistakes)


def dynamical_matrices(bonds: Bonds, exchange: Any, signs: Any, spin: float, k: Any) -> np.ndarray:
    """The M of the method, which a Hermitian solver misreads."""
    sums = np.asarray(_bloch_sum(bonds, exchange, np.concatenate([0 * k[:1], k])))
    return np.asarray(2 * spin * (np.diag(sums[0] @ signs) - signs[:, None] * sums[1:]))


def _fields(signed: Any, signs: np.ndarray) -> dict[str, Any]:
    return {
        "energies_mev": np.sort(abs(signed)),
        "splitting_mev": chiral_splitting(signed[-1], signs),
    }


def _pairs(sites: int) -> np.ndarray:
    """Each site with itself in the next cells, and with the nearest images of the others."""
    rows = [[i, i, *axis] for i in range(sites) for axis in np.eye(3, dtype=int)]
    for i, j in itertools.combinations(range(sites), 2):
        for cell in itertools.product((-1, 0, 1), repeat=3):
            if abs(_PLACES[j] + cell - _PLACES[i]).max() <= 0.5:
                rows.append([i, j, *cell])
    return np.array(rows)
