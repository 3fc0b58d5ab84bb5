"""A classical analyst: find the columns, and compare each with its repeats in the same tile.

It knows nothing of the crystal. The tile's autocorrelation gives the lattice translations; a
column much dimmer than the columns that they lead to is a vacancy, one much brighter a
substitution.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from probegym.analysts.stem.lattice import (
    peaks,
    sample,
    shifted_sum,
    translations,
    with_new,
    within,
)
from probegym.kernels.stem.filters import blur_matrix, blurred
from probegym.physics.stem.measurement import TILE_PX, Findings, FindingType, Frame, Observation

_MAX_COLUMNS = 256
_MAX_NEW = 48
_EDGE_PX = 2.2
_PEAKED = 4 / 3
"""The variance under a matched filter on a peak, over that on a flat field of its height."""


class Columns(eqx.Module):
    """The bright columns of a tile. `z` is each one's excess over its repeats, in noise units."""

    positions_nm: Float[Array, "column 2"]
    z: Float[Array, " column"]
    valid: Bool[Array, " column"]


class ColumnAnalyst(eqx.Module):
    """Adds each fresh tile's outlying columns to its findings, which are its only memory."""

    threshold: float = 3.8
    blur_a: float = 0.3

    def initial(self, key: Array) -> Findings:
        return Findings.empty()

    def __call__(self, findings: Findings, observation: Observation) -> tuple[Findings, Findings]:
        columns = find_columns(jax.lax.stop_gradient(observation.frame), self.blur_a)
        strength = jnp.where(columns.valid & observation.fresh, abs(columns.z), 0)
        strongest, index = jax.lax.top_k(strength, _MAX_NEW)
        at = columns.positions_nm[index]
        # A strong defect also shifts its neighbours a little, through the probe's tails.
        overshadowed = within(at, at, 0.3) & (strongest[None] > 2.5 * strongest[:, None])
        new = Findings(
            at,
            jnp.where(columns.z[index] < 0, FindingType.VACANCY, FindingType.SUBSTITUTION).astype(
                jnp.int32
            ),
            (strongest > self.threshold) & ~overshadowed.any(axis=1),
            jnp.maximum(jnp.sum(strength > self.threshold, dtype=jnp.int32) - _MAX_NEW, 0),
        )
        findings = with_new(findings, new)
        return findings, findings


def find_columns(frame: Frame, blur_a: float = 0.3) -> Columns:
    """The 256 brightest columns, found where the lattice puts them, so empty ones too."""
    blur = blur_matrix(blur_a / (10 * frame.pixel_nm))
    image = blurred(frame.tile * frame.electrons, blur)

    shifts, usable = translations(image)
    total, covered = shifted_sum(jnp.stack([image, jnp.ones_like(image)]), shifts, usable)
    expected = (image + total) / (1 + covered)
    at, heights = peaks(expected, _MAX_COLUMNS)
    repeats_at = at[:, None] + shifts[None]
    inside = usable[None] & _clear_of_edge(repeats_at)
    # The square root makes Poisson noise Gaussian, with the same variance at any brightness.
    own, repeats = (jnp.sqrt(jnp.maximum(sample(image, p), 0)) for p in (at, repeats_at))
    n = inside.sum(axis=1)
    low, high = _ranked(repeats, inside, (n - 1) // 2), _ranked(repeats, inside, n // 2)
    along_axis = jnp.sum(blur**2, axis=1)[jnp.round(at).astype(jnp.int32)]
    noise = (
        jnp.sqrt(
            _PEAKED * along_axis.prod(axis=1) * (1 + 1.5 / jnp.maximum(n, 1).astype(own.dtype))
        )
        / 2
    )
    z = (own - (low + high) / 2) / noise
    # Repeats that disagree among themselves are no standard to be judged by.
    beyond = jnp.maximum(
        _ranked(repeats, inside, n // 4) - own, own - _ranked(repeats, inside, n - 1 - n // 4)
    )
    bright = heights - expected.min() > 0.2 * (heights[0] - expected.min())
    return Columns(
        frame.to_nm(at),
        jnp.where(beyond > 2 * noise, z, jnp.clip(z, -2, 2)),
        bright & _clear_of_edge(at) & (n >= 3),
    )


def _clear_of_edge(at: Array) -> Array:
    """Nearer the edge, the blur sees too little of a column to measure it."""
    return ((at >= _EDGE_PX) & (at <= TILE_PX - 1 - _EDGE_PX)).all(axis=-1)


def _ranked(values: Array, valid: Array, rank: Array) -> Array:
    """Each row's valid value of a rank, counted from 0 at the smallest."""
    values = jnp.where(valid, values, jnp.inf)
    below = jnp.sum(values[:, None, :] < values[:, :, None], axis=2)
    return jnp.max(jnp.where(valid & (below <= rank[:, None]), values, 0), axis=1)
