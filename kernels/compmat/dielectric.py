"""The infrared response of a cell's zone-centre modes. Fields vary as exp(−iωt), so Im ε ≥ 0."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from probegym.kernels.compmat.phonons import THZ, ForceConstants, dynamical_matrix, modes
from probegym.kernels.numerics import matmul

CM_PER_THZ = 33.35640952
CHARGE_CM2 = 4 * math.pi * 14.39964548 * (THZ * CM_PER_THZ) ** 2
"""e²/(ε₀ Å³ amu), in cm⁻²."""


def permittivity(
    constants: ForceConstants,
    masses_amu: Float[Array, " site"],
    charges: Float[Array, "site field axis"],
    volume_a3: Float[Array, ""],
    damping_cm: Float[Array, ""],
    wavenumbers_cm: Float[Array, " frequency"],
) -> Complex[Array, "frequency field field"]:
    """ε − ε∞ = Σ_s Z_s Z_sᵀ/[ε₀V(ω_s² − ω² − iγω)], where Z_s = Σ_j Z_j e_sj/√m_j.

    The Born charges are in units of e. The force constants give the transverse modes: they hold no
    macroscopic field. After Gonze and Lee (1997).
    """
    centre = jnp.zeros(constants.bonds.offset.shape[1], masses_amu.dtype)
    matrix = CM_PER_THZ**2 * dynamical_matrix(constants, masses_amu, centre).real
    dipoles = (
        (charges / jnp.sqrt(masses_amu)[:, None, None]).swapaxes(1, 2).reshape(len(matrix), -1)
    )
    shifts = wavenumbers_cm * (wavenumbers_cm + 1j * damping_cm)
    return CHARGE_CM2 / volume_a3 * _response(matrix, dipoles, shifts)


@jax.custom_jvp
def _response(matrix: Array, dipoles: Array, shifts: Array) -> Array:
    """zᵀ(D − s)⁻¹z for each shift s."""
    squares, vectors = modes(matrix)
    own = matmul(vectors.T, dipoles)
    detuning, width = squares[None] - shifts.real[:, None], shifts.imag[:, None]
    weights, pairs = 1 / (detuning**2 + width**2), own[:, :, None] * own[:, None]
    real, imaginary = (
        jnp.tensordot(part * weights, pairs, 1, precision="highest") for part in (detuning, width)
    )
    return jax.lax.complex(real, imaginary)


@_response.defjvp
def _response_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """By the resolvent, since eigenvectors have no derivative where modes are degenerate."""
    (matrix, dipoles, shifts), (d_matrix, d_dipoles, d_shifts) = primals, tangents
    squares, vectors = modes(matrix)
    with jax.default_matmul_precision("highest"):
        poles = 1 / (squares[None] - shifts[:, None])
        moved = jnp.einsum("rm,fm,ma->fra", vectors, poles, vectors.T @ dipoles)
        driven = jnp.einsum("fra,rb->fab", moved, d_dipoles)
        stiffer = jnp.einsum("rs,fsb->frb", d_matrix, moved) - d_shifts[:, None, None] * moved
        change = driven + driven.swapaxes(1, 2) - jnp.einsum("fra,frb->fab", moved, stiffer)
        return jnp.einsum("fra,rb->fab", moved, dipoles), change
