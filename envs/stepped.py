"""A batched task's episode as a `Session`, so that tools, models and servers can work it."""

from typing import Any

import jax
import numpy as np

from probegym.envs import records
from probegym.envs.core import Env, Instance, Status, Timestep
from probegym.envs.episode import Episode, env_jit
from probegym.envs.hosted import Reply, Session
from probegym.envs.rollout import Step
from probegym.envs.task import Task, make_instance, make_task
from probegym.envs.tools import parse_call
from probegym.oracle.verdict import Verdict
from probegym.physics.errors import InputError

_WARNINGS = {
    Status.INVALID_ACTION: "The action was invalid.",
    Status.UNAFFORDABLE: "The budget does not cover that.",
    Status.FINDINGS_FULL: "There is no room for more findings.",
}


def open_episode(task: str | Task, seed: int = 0, split: str = "train", **settings: Any) -> Session:
    """An episode of any task as an agent meets it: `brief()`, `functions()` and `call(...)`.

    Use it in a `with` block, which deletes its scratch files.
    """
    made = make_task(task, **settings)
    return made.open(make_instance(made, split, seed))


class Stepped(Session):
    def __init__(self, task: Task, instance: Instance) -> None:
        self.task, self.calls, self.instance = task, [], instance
        self.episode = Episode(task, instance=instance)
        self._first, self._rows = self.episode.observation, list[dict[str, Any]]()

    def brief(self, tools: bool = True) -> Reply:
        if not tools and (opening := self.task.unaided()) is not None:
            text, calls = opening
            replies = [self.call(name, **arguments) for name, arguments in calls]
            return _reply({"text": text}, [png for own in replies for png in own.pictures])
        text = self.task.sheet(self._first) + "\nAct only by calling the tools." * tools
        return _reply({"text": text}, self.task.pictures(self._first))

    def call(self, name: str, /, **arguments: Any) -> Reply:
        tool = parse_call(self.task.tools, name, arguments)
        reply = self._told(self.step(tool.action()))
        self.calls.append((name, tool.model_dump()))
        return reply

    def respond(self, text: str) -> Reply:
        action = self.task.parse(text)
        reply = self._told(self.step(action))
        self.calls.append(("", {"text": text}))
        reply.understood = not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(action))
        return reply

    def step(self, action: Any, analyst: Any = None) -> Timestep:
        """`analyst(observation)`, if given, returns the findings after the step."""
        if self.finished:
            raise InputError("The episode is finished.")
        outcome = self.episode.step(action)
        if outcome.status & Status.RENDER_OVERFLOW:
            raise RuntimeError("A measurement could not be drawn in full.")
        if analyst is not None:
            self.episode.report(analyst(outcome.observation))
        self.flags |= int(outcome.status)
        self.finished = bool(outcome.terminated | outcome.truncated)
        self._rows.append(_row(self.task.env, self.episode.findings(), action, outcome))
        return outcome

    def verdict(self) -> Verdict:
        return self.episode.verdict()

    def summary(self) -> dict[str, np.ndarray]:
        return self.episode.summary() | {"score": np.asarray(self.episode.score())}

    def answer(self) -> list[float]:
        return [float(np.sum(leaf)) for leaf in jax.tree.leaves(self.episode.findings())]

    def trace(self) -> records.Trace:
        """A batched episode's rows; and the calls, unless a policy took the steps."""
        rows = jax.tree.map(lambda *own: np.stack(own), *self._rows) if self._rows else {}
        return rows | (super().trace() if len(self.calls) == len(self._rows) else {})

    def _told(self, outcome: Timestep) -> Reply:
        told = self.task.feedback(outcome.observation)
        facts = {"text": told} if isinstance(told, str) else dict(told)
        warnings = [text for flag, text in _WARNINGS.items() if outcome.status & flag]
        if warnings and not isinstance(told, str):
            facts["warning"] = " ".join(warnings)
        return _reply(facts, self.task.pictures(outcome.observation))


@env_jit
def _row(env: Env, findings: Any, action: Any, outcome: Timestep) -> dict[str, Any]:
    step = Step(**vars(outcome), before=None, action=action, memory=None, findings=findings)
    return records.traced(env, step)


def _reply(facts: dict[str, Any], pictures: list[bytes]) -> Reply:
    reply = Reply(facts)
    reply.pictures = pictures
    return reply
