import csv
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

import probegym as pg
from probegym.analysts.stem import weights
from probegym.benchmarks.stem import unseen
from probegym.benchmarks.stem.perception import detections
from support import ROOT

TINY = pg.Widths(finder=(4,), defects=(4,), phases=(4,), particles=(4,), router=(4,), members=1)


def f1(task, analyst, seeds):
    twice_hits, totals = detections(task, analyst, range(seeds))
    assert totals.sum() > 20
    return twice_hits.sum() / totals.sum()


def test_the_shipped_weights_are_small_and_versioned():
    folder = Path(weights.__file__).with_name("shipped") / weights.SHIPPED
    assert sum(path.stat().st_size for path in folder.rglob("*")) < 10e6
    assert weights.read_record(folder, {weights.FORMAT: 1})["format_version"] == 1


def test_it_nearly_matches_the_ideal_observer_on_an_alloy():
    task = pg.make_task("stem/defect_census", world="sige", budget=20)
    ideal = f1(task, "ideal", 2)
    assert ideal > 0.97
    assert f1(task, "trained", 2) > 0.9 * ideal


@pytest.mark.long
def test_it_finds_particles_and_maps_phases():
    task = pg.make_task("stem/particle_census", difficulty="medium", budget=100, tiles=16)
    assert f1(task, "trained", 10) > 0.88
    result = pg.evaluate("stem/phase_mapping", "random", range(3))
    assert result.summary["visited_iou"].mean() > 0.85
    assert result.mean > 0.5


def test_the_heuristic_counts_the_tails_of_the_peak_values():
    task = pg.make_task("stem/defect_census", protocol="paper", tiles=4)
    agent = pg.make_agent("raster+heuristic", "stem", task.env)
    result = pg.rollout(
        task.env,
        pg.make_instances(task),
        agent.policy,
        agent.analyst,
        keep="observation.frame.tile",
    )
    values, expected = np.empty(0), np.zeros(2)
    for tile in np.asarray(result.trajectory[0, :16]):
        smooth = ndimage.gaussian_filter(tile, 1.5)
        peaks = (smooth == ndimage.maximum_filter(smooth, 9)) & (smooth > 0.2 * smooth.max())
        own = tile[1:-1, 1:-1][peaks[1:-1, 1:-1]]
        values = np.append(values, own)
        z = (own - values.mean()) / values.std()
        expected += np.sum(z < -1.5), np.sum(z > 1.5)
    assert result.findings.unplaced[0, 1:3].tolist() == pytest.approx(expected, rel=0.25, abs=3)
    assert expected.sum() > 10
    assert not result.findings.valid.any()


def test_it_carries_over_to_a_crystal_that_abtem_simulated():
    with np.load(ROOT / "tests/data/abtem/nio_defects.npz") as stored:
        case = unseen.Image(
            stored["image"], float(stored["side_a"]), stored["defects_a"], stored["types"]
        )
    assert unseen.f1(case, 1e4, count=4) > 0.8


@pytest.fixture(scope="module")
def world():
    return pg.make_world("srtio3", 11, "heldout", tiles=5)


@pytest.mark.parametrize(("pixel_nm", "degrees"), [(0.008, 0), (0.017, 33), (0.036, 71)])
def test_a_turned_blurred_image_with_a_hole_and_a_spike_is_analysed(
    world, pixel_nm, degrees, tmp_path
):
    angle, side = np.radians(degrees), int(7 / pixel_nm)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    points = (np.stack(np.indices((side, side))[::-1], axis=-1) * pixel_nm - 3.5) @ turn.T + 6.2
    clean = ndimage.map_coordinates(
        ndimage.gaussian_filter(world.image(), 1), points.transpose(2, 0, 1)[::-1] / 0.02
    )
    image = 7.0 * np.random.default_rng(0).poisson(clean.clip(0) * 2e6 * pixel_nm**2) + 900
    image[side // 2, side // 2] = 65535
    image[: side // 4, : side // 3] = np.nan
    result = pg.analyse(image, pixel_nm=pixel_nm)
    assert (result.specimen, result.unfamiliar) == ("crystal", False)

    with result.save(tmp_path)[0].open() as file:
        table = list(csv.DictReader(file))
    at = np.array([(float(row["x_nm"]), float(row["y_nm"])) for row in table])
    rows = world.rows()
    truth = (rows.positions_nm - 6.2) @ turn + 3.5
    apart, nearest = KDTree(truth).query(at)
    assert np.median(apart) < 0.01
    assert len(set(nearest)) == len(at)
    assert not ((at[:, 0] < 7 / 3) & (at[:, 1] < 7 / 4)).any()
    clear = (abs(truth - 3.5) < 3.4).all(axis=1) & ((truth[:, 0] > 2.5) | (truth[:, 1] > 1.9))
    assert np.isin(np.flatnonzero(clear), nearest).mean() > 0.97
    said = np.zeros(len(truth), int)
    said[nearest] = [pg.FindingType[row["type"].upper()] for row in table]
    assert np.sum(rows.types[clear] > 0) > 3
    assert np.sum((said != rows.types) & (clear | (said > 0))) <= 1


def test_particles_are_routed_to_their_own_network():
    world = pg.make_world("pt", 3, "heldout", difficulty="hard", tiles=9, pixel_nm=0.02)
    result = pg.analyse(np.random.default_rng(0).poisson(400 * world.image()), pixel_nm=0.02)
    assert (result.specimen, result.unfamiliar) == ("particle", False)
    at = np.stack([result.table["x_nm"], result.table["y_nm"]], axis=1)
    apart, nearest = KDTree(world.marks.positions_nm).query(at)
    assert sorted(nearest) == [0, 1]
    assert apart.max() < 0.3
    assert result.table["diameter_nm"] == pytest.approx(world.marks.diameters_nm[nearest], rel=0.25)


@pytest.mark.parametrize("kind", ["noise", "rings", "bright field"])
def test_an_image_unlike_any_seen_is_flagged(kind):
    y, x = np.indices((300, 300))
    image = np.random.default_rng(0).normal(0, 0.05, x.shape)
    if kind == "rings":
        image += np.sin(np.hypot(x - 140, y - 100) ** 2 / 900)
    if kind == "bright field":
        image -= 10 * pg.make_world(tiles=3).image()[:300, :300]
    assert pg.analyse(image, pixel_nm=0.02).unfamiliar


@pytest.mark.long
def test_training_resumes_after_a_kill_and_fine_tunes_on_a_users_world(tmp_path):
    pg.save_world("srtio3", tmp_path / "mine.h5", tiles=4)
    options = {
        "worlds": [tmp_path / "mine.h5"],
        "widths": TINY,
        "batch": 8,
        "round_steps": 4,
        "steps": 12,
    }

    def kill(done, total):
        if done == 7:
            raise KeyboardInterrupt

    whole = pg.train(tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        pg.train(tmp_path / "killed", progress=kill, **options)
    with pytest.raises(pg.InputError, match="no whole checkpoint"):
        weights.load_weights(tmp_path / "killed")
    steps = []
    assert (
        pg.train(tmp_path / "killed", progress=lambda done, _: steps.append(done), **options)
        == whole
    )
    assert steps == list(range(5, 13))
    assert sum(whole["losses"][-1].values()) < sum(whole["losses"][0].values())
    first, second = (weights.load_weights(tmp_path / name) for name in ("whole", "killed"))
    assert jax.tree.all(jax.tree.map(np.array_equal, first, second))
    with pytest.raises(pg.InputError, match="other settings"):
        pg.train(tmp_path / "whole", **options | {"steps": 13})

    del options["widths"]
    tuned = pg.train(tmp_path / "tuned", start=tmp_path / "whole", **options)
    assert tuned["widths"] == whole["widths"]
    assert sum(tuned["losses"][0].values()) < sum(whole["losses"][0].values())
    record = tmp_path / "tuned/final/record/metadata"
    record.write_text(json.dumps(tuned | {"format_version": 2}))
    with pytest.raises(pg.InputError, match="newer"):
        weights.load_weights(tmp_path / "tuned")
