"""Thermal radiation across a vacuum gap between two isotropic, local, non-magnetic half-spaces.

Q = ∫ dω [Θ(T₁) − Θ(T₂)] ∫ β dβ Σ_{s,p} τ/4π², with Θ = ħω n(ω, T), after Polder and Van Hove
(1971). With D = |1 − r₁r₂ exp(2i k_z d)|², τ is (1 − |r₁|²)(1 − |r₂|²)/D for propagating waves and
4 Im r₁ Im r₂ exp(−2d Im k_z)/D for evanescent ones.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from probegym.kernels.numerics import power

KELVIN_PER_CM = 1.438776877
_FIRST_RADIATION_W_M2_CM4 = 3.741771852e-8
"""2πhc², for wavenumbers in cm⁻¹."""


def spectral_flux(
    permittivities: Complex[Array, "2 frequency"],
    wavenumbers_cm: Float[Array, " frequency"],
    gap_nm: Float[Array, ""],
    temperatures_k: Float[Array, "2"],
    refine: int = 1,
    round_trips: bool = True,
) -> Float[Array, "2 frequency"]:
    """From the first body to the second, in W/m² per cm⁻¹: propagating, then evanescent waves.

    The integral over β takes 480 × `refine` nodes. Without `round_trips`, D = 1.
    """
    phase = (2e-7 * math.pi * wavenumbers_cm * gap_nm)[:, None]
    bodies = permittivities[..., None]

    def summed(normal: Array, weights: Array, evanescent: bool) -> Array:
        """∫ Σ τ k_z dk_z, in units of ω/c."""
        kz = 1j * normal if evanescent else normal + 0j
        inside = _root(bodies.real - 1 + (kz**2).real[None], abs(bodies.imag))
        trip, total = jnp.exp(2j * kz * phase), jnp.zeros_like(phase)
        for outside in (kz[None], bodies * kz[None]):
            one, two = (outside - inside) * (outside + inside).conj() / power(outside + inside)
            if evanescent:
                passed = 4 * one.imag * two.imag * trip.real
            else:
                passed = (1 - power(one)) * (1 - power(two))
            total += passed / power(1 - one * two * trip) if round_trips else passed
        return (total * normal * weights).sum(1)

    # Each medium's light line is a kink, and so the end of a stretch that is even in log k_z.
    reach, least = 15 / phase, 1e-4 * jnp.minimum(1, 1 / phase)
    kinks = jnp.clip(jnp.sqrt(abs(bodies - 1)), least[None], reach[None])
    ends = jax.lax.stop_gradient(jnp.log(jnp.stack([least, *jnp.sort(kinks, 0), reach])))
    normals, weights = [], []
    for low, high, panels in zip(ends[:-1], ends[1:], (10, 2, 14), strict=True):
        share, weight = (own[None].astype(phase.dtype) for own in unit_nodes(panels * refine))
        normals.append(jnp.exp(low + (high - low) * share))
        weights.append(normals[-1] * (high - low) * weight)
    straight, spread = (jnp.asarray(own[None], phase.dtype) for own in unit_nodes(4 * refine))
    transfers = [
        summed(straight, spread, False),
        summed(jnp.concatenate(normals, 1), jnp.concatenate(weights, 1), True),
    ]
    x = KELVIN_PER_CM * jnp.outer(1 / temperatures_k, wavenumbers_cm)
    hot, cold = -jnp.exp(-x) / jnp.expm1(-x)
    black = _FIRST_RADIATION_W_M2_CM4 * wavenumbers_cm**3 * (hot - cold)
    return jnp.stack([black * own for own in transfers])


def unit_nodes(panels: int, order: int = 16) -> tuple[np.ndarray, np.ndarray]:
    """Gauss nodes and weights on (0, 1), crowded so that square roots at the ends do no harm."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    angles = math.pi * (np.arange(panels)[:, None] + (nodes[None] + 1) / 2).ravel() / panels
    return np.sin(angles / 2) ** 2, math.pi / 4 * np.sin(angles) * np.tile(weights, panels) / panels


def _root(real: Array, imaginary: Array) -> Array:
    """The square root with Im ≥ 0, of a number with Im ≥ 0."""
    size = jnp.sqrt(real**2 + imaginary**2 + np.finfo(real.dtype).tiny)
    large = jnp.sqrt((size + abs(real)) / 2)
    small = imaginary / (2 * large)
    return jax.lax.complex(jnp.where(real > 0, large, small), jnp.where(real > 0, small, large))
