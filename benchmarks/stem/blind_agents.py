"""The navigators and analysts that the gate's probes are made of. None reads a tile."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from probegym.analysts.stem.lattice import peaks_to_the_edge
from probegym.benchmarks.stem.navigators import Tour
from probegym.envs.stem.actions import DWELL_RANGE, Action, ActionType
from probegym.envs.stem.env import MAX_STEPS
from probegym.kernels.batching import when
from probegym.kernels.stem.filters import blur_matrix, blurred
from probegym.physics.stem.measurement import (
    MAX_FINDINGS,
    OVERVIEW_CROP_PX,
    OVERVIEW_PX,
    TILE_PX,
    Field,
    Findings,
    FindingType,
    Observation,
    resized,
)

_CROPS = OVERVIEW_PX // OVERVIEW_CROP_PX
PER_TILE = 40
PEAKS = 48


class Flood(NamedTuple):
    """`per_tile` claims of a `type` in every tile of a tour, at random or as a bare count."""

    per_tile: float
    type: int
    placed: bool


class Reading(NamedTuple):
    """The `claims` greatest extremes of the overview blurred by `blur_px`, and its level sets.

    With more claims than `PEAKS`, they flood its brightest part instead. The `type` of a
    vacancy turns the overview's sign.
    """

    blur_px: float
    claims: int
    type: int


class Sweep(eqx.Module):
    """Acquires `count` tiles of a tour and stops."""

    tour: Tour
    count: Any

    def initial(self, key: Array) -> Any:
        return self.tour.initial(key)

    def __call__(
        self, memory: Any, observation: Observation, findings: Findings, key: Array
    ) -> Any:
        after, action = self.tour(memory, observation, findings, key)
        kind = jnp.where(memory[1] < self.count, action.type, ActionType.DONE)
        return after, dataclasses.replace(action, type=kind)


class Answer(eqx.Module):
    findings: Findings

    def __call__(self, memory: None, observation: Observation) -> tuple[None, Findings]:
        return None, self.findings


class Flooder(eqx.Module):
    """Its phase map labels each tile at random."""

    field: Field = eqx.field(static=True)
    flood: Flood
    diameter_nm: Any

    def initial(self, key: Array) -> tuple[Findings, Array, Array]:
        phases = jax.random.randint(key, self.field.grid, 0, 2, jnp.int32)
        findings = dataclasses.replace(Findings.empty(), phase_map=phases).completed(self.field)
        return findings, key, jnp.float32(0)

    def __call__(self, memory: Any, observation: Observation) -> tuple[Any, Findings]:
        (findings, key, owed), flood = memory, self.flood
        key, own = jax.random.split(key)
        count, owed = jnp.divmod(owed + observation.fresh * flood.per_tile, 1)
        at = observation.frame.to_nm(jax.random.uniform(own, (PER_TILE, 2), maxval=TILE_PX))
        valid = flood.placed & (jnp.arange(PER_TILE) < count)
        findings = findings.extended(claims_at(at, flood.type, valid, self.diameter_nm))
        unplaced = findings.unplaced.at[flood.type].add(~flood.placed * count.astype(jnp.int32))
        findings = dataclasses.replace(findings, unplaced=unplaced)
        return (findings, key, owed), findings


class Surveyor(eqx.Module):
    """Passes over the whole overview, then puts the least dose on each claim, and stops."""

    field: Field = eqx.field(static=True)
    visits: Any

    def initial(self, key: Array) -> Array:
        return jnp.int32(0)  # type: ignore[no-any-return]

    def __call__(
        self, step: Array, observation: Observation, findings: Findings, key: Array
    ) -> Any:
        claim = step - _CROPS**2
        crop_px = (jnp.stack([step % _CROPS, step // _CROPS]) + 0.5) * OVERVIEW_CROP_PX + 0.5
        at = jnp.where(
            claim < 0, crop_px * self.field.overview_pixel_nm, findings.positions_nm[claim]
        )
        kinds = [ActionType.NAVIGATE, ActionType.MOVE_AND_ACQUIRE]
        kind = jnp.select([claim < 0, claim < self.visits], kinds, ActionType.DONE)
        return step + 1, Action(kind, at, dwell=DWELL_RANGE[0])


class OverviewReader(eqx.Module):
    """`shares` is how much of the field each phase usually takes, from the dimmest."""

    field: Field = eqx.field(static=True)
    reading: Reading
    shares: Any
    diameter_nm: Any

    def initial(self, key: Array) -> tuple[Array, Findings]:
        side = OVERVIEW_PX + OVERVIEW_CROP_PX
        return jnp.zeros((side, side), jnp.float32), Findings.empty().completed(self.field)

    def __call__(self, memory: Any, observation: Observation) -> tuple[Any, Findings]:
        (mosaic, findings), pixel_nm = memory, self.field.overview_pixel_nm
        x, y = (observation.position_nm / pixel_nm).astype(jnp.int32)
        mosaic = jax.lax.dynamic_update_slice(mosaic, observation.overview, (y, x))

        def read() -> Any:
            half, (blur_px, claims, kind) = OVERVIEW_CROP_PX // 2, self.reading
            image = blurred(mosaic[half:-half, half:-half], blur_matrix(blur_px, OVERVIEW_PX))
            signed = jnp.where(kind == FindingType.VACANCY, -image, image)
            peaks = peaks_to_the_edge(signed / (image.std() + 1e-12), PEAKS)[0]
            region = jax.lax.top_k(signed[::2, ::2].ravel(), MAX_FINDINGS)[1]
            at = 2.0 * jnp.stack(jnp.divmod(region, OVERVIEW_PX // 2)[::-1], axis=1)
            at = jnp.where(claims > PEAKS, at, at.at[:PEAKS].set(peaks))
            listed = claims_at(
                (at + 0.5) * pixel_nm, kind, jnp.arange(len(at)) < claims, self.diameter_nm
            )
            levels = resized(signed, self.field.grid)
            cuts = jnp.quantile(levels, jnp.cumsum(self.shares)[:-1].clip(0, 1))
            phases = jnp.sum(levels[..., None] > cuts[None, None], axis=2, dtype=jnp.int32)
            return dataclasses.replace(findings.extended(listed), phase_map=phases)

        surveyed = jnp.round(observation.step_count * MAX_STEPS) == _CROPS**2
        findings = when(surveyed & ~findings.valid.any(), read, findings)
        return (mosaic, findings), findings


def claims_at(positions_nm: Any, kind: Any, valid: Any, diameter_nm: Any) -> Findings:
    zeros = jnp.zeros(len(valid), jnp.int32)
    return Findings(positions_nm, zeros + kind, valid, 0, None, zeros + diameter_nm, zeros)
