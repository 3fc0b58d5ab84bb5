"""Tasks whose actions have free shapes, so that a state machine on the host runs them.

Their agents are Python functions that call tools, and take the place of an `Agent`'s policy.
"""

import abc
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import equinox as eqx
import numpy as np
from pydantic_core import to_json

from probegym.analysts.llm.model import Model
from probegym.envs.core import Instance
from probegym.envs.records import Trace, as_row, from_row
from probegym.envs.task import Task
from probegym.oracle.verdict import Verdict
from probegym.physics.errors import InputError
from probegym.physics.transcript import Transcript


class Reply(dict[str, Any]):
    """A tool's answer: plain values and arrays, and perhaps pictures."""

    pictures: Sequence[bytes] = ()
    """PNG files."""
    understood: bool = True
    """False if `respond` found no answer in a reply, which cost its turn."""

    def text(self) -> str:
        """JSON, with null for what is not finite; or its `text`, if that is all it has."""
        if list(self) == ["text"]:
            return str(self["text"])
        return to_json(self, fallback=_plain, inf_nan_mode="null").decode()


def _plain(value: Any) -> Any:
    """An array as lists. Single precision keeps its seven digits, and tables six."""
    array = np.asarray(value)
    if array.dtype.kind != "f" or (array.itemsize > 4 and not array.ndim):
        return array.tolist()
    with np.errstate(all="ignore"):
        digits = (6 if array.ndim > 1 else 7) - np.ceil(np.log10(abs(array.astype(float))))
        scale = 10 ** np.nan_to_num(digits, posinf=0).clip(0, 300)
        return (np.round(array * scale) / scale).tolist()


class Session(abc.ABC):
    """One episode. An agent may use `brief`, `functions`, `call` and `respond`; the rest is for the
    experimenter. Whoever opens one closes it."""

    task: Task
    calls: list[tuple[str, dict[str, Any]]]
    """Those that were accepted and may have changed something. One without a name is `respond`."""
    finished: bool = False
    ends_itself: bool = True
    """False if none of its tools ends it, so that a model's closing words must."""
    slow_to_grade: bool = False
    """If so, its `trace` must need no grading."""
    expired: bool = False
    """Whether a limit of time or turns ended it."""
    flags: int = 0
    """Those of `Status` that its steps have raised."""
    transcript: Transcript | None = None
    """What a model or a client said and was told, where one plays."""
    deadline: float = math.inf
    """By `time.monotonic`."""

    @abc.abstractmethod
    def brief(self, tools: bool = True) -> Reply:
        """The task, as the reply's `text`. Without `tools` it asks for what `respond` takes."""

    def respond(self, text: str) -> Reply:
        """Take a model's whole reply as its answer. One that holds none raises `InputError`."""
        raise InputError(f"{self.task.name} is answered only through its tools.")

    def expire(self) -> None:
        """End it, since its time or turns are used up. It is graded as it stands."""
        self.expired, self.finished = not self.finished or self.expired, True

    def interrupt(self) -> None:  # noqa: B027
        """From another thread, cut short the call that is running."""

    def close(self) -> None:  # noqa: B027
        """End what it started, and delete its scratch files."""

    def functions(self) -> list[dict[str, Any]]:
        """The tools, described for a language model."""
        return self.task.functions()

    @abc.abstractmethod
    def call(self, name: str, /, **arguments: Any) -> Reply:
        """Use a tool. A bad name or argument raises `InputError`, and costs and changes nothing."""

    @abc.abstractmethod
    def verdict(self) -> Verdict:
        """The grade so far."""

    @abc.abstractmethod
    def summary(self) -> dict[str, np.ndarray]:
        """Small graded facts for results. Its `score` is the episode's."""

    @abc.abstractmethod
    def answer(self) -> list[float]:
        """The numbers that the agent has claimed."""

    def trace(self) -> Trace:
        """The calls, from which `Script.of` plays the episode again."""
        return {"calls": as_row(self.calls), "expired": np.array([self.expired])}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """Each tool is a method too."""
        if name == "task" or name not in (tool.name() for tool in self.task.tools):
            raise AttributeError(f"{type(self).__name__} has no tool or attribute {name!r}")
        return functools.partial(self.call, name)


class Tools:
    """What an agent holds of a session: `brief`, `call`, `functions`, and each tool as a method."""

    def __init__(self, session: Session) -> None:
        self.brief, self.call, self.functions = session.brief, session.call, session.functions

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(self.call, name)


@dataclass(frozen=True)
class Script:
    """`run(tools)` plays one episode. A `privileged` one gets the whole session instead."""

    run: Callable[[Any], object]
    privileged: bool = False
    models: tuple[Model, ...] = ()
    """The language models that it asks. A run counts and caps what they spend."""

    @property
    def concurrency(self) -> int | None:
        """How many episodes to play at once; without models, one a core."""
        return max((model.settings.concurrency for model in self.models), default=None)

    def record(self) -> dict[str, Any]:
        """What decides its results, beside its name."""
        return {}

    def __call__(self, session: Session) -> None:
        self.run(session if self.privileged else Tools(session))

    @classmethod
    def of(cls, trace: Trace) -> Self:
        """The script that repeats an episode."""
        if not np.all(trace.get("whole", True)):
            raise InputError("The episode's files were too large to keep, or were not text.")

        def repeat(session: Session) -> None:
            for name, arguments in from_row(trace["calls"]):
                session.call(name, **arguments) if name else session.respond(**arguments)
            if np.any(trace.get("expired", False)):
                session.expire()

        return cls(repeat, privileged=True)


class HostedEnv(eqx.Module):
    """All that an agent is built from: the task's name."""

    task: str = eqx.field(static=True)

    def public(self) -> Self:
        return self


class HostedTask(Task):
    """A task that runs on the host as a `Session`, since its replies have free shapes."""

    env: Any
    """A `HostedEnv`."""

    @abc.abstractmethod
    def open(self, instance: Instance) -> Session: ...

    def spaces(self) -> NoReturn:
        raise InputError(
            f"{self.name} is worked through tools whose replies have free shapes, so it has no "
            "batched form and no Gymnasium spaces of arrays. Use open_episode, or probegym/Text-v0."
        )
