import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import probegym as pg
from probegym.benchmarks.stem.navigators import Tour


def tile_sums(step):
    return step.observation.frame.tile.sum(axis=0)


@pytest.mark.long
def test_an_episode_is_the_same_alone_and_in_a_batch_of_256(task):
    agent = pg.make_agent("random+columns", "stem", task.env)

    def run(seeds):
        return pg.rollout(
            task.env,
            pg.make_instances(task, seeds=seeds),
            agent.policy,
            agent.analyst,
            keep=tile_sums,
        )

    batch = run(range(256))
    assert np.allclose(batch.rewards.sum(axis=1), batch.scores, atol=1e-5)
    assert (batch.active.sum(axis=1) == 50).all()
    assert not batch.status.any()
    assert batch.summary["precision"].mean() > 0.9
    for seed in (0, 101, 255):
        alone = run([seed])
        # Rounding may move a rare pixel by one count, which is 1/400 of the beam.
        assert np.abs(alone.trajectory[0] - batch.trajectory[seed]).max() < 3e-3
        assert np.array_equal(alone.findings.types[0], batch.findings.types[seed])
        assert alone.scores[0] == pytest.approx(float(batch.scores[seed]), abs=1e-6)


def test_new_instances_and_budgets_do_not_retrace_and_finished_episodes_freeze(task):
    traces = []

    def policy(memory, observation, findings, key):
        traces.append(1)
        dwell = jnp.where(jax.random.bernoulli(key), 10.0, jnp.nan)
        return memory, pg.Action(pg.ActionType.ACQUIRE, dwell=dwell)

    result = pg.rollout(task.env, pg.make_instances(task, seeds=range(4)), policy)
    count = len(traces)
    pg.rollout(
        dataclasses.replace(task.env, budget=np.float32(20)),
        pg.make_instances(task, seeds=range(4, 8)),
        policy,
    )
    assert len(traces) == count
    assert len(set(result.summary["steps"].tolist())) > 1
    assert (result.summary["steps"] == result.active.sum(axis=1)).all()
    assert (result.summary["dose_fraction"] == 1).all()
    assert (result.status & pg.Status.INVALID_ACTION).any()


def test_gradients_reach_the_position_through_rendering_and_noise(task):
    env, instances = task.env, pg.make_instances(task, seeds=[0])
    world = jax.tree.map(jnp.asarray, pg.make_instance(task).truth.world)
    start = world.marks.positions_nm[500] + 0.03

    def brightness(position):
        action = pg.Action(pg.ActionType.MOVE_AND_ACQUIRE, position, dwell=10.0)
        result = pg.rollout(
            env,
            instances,
            lambda memory, *_: (memory, action),
            pg.ColumnAnalyst(),
            horizon=2,
            keep="observation.frame.tile",
        )
        return result.trajectory[0, :, 63:66, 63:66].mean()

    def clean(shift):
        return world.render(start + shift, 0.02)[0][63:66, 63:66].mean()

    expected = [(clean(step) - clean(-step)) / 4e-3 for step in 2e-3 * jnp.eye(2)]
    assert np.allclose(jax.grad(brightness)(start), expected, rtol=0.05)


def test_free_declarations_outlast_the_default_horizon_but_not_an_evaluation(task):
    def policy(memory, observation, findings, key):
        return memory, pg.Action(jnp.where(jax.random.bernoulli(key, 0.9), 2, 1))

    cut = pg.rollout(task.env, pg.make_instances(task, seeds=[0]), policy)
    assert cut.status[0] == pg.Status.CUT_SHORT
    whole = pg.evaluate(task, pg.Agent(policy), [0])
    assert (whole.status[0], whole.summary["dose_fraction"][0]) == (0, 1)


class Guesser(eqx.Module):
    """Ignores the tiles. `truth`, if given, is a privileged list of findings."""

    truth: pg.Findings | None = None

    def initial(self, key):
        spots = jax.random.uniform(key, (5000, 2), maxval=99.28)
        return self.truth or pg.Findings(
            spots, jnp.ones(5000, jnp.int32), jnp.ones(5000, bool), jnp.int32(0)
        )

    def __call__(self, findings, observation):
        return findings, findings


def test_blind_answers_score_nothing_and_the_truth_scores_only_after_dose(task):
    instances, tour = pg.make_instances(task, seeds=[0]), Tour(task.env)
    flood = pg.rollout(task.env, instances, tour, Guesser())
    assert flood.scores[0] < 0.01
    assert flood.status[0] & pg.Status.FINDINGS_FULL

    world = pg.make_instance(task).truth.world
    oracle = Guesser(
        pg.Findings(world.marks.positions_nm, world.marks.types, world.marks.types > 0, np.int32(0))
    )
    assert pg.rollout(task.env, instances, tour, oracle).scores[0] == pytest.approx(48.5 / 49)
    assert pg.rollout(task.env, instances, Tour(task.env, dwell=99.0), oracle).scores[0] == 0


@pytest.mark.long
def test_lanes_reset_to_each_fresh_world_once_and_score_it_as_alone():
    task = pg.make_task("stem/defect_census", tiles=6, budget=9)

    def policy(memory, observation, findings, key):
        position, dwell = jnp.split(jax.random.uniform(key, (3,)), [2])
        kind = jnp.where(observation.budget_remaining < 0.35, 3, 4)
        return memory, pg.Action(kind, 14 * position, dwell=0.3 + 3 * dwell**3)

    def run(**options):
        instances = pg.make_instances(task, seeds=range(10))
        keep = "action.position_nm", "before.step_count"
        return pg.rollout(task.env, instances, policy, pg.ColumnAnalyst(), keep=keep, **options)

    alone, queued = run(), run(parallel=3)
    assert len(set(alone.active.sum(axis=1).tolist())) > 2
    assert np.allclose(queued.scores, alone.scores, atol=1e-6)
    assert not queued.status.any()
    for episode in range(10):
        own = queued.active & (queued.episodes == episode)
        assert queued.rewards[own].sum() == pytest.approx(float(alone.scores[episode]), abs=1e-5)
        for name, steps in alone.trajectory.items():
            assert np.array_equal(
                queued.trajectory[name][own], steps[episode][alone.active[episode]]
            )
    cut = run(parallel=3, horizon=12)
    begun = int(cut.episodes.max()) + 1
    assert cut.active.all()
    assert np.isnan(cut.scores[begun + 3 :]).all()
    assert (cut.status[begun:] == pg.Status.CUT_SHORT).all()
    assert np.allclose(cut.scores[cut.status == 0], alone.scores[cut.status == 0], atol=1e-6)
    with pytest.raises(pg.InputError, match="'dwell'"):
        pg.rollout(task.env, pg.make_instances(task), policy, keep="action.dwel")
