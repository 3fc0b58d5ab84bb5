"""What every kind of component declares and does."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Array

from probegym.kernels.neutron.aiming import Funnel, Window
from probegym.kernels.neutron.mirrors import Coating
from probegym.kernels.neutron.rays import Rays, Vector
from probegym.kernels.numerics import Number
from probegym.physics.neutron.arithmetic import library

Rule = tuple[Any, str]
"""A condition on a component's values, and what to say if it does not hold."""
Draw = Callable[[], Array]
"""Gives each ray its next uniform number."""

REQUIRED = "required"
KINDS: dict[str, type["Part"]] = {}


class Acted(NamedTuple):
    """The rays afterwards, and those that a GROUP counts as having interacted."""

    rays: Rays
    scattered: Any


class Surroundings(NamedTuple):
    """In a component's own frame. `target(n)` is the place of the nth next component."""

    gravity: Vector | None
    up: Vector
    target: Callable[[int], Vector]


class Part:
    """A component with its values, which are numbers on the host and may be tracers under jit.

    They read as attributes. Whatever decides the shape of the compiled program goes through `on`
    and `fixed`, which read `form`: the sign of each value, and the whole of a switch.
    """

    signature: ClassVar[str] = ""
    """`name=default` for each parameter that is honoured. A bare name is required, and one whose
    default is None may be left out."""
    foreign: ClassVar[str] = ""
    """Likewise, those that are refused unless they have their default."""
    switches: ClassVar[str] = ""
    """Counts and flags."""
    positive: ClassVar[str] = ""
    signed: ClassVar[str] = ""
    """All others must not be negative."""
    straight: ClassVar[bool] = False
    """Whether every ray leaves on the line that it came on."""
    falls: ClassVar[bool] = True
    """Whether McStas's component works under gravity."""

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name:
            KINDS[name] = cls

    def __init__(
        self, values: Mapping[str, Any], form: Mapping[str, Any], around: Surroundings
    ) -> None:
        self.values, self.form, self.around = values, form, around
        self.asked: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["values"][name]
        except KeyError:
            raise AttributeError(name) from None

    @classmethod
    @functools.cache
    def defaults(cls, foreign: bool = False) -> dict[str, Any]:
        def parsed(text: str) -> Any:
            return None if text == "None" else text[1:-1] if text[0] == '"' else np.float64(text)

        pairs = (
            item.partition("=") for item in (cls.foreign if foreign else cls.signature).split()
        )
        return {name: parsed(text) if text else REQUIRED for name, _, text in pairs}

    def on(self, name: str) -> bool:
        """Whether a value is given and not zero."""
        self.asked.add(name)
        return bool(self.form[name])

    def fixed(self, name: str) -> Any:
        """A switch or a text."""
        return self.form[name]

    def either(self, name: str, otherwise: Number) -> Number:
        """The value, unless it is zero."""
        value = self.values[name]
        return library(value, otherwise).where(value != 0, value, otherwise)[()]

    def coating(self, suffix: str = "") -> Coating:
        return Coating(*(self.values[n + suffix] for n in ("R0", "Qc", "alpha", "m", "W")))

    def rectangle(self, across: str = "x") -> Window:
        """From the width and `yheight` where they are given, else from the four edges."""
        sides = []
        for axis, size in ((across, f"{across}width"), ("y", "yheight")):
            if self.by_size(size, axis):
                sides.append((0.0, self.values[size] / 2))
            else:
                low, high = self.values[f"{axis}min"], self.values[f"{axis}max"]
                sides.append(((low + high) / 2, (high - low) / 2))
        return Window((sides[0][0], sides[1][0]), (sides[0][1], sides[1][1]))

    def by_size(self, size: str, axis: str) -> bool:
        return self.on(size) or self.values[f"{axis}min"] is None

    def rules(self) -> Iterator[Rule]:
        """Beyond the signs of single values."""
        yield from ()

    def modes(self, longest_a: float, texts: Mapping[str, str]) -> dict[str, Any]:
        """Further entries of `form`, from the longest wavelength and the arguments' own text."""
        return {}

    def windows(self) -> list[Window]:
        """Openings that a ray must pass while it is still on the line that it came on."""
        return []

    def funnels(self, speed: Array, twin: "Part") -> list[Funnel]:
        """In x and y, a bound on the rays that it or `twin` can let through."""
        return []

    def outline(self) -> list[Window]:
        """For a drawing: its openings along z."""
        return self.windows()

    def act(self, rays: Rays, draw: Draw) -> Acted:
        return Acted(rays, False)


class Arm(Part, name="Arm"):
    straight = True


class ProgressBar(Arm, name="Progress_bar"):
    signature = 'percent=10 flag_save=0 minutes=0 profile="NULL"'


def disc(radius: Number) -> Window:
    return Window((0.0, 0.0), (radius, radius), True)


def centred(width: Number, height: Number, z: Number = 0.0) -> Window:
    return Window((0.0, 0.0), (width / 2, height / 2), False, z)


def is_open(window: Window) -> Rule:
    return (window.half[0] > 0) & (window.half[1] > 0), "its width and height must be above 0"
