"""What a random forest can tell of the label without any picture."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ase.data import atomic_masses

from probegym.benchmarks.statistics import wilson_interval, with_interval
from probegym.physics.crystal.crystal import Crystal, CrystalsLike, read_crystals
from probegym.physics.crystal.generator import generate_balanced
from probegym.physics.crystal.symmetry import GROUP_SYSTEMS, stable_labels
from probegym.physics.errors import InputError, need_extra
from probegym.physics.structures.structure import HEAVIEST

TREES = 500
_GRAMS_PER_CC = 1.66054
"""Of one dalton in 1 Å³."""


def composition(crystal: Crystal) -> np.ndarray:
    """All that a reduced formula says: each element's share, and the three largest shares."""
    shares = np.bincount(crystal.numbers, minlength=HEAVIEST + 1) / len(crystal.numbers)
    return np.append(shares, np.sort(shares)[-3:])


def shape_free(crystal: Crystal) -> np.ndarray:
    """Atom count, density and volume."""
    volume, mass = abs(np.linalg.det(crystal.cell_a)), atomic_masses[crystal.numbers].sum()
    return np.array([len(crystal.numbers), _GRAMS_PER_CC * mass / volume, volume])


def cell_metric(crystal: Crystal) -> np.ndarray:
    """19 features: lengths, angles, the ratios and spreads of each, and the shape-free three."""
    parts = [shape_free(crystal)]
    for own in crystal.atoms().cell.cellpar().reshape(2, 3):
        parts += [own, own / np.roll(own, 1), np.array([own.std(), np.ptp(own)])]
    return np.concatenate(parts)


FEATURES: dict[str, Callable[[Crystal], np.ndarray]] = {
    "no_image": composition,
    "shape_free": shape_free,
    "cell_metric": cell_metric,
}


def share(passes: Sequence[bool] | np.ndarray) -> dict[str, Any]:
    """An accuracy with Wilson's 95% interval."""
    count = int(np.sum(passes))
    return {"accuracy": count / len(passes), "ci95": list(wilson_interval(count, len(passes)))}


def controls(
    train: CrystalsLike | None = None, test: CrystalsLike | None = None, *, count: int = 2100
) -> dict[str, Any]:
    """Fit a 500-tree forest to each control's features on `train`, and score it on `test`.

    Either defaults to `count` generated crystals of its split, with the systems in turn.
    `cell_metric` is privileged: it is given the true cell. Quarantined structures are left out.
    """
    need_extra("forest", "sklearn")
    from sklearn.ensemble import RandomForestClassifier

    if not 14 <= count <= 100_000:
        raise InputError(f"Generate 14 to 100,000 crystals; got {count}.")
    fitting, scoring = (
        generate_balanced(range(count), split) if own is None else stable_labels(read_crystals(own))
        for own, split in ((train, "train"), (test, "heldout"))
    )
    known, hidden = (np.array([group for _, group in own]) for own in (fitting, scoring))
    results: dict[str, Any] = {"n": len(hidden), "trained_on": len(known), "controls": {}}
    results["privileged"] = ["cell_metric"]
    for name, features in FEATURES.items():
        rows, asked = (np.array([features(c) for c, _ in own]) for own in (fitting, scoring))
        results["controls"][name] = {}
        for task, labels in (("system", GROUP_SYSTEMS), ("space_group", np.arange(231))):
            # A forest of 230 classes takes gigabytes, so it is grown and polled in parts.
            forests = (RandomForestClassifier(50, random_state=k) for k in range(TREES // 50))
            votes = sum(own.fit(rows, labels[known]).predict_proba(asked) for own in forests)
            answers = np.unique(labels[known])[np.argmax(votes, axis=1)]
            results["controls"][name][task] = share(answers == labels[hidden])
    return results


def controls_text(found: dict[str, Any]) -> str:
    lines = (
        f"{name}, {task}: {with_interval(own['accuracy'], own['ci95'])}"
        + "; privileged: it gets the true cell" * (name in found["privileged"])
        for name, tasks in found["controls"].items()
        for task, own in tasks.items()
    )
    return "\n".join([f"Trained on {found['trained_on']}, scored on {found['n']}", *lines])
