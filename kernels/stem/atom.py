"""What one atom does to the beam, as spectra that can be placed anywhere exactly.

The exponential of a sharp potential aliases on any affordable grid, so the same atom would
scatter up to 10% differently on a pixel and between two. Each kind of atom is therefore
exponentiated once, alone at the origin of a small grid, and split as

    t(r) = exp(i·smooth(r))·(1 + core(r)).

Smooth phases add between atoms and exponentiate without aliasing; cores do not overlap, so they
add too. Both sums are linear, and a Fourier shift places their terms without error.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from probegym.kernels.numerics import matmul, phasor, power
from probegym.kernels.stem.grid import Grid, fft_indices
from probegym.kernels.stem.optics import (
    Probe,
    annular_detectors,
    band_mask,
    interaction_a,
    probe_spectrum,
    wavelength_a,
)

_SMOOTHING_A = 0.2

_CHANNELLING = 0.6
"""The share of the blur in `diffuse_spectra` that is applied: a channelled wave is sharper than a
probe and needs less. The model's one fitted number, set against frozen-phonon multislice of Si,
SrTiO3 and Au along [001]."""


class Atom(eqx.Module):
    """A kind of atom. `rms_a` is the per-axis displacement to average over; 0 is a sharp atom."""

    coefficients: Float[Array, "*kind 2 5"]
    rms_a: Float[Array, "*kind"]


def lobato(coefficients: Float[Array, "2 5"], k: Array) -> Array:
    """The electron scattering factor f(k) = Σ aᵢ(2 + bᵢk²)/(1 + bᵢk²)² in Å, k = angle/λ in 1/Å.

    For neutral atoms; it tends to the Rutherford limit at large k.
    Lobato and Van Dyck, Acta Cryst. A70, 636 (2014).
    """
    a, b = (row.reshape((5,) + (1,) * k.ndim) for row in coefficients)
    inverse = 1 / (1 + b * k[None] ** 2)
    return jnp.sum(a * inverse * (1 + inverse), axis=0)


def transmission_spectra(
    atom: Atom, energy_kev: Float[Array, ""], atom_grid: Grid, grid: Grid
) -> Float[Array, "3 y half"]:
    """The spectra on `grid`, in Å², of the smooth phase and the core's real and imaginary parts.

    They describe the thermal mean of exp(+iφ), with φ(k) = γλ·f(k) formed on `atom_grid`.
    """

    def phases(k: Array) -> tuple[Array, Array]:
        mean = interaction_a(energy_kev) * lobato(atom.coefficients, k) * _gaussian(atom.rms_a, k)
        smooth = mean * _gaussian(_SMOOTHING_A, k)
        return smooth, mean - smooth

    k = atom_grid.radii()
    smooth, sharp = (_profile(part, atom_grid) for part in phases(k))
    mean = _convolve(_scattered(atom, energy_kev, atom_grid), _gaussian(atom.rms_a, k))
    # Only what is nonlinear in φ goes through the small grid: it alone is compact.
    core = (1 + mean) * phasor(-smooth) - 1
    smooth_spectrum, sharp_spectrum = phases(grid.radii(half=True))
    return jnp.stack(
        [
            smooth_spectrum,
            _spectrum(core.real, atom_grid, grid),
            _spectrum(core.imag - sharp, atom_grid, grid) + sharp_spectrum,
        ]
    )


def diffuse_spectra(
    atom: Atom,
    probe: Probe,
    detectors_mrad: Float[Array, "detector 2"],
    band_per_a: Float[Array, ""],
    atom_grid: Grid,
    grid: Grid,
) -> Float[Array, "detector y half"]:
    """The spectrum of σ(r), such that ∫|ψ|²σ is what the atom sends incoherently to a detector.

    With τ = exp(iφ) − 1 and ⟨⟩ the thermal mean, σ = ⟨τ*·(τ ⊗ W)⟩ − ⟨τ⟩*·(⟨τ⟩ ⊗ W′): all
    scattering into the detector W, less the elastic part W′ inside the band, which the wave
    itself brings there. W is smeared by the aperture, which makes the scan's mean exact for a
    thin specimen.

    Smearing raises σ by a share R ≈ 2α²/θ². To second order in α/θ that gain belongs to |∇ψ|²,
    not |ψ|², which a blur of exp(−R·k²/k_α²) reproduces for an unscattered probe.
    """
    k = atom_grid.radii()
    blur, inside = _gaussian(atom.rms_a, k), band_mask(k, band_per_a) ** 2
    sharp = _scattered(atom, probe.energy_kev, atom_grid)
    mean = _convolve(sharp, blur)
    intensity = power(jnp.fft.fft2(sharp))
    aperture = jnp.fft.fft2(power(probe_spectrum(probe, atom_grid)))
    aperture_per_a = 1e-3 * probe.semiangle_mrad / wavelength_a(probe.energy_kev)

    def cross_section(detector: Array) -> Array:
        total = _convolve(detector, aperture).real
        elastic = _convolve(detector * inside, aperture).real * inside
        everything = _convolve((sharp.conj() * _convolve(sharp, total)).real, blur).real
        coherent = (mean.conj() * _convolve(mean, elastic)).real
        smeared = jnp.sum(intensity * (total - elastic * blur**2))
        plain = jnp.sum(intensity * detector * (1 - (inside * blur) ** 2))
        gain = jnp.clip(smeared / jnp.maximum(plain, 1e-12) - 1, 0, 1)
        spread = jnp.exp(-_CHANNELLING * gain * (grid.radii(half=True) / aperture_per_a) ** 2)
        return _spectrum(everything - coherent, atom_grid, grid) * spread

    return jax.vmap(cross_section)(annular_detectors(detectors_mrad, probe.energy_kev, atom_grid))


def _gaussian(sigma_a: float | Array, k: Array) -> Array:
    return jnp.exp(-2 * (jnp.pi * sigma_a * k) ** 2)


def _profile(spectrum: Array, grid: Grid) -> Float[Array, "y x"]:
    return jnp.fft.ifft2(spectrum).real / jnp.prod(grid.pixel_a)


def _convolve(field: Array, spectrum: Array) -> Complex[Array, "y x"]:
    return jnp.fft.ifft2(jnp.fft.fft2(field) * spectrum)


def _scattered(atom: Atom, energy_kev: Array, grid: Grid) -> Complex[Array, "y x"]:
    """exp(iφ) − 1 of the sharp atom."""
    spectrum = interaction_a(energy_kev) * lobato(atom.coefficients, grid.radii())
    return phasor(_profile(spectrum, grid)) - 1


def _spectrum(profile: Float[Array, "ay ax"], atom_grid: Grid, grid: Grid) -> Array:
    """The Fourier transform of an even, compact profile at the frequencies of another grid."""
    along_x, along_y = (
        pixel * jnp.cos(2 * jnp.pi * pixel * jnp.outer(k, jnp.asarray(fft_indices(n), k.dtype)))
        for k, n, pixel in zip(
            grid.frequencies(half=True), atom_grid.shape[::-1], atom_grid.pixel_a, strict=True
        )
    )
    return matmul(along_y, matmul(profile, along_x.T))
