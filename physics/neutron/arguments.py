"""Evaluating and checking what an instrument gives its components."""

import functools
import importlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from probegym.physics.errors import InputError, unknown_name
from probegym.physics.neutron.arithmetic import (
    ENGINE_HINT,
    Unsupported,
    Value,
    evaluate,
    execute,
    library,
    names_in,
)
from probegym.physics.neutron.components.base import KINDS, REQUIRED, Part
from probegym.physics.neutron.instrument import Component, Instrument

for _module in ("apertures", "guides", "monitor_nd", "scatterers"):
    importlib.import_module(f"probegym.physics.neutron.components.{_module}")

RAY_STATE = {"x", "y", "z", "vx", "vy", "vz", "t", "p", "sx", "sy", "sz"}

Require = Callable[[Any, Callable[[], InputError]], None]


def refuse_unless(ok: Any, refusal: Callable[[], InputError]) -> None:
    """The `Require` of plain numbers."""
    if not ok:
        raise refusal()


def variables(instrument: Instrument, values: Mapping[str, Any], require: Require) -> Any:
    names = {
        name: Value(np.float64(v) if isinstance(v := values[name], float) else v, kind == "int")
        for name, _, kind in instrument.parameters
    }
    for blocks, shared in ((instrument.declare, True), (instrument.initialize, False)):
        for code in blocks:
            try:
                exits = execute(code.text, names if shared else ChainMap({}, names))
            except Unsupported as error:
                raise code.origin.error(str(error), error.line) from None
            for reached, line in exits:
                message = "the instrument calls exit for these parameters."
                refusal = functools.partial(code.origin.error, message, line)
                require(library(reached).logical_not(reached), refusal)
    return names


def evaluated(component: Component, key: str, text: str, names: Any, require: Require) -> Any:
    try:
        value = evaluate(text, names).number
    except Unsupported as error:
        raise component.error(f"{key}: {error}", key) from None
    if not isinstance(value, str):
        finite = library(value).isfinite(value)
        require(finite, lambda: component.error(f"{key} = {text} is {value}.", key))
    return value


def kind_of(component: Component) -> type[Part]:
    if component.kind not in KINDS:
        same = [name for name in KINDS if name.lower() == component.kind.lower()]
        hint = f"Did you mean {same[0]}?" if same else ENGINE_HINT
        raise component.error(f"the native engine has no component {component.kind}. {hint}")
    return KINDS[component.kind]


def arguments(component: Component, kind: type[Part], names: Any, require: Require) -> Any:
    foreign, values = kind.defaults(foreign=True), dict(kind.defaults())
    for key, text in component.arguments:
        if key not in values and key not in foreign:
            raise component.error(str(unknown_name("parameter", key, [*values, *foreign])), key)
        value, default = evaluated(component, key, text, names, require), (values | foreign)[key]
        if isinstance(default, str) and default != REQUIRED:
            value = value or "NULL" if isinstance(value, str) or text in ("0", "NULL") else None
        elif isinstance(value, str):
            value = None
        if value is None:
            raise component.error(
                f"{key} = {text} mistakes text for a number, or the reverse.", key
            )
        refusals = _signs(kind, key, value)
        if key in foreign:
            refusals = iter(
                [(value == default, f"is beyond the native engine. {ENGINE_HINT[:-1]}")]
            )
        for ok, words in refusals:
            require(ok, lambda: component.error(f"{key} = {_shown(value)} {words}.", key))  # noqa: B023
        values[key] = value
    if missing := [key for key, value in values.items() if value is REQUIRED]:
        raise component.error(f"give {' and '.join(missing)}.")
    if component.when and (state := names_in(component.when) & RAY_STATE):
        raise component.error(
            f"natively WHEN cannot read the ray's {min(state)}. {ENGINE_HINT}", "WHEN"
        )
    when, split = (
        evaluated(component, key, text or "1", names, require)
        for key, text in (("WHEN", component.when), ("SPLIT", component.split))
    )
    if isinstance(when, str) or isinstance(split, str):
        raise component.error("WHEN and SPLIT take numbers.")
    split = library(split).maximum(library(split).trunc(split), 1)
    return {k: v for k, v in values.items() if k not in foreign} | {
        "WHEN": when * when,
        "SPLIT": split,
    }


def _shown(value: Any) -> str:
    return repr(value) if isinstance(value, str) else f"{value:g}"


def _signs(kind: type[Part], key: str, value: Any) -> Iterator[tuple[Any, str]]:
    if isinstance(value, str):
        return
    if key in kind.positive.split():
        yield value > 0, "must be above 0"
    elif key not in kind.signed.split():
        yield value >= 0, "must not be negative"
    if key in kind.switches.split():
        yield (value % 1 == 0) & (abs(value) < 2**31), "must be a whole number"


def switches_of(part: Part | type[Part]) -> list[str]:
    return [*part.switches.split(), "SPLIT"]


def form_of(kind: type[Part], values: Mapping[str, Any]) -> dict[str, Any]:
    switches = switches_of(kind)
    return {
        key: v if v is None or isinstance(v, str) else int(v if key in switches else np.sign(v))
        for key, v in values.items()
    }
