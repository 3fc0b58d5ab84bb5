import csv
import json
import os
import sqlite3
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import probegym as pg
from probegym.benchmarks import episodes
from probegym.envs.records import pack, unpack
from probegym.envs.task import _instance
from support import ROOT

GRID = {
    "tasks": "toy/guess",
    "agents": ["bisect", "bisect,noise=0.2"],
    "seeds": "0:10",
    "settings": {"guesses": [2, 5]},
}
CENSUS = "stem/defect_census"


def table(folder):
    return pg.load_results(folder).drop(columns="seconds")


@pytest.mark.long
def test_evaluation_is_on_held_out_seeds_and_records_what_it_ran(task, tmp_path):
    result = pg.evaluate(task, "random", [8, 5, 7], out=tmp_path)
    assert result.scores.min() > 0.03
    assert pg.evaluate(task, "random", [7], out=tmp_path / "a").scores[0] == result.scores[2]
    assert pg.evaluate(task, "random", [7], out=tmp_path / "b", split="train").mean != result.mean
    frame = pg.load_results(tmp_path).set_index("seed")
    assert frame.score[[8, 5, 7]].tolist() == result.scores.tolist()
    row = frame.loc[5]
    assert (row.analyst, row.world, row.protocol, row.budget) == ("trained", "srtio3", "strict", 50)
    assert row.device == "cpu" or row.device.startswith("NVIDIA")
    assert row.jax_version[0].isdigit()
    assert 0 < row.seconds < 5
    trace = pg.load_trace(tmp_path, 0, 5)
    assert trace["findings.valid"].shape == (50, 2048)
    assert trace["findings.valid"][-1].sum() == row.claims > trace["findings.valid"][9].sum()
    assert np.allclose(trace["action.position_nm"], trace["observation.centre_nm"], atol=1e-4)


def declarer(memory, observation, findings, key):
    keys = jax.random.split(key)
    kind = jax.random.choice(keys[0], jnp.array([0, 1, 2, 2, 2, 2, 2, 2, 2]))
    position = jax.random.uniform(keys[1], (2,), maxval=10)
    return memory, pg.Action(kind, position, finding_type=1)


@pytest.mark.long
def test_a_rescored_run_equals_one_that_ran_under_those_rules(tmp_path):
    settings = {"protocol": "paper", "tiles": 6, "budget": 30}
    other = {"score_every": 2, "census_f1": "spatial"}
    for name, agent in {"analyst": "random+columns", "declares": pg.Agent(declarer)}.items():
        first = pg.evaluate(CENSUS, agent, range(3), out=tmp_path / name, **settings)
        (same,) = pg.rescore(tmp_path / name, tmp_path / f"{name}-same")
        (changed,) = pg.rescore(tmp_path / name, tmp_path / f"{name}-other", **other)
        direct = pg.evaluate(CENSUS, agent, range(3), out=tmp_path / f"{name}2", **settings | other)
        assert np.allclose(same.summary["curve"], first.summary["curve"], atol=1e-6)
        assert np.allclose(changed.scores, direct.scores, atol=1e-6)
        assert abs(changed.scores - first.scores).max() > 1e-3
        assert np.array_equal(same.seconds, first.seconds)
    assert len(pg.load_trace(tmp_path / "declares", 0, 0)["action.type"]) > 200
    with pytest.raises(pg.InputError, match="budget was 30"):
        pg.rescore(tmp_path / "analyst", tmp_path / "no", budget=20)
    assert not (tmp_path / "no").exists()


@pytest.mark.parametrize("batch", [3, 64])
def test_cells_of_one_shape_share_batches_and_score_as_alone(toy, monkeypatch, batch):
    alone, sizes, attempt = pg.run(GRID), [], episodes._attempt

    def counted(jobs, traced, parts, items, long):
        sizes.append(len({job for job, _ in items}))
        return attempt(jobs, traced, parts, items, long)

    monkeypatch.setattr(episodes, "_attempt", counted)
    together = pg.run(GRID, batch=batch)
    assert (len(sizes), max(sizes)) == ((14, 3) if batch == 3 else (1, 4))
    assert len({one.mean for one in alone}) == 4
    for one, other in zip(alone, together, strict=True):
        assert np.allclose(one.scores, other.scores, atol=1e-6)


@pytest.mark.long
def test_stem_cells_in_one_batch_score_as_alone():
    grid = {"tasks": CENSUS, "agents": ["raster", "random,dwell=0.5"], "analysts": "columns"}
    grid |= {"seeds": "0:2", "settings": {"tiles": 6, "budget": [4, 9]}}
    for one, other in zip(pg.run(grid), pg.run(grid, batch=8), strict=True):
        assert np.allclose(one.scores, other.scores, atol=1e-6)
        assert one.summary["steps"].tolist() == other.summary["steps"].tolist()


def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(toy, tmp_path):
    (tmp_path / "grid.toml").write_text(
        'tasks = "toy/guess"\nagents = ["bisect", "probegym.benchmarks.toy:bisect,noise=0.2"]\n'
        'seeds = "0:10"\n[settings]\nguesses = [2, 5]\n'
    )

    def command(out, kill_at=0):
        words = [ROOT / "tests/toy.py", "run", "grid.toml", "--batch", "3", "--out", out]
        environment = os.environ | {"KILL_AT": str(kill_at)}
        return subprocess.run([sys.executable, *words], cwd=tmp_path, env=environment).returncode

    counts = []
    for kill_at in (1, 8, 17):
        assert command("broken", kill_at) == -9
        counts.append(len(pg.load_results(tmp_path / "broken")))
    assert counts == [0, 6, 21]
    kept = pg.load_results(tmp_path / "broken")
    assert "not finished" in pg.report(tmp_path / "broken").read_text()
    with pytest.raises(pg.InputError, match="not finished"):
        pg.rescore(tmp_path / "broken", tmp_path / "early")
    assert command("broken") == command("whole") == 0
    pd.testing.assert_frame_equal(
        table(tmp_path / "broken"), table(tmp_path / "whole"), check_exact=True
    )
    assert len(table(tmp_path / "whole")) == 40
    # An episode that was played again would have another latency.
    assert set(kept.seconds) < set(pg.load_results(tmp_path / "broken").seconds)
    traces = (pg.load_trace(tmp_path / name, 3, 9)["action.value"] for name in ("broken", "whole"))
    assert np.array_equal(*traces)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seeds": "0:11"}, "10 seeds are not these 11"),
        ({"split": "train"}, "split is 'heldout', not 'train'"),
        ({"settings": {"guesses": [2, 4]}}, "guesses is 5, not 4"),
        ({"agents": ["bisect", "bisect,noise=0.3"]}, "agent is"),
        ({"agents": "bisect"}, "4 cells are not these 2"),
    ],
)
def test_a_folder_of_another_run_is_left_as_it_is(toy, tmp_path, change, cause):
    pg.run(GRID, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(pg.InputError, match=cause):
        pg.run(GRID | change, tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_agent_whose_code_changed_does_not_inherit_the_stored_scores(toy, tmp_path):
    def agent(guess):
        return pg.Agent(lambda memory, *_: (memory, toy.Guess(jnp.float32(guess))))

    first = pg.evaluate("toy/guess", agent(0.3), range(3), out=tmp_path)
    assert pg.evaluate("toy/guess", agent(0.3), range(3), out=tmp_path).mean == first.mean
    with pytest.raises(pg.InputError, match="code_digest"):
        pg.evaluate("toy/guess", agent(0.4), range(3), out=tmp_path)
    guesses = [0.3]
    changing = pg.Agent(lambda memory, *_: (memory, toy.Guess(jnp.float32(guesses[-1]))))
    assert pg.evaluate("toy/guess", changing, range(3)).mean == first.mean
    guesses.append(0.4)
    assert pg.evaluate("toy/guess", changing, range(3)).mean != first.mean


def test_foreign_damaged_and_newer_files_are_refused(toy, tmp_path):
    for name, cause in {
        "episodes.csv": "another episodes.csv",
        "results.sqlite": "Cannot use",
    }.items():
        (folder := tmp_path / name[:3]).mkdir()
        (folder / name).write_text("mine")
        with pytest.raises(pg.InputError, match=cause):
            pg.run(GRID, folder)
        assert [path.read_text() for path in folder.iterdir()] == ["mine"]
    with pytest.raises(pg.InputError, match="no results"):
        pg.load_results(tmp_path)
    pg.run(GRID, tmp_path)
    with sqlite3.connect(tmp_path / "results.sqlite") as database:
        database.execute("UPDATE run SET format_version = 2")
    with pytest.raises(pg.InputError, match="newer"):
        pg.load_results(tmp_path)


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize(("world", "error"), [("fragile", "specimen broke"), ("void", "NaN")])
def test_a_failed_episode_has_no_score_and_spares_the_others(toy, tmp_path, world, error, batch):
    whole = pg.evaluate("toy/guess", "bisect", range(12))
    result = pg.evaluate("toy/guess", "bisect", range(12), world=world, out=tmp_path, batch=batch)
    failed = np.isin(range(12), list(result.errors))
    assert 0 < failed.sum() < 8
    assert all(error in text for text in result.errors.values())
    assert np.isnan(result.scores[failed]).all()
    assert result.mean == pytest.approx(whole.scores[~failed].mean())
    headline = json.loads(json.dumps(result.headline(), allow_nan=False))
    assert (headline["n"], headline["scores"].count(None)) == (12 - failed.sum(), failed.sum())
    frame = pg.load_results(tmp_path)
    assert frame.failed.tolist() == frame.score.isna().tolist() == failed.tolist()
    assert pg.rescore(tmp_path, tmp_path / "again")[0].errors == result.errors


def test_failed_episodes_run_again_only_when_asked(toy, tmp_path, monkeypatch):
    def run(**options):
        return pg.evaluate(
            "toy/guess", "bisect", range(20, 32), world="fragile", out=tmp_path, **options
        )

    first = run()
    monkeypatch.setenv("MENDED", "1")
    assert run().errors == first.errors != {}
    mended = run(retry=True)
    assert mended.scored.all()
    assert np.array_equal(mended.seconds[first.scored], first.seconds[first.scored])


def test_names_stay_text_in_the_page_and_the_table(toy, tmp_path):
    names = ["<script>alert(1)</script>", "=1+1", "@x", "fragile"]

    def agent(env):
        return toy.bisect(env)

    agent.__name__ = "_$^$<script>"
    grid = GRID | {"title": names[0], "settings": {"world": names}}
    pg.run(grid, tmp_path)
    page = pg.report(tmp_path).read_text()
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert "the &lt;script&gt; specimen" in page
    with (tmp_path / "episodes.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["world"] for row in rows} == {names[0], "'=1+1", "'@x", "fragile"}
    assert {row["score"] for row in rows if row["failed"] == "True"} == {""}
    assert set(pg.load_results(tmp_path).world) == set(names)
    pg.evaluate("toy/guess", agent, range(2), out=tmp_path / "named")
    assert "_$^$&lt;script&gt;" in pg.report(tmp_path / "named").read_text()


@pytest.mark.parametrize(
    ("agent", "seeds", "cause"),
    [
        ("rastr", [0], "'raster'"),
        ("raster,dwel=2", [0], "'dwell'"),
        ("raster,dwell=20", [0], "less than or equal to 10"),
        ("raster,dwell", [0], "name=value"),
        ("raster+", [0], "NAVIGATOR"),
        ("nowhere:agent", [0], "Cannot load"),
        ("os:getpid", [0], "environment alone"),
        ("builtins:id", [0], "must be an Agent"),
        (pg.Agent(lambda memory, seen, *_: 1 if seen.fresh else 0), [0], "cannot run under JAX"),
        ("raster", [1, 1], "different"),
        ("raster", [-1], "seed"),
    ],
)
def test_a_bad_request_is_refused(task, agent, seeds, cause, tmp_path):
    with pytest.raises(pg.InputError, match=cause):
        pg.evaluate(task, agent, seeds, out=tmp_path / "new")
    assert not (tmp_path / "new").exists()


@given(
    arrays.arrays(
        st.sampled_from([np.float32, np.float64, np.int32, np.bool_]),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_packing_keeps_every_bit(array):
    back = unpack(pack({"a": array}))["a"]
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_a_run_whose_seeds_now_give_other_specimens_is_neither_resumed_nor_rescored(
    toy, tmp_path, monkeypatch
):
    pg.run(GRID | {"settings": {"power": [1, 2]}}, tmp_path)
    with pytest.raises(pg.InputError, match="varies power"):
        pg.rescore(tmp_path, tmp_path / "new", power=3)
    monkeypatch.setattr(toy.Guessing, "draw", lambda *_: np.float32(0.5))
    _instance.cache_clear()
    with pytest.raises(pg.InputError, match="no longer"):
        pg.run(GRID | {"settings": {"power": [1, 2]}}, tmp_path)
    with pytest.raises(pg.InputError, match="no longer"):
        pg.rescore(tmp_path, tmp_path / "new")
    _instance.cache_clear()


def test_a_name_that_could_mean_two_agents_is_refused(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pg.NetworkPolicy.new(task.env, jax.random.key(0), (4,)).save("ppo")
    assert len(pg.make_agent("./ppo", "stem", task.env).policy.layers) == 2
    with pytest.raises(pg.InputError, match=r"\./ppo"):
        pg.make_agent("ppo", "stem", task.env)
    with pytest.raises(pg.InputError, match="of its own"):
        pg.evaluate(CENSUS, "cs_10", [0], analyst="columns")
