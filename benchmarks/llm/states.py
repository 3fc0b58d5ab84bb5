"""Dialogues on the neutron families, cut at each point where a model decides."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from probegym.benchmarks.jobs import digest
from probegym.benchmarks.llm.rewards import reward_columns
from probegym.benchmarks.store import Store, open_store
from probegym.envs.exchange import notice
from probegym.envs.neutron.task import NeutronTask, family_task
from probegym.envs.records import Trace, transcript_of
from probegym.envs.stepped import Stepped
from probegym.envs.task import Task, make_instance, stored_class
from probegym.physics.errors import InputError
from probegym.physics.executor import Progress
from probegym.physics.files import PathLike
from probegym.physics.seeds import salted
from probegym.physics.transcript import Message, parts_of, user_message


class Dialogue:
    """The sheet, then each reply and its feedback, as the loop's arm `dialogue` has them."""

    def __init__(self, task: NeutronTask, split: str, seed: int) -> None:
        self.session = Stepped(task, make_instance(task, split, seed))
        self.columns, self.left = reward_columns(task, split, seed), task.settings.steps
        self.messages = [user_message(self.session.brief(tools=False).text())]

    @property
    def finished(self) -> bool:
        return self.session.finished

    def reply(self, text: str) -> None:
        self.left -= 1
        feedback = f"{self.session.respond(text).text()}\n{notice(self.session, self.left)}"
        self.messages += [{"role": "assistant", "content": text}, user_message(feedback)]


def collect_states(
    tasks: str | Task | Sequence[str | Task],
    respond: Callable[[list[list[Message]]], Sequence[str]],
    seeds: Sequence[int] = range(300),
    *,
    split: str = "train",
    progress: Progress | None = None,
    **settings: Any,
) -> list[dict[str, Any]]:
    """A row for every turn of a model's episodes, failures included, on one family or several.

    `respond` gets the open dialogues, and returns a reply to each. A row has the dialogue so far as
    its `prompt`, and the columns that `design_reward` reads. An episode has 10 `steps` by default.
    """
    made = [
        family_task(task, **({"steps": 10} if isinstance(task, str) else {}) | settings)
        for task in ([tasks] if isinstance(tasks, str | Task) else tasks)
    ]
    dialogues = [Dialogue(task, split, seed) for task in made for seed in seeds]
    if not dialogues:
        raise InputError("There is nothing to play. Give at least one family and one seed.")
    while waiting := [dialogue for dialogue in dialogues if not dialogue.finished]:
        replies = respond([[dict(message) for message in one.messages] for one in waiting])
        texts = not isinstance(replies, str) and all(isinstance(reply, str) for reply in replies)
        if not texts or len(replies) != len(waiting):
            raise InputError(f"respond must return a list of {len(waiting)} texts, one a dialogue.")
        for dialogue, reply in zip(waiting, replies, strict=True):
            dialogue.reply(reply)
        if progress is not None:
            progress(sum(dialogue.finished for dialogue in dialogues), len(dialogues))
    return [state for one in dialogues for state in _states(one.messages, one.columns)]


def stored_states(
    folder: PathLike, *, held_out: bool = False, reward: str | None = None
) -> list[dict[str, Any]]:
    """The rows of `collect_states`, from the neutron families' episodes in a results folder.

    Episodes with tools are left out. `reward` takes the place of the run's own setting.
    """
    states: list[dict[str, Any]] = []
    with open_store(folder) as store:
        for setup, row in training_episodes(store, held_out):
            if not is_family(setup):
                continue
            trace, (task, split, seed) = stored_trace(store, row), stored_instance(setup, row)
            if (log := transcript_of(trace)) is None:
                messages = retold(task, split, seed, trace).messages
            elif log.functions:
                continue
            else:
                messages = [{"role": m["role"], "content": parts_of(m)[0]} for m in log.messages]
            if reward is not None:
                task = family_task(task.name, **setup["settings"] | {"reward": reward})
            states += _states(messages, reward_columns(task, split, seed))
    if not states:
        raise InputError(
            f"{folder} has no dialogue on a neutron family. Evaluate a scripted agent on one, or a "
            "language model without tools."
        )
    return states


def training_episodes(
    store: Store, held_out: bool
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """The setup and the row of each scored episode that a model may be trained on.

    A task with fixed instances has the same ones in every split, so they are all held out.
    """
    setups = store.setups()
    allowed = [held_out or (s["split"] == "train" and stored_class(s).salted) for s in setups]
    if not any(allowed):
        raise InputError(
            f"{store.name} has only instances that agents are evaluated on, and training on them "
            "would leak their answers. Evaluate a generated task with --split train, or ask for "
            "held_out."
        )
    for row in store.episodes():
        if allowed[row["cell"]] and row["error"] is None:
            yield setups[row["cell"]], row


def is_family(setup: dict[str, Any]) -> bool:
    return issubclass(stored_class(setup), NeutronTask)


def stored_trace(store: Store, row: dict[str, Any]) -> Trace:
    return store.trace(row["cell"], row["seed"]) or {}


def stored_instance(setup: dict[str, Any], row: dict[str, Any]) -> tuple[NeutronTask, str, int]:
    """The task, the split and the seed behind any salt, if they still give what was played."""
    task, split = family_task(setup["task"], **setup["settings"]), setup["split"]
    seed = salted(row["seed"], setup.get("salt"))
    if digest(task.essence(make_instance(task, split, seed))) != row["truth"]:
        raise InputError(
            f"Seed {row['seed']} of {task.name} no longer gives the instance that was stored. Use "
            "the versions that the run records, or evaluate again in a new folder."
        )
    return task, split, seed


def retold(task: NeutronTask, split: str, seed: int, trace: Trace) -> Dialogue:
    """A scripted episode played again, with each design as a reply that reads back to its bits."""
    dialogue = Dialogue(task, split, seed)
    for design, stop in zip(trace["action.design"], trace["action.stop"], strict=True):
        if stop or dialogue.finished:
            break
        numbers = (float(str(np.float32(value))) for value in design)
        dialogue.reply(json.dumps(dict(zip(task.family.knobs, numbers, strict=True))))
    return dialogue


def _states(messages: list[Message], columns: dict[str, Any]) -> list[dict[str, Any]]:
    turns = (turn for turn, message in enumerate(messages) if message["role"] == "assistant")
    return [{"prompt": messages[:turn], **columns} for turn in turns]
