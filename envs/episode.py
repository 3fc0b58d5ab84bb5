"""One episode, stepped from the host."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from probegym.envs.core import Env, Instance, Status, Timestep
from probegym.envs.task import Task, make_instance, make_task
from probegym.envs.tools import parse_call
from probegym.oracle.verdict import Verdict
from probegym.physics.compiling import join_arrays, split_arrays
from probegym.physics.errors import InputError

T = TypeVar("T")


def env_jit(function: Callable[..., T], donate: bool = False) -> Callable[..., T]:
    """Compile `function(env, state, ...)`. What in `env` is no array, such as a user's analyst
    function, is static. With `donate`, the state's buffers are reused."""

    def call(rest: Any, arrays: list[Any], *args: Any) -> T:
        return function(join_arrays(arrays, rest), *args)

    compiled = jax.jit(call, static_argnums=0, donate_argnums=(2,) if donate else ())

    def run(env: Env, *args: Any) -> T:
        arrays, rest = split_arrays(env)
        result: T = compiled(rest, arrays, *args)
        return result

    return run


def start(env: Env, instance: Instance) -> tuple[Any, Any]:
    """`reset` with the instance's own key."""
    return env.reset(instance, instance.key)


def advance(env: Env, state: Any, action: Any) -> tuple[Any, Timestep]:
    """`step`, as a function that can be compiled once for all environments."""
    return env.step(state, action)


@env_jit
def _report(env: Env, state: Any, findings: Any) -> tuple[Any, Any]:
    return env.report(state, findings)


@env_jit
def _graded(env: Env, state: Any) -> tuple[Any, Any]:
    return env.score(state), env.summary(state)


_start = env_jit(start)
_advance = env_jit(advance, donate=True)


class Reply(NamedTuple):
    """What a tool's caller may see. The reward is left out, since it depends on the truth."""

    observation: Any
    finished: bool
    status: Status


class Episode:
    """Runs an instance through its task's tools, or through raw actions."""

    def __init__(
        self,
        task: str | Task,
        seed: int = 0,
        split: str = "train",
        instance: Instance | None = None,
        **settings: Any,
    ) -> None:
        self.task = make_task(task, **settings)
        if not isinstance(self.task.env, Env):
            raise InputError(f"{self.task.name} runs on the host. Use open_episode.")
        self._state, observation = _start(
            self.task.env, instance or make_instance(self.task, split, seed)
        )
        self.observation = to_host(observation)

    def functions(self) -> list[dict[str, Any]]:
        """The tools, described for a language model."""
        return self.task.functions()

    def call(self, name: str, /, **arguments: Any) -> Reply:
        """Use a tool. A bad name or argument raises `InputError` and costs nothing."""
        step = self.step(parse_call(self.task.tools, name, arguments).action())
        return Reply(
            step.observation, bool(step.terminated | step.truncated), Status(int(step.status))
        )

    def step(self, action: Any) -> Timestep:
        self._state, timestep = _advance(self.task.env, self._state, action)
        copied: Timestep = to_host(timestep)
        self.observation = copied.observation
        return copied

    def report(self, findings: Any) -> float:
        """Replace the findings, and return the reward. Malformed ones raise and change nothing."""
        env = self.task.env
        self._state, reward = _report(env, self._state, env.checked(findings))
        return float(reward)

    def findings(self) -> Any:
        return to_host(self.task.env.findings(self._state))

    def verdict(self) -> Verdict:
        """The grade so far. Like `score` and `summary`, it is for the experimenter alone."""
        return self.task.env.verdict(self.summary())

    def score(self) -> float:
        return float(_graded(self.task.env, self._state)[0])

    def summary(self) -> dict[str, np.ndarray]:
        return dict(to_host(_graded(self.task.env, self._state)[1]))


def to_host(tree: Any) -> Any:
    """Writable NumPy copies, which outlive the state's donated buffers."""
    return jax.tree.map(np.array, tree)
