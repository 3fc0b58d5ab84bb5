"""Running agents over tasks and seeds, saving as it goes; and grading a stored run again."""

import contextlib
import dataclasses
import functools
import json
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from probegym.analysts.llm.model import Ledger
from probegym.benchmarks import cluster
from probegym.benchmarks.agents import Agent, AgentLike, repeated
from probegym.benchmarks.batches import play
from probegym.benchmarks.cells import Cell, job_of, machine_record, setup_of, with_code
from probegym.benchmarks.jobs import Item, Job, Outcome, digest, prepare
from probegym.benchmarks.results import Evaluation, evaluations, pooled, write_table
from probegym.benchmarks.store import Store, open_store
from probegym.envs.hosted import Script
from probegym.envs.records import Playback, pack, transcript_of, transcript_rows, unpack
from probegym.envs.task import Task, make_task
from probegym.physics.errors import InputError
from probegym.physics.executor import Progress
from probegym.physics.files import PathLike, check_distinct, check_writable
from probegym.physics.sandbox.view import hiding

MAX_EPISODES = 1_000_000

Player = Callable[[set[Item]], Iterator[tuple[list[Outcome], dict[str, str]]]]
"""Given what is done, it plays the rest, and gives each batch with its machine."""


def evaluate(
    task: str | Task,
    agent: AgentLike,
    seeds: Sequence[int],
    *,
    split: str = "heldout",
    salt: str | None = None,
    repeats: int = 1,
    out: PathLike | None = None,
    batch: int | None = None,
    retry: bool = False,
    progress: Progress | None = None,
    **settings: Any,
) -> Evaluation:
    """Score an agent on one episode a seed, or on the mean of so many `repeats`.

    Under a private `salt` each seed stands for another, which only the results record. The other
    arguments are those of `run_cells`.
    """
    made = make_task(task, **settings)
    cells = [Cell(made, own, seeds, split, salt) for own in repeated(agent, repeats)]
    return pooled(run_cells(cells, out, batch=batch, retry=retry, progress=progress))


def run_cells(
    cells: Sequence[Cell],
    out: PathLike | None = None,
    *,
    title: str = "Results",
    scheduler: str | None = None,
    batch: int | None = None,
    retry: bool = False,
    progress: Progress | None = None,
) -> list[Evaluation]:
    """Run every cell. All that can be refused is refused first.

    With `out`, each batch of episodes is saved as it ends, and a second call goes on where the
    first stopped; with `retry` it also plays the failed episodes again. `batch` is how many
    episodes a core or card runs at once. With the address of a Dask `scheduler`, its workers
    play them.
    """
    if (total := sum(len(cell.seeds) for cell in cells)) > MAX_EPISODES:
        raise InputError(f"A run has at most {MAX_EPISODES:,} episodes; this has {total:,}.")
    if batch is not None and not 1 <= batch <= 2**16:
        raise InputError(f"batch must be from 1 to {2**16:,}; got {batch}.")
    if out is not None:
        check_writable(out)
    jobs = [job_of(cell) for cell in cells]
    prepare(jobs)
    codes: dict[Any, str] = {}
    jobs = [with_code(cell, job, codes) for cell, job in zip(cells, jobs, strict=True)]
    setups = [setup_of(cell, job) for cell, job in zip(cells, jobs, strict=True)]
    with (
        cluster.connected(scheduler, jobs) as client,
        open_store(out, create=True) as store,
        hiding(out),
    ):
        store.begin(title, setups, [job.task.given_plainly() for job in jobs])
        _check_truth(store, jobs)
        if client is None:
            with _metered(store, jobs) as halted:
                return _fill(store, jobs, out, _here(jobs, batch, out, halted), retry, progress)
        folder = None if out is None else str(Path(out).absolute())
        there = functools.partial(cluster.play, client, cells, jobs, batch, folder)
        return _fill(store, jobs, out, there, retry, progress)


def rescore(
    folder: PathLike,
    out: PathLike,
    *,
    tasks: Sequence[str] = (),
    progress: Progress | None = None,
    **settings: Any,
) -> list[Evaluation]:
    """Grade a stored run's raw findings again, by today's rules, into another folder.

    `settings` may change how episodes are scored, or say where a world's file now lies. No agent
    runs. An episode that failed stays failed. A user's task is imported only if `tasks` names it.
    """
    check_distinct(out, folder)
    with open_store(folder) as source:
        old, jobs, setups = source.setups(), [], []
        if len(source.done()) < sum(len(setup["seeds"]) for setup in old):
            raise InputError(f"The run in {folder} is not finished. Resume it first.")
        for cell, (setup, given) in enumerate(zip(old, source.given(), strict=True)):
            if (own_class := setup.get("task_class")) and own_class not in tasks:
                raise InputError(
                    f"The run's task is not probegym's. To import it, add --task {own_class}"
                )
            task = make_task(own_class or setup["task"], **given | settings)
            setups.append(_rescored(setup, task))
            lost = setup["settings"].get("analyst") != task.record()["settings"].get("analyst")
            own = functools.lru_cache(4)(functools.partial(_playback, source, task, cell, lost))
            where = setup["split"], setup["seeds"]
            jobs.append(Job(task, Agent(Playback(None)), *where, True, own, salt=setup.get("salt")))
        if len({json.dumps(setup, sort_keys=True) for setup in setups}) < len(setups):
            raise InputError(f"The run varies {' and '.join(settings)} itself. Leave it out.")
        prepare(jobs)
        _check_truth(source, jobs)
        with open_store(out, create=True) as store:
            store.begin(source.title, setups, [job.task.given_plainly() for job in jobs])
            return _fill(store, jobs, out, _here(jobs, None, out), False, progress, source)


def _rescored(setup: dict[str, Any], task: Task) -> dict[str, Any]:
    """The setup under a task's rules. A function among the settings was not stored, so is unset."""
    now = {k: v for k, v in task.record()["settings"].items() if v is not None or k in task.given}
    for name, value in now.items():
        if name not in task.scoring and value != (was := setup["settings"].get(name)):
            raise InputError(
                f"The run's {name} was {was!r}, not {value!r}, and its findings depend on it. Only "
                f"{', '.join(task.scoring) or 'the rules'} may change."
            )
    changed = {"settings": setup["settings"] | now, "rescored_by": version("probegym")}
    return setup | {"task_version": task.version} | changed


def _check_truth(store: Store, jobs: list[Job]) -> None:
    """Another version of probegym or NumPy may draw another specimen from the same seed."""
    for cell, seed, truth in store.witnesses():
        task = jobs[cell].task
        if digest(task.essence(jobs[cell].instance(seed))) != truth:
            raise InputError(
                f"Seed {seed} of {task.name} is no longer the specimen that {store.name} "
                "measured. Use the versions that it records, or run it again in a new folder."
            )


def _playback(source: Store, task: Task, cell: int, lost: bool, seed: int) -> Agent:
    """`lost` says that the task had a function for an analyst, which was not stored."""
    if (trace := source.trace(cell, seed)) is None:
        raise LookupError("The episode failed in the stored run.")
    if lost and "calls" in trace:
        raise InputError("Its calls are played again, so give the function analyst= again.")
    return Agent(Script.of(trace)) if "calls" in trace else Agent(*Playback.of(task, trace))


@contextlib.contextmanager
def _metered(store: Store, jobs: list[Job]) -> Iterator[Callable[[], bool]]:
    """Give the models one ledger. Ctrl-C halts it, so that their episodes end and are stored."""
    models = [model for job in jobs for model in job.models]
    ledger = Ledger(*store.spent()) if models else Ledger()
    for model in models:
        model.ledger = ledger

    def halt(*_: object) -> None:
        ledger.halted.set()
        signal.signal(signal.SIGINT, before)
        print("Stopping once the requests in flight are answered and stored.", file=sys.stderr)

    with contextlib.ExitStack() as stack:
        if models and threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGINT, halt)
            stack.callback(signal.signal, signal.SIGINT, before)
        yield ledger.halted.is_set
    if ledger.halted.is_set():
        raise KeyboardInterrupt


def _here(
    jobs: list[Job], batch: int | None, out: PathLike | None, halted: Callable[[], bool] = bool
) -> Player:
    machine, traced = machine_record(batch), out is not None
    return lambda done: (
        (own, machine) for own in play(jobs, batch=batch, traced=traced, done=done, halted=halted)
    )


def _with_transcript(one: Outcome, source: Store) -> Outcome:
    """What a model said and cost stays with its episode."""
    if one.trace is None or not (log := transcript_of(source.trace(one.job, one.seed) or {})):
        return one
    trace = pack(unpack(one.trace) | transcript_rows(log))
    return dataclasses.replace(one, summary=one.summary | log.summary(), trace=trace)


def _fill(
    store: Store,
    jobs: list[Job],
    out: PathLike | None,
    player: Player,
    retry: bool,
    progress: Progress | None,
    source: Store | None = None,
) -> list[Evaluation]:
    """Play what the store lacks. A rescored episode keeps its latency and machine in `source`."""
    done, total = store.done(failed_too=not retry), sum(len(job.seeds) for job in jobs)
    before = {(row["cell"], row["seed"]): row for row in source.episodes()} if source else {}
    if out is not None:
        _portray(store, jobs, source)
    count = len(done)
    for outcomes, machine in player(done):
        if source is not None:
            one = _with_transcript(outcomes[0], source)
            row = before[one.job, one.seed]
            if one.error is None and one.truth != row["truth"]:
                one = Outcome(one.job, one.seed, "The seed no longer gives the same specimen.")
            one = dataclasses.replace(one, seconds=row["seconds"], error=row["error"] or one.error)
            outcomes, machine = [one], row["machine"]
        store.add(outcomes, machine)
        count += len(outcomes)
        if progress is not None:
            progress(count, total)
    if out is not None:
        write_table(store, Path(out))
    return evaluations(store)


def _portray(store: Store, jobs: list[Job], source: Store | None) -> None:
    """Keep the first specimen of each task, so that a report needs nothing but the folder."""
    firsts = {(job.task, job.split): (cell, job) for cell, job in reversed(list(enumerate(jobs)))}
    for cell, job in firsts.values():
        if source is not None:
            if earlier := source.portrait(cell):
                store.add_portrait(cell, earlier)
        elif store.portrait(cell) is None:
            try:
                instance = job.instance(job.seeds[0], dark=False)
            except Exception:  # That episode will record it.
                continue
            store.add_portrait(cell, pack(job.task.portrait(instance)))
