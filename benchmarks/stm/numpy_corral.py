"""A corral's standing waves in NumPy and SciPy: the peer for speed, and the float64 reference.

It shares no code with the kernels.
"""

from typing import Any

import numpy as np
from scipy import special

_STEP = 1e-3
_X = np.arange(200_000) * _STEP
_TABLE = special.hankel1(0, np.maximum(_X, _STEP))
_SLOPES = np.diff(_TABLE)
_POINTS, _ENERGIES = 256, 8
"""How many are handled at once. These were the fastest of the powers of two."""


def ring(count: int = 48, radius_nm: float = 7.13) -> np.ndarray:
    """By default, the corral of Crommie et al., Science 262, 218 (1993)."""
    angles = 2 * np.pi * np.arange(count) / count
    return np.asarray(radius_nm * np.stack([np.cos(angles), np.sin(angles)], 1))


def corral_map(band: Any, energies: np.ndarray, atoms: np.ndarray, points: np.ndarray) -> Any:
    """S as [energy, point]."""
    matrices, overlaps = _system(band, energies, atoms)
    transfer = np.linalg.inv(matrices).swapaxes(1, 2) * _strength(band)
    found = np.empty((len(energies), len(points)))
    for first in range(0, len(points), _POINTS):
        distances = np.maximum(_distances(points[first : first + _POINTS], atoms), 0.3)
        for index, overlap in enumerate(overlaps):
            g = _green(band, energies[index], distances)
            found[index, first : first + _POINTS] = _scattered(g, g @ transfer[index], overlap)
    return found * (energies > band.bottom_ev)[:, None]


def corral_spectrum(band: Any, energies: np.ndarray, atoms: np.ndarray, point: np.ndarray) -> Any:
    """S at one point."""
    found, distances = [], np.maximum(_distances(point[None], atoms), 0.3)
    for own in np.split(energies, range(_ENERGIES, len(energies), _ENERGIES)):
        matrices, overlaps = _system(band, own, atoms)
        g = _green(band, own[:, None, None], distances)
        v = np.linalg.solve(matrices, _strength(band) * g.swapaxes(1, 2)).swapaxes(1, 2)
        found.append(_scattered(g, v, overlaps)[:, 0])
    return np.concatenate(found) * (energies > band.bottom_ev)


def _strength(band: Any) -> Any:
    return (band.survival * np.exp(2j * band.phase) - 1) / 2


def _distances(a: np.ndarray, b: np.ndarray) -> Any:
    return np.sqrt((a[:, :1] - b[:, 0]) ** 2 + (a[:, 1:] - b[:, 1]) ** 2)


def _green(band: Any, energy: Any, distances: np.ndarray) -> Any:
    k = 5.123 * np.sqrt(band.mass * np.maximum(energy - band.bottom_ev, 1e-7))
    excess = band.bottom_width_ev - band.fermi_width_ev
    width = band.fermi_width_ev + excess * (energy / band.bottom_ev) ** 2
    place = distances * (k / _STEP)
    index = place.astype(np.intp)
    tabulated = _TABLE.take(index) + (place - index) * _SLOPES.take(index)
    return tabulated * np.exp(distances * (-band.mass * width * 5.123**2 / (2 * k)))


def _system(band: Any, energies: np.ndarray, atoms: np.ndarray) -> tuple[Any, Any]:
    same = np.eye(len(atoms), dtype=bool)
    g = _green(band, energies[:, None, None], _distances(atoms, atoms))
    return np.where(same, 1, -_strength(band) * g), np.where(same, 1, g.real)


def _scattered(g: np.ndarray, v: np.ndarray, overlap: np.ndarray) -> Any:
    real, imaginary = np.ascontiguousarray(v.real), np.ascontiguousarray(v.imag)
    dot = "...m,...m->..."
    first = np.einsum(dot, real, 2 * g.real + real @ overlap)
    return first + np.einsum(dot, imaginary, imaginary @ overlap)
