"""Magnon energies for any collinear order and bond list."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.kernels.batching import map_batches
from probegym.kernels.compmat.bonds import Bonds
from probegym.kernels.compmat.hermitian import ALWAYS_WRITTEN_OUT, chunk_size, over_wavevectors
from probegym.kernels.compmat.spin_waves import by_size, signed_energies
from probegym.physics.compiling import chunk_jit
from probegym.physics.compmat.bonds import bond_rows, wavevectors
from probegym.physics.compmat.magnets import checked_magnet
from probegym.physics.compmat.precision import precise
from probegym.physics.errors import InputError

MAX_SITES, MAX_TABLE = 512, 2**26


@precise
def magnon_energies(
    bonds: Bonds, exchange_mev: Any, spins: Any, k: Any, signed: bool = False
) -> Array:
    """ħω in meV of linear spin waves under H = −2 Σ_{i>j} J_ij S_i·S_j, in rising order.

    `exchange_mev` is [*sets, bond] and `k` is [*points, axis], in reciprocal cells; the result is
    [*sets, *points, site]. `spins` gives each site's length S, negative if it points down. With
    `signed`, magnons that raise S_z are negative. Where the order is unstable the energies are
    NaN. It is differentiable in J, S and k, away from zero modes.
    """
    exchange, spins = checked_magnet(bonds, exchange_mev, spins)
    k, offsets = wavevectors(k, bonds), bond_rows(bonds)[:, 2:]
    offsets = np.concatenate([0 * offsets[:1], offsets])
    keys = np.column_stack([offsets.any(1), offsets])
    cells, cell = np.unique(keys, axis=0, return_inverse=True)
    if bonds.sites > MAX_SITES or bonds.sites**2 * len(cells) > MAX_TABLE:
        raise InputError(
            f"Spin waves take up to {MAX_SITES} sites, with sites² × cells reached ≤ {MAX_TABLE:,}."
        )
    return _solve(bonds, cells[:, 1:], cell[1:], exchange, spins, k, signed)


@chunk_jit
def _solve(
    bonds: Bonds, offsets: Any, cell: Any, exchange: Array, spins: Array, k: Array, signed: bool
) -> Array:
    sites, dtype = bonds.sites, jnp.result_type(exchange, spins, k)
    sets = exchange.reshape(-1, exchange.shape[-1]).astype(dtype)

    def solve_set(values: Array) -> Array:
        table = jnp.zeros((sites, sites, len(offsets)), dtype)
        table = table.at[bonds.first, bonds.second, cell].add(values)

        def solve(own: Array) -> Array:
            found = signed_energies(table, offsets, spins.astype(dtype), own.T)
            return found if signed else by_size(found)

        return over_wavevectors(solve, k.astype(dtype), sites)

    together = chunk_size(sites) // math.prod(k.shape[:-1]) if sites <= ALWAYS_WRITTEN_OUT else 1
    found = map_batches(solve_set, sets, min(len(sets), together))
    return found.reshape(*exchange.shape[:-1], *found.shape[1:])
