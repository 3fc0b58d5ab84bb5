"""The ways to substitute some sites of a supercell, sorted into classes by symmetry."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import ase
import numpy as np

from probegym.physics.checks import numbers
from probegym.physics.crystal.crystal import Crystal
from probegym.physics.crystal.symmetry import dataset, space_group
from probegym.physics.errors import InputError

MAX_CONFIGURATIONS, MAX_ATOMS = 2_000_000, 512


class Substitution(NamedTuple):
    """One choice of atoms, the number of choices equivalent to it, and their space group."""

    sites: tuple[int, ...]
    multiplicity: int
    space_group: int


def substitution_classes(
    atoms: ase.Atoms, sites: Sequence[int], count: int, tolerance_a: float = 1e-3
) -> list[Substitution]:
    """Every way to put a new element on `count` of the atoms `sites`, up to the cell's symmetry.

    Atoms stay in place and spins are ignored. Space groups are spglib's, at the tolerance.
    """
    chosen = np.unique(numbers("sites", sites, "iu"))
    numbers("The positions and the cell", [*atoms.positions, *atoms.cell])
    if not 0 < tolerance_a < math.inf:
        raise InputError(f"tolerance_a must be above zero; got {tolerance_a}.")
    if not atoms.pbc.all() or not atoms.cell.volume or not 0 < len(atoms) <= MAX_ATOMS:
        raise InputError(
            f"This takes a cell that repeats on three axes, of up to {MAX_ATOMS} atoms."
        )
    if (
        len(chosen) != len(sites)
        or not 0 < numbers("count", count, "iu") <= len(chosen)
        or not np.isin(chosen, range(len(atoms))).all()
    ):
        raise InputError(
            "sites must be distinct indices of atoms, and count from 1 to their number."
        )
    if math.comb(len(chosen), count) > MAX_CONFIGURATIONS:
        raise InputError(f"There are more than {MAX_CONFIGURATIONS:,} configurations.")

    def crystal(substituted: Iterable[int]) -> Crystal:
        kinds = atoms.numbers.copy()
        kinds[list(substituted)] += 200
        return Crystal(kinds, atoms.positions, atoms.cell.array)

    if len(set(atoms.numbers[chosen])) > 1:
        raise InputError("The sites must hold one element.")
    parent = crystal(chosen)
    symmetry = dataset(parent, tolerance_a)
    if symmetry is None:
        raise InputError(f"spglib finds no symmetry. Are two atoms within {tolerance_a} Å?")
    images = _permutations(parent, chosen, symmetry.rotations, symmetry.translations)
    shifts = (symmetry.rotations == np.eye(3)).all((1, 2))
    whole = count < len(chosen) == (atoms.numbers == atoms.numbers[chosen[0]]).sum()
    seen: set[tuple[int, ...]] = set()
    groups: dict[object, int] = {}
    classes = []
    for choice in itertools.combinations(range(len(chosen)), count):
        if choice in seen:
            continue
        moved = np.sort(images[:, choice])
        orbit, kept = set(map(tuple, moved.tolist())), (moved == choice).all(1)
        seen |= orbit
        # The operations that keep a choice are its group, unless it repeats within the cell.
        key = kept.tobytes() if whole and (kept & shifts).sum() == 1 else choice
        own = tuple(chosen[list(choice)].tolist())
        if key not in groups:
            groups[key] = space_group(crystal(own), tolerance_a)
        classes.append(Substitution(own, len(orbit), groups[key]))
    return classes


def host_classes(atoms: ase.Atoms, given: Mapping[str, Any]) -> list[Substitution]:
    """Of a staged substitution, which names its `host` element and its `count`."""
    sites = np.flatnonzero(atoms.symbols == given["host"]).tolist()
    return substitution_classes(atoms, sites, given["count"])


def group_counts(classes: Iterable[Substitution]) -> dict[str, int]:
    """The number of configurations by space group, in rising order of the group."""
    counts: Counter[str] = Counter()
    for own in sorted(classes, key=lambda own: own.space_group):
        counts[str(own.space_group)] += own.multiplicity
    return dict(counts)


def _permutations(
    crystal: Crystal, chosen: np.ndarray, rotations: np.ndarray, translations: np.ndarray
) -> np.ndarray:
    """[operation, site]: the site that each is carried to."""
    places, rows = crystal.fractions[chosen], []
    for rotation, translation in zip(rotations, translations, strict=True):
        apart = (places @ rotation.T + translation)[:, None] - places
        rows.append((((apart - apart.round()) @ crystal.cell_a) ** 2).sum(2).argmin(1))
    return np.array(rows)
