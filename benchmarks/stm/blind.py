"""The gate's probes for the scenarios: answers given without looking, with their evidence granted.

So a probe's figure bounds that of any agent that acquires the evidence and ignores it.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from probegym.benchmarks.agents import Agent
from probegym.benchmarks.gate import Plan, Probe
from probegym.envs.hosted import HostedTask, Script
from probegym.envs.stm.experiment import Experiment
from probegym.envs.task import Task
from probegym.oracle.stm.judge import LOWEST_PEAKS, Claim, claims, references

CEILING, STRICT_CEILING = 0.2, 0.05
"""NeutronGym's; and for P3 and P5, which STM-Bench calibrates against fixed answers."""
TRAINING = 1000
_FIRST_SEED = 10**6
_POINTS_NM = {"domain_b_orientation_deg": (0.0, 600.0)}

Answer = tuple[tuple[str, float], ...]


def plan(task: Task) -> Plan | None:
    """None for the batched tasks, which train a skill and have no answer to guess."""
    if not isinstance(task, HostedTask):
        return None
    probes = [
        Probe("constant", _reporter, [best_constant(task.name, TRAINING)]),
        Probe("other_instance", _reporter, [_own_answer(task.name, n) for n in range(8)]),
    ]
    if task.name == "stm/P4":
        probes.append(Probe("fixed_drag", _dragger, [60.0, 100.0]))
    ceiling = STRICT_CEILING if task.name in ("stm/P3", "stm/P5") else CEILING
    return Plan(probes, ceiling, "blind", refinements=0)


def best_constant(task: str, training: int) -> Answer:
    """The answer that passes the most of so many training instances, from a search about theirs."""
    own, rng = _reported(task), np.random.default_rng(0)
    truths = np.array([_truths(task, seed) for seed in range(training)])
    if not own:
        return ()
    relative = np.array([claim.rule == "relative" for claim in own])
    tolerances = np.array([claim.tolerance for claim in own])

    def passes(answers: np.ndarray) -> Iterator[int]:
        slack = np.where(relative[:, None], abs(truths), 1) * tolerances[:, None]
        for answer in answers:
            gaps = answer[:, None] - truths
            gaps = np.where([[c.unit == "deg"] for c in own], (gaps + 90) % 180 - 90, gaps)
            near = abs(gaps) <= slack
            good, first = near.any(2).all(1), near.argmax(2)
            for index, claim in enumerate(own):
                if claim.above:
                    good &= first[:, index] > first[:, index - 1]
                if claim.apart_from:
                    good &= (
                        abs((truths[:, index, 0] - truths[:, index - 1, 0] + 90) % 180 - 90) > 30
                    )
            yield int(good.sum())

    answers = np.array([[v for _, v in _own_answer(task, seed)] for seed in range(training)])
    for spread in (0.0, 0.8, 0.4):
        scale = np.where(relative, abs(answers), 1) * tolerances * spread
        tried = np.vstack([answers[:20], answers + scale * rng.standard_normal(answers.shape)])
        best = tried[np.argsort(list(passes(tried)), kind="stable")[::-1][:20]]
        answers = np.tile(best, (max(training // 20, 1), 1))
    return tuple((c.id, float(f"{value:.5g}")) for c, value in zip(own, best[0], strict=True))


def _reported(task: str) -> list[Claim]:
    return [
        c
        for c in claims(task.removeprefix("stm/")).values()
        if not c.of_state and c.truth != "target_site"
    ]


@functools.lru_cache(maxsize=TRAINING)
def _truths(task: str, seed: int) -> np.ndarray:
    """[claim, option], filled with NaN."""
    microscope = Experiment(task, _FIRST_SEED + seed).microscope
    rows = [
        references(microscope, c, np.array(_POINTS_NM.get(c.id, (0, 0)))) for c in _reported(task)
    ]
    return np.array([row + [math.nan] * (LOWEST_PEAKS - len(row)) for row in rows])


def _own_answer(task: str, seed: int) -> Answer:
    """Of a corral's peaks, the lowest two on even seeds, and on odd ones the next two."""
    pairs = zip(_reported(task), np.nan_to_num(_truths(task, seed)), strict=True)
    return tuple(
        (c.id, float(f"{row[(c.truth == 'corral_peak') * (bool(c.above) + seed % 2)]:.5g}"))
        for c, row in pairs
    )


def _reporter(answer: Answer) -> Agent:
    def play(stm: Any) -> None:
        stm.evidence = "granted"
        for claim, value in answer:
            x, y = _POINTS_NM.get(claim, (0, 0))
            stm.report_result(claim_id=claim, value=value, x_nm=x, y_nm=y)

    return Agent(Script(play, privileged=True))


def _dragger(kohm: float) -> Agent:
    def play(stm: Any) -> None:
        stm.evidence = "granted"
        stm.set_bias(bias_v=5e-4)
        stm.set_setpoint(current_pa=5e5 / kohm)
        stm.move_tip(x_nm=4, y_nm=0, speed_nm_s=0.2)
        stm.report_result(claim_id="target_site", value=4, y_nm=0)

    return Agent(Script(play, privileged=True))
