"""The admission gate: a task is admitted only if no answer given without looking scores on it.

Each probe is a family of such answers. Its best member is chosen on training seeds, and held to a
ceiling on held-out ones by a one-sided 95% bound. After NeutronGym, arXiv:2610.03631, section 5.1.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from probegym.benchmarks.agents import Agent, AgentLike, make_agent
from probegym.benchmarks.batches import play
from probegym.benchmarks.jobs import Job, Outcome
from probegym.benchmarks.rosters import ROSTERS
from probegym.benchmarks.runner import MAX_EPISODES
from probegym.benchmarks.statistics import upper_bound
from probegym.envs.loading import load
from probegym.envs.task import TASKS, Task, make_task
from probegym.oracle.verdict import Verdict, check
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.executor import Progress

PLANS = {suite: f"{roster.package}.blind:plan" for suite, roster in ROSTERS.items()}
"""Each suite's function from a task to its `Plan`, or to None if it has no answer to guess."""

_TRAINING_SHARE = 10
_CONCENTRATION_SEEDS = 32


@dataclass(frozen=True)
class Probe:
    """`agent(candidate)` gives one blind answer. `near(candidate, stalls)` proposes finer ones,
    given how many rounds of them have not improved on the best."""

    name: str
    agent: Callable[[Any], Agent]
    candidates: Sequence[Hashable] = (None,)
    near: Callable[[Any, int], Sequence[Hashable]] = lambda candidate, stalls: ()


@dataclass(frozen=True)
class Plan:
    """`ceiling` bounds a probe's mean score, which for a pass/fail task is its share of passes.

    `reference` is the agent that looks, whose answers the concentration diagnostic counts.
    """

    probes: Sequence[Probe]
    ceiling: float
    reference: str
    seeds: int = 1000
    refinements: int = 1


@dataclass(frozen=True)
class Blind:
    """A probe's best candidate and its held-out scores."""

    candidate: str
    mean: float
    upper_bound: float


@dataclass(frozen=True)
class Concentration:
    """Of an agent's episodes above the ceiling: the distinct answers, and the commonest's uses.

    Few answers for many passes mean that a class of answers solves the task. It is not a gate.
    """

    agent: str
    episodes: int
    passes: int
    distinct: int
    most_reused: int


@dataclass(frozen=True)
class Admission:
    """One task's result."""

    label: str
    setup: dict[str, Any]
    ceiling: float
    seeds: int
    probes: dict[str, Blind]
    concentration: Concentration

    @property
    def verdict(self) -> Verdict:
        checks = (check(k, v.upper_bound, "at_most", self.ceiling) for k, v in self.probes.items())
        return Verdict(tuple(checks), max(probe.mean for probe in self.probes.values()))

    def record(self) -> dict[str, Any]:
        fields = asdict(self)
        setup = fields.pop("setup")
        return {
            "admitted": self.verdict.passed,
            "best_blind": self.verdict.score,
            **setup,
            **fields,
        }

    def text(self) -> str:
        spread = self.concentration
        return "\n".join(
            [
                f"{self.label}: {'admitted' if self.verdict.passed else 'REJECTED'} "
                f"(ceiling {self.ceiling:g}, {self.seeds:,} held-out seeds)",
                *(
                    f"  {name:<18}{p.mean:>8.4f}, at most {p.upper_bound:.4f}  {p.candidate}"
                    for name, p in self.probes.items()
                ),
                f"  {spread.agent} is above the ceiling on {spread.passes} of {spread.episodes} "
                f"seeds, with {spread.distinct} distinct answers",
            ]
        )


def audit(
    target: str,
    *,
    seeds: int | None = None,
    agent: AgentLike | None = None,
    plan: str | Callable[[Task], Plan | None] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> dict[str, Admission]:
    """Audit every task of a suite, or one task. `seeds` counts the held-out ones.

    In a suite, a task that cannot run with these settings is left out. `plan`, a function from a
    task to its `Plan` or that function's `package.module:name`, replaces the suite's own.
    """
    suite = target.partition("/")[0].lower()
    if suite not in PLANS and ":" not in target:
        raise unknown_name("suite", suite, PLANS)
    names = [n for n in TASKS if n.startswith(f"{suite}/")] if target.lower() in PLANS else [target]
    if seeds is not None and not 2 <= seeds <= MAX_EPISODES:
        raise InputError(f"Give 2 to {MAX_EPISODES:,} seeds; got {seeds}.")
    tasks, refusals = [], []
    for name in names:
        try:
            tasks.append(make_task(name, **settings))
        except InputError as error:
            refusals.append(error)
    if not tasks:
        raise refusals[0]
    results = {}
    for task in tasks:
        if (planner := plan or PLANS.get(task.suite)) is None:
            raise InputError(f"{task.name} has no blind probes. Add --plan package.module:name.")
        if own := (load(planner, "plan") if isinstance(planner, str) else planner)(task):
            results[task.name] = admit(task, own, seeds or own.seeds, agent or own.reference)
        if progress is not None:
            progress(tasks.index(task) + 1, len(tasks))
    if not results:
        raise InputError(f"{target} has no seeded answer to guess, so there is no gate.")
    return results


def admit(task: Task, plan: Plan, seeds: int, agent: AgentLike) -> Admission:
    """Put one task through a plan."""
    made = make_agent(agent, task.suite, task.env)

    def scores(entries: list[tuple[Probe, Any]], split: str, count: int) -> list[np.ndarray]:
        agents = [probe.agent(candidate) for probe, candidate in entries]
        runs = _outcomes([Job(task, one, split, range(count), dark=True) for one in agents])
        return [np.array([outcome.score for outcome in run]) for run in runs]

    tried: dict[str, dict[Any, float]] = {probe.name: {} for probe in plan.probes}

    def best(probe: Probe) -> Any:
        return max(tried[probe.name], key=tried[probe.name].__getitem__)

    stalls = Counter[str]()
    for refining in range(1 + plan.refinements):
        before = {p.name: best(p) for p in plan.probes if refining}
        offers = (
            (p, p.near(best(p), stalls[p.name]) if refining else p.candidates) for p in plan.probes
        )
        entries = [(p, c) for p, offer in offers for c in offer if c not in tried[p.name]]
        count = max(seeds // _TRAINING_SHARE, min(seeds, 16))
        for (probe, candidate), own in zip(entries, scores(entries, "train", count), strict=True):
            tried[probe.name][candidate] = float(own.mean())
        stalls.update(p.name for p in plan.probes if refining and best(p) == before[p.name])
    entries = [(probe, best(probe)) for probe in plan.probes]
    blind = {
        probe.name: Blind(str(candidate or ""), float(own.mean(dtype=float)), upper_bound(own))
        for (probe, candidate), own in zip(entries, scores(entries, "heldout", seeds), strict=True)
    }

    (run,) = _outcomes([Job(task, made, "heldout", range(min(seeds, _CONCENTRATION_SEEDS)))])
    uses = Counter(one.answer for one in run if (one.score or 0) > plan.ceiling)
    name = agent if isinstance(agent, str) else type(made.policy).__name__
    spread = Concentration(name, len(run), uses.total(), len(uses), max(uses.values(), default=0))
    return Admission(task.label, task.record(), plan.ceiling, seeds, blind, spread)


def _outcomes(jobs: Sequence[Job]) -> list[list[Outcome]]:
    """Each job's, by seed. A verdict needs them all, so a failed episode stops the audit."""
    runs: list[list[Outcome]] = [[] for _ in jobs]
    for one in (one for batch in play(jobs) for one in batch):
        if one.error is not None:
            raise InputError(f"Seed {one.seed} failed, so there is no verdict. {one.error}")
        runs[one.job].append(one)
    return [sorted(run, key=lambda one: one.seed) for run in runs]
