"""What the two batched tasks share: a few steps, each followed by a look, and a pass at the end."""

import abc
import json
from collections.abc import Mapping
from typing import Any, ClassVar

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from gymnasium.spaces import Box
from jaxtyping import Array, Bool, Float, Int

from probegym.envs.core import Env, Instance, Status, Timestep
from probegym.envs.task import Task, make_instance
from probegym.kernels.batching import select
from probegym.oracle.verdict import Verdict, check
from probegym.physics.errors import InputError
from probegym.physics.seeds import fold
from probegym.physics.settings import Settings
from probegym.physics.stm.closeup import SIZE_NM
from probegym.physics.transcript import png


class Trial(eqx.Module):
    """`hidden` is the part of the truth that actions change."""

    truth: Any
    hidden: Any
    observation: dict[str, Array]
    key: Array
    steps: Int[Array, ""]
    seconds: Float[Array, ""]
    finished: Bool[Array, ""]


class Spent(eqx.Module):
    """There is nothing to find out, so the findings are only the time spent."""

    seconds: Float[Array, ""]


class TrialEnv(Env):
    """The last step's reward is 1 for a pass. An observation is a dict, which has `steps_left`."""

    @abc.abstractmethod
    def first(self, truth: Any) -> Any:
        """The hidden state at the start."""

    @abc.abstractmethod
    def acted(self, trial: Trial, action: Any, key: Array) -> tuple[Any, Array, Array]:
        """The hidden state after a valid action, the seconds it took, and whether it is the
        last."""

    @abc.abstractmethod
    def valid(self, action: Any) -> Array: ...

    @abc.abstractmethod
    def seen(self, truth: Any, hidden: Any, key: Array) -> dict[str, Array]: ...

    @abc.abstractmethod
    def passes(self, trial: Trial) -> Array: ...

    def reset(self, instance: Instance, key: Array) -> tuple[Trial, dict[str, Array]]:
        truth = jax.tree.map(jnp.asarray, instance.truth)
        hidden = self.first(truth)
        seen = self.seen(truth, hidden, fold(key, "first")) | {
            "steps_left": jnp.int32(self.longest)
        }
        return Trial(truth, hidden, seen, key, jnp.int32(0), jnp.float32(0), jnp.bool_(False)), seen

    def step(self, state: Trial, action: Any) -> tuple[Trial, Timestep]:
        """An invalid action uses a step, and changes nothing else."""
        action, key, steps = (
            self.checked_action(action),
            fold(state.key, state.steps),
            state.steps + 1,
        )
        valid, idle = self.valid(action), (state.hidden, jnp.float32(0), jnp.bool_(False))
        hidden, seconds, last = select(valid, self.acted(state, action, fold(key, "act")), idle)
        seen = self.seen(state.truth, hidden, fold(key, "look")) | {
            "steps_left": self.longest - steps
        }
        ended = last | (steps >= self.longest)
        after = Trial(state.truth, hidden, seen, state.key, steps, state.seconds + seconds, ended)
        after, live = select(state.finished, state, after), ~state.finished
        reward = jnp.float32(live & ended & self.passes(after))
        status = jnp.where(live & ~valid, Status.INVALID_ACTION.value, 0)
        return after, Timestep(after.observation, reward, after.finished, jnp.bool_(False), status)

    def findings(self, state: Trial) -> Spent:
        return Spent(state.seconds)

    def score(self, state: Trial) -> Array:
        return jnp.asarray(jnp.float32(self.passes(state)))

    def summary(self, state: Trial) -> dict[str, Array]:
        return {
            "score": self.score(state),
            "steps": state.steps,
            "instrument_time_s": state.seconds,
        }

    def verdict(self, summary: dict[str, Any]) -> Verdict:
        score = float(summary["score"])
        return Verdict((check("passed", score, "at_least", 1),), score)


class TrialSettings(Settings):
    steps: int = pydantic.Field(8, ge=1, le=1000)


class TrialTask(Task):
    version, worlds, pass_fail, findings_type = 1, (), True, Spent
    metrics: ClassVar[dict[str, int]] = {"steps": -1, "instrument_time_s": -1}
    goal: ClassVar[str]
    env_type: ClassVar[type[TrialEnv]]
    action_spaces: ClassVar[dict[str, gymnasium.Space[Any]]]
    env: TrialEnv

    def __init__(self, /, **settings: Any) -> None:
        self.given, self.settings = settings, (own := TrialSettings(**settings))
        self.env = self.env_type(own.steps, own.steps)

    @property
    def specimen_kind(self) -> str:
        return self.name

    def sheet(self, observation: dict[str, Array]) -> str:
        first = {k: np.round(v, 3).tolist() for k, v in self.feedback(observation).items()}
        return (
            f"You operate a scanning tunnelling microscope. {self.goal} Each picture shows the "
            f"height over {SIZE_NM} nm square, centred on the origin, with x to the right and y "
            f"up. At the start: {json.dumps(first)}"
        )

    def feedback(self, observation: dict[str, Array]) -> dict[str, Any]:
        return {name: np.float64(own) for name, own in observation.items() if own.ndim < 2}

    def pictures(self, observation: dict[str, Array]) -> list[bytes]:
        names = (name for name in ("forward", "backward") if name in observation)
        return [png(np.asarray(observation[name]), 8) for name in names]

    def spaces(self) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        shapes = jax.eval_shape(lambda own: self.env.reset(own, own.key)[1], make_instance(self))
        most = float(np.finfo(np.float32).max)
        seen: dict[str, gymnasium.Space[Any]] = {
            name: Box(-most, most, own.shape) for name, own in shapes.items()
        }
        seen["steps_left"] = Box(0, self.env.longest, (), np.int32)
        return gymnasium.spaces.Dict(seen), gymnasium.spaces.Dict(self.action_spaces)

    def from_gym(self, action: Any, batch: tuple[int, ...]) -> Any:
        if not isinstance(action, Mapping) or set(action) != set(self.action_spaces):
            raise InputError(f"An action is a dict of {', '.join(self.action_spaces)}.")
        fields = {}
        for name, space in self.action_spaces.items():
            own, shape = np.asarray(action[name]), (*batch, *(space.shape or ()))
            whole = np.issubdtype(space.dtype, np.integer)
            if own.shape != shape or own.dtype.kind not in ("iub" if whole else "fiu"):
                kind = "whole numbers" if whole else "numbers"
                raise InputError(f"{name} takes {kind} of the shape {shape}; got {own.shape}.")
            fields[name] = own.clip(-1, 2**20).astype(np.int32) if whole else own.astype(np.float32)
        return self.action_type(**fields)

    def to_gym(self, observation: dict[str, Array]) -> tuple[dict[str, Any], dict[str, Any]]:
        return {name: np.asarray(own) for name, own in observation.items()}, {}
