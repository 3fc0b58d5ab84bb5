"""Random crystals in all 230 space groups, of which nothing but the shape tells the system.

The recipe comes first: how many atoms of which elements, in what volume. It is drawn without
regard to the system and is never drawn again, so it is exactly independent of the system. Only
then is a group chosen that can hold it, and its atoms put on that group's Wyckoff positions.
"""

import functools
import itertools
import json
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np
from ase.data import atomic_numbers, covalent_radii
from ase.geometry import cellpar_to_cell

from probegym.physics.crystal.crystal import Crystal, check_output, write_crystals
from probegym.physics.crystal.symmetry import GROUP_SYSTEMS, SYSTEMS, is_stable, system_of
from probegym.physics.crystal.wyckoff import Sites, sites
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.files import PathLike
from probegym.physics.seeds import check_seed, host_stream, truth_stream

COUNTS = {
    (1, 1, 3): 1, (2, 6): 2, (4, 4): 2, (4, 8): 3, (4, 4, 4): 2, (2, 12): 2,
    (6, 8): 2, (4, 12): 3, (8, 8): 2, (6, 12): 3, (4, 4, 12): 3, (8, 12): 2, (8, 16): 4,
    (12, 12): 2, (6, 6, 12): 2, (4, 24): 3, (6, 24): 3, (8, 24): 4, (12, 16): 3, (12, 24): 4,
    (16, 24): 3, (4, 48): 2, (8, 48): 3, (16, 32): 2, (16, 48): 3, (24, 48): 2, (8, 96): 4,
    (16, 96): 3,
}  # fmt: skip
"""Atoms of each element in a cell, and how often. A few cubic groups need 96 of one element."""
MOST_ATOMS = max(map(sum, COUNTS))

_ANIONS = [atomic_numbers[s] for s in "O O O O N F F S S Cl Se Br Te I P C Si As".split()]  # noqa: SIM905
_METALS = [3, 4, 11, 12, 13, *range(19, 32), *range(37, 51), *range(55, 84)]
_NEIGHBOURS = np.array(list(itertools.product((-1, 0, 1), repeat=3)), float)
_CONTACT = 0.75
"""No two atoms are closer than this share of their covalent radii's sum, or than `_CLOSEST_A`."""
_CLOSEST_A = 1.4
_TRIES = 40


class Generated(NamedTuple):
    """A conventional cell, and its group, which holds at all four core tolerances."""

    crystal: Crystal
    space_group: int


class _Recipe(NamedTuple):
    counts: tuple[int, ...]
    numbers: tuple[int, ...]
    volume_a3: float


def generate_crystal(
    seed: int, split: str = "train", *, system: str | None = None, group: int | None = None
) -> Generated:
    """A seed's crystal. Its system is uniform over the seven, unless `system` or `group` is set."""
    rng = truth_stream(check_seed(seed), split)
    if group is not None and (group not in range(1, 231) or system is not None):
        raise InputError(f"Give a space group from 1 to 230, or a system; got {group!r}.")
    if system is not None and (system := system.strip().lower()) not in SYSTEMS:
        raise unknown_name("crystal system", system, SYSTEMS)
    joint = _joint()
    wanted = (rng.integers(1, 8) if system is None else SYSTEMS.index(system) + 1) == GROUP_SYSTEMS
    if group is not None:
        wanted = np.arange(231) == group
    row = _choice(rng, joint[:, wanted].sum(1))
    recipe = _recipe(rng, list(COUNTS)[row])
    while True:
        chosen = _choice(rng, joint[row] * wanted)
        for _ in range(_TRIES):
            if crystal := _attempt(rng, recipe, chosen, f"{split} {seed}"):
                return Generated(crystal, chosen)
        if group is not None:
            row = _choice(rng, joint[:, group])
            recipe = _recipe(rng, list(COUNTS)[row])


def generate_balanced(seeds: Iterable[int], split: str = "train") -> list[Generated]:
    """The systems in turn: seed s gives system number s mod 7."""
    return [generate_crystal(seed, split, system=SYSTEMS[check_seed(seed) % 7]) for seed in seeds]


def generate_crystals(
    seeds: Sequence[int],
    split: str = "train",
    *,
    system: str | None = None,
    group: int | None = None,
    out: PathLike | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[Generated]:
    """One for each seed, by default with the systems in turn. `out` is an .extxyz file for them."""
    if len(seeds) > 10**6:
        raise InputError("Generate 1,000,000 crystals at most in one call.")
    if out is not None:
        check_output(out, len(seeds))
    made = []
    for seed in seeds:
        if system is None and group is None:
            made += generate_balanced([seed], split)
        else:
            made.append(generate_crystal(seed, split, system=system, group=group))
        if progress is not None:
            progress(len(made), len(seeds))
    if out is not None:
        write_crystals([one.crystal for one in made], out)
    return made


def survey(counts: tuple[int, ...]) -> list[int]:
    """The groups that can hold these counts, found by trying. `data/groups.json` stores them."""

    def holds(group: int) -> bool:
        rng, found = host_stream(group, "survey", *counts), 0
        for tried in range(24):
            found += _attempt(rng, _recipe(rng, counts), group, "") is not None
            if found == 2 or (tried == 11 and not found):
                break
        return found == 2

    return [group for group in range(1, 231) if holds(group)]


@functools.cache
def _joint() -> np.ndarray:
    """P(counts, group | system), by iterative proportional fitting: groups as evenly as the counts
    allow, and the counts exactly as often as `COUNTS` says in every system."""
    stored = json.loads(resources.files(__package__).joinpath("data/groups.json").read_bytes())
    joint = np.array([np.isin(range(231), stored[str(counts)]) for counts in COUNTS], float)
    weights, same = np.array(list(COUNTS.values())), GROUP_SYSTEMS[:, None] == GROUP_SYSTEMS[None]
    for _ in range(20):
        joint /= np.maximum(joint.sum(0, keepdims=True), 1e-300)
        joint *= (weights / weights.sum())[:, None] / np.maximum(joint @ same, 1e-300)
    return joint.round(12)


def _choice(rng: np.random.Generator, weights: np.ndarray) -> int:
    return int(np.searchsorted(np.cumsum(weights), rng.random() * weights.sum(), "right"))


def _recipe(rng: np.random.Generator, counts: tuple[int, ...]) -> _Recipe:
    """Metals, of which the commonest is mostly an anion instead. An atom takes 8 Å³ + 5r³."""
    numbers = rng.choice(_METALS, len(counts), replace=False)
    if rng.random() < 0.8:
        numbers[-1] = rng.choice(_ANIONS)
    volume = np.dot(counts, 8 + 5 * covalent_radii[numbers] ** 3) * rng.uniform(1.05, 1.4)
    return _Recipe(counts, tuple(numbers.tolist()), float(volume))


def _cell(rng: np.random.Generator, system: str, volume_a3: float) -> np.ndarray:
    """Free lengths differ by 3% or more, and free angles are 3° or more from 90°."""
    while abs(np.diff(np.sort(logs := rng.uniform(-0.4, 0.4, 3)))).min() < 0.03:
        pass
    a, b, c = np.exp(logs)
    tilts = 90 + rng.uniform(3, 22, 3) * rng.choice((-1, 1), 3)
    cell = cellpar_to_cell(
        {
            "triclinic": (a, b, c, *tilts),
            "monoclinic": (a, b, c, 90, 90 + abs(tilts[0] - 90), 90),
            "orthorhombic": (a, b, c, 90, 90, 90),
            "tetragonal": (a, a, c, 90, 90, 90),
            "cubic": (a, a, a, 90, 90, 90),
        }.get(system, (a, a, 1.2 * c, 90, 90, 120))
    )
    return np.asarray(cell * np.cbrt(volume_a3 / np.linalg.det(cell)))


def _attempt(rng: np.random.Generator, recipe: _Recipe, group: int, name: str) -> Crystal | None:
    own, cell = sites(group), _cell(rng, system_of(group), recipe.volume_a3)
    orbits = []
    for number, count in zip(recipe.numbers, recipe.counts, strict=True):
        if not (sizes := _partition(rng, np.unique(own.multiplicity), count)):
            return None
        orbits += [(size, number) for size in sizes]
    fractions, numbers = np.empty((0, 3)), np.empty(0, int)
    for size, number in sorted(orbits):
        if (orbit := _place(rng, own, cell, size, number, fractions, numbers)) is None:
            return None
        fractions, numbers = np.vstack([fractions, orbit]), np.append(numbers, [number] * size)
    order = np.argsort(numbers, kind="stable")
    crystal = Crystal(numbers[order], fractions[order] @ cell, cell, name)
    return crystal if is_stable(crystal, group) else None


def _partition(rng: np.random.Generator, sizes: np.ndarray, count: int) -> list[int]:
    """Multiplicities that add up to `count`, favouring large ones; or none."""
    reachable = np.arange(count + 1) == 0
    for total in range(1, count + 1):
        reachable[total] = reachable[total - sizes[sizes <= total]].any()
    parts = []
    while count and reachable[count]:
        fits = (sizes <= count) & reachable[(count - sizes).clip(0)]
        parts.append(int(sizes[_choice(rng, fits * sizes**2.0)]))
        count -= parts[-1]
    return parts


def _place(
    rng: np.random.Generator,
    own: Sites,
    cell: np.ndarray,
    size: int,
    number: int,
    fractions: np.ndarray,
    numbers: np.ndarray,
) -> np.ndarray | None:
    """One more orbit of this size that keeps its distance, if a few dozen tries find one."""
    images = _NEIGHBOURS @ cell
    everyone = np.append(numbers, [number] * len(own.rotations))
    contact = np.maximum(_CONTACT * (covalent_radii[everyone] + covalent_radii[number]), _CLOSEST_A)
    if np.delete(np.linalg.norm(images, axis=1), 13).min() < contact[-1]:
        return None
    for tries in (4, 48):
        which = rng.choice(np.flatnonzero(own.multiplicity == size), tries)
        points = own.origin[which] + (own.free[which] @ rng.random((tries, 3, 1)))[..., 0]
        orbits = own.orbits(points)
        apart = np.hstack([np.tile(fractions, (tries, 1, 1)), orbits]) - points[:, None]
        apart = (apart - np.round(apart)) @ cell
        squares = (apart**2).sum(-1)
        itself = (squares < 1e-12) & (np.arange(len(everyone)) >= len(numbers))
        for index in np.flatnonzero(((squares >= contact**2) | itself).all(1)):
            nearer = (2 * apart[index] @ images.T + (images**2).sum(1)).min(1)
            if ((squares[index] + nearer >= contact**2) | itself[index]).all():
                orbit = orbits[index] - np.floor(orbits[index] + 1e-9)
                same = abs(orbit[:, None] - orbit[None]).sum(-1) < 1e-6
                orbit = orbit[~np.tril(same, -1).any(1)]
                return np.asarray(orbit.clip(0)) if len(orbit) == size else None
    return None
