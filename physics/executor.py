"""Maps compiled chunks of work over the cores of a CPU or over local accelerators."""

import functools
import os
import queue
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import psutil

from probegym.physics.compiling import chunk_jit, put_on
from probegym.physics.devices import current_device, sharded, shares
from probegym.physics.errors import InputError

T = TypeVar("T")

Progress = Callable[[int, int], None]
"""Called with the amount of work done and the total."""

_LARGE_BYTES = 2**22


class Executor:
    """One worker per local accelerator, or else per core that this process may use.

    Under `jax.default_device` it keeps to that device.
    """

    def __init__(self, workers: int | None = None) -> None:
        if workers is not None and workers < 1:
            raise InputError(f"workers must be at least 1; got {workers}.")
        devices = jax.local_devices() if shares() > 1 else [current_device()]
        self.on_cpu = devices[0].platform == "cpu"
        self.workers = workers or (_cores() if self.on_cpu and len(devices) == 1 else len(devices))
        self._devices = [devices[i % len(devices)] for i in range(self.workers)]

    def free_bytes(self) -> int:
        """The memory at hand: the host's on a CPU, otherwise that of the fullest card."""
        if self.on_cpu:
            return host_free_bytes()
        stats = [device.memory_stats() for device in self._devices]
        return min(int(s["bytes_limit"] - s["bytes_in_use"]) for s in stats)

    def map(
        self,
        function: Callable[..., T],
        chunks: Iterable[Any],
        *shared: Any,
        ordered: bool = True,
        fetched: bool = True,
    ) -> Iterator[T]:
        """`function(*shared, chunk)` for each chunk as NumPy arrays: in order, or else as they end.

        `shared` is copied to each device once. Only a few chunks are in flight at a time, so
        `chunks` may be a long generator. The caller's float64 setting holds in the workers.
        Results that are not `fetched` go to the first device instead, and nobody waits for a card.
        """
        x64 = bool(jax.config.read("jax_enable_x64"))
        copies = {device: put_on(shared, device) for device in set(self._devices)}
        idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for device in self._devices:
            idle.put(device)

        def work(chunk: Any) -> T:
            device = idle.get()
            try:
                with jax.enable_x64(x64), jax.default_device(device):
                    result = function(*copies[device], chunk if fetched else put_on(chunk, device))
                    if self.on_cpu:  # Or else the next chunk would share this one's core.
                        jax.block_until_ready(result)
                    moved: T = (
                        jax.device_get(result) if fetched else put_on(result, self._devices[0])
                    )
                    return moved
            finally:
                idle.put(device)

        pending: deque[Future[T]] = deque()
        pool = ThreadPoolExecutor(self.workers)

        def taken() -> T:
            ended = pending[0] if ordered else next(as_completed(pending))
            pending.remove(ended)
            return ended.result()

        try:
            for chunk in chunks:
                pending.append(pool.submit(work, chunk))
                if len(pending) > 2 * self.workers:
                    yield taken()
            while pending:
                yield taken()
        finally:
            pool.shutdown(cancel_futures=True)

    def stacked(self, function: Callable[..., T], chunks: Iterable[Any], *shared: Any) -> T:
        """`function(*shared, chunk)` for chunks of one shape, stacked, for a step of training.

        On cards it is one sharded call, whose result stays there.
        """
        if self.on_cpu and len(set(self._devices)) == 1:
            return _joined(self.map(function, chunks, *shared))
        together: T = _together(function, shared, _joined(chunks))
        return together

    def value_and_grad(
        self, loss: Callable[..., jax.Array], parameters: T, chunks: Iterable[Any], *shared: Any
    ) -> tuple[jax.Array, T]:
        """Σ_chunks `loss(parameters, *shared, chunk)`, and its gradient in the float arrays.

        Each chunk is differentiated alone, so memory does not grow with their number.
        """
        results = self.map(_value_and_grad, chunks, loss, parameters, shared)
        total = functools.reduce(lambda a, b: jax.tree.map(lambda x, y: x + y, a, b), results)
        value, gradient = jax.tree.map(jnp.asarray, total)
        return value, gradient


def stack(results: Iterable[Any], count: int) -> Any:
    """Stack pytrees as they arrive. Large leaves fill one array on the device, in place."""

    def store(index: int, rows: Any, row: Any) -> Any:
        if isinstance(rows, np.ndarray):
            rows[index] = row
            return rows
        return _set_row(rows, index, row).block_until_ready()

    def empty(row: Any) -> Any:
        return (jnp if count * row.nbytes > _LARGE_BYTES else np).empty(
            (count, *row.shape), row.dtype
        )

    stacked = None
    for index, result in enumerate(results):
        stacked = jax.tree.map(empty, result) if index == 0 else stacked
        stacked = jax.tree.map(functools.partial(store, index), stacked, result)
    return stacked


def host_free_bytes() -> int:
    """The host's available memory, or what a container's or batch job's limit leaves of it."""
    free = int(psutil.virtual_memory().available)
    membership = Path("/proc/self/cgroup")
    if membership.exists():
        group = Path("/sys/fs/cgroup" + membership.read_text().splitlines()[-1].partition("::")[2])
        for folder in (group, *group.parents):
            limit = folder / "memory.max"
            if limit.exists() and (text := limit.read_text().strip()).isdigit():
                free = min(free, int(text) - int(psutil.Process().memory_info().rss))
    return free


@functools.partial(chunk_jit, wide=False)
def _value_and_grad(
    loss: Callable[..., jax.Array], parameters: Any, shared: Any, chunk: Any
) -> Any:
    return eqx.filter_value_and_grad(loss)(parameters, *shared, chunk)


@eqx.filter_jit
def _together(function: Callable[..., T], shared: tuple[Any, ...], chunks: Any) -> T:
    return sharded(jax.vmap(functools.partial(function, *shared)), chunks)


def _joined(trees: Iterable[T]) -> T:
    joined: T = jax.tree.map(
        lambda *rows: (jnp if isinstance(rows[0], jax.Array) else np).stack(rows), *trees
    )
    return joined


@jax.jit(donate_argnums=0)
def _set_row(rows: jax.Array, index: int, row: jax.Array) -> jax.Array:
    return rows.at[index].set(row)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
