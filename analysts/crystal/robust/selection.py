"""Choosing a parent and a penalty by how well each predicts a view that was left out."""

from typing import NamedTuple

import numpy as np

from probegym.analysts.crystal.robust.parents import Parent, parents
from probegym.analysts.crystal.robust.split import PENALTIES, Split, split
from probegym.analysts.crystal.robust.tracks import Huber, Tracks, huber, huber_loss
from probegym.physics.crystal.crystal import Crystal

SYMPRECS_A = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3)
MODE_SYMPRECS_A = (0.02, 0.035, 0.05, 0.07, 0.1, 0.14, 0.2, 0.3, 0.45)
"""A mode moves every atom, so its parent lies further off, with subgroups on the way."""


class Choice(NamedTuple):
    """`losses` has the mean of Huber's loss on each view that was left out. Two views give none."""

    parent: Parent
    penalty: int
    collective: bool
    split: Split
    losses: np.ndarray


def select(
    tracks: Tracks, start: Huber, cell_a: np.ndarray, modes_too: bool
) -> tuple[Choice, list[Choice]]:
    """The chosen fit, and all that were tried.

    Five folds tell models apart only roughly. So they rule out those that are clearly worse than
    the best, and an information criterion on all the data chooses among the rest.
    """

    def found(own: Huber, symprecs: tuple[float, ...]) -> list[Parent]:
        return parents(Crystal(tracks.species, own.positions_a, cell_a), symprecs)

    rests = {view: tracks.without(view) for view in range(len(tracks.planes))}
    folds = {
        v: (rest, huber(rest)) for v, rest in rests.items() if (rest.seen != tracks.seen).any()
    }

    def tried(parent: Parent, in_folds: list[Parent], collective: bool) -> list[Choice]:
        splits, losses = split(tracks, start, parent, collective), []
        for (view, (rest, begun)), own in zip(folds.items(), in_folds, strict=True):
            held = tracks.seen[:, view] & ~rest.seen[:, view]
            misses = [
                tracks.misses(s.positions_a)[held, view]
                for s in split(rest, begun, own, collective)
            ]
            losses.append(huber_loss(np.linalg.norm(misses, axis=-1), start.sigma_a).mean(1))
        columns = zip(PENALTIES, splits, np.reshape(losses, (-1, len(PENALTIES))).T, strict=True)
        return [Choice(parent, k, collective, own, loss) for k, own, loss in columns]

    whole, *others = (
        {parent.system: parent for parent in found(own, SYMPRECS_A)}
        for own in (start, *(begun for _, begun in folds.values()))
    )
    choices = [
        choice
        for system, parent in whole.items()
        if all(system in other for other in others)
        for choice in tried(parent, [other[system] for other in others], False)
    ]
    for parent in found(start, MODE_SYMPRECS_A)[1:] if modes_too else ():
        choices += tried(parent, [parent] * len(folds), True) if parent.blocks else []
    best = min(choices, key=lambda choice: choice.losses.sum())
    level = [c for c in choices if not _beats(best, c, 1e-6 * start.sigma_a**2)]
    return min(
        level, key=lambda c: (_information(tracks, start, c.split), c.collective, -c.penalty)
    ), choices


def _beats(one: Choice, other: Choice, tie: float) -> bool:
    """By more than three standard errors of the paired losses."""
    gains = other.losses - one.losses
    return len(gains) > 1 and gains.mean() > 3 * gains.std(ddof=1) / np.sqrt(len(gains)) + tie


def _information(tracks: Tracks, start: Huber, fit: Split) -> float:
    """Huber's χ², plus 4 for each parameter and 4 for each group that had to be picked.

    The price is higher where σ itself rests on few residuals.
    """
    misses = np.linalg.norm(tracks.misses(fit.positions_a), axis=-1)[tracks.seen]
    chi_square = 2 * huber_loss(misses, start.sigma_a).sum() / start.sigma_a**2
    price = 4 * (1 + 6 / (2 * len(misses) - fit.base_a.size))
    return round(float(chi_square), 3) + price * (fit.parameters + len(fit.support))
