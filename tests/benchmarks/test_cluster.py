"""One grid in this process, on four devices and on Dask; and batches that fit a card."""

import jax
import pytest
from distributed import LocalCluster

import probegym as pg
import toy
from probegym.benchmarks import batches, cells, episodes
from probegym.benchmarks.everywhere import everywhere
from support import ROOT

GRID = """tasks = "toy:Guessing"
agents = "toy:bisect"
seeds = "0:40"
options.noise = [0.01, 0.1]
"""


def test_a_grid_gives_the_same_results_everywhere(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    assert list(everywhere(GRID, 2).values()) == ["80", "0", "80", "2", "yes", "yes"]


def test_a_worker_with_another_version_stops_the_run(monkeypatch):
    monkeypatch.setattr(toy.Guessing, "version", 2)
    grid = {"tasks": "toy:Guessing", "agents": "toy:bisect", "seeds": "0:2"}
    with (
        LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster,
        pytest.raises(pg.InputError, match="A worker's task_version"),
    ):
        pg.run(grid, scheduler=cluster.scheduler_address)


def test_a_batch_that_the_device_refuses_runs_in_smaller_ones(monkeypatch):
    attempt, sizes = episodes._attempt, []

    def cramped(jobs, traced, parts, items, long):
        sizes.append(len(items))
        if len(items) > 2:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return attempt(jobs, traced, parts, items, long)

    monkeypatch.setattr(episodes, "_attempt", cramped)
    with pytest.warns(UserWarning, match="A batch of 33 failed.*Out of memory"):
        result = pg.evaluate("toy:Guessing", "toy:bisect", range(33), batch=33)
    assert sizes == [33] + [2] * 17
    assert len(set(result.scores)) == 33


def test_batches_fill_half_a_card_and_change_no_score(monkeypatch):
    task, seeds = toy.Guessing(), range(1000)
    jobs = [cells.job_of(cells.Cell(task, toy.bisect(task.env), seeds))]
    each = episodes.batch_bytes(jobs, False, batches.partitioned({0: jobs[0]}, 32), 0, 32) / 32
    assert 12 < each < 1000

    def size(memory, cards=1):
        monkeypatch.setattr(batches, "card_bytes", lambda: memory)
        return batches.fitting(jobs, [0], False, cards)

    assert [size(None), size(1), size(10**9), size(10**9, 4), size(1, 50)] == [1, 1, 1000, 250, 1]
    assert size(2 * 300 * each) == 250
    outcomes = list(batches.play(jobs))
    assert [len(batch) for batch in outcomes] == [250] * 4
    alone = pg.evaluate(task, toy.bisect(task.env), seeds[:20], batch=1).scores
    assert [outcome.score for outcome in outcomes[0][:20]] == pytest.approx(alone.tolist())
