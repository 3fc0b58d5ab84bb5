"""One agent on some seeds of one task, and what each of its episodes comes to."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from probegym.analysts.llm.model import Model
from probegym.benchmarks.agents import Agent
from probegym.envs.core import Instance
from probegym.envs.hosted import Script
from probegym.envs.task import Task, make_instance
from probegym.physics.compiling import shape_key
from probegym.physics.errors import InputError
from probegym.physics.seeds import salted

Item = tuple[int, int]
"""The number of a job, and a seed."""


class Job(NamedTuple):
    """One agent on some seeds of one task. `own(seed)`, if given, is each episode's own agent.

    `code` is a user's agent's `code_digest`, so that a changed one is compiled again.
    """

    task: Task
    agent: Agent
    split: str
    seeds: Sequence[int]
    dark: bool = False
    own: Callable[[int], Agent] | None = None
    code: str | None = None
    salt: str | None = None

    def instance(self, seed: int, dark: bool | None = None) -> Instance:
        seed = salted(seed, self.salt) if self.task.salted else seed
        return make_instance(self.task, self.split, seed, self.dark if dark is None else dark)

    @property
    def script(self) -> Script | None:
        """Its policy, if that runs on the host."""
        return self.agent.policy if isinstance(self.agent.policy, Script) else None

    @property
    def models(self) -> tuple[Model, ...]:
        return self.script.models if self.script else ()

    @property
    def concurrency(self) -> int | None:
        """The episodes at once, if they wait on a model."""
        return self.script.concurrency if self.script else None

    @property
    def alone(self) -> bool:
        """Whether its episodes cannot share a batch."""
        return self.own is not None or self.script is not None

    @property
    def shapes(self) -> Any:
        """Equal for jobs that one compiled program can run."""
        kind = self.task.address, self.task.specimen_kind, self.dark
        if self.script:
            return kind, self.concurrency, self.code
        return kind, shape_key((self.task.env, self.agent))


Jobs = Sequence[Job] | Mapping[int, Job]


@dataclass(frozen=True)
class Outcome:
    """An episode that failed has an `error` and no score.

    `seconds` is its share of its batch's time, without compilation. `answer` is a fingerprint of
    its last findings, `truth` one of its instance, and `trace` is packed.
    """

    job: int
    seed: int
    error: str | None = None
    score: float | None = None
    status: int = 0
    summary: dict[str, np.ndarray] = field(default_factory=dict)
    seconds: float | None = None
    answer: int = 0
    truth: str | None = None
    trace: bytes | None = None


def prepare(jobs: Sequence[Job]) -> None:
    """Do what the instances of each job share, so that a world that cannot be made is refused."""
    for job in jobs:
        try:
            job.instance(job.seeds[0])
        except InputError:
            raise
        except Exception:  # It is the seed's own fault, and its episode will record it.
            continue


def digest(tree: Any) -> str:
    """Of the weights and other numbers."""
    numbers = (leaf for leaf in jax.tree.leaves(tree) if eqx.is_array_like(leaf))
    return hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in numbers)).hexdigest()[:16]
