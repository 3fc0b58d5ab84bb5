"""What makes phases differ in every cell: an alloy's dopants, or a ferroelectric's polar shifts.

Both give `sites_a` in a rectangular cell, draw a state and an amount of stamp for each site from
the local phase, and turn the states back into atoms.
"""

from collections.abc import Sequence

import numpy as np
from ase.data import atomic_numbers

from probegym.physics.errors import InputError
from probegym.physics.stem.microscope import Microscope
from probegym.physics.stem.specimen import Specimen
from probegym.physics.stem.worlds.columns import Hosts, column_atoms, with_atoms
from probegym.physics.stem.worlds.stamps import StampProbe, factorise

ORDINARY_SHARE = 1 / 4
"""An alloy's ordinary columns hold at most this share of dopant."""
DEFECT_SHARE = 1 / 2
"""Its defects hold at least this share."""

_RANK = 3
_POLAR_SHIFTS = {"Ti": 0.0224, "apical O": -0.0244, "equatorial O": -0.0105}
"""Along c and in units of it, relative to Ba. Kwei et al., J. Phys. Chem. 97, 2368 (1993)."""


class Alloy:
    """Dopants at random depths of every host column. A state is their presence, atom by atom.

    A dopant's stamp keeps one shape; its strength is measured at three depths and interpolated.
    `brightest` is the stamp of the brightest ordinary column, from which a defect must be told,
    and `haze` what the richest phase adds on average.
    """

    def __init__(
        self,
        specimen: Specimen,
        hosts: Hosts,
        probes: Sequence[StampProbe],
        columns: Sequence[np.ndarray],
        dopant: int,
        shares: tuple[float, ...],
    ) -> None:
        length, cell = min(map(len, columns)), specimen.repeats_a[:, :2]
        self.most = int(ORDINARY_SHARE * length)
        if not self.most or max(map(len, columns)) > length:
            raise InputError(
                f"An alloy needs equal columns of at least {1 / ORDINARY_SHARE:g} atoms. Make "
                "thickness_nm a whole number of periods, or just under."
            )
        self.sites_a, self.dopant, self.shares = hosts.positions_a, dopant, shares
        self._host = int(hosts.numbers[0])
        firsts = np.linspace(0, length - self.most, 3).round().astype(int)
        shapes, strengths = [], []
        for probe, column in zip(probes, columns, strict=True):
            runs = [column[first : first + self.most] for first in firsts]
            stamps = np.array([probe.stamp(with_atoms(probe.patch, run, dopant)) for run in runs])
            shapes.append(stamps.mean(axis=0) / self.most)
            measured = np.tensordot(stamps, shapes[-1]) / np.sum(shapes[-1] ** 2) / self.most
            strengths.append(np.interp(range(length), firsts + (self.most - 1) / 2, measured))
        self._strengths = np.array(strengths, np.float32)
        self.stamps = factorise(np.array(shapes), _RANK)
        self.signals_a2 = np.sum(shapes, axis=(1, 2)) * probes[0].pixel_a2
        most = np.sort(self._strengths)[:, -self.most :].sum(axis=1)
        self.brightest = most[:, None, None] * np.array(shapes)
        self.haze = float(max(shares) * length * self.signals_a2.sum() / abs(np.linalg.det(cell)))

    def draw(
        self, phase: np.ndarray, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Binomial columns, drawn again while they hold too many."""
        share = np.interp(phase, range(len(self.shares)), self.shares).astype(np.float32).ravel()
        share = np.repeat(share, len(self.sites_a))[:, None]
        length = self._strengths.shape[1]
        states, pending = np.zeros((len(share), length), bool), np.flatnonzero(share > 1e-6)
        while len(pending):
            drawn = generator.random((len(pending), length), np.float32) < share[pending]
            states[pending] = drawn
            pending = pending[drawn @ np.ones(length, np.float32) > self.most]
        states = states.reshape(*phase.shape, -1, length)
        return states, np.einsum("jisa,sa->jis", states.astype(np.float32), self._strengths)

    def applied(
        self, patch: Specimen, site: int, axis_a: np.ndarray, state: np.ndarray
    ) -> Specimen:
        return with_atoms(patch, column_atoms(patch, axis_a, self._host)[state], self.dopant)


class Polar:
    """The shifts of tetragonal BaTiO3, along +x, +y, −x or −y. A state is the cell's (x, y) share.

    Both phases keep the cubic lattice, as in a coherent film. Stamp i is that of direction i.
    """

    DIRECTIONS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)], np.float32)

    def __init__(self, specimen: Specimen, microscope: Microscope) -> None:
        self._side_a = float(specimen.repeats_a[0, 0])
        titanium = specimen.positions_a[specimen.numbers == atomic_numbers["Ti"]]
        self.sites_a = titanium[:1, :2]
        probe = StampProbe(specimen, microscope, self.sites_a[0])
        shapes = [
            probe.stamp(self.applied(probe.patch, 0, self.sites_a[0], direction))
            for direction in self.DIRECTIONS
        ]
        self.stamps = factorise(np.array(shapes), _RANK)
        self.signals_a2 = np.sum(shapes[:1], axis=(1, 2)) * probe.pixel_a2

    def draw(self, phase: np.ndarray, direction: int) -> tuple[np.ndarray, np.ndarray]:
        amounts = phase[..., None].astype(np.float32)
        return amounts[..., None] * self.DIRECTIONS[direction], amounts

    def applied(
        self, patch: Specimen, site: int, axis_a: np.ndarray, state: np.ndarray
    ) -> Specimen:
        positions_a, along = patch.positions_a.copy(), np.eye(2)[abs(state).argmax()]
        for name, offset in (
            ("Ti", 0),
            ("equatorial O", 0),
            ("equatorial O", along[::-1]),
            ("apical O", along),
        ):
            number = atomic_numbers[name.split()[-1]]
            atoms = column_atoms(patch, axis_a - offset * self._side_a / 2, number)
            positions_a[atoms, :2] += _POLAR_SHIFTS[name] * self._side_a * state
        return patch.replace(positions_a=positions_a)

    def column_shifts_a(self, states: np.ndarray) -> np.ndarray:
        """How far each cell's titanium column has moved."""
        return np.asarray(_POLAR_SHIFTS["Ti"] * self._side_a * states[..., 0, :])
