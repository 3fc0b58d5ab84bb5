"""The search behind `design`: objectives and constraints in a unit cube, and two optimisers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probegym.kernels.neutron.tally import Reading
from probegym.physics.checks import number
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.executor import Progress
from probegym.physics.neutron import mcstas
from probegym.physics.neutron.arithmetic import Unsupported, Value, comparison, evaluate, names_in
from probegym.physics.neutron.beamline import Beamline
from probegym.physics.neutron.instrument import Instrument, parameter_values
from probegym.physics.neutron.optimisers import ascend_stepwise, project
from probegym.physics.neutron.results import Result
from probegym.physics.neutron.run import (
    InstrumentLike,
    trace,
)
from probegym.physics.seeds import fold, host_stream, stream

_CHECK_RAYS = 16
"""The final check traces so many times the rays of a step."""
_ROOM = 1e-4


class Search:
    """In the unit cube. `outputs` are the objective to maximise, then each constraint's two
    sides."""

    def __init__(
        self,
        instrument: InstrumentLike,
        vary: Mapping[str, tuple[float, float]],
        values: dict[str, Any],
        objective: str,
        constraints: Sequence[str],
        options: dict[str, Any],
        rays: int,
        seed: int,
    ) -> None:
        self.instrument, self.options, self.rays, self.seed = instrument, options, rays, seed
        self.names, self.constraints = list(vary), list(dict.fromkeys(constraints))
        self.texts = [objective, *(side for text in self.constraints for side in comparison(text))]
        declared = (
            instrument.parameters
            if isinstance(instrument, Instrument)
            else mcstas.parameters(mcstas.compiled(instrument))
        )
        kinds = {p.name: p.kind for p in declared}
        for name in vary:
            if name not in kinds:
                raise unknown_name("parameter", name, kinds)
            if kinds[name] != "double":
                raise InputError(f"{name} is no real number, so it cannot be varied.")
        self.low, self.high = np.array(
            [[number(f"A bound of {n}", b) for b in vary[n]] for n in vary]
        ).T
        if (self.low >= self.high).any():
            raise InputError("Each lower bound must be below its upper bound.")
        middles = dict(zip(vary, (self.low + self.high) / 2, strict=True))
        unset = {p.name: middles[p.name] for p in declared if p.default is None and p.name in vary}
        self.fixed = parameter_values(declared, unset | values)
        self.start = (
            (np.array([self.fixed[n] for n in vary]) - self.low) / (self.high - self.low)
        ).clip(0, 1)
        self.simulations = 0

    def named(self, place: Any) -> dict[str, float]:
        """To seven figures, and never out of bounds."""
        rounded = [
            float(f"{v:.7g}") for v in self.low + np.asarray(place, float) * (self.high - self.low)
        ]
        return dict(zip(self.names, np.clip(rounded, self.low, self.high).tolist(), strict=True))

    def run(self, place: Any, purpose: str, times: int = _CHECK_RAYS) -> Result:
        seed = int(host_stream(self.seed, purpose).integers(2**31 - 1))
        self.simulations += 1
        return self.simulate(self.fixed | self.named(place), self.rays * times, seed)

    def simulate(self, values: Mapping[str, Any], rays: int, seed: int) -> Result:
        return trace(self.instrument, values, rays=rays, seed=seed, **self.options)

    def outputs(self, place: Any, result: Result) -> np.ndarray:
        readings = {name: monitor.reading for name, monitor in result.monitors.items()}
        return np.array(self.evaluated(self.fixed | self.named(place), readings, np), float)

    def evaluated(
        self, values: Mapping[str, Any], readings: Mapping[str, Reading], xp: Any
    ) -> list[Any]:
        """A monitor without events has no mean or width, lest darkness pass for a narrow beam."""
        names = {k: Value(np.float64(v) if isinstance(v, float) else v) for k, v in values.items()}
        for monitor, own in readings.items():
            names[f"{monitor}.intensity"] = Value(xp.asarray(own.intensity))
            for statistic in ("mean", "std"):
                moments = xp.where(own.intensity > 0, getattr(own, statistic), xp.nan)
                suffixes = ("_x", "_y") if len(moments) == 2 else ("",) * len(moments)
                names |= {
                    f"{monitor}.{statistic}{s}": Value(moments[k]) for k, s in enumerate(suffixes)
                }
        try:
            found = [evaluate(text, names).number for text in self.texts]
        except Unsupported as error:
            raise InputError(f"An objective or constraint cannot use {error.what}.") from None
        if any(isinstance(value, str) for value in found):
            raise InputError("An objective or constraint is a number, not text.")
        return found

    def margins(self, place: Any, result: Result) -> np.ndarray:
        """Less three standard errors, so that the final check's own noise does not undo them."""
        readings = {name: monitor.reading for name, monitor in result.monitors.items()}
        values, generator = self.fixed | self.named(place), host_stream(0, "errors")

        def shaken(own: Reading) -> Reading:
            pairs = zip(*(list(vars(own).values())[k : k + 3] for k in (0, 3)), strict=True)
            moved = [v + e * generator.standard_normal(np.shape(v)) for v, e in pairs]
            return Reading(*moved, *list(vars(own).values())[3:])

        draws = [
            self.evaluated(values, {n: shaken(r) for n, r in readings.items()}, np)
            for _ in range(32)
        ]
        sides = self.outputs(place, result)
        scale = abs(sides[1::2]) + abs(sides[2::2])
        return np.asarray(_gaps(sides) - 3 * _gaps(np.array(draws).T).std(1) - _ROOM * scale)

    def by_gradient(self, steps: int, progress: Progress | None) -> np.ndarray:
        """Projected Adam from the best of a scan, then Newton's steps back inside the
        constraints."""
        used = set().union(*map(names_in, self.texts))
        span, middle = (
            (self.high - self.low).astype(np.float32),
            self.named(np.clip(self.start, 0.01, 0.99)),
        )
        assert isinstance(self.instrument, Instrument)
        beamline = Beamline(
            self.instrument,
            self.fixed | middle,
            monitors=[c.name for c in self.instrument.components if c.name in used],
            steps=dict(zip(self.names, 0.01 * span, strict=True)),
            gravity=self.options["gravity"],
        )

        def outputs(place: Any, key: Any) -> Any:
            values = dict(zip(self.names, np.float32(self.low) + place * span, strict=True))
            readings = beamline(values, key, self.rays) if beamline.monitors else {}
            found = jnp.stack(self.evaluated(self.fixed | values, readings, jnp)).astype(
                jnp.float32
            )
            return (jnp.append(found[0], _gaps(found)),) * 2

        # One program serves the scan, the ascent and the polish, for any seed and number of steps.
        @jax.jit
        def linearised(place: Any, key: Any, scale: Any) -> Any:
            slopes, found = jax.jacfwd(outputs, has_aux=True)(place, key)
            return found, slopes.at[0].divide(scale)

        key, tick = stream(self.seed, "design"), progress or (lambda done, total: None)
        places = np.vstack(
            [self.start, host_stream(self.seed, "scan").random((63, len(span)))]
        ).astype(np.float32)
        found = np.array([linearised(place, key, 1.0)[0] for place in places])
        tick(1, 3)
        start, scale = (
            places[_best(found)],
            float(np.nanmax(np.abs(np.append(found[:, 0], [1e-30])))),
        )
        place = ascend_stepwise(lambda *at: linearised(*at, scale), start, key, steps, 0.05)
        self.simulations += len(places) + 3 * steps
        tick(2, 3)
        for attempt in range(6 if self.constraints else 0):
            margins = self.margins(place, self.run(place, "polish"))
            if not (margins < 0).any():
                break
            slopes = linearised(place, fold(key, "polish", attempt), 1.0)[1][1:]
            self.simulations += 3
            wanted = np.float32(np.where(margins < 0, 1.2 * margins, margins))
            here, slopes = jnp.asarray(place), jnp.nan_to_num(slopes)
            place = np.array(
                project(here, here, jnp.nan_to_num(wanted), slopes, jnp.ones(len(span)))
            )
        return place

    def by_values(self, steps: int, progress: Progress | None) -> np.ndarray:
        """COBYQA, which never leaves the bounds, from the best of a scan and with one seed."""
        from scipy import optimize

        known: dict[bytes, np.ndarray] = {}

        def outputs(place: np.ndarray) -> np.ndarray:
            if place.tobytes() not in known:
                result = self.run(place, "search", 1)
                known[place.tobytes()] = np.append(
                    self.outputs(place, result)[0], self.margins(place, result)
                )
                if progress is not None:
                    progress(min(len(known), steps), steps)
            return known[place.tobytes()]

        scan = host_stream(self.seed, "scan").random(
            (min(steps // 4, 8 * len(self.names)), len(self.names))
        )
        places = np.vstack([self.start, scan])
        found = np.array([outputs(place) for place in places])
        scales = np.nanmax(np.abs(np.vstack([found, np.full(found.shape[1], 1e-30)])), 0)

        def scaled(place: np.ndarray) -> np.ndarray:
            return np.asarray(np.nan_to_num(outputs(place) / scales, nan=-2))

        limits = optimize.NonlinearConstraint(lambda place: scaled(place)[1:], 0, math.inf)
        answer = optimize.minimize(
            lambda place: -scaled(place)[0],
            places[_best(found)],
            method="COBYQA",
            bounds=[(0, 1)] * len(self.names),
            constraints=[limits] if self.constraints else (),
            options={
                "maxfev": max(steps - len(scan), 1),
                "initial_tr_radius": 0.15,
                "final_tr_radius": 1e-3,
            },
        )
        return np.asarray(answer.x)


def _gaps(outputs: Any) -> Any:
    return outputs[2::2] - outputs[1::2]


def _best(found: np.ndarray) -> int:
    """The highest objective among the rows whose margins hold, or else the least shortfall."""
    spread = np.nanmax(np.abs(np.vstack([found, np.full(found.shape[1], 1e-30)])), 0)
    short = np.nan_to_num((-found[:, 1:] / spread[1:]).clip(0).sum(1) + 0 * found[:, 0], nan=np.inf)
    return int(np.lexsort((-found[:, 0], short))[0])
