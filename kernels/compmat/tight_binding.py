"""Bands and Berry phases of a tight-binding model, with ⟨i, 0|H|j, R⟩ on each bond.

H_ij(k) = Σ t exp(2πi k·(R + τ_j − τ_i)) carries the orbitals' positions τ, so its eigenvectors
are the cell-periodic states u, and u_j(k + G) = exp(−2πi G·τ_j) u_j(k). The Berry connection is
A = i⟨u|∇u⟩ and the curvature Ω = ∂_1 A_2 − ∂_2 A_1. k is in reciprocal cells.
"""

import functools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Inexact

from probegym.kernels.compmat.bonds import Bonds, bloch_sum
from probegym.kernels.compmat.hermitian import eigenvalues, over_wavevectors, pack
from probegym.kernels.numerics import matmul


class TightBinding(eqx.Module):
    """`hoppings` includes the on-site energies, as bonds from a site to itself."""

    bonds: Bonds
    hoppings: Inexact[Array, " bond"]
    fractions: Float[Array, "site axis"]

    def hamiltonian(self, k: Float[Array, "*k axis"]) -> Complex[Array, "*k site site"]:
        return bloch_sum(self.bonds, self.hoppings, k, self.fractions)


def bands(model: TightBinding, k: Float[Array, "*k axis"]) -> Float[Array, "*k site"]:
    return over_wavevectors(
        lambda own: eigenvalues(pack(model.hamiltonian(own))), k, model.bonds.sites
    )


def berry_phase(
    model: TightBinding, filled: int, start: Float[Array, " axis"], axis: int, points: int
) -> Float[Array, ""]:
    """φ = −Im ln Π det⟨u_k|u_k+1⟩ from `start` across the zone, in (−π, π].

    φ/2π is the sum of the filled bands' Wannier centres, in cells. The error falls as 1/points².
    NaN if the gap closes at one of the points.
    """
    states = _string(model, filled, start, axis, points)
    return -jnp.angle(jnp.prod(_links(states[:-1], states[1:])))


def chern_number(
    model: TightBinding, filled: int, start: Float[Array, " axis"], points: int
) -> Float[Array, ""]:
    """∫Ω d²k/2π over the plane of the first two axes, from the Berry phase of each plaquette.

    This is Fukui, Hatsugai and Suzuki's sum, which is a whole number on any mesh. NaN if a
    plaquette's phase exceeds 2 rad, or the gap closes: the mesh then does not resolve Ω.
    """
    starts = start[None] + _steps(start, 1, points)
    rows = jax.lax.map(lambda own: _string(model, filled, own, 0, points), starts)
    states = jnp.concatenate([rows, _shifted(model, rows[0], 1)[None]])
    along, across = _links(states[:, :-1], states[:, 1:]), _links(states[:-1], states[1:])
    flux = -jnp.angle(along[:-1] * across[:, 1:] * (along[1:] * across[:, :-1]).conj())
    return jnp.where(abs(flux).max() < 2, jnp.round(flux.sum() / (2 * math.pi)), jnp.nan)


def hall_conductivity(
    model: TightBinding, fermi: Array, kt: Array, start: Float[Array, " axis"], points: int
) -> Float[Array, "..."]:
    """σ_xy = −Σ_n ∫ f_n Ω_n d²k/2π in e²/h, at each Fermi level, by Kubo's sum over band pairs.

    j_x = σ_xy E_y for carriers of charge ±e, and the first two axes are taken as right-handed.
    """

    def line(own: Array) -> Array:
        k = own[None] + _steps(start, 0, points)
        energies, states = jax.lax.map(jnp.linalg.eigh, model.hamiltonian(k))
        slopes = (
            jax.jvp(model.hamiltonian, (k,), (jnp.zeros_like(k).at[:, i].set(1),)) for i in (0, 1)
        )
        x, y = (matmul(states.conj().mT, matmul(slope, states)) for _, slope in slopes)
        gaps = energies[:, :, None] - energies[:, None]
        apart = abs(gaps) > _rounding(energies)
        pairs = jnp.where(apart, (x * y.mT).imag / jnp.where(apart, gaps, 1) ** 2, 0)
        above = fermi.reshape(-1, 1, 1) - energies[None]
        filling = jnp.where(kt > 0, jax.nn.sigmoid(above / jnp.where(kt > 0, kt, 1)), above > 0)
        return (filling * 2 * pairs.sum(2)[None]).sum((1, 2))

    lines = jax.lax.map(line, start[None] + _steps(start, 1, points))
    return jnp.asarray(lines.sum(0).reshape(fermi.shape) / (2 * math.pi * points**2))


def _steps(start: Array, axis: int, points: int) -> Array:
    steps = jnp.arange(points, dtype=start.dtype) / points
    return jnp.zeros((points, len(start)), start.dtype).at[:, axis].set(steps)


def _string(model: TightBinding, filled: int, start: Array, axis: int, points: int) -> Array:
    """The filled states along an axis, and the first of them again one zone further."""
    matrices = model.hamiltonian(start[None] + _steps(start, axis, points))
    # Where the only two bands touch at zero, the energies themselves give no scale.
    least = _rounding(abs(jax.lax.stop_gradient(model.hoppings)))
    states = jax.lax.map(lambda own: _filled_states(own, least, filled), matrices)
    return jnp.concatenate([states, _shifted(model, states[:1], axis)])


def _shifted(model: TightBinding, states: Array, axis: int) -> Array:
    return states * jnp.exp(-2j * math.pi * model.fractions[None, :, axis, None])


def _links(left: Array, right: Array) -> Array:
    """The phase factor of each det⟨left|right⟩."""
    overlaps = matmul(left.conj().mT, right)
    if overlaps.shape[-1] == 1:
        return jnp.asarray(overlaps[..., 0, 0] / abs(overlaps[..., 0, 0]))
    links = jax.lax.map(jnp.linalg.det, overlaps.reshape(-1, *overlaps.shape[-2:]))
    return jnp.asarray(links / abs(links)).reshape(overlaps.shape[:-2])


def _rounding(energies: Array) -> Array:
    return jnp.asarray(16 * np.finfo(energies.dtype).eps * abs(energies).max())


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _filled_states(matrix: Array, least: Array, filled: int) -> Array:
    energies, states = jnp.linalg.eigh(matrix)
    gapped = (jnp.diff(energies)[filled - 1 : filled] > least + _rounding(energies)).all()
    return jnp.where(gapped, states[:, :filled], jnp.nan)


@_filled_states.defjvp
def _parallel(
    filled: int, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Only mixing with empty states changes a Berry phase, so filled bands may be degenerate."""
    energies, states = jnp.linalg.eigh(primals[0])
    full, empty = _filled_states(*primals, filled), states[:, filled:]
    mixing = matmul(empty.conj().T, matmul(tangents[0], full))
    return full, matmul(empty, mixing / (energies[None, :filled] - energies[filled:, None]))
