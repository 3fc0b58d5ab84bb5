"""Orthographic triangulation of many structures at once.

Two rays meet only if their points agree along the one axis that both views share, so sorting finds
all pairs. The structures are laid end to end and cut into chunks of one size, so their own sizes
compile nothing, and memory does not grow with the number of pairs that fail.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from probegym.kernels.crystal.triangulation import SLANT, candidates
from probegym.physics.compiling import chunk_jit
from probegym.physics.crystal.cameras import CamerasLike, numbers, read_cameras
from probegym.physics.crystal.crystal import Crystal
from probegym.physics.errors import InputError
from probegym.physics.padding import bucket

MAX_PAIRS = 10**9
MAX_POINTS = 5_000_000
_CHUNK = 2048
_BATCH_POINTS = 4096
_SAME_A = 1e-9
_KINDS = 128
_OBLIQUE = np.array([0.6173, 0.5279, 0.5833]) / np.linalg.norm([0.6173, 0.5279, 0.5833])

_candidates: Any = chunk_jit(candidates)


class Projections(NamedTuple):
    """One cell's centroids, [view, point, 2], in any order, and their atomic numbers.

    Hidden atoms count too. A point of species 0 is padding.
    """

    xy_a: np.ndarray
    species: np.ndarray

    @classmethod
    def of(
        cls,
        crystal: Crystal,
        cameras: np.ndarray,
        noise_a: float = 0.0,
        rng: np.random.Generator | None = None,
    ) -> "Projections":
        """With `rng`, each view is shuffled and gets Gaussian noise of `noise_a` an axis."""
        xy, species = crystal.positions_a @ cameras[..., :2], crystal.numbers
        order = np.tile(np.arange(len(species)), (len(cameras), 1))
        if rng is not None:
            order, xy = rng.permuted(order, axis=1), xy + rng.normal(0, noise_a, xy.shape)
        return cls(np.take_along_axis(xy, order[..., None], 1), species[order])


class Points(NamedTuple):
    """What all views agree with: every true atom, and any phantoms."""

    species: np.ndarray
    positions_a: np.ndarray


def triangulate(
    structures: Sequence[Projections],
    cameras: CamerasLike = "standard",
    tolerance_a: float = 0.01,
    keep: Literal["lowest", "first"] = "lowest",
) -> list[Points]:
    """Meet the rays of the first two views, and keep the points that every other view shows.

    Like points within the tolerance are merged into that of the `lowest` residual, or as published
    into the `first` found.
    """
    rotations = read_cameras(cameras, 2)
    if not 1e-7 <= tolerance_a <= 10 or keep not in ("lowest", "first"):
        raise InputError(
            f"The tolerance is from 1e-7 to 10 Å, and keep is lowest or first; got {tolerance_a} "
            f"and {keep!r}."
        )
    for xy, species in structures:
        if xy.shape != (*species.shape, 2) or species.shape[:-1] != (len(rotations),):
            raise InputError(
                f"For {len(rotations)} cameras, centroids are [{len(rotations)}, point, 2] and "
                f"species [{len(rotations)}, point]; got {xy.shape} and {species.shape}."
            )
    found: list[Points] = []
    with jax.enable_x64(True):
        for batch in _batches(structures):
            found += _triangulate(batch, rotations, tolerance_a, keep == "first")
    return found


def _batches(structures: Sequence[Projections]) -> Iterator[Sequence[Projections]]:
    first, total = 0, 0
    for index, one in enumerate(structures):
        if (total := total + one.species.shape[1]) > _BATCH_POINTS and index > first:
            yield structures[first:index]
            first, total = index, one.species.shape[1]
    if structures:
        yield structures[first:]


def _triangulate(
    structures: Sequence[Projections], cameras: np.ndarray, tolerance: float, first_found: bool
) -> list[Points]:
    xy = numbers(np.concatenate([one.xy_a for one in structures], axis=1), "The centroids")
    species = np.concatenate([one.species for one in structures], axis=1)
    if species.dtype.kind not in "iu" or ((species < 0) | (species >= _KINDS)).any():
        raise InputError("Species are atomic numbers.")
    if not species.any():
        raise InputError("There are no centroids. Give at least one in each view.")
    owner = np.repeat(np.arange(len(structures)), [one.species.shape[1] for one in structures])
    names = _KINDS * owner + species
    present = np.bincount(names.ravel()) > 0
    kinds, groups = np.flatnonzero(present), (np.cumsum(present) - 1)[names]

    shared = np.cross(cameras[0, :, 2], cameras[1, :, 2])
    axes = shared / np.linalg.norm(shared) @ cameras[:2, :, :2]
    span = 4 * (abs(xy).max() + tolerance)
    room, slots = bucket(len(owner), _BATCH_POINTS, 4), bucket(len(cameras), 5)
    seen, runs = np.zeros((slots, room, 2)), np.zeros((slots, 2 * room), np.int32)
    orders, keys, absent = [], [], not species.all()
    for view, (own, group) in enumerate(zip(xy, groups, strict=True)):
        order = np.argsort(span * group + own @ SLANT)
        order = order[species[view, order] > 0] if absent else order
        if view < 2:
            # Atoms that hide one another give one ray, which is enough.
            order = np.minimum.reduceat(order, _starts(own.take(order, 0), group[order]))
            key = (span * group + own @ axes[view])[order]
            keys.append(key[by_key := np.argsort(key)])
            orders.append(order := order[by_key])
        else:
            np.cumsum(
                np.bincount(group[order], minlength=len(kinds)), out=runs[view, 1:][: len(kinds)]
            )
        own.take(order, 0, seen[view, : len(order)], "clip")

    fixed = seen, runs, np.resize(cameras, (slots, 3, 3))
    settings = np.array(len(cameras), np.int32), np.array(tolerance)
    accepted, total = [(np.empty(0, int), np.empty((0, 3)), np.empty(0))], 0
    for first, second in _windows(keys[0], keys[1], tolerance, _CHUNK):
        group, pairs = groups[0, orders[0][first]], np.zeros((3, _CHUNK), np.int32)
        pairs[:, : len(first)] = first, second, group
        results = _candidates(fixed[0], fixed[1], pairs, fixed[2], *settings)
        points, rank = (np.asarray(result)[: len(first)] for result in results)
        kept = np.flatnonzero(np.isfinite(rank))
        if first_found:
            rank = orders[0][first] * len(owner) + orders[1][second]
        accepted.append((group[kept], points.take(kept, 0), rank[kept]))
        if (total := total + len(kept)) > MAX_POINTS:
            raise InputError(
                f"The views agree with over {MAX_POINTS:,} points, so they are ambiguous. Add an "
                "oblique view, or lower the tolerance."
            )
    group, points, rank = map(np.concatenate, zip(*accepted, strict=True))
    group, points = _merged(group, points, rank, tolerance)
    owners, elements = np.divmod(kinds[group], _KINDS)
    ends = np.searchsorted(owners, np.arange(len(structures) + 1)).tolist()
    return [Points(elements[a:b], points[a:b]) for a, b in itertools.pairwise(ends)]


def _starts(xy: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Where a sorted list of points comes to a new one."""
    steps = abs(xy[1:] - xy[:-1])
    new = (steps[:, 0] + steps[:, 1] > _SAME_A) | (group[1:] != group[:-1])
    return np.flatnonzero(np.concatenate([[True], new]))


def _windows(
    queries: np.ndarray, keys: np.ndarray, reach: float, size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The indices of all pairs of a query and a sorted key within reach, `size` at a time."""
    low = np.searchsorted(keys, queries - reach)
    ends = np.cumsum(np.searchsorted(keys, queries + reach, "right") - low)
    total, starts = int(ends[-1]) if len(ends) else 0, np.concatenate([[0], ends[:-1]])
    if total > MAX_PAIRS:
        raise InputError(f"Over {MAX_PAIRS:,} pairs lie within the tolerance. Lower it.")
    for begin in range(0, total, size):
        end = min(begin + size, total)
        a, b = np.searchsorted(ends, (begin, end - 1), "right")
        counts = np.minimum(ends[a : b + 1], end) - np.maximum(starts[a : b + 1], begin)
        which = np.repeat(np.arange(a, b + 1), counts)
        yield which, np.arange(begin, end) + (low[which] - starts[which])


def _merged(
    group: np.ndarray, points: np.ndarray, rank: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """In order of rank, each point is kept unless a kept one of its group is within tolerance."""
    key = 4 * (abs(points).max(initial=0) + tolerance) * group + points @ _OBLIQUE
    order = np.argsort(key)
    group, points, rank, key = group[order], points.take(order, 0), rank[order], key[order]
    close = np.diff(key) <= tolerance
    crowded = np.flatnonzero(np.append(close, False) | np.append(False, close))
    links = [np.empty((2, 0), int)]
    for one, other in _windows(key[crowded], key[crowded], tolerance, 2**20):
        one, other = crowded[one], crowded[other]
        ahead = (rank[one] < rank[other]) | ((rank[one] == rank[other]) & (one < other))
        near = ((points[one] - points[other]) ** 2).sum(1) < tolerance**2
        links.append(np.stack([one, other])[:, ahead & near])
    better, worse = np.hstack(links)
    kept = np.ones(len(key), bool)
    while len(better):
        beaten = np.zeros_like(kept)
        beaten[worse] = True
        kept[worse[~beaten[better]]] = False
        undecided = kept[better] & kept[worse]
        better, worse = better[undecided], worse[undecided]
    return group[kept], points.compress(kept, 0)
