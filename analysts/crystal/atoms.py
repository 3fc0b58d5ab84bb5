"""Filling a box with the fewest atoms that explain the discs."""

import dataclasses
import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from probegym.analysts.crystal.model import SHIFTS, Model, least_squares
from probegym.analysts.crystal.regions import HYDROGEN
from probegym.analysts.crystal.sightings import Sightings
from probegym.physics.crystal.crystal import Crystal
from probegym.physics.crystal.symmetry import dataset

_CLASH_A = 0.6
_MOST_OFFERS = 40_000
_OUTSIDE_A = 0.3
"""An atom this near a face of the cell is also tried at the opposite one."""


@dataclass(frozen=True)
class Filled:
    """`unexplained` counts the clear discs that no atom accounts for, and `clear` all of them."""

    model: Model
    scatter_px: float
    slack_px: float
    unexplained: int
    clear: int


def fill(box: Model, seen: Sightings) -> Filled | None:
    """A few sure atoms first, to set the lattice and the frames; then all, held more tightly."""
    model, slack = box, 2.0
    for most in (6, 16, None, None):
        numbers, middles = _offers(model, seen, slack, 1500 if most else _MOST_OFFERS)
        model = _chosen(model.with_atoms(numbers, middles), seen, slack, most)
        if not len(model.numbers):
            return None
        model, scatter = _adjusted(_realigned(model, seen) if most else model, seen, slack)
        slack = min(max(0.12, 5 * scatter, slack / 4), 2)
        left, clear = map(len, seen.unexplained(model, slack))
        if most is None and (not left or left > 0.5 * clear):
            break
    return Filled(model, scatter, slack, left, clear)


def completed(model: Model, seen: Sightings, slack: float) -> Model:
    """With the atoms that only one view shows, where the other elements' symmetry gives the depth.

    Each must lie on the rays of discs that nothing else explains, and be hidden elsewhere.
    """
    crystal, inverse = model.crystal(), np.linalg.inv(model.cell_a)
    origin = crystal.cell_a.sum(0) / 2
    for number in np.unique(seen.species[seen.unexplained(model, slack)[0]]):
        own = crystal.numbers == number
        rest = Crystal(crystal.numbers[~own], crystal.positions_a[~own], crystal.cell_a)
        if own.all() or not own.any() or not (found := dataset(rest, 0.02)):
            continue
        images = (
            crystal.fractions[own] @ found.rotations.swapaxes(1, 2) + found.translations[:, None]
        )
        fractions = (images.reshape(-1, 3) @ crystal.cell_a - origin) @ inverse
        # An atom on a face of the box may belong at either side of it.
        middles = (
            np.vstack([(fractions + 0.5 + e) % 1 - 0.5 - e for e in 0.02 * SHIFTS]) @ model.cell_a
        )
        middles = middles[np.unique(np.round(50 * middles), axis=0, return_index=True)[1]]
        numbers, xy = np.full(len(middles), number), model.pixels(middles)
        discs, bare = seen.match(numbers, xy, 2 * slack), seen.bare(numbers, xy, model.px_per_a)
        while True:
            gain = np.isin(discs, seen.unexplained(model, slack)[0]).sum((0, 2)) * (bare < 0.04)
            if gain.max() < 2:
                break
            best = gain.argmax()
            discs[:, best] = -1
            if _apart(model.middles_a, middles[best], model.cell_a).all():
                atoms = (
                    np.append(model.numbers, number),
                    np.vstack([model.middles_a, middles[best]]),
                )
                model = model.with_atoms(*atoms)
    return model


def _apart(middles: np.ndarray, one: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """Which atoms leave room for another."""
    apart = (middles - one) @ np.linalg.inv(cell)
    return np.asarray(np.linalg.norm((apart - np.round(apart)) @ cell, axis=1) > _CLASH_A)


def _realigned(model: Model, seen: Sightings) -> Model:
    """Each frame moved to where most of the model's discs are found, if that is many more."""
    centres, numbers = model.centres.copy(), np.repeat(model.numbers, 8)
    for view, (own, xy) in enumerate(zip(seen.views, model.pixels(), strict=True)):
        shifts = (own.xy[:, None] - xy.reshape(-1, 2))[own.species[:, None] == numbers]
        tree = KDTree(shifts[np.linalg.norm(shifts, axis=1) < 0.8 * own.px_per_a])
        votes = tree.query_ball_point(np.vstack([(0, 0), tree.data]), 1.5, return_length=True)
        if votes.max() > 2 * votes[0] + 4:
            centres[view] += tree.data[votes.argmax() - 1]
    return dataclasses.replace(model, centres=centres)


def _offers(
    model: Model, seen: Sightings, slack: float, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """The middles of all atoms of which two views could show one copy."""
    planes, inverse = model.planes, np.linalg.inv(model.cell_a)
    richest = np.argsort(-np.bincount(seen.view, minlength=len(planes)), kind="stable")[:6]
    numbers, points, errors = [], [], []
    for v, w in itertools.combinations(richest, 2):
        if most < _MOST_OFFERS and v not in richest[:2]:
            continue
        both = np.hstack([planes[v], planes[w]])
        null, (first, second) = np.linalg.svd(both)[2][3], (seen.view == v, seen.view == w)
        one, other = seen.xy[first] - model.centres[v], seen.xy[second] - model.centres[w]
        error = seen.error[first, None] + seen.error[second]
        meet = abs((one @ null[:2])[:, None] + other @ null[2:]) < 0.7 * (slack + 2 * error)
        i, j = np.nonzero(meet & (seen.species[first, None] == seen.species[second]))
        numbers.append(seen.species[first][i])
        points.append(np.hstack([one[i], other[j]]) @ np.linalg.pinv(both))
        errors.append(error[i, j])
    order = np.argsort(np.concatenate(errors), kind="stable")
    number, fractions = np.concatenate(numbers)[order], np.concatenate(points)[order] @ inverse
    middles, margin = fractions[:, None] - SHIFTS, _OUTSIDE_A * np.linalg.norm(inverse, axis=0)
    which, copy = np.nonzero((abs(middles) < 0.5 + margin).all(-1))
    found = middles[which, copy] @ model.cell_a
    cells = np.round(found * model.px_per_a.mean() / slack).astype(np.int64)
    keys = cells @ (2**8, 2**26, 2**44) + number[which]
    kept = np.sort(np.unique(keys, return_index=True)[1])[:most]
    return number[which][kept], found[kept]


def _chosen(offers: Model, seen: Sightings, slack: float, most: int | None) -> Model:
    """Greedily, by the discs that each offer newly explains; then less those that add nothing."""
    numbers, middles = offers.numbers, offers.middles_a
    planes = offers.planes
    for _ in range(2):
        xy = offers.pixels(middles)
        discs = seen.match(numbers, xy, 1.5 * slack)
        kept = (discs >= 0).sum((0, 2)) >= 4
        numbers, middles, xy, discs = numbers[kept], middles[kept], xy[:, kept], discs[:, kept]
        weights = (discs >= 0) / (seen.error[discs] + 0.1 * slack) ** 2
        pull = ((seen.xy[discs] - xy) * weights[..., None]).sum(2) @ planes.swapaxes(1, 2)
        normal = np.tensordot(weights.sum(2), planes @ planes.swapaxes(1, 2), (0, 0))
        middles = middles + np.linalg.solve(normal + np.eye(3), pull.sum(0)[..., None])[..., 0]
    xy = offers.pixels(middles)
    discs, bare = seen.match(numbers, xy, slack), seen.bare(numbers, xy, offers.px_per_a)
    own = seen.shares(numbers, xy, offers.px_per_a, numbers)
    # A white atom hides others as the background would not.
    allowed = 0.3 if HYDROGEN in numbers[(discs >= 0).sum((0, 2)) >= 12] else 0.04
    views = (discs >= 0).any(2).sum(0)
    offer = np.nonzero(discs >= 0)[1]
    explains = sparse.csr_array(
        (np.ones(len(offer)), (offer, discs[discs >= 0])), (len(numbers), len(seen.xy))
    ).sign()
    misses = np.linalg.norm(seen.xy[discs] - xy, axis=-1) / (slack + 3 * seen.error[discs])
    misfit = np.where(discs >= 0, misses**2, 0).sum((0, 2)) / (discs >= 0).sum((0, 2)).clip(1)
    bonus = 4 * own - 40 * bare - 2 * misfit + 0.02 * explains.sum(1)
    least = np.where(numbers == HYDROGEN, 5, 3)
    is_open = (
        (views >= 2)
        & (bare < allowed)
        & ((numbers != HYDROGEN) | (most is None) | (numbers == HYDROGEN).all())
    )
    new, taken = np.ones(len(seen.xy)), list[int]()
    while len(taken) != most and (is_open := is_open & ((gain := explains @ new) >= least)).any():
        taken.append(best := int(np.where(is_open, gain + bonus, -np.inf).argmax()))
        new[discs[:, best][discs[:, best] >= 0]] = 0
        is_open &= _apart(middles, middles[best], offers.cell_a)
    while taken:
        rows = explains[taken]
        alone = rows @ (rows.sum(0) == 1) - least[taken]
        if alone.min() >= 0:
            break
        taken.pop(int(np.where(alone < 0, alone + bonus[taken], np.inf).argmin()))
    return offers.with_atoms(numbers[taken], middles[taken])


def _adjusted(model: Model, seen: Sightings, slack: float) -> tuple[Model, float]:
    """Atoms, lattice and frames fitted to the discs' centres; and the median miss in pixels."""
    scatter = slack / 2
    for _ in range(4):
        xy = model.pixels()
        discs = seen.match(model.numbers, xy, max(slack, 0.3))
        rows = np.flatnonzero(discs >= 0)
        matched = discs.ravel()[rows]
        misses = seen.xy[matched] - xy.reshape(-1, 2)[rows]
        lengths = np.linalg.norm(misses, axis=1)
        weights = 1 / (seen.error[matched] ** 2 + scatter**2 + lengths**2)
        slopes = model.slopes()[(3 * rows[:, None] + np.arange(2)).ravel()]
        step = least_squares(slopes, misses.ravel(), np.repeat(weights, 2))[0]
        model = model.moved(step)
        left = np.linalg.norm(misses - (slopes @ step).reshape(-1, 2), axis=1)
        scatter = float(np.median(left)) if len(left) else slack
    return model, scatter
