"""Permittivity in the infrared, and the heat that it carries across a gap."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import cumulative_trapezoid

from probegym.kernels.compmat import dielectric
from probegym.kernels.compmat.near_field import KELVIN_PER_CM, spectral_flux
from probegym.kernels.compmat.phonons import ForceConstants
from probegym.physics.checks import whole
from probegym.physics.compiling import is_traced
from probegym.physics.compmat.phonons import checked_lattice
from probegym.physics.compmat.precision import array, over_frequencies, positive, precise
from probegym.physics.errors import InputError

MAX_VALUES = 2**28
"""Of modes times frequencies."""
_permittivity = jax.jit(dielectric.permittivity)


class HeatFlux(NamedTuple):
    """Spectra are per cm⁻¹. `propagating_w_m2` is the part of the total that could leave a body."""

    total_w_m2: Any
    propagating_w_m2: Any
    spectrum_w_m2_cm: Any


@precise
def permittivity(
    constants: ForceConstants,
    masses_amu: ArrayLike,
    born_charges: ArrayLike,
    volume_a3: ArrayLike,
    wavenumbers_cm: ArrayLike,
    damping_cm: ArrayLike,
    eps_inf: ArrayLike = 1.0,
) -> Any:
    """ε = ε∞ + Σ_s Z_s Z_sᵀ/[ε₀V(ω_s² − ω² − iγω)] over the cell's modes, as [frequency, 3, 3].

    Born charges, in e, are a number for each site or [site, field, axis]; they must sum to zero.
    `eps_inf` is a number or a tensor. The force constants must hold no macroscopic field.
    """
    constants, masses, _ = checked_lattice(constants, masses_amu)
    charges, background = array("born_charges", born_charges), array("eps_inf", eps_inf)
    wavenumbers = positive("wavenumbers_cm", wavenumbers_cm, (-1,))
    unit = np.eye(constants.values_ev_a2.shape[-1], dtype=masses.dtype)
    charges = charges[:, None, None] * unit[None] if charges.ndim == 1 else charges
    background = background if background.ndim else background * unit
    if charges.shape != (len(masses), *unit.shape) or background.shape != unit.shape:
        raise InputError("Give a number or a tensor for each site's charge, and one for eps_inf.")
    if not is_traced(charges) and abs(charges.sum(0)).max() > 1e-3 * abs(charges).sum(0).max():
        raise InputError("The Born charges must sum to zero. Subtract their mean.")
    if len(wavenumbers) * len(masses) * len(unit) > MAX_VALUES:
        raise InputError(f"Modes times frequencies may be at most {MAX_VALUES:,}. Split them.")
    volume, damping = positive("volume_a3", volume_a3, ()), positive("damping_cm", damping_cm, ())
    found = _permittivity(constants, masses, charges, volume, damping, wavenumbers)
    return background[None] + jax.device_get(found)


def lorentz(wavenumbers_cm: Any, eps_inf: Any, to_cm: Any, lo_cm: Any, damping_cm: Any) -> Any:
    """ε = ε∞ [1 + (ω_LO² − ω_TO²)/(ω_TO² − ω² − iγω)]."""
    x = wavenumbers_cm if is_traced(wavenumbers_cm) else np.asarray(wavenumbers_cm)
    response = to_cm**2 - x * (x + 1j * damping_cm)
    return eps_inf * (1 + (lo_cm**2 - to_cm**2) / response)


@precise
def near_field_flux(
    eps_1: ArrayLike,
    eps_2: ArrayLike,
    wavenumbers_cm: ArrayLike,
    gap_nm: ArrayLike,
    temperatures_k: ArrayLike,
    refine: int | None = None,
    round_trips: bool = True,
) -> HeatFlux:
    """The net radiative flux from half-space 1 to half-space 2, at their two temperatures.

    Each ε is a number or has a value at each wavenumber, with Im ε ≥ 0. The wavenumbers rise, and
    must resolve ε: the total is their trapezoidal sum. Nodes along the surface are doubled until
    the spectrum settles to 0.1%, unless `refine` fixes their number at 480 times that; under jit,
    vmap or grad it is 4 unless given. Without `round_trips`, multiple reflections are left out.
    """
    wavenumbers = positive("wavenumbers_cm", wavenumbers_cm, (-1,))
    if len(wavenumbers) < 2 or not (is_traced(wavenumbers) or (np.diff(wavenumbers) > 0).all()):
        raise InputError("Give at least two wavenumbers, in rising order.")
    bodies = [array("A permittivity", own, "iufc") for own in (eps_1, eps_2)]
    if any(own.shape not in ((), wavenumbers.shape) for own in bodies):
        raise InputError(f"Each permittivity must be one number or {len(wavenumbers)}.")
    if any(not is_traced(own) and (own.imag < -1e-12 * abs(own)).any() for own in bodies):
        raise InputError("Im ε must not be negative. For fields as exp(+iωt), conjugate it.")
    if refine is not None:
        whole("refine", refine, 1, 64)
    columns = wavenumbers, *(own + 0j * wavenumbers for own in bodies)
    shared = positive("gap_nm", gap_nm, ()), positive("temperatures_k", temperatures_k, (2,))
    xp: Any = jnp if is_traced((columns, shared)) else np

    def spectra(times: int) -> Any:
        return over_frequencies(_flux, (times, round_trips, *shared), *columns, line=8, lines=32)

    summed = functools.partial(xp.trapezoid, x=wavenumbers)
    found = spectra(refine or (4 if xp is jnp else 1))
    if refine is None and xp is np:
        for times in (2, 4, 8, 16, 32, 64):
            coarse, found = found, spectra(times)
            if summed(abs(found - coarse).sum(0)) <= 1e-3 * summed(abs(found).sum(0)):
                break
        else:
            raise InputError("The resonances are too sharp to integrate. Give ε more loss.")
    return HeatFlux(summed(found.sum(0)), summed(found[0]), found.sum(0))


def thermal_wavenumbers(
    temperature_k: float, band_cm: tuple[float, float], damping_cm: float, count: int = 512
) -> np.ndarray:
    """From 1 cm⁻¹ to 20 k_BT, crowded in a band of resonances and thinning out beside it."""
    if not (temperature_k > 0 and damping_cm > 0 and 0 <= band_cm[0] <= band_cm[1]):
        raise InputError("temperature_k and damping_cm must be above zero, and band_cm must rise.")
    fine = np.geomspace(1, max(20 * temperature_k / KELVIN_PER_CM, 2 * band_cm[1]), 20_000)
    beside = np.maximum(np.maximum(band_cm[0] - fine, fine - band_cm[1]), 0)
    measure = cumulative_trapezoid(1 / (damping_cm + beside / 4), fine, initial=0)
    return np.asarray(np.interp(np.linspace(0, measure[-1], count), measure, fine))


def highest_peak(x: np.ndarray, y: np.ndarray) -> float | None:
    """Where y is largest, or None if a point over 0.5% away in x is a peak within 3% as high."""
    peaks = np.flatnonzero((y >= np.roll(y, 1)) & (y >= np.roll(y, -1)) & (y > 0.97 * y.max()))
    at = float(x[y.argmax()])
    return None if (abs(x[peaks] - at) > 0.005 * at).any() else at


def _flux(refine: int, round_trips: bool, gap: Any, temperatures: Any, x: Any, *eps: Any) -> Any:
    return spectral_flux(jnp.stack(eps), x, gap, temperatures, refine, round_trips)
