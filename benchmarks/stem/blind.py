"""The gate's probes for the STEM tasks. None reads a tile."""

import dataclasses
import math
from itertools import product
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.analysts.stem.lattice import peaks_to_the_edge
from probegym.benchmarks.agents import Agent
from probegym.benchmarks.gate import Plan, Probe
from probegym.benchmarks.stem.navigators import Tour
from probegym.envs.stem.actions import DWELL_RANGE, Action, ActionType
from probegym.envs.stem.env import MAX_STEPS
from probegym.envs.stem.task import ParticleCensus, PhaseMapping, StemTask
from probegym.kernels.batching import when
from probegym.kernels.stem.filters import blur_matrix, blurred
from probegym.oracle.stem.key import phase_pixels
from probegym.physics.seeds import truth_stream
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

CEILING = 0.05

_CROPS = OVERVIEW_PX // OVERVIEW_CROP_PX
_PER_TILE = 40
_PEAKS = 48
_OTHERS = 6
_USUAL, _USUAL_OVER = -2, 64


class Constant(NamedTuple):
    """After `tiles` tiles: `claims` of a `type` on an even grid, and one `phase` everywhere.

    The phase `_USUAL` gives each tile the label that is most peculiar to it in training worlds.
    """

    tiles: int
    claims: int = 0
    type: int = 0
    phase: int = -1


class Flood(NamedTuple):
    """`per_tile` claims of a `type` in every tile of a tour, at random or as a bare count."""

    per_tile: float
    type: int
    placed: bool


class Reading(NamedTuple):
    """The `claims` greatest extremes of the overview blurred by `blur_px`, and its level sets.

    With more claims than `_PEAKS`, they flood its brightest part instead. The `type` of a
    vacancy turns the overview's sign.
    """

    blur_px: float
    claims: int
    type: int


class Other(NamedTuple):
    """After `tiles` tiles, the whole truth of a training seed."""

    tiles: int
    seed: int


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
        at = observation.frame.to_nm(jax.random.uniform(own, (_PER_TILE, 2), maxval=TILE_PX))
        valid = flood.placed & (jnp.arange(_PER_TILE) < count)
        findings = findings.extended(_claims(at, flood.type, valid, self.diameter_nm))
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
            peaks = peaks_to_the_edge(signed / (image.std() + 1e-12), _PEAKS)[0]
            region = jax.lax.top_k(signed[::2, ::2].ravel(), MAX_FINDINGS)[1]
            at = 2.0 * jnp.stack(jnp.divmod(region, OVERVIEW_PX // 2)[::-1], axis=1)
            at = jnp.where(claims > _PEAKS, at, at.at[:_PEAKS].set(peaks))
            listed = _claims(
                (at + 0.5) * pixel_nm, kind, jnp.arange(len(at)) < claims, self.diameter_nm
            )
            levels = resized(signed, self.field.grid)
            cuts = jnp.quantile(levels, jnp.cumsum(self.shares)[:-1].clip(0, 1))
            phases = jnp.sum(levels[..., None] > cuts[None, None], axis=2, dtype=jnp.int32)
            return dataclasses.replace(findings.extended(listed), phase_map=phases)

        surveyed = jnp.round(observation.step_count * MAX_STEPS) == _CROPS**2
        findings = when(surveyed & ~findings.valid.any(), read, findings)
        return (mosaic, findings), findings


def plan(task: StemTask) -> Plan:
    """The probes know what a task's statement tells: the usual counts, sizes and phases."""
    env, field = task.env, task.env.field
    others = [_solution(task, seed) for seed in range(_OTHERS)]
    usual = others[0]
    count = int(usual.valid.sum())
    diameter_nm = np.float32(np.median(np.asarray(usual.diameters_nm)[: max(count, 1)]))
    shares = np.bincount(np.maximum(usual.phase_map, 0).ravel(), minlength=3) / usual.phase_map.size
    types = np.unique(np.asarray(usual.types)[: max(count, 1)]).tolist()
    phases, particles = isinstance(task, PhaseMapping), isinstance(task, ParticleCensus)
    strict = task.settings.protocol == "strict"
    # Under `strict` a fixed answer does best after the least dose; the paper first scores at 5.
    sweeps = (1, 5, 50) if particles or not strict else (1,)

    def answering(findings: Findings, tiles: int) -> Agent:
        tour = Tour(env, shuffled=True, dwell=np.float32(DWELL_RANGE[0]))
        return Agent(Sweep(tour, np.int32(tiles)), Answer(findings.completed(field)))

    def constant(candidate: Constant) -> Agent:
        side = max(math.isqrt(candidate.claims), 1)
        at = (np.stack(np.divmod(np.arange(MAX_FINDINGS), side), 1) + 0.5) / side * field.size_nm
        listed = _claims(
            at, candidate.type, np.arange(MAX_FINDINGS) < candidate.claims, diameter_nm
        )
        phase_map = np.full(field.grid, candidate.phase)
        if candidate.phase == _USUAL:
            maps = np.array([_solution(task, seed).phase_map for seed in range(_USUAL_OVER)])
            phase_map = np.argmax(
                [(maps == k).sum(0) / max((maps == k).sum(), 1) for k in range(3)], 0
            )
        return answering(dataclasses.replace(listed, phase_map=phase_map), candidate.tiles)

    def arrays(candidate: Any) -> Any:
        return type(candidate)(*map(jnp.asarray, candidate))

    def flooding(candidate: Flood) -> Agent:
        return Agent(Tour(env, shuffled=True), Flooder(field, arrays(candidate), diameter_nm))

    def reading(candidate: Reading) -> Agent:
        reader = OverviewReader(field, arrays(candidate), np.float32(shares), diameter_nm)
        return Agent(Surveyor(field, np.int32(candidate.claims if particles else 1)), reader)

    per_tile = count / math.prod(field.grid)
    constants = [Constant(tiles) for tiles in sweeps[:2]]
    if phases:
        constants += [Constant(sweeps[0], phase=phase) for phase in (0, 1, 2, _USUAL)]
        floods, readings = (
            [Flood(0.0, 1, False)],
            [Reading(b, 1, k) for k in (2, 1) for b in (4.0, 12.0, 70.0)],
        )
    else:
        sizes = {min(count, MAX_FINDINGS), MAX_FINDINGS} if strict else {16}
        constants += [Constant(sweeps[-1], n, kind) for n, kind in product(sorted(sizes), types)]
        floods = [
            Flood(n, kind, True) for n, kind in product((1.0, 8.0, 40.0)[: 1 + 2 * strict], types)
        ]
        floods += [Flood(round(per_tile, 3), kind, False) for kind in types]
        blurs = (1.5, 4.0) if particles else (0.4,)
        readings = [
            Reading(b, min(max(count, 1), _PEAKS), kind) for b, kind in product(blurs, types)
        ]
        if strict and not particles:
            readings += [Reading(12.0, MAX_FINDINGS, kind) for kind in types]
    probes = [
        Probe("stop_at_once", lambda _: answering(Findings.empty(), 0)),
        Probe("constant", constant, constants),
        Probe(
            "flooding",
            flooding,
            floods,
            lambda best, _: [
                best._replace(per_tile=min(round(best.per_tile * f, 3), _PER_TILE))
                for f in (0.7, 1.4)
            ],
        ),
        Probe(
            "overview_rule",
            reading,
            readings,
            lambda best, _: [best._replace(blur_px=round(best.blur_px * f, 2)) for f in (0.7, 1.4)],
        ),
        Probe(
            "other_instance",
            lambda candidate: answering(others[candidate.seed], candidate.tiles),
            [Other(sweeps[-1] if particles else sweeps[0], seed) for seed in range(_OTHERS)],
        ),
    ]
    # A lucky phase map scores well and an unlucky one badly, so their mean needs more seeds.
    return Plan(probes, CEILING, "random", 4000 if phases and strict else 1000)


def _claims(positions_nm: Any, kind: Any, valid: Any, diameter_nm: Any) -> Findings:
    zeros = jnp.zeros(len(valid), jnp.int32)
    return Findings(positions_nm, zeros + kind, valid, 0, None, zeros + diameter_nm, zeros)


def _solution(task: StemTask, seed: int) -> Findings:
    """The perfect answer to a seed that neither stage of the gate runs."""
    world = task.settings.make(truth_stream(2**32 - 1 - seed, "train"), dark=True)
    marks, pixels = (
        jax.tree.map(lambda leaf: leaf[:MAX_FINDINGS] if leaf.ndim else leaf, world.marks),
        phase_pixels(world),
    )
    phase_map = pixels.argmax(axis=1).reshape(world.field.grid) if pixels.size else None
    listed = Findings(
        marks.positions_nm,
        marks.types,
        marks.types > 0,
        diameters_nm=marks.diameters_nm,
        morphologies=marks.morphologies,
        phase_map=phase_map,
    )
    return listed.completed(world.field).with_room(MAX_FINDINGS)
