import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import probegym as pg
from probegym.envs.crystal.env import Claim
from probegym.envs.crystal.words import parse_reply
from probegym.physics.crystal.symmetry import GROUP_SYSTEMS, system_of
from support import perovskite

SMALL = {"size": 96, "views": 2}


def test_tools_show_the_renderers_picture_and_grade_the_answer():
    crystal, group = pg.generate_crystal(3)
    episode = pg.Episode("crystal/system", 3, **SMALL)
    assert [f["name"] for f in episode.functions()] == ["look", "name_system"]
    seen = episode.call("look", x_deg=10, y_deg=20, z_deg=30).observation
    wanted = pg.render(crystal, [(10, 20, 30)], size=96)
    assert abs(seen.image.astype(int) - wanted.images[0]).max() <= 1
    assert np.allclose(seen.camera, wanted.cameras[0], atol=1e-6)
    with pytest.raises(pg.InputError, match="system = 'round'"):
        episode.call("name_system", system="round")
    assert not episode.verdict().passed
    assert episode.call("name_system", system=system_of(group).title()).finished
    assert episode.verdict().passed


def test_nothing_before_the_end_depends_on_whether_an_answer_is_right():
    right = int(GROUP_SYSTEMS[pg.generate_crystal(3).space_group])
    steps = {}
    for answer in (right, right % 7 + 1):
        episode = pg.Episode("crystal/system", 3, **SMALL)
        steps[answer] = episode.step(pg.Move(np.zeros(3), answer)), episode.report(answer)
        last = episode.step(pg.Move(np.zeros(3), 0, True))
        assert (last.reward, last.terminated) == (answer == right, True)
    assert jax.tree.all(jax.tree.map(np.array_equal, *steps.values()))
    assert episode.report(0) == 0 == episode.report(right)
    firsts = [pg.Episode("crystal/system", seed, **SMALL).observation for seed in (3, 4)]
    assert jax.tree.all(jax.tree.map(np.array_equal, *firsts))


def test_the_budget_binds_and_a_finished_episode_freezes():
    episode = pg.Episode("crystal/system", 3, **SMALL)
    bad = episode.step(pg.Move(np.array([np.nan, 0, 0])))
    assert (bad.status, bad.observation.views, bad.observation.views_left) == (1, 0, 1)
    last = episode.step(pg.Move(np.zeros(3))).observation
    over = episode.step(pg.Move(np.ones(3)))
    assert (over.status, over.truncated) == (pg.Status.UNAFFORDABLE, True)
    assert np.array_equal(over.observation.image, last.image)
    for answer in range(1, 8):
        assert episode.step(pg.Move(np.zeros(3), answer, True)).reward == 0
    assert not episode.verdict().passed


def test_rewards_add_up_to_the_score_of_an_analyst():
    task = pg.make_task("crystal/space_group", **SMALL)
    groups = [pg.generate_crystal(seed).space_group for seed in range(3)]
    policy = pg.make_agent("random+none", "crystal", task.env).policy
    result = pg.rollout(
        task.env,
        pg.make_instances(task, "train", range(3)),
        policy,
        lambda memory, seen: (memory, Claim(jnp.int32(groups[1]))),
    )
    assert (
        result.scores.tolist() == result.rewards.sum(1).tolist() == [g == groups[1] for g in groups]
    )
    assert result.summary["views"].tolist() == [2, 2, 2]


@pytest.mark.filterwarnings("ignore:.*Box action spaces")
def test_gymnasium_serves_one_and_many():
    env = gymnasium.make("probegym/Crystal-v0", **SMALL).unwrapped
    check_env(env, skip_render_check=True)
    assert "2 pictures" in env.reset(seed=4)[1]["text"]
    alone = env.step({"angles_deg": [5, 6, 7]})[0]["image"]
    truth = pg.generate_crystal(4).space_group
    assert env.step(f"Not cubic or trigonal, but {system_of(truth)}.")[1:3] == (1, True)
    with pytest.raises(pg.InputError, match="angles_deg is numbers"):
        env.step({"angles_deg": [1, 2]})
    many = gymnasium.make_vec("probegym/Crystal-v0", 2, **SMALL)
    many.reset(seed=3)
    seen = many.step({"angles_deg": np.tile([5, 6, 7], (2, 1))})[0]
    assert abs(seen["image"][1].astype(int) - alone).max() <= 1
    assert many.step({"answer": np.array([0, GROUP_SYSTEMS[truth]])})[1].tolist() == [0, 1]


def test_a_users_structures_are_scored_once_each():
    shaky = perovskite()
    shaky.positions[1, 2] += 0.015
    task = pg.make_task("crystal/space_group", structures=[shaky, perovskite()], **SMALL)
    assert pg.evaluate(task, "constant,answer=221", [0]).mean == 1
    with pytest.raises(pg.InputError, match="held-out seeds are 0:1"):
        pg.make_instance(task, "heldout", 1)
    assert task != pg.make_task("crystal/space_group", **SMALL)


@pytest.mark.parametrize(
    ("answers", "reply", "wanted"),
    [
        (7, "Perhaps cubic. No: **Hexagonal**.", 6),
        (7, "It is pseudocubic, really rhombohedral", 5),
        (7, "I cannot tell.", 0),
        (230, "P4/mmm has 16 operations. Space group: **123** (P4/mmm)", 123),
        (230, "The space group is No. 62.", 62),
        (230, "Space group 62, as there is no 4-fold axis.", 62),
        (230, "space group 14 (point group 2/m)", 14),
        (230, "Space group 225; the coordination number is 6.", 225),
        (230, "Not space group 2. It is space group P21/c (No. 14).", 14),
        (230, "Fm-3m, #225, point group 432", 225),
        (230, "There is no 3 to be seen, and the point group is 222.", 0),
        (230, " 225.", 225),
        (230, "space group 400", 0),
    ],
)
def test_replies_are_read(answers, reply, wanted):
    assert parse_reply(answers, reply) == wanted
