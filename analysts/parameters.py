"""A Flax network's parameters as a plain tree, which can be traced, trained and stored."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from flax import nnx

Net = TypeVar("Net", bound=nnx.Module)


def parameters_of(network: nnx.Module) -> Any:
    return nnx.to_pure_dict(nnx.state(network))


def network_with(parameters: Any, kind: Callable[..., Net], *shape: Hashable) -> Net:
    """`kind(*shape, rngs)` with these parameters."""
    network: Net = nnx.merge(_layout(kind, *shape)[0], parameters)
    return network


def shapes_of(kind: Callable[..., nnx.Module], *shape: Hashable) -> Any:
    """Of its parameters, without making any."""
    return nnx.to_pure_dict(_layout(kind, *shape)[1])


@functools.cache
def _layout(kind: Callable[..., nnx.Module], *shape: Hashable) -> Any:
    return nnx.split(nnx.eval_shape(lambda: kind(*shape, nnx.Rngs(0))))
