"""Getting a microscope ready and finding things on it: from measurements, or from the truth."""

import math
from typing import Any

import numpy as np

from probegym.analysts.stm import images
from probegym.analysts.stm.atoms import find_atoms
from probegym.analysts.stm.corral import Ring, find_ring
from probegym.analysts.stm.dispersion import step_pixels
from probegym.analysts.stm.drift import measure_drift
from probegym.analysts.stm.tip_state import diagnose
from probegym.envs.hosted import Tools
from probegym.envs.stm.experiment import Experiment
from probegym.kernels.stm.tip import faults
from probegym.oracle.stm.truth import corral_circle
from probegym.physics.errors import InputError
from probegym.physics.stm.data import COLUMNS, Frame, Raster, Spectrum
from probegym.physics.stm.shapes import heading

_POKES, _POKE_NM, _ASIDE_NM = 24, 0.4, 65.0
_SURVEY_NM, _CREEP_S = 104.0, 400.0


class Pilot:
    """It uses the public tools alone. `cited` holds the name of each frame and spectrum it got."""

    def __init__(self, stm: Any) -> None:
        self.stm, self.info = stm, stm.info()
        self.comp_nm_s, self.jumped = np.zeros(3), False
        self.cited: dict[int, str] = {}
        self._kept: list[Frame | Spectrum] = []

    def cite(self, *data: Frame | Spectrum) -> list[str]:
        return [self.cited[id(own)] for own in data]

    def frame(
        self,
        centre_nm: Any,
        size_nm: float,
        pixels: int,
        line_s: float,
        direction: str = "down",
        tries: int = 3,
    ) -> Frame:
        """Its Z, with the feedback's lag taken out of its coordinates. It is taken again, twice at
        most, if the tip changed, and `jumped` then says so."""
        raster = Raster(
            tuple(centre_nm), (size_nm, size_nm), (pixels, pixels), 0, direction, line_s
        )
        x, y = map(float, centre_nm)
        how = {"size_nm": size_nm, "pixels": pixels, "line_time_s": line_s, "direction": direction}
        for _ in range(tries):
            name = self.stm.scan(center_x_nm=x, center_y_nm=y, **how)["cite"]
            replies = {
                way: self.stm.frame_values(frame=name, direction=way, max_size=256)
                for way in ("forward", "backward")
            }
            z = {way: 1e-12 * reply["values"] for way, reply in replies.items()}
            if not images.row_jumps(1e9 * z["forward"]).any():
                break
            self.jumped = True
        frame = Frame(raster, {"z": z}, replies["forward"]["t_start_s"])
        return self._keep(images.unlagged(frame, self.info["feedback_lag_s"]), name)  # type: ignore[no-any-return]

    def sweep(self, tool: str, at_nm: Any, **how: Any) -> Spectrum:
        self.move(at_nm)
        name = self.stm.call(tool, settle_ms=1, **how)["cite"]
        reply = self.stm.get_spectrum(spectrum=name)
        columns = {column: reply[short] for short, column in COLUMNS.items() if short in reply}
        return self._keep(Spectrum(columns, tuple(reply["position_nm"])), name)  # type: ignore[no-any-return]

    def move(self, to_nm: Any, speed_nm_s: float = 293.0) -> dict[str, Any]:
        return dict(
            self.stm.move_tip(x_nm=float(to_nm[0]), y_nm=float(to_nm[1]), speed_nm_s=speed_nm_s)
        )

    def tunnel(self, bias_v: float, current_pa: float) -> None:
        """In the order that keeps the resistance high meanwhile."""
        calls = [("set_bias", {"bias_v": bias_v}), ("set_setpoint", {"current_pa": current_pa})]
        for name, arguments in calls[:: 1 if current_pa > self.stm.status()["setpoint_pa"] else -1]:
            self.stm.call(name, **arguments)

    def condition(self) -> None:
        """Gentle pokes, well aside. Each cleans and calms, and enough of them leave one sharp
        apex."""
        home = np.array(self.stm.status()["tip_nm"])
        away = home / np.hypot(*home) if home.any() else np.array([1.0, 0.0])
        self.move(home + _ASIDE_NM * away)
        self._poke()
        self.move(home)

    def sound(self, frame: Frame, ring: Ring | None = None) -> bool:
        """Whether the tip that took a frame is good."""
        try:
            avoid = None if ring is None else (ring.centre_nm, ring.radius_nm + 3)
            state = diagnose(frame, avoid=avoid).state
        except InputError:
            return True
        self.stm.report_tip_state(tip_state=state)
        return state == "good"

    def recheck(self, centre_nm: np.ndarray, ring: Ring | None = None) -> bool:
        """Whether the tip had to be conditioned again."""
        if spoiled := not self.sound(self.frame(centre_nm, 64, 160, 0.2), ring):
            self.condition()
        self.jumped = False
        return spoiled

    def survey(self) -> Frame:
        """Of the layout's surroundings, with a tip that was made good."""
        for _ in range(3):
            self.condition()
            if self.sound(frame := self.frame((0, 0), _SURVEY_NM, 256, 0.25)):
                break
        return frame

    def ring(self) -> Ring:
        return find_ring(self.survey())

    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        """The adatoms near the origin, and points on steps and on the survey's rim."""
        frame = self.survey()
        found = find_atoms(frame, 0.8)
        rim = images.places(frame)
        rim = np.vstack([rim[0], rim[-1], rim[:, 0], rim[:, -1]])
        sizes = np.stack([found.heights_nm, found.widths_nm], 1)
        wide = (abs(np.log(sizes / np.median(sizes, 0))) > 0.35).any(1)
        return found.positions_nm[~wide], np.vstack(
            [step_pixels(frame)[0], rim, found.positions_nm[wide]]
        )

    def steady(self, centre_nm: np.ndarray, size_nm: float, rounds: int = 2) -> np.ndarray:
        """Let the creep fade and cancel the drift, on the features of a place. Returns where that
        place now is. The first round takes it from the survey."""
        centre_nm = np.array(centre_nm)
        for number in range(rounds):
            first = self.frame(centre_nm, size_nm, 128, 0.12)
            self.stm.wait(seconds=100 if number else 15)
            second = self.frame(centre_nm, size_nm, 128, 0.12)
            drift = measure_drift(first, second)
            centre_nm += drift.shift_nm + drift.velocity_nm_s * 15
            self.compensate(*drift.velocity_nm_s, 0)
            if not number:
                self.stm.wait(seconds=_CREEP_S)
        return centre_nm

    def follow(self, shift_nm: np.ndarray, seconds: float) -> None:
        """Cancel most of what drift is left, unless a change of the tip may have made the shift."""
        if not self.jumped and np.hypot(*shift_nm) < 0.002 * seconds:
            self.compensate(*0.7 * shift_nm / seconds, 0)

    def level(self, at_nm: np.ndarray) -> None:
        """Cancel the drift of Z, at a flat place."""
        self.move(at_nm)
        before = self.stm.status()["z_nm"]
        self.stm.wait(seconds=30)
        self.compensate(0, 0, (before - self.stm.status()["z_nm"]) / 30)

    def compensate(self, *more_nm_s: float) -> None:
        self.comp_nm_s += more_nm_s
        x, y, z = (60 * self.comp_nm_s).tolist()
        self.stm.drift_comp(on=True, vx_nm_per_min=x, vy_nm_per_min=y, vz_pm_per_min=1e3 * z)

    def _poke(self) -> None:
        for _ in range(_POKES):
            self.stm.poke(depth_nm=_POKE_NM, bias_v=0.02, dwell_s=0.1)

    def _keep(self, data: Any, name: str) -> Any:
        self._kept.append(data)
        self.cited[id(data)] = name
        return data


class PrivilegedPilot(Pilot):
    """It reads the tip, the drift and the layout's place from the truth, and no reported value."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(Tools(experiment))
        self._state = experiment.state

    def sound(self, frame: Frame | None = None, ring: Ring | None = None) -> bool:
        tip = self._state.tip
        return bool(not np.any(faults(tip)) and tip.radius_nm < 0.7 and tip.change_rate < 1e-4)

    def recheck(self, centre_nm: np.ndarray, ring: Ring | None = None) -> bool:
        if spoiled := not self.sound():
            self.condition()
        self.jumped = False
        return spoiled

    def ring(self) -> Ring:
        self.condition()
        centre, radius = corral_circle(self._state.area)
        return Ring(self._seen(centre), math.ceil(radius), 1.0)

    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        """All atoms, and a fence that leaves only the layout's."""
        self.condition()
        area = self._state.area
        assert area.spot_nm is not None
        fence = area.spot_nm + 13 * heading(np.linspace(0, 2 * np.pi, 64))
        near = area.present & (np.hypot(*(area.atoms_nm - area.spot_nm).T) < 13)
        return self._seen(area.atoms_nm[near]), self._seen(fence)

    def steady(self, centre_nm: np.ndarray, size_nm: float, rounds: int = 2) -> np.ndarray:
        state = self._state
        place = centre_nm - self._seen(np.zeros(2))
        self.move(centre_nm)
        for seconds in (_CREEP_S, 0):
            now, soon = state.scanner.offset_nm(state.clock_s + np.array([0, 200]))
            self.compensate(*(now - soon)[:2] / 200, 0)
            self.stm.wait(seconds=seconds)
        return self._seen(place)

    def _poke(self) -> None:
        for _ in range(8 * _POKES):
            if not self.sound() or self._state.tip.loaded:
                self.stm.poke(depth_nm=_POKE_NM, bias_v=0.02, dwell_s=0.1)

    def _seen(self, sample_nm: np.ndarray) -> np.ndarray:
        return np.asarray(sample_nm - self._state.apex_nm + self._state.scanner.position_nm)
