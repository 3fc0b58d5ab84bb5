"""The bond list that the lattice solvers share, and its Fourier transform."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, Inexact, Int

from probegym.kernels.numerics import phasor


class Bonds(eqx.Module):
    """Bond b runs from site `first[b]` of the home cell to `second[b]` of the cell `offset[b]`.

    Bonds are directed: a pair of sites is listed once each way, and a term on one site is the
    bond from it to itself at offset zero. Repeated bonds add up.
    """

    first: Int[Array, " bond"]
    second: Int[Array, " bond"]
    offset: Int[Array, "bond axis"]
    sites: int = eqx.field(static=True)


def bloch_sum(
    bonds: Bonds,
    values: Inexact[Array, "bond *block"],
    k: Float[Array, "*k axis"],
    fractions: Float[Array, "site axis"] | None = None,
) -> Complex[Array, "..."]:
    """M_ij(k) = Σ value · exp(2πi k·R) over the bonds from i to j, with k in reciprocal cells.

    The result has the shape (*k, site, site, *block).
    R is the cell offset, so M is periodic in k. With the sites' `fractions` of the cell, R is the
    whole bond vector instead, which changes the eigenvectors' phases and not the eigenvalues.
    """
    vectors = bonds.offset.astype(k.dtype)
    if fractions is not None:
        vectors = vectors + fractions[bonds.second] - fractions[bonds.first]
    angles = 2 * math.pi * jnp.tensordot(vectors, k, (1, k.ndim - 1), precision="highest")
    phases = phasor(angles)
    batch, block = k.shape[:-1], values.shape[1:]
    terms = phases.reshape(len(values), -1, 1) * values.reshape(len(values), 1, -1)
    sums = jax.ops.segment_sum(terms, bonds.first * bonds.sites + bonds.second, bonds.sites**2)
    return jnp.swapaxes(sums, 0, 1).reshape(*batch, bonds.sites, bonds.sites, *block)
