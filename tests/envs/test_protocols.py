import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.ndimage import gaussian_filter

import probegym as pg
from probegym.benchmarks.stem.navigators import Tour

CENSUS = "stem/defect_census"


def acquired(episode, x_nm=5.0, y_nm=5.0, **arguments):
    episode.call("navigate", x_nm=x_nm, y_nm=y_nm)
    return episode.call("acquire", **arguments).observation


def small(**settings):
    return pg.Episode(CENSUS, tiles=4, **settings)


@pytest.mark.long
@pytest.mark.filterwarnings("error", "ignore:.*symmetric and normalized")
@pytest.mark.parametrize(
    "settings",
    [
        {"task": "phase_mapping", "analyst": "trained"},
        {"task": "targeted", "protocol": "paper"},
        {"task": "particle_census"},
    ],
    ids=lambda settings: settings["task"],
)
def test_every_task_passes_gymnasiums_checker(settings):
    check_env(gymnasium.make("probegym/Stem-v0", tiles=4, **settings).unwrapped)


def test_the_papers_tiles_are_whole_scaled_and_unmagnified():
    episode = small(protocol="paper")
    seen = acquired(episode, 4.9, 2.5, zoom=2, dwell=3)
    assert seen.budget_remaining == pytest.approx(1 - 1200 / 5000)
    assert np.allclose(seen.frame.centre_nm, (3.76, 3.76))
    world = pg.make_world(tiles=4)
    clean = world.image()[124:252, 124:252]
    mean = 1200 * ((clean - world.levels[0]) / np.diff(world.levels)).clip(0, 1)
    counts = 1200 * seen.frame.tile
    assert np.allclose(counts, counts.round(), atol=1e-3)
    assert np.sum((counts - mean) ** 2) / mean.sum() == pytest.approx(1, abs=0.08)
    assert np.median(seen.overview) == seen.overview[30, 30] > 0


def test_the_paper_scores_every_fifth_new_tile_and_rewards_at_the_end():
    task = pg.make_task("stem/phase_mapping", world="srtio3", protocol="paper")
    instances = pg.make_instances(task, seeds=[0])
    result = pg.rollout(task.env, instances, Tour(task.env))
    assert result.scores[0] == pytest.approx(0.908163, abs=1e-6)
    assert result.rewards[0].tolist() == [0] * 49 + [1] + [0] * 150
    assert result.summary["paper_protocol"][0]
    dense = dataclasses.replace(task.env, final_reward=False)
    rewards = pg.rollout(dense, instances, Tour(task.env)).rewards[0]
    assert (np.flatnonzero(rewards).tolist(), rewards.sum()) == ([4], result.scores[0])


def test_stopping_at_once_wins_under_the_paper_and_earns_nothing_under_strict():
    for protocol, score in (("paper", 1), ("strict", 0)):
        episode = small(protocol=protocol)
        episode.call("done")
        assert episode.verdict().score == pytest.approx(score)
        assert episode.verdict().record()["protocol"] == protocol


def test_an_analyst_in_the_step_shows_its_findings_and_its_rewards_sum_to_the_score():
    envs = gymnasium.make_vec("probegym/Stem-v0", 2, tiles=4, analyst="columns", budget=6)
    envs.reset(seed=0)
    total = 0
    for index in range(6):
        envs.step(
            {
                "action_type": [0, 0],
                "position": [(1.28 + 2.48 * (index % 4), 1.28 + 2.48 * (index // 4))] * 2,
            }
        )
        seen, reward, ended, *_ = envs.step({"action_type": [1, 1]})
        total += reward
    outside = pg.evaluate(CENSUS, "raster+columns", [0, 1], split="train", tiles=4, budget=6)
    assert ended.all()
    assert seen in envs.observation_space
    assert total == pytest.approx(outside.scores, abs=1e-5)
    assert outside.scores.min() > 0
    assert np.array_equal(seen["findings_map"].sum(axis=(1, 2)), outside.summary["claims"])
    assert np.array_equal((seen["findings"][..., 2] > 0).sum(axis=1), outside.summary["claims"])


def test_any_function_may_be_the_analyst():
    def brightest(memory, observation):
        spot = observation.frame.centre_nm[None]
        return memory, pg.Findings(spot, np.array([2]), observation.fresh[None])

    assert acquired(small(analyst=brightest)).findings.valid.sum() == 1


@pytest.mark.parametrize(
    ("findings", "cause"),
    [
        ({"positions": []}, "Findings"),
        (
            pg.Findings(np.zeros((3, 3)), np.ones(3), np.ones(3)),
            r"positions_nm must have shape \(3, 2\)",
        ),
        (pg.Findings(None, [1], [True]), "positions_nm"),
        (pg.Findings([(1, 1)], [1], [[True], []]), "array of numbers"),
        (pg.Findings([(1, 1)], [1], [True], "many"), "overflow"),
        (pg.Findings(np.zeros((1, 2)), ["vacancy"], np.ones(1)), "array of numbers"),
        (pg.Findings(np.zeros((10**6, 2)), np.ones(10**6), np.ones(10**6)), "limit"),
    ],
)
def test_malformed_findings_are_refused_and_the_episode_goes_on(findings, cause):
    episode = small()
    with pytest.raises(pg.InputError, match=cause):
        episode.report(findings)
    assert episode.report(pg.Findings([], [], [])) == 0
    assert acquired(episode).fresh


def test_one_bad_episode_spares_its_batch():
    envs = gymnasium.make_vec("probegym/Stem-v0", 2, tiles=4, analyst="columns", budget=6)
    envs.reset(seed=0)
    seen, *_, info = envs.step({"action_type": [1, 1], "dwell": [np.nan, 1]})
    assert info["status"].tolist() == [pg.Status.INVALID_ACTION, 0]
    assert seen["tile"].any(axis=(1, 2)).tolist() == [False, True]


def test_declared_phases_and_particles_earn_their_scores():
    task = pg.make_task("stem/phase_mapping", tiles=4)
    episode, truth = pg.Episode(task), pg.make_instance(task).truth.facts["phases"]
    episode.call("acquire", dwell=0.1)
    for index, phase in enumerate(truth):
        x, y = task.env.field.centre_nm(index).tolist()
        episode.call("navigate", x_nm=x, y_nm=y)
        episode.call("declare_phase", phase=int(phase))
    assert episode.verdict().score == pytest.approx(48.5 / 49)

    task = pg.make_task("stem/particle_census", tiles=4)
    episode, marks = pg.Episode(task), pg.make_instance(task).truth.world.marks
    acquired(episode, *marks.positions_nm[0])
    named = ("single_crystal", "icosahedral", "decahedral")[marks.morphologies[0]]
    episode.call("declare_particle", diameter_nm=marks.diameters_nm[0], morphology=named)
    assert episode.verdict().score == pytest.approx(48.5 / 49)


def test_free_declarations_cannot_go_on_for_ever():
    task = pg.make_task("stem/phase_mapping", tiles=4)
    agent = pg.Agent(lambda memory, *_: (memory, pg.Action(pg.ActionType.DECLARE, label=1)))
    assert pg.evaluate(task, agent, [0]).status[0] == pg.Status.FINDINGS_FULL


def test_a_particle_shows_in_the_overview_but_not_at_its_place():
    task, errors = pg.make_task("stem/particle_census", tiles=10), []
    for seed in range(6):
        episode, at = pg.Episode(task, seed), pg.make_instance(task, seed=seed).truth.world.marks
        x, y = at.positions_nm[0]
        seen = gaussian_filter(episode.call("navigate", x_nm=x, y_nm=y).observation.overview, 6)
        errors.append(np.hypot(*np.subtract(np.unravel_index(seen.argmax(), seen.shape), 32)))
        assert seen.max() > 0.01
    assert 1.2 < np.mean(errors) * task.env.field.overview_pixel_nm < 3.5


@pytest.mark.optimised
def test_the_overview_does_not_give_away_an_alloys_phases():
    assert not pg.Episode("stem/phase_mapping", world="sige", tiles=4).observation.overview.any()


def clean(**settings):
    """Two tiles at one place, at a dose so high that their noise is about 3%."""
    episode = small(budget=1e3, **settings)
    return [acquired(episode, dwell=10).frame.tile for _ in range(2)]


def test_damage_contamination_and_saturation_follow_their_laws():
    ideal = clean()[0]
    damaged = clean(critical_dose_e_per_a2=1e5)
    fading = [tile.std() / ideal.std() for tile in damaged]
    assert fading == pytest.approx([1 - np.exp(-1), np.exp(-1) - np.exp(-2)], abs=0.03)
    assert damaged[1].mean() == pytest.approx(ideal.mean(), rel=0.03)
    grown = [tile.mean() - ideal.mean() for tile in clean(contamination_nm=10)]
    assert grown == pytest.approx([1.4e-4 * 50, 1.4e-4 * 150], rel=0.03)
    assert np.allclose(clean(saturation=0.1)[0], ideal / (1 + 10 * ideal))


def test_drift_moves_the_specimen_and_jitter_each_line():
    first, second = clean(drift_nm=0.01)
    correlation = np.fft.irfft2(np.fft.rfft2(first) * np.fft.rfft2(second).conj())
    near = np.roll(correlation, (8, 8), (0, 1))[:17, :17]
    assert np.hypot(*np.subtract(np.unravel_index(near.argmax(), near.shape), 8)) == pytest.approx(
        5, abs=0.8
    )

    assert acquired(small(drift_nm=0.05), 0, 0).frame.centre_nm == pytest.approx(1.28)

    ideal, shaken = clean()[0], clean(jitter_a=0.1)[0]
    bright = ideal.max(axis=1) > 0.08
    slope = np.gradient(ideal, axis=1)[bright]
    shifts_a = 0.2 * np.sum((shaken - ideal)[bright] * slope, axis=1) / np.sum(slope**2, axis=1)
    assert shifts_a.std() == pytest.approx(0.1, rel=0.35)


def test_travel_is_paid_from_the_budget_and_earns_nothing():
    episode = small(travel_cost=8)
    assert episode.call("navigate", x_nm=8, y_nm=9).observation.budget_remaining == pytest.approx(
        0.2
    )
    refused = episode.call("navigate", x_nm=0, y_nm=0)
    assert refused.status == pg.Status.UNAFFORDABLE
    assert refused.observation.position_nm.tolist() == [8, 9]
    marks = pg.make_world(tiles=4).marks
    assert episode.report(pg.Findings(marks.positions_nm, marks.types, marks.types > 0)) == 0


@pytest.mark.parametrize(
    ("task", "settings", "cause"),
    [
        ("phase_mapping", {"world": "srtio3"}, "batio3, sige, gan"),
        ("particle_census", {"world": "gan", "protocol": "paper"}, "nothing for"),
        ("defect_census", {"world": "pt"}, "nothing for"),
        ("defect_census", {"protocol": "paper", "drift_nm": 0.1}, "no drift_nm"),
        ("defect_census", {"analyst": "traned"}, "'trained'"),
    ],
)
def test_a_senseless_task_is_refused(task, settings, cause):
    with pytest.raises(pg.InputError, match=cause):
        pg.make_task(f"stem/{task}", **settings)
