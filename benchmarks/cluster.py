"""Playing a run's batches on the workers of a Dask scheduler."""

import functools
import itertools
import json
import pickle
import threading
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from probegym.benchmarks import batches, episodes
from probegym.benchmarks.cells import Cell, job_of, machine_record, setup_of, with_code
from probegym.benchmarks.jobs import Item, Job, Outcome
from probegym.envs.task import make_task
from probegym.physics.compiling import PROGRAMS
from probegym.physics.errors import InputError, need_extra
from probegym.physics.executor import Executor
from probegym.physics.sandbox.view import hiding

_AHEAD = 1000
"""The batches that the scheduler holds at a time."""
_SHARES = 16
"""The fewest batches that a group is cut into for cards, if it has so many episodes."""
_building = threading.Lock()


@contextmanager
def connected(address: str | None, jobs: Sequence[Job]) -> Iterator[Any]:
    """A client of the scheduler, or None without an address."""
    if address is None:
        yield None
        return
    need_extra("cluster", "distributed")
    from distributed import Client

    if any(job.models for job in jobs):
        raise InputError(
            "A model's spending is counted in one process. Leave out the scheduler, and raise the "
            "agent's concurrency."
        )
    try:
        client: Any = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}.") from None
    with client:
        yield client


def play(
    client: Any,
    cells: Sequence[Cell],
    jobs: Sequence[Job],
    batch: int | None,
    out: str | None,
    done: Container[Item],
) -> Iterator[tuple[list[Outcome], dict[str, str]]]:
    """The same batches as `batches.play`, as they end, each with the machine that played it.

    Dask gives a dead worker's batch to another. One that kills several fails its episodes.
    """
    import cloudpickle
    from distributed import KilledWorker, as_completed

    def submitted() -> Iterator[Any]:
        for group in batches.groups_of(jobs):
            if all((job, seed) in done for job in group for seed in jobs[job].seeds):
                continue
            told = {
                job: (cell.task.address, cell.task.given, *cell[1:], _terms(cell, jobs[job]))
                for job in group
                for cell in [cells[job]]
            }
            # As a task's result, the group is sent once, and made again if its worker dies.
            packed = client.submit(bytes, cloudpickle.dumps(told))
            most = batch or client.submit(_fitting, packed, out is not None, priority=1).result()
            size, cuts = batches.batches_of(jobs, group, most, done)
            for cut in cuts:
                future = client.submit(_played, packed, size, cut, batch, out, pure=False)
                items[future.key] = cut
                yield future

    items: dict[str, list[Item]] = {}
    waiting = submitted()
    running: Any = as_completed(itertools.islice(waiting, _AHEAD), loop=client.loop)  # type: ignore[no-untyped-call]
    for future in running:
        cut = items.pop(future.key)
        try:
            outcomes, machine = future.result()
        except KilledWorker as error:
            outcomes, machine = [episodes.failed_outcome(item, error) for item in cut], {}
        running.update(list(itertools.islice(waiting, 1)))
        yield [own for own in outcomes if (own.job, own.seed) not in done], machine


def _terms(cell: Cell, job: Job) -> dict[str, Any]:
    """What must be the same on every machine. A traced program's text depends on the device."""
    setup = setup_of(cell._replace(seeds=()), job._replace(seeds=[], code=None))
    return dict(json.loads(json.dumps(setup)))


def _fitting(packed: bytes, traced: bool) -> int:
    """Workers come and go, so the size must not depend on how many there are."""
    with _building:
        jobs = _built(packed)
    return batches.fitting(jobs, list(jobs), traced, _SHARES)


def _played(
    packed: bytes, size: int, items: list[Item], batch: int | None, out: str | None
) -> tuple[list[Outcome], dict[str, str]]:
    with _building:
        jobs, parts = _built(packed), _parts(packed, size)
    work = functools.partial(episodes.play_batch, jobs, out is not None)
    with hiding(out):
        (outcomes,) = Executor(1).map(work, [(size, items)], parts)
    return outcomes, machine_record(batch)


@functools.lru_cache(maxsize=PROGRAMS)
def _parts(packed: bytes, size: int) -> Any:
    return batches.partitioned(_built(packed), size)


@functools.lru_cache(maxsize=PROGRAMS)
def _built(packed: bytes) -> dict[int, Job]:
    jobs, codes = {}, dict[Any, str]()
    for index, (task, given, *rest, terms) in pickle.loads(packed).items():
        cell = Cell(make_task(task, **given), *rest)
        jobs[index] = with_code(cell, job_of(cell), codes)
        if differing := [k for k, own in _terms(cell, jobs[index]).items() if own != terms.get(k)]:
            raise InputError(
                f"A worker's {differing[0]} is not this machine's. Give all workers the same "
                "probegym and the same files."
            )
    return jobs
