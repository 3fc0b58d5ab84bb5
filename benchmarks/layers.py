"""Dense layers as plain arrays, which any trainer can fill."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
from jaxtyping import Array

Layers = list[tuple[Array, Array]]
"""Each layer's weights, [input, output], and biases."""


def new_layers(key: Array, sizes: Sequence[int], last_scale: float = 1.0) -> Layers:
    """Normal weights of variance 1/inputs, and no biases."""
    layers = []
    for index, shape in enumerate(pairwise(sizes)):
        scale = (last_scale if index == len(sizes) - 2 else 1) / shape[0] ** 0.5
        weights = jax.random.normal(jax.random.fold_in(key, index), shape, jnp.float32)
        layers.append((scale * weights, jnp.zeros(shape[1], jnp.float32)))
    return layers


def forward(layers: Layers, x: Array, activation: Callable[[Array], Array] = jnp.tanh) -> Array:
    """Along the last axis. The last layer is linear."""
    for index, (weights, biases) in enumerate(layers):
        x = (activation(x) if index else x) @ weights
        x += jnp.broadcast_to(biases, x.shape)
    return x
