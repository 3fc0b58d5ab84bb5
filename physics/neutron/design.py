"""Optimising a user's instrument: by gradient natively, and without derivatives on McStas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from probegym.physics.errors import InputError
from probegym.physics.executor import Progress
from probegym.physics.files import PathLike, atomic_path, check_distinct, check_writable
from probegym.physics.neutron.instr_file import with_defaults
from probegym.physics.neutron.instrument import Instrument
from probegym.physics.neutron.results import Result
from probegym.physics.neutron.run import (
    InstrumentLike,
    as_instrument,
    check_engine,
    check_rays,
)
from probegym.physics.neutron.search import Search
from probegym.physics.seeds import check_seed

MAX_KNOBS = 200


@dataclass
class Design:
    """`result` is a run of the design with rays that the search never saw.

    `constraints` gives each one's two sides there, the smaller first.
    """

    values: dict[str, float]
    objective: float
    start_objective: float | None
    constraints: dict[str, tuple[float, float]]
    simulations: int
    result: Result

    @property
    def feasible(self) -> bool:
        return all(low <= high for low, high in self.constraints.values())

    def record(self) -> dict[str, Any]:
        return vars(self) | {"feasible": self.feasible, "result": self.result.record()}

    def text(self) -> str:
        before = "undefined" if self.start_objective is None else f"{self.start_objective:.6g}"
        return "\n".join(
            [
                *(f"{name} = {value:.6g}" for name, value in self.values.items()),
                f"Objective {self.objective:.6g}, from {before}, after {self.simulations:,} "
                "simulations.",
                *(
                    f"{'met   ' if low <= high else 'MISSED'} {text}: {low:.6g} ≤ {high:.6g}"
                    for text, (low, high) in self.constraints.items()
                ),
            ]
        )


def design(
    instrument: InstrumentLike,
    vary: Mapping[str, tuple[float, float]],
    *,
    maximize: str | None = None,
    minimize: str | None = None,
    constraints: Sequence[str] = (),
    values: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    engine: str = "jax",
    rays: float | None = None,
    steps: int = 150,
    seed: int = 0,
    gravity: bool = False,
    progress: Progress | None = None,
) -> Design:
    """The values within the bounds of `vary` that are best for an objective, under constraints.

    Both are C expressions over the parameters and a monitor's `intensity`, `mean` and `std`, with
    `_x` or `_y` for an axis: `spot.std_x <= 1.2`. `out` gets the instrument with the design as its
    defaults, unless a constraint is missed. `rays` is for each simulation of the search.
    """
    if (maximize is None) == (minimize is None):
        raise InputError("Give one objective: maximize or minimize.")
    if not 1 <= steps <= 10**5 or not 1 <= len(vary) <= MAX_KNOBS:
        raise InputError(f"Vary 1 to {MAX_KNOBS} parameters, in 1 to 100,000 steps.")
    native, values = check_engine(engine) == "jax", dict(values or {})
    if out is not None:
        check_distinct(out, instrument)
        check_writable(Path(out).parent)
        text = _text(instrument, dict.fromkeys([*vary, *values], 0.0))
        home = Path(out if isinstance(instrument, Instrument) else instrument).resolve().parent
        if "%include" in text and home != Path(out).resolve().parent:
            raise InputError("The file includes others, so write the design beside it.")
    loaded = as_instrument(instrument) if native else instrument
    search = Search(
        loaded,
        vary,
        values,
        f"{'-' if minimize else ''}({maximize or minimize})",
        [constraints] if isinstance(constraints, str) else constraints,
        {"engine": engine, "gravity": gravity},
        check_rays(rays or (2**15 if native else 2e5)),
        check_seed(seed),
    )
    before = search.outputs(search.start, search.run(search.start, "start"))
    place = search.by_gradient(steps, progress) if native else search.by_values(steps, progress)
    result = search.run(place, "check")
    objective, *sides = search.outputs(place, result)
    if not np.isfinite([objective, *sides]).all():
        raise InputError(
            "The search found no design that the beam gets through. Narrow the bounds."
        )
    sign = -1 if minimize else 1
    found = Design(
        search.named(place),
        sign * float(objective),
        sign * float(before[0]) if np.isfinite(before[0]) else None,
        dict(zip(search.constraints, np.reshape(sides, (-1, 2)).tolist(), strict=True)),
        search.simulations,
        result,
    )
    if out is not None and found.feasible:
        text = _text(instrument, {name: result.parameters[name] for name in [*vary, *values]})
        with atomic_path(out) as scratch:
            scratch.write_bytes(text.encode("utf-8", "surrogateescape"))
    return found


def _text(instrument: InstrumentLike, values: Mapping[str, Any]) -> str:
    return (
        instrument.text(values)
        if isinstance(instrument, Instrument)
        else with_defaults(instrument, values)
    )
