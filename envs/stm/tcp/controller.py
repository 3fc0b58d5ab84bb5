"""One microscope for all clients, on a clock that follows the wall's."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from probegym.envs.stm import tools
from probegym.envs.stm.tcp import sweeps
from probegym.envs.stm.tcp.folder import Folder
from probegym.envs.stm.tcp.frames import Frames
from probegym.envs.stm.tcp.table import call
from probegym.physics.errors import InputError
from probegym.physics.stm.microscope import Microscope

TICK_S = 0.2
"""Of the wall's clock: how often time is let pass while no client asks anything."""
_COMPUTING_S, _APPROACH_SLICE_S = 0.1, 2.0
log = logging.getLogger("probegym.tcp")


class Clock:
    """Instrument seconds, from the first time that it is read."""

    def __init__(self, scale: float) -> None:
        self.scale, self._zero = scale, math.nan

    def now(self) -> float:
        if math.isnan(self._zero):
            self._zero = time.monotonic()
        return (time.monotonic() - self._zero) * self.scale

    def hold(self, latest_s: float) -> None:
        """Put it back, if it has passed this time."""
        self._zero += max(self.now() - latest_s, 0) / self.scale


class Motion(NamedTuple):
    """A move of the tip: where it is and what it reads, evenly from start to end."""

    start_s: float
    end_s: float
    traces: dict[str, Any]


class Controller:
    """An action is computed at once and puts the microscope's clock ahead. Until the wall's has
    caught up the controller is `busy` with it. Use it within `turn`."""

    def __init__(self, microscope: Microscope, folder: Folder, time_scale: float) -> None:
        self.microscope, self.state, self.folder = microscope, microscope.state, folder
        self.clock, self.frames = Clock(time_scale), Frames(microscope, folder)
        self.sweeps = {"BiasSpectr": sweeps.bias_sweeps(), "ZSpectr": sweeps.height_sweeps()}
        self.motion: Motion | None = None
        self.approaching, self.closed = False, False
        self.speed_nm_s, self.custom_speed = call(tools.MoveTip, x_nm=0, y_nm=0).speed_nm_s, True
        self.pulse_holds, self.pulse_adds = True, False
        self.drift: tuple[float, ...] = (0, 0, 0, 0, 10)
        self.shaper: tuple[float, ...] = (0.1, 0, 0, -5e-10, 0.1, 0, 0.5, 5e-10, 0.1, 0.1, 1)
        self._doing, self._lock = "", threading.Condition()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Sole use of the controller, brought up to the present. Waiting lets others in."""
        with self._lock:
            self._catch_up()
            try:
                yield
            finally:
                self._lock.notify_all()

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self._lock.notify_all()

    @property
    def busy(self) -> str:
        """The name of the tool that is still at work, if one is."""
        return self._doing if self.state.clock_s > self.clock.now() else ""

    @contextmanager
    def computing(self, doing: str | None = None) -> Iterator[None]:
        """The sample must not drift away while code compiles, so the clock gains only the time
        that the instrument took, or the rest of a running frame, or 0.1 s of the wall's."""
        latest_s = self.clock.now() + _COMPUTING_S * self.clock.scale
        try:
            yield
            self._doing = doing or self._doing
        finally:
            scanning = self.frames.status == "running"
            self.clock.hold(max(latest_s, self.frames.end_s if scanning else self.state.clock_s))

    def act(self, tool: tools.Call, wait: bool = True) -> dict[str, Any]:
        with self.computing(tool.name()):
            result: dict[str, Any] = getattr(self.microscope, tool.name())(**tool.action())
        return self.finish(result, wait)

    def finish(self, result: dict[str, Any], wait: bool = True) -> dict[str, Any]:
        if wait:
            self.wait_until(self.state.clock_s)
        if "crashed" in result:
            raise InputError(f"That was carried out, but the tip crashed: {result['crashed']}.")
        return result

    def wait_until(self, end_s: float, timeout_ms: int = -1) -> None:
        self.wait_for(lambda: self.clock.now() >= end_s, lambda: end_s, timeout_ms)

    def wait_for(
        self, done: Callable[[], bool], due_s: Callable[[], float], timeout_ms: int = -1
    ) -> bool:
        """Whether it came true in time. A timeout is on the wall's clock, and -1 is none."""
        deadline = math.inf if timeout_ms < 0 else time.monotonic() + timeout_ms / 1e3
        while not done():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            pause = (due_s() - self.clock.now()) / self.clock.scale
            self._lock.wait(min(max(pause, 1e-4), left, TICK_S))
            self._catch_up()
        return True

    def queue(self) -> None:
        """Wait for the action that is under way."""
        self.wait_for(lambda: not self.busy, lambda: self.state.clock_s)

    def check_still(self) -> None:
        if self.frames.status == "running" or self.approaching:
            raise InputError(
                f"The {'approach' if self.approaching else 'scan'} is running. Stop it."
            )

    def move(self, x_nm: float, y_nm: float, wait: bool) -> None:
        self.check_still()
        raster = self.frames.raster
        speed = self.speed_nm_s if self.custom_speed else raster.size_nm[0] / raster.line_time_s
        start_s, (x, y) = self.state.clock_s, self.state.scanner.position_nm
        result = self.act(tools.MoveTip(x_nm=x_nm, y_nm=y_nm, speed_nm_s=speed), wait=False)
        traces = {"x": (x, x_nm), "y": (y, y_nm), "z": result["trace"]["z_nm"]}
        traces["current"] = np.divide(result["trace"]["current_pa"], 1e3)
        self.motion = Motion(start_s, start_s + result["distance_nm"] / speed, traces)
        self.finish(result, wait)

    def position_m(self) -> tuple[float, ...]:
        at = dict(zip("xy", self.state.scanner.position_nm, strict=True)) | self._on_the_way()
        return tuple(1e-9 * at[axis] for axis in "xy")

    def signals(self) -> dict[str, float]:
        """In SI units. They are noiseless, except for Z and the current during a move."""
        with self.computing():
            here = self.microscope.here(shift=True) | self._on_the_way()
        here["amp"] = self.state.amplitude_nm * self.state.oscillating
        nano = {name: 1e-9 * here.get(name, 0) for name in ("z", "current", "didv", "amp")}
        return nano | {"df": here.get("df", 0), "bias": self.state.bias_v}

    def _on_the_way(self) -> dict[str, float]:
        if not self.motion or not self.motion.start_s <= self.clock.now() < self.motion.end_s:
            return {}
        start_s, end_s, traces = self.motion
        now_s = self.clock.now()
        return {
            name: float(np.interp(now_s, np.linspace(start_s, end_s, len(trace)), trace))
            for name, trace in traces.items()
        }

    def _catch_up(self) -> None:
        if self.closed:
            raise InputError("The server is closing.")
        now_s = self.clock.now()
        with self.computing():
            if self.frames.status == "running":
                try:
                    ended = self.frames.advance(now_s)
                except OSError as error:
                    log.warning("The scan stopped, as its frame could not be saved: %s", error)
                    return
                if not ended:
                    return
                if self.frames.status == "running":
                    # Frames that follow each other faster than they are computed slow the clock.
                    return self.clock.hold(self.frames.end_s)
            behind_s = now_s - self.state.clock_s
            if self.approaching:
                if behind_s >= _APPROACH_SLICE_S:
                    self.approaching = not self.microscope.approach(behind_s)["landed"]
            elif behind_s > 0 and (cause := self.microscope.wait(behind_s).get("crashed")):
                log.warning("The tip crashed: %s.", cause)
