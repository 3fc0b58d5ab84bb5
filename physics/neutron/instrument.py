"""An instrument as McStas describes one: parameters, and placed components in the beam's order."""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from textwrap import fill
from typing import Any, NamedTuple, Self

from probegym.physics.checks import number
from probegym.physics.errors import InputError, unknown_name

Expression = str | float
"""A number, or C text over the instrument's parameters and variables."""

MAX_COMPONENTS = 2000
SECTIONS = ("DECLARE", "USERVARS", "INITIALIZE", "SAVE", "FINALLY")


class Origin(NamedTuple):
    """Where something stands in a file."""

    file: str = ""
    line: int = 0

    def error(self, message: str, lines_on: int = 0) -> InputError:
        place = f"{self.file}, line {self.line + lines_on}: " if self.file else ""
        return InputError(f"{place}{message}")


class Code(NamedTuple):
    """The C of a block, such as DECLARE."""

    text: str
    origin: Origin = Origin()


@dataclass(frozen=True, init=False)
class Component:
    """`Component("taper", "Guide", at=(0, 0, "gap"), relative="source", l=10, w1=0.05, ...)`.

    The other keywords are the McStas component's own. `relative` and `rotated_relative` name an
    earlier component, or PREVIOUS; None is the laboratory. Without the second, `rotated` is
    relative to the first. A string value is C, apart from a parameter that takes text.
    """

    name: str
    kind: str
    at: tuple[str, ...]
    relative: str | None
    rotated: tuple[str, ...]
    rotated_relative: str | None
    when: str | None
    group: str | None
    split: str | None
    arguments: tuple[tuple[str, str], ...]
    extend: str | None
    jump: str | None
    """Whole JUMP clauses. Like `extend`, they are for McStas alone, and set by `replaced`."""
    origins: Mapping[str, Origin] = field(compare=False)
    """Of each argument, and under "" of the component."""

    def __init__(
        self,
        name: str,
        kind: str,
        /,
        at: Sequence[Expression] = (0, 0, 0),
        relative: str | None = None,
        rotated: Sequence[Expression] = (0, 0, 0),
        rotated_relative: str | None = "",
        when: Expression | None = None,
        group: str | None = None,
        split: Expression | None = None,
        origins: Mapping[str, Origin] | None = None,
        **arguments: Expression,
    ) -> None:
        if len(at) != 3 or len(rotated) != 3:
            raise InputError(f"{name}: at and rotated take three values each.")
        if not origins:
            texts = {k: v for k, v in arguments.items() if k in _TEXTS and isinstance(v, str)}
            arguments |= {key: _quoted(text) for key, text in texts.items()}
        vars(self).update(
            name=identifier(name),
            kind=kind,
            at=tuple(map(_text, at)),
            relative=relative,
            rotated=tuple(map(_text, rotated)),
            rotated_relative=relative if rotated_relative == "" else rotated_relative,
            when=None if when is None else _text(when),
            group=group and identifier(group),
            split=None if split is None else _text(split),
            arguments=tuple((key, _text(value)) for key, value in arguments.items()),
            origins=origins or {"": Origin()},
            extend=None,
            jump=None,
        )

    def replaced(self, **fields: Any) -> Self:
        vars(other := copy.copy(self)).update(fields)
        return other

    def error(self, message: str, argument: str = "") -> InputError:
        origin = self.origins.get(argument, self.origins[""])
        return origin.error(f"{self.name} ({self.kind}): {message}")

    def text(self) -> str:
        def frame(name: str | None) -> str:
            return f"RELATIVE {name}" if name else "ABSOLUTE"

        head = f"{f'SPLIT {self.split} ' if self.split else ''}COMPONENT {self.name} = {self.kind}("
        pieces = [f"{key}={value}" for key, value in self.arguments]
        lines = [
            head
            + ",\n    ".join(", ".join(pieces[i : i + 4]) for i in range(0, len(pieces), 4))
            + ")"
        ]
        lines += [f"WHEN ({self.when})"] if self.when else []
        lines += [f"AT ({', '.join(self.at)}) {frame(self.relative)}"]
        if self.rotated != ("0",) * 3 or self.rotated_relative != self.relative:
            lines += [f"ROTATED ({', '.join(self.rotated)}) {frame(self.rotated_relative)}"]
        lines += [f"GROUP {self.group}"] if self.group else []
        lines += [f"EXTEND\n%{{\n{self.extend}\n%}}"] if self.extend else []
        return "\n  ".join(lines + ([self.jump] if self.jump else []))


class Parameter(NamedTuple):
    """`kind` is double, int or string. One whose default is None must be given."""

    name: str
    default: float | str | None
    kind: str = "double"


@dataclass(frozen=True, init=False)
class Instrument:
    """Components in the order that rays visit them, and parameters with their defaults.

    `declare` and `initialize` hold C, as McStas's blocks of those names do. The native engine takes
    plain arithmetic there, and none of the `others`: USERVARS, SAVE, FINALLY and DEPENDENCY.
    """

    name: str
    components: tuple[Component, ...]
    parameters: tuple[Parameter, ...]
    declare: tuple[Code, ...]
    initialize: tuple[Code, ...]
    others: tuple[tuple[str, str], ...]

    def __init__(
        self,
        name: str,
        components: Sequence[Component],
        parameters: Mapping[str, float | str | None] | Sequence[Parameter] = (),
        declare: str | Sequence[Code] = (),
        initialize: str | Sequence[Code] = (),
        others: Mapping[str, str] | None = None,
    ) -> None:
        if len(components) > MAX_COMPONENTS:
            raise InputError(f"An instrument has at most {MAX_COMPONENTS:,} components.")
        if isinstance(parameters, Mapping):
            parameters = [
                Parameter(identifier(key), value, "string" if isinstance(value, str) else "double")
                for key, value in parameters.items()
            ]
        blocks = ((Code(c),) if isinstance(c, str) else tuple(c) for c in (declare, initialize))
        vars(self).update(
            zip(("declare", "initialize"), blocks, strict=True),
            name=identifier(name),
            others=tuple((key, text) for key, text in (others or {}).items() if text),
            components=tuple(components),
            parameters=tuple(parameters),
        )
        vars(self)["_hash"] = hash((self.components, self.parameters, self.initialize))

    def __hash__(self) -> int:
        return int(vars(self)["_hash"])

    def replaced(self, **fields: Any) -> Self:
        own = {key: value for key, value in vars(self).items() if key != "_hash"}
        own["others"] = dict(self.others)
        return type(self)(**own | fields)

    def sections(self) -> dict[str, str]:
        """The text of each block that it has, by keyword."""
        own = {"DECLARE": self.declare, "INITIALIZE": self.initialize}
        texts = {key: "\n".join(code.text for code in blocks) for key, blocks in own.items()}
        texts |= dict(self.others)
        return {key: texts[key] for key in ("DEPENDENCY", *SECTIONS) if texts.get(key, "").strip()}

    def values(self, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Every parameter's value. Text stands for the number that it spells."""
        return parameter_values(self.parameters, given or {})

    def text(self, values: Mapping[str, Any] | None = None) -> str:
        """As a `.instr` file, with `values` as its defaults."""
        chosen = {p.name: p.default for p in self.parameters}
        if values:
            chosen |= parameter_values([p for p in self.parameters if p.name in values], values)
        listed = (
            f"{'' if kind == 'double' else f'{kind} '}{name}"
            + ("" if chosen[name] is None else f"={literal(chosen[name])}")
            for name, _, kind in self.parameters
        )
        head = f"DEFINE INSTRUMENT {self.name}({', '.join(listed)})"
        plain = all(p.kind != "string" for p in self.parameters)
        parts = [fill(head, 100, subsequent_indent="  ", break_on_hyphens=False) if plain else head]
        blocks = {
            key: f"{key} {literal(text)}" if key == "DEPENDENCY" else f"{key}\n%{{\n{text}\n%}}"
            for key, text in self.sections().items()
        }
        after = [blocks.pop(key) for key in ("SAVE", "FINALLY") if key in blocks]
        parts += [*blocks.values(), "TRACE", *(c.text() for c in self.components), *after]
        return "\n\n".join([*parts, "END\n"])


def parameter_values(parameters: Sequence[Parameter], given: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {p.name: p.default for p in parameters}
    for name in given:
        if name not in values:
            raise unknown_name("parameter", name, values)
    for name, default, kind in parameters:
        value = given.get(name, default)
        if value is None:
            raise InputError(f"The parameter {name} has no default. Give {name}=VALUE.")
        values[name] = str(value) if kind == "string" else number(name, value)
        if kind == "int" and not values[name].is_integer():
            raise InputError(f"The parameter {name} is a whole number; got {value}.")
    return values


def literal(value: Any) -> str:
    """As C writes it."""
    return _quoted(value) if isinstance(value, str) else repr(float(value)).removesuffix(".0")


_TEXTS = ("filename", "options", "dimensionsAt", "option")


def _quoted(text: str) -> str:
    if re.search(r'["\\\n]', text):
        raise InputError(f"Text may hold no quote, backslash or line break; got {text!r:.60}.")
    return f'"{text}"'


def _text(value: Expression) -> str:
    if isinstance(value, str):
        return value.strip()
    return literal(number(f"The value {value!r:.40}", value if isinstance(value, Real) else None))


def identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise InputError(f"A name has letters, digits and underscores only; got {name!r:.60}.")
    return name
