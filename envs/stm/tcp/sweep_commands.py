"""The commands of the two spectroscopy modules."""

from typing import Any

import numpy as np

from probegym.envs.stm import tools
from probegym.envs.stm.tcp.controller import Controller
from probegym.envs.stm.tcp.folder import base_name
from probegym.envs.stm.tcp.sweeps import Sweeps
from probegym.envs.stm.tcp.table import SIGNAL_NAMES, Handler, Table, call, flag, scaled, switch
from probegym.physics.errors import InputError

COMMANDS = Table()
_FIXED = ("Sweep Start", "Sweep End")
_FROM_HEADER = ("Z (m)", "Z offset (m)", "Settling time (s)", "Integration time (s)")
_PARAMETERS = ("X (m)", "Y (m)", *_FROM_HEADER)


def _add(name: str, arguments: str, results: str, run: Handler) -> None:
    """A command that needs only its module's settings."""
    module = name.partition(".")[0]
    COMMANDS.add(name, arguments, results)(lambda own, *given: run(own.sweeps[module], *given))


def _start(module: str) -> Handler:
    def start(own: Controller, wants_data: int, name: str) -> tuple[Any, ...]:
        sweeps, start_s, wanted = (
            own.sweeps[module],
            own.state.clock_s,
            flag("Get data", wants_data),
        )
        own.check_still()
        sweeps.name = base_name(name) or sweeps.name
        with own.computing(sweeps.tool.name()):
            mean, whole = sweeps.measure(own.microscope)
        if sweeps.autosave:
            own.folder.save(whole, sweeps.name, start_s)
        own.wait_until(own.state.clock_s)
        if not wanted:
            return (), np.zeros((0, 0)), ()
        table, place = np.array(list(mean.columns.values())), np.divide(mean.position_nm, 1e9)
        settings = (float(mean.header[key]) for key in _FROM_HEADER)
        return list(mean.columns), table, [*table[0, [0, -1]], *place, *settings]

    return start


def _set_channels(own: Sweeps, channels: list[int]) -> None:
    if not channels or not set(channels) <= set(own.offered):
        offered = ", ".join(f"{signal} {SIGNAL_NAMES[signal]}" for signal in own.offered)
        raise InputError(f"This sweep records one or more of the signals {offered}.")
    own.channels = list(dict.fromkeys(channels))


def _names(own: Sweeps) -> list[str]:
    return [SIGNAL_NAMES[signal] for signal in own.channels]


def _set_props(
    own: Sweeps, backward: int, points: int, count: int, autosave: int, save_all: int, **more: float
) -> None:
    """Zero leaves a number as it is."""
    settings = (
        call(tools.Zspec, sweeps=count or own.count).sweeps,
        switch("Autosave", autosave, own.autosave),
        switch("Save all", save_all, own.save_all),
    )
    both_ways = switch("Backward", backward, own.tool.backward)
    own.change(backward=both_ways, points=points or own.tool.points, **more)
    own.count, own.autosave, own.save_all = settings


def _set_bias_props(own: Sweeps, *given: Any) -> None:
    save_all, count, backward, points, offset_m, autosave, _dialog = given
    _set_props(own, backward, points, count, autosave, save_all, z_offset_nm=scaled(offset_m, 1e9))


def _bias_props(own: Sweeps) -> tuple[Any, ...]:
    tool = own.tool
    return own.save_all, own.count, tool.backward, tool.points, _names(own), _PARAMETERS, _FIXED


def _set_z_props(own: Sweeps, *given: int) -> None:
    backward, points, count, autosave, _dialog, save_all = given
    _set_props(own, backward, points, count, autosave, save_all)


def _z_props(own: Sweeps) -> tuple[Any, ...]:
    return own.tool.backward, own.tool.points, _PARAMETERS, _FIXED, own.count, own.save_all


def _set_timing(own: Sweeps, *times: float, **more: float) -> None:
    """Only settling and integration count. The others are within a sweep's fixed 0.4 s."""
    own.change(settle_ms=scaled(times[3], 1e3), integration_ms=scaled(times[4], 1e3), **more)
    own.timing = (*times[:3], *times[5:])


def _timing(own: Sweeps) -> tuple[float, ...]:
    return *own.timing[:3], own.tool.settle_ms / 1e3, own.tool.integration_ms / 1e3, *own.timing[3:]


def _set_bias_timing(own: Sweeps, averaging_s: float, offset_m: float, *others: float) -> None:
    _set_timing(own, averaging_s, *others, z_offset_nm=scaled(offset_m, 1e9))


def _bias_timing(own: Sweeps) -> tuple[float, ...]:
    averaging_s, *others = _timing(own)
    return averaging_s, own.tool.z_offset_nm / 1e9, *others


def _set_range(own: Sweeps, offset_m: float, sweep_m: float) -> None:
    own.change(z_offset_nm=scaled(offset_m, 1e9), sweep_nm=scaled(sweep_m, 1e9))


def _shared(module: str) -> None:
    COMMANDS.add(f"{module}.Start", "Is", "NMF")(_start(module))
    COMMANDS.add(f"{module}.StatusGet", "", "I")(
        lambda own: own.busy == own.sweeps[module].tool.name()
    )
    _add(f"{module}.Open", "", "", lambda own: None)
    _add(f"{module}.ChsSet", "A", "", _set_channels)
    _add(f"{module}.ChsGet", "", "AN", lambda own: (own.channels, _names(own)))


_shared("BiasSpectr")
_add("BiasSpectr.PropsSet", "HiHifHH", "", _set_bias_props)
_add("BiasSpectr.PropsGet", "", "HiHiNNN", _bias_props)
_add("BiasSpectr.LimitsSet", "ff", "", lambda own, a, b: own.change(v_start=a, v_end=b))
_add("BiasSpectr.LimitsGet", "", "ff", lambda own: (own.tool.v_start, own.tool.v_end))
_add("BiasSpectr.TimingSet", 8 * "f", "", _set_bias_timing)
_add("BiasSpectr.TimingGet", "", 8 * "f", _bias_timing)
_shared("ZSpectr")
_add("ZSpectr.PropsSet", "HiHHHH", "", _set_z_props)
_add("ZSpectr.PropsGet", "", "HiNNHH", _z_props)
_add("ZSpectr.RangeSet", "ff", "", _set_range)
_add(
    "ZSpectr.RangeGet", "", "ff", lambda own: (own.tool.z_offset_nm / 1e9, own.tool.sweep_nm / 1e9)
)
_add("ZSpectr.TimingSet", 7 * "f", "", _set_timing)
_add("ZSpectr.TimingGet", "", 7 * "f", _timing)
