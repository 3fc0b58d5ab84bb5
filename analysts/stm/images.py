"""What the analysts of frames share: heights, filters and peaks. Lengths are in nm."""

import dataclasses

import numpy as np
from scipy import ndimage

from probegym.physics.errors import InputError
from probegym.physics.stm.data import Frame

JUMP_NM = 0.012


def finished_part(frame: Frame) -> Frame:
    """Without the rows that were never scanned."""
    rows = np.flatnonzero(np.isfinite(frame.image(next(iter(frame.images)))).all(1))
    raster = frame.raster
    if min(len(rows), raster.pixels[0]) < 8 or np.ptp(rows) >= len(rows):
        raise InputError(
            "A frame needs 8 or more finished rows, in one piece, of 8 or more pixels."
        )
    if len(rows) == raster.pixels[1]:
        return frame
    centre = raster.to_scan(np.array([(raster.pixels[0] - 1) / 2, rows.mean()]))
    size = raster.size_nm[0], len(rows) * raster.pixel_nm[1]
    part = dataclasses.replace(
        raster, center_nm=tuple(centre), size_nm=size, pixels=(raster.pixels[0], len(rows))
    )
    images = {k: {way: own[rows] for way, own in v.items()} for k, v in frame.images.items()}
    return dataclasses.replace(frame, raster=part, images=images)


def unlagged(frame: Frame, lag_s: float) -> Frame:
    """With the coordinates moved by what a feedback's lag does to the forward image."""
    raster = frame.raster
    centre = raster.center_nm - raster.axes[0] * lag_s * raster.size_nm[0] / raster.line_time_s
    return dataclasses.replace(frame, raster=dataclasses.replace(raster, center_nm=tuple(centre)))


def row_jumps(z_nm: np.ndarray) -> np.ndarray:
    """How far each row lies above the one before, where that is a change of the tip; else 0."""
    differences = np.diff(z_nm, axis=0)
    low, middle, high = np.quantile(differences, (0.2, 0.5, 0.8), axis=1)
    middle -= np.median(middle)
    # A step along the rows would be blurred over several, and a feature would not fill a row.
    alone = abs(middle) > 3 * ndimage.maximum_filter(
        abs(middle), footprint=[1, 0, 1], mode="constant"
    )
    whole = high - low < abs(middle) + np.median(high - low)
    return np.pad(np.where((abs(middle) > JUMP_NM) & alone & whole, middle, 0), (1, 0))


def heights(frame: Frame) -> np.ndarray:
    """The forward Z, without its row jumps."""
    z = 1e9 * frame.image("z").astype(float)
    return np.asarray(z - np.cumsum(row_jumps(z))[:, None])


def smoothed(
    frame: Frame, image: np.ndarray, width_nm: float, order: tuple[int, int] = (0, 0)
) -> np.ndarray:
    """By a Gaussian, or its derivatives per pixel along [row, column]."""
    widths = np.minimum(width_nm / frame.raster.pixel_nm[::-1], np.array(image.shape) / 4)
    return np.asarray(ndimage.gaussian_filter(image, widths, order, mode="nearest"))


def detail(frame: Frame, image: np.ndarray, width_nm: float) -> np.ndarray:
    """A band-pass about features of this width, which no plane gets through."""
    plane = without_plane(image)
    return np.asarray(smoothed(frame, plane, width_nm) - smoothed(frame, plane, 2 * width_nm))


def without_plane(image: np.ndarray) -> np.ndarray:
    """The tilt is the median slope over an eighth of the image, so a few steps do not count."""
    for axis, size in enumerate(image.shape):
        reach, own = max(size // 8, 1), np.moveaxis(image, axis, 0)
        slope = np.median((own[reach:] - own[:-reach])[::2, ::2]) / reach
        image = image - slope * np.expand_dims(np.arange(size), 1 - axis)
    return np.asarray(image - np.median(image[::2, ::2]))


def relief(
    frame: Frame, z_nm: np.ndarray, width_nm: float = 0.15, widest_nm: float = 3.5
) -> tuple[np.ndarray, np.ndarray]:
    """What stands on the surface and is narrower than `widest_nm`, and the surface with its
    steps."""
    z = smoothed(frame, without_plane(z_nm), width_nm)
    size = np.minimum(2 * np.round(widest_nm / 2 / frame.raster.pixel_nm[::-1]) + 1, z.shape)
    ground = ndimage.grey_opening(z, np.maximum(size, 3).astype(int))
    return z - ground - np.median((z - ground)[::2, ::2]), ground


def refined(image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Maxima between the pixels, as [..., (column, row)], from a parabola along each axis."""
    wrapped, found = np.pad(image, 1, "edge"), []
    for whole, (down, across) in ((columns, (0, 1)), (rows, (1, 0))):
        a, b, c = (wrapped[rows + 1 + n * down, columns + 1 + n * across] for n in (-1, 0, 1))
        found.append(whole + np.clip((c - a) / 2 / np.maximum(2 * b - a - c, 1e-30), -1, 1))
    return np.stack(found, -1)


def highest(image: np.ndarray) -> np.ndarray:
    """The (column, row) of the maximum, between the pixels."""
    return refined(image, *map(np.asarray, np.unravel_index(image.argmax(), image.shape)))


def sampled(frame: Frame, image: np.ndarray, points_nm: np.ndarray, order: int = 1) -> np.ndarray:
    """At [..., 2] in scan coordinates."""
    pixels = np.moveaxis(frame.raster.to_pixels(points_nm)[..., ::-1], -1, 0)
    return np.asarray(ndimage.map_coordinates(image, pixels, order=order, mode="nearest"))


def places(frame: Frame) -> np.ndarray:
    """The scan coordinates of every pixel, as [row, column, 2]."""
    return frame.raster.to_scan(np.stack(np.meshgrid(*map(np.arange, frame.raster.pixels)), -1))
