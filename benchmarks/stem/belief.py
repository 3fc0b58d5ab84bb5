"""The scan policy's map of where the unseen defects lie, given the analyst's findings so far.

Two smooth estimators feed a small network that is applied to each tile: Gaussian averages of the
visits, and a Bayesian filter over straight bands. Another network sets the widths, weights and
priors of both from the circumstances.
"""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from probegym.benchmarks.layers import Layers, forward, new_layers
from probegym.benchmarks.stem.navigators import MAX_VISITS

CIRCUMSTANCES = 8
LEVELS = (0.0, 2.0, 4.5)
"""The log odds above which a claim counts once more."""

_PHASES, _ANGLES = 3, 32
_OFFSETS = np.linspace(-0.72, 0.72, 48, dtype=np.float32)
_DEFAULTS: dict[str, Any] = {
    "evidence": np.log([0.5, 0.3, 0.2, 0.1]),
    "efficiency": np.array([-1.0]),
    "prior": np.log([1.0, 1.0]),
    "lengths": np.log([[0.03, 0.03], [0.1, 0.1], [0.2, 0.06]]),
    "widths": np.log([0.03, 0.06, 0.12]),
    "contrasts": np.log([20.0, 10.0, 5.0]),
    "phases": np.zeros((2, _PHASES)),
    "bands": np.zeros((4, 3)),
    "hint": np.zeros(6),
    "gain": np.zeros(1),
}
"""What the first network adds to. Lengths are logarithms of shares of the field's longer side."""
_TILE_FEATURES = 3 * (3 + _PHASES) + 3 + len(_DEFAULTS["hint"])


class Survey(eqx.Module):
    """The visits in order, of which `count` are made. `claims` has a column for each of `LEVELS`.

    `scales` are logarithms of the reference dose, the pixel size and the field's side.
    """

    count: Int[Array, ""]
    tiles: Int[Array, " visit"]
    dwells: Float[Array, " visit"]
    zooms: Float[Array, " visit"]
    brightness: Float[Array, " visit"]
    claims: Float[Array, "visit level"]
    phases: Int[Array, " visit"]
    uncertainty: Float[Array, " visit"]
    scales: Float[Array, "3"]

    @property
    def made(self) -> Float[Array, " visit"]:
        return (jnp.arange(MAX_VISITS) < self.count).astype(jnp.float32)

    def visited(self, grid: tuple[int, int]) -> Bool[Array, " tile"]:
        return jnp.zeros(math.prod(grid), bool).at[self.tiles].max(self.made > 0)

    def circumstances(self) -> Float[Array, " circumstance"]:
        def mean(values: Array) -> Array:
            return self.made @ values.astype(jnp.float32) / jnp.maximum(self.made.sum(), 1)

        found = (self.made @ self.claims[:, 0] + 0.5) / (self.made.sum() + 2)
        rest = mean(self.brightness), mean(self.phases >= 0), mean(self.phases == 2)
        progress = self.made.mean() * 2 - 1, jnp.log(found) / 2 + 0.5
        return jnp.concatenate([self.scales, jnp.stack([*rest, *progress])])


def new_belief(key: Array) -> dict[str, Layers]:
    """Parameters that rate all tiles alike."""
    keys, outputs = jax.random.split(key), sum(part.size for part in _DEFAULTS.values())
    return {
        "settings": new_layers(keys[0], (CIRCUMSTANCES, 32, outputs), 0),
        "tiles": new_layers(keys[1], (_TILE_FEATURES, 24, 16, 1), 0),
    }


def log_rates(belief: dict[str, Layers], survey: Survey, grid: tuple[int, int]) -> Array:
    """For each tile the logarithm of the defects expected in it, up to a constant."""
    with jax.numpy_rank_promotion("allow"):
        return _log_rates(belief, survey, grid)


def _log_rates(belief: dict[str, Layers], survey: Survey, grid: tuple[int, int]) -> Array:
    changes = forward(belief["settings"], survey.circumstances())
    ends = np.cumsum([part.size for part in _DEFAULTS.values()])[:-1]
    own = {
        name: np.float32(usual) + change.reshape(usual.shape)
        for (name, usual), change in zip(_DEFAULTS.items(), jnp.split(changes, ends), strict=True)
    }
    evidence = jnp.column_stack([survey.claims, survey.uncertainty]) @ jnp.exp(own["evidence"])
    exposure = -jnp.expm1(-survey.dwells * jnp.exp(-own["efficiency"])) / survey.zooms**2
    channels = [evidence, exposure, survey.uncertainty, jax.nn.one_hot(survey.phases, _PHASES)]
    visits = jnp.column_stack(channels) * survey.made[:, None]
    usual = (visits[:, 0].sum() + 0.5) / (visits[:, 1].sum() + 2)

    axes = [(np.arange(n, dtype="f4") - (n - 1) / 2) / max(grid) for n in grid]
    places = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2)
    at, features = jnp.asarray(places)[survey.tiles], []
    for index, lengths in enumerate(jnp.exp(own["lengths"])):
        apart: list[Any] = [axis[:, None] - at[:, k] for k, axis in enumerate(axes)]
        # The last average wraps round the field, as an alloy's pattern does.
        apart = [jnp.sin(np.pi * d) / np.pi for d in apart] if index == 2 else apart
        down, across = (jnp.exp(-0.5 * (d / lengths[1 - k]) ** 2) for k, d in enumerate(apart))
        near = jnp.einsum("rvk,cv->rck", down[..., None] * visits, across).reshape(len(places), -1)
        rate = jnp.log((near[:, 0] / usual + 1) / (near[:, 1] + 1))
        features += [rate, jnp.log1p(4 * near[:, 1]) / 2, near[:, 2:] / (near[:, 1:2] + 0.05)]
    bands = _bands(own, at, visits, places)
    features += [bands, 4 * (places**2).sum(axis=1), 4 * abs(places).max(axis=1) ** 2]
    features.append(jnp.broadcast_to(own["hint"], (len(places), len(own["hint"]))))
    return forward(belief["tiles"], jnp.column_stack(features))[:, 0] + own["gain"] * bands


def _bands(own: dict[str, Array], at: Array, visits: Array, places: np.ndarray) -> Array:
    """The log of the posterior mean rate, if it is b·(1 + contrast·Gaussian) about a straight line.

    Counts are Poisson, b has a Gamma prior, and the lines differ in width, angle and offset.
    """
    angles = np.arange(_ANGLES, dtype="f4") * np.float32(np.pi / _ANGLES)
    normals, offsets = np.stack([np.cos(angles), np.sin(angles)]), _OFFSETS
    step = offsets[1] - offsets[0]
    shares = jnp.maximum(1 - abs((at @ normals)[..., None] - offsets) / step, 0)
    counts, exposure, _, *phases = jnp.einsum("vk,vab->kab", visits, shares)

    square = ((offsets[:, None] - offsets) / jnp.exp(own["widths"])[:, None, None]) ** 2
    core, flanks = (jnp.exp(-jnp.minimum(square / n, 30)) for n in (2, 8))
    profile = 1 + jnp.exp(own["contrasts"])[:, None, None] * core
    shape = jnp.exp(own["prior"][0]) + counts[0].sum()
    rate = 10 * jnp.exp(own["prior"][1]) + exposure @ profile
    odds = counts @ jnp.log(profile) - shape * jnp.log(rate)
    for weights, form in zip(own["phases"], (core, flanks), strict=True):
        odds += jnp.tensordot(weights, jnp.stack(phases), 1) @ form
    bias, central, level, exact = own["bands"][..., None, None]
    odds += bias - central * 10 * offsets**2 + level * np.cos(2 * angles)[:, None]
    odds += 4 * exact * (angles == 0)[:, None]
    weights = jnp.exp(odds - jax.lax.stop_gradient(odds.max())) / rate
    along = jnp.sum(weights @ profile, axis=0)

    bins = np.rint((places @ normals - offsets[0]) / step).astype(np.int32)
    rates = along[np.arange(_ANGLES), bins].sum(axis=1)
    return jnp.log(rates / rates.mean())
