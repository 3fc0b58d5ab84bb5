"""A space group's operations and special positions, in spglib's first setting of it."""

import functools
from typing import NamedTuple

import numpy as np
import spglib

_GRID = 24
"""Every special position holds a point of this grid that lies on no more special one."""


class Sites(NamedTuple):
    """Each site is the set of fractional points `origin + free·x`, for any x."""

    rotations: np.ndarray
    translations: np.ndarray
    multiplicity: np.ndarray
    origin: np.ndarray
    free: np.ndarray

    def orbits(self, points: np.ndarray) -> np.ndarray:
        """[point, operation, 3], with repeats where a point is special."""
        turned = points @ self.rotations.reshape(-1, 3).T
        return np.asarray(turned.reshape(len(points), -1, 3) + self.translations)


@functools.cache
def sites(group: int) -> Sites:
    """One site for each stabiliser and place that the grid meets, the general one among them."""
    operations = spglib.get_symmetry_from_database(_hall_numbers()[group])
    assert operations is not None
    rotations, translations = operations["rotations"], operations["translations"]
    grid = np.indices((_GRID,) * 3, np.int16).reshape(3, -1)
    shifts = np.round(_GRID * translations).astype(np.int16)
    fixing = np.empty((len(rotations), grid.shape[1]), bool)
    for row, rotation, shift in zip(fixing, rotations - np.eye(3), shifts, strict=True):
        moved = (rotation.astype(np.float32) @ grid).astype(np.int16) + shift[:, None]
        row[:] = (moved == moved // _GRID * _GRID).all(0)
    patterns = np.random.default_rng(0).integers(2**62, size=len(fixing)) @ fixing
    _, first, kind = np.unique(patterns, return_index=True, return_inverse=True)
    stabilisers = fixing[:, first].T
    free = np.tensordot(stabilisers / stabilisers.sum(1, keepdims=True), rotations, 1)
    across = grid.T - (free[kind] @ grid.T[..., None])[..., 0]
    places = np.round(12 * across).astype(np.int64) @ (1, 2**12, 2**24) + (kind << 40)
    chosen = np.unique(places, return_index=True)[1]
    multiplicity = len(rotations) // stabilisers.sum(1)[kind[chosen]]
    return Sites(rotations, translations, multiplicity, across[chosen] / _GRID, free[kind[chosen]])


@functools.cache
def _hall_numbers() -> dict[int, int]:
    kinds = (spglib.get_spacegroup_type(hall) for hall in range(530, 0, -1))
    return {kind.number: kind.hall_number for kind in kinds if kind is not None}
