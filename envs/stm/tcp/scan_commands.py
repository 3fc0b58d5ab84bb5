"""The commands of the scan module."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from probegym.envs.stm.tcp import table
from probegym.envs.stm.tcp.controller import Controller
from probegym.envs.stm.tcp.folder import base_name
from probegym.envs.stm.tcp.table import SIGNAL_NAMES, Table, chosen, flag, scaled, switch
from probegym.physics.errors import InputError

COMMANDS = Table()
add = COMMANDS.add
_AUTOSAVE = ("all", "next", "off")
_ACTIONS = ("start", "stop", "pause", "resume", "pause", "resume", "centre")


@add("Scan.FrameSet", "fffff")
def _(own: Controller, *given: float) -> None:
    x, y, width, height = (scaled(length, 1e9) for length in given[:4])
    raster, angle = own.frames.raster, math.remainder(given[4], 360)
    if own.frames.keeps_speed:
        raster = replace(raster, line_time_s=scaled(raster.line_time_s, width / raster.size_nm[0]))
    own.frames.configure(
        replace(raster, center_nm=(x, y), size_nm=(width, height), angle_deg=angle)
    )


@add("Scan.FrameGet", "", "fffff")
def _(own: Controller) -> tuple[float, ...]:
    raster = own.frames.raster
    return *(1e-9 * length for length in (*raster.center_nm, *raster.size_nm)), raster.angle_deg


@add("Scan.BufferSet", "Aii")
def _(own: Controller, channels: list[int], pixels: int, lines: int) -> None:
    """Pixels go to the nearest multiple of 16. No channels and no pixels leave those as they are,
    and no lines keeps the ratio."""
    raster, channels = own.frames.raster, list(dict.fromkeys(table.signals(channels)))
    pixels = (pixels + 8) // 16 * 16 if pixels else raster.pixels[0]
    lines = lines or round(pixels * raster.pixels[1] / raster.pixels[0])
    own.frames.configure(replace(raster, pixels=(pixels, lines)))
    own.frames.channels = channels or own.frames.channels


add("Scan.BufferGet", "", "Aii")(lambda own: (own.frames.channels, *own.frames.raster.pixels))


@add("Scan.SpeedSet", "ffffHf")
def _(own: Controller, *given: Any) -> None:
    """Of the forward speed and time, the one that is new counts; if both are, the one kept."""
    speed_m_s, _, time_s, _, keep, ratio = given
    raster, keeps_speed = own.frames.raster, switch("Keep constant", keep, own.frames.keeps_speed)
    if ratio not in (0, 1):
        raise InputError(f"The tip scans as fast back as forth: the ratio is 1, not {ratio:g}.")
    times = [speed_m_s and scaled(raster.size_nm[0], 1e-9 / speed_m_s), time_s]
    new = [t for t in times if t and not math.isclose(t, raster.line_time_s, rel_tol=1e-6)]
    if new:
        own.frames.configure(replace(raster, line_time_s=new[0 if keeps_speed else -1]))
    own.frames.keeps_speed = keeps_speed


@add("Scan.SpeedGet", "", "ffffHf")
def _(own: Controller) -> tuple[Any, ...]:
    time_s = own.frames.raster.line_time_s
    speed_m_s = 1e-9 * own.frames.raster.size_nm[0] / time_s
    return speed_m_s, speed_m_s, time_s, time_s, not own.frames.keeps_speed, 1


@add("Scan.PropsSet", "IIIss|N|I")
def _(
    own: Controller, continuous: int, bouncy: int, autosave: int, name: str, comment: str, *_: Any
) -> None:
    frames = own.frames
    frames.continuous, frames.bouncy, frames.autosave, frames.name, frames.comment = (
        switch("Continuous", continuous, frames.continuous),
        switch("Bouncy", bouncy, frames.bouncy),
        chosen("Autosave", autosave, (frames.autosave, *_AUTOSAVE)),
        base_name(name) or frames.name,
        comment or frames.comment,
    )


@add("Scan.PropsGet", "", "IIIssNAiiI")
def _(own: Controller) -> tuple[Any, ...]:
    frames, no_modules, no_pasting = own.frames, ((), (), 0, 0), 3
    settings = frames.continuous, frames.bouncy, _AUTOSAVE.index(frames.autosave)
    return *settings, frames.name, frames.comment, *no_modules, no_pasting


@add("Scan.Action", "HI")
def _(own: Controller, action: int, up: int) -> None:
    frames, doing = own.frames, chosen("The action", action, _ACTIONS)
    if own.approaching and doing in ("start", "resume"):
        own.check_still()
    if doing == "start":
        frames.start("up" if flag("The direction", up) else "down")
    elif doing == "stop":
        frames.stop()
    elif doing == "centre":
        own.move(*frames.raster.center_nm, wait=True)
    elif frames.status != "over":
        frames.status = "paused" if doing == "pause" else "running"


add("Scan.StatusGet", "", "I")(lambda own: own.frames.status == "running")
add("Scan.XYPosGet", "I", "ff")(lambda own, _newest: own.position_m())


@add("Scan.WaitEndOfScan", "i", "Is")
def _(own: Controller, timeout_ms: int) -> tuple[bool, str]:
    """If the scan is already over it returns at once, since a fast one may outrun its client."""
    frames, ended = own.frames, own.frames.ended
    in_time = own.wait_for(
        lambda: frames.status == "over" or frames.ended > ended, lambda: frames.end_s, timeout_ms
    )
    return not in_time, frames.path * in_time


@add("Scan.FrameDataGrab", "II", "sMI")
def _(own: Controller, signal: int, forward: int) -> tuple[Any, ...]:
    frames = own.frames
    if signal not in frames.channels:
        raise InputError(f"Signal {signal} is not recorded. Add it with Scan.BufferSet.")
    image = frames.image(signal, "forward" if flag("The direction", forward) else "backward")
    return SIGNAL_NAMES[signal], np.nan_to_num(image), frames.raster.direction == "up"


@add("Scan.Save", "Ii", "I")
def _(own: Controller, _wait: int, _timeout_ms: int) -> bool:
    own.frames.save()
    return False
