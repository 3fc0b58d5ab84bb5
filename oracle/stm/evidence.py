"""What a claim must cite. Each rule says itself in words, so the rule card cannot drift from it."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pydantic

from probegym.oracle.stm import truth
from probegym.physics.stm.area import Area
from probegym.physics.stm.citations import kind_of
from probegym.physics.stm.data import Frame, Spectrum
from probegym.physics.stm.spectroscopy import distances
from probegym.physics.stm.state import Acquired

_SLACK = 1e-9


class Case(NamedTuple):
    """What was cited; the frame that a report names, and its point in that frame's coordinates;
    and the area that the claim is about."""

    cited: Sequence[Acquired]
    named: Acquired | None
    point_nm: np.ndarray | None
    area: Area


class UnmetError(Exception):
    """Why the evidence does not do."""


Test = tuple[str, Callable[..., bool]]
"""A condition in words, and as a function of an acquisition and its data."""


class _Rule(pydantic.BaseModel, abc.ABC, frozen=True, extra="forbid"):
    @abc.abstractmethod
    def text(self) -> str: ...

    @abc.abstractmethod
    def check(self, case: Case) -> None:
        """Raises `UnmetError`."""


class _Located(_Rule, frozen=True):
    after_hops: bool = False

    def _timing(self, case: Case) -> list[Test]:
        here = "is of this area of the sample", lambda own, _: own.area is case.area
        late = "began after the last hop", lambda own, _: own.t_start_s >= case.area.last_hop_s
        return [here, late] if self.after_hops else [here]

    def _after(self) -> str:
        return ", begun after the last hop of any atom" if self.after_hops else ""


class FrameRule(_Located, frozen=True):
    kind: Literal["frame"]
    side_nm: float
    pixel_nm: float
    covers: Literal["point", "centre"] | None = None

    def text(self) -> str:
        covers = {"point": ", named as `frame`, that holds the reported point"}.get(
            self.covers or "", " that holds the corral's centre" if self.covers else ""
        )
        return f"a frame {_frame_words(self.side_nm, self.pixel_nm)}{covers}{self._after()}"

    def check(self, case: Case) -> None:
        cited, tests = case.cited, _frame_tests(self.side_nm, self.pixel_nm)
        if self.covers == "point":
            cited = [case.named] if case.named else []
            tests.append(("holds the point", lambda _, frame: frame.raster.holds(case.point_nm)))
        elif self.covers == "centre":
            centre = truth.corral_circle(case.area)[0]
            tests.append(("holds the corral's centre", lambda own, _: _shows(own, centre)))
        _sifted(cited, "frame", tests + (self._timing(case) if self.covers else []))


class CentreSpectrum(_Located, frozen=True):
    kind: Literal["centre_spectrum"]
    within_nm: float
    points: int
    span_v: tuple[float, float]

    def text(self) -> str:
        sweep = _sweep_words(self.points, self.span_v)
        return f"a spectrum {sweep}, within {self.within_nm:g} nm of the centre{self._after()}"

    def check(self, case: Case) -> None:
        centre = truth.corral_circle(case.area)[0]
        near = (
            f"is within {self.within_nm:g} nm of the centre",
            lambda own, _: math.dist(_place(own), centre) <= self.within_nm,
        )
        _sifted(
            case.cited, "sts", [*_sweep_tests(self.points, self.span_v), *self._timing(case), near]
        )


class Spectra(_Rule, frozen=True):
    kind: Literal["spectra"]
    count: int
    cells: int
    cell_nm: float
    within_nm: float
    points: int
    span_v: tuple[float, float]

    def text(self) -> str:
        return (
            f"{self.count} spectra {_sweep_words(self.points, self.span_v)}, within "
            f"{self.within_nm:g} nm of a step, defect or atom, in {self.cells} or more cells of a "
            f"{self.cell_nm:g} nm grid"
        )

    def check(self, case: Case) -> None:
        near = (
            f"is within {self.within_nm:g} nm of a scatterer",
            lambda own, _: own.facts["scatterer_nm"] <= self.within_nm,
        )
        good = _sifted(case.cited, "sts", [*_sweep_tests(self.points, self.span_v), near])
        cells = {tuple(np.floor(_place(own) / self.cell_nm)) for own in good}
        if len(good) < self.count or len(cells) < self.cells:
            raise UnmetError(f"only {len(good)} cited spectra count, in {len(cells)} cells")


class Maps(_Rule, frozen=True):
    kind: Literal["maps"]
    side_nm: float
    pixel_nm: float
    biases: int
    bin_v: float
    within_nm: float
    span_v: tuple[float, float]

    def text(self) -> str:
        return (
            f"dI/dV maps {_frame_words(self.side_nm, self.pixel_nm)}, centred within "
            f"{self.within_nm:g} nm of a step, defect or atom, at {self.biases} or more biases "
            f"({1e3 * self.bin_v:g} mV bins) that span {self.span_v[0]:g} to {self.span_v[1]:g} V"
        )

    def check(self, case: Case) -> None:
        def near(own: Acquired, frame: Frame) -> bool:
            centre = own.on_sample(np.array(frame.raster.center_nm))
            return distances(own.area, centre)["scatterer_nm"] <= self.within_nm

        tests = [
            ("has a dI/dV channel", lambda _, frame: "didv" in frame.images),
            *_frame_tests(self.side_nm, self.pixel_nm),
            (f"is centred within {self.within_nm:g} nm of a scatterer", near),
        ]
        good = _sifted(case.cited, "frame", tests)
        biases = np.array([own.data.bias_v for own in good if isinstance(own.data, Frame)])
        bins = len(np.unique(np.round(biases / self.bin_v)))
        if bins < self.biases or not _spans(biases, self.span_v):
            span = f"from {biases.min():g} to {biases.max():g} V"
            raise UnmetError(f"the cited maps are at only {bins} biases, {span}")


class ForceCurves(_Rule, frozen=True):
    kind: Literal["force_curves"]
    within_nm: float
    past_nm: float
    away_nm: float

    def text(self) -> str:
        return (
            f"a Δf(z) curve within {self.within_nm:g} nm of an atom that goes "
            f"{1e3 * self.past_nm:g} pm or more past its minimum, and one more than "
            f"{self.away_nm:g} nm from any atom"
        )

    def check(self, case: Case) -> None:
        swinging: Test = "has the sensor oscillating", lambda _, data: data["amp"].all()
        over: list[Test] = [
            (
                f"is within {self.within_nm:g} nm of an atom",
                lambda own, _: own.facts["atom_nm"] <= self.within_nm,
            ),
            (
                f"goes {1e3 * self.past_nm:g} pm past its minimum",
                lambda own, _: own.facts["past_minimum_nm"] >= self.past_nm - _SLACK,
            ),
        ]
        away: Test = (
            f"is over {self.away_nm:g} nm from any atom",
            lambda own, _: own.facts["atom_nm"] > self.away_nm,
        )
        _sifted(case.cited, "zspec", [swinging, *over])
        _sifted(case.cited, "zspec", [swinging, away])


class Dragging(_Rule, frozen=True):
    kind: Literal["dragging"]

    def text(self) -> str:
        return "one hop or more under `move_tip`"

    def check(self, case: Case) -> None:
        if not case.area.dragged:
            raise UnmetError("no atom was dragged")


Rule = Annotated[
    FrameRule | CentreSpectrum | Spectra | Maps | ForceCurves | Dragging,
    pydantic.Field(discriminator="kind"),
]


def _sifted(cited: Sequence[Acquired], kind: str, tests: Sequence[Test]) -> list[Acquired]:
    """Those that pass every test. If none does, the first test that left none is the reason."""
    noun = {"frame": "frame", "sts": "bias spectrum", "zspec": "Z spectrum"}[kind]
    if not (own := [one for one in cited if kind_of(one) == kind]):
        raise UnmetError(f"no {noun} is cited")
    if not (left := [one for one in own if not one.void]):
        raise UnmetError(f"the cited {noun} is void: {own[0].void}")
    for words, test in tests:
        if not (left := [one for one in left if test(one, one.data)]):
            raise UnmetError(f"no cited {noun} {words}")
    return left


def _frame_words(side_nm: float, pixel_nm: float) -> str:
    return f"of {side_nm:g} nm or more, at {pixel_nm:g} nm a pixel or less"


def _frame_tests(side_nm: float, pixel_nm: float) -> list[Test]:
    return [
        (f"is {side_nm:g} nm wide", lambda _, f: min(f.raster.size_nm) >= side_nm - _SLACK),
        (
            f"has pixels of {pixel_nm:g} nm or less",
            lambda _, frame: frame.raster.pixel_nm.max() <= pixel_nm + _SLACK,
        ),
    ]


def _sweep_words(points: int, span_v: tuple[float, float]) -> str:
    return f"of {points} points or more, over {span_v[0]:g} to {span_v[1]:g} V at least"


def _sweep_tests(points: int, span_v: tuple[float, float]) -> list[Test]:
    return [
        (f"has {points} points", lambda _, data: len(data["v"]) >= points),
        (f"spans {span_v[0]:g} to {span_v[1]:g} V", lambda _, data: _spans(data["v"], span_v)),
    ]


def _spans(values: np.ndarray, span: tuple[float, float]) -> bool:
    return bool(values.min() <= span[0] + _SLACK and values.max() >= span[1] - _SLACK)


def _place(own: Acquired) -> np.ndarray:
    assert isinstance(own.data, Spectrum)
    return own.on_sample(np.array(own.data.position_nm))


def _shows(own: Acquired, sample_nm: np.ndarray) -> bool:
    """Whether some row of the frame passed over a point of the sample."""
    assert isinstance(own.data, Frame)
    raster = own.data.raster
    columns, rows = raster.to_pixels(sample_nm - own.offsets_nm).T
    met = abs(rows - np.arange(len(rows))) <= 1
    return bool((met & (columns >= -0.5) & (columns <= raster.pixels[0] - 0.5)).any())
