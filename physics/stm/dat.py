"""Nanonis spectroscopy files: keys and values, `[DATA]`, then a table, all parted by tabs."""

import codecs
import math
import re
from pathlib import Path

import numpy as np

from probegym.physics.errors import InputError
from probegym.physics.stm import headers
from probegym.physics.stm.data import Spectrum
from probegym.physics.stm.headers import BLANKS, ENCODING, lookup, number, written

MAX_BYTES, MAX_LINES, MAX_COLUMNS = 2**27, 2**21, 4096
_EXPERIMENTS = {"sts": "bias spectroscopy", "zspec": "Z spectroscopy", "other": "Sweep"}
_ROWS = headers.OURS + "Rows"
_ABSENT = ("", "n/a", "#n/a")


def write(spectrum: Spectrum, path: Path, t_start_s: float) -> None:
    shapes = {np.shape(column) for column in spectrum.columns.values()}
    if len(shapes) != 1 or len(next(iter(shapes))) != 1:
        raise InputError("A spectrum needs columns that are rows of numbers, all of one length.")
    table = np.column_stack(list(spectrum.columns.values())).astype(float)
    first = {
        "Experiment": spectrum.header.get("Experiment", _EXPERIMENTS[spectrum.kind]),
        "Date": spectrum.header.get("Date", headers.date(t_start_s)),
        "User": spectrum.header.get("User", ""),
        "X (m)": written(spectrum.position_nm[0], -9),
        "Y (m)": written(spectrum.position_nm[1], -9),
    }
    last = headers.own_keys(t_start_s) | {_ROWS: str(len(table))}
    if "Date" in spectrum.header:
        del last[headers.START]
    header = first | spectrum.header | first | last
    row = "\t".join(["%.16E"] * table.shape[1])
    lines = [
        *(f"{_cell(key)}\t{_cell(value)}\t" for key, value in header.items()),
        "",
        "[DATA]",
        "\t".join(map(_cell, spectrum.columns)),
        *((row % tuple(own)).replace("NAN", "NaN").replace("INF", "Inf") for own in table.tolist()),
        "",
    ]
    path.write_bytes("\r\n".join(lines).encode(ENCODING, "backslashreplace"))


def read(path: Path) -> Spectrum:
    raw = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if max(raw.count(b"\n"), raw.count(b"\r")) > MAX_LINES:
        raise InputError(f"it has more than {MAX_LINES:,} lines")
    lines = [
        (place, line.decode(ENCODING))
        for place, line in enumerate(raw.splitlines(), 1)
        if line.strip()
    ]
    marks = (i for i, (_, line) in enumerate(lines) if line.strip(BLANKS).upper() == "[DATA]")
    if (mark := next(marks, None)) is None:
        raise InputError(
            "it has no line [DATA], so it is cut short, or is not the plain text that Nanonis saves"
        )
    pairs = (line.partition("\t") for _, line in lines[:mark])
    header = headers.collected((key.strip(BLANKS), value.strip(BLANKS)) for key, _, value in pairs)
    rows = lines[mark + 2 :]
    if not rows or len(rows) < number(header.get(_ROWS, "")):
        raise InputError(f"it is cut short: it has {len(rows)} rows of data")
    names = _names(lines[mark + 1][1])
    values = (_values(line, place, len(names)) for place, line in rows)
    table = np.fromiter(values, (float, len(names))).T.copy()
    if not raw.rstrip(b" \t").endswith((b"\n", b"\r")):
        _check_last([line.split("\t")[len(names) - 1] for _, line in rows])
    x, y = (number(lookup(header, f"{axis} (m)"), 9) for axis in "XY")
    return Spectrum(dict(zip(names, table, strict=True)), (x, y), header)


def _cell(text: str) -> str:
    return re.sub(r"[\t\r\n]+", " ", text)


def _names(line: str) -> list[str]:
    cells = [cell.strip(BLANKS + '"') for cell in line.rstrip(BLANKS).split("\t")]
    if not 2 <= len(cells) <= MAX_COLUMNS:
        raise InputError(
            f"the line after [DATA] must name 2 to {MAX_COLUMNS} columns, parted by tabs; it names "
            f"{len(cells)}"
        )
    if math.isfinite(number(cells[0])):
        raise InputError("the line after [DATA] holds numbers, not the columns' names")
    headers.check_names(cells)
    names: dict[str, None] = {}
    for cell in cells:
        names[headers.unused(cell, names)] = None
    return list(names)


def _values(line: str, place: int, count: int) -> list[float]:
    cells = [cell.strip(BLANKS + '"').lower() for cell in line.replace(",", ".").split("\t")]
    if len(cells) < count or any(cells[count:]):
        raise InputError(
            f"line {place} has {len(cells)} values for {count} columns"
            + ". The file may be cut short" * (len(cells) < count)
        )
    try:
        return [math.nan if cell in _ABSENT else float(cell) for cell in cells[:count]]
    except ValueError as error:
        raise InputError(f"line {place} holds something that is no number ({error})") from None


def _check_last(column: list[str]) -> None:
    """A file without a final line end may stop inside a number, and 2.5E-10 would read as 2.5E-1.

    So that number must be written as another of its column is, or be as long as any.
    """

    def form(cell: str) -> tuple[int, str]:
        mantissa, _, exponent = cell.upper().partition("E")
        return sum(map(str.isdigit, mantissa)), exponent

    *others, last = map(form, column)
    lengths = [(digits, len(exponent)) for digits, exponent in others]
    longest = bool(lengths) and (last[0], len(last[1])) >= max(lengths)
    if last not in others and not longest and column[-1].lower() not in ("nan", "n/a"):
        raise InputError(
            f"it seems cut short in its last number, {column[-1]!r}. If that is whole, end the line"
        )
