"""A ring of atoms: its circle, its gap, and the resonances at its centre."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, optimize, signal, special

from probegym.analysts.stm import images
from probegym.analysts.stm.dispersion import conductance
from probegym.physics.errors import InputError
from probegym.physics.stm.data import Frame, Spectrum
from probegym.physics.stm.shapes import PROMINENCE, heading, prominent

_BAND_NM = 1.3
_CLEAR = 8.0
"""A peak's prominence is at least so many times the noise that smoothing leaves."""


class Ring(NamedTuple):
    """`filled` is the share of the circle along which something stands."""

    centre_nm: np.ndarray
    radius_nm: float
    filled: float


class Gap(NamedTuple):
    """Its middle, anticlockwise from +x, and its length; and the volume that it lacks."""

    angle: float
    length_nm: float
    volume_nm3: float

    def sites_nm(self, ring: Ring, count: int) -> np.ndarray:
        """Of so many missing atoms, from the ring's centre."""
        along = (np.arange(count) + 0.5 - count / 2) * self.length_nm / count
        return np.asarray(ring.radius_nm * heading(self.angle + along / ring.radius_nm))


class Peaks(NamedTuple):
    """Ascending, with each one's prominence as a share of the range; and the onset, or NaN."""

    energies_mev: np.ndarray
    prominences: np.ndarray
    onset_mev: float


def find_ring(frame: Frame, radii_nm: tuple[float, float] = (3.0, 12.0)) -> Ring:
    """The likeliest circle of protrusions, to about a pixel."""
    relief = images.relief(frame, images.heights(frame), 0.3)[0]
    mask = (relief / 0.012).clip(0, 1.5).astype("f4") ** 2
    pixel, shape = frame.raster.pixel_nm, [fft.next_fast_len(side + 16) for side in mask.shape]
    k = (
        2
        * np.pi
        * np.hypot(fft.fftfreq(shape[0], pixel[1])[:, None], fft.rfftfreq(shape[1], pixel[0]))
    )
    spectrum = fft.rfft2(mask, shape) * (
        np.exp(-((0.3 * k) ** 2) / 2) - np.exp(-((1.2 * k) ** 2) / 2)
    )
    best, found = -math.inf, (np.zeros(2), 0.0)
    for radius in np.arange(*radii_nm, 0.4):
        votes = fft.irfft2(spectrum * special.j0(k * radius), shape)[: len(mask), : mask.shape[1]]
        if (score := votes.max() * radius**0.3) > best:
            best, found = score, (frame.raster.to_scan(images.highest(votes)), float(radius))
    return Ring(*found, _filled(frame, relief, *found))


def fit_ring(frame: Frame, near: Ring | None = None) -> Ring:
    """The circle of the atoms' centres. The model is a thin ring under a Gaussian blur, whose ridge
    lies inside that circle."""
    near, z = near or find_ring(frame), images.heights(frame)
    points, found = images.places(frame), np.array([*near.centre_nm, near.radius_nm, 0.4])
    for reach_nm, stride in ((2.0, 3), (_BAND_NM, 1)):
        own = abs(np.hypot(*(points - found[:2]).transpose(2, 0, 1)) - found[2]) < reach_nm
        if own.sum() < 100:
            raise InputError("The frame shows too little of a ring to fit.")
        at, values = points[own][::stride], z[own][::stride]
        plane = np.linalg.qr(np.column_stack([at - found[:2], np.ones(len(at))]))[0]
        flat = values - plane @ (plane.T @ values)
        found = optimize.leastsq(_misses, found, (at, plane, flat), ftol=1e-5, full_output=True)[0]
    if not (abs(found[2] - near.radius_nm) < 1.5 and abs(found[3]) < min(found[2] / 2, 1.2)):
        raise InputError("The frame shows no ring of atoms.")
    relief = images.relief(frame, z, 0.3)[0]
    return Ring(found[:2], float(found[2]), _filled(frame, relief, found[:2], found[2]))


def find_gap(frame: Frame, ring: Ring) -> Gap:
    """The longest empty stretch. Its length is what it lacks, over the rest's volume per length."""
    angles, offsets = np.linspace(0, 2 * np.pi, 720, endpoint=False), np.linspace(-1, 1, 21)
    points = ring.centre_nm + (ring.radius_nm + offsets[:, None, None]) * heading(angles)
    relief = images.relief(frame, images.heights(frame))[0]
    profile = 0.1 * images.sampled(frame, relief, points).sum(0)
    step_nm = ring.radius_nm * angles[1]
    along = step_nm * ((np.arange(720) + 360) % 720 - 360)
    low = fft.irfft(fft.rfft(profile) * fft.rfft(np.exp(-((along / 0.8) ** 2) / 2)))
    shift = int(low.argmin())
    profile, full = np.roll(profile, -shift), np.roll(low > np.median(low) / 2, -shift)
    ends = along[full & (along < 0)].max(initial=-9), along[full & (along > 0)].min(initial=9)
    # The window fades over a few atoms, so that it does not matter where among them it ends.
    inside = special.ndtr((along - ends[0] + 3) / 0.8) * special.ndtr((ends[1] + 3 - along) / 0.8)
    level = (profile * (1 - inside)).sum() / (1 - inside).sum()
    lack = (level - profile) * inside * step_nm
    middle = (lack @ along) / lack.sum() / ring.radius_nm + angles[shift]
    return Gap(float(middle), float(lack.sum() / level), float(lack.sum()))


def volume_nm3(frame: Frame, points_nm: np.ndarray) -> np.ndarray:
    """Of the protrusion at each point, within 1 nm, as `find_gap` counts it."""
    axis = np.linspace(-1, 1, 21)
    square = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    relief = images.relief(frame, images.heights(frame))[0]
    disc = square[np.hypot(*square.T) <= 1.05]
    return np.asarray(0.01 * images.sampled(frame, relief, points_nm[:, None] + disc).sum(1))


def find_peaks(spectra: list[Spectrum], share: float = PROMINENCE) -> Peaks:
    """The maxima of the spectra's mean dI/dV, above the band's onset if they show one."""
    biases = spectra[0]["v"]
    if any(own["v"].shape != biases.shape or not np.allclose(own["v"], biases) for own in spectra):
        raise InputError("Spectra that are averaged must have the same biases.")
    order = biases.argsort()
    biases, slope = biases[order], np.mean([conductance(own) for own in spectra], 0)[order]
    if len(biases) < 32 or not np.ptp(biases):
        raise InputError("Peaks need a sweep of 32 points or more.")
    step = np.ptp(biases) / (len(biases) - 1)
    noise = np.median(abs(np.diff(slope, 4))) / 0.6745 / math.sqrt(70)
    # A window of 15 points leaves a quarter of the variance; it grows until noise makes no peak.
    width = (
        min(max(9, round(3.5 * (5 * noise / (share * np.ptp(slope))) ** 2)), len(slope) // 4) | 1
    )
    smooth = signal.savgol_filter(slope, width, 4)
    floor, left = slope[:5].mean(), noise * math.sqrt(3.5 / width)
    rises = np.median(smooth) - floor > 4 * noise / math.sqrt(5) + 0.05 * abs(floor)
    onset = int((smooth >= (floor + np.median(smooth)) / 2).argmax()) if rises else 0
    first = min(onset + round(0.005 / step), len(slope) - 3)
    span = np.ptp(smooth[first:]) or 1.0
    index, prominences = prominent(smooth[first:], max(share, _CLEAR * left / span))
    widths = signal.peak_widths(smooth[first:], index)[0]
    apart = np.diff(index, prepend=-len(slope), append=2 * len(slope))
    reaches = np.minimum(np.maximum(widths / 2, 4), np.minimum(apart[:-1], apart[1:]) / 2 + 1)
    found = [_summit(biases, slope, first + i, r) for i, r in zip(index, reaches, strict=True)]
    return Peaks(
        1e3 * np.array(found), prominences, 1e3 * float(biases[onset]) if rises else math.nan
    )


def _summit(biases: np.ndarray, slope: np.ndarray, index: int, reach: float) -> float:
    """The maximum of a quintic through the upper half of a peak."""
    own = slice(max(index - round(reach), 0), index + round(reach) + 1)
    curve = np.polynomial.Polynomial.fit(biases[own], slope[own], min(5, len(biases[own]) // 2))
    fine = np.linspace(biases[own][0], biases[own][-1], 801)[120:-120]
    return float(fine[curve(fine).argmax()])


def _misses(p: np.ndarray, points: np.ndarray, plane: np.ndarray, flat: np.ndarray) -> np.ndarray:
    r, variance = np.hypot(*(points - p[:2]).T), p[3] ** 2
    ridge = np.exp(-((r - p[2]) ** 2) / (2 * variance)) * special.i0e(r * p[2] / variance)
    ridge -= plane @ (plane.T @ ridge)
    return np.asarray(flat - ridge * (ridge @ flat) / max(ridge @ ridge, 1e-300))


def _filled(frame: Frame, relief: np.ndarray, centre_nm: np.ndarray, radius_nm: float) -> float:
    points = centre_nm + radius_nm * heading(np.linspace(0, 2 * np.pi, 360, endpoint=False))
    sectors = (images.sampled(frame, relief, points) * frame.raster.holds(points)).reshape(24, -1)
    return float((sectors.max(1) > 0.01).mean())
