"""STEMGym's heuristic analyst: a running z-score of peak values."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from probegym.analysts.stem.lattice import peaks, with_new, within
from probegym.kernels.stem.filters import blur_matrix, blurred
from probegym.physics.stem.measurement import Findings, FindingType, Observation

_MAX_PEAKS = 256
_BLUR_PX, _APART_PX, _FLOOR = 1.5, 6, 0.2
_WARM_UP, _Z = 10, 1.5

Memory = tuple[Findings, Float[Array, "3"]]
"""The findings, and the count, sum and sum of squares of all peak values so far."""


class HeuristicAnalyst(eqx.Module):
    """Peaks 1.5 deviations below the running mean are vacancies, those above substitutions.

    The paper's gives only counts, which score nothing under `strict`; `placed` gives positions.
    """

    placed: bool = False

    def initial(self, key: Array) -> Memory:
        counts = jnp.zeros(len(FindingType), jnp.int32)
        return dataclasses.replace(Findings.empty(), unplaced=counts), jnp.zeros(3, jnp.float32)

    def __call__(self, memory: Memory, observation: Observation) -> tuple[Memory, Findings]:
        (findings, moments), frame = memory, jax.lax.stop_gradient(observation.frame)
        at, values, found = bright_peaks(frame.tile)
        found &= observation.fresh
        values = jnp.where(found, values, 0)
        moments += jnp.stack([found.sum().astype(values.dtype), values.sum(), values @ values])
        mean, square = moments[1:] / jnp.maximum(moments[0], 1)
        z = (values - mean) / jnp.sqrt(jnp.maximum(square - mean**2, 1e-20))
        odd = found & (moments[0] > _WARM_UP) & (abs(z) > _Z)
        types = jnp.where(z < 0, FindingType.VACANCY, FindingType.SUBSTITUTION).astype(jnp.int32)
        if self.placed:
            findings = with_new(findings, Findings(frame.to_nm(at), types, odd))
        else:
            counts = findings.unplaced.at[types].add(odd.astype(jnp.int32))
            findings = dataclasses.replace(findings, unplaced=counts)
        return (findings, moments), findings


def bright_peaks(tile: Array) -> tuple[Array, Array, Array]:
    """The (x, y) pixels and raw values of a tile's peaks, and which of them count as columns."""
    at, heights = peaks(blurred(tile, blur_matrix(_BLUR_PX)), _MAX_PEAKS)
    crowded = jnp.tril(within(at, at, _APART_PX), -1).any(axis=1)
    x, y = jnp.round(at).astype(jnp.int32).T
    return at, tile[y, x], (heights > _FLOOR * heights[0]) & ~crowded
