"""The atomic columns of a crystal, and which of them can host a defect."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from probegym.physics.errors import InputError
from probegym.physics.stem.specimen import Specimen

COLUMN_RADIUS_A = 0.3
"""Atoms this close to a column's axis belong to it."""
VISIBLE = 0.12
"""A column counts if its Σ Z^1.7 is this share of the greatest, which leaves out O and N."""
_CLOSEST_HOSTS_A = 1.0
_MAX_HOSTS = 4


@dataclass(frozen=True)
class Hosts:
    """The brightest columns of one cell, their heaviest element, and the column spacing.

    `spacing_a` is the distance from a host to the nearest `VISIBLE` column, and at least 1 Å.
    """

    positions_a: np.ndarray
    numbers: np.ndarray
    spacing_a: float


def cell_columns(specimen: Specimen) -> np.ndarray:
    """Rows of (x, y, Σ Z^1.7, heaviest element) for the columns of one cell, brightest first."""
    patch = specimen.cutout(specimen.field_a[0] - 8, specimen.field_a[1] + 8)
    points, weights = patch.positions_a[:, :2], patch.occupancy * patch.numbers**1.7 + 1e-9
    tree, axes, free = KDTree(points), [], np.ones(len(points), bool)
    for atom in np.argsort(-weights, kind="stable"):
        if free[atom]:
            members = np.array(tree.query_ball_point(points[atom], COLUMN_RADIUS_A))
            members = members[free[members]]
            free[members] = False
            centre = np.average(points[members], axis=0, weights=weights[members])
            axes.append((*centre, weights[members].sum(), patch.numbers[atom]))
    columns = np.array(axes)
    columns = columns[np.argsort(-columns[:, 2], kind="stable")]
    fractions = columns[:, :2] @ np.linalg.inv(specimen.repeats_a[:, :2]) + 1e-6
    return np.asarray(columns[((fractions >= 0) & (fractions < 1)).all(axis=1)])


def find_hosts(specimen: Specimen) -> Hosts:
    """Up to four columns of the cell that are at least 1 Å apart and 70% as bright as any."""
    cell, inside = specimen.repeats_a[:, :2], cell_columns(specimen)
    shifts = (np.indices((5, 5)).reshape(2, -1).T - 2) @ cell
    if np.sort(np.linalg.norm(shifts, axis=1))[1] < _CLOSEST_HOSTS_A or not len(inside):
        raise InputError(
            f"{specimen.name} shows no separate columns along this zone axis. Choose a lower one."
        )

    hosts: list[np.ndarray] = []
    for column in inside[inside[:, 2] >= 0.7 * inside[0, 2]]:
        apart = (np.linalg.norm(column[:2] - host[:2] + shifts, axis=1).min() for host in hosts)
        if len(hosts) < _MAX_HOSTS and all(distance >= _CLOSEST_HOSTS_A for distance in apart):
            hosts.append(column)
    chosen = np.array(hosts)
    bright = inside[inside[:, 2] >= VISIBLE * inside[0, 2], :2]
    visible = KDTree((bright[:, None] + shifts).reshape(-1, 2))
    spacing_a = float(
        np.clip(visible.query(chosen[:, :2], k=2)[0][:, 1].min(), _CLOSEST_HOSTS_A, 8)
    )
    return Hosts(chosen[:, :2], chosen[:, 3].astype(int), spacing_a)


def column_atoms(specimen: Specimen, axis_a: np.ndarray, number: int) -> np.ndarray:
    """The atoms of one element in the column at (x, y), from the top down."""
    near = np.linalg.norm(specimen.positions_a[:, :2] - axis_a, axis=1) <= 1.5 * COLUMN_RADIUS_A
    atoms = np.flatnonzero(near & (specimen.numbers == number))
    return atoms[np.argsort(specimen.positions_a[atoms, 2])]


def with_atoms(specimen: Specimen, atoms: np.ndarray, number: int) -> Specimen:
    """With some atoms replaced, or for 0 removed. Each keeps its index, and so its phonons."""
    numbers, occupancy = specimen.numbers.copy(), specimen.occupancy.copy()
    if number:
        numbers[atoms] = number
    else:
        occupancy[atoms] = 0
    return specimen.replace(numbers=numbers, occupancy=occupancy)
