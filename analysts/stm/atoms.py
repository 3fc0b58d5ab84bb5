"""Adatoms, and the lattice under them."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from probegym.analysts.stm import images
from probegym.physics.stm.data import Frame
from probegym.physics.stm.shapes import heading

_SMOOTH_NM, _LOWEST_NM = 0.2, 0.012


class Adatoms(NamedTuple):
    """Tallest first. Heights and Gaussian widths are as they appear, after light smoothing."""

    positions_nm: np.ndarray
    heights_nm: np.ndarray
    widths_nm: np.ndarray


def find_atoms(frame: Frame, apart_nm: float = 0.5) -> Adatoms:
    """Protrusions 12 pm or more tall and under 3.5 nm wide, each the highest within `apart_nm`."""
    z, pixel = images.heights(frame), frame.raster.pixel_nm
    relief = images.relief(frame, z, _SMOOTH_NM)[0]
    sharp = images.detail(frame, z, max(0.3, pixel.max() * 0.7))
    size = np.minimum(2 * np.ceil(apart_nm / pixel[::-1]) + 1, z.shape).astype(int)
    least = max(_LOWEST_NM, 7 * np.median(abs(relief[::2, ::2])))
    score = np.where(relief > least, sharp, 0)
    peaks = (score > 0) & (score == ndimage.maximum_filter(score, size))
    peaks &= np.pad(np.ones(np.subtract(z.shape, 4), bool), 2)
    rows, columns = np.nonzero(peaks)
    order = np.argsort(-relief[rows, columns])
    rows, columns = rows[order], columns[order]
    tall, near = relief[rows, columns], np.maximum(np.round(0.4 / pixel), 1).astype(int)
    sides = np.pad(relief, near[::-1, None].repeat(2, 1), "edge")
    # The slow axis is the sharper, since neither the pixel nor the feedback blurs it.
    beside = (sides[rows, columns + near[0]] + sides[rows + 2 * near[1], columns + near[0]]) / 2
    variances = (near[1] * pixel[1]) ** 2 / (-2 * np.log((beside / tall).clip(1e-3, 0.999)))
    widths = np.sqrt((variances - _SMOOTH_NM**2).clip(0.01))
    return Adatoms(frame.raster.to_scan(images.refined(sharp, rows, columns)), tall, widths)


class Lattice(NamedTuple):
    """The direction of a close-packed row, anticlockwise from +x and from 0 to 60°; and how far its
    three waves together stand above the noise, in standard deviations."""

    angle_deg: float
    significance: float


def find_lattice(frame: Frame, spacing_nm: float) -> Lattice:
    """Of a hexagonal lattice with this distance between neighbours, within 3%."""
    z, raster = images.without_plane(images.heights(frame)), frame.raster
    z = (z - images.smoothed(frame, z, spacing_nm / 2)) * np.outer(*map(np.hanning, z.shape)) ** 0.5
    shape = [fft.next_fast_len(3 * side) for side in z.shape]
    power = fft.fftshift(abs(fft.fft2(z, shape)) ** 2)
    angles = np.radians(np.arange(0, 180, 0.03))
    cycles = np.linspace(0.97, 1.03, 13)[:, None, None] * 2 / (math.sqrt(3) * spacing_nm)
    bins = (cycles * heading(angles + np.pi / 2)) @ raster.axes.T * raster.pixel_nm * (1, -1)
    index = np.moveaxis(bins[..., ::-1] * shape + np.floor_divide(shape, 2), -1, 0)
    ring = ndimage.map_coordinates(power, index, order=3)
    total = ring.reshape(13, 3, -1).sum(1) / max(np.median(ring) / math.log(2), 1e-300)
    return Lattice(0.03 * int(total.max(0).argmax()), math.sqrt(2 * max(total.max() - 3, 0)))
