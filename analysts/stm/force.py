"""The short-range force, from frequency shifts over an atom and beside it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import signal, special

from probegym.analysts.stm.fitting import filled, fit
from probegym.kernels.stm.force import PN_NM_PER_MEV, Morse, Sensor, frequency_shift, sader_jarvis
from probegym.physics.errors import InputError
from probegym.physics.stm.data import Spectrum
from probegym.physics.stm.headers import lookup, number

_GRID = 512


class Curve(NamedTuple):
    """Δf against height, whose zero is arbitrary."""

    z_nm: np.ndarray
    shift_hz: np.ndarray


class Bond(NamedTuple):
    """A Morse force. `relative_errors` are the standard errors of the other three, from noise."""

    f_min_pn: float
    f_decay_pm: float
    e_bind_mev: float
    relative_errors: tuple[float, float, float]


def curve(spectrum: Spectrum) -> Curve:
    """At absolute heights, rising."""
    if spectrum.sweeps("z_abs"):
        z = spectrum["z_abs"]
    else:
        start = (number(lookup(spectrum.header, key)) for key in ("Z (m)", "Z offset (m)"))
        z = spectrum["z_rel"] + np.nansum(list(start))
    known = np.flatnonzero(np.isfinite(z + spectrum["df"]))
    if len(known) < 16 or not np.ptp(spectrum["df"][known]):
        raise InputError("A force needs a sweep of Z with 16 or more values of Δf.")
    order = known[z[known].argsort()]
    return Curve(1e9 * z[order], spectrum["df"][order])


def difference(over: Sequence[Spectrum], beside: Sequence[Spectrum]) -> Curve:
    """The mean Δf over an atom less that beside it, at equal heights, where all have one."""
    curves = [[curve(own) for own in group] for group in (over, beside)]
    z, every = curves[0][0].z_nm, curves[0] + curves[1]
    low, high = max(own.z_nm[0] for own in every), min(own.z_nm[-1] for own in every)
    if len(z := z[(z >= low - 1e-6) & (z <= high + 1e-6)]) < 16:
        raise InputError("The curves share too few heights. Sweep them over the same Z.")
    on, off = (
        np.mean([np.interp(z, *own) for own in group], 0) if group else 0 for group in curves
    )
    return Curve(z, np.asarray(on - off))


def bare(places: Sequence[Sequence[Spectrum]]) -> list[bool]:
    """Which places' curves are like the one that pulls least, at the heights that all share.

    Like means nearer to it than a fifth of the way to the least like.
    """
    every = [own for place in places for own in place]
    z = difference(every, []).z_nm
    means = np.array([np.mean([np.interp(z, *curve(own)) for own in place], 0) for place in places])
    means = signal.savgol_filter(means, max(len(z) // 10, 3) | 1, 2)
    means -= means[:, -len(z) // 8 :].mean(1, keepdims=True)
    flattest = means[abs(means).sum(1).argmin()]
    apart = abs(means - flattest).max(1)
    return [bool(own <= 0.2 * apart.max()) for own in apart]


def fit_forward(own: Curve, sensor: Sensor) -> Bond:
    """By gradient through the kernel of the frequency shift, so with no bias from an inversion."""
    z = own.z_nm - own.z_nm.min()

    def response(rate: float) -> float:
        x = rate * sensor.amplitude_nm
        return float(sensor.frequency_hz * special.i1e(x) / (1e3 * sensor[1] * sensor.amplitude_nm))

    start = _start(z, own.shift_hz, response)
    return _bond(*fit(_shift_misses, start, sensor, *filled(z, own.shift_hz))[:2])


def invert(own: Curve, sensor: Sensor, smooth_nm: float = 0.02) -> tuple[np.ndarray, np.ndarray]:
    """Heights, and the force in pN by Sader and Jarvis. Δf must have died away at the far end."""
    z = np.linspace(own.z_nm.min(), own.z_nm.max(), _GRID)
    order = own.z_nm.argsort()
    bins = np.round((own.z_nm[order] - z[0]) / (z[1] - z[0])).astype(int)
    counts = np.bincount(bins)
    at, means = (np.bincount(bins, v[order])[counts > 0] / counts[counts > 0] for v in own)
    width = int(np.clip(smooth_nm / (z[1] - z[0]), 5, _GRID // 4)) | 1
    shift = signal.savgol_filter(np.interp(z, at, means), width, 3)
    return z, np.asarray(_inverted(z - z[0], shift, sensor), float)


def fit_inverted(own: Curve, sensor: Sensor) -> Bond:
    """A Morse fit to `invert`, which inherits the few percent by which that formula is off."""
    z, force = invert(own, sensor)
    start = _start(z - z[0], force, lambda rate: 1.0)
    return _bond(*fit(_force_misses, start, z - z[0], force)[:2])


_inverted = jax.jit(sader_jarvis)


def _morse(p: Any) -> Morse:
    return Morse(jnp.exp(p[0]), jnp.exp(p[1]), p[2])


def _shift_misses(p: Any, sensor: Sensor, z_nm: Any, shift_hz: Any, used: Any) -> Any:
    return (frequency_shift(_morse(p).__call__, z_nm, sensor) + p[3] - shift_hz) * used


def _force_misses(p: Any, z_nm: Any, force_pn: Any) -> Any:
    return _morse(p)(z_nm) + p[3] - force_pn


def _start(z_nm: np.ndarray, values: np.ndarray, response: Any) -> list[float]:
    """Both a Morse force and its Δf are sums of two exponentials, so each rate has a linear fit."""
    best, found = math.inf, None
    for rate in np.geomspace(3, 50, 40):
        u = np.exp(-rate * z_nm)
        design = np.stack([-response(rate) * u, response(2 * rate) * u**2, np.ones_like(u)], 1)
        pull, push, level = np.linalg.lstsq(design, values)[0]
        miss = float(np.linalg.norm(design @ (pull, push, level) - values))
        if pull > 0 and push > 0 and miss < best:
            depth = pull**2 / push / (2 * rate * PN_NM_PER_MEV)
            best, found = (
                miss,
                [math.log(depth), math.log(rate), math.log(push / pull) / rate, level],
            )
    if found is None:
        raise InputError("The curve has no attractive well. Sweep past the minimum of Δf.")
    return found


def _bond(p: np.ndarray, errors: np.ndarray) -> Bond:
    own = Morse(math.exp(p[0]), math.exp(p[1]), p[2])
    spread = math.hypot(errors[0], errors[1]), float(errors[1]), float(errors[0])
    return Bond(own.least_pn, 1e3 / own.rate, own.depth_mev, spread)
