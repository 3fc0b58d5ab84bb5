"""An instrument with values: its components checked and placed, and what of that is compiled in."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probegym.kernels.neutron.rays import GRAVITY_M_S2, Vector, along, dot
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.neutron.arguments import (
    Require,
    arguments,
    evaluated,
    form_of,
    kind_of,
    refuse_unless,
    switches_of,
    variables,
)
from probegym.physics.neutron.arithmetic import (
    ENGINE_HINT,
    library,
    names_in,
)
from probegym.physics.neutron.components.base import Part, Surroundings
from probegym.physics.neutron.components.monitors import Monitor
from probegym.physics.neutron.components.sources import Source
from probegym.physics.neutron.instrument import Component, Instrument

MAX_SPLIT = 10**6
_AXES: tuple[Vector, ...] = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)


class Frame(NamedTuple):
    """Position and axes in the laboratory. Frames that are parallel for all values share `axes`."""

    position: Vector
    axes: tuple[Vector, ...]

    def local(self, direction: Vector) -> Vector:
        if self.axes is _AXES:
            return direction
        return (
            dot(self.axes[0], direction),
            dot(self.axes[1], direction),
            dot(self.axes[2], direction),
        )

    def place_of(self, other: "Frame") -> Vector:
        return self.local(along(other.position, -1.0, self.position))

    def turn_from(self, other: "Frame") -> Any:
        """The matrix that takes the other's coordinates to its own, or None if there is none."""
        return None if self.axes is other.axes else [other.local(axis) for axis in self.axes]

    def point(self, offset: Vector) -> Vector:
        position = self.position
        for axis, length in zip(self.axes, offset, strict=True):
            position = along(position, length, axis)
        return position


class Placed(NamedTuple):
    component: Component
    part: Part
    frame: Frame

    @property
    def active(self) -> bool:
        return bool(self.part.fixed("WHEN"))


@dataclass(frozen=True)
class Layout:
    """All that one compiled program fixes. Values that leave it equal need no new compilation."""

    instrument: Instrument
    forms: tuple[tuple[tuple[str, Any], ...], ...]
    texts: tuple[tuple[str, str], ...]
    gravity: bool

    def placed(self, values: Mapping[str, Any]) -> tuple[list[Placed], Callable[[], Any]]:
        """Its components with values that may be tracers, and a function that says, once they have
        been used, whether those values are valid and fit this layout."""
        conditions = []
        values = {**values, **dict(self.texts)}
        placed = _place(
            self.instrument, values, self.gravity, lambda ok, _: conditions.append(ok), self.forms
        )

        def valid() -> Any:
            for _, part, _ in placed:
                # A set's order differs between processes, which would defeat the compile cache.
                for name in (*sorted(part.asked), "WHEN"):
                    if part.values[name] is not None:
                        conditions.append(jnp.sign(part.values[name]) == part.form[name])
                conditions.extend(part.values[k] == part.form[k] for k in switches_of(part))
            return jnp.stack([jnp.asarray(ok, bool) for ok in conditions]).all()

        return placed, valid


class Setup(NamedTuple):
    """An instrument at values that have been checked. `values` holds the numeric ones."""

    layout: Layout
    values: dict[str, float]
    placed: list[Placed]

    @property
    def monitors(self) -> dict[str, Monitor]:
        return {p.component.name: p.part for p in self.placed if isinstance(p.part, Monitor)}

    @property
    def parameters(self) -> dict[str, Any]:
        return self.values | dict(self.layout.texts)

    def at(self, values: Mapping[str, Any]) -> "Setup":
        return set_up(self.layout.instrument, self.parameters | dict(values), self.layout.gravity)


def set_up(
    instrument: Instrument, given: Mapping[str, Any] | None = None, gravity: bool = False
) -> Setup:
    """Whatever the native engine cannot honour is refused here, by name and line."""
    for keyword, _ in instrument.others:
        raise InputError(f"The native engine cannot honour {keyword}. {ENGINE_HINT}")
    for component in instrument.components:
        kind_of(component)
        if component.extend or component.jump:
            raise component.error(f"natively it can have no EXTEND or JUMP. {ENGINE_HINT}")
    values = instrument.values(given)
    with np.errstate(all="ignore"), jax.ensure_compile_time_eval():
        placed = _place(instrument, values, gravity, refuse_unless, None)
        _check_order(placed)
    forms = tuple(tuple(p.part.form.items()) for p in placed)
    texts = tuple((name, v) for name, v in values.items() if isinstance(v, str))
    numbers = {name: v for name, v in values.items() if not isinstance(v, str)}
    return Setup(Layout(instrument, forms, texts, gravity), numbers, placed)


def _place(
    instrument: Instrument, values: Mapping[str, Any], gravity: bool, require: Require, forms: Any
) -> list[Placed]:
    names = variables(instrument, values, require)

    def narrow(tree: Any) -> Any:
        return tree if forms is None else single(tree)

    frames: dict[str, Frame] = {}
    for component in instrument.components:
        if component.name in frames:
            raise component.error("that name is taken. Choose another.")
        frames[component.name] = frame_of(component, names, frames, require)
    ordered, placed, longest = list(frames.values()), [], math.inf
    for index, (component, frame) in enumerate(zip(instrument.components, ordered, strict=True)):

        def target(step: int, index: int = index) -> Vector:
            if not 0 <= index + step < len(ordered):
                raise InputError("its target_index names no component.")
            return narrow(ordered[index].place_of(ordered[index + step]))  # type: ignore[no-any-return]

        up = frame.local(_AXES[1])
        pull = along((0.0, 0.0, 0.0), -GRAVITY_M_S2, up) if gravity else None
        kind = kind_of(component)
        own = arguments(component, kind, names, require)
        form = form_of(kind, own) if forms is None else dict(forms[index])
        part = kind(narrow(own), form, Surroundings(narrow(pull), narrow(up), target))
        if forms is None:
            form |= part.modes(longest, dict(component.arguments))
        try:
            for ok, message in part.rules():
                require(ok, lambda message=message: InputError(f"{message}."))  # type: ignore[misc]
        except InputError as error:
            raise component.error(str(error)) from None
        if gravity and form["WHEN"] and not kind.falls:
            raise component.error("it does not work under gravity. Use Guide_gravity.")
        if forms is None and form["WHEN"] and isinstance(part, Source):
            longest = part.longest_a()
        placed.append(Placed(component, part, frame))
    return placed


def single(tree: Any) -> Any:
    """Under jit, in the rays' precision. Positions and expressions keep their own until then."""

    def one(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array):
            return leaf.astype(jnp.float32)
        return np.float32(leaf) if isinstance(leaf, float) else leaf

    return jax.tree.map(one, tree)


def frame_of(component: Component, names: Any, frames: dict[str, Frame], require: Require) -> Frame:
    def reference(name: str | None) -> Frame:
        if name is None or (name.upper() == "PREVIOUS" and not frames):
            return Frame((0.0, 0.0, 0.0), _AXES)
        if name.upper() == "PREVIOUS":
            return next(reversed(frames.values()))
        if name not in frames:
            raise component.error(str(unknown_name("earlier component", name, frames)))
        return frames[name]

    def numbers(key: str, texts: tuple[str, ...]) -> Any:
        found = [evaluated(component, key, text, names, require) for text in texts]
        if any(isinstance(value, str) for value in found):
            raise component.error(f"{key} takes numbers.", key)
        return found

    axes = reference(component.rotated_relative).axes
    for k, angle in enumerate(numbers("ROTATED", component.rotated)):
        if names_in(component.rotated[k]) or angle != 0:
            xp, (a, b) = library(angle), (axes[(k + 1) % 3], axes[(k + 2) % 3])
            cos, sin = xp.cos(angle * math.pi / 180), xp.sin(angle * math.pi / 180)
            turned = {
                (k + 1) % 3: along(along((0.0, 0.0, 0.0), cos, a), sin, b),
                (k + 2) % 3: along(along((0.0, 0.0, 0.0), cos, b), -sin, a),
            }
            axes = tuple(turned.get(i, axes[i]) for i in range(3))
    return Frame(reference(component.relative).point(numbers("AT", component.at)), axes)


def _check_order(placed: list[Placed]) -> None:
    sources = [p for p in placed if p.active and isinstance(p.part, Source)]
    if not sources:
        raise InputError("The instrument has no source that the native engine can run.")
    start = placed.index(sources[0])
    for one in (*sources[1:], *(p for p in placed[:start] if _meets_rays(p))):
        raise one.component.error(f"natively one source comes first. {ENGINE_HINT}")
    ended, splits = set(), 1
    for index, (component, part, _) in enumerate(placed):
        before = placed[index - 1].component.group if index else None
        if before != component.group:
            ended.add(before)
        split, splits = part.fixed("SPLIT") > 1, splits * part.fixed("SPLIT")
        if splits > MAX_SPLIT:
            raise component.error(f"a ray is split {MAX_SPLIT:,} times at most.")
        if component.group and component.group in ended:
            raise component.error(f"natively a GROUP's members are neighbours. {ENGINE_HINT}")
        if ((split or component.group) and index <= start) or (
            split and component.group and before == component.group
        ):
            raise component.error(f"natively it can have no SPLIT or GROUP here. {ENGINE_HINT}")


def _meets_rays(placed: Placed) -> bool:
    part = placed.part
    return placed.active and (type(part).act is not Part.act or isinstance(part, Monitor))
