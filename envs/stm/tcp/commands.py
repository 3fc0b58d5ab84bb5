"""The commands for the bias, the loop, the tip, the motor and the signals."""

import math
from typing import Any

from probegym.envs.stm import tools
from probegym.envs.stm.tcp import table
from probegym.envs.stm.tcp.controller import Controller
from probegym.envs.stm.tcp.table import SIGNAL_NAMES, SIGNALS, Table, chosen, flag, scaled, switch
from probegym.kernels.stm.scanning import Loop
from probegym.physics.errors import InputError
from probegym.physics.stm.scanner import SPAN_NM, Z_RANGE_NM

COMMANDS = Table()
add = COMMANDS.add
_RANGES_NA = (1e4, 1e3, 100.0, 10.0, 1.0, 0.1)
_STEEPEST_PER_NM, _LEAST_INTEGRAL_NM_S = 22.0, 0.5
"""2κ above that of any tip, so that a refusal says nothing of this one; and the slowest loop that
settles within the rows that are computed together."""


@add("Bias.Set", "f")
def _(own: Controller, bias_v: float) -> None:
    own.act(tools.SetBias(bias_v=bias_v))


add("Bias.Get", "", "f")(lambda own: own.state.bias_v)


@add("Bias.Pulse", "IffHH")
def _(own: Controller, wait: int, width_s: float, bias_v: float, hold: int, relative: int) -> None:
    waits, holds = flag("Wait", wait), switch("Hold", hold, own.pulse_holds)
    adds = switch("Relative or absolute", relative, own.pulse_adds)
    bias_v += adds * own.state.bias_v
    pulse = tools.Pulse(bias_v=bias_v, width_ms=scaled(width_s, 1e3), z_hold=holds)
    own.pulse_holds, own.pulse_adds = holds, adds
    own.act(pulse, waits)


add("Current.Get", "", "f")(lambda own: own.signals()["current"])


@add("Current.GainSet", "ii")
def _(own: Controller, gain: int, _filter: int) -> None:
    own.act(tools.SetCurrentRange(full_scale_na=chosen("The gain", gain, _RANGES_NA)))


@add("Current.GainsGet", "", "NiNi")
def _(own: Controller) -> tuple[Any, ...]:
    gains = [f"10^{10 - round(math.log10(full_scale))}" for full_scale in _RANGES_NA]
    return gains, _RANGES_NA.index(own.state.range_na), ["None"], 0


@add("ZCtrl.OnOffSet", "I")
def _(own: Controller, on: int) -> None:
    own.act(tools.Feedback(on=flag("The controller", on)))


@add("ZCtrl.SetpntSet", "f")
def _(own: Controller, current_a: float) -> None:
    own.act(tools.SetSetpoint(current_pa=scaled(abs(current_a), 1e12)))


@add("ZCtrl.ZPosSet", "f")
def _(own: Controller, z_m: float) -> None:
    if own.state.feedback is not None:
        raise InputError("The Z-controller is on. Turn it off to set Z.")
    with own.computing("hold_z"):
        result = own.microscope.hold_z(scaled(z_m, 1e9))
    own.finish(result)


@add("ZCtrl.GainSet", "fff")
def _(own: Controller, proportional_m: float, constant_s: float, integral_m_s: float) -> None:
    """The integral gain is P/T, unless T is zero or the client changed nothing but that gain."""
    given = zip((proportional_m, constant_s), _gains(own), strict=False)
    if constant_s and not all(math.isclose(*pair, rel_tol=1e-6) for pair in given):
        integral_m_s = proportional_m / constant_s
    p, k = scaled(proportional_m, 1e9), scaled(integral_m_s, 1e9)
    if p < 0 or k < _LEAST_INTEGRAL_NM_S:
        raise InputError(f"P must not be negative, nor P/T under {_LEAST_INTEGRAL_NM_S} nm/s.")
    loop = own.state.loop._replace(proportional_nm=p, integral_nm_per_s=k)
    if not _phase_margin(loop) > 0:
        raise InputError("The loop would be unstable. Lower P, or raise T.")
    own.state.loop = loop


@add("ZCtrl.GainGet", "", "fff")
def _gains(own: Controller) -> tuple[float, float, float]:
    p, k = (1e-9 * float(gain) for gain in own.state.loop[:2])
    return p, p / k, k


def _phase_margin(loop: Loop) -> float:
    """In radians, at the one frequency where the open loop's gain is 1."""
    p, k, response, delay = map(float, loop)
    excess, integral = (_STEEPEST_PER_NM * p) ** 2 - 1, _STEEPEST_PER_NM * k
    omega = math.sqrt((excess + math.hypot(excess, 2 * response * integral)) / 2) / response
    return math.pi / 2 + math.atan2(p * omega, k) - math.atan(omega * response) - omega * delay


@add("ZCtrl.Withdraw", "Ii")
def _(own: Controller, wait: int, timeout_ms: int) -> None:
    waits, own.approaching = flag("Wait", wait), False
    own.act(tools.Withdraw(), wait=False)
    own.wait_until(own.state.clock_s, timeout_ms * waits)


add("ZCtrl.OnOffGet", "", "I")(lambda own: own.state.feedback is not None)
add("ZCtrl.StatusGet", "", "H")(lambda own: 1 + (own.state.feedback is not None))
add("ZCtrl.SetpntGet", "", "f")(lambda own: 1e-9 * own.state.setpoint_na)
add("ZCtrl.ZPosGet", "", "f")(lambda own: own.signals()["z"])
add("ZCtrl.LimitsGet", "", "ff")(lambda own: (1e-9 * Z_RANGE_NM, -1e-9 * Z_RANGE_NM))


@add("FolMe.XYPosSet", "ddI")
def _(own: Controller, x_m: float, y_m: float, wait: int) -> None:
    own.move(scaled(x_m, 1e9), scaled(y_m, 1e9), flag("Wait", wait))


@add("FolMe.SpeedSet", "fI")
def _(own: Controller, speed_m_s: float, custom: int) -> None:
    if (own_speed := flag("Custom speed", custom)) or speed_m_s:
        own.speed_nm_s = tools.MoveTip(x_nm=0, y_nm=0, speed_nm_s=scaled(speed_m_s, 1e9)).speed_nm_s
    own.custom_speed = own_speed


add("FolMe.XYPosGet", "I", "dd")(lambda own, _newest: own.position_m())
add("FolMe.SpeedGet", "", "fI")(lambda own: (1e-9 * own.speed_nm_s, own.custom_speed))


@add("Piezo.DriftCompSet", "Ifff|f")
def _(own: Controller, on: int, x: float, y: float, z: float, limit: float = 10.0) -> None:
    """Each speed is added to its piezo, so Z's equals the rate at which Z rose without it."""
    compensation = tools.DriftComp(
        on=switch("Compensation", on, bool(own.drift[0])),
        vx_nm_per_min=scaled(x, 6e10),
        vy_nm_per_min=scaled(y, 6e10),
        vz_pm_per_min=scaled(-z, 6e13),
    )
    own.drift = compensation.on, x, y, z, limit
    own.act(compensation)


add("Piezo.DriftCompGet", "", "IfffIIIf")(lambda own: (*own.drift[:4], 0, 0, 0, own.drift[4]))
add("Piezo.RangeGet", "", "fff")(lambda own: tuple(1e-9 * n for n in (*SPAN_NM, 2 * Z_RANGE_NM)))


def _modulator(own: Controller, number: int, sensor: bool = False) -> Controller:
    if sensor and own.state.world.forces is None:
        raise InputError("NeedModule: this microscope has no qPlus sensor. Serve scenario P5.")
    if number != 1:
        raise InputError(f"There is only modulator 1; got {number}.")
    return own


@add("LockIn.ModOnOffSet", "iI")
def _(own: Controller, number: int, on: int) -> None:
    amplitude_mv = scaled(_modulator(own, number).state.modulation_v, 1e3)
    own.act(tools.Lockin(on=flag("The lock-in", on), amplitude_mv=amplitude_mv))


@add("LockIn.ModAmpSet", "if")
def _(own: Controller, number: int, amplitude_v: float) -> None:
    on = _modulator(own, number).state.lockin
    own.act(tools.Lockin(on=on, amplitude_mv=scaled(amplitude_v, 1e3)))


add("LockIn.ModOnOffGet", "i", "I")(lambda own, n: _modulator(own, n).state.lockin)
add("LockIn.ModAmpGet", "i", "f")(lambda own, n: _modulator(own, n).state.modulation_v)


@add("PLL.OutOnOffSet", "iI")
def _(own: Controller, number: int, on: int) -> None:
    _modulator(own, number, True).act(tools.Pll(on=flag("The output", on), amplitude_pm=None))


@add("PLL.AmpCtrlSetpntSet", "if")
def _(own: Controller, number: int, amplitude_m: float) -> None:
    on = _modulator(own, number, True).state.oscillating
    own.act(tools.Pll(on=on, amplitude_pm=scaled(amplitude_m, 1e12)))


add("PLL.OutOnOffGet", "i", "I")(lambda own, n: _modulator(own, n, True).state.oscillating)
add("PLL.FreqShiftGet", "i", "f")(lambda own, n: _modulator(own, n, True).signals()["df"])
add("PLL.AmpCtrlSetpntGet", "i", "f")(
    lambda own, n: 1e-9 * _modulator(own, n, True).state.amplitude_nm
)
add("PLL.CenterFreqGet", "i", "d")(
    lambda own, n: _modulator(own, n, True).state.sensor.frequency_hz
)


def _shaping(props: tuple[float, ...], bias_v: float) -> tools.Call:
    """A dip under the larger of its two biases; or, if the tip is not lowered, a pulse of that."""
    _, changes, first_v, lift_m, _, second_v, settling_s, *_ = props
    bias_v = max(first_v if changes else bias_v, second_v, key=abs)
    if lift_m < 0:
        return tools.Poke(depth_nm=scaled(-lift_m, 1e9), bias_v=bias_v, dwell_s=settling_s)
    return tools.Pulse(bias_v=bias_v, width_ms=max(scaled(settling_s, 1e3), 0.1))


@add("TipShaper.PropsSet", "fIffffffffI")
def _(own: Controller, *given: Any) -> None:
    changes = switch("Change bias", given[1], bool(own.shaper[1]))
    restores = switch("Restore feedback", given[-1], bool(own.shaper[-1]))
    props = (given[0], changes, *given[2:-1], restores)
    _shaping(props, own.state.bias_v)
    own.shaper = props


@add("TipShaper.Start", "Ii")
def _(own: Controller, wait: int, timeout_ms: int) -> None:
    waits = flag("Wait", wait)
    own.check_still()
    own.act(_shaping(own.shaper, own.state.bias_v), wait=False)
    if not own.shaper[-1]:
        own.act(tools.Feedback(on=False), wait=False)
    own.wait_until(own.state.clock_s, timeout_ms * waits)


add("TipShaper.PropsGet", "", "fIffffffffI")(lambda own: own.shaper)


@add("AutoApproach.OnOffSet", "H")
def _(own: Controller, on: int) -> None:
    if (starts := flag("The approach", on)) and not own.approaching:
        own.check_still()
    own.approaching = starts


add("AutoApproach.Open")(lambda own: None)
add("AutoApproach.OnOffGet", "", "H")(lambda own: own.approaching)


@add("Motor.StartMove", "IHII")
def _(own: Controller, direction: int, steps: int, group: int, wait: int) -> None:
    way: Any = chosen("The direction", direction, ("X+", "X-", "Y+", "Y-", "Z+", "Z-"))
    chosen("The group", group, range(6))
    own.check_still()
    own.act(tools.CoarseMove(direction=way, steps=steps), flag("Wait", wait))


def _stop(name: str, tool: type[tools.Call]) -> None:
    @add(name)
    def _(own: Controller) -> None:
        if own.busy == tool.name():
            raise InputError("The simulator cannot interrupt this. It runs to its end.")


_stop("FolMe.Stop", tools.MoveTip)
_stop("Motor.StopMove", tools.CoarseMove)
_stop("BiasSpectr.Stop", tools.Sts)
_stop("ZSpectr.Stop", tools.Zspec)


@add("Signals.ValsGet", "AI", "F")
def _values(own: Controller, indexes: list[int], _newest: int) -> list[float]:
    wanted, values = table.signals(indexes), own.signals()
    return [values[SIGNALS[index]] for index in wanted]


add("Signals.ValGet", "iI", "f")(lambda own, index, newest: _values(own, [index], newest)[0])
add("Signals.NamesGet", "", "N")(
    lambda own: [SIGNAL_NAMES.get(index, f"Not connected {index}") for index in range(128)]
)
add("Util.SessionPathGet", "", "s")(lambda own: own.folder.path)
