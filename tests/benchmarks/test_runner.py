import json

import numpy as np
import pytest

import probegym as pg
from probegym.benchmarks.page import Block, render_page
from probegym.benchmarks.reproduce import reproduce
from probegym.benchmarks.statistics import mean_interval
from probegym.benchmarks.stem import studies, world_studies


def test_evaluation_is_on_held_out_seeds_is_saved_and_is_never_overwritten(task, tmp_path):
    result = pg.evaluate(task, "random", range(5, 9), out=tmp_path)
    assert result.scores.min() > 0.03
    assert pg.evaluate(task, "random", [7]).scores[0] == result.scores[2]
    assert pg.evaluate(task, "random", [7], split="train").scores[0] != result.scores[2]
    saved = (tmp_path / "evaluation.json").read_text()
    assert json.loads(saved)["scores"] == result.scores.tolist()
    assert json.loads(saved)["format_version"] == 1
    assert json.loads(saved)["analyst"]["kind"] == "TrainedAnalyst"
    with pytest.raises(pg.InputError, match="another"):
        pg.evaluate(task, "raster", range(5, 9), out=tmp_path)
    pg.evaluate(task, "random", range(5, 9), out=tmp_path)
    assert (tmp_path / "evaluation.json").read_text() == saved
    (tmp_path / "evaluation.json").write_text(json.dumps(json.loads(saved) | {"scores": [1] * 4}))
    with pytest.raises(pg.InputError, match="another"):
        pg.evaluate(task, "random", range(5, 9), out=tmp_path)


@pytest.mark.parametrize(
    ("agent", "seeds", "cause"),
    [
        ("rastr", [0], "'raster'"),
        ("nowhere:agent", [0], "Cannot load"),
        ("os:getpid", [0], "environment alone"),
        ("builtins:id", [0], "must be an Agent"),
        ("raster", [1, 1], "different"),
        ("raster", [-1], "seed"),
    ],
)
def test_a_bad_request_is_refused(task, agent, seeds, cause):
    with pytest.raises(pg.InputError, match=cause):
        pg.evaluate(task, agent, seeds)


def test_intervals_cover_the_true_mean_also_on_small_samples():
    samples = np.random.default_rng(0).beta(3, 20, (400, 8))
    covered = [low <= 3 / 23 <= high for low, high in map(mean_interval, samples)]
    assert 0.91 < np.mean(covered) < 0.98
    assert mean_interval(np.array([0.3])) is None
    assert mean_interval(np.zeros(4)) == (0, 0)


def test_text_stays_text_in_a_page():
    page = render_page("<i>", {"<i>": [Block("<i>", "<i>", table=[["<i>"], ["<i>"]])]})
    assert "<i>" not in page
    assert page.count("&lt;i&gt;") == 7


def test_small_studies_run_and_a_rerun_skips_them(tmp_path):
    cases = {
        "absorptive": lambda: studies.absorptive_error("Cu", (0, 0, 1), (1,), phonons=8),
        "convergence": lambda: studies.convergence("Si", (0, 0, 1), 0.5, side=2),
        "contents": lambda: world_studies.contents("srtio3", "easy", seeds=2),
        "rendering": lambda: world_studies.rendering("mos2", "easy", phonons=96, marks=1),
        "perception": lambda: world_studies.perception("srtio3", "easy", seeds=2),
    }
    reproduce(tmp_path, {"small": cases})
    reproduce(tmp_path, {"small": dict.fromkeys(cases, pytest.fail)})
    rows = {name: json.loads((tmp_path / f"small/{name}.json").read_text()) for name in cases}
    assert float(rows["absorptive"]["1 nm"].partition("%")[0]) < 12
    assert max(float(value[:-1]) for value in rows["convergence"].values()) < 3
    assert float(rows["rendering"]["Worst"][:-1]) < 8
    assert float(rows["perception"]["trained / ideal"][:-1]) > 90
    assert rows["contents"]["Defects"] in (tmp_path / "small.md").read_text()


@pytest.mark.outside
def test_the_speed_comparison_runs_both_sides(missing):
    report = pg.speed("stem", only=["multislice", "poisson", "acquisition", "analyst"], quick=True)
    timings = report.comparisons["stem/multislice"].timings
    if len(timings) < 2:
        missing("abTEM is not installed: run `make peers`")
    assert [timing.label.split()[0] for timing in timings] == ["probegym", "abTEM"]
    assert all(timing.peak_mb > 50 for timing in timings)
    assert "times NumPy's speed" in report.text()
    assert json.loads(json.dumps(report.record()))["comparisons"]["stem/poisson"]["timings"]
