"""The tunnel junction, after Tersoff and Hamann, Phys. Rev. B 31, 805 (1985).

I = G ∫₀^V ρs(E) ρt(E − V) exp(−2κd √(1 − (E − V/2)/2φ)) dE, with the sample at the bias V.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import legendre

from probegym.kernels.numerics import Number
from probegym.kernels.stm import surface_state
from probegym.kernels.stm import tip as tips
from probegym.kernels.stm.surface_state import ROOT_2M, Band
from probegym.kernels.stm.tip import Tip

CONDUCTANCE_NA_PER_V = 1e4
"""G, which is 10 µS."""
CONTACT_OHM = 12_906.0
"""One quantum of conductance. A junction of less resistance has crashed."""

Density = Callable[[Array], Array]
"""A sample's density of states against energy."""


class Junction(NamedTuple):
    """A tip over a sample."""

    tip: Tip
    sample_work_function_ev: Number = 4.3

    @property
    def barrier_ev(self) -> Array:
        return jnp.asarray((self.tip.work_function_ev + self.sample_work_function_ev) / 2)

    @property
    def kappa(self) -> Array:
        """In 1/nm."""
        return ROOT_2M * jnp.sqrt(self.barrier_ev)

    def weight(self, energy_ev: Array, bias_v: Number, gap_nm: Number) -> Array:
        """What multiplies ρs(E) in the current, in nA/eV."""
        lowered = jnp.sqrt(1 - (energy_ev - bias_v / 2) / (2 * self.barrier_ev))
        through = jnp.exp(-2 * self.kappa * gap_nm * lowered)
        return CONDUCTANCE_NA_PER_V * tips.density(self.tip, energy_ev - bias_v) * through

    def weight_slope(self, energy_ev: Array, bias_v: Array, gap_nm: Number) -> Array:
        """Its derivative in the bias."""
        ones = jnp.ones_like(bias_v)
        slope: Array = jax.jvp(lambda v: self.weight(energy_ev, v, gap_nm), (bias_v,), (ones,))[1]
        return slope


def tunnel(
    junction: Junction, density: Density, bias_v: Number, gap_nm: Number, nodes: int = 256
) -> tuple[Array, Array]:
    """I in nA and dI/dV in nA/V, at one bias."""
    bias_v = jnp.asarray(bias_v)
    energies = bias_v * (jnp.arange(nodes, dtype=bias_v.dtype) + 0.5) / nodes
    states = density(energies) * bias_v / nodes
    edge = density(bias_v) * junction.weight(bias_v, bias_v, gap_nm)
    current = jnp.sum(states * junction.weight(energies, bias_v, gap_nm))
    return current, edge + jnp.sum(states * junction.weight_slope(energies, bias_v, gap_nm))


def gap(junction: Junction, density: Density, bias_v: Number, current_na: Number) -> Array:
    """The gap in nm at which so much current flows. The bias must not be 0."""
    ohmic = CONDUCTANCE_NA_PER_V * jnp.abs(bias_v) / current_na

    def miss(gap_nm: Array) -> Array:
        return jnp.log(jnp.abs(tunnel(junction, density, bias_v, gap_nm)[0]) / current_na)

    def newton(gap_nm: Array, _: None) -> tuple[Array, None]:
        value, slope = jax.value_and_grad(miss)(gap_nm)
        return gap_nm - value / slope, None

    found: Array = jax.lax.scan(newton, jnp.log(ohmic) / (2 * junction.kappa), length=3)[0]
    return found


class Nodes(NamedTuple):
    """A rule of quadrature on −1 to 1."""

    places: np.ndarray
    weights: np.ndarray


def gauss(count: int) -> Nodes:
    return Nodes(*legendre.leggauss(count))


def half_circle(count: int) -> Nodes:
    """A lock-in's first harmonic is its amplitude times this mean of dI/dV over the modulation."""
    angles = np.pi * np.arange(1, count + 1) / (count + 1)
    return Nodes(np.cos(angles), np.sin(angles) ** 2 * 2 / (count + 1))


def lock_in(
    junction: Junction, density: Density, bias_v: Number, gap_nm: Number, amplitude_v: Number
) -> Array:
    """dI/dV in nA/V, as broadened by a modulation of this peak amplitude."""
    places, weights = half_circle(31)
    slopes = jax.vmap(lambda v: tunnel(junction, density, v, gap_nm)[1])
    return jnp.sum(slopes(bias_v + amplitude_v * places) * weights)  # type: ignore[no-untyped-call]


class Window(NamedTuple):
    """How standing waves enter an image. With S at `energies_ev`, and in units of the current on a
    clean terrace, I is 1 + weights[0]·S and dI/dV is slope + weights[1]·S."""

    energies_ev: Float[Array, " energy"]
    weights: Float[Array, "2 energy"]
    slope: Float[Array, ""]


def window(
    junction: Junction,
    band: Band,
    bias_v: Number,
    gap_nm: Number,
    amplitude_v: Number = 0.0,
    nodes: tuple[Nodes, Nodes] | None = None,
    blur_nm: Number = 0.0,
) -> Window:
    """`nodes` are those of the bias window, in k, and of the modulation: by default 8 and 5.

    `blur_nm` adds to the apex's width.
    """
    bias_v = jnp.asarray(bias_v)

    def clean(energy_ev: Array) -> Array:
        return surface_state.density(band, energy_ev)

    ends = jnp.stack([jnp.zeros_like(bias_v), bias_v]) - band.bottom_ev
    first, last = jnp.sqrt(jnp.maximum(ends, 1e-8))
    (places, shares), (offsets, parts) = nodes or (gauss(8), half_circle(5))
    roots = (first + last) / 2 + (last - first) / 2 * places
    inside, widths = band.bottom_ev + roots**2, (last - first) * roots * shares
    edges = bias_v + amplitude_v * offsets
    on_current = [widths * junction.weight(inside, bias_v, gap_nm), jnp.zeros_like(edges)]
    on_slope = [
        widths * junction.weight_slope(inside, bias_v, gap_nm),
        parts * junction.weight(edges, edges, gap_nm),
    ]
    energies = jnp.concatenate([inside, edges])
    resolved = surface_state.resolved(band, energies, jnp.hypot(junction.tip.width_nm, blur_nm))
    current = tunnel(junction, clean, bias_v, gap_nm)[0]
    scale = surface_state.band_density(band, energies) * resolved / current
    weights = jnp.stack([jnp.concatenate(row) * scale for row in (on_current, on_slope)])
    slope = lock_in(junction, clean, bias_v, gap_nm, amplitude_v)
    return Window(energies, weights, slope / current)
