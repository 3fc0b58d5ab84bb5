import os
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

from probegym.physics import kept as module
from probegym.physics.kept import kept


@pytest.fixture
def counted(tmp_path, monkeypatch):
    """A kept function whose code is one file, and its calls."""
    (tmp_path / "code").mkdir()
    (tmp_path / "code/table.json").write_text("1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(module, "_LAYERS", (tmp_path / "code",))
    monkeypatch.setattr(module, "_STARTED", time.time() + 60)
    calls = []
    return kept(lambda values: calls.append(1) or 2 * values), calls


def test_a_result_is_reused_until_anything_that_it_depends_on_changes(counted, tmp_path):
    double, calls = counted
    assert double(np.ones(2)).tolist() == double(np.ones(2)).tolist() == [2, 2]
    assert len(calls) == 1
    assert double(np.arange(2.0)).tolist() == [0, 2]
    with jax.enable_x64(True):
        double(np.ones(2))
    (tmp_path / "code/table.json").write_text("2")
    double(np.ones(2))
    assert len(calls) == 4


def test_a_process_older_than_its_code_neither_reads_nor_writes(counted, tmp_path, monkeypatch):
    double, calls = counted
    double(1)
    monkeypatch.setattr(module, "_STARTED", time.time() - 60)
    assert (double(1), double(2), len(calls)) == (2, 4, 3)
    assert len(list(tmp_path.glob("cache/probegym/results/*"))) == 1


def test_a_damaged_or_unwritable_cache_only_costs_time(counted, tmp_path, monkeypatch):
    double, _ = counted
    double(np.ones(9))
    (path,) = tmp_path.glob("cache/probegym/results/*")
    path.write_bytes(path.read_bytes()[:60])
    assert double(np.ones(9)).sum() == 18
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))
    assert double(3) == 6


def test_the_order_of_sets_does_not_reach_a_beamlines_program():
    """Or each process would compile it anew, and refuse to resume a run with a user's agent."""
    code = """
import jax
from probegym.physics.neutron.families import FAMILIES
from probegym.physics.neutron.layout import set_up
setup = set_up(FAMILIES["guide_match"].instrument, {})
def valid(values):
    placed, fits = setup.layout.placed(values)
    for one in placed:
        one.part.asked |= {name for name, value in one.part.form.items() if value == 1}
    return fits()
print(jax.make_jaxpr(valid)(setup.values))
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert b"sign" in first
    assert first == second
