"""The Gymnasium adapters, one `Env` and one `VectorEnv` for all suites."""

import functools
from collections.abc import Sequence
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from probegym.envs.core import Env, Instance
from probegym.envs.episode import Episode, env_jit, start, to_host
from probegym.envs.task import Task, make_instance, make_instances, make_task
from probegym.physics.devices import sharded
from probegym.physics.errors import InputError
from probegym.physics.seeds import SEED_LIMIT, check_seed, check_split


@env_jit
def _start_all(env: Env, instances: Instance) -> tuple[Any, Any]:
    return sharded(jax.vmap(functools.partial(start, env)), instances)


@functools.partial(env_jit, donate=True)
def _advance_all(env: Env, states: Any, actions: Any) -> tuple[Any, Any]:
    return sharded(jax.vmap(env.step), states, actions)


class GymEnv(gymnasium.Env[dict[str, Any], dict[str, Any]]):
    """`reset(seed=s)` opens instance `s` of the split; a plain `reset()` draws a new one."""

    def __init__(
        self, suite: str, task: str, split: str = "train", render_mode: None = None, **settings: Any
    ) -> None:
        self.task = open_task(suite, task, render_mode, settings)
        self.split = check_split(split, self.task.splits)
        self.observation_space, self.action_space = self.task.spaces()
        self._episode: Episode | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        checked_options(options)
        super().reset(seed=None if seed is None else check_seed(seed))
        self._episode = Episode(self.task, instance_seed(seed, self.np_random), self.split)
        observation, info = self.task.to_gym(self._episode.observation)
        return observation, {**info, "status": 0}

    def step(
        self, action: dict[str, Any]
    ) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        if self._episode is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        step = self._episode.step(self.task.from_gym(action, ()))
        observation, info = self.task.to_gym(step.observation)
        info["status"] = int(step.status)
        return observation, float(step.reward), bool(step.terminated), bool(step.truncated), info


class GymVectorEnv(VectorEnv[dict[str, Any], dict[str, Any], np.ndarray]):
    """Steps all episodes in one compiled call, sharded over the local devices.

    Number `i` behaves as a `GymEnv` seeded `s + i`. The step after an episode ends ignores its
    action and starts it on a new instance.
    """

    def __init__(
        self,
        suite: str,
        task: str,
        num_envs: int = 1,
        split: str = "train",
        render_mode: None = None,
        **settings: Any,
    ) -> None:
        self.task = open_task(suite, task, render_mode, settings)
        self.split = check_split(split, self.task.splits)
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.num_envs = num_envs
        self.single_observation_space, self.single_action_space = self.task.spaces()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._generators = [seeding.np_random()[0] for _ in range(num_envs)]
        self._state: Any = None
        self._observation: Any = None
        self._ended = np.zeros(num_envs, bool)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        mask = checked_options(options, "reset_mask").get("reset_mask")
        seeds = (
            seed
            if isinstance(seed, Sequence)
            else [None if seed is None else seed + i for i in range(self.num_envs)]
        )
        if len(seeds) != self.num_envs:
            raise InputError(f"Give one seed, or {self.num_envs}; got {len(seeds)}.")
        if mask is not None and (self._state is None or np.shape(mask) != (self.num_envs,)):
            raise InputError(
                f"reset_mask must have {self.num_envs} entries and follow a full reset."
            )
        chosen = {}
        for i in range(self.num_envs) if mask is None else np.flatnonzero(mask).tolist():
            if (given := seeds[i]) is not None:
                self._generators[i] = seeding.np_random(check_seed(given))[0]
            chosen[i] = instance_seed(given, self._generators[i])
        if mask is None:
            instances = make_instances(self.task, self.split, chosen.values())
            self._state, observation = _start_all(self.task.env, instances)
            self._observation, self._ended[:] = to_host(observation), False
        else:
            self._observation = to_host(self._observation)
            self._replace(chosen)
        return self._present(np.zeros(self.num_envs, np.int32))

    def step(
        self, actions: dict[str, Any]
    ) -> tuple[dict[str, Any], np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        action = self.task.from_gym(actions, (self.num_envs,))
        self._state, step = _advance_all(self.task.env, self._state, action)
        step = to_host(step)
        terminated, truncated = step.terminated & ~self._ended, step.truncated & ~self._ended
        self._observation = step.observation
        self._replace(
            {i: instance_seed(None, self._generators[i]) for i in np.flatnonzero(self._ended)}
        )
        self._ended = terminated | truncated
        observation, info = self._present(step.status)
        return observation, step.reward, terminated, truncated, info

    def _replace(self, seeds: dict[Any, int]) -> None:
        """Start the numbered environments on new instances."""
        for i, seed in seeds.items():
            instance = make_instance(self.task, self.split, seed)
            self._state, first = _restart(self.task.env, self._state, i, instance)
            for rows, row in zip(*map(jax.tree.leaves, (self._observation, first)), strict=True):
                rows[i] = row
            self._ended[i] = False

    def _present(self, status: np.ndarray) -> tuple[dict[str, Any], dict[str, Any]]:
        shown, info = self.task.to_gym(self._observation)
        info["status"] = status
        return shown, info | {f"_{key}": np.ones(self.num_envs, bool) for key in info}


@functools.partial(env_jit, donate=True)
def _restart(env: Env, states: Any, index: Any, instance: Instance) -> tuple[Any, Any]:
    state, observation = start(env, instance)
    return jax.tree.map(lambda rows, row: rows.at[index].set(row), states, state), observation


def open_task(suite: str, task: str, render_mode: None, settings: dict[str, Any]) -> Task:
    if render_mode is not None:
        raise InputError("There are no render modes: the observations are the pictures.")
    whole = not suite or ":" in task
    return make_task(task if whole else f"{suite}/{task.removeprefix(f'{suite}/')}", **settings)


def checked_options(options: dict[str, Any] | None, *known: str) -> dict[str, Any]:
    if unknown := sorted(set(options or {}) - set(known)):
        raise InputError(f"reset has no option {unknown[0]!r}. Settings go to gymnasium.make.")
    return options or {}


def instance_seed(seed: int | None, generator: np.random.Generator) -> int:
    return int(generator.integers(SEED_LIMIT)) if seed is None else seed
