"""Maps compiled chunks of work over the cores of a CPU or over local accelerators."""

import functools
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import psutil

from probegym.physics.devices import current_device, sharded, shares
from probegym.physics.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")

Progress = Callable[[int, int], None]
"""Called with the amount of work done and the total."""

PROGRAMS = 8
"""How many programs `compiled_ahead` keeps. Each holds some 3,000 of the 65,530 maps allowed."""

_LARGE_BYTES = 2**22

# XLA would split each operation over the cores that other chunks are using, which moves every
# array between their caches; a chunk on one core is 15-25% faster.
_ONE_CORE = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# With these vectors jaxlib 0.10.2 computes every arctangent as zero.
_WIDE = _ONE_CORE | {"xla_cpu_prefer_vector_width": 512}


def chunk_jit(function: Callable[P, T], wide: bool = True) -> Callable[P, T]:
    """Compile a chunk for one worker. Arguments other than arrays are static.

    Under an outer transformation the chunk becomes part of that computation instead. One that may
    call `jnp.arctan` or `jnp.arctan2`, as a user's code may, must not be `wide`.
    """

    def call(arrays: list[Any], rest: Any) -> T:
        args, kwargs = join_arrays(arrays, rest)
        return function(*args, **kwargs)

    call.__name__ = function.__name__
    alone = jax.jit(call, static_argnums=1, compiler_options=_WIDE if wide else _ONE_CORE)
    nested = jax.jit(call, static_argnums=1)

    @functools.wraps(function)
    def compiled(*args: P.args, **kwargs: P.kwargs) -> T:
        arrays, rest = split_arrays((args, kwargs))
        result: T = (nested if is_traced(arrays) else alone)(arrays, rest)
        return result

    return compiled


def compiled_ahead(function: Callable[..., T], *args: Any) -> Callable[[], T]:
    """`function(*args)`, compiled for one worker and ready to run, so that the run can be timed.

    Arguments other than arrays are static.
    """
    arrays = jax.device_put(split_arrays(args)[0], current_device())
    return functools.partial(_program(function, args), arrays)


def needed_bytes(function: Callable[..., Any], *args: Any) -> int:
    """The memory that a worker takes to run `function(*args)`, by the compiler's own count."""
    stats = _program(function, args).memory_analysis()
    return int(stats.argument_size_in_bytes + stats.temp_size_in_bytes + stats.output_size_in_bytes)


def _program(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    device, x64 = current_device(), bool(jax.config.read("jax_enable_x64"))
    lock, compiled = _slot(function, shape_key(args), device, x64)
    with lock:
        if not compiled:
            program = lowered(function, *_put(args, device))
            compiled.append(program.compile(_ONE_CORE if "atan" in program.as_text() else _WIDE))
    return compiled[0]


def lowered(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, traced anew for one worker."""
    arrays, rest = split_arrays(args)
    with jax.default_device(current_device()):
        return jax.jit(lambda own: function(*join_arrays(own, rest))).lower(arrays)


def shape_key(tree: Any) -> Any:
    """Equal for trees that differ only in the values of their arrays."""
    arrays, rest = split_arrays(tree)
    return rest, tuple(None if a is None else (a.shape, a.dtype) for a in arrays)


@functools.lru_cache(maxsize=PROGRAMS)
def _slot(*key: Any) -> tuple[threading.Lock, list[Any]]:
    return threading.Lock(), []


def split_arrays(tree: Any) -> tuple[list[Any], Any]:
    """A tree's arrays, and the hashable rest of it. Quicker than `eqx.partition`."""
    leaves, structure = jax.tree.flatten(tree)
    arrays = [leaf if eqx.is_array(leaf) else None for leaf in leaves]
    return arrays, (structure, tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves))


def join_arrays(arrays: list[Any], rest: Any) -> Any:
    structure, others = rest
    leaves = [other if a is None else a for a, other in zip(arrays, others, strict=True)]
    return jax.tree.unflatten(structure, leaves)


def is_traced(tree: Any) -> bool:
    """Whether any leaf is being traced by jit, vmap or grad."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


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
        copies = {device: _put(shared, device) for device in set(self._devices)}
        idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for device in self._devices:
            idle.put(device)

        def work(chunk: Any) -> T:
            device = idle.get()
            try:
                with jax.enable_x64(x64), jax.default_device(device):
                    result = function(*copies[device], chunk if fetched else _put(chunk, device))
                    if self.on_cpu:  # Or else the next chunk would share this one's core.
                        jax.block_until_ready(result)
                    moved: T = jax.device_get(result) if fetched else _put(result, self._devices[0])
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


def _put(tree: T, device: Any) -> T:
    moved: T = jax.tree.map(lambda x: jax.device_put(x, device) if eqx.is_array(x) else x, tree)
    return moved
