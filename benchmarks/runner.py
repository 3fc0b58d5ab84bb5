"""Running an agent over seeds, on all cores or cards."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from probegym.benchmarks.agents import Agent, AgentLike, make_agent
from probegym.benchmarks.statistics import mean_interval
from probegym.envs.core import Env, Instance, Status
from probegym.envs.rollout import run_episodes
from probegym.envs.task import Task, make_instances, make_task
from probegym.physics.errors import InputError
from probegym.physics.executor import Executor, Progress, chunk_jit
from probegym.physics.files import check_writable, write_text
from probegym.physics.seeds import check_seed

FORMAT, FORMAT_VERSION = "probegym/evaluation", 1
MAX_EPISODES = 1_000_000
_CARD_BATCH = 512


class Run(NamedTuple):
    """One agent's episodes. `answers` are fingerprints of their final findings."""

    scores: Any
    status: Any
    summary: Any
    answers: Any


@dataclass(frozen=True)
class Evaluation:
    """One score and summary a seed. `setup` says what was run."""

    setup: dict[str, Any]
    scores: np.ndarray
    status: np.ndarray
    summary: dict[str, np.ndarray]

    @property
    def mean(self) -> float:
        return float(np.mean(self.scores, dtype=float))

    @cached_property
    def ci95(self) -> tuple[float, float] | None:
        return mean_interval(self.scores)

    def headline(self) -> dict[str, Any]:
        """The statistics, and how many episodes raised each status."""
        flagged = {
            str(flag.name).lower(): int(np.count_nonzero(self.status & flag)) for flag in Status
        }
        return {
            **{key: self.setup[key] for key in ("protocol",) if key in self.setup},
            "n": len(self.scores),
            "mean": self.mean,
            "ci95": self.ci95,
            "scores": self.scores.tolist(),
            "flagged": {name: count for name, count in flagged.items() if count},
        }


def evaluate(
    task: str | Task,
    agent: AgentLike,
    seeds: Sequence[int],
    *,
    split: str = "heldout",
    out: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Evaluation:
    """Score an agent on one episode a seed. With `out`, write `evaluation.json` in that folder."""
    if not 0 < len(seeds) <= MAX_EPISODES or len(set(seeds)) < len(seeds):
        raise InputError(
            f"Give 1 to {MAX_EPISODES:,} different seeds; got {len(seeds):,}, or repeats."
        )
    seeds = [check_seed(seed) for seed in seeds]
    task = make_task(task, **settings)
    made = make_agent(agent, task.name.partition("/")[0], task.env)
    name = (
        agent if isinstance(agent, str) else getattr(agent, "__name__", type(made.policy).__name__)
    )
    setup = {**task.record(), "agent": name, "split": split, "seeds": seeds}
    path = None if out is None else Path(out, "evaluation.json")
    if path is not None:
        _refuse_to_replace(path, setup)

    (run,) = run_agents(task, [made], seeds, split, progress)
    result = Evaluation(setup, run.scores, run.status, run.summary)
    if (void := result.status & Status.RENDER_OVERFLOW).any():
        raise InputError(
            f"Seed {seeds[void.argmax()]} has more defects in a tile than can be drawn. Omit it."
        )
    if path is not None:
        _refuse_to_replace(path, setup, result.scores)
        record = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "versions": {package: version(package) for package in ("probegym", "jax", "numpy")},
            "device": jax.local_devices()[0].device_kind,
            "setup": setup,
            "analyst": _described(made.analyst or getattr(task.env, "analyst", None)),
            **result.headline(),
            "status": result.status.tolist(),
            "summary": {key: values.tolist() for key, values in result.summary.items()},
        }
        write_text(path, json.dumps(record))
    return result


def run_agents(
    task: Task,
    agents: Sequence[Agent],
    seeds: Sequence[int],
    split: str,
    progress: Progress | None = None,
    dark: bool = False,
) -> list[Run]:
    """Each agent on every seed. An instance is made once, for all of them."""
    if not agents:
        return []
    executor, seeds = Executor(), list(seeds)
    size = 1 if executor.on_cpu else min(_CARD_BATCH, len(seeds))
    groups = (seeds[i : i + size] for i in range(0, len(seeds), size))
    batches = (
        make_instances(task, split, group + group[-1:] * (size - len(group)), dark)
        for group in groups
    )

    def run_all(env: Env, agents: Sequence[Agent], instances: Instance) -> list[Any]:
        instances = jax.device_put(instances)
        return [_run_to_the_end(env, agent, instances) for agent in agents]

    parts = []
    for part in executor.map(run_all, batches, task.env, agents):
        parts.append(part)
        if progress is not None:
            progress(min(size * len(parts), len(seeds)), len(seeds))
    joined: list[Any] = jax.tree.map(lambda *rows: np.concatenate(rows)[: len(seeds)], *parts)
    return joined


def _run_to_the_end(env: Env, agent: Agent, instances: Instance) -> Run:
    """The long horizon is slower, and only agents that take many free actions need it."""
    results = _run(env, agent, instances, env.horizon)
    short = (np.asarray(results.status) & Status.CUT_SHORT).any()
    return _run(env, agent, instances, env.longest) if short else results


@chunk_jit
def _run(env: Env, agent: Agent, instances: Instance, horizon: int) -> Run:
    result = run_episodes(env, instances, agent.policy, agent.analyst, horizon=horizon)
    answers = jax.vmap(_fingerprint)(result.findings)
    return Run(result.scores, result.status, result.summary, answers)


def _fingerprint(findings: Any) -> jax.Array:
    """Equal for findings that agree to two decimals, and otherwise almost never."""
    values = jnp.concatenate(
        [jnp.ravel(leaf).astype(jnp.float32) for leaf in jax.tree.leaves(findings)]
    )
    weights = np.random.default_rng(0).integers(2**31, size=len(values), dtype=np.int32)
    return jnp.sum(jnp.round(100 * values).astype(jnp.int32) * weights)


def _described(analyst: Any) -> dict[str, str] | None:
    """Its kind, and a digest of its weights and other numbers."""
    if analyst is None:
        return None
    numbers = (leaf for leaf in jax.tree.leaves(analyst) if eqx.is_array_like(leaf))
    digest = hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in numbers))
    return {"kind": type(analyst).__name__, "digest": digest.hexdigest()[:16]}


def _refuse_to_replace(path: Path, setup: dict[str, Any], scores: np.ndarray | None = None) -> None:
    """Only a repeat of the stored run may replace it, which a name alone does not prove."""
    check_writable(path.parent)
    if not path.exists():
        return
    try:
        stored = json.loads(path.read_bytes())
        same = stored["setup"] == setup and (
            scores is None or np.allclose(stored["scores"], scores)
        )
    except (ValueError, KeyError, TypeError):
        same = False
    if not same:
        raise InputError(
            f"{path} holds results of another agent, settings or seeds. Choose a new folder."
        )
