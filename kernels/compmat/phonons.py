"""Harmonic lattice dynamics, with force constants in eV/Å² and masses in amu."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, Inexact

from probegym.kernels.batching import in_turn
from probegym.kernels.compmat.bonds import Bonds, bloch_sum
from probegym.kernels.numerics import matmul

THZ = 15.633304
"""ν in THz, where ω² is 1 eV/(Å² amu)."""


class ForceConstants(NamedTuple):
    """Φ_αβ = ∂²E/∂u_α ∂u_β for each bond, α at its first site. On-site terms are bonds too."""

    bonds: Bonds
    values_ev_a2: Float[Array, "bond axis axis"]


def fit_force_constants(
    displacements_a: Float[Array, "frame axis"], forces_ev_a: Float[Array, "frame atom axis"]
) -> Float[Array, "atom axis axis"]:
    """Φ from one displaced atom to every atom, by least squares on F = −uΦ.

    For pairs of opposite displacements this is the central difference, Φ = −ΔF/2u.
    """
    inverse = jnp.linalg.pinv(displacements_a)
    return -jnp.einsum("af,fjb->jab", inverse, forces_ev_a, precision="highest")


def dynamical_matrix(
    constants: ForceConstants, masses_amu: Float[Array, " site"], q: Float[Array, " axis"]
) -> Complex[Array, "row row"]:
    """The Hermitian part of D = Σ Φ exp(2πi q·R)/√(mm′), in THz², with q in reciprocal cells.

    Rows run over sites, and within a site over axes.
    """
    sums = bloch_sum(*constants, q)
    scale = THZ / jnp.sqrt(jnp.repeat(masses_amu, sums.shape[-1]))
    matrix = sums.swapaxes(1, 2).reshape(len(scale), -1) * jnp.outer(scale, scale)
    return (matrix + matrix.conj().T) / 2


def frequencies(
    constants: ForceConstants, masses_amu: Float[Array, " site"], q: Float[Array, "q axis"]
) -> Float[Array, "q branch"]:
    """ν in THz, ascending. An imaginary frequency is given as a negative one."""
    squares = jax.lax.map(lambda own: eigenvalues(dynamical_matrix(constants, masses_amu, own)), q)
    return signed_root(squares)


def signed_root(squares: Array) -> Array:
    return jnp.sign(squares) * jnp.sqrt(jnp.where(squares == 0, 1, abs(squares)))


def modes(matrix: Inexact[Array, "n n"]) -> tuple[Array, Array]:
    """A Hermitian matrix's eigenvalues and eigenvectors, as constants."""
    solve = in_turn(lambda own: tuple(jnp.linalg.eigh(own)))
    values, vectors = solve(jax.lax.stop_gradient(matrix))
    return values, vectors


def eigenvalues(matrix: Inexact[Array, "n n"]) -> Float[Array, " n"]:
    """As Rayleigh quotients, whose first derivatives stay finite where eigenvalues coincide."""
    vectors = modes(matrix)[1]
    return (vectors.conj() * matmul(matrix, vectors)).real.sum(0)
