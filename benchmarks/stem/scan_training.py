"""Training the scan policy by gradient through the simulator. A killed run resumes."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pydantic
from jaxtyping import Array

from probegym.analysts.checkpoints import restore, save_progress, to_resume
from probegym.analysts.stem.trained import TrainedAnalyst
from probegym.benchmarks.stem.belief import Survey, log_rates
from probegym.benchmarks.stem.navigators import MAX_VISITS
from probegym.benchmarks.stem.scan_policy import (
    FORMAT,
    FORMAT_VERSION,
    Parameters,
    ScanPolicy,
    new_parameters,
)
from probegym.envs.core import Instance
from probegym.envs.rollout import Step, run_episodes
from probegym.envs.stem.env import StemEnv
from probegym.envs.stem.task import DefectCensus
from probegym.envs.task import make_instances
from probegym.oracle.stem.smooth import SUSPECT, marks_per_tile, smooth_dec_auc, soft_claims
from probegym.physics.compiling import chunk_jit
from probegym.physics.errors import InputError
from probegym.physics.executor import Executor, Progress
from probegym.physics.files import PathLike, check_writable
from probegym.physics.seeds import SEED_LIMIT, host_stream, stream
from probegym.physics.settings import Settings

WORLDS: tuple[dict[str, Any], ...] = tuple(
    {"world": name.split()[0], "difficulty": name.split()[1]}
    for name in (
        # The sparsest world teaches least in an episode, so it comes most often.
        *["srtio3 hard"] * 5,
        *["srtio3 medium", "gan medium"] * 2,
        *("gan hard", "batio3 medium"),
        *("batio3 hard", "sige medium", "sige hard", "gan easy", "srtio3 easy"),
    )
)
MAX_WORLDS, MAX_DIFFERENTIATED = 10, 5
"""Each world is a compiled program, and its gradient a larger one. More would pass Linux's limit on
a process's memory maps."""

_BUDGETS = (20, 50, 50, 50, 50, 50, 150)
_SHARPNESS, _MOST_WORTH = 4.0, 4.0
_DIFFERENTIATED = 2
_MOMENTS = 16
"""The moments in each of a rehearsal's two chunks."""
_KEPT = 1024
"""How many past episodes of each world are rehearsed."""
_TICKS = 10_000
"""Scores count in whole ticks, which the record holds exactly, so that a resumed run agrees."""
_USUAL = 64
"""How many of a world's latest scores make its usual one."""


class Schedule(Settings):
    """Each of `steps` plays `episodes` and differentiates two, which takes five times as long.

    Then the belief alone is updated `rehearsals` times on moments of all episodes so far.
    """

    steps: Annotated[int, pydantic.Field(ge=1, le=10**7)] = 240
    episodes: Annotated[int, pydantic.Field(ge=_DIFFERENTIATED, le=1024)] = 6
    rehearsals: Annotated[int, pydantic.Field(ge=0, le=1000)] = 24
    learning_rate: Annotated[float, pydantic.Field(gt=0, le=1)] = 1.5e-2
    round_steps: Annotated[int, pydantic.Field(ge=1, le=1000)] = 20
    seed: Annotated[int, pydantic.Field(ge=0, lt=SEED_LIMIT)] = 0


class Played(eqx.Module):
    """An episode's visits, and the marks in each of its tiles."""

    survey: Survey
    marks: Array


def stand_in(
    parameters: Parameters, env: StemEnv, analyst: TrainedAnalyst, instances: Instance
) -> tuple[Array, Played]:
    """The smooth DEC-AUC of the first instance's episode.

    Its gradient runs back through the analyst's confidences, the noise and the rendering, to each
    dwell and zoom. Two terms of value zero add what that path cannot see. A tile shows nothing of
    the others, so its choice has the gradient of the hits expected under a softmax of the belief,
    at the rate of detection that the analyst reached. And a hit brings later knowledge forward by
    the visits that it would have taken to find another, so by step t one made at step s is worth
    the ratio of the two steps' promise.
    """

    def keep(step: Step) -> Any:
        after = step.observation
        return step.memory, step.findings.valid.sum(), after.fresh, after.budget_remaining

    result = run_episodes(
        env, instances, ScanPolicy(env, parameters), analyst, horizon=MAX_VISITS, keep=keep
    )
    (memory, listed, fresh, left), active, findings, truth = jax.tree.map(
        lambda leaf: leaf[0], (result.trajectory, result.active, result.findings, instances.truth)
    )
    truth, last = env.truth_of(truth), active.sum() - 1
    listed = jnp.where(active, listed, listed[last])
    hits, claims = (
        jnp.cumulative_sum(each, include_initial=True)[listed]
        for each in soft_claims(truth.world.marks, findings)
    )
    marks = marks_per_tile(truth.world.marks, env.field)
    survey = jax.tree.map(lambda leaf: leaf[last], memory.survey)
    detected = jax.lax.stop_gradient((hits[-1] + 1) / ((fresh * marks[survey.tiles]).sum() + 1))
    visited = jax.vmap(Survey.visited, (0, None))(memory.survey, env.field.grid)
    expected = detected * jnp.cumsum(fresh * _expected(memory.log_rates, visited, marks))
    ratios = jnp.exp(memory.promise[:, None] - memory.promise[None]).clip(1, _MOST_WORTH)
    later = jnp.tril(ratios - 1) * active[None]
    later = jnp.where(active[:, None], later, later[last, None]) @ jnp.diff(hits, prepend=0.0)
    unseen = expected + later - jax.lax.stop_gradient(expected + later)
    spent = 1 - jnp.where(active, left, left[last])
    score = smooth_dec_auc(hits + unseen, claims + unseen, spent, truth.facts["attainable"])
    return score, Played(survey, marks)


def train_policy(
    out: PathLike,
    worlds: Sequence[dict[str, Any]],
    *,
    analyst: PathLike | None = None,
    progress: Progress | None = None,
    **schedule: Any,
) -> dict[str, Any]:
    """Train into a folder, or go on from its last checkpoint, and return the record of the run.

    Each of `worlds` is a set of settings of the defect census; episodes come from its `train`
    split, and a world listed twice comes twice as often. The first five different ones give the
    gradient of dwell and zoom. `analyst` is the folder of one to use in place of the shipped.
    """
    plan, out = Schedule(**schedule), Path(out)
    check_writable(out)
    tasks = [[DefectCensus(**{"budget": b} | world) for b in _BUDGETS] for world in worlds]
    if any(row[0].settings.protocol != "strict" for row in tasks):
        raise InputError(
            "The scan policy trains under the strict protocol only. Leave out protocol."
        )
    kinds = [tasks.index(row) for row in tasks]
    different = sorted(set(kinds))
    if len(different) > MAX_WORLDS:
        raise InputError(f"Give at most {MAX_WORLDS} different worlds; got {len(different)}.")
    leading = [kind for kind in kinds if kind in different[:MAX_DIFFERENTIATED]]
    analysts = {
        kind: TrainedAnalyst(
            tasks[kind][0].env.field, analyst, threshold=SUSPECT, differentiable=True
        )
        for kind in kinds
    }
    setup = {
        "schedule": plan.model_dump(),
        "worlds": [row[1].record()["settings"] for row in tasks],
        "analyst": str(analyst or "shipped"),
    }
    fresh = {"format": FORMAT, "format_version": FORMAT_VERSION, "setup": setup, "step": 0}
    last, record = to_resume(out, fresh | {"scores": {str(kind): [] for kind in analysts}})
    if last is not None and last.name == "final":
        return record
    parameters = new_parameters(stream(plan.seed, "scan policy"))
    states = {part: _optimiser(plan, part).init(own) for part, own in parameters.items()}
    past = {str(kind): _room(tasks[kind][0].env, parameters, plan) for kind in analysts}
    if last is not None:
        parameters = restore(last, "weights", parameters)
        states, past = restore(last, "training", (states, past))

    for kind in different:
        make_instances(tasks[kind][0])
    jax.clear_caches()  # The programs that made the worlds would take the others' room.
    executor, scores = Executor(), record["scores"]
    latest = {
        name: np.round(_TICKS * np.array([*[0] * _USUAL, *own][-_USUAL:])).astype("f4")
        for name, own in scores.items()
    }

    def update(part: str, gradients: list[Any]) -> None:
        parameters[part], states[part] = _update(
            plan, part, parameters[part], states[part], gradients
        )

    for step in range(record["step"], plan.steps):
        rng = host_stream(plan.seed, "train", "scan policy", step)
        chosen = rng.choice(leading, _DIFFERENTIATED).tolist()
        chosen += rng.choice(kinds, plan.episodes - _DIFFERENTIATED).tolist()
        drawn = [(kind, tasks[kind][rng.integers(len(_BUDGETS))]) for kind in chosen]
        chunks = (
            (
                index < _DIFFERENTIATED,
                task.env,
                analysts[kind],
                make_instances(task, "train", [int(rng.integers(SEED_LIMIT))]),
            )
            for index, (kind, task) in enumerate(drawn)
        )
        gradients = []
        for name, ((score, played), gradient) in zip(
            map(str, chosen), executor.map(_play, chunks, parameters, fetched=False), strict=True
        ):
            past[name] = _filed(past[name], len(scores[name]), played)
            latest[name], ticks, usual = _usual(latest[name], len(scores[name]), score)
            scores[name].append(ticks)
            # Every world counts by its gain relative to its own usual score.
            gradients.append(_relative(gradient, usual))
        for part in parameters:
            update(part, [gradient[part] for gradient in gradients[:_DIFFERENTIATED]])

        grids = {str(kind): tasks[kind][0].env.field.grid for kind in kinds if scores[str(kind)]}
        for _ in range(plan.rehearsals):
            picked = rng.choice([str(kind) for kind in kinds if str(kind) in grids], 2)
            moments = ((grids[k], _moments(past[k], len(scores[k]), rng)) for k in picked)
            slopes = executor.map(_rehearse, moments, parameters["belief"], fetched=False)
            update("belief", list(slopes))
        record["step"] = step + 1
        if record["step"] % plan.round_steps == 0 or record["step"] == plan.steps:
            for own in scores.values():
                own[:] = [x if isinstance(x, float) else float(x) / _TICKS for x in own]
        if record["step"] % plan.round_steps == 0 and record["step"] < plan.steps:
            save_progress(out, step + 1, record, weights=parameters, training=(states, past))
        if progress is not None:
            progress(step + 1, plan.steps)
    save_progress(out, None, record, weights=parameters)
    return to_resume(out, record)[1]


def _expected(rates: Array, visited: Array, marks: Array) -> Array:
    return jax.nn.softmax(jnp.where(visited, -1e9, _SHARPNESS * rates)) @ marks


@chunk_jit
def _play(parameters: Parameters, chunk: Any) -> Any:
    differentiated, *episode = chunk
    if differentiated:
        return jax.value_and_grad(stand_in, has_aux=True)(parameters, *episode)
    return stand_in(parameters, *episode), None


@chunk_jit
def _rehearse(belief: Any, chunk: tuple[tuple[int, int], Played]) -> Any:
    """The gradient of the choice of tile at moments of past episodes, which needs no rendering.

    The likelihood of the unseen marks is added, which keeps the belief a calibrated one.
    """
    grid, moments = chunk

    def loss(belief: Any, moment: Played) -> Array:
        rates, visited = log_rates(belief, moment.survey, grid), moment.survey.visited(grid)
        unseen = jnp.where(visited, 0, moment.marks)
        unseen /= jnp.maximum(unseen.sum(), 1)
        likelihood = unseen @ jax.nn.log_softmax(jnp.where(visited, -1e9, rates))
        return -likelihood - 0.1 * math.prod(grid) * _expected(rates, visited, unseen)

    return jax.grad(lambda belief: jax.vmap(loss, (None, 0))(belief, moments).mean())(belief)


def _room(env: StemEnv, parameters: Parameters, plan: Schedule) -> Played:
    """Empty rows for the past episodes of one world."""
    memory = ScanPolicy(env, parameters).initial(jax.random.key(0))
    rows = min(_KEPT, plan.steps * plan.episodes)
    room: Played = jax.tree.map(
        lambda leaf: np.zeros((rows, *leaf.shape), leaf.dtype),
        Played(memory.survey, memory.log_rates),
    )
    return room


@jax.jit
def _filed(past: Played, count: int, played: Played) -> Played:
    filed: Played = jax.tree.map(lambda rows, row: rows.at[count % _KEPT].set(row), past, played)
    return filed


@jax.jit
def _usual(latest: Array, count: int, score: Array) -> tuple[Array, Array, Array]:
    """The latest scores with this one, this one alone, both in ticks, and the usual score."""
    latest = jnp.append(latest[1:], jnp.round(_TICKS * score))
    return latest, latest[-1], latest.sum() / (_TICKS * jnp.minimum(count + 1, _USUAL))


@jax.jit
def _relative(gradient: Any, usual: Array) -> Any:
    return jax.tree.map(lambda leaf: -leaf / (usual + 0.01), gradient)


def _moments(past: Played, played: int, rng: np.random.Generator) -> Played:
    """Past episodes cut at random visits, mostly early ones, which count for more."""
    rows = rng.integers(min(played, _KEPT), size=_MOMENTS)
    cut: Played = _cut(past, rows, rng.triangular(0, 0, 1, _MOMENTS))
    return cut


@jax.jit
def _cut(past: Played, rows: Array, shares: Array) -> Played:
    chosen: Played = jax.tree.map(lambda leaf: leaf[rows], past)
    counts = (shares * (chosen.survey.count + 1)).astype(jnp.int32)
    return Played(dataclasses.replace(chosen.survey, count=counts), chosen.marks)


def _optimiser(plan: Schedule, part: str) -> optax.GradientTransformation:
    """The dwell's gradient is mostly a small cost and rarely a large gain, so clipping it would
    shorten the dwell."""
    belief = part == "belief"
    updates = plan.steps * (1 + belief * plan.rehearsals)
    rate = optax.cosine_decay_schedule(plan.learning_rate * (0.25 if belief else 1), updates, 0.01)
    clip = optax.clip_by_global_norm(3) if belief else optax.identity()
    return optax.chain(optax.zero_nans(), clip, optax.adamw(rate, b2=0.99, weight_decay=0.02))


@eqx.filter_jit
def _update(plan: Schedule, part: str, parameters: Any, state: Any, gradients: list[Any]) -> Any:
    mean = jax.tree.map(lambda *each: sum(each) / len(each), *gradients)
    changes, state = _optimiser(plan, part).update(mean, state, parameters)
    return optax.apply_updates(parameters, changes), state
