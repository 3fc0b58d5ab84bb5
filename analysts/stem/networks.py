"""The analyst's networks, in Flax. Images are [batch, y, x, channel]."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp
import pydantic
from flax import nnx
from jaxtyping import Array

from probegym.analysts.parameters import network_with, parameters_of
from probegym.analysts.stem.view import COLUMN_TRAITS, LEVELS, PATCH_PX, TRAITS, Sketch, View
from probegym.physics.settings import Settings
from probegym.physics.stem.measurement import MAX_PHASES, MORPHOLOGIES

SPECIMENS = ("crystal", "particle", "featureless", "unfamiliar")
"""The router's classes."""
NO_PHASES = MAX_PHASES
"""The phase network's class for a crystal of one phase."""
HIDDEN = 64

_Widths = Annotated[
    tuple[Annotated[int, pydantic.Field(ge=1, le=1024)], ...],
    pydantic.Field(min_length=1, max_length=4),
]
_INIT = nnx.initializers.he_normal()


class Widths(Settings):
    """The channels at each level of each network, and how many atom finders there are."""

    finder: _Widths = (16, 24, 32)
    defects: _Widths = (16, 24, 32)
    phases: _Widths = (12, 16, 24)
    particles: _Widths = (32, 48, 64)
    router: _Widths = (12, 16, 24)
    members: Annotated[int, pydantic.Field(ge=1, le=16)] = 3


class _Pair(nnx.Module):
    """Two 3 × 3 convolutions; the caller applies the last ReLU."""

    def __init__(self, inputs: int, width: int, rngs: nnx.Rngs) -> None:
        self.first, self.second = _conv(inputs, width, rngs), _conv(width, width, rngs)

    def __call__(self, x: Array) -> Array:
        return self.second(nnx.relu(self.first(x)))


class _Head(nnx.Module):
    """Dense layers on an image's features and a vector of traits."""

    def __init__(self, features: int, traits: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.image = nnx.Linear(features, HIDDEN, rngs=rngs)
        self.traits = nnx.Linear(traits, HIDDEN, kernel_init=_INIT, rngs=rngs)
        self.mix = nnx.Linear(2 * HIDDEN, 2 * HIDDEN, kernel_init=_INIT, rngs=rngs)
        self.last = nnx.Linear(2 * HIDDEN, HIDDEN, rngs=rngs)
        self.out = nnx.Linear(HIDDEN, outputs, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, x: Array, traits: Array) -> tuple[Array, Array]:
        """The outputs, and the last hidden layer."""
        both = jnp.concatenate([self.image(x.reshape(len(x), -1)), self.traits(traits)], axis=1)
        hidden = self.last(nnx.silu(self.mix(nnx.silu(both))))
        return self.out(nnx.silu(hidden)), hidden


class UNet(nnx.Module):
    """The logit that each pixel is a column's centre. It works on blocks of 4 × 4 pixels."""

    def __init__(self, widths: tuple[int, ...], rngs: nnx.Rngs) -> None:
        steps = list(zip(widths[1:], widths, strict=False))[::-1]
        self.down = nnx.List(
            [_Pair(*pair, rngs) for pair in zip((8, *widths), widths, strict=False)]
        )
        self.widen = nnx.List([nnx.Linear(deep, 4 * width, rngs=rngs) for deep, width in steps])
        self.up = nnx.List([_Pair(2 * width, width, rngs) for _, width in steps])
        self.out = nnx.Linear(widths[0], 16, bias_init=nnx.initializers.constant(-2), rngs=rngs)

    def __call__(self, views: View) -> Array:
        x, skips = _to_blocks(_pooled(jnp.stack([views.image, views.expected], -1) / 2), 2), []
        for level, pair in enumerate(self.down):
            x = nnx.relu(pair(_pooled(x) if level else x))
            skips.append(x)
        for widen, pair, skip in zip(self.widen, self.up, skips[-2::-1], strict=True):
            x = nnx.relu(pair(jnp.concatenate([_from_blocks(widen(x), 2), skip], axis=-1)))
        return _from_blocks(self.out(x), 4)[..., 0]


class DefectNet(nnx.Module):
    """The logits of pristine, vacancy and substitution for the patch around a column."""

    def __init__(self, widths: tuple[int, ...], rngs: nnx.Rngs) -> None:
        pairs = zip((12, *widths), widths, strict=False)
        self.convs = nnx.List([_conv(*pair, rngs) for pair in pairs])
        self.head = _Head((PATCH_PX >> len(widths)) ** 2 * widths[-1], COLUMN_TRAITS, 3, rngs)

    def __call__(self, patches: Array, traits: Array) -> Array:
        x = _to_blocks(patches, 2)
        for level, conv in enumerate(self.convs):
            x = nnx.relu(conv(_pooled(x) if level else x))
        return self.head(x, traits)[0]


class ResNet(nnx.Module):
    """One residual block a level on a 32 × 32 image, which each level halves."""

    def __init__(
        self, channels: int, widths: tuple[int, ...], traits: int, outputs: int, rngs: nnx.Rngs
    ) -> None:
        pairs = zip((channels, *widths), widths, strict=False)
        self.halve = nnx.List(
            [nnx.Linear(4 * a, b, kernel_init=_INIT, rngs=rngs) for a, b in pairs]
        )
        self.blocks = nnx.List([_Pair(width, width, rngs) for width in widths])
        self.head = _Head((PATCH_PX >> len(widths)) ** 2 * widths[-1], traits, outputs, rngs)

    def __call__(self, x: Array, traits: Array) -> tuple[Array, Array]:
        for halve, block in zip(self.halve, self.blocks, strict=True):
            x = halve(_to_blocks(x, 2))
            x = nnx.relu(x + 0.3 * block(nnx.relu(x)))
        return self.head(x, traits)


class Networks(nnx.Module):
    """All of the analyst's networks. Their methods take batches."""

    def __init__(self, widths: Widths, rngs: nnx.Rngs) -> None:
        self.finders = nnx.List([UNet(widths.finder, rngs) for _ in range(widths.members)])
        self.defects = DefectNet(widths.defects, rngs)
        self.phases = ResNet(3, widths.phases, TRAITS, MAX_PHASES + 1, rngs)
        self.particles = ResNet(16, widths.particles, LEVELS, 5 + len(MORPHOLOGIES), rngs)
        self.router = ResNet(3, widths.router, TRAITS, len(SPECIMENS), rngs)

    def particle(self, sketches: Sketch) -> dict[str, Array]:
        """The particle that reaches furthest into each tile. Lengths are in tile widths.

        `error` is the scale of the Laplace distribution of each coordinate's error.
        """
        out = self.particles(_to_blocks(sketches.image[..., None], 4), sketches.levels)[0]
        return {
            "logit": out[:, 0],
            "centre": out[:, 1:3],
            "log_diameter": out[:, 3],
            "error": 0.004 + jnp.exp(out[:, 4] - 1),
            "morphology": out[:, 5:],
        }


def initial_parameters(widths: Widths, key: Array) -> Any:
    return parameters_of(Networks(widths, nnx.Rngs(key)))


def networks(widths: Widths, parameters: Any) -> Networks:
    """The networks with these parameters, which may be traced."""
    return network_with(jax.tree.map(jnp.asarray, parameters), Networks, widths)


def _conv(inputs: int, width: int, rngs: nnx.Rngs) -> nnx.Conv:
    return nnx.Conv(inputs, width, (3, 3), kernel_init=_INIT, rngs=rngs)


def _pooled(x: Array) -> Array:
    return (x[:, ::2, ::2] + x[:, 1::2, ::2] + x[:, ::2, 1::2] + x[:, 1::2, 1::2]) / 4


def _to_blocks(x: Array, side: int) -> Array:
    """Each square of pixels becomes the channels of one."""
    n, rows, columns, _ = x.shape
    x = x.reshape(n, rows // side, side, columns // side, -1).swapaxes(2, 3)
    return x.reshape(n, rows // side, columns // side, -1)


def _from_blocks(x: Array, side: int) -> Array:
    n, rows, columns, _ = x.shape
    x = x.reshape(n, rows, columns, side, -1).swapaxes(2, 3)
    return x.reshape(n, rows * side, columns * side, -1)
