"""What monitors count, and its errors.

Rays are not independent: they are spread evenly, aimed and split. So a run is made of replicates
that are, and every error comes from their scatter.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float


class Sums(NamedTuple):
    """For each replicate: weight and events; and by axis, the weighted mean and Σw(u − mean)²."""

    weight: Float[Array, " replicate"]
    events: Float[Array, " replicate"]
    mean: Float[Array, "replicate axis"]
    squares: Float[Array, "replicate axis"]


class Reading(eqx.Module):
    """A monitor's intensity in n/s, and by axis the mean and width of its bins' centres.

    Errors are one standard deviation. `events` is how many rays plain sampling would be expected to
    count. With no events everything is zero.
    """

    intensity: Float[Array, ""]
    mean: Float[Array, " axis"]
    std: Float[Array, " axis"]
    error: Float[Array, ""]
    mean_error: Float[Array, " axis"]
    std_error: Float[Array, " axis"]
    events: Float[Array, ""]


def sums(weight: Array, share: Array, centres: Sequence[Array]) -> Sums:
    """Over the last axis. Rays that do not count have zeros for all three."""
    total = weight.sum(-1)
    means = [_ratio((weight * u).sum(-1), total, jnp) for u in centres]
    squares = [
        (weight * (u - mean[:, None]) ** 2).sum(-1) for u, mean in zip(centres, means, strict=True)
    ]
    none = jnp.zeros((len(total), 0), total.dtype)
    by_axis = (jnp.stack(part, -1) if part else none for part in (means, squares))
    return Sums(total, share.sum(-1), *by_axis)


def merged(old: Sums, new: Sums) -> Sums:
    """Of both sets of rays, without the cancellation that raw moments would suffer."""
    total, gap = old.weight + new.weight, new.mean - old.mean
    part = _ratio(new.weight, total, jnp)[:, None]
    squares = old.squares + new.squares + gap**2 * old.weight[:, None] * part
    return Sums(total, old.events + new.events, old.mean + gap * part, squares)


def estimates(tallied: Sums, rays: Any, xp: Any = jnp) -> tuple[Any, Any, Any]:
    """Intensity, mean and std, linearised by replicate: their average is the pooled value, and
    their scatter gives its error. `rays` counts those of each replicate."""
    intensity = tallied.weight / rays
    part = _ratio(intensity, intensity.mean(), xp)[:, None]
    mean = (part * tallied.mean).mean(0, keepdims=True)
    own = _ratio(tallied.squares, tallied.weight[:, None], xp) + (tallied.mean - mean) ** 2
    std = xp.sqrt((part * own).mean(0, keepdims=True))
    spread = _ratio(part * (own - std**2), 2 * std, xp)
    return intensity, mean + part * (tallied.mean - mean), std + spread


def standard_error(values: Any, xp: Any = jnp) -> Any:
    """Of the mean over the first axis. That of a single value is the value itself."""
    scale = xp.abs(values).max(0, keepdims=True)
    if len(values) < 2:
        return scale[0]
    return _ratio(values, scale, xp).std(0) * scale[0] / (len(values) - 1) ** 0.5


def reading(tallied: Sums, rays: Any, xp: Any = jnp) -> Reading:
    parts = estimates(tallied, rays, xp)
    (a, b, c), (d, e, f) = (p.mean(0) for p in parts), (standard_error(p, xp) for p in parts)
    return Reading(a, b, c, d, e, f, tallied.events.sum())


def _ratio(above: Any, below: Any, xp: Any) -> Any:
    return above / xp.where(below > 0, below, xp.inf)
