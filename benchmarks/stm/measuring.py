"""The protocols that only measure: herringbone, standing waves, corral and force."""

import itertools
from typing import Any, SupportsFloat

import numpy as np
from scipy import signal
from scipy.spatial import KDTree

from probegym.analysts.stm import corral, dispersion, force, herringbone, images
from probegym.analysts.stm.atoms import find_atoms
from probegym.analysts.stm.drift import measure_drift
from probegym.benchmarks.stm.pilots import Pilot
from probegym.kernels.stm.force import Sensor
from probegym.physics.stm.data import Frame
from probegym.physics.stm.shapes import heading

QUIET = (0.02, 50.0)
"""A bias and a current in pA at which the tip seldom changes."""
PLAIN_V = -2.0
"""A bias at which the standing waves add little to the heights."""
_AMPLITUDE_PM, _FAR_NM = 100, 0.75


def report(pilot: Pilot, claim: str, value: SupportsFloat, *data: Any, **more: Any) -> None:
    pilot.stm.report_result(claim_id=claim, value=float(value), evidence=pilot.cite(*data), **more)


def stripes(pilot: Pilot) -> None:
    """Frames on a widening spiral, until two domains are found. The periods of a frame scanned down
    and of one scanned up are averaged, which cancels the drift."""
    pilot.condition()
    turns = np.arange(40)
    found: list[tuple[herringbone.Stripes, Frame]] = []
    for centre in 150 * np.sqrt(turns)[:, None] * heading(2.4 * turns):
        frame = pilot.frame(centre, 100, 256, 0.15)
        for own in herringbone.domains(herringbone.find_stripes(frame), 0.8):
            if all(herringbone.apart_deg(own, other) > 40 for other, _ in found):
                found.append((own, frame))
        if len(found) == 1 and found[0][1] is frame:
            again = pilot.frame(centre, 100, 256, 0.15, "up")
            period = (found[0][0].period_nm + herringbone.find_stripes(again)[0].period_nm) / 2
            report(pilot, "stripe_period_nm", period, frame, again)
        elif len(found) > 1:
            break
    names = "stripe_orientation_deg", "domain_a_orientation_deg", "domain_b_orientation_deg"
    if len(found) > 1 and found[0][1] is found[1][1]:
        report(pilot, "stripe_period_nm", found[0][0].period_nm, found[0][1])
    for name, (own, frame) in zip(names, found[:1] + found, strict=False):
        place = {"x_nm": float(own.point_nm[0]), "y_nm": float(own.point_nm[1])}
        report(pilot, name, own.direction_deg, frame, frame=pilot.cite(frame)[0], **place)


def standing_waves(pilot: Pilot) -> None:
    """Spectra along a line from the step with the widest terrace. The step is found again before
    each five of them, which are taken out and back."""
    pilot.condition()
    pilot.tunnel(*QUIET)
    for size_nm in (160, 400):
        first = pilot.frame((0, 0), size_nm, 256, 0.25)
        if len(dispersion.step_pixels(first)[0]) > 200:
            break
    second = pilot.frame((0, 0), size_nm, 256, 0.25)
    pilot.compensate(*measure_drift(first, second).velocity_nm_s, 0)
    near, away, room_nm = _widest_terrace(pilot.frame((0, 0), size_nm, 256, 0.25))
    edge = dispersion.find_edge(frame := pilot.frame(near, 20, 96, 0.15))

    def again() -> tuple[dispersion.Edge, Frame]:
        pilot.tunnel(*QUIET)
        now = pilot.frame(edge.point_nm, 14, 64, 0.15)
        found = dispersion.find_edge(now)
        moved_nm = (found.point_nm - edge.point_nm) @ found.normal
        seconds = now.t_start_s - frame.t_start_s
        if abs(moved_nm) < 0.02 * seconds:
            pilot.compensate(*0.8 * found.normal * moved_nm / seconds, 0)
        return found, now

    for _ in range(4):
        pilot.stm.wait(seconds=100)
        edge, frame = again()
    groups = np.linspace(1, np.clip(0.45 * room_nm, 7, 11), 40).reshape(5, 8).T[:, [0, 2, 4, 3, 1]]
    pilot.stm.set_current_range(full_scale_na=100)
    how, spectra = {"v_start": -0.52, "v_end": 0.3, "points": 96, "integration_ms": 50}, []
    for distances in groups:
        edge, frame = again()
        away = edge.normal * np.sign(edge.normal @ away)
        pilot.tunnel(0.3, 500)
        spectra += [pilot.sweep("sts", edge.point_nm + d * away, **how) for d in distances]
    found = dispersion.from_spectra(spectra, groups.ravel())
    report(pilot, "e0_mev", found.bottom_mev, *spectra)
    report(pilot, "m_eff", found.mass, *spectra)


def _widest_terrace(frame: Frame) -> tuple[np.ndarray, np.ndarray, float]:
    """A point on a step far from defects, the direction from it onto the terrace, and the room
    there."""
    points, slopes = dispersion.step_pixels(frame)
    normal = slopes.sum(0) / np.hypot(*slopes.sum(0))
    standing = images.relief(frame, images.heights(frame), 0.6, 10)[0] > 0.02
    defects, tree = KDTree(images.places(frame)[standing]), KDTree(points)
    half_nm = frame.raster.size_nm[0] / 2
    own = points[(abs(points - frame.raster.center_nm) < half_nm - 15).all(1)]
    own = (own if len(own) else points)[::5]
    ahead = np.arange(4, 28.0)
    best = []
    for away in (normal, -normal):
        clear = tree.query(own[:, None] + ahead[:, None] * away)[0] > 0.7 * ahead - 1
        room = 1.7 * (3 + np.cumprod(clear, 1).sum(1))
        # A defect's waves have the same period, and another phase.
        merit = room.clip(0, 40) + 2 * defects.query(own + 5 * away)[0].clip(0, 25)
        choice = (merit := merit - 0.05 * np.hypot(*own.T)).argmax()
        best.append((merit[choice], own[choice], away, float(room[choice])))
    return max(best, key=lambda one: one[0])[1:]


def find_corral(pilot: Pilot) -> corral.Ring:
    """Where it is once the drift is cancelled."""
    pilot.tunnel(*QUIET)
    ring = pilot.ring()
    centre = pilot.steady(ring.centre_nm, 2 * ring.radius_nm + 14)
    return corral.fit_ring(pilot.frame(centre, 2 * ring.radius_nm + 14, 128, 0.25))


def resonances(pilot: Pilot, ring: corral.Ring | None = None) -> None:
    """The radius from a frame scanned down and one scanned up; then spectra at the centre."""
    ring = ring or find_corral(pilot)
    size_nm = max(22, 2 * ring.radius_nm + 5)
    for _ in range(3):
        if pilot.jumped and pilot.recheck(ring.centre_nm, ring):
            ring = ring._replace(centre_nm=pilot.steady(ring.centre_nm, size_nm + 8))
        pilot.tunnel(PLAIN_V, 50)
        pixels = int(np.ceil(size_nm / 0.15))
        frames = [pilot.frame(ring.centre_nm, size_nm, pixels, 0.3, way) for way in ("down", "up")]
        pilot.tunnel(*QUIET)
        if not pilot.jumped:
            break
    rings = [corral.fit_ring(frame, ring) for frame in frames]
    report(pilot, "radius_nm", np.mean([own.radius_nm for own in rings]), *frames)

    pilot.stm.set_current_range(full_scale_na=100)
    pilot.tunnel(0.1, 1000)
    pilot.level(rings[1].centre_nm)
    how = {"v_start": -0.52, "v_end": 0.6, "points": 561, "integration_ms": 200}
    spectra = []
    for _ in range(4):
        pilot.tunnel(*QUIET)
        centre = corral.fit_ring(
            pilot.frame(rings[1].centre_nm, size_nm, 96, 0.2), rings[1]
        ).centre_nm
        pilot.tunnel(0.1, 1000)
        spectra.append(pilot.sweep("sts", centre, **how))
    for claim, value in zip(("peak_lo_mev", "peak_hi_mev"), _two_peaks(spectra), strict=False):
        report(pilot, claim, value, *spectra)


def _two_peaks(spectra: list[Any]) -> list[float]:
    """The pair that stays among the lowest three, however the doubtful peaks are counted."""
    peaks = corral.find_peaks(spectra, 0.06)

    def safety(pair: tuple[int, ...]) -> float:
        below = np.sort(np.delete(peaks.prominences[: pair[1]], pair[0]))
        least = peaks.prominences[list(pair)].min()
        return float(min(least - 0.08, 0.08 - below[:-1].max(initial=0)) + 0.01 * least)

    pairs = itertools.combinations(range(min(len(peaks.prominences), 5)), 2)
    return [peaks.energies_mev[index] for index in max(pairs, key=safety, default=())]


def forces(pilot: Pilot, inverted: bool = False) -> None:
    """Cycles of a look at the atom, and of curves beside it, on it twice, and on its other side."""
    pilot.tunnel(*QUIET)
    atoms, obstacles = pilot.atoms()
    room = np.minimum(KDTree(atoms).query(atoms, 2)[0][:, 1], KDTree(obstacles).query(atoms)[0] / 2)
    centre = pilot.steady(atoms[(room.clip(0, 5.5) - 0.01 * np.hypot(*atoms.T)).argmax()], 16)
    centre = _atom_near(pilot.frame(centre, 12, 96, 0.1), centre)
    pilot.stm.pll(on=True, amplitude_pm=_AMPLITUDE_PM)
    pilot.level(centre + np.array([2.5, 0]))
    pilot.stm.set_current_range(full_scale_na=100)

    def find() -> np.ndarray:
        return _atom_near(pilot.frame(centre, 3, 40, 0.1), centre)

    centre, curves, spectra = find(), [], []
    how = {"points": 240, "integration_ms": 15}
    for end_nm in np.arange(0.2, -0.23, -0.03):
        trial = pilot.sweep(
            "zspec", centre, z_offset_nm=end_nm + 0.3, sweep_nm=0.3, points=60, integration_ms=25
        )
        if signal.savgol_filter(trial["df"], 15, 2).argmin() < 60 - 15:
            break
    seen_s = -np.inf
    for _ in range(10):
        before, centre = centre, find()
        now_s = pilot.stm.status()["instrument_time_s"]
        pilot.follow(centre - before, now_s - seen_s)
        seen_s, side = now_s, np.array([2.5, 0])
        pilot.move(centre)
        top_nm, cycle = pilot.stm.status()["z_nm"] + _FAR_NM, []
        for at in (centre + side, centre, centre, centre - side):
            pilot.move(at)
            offset_nm = top_nm - pilot.stm.status()["z_nm"]
            cycle.append(
                pilot.sweep(
                    "zspec", at, z_offset_nm=offset_nm, sweep_nm=_FAR_NM - end_nm, sweeps=2, **how
                )
            )
        own = force.difference(cycle[1:3], cycle[::3])
        curves.append(own._replace(z_nm=own.z_nm - top_nm))
        spectra += cycle
    qplus = pilot.info["qplus"]
    sensor = Sensor(qplus["f0_hz"], qplus["k_n_per_m"], _AMPLITUDE_PM / 1e3)
    fit = force.fit_inverted if inverted else force.fit_forward
    bond = fit(force.Curve(*np.concatenate(curves, 1)), sensor)
    for claim in bond._fields[:3]:
        report(pilot, claim, getattr(bond, claim), *spectra)


def _atom_near(frame: Frame, point_nm: np.ndarray) -> np.ndarray:
    found = find_atoms(frame)
    tall = found.positions_nm[found.heights_nm > 0.7 * found.heights_nm.max(initial=0)]
    return np.asarray(min(tall, key=lambda own: np.hypot(*(own - point_nm)), default=point_nm))
