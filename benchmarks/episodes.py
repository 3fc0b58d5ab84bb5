"""Playing one batch of episodes, compiled or scripted."""

import contextlib
import functools
import hashlib
import inspect
import sys
import time
import warnings
import zlib
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from probegym.benchmarks.agents import Agent
from probegym.benchmarks.jobs import Item, Job, Jobs, Outcome, digest
from probegym.benchmarks.sources import source_text
from probegym.envs import records
from probegym.envs.core import Env, Instance, Status
from probegym.envs.hosted import Script, Session
from probegym.envs.rollout import run_episodes
from probegym.physics.compiling import compiled_ahead, lowered, needed_bytes


def code_digest(job: Job) -> str:
    """Of the program that JAX traces for an episode, which any change of a user's code changes.

    A script is not traced, so its digest is that of its source and of a user's task's.
    """
    if job.script:
        run = getattr(job.script.run, "func", job.script.run)
        task = [] if job.task.built_in else [type(job.task)]
        text = source_text(run if inspect.isroutine(run) else type(run), *task)
        return hashlib.sha256(text.encode()).hexdigest()[:16]
    env, instances = job.task.env, None
    for seed in _drawable(job):
        instances = jax.tree.map(lambda leaf: np.stack([leaf]), job.instance(seed))
    text = lowered(_run, (env, job.agent), None, instances, env.horizon, False).as_text()
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def batch_bytes(jobs: Jobs, traced: bool, parts: Any, job: int, size: int) -> int:
    """The memory that a batch of a job's episodes takes. One that cannot run takes all there is."""
    try:
        items = [(job, seed) for seed in _drawable(jobs[job])] * size
        return needed_bytes(_run, *_arguments(jobs, traced, parts, items, False)[0])
    except Exception as error:
        _warn_of(error, size)
        return sys.maxsize


def _drawable(job: Job) -> list[int]:
    """The first seed whose instance can be drawn, if there is one."""
    for seed in job.seeds:
        with contextlib.suppress(Exception):
            job.instance(seed)
            return [seed]
    return []


def play_batch(
    jobs: Jobs, traced: bool, parts: Any, chunk: tuple[int, list[Item]]
) -> list[Outcome]:
    """A batch that fails is run again in ever smaller ones, so that one episode spares the rest."""
    size, items = chunk
    try:
        job = jobs[items[0][0]]
        if job.alone and isinstance(
            own := (job.own or (lambda _: job.agent))(items[0][1]).policy, Script
        ):
            return [_scripted(job, own, items[0], traced)]
        padded = items + items[-1:] * (size - len(items))
        outcomes = _attempt(jobs, traced, parts, padded, False)
        short = [bool(outcome.status & Status.CUT_SHORT) for outcome in outcomes]
        # The long horizon is slower, and only agents that take many free actions need it.
        longer = _attempt(jobs, traced, parts, padded, True) if any(short) else outcomes
        return [(longer if short[row] else outcomes)[row] for row in range(len(items))]
    except Exception as error:
        if size == 1:
            return [failed_outcome(items[0], error)]
        _warn_of(error, size)
    # Each size is another program to compile, so they fall steeply.
    size = max(size // 16, 1)
    cuts = (items[first : first + size] for first in range(0, len(items), size))
    return [own for cut in cuts for own in play_batch(jobs, traced, parts, (size, cut))]


def _warn_of(error: Exception, size: int) -> None:
    """An episode's own fault is recorded with it, but a device's would otherwise go unseen."""
    if isinstance(error, jax.errors.JaxRuntimeError):
        reason = str(error).partition("\n")[0][:200]
        warnings.warn(f"A batch of {size} failed, so smaller ones run: {reason}", stacklevel=1)


def _scripted(job: Job, script: Script, item: Item, traced: bool) -> Outcome:
    """Its instance is never dark, since calls that are played back are measured again."""
    start = time.perf_counter()
    with contextlib.closing(job.task.open(job.instance(item[1], False))) as session:
        try:
            script(session)
            return session_outcome(job, item, session, time.perf_counter() - start, traced)
        except Exception as error:
            return failed_outcome(item, error, session)


def session_outcome(
    job: Job, item: Item, session: Session, seconds: float, traced: bool
) -> Outcome:
    summary, log = session.summary(), session.transcript
    return Outcome(
        *item,
        score=float(summary["score"]),
        status=session.flags | (Status.CUT_SHORT.value if session.expired else 0),
        summary=summary | (log.summary() if log else {}),
        seconds=seconds,
        answer=zlib.crc32(np.round(session.answer(), 2).tobytes()),
        truth=digest(job.task.essence(job.instance(item[1]))),
        trace=records.pack(session.trace() | records.transcript_rows(log)) if traced else None,
    )


def failed_outcome(item: Item, error: Exception, session: Session | None = None) -> Outcome:
    """What a model said and cost before the failure is kept."""
    reason = f"{type(error).__name__}: {error}"[:2000]
    if session is None or (log := session.transcript) is None:
        return Outcome(*item, reason)
    trace = records.pack(records.transcript_rows(log))
    return Outcome(*item, reason, summary=log.summary(), trace=trace)


def _arguments(
    jobs: Jobs, traced: bool, parts: Any, items: list[Item], long: bool
) -> tuple[tuple[Any, ...], list[Instance]]:
    """Those of `_run`, and the instances one by one."""
    job, (shared, own) = jobs[items[0][0]], parts[items[0][0]]
    if job.own is not None:
        shared = shared[0], job.own(items[0][1])
    if own is not None:
        own = jax.tree.map(lambda *rows: jnp.stack(rows), *(parts[j][1] for j, _ in items))
    drawn = [jobs[j].instance(seed) for j, seed in items]
    instances = jax.tree.map(lambda *rows: np.stack(rows), *drawn)
    horizon = job.task.env.longest if long else job.task.env.horizon
    return (shared, own, instances, horizon, traced, job.code), drawn


def _attempt(jobs: Jobs, traced: bool, parts: Any, items: list[Item], long: bool) -> list[Outcome]:
    job, (arguments, drawn) = jobs[items[0][0]], _arguments(jobs, traced, parts, items, long)
    run = compiled_ahead(_run, *arguments)
    start = time.perf_counter()
    scores, status, summary, answers, active, trace = jax.device_get(run())
    seconds = (time.perf_counter() - start) / len(items)

    outcomes = []
    for row, item in enumerate(items):
        if status[row] & Status.RENDER_OVERFLOW or not np.isfinite(scores[row]):
            full = status[row] & Status.RENDER_OVERFLOW
            reason = "A measurement could not be drawn in full." if full else "The score is NaN."
            outcomes.append(Outcome(*item, reason, status=int(status[row])))
            continue
        steps = active[row].sum()
        outcomes.append(
            Outcome(
                *item,
                score=float(scores[row]),
                status=int(status[row]),
                summary={name: values[row] for name, values in summary.items()},
                seconds=seconds,
                answer=int(answers[row]),
                truth=digest(job.task.essence(drawn[row])),
                trace=trace and records.pack({k: v[row, :steps] for k, v in trace.items()}),
            )
        )
    return outcomes


def _run(
    shared: tuple[Env, Agent], own: Any, instances: Instance, horizon: int, traced: bool, *_: Any
) -> Any:
    if own is not None:

        def one(own: Any, instance: Instance) -> Any:
            alone = jax.tree.map(lambda leaf: leaf[None], instance)
            results = _run(eqx.combine(shared, own), None, alone, horizon, traced)
            return jax.tree.map(lambda leaf: leaf[0], results)

        return jax.vmap(one)(own, instances)
    env, agent = shared
    keep = functools.partial(records.traced, env) if traced else None
    result = run_episodes(env, instances, agent.policy, agent.analyst, horizon=horizon, keep=keep)
    answers = jax.vmap(_fingerprint)(result.findings)
    return result.scores, result.status, result.summary, answers, result.active, result.trajectory


def _fingerprint(findings: Any) -> jax.Array:
    """Equal for findings that agree to two decimals, and otherwise almost never."""
    values = jnp.concatenate(
        [jnp.ravel(leaf).astype(jnp.float32) for leaf in jax.tree.leaves(findings)]
    )
    weights = np.random.default_rng(0).integers(2**31, size=len(values), dtype=np.int32)
    return jnp.sum(jnp.round(100 * values).astype(jnp.int32) * weights)
