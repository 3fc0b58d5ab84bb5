"""Where a world's phases lie and its defects cluster. Lengths are in units of the field's side."""

import abc
import math

import numpy as np
from scipy.special import expit

_ROOT_TAU = math.sqrt(2 * math.pi)
_LEAST_CROSSING = 0.55
"""The least length of a line or wall inside the field."""


class Pattern(abc.ABC):
    """Clustered defects have a Gaussian density of width `sigma` in `distance`.

    `coverage` is a lower bound, for any seed, on that Gaussian's mean over the field.
    """

    sigma: float
    coverage: float

    @abc.abstractmethod
    def __init__(self, level: int, generator: np.random.Generator) -> None: ...

    @abc.abstractmethod
    def distance(self, x: np.ndarray, y: np.ndarray) -> np.ndarray: ...

    def phase(self, x: np.ndarray, y: np.ndarray, side_a: float) -> np.ndarray | None:
        """A number that rounds to the phase's label, graded across the boundaries."""
        return None


class Line(Pattern):
    """A straight line at any angle."""

    def __init__(self, level: int, generator: np.random.Generator) -> None:
        self.sigma = math.sqrt(2) * (0.08, 0.05, 0.03)[level]
        self.coverage = _LEAST_CROSSING * _ROOT_TAU * self.sigma
        self._through, self._angle = generator.uniform(0.2, 0.8, 2), generator.uniform(0, np.pi)

    def distance(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return abs(_turned(x - self._through[0], y - self._through[1], self._angle)[0])


class Walls(Pattern):
    """One, two or three parallel wavy walls between phases 0 and 1, either of which comes first."""

    def __init__(self, level: int, generator: np.random.Generator) -> None:
        count, self.sigma = level + 1, (0.06, 0.03, 0.015)[level]
        self.coverage = count * _LEAST_CROSSING * _ROOT_TAU * self.sigma
        self.angle, self._sign = generator.uniform(0, 2 * np.pi), generator.choice((-1, 1))
        places = np.arange(1, count + 1) + generator.uniform(-0.3, 0.3, count)
        self._offsets = places / (count + 1) - 0.5
        self._width_a, self._height = (4, 2.5, 1.25)[level], (0, 0.05, 0.1)[level]
        self._k, self._start = 2 * np.pi * generator.uniform((1, 0), (4, 1))

    def distance(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return abs(self._signed(x, y))

    def phase(self, x: np.ndarray, y: np.ndarray, side_a: float) -> np.ndarray:
        return (1 + np.tanh(self._signed(x, y) * (side_a / self._width_a))) / 2  # type: ignore[no-any-return]

    def _signed(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        across, along = _turned(x - 0.5, y - 0.5, self.angle)
        wave = float(self._k) * along + float(self._start)
        across = across - self._height * np.sin(wave)
        nearest = np.searchsorted((self._offsets[1:] + self._offsets[:-1]) / 2, across)
        slope = self._height * float(self._k) * np.cos(wave)
        sides = self._sign * (1 - 2 * (nearest % 2))
        return sides * (across - self._offsets[nearest]) / np.sqrt(1 + slope**2)  # type: ignore[no-any-return]


class _Terraces(Pattern):
    """Phase 2 within σ, 1 within 2σ, else 0, with interfaces about 1 nm wide.

    The pattern repeats with the field, so that no tile is likelier than another to hold a phase.
    """

    def phase(self, x: np.ndarray, y: np.ndarray, side_a: float) -> np.ndarray:
        distance = self.distance(x, y)
        return sum(expit((n * self.sigma - distance) * (side_a / 2.5)) for n in (1, 2))  # type: ignore[return-value]


class Island(_Terraces):
    """A round core and shell."""

    def __init__(self, level: int, generator: np.random.Generator) -> None:
        self.sigma, self._centre = (0.2, 0.15, 0.1)[level], generator.random(2)
        self.coverage = 0.97 * (_ROOT_TAU * self.sigma) ** 2

    def distance(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.sqrt(_wrapped(x - self._centre[0]) ** 2 + _wrapped(y - self._centre[1]) ** 2)  # type: ignore[no-any-return]


class Well(_Terraces):
    """A quantum well and its cladding, along x."""

    def __init__(self, level: int, generator: np.random.Generator) -> None:
        self.sigma, self._centre = (0.15, 0.1, 0.06)[level], generator.random()
        self.coverage = 0.99 * _ROOT_TAU * self.sigma

    def distance(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _wrapped(y - self._centre) + np.zeros_like(x)  # type: ignore[no-any-return]


PATTERNS: dict[str, type[Pattern]] = {"line": Line, "walls": Walls, "island": Island, "well": Well}


def _turned(x: np.ndarray, y: np.ndarray, angle: float) -> tuple[np.ndarray, np.ndarray]:
    cos, sin = math.cos(angle), math.sin(angle)
    return cos * x + sin * y, cos * y - sin * x


def _wrapped(offset: np.ndarray) -> np.ndarray:
    return abs(offset - np.round(offset))  # type: ignore[no-any-return]
