"""Running an instrument once, or over a scan of its parameters, on either engine."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from probegym.kernels.neutron.tally import reading
from probegym.physics.checks import number
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.executor import Progress
from probegym.physics.files import PathLike
from probegym.physics.neutron import histograms, mcstas, slopes
from probegym.physics.neutron.instr_file import read_instrument
from probegym.physics.neutron.instrument import Instrument
from probegym.physics.neutron.layout import Setup, set_up
from probegym.physics.neutron.results import Measurement, Result
from probegym.physics.seeds import check_seed

ENGINES = ("jax", "mcstas")
MAX_RAYS = 10**11
MAX_POINTS = 10_000

InstrumentLike = Instrument | PathLike


def trace(
    instrument: InstrumentLike,
    values: Mapping[str, Any] | None = None,
    *,
    rays: float = 1e6,
    seed: int = 0,
    engine: str = "jax",
    gravity: bool = False,
    grad: Sequence[str] | Mapping[str, float] = (),
    progress: Progress | None = None,
) -> Result:
    """Trace an `Instrument` or a `.instr` file, with `values` in place of its defaults.

    `grad` names the parameters to differentiate in, or maps them to their steps. Each costs two
    more runs of `rays` rays.
    """
    rays, seed, engine = check_rays(rays), check_seed(seed), check_engine(engine)
    if engine == "mcstas":
        if grad:
            raise InputError("Gradients need the native engine. Leave out --engine mcstas.")
        return mcstas.run(instrument, values or {}, rays, seed, gravity)
    setup = set_up(as_instrument(instrument), values, gravity)
    return trace_setup(setup, rays, seed, [grad] if isinstance(grad, str) else grad, progress)


def trace_setup(
    setup: Setup, rays: int, seed: int, grad: Any = (), progress: Progress | None = None
) -> Result:
    limits = histograms.auto_limits(setup, seed)
    for name in grad:
        if name not in setup.values:
            raise unknown_name("numeric parameter", name, setup.values)
        if isinstance(grad, Mapping) and not number(f"The step of {name}", grad[name]) > 0:
            raise InputError(f"The step of {name} must be above 0; got {grad[name]}.")
    (tallies,) = histograms.tally([(setup, setup)], rays, seed, limits, progress)
    steps = (
        dict(grad)
        if isinstance(grad, Mapping)
        else slopes.choose_steps(setup, grad, limits, tallies, rays)
    )
    gradients = slopes.slopes(setup, steps, rays, seed, limits, progress) if steps else {}
    empty = any(not own.sums.events.any() for own in tallies.values())
    stopped = histograms.where_stopped(setup, seed) if empty else {}
    frames, monitors = {p.component.name: p.frame for p in setup.placed}, {}
    for name, part in setup.monitors.items():
        scales, sums, histogram = tallies[name]
        if not np.isfinite(histogram.intensity).all():
            raise InputError(f"The intensity at {name} overflows. Lower the source's flux.")
        monitors[name] = Measurement(
            reading(sums, 1, np),
            scales,
            histogram,
            part.title,
            part.filename(name),
            tuple(map(float, frames[name].position)),
            None if sums.events.any() else stopped[name],
            gradients.get(name, {}),
        )
    layout = setup.layout
    head = layout.instrument.name, "jax", setup.parameters, rays, seed, layout.gravity
    return Result(*head, monitors, steps)


def scan(
    instrument: InstrumentLike,
    values: Mapping[str, Any],
    *,
    progress: Progress | None = None,
    **options: Any,
) -> list[Result]:
    """`trace` at each point. The values that are lists, all of one length, advance together.

    Every point has the same seed, so differences between them carry less noise than the points do.
    """
    lists = {k: list(v) for k, v in values.items() if isinstance(v, list | tuple | np.ndarray)}
    lengths = {len(own) for own in lists.values()}
    if len(lengths) != 1 or not 1 <= (count := min(lengths)) <= MAX_POINTS:
        raise InputError(f"A scan takes lists of one length, from 1 to {MAX_POINTS:,}.")
    points = [{**values, **{k: v[i] for k, v in lists.items()}} for i in range(count)]
    if check_engine(options.get("engine", "jax")) == "jax":
        instrument = as_instrument(instrument)
        for point in points:
            set_up(instrument, point, options.get("gravity", False))
    results = []
    for point in points:
        results.append(trace(instrument, point, **options))
        if progress is not None:
            progress(len(results), count)
    return results


def as_instrument(instrument: InstrumentLike) -> Instrument:
    return read_instrument(instrument) if isinstance(instrument, str | os.PathLike) else instrument


def check_rays(rays: Any) -> int:
    count = number("rays", rays)
    if not (1 <= count <= MAX_RAYS and count.is_integer()):
        raise InputError(f"rays is a whole number from 1 to {MAX_RAYS:.0e}; got {rays}.")
    return int(count)


def check_engine(engine: str) -> str:
    if engine.lower() not in ENGINES:
        raise unknown_name("engine", engine, ENGINES)
    return engine.lower()
