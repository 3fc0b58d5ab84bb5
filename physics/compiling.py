"""Compiling a chunk of work for one core or card."""

import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import equinox as eqx
import jax

from probegym.physics.devices import card_bytes, current_device

P = ParamSpec("P")
T = TypeVar("T")

PROGRAMS = 8
"""How many programs are kept. A CPU's each hold some 3,000 of the 65,530 maps allowed."""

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
    lock, compiled = _slots(device)(function, shape_key(args), x64)
    with lock:
        if not compiled:
            program = lowered(function, *put_on(args, device))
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


def programs_kept() -> int:
    """For each device. Cards have `PROGRAMS` each, and the devices of a CPU share them."""
    return PROGRAMS if card_bytes() else max(PROGRAMS // jax.local_device_count(), 2)


@functools.cache
def _slots(device: Any) -> Callable[..., tuple[threading.Lock, list[Any]]]:
    return functools.lru_cache(programs_kept())(lambda *key: (threading.Lock(), []))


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


def put_on(tree: T, device: Any) -> T:
    moved: T = jax.tree.map(lambda x: jax.device_put(x, device) if eqx.is_array(x) else x, tree)
    return moved
