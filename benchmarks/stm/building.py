"""The protocols that move atoms: positioning one, and repairing a corral."""

import cmath
import dataclasses
import math

import numpy as np
from scipy.spatial import KDTree

from probegym.analysts.stm import corral
from probegym.analysts.stm.atoms import find_atoms, find_lattice
from probegym.benchmarks.stm.measuring import PLAIN_V, QUIET, find_corral, report, resonances
from probegym.benchmarks.stm.pilots import Pilot
from probegym.kernels.stm.manipulation import nearest_site
from probegym.physics.stm.area import MOVE_NM
from probegym.physics.stm.closeup import flat_terrace
from probegym.physics.stm.data import Frame
from probegym.physics.stm.scenario import MATERIALS
from probegym.physics.stm.shapes import heading

_DRAG_V, _SPEED_NM_S = 0.0005, 0.06
_FIRST_KOHM, _LEAST_KOHM = 260.0, 42.0
_SPACING_NM = MATERIALS["Cu(111)"].lattice_nm
_OUTSIDE_NM = 1.6


class Dragger:
    """It lowers the junction's resistance for as long as atoms are left behind."""

    def __init__(self, pilot: Pilot) -> None:
        self.pilot, self.kohm, self.proven = pilot, _FIRST_KOHM, False
        pilot.stm.set_current_range(full_scale_na=100)

    def drag(self, start_nm: np.ndarray, end_nm: np.ndarray) -> int:
        """Go over the way again, from where the hops say the atom is, until they add up. Returns
        their number, or 0 if they never did.

        Each stroke risks a pick-up, but a lower resistance raises that risk more steeply.
        """
        length, counts, first_kohm = math.dist(start_nm, end_nm), list[int](), self.kohm
        way, wanted = (end_nm - start_nm) / length, (length - 0.2) / _SPACING_NM
        while len(counts) < 40 and counts[-(idle := 5 if self.proven else 10) :] != [0] * idle:
            from_nm = float(np.clip(0.21 * sum(counts) - 0.2, 0, max(length - 0.6, 0)))
            # A short piece tries a doubtful resistance in less time.
            doubtful = not self.proven or min(counts[-1:], default=9) < 4
            until_nm = min(from_nm + 1.2 + 0.05 * sum(counts), length) if doubtful else length
            counts.append(self.stroke(start_nm + from_nm * way, start_nm + until_nm * way))
            hops, self.proven = sum(counts), self.proven or counts[-1] > 2
            if until_nm == length and (
                hops >= max(wanted, 1) or (hops > max(wanted - 2, 0) and not counts[-1])
            ):
                self.kohm *= 1.08 if counts[-1] > 15 else 1
                return hops
            if not self.proven and not hops:
                self.kohm = max(0.8 * self.kohm, _LEAST_KOHM)
            elif len(counts) > 1 and sum(counts[-2:]) < 3:
                self.kohm = max(0.9 * self.kohm, _LEAST_KOHM)
        self.kohm = first_kohm
        return 0

    def stroke(self, start_nm: np.ndarray, end_nm: np.ndarray) -> int:
        """Returns the number of hops."""
        self.pilot.move(start_nm)
        self.pilot.tunnel(_DRAG_V, 1e9 * _DRAG_V / self.kohm)
        hops = int(self.pilot.move(end_nm, _SPEED_NM_S)["current_spikes"])
        self.pilot.tunnel(*QUIET)
        return hops


def position(pilot: Pilot) -> None:
    """If the atom is picked up, another is sought, far enough away that it was no bystander."""
    pilot.tunnel(*QUIET)
    atoms, obstacles = pilot.atoms()
    if (lost := _place(pilot, atoms, _movable(atoms, obstacles))) is not None:
        atoms, obstacles = Pilot.atoms(pilot)
        fence = lost + np.vstack([r * heading(np.arange(0, 6.3, 0.3)) for r in (3, 8)])
        _place(pilot, atoms, _movable(atoms, np.vstack([obstacles, fence])))


def _place(pilot: Pilot, atoms: np.ndarray, chosen: int) -> np.ndarray | None:
    """Follow an atom against its neighbours, until it is on the lattice site nearest its goal.

    Returns where it was lost, if it was.
    """
    centre = pilot.steady(atoms[chosen] + np.divide(MOVE_NM, 2), 30)

    def look() -> tuple[Frame, np.ndarray]:
        frame = pilot.frame(centre, 26, 144, 0.25)
        return frame, _tall_atoms(frame)

    for _ in range(4):
        if (angle := _lattice_angle(pilot, centre)) is not None:
            break
        pilot.condition()
        centre = pilot.steady(centre, 30)
    if pilot.jumped and pilot.recheck(centre):
        centre = pilot.steady(centre, 30, 1)
    terrain = dataclasses.replace(flat_terrace(), lattice_angle=angle or 0.0)
    frame, first = look()
    first_offset = _offset(atoms - atoms[chosen] + centre - np.divide(MOVE_NM, 2), first, 4)
    mine = KDTree(first).query(centre - np.divide(MOVE_NM, 2) + first_offset)[1]
    start, fixed = first[mine], np.delete(first, mine, 0)
    goal, place, offset = nearest_site(terrain, np.array(MOVE_NM)), start, np.zeros(2)
    dragger = Dragger(pilot)
    for _ in range(10):
        dragger.drag(place, start + offset + goal)
        last_s, (frame, seen) = frame.t_start_s, look()
        if (not pilot.sound(frame) or len(seen) > len(first) + 1) and pilot.recheck(centre):
            centre = pilot.steady(centre, 30, 1)
            frame, seen = look()
        offset = offset + (shift := _offset(fixed + offset, seen, 3))
        pilot.follow(shift, frame.t_start_s - last_s)
        loose = seen[KDTree(fixed + offset).query(seen)[0] > 0.4] if len(fixed) else seen
        off_path = _off_path(loose, start + offset, start + offset + goal)
        if off_path.min(initial=9) > 1.2:
            return np.asarray(place)
        place = loose[off_path.argmin()]
        where = {"y_nm": float(place[1]), "frame": pilot.cite(frame)[0]}
        report(pilot, "target_site", place[0], frame, **where)
        if math.dist(place, start + offset + goal) < 0.45 * _SPACING_NM:
            break
    return None


def repair(pilot: Pilot) -> None:
    """Each spare goes to a point outside its site, and then straight in."""
    ring = find_corral(pilot)
    size_nm = 2 * ring.radius_nm + 15
    pilot.recheck(ring.centre_nm, ring)
    ring = ring._replace(centre_nm=pilot.steady(ring.centre_nm, size_nm))

    def look(bias_v: float = QUIET[0]) -> tuple[Frame, corral.Ring, np.ndarray]:
        centre = ring.centre_nm
        for _ in range(3):
            pilot.tunnel(bias_v, QUIET[1])
            frame = pilot.frame(centre, size_nm, 192, 0.25)
            pilot.tunnel(*QUIET)
            if not (pilot.jumped and pilot.recheck(centre, ring)):
                break
            centre = pilot.steady(centre, size_nm)
        own, atoms = (
            corral.fit_ring(frame, ring._replace(centre_nm=centre)),
            find_atoms(frame).positions_nm,
        )
        return frame, own, atoms[np.hypot(*(atoms - own.centre_nm).T) > own.radius_nm + 0.7]

    frame, ring, spares = look(PLAIN_V)
    gap = corral.find_gap(frame, ring)
    beside = abs(heading(gap.angle + np.pi / 2) @ (spares - ring.centre_nm).T) < 5.5
    spares = spares[beside & (heading(gap.angle) @ (spares - ring.centre_nm).T > 0)]
    lacking = gap.volume_nm3 / np.median(corral.volume_nm3(frame, spares))
    sites = gap.sites_nm(ring, int(np.clip(min(len(spares), math.floor(lacking + 0.7)), 1, None)))
    dragger, empty = Dragger(pilot), list(range(len(sites)))
    for _ in range(4 * len(sites)):
        before, (frame, ring, spares) = (frame, ring), look()
        if not empty or not len(spares):
            break
        pilot.follow(ring.centre_nm - before[1].centre_nm, frame.t_start_s - before[0].t_start_s)
        gates = ring.centre_nm + sites * (1 + _OUTSIDE_NM / ring.radius_nm)
        atom, site = min(
            ((a, s) for a in range(len(spares)) for s in empty),
            key=lambda pair: _hazard(spares, pair[0], gates[pair[1]], ring),
        )
        to = _around(ring, spares[atom], gates[site])
        # One vacancy may stay, so an atom from afar is not worth the risk to the ring.
        if len(empty) == 1 and math.dist(spares[atom], gates[site]) > 10:
            break
        if not dragger.drag(spares[atom], to):
            pilot.condition()  # It may have picked an atom up.
            ring = ring._replace(centre_nm=pilot.steady(ring.centre_nm, size_nm))
            continue
        frame, ring, spares = look()
        gate, end = (
            ring.centre_nm + sites[site] * (1 + d / ring.radius_nm) for d in (_OUTSIDE_NM, 0)
        )
        if not len(spares) or (miss := KDTree(spares).query(gate))[0] > 0.5:
            pilot.recheck(ring.centre_nm, ring)
            continue
        # A zigzag takes more hops, so too few may have left the atom short of its site.
        if dragger.drag(spares[miss[1]], end) < math.dist(spares[miss[1]], end) / 0.22:
            for _ in range(4):
                if not dragger.stroke((gate + end) / 2, end):
                    break
        empty.remove(site)
        if pilot.recheck(ring.centre_nm, ring):
            ring = ring._replace(centre_nm=pilot.steady(ring.centre_nm, size_nm))
    resonances(pilot, ring)


def _tall_atoms(frame: Frame) -> np.ndarray:
    found = find_atoms(frame)
    narrow = found.widths_nm < 0.65
    least = 0.6 * np.median(found.heights_nm[narrow][:3]) if narrow.any() else 0
    return np.asarray(found.positions_nm[narrow & (found.heights_nm > least)])


def _movable(atoms: np.ndarray, obstacles: np.ndarray) -> int:
    """An isolated atom with a clear way, on a flat place, with neighbours to follow it by."""

    def merit(index: int) -> float:
        start, others = atoms[index], np.delete(atoms, index, 0)
        middle = start + np.divide(MOVE_NM, 2)
        margins: list[float] = [
            np.hypot(*(others - start).T).min(initial=9) - 3.4,
            _off_path(others, start, start + MOVE_NM).min(initial=9) - 1.8,
            np.hypot(*(obstacles - middle).T).min() - 8,
        ]
        marks = np.count_nonzero((abs(others - middle) < 11).all(1))
        return float(
            100 * np.min(margins, initial=0) + np.minimum(marks, 3) - 0.03 * np.hypot(*start)
        )

    return max(range(len(atoms)), key=merit)


def _lattice_angle(pilot: Pilot, centre_nm: np.ndarray) -> float | None:
    """In radians, from atomic resolution; None if the tip does not give it."""
    frames = (pilot.frame(centre_nm, 8, 160, 0.15, way) for way in ("down", "up"))
    down, up = (find_lattice(frame, _SPACING_NM) for frame in frames)
    if min(down.significance, up.significance) < 7:
        return None
    return math.radians(down.angle_deg + ((up.angle_deg - down.angle_deg + 30) % 60 - 30) / 2)


def _offset(expected: np.ndarray, seen: np.ndarray, reach_nm: float) -> np.ndarray:
    """The shift, within reach, that lays the most of the expected atoms on those seen."""
    shifts = (seen[:, None] - expected[None]).reshape(-1, 2)
    if not len(shifts := shifts[np.hypot(*shifts.T) < reach_nm]):
        return np.zeros(2)
    alike = np.linalg.norm(shifts[:, None] - shifts[None], axis=2) < 0.35
    return np.asarray(
        np.median(shifts[alike[(alike.sum(1) - 0.1 * np.hypot(*shifts.T)).argmax()]], 0)
    )


def _off_path(points: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    way = end - start
    along = ((points - start) @ way / max(way @ way, 1e-9)).clip(0, 1)
    return np.asarray(np.hypot(*(points - start - along[:, None] * way).T))


def _around(ring: corral.Ring, start_nm: np.ndarray, end_nm: np.ndarray) -> np.ndarray:
    """The end, or a point on the way there if a straight line would come near the ring."""
    start, end = (complex(*(own - ring.centre_nm)) for own in (start_nm, end_nm))
    if abs(turn := cmath.phase(end / start)) < 0.7:
        return end_nm
    angle = cmath.phase(start) + math.copysign(0.6, turn)
    return np.asarray(ring.centre_nm + (ring.radius_nm + 3) * heading(angle))


def _hazard(spares: np.ndarray, atom: int, gate_nm: np.ndarray, ring: corral.Ring) -> float:
    """The way's length, and far more if it passes another atom or the ring."""
    others = _off_path(np.delete(spares, atom, 0), spares[atom], gate_nm).min(initial=9)
    rim = _off_path(ring.centre_nm[None], spares[atom], gate_nm)[0] - ring.radius_nm
    return math.dist(spares[atom], gate_nm) + 50 * (1 - min(float(others), float(rim), 1))
