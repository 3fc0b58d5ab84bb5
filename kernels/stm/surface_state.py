"""A two-dimensional surface band, and its standing waves at steps and atoms.

The density of states is ρ = 1 + h · onset(E) · (1 + S), where S is what scattering adds. After
Crommie et al., Nature 363, 524 (1993) and Heller et al., Nature 369, 464 (1994).
"""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy import linalg
from jaxtyping import Array, Bool, Complex, Float

from probegym.kernels.batching import in_turn
from probegym.kernels.numerics import Number, matmul
from probegym.kernels.stm.special import bessel, struve

ROOT_2M = 5.123
"""√(2mₑ)/ħ in 1/(nm √eV)."""
NEAREST_NM = 0.3
"""The tip is never taken to be closer to a scatterer."""
_BOLTZMANN_EV = 8.617333e-5


class Band(eqx.Module):
    """The defaults are Cu(111) with Fe atoms. Of the two steps, the first descends from a terrace.

    An atom shifts the phase by `phase`, and `survival` of the amplitude stays in the band.
    """

    bottom_ev: Number = -0.44
    mass: Number = 0.38
    fermi_width_ev: Number = 0.006
    bottom_width_ev: Number = 0.018
    phase: Number = 1.2
    survival: Number = 0.45
    weight: Number = 0.6
    step_reflections: tuple[Number, Number] = (0.4, 0.5)
    step_phases: tuple[Number, Number] = (jnp.pi, jnp.pi)
    temperature_k: Number = 4.36


class Wave(NamedTuple):
    """One energy: the wavenumber and 1/L in 1/nm, and 1 above the band's bottom or else 0."""

    k: Array
    decay: Array
    open: Array


def _width_ev(band: Band, energy_ev: Array) -> Array:
    excess = band.bottom_width_ev - band.fermi_width_ev
    return jnp.asarray(band.fermi_width_ev + excess * (energy_ev / band.bottom_ev) ** 2)


def wave(band: Band, energy_ev: Array) -> Wave:
    """k = √(2m*(E − E₀))/ħ, and the coherence length L = ħ²k/(m*Γ)."""
    above = jnp.asarray(energy_ev - band.bottom_ev)
    k = ROOT_2M * jnp.sqrt(band.mass * jnp.where(above > 1e-7, above, 1))
    decay = band.mass * _width_ev(band, energy_ev) * ROOT_2M**2 / (2 * k)
    return Wave(k, decay, (above > 1e-7).astype(k.dtype))


def band_density(band: Band, energy_ev: Array) -> Array:
    """h · onset(E): the band's states on a clean terrace, where the bulk has 1."""
    width = jnp.hypot(_width_ev(band, energy_ev), 3.5 * _BOLTZMANN_EV * band.temperature_k)
    return jnp.asarray(
        band.weight * (0.5 + jnp.arctan(2 * (energy_ev - band.bottom_ev) / width) / jnp.pi)
    )


def density(band: Band, energy_ev: Array, scattered: Number = 0.0) -> Array:
    """ρ, given S."""
    return jnp.asarray(1 + band_density(band, energy_ev) * (1 + scattered))


def resolved(band: Band, energy_ev: Array, width_nm: Number) -> Array:
    """The share of a standing wave that a Gaussian apex sees: exp(−2π²σ²/p²), with p = π/k."""
    return jnp.exp(-2 * (wave(band, energy_ev).k * width_nm) ** 2)


def at_step(band: Band, energy_ev: Array, distance_nm: Array, side: int) -> Array:
    """S = r [cos θ J₀(2kd) + sin θ H₀(2kd)] exp(−2d/L) beside a straight step."""
    own, phase = wave(band, energy_ev), band.step_phases[side]
    x = jnp.maximum(2 * own.k * distance_nm, 1e-6)
    shape = jnp.cos(phase) * bessel(x)[0] + jnp.sin(phase) * struve(x)
    return jnp.asarray(
        own.open * band.step_reflections[side] * shape * jnp.exp(-2 * distance_nm * own.decay)
    )


def at_atom(band: Band, energy_ev: Array, distance_nm: Array) -> Array:
    """S beside one atom alone."""
    own, strength = wave(band, energy_ev), _strength(band)
    j, y = _damped(own, jnp.maximum(distance_nm, NEAREST_NM))
    scattered = strength * jax.lax.complex(j, y)
    return own.open * (2 * scattered.real * j + scattered.real**2 + scattered.imag**2)


def at_point(
    band: Band,
    energy_ev: Float[Array, ""],
    atoms_nm: Float[Array, "atom 2"],
    present: Bool[Array, " atom"],
    point_nm: Float[Array, "2"],
) -> Float[Array, ""]:
    """S = 2 Re(v·j) + v†Jv among many atoms, where (1 − cG/2) v = cg/2. Map it over energies."""
    own = wave(band, energy_ev)
    matrix, overlap, strengths = _system(band, own, atoms_nm, present)
    j, y = _damped(own, _distances(atoms_nm, point_nm[None])[:, 0])
    v = _solve(matrix, strengths * jax.lax.complex(j, y))
    pairs = v.real[:, None] * v.real[None] + v.imag[:, None] * v.imag[None]
    return own.open * (2 * jnp.sum(v.real * j) + jnp.sum(overlap * pairs))


def quadratic_form(
    band: Band,
    energy_ev: Float[Array, ""],
    atoms_nm: Float[Array, "atom 2"],
    present: Bool[Array, " atom"],
) -> Float[Array, "3 atom atom"]:
    """Real matrices with which S = jᵀ(Aj + By) + yᵀCy at any point, where g = j + iy."""
    own = wave(band, energy_ev)
    matrix, overlap, strengths = _system(band, own, atoms_nm, present)
    # Given all columns at once, OpenBLAS would start threads that then spin on the other cores.
    t = jax.vmap(functools.partial(_solve, matrix), out_axes=1)(jnp.diag(strengths))
    both = matmul(t.conj().T, matmul(overlap, t))
    return own.open * jnp.stack([both.real + 2 * t.real, -2 * (both.imag + t.imag), both.real])


def at_points(
    waves: Wave,
    forms: Float[Array, "energy 3 atom atom"],
    atoms_nm: Float[Array, "atom 2"],
    points_nm: Float[Array, "point 2"],
) -> Float[Array, "energy point"]:
    """S from each energy's `quadratic_form`. A CPU is fastest with some 256 points at a time."""
    distances, count = _distances(atoms_nm, points_nm), len(atoms_nm)

    def one(energy: tuple[Wave, Array]) -> Array:
        own, form = energy
        j, y = _damped(own, distances)
        b, c = jnp.split(matmul(form[1:].reshape(-1, count), y), 2)
        terms = j * (matmul(form[0], j) + b) + y * c
        # XLA is slow at a sum along the first axis, unless it is written out.
        for parts in (6, 4, 2, 2, 2, 2):
            terms = sum(jnp.split(terms, parts)) if len(terms) % parts == 0 else terms  # type: ignore[assignment]
        return terms.sum(0)

    return jnp.asarray(jax.lax.map(one, (waves, forms)))


def _solve(matrix: Array, right: Array) -> Array:
    """One system at a time on a CPU, where jaxlib 0.10's batched LAPACK calls can deadlock: each
    waits in the thread pool for work that it has put into that same pool."""
    factors = in_turn(lambda own: linalg.lu_factor(own))(jax.lax.stop_gradient(matrix))

    def solver(transposed: int) -> Any:
        one = in_turn(lambda lu, own: linalg.lu_solve(lu, own, trans=transposed))
        return lambda _, own: one(factors, own)

    product = functools.partial(matmul, matrix)
    return jnp.asarray(jax.lax.custom_linear_solve(product, right, solver(0), solver(1)))


def _strength(band: Band) -> Array:
    """c/2, with c = α exp(2iδ) − 1."""
    return jnp.asarray((band.survival * jnp.exp(2j * band.phase) - 1) / 2)


def _damped(own: Wave, distance_nm: Array) -> tuple[Array, Array]:
    j, y = bessel(own.k * distance_nm)
    damping = jnp.exp(-distance_nm * own.decay)
    return j * damping, y * damping


def _distances(atoms_nm: Array, points_nm: Array, least_nm: float = NEAREST_NM) -> Array:
    squares = sum((atoms_nm[:, i, None] - points_nm[None, :, i]) ** 2 for i in (0, 1))
    return jnp.sqrt(jnp.maximum(squares, least_nm**2))


def _system(
    band: Band, own: Wave, atoms_nm: Array, present: Array
) -> tuple[Complex[Array, "atom atom"], Float[Array, "atom atom"], Complex[Array, " atom"]]:
    """1 − cG/2, J, and each atom's c/2, which is 0 for one that is absent."""
    same = jnp.eye(len(atoms_nm), dtype=bool)
    distances = _distances(atoms_nm, atoms_nm, 0.05)
    j, y = _damped(own, distances)
    strengths = jnp.where(present, _strength(band), 0)
    matrix = jnp.where(same, 1, -strengths[:, None] * jax.lax.complex(j, y))
    return matrix, jnp.where(same, 1, j), strengths
