"""Frames and spectra, as measured or as read from a file. Their values are in SI units."""

import functools
import math
import re
from dataclasses import dataclass, field

import numpy as np

from probegym.physics.errors import InputError, unknown_name

DIRECTIONS = ("forward", "backward")
CHANNELS = {
    "z": ("Z", "m"),
    "current": ("Current", "A"),
    "didv": ("LI_Demod_1_X", "A"),
    "df": ("OC_M1_Freq._Shift", "Hz"),
}
"""Our channels, by the names and units that Nanonis gives them."""
COLUMNS = {
    "v": "Bias calc (V)",
    "i": "Current (A)",
    "didv": "LI Demod 1 X (A)",
    "z_rel": "Z rel (m)",
    "df": "OC M1 Freq. Shift (Hz)",
    "amp": "OC D1 Amplitude (m)",
    "z_abs": "Z (m)",
}
_OTHER_NAMES = {
    "didv": ("LIX 1 omega", "LIX"),
    "df": ("Frequency Shift",),
    "v": ("Bias",),
    "amp": ("Amplitude",),
}
_PASS = re.compile(r"\[P([1-9]\d{0,3})\][_ ]*", re.IGNORECASE)


@dataclass(frozen=True)
class Raster:
    """Where and how a frame is scanned. x points right and y up, and the angle is clockwise.

    Pairs are across and then down the frame.
    """

    center_nm: tuple[float, float]
    size_nm: tuple[float, float]
    pixels: tuple[int, int]
    angle_deg: float = 0.0
    direction: str = "down"
    line_time_s: float = 0.586

    @property
    def pixel_nm(self) -> np.ndarray:
        return np.divide(self.size_nm, self.pixels)

    @property
    def axes(self) -> np.ndarray:
        """The directions along a row and towards the top."""
        cos, sin = (f(math.radians(self.angle_deg)) for f in (math.cos, math.sin))
        return np.array([[cos, -sin], [sin, cos]])

    @property
    def duration_s(self) -> float:
        return 2 * self.pixels[1] * self.line_time_s

    def to_scan(self, pixels: np.ndarray) -> np.ndarray:
        """The scan coordinates of [..., (column, row)]."""
        inside = (pixels + 0.5 - np.divide(self.pixels, 2)) * self.pixel_nm * (1, -1)
        return np.asarray(inside @ self.axes + self.center_nm)

    def to_pixels(self, points_nm: np.ndarray) -> np.ndarray:
        inside = np.subtract(points_nm, self.center_nm) @ self.axes.T
        return np.asarray(inside / self.pixel_nm * (1, -1) + np.divide(self.pixels, 2) - 0.5)

    def holds(self, points_nm: np.ndarray) -> np.ndarray:
        pixels = self.to_pixels(points_nm) + 0.5
        return np.asarray(((pixels >= 0) & (pixels <= self.pixels)).all(-1))

    def turn_of(self, rows: np.ndarray) -> np.ndarray:
        """How many rows are scanned before these; and so too the reverse."""
        return rows if self.direction == "down" else self.pixels[1] - 1 - rows


@dataclass(frozen=True)
class Frame:
    """`images[channel][direction]` is [row, column], with row 0 at the top and neither direction
    mirrored. Rows that were not scanned are NaN. Of a file, `header` keeps every key."""

    raster: Raster
    images: dict[str, dict[str, np.ndarray]]
    t_start_s: float = 0.0
    bias_v: float = math.nan
    setpoint_a: float = math.nan
    feedback: bool = True
    units: dict[str, str] = field(default_factory=dict)
    header: dict[str, str] = field(default_factory=dict)

    def image(self, channel: str = "z", direction: str | None = None) -> np.ndarray:
        """By default the forward image, if there is one."""
        name = self.key(channel)
        if name not in self.images:
            raise unknown_name("channel", channel, self.images)
        own = self.images[name]
        if direction is not None and direction not in own:
            raise unknown_name(f"direction of {channel},", direction, own)
        return own[direction or next(iter(own))]

    def unit(self, channel: str) -> str:
        name = self.key(channel)
        return self.units.get(name, CHANNELS[name][1] if name in CHANNELS else "")

    def key(self, channel: str) -> str:
        """Its name in `images`, from that or from the name that Nanonis gives it."""
        own = channel if channel in self.images else channel.lower().replace(" ", "_")
        return own if own in self.images else channel_name(channel)

    def times_s(self, points_nm: np.ndarray) -> np.ndarray:
        """When the forward line passed each point's row."""
        turns = self.raster.turn_of(self.raster.to_pixels(points_nm)[..., 1])
        return np.asarray(self.t_start_s + (2 * turns + 0.5) * self.raster.line_time_s)


@dataclass(frozen=True)
class Spectrum:
    """A sweep of bias or of height. `columns` have their Nanonis names, the swept one first."""

    columns: dict[str, np.ndarray]
    position_nm: tuple[float, float] = (math.nan, math.nan)
    header: dict[str, str] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        """`sts`, `zspec`, or `other`."""
        swept = _plain(next(iter(self.columns)))
        return "sts" if swept in _spellings("v") else "zspec" if swept in ("zrel", "z") else "other"

    def sweeps(self, name: str) -> list[np.ndarray]:
        """The unfiltered columns of a quantity, by its short name or its own: forward, backward
        and single sweeps. There may be none."""
        return [self.columns[own] for own in self._matches(name)]

    def named(self, name: str) -> list[str]:
        """The names of `sweeps`, of which there must be one."""
        if not (found := self._matches(name)):
            raise InputError(
                f"The spectrum has no column {COLUMNS.get(name, name)!r}. It has: "
                f"{', '.join(self.columns)}."
            )
        return found

    def __getitem__(self, name: str) -> np.ndarray:
        """The mean of `sweeps`, where they have values."""
        found = np.array([self.columns[own] for own in self.named(name)], float)
        known = np.isfinite(found)
        return np.asarray(found.sum(0, where=known) / np.where(known.any(0), known.sum(0), np.nan))

    def _matches(self, name: str) -> list[str]:
        unfiltered = [own for own in self.columns if "[filt]" not in own.lower()]
        for spelling in _spellings(name) if name in COLUMNS else [_plain(name)]:
            if found := [own for own in unfiltered if _plain(own) == spelling]:
                return found
        return []


def channel_name(name: str) -> str:
    """Ours, if it is one of them. In a multipass scan, `[P1]_Z` is z and `[P2]_Z` is z_pass2."""
    if mark := _PASS.match(name):
        return channel_name(name[mark.end() :]) + f"_pass{pass_of(name)}" * (pass_of(name) > 1)
    for own, (nanonis, _) in CHANNELS.items():
        if _plain(name) in map(_plain, (own, nanonis, *_OTHER_NAMES.get(own, ()))):
            return own
    return name.lower().replace(" ", "_")


def pass_of(channel: str) -> int:
    """Which pass of a multipass scan recorded it, from 1."""
    return int(mark[1]) if (mark := _PASS.match(channel)) else 1


def backward_name(column: str) -> str:
    return column.replace(" (", " [bwd] (")


def _spellings(name: str) -> list[str]:
    return [_plain(own) for own in (COLUMNS[name], *_OTHER_NAMES.get(name, ()))]


@functools.lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    """Without unit, marks in brackets, punctuation and letter case."""
    return re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", name).lower()
