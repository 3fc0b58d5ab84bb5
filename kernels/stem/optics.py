"""The electron beam: wavelength, probe, detectors and free propagation."""

from typing import TypeVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from probegym.kernels.numerics import phasor
from probegym.kernels.stem.grid import Grid

_REST_ENERGY_KEV = 510.99895
_HC_KEV_A = 12.3984198

BAND_TAPER = 0.03
"""The outer share of the band over which `band_mask` falls to zero."""

_Real = TypeVar("_Real", float, Array)


def wavelength_a(energy_kev: _Real) -> _Real:
    """λ = hc/√(E(2mc² + E))."""
    return _HC_KEV_A / (energy_kev * (2 * _REST_ENERGY_KEV + energy_kev)) ** 0.5  # type: ignore[no-any-return]


def interaction_a(energy_kev: Array) -> Array:
    """γλ, which turns a scattering factor in Å into a phase in rad·Å²."""
    return (1 + energy_kev / _REST_ENERGY_KEV) * wavelength_a(energy_kev)


class Probe(eqx.Module):
    """A coherent convergent probe. Azimuths run from +x towards +y.

    The spectrum carries exp(−iχ), with α the angle and φ the azimuth:
    χ = 2π/λ·[α²/2·(−defocus + A·cos 2(φ − φ_A)) + α³/3·B·cos(φ − φ_B) + α⁴/4·Cs].
    Positive defocus focuses below the entrance face. A, B and Cs are Krivanek's C12, C21, C30.
    """

    energy_kev: Float[Array, ""]
    semiangle_mrad: Float[Array, ""]
    defocus_a: Float[Array, ""]
    astigmatism_a: Float[Array, ""]
    astigmatism_deg: Float[Array, ""]
    coma_a: Float[Array, ""]
    coma_deg: Float[Array, ""]
    spherical_a: Float[Array, ""]


def probe_spectrum(probe: Probe, grid: Grid) -> Complex[Array, "y x"]:
    """The probe at the grid's origin, in FFT order, with Σ|ψ(k)|² = 1."""
    wavelength = wavelength_a(probe.energy_kev)
    kx, ky = grid.frequencies()
    ax, ay = wavelength * kx, wavelength * ky
    a2 = ax**2 + ay**2
    twofold, onefold = 2 * jnp.deg2rad(probe.astigmatism_deg), jnp.deg2rad(probe.coma_deg)
    path_a = (
        -probe.defocus_a * a2 / 2
        + probe.astigmatism_a
        * ((ax**2 - ay**2) * jnp.cos(twofold) / 2 + ax * ay * jnp.sin(twofold))
        + probe.coma_a * a2 * (ax * jnp.cos(onefold) + ay * jnp.sin(onefold)) / 3
        + probe.spherical_a * a2**2 / 4
    )
    amplitude = grid.disc(1e-3 * probe.semiangle_mrad / wavelength)
    return amplitude / jnp.sqrt(jnp.sum(amplitude**2)) * phasor(-2 * jnp.pi * path_a / wavelength)


def annular_detectors(
    detectors_mrad: Float[Array, "detector 2"], energy_kev: Float[Array, ""], grid: Grid
) -> Float[Array, "detector y x"]:
    """The share of each Fourier pixel that falls between each (inner, outer) pair of angles."""
    radii = 1e-3 * detectors_mrad / wavelength_a(energy_kev)
    return jnp.stack([grid.disc(outer) - grid.disc(inner) for inner, outer in radii])


def band_mask(k: Array, band_per_a: Float[Array, ""]) -> Array:
    """The antialias aperture: 1 inside the band, with a raised-cosine edge that ends at it."""
    edge = jnp.clip((k / band_per_a - 1) / BAND_TAPER + 1, 0, 1)
    return (1 + jnp.cos(jnp.pi * edge)) / 2


def propagators(
    distances_a: Float[Array, " n"],
    tilt_mrad: Float[Array, "2"],
    energy_kev: Float[Array, ""],
    grid: Grid,
) -> tuple[Complex[Array, "n 1 x"], Complex[Array, "n y 1"]]:
    """The x and y factors of exp(−iπλ·dz·k² − 2πi·dz·k·tan θ) for each distance dz.

    A positive tilt θ moves the beam towards +x (or +y) of the specimen as it descends.
    The Fresnel approximation holds while dz·α⁴ ≪ λ, and the shear while θ ≲ 100 mrad.
    """
    wavelength, slope = wavelength_a(energy_kev), jnp.tan(1e-3 * tilt_mrad)
    dz = distances_a[:, None, None]
    along_x, along_y = (
        phasor(-jnp.pi * dz * (k * (wavelength * k + 2 * slope[axis]))[None])
        for axis, k in enumerate(grid.frequencies())
    )
    return along_x, along_y
