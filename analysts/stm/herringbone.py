"""The herringbone of Au(111): its periods, and its domains."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, optimize

from probegym.analysts.stm import images
from probegym.kernels.stm.surface import zigzag
from probegym.physics.stm.data import Frame
from probegym.physics.stm.shapes import heading

_SMOOTH_NM, _WINDOW_NM, _PIXEL_NM = 1.1, 64.0, 0.8
_PERIODS_NM = (5.3, 7.4)
_MOST_WINDOWS = 12


class Stripes(NamedTuple):
    """In a window about `point_nm`. `direction_deg` is the mean of the two arms', anticlockwise
    from +x, and `period_nm` is across one arm. `explained` is the fit's share of the variance."""

    point_nm: np.ndarray
    direction_deg: float
    period_nm: float
    chevron_nm: float
    arm_deg: float
    explained: float


def find_stripes(frame: Frame) -> list[Stripes]:
    """A fit in each of some overlapping 64 nm windows, the best first. Steps and defects are
    masked.

    A window across a domain wall explains little.
    """
    z, raster = images.without_plane(images.heights(frame)), frame.raster
    waves = images.smoothed(frame, z, _SMOOTH_NM) - images.smoothed(frame, z, 1.3 * _SMOOTH_NM)
    strange = abs(waves) > 2.6 * np.median(abs(waves)) * 1.2
    strange = ndimage.binary_opening(strange)
    clean = ndimage.distance_transform_edt(~strange, raster.pixel_nm[::-1]) > 2.5
    clean = (clean | ~strange.any()) & np.pad(np.ones(np.subtract(z.shape, 6), bool), 3)
    side = min(_WINDOW_NM, *raster.size_nm)
    axis = np.arange(-side / 2, side / 2, _PIXEL_NM) + _PIXEL_NM / 2
    grid = np.stack(np.meshgrid(axis, axis), -1)
    spares = (size - side for size in raster.size_nm)
    lines = [np.linspace(-s / 2, s / 2, min(math.ceil(s / 40) + 1, _MOST_WINDOWS)) for s in spares]
    found = []
    for middle in itertools.product(*lines):
        points = raster.center_nm + (middle + grid) @ raster.axes
        weights = images.sampled(frame, clean.astype(float), points)
        own = images.sampled(frame, waves, points) * weights
        if weights.mean() > 0.2 and own.any():
            centre = points.mean((0, 1))
            found.append(_fitted(centre, points - centre, own, weights, raster.axes))
    return sorted(found, key=lambda own: -own.explained)


def domains(found: list[Stripes], explained: float = 0.6) -> list[Stripes]:
    """The best window of each direction."""
    kept: list[Stripes] = []
    for own in found:
        if own.explained >= explained and all(apart_deg(own, other) > 30 for other in kept):
            kept.append(own)
    return kept


def apart_deg(one: Stripes, other: Stripes) -> float:
    return abs((one.direction_deg - other.direction_deg + 90) % 180 - 90)


def _fitted(
    centre: np.ndarray, points: np.ndarray, waves: np.ndarray, weights: np.ndarray, axes: np.ndarray
) -> Stripes:
    # The zigzag spreads the stripes' peak into a row of them, along the stripes.
    power = fft.fftshift(abs(fft.fft2(waves, (256, 256))) ** 2)
    angles, across = np.radians(np.arange(0, 180, 1.0)), 1 / np.linspace(*_PERIODS_NM, 22)
    along = np.linspace(-0.1, 0.1, 41)[:, None] * heading(angles + np.pi / 2)[:, None, None]
    cycles = (across[:, None] * heading(angles)[:, None])[:, :, None] + along
    index = np.moveaxis(cycles @ axes.T * _PIXEL_NM * 256 + 128, -1, 0)[::-1]
    rows = ndimage.map_coordinates(power, index, order=1).sum(-1)
    best = np.unravel_index(rows.argmax(), rows.shape)
    angle, wavenumber = angles[best[0]], 2 * np.pi * across[best[1]]

    points, waves, weights = points.reshape(-1, 2), waves.ravel(), weights.ravel()
    u, v = points @ heading(angle), points @ heading(angle + np.pi / 2)
    bins = np.round(v - v.min()).astype(int)
    turned = waves * np.exp(-1j * wavenumber * u)
    profile = np.bincount(bins, turned.real) + 1j * np.bincount(bins, turned.imag)
    trials = np.meshgrid(np.arange(16, 44, 2.0), np.arange(0, 1, 0.05), np.radians([6, 12, 18, 24]))
    chevron, turn, arm = (own.reshape(-1, 1) for own in trials)
    bends = _bend(v.min() + np.arange(len(profile)), chevron, turn, arm)
    match = np.exp(-1j * wavenumber * bends) @ profile
    k = abs(match).argmax()
    points, waves, weights = points[::3], waves[::3], weights[::3]
    scale = math.sqrt(2 * (waves**2).sum() / (weights**2).sum())

    def misses(p: np.ndarray) -> np.ndarray:
        u, v = points @ heading(p[0]), points @ heading(p[0] + np.pi / 2)
        phase = p[1] * (u + _bend(v, *p[2:5])) + p[5]
        # The filter weakens the second harmonic, and the arms alike.
        return np.asarray(
            weights * (p[6] * np.cos(phase) + p[7] * np.cos(2 * phase)) - waves / scale
        )

    start = [angle, wavenumber, chevron[k, 0], turn[k, 0], arm[k, 0], np.angle(match[k]), 1, 0.1]
    p = optimize.leastsq(misses, start, ftol=1e-4, maxfev=200, full_output=True)[0]
    explained = 1 - (misses(p) ** 2).sum() / ((waves / scale) ** 2).sum()
    return Stripes(
        centre,
        (math.degrees(p[0]) + 90) % 180,
        2 * np.pi / p[1] * math.cos(p[4]),
        float(p[2]),
        abs(math.degrees(p[4])),
        float(explained),
    )


def _bend(v: np.ndarray, chevron: np.ndarray, turn: np.ndarray, arm: np.ndarray) -> np.ndarray:
    return np.asarray(zigzag(v / chevron + turn, chevron, arm))
