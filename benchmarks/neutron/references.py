"""The four reference instruments, and their gradients beside finite differences of McStas."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from probegym.physics.neutron.instr_file import read_instrument
from probegym.physics.neutron.run import trace

INSTRUMENTS = {
    name: Path(__file__).with_name("instruments") / f"{name}.instr"
    for name in ("tapered_guide", "pinhole_sans", "chopper_pair", "bender")
}
_RAYS = {"tapered_guide": 6e7, "pinhole_sans": 1e8, "chopper_pair": 3e8, "bender": 4e7}
_STEP = 0.08
_SHORTER = {("bender", "length"): (0.04, 1.5e8), ("pinhole_sans", "source_radius"): (0.02, 3e8)}
"""The step and the rays for responses that bend within the usual step."""


class Pair(NamedTuple):
    """One derivative from each engine, with standard errors."""

    label: str
    ours: float
    our_error: float
    theirs: float
    their_error: float

    @property
    def resolved(self) -> bool:
        return self.their_error <= 0.02 * abs(self.theirs) != 0

    @property
    def gap(self) -> float:
        return abs(self.ours / self.theirs - 1)

    @property
    def sigmas(self) -> float:
        return abs(self.ours - self.theirs) / (np.hypot(self.our_error, self.their_error) or 1)


def design_parameters(name: str) -> list[str]:
    """All but the bender's count of channels."""
    return [p.name for p in read_instrument(INSTRUMENTS[name]).parameters if p.name != "channels"]


def mcstas_slopes(name: str, parameter: str) -> dict[str, list[list[float]]]:
    """By monitor: the central differences of intensity and widths, and their errors."""
    value, sides = read_instrument(INSTRUMENTS[name]).values()[parameter], []
    step, rays = _SHORTER.get((name, parameter), (_STEP, _RAYS[name]))
    for side in (-1, 1):
        given = {parameter: value * (1 + side * step)}
        seed = 100 + 2 * design_parameters(name).index(parameter) + (side > 0)
        result = trace(INSTRUMENTS[name], given, rays=rays, seed=seed, engine="mcstas")
        readings = {monitor: result[monitor] for monitor in result.monitors}
        sides.append(
            {
                m: np.array([[r.intensity, *r.std], [r.error, *r.std_error]])
                for m, r in readings.items()
            }
        )
    return {
        monitor: (
            np.array([high[0] - low[0], np.hypot(high[1], low[1])]) / (2 * step * value)
        ).tolist()
        for (monitor, low), high in zip(sides[0].items(), sides[1].values(), strict=True)
    }


def paired(name: str, theirs: Mapping[str, Any], rays: float, seed: int = 0) -> list[Pair]:
    """`theirs` holds `mcstas_slopes` by parameter."""
    result, pairs = trace(INSTRUMENTS[name], rays=rays, seed=seed, grad=list(theirs)), []
    for monitor, measurement in result.monitors.items():
        for parameter, slope in measurement.slopes.items():
            ours = [[intensity, *std] for intensity, _, std in slope]
            for k, row in enumerate(zip(*ours, *theirs[parameter][monitor], strict=True)):
                pairs.append(
                    Pair(f"{monitor} {('intensity', 'std x', 'std y')[k]} in {parameter}", *row)
                )
    return pairs
