"""A run's cells: making each into a job, and recording all that decides its results."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import jax

from probegym.benchmarks.agents import AgentLike, describe, is_built_in, make_agent
from probegym.benchmarks.episodes import code_digest
from probegym.benchmarks.jobs import Job, digest
from probegym.envs.task import Task
from probegym.physics.errors import InputError
from probegym.physics.sandbox.view import bubblewrap
from probegym.physics.seeds import check_seed, check_split


class Cell(NamedTuple):
    """One agent on some seeds of one task."""

    task: Task
    agent: AgentLike
    seeds: Sequence[int]
    split: str = "heldout"
    salt: str | None = None


def job_of(cell: Cell) -> Job:
    if not len(cell.seeds) or len(set(cell.seeds)) < len(cell.seeds):
        raise InputError(f"Give one or more different seeds; got {len(cell.seeds):,}, or repeats.")
    agent = make_agent(cell.agent, cell.task.suite, cell.task.env)
    split = check_split(cell.split, cell.task.splits)
    job = Job(cell.task, agent, split, [check_seed(s) for s in cell.seeds], salt=cell.salt)
    if job.task.runs_code and job.models:
        bubblewrap()
    return job


def with_code(cell: Cell, job: Job, codes: dict[Any, str]) -> Job:
    """Neither a name nor an object's identity proves that a user's code is unchanged."""
    plain = job.task.built_in and not any(map(callable, job.task.given.values()))
    if plain and is_built_in(cell.agent, job.task.suite):
        return job
    try:
        if job.script:
            return job._replace(code=code_digest(job))
        if job.shapes not in codes:
            codes[job.shapes] = code_digest(job)
    except InputError:
        raise
    except Exception as error:
        name = describe(cell.agent, job.agent, job.task)["agent"]
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(f"The agent {name} cannot run under JAX. {reason}") from error
    return job._replace(code=codes[job.shapes])


def setup_of(cell: Cell, job: Job) -> dict[str, Any]:
    """All that decides a cell's results."""
    task = cell.task
    analyst = job.agent.analyst or getattr(task.env, "analyst", None)
    return {
        **task.record(),
        **describe(cell.agent, job.agent, task),
        "split": job.split,
        "seeds": job.seeds,
        "pass_fail": task.pass_fail,
        "probegym": version("probegym"),
        "policy_digest": digest(job.agent.policy),
        "analyst_digest": digest(analyst),
        "code_digest": job.code,
        **({"salt": job.salt} if job.salt else {}),
        **(job.script.record() if job.script else {}),
    }


def machine_record(batch: int | None) -> dict[str, str]:
    return {
        "device": jax.local_devices()[0].device_kind,
        "batch": str(batch or "default"),
        **{f"{name}_version": version(name) for name in ("probegym", "jax", "numpy")},
    }
