"""The tests of robust reconstruction: known parents, distorted and then seen with noise."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from probegym.analysts.crystal.robust.parents import parent_of
from probegym.analysts.crystal.robust.problem import Problem
from probegym.analysts.crystal.robust.reconstruct import reconstruct
from probegym.physics.crystal.cameras import SETS, read_cameras
from probegym.physics.crystal.crystal import Crystal
from probegym.physics.crystal.symmetry import SYSTEMS, dataset, space_group, system_of
from probegym.physics.crystal.triangulation import Projections
from probegym.physics.seeds import host_stream

_EXACT_A = 1e-4
_CORRUPTION_A = 0.1
_NOISES_A = (0.003, 0.003, 0.01, 0.01)
MODE_RMS_A = 0.03


class Case(NamedTuple):
    truth: Crystal
    problem: Problem
    corrupted: bool


def pick_parents(
    crystals: Sequence[Crystal], count: int, seed: int, systems: Sequence[str] = SYSTEMS
) -> list[Crystal]:
    """At random, from each system in turn, among those of 4 to 40 atoms whose symmetry is exact."""
    pools: dict[str, list[Crystal]] = {system: [] for system in systems}
    for index in host_stream(seed, "parents").permutation(len(crystals)):
        own = crystals[index]
        if 4 <= len(own.numbers) <= 40 and (group := space_group(own)) == space_group(
            own, _EXACT_A
        ):
            pools.get(system_of(group), []).append(own)
        if min(map(len, pools.values())) * len(pools) >= count:
            break
    return [own for row in zip(*pools.values(), strict=False) for own in row][:count]


def atomic_cases(parent: Crystal, rng: np.random.Generator) -> Iterator[Case]:
    """The parent, translated, and with two atoms moved by 0.03 or 0.10 Å, in both camera sets.

    Each is seen once exactly, twice at each noise, and once at each with one centroid corrupted.
    """
    shifts = [np.zeros_like(parent.positions_a) for _ in range(4)]
    shifts[1] += rng.uniform(-1, 1, 3)
    for shift, length in zip(shifts[2:], (0.03, 0.1), strict=True):
        shift[rng.choice(len(shift), 2, replace=False)] = length * _unit(rng, 2, 3)
    noises = [(noise, False) for noise in (0, *_NOISES_A)] + [(0.003, True), (0.01, True)]
    for shift, cameras, (noise, corrupted) in itertools.product(shifts, SETS, noises):
        yield _case(parent, shift, cameras, noise, corrupted, rng)


def collective_cases(parent: Crystal, rng: np.random.Generator) -> Iterator[Case]:
    """A random displacement within one random symmetry block, of 0.03 Å an atom, at σ = 0.01 Å."""
    found = dataset(parent, _EXACT_A)
    own = parent_of(parent, found.number, found.rotations, found.translations)
    assert own is not None
    block = own.blocks[rng.integers(len(own.blocks))]
    shift = (block @ _unit(rng, 1, block.shape[1])[0]).reshape(-1, 3)
    shift *= MODE_RMS_A * np.sqrt(len(shift))
    for cameras, corrupted in itertools.product(SETS, (False, True)):
        yield _case(parent, shift, cameras, 0.01, corrupted, rng)


def outcome(case: Case, method: str) -> tuple[float, bool]:
    """The root mean square distance from the true atoms in Å, and whether the system is right."""
    found, truth = reconstruct(case.problem.record(), method), case.truth
    costs = cdist(found.crystal.positions_a, truth.positions_a, "sqeuclidean")
    costs += 1e6 * (found.crystal.numbers[:, None] != truth.numbers)
    right = found.crystal_system == system_of(space_group(truth, _EXACT_A))
    return float(np.sqrt(costs[linear_sum_assignment(costs)].mean())), right


def _case(
    parent: Crystal,
    shift: np.ndarray,
    cameras: str,
    noise_a: float,
    corrupted: bool,
    rng: np.random.Generator,
) -> Case:
    truth = dataclasses.replace(parent, positions_a=parent.positions_a + shift)
    rotations = read_cameras(cameras)
    seen = Projections.of(truth, rotations, noise_a, rng)
    if corrupted:
        seen.xy_a[tuple(rng.integers(seen.species.shape))] += _CORRUPTION_A * _unit(rng, 1, 2)[0]
    return Case(truth, Problem(seen, rotations, parent.cell_a), corrupted)


def _unit(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    vectors = rng.normal(size=(count, size))
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
