"""Where the piezo really is: drift, creep and their compensation."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

SPAN_NM = (2669.0, 2600.0)
Z_RANGE_NM = 169.5
_CREEP, _CREEP_S, _CREEP_FROM_NM = 0.05, 500.0, 5.0


@dataclass
class Scanner:
    """The offset's x and y are added to a scan point to give the sample's, and its z to a
    height."""

    drift_nm_s: np.ndarray
    position_nm: np.ndarray = field(default_factory=lambda: np.zeros(2))
    compensation_nm_s: np.ndarray = field(default_factory=lambda: np.zeros(3))
    _at_zero_nm: np.ndarray = field(default_factory=lambda: np.zeros(3))
    _moves: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    """The time and the vector of each move that creeps."""

    def offset_nm(self, time_s: ArrayLike) -> np.ndarray:
        """[..., 3], for times since the compensation was last set."""
        time_s = np.asarray(time_s, float)[..., None]
        crept = np.log1p((time_s - self._moves[:, 0]).clip(0) / _CREEP_S) @ self._moves[:, 1:]
        steady = self._at_zero_nm + (self.drift_nm_s + self.compensation_nm_s) * time_s
        return np.asarray(steady + _CREEP * crept)

    def move(self, to_nm: ArrayLike, time_s: float) -> None:
        """A move of D, over 5 nm, creeps on by 0.05 D ln(1 + t/500 s)."""
        way = np.subtract(to_nm, self.position_nm)
        if np.hypot(*way) > _CREEP_FROM_NM:
            self._moves = np.vstack([self._moves, [time_s, *way, 0]])
        self.position_nm = np.array(to_nm, float)

    def compensate(self, velocity_nm_s: ArrayLike, time_s: float) -> None:
        """From now on. What has been compensated so far stays."""
        self._at_zero_nm = self._at_zero_nm + (self.compensation_nm_s - velocity_nm_s) * time_s
        self.compensation_nm_s = np.array(velocity_nm_s, float)


def retrace_nm(places: np.ndarray, width_nm: float) -> np.ndarray:
    """How far the backward line trails the forward one, at places from 0 to 1 along it."""
    share = 0.012 if width_nm > 20 else 0.006
    return np.asarray(share * width_nm * (0.62 + 2.28 * places * (1 - places)))
