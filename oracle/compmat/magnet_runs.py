"""Synthetic total energies of collinear orders, and the words that the magnetic tasks share."""

from typing import Any, NamedTuple

import ase
import numpy as np

from probegym.oracle.compmat.job_files import json_text
from probegym.physics.compmat.decks.write import poscar_text
from probegym.physics.compmat.magnets import fit_exchange, shell_energies

HAMILTONIAN = """\
The Hamiltonian is H = −2 Σ_{i>j} J_ij S_i·S_j, in which each pair of atoms counts once. A negative
J favours antiparallel spins."""

RUNS = """\
`POSCAR` is a periodic supercell of the magnetic atoms. `runs.json` has their spin length `spin`
(S), and for each run its name, the total energy of the supercell in eV, and the final moment of
each atom in Bohr magnetons, in the order of `POSCAR`. The energies are synthetic. Those of the runs
that the Heisenberg model describes are E = E0 − 2S² Σ_{i>j} J_ij σ_i σ_j, where σ_i = ±1 is the
direction of spin i. J_n is the J of atoms at the n-th shortest distance, periodic images
included."""

FIT = """\
Leave out the run in which moments collapsed. For each other run, sum σ_i σ_j over the pairs of each
shell, and fit E0 and the J_n by least squares."""

NEEL = """\
The Néel temperature is that of the infinite crystal with classical spins: vectors of length S, not
√(S(S+1)). k_B is 0.0861733 meV/K."""

BINDER = """\
Sample periodic boxes of two or more sizes, such as 6 and 12 cells a side, by Monte Carlo. With m
the staggered moment, the cumulants U = 1 − ⟨m⁴⟩/(3⟨m²⟩²) of the sizes cross at T_N."""

_SPINS = (1.0, 1.5, 2.0, 2.5)


class Runs(NamedTuple):
    files: dict[str, str]
    rejected: str
    exchange_mev: np.ndarray
    """Fitted to the staged energies, as is the next."""
    with_bad_run_mev: np.ndarray
    spare_signs: np.ndarray
    """Orders that were not run."""
    spare_derivatives: np.ndarray


def draw_spin(rng: np.random.Generator) -> float:
    return float(rng.choice(_SPINS))


def draw_antiferromagnet(rng: np.random.Generator) -> tuple[str, float, float, float]:
    """A cubic lattice, J1 and J2 in meV, and S."""
    j1 = -round(10 ** rng.uniform(0, 1), 3)
    j2 = round(j1 * rng.uniform(-0.299, 0.099), 4)
    return str(rng.choice(["sc", "bcc"])), j1, j2, draw_spin(rng)


def draw_runs(
    rng: np.random.Generator, atoms: ase.Atoms, exchange_mev: Any, spin: float, **more: Any
) -> Runs | None:
    """Eight to twelve runs, one of which has lost moments. None unless they fix every J."""
    count, shells = int(rng.integers(8, 13)), len(exchange_mev)
    waves = rng.choice([0, 0.25, 0.5], (count + 6, 3)) * rng.integers(1, 9, (count + 6, 3))
    turns = 2 * waves @ atoms.get_scaled_positions().T + rng.uniform(0, 1, (count + 6, 1))
    flips = rng.random(turns.shape) < rng.choice([0, 0.15], (count + 6, 1))
    signs = np.where((turns % 1 < 0.5) != flips, 1, -1)
    signs[rng.integers(count)] = 1
    derivatives = shell_energies(atoms, signs, spin, shells)
    bad = int(rng.integers(count))
    good = np.delete(np.arange(count), bad)
    if np.linalg.svd(derivatives[good] - derivatives[good].mean(0))[1].min() < 4 * spin**2:
        return None
    moments = (
        signs[:count]
        * 2
        * spin
        * rng.uniform(0.9, 0.97)
        * rng.normal(1, 0.004, (count, len(atoms)))
    )
    lost = rng.choice(len(atoms), rng.integers(2, 7), replace=False)
    moments[bad, lost] *= rng.uniform(0.01, 0.12, len(lost))
    energies = -rng.uniform(6, 9) * len(atoms) + 1e-3 * derivatives[:count] @ exchange_mev
    energies[bad] += len(lost) * rng.uniform(0.08, 0.25) * spin
    energies = energies.round(8)
    rows = [
        {"name": f"run_{i + 1:02}", "energy_ev": energy, "moments": own}
        for i, (energy, own) in enumerate(zip(energies, moments.round(3).tolist(), strict=True))
    ]
    files = {
        "POSCAR": poscar_text(atoms),
        "runs.json": json_text({"spin": spin, **more, "runs": rows}),
    }
    fits = (
        fit_exchange(derivatives[good], energies[good]),
        fit_exchange(derivatives[:count], energies),
    )
    return Runs(files, str(rows[bad]["name"]), *fits, signs[count:], derivatives[count:])
