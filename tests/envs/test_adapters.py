import json

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import probegym as pg
from probegym.benchmarks.stem.navigators import Tour

NAVIGATE, ACQUIRE, DECLARE, DONE = range(4)


@pytest.fixture
def env():
    env = gymnasium.make("probegym/Stem-v0", task="defect_census", world="srtio3")
    env.reset(seed=0)
    return env


@pytest.mark.filterwarnings("error", "ignore:.*symmetric and normalized")
def test_gymnasiums_checker_passes(env):
    check_env(env.unwrapped)
    assert set(env.observation_space) == {
        "tile",
        "overview",
        "position",
        "budget_remaining",
        "step_count",
        "visited_mask",
    }


def test_costs_counts_and_zoom_are_physical(env, task):
    env.step({"action_type": NAVIGATE, "position": (30, 20)})
    observation, *_, info = env.step({"action_type": ACQUIRE, "zoom": [2.0], "dwell": [3.0]})
    assert observation["budget_remaining"] == pytest.approx(1 - 12 / 50)
    assert observation["step_count"] == pytest.approx(2 / 200)
    assert np.argwhere(observation["visited_mask"]).tolist() == [[8, 12]]
    electrons = 12e4 * 0.1**2
    mean = electrons * pg.make_instance(task).truth.world.render(info["tile_centre_nm"], 0.01)[0]
    counts = electrons * observation["tile"]
    assert np.allclose(counts, counts.round(), atol=1e-3)
    assert np.sum((counts - mean) ** 2) / mean.sum() == pytest.approx(1, abs=0.08)


def test_the_overview_follows_the_probe_and_rereading_it_gives_nothing_new(env):
    corner = env.step({"action_type": NAVIGATE, "position": (-5, 1e9)})[0]
    assert corner["position"] == pytest.approx((0, 99.28))
    assert corner["overview"][:32, 32:].mean() > 0.005
    assert not corner["overview"][33:].any()
    assert not corner["overview"][:, :32].any()
    assert np.array_equal(
        env.step({"action_type": NAVIGATE, "position": (0, 200)})[0]["overview"], corner["overview"]
    )


@pytest.mark.parametrize(
    ("action", "status"),
    [
        ({"action_type": ACQUIRE, "zoom": 4, "dwell": 10}, pg.Status.UNAFFORDABLE),
        ({"action_type": ACQUIRE, "dwell": np.nan}, pg.Status.INVALID_ACTION),
        ({"action_type": NAVIGATE, "position": (np.nan, 1)}, pg.Status.INVALID_ACTION),
        ({"action_type": DECLARE, "finding_type": 8}, pg.Status.INVALID_ACTION),
        ({"action_type": 4}, pg.Status.INVALID_ACTION),
        ({"action_type": 1.5}, pg.Status.INVALID_ACTION),
    ],
)
def test_a_bad_action_only_spends_a_step(env, action, status):
    before = env.step({"action_type": ACQUIRE})[0]
    after, reward, terminated, truncated, info = env.step(action)
    assert (reward, terminated, truncated, info["status"]) == (0, False, False, status)
    assert [key for key in after if not np.array_equal(after[key], before[key])] == ["step_count"]


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (1, "dict"),
        ({"action_type": 1, "dwel": 2}, "'dwell'"),
        ({"action_type": 0}, "needs position"),
        ({"action_type": 0, "position": [1]}, "shape"),
    ],
)
def test_a_malformed_action_is_refused(env, action, cause):
    with pytest.raises(pg.InputError, match=cause):
        env.step(action)


def test_step_200_truncates_and_a_colliding_seed_is_refused(env):
    ends = [env.step({"action_type": NAVIGATE, "position": (1, 1)})[2:4] for _ in range(200)]
    assert ends == [(False, False)] * 199 + [(False, True)]
    with pytest.raises(pg.InputError, match="seed"):
        env.reset(seed=2**32)


def test_a_vector_env_is_its_single_envs_also_across_resets():
    vector = gymnasium.make_vec("probegym/Stem-v0", 3)
    singles = gymnasium.make_vec("probegym/Stem-v0", 3, vectorization_mode="sync")
    assert type(vector).__name__ == "GymVectorEnv"
    assert np.array_equal(vector.reset(seed=7)[0]["overview"], singles.reset(seed=7)[0]["overview"])
    vector.action_space.seed(0)
    ended = 0
    for _ in range(25):
        action = vector.action_space.sample()
        ours, theirs = vector.step(action), singles.step(action)
        assert ours[0] in vector.observation_space
        assert all(np.allclose(ours[0][key], theirs[0][key], atol=0.03) for key in ours[0])
        assert np.mean(abs(ours[0]["tile"] - theirs[0]["tile"]) > 1e-6) < 1e-3
        assert all(np.allclose(a, b) for a, b in zip(ours[1:4], theirs[1:4], strict=True))
        assert np.array_equal(ours[4]["status"], theirs[4]["status"])
        ended += ours[2].sum()
    assert ended > 5
    ours, theirs = (
        v.reset(seed=1, options={"reset_mask": np.array([False, True, False])})[0]
        for v in (vector, singles)
    )
    assert all(np.allclose(ours[key], theirs[key], atol=0.03) for key in ours)


def test_tools_earn_the_score_of_their_declarations(task):
    episode, truth = pg.Episode(task, seed=3), pg.make_instance(task, seed=3).truth
    episode.call("navigate", x_nm=1.28, y_nm=1.28)
    tile = episode.call("acquire").observation.frame.tile
    raster = pg.rollout(
        task.env,
        pg.make_instances(task, seeds=[3]),
        Tour(task.env),
        keep="observation.frame.tile",
    )
    assert np.mean(abs(tile - raster.trajectory[0, 0]) > 1e-6) < 1e-3

    for (x, y), kind in zip(
        truth.world.marks.positions_nm[:10], truth.world.marks.types, strict=False
    ):
        episode.call("navigate", x_nm=x, y_nm=y)
        reply = episode.call("declare", finding_type=pg.FindingType(kind).name.lower())
    assert reply._fields == ("observation", "finished", "status")
    assert episode.observation.step_count == pytest.approx(12 / 200)
    assert episode.call("done").finished
    assert episode.step(pg.Action(DECLARE, finding_type=1)).reward == 0
    verdict = episode.verdict()
    assert verdict.score == pytest.approx(
        20 / (10 + truth.facts["attainable"]) * 48.5 / 49, rel=1e-5
    )
    assert [(check.name, check.passed) for check in verdict.checks] == [("final_score", False)]


def test_tools_describe_themselves_and_refuse_bad_calls_at_no_cost(task):
    episode = pg.Episode(task)
    functions = {entry["name"]: entry for entry in json.loads(json.dumps(episode.functions()))}
    assert list(functions) == ["navigate", "acquire", "declare", "done"]
    assert functions["acquire"]["parameters"]["properties"]["zoom"]["maximum"] == 4
    assert functions["navigate"]["parameters"]["required"] == ["x_nm", "y_nm"]
    for name, arguments, cause in (
        ("aquire", {}, "'acquire'"),
        ("acquire", {"zoom": 9}, "zoom"),
        ("navigate", {"x_nm": np.nan, "y_nm": 1}, "finite"),
    ):
        with pytest.raises(pg.InputError, match=cause):
            episode.call(name, **arguments)
    assert episode.call("acquire").observation.step_count == pytest.approx(1 / 200)
