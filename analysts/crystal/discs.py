"""The discs in each picture, and the picture's scale, from the arcs of its regions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from probegym.analysts.crystal import regions
from probegym.analysts.crystal.regions import HYDROGEN, Regions, Rims
from probegym.kernels.crystal.scene import line_px
from probegym.physics.crystal.render import RADII_A

_GUESSES = 16
_RIM_PX = 0.35
"""How far from its circle a point of a rim may lie."""


@dataclass(frozen=True)
class Discs:
    """One picture's, in pixels. `share` is how much of each rim shows.

    `elements` gives each pixel's atomic number, or 0 on a line; `darkness` marks the lines.
    """

    species: np.ndarray
    xy: np.ndarray
    error: np.ndarray
    share: np.ndarray
    px_per_a: float
    elements: np.ndarray
    darkness: np.ndarray


@dataclass(frozen=True)
class _Circles:
    """One for each region of some rims. `tightness` is the least eigenvalue of Σ n·nᵀ."""

    xy: np.ndarray
    radius: np.ndarray
    points: np.ndarray
    outside: np.ndarray
    tightness: np.ndarray
    scatter: np.ndarray

    @property
    def share(self) -> np.ndarray:
        """A whole rim crosses 8r edges between pixels."""
        return np.asarray(self.points / (8 * self.radius))


def find_discs(images: Sequence[np.ndarray]) -> list[Discs | None]:
    """None for a picture in which no disc is whole enough to give the scale."""
    views = [regions.regions(image) for image in images]
    present = regions.elements(views)
    return [_discs(view, present) for view in views]


def _discs(view: Regions, present: np.ndarray) -> Discs | None:
    numbers, size = regions.classify(view, present), len(view.labels)
    enclosed = np.arange(len(numbers)) != view.labels[0, 0]
    rims = regions.rims(view, numbers * enclosed)
    counts = np.bincount(rims.region, minlength=len(numbers))
    inset = line_px(size) / 2 + (view.level - 0.5) * 1.1

    wanted = (counts >= 8) & ((numbers != HYDROGEN) | (len(present) == 1))
    # Nearly whole discs fill most of a square as wide as a quarter of their rim.
    fullness = np.where(wanted, view.area / counts.clip(1) ** 2 * np.log(counts.clip(1)), 0)
    wanted &= fullness >= np.sort(fullness)[-min(60, len(fullness))]
    free, names = _fit(rims.of(wanted), None), numbers[wanted]
    whole = (free.share > 0.5) & (free.outside < 0.1 * free.points)
    if not whole.any():
        return None
    scales, weights = (
        (free.radius + inset) / RADII_A[names],
        whole * free.tightness * free.radius**2,
    )

    def typical(values: np.ndarray, among: np.ndarray) -> float:
        middle = np.quantile(values, 0.5, weights=weights * among, method="inverted_cdf")
        return float(
            np.average(values, weights=weights * among * (abs(values / middle - 1) < 0.02))
        )

    scale = typical(scales, whole)
    # Blur moves the edge of each colour by a different amount.
    whole &= abs(scales - scale) * RADII_A[names] < 1.2
    radii = scale * RADII_A - inset
    for number in np.unique(names[whole]):
        radii[number] = typical(free.radius, whole & (names == number))

    radius = radii[numbers]
    wanted = (counts >= 4) & (radius > 0.6) & (view.area < np.pi * (radius + 1.5) ** 2)
    found, names = _fit(rims.of(wanted), radius[wanted]), numbers[wanted]
    noise = max(float(np.median(free.scatter[whole])), 0.05)
    error = noise / np.sqrt(found.tightness.clip(1e-9)) + noise / 2 * (
        1 - found.share.clip(max=0.8)
    )
    good = (found.points >= 4) & (found.outside <= 0.1 * found.points) & (error < 0.6)
    good &= (found.share > np.where(names == HYDROGEN, 0.4, 0.08)) & (
        found.scatter < 2 * noise + 0.02
    )
    merged = _merged(names[good], found.xy[good], error[good], found.share[good])
    return Discs(*merged, scale, numbers.astype(np.uint8)[view.labels], view.darkness)


def _fit(rims: Rims, radii: np.ndarray | None) -> _Circles:
    """The circle that most of each region's rim lies on, and none outside.

    The rest of the rim is the shadow of nearer marks. Without `radii`, they are fitted too.
    """
    _, start, which, count = np.unique(
        rims.region, return_index=True, return_inverse=True, return_counts=True
    )
    if not len(start):
        return _Circles(np.empty((0, 2)), *np.empty((5, 0)))
    points, normals = rims.xy @ (1, 1j), rims.normal @ (1, 1j)
    draws = np.random.default_rng(0).random((3, _GUESSES, len(start)))
    picks = start + (draws * count).astype(int)
    a, b, c = points[picks]
    with np.errstate(all="ignore"):
        if radii is None:
            ratio = (c - a) / (b - a)
            centres = a + (b - a) * (ratio - abs(ratio) ** 2) / (2j * ratio.imag)
            sizes = abs(centres - a)
        else:
            across, sizes = 1j * (b - a) / abs(b - a), np.tile(radii, (_GUESSES, 1))
            across *= np.sign((across.conj() * (normals[picks[0]] + normals[picks[1]])).real)
            centres = (a + b) / 2 - across * np.sqrt((sizes**2 - abs(b - a) ** 2 / 4).clip(0))
    usable = np.isfinite(centres) & (sizes < 1e3) & (sizes > 0.5)
    centres = np.where(usable, centres, a)
    sizes = np.where(usable, sizes, 0.5) if radii is None else sizes

    def judged(centre: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each point: its direction from the centre, its miss, and whether it faces out."""
        spokes = points - centre[which]
        lengths = abs(spokes).clip(1e-9)
        return (
            spokes / lengths,
            lengths - size[which],
            (spokes * normals.conj()).real > 0.6 * lengths,
        )

    def total(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values * 1.0, start)

    votes = []
    for centre, size in zip(centres, sizes, strict=True):
        _, miss, facing = judged(centre, size)
        votes.append(
            total(facing * (1 - (miss / _RIM_PX / 1.5) ** 2).clip(0) - (miss > 2 * _RIM_PX))
        )
    best = np.argmax(votes, axis=0), np.arange(len(start))
    centre, size = centres[best], sizes[best]
    for reach in (2, 1.5, 1, 1):
        spokes, miss, facing = judged(centre, size)
        on = facing & (abs(miss) < reach * _RIM_PX)
        rows = on[:, None] * np.column_stack([spokes.real, spokes.imag, on * (radii is None)])
        normal = total(rows[:, :, None] * rows[:, None])
        step = np.linalg.solve(normal + 1e-3 * np.eye(3), total(rows * miss[:, None])[..., None])
        centre, size = centre + step[:, :2, 0] @ (1, 1j), (size + step[:, 2, 0]).clip(0.5)
    return _Circles(
        np.column_stack([centre.real, centre.imag]),
        size,
        total(on),
        total(miss > 2 * _RIM_PX),
        np.linalg.eigvalsh(normal[:, :2, :2])[:, 0],
        np.sqrt(total(on * miss**2) / (total(on) - 2).clip(1)),
    )


def _merged(
    species: np.ndarray, xy: np.ndarray, error: np.ndarray, share: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A dash or a nearer disc may cut one disc into several regions."""
    pairs = KDTree(np.column_stack([xy, 10.0 * species])).query_pairs(1, output_type="ndarray")
    pairs = pairs[np.linalg.norm(np.subtract(*xy[pairs.T]), axis=1) < 3 * error[pairs].sum(1)]
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(xy),) * 2)
    disc = connected_components(links, directed=False)[1]
    weights = np.bincount(disc, error**-2.0)
    means = np.column_stack([np.bincount(disc, axis / error**2) / weights for axis in xy.T])
    first = np.unique(disc, return_index=True)[1]
    return species[first], means, weights**-0.5, np.bincount(disc, share)
