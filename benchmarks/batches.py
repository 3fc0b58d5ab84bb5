"""Cutting many agents' episodes into batches by shape, and spreading them over cores or cards."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import numpy as np

from probegym.benchmarks.episodes import batch_bytes, play_batch
from probegym.benchmarks.jobs import Item, Job, Jobs, Outcome, digest, prepare
from probegym.physics.compiling import programs_kept
from probegym.physics.devices import card_bytes
from probegym.physics.executor import Executor

_TRIAL, _MOST = 32, 4096
"""The batch whose memory is counted to size the others for a card, and the largest."""
_HALTED = "ProviderError: The run was interrupted."


def play(
    jobs: Sequence[Job],
    *,
    batch: int | None = None,
    traced: bool = False,
    done: Container[Item] = (),
    halted: Callable[[], bool] = bool,
) -> Iterator[list[Outcome]]:
    """The outcomes, batch by batch, of all episodes that are not `done`, until it is `halted()`.

    The batches depend on the jobs and the machine alone, so an episode's floats do not depend on
    where a run was broken off.
    """
    for crowd, window in _windows(jobs, groups_of(jobs)):
        parts: dict[int, Any] = {}
        batches = []
        for group in window:
            most = batch or fitting(jobs, group, traced, Executor().workers)
            size, todo = batches_of(jobs, group, most, done)
            parts |= partitioned({job: jobs[job] for job in group}, size)
            prepare([jobs[group[0]]] if todo else [])
            # Each group's first batch goes ahead, so that the workers compile different programs.
            batches += [(min(i, 1), cut[0][1], size, cut) for i, cut in enumerate(todo)]
        batches.sort(key=lambda entry: entry[:2])
        work = functools.partial(play_batch, jobs, traced)
        chunks = (entry[2:] for entry in batches if not halted())
        for outcomes in Executor(crowd).map(work, chunks, parts, ordered=not crowd):
            if halted():  # The same Ctrl-C may have killed an episode's programs.
                outcomes = [replace(own, error=_HALTED, score=None) for own in outcomes]
            yield [outcome for outcome in outcomes if (outcome.job, outcome.seed) not in done]


def fitting(jobs: Jobs, group: list[int], traced: bool, cards: int) -> int:
    """The episodes of a group to run at once: enough to use all `cards`, in half a card's memory.

    A CPU is fastest with one episode a core. The size follows a card's whole memory, not what is
    free, so that a resumed run cuts the same batches.
    """
    if (memory := card_bytes()) is None or jobs[group[0]].alone:
        return 1
    share = math.ceil(sum(len(jobs[job].seeds) for job in group) / cards)
    trial = min(share, _TRIAL)
    parts = partitioned({job: jobs[job] for job in group}, trial)
    each = batch_bytes(jobs, traced, parts, group[0], trial) / trial
    room = int(np.clip(memory / 2 / each, 1, _MOST))
    return math.ceil(share / math.ceil(share / room))


def batches_of(
    jobs: Sequence[Job], group: list[int], most: int, done: Container[Item]
) -> tuple[int, list[list[Item]]]:
    """The size of a group's batches, and those of them that are not all done."""
    items = sorted((seed, job) for job in group for seed in jobs[job].seeds)
    size = 1 if jobs[group[0]].alone else min(most, len(items))
    cuts = ([(j, s) for s, j in items[i : i + size]] for i in range(0, len(items), size))
    return size, [cut for cut in cuts if any(item not in done for item in cut)]


def _windows(jobs: Sequence[Job], groups: list[list[int]]) -> Iterator[tuple[int | None, Any]]:
    """The groups that run together, and the episodes at once of those that wait on a model.

    Only so many programs stay compiled, and a few groups need two.
    """
    crowds, most = defaultdict(list), max(programs_kept() - 2, 1)
    for group in groups:
        crowds[jobs[group[0]].concurrency].append(group)
    for crowd, own in crowds.items():
        yield from ((crowd, own[first : first + most]) for first in range(0, len(own), most))


def groups_of(jobs: Sequence[Job]) -> list[list[int]]:
    """Jobs whose episodes one program can run, with one copy of an analyst's weights."""
    groups = defaultdict(list)
    for index, job in enumerate(jobs):
        groups[job.shapes, digest(job.agent.analyst)].append(index)
    return list(groups.values())


def partitioned(jobs: dict[int, Job], size: int) -> dict[int, tuple[Any, Any]]:
    """Each job's environment and agent, as what its group shares and what is its own."""
    trees = {index: (job.task.env, job.agent) for index, job in jobs.items()}
    if size > 1:
        same = jax.tree.map(
            lambda a, *others: all(a is b or np.array_equal(a, b) for b in others), *trees.values()
        )
        if not jax.tree.all(same):
            return {index: eqx.partition(tree, same) for index, tree in trees.items()}
    return {index: (tree, None) for index, tree in trees.items()}
