"""Interatomic energies in eV, as differentiable functions of positions in Å."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from probegym.kernels.compmat.bonds import Bonds
from probegym.kernels.numerics import Number, matmul


class Potential(eqx.Module):
    """An energy that depends on the distances between atoms, up to a cutoff."""

    cutoff_a: eqx.AbstractVar[Number]

    @abc.abstractmethod
    def energy(self, bonds: Bonds, distances_a: Float[Array, " bond"]) -> Float[Array, ""]:
        """Each pair of atoms is listed once."""


class Energy(eqx.Module):
    """A potential on a bond list that has each pair once. Call it with the atoms' positions."""

    potential: Potential
    bonds: Bonds
    cell_a: Float[Array, "axis axis"]

    def __call__(self, positions_a: Float[Array, "atom axis"]) -> Float[Array, ""]:
        bonds = self.bonds
        shifts = matmul(bonds.offset.astype(self.cell_a.dtype), self.cell_a)
        vectors = positions_a[bonds.second] - positions_a[bonds.first] + shifts
        return self.potential.energy(bonds, jnp.sqrt((vectors**2).sum(1)))


class Morse(Potential):
    """E = Σ_pairs D (x² − 2x) f(r), with x = exp[−α(r − r₀)]. For f see `taper`."""

    depth_ev: Number
    alpha_per_a: Number
    r0_a: Number
    taper_a: Number
    cutoff_a: Number

    def energy(self, bonds: Bonds, distances_a: Array) -> Array:
        x = jnp.exp(-self.alpha_per_a * (distances_a - self.r0_a))
        return jnp.sum(
            self.depth_ev * x * (x - 2) * taper(distances_a, self.taper_a, self.cutoff_a)
        )


class SecondMomentEam(Potential):
    """E = Σ_pairs 2A e^(−ps) f(r) − Σ_i √(Σ_j ξ² e^(−2qs) f(r)), with s = r/r₀ − 1.

    After Cleri and Rosato (1993). For f see `taper`.
    """

    repulsion_ev: Number
    hopping_ev: Number
    p: Number
    q: Number
    r0_a: Number
    taper_a: Number
    cutoff_a: Number

    def terms(self, distances_a: Array) -> tuple[Array, Array]:
        """A pair's energy, and the density that each of its atoms gives the other."""
        s, f = distances_a / self.r0_a - 1, taper(distances_a, self.taper_a, self.cutoff_a)
        pair = 2 * self.repulsion_ev * jnp.exp(-self.p * s)
        return f * pair, f * self.hopping_ev**2 * jnp.exp(-2 * self.q * s)

    def energy(self, bonds: Bonds, distances_a: Array) -> Array:
        pair, density = self.terms(distances_a)
        return pair.sum() - jnp.sqrt(_gathered(bonds, density, density) + 1e-20).sum()


class Splines(eqx.Module):
    """Cubic pieces on an even grid from 0, highest power first. The last piece is continued."""

    coefficients: Float[Array, "table piece 4"]
    step: Float[Array, ""]

    def __call__(self, tables: Int[Array, " n"], x: Float[Array, " n"]) -> Float[Array, " n"]:
        piece = jnp.clip(x / self.step, 0, self.coefficients.shape[1] - 1).astype(jnp.int32)
        (a, b, c, d), t = self.coefficients[tables, piece].T, x - piece * self.step
        return jnp.asarray(((a * t + b) * t + c) * t + d)


class TabulatedEam(Potential):
    """E = Σ_i F_i(Σ_j ρ_j(r)) + Σ_pairs φ_ij(r), where `species` picks each atom's tables."""

    embedding: Splines
    density: Splines
    pair_times_r: Splines
    species: Int[Array, " atom"]
    cutoff_a: Number

    def energy(self, bonds: Bonds, distances_a: Array) -> Array:
        near, r = distances_a < self.cutoff_a, jnp.minimum(distances_a, self.cutoff_a)
        first, second = self.species[bonds.first], self.species[bonds.second]
        pair = self.pair_times_r(first * len(self.density.coefficients) + second, r) / r
        total = _gathered(bonds, near * self.density(second, r), near * self.density(first, r))
        return jnp.sum(near * pair) + self.embedding(self.species, total).sum()


def taper(distances_a: Array, start_a: Number, cutoff_a: Number) -> Array:
    """f = 1 − 10t³ + 15t⁴ − 6t⁵, as t goes from 0 at the start to 1 at the cutoff."""
    t = jnp.clip((distances_a - start_a) / (cutoff_a - start_a), 0, 1)
    return (1 - t) ** 3 * (1 + 3 * t + 6 * t**2)


def _gathered(bonds: Bonds, at_first: Array, at_second: Array) -> Array:
    total = jax.ops.segment_sum(at_first, bonds.first, bonds.sites)
    return total.at[bonds.second].add(at_second)
