"""The scan module: its settings, and a frame that grows as time passes."""

import dataclasses
import math

import numpy as np

from probegym.envs.stm import tools
from probegym.envs.stm.tcp.folder import Folder
from probegym.envs.stm.tcp.table import SIGNALS
from probegym.physics.errors import InputError
from probegym.physics.stm.data import DIRECTIONS, Frame, Raster
from probegym.physics.stm.imaging import Scan
from probegym.physics.stm.microscope import Microscope
from probegym.physics.stm.scenario import TEMPERATURE_K

_OTHERS = {"bias": ("bias", "V"), "amp": ("oc_d1_amplitude", "m")}
"""The name and unit in a file of the signals that are settings, and so the same along a row."""


class Frames:
    """`scan` is the latest, which is `running`, `paused` or `over`. `ended` counts those that are
    over, and `path` is where the last of them was saved by itself."""

    def __init__(self, microscope: Microscope, folder: Folder) -> None:
        self._microscope, self._folder = microscope, folder
        self.raster, self.channels = Raster((0, 0), (40, 40), (256, 256)), [0, 14]
        self.keeps_speed, self.continuous, self.bouncy, self.autosave = False, False, False, "all"
        self.name, self.comment = "sim", ""
        self.scan: Scan | None = None
        self.status, self.ended, self.path = "over", 0, ""
        self._rows: dict[str, np.ndarray] = {}

    def configure(self, raster: Raster) -> None:
        """A new line time holds from the next row on. Any other change starts the frame again."""
        for size_nm, pixels in zip(raster.size_nm, raster.pixels, strict=True):
            tools.Scan(
                center_x_nm=raster.center_nm[0],
                center_y_nm=raster.center_nm[1],
                size_nm=size_nm,
                pixels=pixels,
                angle_deg=raster.angle_deg,
                line_time_s=raster.line_time_s,
            )
        if self.scan and self.status != "over":
            if dataclasses.replace(raster, line_time_s=self.raster.line_time_s) == self.raster:
                self.scan.raster = raster
            else:
                self._begin(raster)
        self.raster = raster

    def start(self, direction: str) -> None:
        self._begin(dataclasses.replace(self.raster, direction=direction))
        self.status = "running"

    def stop(self) -> None:
        if self.status != "over":
            self.status, self.ended, self.path = "over", self.ended + 1, ""

    @property
    def end_s(self) -> float:
        """When the frame will be whole, if it runs on."""
        if not self.scan or self.status != "running":
            return math.inf
        rows = self.raster.pixels[1] - self.scan.rows_done
        return self._microscope.state.clock_s + 2 * self.raster.line_time_s * rows

    def advance(self, now_s: float) -> bool:
        """Take the rows that are due. Whether that ended the frame."""
        assert self.scan
        state, raster, done = self._microscope.state, self.raster, self.scan.rows_done
        due = int((now_s - state.clock_s) / (2 * raster.line_time_s))
        if (rows := min(due, raster.pixels[1] - done)) > 0:
            numbers = raster.turn_of(done + np.arange(rows))
            self._rows["bias"][numbers] = state.bias_v
            self._rows["amp"][numbers] = 1e-9 * state.amplitude_nm * state.oscillating
            self.scan.advance(rows)
        if self.scan.rows_done < raster.pixels[1]:
            return False
        self.stop()
        if self.autosave != "off":
            self.path, self.autosave = self.save(), "all" if self.autosave == "all" else "off"
        if self.continuous:
            self.start("up" if (raster.direction == "up") != self.bouncy else "down")
        return True

    def image(self, signal: int, direction: str) -> np.ndarray:
        """With NaN in the rows to come, and zeros where the signal's module was off."""
        if not self.scan:
            return np.full(self.raster.pixels[::-1], np.nan, "f4")
        frame, name = self._frame(), SIGNALS[signal]
        values = frame.images[name][direction] if name in frame.images else self._rows.get(name, 0)
        return np.where(np.isnan(frame.images["z"][direction]), np.nan, np.nan_to_num(values))

    def save(self) -> str:
        frame, images, units = self._frame(), {}, {}
        for signal in self.channels:
            name, unit = _OTHERS.get(SIGNALS[signal], (SIGNALS[signal], ""))
            images[name] = {way: self.image(signal, way) for way in DIRECTIONS}
            units[name] = unit or frame.unit(name)
        loop = self._microscope.state.loop
        gains = 1e-9 * float(loop.proportional_nm), 1e-9 * float(loop.integral_nm_per_s)
        table = f"\tP-gain\tI-gain\tT-const\n\t{gains[0]:.3E} m\t{gains[1]:.3E} m/s"
        header = frame.header | {"Z-CONTROLLER": f"{table}\t{gains[0] / gains[1]:.3E} s"}
        header["REC_TEMP"] = str(TEMPERATURE_K)
        frame = dataclasses.replace(frame, images=images, units=units, header=header)
        return self._folder.save(frame, self.name, frame.t_start_s, self.comment)

    def _frame(self) -> Frame:
        if not self.scan:
            raise InputError("Nothing has been scanned yet.")
        frame = self.scan.acquired().data
        assert isinstance(frame, Frame)
        return frame

    def _begin(self, raster: Raster) -> None:
        self.scan, self.raster = self._microscope.begin_scan(raster), raster
        self._rows = {name: np.zeros((raster.pixels[1], 1), "f4") for name in _OTHERS}
