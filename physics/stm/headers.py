"""What the two Nanonis formats share: encoding, numbers, dates, repeated names and our version."""

import math
from collections.abc import Container, Iterable
from datetime import datetime, timedelta
from decimal import Decimal

from probegym.physics.errors import InputError

ENCODING = "latin-1"
"""It takes any byte, so text of another code page is kept: `text.encode("latin-1")` returns it."""
BLANKS = " \t\r\n"
EPOCH = datetime(2000, 1, 1)
"""The date of second 0 on the virtual clock."""
MAX_NAME = 256
OURS = "probegym>"
START = OURS + "Start time (s)"
_VERSION_KEY, _VERSION = OURS + "Format version", "1"
_DATE = "%d.%m.%Y %H:%M:%S"


def own_keys(t_start_s: float) -> dict[str, str]:
    return {_VERSION_KEY: _VERSION, START: written(t_start_s)}


def collected(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A header. A key that comes again with another value is kept as `key #2`, and so on."""
    values: dict[str, dict[str, None]] = {}
    for key, value in pairs:
        values.setdefault(key, {})[value] = None
    header = {
        key if turn == 1 else f"{key} #{turn}": value
        for key, own in values.items()
        for turn, value in enumerate(own, 1)
    }
    if (version := header.get(_VERSION_KEY, _VERSION)) != _VERSION:
        raise InputError(f"its format is version {version}, not {_VERSION}. Upgrade probegym")
    return header


def check_names(names: Iterable[str]) -> None:
    if any(len(name) > MAX_NAME for name in names):
        raise InputError(f"a channel's name is longer than {MAX_NAME} characters")


def unused(name: str, taken: Container[str]) -> str:
    """The name, or else the first of `name #2`, `name #3`, ... that is free."""
    free, turn = name, 1
    while free in taken:
        free = f"{name} #{(turn := turn + 1)}"
    return free


def lookup(header: dict[str, str], key: str) -> str:
    """In any letter case; empty if it is absent."""
    return next((value for own, value in header.items() if own.lower() == key.lower()), "")


def number(text: str, power: int = 0) -> float:
    """The text's value times 10^power, rounded once; NaN if it is no number."""
    try:
        return float(Decimal(text.replace(",", ".")).scaleb(power))
    except (ArithmeticError, ValueError):
        return math.nan


def written(value: float, power: int = 0) -> str:
    """The value times 10^power, in as few digits as `number` needs to return it exactly."""
    return f"{Decimal(repr(float(value))).scaleb(power).normalize():E}"


def date(seconds: float) -> str:
    """`dd.mm.yyyy hh:mm:ss`, or nothing if the time is unknown."""
    known = math.isfinite(seconds)
    return (EPOCH + timedelta(seconds=seconds)).strftime(_DATE) if known else ""


def seconds(text: str) -> float:
    """The reverse of `date`."""
    try:
        return (datetime.strptime(text, _DATE) - EPOCH).total_seconds()
    except ValueError:
        return math.nan
