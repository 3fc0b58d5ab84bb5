"""A design family: one layout, whose numbers vary, and how a design of it is measured."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.physics.neutron.beamline import Beamline, Readings
from probegym.physics.neutron.instrument import Component, Instrument

FLOOR_EVENTS = 500
_MOST_RAYS = 2**22

Range = tuple[float, float]
Named = Mapping[str, Any]


class Knob(NamedTuple):
    low: float
    high: float
    baseline: float


class Observable(NamedTuple):
    """`intensity`, or the `mean` or `std` of a monitor's first axis.

    It is matched within a relative `tolerance`, or else held in a `band` times the baseline's.
    """

    monitor: str
    statistic: str
    label: str
    tolerance: float = 0.0
    band: Range | None = None


class Limit(NamedTuple):
    """A specification that needs no simulation: `sides(values)` must be in rising order."""

    text: str
    sides: Callable[[Named], tuple[Any, Any]]


class Measured(NamedTuple):
    """By observable. `events` are those that plain sampling of the family's `rays` would expect."""

    values: Array
    errors: Array
    events: Array


@dataclass(frozen=True, eq=False)
class Family:
    """`context` gives the training ranges in the order drawn, and `splits` those that differ
    elsewhere. `derived` is one more entry: its name, the entry it is a multiple of, and the range
    of that multiple. Unless it is `matching`, the first observable is to be maximised."""

    name: str
    goal: str
    components: list[Component]
    context: dict[str, Range]
    splits: dict[str, dict[str, Range]]
    knobs: dict[str, Knob]
    observables: tuple[Observable, ...]
    rays: float
    derived: tuple[str, str, Range] | None = None
    limits: tuple[Limit, ...] = ()
    bound: Callable[[Named], Any] | None = None
    open_ended: bool = False
    """Whether it has no target, and is scored by its first observable."""
    baseline_miss: float = 0.1
    noise: float = 0.015
    """The relative error of what is not matched."""
    least_rays: int = 0
    """For a width that a faint, distant tail can change before the errors show it."""
    graded_components: list[Component] = field(default_factory=list)
    """An equivalent instrument that is quicker to trace."""
    baseline_share: float | None = None
    """If given, the baseline is scaled to this share of the largest that keeps the limits."""
    worth_hiding: Callable[[Named], bool] | None = None
    """Whether a design may be an instance's hidden one. By default any may."""

    @property
    def matching(self) -> bool:
        return self.observables[0].tolerance > 0

    @property
    def bounds(self) -> np.ndarray:
        """The lowest and the highest design."""
        return np.array([knob[:2] for knob in self.knobs.values()], np.float32).T

    def from_unit(self, place: Any) -> Array:
        """The design at a place in the unit cube."""
        low, high = self.bounds
        return jnp.clip(low + place * (high - low), low, high)

    def to_unit(self, design: Any) -> Any:
        low, high = self.bounds
        return (design - low) / (high - low)

    def named(self, context: Any, design: Any) -> dict[str, Any]:
        return dict(zip([*self.context, *self.knobs], [*context, *design], strict=True))

    @functools.cached_property
    def instrument(self) -> Instrument:
        """With the middle of the training ranges, and the baseline, as its defaults."""
        defaults = {name: round(sum(span) / 2, 6) for name, span in self.context.items()}
        defaults |= {name: knob.baseline for name, knob in self.knobs.items()}
        return Instrument(self.name, self.components, defaults)

    @functools.cached_property
    def beamline(self) -> Beamline:
        graded = Instrument(
            self.name, self.graded_components or self.components, self.instrument.parameters
        )
        return Beamline(
            graded,
            monitors=list(dict.fromkeys(o.monitor for o in self.observables)),
            steps={name: 0.025 * (knob.high - knob.low) for name, knob in self.knobs.items()},
        )

    def allowed_noise(self, tolerances: Any = None) -> Any:
        """The relative error of each observable that a grade may have: a fifth of its tolerance."""
        own = np.array([o.tolerance for o in self.observables], np.float32)
        return (
            (own if tolerances is None else tolerances) / 5 if self.matching else own + self.noise
        )

    def measure(
        self, context: Any, design: Any, key: Array, noise: Any, wanted: Any = True
    ) -> Measured:
        """Trace until the errors are within `noise`, or the beam is plainly below the floor.

        With an infinite `noise` it traces one block, and unless it is `wanted`, none.
        """

        def enough(readings: Readings, traced: Array, noise: Array) -> Array:
            values, errors, events = self.observed(readings)
            hits = events[0] * traced / self.rays
            starved = (hits + 8 * jnp.sqrt(hits) + 40) * self.rays / traced < FLOOR_EVENTS
            # Errors are themselves estimates, so stopping at the limit would often overstep it.
            precise = (errors <= 0.6 * noise * values).all() & (traced >= self.least_rays)
            return precise | starved | jnp.isinf(noise).all()

        values, rays = self.named(context, design), jnp.where(wanted, _MOST_RAYS, 0)
        return self.observed(
            self.beamline(values, key, rays, enough=enough, goal=jnp.asarray(noise))
        )

    def slopes(self, context: Any, design: Any, key: Array, pairs: int) -> Measured:
        """The derivatives of `measure`, with a row for each knob."""
        values = self.named(context, design)
        return self.observed(self.beamline.slopes(values, list(self.knobs), key, pairs))

    def observed(self, readings: Readings) -> Measured:
        rows = []
        for monitor, statistic, *_ in self.observables:
            own = readings[monitor]
            pair = own.intensity, own.error
            if statistic != "intensity":
                pair = getattr(own, statistic)[..., 0], getattr(own, f"{statistic}_error")[..., 0]
            rows.append((*pair, own.events * self.rays))
        return Measured(*(jnp.stack(column, -1) for column in zip(*rows, strict=True)))

    def margins(self, context: Any, design: Any) -> Array:
        """The relative room that each limit has left."""
        sides = [limit.sides(self.named(context, design)) for limit in self.limits]
        return jnp.array([1 - low / high for low, high in sides], jnp.float32)
