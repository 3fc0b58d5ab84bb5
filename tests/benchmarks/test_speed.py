from pathlib import Path

import pytest

import probegym as pg
from probegym.benchmarks.speed import feature_inputs
from probegym.benchmarks.speed.features import FEATURES
from probegym.benchmarks.speed.interfaces import JOBS
from probegym.benchmarks.speed.worker import Worker


def test_an_interface_is_timed_cold_and_restarted_in_a_table():
    report = pg.speed("interfaces", only=["help"])
    timings = report.comparisons["interfaces/start/help"].timings
    assert [timing.label for timing in timings] == ["CLI, cold", "CLI, restarted"]
    assert all(timing.cpu_s > 0.02 and timing.peak_mb > 10 for timing in timings)
    assert report.text().splitlines()[-1].startswith("| `start/help` |  | CLI | ")


def test_a_command_that_fails_is_not_timed(tmp_path):
    with Worker(JOBS, home=tmp_path) as worker, pytest.raises(ChildProcessError, match="nothing"):
        worker.time("", "whole_command", 0, words=["nothing"])


@pytest.mark.parametrize("inputs", ["slab", "micrograph", "frame", "guide", "cell"])
def test_each_seed_gives_a_new_input(inputs, tmp_path):
    size = next(own.sizes[0] for own in FEATURES.values() if own.inputs == inputs)

    def written(seed):
        getattr(feature_inputs, inputs)(tmp_path, size, seed)
        return [*map(Path.read_bytes, tmp_path.iterdir())]

    assert written(1) != written(2)
