"""The microscope's whole state, most of which is hidden from whoever works it."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from scipy import special

from probegym.kernels.stm import tip as tips
from probegym.kernels.stm.force import Sensor
from probegym.kernels.stm.junction import Junction
from probegym.kernels.stm.scanning import Loop
from probegym.kernels.stm.surface_state import ROOT_2M
from probegym.kernels.stm.tip import Tip
from probegym.physics.chunks import arrays
from probegym.physics.seeds import host_stream
from probegym.physics.stm.area import Area, draw_area
from probegym.physics.stm.data import Frame, Spectrum
from probegym.physics.stm.scanner import Z_RANGE_NM, Scanner
from probegym.physics.stm.scenario import World, scenario


@dataclass(frozen=True)
class Acquired:
    """A frame or a spectrum, with what only a judge may know of it.

    `offsets_nm` lead from scan coordinates to the sample's, through drift and the imaging apex, for
    each row from the top or for the one place. `void` says why it is no evidence, if it is none.
    `facts` are a spectrum's distances.
    """

    data: Frame | Spectrum
    area: Area
    t_start_s: float
    offsets_nm: np.ndarray
    void: str = ""
    facts: dict[str, float] | None = None

    def on_sample(self, point_nm: Any) -> np.ndarray:
        """Where a point of its scan coordinates lay."""
        if isinstance(self.data, Spectrum):
            return np.asarray(point_nm + self.offsets_nm[0])
        row = np.clip(
            np.round(self.data.raster.to_pixels(point_nm)[1]), 0, len(self.offsets_nm) - 1
        )
        return np.asarray(point_nm + self.offsets_nm[int(row)])


class State:
    """`feedback` is what the loop holds: "current", "df", or None while it holds `held_z_nm`.

    `coarse_steps` separate a withdrawn tip from the piezo's reach.
    """

    def __init__(self, world: World, noise_seed: int) -> None:
        self.world, self.scenario, self.band = world, scenario(world.scenario), world.band
        self.area, self.areas = draw_area(world), 1
        self.first_area, self.scanner = self.area, Scanner(world.drift_nm_s)
        self.tip: Tip = jax.device_get(_first_tip(self.scenario.tip, *world.fault))
        self.clock_s, self.events = 0.0, list[dict[str, Any]]()
        self.bias_v, self.setpoint_na = self.scenario.bias_v, self.scenario.current_pa / 1e3
        self.range_na, self.held_z_nm, self.loop = 10.0, 0.0, Loop()
        self.feedback: str | None = "current"
        self.withdrawn, self.coarse_steps, self.free_current_na = False, 0, 0.0
        self.oscillating, self.amplitude_nm = False, 0.05
        self.shift_zero_hz, self.shift_setpoint_hz = 0.0, 0.0
        self.lockin, self.modulation_v = False, 0.01
        self._noise_seed, self._draws = noise_seed, Counter[str]()

    def stream(self, process: str) -> np.random.Generator:
        """The next of a process's own streams, so that no process disturbs another."""
        self._draws[process] += 1
        return host_stream(self._noise_seed, process, self._draws[process])

    def log(self, kind: str, time_s: float | None = None, **facts: Any) -> None:
        self.events.append(
            {"kind": kind, "t_s": self.clock_s if time_s is None else time_s} | facts
        )

    @property
    def junction(self) -> Junction:
        return Junction(self.tip, self.world.material.work_function_ev)

    @property
    def kappa(self) -> float:
        return ROOT_2M * math.sqrt((self.tip.work_function_ev + self.junction[1]) / 2)

    @property
    def sensor(self) -> Sensor:
        own = self.world.values
        return Sensor(own["frequency_hz"], own["stiffness_n_per_m"], self.amplitude_nm)

    @property
    def swing_nm(self) -> float:
        """How much wider the mean gap is for the same current: ln I₀(2κA)/2κ."""
        x = 2 * self.kappa * self.amplitude_nm * self.oscillating
        return float(x + math.log(special.i0e(x))) / (2 * self.kappa)

    @property
    def current_na(self) -> float:
        """The setpoint; or unless the loop holds that, what flowed as the move or scan began."""
        return self.setpoint_na if self.feedback == "current" else self.free_current_na

    @property
    def saturation_na(self) -> float:
        """The most that the amplifier reads, a little over its range."""
        return 1.0004 * self.range_na

    @property
    def apexes(self) -> np.ndarray:
        """The tip's, as far as they are in use."""
        return np.asarray(self.tip.apexes[self.tip.apexes[:, 3] > 0])

    @property
    def resistance_kohm(self) -> float:
        return 1e6 * abs(self.bias_v) / self.current_na if self.current_na else math.inf

    @property
    def change_rate(self) -> float:
        """Of the tip, per second of scanning or dragging."""
        stress = 1 + self.current_na + (self.bias_v / 2) ** 2
        return 0.0 if self.withdrawn else float(self.tip.change_rate) * stress

    @property
    def apex_nm(self) -> np.ndarray:
        """Where on the sample the imaging apex is."""
        offset = self.scanner.offset_nm(self.clock_s)[:2]
        return np.asarray(self.scanner.position_nm + offset + self.tip.apexes[0, :2])

    def reshape(self, how: Callable[..., Tip], luck: np.ndarray, *arguments: Any) -> None:
        self.tip = jax.device_get(_reshaped(how, self.tip, *arrays((*arguments, luck))))

    def change_tip(self, time_s: float, cause: str = "chance") -> None:
        self.reshape(tips.changed, self.stream("tip_change").random(tips.LUCK))
        self.log("tip_change", time_s, cause=cause)

    def crash(self, cause: str) -> None:
        """It spoils the tip and scars the sample."""
        rng, at = self.stream("crash"), self.apex_nm
        self.reshape(tips.crashed, rng.random(tips.LUCK))
        self.area.add_bump(at, -rng.uniform(0.3, 1), width := rng.uniform(2, 5))
        self.log("crash", cause=cause, lost=self.area.clear(at, 2 * width))

    def withdraw(self) -> None:
        self.feedback, self.withdrawn, self.held_z_nm = None, True, Z_RANGE_NM

    def new_area(self) -> None:
        self.area, self.areas = draw_area(self.world, self.areas), self.areas + 1
        self.log("new_area")


@jax.jit
def _first_tip(good: dict[str, float], state: Any, severity: Any, angle: Any) -> Tip:
    return tips.spoiled(tips.sharp_tip(**good), state, severity, angle)


@jax.jit(static_argnums=0)
def _reshaped(how: Callable[..., Tip], tip: Tip, *arguments: Any) -> Tip:
    return how(tip, *arguments)
