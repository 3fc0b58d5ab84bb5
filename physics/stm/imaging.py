"""Scanning a frame, some rows at a time."""

import math

import numpy as np

from probegym.physics.stm import channels, dragging, sensing
from probegym.physics.stm.data import DIRECTIONS, Frame, Raster
from probegym.physics.stm.scanner import retrace_nm
from probegym.physics.stm.scenario import TEMPERATURE_K
from probegym.physics.stm.state import Acquired, State

_SCRATCH_NM_S, _SCRATCH_RADIUS_NM, _SCRATCH_SHARE = 450.0, 1.5, 0.02
_HEADER = {"REC_TEMP": f"{TEMPERATURE_K}"}
_SI = {"z": 1e-9, "current": 1e-9, "didv": 1e-9, "df": 1.0}


class Scan:
    """A frame in progress. Each row is taken under the settings of its time."""

    def __init__(self, state: State, raster: Raster) -> None:
        state.scanner.move(raster.center_nm, state.clock_s)
        self.state, self.raster, self.rows_done = state, raster, 0
        self._area, self._start_s, self._void = state.area, state.clock_s, ""
        self._settings = state.bias_v, 1e-9 * state.setpoint_na, state.feedback is not None
        self._images: dict[str, np.ndarray] = {}
        self._offsets_nm = np.zeros((raster.pixels[1], 2))
        for name in ("z", "current"):
            self._image(name)

    def advance(self, rows: int) -> None:
        """Take so many more rows, from the clock's time on."""
        state, raster, line_s = self.state, self.raster, self.raster.line_time_s
        numbers = raster.turn_of(self.rows_done + np.arange(rows))
        begins = state.clock_s + 2 * line_s * np.arange(rows)
        offsets = state.scanner.offset_nm(begins + line_s / 2)
        lines = self._lines(numbers, offsets[:, :2])
        stretches = self._stretches(lines, begins)
        reading = sensing.read(state, lines, stretches, raster.axes, raster.pixel_nm[0])
        dwell_s = line_s / raster.pixels[0]
        found, hit = channels.signals(state, lines, offsets[:, 2], reading, dwell_s)
        for own in stretches:
            later = slice(own.first, None)
            self._offsets_nm[numbers[later]] = offsets[later, :2] + own.tip.apexes[0, :2]
        for name, values in self._noisy(found, dwell_s).items():
            forward, backward = np.split(values * np.float32(_SI[name]), 2, 1)
            self._image(name)[0, numbers], self._image(name)[1, numbers] = (
                forward,
                backward[:, ::-1],
            )
        self.rows_done += rows
        state.clock_s += 2 * line_s * rows
        if hit:
            state.crash("the scan met the surface")
        if state.feedback != "current":
            self._void = "it was not tunnelling with feedback on"

    def acquired(self) -> Acquired:
        """As far as it has come."""
        images = {k: dict(zip(DIRECTIONS, both, strict=True)) for k, both in self._images.items()}
        frame = Frame(self.raster, images, self._start_s, *self._settings, header=dict(_HEADER))
        void = self._void or ("" if self.rows_done == self.raster.pixels[1] else "it is unfinished")
        return Acquired(frame, self._area, self._start_s, self._offsets_nm, void)

    def _image(self, name: str) -> np.ndarray:
        if name not in self._images:
            self._images[name] = np.full((2, *self.raster.pixels[::-1]), np.nan, "f4")
        return self._images[name]

    def _lines(self, numbers: np.ndarray, offsets_nm: np.ndarray) -> np.ndarray:
        """On the sample, each row out and back, as [row, 2 · pixels, 2]."""
        raster, (width, _) = self.raster, self.raster.size_nm
        places = (np.arange(raster.pixels[0]) + 0.5) / raster.pixels[0]
        along = np.concatenate([width * places, (width * places + retrace_nm(places, width))[::-1]])
        starts = raster.to_scan(np.stack(np.broadcast_arrays(-0.5, numbers), 1)) + offsets_nm
        lines = np.empty((len(numbers), len(along), 2), "f4")
        for axis in (0, 1):
            own = (along * raster.axes[0, axis]).astype("f4")
            np.add(starts[:, axis, None].astype("f4"), own, out=lines[..., axis])
        return lines

    def _stretches(self, lines: np.ndarray, begins: np.ndarray) -> list[sensing.Stretch]:
        """Live through the rows: a change of the tip or of an atom shows from the next row on."""
        state, line_s = self.state, self.raster.line_time_s
        luck, stretches = state.stream("rows").random((len(lines), 2)), [sensing.now(state)]
        fast = self.raster.size_nm[0] / line_s > _SCRATCH_NM_S and not state.withdrawn
        grips, chance = dragging.can_grip(state), -math.expm1(-2 * line_s * state.change_rate)
        for row, (begin, (change, scratch)) in enumerate(
            zip(begins.tolist(), luck.tolist(), strict=True)
        ):
            events = len(state.events)
            if grips:
                ends = lines[row, [0, self.raster.pixels[0] - 1]].astype(float)
                list(dragging.walk(state, ends, (begin, begin + line_s), True))
                list(dragging.walk(state, ends[::-1], (begin + line_s, begin + 2 * line_s), True))
            if change < chance:
                state.change_tip(begin + 2 * line_s)
            elif fast and scratch < _SCRATCH_SHARE and state.tip.radius_nm > _SCRATCH_RADIUS_NM:
                state.change_tip(begin + 2 * line_s, "scratch")
            if len(state.events) > events:
                stretches.append(sensing.now(state, row + 1))
        return stretches

    def _noisy(self, found: dict[str, np.ndarray], dwell_s: float) -> dict[str, np.ndarray]:
        state, shape = self.state, found["z"].shape

        def normal(name: str) -> np.ndarray:
            return state.stream(f"image {name}").standard_normal(shape, "f4")

        restless = np.repeat(np.array([1 + 30 * state.tip.change_rate, 1], "f4"), shape[1] // 2)
        if state.feedback is not None:
            found["z"] += normal("z") * (channels.Z_NOISE_NM * restless)
        found["current"] = channels.amplified(
            state, found["current"], dwell_s, state.stream("current")
        )
        if "didv" in found:
            scale = channels.SLOPE_NOISE * abs(found["didv"].mean()) * channels.averaged(dwell_s)
            found["didv"] += scale * normal("didv")
        if "df" in found:
            found["df"] += channels.shift_noise_hz(state, dwell_s) * normal("df")
        return found
