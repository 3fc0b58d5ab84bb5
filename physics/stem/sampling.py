"""Converged defaults for the band, the window and the probe positions."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len

from probegym.kernels.numerics import FWHM_PER_SIGMA
from probegym.kernels.stem.optics import BAND_TAPER, wavelength_a
from probegym.kernels.stem.resample import Interpolator
from probegym.physics.errors import InputError
from probegym.physics.stem.microscope import Microscope, Numerics, Scan
from probegym.physics.stem.specimen import Specimen

HEADROOM = 1.02
"""A plan holds for an aperture this much wider than the one it was made for."""

_ATOM_GRID_A = 4.0
_ATOM_GRID_PX = 512
_WINDOW_SHARE = {"multislice": 1.0, "absorptive": 0.5625, "prism": 0.6}


@dataclass(frozen=True)
class Band:
    """The largest spatial frequency carried, the largest read out, and the pixels that follow.

    Waves use pixels only a little finer than the band needs, not the usual 1.5 times: what then
    aliases into the band is a high-angle electron scattered again to high angle, about 0.1%.
    """

    per_a: float
    needed_per_a: float
    wave_pixel_a: float
    fine_pixel_a: float
    atom_shape: tuple[int, int]
    atom_extent_a: np.ndarray

    @property
    def carried_per_a(self) -> float:
        """Where the antialias aperture has fallen to a half."""
        return self.per_a * (1 - BAND_TAPER / 2)


def fast_size(pixels: float) -> int:
    """The next size at which transforms are quick."""
    return 4 * int(next_fast_len(math.ceil(pixels / 4 - 1e-9)))


def choose_band(microscope: Microscope, scan: Scan, numerics: Numerics, specimen: Specimen) -> Band:
    """The band that was asked for, or a converged one. Refuses one that misses a detector."""
    per_mrad = 1e-3 / wavelength_a(float(microscope.energy_kev))
    aperture = float(microscope.aperture_per_a)
    absorptive, field_a = numerics.method == "absorptive", np.ptp(specimen.field_a, axis=0)
    # The absorptive model counts the electrons beyond its band through cross-sections.
    widest = max(float(microscope.detectors_mrad.max()), scan.pattern_mrad or 0) * per_mrad
    needed = max(0 if absorptive else widest, HEADROOM * aperture)
    per_a = max(5.0, max(widest, needed) + max(2.4, 2 * aperture))
    if absorptive:
        per_a = max(_coherent_per_a(specimen, per_a), 3 * aperture)
    atom_shape, atom_extent_a = (_ATOM_GRID_PX,) * 2, np.full(2, _ATOM_GRID_A)

    if numerics.gpts is not None and numerics.band_mrad is not None:
        raise InputError("gpts and band_mrad both set the carried angle. Give one of them.")
    if numerics.band_mrad is not None:
        per_a = numerics.band_mrad * per_mrad
    if numerics.gpts is not None:
        pixel_a = field_a / numerics.gpts
        if pixel_a.min() < 0.002:
            raise InputError(
                f"gpts gives pixels of {pixel_a.min():.2g} Å; the limit is 0.002 Å. Use fewer."
            )
        if absorptive and 3 * per_a * pixel_a.max() > 1:
            # Its detectors may lie beyond the band, but only if the band is its own.
            needed, per_a = per_a, 1 / (3 * pixel_a.max())
        elif not absorptive:
            per_a = 1 / (3 * pixel_a.max())
            counts = 2 * np.ceil(_ATOM_GRID_A / pixel_a / 2).astype(int)
            atom_shape, atom_extent_a = (int(counts[1]), int(counts[0])), counts * pixel_a
    # A detector that reaches the band's edge sees more of the aliasing.
    oversampling = 2.05 if needed < 0.8 * per_a else 2.15
    band = Band(
        per_a, needed, 1 / (oversampling * per_a), 1 / (2.7 * per_a), atom_shape, atom_extent_a
    )
    if needed > band.carried_per_a:
        enough = np.ceil(field_a * 3 * needed / (1 - BAND_TAPER)).astype(int)
        raise InputError(
            f"The grid carries {band.carried_per_a / per_mrad:.1f} mrad, but the detector, "
            f"pattern, aperture or method needs {needed / per_mrad:.1f} mrad. Use gpts of at least "
            f"{enough[0]} {enough[1]}, a smaller angle, or leave the grid to be chosen."
        )
    return band


def _coherent_per_a(specimen: Specimen, most: float) -> float:
    """The frequency, from 3.9 1/Å up, beyond which under 6% of the scattering is still elastic.

    Past its band the absorptive model adds elastic scattering as if atoms did not interfere.
    """
    rms_a, kind = np.unique(np.round(specimen.rms_a, 3), return_inverse=True)
    strength = np.bincount(kind, np.asarray(specimen.numbers) ** 2.0)
    k = np.arange(3.9, most, 0.3)
    elastic = np.exp(-((2 * np.pi * np.outer(k, rms_a)) ** 2)) @ strength / strength.sum()
    return float(k[elastic < 0.06].min(initial=most))


class Widths(NamedTuple):
    """The window to aim for, and the least and most of a periodic cell that is used whole.

    `apart_a` is how far PRISM's neighbouring probes must be, unless they are the cell's repeats.
    """

    aim_a: float
    least_a: float
    most_a: float
    apart_a: float


def choose_window(microscope: Microscope, scan: Scan, numerics: Numerics, depth_a: float) -> Widths:
    """Wide enough for the probe's tails, its rays and the method."""
    if (given := numerics.window_a) is not None:
        return Widths(given, 0.99 * given, 1.01 * given, 0)
    wavelength = wavelength_a(float(microscope.energy_kev))
    ring_a = 1 / float(microscope.aperture_per_a)
    tails_a = max(10.0, 13.4 * ring_a)
    width = math.hypot(
        max(_WINDOW_SHARE[numerics.method] * tails_a, 8.0),
        2.4 * float(microscope.ray_radius_a(depth_a)),
    )
    # A small bright-field disc must span several Fourier pixels.
    width = max(width, 4e3 * wavelength / float(microscope.detectors_mrad[:, 1].min()))
    if numerics.phonons == 0:
        # Undamped, the first Laue zone would wrap round and interfere with its own column.
        laue = min(1e-3 * float(microscope.detectors_mrad.max()), math.sqrt(2 * wavelength / 2.5))
        width = max(width, laue * depth_a)
    if numerics.gpts is not None and numerics.method == "multislice":
        # A grid given for a cell means that cell, if it can hold the probe at all.
        return Widths(1.25 * width, 0.6 * width, 1.4 * width, 0)
    if numerics.method != "prism":
        return Widths(width, 0.93 * width, 1.25 * width, 0)
    # Seen at mid-depth, electrons then stay in their own probe's window. Few of a detector's lie
    # beyond three times its inner angle.
    inner, outer = microscope.detectors_mrad.T
    stray_mrad = np.minimum(outer, 3 * np.maximum(inner, microscope.semiangle_mrad)).max()
    apart_a = 1e-3 * max(stray_mrad, scan.pattern_mrad or 0) * depth_a
    # So few plane waves fill the aperture best if its radius is a whole number of them and a half.
    aim_a = (math.ceil(max(width, apart_a) / ring_a - 0.75) + 0.5) * ring_a
    return Widths(aim_a, max(0.9 * width, 7.35 * ring_a), 1.25 * width, apart_a)


@dataclass(frozen=True)
class Nodes:
    """The evenly spaced probe positions along one axis, and the way from them to the scan."""

    first_a: float
    step_a: float
    count: int
    interpolator: Interpolator | None


def choose_nodes(
    start_a: float,
    step_a: float,
    count: int,
    period_a: float | None,
    microscope: Microscope,
    interpolate: bool,
) -> Nodes:
    """The fewest of: the scan's own points, one period at the Nyquist step, or a local grid."""
    limit = 2 * float(microscope.aperture_per_a)
    source_a = float(microscope.source_fwhm_a) / FWHM_PER_SIGMA
    points = start_a + step_a * np.arange(count)

    def option(first: float, step: float, nodes: int, periodic: bool) -> Nodes:
        offsets = (points - first) % (nodes * step) if periodic else points - first
        values = map(np.asarray, (offsets, step, 0.9 * limit))
        return Nodes(first, step, nodes, Interpolator(*values, nodes, periodic))  # type: ignore[arg-type, call-arg]

    step = 1 / (2.3 * limit)
    margin = 5 + math.ceil(4 * source_a / step)
    inner = math.ceil((points[-1] - start_a) / step)
    options = [option(start_a - margin * step, step, inner + 1 + 2 * margin, False)]
    if period_a is not None:
        nodes = 2 * math.floor(HEADROOM * limit * period_a) + 1
        options.append(option(start_a, period_a / nodes, nodes, True))
    best = min(options, key=lambda nodes: nodes.count)
    direct = source_a == 0 and (not interpolate or count <= best.count)
    return Nodes(start_a, step_a, count, None) if direct else best
