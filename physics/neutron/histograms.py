"""The native engine's long runs: replicates spread over the workers, summed in float64."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.kernels.neutron.rays import Rays
from probegym.kernels.neutron.tally import Sums
from probegym.physics.compiling import chunk_jit
from probegym.physics.executor import Executor, Progress
from probegym.physics.neutron.components.monitors import Axis, Counted, Monitor
from probegym.physics.neutron.layout import Layout, Setup
from probegym.physics.neutron.results import Histogram, Scale
from probegym.physics.neutron.transport import Block, Transport
from probegym.physics.seeds import host_stream

REPLICATES = 32
WIDTH = 2048
_CARD_ROWS = 256
_CHUNK, _CARD_CHUNK = 2**22, 2**28
"""The most rays in one call, so that a run reports progress and can be interrupted."""
_PILOT = 2**17

Limits = dict[str, Any]
"""For each monitor that sets its own, the low and high end of each axis."""


class Tally(NamedTuple):
    """One monitor after a run."""

    scales: list[Scale]
    sums: Sums
    histogram: Histogram


def replicate_sizes(rays: int) -> np.ndarray:
    count = min(rays, REPLICATES)
    return rays // count + (np.arange(count) < rays % count)


def tally(
    designs: Sequence[tuple[Setup, Setup]],
    rays: int,
    seed: int,
    limits: Limits,
    progress: Progress | None = None,
) -> list[dict[str, Tally]]:
    """Each design's monitors. Each comes with the twin that is to see the same rays."""
    sizes, executor = replicate_sizes(rays), Executor()
    seeds = host_stream(seed, "rays").integers(2**32, size=(len(sizes), 2), dtype=np.uint32)
    rows = 1 if executor.on_cpu else min(_CARD_ROWS, 1 << (int(sizes[0]) // WIDTH).bit_length())
    most = _CHUNK if executor.on_cpu else _CARD_CHUNK

    def chunks() -> Iterator[Any]:
        for setup, twin in designs:
            for words, size in zip(seeds, sizes, strict=True):
                for first in range(0, size, most):
                    span = np.array([first, min(most, size - first)], np.uint32)
                    yield setup.layout, _packed(setup, twin), limits, words, span, rows

    with jax.enable_x64(True):
        results, done = executor.map(lambda chunk: _binned(*chunk), chunks()), 0
        finished = []
        for setup, _ in designs:
            totals = {name: _Total(own) for name, own in _scales(setup, limits).items()}
            for size in sizes:
                parts = list(itertools.islice(results, -(-size // most)))
                for name, total in totals.items():
                    total.add(
                        sum(part[name][0] for part in parts) / size,
                        sum(part[name][1] for part in parts),
                    )
                done += int(size)
                if progress is not None:
                    progress(done, rays * len(designs))
            finished.append({name: total.tally() for name, total in totals.items()})
    return finished


def auto_limits(setup: Setup, seed: int) -> Limits:
    """The extremes of a pilot's rays, for the axes that ask for them."""
    names = [n for n, monitor in setup.monitors.items() if any(a.auto for a in monitor.axes())]
    limits = {}
    for name, (low, high) in (_pilot(setup, seed, False)[0] if names else {}).items():
        if name in names:
            low, high = np.where(low <= high, [low, high], 0.0)
            limits[name] = np.stack(
                [low, np.maximum(high, low + 1e-6 * np.maximum(abs(low), 1))], -1
            )
    return limits


def where_stopped(setup: Setup, seed: int) -> dict[str, str]:
    """For each monitor, what to say if it counts nothing."""
    survivors, said, stopper = _pilot(setup, seed, True)[1], {}, None
    for one in setup.placed:
        name = one.component.name
        if isinstance(one.part, Monitor):
            said[name] = stopper or f"Rays pass {name}, but outside its window or its range."
            if not one.active:
                said[name] = f"The WHEN of {name} is false."
        if stopper is None and survivors.get(name, 1) == 0:
            stopper = f"The beam ends at {name} ({one.component.kind})."
            if name in said:
                said[name] = stopper = f"{stopper} It may lie behind the rays."
    return said


class _Total:
    """One monitor's replicates. A bin's mean and variance are updated as by Welford."""

    def __init__(self, scales: list[Scale]) -> None:
        self.scales, self.shape = scales, tuple(scale.bins for scale in reversed(scales))
        self.mean, self.squares, self.events = np.zeros((3, int(np.prod(self.shape))))
        self.rows: list[Any] = []

    def add(self, intensity: Any, events: Any) -> None:
        total, moments = intensity.sum(), np.zeros((2, len(self.scales)))
        for k, scale in enumerate(self.scales if total > 0 else ()):
            profile = intensity.reshape(-1, self.scales[0].bins).sum(k)
            moments[0, k] = profile @ scale.centres / total
            moments[1, k] = profile @ (scale.centres - moments[0, k]) ** 2
        self.rows.append((total, events.sum(), *moments))
        change = intensity - self.mean
        self.mean += change / len(self.rows)
        self.squares += change * (intensity - self.mean)
        self.events += events

    def tally(self) -> Tally:
        count = len(self.rows)
        error = np.sqrt(self.squares / (count * (count - 1))) if count > 1 else self.mean
        histogram = Histogram(
            *(part.reshape(self.shape) for part in (self.mean, error, self.events))
        )
        return Tally(self.scales, Sums(*map(np.array, zip(*self.rows, strict=True))), histogram)  # type: ignore[arg-type]


def _scales(setup: Setup, limits: Limits) -> dict[str, list[Scale]]:
    return {
        name: [Scale(a.name, a.unit, float(a.low), float(a.high), a.bins) for a in own]
        for name, own in _axes(setup.placed, limits).items()
    }


def _axes(placed: Any, limits: Limits) -> dict[str, list[Axis]]:
    def limited(name: str, k: int, axis: Axis) -> Axis:
        if not (axis.auto and name in limits):
            return axis
        return axis._replace(low=limits[name][k, 0], high=limits[name][k, 1])

    return {
        c.name: [limited(c.name, k, axis) for k, axis in enumerate(part.axes())]
        for c, part, _ in placed
        if isinstance(part, Monitor)
    }


def _packed(*setups: Setup) -> np.ndarray:
    return np.array([list(setup.values.values()) for setup in setups], np.float64)


def _unpacked(layout: Layout, values: Array) -> list[Any]:
    names = [p.name for p in layout.instrument.parameters if p.kind != "string"]
    return [layout.placed(dict(zip(names, row, strict=True)))[0] for row in values]


def _blocks(transport: Transport[Any], start: Any, words: Array, span: Array, rows: int) -> Any:
    def block(index: Array, tallies: Any) -> Any:
        offset = (index * rows + jnp.arange(rows, dtype=jnp.int32)) * WIDTH
        first, count = span[0] + offset.astype(jnp.uint32), span[1].astype(jnp.int32) - offset
        return transport(tallies, Block(jnp.broadcast_to(words, (rows, 2)), first, count, WIDTH))

    blocks = -(-span[1].astype(jnp.int32) // (rows * WIDTH))
    return jax.lax.fori_loop(jnp.int32(0), blocks, block, start)


@chunk_jit
def _binned(
    layout: Layout, values: Array, limits: Limits, words: Array, span: Array, rows: int
) -> Any:
    def record(tallies: Any, name: str, axes: list[Axis], counted: Counted) -> Any:
        index = jnp.zeros(counted.share.shape, jnp.int32)
        for axis, bins in zip(axes[::-1], counted.bins[::-1], strict=True):
            index = index * axis.bins + bins.astype(jnp.int32)
        # Rays that add nothing are spread over the bins, since adding to one in a row stalls a CPU.
        spread = np.arange(WIDTH, dtype=np.int32)[None] % len(tallies[name][0])
        index = jnp.where(counted.share > 0, index, spread).ravel()
        added = (
            total.at[index].add(part.ravel().astype(total.dtype), mode="promise_in_bounds")
            for total, part in zip(tallies[name], (counted.weight, counted.share), strict=True)
        )
        return tallies | {name: tuple(added)}

    placed, twin = _unpacked(layout, values)
    axes = _axes(placed, {name: own.astype(jnp.float32) for name, own in limits.items()})
    start = {
        name: (jnp.zeros(int(np.prod([axis.bins for axis in own])), jnp.float64),) * 2
        for name, own in axes.items()
    }
    return _blocks(Transport(placed, axes, record, twin=twin), start, words, span, rows)


def _pilot(setup: Setup, seed: int, plain: bool) -> Any:
    words = host_stream(seed, "pilot").integers(2**32, size=2, dtype=np.uint32)
    with jax.enable_x64(True):
        return jax.device_get(_survey(setup.layout, _packed(setup), words, plain))


@chunk_jit
def _survey(layout: Layout, values: Any, words: Any, plain: bool) -> Any:
    """The extremes at each monitor, and if `plain` the rays alive after each component."""

    def record(tallies: Any, name: str, axes: list[Axis], counted: Counted) -> Any:
        (low, high), hit = tallies[0][name], counted.share > 0
        for k, value in enumerate(counted.values):
            low = low.at[k].min(jnp.where(hit, value, jnp.inf).min())
            high = high.at[k].max(jnp.where(hit, value, -jnp.inf).max())
        return tallies[0] | {name: (low, high)}, tallies[1]

    def watch(tallies: Any, name: str, rays: Rays) -> Any:
        seen = jnp.maximum(tallies[1][name], rays.alive.any().astype(jnp.int32))
        return tallies[0], tallies[1] | {name: seen}

    (placed,) = _unpacked(layout, values)
    axes = _axes(placed, {})
    far = {name: jnp.full(len(own), jnp.inf, jnp.float32) for name, own in axes.items()}
    start = {n: (f, -f) for n, f in far.items()}, {p.component.name: jnp.int32(-1) for p in placed}
    transport = Transport(placed, axes, record, split=False, watch=watch if plain else None)
    return _blocks(
        transport, start, words, jnp.array([0, _PILOT * (8 if plain else 1)], jnp.uint32), 1
    )
