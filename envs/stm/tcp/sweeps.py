"""The two spectroscopy modules: their settings, and a measurement of one or more sweeps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from probegym.envs.stm import tools
from probegym.envs.stm.tcp.table import SIGNAL_NAMES, call
from probegym.physics.stm.data import Spectrum, backward_name
from probegym.physics.stm.microscope import Microscope


@dataclass
class Sweeps:
    """`tool` is one sweep, and `offered` are the signals that it records. `timing` holds the
    times that a client set and the instrument does not use."""

    tool: tools.Sts | tools.Zspec
    name: str
    offered: tuple[int, ...]
    channels: list[int]
    count: int = 1
    save_all: bool = False
    autosave: bool = True
    timing: tuple[float, ...] = (0.05, 0.05, 1e6, 0.1, 0.2)

    def change(self, **values: Any) -> None:
        self.tool = type(self.tool)(**self.tool.action() | values)

    def measure(self, microscope: Microscope) -> tuple[Spectrum, Spectrum]:
        """The mean of the sweeps; and what is saved, which with `save_all` has each of them too."""
        each = []
        for _ in range(self.count):
            getattr(microscope, self.tool.name())(**self.tool.action())
            spectrum = microscope.spectra.pop().data
            assert isinstance(spectrum, Spectrum)
            each.append(spectrum)
        first, names = each[0], [SIGNAL_NAMES[signal] for signal in self.channels]
        swept = next(iter(first.columns))
        names = [name for name in (*names, *map(backward_name, names)) if name in first.columns]
        mean = {swept: first.columns[swept]}
        mean |= {name: np.mean([own.columns[name] for own in each], 0) for name in names}
        singles = {
            name.replace(" (", f" [{turn:05}] ("): own.columns[name]
            for turn, own in enumerate(each if self.save_all and self.count > 1 else (), 1)
            for name in names
        }
        return (
            Spectrum(mean, first.position_nm, first.header),
            Spectrum(mean | singles, first.position_nm, first.header),
        )


def bias_sweeps() -> Sweeps:
    return Sweeps(call(tools.Sts, v_start=-0.5, v_end=0.5), "Bias Spectroscopy", (0, 20), [0, 20])


def height_sweeps() -> Sweeps:
    return Sweeps(call(tools.Zspec), "Z-Spectroscopy", (0, 14, 16, 17), [0, 17, 16, 14])
