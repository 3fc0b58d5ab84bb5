"""The microscope's actions, on a virtual clock. Their arguments have been checked for range."""

import math
from typing import Any

import numpy as np

from probegym.kernels.stm import tip as tips
from probegym.kernels.stm.junction import CONTACT_OHM
from probegym.kernels.stm.manipulation import STRIDE_NM
from probegym.physics.errors import InputError
from probegym.physics.stm import channels, dragging, sensing, spectroscopy
from probegym.physics.stm.data import Frame, Raster, Spectrum
from probegym.physics.stm.imaging import Scan
from probegym.physics.stm.scanner import SPAN_NM, Z_RANGE_NM
from probegym.physics.stm.spectroscopy import Sweep
from probegym.physics.stm.state import Acquired, State

MAX_PIXELS = 2**25
"""Of all frames of an episode together, which then take 1 GB at most."""
_SETTING_S, _SETTLING_S = 0.05, 0.6
_TRACE, _CHANGES = 4096, 64
_APPROACH_S, _COARSE_STEP_S = 2.0, 0.5

Result = dict[str, Any]


class Microscope:
    """Each action returns what its caller may see, or raises `InputError` and changes nothing."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.frames: list[Acquired] = []
        self.spectra: list[Acquired] = []

    def scan(
        self, center_x_nm: float, center_y_nm: float, size_nm: float, pixels: int, **how: Any
    ) -> Result:
        raster = Raster((center_x_nm, center_y_nm), (size_nm, size_nm), (pixels, pixels), **how)
        kept = sum(
            math.prod(f.data.raster.pixels) for f in self.frames if isinstance(f.data, Frame)
        )
        if kept + pixels**2 > MAX_PIXELS:
            raise InputError(f"An episode keeps at most {MAX_PIXELS:,} pixels. Scan fewer.")
        scan = self.begin_scan(raster)
        scan.advance(pixels)
        self.frames.append(acquired := scan.acquired())
        assert isinstance(acquired.data, Frame)
        described = {"channels": list(acquired.data.images), "duration_s": raster.duration_s}
        return {"frame": len(self.frames), **geometry(raster), **described}

    def begin_scan(self, raster: Raster) -> Scan:
        corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * raster.pixels - 0.5
        _check_reach(raster.to_scan(corners), "The frame")
        self._note_current()
        return Scan(self.state, raster)

    def set_bias(self, bias_v: float) -> Result:
        self.state.bias_v = bias_v
        return self._settled(_SETTING_S, bias_v=bias_v)

    def set_setpoint(self, current_pa: float) -> Result:
        changed, self.state.setpoint_na = (
            current_pa / 1e3 != self.state.setpoint_na,
            current_pa / 1e3,
        )
        return self._settled(_SETTLING_S * changed, setpoint_pa=current_pa)

    def set_current_range(self, full_scale_na: float) -> Result:
        self.state.range_na = full_scale_na
        return self._settled(_SETTING_S, full_scale_na=full_scale_na)

    def feedback(self, on: bool) -> Result:
        self._regulate("current" if on else None)
        return self._settled(_SETTLING_S if on else _SETTING_S, feedback=on)

    def df_feedback(self, setpoint_hz: float) -> Result:
        if not self.state.oscillating:
            raise InputError("The sensor is at rest. Turn the pll on first.")
        self._regulate("df")
        self.state.shift_setpoint_hz = setpoint_hz
        return self._settled(_SETTLING_S, setpoint_hz=setpoint_hz)

    def lockin(self, on: bool, amplitude_mv: float) -> Result:
        self.state.lockin, self.state.modulation_v = on, amplitude_mv / 1e3
        self.state.clock_s += _SETTING_S
        return {"lockin": on, "amplitude_mv": amplitude_mv}

    def pll(self, on: bool, amplitude_pm: float | None) -> Result:
        state, own = self.state, self.state.world.values
        if state.world.forces is None:
            raise InputError("This microscope has no qPlus sensor.")
        if state.feedback == "df":
            raise InputError("The loop holds Δf. Call feedback first.")
        state.oscillating, state.shift_zero_hz = on, 0.0
        state.amplitude_nm = state.amplitude_nm if amplitude_pm is None else amplitude_pm / 1e3
        state.clock_s += 5 * own["quality"] / (math.pi * own["frequency_hz"])
        if on:
            state.shift_zero_hz = self.here(shift=True)["df"]
        return self._settled(0, oscillating=on, amplitude_pm=1e3 * state.amplitude_nm)

    def drift_comp(self, on: bool, **rates: float) -> Result:
        x, y, z = (on * rates[f"v{name}_per_min"] / 60 for name in ("x_nm", "y_nm", "z_pm"))
        self.state.scanner.compensate((x, y, z / 1e3), self.state.clock_s)
        self.state.clock_s += _SETTING_S
        return {"on": on, **rates}

    def wait(self, seconds: float) -> Result:
        return self._settled(seconds, waited_s=seconds)

    def move_tip(self, x_nm: float, y_nm: float, speed_nm_s: float) -> Result:
        state, to = self.state, np.array([x_nm, y_nm])
        _check_reach(to, "That point")
        self._note_current()
        start, begin_s = state.scanner.position_nm, state.clock_s
        length = math.dist(start, to)
        seconds, count = length / speed_nm_s, min(math.ceil(length / STRIDE_NM), _TRACE - 1) + 1

        def on_sample(shares: np.ndarray) -> np.ndarray:
            offsets = state.scanner.offset_nm(begin_s + seconds * shares)
            return np.asarray(offsets + np.outer(shares, [*(to - start), 0]) + [*start, 0])

        rng, events, stretches = state.stream("move"), len(state.events), [sensing.now(state)]
        cuts = np.sort(rng.random(min(rng.poisson(state.change_rate * seconds), _CHANGES)))
        for first, last in zip([0, *cuts], [*cuts, 1], strict=True):
            ends, times = (
                on_sample(np.array([first, last])),
                begin_s + seconds * np.array([first, last]),
            )
            for done in dragging.walk(state, ends[:, :2], tuple(times.tolist())):
                stretches.append(
                    sensing.now(state, round((first + done * (last - first)) * (count - 1)))
                )
            if last < 1:
                state.change_tip(float(times[1]))
                stretches.append(sensing.now(state, round(last * (count - 1))))
        way = on_sample(np.linspace(0, 1, count))
        lines = way[:, None, :2]
        found, hit = channels.signals(
            state, lines, way[:, 2], sensing.read(state, lines, stretches), shift=False
        )
        z = found["z"][:, 0] + rng.normal(0, channels.Z_NOISE_NM, count) * (
            state.feedback is not None
        )
        current = channels.amplified(state, found["current"][:, 0], seconds / count, rng)
        state.clock_s += seconds + _SETTING_S
        state.scanner.move(to, state.clock_s)
        if hit:
            state.crash("the move met the surface")
        return {
            "tip_nm": [x_nm, y_nm],
            "distance_nm": length,
            "current_spikes": sum(event["kind"] == "hop" for event in state.events[events:]),
            "trace": {"z_nm": z.round(5), "current_pa": (1e3 * current.astype(float)).round(3)},
        }

    def pulse(self, bias_v: float, width_ms: float, z_hold: bool) -> Result:
        state = self.state
        if not state.withdrawn and abs(bias_v) >= tips.PULSE_V:
            rng, at = state.stream("pulse"), state.apex_nm
            state.reshape(
                tips.pulsed, rng.random(tips.LUCK), bias_v, state.world.forces is not None
            )
            for place in rng.normal(at, 40, (rng.integers(2, 7), 2)):
                state.area.add_bump(place, rng.uniform(0.1, 0.5), rng.uniform(0.6, 1.5))
            if abs(bias_v) > 6:
                state.area.add_bump(at, -rng.uniform(0.2, 0.6), rng.uniform(1.5, 3))
            state.log("pulse", lost=state.area.clear(at, 1.5))
        state.clock_s += width_ms / 1e3 + 2.55
        return {"bias_v": bias_v, "width_ms": width_ms, "z_hold": z_hold}

    def poke(self, depth_nm: float, bias_v: float | None, dwell_s: float) -> Result:
        state, bias_v = self.state, self.state.bias_v if bias_v is None else bias_v
        rng, at = state.stream("poke"), state.apex_nm
        luck: Any = rng.random(tips.LUCK)
        if not state.withdrawn and tips.touches(depth_nm, luck):
            state.reshape(tips.poked, luck, depth_nm, bias_v, state.world.forces is not None)
            width = rng.uniform(0.6, 1.5) * (1 + depth_nm)
            # A poke into an earlier cluster replaces it.
            state.area.bumps = state.area.bumps[np.hypot(*(state.area.bumps[:, :2] - at).T) > width]
            state.area.add_bump(at, rng.uniform(0.3, 0.6) * depth_nm, width)
            state.log("poke", lost=state.area.clear(at, 2 * width))
        state.clock_s += dwell_s + 4
        return {"depth_nm": depth_nm, "bias_v": bias_v, "dwell_s": dwell_s}

    def sts(self, v_start: float, v_end: float, **how: Any) -> Result:
        sweep = _sweep(**how)
        biases = np.linspace(v_start, v_end, sweep.points)
        return self._kept(spectroscopy.bias_sweep(self.state, self.here()["z"], biases, sweep))

    def zspec(self, sweep_nm: float, sweeps: int, **how: Any) -> Result:
        z_nm = self.here()["z"]
        return self._kept(
            spectroscopy.height_sweep(self.state, z_nm, sweep_nm, sweeps, _sweep(**how))
        )

    def withdraw(self) -> Result:
        self.state.withdraw()
        self.state.clock_s += 0.5
        return {"withdrawn": True}

    def approach(self, timeout_s: float) -> Result:
        state = self.state
        needed = _APPROACH_S + _COARSE_STEP_S * state.coarse_steps
        if landed := needed <= timeout_s:
            state.coarse_steps = 0
            self._regulate("current")
        else:
            state.coarse_steps -= min(int(timeout_s / _COARSE_STEP_S), state.coarse_steps)
        return self._settled(
            min(needed, timeout_s), landed=landed, duration_s=min(needed, timeout_s)
        )

    def coarse_move(self, direction: str, steps: int) -> Result:
        state = self.state
        if not state.withdrawn and direction != "Z+":
            state.crash("a coarse step while tunnelling")
        elif direction == "Z-" and steps > state.coarse_steps:
            state.crash("a coarse step into the sample")
        if direction[0] == "Z":
            state.coarse_steps = max(
                state.coarse_steps + (steps if direction == "Z+" else -steps), 0
            )
            if state.coarse_steps:
                state.withdraw()
        elif steps >= 3:
            state.new_area()
        state.clock_s += steps / 300 + 0.1
        return {"direction": direction, "steps": steps}

    def hold_z(self, z_nm: float) -> Result:
        """Turn the loop off at this height."""
        if abs(z_nm) > Z_RANGE_NM:
            raise InputError(f"Z reaches ±{Z_RANGE_NM} nm; got {z_nm:g}.")
        self._regulate(None)
        if not self.state.coarse_steps:
            self.state.held_z_nm, self.state.withdrawn = z_nm, z_nm == Z_RANGE_NM
        return self._settled(_SETTING_S, z_nm=self.state.held_z_nm)

    def here(self, shift: bool = False) -> dict[str, float]:
        """The noiseless signals under the tip, Δf if asked, and `hit`. It takes no time or
        chance."""
        state = self.state
        offset = state.scanner.offset_nm(state.clock_s)
        point = (state.scanner.position_nm + offset[:2])[None, None]
        found, hit = channels.signals(
            state, point, offset[2:], sensing.read(state, point), shift=shift
        )
        found["current"] = found["current"].clip(-state.saturation_na, state.saturation_na)
        return {name: float(value[0, 0]) for name, value in found.items()} | {"hit": hit}

    def _note_current(self) -> None:
        if self.state.feedback != "current":
            flowing = self.state.bias_v and not self.state.withdrawn
            self.state.free_current_na = abs(self.here()["current"]) if flowing else 0.0

    def _regulate(self, signal: str | None) -> None:
        state = self.state
        if signal is None:
            state.held_z_nm = state.held_z_nm if state.feedback is None else self.here()["z"]
        elif state.coarse_steps:
            raise InputError("The sample is out of the piezo's reach. Call approach.")
        else:
            state.withdrawn = False
        state.feedback = signal

    def _settled(self, seconds: float, **echo: Any) -> Result:
        """Let time pass. A loop that cannot reach its setpoint drives the tip in, and then out."""
        state, cause = self.state, ""
        state.clock_s += seconds
        if state.feedback == "current":
            if state.setpoint_na > state.saturation_na:
                cause = "the setpoint lay beyond the current range"
            elif 1e3 * state.resistance_kohm < CONTACT_OHM:
                cause = "the junction's resistance fell below 12.9 kΩ"
        elif not state.withdrawn and self.here()["hit"]:
            cause = "the tip met the surface"
        if cause:
            state.crash(cause)
            state.withdraw()
            echo["crashed"] = f"{cause}, and the tip is now withdrawn"
        return echo

    def _kept(self, acquired: Acquired) -> Result:
        self.spectra.append(acquired)
        assert isinstance(acquired.data, Spectrum)
        points, seconds = len(acquired.data["i"]), self.state.clock_s - acquired.t_start_s
        return {"spectrum": len(self.spectra), "points": points, "duration_s": seconds}


def geometry(raster: Raster) -> Result:
    """Of a square frame."""
    return {
        "center_nm": list(raster.center_nm),
        "size_nm": raster.size_nm[0],
        "pixels": raster.pixels[0],
        "angle_deg": raster.angle_deg,
        "direction": raster.direction,
        "nm_per_px": float(raster.pixel_nm[0]),
        "line_time_s": raster.line_time_s,
    }


def _sweep(
    points: int, settle_ms: float, integration_ms: float, z_offset_nm: float, backward: bool
) -> Sweep:
    return Sweep(points, settle_ms / 1e3, integration_ms / 1e3, z_offset_nm, backward)


def _check_reach(points_nm: np.ndarray, what: str) -> None:
    if not (abs(points_nm) <= np.divide(SPAN_NM, 2) + 1e-6).all():
        x, y = (span / 2 for span in SPAN_NM)
        raise InputError(f"{what} lies beyond the scanner's ±{x:g} nm in x and ±{y:g} nm in y.")
