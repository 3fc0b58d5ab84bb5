"""Drift, from two frames of one place."""

from typing import NamedTuple

import numpy as np
from scipy import signal

from probegym.analysts.stm import images
from probegym.physics.errors import InputError
from probegym.physics.stm.data import Frame

_TALL_NM = 0.025


class Drift(NamedTuple):
    """How the features moved, their apparent velocity, and how alike the frames are, up to 1."""

    shift_nm: np.ndarray
    velocity_nm_s: np.ndarray
    correlation: float


def measure_drift(first: Frame, second: Frame) -> Drift:
    """By cross-correlation of their protrusions, or without any, of their whole Z. Along steps
    alone it is poorly known."""
    raster, width_nm = first.raster, max(0.3, float(first.raster.pixel_nm.max()))
    both = [(own, images.heights(own)) for own in (first, second)]
    standing = [(own, images.relief(own, z, width_nm)[0]) for own, z in both]
    if min(relief.max() for _, relief in standing) > _TALL_NM:
        both = standing
    before, after = (images.detail(own, z, width_nm) for own, z in both)
    if second.raster != raster:
        points = images.places(first)
        after = images.sampled(second, after, points, 3) * second.raster.holds(points)
    edge = np.outer(*(signal.windows.tukey(side, 0.15) for side in before.shape))
    before, after = before * edge, after * edge
    scale = np.sqrt((before**2).sum() * (after**2).sum())
    overlap = signal.correlate(after, before, "same", "fft")
    pixels = images.highest(overlap) - np.array(raster.pixels) // 2
    shift = pixels * raster.pixel_nm * (1, -1) @ raster.axes
    weights = before**2 / max((before**2).sum(), 1e-300)
    feature = np.tensordot(weights, images.places(first), 2)
    seconds = float(second.times_s(feature + shift) - first.times_s(feature))
    if not scale or not abs(seconds) > 0:
        raise InputError("Drift needs two frames of one place, with features, at different times.")
    return Drift(shift, shift / seconds, float(overlap.max() / scale))
