"""Whether two periodic structures are one, whatever their basis, origin and order of atoms."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import ase
import numpy as np
from ase.geometry import minkowski_reduce
from scipy.spatial import KDTree

from probegym.physics.errors import InputError

MAX_ATOMS = 2000
_MAX_VECTORS, _PROBES = 200_000, 6


class Tolerance(NamedTuple):
    site_a: float = 0.1
    length: float = 1e-3
    angle_deg: float = 0.5


class Match(NamedTuple):
    """The reference site of each atom, and the given cell's vectors in the reference's basis."""

    sites: np.ndarray
    basis: np.ndarray


def reducing(cell: np.ndarray) -> np.ndarray:
    """The whole matrix that turns a cell into that of the shortest vectors."""
    return np.asarray(minkowski_reduce(cell)[1], float)


def bases(
    given: ase.Atoms, reference: ase.Atoms, within: Tolerance, turn: bool
) -> list[np.ndarray]:
    """Whole matrices M for which M @ (reference cell) has the shape of the given cell.

    Unless the structure may `turn`, that is the cell vector for vector, or the same lattice in the
    same orientation.
    """
    cell, own = given.cell.array, reference.cell.array
    copies = len(given) / len(reference)
    if max(len(given), len(reference)) > MAX_ATOMS:
        raise InputError(f"structures are compared up to {MAX_ATOMS:,} atoms.")
    if abs(given.cell.volume / reference.cell.volume / copies - 1) > 3 * within.length + 0.02:
        return []
    to_short = reducing(cell)
    short = to_short @ cell
    if turn:
        found = _triples(short, own, within)
    else:
        aligned = np.rint(short @ np.linalg.inv(own))
        slack = np.radians(within.angle_deg) * np.linalg.norm(short, axis=1)
        upright = (np.linalg.norm(aligned @ own - short, axis=1) <= slack).all()
        handed = given.cell.handedness == reference.cell.handedness
        found = np.array([to_short, aligned])[[handed, upright]]
    found = found[abs(abs(np.linalg.det(found)) - copies) < 1e-6]
    lengths, angles = _shape(found @ own)
    fits = abs(lengths / _shape(short)[0] - 1) <= within.length
    fits &= abs(angles - _shape(short)[1]) <= within.angle_deg
    whole = np.rint(np.linalg.inv(to_short) @ found[fits.all(axis=1)])
    return sorted(whole, key=lambda m: np.linalg.norm(m @ own - cell))


def _shape(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.linalg.norm(cells, axis=-1)
    units = cells / lengths[..., None]
    cosines = (units * np.roll(units, 1, axis=-2)).sum(axis=-1)
    return lengths, np.degrees(np.arccos(cosines.clip(-1, 1)))


def _triples(wanted: np.ndarray, cell: np.ndarray, within: Tolerance) -> np.ndarray:
    """All triples of lattice vectors that have the wanted lengths."""
    to_short, lengths = reducing(cell), np.linalg.norm(wanted, axis=1)
    dual = np.linalg.norm(np.linalg.inv(to_short @ cell), axis=0)
    reach = np.floor(lengths.max() * (1 + 2 * within.length) * dual).astype(int)
    if (2.0 * reach + 1).prod() > _MAX_VECTORS:
        raise InputError("the cell is too long and thin to be compared.")
    steps = (np.indices(2 * reach + 1).reshape(3, -1).T - reach) @ to_short
    sizes = np.linalg.norm(steps @ cell, axis=1)
    a, b, c = (steps[abs(sizes / length - 1) <= within.length] for length in lengths)
    if len(a) * len(b) * len(c) > 10 * _MAX_VECTORS:
        raise InputError("the cell is too large to be compared.")
    return np.stack(np.broadcast_arrays(a[:, None, None], b[:, None], c), axis=-2).reshape(-1, 3, 3)


def matches(
    given: ase.Atoms,
    reference: ase.Atoms,
    within: Tolerance,
    turn: bool = True,
    kinds: tuple[np.ndarray, np.ndarray] | None = None,
) -> Iterator[Match]:
    """Each way to lay the given atoms on sites of their kind, which by default is their element.

    The given cell may be a supercell. No two atoms share a site, and none lies further than
    `site_a` from its own once the mean offset is taken off. `turn` allows rotations and mirrors.
    """
    mine, theirs = kinds or (given.numbers, reference.numbers)
    copies = len(given) // len(reference)
    if not np.array_equal(np.sort(mine), np.sort(np.repeat(theirs, copies))):
        return
    to_short = reducing(reference.cell.array)
    cell = to_short @ reference.cell.array
    sites = _Points(reference.positions @ np.linalg.inv(cell), theirs, cell)
    labels, counts = np.unique(mine, return_counts=True)
    anchor = (mine == labels[counts.argmin()]).argmax()
    # A few atoms and sites rule out most shifts. Those that spoil a shift are tried from then on.
    probes, gaps = list(np.linspace(0, len(given) - 1, _PROBES).astype(int)), [0]
    for basis in bases(given, reference, within, turn):
        whole = basis @ np.linalg.inv(to_short)
        atoms = _Points(given.get_scaled_positions(wrap=False) @ whole, mine, cell)
        shifts, changed = sites.places[theirs == mine[anchor]] - atoms.places[anchor], True
        while len(shifts):
            if changed:
                shifts = shifts[sites.cover(atoms, probes, shifts, 2 * within.site_a)]
                shifts, changed = (
                    shifts[atoms.cover(sites, gaps, -shifts, 2 * within.site_a)],
                    False,
                )
                continue
            site, cells, off = sites.nearest(atoms.places + shifts[0], mine)
            image = np.rint(cells @ np.linalg.inv(whole) * copies) % copies
            distinct = len(np.unique(np.column_stack([site, image]), axis=0)) == len(given)
            misses, shifts = np.linalg.norm(off - off.mean(axis=0), axis=1), shifts[1:]
            if distinct and misses.max() <= within.site_a:
                yield Match(site, basis)
            else:
                probes = [*probes[-2 * _PROBES :], misses.argmax()]
                gaps, changed = [*gaps[-_PROBES:], site[misses.argmax()]], True


class _Points:
    """Periodic points in the fractions of a reduced cell, to be looked up by place and kind."""

    def __init__(self, places: np.ndarray, kinds: np.ndarray, cell: np.ndarray) -> None:
        self.places, self.kinds, self._cell = places, kinds, cell
        self._lengths = np.linalg.norm(cell, axis=1)
        self._tree = KDTree(self._boxed(places, kinds), boxsize=[*self._lengths, 0])

    def _boxed(self, places: np.ndarray, kinds: np.ndarray) -> np.ndarray:
        apart = np.broadcast_to(kinds[:, None] * 1e6, (*places.shape[:-1], 1))
        return np.concatenate([places % 1 % 1 * self._lengths * (1 - 1e-15), apart], axis=-1)

    def nearest(self, places: np.ndarray, kinds: np.ndarray) -> tuple[np.ndarray, ...]:
        """The point, the cell of its image, and the offset from that in Å."""
        point = self._tree.query(self._boxed(places, kinds))[1]
        cells = np.rint(places - self.places[point])
        return point, cells, (places - self.places[point] - cells) @ self._cell

    def cover(self, other: "_Points", some: list[Any], shifts: np.ndarray, a: float) -> np.ndarray:
        """For each shift, whether `some` of the other's points all land within `a` of ours."""
        off = self.nearest(other.places[some] + shifts[:, None], other.kinds[some])[2]
        return np.asarray((np.linalg.norm(off, axis=-1) <= a).all(axis=1))
