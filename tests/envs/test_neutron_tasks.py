import dataclasses

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import probegym as pg
from probegym.benchmarks import gate
from probegym.benchmarks.neutron import blind
from probegym.oracle.neutron import calibration, ladder
from probegym.physics.neutron.families import FAMILIES, cut_share
from probegym.physics.neutron.family import Measured

MATCH = "neutron/guide_match"


def truth(name, seed=0, split="heldout"):
    return pg.make_instance(f"neutron/{name}", split, seed).truth


def climbed(name, design=None, factors=1.0, events=1e4, seed=0):
    """The grade and its reason, if the instance's own targets were measured times `factors`."""
    family, own = FAMILIES[name], truth(name, seed)
    design = own.solution if design is None else jnp.array(design, jnp.float32)
    values = own.problem.targets * np.float32(factors)
    tolerances = pg.make_task(f"neutron/{name}").env.tolerances
    graded = ladder.climb(
        family, own.problem, design, Measured(values, 0 * values, events + 0 * values), tolerances
    )
    return graded, ladder.failures(family)[graded.failure][1]


def test_instance_300_is_the_papers():
    own = truth("guide_match", 300)
    np.testing.assert_allclose(
        own.problem.context, [0.114613, 1.210129, 15.265908, 5.37935, 0.463611, 0.843826], rtol=1e-7
    )
    np.testing.assert_allclose(own.solution, [0.024314, 0.051367, 2.103667], rtol=1e-7)
    np.testing.assert_allclose(own.problem.targets, [1.590, 0.308], rtol=0.01)
    assert own.seed == 1698358192


@pytest.mark.parametrize("name", FAMILIES)
def test_splits_draw_from_their_own_ranges(name):
    family = FAMILIES[name]
    for split, changed in family.splits.items():
        drawn = np.array([calibration.draw_context(family, split, k)[0] for k in range(50)])
        for column, (key, (low, high)) in zip(
            drawn.T, (family.context | changed).items(), strict=True
        ):
            assert low - 1e-6 <= column.min() <= column.max() <= high + 1e-6 or key == "budget"
            assert key not in changed or low > family.context[key][1]


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "guide_transport"])
def test_the_solution_passes_with_fresh_rays_and_the_baseline_fails(name):
    for seed in range(3):
        episode = pg.Episode(f"neutron/{name}", seed, "heldout", regrade=1)
        assert episode.step(episode.observation.problem.baseline).reward < 1
        step = episode.step(truth(name, seed).solution)
        assert (step.terminated, step.observation.grade.level) == (True, 4)
        assert episode.verdict().passed


@pytest.mark.parametrize(
    ("given", "reward", "reason"),
    [
        ({"design": [0.05, np.nan, 2]}, 0, "finite"),
        ({"design": [0.05, 0.0901, 2]}, 0, "w_out must lie"),
        ({"factors": np.nan}, 0.25, "did not complete"),
        ({"events": 499}, 0.5, "500 events"),
        ({"factors": [1.0, 0.8]}, 0.75 + 0.25 / 4, "missed"),
        ({"factors": [1.04, 1.0], "design": [0.01, 0.09, 3]}, 0.75 + 0.25 * 1.25, "met"),
        ({}, 1.25, "met"),
    ],
)
def test_the_ladder_pays_by_level(given, reward, reason):
    graded, words = climbed("guide_match", **given)
    assert float(graded.reward) == pytest.approx(reward, abs=1e-5)
    assert reason in words


def test_the_floor_counts_the_events_of_plain_sampling():
    """McStas counts 10,155 of 1e7 rays through the first reference pair of choppers."""
    found = FAMILIES["tof_chopper"].measure(
        [8, 2, 5, 4, 0.02], [30, 110, 10], jax.random.key(0), 0.002
    )
    assert float(found.events[0]) == pytest.approx(10_155 / 2, rel=0.04)


def test_a_grades_noise_is_within_a_fifth_of_the_tolerance():
    family = FAMILIES["bender"]
    own, keys = truth("bender"), jax.random.split(jax.random.key(0), 40)
    values = jax.vmap(
        lambda key: family.measure(own.problem.context, own.solution, key, family.allowed_noise())
    )(keys).values
    assert (values.std(0, ddof=1) / values.mean(0) < family.allowed_noise()).all()


def test_transport_is_graded_as_the_forward_instrument_measures():
    episode = pg.Episode("neutron/guide_transport", 0)
    sizes = 0.03 + 0.05 * np.sin(np.linspace(0.3, 3, 9))
    step = episode.step(np.r_[sizes, sizes[::-1], np.linspace(1, 1.6, 8)])
    forward = pg.trace(episode.task.instrument(step.observation), rays=1e6)["sample"]
    assert episode.verdict().score == pytest.approx(forward.intensity, rel=0.025)
    assert not step.terminated
    assert "budget" in episode.task.feedback(
        episode.step(np.r_[sizes, sizes, np.full(8, 5)]).observation
    )


class TestTheNineRewardFailures:
    def test_1_a_pattern_that_leakage_narrows_leaves_its_band(self):
        graded, words = climbed("sans_collimation", factors=[50, 0.2, 1])
        assert (graded.level, words) == (2, "the pattern width (std, cm) left its band")

    @pytest.mark.parametrize("agent", ["nelder_mead", "coordinate_descent"])
    def test_2_no_search_leaves_the_bounds(self, agent):
        task = pg.make_task("neutron/sans_match", steps=25)
        policy = pg.make_agent(f"{agent},simulations=25", "neutron", task.env).policy
        run = pg.rollout(
            task.env, pg.make_instances(task, "train", range(8)), policy, keep="action.design"
        )
        tried = run.trajectory[run.active]
        assert tried.min() == np.float32(0.001)
        assert tried.max() <= np.float32(0.02)
        assert (run.rewards.max(1) > run.rewards[:, 0]).all()

    def test_3_a_target_comes_from_rays_that_did_not_pick_the_winner(self, monkeypatch):
        family, measure = FAMILIES["guide_divergence"], calibration._Instance.measure

        def lucky(self, design, noise, fresh=False):
            found = measure(self, design, noise, fresh)
            return (
                found if fresh else found._replace(values=found.values * np.float32([1.05, 1, 1]))
            )

        honest = truth("guide_divergence").problem.targets[0]
        monkeypatch.setattr(calibration._Instance, "measure", lucky)
        cursed = calibration.draw.__wrapped__(family, "heldout", 0, (0.0,) * 3).problem.targets[0]
        assert cursed == pytest.approx(honest, rel=0.02)

    def test_4_a_busier_monitor_is_not_graded_in_place_of_the_named_one(self):
        family, own = FAMILIES["sans_match"], truth("sans_match")
        busy = pg.Component("diagnostic", "PSD_monitor", at=(0, 0, 1), restore_neutron=1)
        more = dataclasses.replace(
            family, components=[family.components[0], busy, *family.components[1:]]
        )
        found = more.measure(
            own.problem.context, own.solution, jax.random.key(0), family.allowed_noise()
        )
        np.testing.assert_allclose(found.values, own.problem.targets, rtol=0.015)

    def test_5_the_bound_is_checked_only_above_the_floor(self):
        assert "500 events" in climbed("guide_divergence", factors=[1e3, 1, 1], events=250)[1]
        assert "phase-space" in climbed("guide_divergence", factors=[1e3, 1, 1])[1]
        assert climbed("guide_divergence", factors=[1.17, 1, 1])[0].level == 4

    def test_6_pinholes_that_shine_past_the_beamstop_fail_before_any_simulation(self):
        for seed in range(3):
            graded, words = climbed("sans_collimation", [0.02, 0.02], [1e4, 1, 1], seed=seed)
            assert graded.reward == 0
            assert "ρ" in words

    def test_7_no_fixed_design_passes_a_fifth(self):
        task = pg.make_task(MATCH)
        plan = blind.plan(task)
        few = [dataclasses.replace(p, candidates=list(p.candidates)[::4]) for p in plan.probes]
        result = gate.admit(
            task, dataclasses.replace(plan, probes=few, refinements=1), 100, "formula"
        )
        assert result.verdict.passed
        assert result.probes["baseline"].mean == 0
        assert result.probes["constant"].upper_bound < 0.2

    @pytest.mark.optimised
    def test_8_the_gate_rejects_a_family_whose_sheet_can_be_copied(self):
        task = pg.make_task("neutron/guide_divergence")
        (copy,) = (p for p in blind.plan(task).probes if p.name == "copy_rule")
        result = gate.admit(task, gate.Plan([copy], blind.CEILING, "formula"), 8, "formula")
        assert not result.verdict.passed
        assert result.probes["copy_rule"].mean > 0.6

    def test_9_a_benders_hidden_design_filters_so_a_transparent_one_fails(self):
        for seed in range(12):
            own = truth("bender", seed)
            assert (
                0.25
                <= cut_share(FAMILIES["bender"].named(own.problem.context, own.solution))
                <= 0.85
            )
            assert (
                pg.Episode("neutron/bender", seed, "heldout").step(np.array([550, 0.02, 4])).reward
                < 1
            )


def test_an_agent_sees_neither_the_solution_nor_a_seed():
    episode, own = pg.Episode(MATCH, 300, "heldout"), truth("guide_match", 300)
    reply = episode.call("submit", w_in=0.03, w_out=0.03, m_coat=2)
    shown = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(reply.observation)])
    assert not np.isin(shown, [*own.solution, own.seed]).any()
    sheet = episode.task.sheet(reply.observation)
    assert "L_guide = 15.26591" in sheet
    assert not any(secret in sheet for secret in ("300", "0.0243", str(own.seed)))


def test_replies_feedback_repeats_and_the_cap():
    episode = pg.Episode(MATCH, 300, "heldout", steps=4)
    design = '{"w_in": 0.05, "w_out": 0.03, "m_coat": 2, "why": "a try"}'
    replies = [
        f'{{"w_in": 9}} ```json\n{design}\n``` {{"done": true}}',
        "no idea",
        design.replace("2,", "true,"),
        design,
    ]
    steps = [episode.step(episode.task.parse(reply)) for reply in replies]
    assert [int(step.observation.grade.level) for step in steps] == [3, 0, 0, 3]
    assert [bool(step.truncated) for step in steps] == [False, False, False, True]
    assert steps[1].status == pg.Status.INVALID_ACTION
    text = episode.task.feedback(steps[3].observation)
    assert "repeats step 1" in text
    assert "target 1.59" in text
    assert f"{steps[3].observation.relative_error[1]:+.2%}" in text
    assert episode.step(truth("guide_match", 300).solution).reward == 0
    assert not episode.verdict().passed


def test_gymnasium_alone_and_in_a_batch():
    alone = gymnasium.make("probegym/Neutron-v0", split="heldout")
    check_env(alone.unwrapped, skip_render_check=True)
    batch = gymnasium.make_vec("probegym/Neutron-v0", 3, split="heldout")
    batch.reset(seed=299)
    designs = np.tile(truth("guide_match", 300).solution, (3, 1))
    shown, rewards, terminated, *_ = batch.step(designs)
    assert shown in batch.observation_space
    assert terminated.tolist() == [False, True, False]
    assert "To pass" in alone.reset(seed=301)[1]["text"]
    assert alone.step(dict(zip(FAMILIES["guide_match"].knobs, designs[0], strict=True)))[
        1
    ] == pytest.approx(rewards[2], rel=1e-5)
    assert alone.step({"w_in": 0.05})[1] == 0


def test_the_reward_has_a_gradient_that_leads_uphill():
    task, instance = pg.make_task(MATCH), pg.make_instance(MATCH, "heldout", 300)
    state = task.env.reset(instance, instance.key)[0]
    reward = jax.jit(jax.value_and_grad(lambda design: task.env.step(state, design)[1].reward))
    design = instance.truth.solution * np.float32([1, 1.2, 1])
    before, slope = reward(design)
    assert slope[1] < 0
    assert reward(design + 0.002 * slope / np.linalg.norm(slope))[0] > before


def test_settings_are_checked():
    for task, settings in zip(
        [MATCH, MATCH, "neutron/guide_divergence"],
        [{"steps": 0}, {"world": "x"}, {"tolerance": 0.1}],
        strict=True,
    ):
        with pytest.raises(pg.InputError):
            pg.make_task(task, **settings)
    with pytest.raises(pg.InputError, match="split 'ood'"):
        pg.make_instance("neutron/bender", "ood")
    assert truth("guide_match", split="ood").problem.context[2] >= 17
