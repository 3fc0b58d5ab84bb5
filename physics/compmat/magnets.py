"""What the spin solvers share: H = −2 Σ_{i>j} J_ij S_i·S_j, with each pair once."""

import functools
from typing import Any

import ase
import numpy as np
from jaxtyping import Array

from probegym.kernels.compmat.bonds import Bonds
from probegym.physics.compiling import is_traced
from probegym.physics.compmat.bonds import Neighbours, bond_values, shell_bonds
from probegym.physics.compmat.precision import array
from probegym.physics.errors import InputError

NEEL_CELLS = {"sc": [[0, 1, 1], [1, 0, 1], [1, 1, 0]], "bcc": np.eye(3).tolist()}
"""The two-site magnetic cells of the cubic Néel antiferromagnets, in units of the cube's edge."""


def checked_magnet(bonds: Bonds, exchange_mev: Any, spins: Any) -> tuple[Array, Array]:
    """J for each bond on the last axis, and each site's spin length, negative if it points down."""
    exchange = bond_values("exchange_mev", array("exchange_mev", exchange_mev), bonds)
    lengths = array("spins", spins)
    if lengths.shape != (bonds.sites,) or not (is_traced(lengths) or np.all(lengths)):
        raise InputError(
            f"spins needs a length for each of the {bonds.sites} sites: S if up, −S if down."
        )
    return exchange, lengths


def neel_magnet(lattice: str, exchange_mev: Any, spin: float) -> tuple[Bonds, Any, Any]:
    """The bonds of `NEEL_CELLS[lattice]`, their J from that of each shell, and the two spins."""
    bonds, shell, _ = _neel_bonds(lattice, len(exchange_mev))
    return bonds, np.asarray(exchange_mev)[shell], np.array([spin, -spin])


def shell_energies(atoms: ase.Atoms, signs: Any, spin: float, shells: int) -> np.ndarray:
    """∂E/∂J of each shell, −2S² Σ_{i>j} σ_i σ_j, for each row of signs σ of a cell's atoms."""
    bonds, shell, _ = shell_bonds(atoms, shells)
    signs = np.asarray(signs)
    pairs = signs[:, np.asarray(bonds.first)] * signs[:, np.asarray(bonds.second)]
    return np.asarray(-(spin**2) * pairs @ np.eye(shells)[shell])


def fit_exchange(derivatives: np.ndarray, energies_ev: Any) -> np.ndarray:
    """Each shell's J in meV, by least squares beside a constant, from `shell_energies`."""
    design = np.column_stack([derivatives, np.ones(len(derivatives))])
    return np.asarray(1e3 * np.linalg.lstsq(design, energies_ev)[0][:-1])


def neel_wavevectors(lattice: str, k: Any) -> np.ndarray:
    """From Cartesian units of 2π over the cube's edge to the reciprocal of the magnetic cell."""
    return np.asarray(np.asarray(k) @ np.array(NEEL_CELLS[lattice]).T)


def chiral_splitting(signed_mev: Any, signs: Any) -> float:
    """The lowest magnon that lowers S_z minus the lowest that raises it, from signed energies."""
    down = int((np.asarray(signs) < 0).sum())
    return float(signed_mev[down] + signed_mev[down - 1])


@functools.cache
def _neel_bonds(lattice: str, shells: int) -> Neighbours:
    cell = 3.0 * np.array(NEEL_CELLS[lattice])
    atoms = ase.Atoms("Mn2", scaled_positions=[[0, 0, 0], [0.5, 0.5, 0.5]], cell=cell, pbc=True)
    return shell_bonds(atoms, shells)
