"""How a command is declared, and the forms that the protocol's arguments share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from probegym.physics.errors import InputError
from probegym.physics.stm.data import COLUMNS

T = TypeVar("T")
Handler = Callable[..., Any]

SIGNALS = {0: "current", 14: "z", 16: "amp", 17: "df", 20: "didv", 24: "bias"}
SIGNAL_NAMES = {
    0: COLUMNS["i"],
    14: COLUMNS["z_abs"],
    16: COLUMNS["amp"],
    17: COLUMNS["df"],
    20: COLUMNS["didv"],
    24: "Bias (V)",
}


class Command(NamedTuple):
    """`run` takes the controller and the arguments. It returns a tuple of several results."""

    run: Handler
    arguments: str
    results: str


class Table(dict[str, Command]):
    """Commands by name, with the layouts of `wire`."""

    def add(
        self, name: str, arguments: str = "", results: str = ""
    ) -> Callable[[Handler], Handler]:
        def declare(run: Handler) -> Handler:
            self[name] = Command(run, arguments, results)
            return run

        return declare


def call(tool: type[T], **arguments: Any) -> T:
    """A checked call of a tool, with its defaults for the other arguments."""
    return tool(**arguments)


def chosen(what: str, index: int, options: Sequence[T]) -> T:
    if not 0 <= index < len(options):
        raise InputError(f"{what} takes 0 to {len(options) - 1}; got {index}.")
    return options[index]


def flag(what: str, value: int) -> bool:
    return chosen(what, value, (False, True))


def switch(what: str, value: int, present: bool) -> bool:
    """0 leaves it, 1 is on and 2 is off."""
    return chosen(what, value, (present, True, False))


def signals(indexes: Iterable[int]) -> list[int]:
    for index in (indexes := list(indexes)):
        if index not in SIGNALS:
            known = ", ".join(f"{own} {name}" for own, name in SIGNAL_NAMES.items())
            raise InputError(f"Signal {index} is not connected. Choose from: {known}.")
    return indexes


def scaled(value: float, factor: float) -> float:
    """In another unit, without the rounding that would carry it past a limit."""
    return float(f"{value * factor:.14g}")
