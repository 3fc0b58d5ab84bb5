"""Which centroid of each view belongs to which atom, and where that puts the atoms."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from probegym.physics.crystal.triangulation import Projections
from probegym.physics.errors import InputError

KNEE = 4
"""Huber's loss turns linear at this many standard deviations."""
_LEAST_SIGMA_A = 0.001
_ROUNDS = 12
_GATE_A = 0.15
_STARTS = 15


@dataclass(frozen=True)
class Tracks:
    """`xy_a` is [atom, view, 2], and `seen` says which of those exist. `planes` is [view, 2, 3]."""

    species: np.ndarray
    xy_a: np.ndarray
    seen: np.ndarray
    planes: np.ndarray

    def without(self, view: int) -> "Tracks":
        """Less one view, but for atoms that would then have fewer than two."""
        seen = self.seen.copy()
        seen[self.seen.sum(1) > 2, view] = False
        return Tracks(self.species, self.xy_a, seen, self.planes)

    def normal(self, weights: np.ndarray) -> np.ndarray:
        """H = Σ w·PᵀP for each atom."""
        return np.tensordot(weights, self.planes.swapaxes(1, 2) @ self.planes, 1)

    def positions(self, weights: np.ndarray) -> np.ndarray:
        pull = (weights[..., None] * self.xy_a).reshape(len(weights), -1) @ self.planes.reshape(
            -1, 3
        )
        return np.asarray(np.linalg.solve(self.normal(weights), pull[..., None])[..., 0])

    def misses(self, positions_a: np.ndarray) -> np.ndarray:
        """Centroids less projections, [atom, view, 2]."""
        shown = positions_a @ self.planes.reshape(-1, 3).T
        return np.asarray(self.xy_a - shown.reshape(self.xy_a.shape))


class Huber(NamedTuple):
    """`symprec_a` is six standard errors of the distance between two of the worst placed atoms.

    `sigma_a` comes from the sum of squares, of which outliers give no more than the knee's.
    """

    positions_a: np.ndarray
    sigma_a: float
    symprec_a: float


def huber_loss(distance: np.ndarray, sigma: float) -> np.ndarray:
    knee = KNEE * sigma
    return np.asarray(np.where(distance <= knee, distance**2 / 2, knee * (distance - knee / 2)))


def huber(tracks: Tracks) -> Huber:
    """By reweighting. σ is the median residual, corrected for leverage, as a standard deviation."""
    weights = tracks.seen * 1.0
    for _ in range(30):
        positions, spread = tracks.positions(weights), np.linalg.inv(tracks.normal(weights))
        misses = tracks.misses(positions)
        leverage = weights[..., None] * np.einsum(
            "vai,nij,vaj->nva", *(p := tracks.planes, spread, p)
        )
        telling = tracks.seen[..., None] & (leverage < 0.999)
        scaled = abs(misses[telling]) / np.sqrt(1 - leverage[telling])
        sigma = max(float(np.median(scaled)) / 0.6745, _LEAST_SIGMA_A)
        before = weights
        weights = tracks.seen / (np.linalg.norm(misses, axis=-1) / (KNEE * sigma)).clip(1)
        if abs(weights - before).max() < 1e-4:
            break
    symprec = 6 * sigma * np.sqrt(2 * np.linalg.eigvalsh(spread).max())
    squares = (misses**2).sum(-1).clip(max=(KNEE * sigma) ** 2)[tracks.seen]
    sigma = max(float(np.sqrt(squares.sum() / (2 * len(squares) - positions.size))), _LEAST_SIGMA_A)
    return Huber(positions, sigma, max(0.005, float(symprec)))


def correspond(seen: Projections, cameras: np.ndarray, complete: bool) -> Tracks:
    """Start from each pair of views, alternate assignment and triangulation, and keep the best.

    Unless `complete`, an atom needs a centroid in most views, and other centroids are spurious.
    """
    planes, parts = cameras[..., :2].swapaxes(1, 2), []
    sines = np.linalg.norm(np.cross(cameras[:, None, :, 2], cameras[None, :, :, 2]), axis=-1)
    pairs = sorted(itertools.combinations(range(len(planes)), 2), key=lambda pair: -sines[pair])
    for number in np.unique(seen.species[seen.species > 0]):
        views = [xy[species == number] for xy, species in zip(*seen, strict=True)]
        trees = [KDTree(own) for own in views]
        starts = [_start(views, trees, planes, pair, complete) for pair in pairs[:_STARTS]]
        if complete:
            fits = (_settled(start, views, planes, np.inf) for start in starts)
            parts.append((number, *min(fits, key=lambda fit: fit[2])[:2]))
        else:
            parts.append((number, *_agreed(np.concatenate(starts), views, trees, planes)[:2]))
    species = np.concatenate([np.full(len(xy), number) for number, xy, _ in parts])
    if not len(species):
        raise InputError("No atom shows in most of the views. Check the cameras and their order.")
    xy, found = (np.concatenate([part[i] for part in parts]) for i in (1, 2))
    return Tracks(species, xy, found, planes)


def _nearest(points: np.ndarray, trees: list[KDTree], planes: np.ndarray) -> np.ndarray:
    """[point, view]: the distance to the nearest centroid."""
    pairs = zip(trees, planes, strict=True)
    return np.column_stack([tree.query(points @ plane.T)[0] for tree, plane in pairs])


def _start(
    views: list[np.ndarray],
    trees: list[KDTree],
    planes: np.ndarray,
    pair: tuple[int, int],
    complete: bool,
) -> np.ndarray:
    """The meetings of two views' rays, assigned by how well all views agree with them."""
    first, second, both = views[pair[0]], views[pair[1]], planes[list(pair)].reshape(4, 3)
    inverse, null = np.linalg.pinv(both).T, np.linalg.svd(both.T)[2][3]
    points = (first @ inverse[:2])[:, None] + second @ inverse[2:]
    gaps = 2 * ((first @ null[:2])[:, None] + second @ null[2:]) ** 2
    cap, close = 1.0 if complete else 2 * _GATE_A, gaps < 1
    costs = gaps + len(planes) * cap**2
    misses = _nearest(points[close], trees, planes).clip(max=cap)
    costs[close] = gaps[close] + (misses**2).sum(1)
    rows, columns = linear_sum_assignment(
        costs if complete else costs.clip(max=len(planes) * cap**2)
    )
    return np.asarray(points[rows, columns])


def _settled(
    points: np.ndarray, views: list[np.ndarray], planes: np.ndarray, gate: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Centroids and their presence, [atom, view], and the sum of squared errors."""
    for _ in range(_ROUNDS):
        xy, seen = np.zeros((len(points), len(views), 2)), np.zeros((len(points), len(views)), bool)
        for view, (own, plane) in enumerate(zip(views, planes, strict=True)):
            costs = cdist(points @ plane.T, own, "sqeuclidean")
            rows, columns = linear_sum_assignment(costs.clip(max=gate**2))
            xy[rows, view], seen[rows, view] = own[columns], costs[rows, columns] < gate**2
        kept = seen.sum(1) > len(views) // 2
        tracks, before = Tracks(np.empty(0), xy[kept], seen[kept], planes), points[kept]
        if not kept.any():
            return tracks.xy_a, tracks.seen, 0.0
        if np.array_equal(points := tracks.positions(tracks.seen * 1.0), before):
            break
    return tracks.xy_a, tracks.seen, float((tracks.misses(points)[tracks.seen] ** 2).sum())


def _agreed(
    points: np.ndarray, views: list[np.ndarray], trees: list[KDTree], planes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Take the points in order of their support, while most views have a centroid left for them."""
    misses = _nearest(points, trees, planes)
    typical = np.quantile(np.sort(misses)[:, min(2, len(views) - 1)], 0.25) if len(points) else 0
    gate = float(np.clip(8 * typical, _GATE_A, 2 * _GATE_A))
    left, chosen = [own.copy() for own in views], list[np.ndarray]()
    for point in points[np.argsort((misses.clip(max=gate) ** 2).sum(1), kind="stable")]:
        apart = [
            np.linalg.norm(own - plane @ point, axis=1)
            for own, plane in zip(left, planes, strict=True)
        ]
        shown = [view for view, own in enumerate(apart) if own.min(initial=np.inf) < gate]
        if len(shown) > len(views) // 2 and all(
            np.linalg.norm(point - c) > 3 * gate for c in chosen
        ):
            chosen.append(point)
            for view in shown:
                left[view][apart[view].argmin()] = np.inf
    return _settled(np.reshape(chosen, (-1, 3)), views, planes, gate)
