"""The gate's probes for the STEM tasks. None reads a tile."""

import dataclasses
import math
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probegym.benchmarks.agents import Agent
from probegym.benchmarks.gate import Plan, Probe
from probegym.benchmarks.stem.blind_agents import (
    PEAKS,
    PER_TILE,
    Answer,
    Flood,
    Flooder,
    OverviewReader,
    Reading,
    Surveyor,
    Sweep,
    claims_at,
)
from probegym.benchmarks.stem.navigators import Tour
from probegym.envs.stem.actions import DWELL_RANGE
from probegym.envs.stem.task import ParticleCensus, PhaseMapping, StemTask
from probegym.oracle.stem.key import phase_pixels
from probegym.physics.seeds import truth_stream
from probegym.physics.stem.measurement import (
    MAX_FINDINGS,
    Findings,
)

CEILING = 0.05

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


class Other(NamedTuple):
    """After `tiles` tiles, the whole truth of a training seed."""

    tiles: int
    seed: int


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
        listed = claims_at(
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
            Reading(b, min(max(count, 1), PEAKS), kind) for b, kind in product(blurs, types)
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
                best._replace(per_tile=min(round(best.per_tile * f, 3), PER_TILE))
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
