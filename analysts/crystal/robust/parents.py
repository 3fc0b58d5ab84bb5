"""Symmetric structures that noisy atoms may be near, and how their displacements decompose."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from probegym.physics.crystal.crystal import Crystal
from probegym.physics.crystal.symmetry import dataset, system_of


@dataclass(frozen=True, eq=False)
class Parent:
    """Operation g turns by `rotations[g]` and takes atom i to atom `targets[g, i]`.

    `base_a` is one configuration that all operations leave as it is.
    """

    group: int
    rotations: np.ndarray
    targets: np.ndarray
    base_a: np.ndarray

    @property
    def system(self) -> str:
        return system_of(self.group) if len(self.targets) > 1 else "none"

    def averaged(self, weights: np.ndarray) -> np.ndarray:
        """Σ w·ρ(g), where ρ acts on all atoms' displacements: [3·atom, 3·atom]."""
        atoms = self.targets.shape[1]
        total = np.zeros((atoms, atoms, 3, 3))
        np.add.at(total, (self.targets, np.arange(atoms)), (weights * self.rotations.T).T[:, None])
        return total.swapaxes(1, 2).reshape(3 * atoms, -1)

    @functools.cached_property
    def free(self) -> np.ndarray:
        """Orthonormal columns: the displacements that keep the symmetry, and a global shift."""
        mean = self.averaged(np.full(len(self.targets), 1 / len(self.targets)))
        return span(np.hstack([mean, np.tile(np.eye(3), (len(self.base_a), 1))]))

    @functools.cached_property
    def blocks(self) -> list[np.ndarray]:
        """The joint eigenspaces of the symmetrised class averages, less the free displacements.

        Averaging a random Σ w·ρ(g) over conjugation gives a random mixture of class averages, and
        its eigenspaces are the joint ones.
        """
        atoms, rng = len(self.base_a), np.random.default_rng(0)
        mixture = self.averaged(rng.normal(size=len(self.targets))).reshape(atoms, 3, atoms, 3)
        mixture, central = mixture.swapaxes(1, 2), np.zeros((atoms, atoms, 3, 3))
        for rotation, target in zip(self.rotations, self.targets, strict=True):
            turn = np.kron(np.linalg.inv(rotation), rotation.T).T
            central += (mixture[np.ix_(target, target)].reshape(-1, 9) @ turn).reshape(
                central.shape
            )
        matrix = central.swapaxes(1, 2).reshape(3 * atoms, -1)
        values, vectors = np.linalg.eigh(matrix + matrix.T)
        cuts = np.flatnonzero(np.diff(values) > 1e-5 * abs(values).max()) + 1
        spaces = (span(own - self.free @ (self.free.T @ own)) for own in np.split(vectors, cuts, 1))
        return [own for own in spaces if own.shape[1]]


def parents(crystal: Crystal, symprecs_a: Sequence[float]) -> list[Parent]:
    """No symmetry, and each group that a tolerance finds, in order of their operations' number."""
    identity = np.eye(3)[None], np.arange(len(crystal.numbers))[None]
    found = {(1, 1): Parent(1, *identity, crystal.positions_a)}
    for symprec in symprecs_a:
        own = dataset(crystal, symprec)
        if own is None or (name := (len(own.rotations), own.number)) in found:
            continue
        if parent := parent_of(crystal, own.number, own.rotations, own.translations):
            found[name] = parent
    return [found[name] for name in sorted(found)]


def parent_of(
    crystal: Crystal, group: int, rotations: np.ndarray, translations: np.ndarray
) -> Parent | None:
    """From operations on fractions. None unless each permutes the atoms, and keeps all lengths."""
    cell, fractions = crystal.cell_a, crystal.fractions
    turns = cell.T @ rotations @ np.linalg.inv(cell.T)
    moved = fractions @ rotations.swapaxes(1, 2) + translations[:, None]
    targets = KDTree(fractions % 1 % 1, boxsize=1).query(moved % 1 % 1)[1]
    permutes = (np.sort(targets) == np.arange(len(fractions))).all()
    if not permutes or (crystal.numbers[targets] != crystal.numbers).any():
        return None
    if abs(turns @ turns.swapaxes(1, 2) - np.eye(3)).max() > 1e-3:
        return None
    # Without their mean, the misses do not depend on spglib's choice of origin.
    misses = (moved - fractions[targets] + 0.5) % 1 - 0.5
    correction = np.zeros_like(fractions)
    np.add.at(correction, targets, misses - misses.mean(1, keepdims=True))
    return Parent(group, turns, targets, (fractions + correction / len(targets)) @ cell)


def span(columns: np.ndarray) -> np.ndarray:
    """An orthonormal basis of columns whose sizes are about 1."""
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(vectors[:, sizes > 1e-3])
