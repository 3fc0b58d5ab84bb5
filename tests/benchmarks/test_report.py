import re

import numpy as np
import pytest

import probegym as pg
from probegym.benchmarks import statistics
from probegym.benchmarks.page import Block, render_page


def tables(page):
    """Each table's rows of cells, under its heading."""
    found = {}
    for title, body in re.findall(r"<h3>(.*?)</h3>(.*?)(?=<h[23]|</body)", page, re.DOTALL):
        rows = [re.findall(r"<t[dh].*?>(.*?)</t[dh]>", row) for row in body.split("<tr>")[1:]]
        found.setdefault(title, []).append(rows)
    return found


def test_text_stays_text_in_a_page():
    page = render_page("<i>", {"<i>": [Block("<i>", "<i>", table=[["<i>"], ["<i>"]])]})
    assert "<i>" not in page
    assert page.count("&lt;i&gt;") == 7


@pytest.mark.parametrize("task", ["toy/guess", "toy/pass"])
def test_the_leader_is_tested_against_each_agent_on_the_seeds_that_they_share(toy, tmp_path, task):
    parts = [{"agents": "bisect,noise=0.3", "seeds": "5:50"}, {"agents": "bisect", "seeds": "0:40"}]
    noisy, best = pg.run({"tasks": task, "part": parts}, tmp_path)
    found = tables(pg.report(tmp_path).read_text())
    assert [row[:3] for row in found["Leaderboard"][0][1:]] == [
        ["bisect", best.figure(), "40"],
        ["bisect,noise=0.3", noisy.figure(), "45"],
    ]
    pairs = best.scores[5:], noisy.scores[:35]
    test = statistics.mcnemar if task == "toy/pass" else statistics.wilcoxon
    (_, count, gap, _, p) = found["Paired tests"][0][1]
    assert (count, gap[:5], p) == ("35", f"{np.subtract(*pairs).mean():.3f}", f"{test(*pairs):.2g}")
    if task == "toy/pass":
        assert noisy.ci95 == statistics.wilson_interval(int(noisy.scores.sum()), 45)


@pytest.mark.long
def test_a_stem_report_has_the_transfer_matrix_and_needs_nothing_outside_itself(tmp_path):
    grid = {"tasks": "stem/defect_census", "agents": ["raster", "random"], "seeds": "0:3"}
    grid |= {"analysts": ["columns", "heuristic"], "settings": {"world": ["srtio3", "mos2"]}}
    pg.run(grid, tmp_path)
    page = pg.report(tmp_path).read_text()
    found, frame = tables(page), pg.load_results(tmp_path)
    means = frame[frame.navigator == "raster"].pivot_table("score", "analyst", "world")
    assert found["Transfer matrix"][0] == [
        ["Analyst", "srtio3", "mos2"],
        *([name, f"{row.srtio3:.3f}", f"{row.mos2:.3f}"] for name, row in means.iterrows()),
    ]
    assert len(found["Navigator by analyst"]) == len(found["Other metrics"]) == 2
    assert len(found["Curves"]) == len(found["Scan paths"]) == 2
    assert {link[:5] for link in re.findall(r'(?:src|href)="(.*?)"', page)} <= {"data:", "#sect"}
    with pytest.raises(pg.InputError, match="html"):
        pg.report(tmp_path, tmp_path / "results.sqlite")


def test_only_agents_that_are_close_for_their_scale_are_marked_equivalent(toy, tmp_path):
    grid = {"tasks": "toy/guess", "agents": "bisect", "seeds": "0:200"}
    grid |= {"options": {"noise": [0.1, 0.1001, 0.5]}, "settings": {"power": 200}}
    assert max(one.mean for one in pg.run(grid, tmp_path)) < 0.05
    rows = tables(pg.report(tmp_path).read_text())["All pairs"][0]
    assert [[cell.endswith("≈") for cell in row[1:]] for row in rows[2:]] == [
        [True, False],
        [False] * 2,
    ]
    assert set(pg.load_results(tmp_path).option_noise) == {0.1, 0.1001, 0.5}
