"""Finding the lattice, and the frame of each picture.

Every disc has a twin one cell vector away, so the cell's vectors are among the commonest
differences between like discs. The right three make a box that just fills the outline of the ink.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import KDTree

from probegym.analysts.crystal.discs import Discs
from probegym.analysts.crystal.model import SHIFTS, Model
from probegym.analysts.crystal.regions import HYDROGEN, spread

_ANCHORS, _PEAKS, _VECTORS, _BOXES = 48, 150, 64, 6
_ANGLES = np.pi * np.arange(12) / 12
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_SLACK_PX = 2.5
_SHARE_PX = 40
"""The misfit of the box that is worth as much as a vector that every disc has."""


def boxes(views: Sequence[Discs], cameras: np.ndarray) -> Iterator[Model]:
    """Models without atoms, the likeliest first."""
    scales, nothing = np.array([view.px_per_a for view in views]), np.empty((0, 3))
    blank = Model(cameras, scales, np.zeros((len(views), 2)), np.eye(3), np.empty(0, int), nothing)
    vectors, seen, shares = _translations([_differences(view) for view in views], blank.planes)
    if len(vectors) < 3:
        return
    extents = np.array([_extent(view.darkness) for view in views])
    reach, widths = 2 * abs(seen @ _DIRECTIONS), extents[:, 1] - extents[:, 0]
    triples = np.array(list(itertools.combinations(range(len(vectors)), 3)))
    for view, width in enumerate(widths):
        fits = reach[:, view][triples].sum(1) < 1.01 * width + _SLACK_PX
        triples = triples[fits.all(1)]
    triples = triples[abs(np.linalg.det(vectors[triples])) > 2]
    misfit = abs(widths - reach[triples].sum(1)).mean((1, 2)) - _SHARE_PX * shares[triples].sum(1)
    for triple in triples[np.argsort(misfit)[:_BOXES]]:
        edges, cell, own = seen[triple].swapaxes(0, 1), vectors[triple], scales
        for _ in range(8):
            planes = cameras[..., :2] * own[:, None, None] * (1, -1)
            cell = np.linalg.lstsq(np.hstack(list(planes)).T, np.hstack(list(edges)).T)[0].T
            own = own * (cell @ planes * edges).sum((1, 2)) / ((cell @ planes) ** 2).sum((1, 2))
        centres = [_centre(*parts) for parts in zip(views, edges, extents, strict=True)]
        yield Model(cameras, own, np.array(centres), cell, blank.numbers, nothing)


def _differences(view: Discs) -> tuple[np.ndarray, np.ndarray]:
    """The commonest differences, each with both signs, and the share of discs that have each."""
    usable = (view.error < 0.3) & ((view.species != HYDROGEN) | (view.species == HYDROGEN).all())
    xy, species, rng = view.xy[usable], view.species[usable], np.random.default_rng(0)
    # Rare elements get as many anchors as common ones, and give far fewer chance differences.
    chance = rng.random(len(xy)) * np.bincount(species, minlength=1)[species]
    anchors = np.argsort(chance)[:_ANCHORS]
    anchor, other = np.nonzero(species[anchors, None] == species)
    apart = xy[other] - xy[anchors[anchor]]
    apart = apart[np.linalg.norm(apart, axis=1) > 0.5]
    apart = apart[(abs(apart) < len(view.darkness) / 2).all(1)]
    tree, reach = KDTree(np.vstack([apart, -apart])), 0.5 + 2 * np.median(np.append(view.error, 0))
    counts = tree.query_ball_point(apart, reach, return_length=True)
    peaks, shares, taken = [np.zeros(2)], [0.8], np.zeros(2 * len(apart), bool)
    for index in np.argsort(-counts, kind="stable"):
        if len(peaks) > 2 * _PEAKS or counts[index] < 2:
            break
        if not taken[index]:
            near = np.array(tree.query_ball_point(apart[index], 2 * reach))
            taken[near % len(apart)] = True
            middle = np.median(tree.data[near], axis=0)
            peaks += [middle, -middle]
            shares += 2 * [min(counts[index] / len(anchors), 1)]
    return np.array(peaks), np.array(shares)


def _translations(
    peaks: list[tuple[np.ndarray, np.ndarray]], planes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The vectors whose projections are commonest; those, [vector, view, 2]; and their shares."""
    offers, richest = [], np.argsort([-len(own) for own, _ in peaks], kind="stable")[:6]
    for v, w in itertools.combinations(richest, 2):
        both = np.hstack([planes[v], planes[w]])
        null, (first, second) = np.linalg.svd(both)[2][3], (peaks[v][0][::2], peaks[w][0])
        along = first @ null[:2], -second @ null[2:]
        i, j = np.nonzero(abs(along[0][:, None] - along[1]) < 0.7 + 0.025 * abs(along[1]))
        offers.append(np.hstack([first[i], second[j]]) @ np.linalg.pinv(both))
    vectors = np.concatenate(offers)
    seen, score = (vectors @ planes).swapaxes(0, 1), np.zeros(len(vectors))
    for view, (places, shares) in enumerate(peaks):
        miss, nearest = KDTree(places).query(seen[:, view])
        closeness = (1 - (miss / (1.5 + 0.025 * np.linalg.norm(seen[:, view], axis=1))) ** 2).clip(
            0
        )
        seen[closeness > 0, view] = places[nearest[closeness > 0]]
        score += closeness * shares[nearest]
    vectors = seen.reshape(len(seen), -1) @ np.linalg.pinv(np.hstack(list(planes)))
    # A vector made of different peaks in different views fits none of them.
    strain = np.linalg.norm((vectors @ planes).swapaxes(0, 1) - seen, axis=-1).mean(1)
    score /= 1 + 0.2 * strain / (0.5 + 0.004 * np.linalg.norm(seen, axis=-1).mean(1))
    score[np.linalg.norm(vectors, axis=1) < 1] = 0
    shares = score / len(planes)
    chosen: list[int] = []
    while len(chosen) < _VECTORS and score.max() > 0.15 * len(planes):
        chosen.append(best := int(score.argmax()))
        for sign in (1, -1):
            score[np.linalg.norm(vectors - sign * vectors[best], axis=1) < 0.15] = 0
    return vectors[chosen], seen[chosen], shares[chosen]


def _extent(darkness: np.ndarray) -> np.ndarray:
    """How far the ink reaches along each direction: [low or high, direction]."""
    ink = darkness > 0.25
    # A speck of noise is one pixel, and a line is many.
    ink &= (
        np.roll(ink, 1, 0)
        | np.roll(ink, 1, 1)
        | np.roll(ink, -1, 0)
        | np.roll(ink, -1, 1)
        | (darkness > 0.4)
    )
    rows = np.flatnonzero(ink.any(1))
    ends = ink[rows].argmax(1), len(ink) - 1 - ink[rows, ::-1].argmax(1)
    along = (np.column_stack([np.concatenate(ends), np.tile(rows, 2)]) + 0.5) @ _DIRECTIONS
    return np.stack([along.min(0), along.max(0)])


def _centre(view: Discs, edges: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """Of the places where the box stays inside the ink, that at which its edges are darkest.

    Ink with white on both sides can only be a dash, so it counts most.
    """
    half, size = abs(edges @ _DIRECTIONS).sum(0), len(view.darkness)
    low, high = extent[0] + half, extent[1] - half
    x, y = (np.arange(min(low[i], high[i]) - 3, max(low[i], high[i]) + 3) // 1 for i in (0, 6))
    places = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    excess = np.maximum(low - places @ _DIRECTIONS, places @ _DIRECTIONS - high).max(1)
    places = places[excess <= max(excess.min(), 0) + _SLACK_PX]
    ink = view.darkness * np.where(spread(view.elements > HYDROGEN, np.maximum, 2), 0.2, 1)
    # Even steps could all fall between the dashes.
    steps = (2 * (0.618034 * np.arange(48) % 1) - 1)[:, None, None]
    lines = [
        (2 * SHIFTS[SHIFTS[:, axis] > 0] * (np.arange(3) != axis)) @ edges + steps * edges[axis]
        for axis in range(3)
    ]
    along, at = (
        (own.reshape(-1, 2) // 1 @ (1, size)).astype(np.intp) for own in (np.array(lines), places)
    )
    return np.asarray(places[sum(ink.take(at + step, mode="clip") for step in along).argmax()])  # type: ignore[union-attr]
