"""The judge of a scenario's claims, and the rule card that it writes from the same rules."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pydantic

from probegym.oracle import verdict
from probegym.oracle.stm import truth
from probegym.oracle.stm.evidence import Case, Rule, UnmetError
from probegym.oracle.verdict import Check, Verdict, check
from probegym.physics.errors import InputError
from probegym.physics.stm.area import MOVE_NM, Area
from probegym.physics.stm.citations import find
from probegym.physics.stm.microscope import Microscope
from probegym.physics.stm.scenario import scenario
from probegym.physics.stm.shapes import PROMINENCE

OVERRUN, OVERRUN_PARTIAL = 1.05, 0.5
LOWEST_PEAKS = 3

_UNITS = (
    {"nm": 1.0, "pm": 1e-3, "å": 0.1, "angstrom": 0.1, "m": 1e9},
    {"mev": 1.0, "ev": 1e3, "mv": 1.0, "v": 1e3},
    {"pn": 1.0, "nn": 1e3, "n": 1e12},
    {"deg": 1.0, "degree": 1.0, "degrees": 1.0, "°": 1.0, "rad": 180 / math.pi},
    {"": 1.0, "1": 1.0, "m_e": 1.0, "me": 1.0, "m0": 1.0},
)
_TRUTHS = {
    "stripe_period": "the period across the stripes of one arm",
    "stripe_direction": (
        "the direction of either arm, or of their mean, at the reported point; anticlockwise from "
        "+x, modulo 180°"
    ),
    "corral_peak": (
        f"one of the {LOWEST_PEAKS} lowest maxima of the density of states at the centre that have "
        f"{PROMINENCE:.0%} of its range as prominence, from {1e3 * truth.PEAK_FROM_EV:g} meV above "
        f"the band's bottom to {truth.PEAK_TO_EV:g} eV, for the atoms as they end"
    ),
    "corral_radius": "that of the circle fitted to the ring's atoms",
    "ring_occupancy": "an atom within half a spacing holds a site",
    "target_site": (
        f"a moved atom that began with no neighbour within {truth.ISOLATED_NM:g} nm, and sits on "
        f"the site nearest its start + ({MOVE_NM[0]:g}, {MOVE_NM[1]:g}) nm, or ties with that "
        f"within {truth.TIE_NM:g} nm"
    ),
    "bystander_shift": (
        f"of the atoms that began within {truth.BYSTANDER_NM:g} nm of the moved atom's start or "
        "goal; a lost one fails"
    ),
}
_OF_STATE = ("ring_occupancy", "bystander_shift")
_OF_POINTS = ("stripe_direction", "target_site")


class Claim(pydantic.BaseModel, frozen=True, extra="forbid"):
    """Any one of the `evidence` will do. Of a one-sided rule, `tolerance` is the bound."""

    id: str
    meaning: str
    unit: str
    truth: str
    rule: verdict.Rule = "absolute"
    tolerance: float
    evidence: tuple[Rule, ...]
    above: str | None = None
    apart_from: str | None = None
    apart_deg: float = 0

    @property
    def of_state(self) -> bool:
        """Whether it is read from the sample, and needs no report."""
        return self.truth in _OF_STATE

    def text(self) -> str:
        amount = f"{self.tolerance:g} {self.unit}".strip()
        bound = {
            "absolute": f"within {amount} of",
            "relative": f"within {self.tolerance:.0%} of",
            "at_least": f"at least {amount}:",
            "at_most": f"at most {amount}:",
        }[self.rule]
        lines = [
            f"{self.id}{f' ({self.unit})' if self.unit else ''}: {self.meaning}.",
            f"It must be {bound} {_TRUTHS.get(self.truth, 'the truth')}.",
        ]
        if self.of_state:
            lines.append("It is read from the sample, and needs no report or citation.")
        if self.above:
            lines.append(f"It must be a higher one than {self.above}.")
        if self.apart_from:
            lines.append(
                f"Its domain must run {self.apart_deg:g}° or more from {self.apart_from}'s."
            )
        return " ".join([*lines, f"Evidence: {'; or '.join(r.text() for r in self.evidence)}."])


class Report(NamedTuple):
    """`acquired` counts the frames and the spectra that there were when it was made."""

    value: float
    x_nm: float | None = None
    y_nm: float | None = None
    frame: int | str | None = None
    evidence: Sequence[str] = ()
    unit: str | None = None
    acquired: tuple[int, int] = (0, 0)


@functools.cache
def claims(name: str) -> dict[str, Claim]:
    return {own["id"]: Claim(**own) for own in scenario(name).claims}


def rule_card(name: str) -> str:
    """What `judge` holds an episode to, in words."""
    general = (
        "Every claim must pass. The last report of a claim counts, and its evidence is sought only "
        "in the data that it cites, which must exist by then. A frame counts if it was tunnelling "
        "with feedback on; a spectrum, if current flowed with no jump or contact. A reported "
        "point is carried onto the sample by its row's drift and the imaging apex. A value in "
        f"another unit is converted. The budget is {scenario(name).budget_s:,.0f} s of instrument "
        f"time: past {OVERRUN:.0%} of it, actions are refused and the episode fails."
    )
    return "\n".join([*(f"- {claim.text()}" for claim in claims(name).values()), general])


def judge(
    microscope: Microscope,
    reports: Mapping[str, Report],
    evidence: Literal["required", "granted"] = "required",
) -> Verdict:
    """A check for each claim and one of the time. The score is the share of claims verified.

    Evidence is `granted` only to ask what the values alone are worth.
    """
    state, trial = microscope.state, _Trial(microscope, reports, evidence == "granted")
    checks = [trial.checked(claim) for claim in claims(state.scenario.name).values()]
    time = check("instrument_time_s", state.clock_s, "at_most", OVERRUN * state.scenario.budget_s)
    partial = sum(own.passed for own in checks) / len(checks)
    return Verdict((*checks, time), partial if time.passed else min(partial, OVERRUN_PARTIAL))


def references(
    microscope: Microscope, claim: Claim, point_nm: np.ndarray | None = None
) -> list[float]:
    """The values that a claim may be near; at a point of the present area, if it has one."""
    return _Trial(microscope, {}, True).references(claim, microscope.state.area, point_nm)


class _Trial:
    def __init__(
        self, microscope: Microscope, reports: Mapping[str, Report], granted: bool
    ) -> None:
        self.microscope, self.state, self.reports = microscope, microscope.state, reports
        self.granted = granted
        self.matched: dict[str, float] = {}
        """The truth that each claim so far was held to."""
        self.moved: tuple[Area, np.ndarray | None] = self.state.area, None
        """Where the moved atom was reported."""

    def checked(self, claim: Claim) -> Check:
        try:
            if claim.of_state:
                case, found = self._of_state(claim)
            else:
                case, found = self._reported(claim)
        except (UnmetError, InputError) as error:
            reason = str(error).rstrip(".")
            return Check(claim.id, None, 0.0, claim.rule, claim.tolerance, False, reason)
        reasons = []
        for rule in () if self.granted else claim.evidence:
            try:
                rule.check(case)
                return found
            except UnmetError as error:
                reasons.append(str(error))
        if not reasons:
            return found
        reason = f"{found.reason}, {'but' if found.passed else 'and'} {'; and '.join(reasons)}"
        return dataclasses.replace(found, passed=False, reason=reason)

    def references(self, claim: Claim, area: Area, point_nm: np.ndarray | None) -> list[float]:
        world = self.state.world
        match claim.truth:
            case "stripe_period":
                return [truth.stripe_period_nm(world)]
            case "stripe_direction":
                assert point_nm is not None
                mean = truth.stripe_direction_deg(area, point_nm)
                return [mean + side * world.values["arm_deg"] for side in (0, -1, 1)]
            case "band_bottom":
                return [1e3 * world.band.bottom_ev]
            case "band_mass":
                return [world.band.mass]
            case "corral_peak":
                return [*map(float, truth.corral_peaks_mev(world, area)[:LOWEST_PEAKS])]
            case "corral_radius":
                return [r for r in [truth.corral_circle(area)[1]] if math.isfinite(r)]
        return [truth.bond(world)[claim.truth]]

    def _of_state(self, claim: Claim) -> tuple[Case, Check]:
        if claim.truth == "ring_occupancy":
            area = self.state.first_area
            value = truth.ring_occupancy(area)
        else:
            area = self.moved[0]
            atom = truth.moved_atom(*self.moved)
            if (value := 0.0 if atom is None else truth.bystander_shift_nm(area, atom)) == math.inf:
                raise UnmetError("a bystander was lost")
        case = Case(self.microscope.frames, None, None, area)
        return case, check(claim.id, value, claim.rule, claim.tolerance)

    def _reported(self, claim: Claim) -> tuple[Case, Check]:
        if (report := self.reports.get(claim.id)) is None:
            raise UnmetError("it was not reported")
        value = _converted(report, claim)
        case = self._case(claim, report, value)
        point = case.point_nm
        if case.named is not None and point is not None:
            point = case.named.on_sample(point)
        if claim.truth == "target_site":
            return case, self._placed(claim, case.area, point)
        options = self.references(claim, case.area, point)
        if claim.truth == "stripe_direction":
            self.matched[claim.id] = options[0]
            options = [value + _turn(own - value) for own in options]
        elif claim.above in self.matched:
            options = [own for own in options if own > self.matched[claim.above]]
        if not options:
            raise UnmetError("the sample has nothing that it could be")
        nearest = min(options, key=lambda own: abs(own - value))
        found = check(claim.id, value, claim.rule, nearest, claim.tolerance)
        if found.passed:
            self.matched.setdefault(claim.id, nearest)
        return case, self._related(claim, found)

    def _related(self, claim: Claim, found: Check) -> Check:
        fault = ""
        if claim.above and claim.above in self.reports and found.value is not None:
            lower = self.reports[claim.above], claims(self.state.scenario.name)[claim.above]
            fault = f"it is not above {claim.above}" if found.value <= _converted(*lower) else ""
        if claim.apart_from is not None:
            other = self.matched.get(claim.apart_from)
            if other is None or abs(_turn(other - self.matched[claim.id])) < claim.apart_deg:
                fault = f"its domain is not shown to differ from that of {claim.apart_from}"
        return dataclasses.replace(found, passed=False, reason=fault) if fault else found

    def _case(self, claim: Claim, report: Report, value: float) -> Case:
        data = (
            self.microscope.frames[: report.acquired[0]],
            self.microscope.spectra[: report.acquired[1]],
        )
        named = None if report.frame is None else find(report.frame, *data, "frame")
        every = [*([named] if named else []), *(find(name, *data) for name in report.evidence)]
        cited = list({id(own): own for own in every}.values())
        if claim.truth.startswith("corral"):
            return Case(cited, named, None, self.state.first_area)
        area = cited[0].area if cited else self.state.area
        if claim.truth not in _OF_POINTS:
            return Case(cited, named, None, area)
        x_nm = value if claim.truth == "target_site" else report.x_nm
        if x_nm is None or report.y_nm is None or (named is None and not self.granted):
            raise UnmetError("it needs x_nm, y_nm and the frame that they were measured in")
        return Case(cited, named, np.array([x_nm, report.y_nm]), area)

    def _placed(self, claim: Claim, area: Area, point_nm: np.ndarray | None) -> Check:
        """The value checked is the distance from the reported point to the atom."""
        assert point_nm is not None
        self.moved = area, point_nm
        if (atom := truth.moved_atom(area, point_nm)) is None:
            raise UnmetError("no atom has moved")
        found = check(
            claim.id, math.dist(point_nm, area.atoms_nm[atom]), "at_most", 0, claim.tolerance
        )
        fault = truth.placement_fault(area, atom)
        reason = fault or f"its distance to the moved atom, {found.reason}"
        return dataclasses.replace(found, passed=found.passed and not fault, reason=reason)


def _converted(report: Report, claim: Claim) -> float:
    if report.unit is None or not report.unit.strip():
        return report.value
    own, given = claim.unit.lower(), report.unit.strip().lower()
    scales = next(scales for scales in _UNITS if own in scales)
    if given not in scales:
        raise UnmetError(f"{report.unit!r} is not a unit of {claim.id}")
    return report.value * scales[given] / scales[own]


def _turn(degrees: float) -> float:
    """From −90 to 90."""
    return (degrees + 90) % 180 - 90
