"""A band and its scatterers, fitted by gradient through the T-matrix to a spectrum among atoms."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probegym.analysts.stm.corral import find_peaks
from probegym.analysts.stm.dispersion import conductance
from probegym.analysts.stm.fitting import fit
from probegym.kernels.stm import surface_state
from probegym.kernels.stm.surface_state import Band
from probegym.physics.errors import InputError
from probegym.physics.stm.corral import corral_spectrum
from probegym.physics.stm.data import Spectrum

_POINTS = 192
_FITTED = {
    "bottom_ev": (-2.0, 1.0),
    "mass": (0.05, 2.0),
    "phase": (0.0, np.pi),
    "survival": (0.0, 1.0),
    "fermi_width_ev": (5e-4, 0.05),
    "bottom_width_ev": (2e-3, 0.1),
    "weight": (0.01, 20.0),
}


class BandFit(NamedTuple):
    """`noise_errors` are the standard errors of the fitted fields, from noise alone, and `misfit`
    the root mean square miss as a share of the mean dI/dV."""

    band: Band
    noise_errors: dict[str, float]
    misfit: float


def fit_band(spectra: list[Spectrum], atoms_nm: np.ndarray, point_nm: Any = None) -> BandFit:
    """The spectra are of one point, by default the first one's, and begin below the band.

    The model is the density of states times a quadratic, for the junction's transmission. The
    point may move by 1 nm, for drift.
    """
    order = spectra[0]["v"].argsort()
    if np.isnan(onset_ev := find_peaks(spectra).onset_mev / 1e3):
        raise InputError("The spectrum shows no onset of a band. Begin the sweep below it.")
    slopes = np.mean([conductance(own) for own in spectra], 0)[order]
    parts = np.array_split(np.stack([spectra[0]["v"][order], slopes], 1), min(_POINTS, len(order)))
    biases, slopes = np.array([part.mean(0) for part in parts]).T
    slopes = slopes / slopes.mean()
    atoms = np.asarray(atoms_nm) - (spectra[0].position_nm if point_nm is None else point_nm)

    def miss(mass: float) -> float:
        """A comb of peaks fits only near the right mass, so that is sought first."""
        band = Band(onset_ev, mass)
        states = np.asarray(_density(band, biases, corral_spectrum(band, biases, atoms, (0, 0))))
        design = np.stack([states * biases**n for n in range(3)], 1)
        return float(np.linalg.norm(design @ np.linalg.lstsq(design, slopes)[0] - slopes))

    usual = Band(onset_ev, min(np.geomspace(0.2, 0.6, 32).tolist(), key=miss))
    start = [getattr(usual, name) for name in _FITTED] + [0.05, 0.05, 0.7, 0, 0]
    bounds = np.transpose([*_FITTED.values(), *[(-1, 1)] * 2, *[(-np.inf, np.inf)] * 3])
    found, errors, misfit = fit(_misses, start, biases, slopes, atoms, bounds=tuple(bounds))
    named = (dict(zip(_FITTED, own.tolist(), strict=False)) for own in (found, errors))
    return BandFit(Band(**next(named)), next(named), misfit)


_density = jax.jit(surface_state.density)


def _misses(p: Any, biases_v: Any, slopes: Any, atoms_nm: Any) -> Any:
    band = Band(**dict(zip(_FITTED, p, strict=False)))
    scattered = corral_spectrum(band, biases_v, atoms_nm, p[-5:-3])
    return (
        surface_state.density(band, biases_v, scattered) * jnp.polyval(p[:-4:-1], biases_v) - slopes
    )
