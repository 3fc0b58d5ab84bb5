"""Changes to an instrument, each checked against McStas's component metadata as it is made."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from probegym.physics.errors import InputError, unknown_name
from probegym.physics.neutron import catalogue
from probegym.physics.neutron.arguments import RAY_STATE
from probegym.physics.neutron.arithmetic import CONSTANTS, without_comments, without_texts
from probegym.physics.neutron.instr_file import MAX_BYTES
from probegym.physics.neutron.instrument import (
    Code,
    Component,
    Expression,
    Instrument,
    Parameter,
    identifier,
    literal,
    parameter_values,
)

_BUILT_IN = {*CONSTANTS, "UNSET", "NAN", "INFINITY", "SCATTERED", "NA", "AA2MS", "MS2AA"}
_BUILT_IN |= {
    "int",
    "long",
    "float",
    "double",
    "sizeof",
    "instrument",
    "mcgravitation",
    "mcdotrace",
}
_NAME = r"(?<![\w.])(?<!->)[A-Za-z_]\w*+"
_PAIRS = re.compile(r"\([^][(){}]*\)|\[[^][(){}]*\]|\{[^][(){}]*\}")
_MAX_DEPTH = 50


def with_parameter(instrument: Instrument, name: str, default: Any, kind: str) -> Instrument:
    """One of the same name is replaced where it stands."""
    parameter = Parameter(identifier(name), default, kind)
    if default is not None:
        default = default.strip('"') if isinstance(default, str) else default
        parameter = parameter._replace(default=parameter_values([parameter], {name: default})[name])
        literal(parameter.default)
    listed = {own.name: own for own in instrument.parameters} | {name: parameter}
    return instrument.replaced(parameters=list(listed.values()))


def with_code(instrument: Instrument, section: str, code: str, replace: bool) -> Instrument:
    before = "" if replace else instrument.sections().get(section, "")
    text = "\n".join(part for part in (before, _block(code)) if part)
    if section == "DEPENDENCY":
        literal(text := " ".join(text.split()))
    if section in ("DECLARE", "INITIALIZE"):
        return instrument.replaced(**{section.lower(): [Code(text)] if text else []})
    return instrument.replaced(others=dict(instrument.others) | {section: text})


def with_component(
    instrument: Instrument, name: str, kind: str, before: str | None, **changes: Any
) -> Instrument:
    """Added at the end, or `before` another. `changes` are those of `changed`."""
    if any(own.name == name for own in instrument.components):
        raise InputError(f"There is a component {name} already. Change it with set_parameters.")
    parts = list(instrument.components)
    place = len(parts) if before is None else _index(instrument, before)
    parts.insert(place, Component(name, catalogue.entry(kind).name))
    return changed(instrument.replaced(components=parts), name, **changes)


def changed(
    instrument: Instrument, name: str, parameters: Mapping[str, Any], **clauses: Any
) -> Instrument:
    """A clause that is None stays, and one that is empty goes, as does a parameter of None."""
    index, parts = _index(instrument, name), list(instrument.components)
    old, known = parts[index], _variables(instrument)
    settings, arguments = catalogue.entry(old.kind).parameters, dict(old.arguments)
    for key, value in parameters.items():
        if key not in settings:
            raise unknown_name(f"parameter of {old.kind},", key, settings)
        if value is None:
            arguments.pop(key, None)
        else:
            arguments[key] = _argument(key, settings[key].kind, value, known)
    fields: dict[str, Any] = {"arguments": tuple(arguments.items())}
    for key, value in clauses.items():
        if value is None:
            continue
        if key in ("at", "rotated"):
            fields[key] = tuple(_expression(key, part, known) for part in value)
        elif key.endswith("relative"):
            fields[key] = _frame(value, [own.name for own in parts[:index]])
        elif value == "":
            fields[key] = None
        elif key in ("when", "split"):
            fields[key] = _expression(key, value, known and known | RAY_STATE)
        else:
            fields[key] = identifier(value) if key == "group" else _block(value)
    if "relative" in fields and old.rotated_relative == old.relative:
        fields.setdefault("rotated_relative", fields["relative"])
    parts[index] = old.replaced(**fields)
    return instrument.replaced(components=parts)


def without_component(instrument: Instrument, name: str) -> Instrument:
    parts = list(instrument.components)
    del parts[_index(instrument, name)]
    if users := [own.name for own in parts if name in (own.relative, own.rotated_relative)]:
        raise InputError(f"{', '.join(users[:8])}: placed relative to {name}. Move them first.")
    return instrument.replaced(components=parts)


def missing(component: Component) -> list[str]:
    """The required parameters that it lacks."""
    settings, given = catalogue.entry(component.kind).parameters, dict(component.arguments)
    return [key for key, own in settings.items() if own.default is None and key not in given]


def faults(instrument: Instrument) -> list[str]:
    """What would keep it from being built."""
    found = [] if instrument.components else ["It has no component."]
    earlier: set[str | None] = {None}
    for own in instrument.components:
        try:
            settings = catalogue.entry(own.kind).parameters
            for key in (key for key, _ in own.arguments if key not in settings):
                raise unknown_name("parameter", key, settings)
            if lacking := missing(own):
                raise InputError(f"give {' and '.join(lacking)}.")
            if own.name in earlier:
                raise InputError("that name is taken.")
            if later := {own.relative, own.rotated_relative} - earlier:
                raise InputError(f"{later.pop()} is no earlier component.")
        except InputError as error:
            found.append(f"{own.name} ({own.kind}): {error}")
        earlier.add(own.name)
    if len(instrument.text()) > MAX_BYTES:
        found.append(f"Its file would have over {MAX_BYTES:,} bytes.")
    return found


def doubts(instrument: Instrument) -> list[str]:
    """What McStas would take, but is seldom meant."""
    entries = catalogue.catalogue()
    kinds = [entries[own.kind] for own in instrument.components if own.kind in entries]
    words = " ".join(f"{own.category} {own.name}" for own in kinds)
    unset = [own.name for own in instrument.parameters if own.default is None]
    return [
        *["It seems to have no source."] * (not any(own.emits for own in kinds)),
        *["It seems to have no monitor."] * (not re.search("monitor|detector|logger", words, re.I)),
        *(f"The parameter {name} has no default, so each run must give it." for name in unset),
    ]


def _index(instrument: Instrument, name: str) -> int:
    names = [own.name for own in instrument.components]
    if name not in names:
        raise unknown_name("placed component", name, names)
    return names.index(name)


def _frame(name: str, earlier: list[str]) -> str | None:
    if name.upper() in ("", "ABSOLUTE"):
        return None
    if name.upper() == "PREVIOUS":
        return earlier[-1] if earlier else None
    if name not in earlier:
        raise unknown_name("earlier component", name, earlier)
    return name


def _variables(instrument: Instrument) -> set[str] | None:
    """The names that an expression may use, or None if an included library may add others."""
    sections = instrument.sections()
    declared = "\n".join(sections.get(key, "") for key in ("DECLARE", "USERVARS"))
    if re.search(r"[%#]\s*include", declared):
        return None
    names = set(re.findall(_NAME, without_texts(declared)))
    return names | _BUILT_IN | {own.name for own in instrument.parameters}


def _argument(key: str, kind: str, value: Any, known: set[str] | None) -> str:
    if isinstance(value, Sequence) and not isinstance(value, str):
        if kind != "vector":
            raise InputError(f"{key} takes one value, not a list.")
        return "{" + ", ".join(_expression(key, part, known) for part in value) + "}"
    if kind == "string":
        if not isinstance(value, str):
            if value != 0:
                raise InputError(f"{key} takes text; got {value}.")
            return "0"
        variable = re.fullmatch(r"(\w+)(\[.*\])?", value.strip())
        if '"' not in value and not (variable and variable[1] in {"0", *(known or ["NULL"])}):
            return literal(value)
        return _expression(key, value, known)
    text = _expression(key, value, known)
    if text.startswith('"') and kind != "vector":
        raise InputError(f"{key} takes a number or a C expression, without quotes.")
    if kind == "int" and re.fullmatch(r"-?\d*\.\d*[1-9]\d*", text):
        raise InputError(f"{key} is a whole number; got {text}.")
    return text


def _expression(key: str, value: Expression, known: set[str] | None) -> str:
    """Functions and macros in capitals are left to the compiler."""
    if not isinstance(value, str):
        return repr(value)
    text = re.sub(r"(?<!\s)\s*\n\s*", " ", without_comments(value)).strip()
    bare = outside = without_texts(text)
    for _ in range(_MAX_DEPTH):
        outside = _PAIRS.sub("0", outside)
    if not text or re.search(r"[][(){},]", outside) or re.search(r'[;"#\\]|/\*|%[{}]', bare):
        raise InputError(f"{key} = {value!r:.80} is not one C expression.")
    calls = re.sub(r"\b[A-Z]+_[A-Z_]+\([^()]*\)", "0", bare)
    for name in re.findall(_NAME + r"(?!\s*\()", calls) if known else ():
        if known and name not in known and not re.fullmatch(r"[A-Z]+(_[A-Z0-9]+)+", name):
            error = unknown_name(f"name in {key},", name, known)
            raise InputError(f"{error} Declare a new one first, with add_parameter or add_declare.")
    return text


def _block(code: str) -> str:
    if re.search(r"^[^\S\n]*%[{}]", code, re.MULTILINE):
        raise InputError("Give the C alone, without %{ and %}.")
    return code.strip("\n")
