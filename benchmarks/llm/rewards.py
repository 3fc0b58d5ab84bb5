"""The neutron families' reward for batches of replies, as TRL's trainers call it."""

import functools
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from probegym.envs.core import Instance
from probegym.envs.neutron.env import NeutronEnv, Submission
from probegym.envs.neutron.task import NeutronTask, family_task
from probegym.envs.task import make_instance
from probegym.physics.compiling import chunk_jit
from probegym.physics.errors import InputError
from probegym.physics.transcript import Message, parts_of

_SIZES = (64, 256, 1024)
"""A family's designs are padded to one of these. More than the last take several calls."""


def reward_columns(task: NeutronTask, split: str, seed: int) -> dict[str, Any]:
    """What `design_reward` needs beside a prompt. A trainer shows none of it to the model."""
    settings = task.settings.model_dump_json(include={"reward", "tolerance"})
    return {"task": task.name, "settings": settings, "split": split, "seed": seed}


def design_reward(
    completions: Sequence[str | Sequence[Message]],
    *,
    task: Sequence[str],
    settings: Sequence[str],
    split: Sequence[str],
    seed: Sequence[int],
    **_: Any,
) -> list[float]:
    """The reward that the environment gives each reply, which is text or a list of messages.

    The other arguments are the columns of `collect_states` or `stored_states`, with an entry for
    each reply. A reply without a design earns 0.
    """
    if isinstance(completions, str) or any(
        isinstance(column, str) or np.shape(column) != (len(completions),)
        for column in (task, settings, split, seed)
    ):
        raise InputError(
            "completions, task, settings, split and seed are lists with one entry for each reply."
        )
    # Replies that give one instance the same design are graded once.
    rows: dict[str, dict[Any, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, completion in enumerate(completions):
        own = _one_step(task[row], settings[row])
        design = own.parse(_text(completion)).design.tobytes()
        rows[own.name][own, split[row], seed[row], design].append(row)
    rewards = np.zeros(len(completions))
    for family in rows.values():
        cases = list(family)
        for first in range(0, len(cases), _SIZES[-1]):
            part = cases[first : first + _SIZES[-1]]
            for case, reward in zip(part, _graded(part), strict=True):
                rewards[family[case]] = reward
    return [float(reward) for reward in rewards]


@functools.lru_cache(maxsize=256)
def _one_step(name: str, settings: str) -> NeutronTask:
    """A step's reward does not depend on the steps before it."""
    own = family_task(name, **json.loads(settings))
    return family_task(own.name, **own.given | {"steps": 1, "regrade": 0})


def _text(completion: str | Sequence[Message]) -> str:
    return completion if isinstance(completion, str) else parts_of(completion[-1])[0]


def _graded(cases: list[tuple[NeutronTask, str, int, bytes]]) -> np.ndarray:
    """The padding stops its episode, so it traces no rays."""
    size = next(size for size in _SIZES if size >= len(cases))
    parts = [
        (task.env, make_instance(task, split, seed), np.frombuffer(design, np.float32))
        for task, split, seed, design in cases
    ]
    padded = np.minimum(np.arange(size), len(cases) - 1)
    envs, instances, designs = jax.tree.map(lambda *leaves: np.stack(leaves)[padded], *parts)
    rewards = _first_rewards(envs, instances, designs, np.arange(size) >= len(cases))
    return np.asarray(rewards)[: len(cases)]


@chunk_jit
def _first_rewards(envs: NeutronEnv, instances: Instance, designs: Any, stop: Any) -> Array:
    def one(env: NeutronEnv, instance: Instance, design: Any, stop: Any) -> Array:
        state, _ = env.reset(instance, instance.key)
        return env.step(state, Submission(design, stop))[1].reward

    return jax.vmap(one)(envs, instances, designs, stop)
