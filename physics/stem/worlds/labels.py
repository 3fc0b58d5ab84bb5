"""Reading the labels of a measured image: a table, or per-cell polarisation in HDF5."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from probegym.physics.errors import InputError
from probegym.physics.files import PathLike
from probegym.physics.reading import check_size, read_dataset, refusing
from probegym.physics.stem.measurement import MAX_PHASES, MORPHOLOGIES, FindingType
from probegym.physics.stem.worlds.world import Rows
from probegym.physics.stem.worlds.world_file import WORLD_SUFFIXES

MAX_TABLE_BYTES = 2**28

_COMMENT = re.compile(r"(?:^|\s)#(?!N/A|[A-Z/0]+[!?])")
"""A spreadsheet's error value is no comment."""
_UNITS = ("nm", "px")
_WORDS = {
    "type": {"": 0, **{kind.name.lower(): kind.value for kind in FindingType}},
    "morphology": {"": -1, "unknown": -1, **{name: i for i, name in enumerate(MORPHOLOGIES)}},
    "phase": {"": -1, **{str(i): i for i in range(MAX_PHASES)}},
}
_NUMBERS = ("x_nm", "y_nm", "x_px", "y_px", "p_x", "p_y", "diameter_nm")


class Labels(NamedTuple):
    """`phases` has one label a row, −1 where unknown, or is None."""

    rows: Rows
    phases: np.ndarray | None


def read_labels(path: PathLike, pixel_nm: float) -> Labels:
    """Polarisation gives four phases: (p_x < 0) + 2·(p_y < 0)."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no file of labels at {path}.")
    columns = _cells(path) if path.suffix.lower() in WORLD_SUFFIXES else _table(path)
    unit = next(unit for unit in _UNITS if {f"x_{unit}", f"y_{unit}"} <= columns.keys())
    positions_nm = np.stack([columns[f"x_{unit}"], columns[f"y_{unit}"]], axis=1)
    positions_nm = positions_nm * (pixel_nm if unit == "px" else 1)
    count, phases = len(positions_nm), columns.get("phase")
    if not count:
        raise InputError(f"{path.name} has no rows of labels.")
    if "p_x" in columns or "p_y" in columns:
        if phases is not None or not {"p_x", "p_y"} <= columns.keys():
            raise InputError(f"{path.name} must give either phase, or both p_x and p_y.")
        known = np.isfinite(columns["p_x"] + columns["p_y"])
        phases = np.where(known, (columns["p_x"] < 0) + 2 * (columns["p_y"] < 0), -1)
    types, diameters_nm, morphologies = columns.get("type", np.zeros(count)), None, None
    if "diameter_nm" in columns:
        if not (columns["diameter_nm"] > 0).all():
            raise InputError(f"{path.name}: every particle needs a diameter_nm above 0.")
        types, diameters_nm = np.full(count, FindingType.SUBSTITUTION), columns["diameter_nm"]
        morphologies = columns.get("morphology", np.full(count, -1)).astype(int)
    unknown = np.zeros(count, int), np.full(count, np.inf)
    rows = Rows(positions_nm, types.astype(np.int32), *unknown, diameters_nm, morphologies)
    return Labels(rows, None if phases is None else phases.astype(np.int8))


def _cells(path: Path) -> dict[str, np.ndarray]:
    cure = "It must hold xy_COM (pixels) and Pxy, each with two values a cell."
    with refusing(f"{path.name} holds no cells", cure), h5py.File(path) as file:
        pairs = [read_dataset(file[name]).squeeze().astype(float) for name in ("xy_COM", "Pxy")]
        (x, y), (p_x, p_y) = (pair if len(pair) == 2 else pair.T for pair in pairs)
        if not x.shape == p_x.shape == (len(x),):
            raise ValueError("their lengths differ")
    known = np.isfinite(x + y)
    return {"x_px": x[known], "y_px": y[known], "p_x": p_x[known], "p_y": p_y[known]}


def _table(path: Path) -> dict[str, np.ndarray]:
    """The header is the first line that names the positions, a comment only if no other does."""
    check_size(path, MAX_TABLE_BYTES)
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    headers = [
        (line.lstrip().startswith("#"), n) for n, line in enumerate(lines[:100], 1) if _header(line)
    ]
    if not headers:
        raise InputError(
            f"{path.name} needs a header line with x_nm and y_nm, or x_px and y_px, in UTF-8."
        )
    start = min(headers)[1]
    header, separator = _header(lines[start - 1]), _separator(lines[start - 1])
    unread = [name for name in header if name and name not in _NUMBERS]
    if unread and not {*header} & {*_WORDS, *_NUMBERS[4:]}:
        raise InputError(
            f"{path.name} has no column of labels; is it {unread[0]!r:.40}? Name it one of "
            f"{', '.join([*_WORDS, *_NUMBERS[4:]])}, or remove it."
        )
    wanted = {name: header.index(name) for name in header if name in (*_NUMBERS, *_WORDS)}
    if twice := [name for name in wanted if header.count(name) > 1]:
        raise InputError(f"{path.name} has two columns named {twice[0]}. Remove one.")
    columns: dict[str, list[float]] = {name: [] for name in wanted}
    for number, line in enumerate(lines[start:], start + 1):
        fields = _fields(_COMMENT.split(line)[0], separator)
        if not any(fields):
            continue
        if any(fields[len(header) :]):
            raise InputError(f"{path.name}, line {number}: more values than the header names.")
        fields += [""] * len(header)
        for name, index in wanted.items():
            try:
                columns[name].append(_value(name, fields[index]))
            except (KeyError, ValueError):
                choices = ", ".join(filter(None, _WORDS.get(name, ["a number"])))
                raise InputError(
                    f"{path.name}, line {number}: {name} is {fields[index]!r:.40}. Give {choices}."
                ) from None
    return {name: np.array(values, float) for name, values in columns.items()}


def _header(line: str) -> list[str]:
    """The names in a line, if the positions are among them."""
    names = [_word(name) for name in _fields(line.lstrip("# "), _separator(line))]
    return names if any({f"x_{unit}", f"y_{unit}"} <= {*names} for unit in _UNITS) else []


def _separator(line: str) -> str:
    return next((mark for mark in "\t;,|" if mark in line), " ")


def _fields(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line
    row = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
    return [field.strip() for field in row]


def _word(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")


def _value(name: str, text: str) -> float:
    if name not in _WORDS:
        # A comma is a decimal one, except where it could as well group thousands of pixels.
        if name.endswith("_px") and re.fullmatch(r"\d{1,2},\d{3}", text):
            raise ValueError(text)
        value = float(text.replace(",", ".").replace("−", "-") or "nan")
        if name[0] in "xy" and not np.isfinite(value):
            raise ValueError(text)
        return value
    if re.fullmatch(r"-?\d+([.,]0*)?", text):
        code = int(re.split("[.,]", text)[0])
        return {value: value for value in _WORDS[name].values()}[code]
    return _WORDS[name][_word(text)]
