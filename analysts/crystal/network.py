"""A small convolutional network that names a crystal's symmetry from single views."""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt8

from probegym.analysts.checkpoints import shipped, trained_weights
from probegym.analysts.parameters import network_with, parameters_of, shapes_of
from probegym.physics.crystal.symmetry import GROUP_SYSTEMS
from probegym.physics.files import PathLike

FORMAT, FORMAT_VERSION = "probegym/crystal-network", 1
SIZE = 96
_WIDTHS = (24, 40, 56)


class Network(nnx.Module):
    """Three strided convolutions and two dense layers. The last has 7 + 230 outputs.

    A stride is taken by folding pixels into channels, which a CPU differentiates faster.
    """

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.patches = nnx.Linear(4 * 4 * 4, _WIDTHS[0], rngs=rngs)
        self.convolutions = nnx.List(
            [nnx.Conv(4 * a, b, (2, 2), rngs=rngs) for a, b in pairwise(_WIDTHS)]
        )
        self.hidden = nnx.Linear((SIZE // 16) ** 2 * _WIDTHS[-1], 96, rngs=rngs)
        self.last = nnx.Linear(96, 7 + 230, rngs=rngs)

    def __call__(self, thumbnails: UInt8[Array, "view y x 4"]) -> Float[Array, "view 237"]:
        x = jax.nn.relu(self.patches(_folded(thumbnails, 4).astype(jnp.float32) * (3 / 255)))
        for convolution in self.convolutions:
            x = jax.nn.relu(convolution(_folded(x, 2)))
        return self.last(jax.nn.relu(self.hidden(x.reshape(len(x), -1))))


def _folded(x: Array, step: int) -> Array:
    views, side = len(x), x.shape[1] // step
    return x.reshape(views, side, step, side, -1).swapaxes(2, 3).reshape(views, side, side, -1)


def thumbnail(image: UInt8[Array | np.ndarray, "y x 3"]) -> UInt8[Array, "96 96 4"]:
    """The ink in each colour, and the black ink alone, which keeps the thin dashes in sight."""
    ink = 255 - jnp.asarray(image, jnp.float32)
    both = jnp.concatenate([ink, 4 * (ink.min(-1, keepdims=True) - 64).clip(0)], axis=-1)
    small = jax.image.resize(both, (SIZE, SIZE, 4), "linear")
    return jnp.round(small.clip(0, 255)).astype(jnp.uint8)


def initial_parameters(key: Array) -> Any:
    return parameters_of(Network(nnx.Rngs(key)))


def log_chances(parameters: Any, thumbnails: Array) -> tuple[Array, Array]:
    """Of each system, [view, 7], and of each group within its system, [view, 230]."""
    logits = network_with(parameters, Network)(thumbnails)
    systems, groups = logits[:, :7], logits[:, 7:]
    member = np.arange(1, 8)[:, None] == GROUP_SYSTEMS[None, 1:]
    totals = jax.nn.logsumexp(groups[:, None], axis=-1, where=member[None], b=member[None])
    return jax.nn.log_softmax(systems), groups - totals[:, GROUP_SYSTEMS[1:] - 1]


def best_answer(systems: Float[Array, " 7"], groups: Float[Array, " 230"], answers: int) -> Array:
    """From the mean of the views' `log_chances`: one of 7 systems, or of 230 groups."""
    scores = systems if answers == 7 else groups + systems[GROUP_SYSTEMS[1:] - 1]
    return scores.argmax().astype(jnp.int32) + 1


def load_network(folder: PathLike | None = None) -> Any:
    """The shipped parameters, or those that `train_classifier` left in a folder."""
    own = shipped("analysts.crystal", "v1") if folder is None else folder
    return trained_weights(own, {FORMAT: FORMAT_VERSION}, shapes_of(Network))
