import json

import pytest

import probegym as pg
from probegym.benchmarks.reproduce import reproduce
from probegym.benchmarks.stem import navigation, studies, world_studies


@pytest.mark.long
def test_small_studies_run_and_a_rerun_skips_them(tmp_path):
    cases = {
        "absorptive": lambda: studies.absorptive_error("Cu", (0, 0, 1), (1,), phonons=8),
        "convergence": lambda: studies.convergence("Si", (0, 0, 1), 0.5, side=2),
        "contents": lambda: world_studies.contents("srtio3", "easy", seeds=2),
        "rendering": lambda: world_studies.rendering("mos2", "easy", phonons=96, marks=1),
        "perception": lambda: world_studies.perception("srtio3", "easy", seeds=2),
        "navigation": lambda: navigation.study("srtio3", "easy", 2, 1, tiles=4, budget=2),
    }
    reproduce(tmp_path, {"small": cases})
    reproduce(tmp_path, {"small": dict.fromkeys(cases, pytest.fail)})
    rows = {name: json.loads((tmp_path / f"small/{name}.json").read_text()) for name in cases}
    assert float(rows["absorptive"]["1 nm"].partition("%")[0]) < 12
    assert max(float(value[:-1]) for value in rows["convergence"].values()) < 3
    assert float(rows["rendering"]["Worst"][:-1]) < 8
    assert float(rows["perception"]["trained / ideal"][:-1]) > 90
    assert " at 0." in rows["navigation"]["gp_ucb"]
    assert rows["contents"]["Defects"] in (tmp_path / "small.md").read_text()


def test_without_a_card_no_figure_is_given_for_one(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    report = pg.speed("card", only=["study"])
    assert "Not measured" in report.text()
    assert not report.record()["passed"]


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
