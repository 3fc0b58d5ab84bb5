"""McStasBench's two open designs. They have no score: these are the floors under any valid one."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from probegym.oracle.neutron.contract import Grade, Level, seen, starved
from probegym.oracle.verdict import Check, check, holds
from probegym.physics.errors import InputError
from probegym.physics.neutron.arguments import evaluated, refuse_unless, variables
from probegym.physics.neutron.catalogue import entry
from probegym.physics.neutron.instrument import Component, Instrument
from probegym.physics.neutron.layout import Frame, frame_of
from probegym.physics.neutron.results import Measurement

NEAR_M = 0.05
"""How far a monitor may be from the place that it stands for."""
_NOISE = 0.1
"""Brilliance transfer may exceed 1 by so much, as on the reward ladder."""
_COATINGS = ("m", "mx", "my", "ma", "mi", "ms", "mleft", "mright", "mtop", "mbottom")


class _Design:
    """An instrument's numbers, as far as plain arithmetic gives them, and its monitors."""

    def __init__(
        self, instrument: Instrument, values: Any, monitors: Mapping[str, Measurement]
    ) -> None:
        self.parts, self.monitors = instrument.components, monitors
        self._names = variables(instrument, instrument.values(values), refuse_unless)
        self._frames: dict[str, Frame] = {}
        for own in self.parts:
            self._frames[own.name] = frame_of(own, self._names, self._frames, refuse_unless)
        self.source = self.first("Source_simple")
        if len(sources := [own.name for own in self.parts if entry(own.kind).emits]) > 1:
            raise InputError(f"There is more than one source: {', '.join(sources[:8])}.")

    def first(self, kind: str) -> Component:
        for own in self.parts:
            if own.kind == kind:
                return own
        raise InputError(f"There is no {kind}.")

    def value(self, part: Component, key: str) -> float:
        text = dict(part.arguments).get(key) or entry(part.kind).parameters[key].default
        found = evaluated(part, key, text or "0", self._names, refuse_unless)
        if isinstance(found, str):
            raise part.error(f"{key} takes a number.")
        return float(found)

    def place(self, part: Component) -> Any:
        return self._frames[part.name].position

    def reach(self, part: Component) -> float:
        return math.dist(self.place(part), self.place(self.source))

    def in_role(self, role: str) -> list[Component]:
        """Its monitors, from the last to the first."""
        parts = [own for own in reversed(self.parts) if own.name in self.monitors]
        found = [own for own in parts if (s := seen(self.monitors[own.name])) and s.role == role]
        if not found:
            raise InputError(f"There is no {role} monitor.")
        return found

    def divergence(self, away_m: Callable[[Component], float]) -> Component:
        """The monitor at the sample; of several, that of the narrowest acceptance."""
        near = [
            own
            for own in self.parts
            if own.kind == "Divergence_monitor" and own.name in self.monitors
            if abs(away_m(own)) <= NEAR_M + 1e-9
        ]
        if not near:
            raise InputError(f"There is no Divergence_monitor within {NEAR_M} m of the sample.")
        return min(near, key=self.acceptance)

    def sides(self, part: Component) -> list[float]:
        """Width and height in m, whether it has those or its edges."""
        return [
            self.value(part, key) or self.value(part, f"{a}max") - self.value(part, f"{a}min")
            for a, key in (("x", "xwidth"), ("y", "yheight"))
        ]

    def window(self, monitor: Component) -> list[float]:
        """Its sides, and the two largest angles in degrees."""
        return [*self.sides(monitor), *(self.value(monitor, f"maxdiv_{k}") for k in "hv")]

    def acceptance(self, monitor: Component) -> float:
        """In cm² sr."""
        return 1e4 * math.prod(self.window(monitor)) * math.radians(2) ** 2

    def transfer(self, monitor: Component) -> tuple[Check, dict[str, float]]:
        brightness, half = (self.value(self.source, key) for key in ("flux", "dlambda"))
        flux = float(self.monitors[monitor.name].reading.intensity)
        most = brightness * 2 * half * self.acceptance(monitor)
        share = flux / most if most > 0 else math.inf
        figures = {"flux": flux, "brilliance_transfer": share}
        return check("brilliance_transfer", share, "at_most", 1, _NOISE), figures

    def starved(self, *monitors: Component) -> Grade | None:
        found = (starved(own.name, self.monitors[own.name].events) for own in monitors)
        return next(filter(None, found), None)


def _compact_sans(design: _Design) -> Grade:
    sample, stop = design.first("Sans_spheres"), design.first("Beamstop")
    detector, spectrum = design.in_role("2d")[0], design.in_role("wavelength")[0]
    beam = design.divergence(lambda own: math.dist(design.place(own), design.place(sample)))
    if failed := design.starved(detector, spectrum, beam):
        return failed
    flight_m, wavelength = (
        design.reach(stop) - design.reach(sample),
        design.monitors[spectrum.name].reading.mean[0],
    )
    shadow_m = design.value(stop, "radius") or min(design.sides(stop)) / 2
    q_min = 4 * math.pi * math.sin(math.atan2(shadow_m, flight_m) / 2) / wavelength
    wanted = {"R": 100, "Phi": 1e-3, "Delta_rho": 0.6, "xwidth": 0.01, "yheight": 0.01}
    as_given = all(math.isclose(design.value(sample, k), v) for k, v in wanted.items())
    band = 2 * design.value(design.source, "dlambda") / wavelength
    transfer, figures = design.transfer(beam)
    in_order = shadow_m > 0 and 0 < flight_m < design.reach(detector) - design.reach(sample)
    checks = (
        check("length_m", design.reach(detector), "at_most", 12, 1e-9),
        check("wavelength", wavelength, "absolute", 5, 0.5),
        check("band", band, "absolute", 0.1, 0.05),
        check("brightness", design.value(design.source, "flux"), "relative", 1e8, 1e-6),
        holds("sample", as_given, f"The sample is {'' if as_given else 'not '}as specified."),
        holds("beamstop", in_order, "A beamstop belongs between the sample and the detector."),
        check("q_min", q_min, "at_most", 0.006),
        transfer,
    )
    scattered = float(design.monitors[detector.name].reading.intensity)
    return Grade(Level.GRADED, checks, figures | {"detector_intensity": scattered})


def _ballistic_guide(design: _Design) -> Grade:
    beam = design.divergence(lambda own: design.reach(own) - 30)
    spot = min(design.in_role("2d"), key=lambda own: abs(design.reach(own) - 30))
    if failed := design.starved(beam, spot):
        return failed
    rich_m = 0.0
    for own in design.parts:
        settings = entry(own.kind).parameters
        coatings = [design.value(own, key) for key in _COATINGS if key in settings]
        if max(coatings, default=0) > 3 or any(k.startswith("mvalues") for k, _ in own.arguments):
            rich_m += sum(design.value(own, key) for key in ("l", "length") if key in settings)
    wanted = {"xwidth": 0.12, "yheight": 0.12, "lambda0": 5, "dlambda": 1}
    as_given = all(math.isclose(design.value(design.source, k), v) for k, v in wanted.items())
    window = design.window(beam)
    fits = all(map(math.isclose, window, (0.03, 0.03, 0.6, 0.6)))
    transfer, figures = design.transfer(beam)
    checks = (
        holds("source", as_given, f"The source is {'' if as_given else 'not '}as specified."),
        holds("acceptance", fits, "{:g} × {:g} m, ±{:g}° × ±{:g}°".format(*window)),
        check("psd_at_m", design.reach(spot), "absolute", 30, NEAR_M + 1e-9),
        check("rich_coating_m", rich_m, "at_most", 10, 1e-9),
        transfer,
    )
    return Grade(Level.GRADED, checks, figures)


FLOORS = {"compact_sans": _compact_sans, "ballistic_guide": _ballistic_guide}


def floors(
    name: str, instrument: Instrument, values: Any, monitors: Mapping[str, Measurement]
) -> Grade:
    try:
        return FLOORS[name](_Design(instrument, values, monitors))
    except InputError as error:
        return Grade.stopped(Level.NO_STATISTICS, f"The floors cannot be checked. {error}")
