"""Linear spin waves of a collinear magnet, H = −2 Σ_{i>j} J_ij S_i·S_j.

With σ_i = ±1 the direction of site i, the Hermitian matrix
    H_ij(k) = 2δ_ij σ_i Σ_l J_il(0) σ_l S_l − 2σ_i σ_j √(S_i S_j) J_ij(k)
is positive semidefinite if the order is stable, and ħω = |eig σH|. Factoring H = LL† turns that
into a Hermitian problem (Colpa's method). It holds at 0 K, to leading order in 1/S.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from probegym.kernels.batching import settled
from probegym.kernels.compmat.hermitian import eigenvalues, signed_form
from probegym.kernels.numerics import matmul


def signed_energies(
    table: Float[Array, "site site cell"],
    offsets: Int[Array, "cell axis"],
    spins: Float[Array, " site"],
    k: Float[Array, "axis k"],
) -> Float[Array, "site k"]:
    """eig σH in rising order: negative for magnons that raise S_z. NaN where H is indefinite.

    `table` holds J from a site of the home cell to a site of each cell, of which the first is the
    home cell. `spins` is σS, and k is in reciprocal cells.
    """
    sites, signs = len(spins), jnp.sign(spins)
    roots = signs * jnp.sqrt(abs(spins))
    local = 2 * signs * (table.sum(2) * spins[None]).sum(1)
    terms = -2 * table * jnp.outer(roots, roots)[..., None]
    terms = terms.at[:, :, 0].add(jnp.diag(local))
    turns = sum(r.astype(k.dtype)[:, None] * own[None] for r, own in zip(offsets.T, k, strict=True))
    packed = matmul(terms.reshape(sites**2, -1), _cas(jnp.asarray(turns)))
    size = jax.lax.stop_gradient(abs(terms).sum((1, 2)).max() + abs(local).max())
    info = np.finfo(k.dtype)
    noise = jnp.maximum(info.eps * size, info.eps**4)
    form, stable = signed_form(packed.reshape(sites, sites, -1), signs, noise)
    return jnp.where(stable[None], eigenvalues(jnp.where(stable[None, None], form, 0)), jnp.nan)


def by_size(values: Float[Array, "n batch"]) -> Float[Array, "n batch"]:
    """The sorted sizes of values that are in rising order.

    The r smallest lie side by side, so the r-th is the least, over runs of r, of the larger end.
    """
    sizes, n = abs(values), len(values)
    return jnp.stack([jnp.maximum(sizes[: n - r], sizes[r:]).min(0) for r in range(n)])


def _cas(turns: Array) -> Array:
    """cos 2πt + sin 2πt, which packs a Bloch sum. A CPU runs this series faster than JAX's sine."""
    turns = turns + 0.125
    halves = jnp.round(2 * turns)
    angle = 2 * math.pi * (turns - halves / 2)
    series = jnp.ones_like(angle)
    for k in range(20 if angle.dtype.itemsize > 4 else 12, 0, -2):
        series = 1 - angle**2 * series * (1 / (k * (k + 1)))
    odd = halves - 2 * jnp.floor(halves / 2)
    return settled(math.sqrt(2) * (1 - 2 * odd) * angle * series)
