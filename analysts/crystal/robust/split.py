"""Splitting centroids into a symmetric base, a sparse displacement and sparse errors.

Over the base b, the displacement d and the errors e, it minimises

    ½ Σ ‖y − P(b + d) − e‖² + kσ Σ √(dim g / 3) ‖c_g‖ + 4σ Σ ‖e‖,

where c_g are the whitened coordinates of d in a group g: one atom, or one symmetry block. The
groups and errors that are not zero are then fitted again without a penalty.
"""

import itertools
from typing import NamedTuple

import numpy as np

from probegym.analysts.crystal.robust.parents import Parent
from probegym.analysts.crystal.robust.tracks import KNEE, Huber, Tracks

PENALTIES = (2, 3, 4)
_ITERATIONS = 300


class Split(NamedTuple):
    """`support` lists the groups that moved, and `wrong` marks centroids, [atom, view].

    `parameters` counts those of the base and of the displacement.
    """

    base_a: np.ndarray
    delta_a: np.ndarray
    support: np.ndarray
    wrong: np.ndarray
    parameters: int
    iterations: int

    @property
    def positions_a(self) -> np.ndarray:
        return np.asarray(self.base_a + self.delta_a)


def split(tracks: Tracks, start: Huber, parent: Parent, collective: bool) -> list[Split]:
    """One for each of `PENALTIES`, by accelerated proximal gradient with restarts."""
    atoms, sigma = len(tracks.seen), start.sigma_a
    values, vectors = np.linalg.eigh(tracks.normal(tracks.seen * 1.0))
    root, unroot = ((vectors * values[:, None] ** p) @ vectors.swapaxes(1, 2) for p in (0.5, -0.5))

    def each(matrices: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """A block-diagonal product."""
        blocks = matrices @ columns.reshape(atoms, matrices.shape[2], columns.shape[1])
        return np.asarray(blocks.reshape(atoms * matrices.shape[1], -1))

    # In whitened coordinates z = H^½·x the cameras keep all lengths.
    shows = (tracks.seen[..., None, None] * tracks.planes).reshape(atoms, -1, 3) @ unroot
    data = (tracks.misses(parent.base_a) * tracks.seen[..., None]).reshape(-1, 1)
    free = np.linalg.qr(each(root, parent.free))[0]
    modes, lengths, sizes = np.eye(3 * atoms), np.eye(3 * atoms), np.full(atoms, 3)
    if collective and parent.blocks:
        whitened = [each(root, block) for block in parent.blocks]
        factors = [np.linalg.qr(own - free @ (free.T @ own)) for own in whitened]
        modes, sizes = np.hstack([q for q, _ in factors]), np.array([len(r) for _, r in factors])
        lengths = np.hstack(
            [w @ np.linalg.inv(r) for w, (_, r) in zip(whitened, factors, strict=True)]
        )
    step = 1 / (1 + (np.linalg.norm(modes, 2) ** 2 if collective else 1))
    cuts = np.concatenate([
        sigma * np.outer(np.sqrt(sizes / 3), PENALTIES),
        np.full((tracks.seen.size, len(PENALTIES)), KNEE * sigma),
    ])  # fmt: skip
    count, sizes = modes.shape[1], np.concatenate([sizes, np.full(tracks.seen.size, 2)])
    firsts = np.cumsum(sizes) - sizes

    def shrunk(unknowns: np.ndarray, by: np.ndarray) -> np.ndarray:
        norms = np.sqrt(np.add.reduceat(unknowns**2, firsts)).clip(1e-300)
        return np.asarray(unknowns * np.repeat((1 - by / norms).clip(0), sizes, axis=0))

    def descent(unknowns: np.ndarray) -> np.ndarray:
        """The negative gradient, with the base at its best."""
        left = data - unknowns[count:] - each(shows, modes @ unknowns[:count])
        pulled = each(shows.swapaxes(1, 2), left)
        absorbed = free @ (free.T @ pulled)
        return np.concatenate([modes.T @ (pulled - absorbed), left - each(shows, absorbed)])

    moved = each(root, (start.positions_a - parent.base_a).reshape(-1, 1))
    errors = (tracks.misses(start.positions_a) * tracks.seen[..., None]).reshape(-1, 1)
    guess = np.concatenate([modes.T @ (moved - free @ (free.T @ moved)), errors])
    now = ahead = shrunk(np.repeat(guess, len(PENALTIES), axis=1), cuts)
    streak, iterations = np.zeros(len(PENALTIES)), 0
    while (iterations := iterations + 1) < _ITERATIONS:
        new = shrunk(ahead + step * descent(ahead), step * cuts)
        change, residual = new - now, new - ahead
        streak = (streak + 1) * ((residual * change).sum(0) >= 0)
        now, ahead = new, new + streak / (streak + 3) * change
        if abs(residual).max() < 1e-3 * sigma:
            break

    def refitted(active: np.ndarray, cut: np.ndarray) -> Split:
        """Shrinking one unknown leaks into others, so those that the fit can spare are dropped."""
        groups, wrong = active[: -tracks.seen.size], active[-tracks.seen.size :]
        kept, fixed = np.repeat(active, sizes), free.shape[1]
        columns = np.hstack([free, lengths[:, kept[:count]]])
        shown = each(shows, columns)
        design = shown[~kept[count:]]
        # The ridge leaves to the base whatever both it and the displacement could do.
        ridge = np.diag(np.where(np.arange(columns.shape[1]) < fixed, 1e-12, 1e-9))
        spread = np.linalg.inv(design.T @ design + ridge)
        fitted = spread @ (design.T @ data[~kept[count:]])
        ends = fixed + np.cumsum([0, *sizes[: len(groups)][groups]])
        spans = [slice(a, b) for a, b in itertools.pairwise(ends)]
        evidence = [fitted[s, 0] @ np.linalg.solve(spread[s, s], fitted[s, 0]) for s in spans]
        misses = ((data - shown @ fitted).reshape(-1, 2) ** 2).sum(1)
        worth = np.concatenate([evidence, misses[wrong]]) / cut[active] ** 2
        if worth.min(initial=1) < 1:
            fewer = active.copy()
            fewer[np.flatnonzero(active)[np.argsort(worth)[: ((worth < 1).sum() + 3) // 4]]] = False
            return refitted(fewer, cut)
        parts = np.split(columns * fitted.T, [fixed], axis=1)
        base, delta = (each(unroot, own.sum(1, keepdims=True)).reshape(-1, 3) for own in parts)
        outcome = np.flatnonzero(groups), wrong.reshape(atoms, -1), columns.shape[1], iterations
        return Split(parent.base_a + base, delta, *outcome)

    actives = np.add.reduceat(abs(now), firsts).T > 0
    return [refitted(active, cut) for active, cut in zip(actives, cuts.T, strict=True)]
