"""Sharding a compiled computation over the local devices."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

T = TypeVar("T")
_AXIS = "probegym_rows"


def shares() -> int:
    """How many devices `sharded` would use here.

    It is one where the caller has placed the work already: under `jax.default_device`, as an
    executor's workers are, or under a mesh or a `shard_map`.
    """
    placed = _default_device() is not None or not jax.sharding.get_abstract_mesh().empty
    return 1 if placed else jax.local_device_count()


def sharded(function: Callable[..., T], *rows: Any) -> T:
    """`function(*rows)`, with each device taking a share of the first axis of every leaf.

    Rows must not depend on each other, and every leaf of the result has one for each. What the
    function closes over is copied to all devices, and its gradient is summed over them.
    """
    count, devices = len(jax.tree.leaves(rows)[0]), shares()
    if min(count, devices) == 1:
        return function(*rows)
    spec, mesh = PartitionSpec(_AXIS), Mesh(np.array(jax.local_devices()), (_AXIS,))
    each = jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)

    def padded(*rows: Any) -> T:
        if count % devices == 0:
            return each(*rows)
        repeated = np.arange(count + -count % devices).clip(max=count - 1)
        found = each(*jax.tree.map(lambda leaf: jnp.asarray(leaf)[repeated], rows))
        kept: T = jax.tree.map(lambda leaf: leaf[:count], found)
        return kept

    result: T = jax.jit(padded)(*rows)
    return result


def current_device() -> Any:
    """Where work that is not sharded runs."""
    return _default_device() or jax.local_devices()[0]


def staying(tree: Any) -> AbstractContextManager[Any]:
    """Keeps work on the one device that the user has put some of its arguments on, if any.

    It sees through `grad` and `vmap`. Under `jit` an argument's place is not yet known.
    """
    for leaf in jax.tree.leaves(tree) if shares() > 1 else ():
        while isinstance(leaf, jax.core.Tracer):
            leaf = getattr(leaf, "primal", getattr(leaf, "val", None))
        if isinstance(leaf, jax.Array) and leaf.committed and len(leaf.devices()) == 1:
            there: AbstractContextManager[Any] = jax.default_device(*leaf.devices())
            return there
    return nullcontext()


def card_bytes() -> int | None:
    """All that JAX may allocate on the current card, or None on a CPU."""
    device = current_device()
    return None if device.platform == "cpu" else int(device.memory_stats()["bytes_limit"])


def _default_device() -> Any:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str) else chosen
