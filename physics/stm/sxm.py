"""Nanonis scan files: a text header, then float32 images in the order they were acquired."""

import math
import re
from pathlib import Path

import numpy as np

from probegym.physics.errors import InputError
from probegym.physics.stm import headers
from probegym.physics.stm.data import CHANNELS, DIRECTIONS, Frame, Raster, channel_name, pass_of
from probegym.physics.stm.headers import BLANKS, ENCODING, lookup, number, written

MAX_BYTES = 2**31
MAX_HEADER_BYTES, MAX_CHANNELS = 2**22, 1024
_END = re.compile(rb"\n:SCANIT_END:\s{0,64}\x1a\x04")
_KEY = re.compile(r"^:([^\n]+):[ \t]*$", re.MULTILINE)
_TYPES = {"FLOAT MSBFIRST": ">f4", "FLOAT LSBFIRST": "<f4"}
_RECORDED = {
    "both": DIRECTIONS,
    **dict.fromkeys(("forward", "fwd"), DIRECTIONS[:1]),
    **dict.fromkeys(("backward", "bwd"), DIRECTIONS[1:]),
}
_FILLED = headers.OURS + "Not recorded"
"""Images of NaN, which are there because other readers need both directions."""


def write(frame: Frame, path: Path) -> None:
    raster, shape = frame.raster, frame.raster.pixels[::-1]
    stored = np.empty((len(frame.images), 2, *shape), ">f4")
    for both, (channel, images) in zip(stored, frame.images.items(), strict=True):
        for place, direction in zip(both, DIRECTIONS, strict=True):
            if direction in images and images[direction].shape != shape:
                raise InputError(f"The {direction} image of {channel} is not of shape {shape}.")
            _turned(place, raster, direction)[...] = images.get(direction, np.nan)
    # Readers take any line that starts with a colon for a key.
    entries = (
        f":{' '.join(key.split())}:\n{re.sub('(?m)^:', ' :', value)}\n"
        for key, value in _header(frame, path.name).items()
    )
    with path.open("wb") as file:
        file.write("".join(entries).encode(ENCODING, "backslashreplace"))
        file.write(b"\n:SCANIT_END:\n\n\n\x1a\x04")
        stored.tofile(file)


def read(path: Path) -> Frame:
    with path.open("rb") as file:
        header, start = _read_header(file.read(MAX_HEADER_BYTES))
        channels, kind = _channels(header), " ".join(_required(header, "SCANIT_TYPE").split())
        if kind.upper() not in _TYPES:
            raise InputError(f"its SCANIT_TYPE is {kind!r}, not {' or '.join(_TYPES)}")
        raster = _raster(header, max(pass_of(name) for name, _, _ in channels))
        shape = sum(len(directions) for _, _, directions in channels), *raster.pixels[::-1]
        wanted, held = 4 * math.prod(shape), path.stat().st_size - start
        file.seek(start + min(wanted, held))
        if held < wanted or file.read(64).strip():
            raise InputError(
                f"it is {'cut short' if held < wanted else 'too long'}: {shape[0]} images of "
                f"{shape[2]} by {shape[1]} pixels take {wanted:,} bytes, and it holds {held:,}. "
                "Copy it again, as a binary file"
            )
        file.seek(start)
        stored = iter(np.fromfile(file, _TYPES[kind.upper()], wanted // 4).reshape(shape))
    images: dict[str, dict[str, np.ndarray]] = {}
    units, filled = {}, header.get(_FILLED, "").split("\n")
    for name, unit, directions in channels:
        key = channel_name(name)
        if key in images:
            key = headers.unused(name.lower().replace(" ", "_"), images)
        own = {
            way: _turned(next(stored), raster, way).astype("f4", order="C") for way in directions
        }
        images[key] = {way: image for way, image in own.items() if f"{name} {way}" not in filled}
        units[key] = unit
    loop = next(iter(_table(lookup(header, "Z-CONTROLLER"))), {})
    setpoint, _, unit = loop.get("setpoint", "").partition(" ")
    began = f"{lookup(header, 'REC_DATE')} {lookup(header, 'REC_TIME')}"
    return Frame(
        raster,
        images,
        t_start_s=number(header[headers.START])
        if headers.START in header
        else headers.seconds(began),
        bias_v=number(lookup(header, "BIAS")),
        setpoint_a=number(setpoint) if unit == "A" else math.nan,
        feedback=loop.get("on", "1") == "1",
        units=units,
        header=header,
    )


def _turned(image: np.ndarray, raster: Raster, direction: str) -> np.ndarray:
    """A view that leads from the stored order to ours, and back."""
    return image[:: -1 if raster.direction == "up" else 1, :: -1 if direction == "backward" else 1]


def _header(frame: Frame, name: str) -> dict[str, str]:
    raster, (day, _, time) = frame.raster, headers.date(frame.t_start_s).partition(" ")
    names = {key: CHANNELS[key][0] if key in CHANNELS else key for key in frame.images}
    loop = next(iter(_table(lookup(frame.header, "Z-CONTROLLER"))), {})
    gains = {"P-gain": "3.0E-12 m", "I-gain": "5.0E-8 m/s", "T-const": "6.0E-5 s"}
    gains = {key: loop.get(key.lower(), value) for key, value in gains.items()}
    setting = {
        "Name": loop.get("name", "log Current"),
        "on": str(int(frame.feedback)),
        "Setpoint": f"{written(frame.setpoint_a)} A",
    }
    if math.isnan(frame.setpoint_a):
        setting["Setpoint"] = loop.get("setpoint", setting["Setpoint"])
    first = {
        "NANONIS_VERSION": "2",
        "SCANIT_TYPE": "              FLOAT            MSBFIRST",
        "REC_DATE": f" {day}",
        "REC_TIME": time,
        "REC_TEMP": lookup(frame.header, "REC_TEMP") or "NaN",
        "ACQ_TIME": f"{raster.duration_s:.1f}",
        "SCAN_PIXELS": "{} {}".format(*raster.pixels),
        "SCAN_FILE": name,
        "SCAN_TIME": " ".join([written(raster.line_time_s)] * 2),
        "SCAN_RANGE": " ".join(written(own, -9) for own in raster.size_nm),
        "SCAN_OFFSET": " ".join(written(own, -9) for own in raster.center_nm),
        "SCAN_ANGLE": written(raster.angle_deg),
        "SCAN_DIR": raster.direction,
        "BIAS": written(frame.bias_v),
        "Z-CONTROLLER": _rows([setting | gains]),
        "COMMENT": lookup(frame.header, "COMMENT"),
    }
    filled = (
        f"{names[k]} {way}" for k in names for way in DIRECTIONS if way not in frame.images[k]
    )
    last = headers.own_keys(frame.t_start_s) | {_FILLED: "\n".join(filled)}
    last["DATA_INFO"] = _rows(
        [
            {"Channel": str(index), "Name": own, "Unit": frame.unit(key), "Direction": "both"}
            | {"Calibration": "1.0E+0", "Offset": "0.0E+0"}
            for index, (key, own) in enumerate(names.items())
        ]
    )
    others = {k: v for k, v in frame.header.items() if k.upper() not in first and k not in last}
    return first | others | {key: value for key, value in last.items() if value}


def _rows(table: list[dict[str, str]]) -> str:
    rows = (table[0], *(row.values() for row in table))
    return "\n".join("\t" + "\t".join(row) for row in rows)


def _table(text: str) -> list[dict[str, str]]:
    """Its rows, by the columns' names in lower case."""
    names, *rows = (
        [cell.strip(BLANKS) for cell in line.strip(BLANKS).split("\t")] for line in text.split("\n")
    )
    return [dict(zip(map(str.lower, names), row, strict=False)) for row in rows if any(row)]


def _read_header(start: bytes) -> tuple[dict[str, str], int]:
    """With the place of the first image's first byte."""
    if b":NANONIS_VERSION:" not in start[:64]:
        raise InputError("it does not start with :NANONIS_VERSION:, so it is no Nanonis scan")
    if not (end := _END.search(start)):
        raise InputError(
            f"its header has no :SCANIT_END: within {MAX_HEADER_BYTES:,} bytes. It may be cut short"
        )
    text = start[start.index(b":") : end.start() + 1].decode(ENCODING).replace("\r\n", "\n")
    parts = _KEY.split(text)[1:]
    values = (
        own.strip("\n") if own.startswith("\n\t") else own.strip(BLANKS) for own in parts[1::2]
    )
    return headers.collected(zip(parts[::2], values, strict=True)), end.end()


def _required(header: dict[str, str], key: str) -> str:
    if not (text := lookup(header, key)):
        raise InputError(f"its header has no {key}")
    return text


def _pair(
    header: dict[str, str], key: str, power: int = 0, above: float = 0
) -> tuple[float, float]:
    text = _required(header, key)
    values = [number(own, power) for own in text.split()]
    if len(values) != 2 or not all(above < own < math.inf for own in values):
        raise InputError(f"its {key} is {text!r}, not two {'positive ' * (above == 0)}numbers")
    return values[0], values[1]


def _raster(header: dict[str, str], passes: int) -> Raster:
    """Its line time is half the time from one row to the next, which is what dates a row."""
    across, down = _pair(header, "SCAN_PIXELS")
    angle, direction = _required(header, "SCAN_ANGLE"), _required(header, "SCAN_DIR").lower()
    if across % 1 or down % 1:
        raise InputError(f"its SCAN_PIXELS, {across} and {down}, are not whole numbers")
    if across != down and lookup(header, "NANONIS_VERSION") == "1":
        raise InputError("it is of version 1 and not square, and the order of its sides is unknown")
    if not math.isfinite(number(angle)):
        raise InputError(f"its SCAN_ANGLE is {angle!r}, not a number")
    if direction not in ("up", "down"):
        raise InputError(f"its SCAN_DIR is {direction!r}, not up or down")
    return Raster(
        center_nm=_pair(header, "SCAN_OFFSET", 9, -math.inf),
        size_nm=_pair(header, "SCAN_RANGE", 9),
        pixels=(int(across), int(down)),
        angle_deg=number(angle),
        direction=direction,
        line_time_s=passes * sum(_pair(header, "SCAN_TIME")) / 2,
    )


def _channels(header: dict[str, str]) -> list[tuple[str, str, tuple[str, ...]]]:
    """The name, the unit and the directions of each."""
    rows = _table(_required(header, "DATA_INFO"))
    if not 0 < len(rows) <= MAX_CHANNELS:
        raise InputError(f"its DATA_INFO lists {len(rows)} channels, not 1 to {MAX_CHANNELS}")
    for row in rows:
        if not {"name", "unit"} <= set(row) or row.get("direction", "").lower() not in _RECORDED:
            raise InputError(
                f"the row {' '.join(row.values())!r} of its DATA_INFO lacks a name, a unit or a "
                "direction (both, forward or backward)"
            )
    headers.check_names(row["name"] for row in rows)
    return [(row["name"], row["unit"], _RECORDED[row["direction"].lower()]) for row in rows]
