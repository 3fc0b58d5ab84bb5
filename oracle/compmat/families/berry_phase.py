"""The change of polarisation along a path of the Rice-Mele chain, and a Born charge."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probegym.oracle.compmat.job_files import json_text
from probegym.oracle.compmat.problem import Problem, numeric_problem
from probegym.oracle.compmat.rules import Scalar
from probegym.physics.compmat.ferroelectrics import (
    PATH_POINTS,
    Chain,
    berry_phases,
    born_charge,
    polarisation_change,
    rice_mele,
    subdivided,
)

CHAIN = """\
The chain has cells of length a (`length_a`, in Å) along x, with site A at x = 0 and site B at
x = a/2 + u. Each site has one point-like orbital, which moves with it, of energy +Δ on A and −Δ on
B. The hopping between A and B of one cell is −(t − gu), and that between B and the A of the next
cell is −(t + gu), with t `hopping_ev` and g `coupling_ev_a` in eV/Å. Each cell has one spinless
electron of charge −e, which fills the lower band. `charges` are those of the ions A and B, in e."""

METHOD = """\
Find the Berry phase φ = −Im ln Π⟨u_k|u_k+1⟩ of the lower band's cell-periodic states on a fine
mesh, closing the loop with u(k + G) = exp(−iGx) u(k) for an orbital at x. The dipole of a cell over
a is P = −eφ/2π + Σ q x/a, with the sum over the ions. Take steps small enough to follow one branch
of φ."""

_STATEMENT = f"""\
# Polarisation of a Rice-Mele chain

Find how the polarisation of the insulating chain in `chain.json` changes as it is deformed.

{CHAIN}

Each row of `path` is [u in Å, Δ in eV]. The chain is taken adiabatically along straight lines from
each row to the next. Its polarisation P, the dipole per length along +x of ions and electrons
together, changes by the charge that flows, which may exceed e.

Write `answer.json` with these fields:

- `polarisation_change_e`: P at the end of the path minus P at its start, in units of e, within 1%
  or 0.002.
- `born_charge_e`: (a/e) dP/du at the end of the path, at fixed Δ, within 1% or 0.01.
"""

_QUADRANTS = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
_LOOP = np.arange(64)[:, None] / 64


def draw(rng: np.random.Generator) -> Problem | None:
    chain, corners = draw_chain(rng), rng.choice([4, 5, 7])
    turns = rng.integers(4) + rng.choice([-1, 1]) * np.arange(corners)
    sizes = chain["hopping_ev"] * rng.uniform(0.1, 0.8, (corners, 2)) / [chain["coupling_ev_a"], 1]
    path = (_QUADRANTS[turns % 4] * sizes).round(4)
    steps = subdivided(path, PATH_POINTS)
    phases = berry_phases(chain, steps)
    change = polarisation_change(chain, steps, np.unwrap(phases))[-1]
    rules = [
        Scalar(field="polarisation_change_e", truth=change, atol=0.002),
        Scalar(field="born_charge_e", truth=born_charge(chain, *path[-1]), atol=0.01),
    ]
    wrong = {"branch not unwrapped": phases, "no closing link": open_phases(chain, steps)}
    mistakes = {
        name: {"polarisation_change_e": polarisation_change(chain, steps, own)[-1]}
        for name, own in wrong.items()
    }
    files = {"chain.json": json_text(chain | {"path": path})}
    return numeric_problem(_STATEMENT, METHOD, files, rules, mistakes)


def draw_chain(rng: np.random.Generator) -> dict[str, Any]:
    length, hopping, charge = (
        round(rng.uniform(*own), 2) for own in ((3, 5), (0.5, 2.5), (0.1, 0.9))
    )
    return {
        "length_a": length,
        "hopping_ev": hopping,
        "coupling_ev_a": round(rng.uniform(5, 12) * hopping / length, 2),
        "charges": [round(1 - charge, 2), charge],
    }


def open_phases(chain: Chain, path: np.ndarray) -> np.ndarray:
    """Unwrapped, of loops that return to their first state without the factor exp(−iGx)."""
    states = np.linalg.eigh(_hamiltonians(dict(chain), path))[1][..., 0]
    loops = (states.conj() * np.roll(states, -1, 1)).sum(2).prod(1)
    return np.asarray(np.unwrap(-np.angle(loops)))


@jax.jit
def _hamiltonians(chain: Chain, path: Any) -> Any:
    return jax.vmap(lambda own: rice_mele(chain, *own).hamiltonian(jnp.asarray(_LOOP)))(path)
