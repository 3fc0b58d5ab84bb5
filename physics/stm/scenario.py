"""Scenarios, which are data files, and the hidden world that a seed draws from one."""

import functools
import math
import tomllib
from importlib import resources
from typing import Any, Literal, NamedTuple

import equinox as eqx
import numpy as np

from probegym.kernels.stm.force import Forces, Morse
from probegym.kernels.stm.manipulation import Grip
from probegym.kernels.stm.surface_state import Band
from probegym.physics.errors import unknown_name
from probegym.physics.settings import Settings

SCENARIOS = ("P1", "P2", "P3", "P3-repair", "P4", "P5")
TEMPERATURE_K = 4.36
TIP_ODDS = (0.2, 0.25, 0.25, 0.15, 0.15)
_COUNTS = ("ring_atoms", "vacancies", "bystanders")
"""Draws of whole numbers, with both ends included."""


class Material(NamedTuple):
    lattice_nm: float
    step_nm: float
    corrugation_nm: float
    work_function_ev: float
    band_weight: float


MATERIALS = {
    "Au(111)": Material(0.28837, 0.2354, 0.030, 4.0, 0.0),
    "Cu(111)": Material(0.255, 0.208, 0.025, 4.3, 0.6),
}


class Scenario(Settings):
    """One file. Its `claims` are for the judge to read."""

    name: str
    title: str
    objective: str
    material: Literal["Au(111)", "Cu(111)"]
    hours: float
    bias_v: float
    current_pa: float
    layout: Literal["corral", "positioning", "single"] | None = None
    tip: dict[str, float]
    draws: dict[str, float | tuple[float, float] | dict[Literal["log"], tuple[float, float]]]
    claims: tuple[dict[str, Any], ...]

    @property
    def budget_s(self) -> float:
        return 3600 * self.hours


@functools.cache
def scenario(name: str) -> Scenario:
    """By its name, in any letter case and with or without `stm/`."""
    known = {own.lower(): own for own in SCENARIOS}
    if (own := known.get(name.strip().lower().removeprefix("stm/"))) is None:
        raise unknown_name("scenario", name, SCENARIOS)
    text = (resources.files("probegym.physics.stm") / "scenarios" / f"{own}.toml").read_text(
        "utf-8"
    )
    return Scenario(name=own, **tomllib.loads(text))


class World(eqx.Module):
    """What is hidden in an episode: the scenario's draws, the tip's fault as a state, a severity
    and an angle, the drift in x, y and z, and the seed of the sample's areas."""

    scenario: str = eqx.field(static=True)
    values: dict[str, float]
    fault: tuple[int, float, float]
    drift_nm_s: np.ndarray
    seed: int

    @property
    def material(self) -> Material:
        return MATERIALS[scenario(self.scenario).material]

    @property
    def band(self) -> Band:
        own, usual = self.values, Band()
        sides = [
            tuple(
                own.get(f"{side}_{name}", d) for side, d in zip(("down", "up"), both, strict=True)
            )
            for name, both in (("reflection", usual.step_reflections), ("phase", usual.step_phases))
        ]
        drawn = {name: own[name] for name in vars(usual) if name in own}
        fixed = {"weight": self.material.band_weight, "temperature_k": TEMPERATURE_K}
        return Band(**fixed | drawn, step_reflections=sides[0], step_phases=sides[1])  # type: ignore[arg-type]

    @property
    def forces(self) -> Forces | None:
        """None without a qPlus sensor."""
        if "frequency_hz" not in self.values:
            return None
        bond = Morse(*(self.values[name] for name in Morse._fields))
        return Forces(bond, *(self.values[name] for name in Forces._fields[1:]))

    def grip(self, scanning: bool = False) -> Grip:
        own = Grip(*(self.values[name] for name in Grip._fields))
        return own._replace(slip=self.values["scan_slip"]) if scanning else own


def draw_world(own: Scenario, rng: np.random.Generator) -> World:
    values = {name: _drawn(name, given, rng) for name, given in own.draws.items()}
    fault = int(rng.choice(len(TIP_ODDS), p=TIP_ODDS)), rng.random(), rng.uniform(0, 2 * math.pi)
    heading = rng.uniform(0, 2 * math.pi)
    drift = np.array(
        [0.015 * math.cos(heading), 0.015 * math.sin(heading), rng.choice((-1e-3, 1e-3))]
    )
    return World(own.name, values, fault, drift * rng.normal(1, 0.25, 3), int(rng.integers(2**32)))


def _drawn(name: str, given: Any, rng: np.random.Generator) -> float:
    if isinstance(given, dict):
        return math.exp(rng.uniform(*np.log(given["log"])))
    if not isinstance(given, tuple):
        return float(given)
    if name in _COUNTS:
        return float(rng.integers(int(given[0]), int(given[1]), endpoint=True))
    return float(rng.uniform(*given))
