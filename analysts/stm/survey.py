"""Which frames and spectra each analyst applies to, and what it makes of them."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from probegym.analysts.stm import corral, corral_fit, dispersion, force, herringbone, images
from probegym.analysts.stm.atoms import find_atoms
from probegym.analysts.stm.drift import measure_drift
from probegym.analysts.stm.tip_state import diagnose, spans_the_tips_states
from probegym.kernels.stm.force import Sensor
from probegym.physics.errors import InputError
from probegym.physics.stm.data import Frame, Spectrum
from probegym.physics.stm.headers import lookup, number

MAX_PIXELS = 2**24

Finding = dict[str, Any]

Jobs = Iterator[tuple[list[str], Callable[[list[str]], Finding]]]


class Survey:
    """Each method yields the files that an analyst applies to, and its work on them."""

    def __init__(self, data: dict[str, Any], sensor: dict[str, Any], tip_weights: Any) -> None:
        frames = {name: own for name, own in data.items() if isinstance(own, Frame)}
        self.frames = dict(sorted(frames.items(), key=lambda item: item[1].t_start_s))
        self.spectra = {name: own for name, own in data.items() if isinstance(own, Spectrum)}
        self.sensor, self.tip_weights = sensor, tip_weights
        self._rings: dict[str, corral.Ring | InputError] = {}

    def each(self, work: Callable[[Frame], Finding]) -> Jobs:
        for name in self.frames:
            yield [name], lambda names: work(self.topograph(*names))

    def topograph(self, name: str) -> Frame:
        frame = self.frames[name]
        if math.prod(frame.raster.pixels) > MAX_PIXELS:
            raise InputError(f"The analysts take frames of up to {MAX_PIXELS:,} pixels.")
        if not frame.feedback or "z" not in frame.images:
            raise InputError("It is no topograph: the feedback was off, or there is no Z.")
        return images.finished_part(frame)

    def ring_in(self, name: str) -> corral.Ring:
        """The search is the slowest of all, and two analysts need it."""
        if name not in self._rings:
            try:
                self._rings[name] = _ring(self.topograph(name))
            except InputError as error:
                self._rings[name] = error
        if isinstance(found := self._rings[name], InputError):
            raise found
        return found

    def sweeps(self, kind: str) -> list[list[str]]:
        """Grouped by their biases, if they are bias sweeps."""
        groups: dict[bytes, list[str]] = {}
        for name, own in self.spectra.items():
            if own.kind == kind:
                groups.setdefault(own["v"].round(6).tobytes() if kind == "sts" else b"", []).append(
                    name
                )
        return list(groups.values())

    def places(self, names: list[str], within_nm: float) -> list[list[str]]:
        groups: list[list[str]] = []
        for name in names:
            at = self.spectra[name].position_nm
            near = (g for g in groups if math.dist(self.spectra[g[0]].position_nm, at) < within_nm)
            if (group := next(near, None)) is None:
                groups.append(group := [])
            group.append(name)
        return groups

    def drift(self) -> Jobs:
        def work(first: str, second: str) -> Finding:
            found = measure_drift(self.topograph(first), self.topograph(second))
            if found.correlation < 0.5:
                raise InputError(
                    f"The frames are too unlike: they correlate by {found.correlation:.2f}."
                )
            per_minute = {"velocity_nm_per_min": 60 * found.velocity_nm_s}
            return {"shift_nm": found.shift_nm, **per_minute, "correlation": found.correlation}

        for pair in itertools.pairwise(self.frames):
            one, other = (self.frames[name].raster for name in pair)
            if one.holds(np.array(other.center_nm)) and 0.5 < one.size_nm[0] / other.size_nm[0] < 2:
                yield list(pair), lambda names: work(*names)

    def atoms(self) -> Jobs:
        def work(frame: Frame) -> Finding:
            found = find_atoms(_resolved(frame, 0.6))
            return {"count": len(found.heights_nm), **found._asdict()}

        return self.each(work)

    def tip(self) -> Jobs:
        def work(names: list[str]) -> Finding:
            frame, avoid = self.topograph(names[0]), None
            with contextlib.suppress(InputError):
                ring = self.ring_in(names[0])
                avoid = ring.centre_nm, ring.radius_nm + 3
            spectrum = self.spectra[names[1]] if names[1:] else None
            found = diagnose(frame, spectrum, avoid, self.tip_weights, least=2)
            return found._asdict() | ({} if spectrum else {"untested": "dirty"})

        # Near a scatterer, resonances would pass for the tip's own states.
        wide = [k for k, v in self.spectra.items() if v.kind == "sts" and spans_the_tips_states(v)]
        for name in self.frames:
            yield [name, *(own for own in wide if self._on_bare_terrace(own, name))][:2], work

    def _on_bare_terrace(self, spectrum: str, frame: str) -> bool:
        at = np.array(self.spectra[spectrum].position_nm)
        try:
            own = self.topograph(frame)
        except InputError:
            return False
        if not own.raster.holds(at) or own.raster.pixel_nm.max() > 0.5:
            return False
        away = np.hypot(*(find_atoms(own).positions_nm - at).T)
        return bool(away.min(initial=9) > 2 and np.count_nonzero(away < 12) < 10)

    def herringbone(self) -> Jobs:
        def work(frame: Frame) -> Finding:
            if min(frame.raster.size_nm) < 40:
                raise InputError("A herringbone needs a frame of 40 nm or more.")
            found = herringbone.domains(herringbone.find_stripes(_resolved(frame, 1.5)))
            if not found:
                raise InputError("No window of the frame fits a herringbone.")
            return {"domains": [own._asdict() for own in found]}

        return self.each(work)

    def ring(self) -> Jobs:
        for name in self.frames:
            yield [name], lambda names: self.ring_in(*names)._asdict()

    def peaks(self) -> Jobs:
        for names in (own for group in self.sweeps("sts") for own in self.places(group, 0.1)):
            yield (
                names,
                lambda names: corral.find_peaks([self.spectra[n] for n in names])._asdict(),
            )

    def band(self) -> Jobs:
        def work(names: list[str], frame: Frame) -> Finding:
            ring, atoms = _ring(frame), find_atoms(frame).positions_nm
            atoms = atoms[abs(np.hypot(*(atoms - ring.centre_nm).T) - ring.radius_nm) < 0.7]
            spacings = np.sort(np.linalg.norm(atoms[:, None] - atoms[None], axis=2))[:, 1:3]
            if len(atoms) < 8 or np.ptp(np.quantile(spacings, (0.1, 0.9))) > 0.5 * np.median(
                spacings
            ):
                raise InputError("The frame does not resolve the ring's atoms.")
            found = corral_fit.fit_band([self.spectra[name] for name in names], atoms)
            if found.misfit > 0.03:
                raise InputError(f"The T-matrix misses the spectrum by {found.misfit:.0%}.")
            values = {name: getattr(found.band, name) for name in found.noise_errors}
            return {
                **values,
                "noise_errors": found.noise_errors,
                "misfit": found.misfit,
                "atoms": len(atoms),
            }

        for names in (own for group in self.sweeps("sts") for own in self.places(group, 0.1)):
            at = np.array(self.spectra[names[0]].position_nm)
            shown = [
                k
                for k, v in self.frames.items()
                if v.raster.holds(at) and min(v.raster.size_nm) > 8
            ]
            if shown and len(self.places(self.sweeps("sts")[0], 0.1)) < 8:
                name = min(shown[::-1], key=lambda k: self.frames[k].raster.pixel_nm.max())
                yield [*names, name], lambda a: work(a[:-1], self.topograph(a[-1]))

    def dispersion(self) -> Jobs:
        for names in self.sweeps("sts"):
            if len(self.places(names, 0.1)) >= 8:
                yield names, lambda a: dispersion.from_spectra(self._of(a))._asdict()
        if len(maps := [name for name, own in self.frames.items() if "didv" in own.images]) > 2:
            yield maps, lambda a: dispersion.from_maps([*map(self.topograph, a)])._asdict()

    def force(self) -> Jobs:
        """A finding for each place that is not bare. Those that pull least are taken as bare."""

        def work(names: list[str]) -> Finding:
            sensor, (over, *beside) = self._sensor(self._of(names)), self.places(names, 0.3)
            curve = force.difference(self._of(over), [own for b in beside for own in self._of(b)])
            z, pull = force.invert(curve, sensor)
            inverted = {
                "at_nm": self.spectra[over[0]].position_nm,
                "z_nm": z,
                "sader_jarvis_pn": pull,
            }
            if not beside:
                return {"background": "not subtracted", **inverted}
            if max((bond := force.fit_forward(curve, sensor)).relative_errors) > 0.2:
                raise InputError("The difference of the curves shows no bond above the noise.")
            return {
                **bond._asdict(),
                "sader_jarvis": force.fit_inverted(curve, sensor)._asdict(),
                **inverted,
            }

        for names in self.sweeps("zspec"):
            try:
                spans = {name: np.ptp(force.curve(self.spectra[name]).z_nm) for name in names}
                groups = self.places(
                    [n for n in names if spans[n] > 0.6 * max(spans.values())], 0.3
                )
                bare = force.bare([self._of(group) for group in groups])
            except InputError:
                yield names, work
                continue
            beside = [
                name for group, own in zip(groups, bare, strict=True) if own for name in group
            ]
            over = [group + beside for group, own in zip(groups, bare, strict=True) if not own]
            yield from ((own, work) for own in over or groups)

    def _of(self, names: list[str]) -> list[Spectrum]:
        return [self.spectra[name] for name in names]

    def _sensor(self, spectra: list[Spectrum]) -> Sensor:
        spectrum, swings = spectra[0], [np.nanmean(s["amp"]) for s in spectra if s.sweeps("amp")]
        if swings and np.ptp(swings) > 0.05 * max(swings):
            raise InputError("The curves have different amplitudes. Analyse each set alone.")
        found = {
            "f0_hz": number(lookup(spectrum.header, "Oscillation Control>Center Frequency (Hz)")),
            "k_n_per_m": number(lookup(spectrum.header, "Oscillation Control>Stiffness (N/m)")),
            "amplitude_pm": 1e12 * np.nanmean(spectrum["amp"])
            if spectrum.sweeps("amp")
            else math.nan,
        } | {name: value for name, value in self.sensor.items() if value is not None}
        for name, value in found.items():
            if not value > 0:
                raise InputError(f"The files do not give {name}. Set --{name.replace('_', '-')}.")
        return Sensor(found["f0_hz"], found["k_n_per_m"], float(found["amplitude_pm"]) / 1e3)


ANALYSTS: dict[str, Callable[[Survey], Jobs]] = {
    name: getattr(Survey, name)
    for name in (
        *("drift", "atoms", "tip", "herringbone", "ring"),
        *("peaks", "band", "dispersion", "force"),
    )
}


def _resolved(frame: Frame, pixel_nm: float) -> Frame:
    if frame.raster.pixel_nm.max() > pixel_nm:
        raise InputError(f"It needs pixels of {pixel_nm:g} nm or less.")
    return frame


def _ring(frame: Frame) -> corral.Ring:
    if (most_nm := min(*frame.raster.size_nm, 50) / 2) <= 2.5:
        raise InputError("A ring needs a frame of more than 5 nm.")
    near = corral.find_ring(_resolved(frame, 0.6), (2.0, most_nm))
    if near.filled < 0.6 or (found := corral.fit_ring(frame, near)).filled < 0.75:
        raise InputError("The frame shows no ring of atoms.")
    return found
