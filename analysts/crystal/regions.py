"""Cutting pictures into flat regions along the black outlines, and naming each one's element.

Outlines part every disc from all else, so a region belongs to one disc or to the background.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from probegym.kernels.crystal.scene import line_px
from probegym.physics.crystal.render import COLOURS

HYDROGEN = 1
"""It is white, so the background has this number too."""
_WINDOW = np.indices((5, 5)).reshape(2, -1).T - 2


@dataclass(frozen=True)
class Regions:
    """One picture's. `labels` is 0 on the lines, where `darkness` is high.

    Brightness is a pixel's largest channel. `flat` counts a region's pixels away from its edge.
    """

    brightness: np.ndarray
    darkness: np.ndarray
    labels: np.ndarray
    colours: np.ndarray
    area: np.ndarray
    flat: np.ndarray
    level: float
    """The share of its brightness at which a region ends."""


@dataclass(frozen=True)
class Rims:
    """Points where regions fade into a line, sorted by region, with their outward normals."""

    region: np.ndarray
    xy: np.ndarray
    normal: np.ndarray

    def of(self, wanted: np.ndarray) -> "Rims":
        """Those of the regions marked in `wanted`."""
        kept = wanted[self.region]
        return Rims(self.region[kept], self.xy[kept], self.normal[kept])


def regions(image: np.ndarray) -> Regions:
    """A line is whatever is much darker than both of its sides."""
    red, green, blue = np.moveaxis(image, -1, 0)
    bright, reach = np.maximum(np.maximum(red, green), blue), int(line_px(len(image)) + 2)
    sides = spread(spread(bright, np.maximum, reach), np.minimum, reach)
    darkness = 1 - bright / np.maximum(sides, 90).astype(np.float32)
    # A thin or blurred line is less dark.
    level = 1 - 0.33 * float(np.quantile(np.append(darkness[darkness > 0.25], [0.3]), 0.8))
    labels, count = ndimage.label(darkness < 1 - level)
    inner = spread(labels > 0, np.minimum, 1)
    deep = spread(inner, np.minimum, 1)
    peak = bright == spread(bright * (labels > 0), np.maximum, 1)
    # The pixels that are furthest from a line decide the colour.
    weights = (deep * np.float32(1e6) + inner * (1 + peak * np.float32(1e3)) + peak + 1e-3).ravel()
    names = labels.ravel().astype(np.intp)
    sums = [np.bincount(names, weights * own.ravel(), count + 1) for own in (red, green, blue)]
    colours = np.transpose(sums) / np.bincount(names, weights, count + 1).clip(1e-9)[:, None]
    area, flat = (np.bincount(own, minlength=count + 1) for own in (names, names[inner.ravel()]))
    return Regions(bright, darkness, labels, colours, area, flat, level)


def elements(views: Sequence[Regions]) -> np.ndarray:
    """The atomic numbers whose colours several regions have. Hydrogen is always among them."""
    colours, flat, area = (
        np.concatenate([getattr(view, name)[1:] for view in views])
        for name in ("colours", "flat", "area")
    )
    distances = cdist(colours, COLOURS[1:])
    nearest, miss = distances.argmin(1) + 1, distances.min(1)
    # Any line on white has grey pixels, so a small grey region says less than a coloured one.
    small = (miss < 2) * np.where(np.ptp(colours, axis=1) > 20, 1, 0.25 * (area > 3))
    evidence = np.where(flat > 1, miss < 10, small)
    telling, found = evidence > 0, {}
    for number in np.flatnonzero(np.bincount(nearest, evidence, 1) >= 3):
        own = telling & (nearest == number)
        off = np.average(miss[own], weights=(flat[own] + 1.0) ** 2)
        found[int(number)] = off, flat[own].sum() + own.sum()

    def is_echo(number: int) -> bool:
        """Compression and blur shift the colours of small regions toward other elements'."""
        off, area = found[number]
        return bool(off > 3) and any(
            np.linalg.norm(COLOURS[number] - COLOURS[other]) < 60 and size > 8 * area
            for other, (_, size) in found.items()
            if other != HYDROGEN or np.ptp(COLOURS[number]) < 20
        )

    return np.array(sorted({HYDROGEN} | {number for number in found if not is_echo(number)}))


def classify(view: Regions, present: np.ndarray) -> np.ndarray:
    """Each region's atomic number, or 0. A region with no flat part may be darker than its own."""
    palette = COLOURS[present]
    shade = view.colours @ palette.T / (palette**2).sum(1)[None]
    shade = shade.clip(np.where(view.flat > 1, 0.95, 0.7)[:, None], 1)
    miss = np.linalg.norm(view.colours[:, None] - shade[..., None] * palette[None], axis=-1)
    numbers = np.where(miss.min(1) < 90, present[(miss + 30 * (1 - shade)).argmin(1)], 0)
    numbers[0] = 0
    return numbers


def rims(view: Regions, numbers: np.ndarray) -> Rims:
    """Where, between two pixels, a named region's brightness falls through its `level`."""
    size, labels = len(view.labels), np.pad(view.labels, 2).ravel()
    bright = np.pad(view.brightness, 2, "edge").ravel()
    levels = np.where(numbers > 0, view.level * COLOURS[numbers].max(1), 999).astype(np.float32)
    own = levels[labels]
    above, places, offsets = bright >= own, [], []
    for dx, dy in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        beyond = np.roll(bright, -dx - dy * (size + 4))
        places.append(at := np.flatnonzero(above & (beyond < own)))
        offsets.append(np.outer((bright[at] - own[at]) / (bright[at] - beyond[at]), (dx, dy)))
    at = np.concatenate(places)
    order = np.argsort(labels[at], kind="stable")
    at, offset = at[order], np.concatenate(offsets)[order]
    inside = labels[at[:, None] + _WINDOW @ (1, size + 4)] == labels[at, None]
    normal = 3 * offset / np.linalg.norm(offset, axis=1, keepdims=True).clip(1e-9) - inside @ (
        _WINDOW * 1.0
    )
    xy = np.column_stack(np.divmod(at, size + 4)[::-1]) - 1.5 + offset
    return Rims(labels[at], xy, normal / np.linalg.norm(normal, axis=1, keepdims=True).clip(1e-9))


def spread(image: np.ndarray, extreme: np.ufunc, reach: int) -> np.ndarray:
    """The extreme within a square. Shifts of bytes are ten times as fast as SciPy's filters."""
    image = image.copy()
    for _ in range(reach):
        for own in (image, image.T):
            pairs = extreme(own[1:], own[:-1])
            own[:-1] = pairs
            extreme(own[1:], pairs, out=own[1:])
    return image
