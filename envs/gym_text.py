"""The Gymnasium adapter for tasks that are worked through tools, with text for a space."""

import json
from collections.abc import Mapping
from typing import Any

import gymnasium

from probegym.envs.exchange import Result, carry_out
from probegym.envs.gym import checked_options, instance_seed, open_task
from probegym.envs.hosted import Session
from probegym.envs.task import make_instance
from probegym.physics.checks import whole
from probegym.physics.errors import InputError
from probegym.physics.seeds import check_seed, check_split
from probegym.physics.transcript import Transcript


class AnyText(gymnasium.spaces.Text):
    """Holds any text. Its samples are short and alphanumeric."""

    def __init__(self) -> None:
        super().__init__(32, min_length=0)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    @property
    def is_np_flattenable(self) -> bool:
        return False


class TextEnv(gymnasium.Env[str, Any]):
    """An action is `{"tool": NAME, "arguments": {...}}`, as a dict or as JSON, and an observation
    the reply. A refused one uses its step. The last step's reward is the score."""

    def __init__(
        self,
        suite: str,
        task: str,
        split: str = "train",
        steps: int = 500,
        render_mode: None = None,
        **settings: Any,
    ) -> None:
        steps = whole("steps", steps, 1)
        self.task, self.steps = open_task(suite, task, render_mode, settings), steps
        self.split = check_split(split, self.task.splits)
        self.observation_space, self.action_space = AnyText(), AnyText()
        self._session: Session | None = None

    def functions(self) -> list[dict[str, Any]]:
        """The tools, described for a language model."""
        return self.task.functions()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        checked_options(options)
        super().reset(seed=None if seed is None else check_seed(seed))
        self.close()
        instance = make_instance(self.task, self.split, instance_seed(seed, self.np_random))
        self._session, self._taken = self.task.open(instance), 0
        return self._session.brief().text(), {"refused": False}

    def step(self, action: Any) -> tuple[str, float, bool, bool, dict[str, Any]]:
        if (session := self._session) is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        live, self._taken = not session.finished, self._taken + 1
        try:
            result = carry_out(session, Transcript(), *_call(action))
        except _Malformed as error:
            result = Result(str(error), refused=True)
        if self._taken >= self.steps:
            session.expire()
        reward = float(session.summary()["score"]) if live and session.finished else 0.0
        ending = session.finished and not session.expired, session.expired
        return result.text, reward, *ending, {"refused": result.refused}

    def close(self) -> None:
        if self._session is not None:
            self._session.close()
        self._session = None


class _Malformed(InputError): ...


def _call(action: Any) -> tuple[str, dict[str, Any]]:
    try:
        own = action if isinstance(action, Mapping) else json.loads(action)
        return own["tool"], {str(k): value for k, value in own.get("arguments", {}).items()}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise _Malformed('An action is {"tool": NAME, "arguments": {...}}.') from None
