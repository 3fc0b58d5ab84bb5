import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import probegym as pg
from probegym.benchmarks.stem.gaussian_process import Mode, Model
from probegym.kernels.stem.inpaint import inpaint
from probegym.physics.stem.measurement import Frame, Observation

CENSUS = "stem/defect_census"
SIDE = 20
ROWS, COLUMNS = np.indices((SIDE, SIDE))
BLOB = np.exp(-((ROWS - 14) ** 2 + (COLUMNS - 5) ** 2) / 18).ravel().astype("f4")


@pytest.fixture(scope="module")
def env():
    return pg.make_task(CENSUS, tiles=SIDE).env


def walk(env, agent, contrast=0 * BLOB, found=0 * BLOB, doubt=0 * BLOB, seeds=4, steps=50):
    """The tiles that a navigator takes, or −1 once it stops, where each tile's look and findings
    are made up."""
    policy, field = pg.make_agent(agent, "stem", env).policy, env.field
    stripes = np.float32(np.add.outer(*[np.cos(np.arange(128) / 2)] * 2))

    def step(carry, key):
        memory, visited, tile, count = carry
        image = 0.02 + 0.002 * (1 + jnp.asarray(contrast)[tile]) * stripes
        frame = Frame(image, field.centre_nm(tile), 0.02, 1e4)
        seen = Observation(
            frame,
            count > 0,
            None,
            None,
            1 - count / steps,
            count / 100,
            visited.reshape(SIDE, SIDE),
        )
        findings = pg.Findings(
            field.centre_nm(jnp.arange(SIDE**2)),
            jnp.ones(SIDE**2, int),
            visited & (found > 0.3),
            uncertainty=jnp.where(visited, doubt, 1).reshape(SIDE, SIDE),
        )
        memory, action = policy(memory, seen, findings.completed(field), key)
        tile, goes = field.tile_of(action.position_nm), action.type != pg.ActionType.DONE
        return (memory, visited.at[tile].max(goes), tile, count + 1), jnp.where(goes, tile, -1)

    def episode(key):
        memory = policy.initial(key) if hasattr(policy, "initial") else None
        start = memory, jnp.zeros(SIDE**2, bool), jnp.int32(0), jnp.int32(0)
        return jax.lax.scan(step, start, jax.random.split(key, steps))[1]

    return np.array(jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), seeds)))


def test_space_filling_leaves_smaller_gaps_than_chance_at_any_length(env):
    places = np.column_stack([ROWS.ravel(), COLUMNS.ravel()])
    even, chance = walk(env, "space_filling", seeds=1)[0], walk(env, "random", seeds=16)
    for count in (10, 25, 50):
        gaps = [cdist(places, places[own[:count]]).min(axis=1).mean() for own in (even, *chance)]
        assert gaps[0] < np.quantile(gaps[1:], 0.2)
    assert pdist(places[even]).min() > 1.4


@pytest.mark.parametrize("agent", ["gp_ucb", "gp_ei", "gp_thompson", "pf_gp_bo", "stem_agent"])
def test_an_optimiser_finds_where_tiles_look_most_varied(env, agent):
    tiles = walk(env, agent, contrast=BLOB, found=BLOB[::-1])
    assert all(len(set(own)) == 50 for own in tiles)
    assert len({tuple(own[:4]) for own in tiles}) == 4
    assert BLOB[tiles[:, 4:]].mean() > 2 * BLOB.mean()


@pytest.mark.parametrize("agent", ["closed_loop", "learned"])
def test_a_closed_loop_follows_the_findings_and_not_the_looks(env, agent):
    tiles = walk(env, agent, contrast=BLOB[::-1], found=BLOB)[:, :40]
    assert (tiles >= 0).all()
    assert BLOB[tiles[:, 20:]].mean() > 3 * BLOB.mean()


def test_the_closed_loop_also_follows_the_analysts_doubt(env):
    heeding, deaf = (walk(env, f"closed_loop,doubt={weight}", doubt=BLOB) for weight in (1, 0))
    assert BLOB[heeding].mean() > 2 * BLOB[deaf].mean()


def test_the_posterior_and_its_draws_are_the_closed_form(env):
    policy, rng = pg.make_agent("gp_thompson", "stem", env).policy, np.random.default_rng(0)
    tiles, values = rng.permutation(SIDE**2)[:100], np.float32(rng.normal(size=100))
    model = Model(jnp.int32(tiles), None, jnp.int32(12), jnp.float32([0.16, 0.2]), None)
    places = np.column_stack([ROWS.ravel(), COLUMNS.ravel()]) / (SIDE - 1)
    kernel, used = 0.8 * np.exp(-0.5 * (cdist(places, places) / 0.16) ** 2), tiles[:12]
    weights = np.linalg.solve(kernel[used][:, used] + 0.2 * np.eye(12), kernel[used]).T
    mean, covariance = weights @ values[:12], kernel - weights @ kernel[used]
    assert np.allclose(policy.posterior(model, values), [mean, np.diag(covariance)], atol=1e-3)
    keys = jax.random.split(jax.random.key(0), 4000)
    draws = np.array(jax.vmap(lambda key: policy.sample(model, values, key))(keys))
    assert abs(draws.mean(axis=0) - mean).max() < 0.07
    assert abs(np.cov(draws.T) - covariance).max() < 0.09


def test_the_planner_passes_through_its_five_modes(env):
    planner, mode, modes = pg.make_agent("stem_agent", "stem", env).policy.planner, 0, []
    for visits, defects, left in [
        *((59, 9, 0.01), (60, 0, 0.9), (61, 1, 0.9), (62, 2, 0.9)),
        *((63, 2, 0.21), (64, 2, 0.19), (65, 2, 0.06), (66, 2, 0.04), (67, 2, 0)),
    ]:
        seen = Observation(None, True, None, None, left, 0, jnp.arange(400) < visits)
        findings = pg.Findings(jnp.zeros((defects, 2)), jnp.ones(defects), jnp.ones(defects))
        modes.append(mode := int(planner.next(mode, seen, findings.completed(env.field))))
    assert modes == [0, 1, 1, 2, 2, 3, 3, Mode.TERMINATE, Mode.TERMINATE]
    assert planner.beta(jnp.arange(4)).tolist() == [3, 2, 0.5, 1]
    stopped = walk(env, "stem_agent_rule_planner", found=1 + BLOB)
    assert (stopped >= 0).sum(axis=1).tolist() == [48] * 4


def test_the_ablations_differ_in_what_they_name(env):
    def made(name):
        return pg.make_agent(name, "stem", env)

    assert made("stem_agent_no_planner").policy.planner is None
    assert len(made("stem_agent_no_uncertainty").analyst.weights.nets.finders) == 1
    assert len(made("stem_agent").analyst.weights.nets.finders) == 3
    assert isinstance(made("stem_agent_no_uncertainty+columns").analyst, pg.ColumnAnalyst)


def test_inpainting_continues_an_edge_and_keeps_what_is_known():
    step = np.float32(3 + 2 * (COLUMNS > 8))
    known = (abs(ROWS - 10) > 2) | (abs(COLUMNS - 9) > 5)
    filled = inpaint(np.where(known, step, np.nan), known, 1500)
    assert np.allclose(filled[known], step[known], atol=1e-5)

    def variation(u):
        return np.hypot(np.diff(u, axis=0, append=u[-1:]), np.diff(u, append=u[:, -1:])).sum()

    assert variation(filled) == pytest.approx(2 * SIDE, rel=1e-3)
    assert abs(filled - step).max() < 0.05


class Lister:
    """Claims the centre of every tile that it is shown, with the tile's mean as confidence."""

    def initial(self, key):
        return pg.Findings.empty(128)

    def __call__(self, findings, seen):
        new = pg.Findings(seen.frame.centre_nm[None], jnp.ones(1, int), seen.fresh[None])
        findings = findings.extended(dataclasses.replace(new, confidence=seen.frame.tile.mean()))
        return findings, findings


@pytest.mark.parametrize(("name", "count"), [("cs_10", 6), ("cs_30", 12)])
def test_compressed_sensing_reads_inpainted_tiles_once_its_mask_or_budget_is_spent(name, count):
    task = pg.make_task(CENSUS, tiles=8, budget=12)
    policy = pg.make_agent(name, "stem", task.env).policy
    keep = "findings.valid", "observation.visited_mask"
    result = pg.rollout(
        task.env, pg.make_instances(task, seeds=[0, 1]), policy, policy.equip(Lister()), keep=keep
    )
    for row, steps in enumerate(result.active.sum(axis=1)):
        listed, masks = (np.array(result.trajectory[part][row, :steps]) for part in keep)
        tiles = task.env.field.tile_of(result.findings.positions_nm[row][listed[-1]])
        real, rest = (np.column_stack(np.divmod(own, 8)) for own in np.split(tiles, [count]))
        assert tiles[:count].tolist() == np.flatnonzero(masks[-1]).tolist()
        assert listed[-2].sum() <= count
        everywhere = np.argwhere(np.ones((8, 8)))
        assert np.array_equal(rest, everywhere[cdist(everywhere, real).min(axis=1) == 1])
        means = result.findings.confidence[row, : len(tiles)]
        # Least variation fills towards the median, which lies below a lattice image's mean.
        assert 0.7 < np.median(means[count:]) / means[:count].mean() < 1.05


def test_navigators_stop_when_the_tiles_or_the_dose_run_out():
    task = pg.make_task(CENSUS, tiles=3)
    for name, budget, count in [
        ("gp_ei", 50, 9),
        ("learned", 50, 9),
        ("closed_loop,dwell=0.5", 2.2, 4),
    ]:
        env = dataclasses.replace(task.env, budget=np.float32(budget))
        policy = pg.make_agent(name, "stem", env).policy
        result = pg.rollout(env, pg.make_instances(task), policy, keep="observation.visited_mask")
        assert (result.active.sum(), result.status[0]) == (count + 1, 0)
        assert result.trajectory[0, count].sum() == count
