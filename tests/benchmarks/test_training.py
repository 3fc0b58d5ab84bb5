import runpy

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import probegym as pg
from probegym.benchmarks.statistics import wilcoxon
from probegym.benchmarks.stem import navigation, reinforcement, scan_training
from probegym.benchmarks.stem.scan_policy import ScanPolicy, new_parameters
from probegym.envs.stem import flat
from probegym.oracle.stem.smooth import SUSPECT
from support import ROOT

CENSUS = "stem/defect_census"


@pytest.mark.long
def test_the_shipped_policy_beats_a_tuned_fixed_path():
    grid = {"tasks": CENSUS, "agents": ["learned", "space_filling,dwell=0.27"], "seeds": "900:912"}
    learned, fixed = pg.run(grid | {"settings": {"difficulty": "medium"}})
    assert learned.mean > 1.5 * fixed.mean
    assert wilcoxon(learned.scores, fixed.scores) < 0.001


def test_tuning_climbs_to_the_best_pace_on_training_seeds(monkeypatch):
    def scored(cells):
        (cell,) = cells
        dwell, zoom = (float(part.partition("=")[2]) for part in cell.agent.split(",")[1:])
        assert cell.split == "train"
        return [
            type(
                "Result", (), {"errors": {}, "mean": 9 - abs(dwell * zoom - 1.05) - abs(zoom - 1.5)}
            )
        ]

    monkeypatch.setattr(navigation, "run_cells", scored)
    assert navigation.tuned(None, "random", [0], start=0.35)[1] > 1
    assert navigation.tuned(None, "random", [0], start=0.7) == (0.7, 1.5)


SMALL = {"world": "srtio3", "difficulty": "medium", "tiles": 12, "budget": 4}


@pytest.mark.long
def test_the_stand_in_follows_the_real_score_and_its_gradient_the_finite_difference():
    """Raising the dwell by a factor finds fainter defects, but spends the budget sooner."""
    task = pg.make_task(CENSUS, **SMALL | {"budget": 15})
    analyst = pg.TrainedAnalyst(task.env.field, threshold=SUSPECT, differentiable=True)

    def parameters(log_dwell):
        made = new_parameters(jax.random.key(0))
        made["pace"][-1] = made["pace"][-1][0], jnp.float32([log_dwell, -1])
        return made

    def played(log_dwell, differentiated=False):
        episodes = (pg.make_instances(task, seeds=[seed]) for seed in range(8))
        chunks = ((differentiated, task.env, analyst, instances) for instances in episodes)
        return list(pg.Executor().map(scan_training._play, chunks, parameters(log_dwell)))

    def mean(log_dwell):
        return np.mean([score for (score, _), _ in played(log_dwell)])

    slopes = []
    for log_dwell in np.log([0.125, 0.6]):
        slope = np.mean([gradient["pace"][-1][1][0] for _, gradient in played(log_dwell, True)])
        assert slope == pytest.approx(
            (mean(log_dwell + 0.2) - mean(log_dwell - 0.2)) / 0.4, rel=0.4
        )
        slopes.append(slope)
    assert slopes[0] > 0 > slopes[1]
    real = pg.evaluate(
        task,
        pg.Agent(ScanPolicy(task.env, parameters(np.log(0.6))), pg.TrainedAnalyst(task.env.field)),
        range(8),
        split="train",
    )
    assert mean(np.log(0.6)) == pytest.approx(real.mean, rel=0.03)


@pytest.mark.long
def test_training_lowers_the_zoom_and_resumes_to_the_same_weights(tmp_path):
    options = {"worlds": [SMALL], "steps": 4, "episodes": 2, "rehearsals": 1, "round_steps": 2}

    def interrupt(done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pg.train_agent("learned", tmp_path / "broken", progress=interrupt, **options)
    records = [
        pg.train_agent("learned", tmp_path / name, **options) for name in ("broken", "whole")
    ]
    assert records[0] == records[1]
    env = pg.make_task(CENSUS).env
    broken, whole = (
        pg.make_agent(str(tmp_path / name), "stem", env).policy.parameters
        for name in ("broken", "whole")
    )
    assert jax.tree.all(jax.tree.map(np.array_equal, broken, whole))
    assert whole["pace"][-1][1][1] < -0.01
    with pytest.raises(pg.InputError, match="other settings"):
        pg.train_agent("learned", tmp_path / "whole", **options | {"steps": 5})
    with pytest.raises(pg.InputError, match="not a probegym/stem-analyst"):
        pg.make_agent(f"raster+{tmp_path / 'whole'}", "stem", env)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("continuous", [False, True])
def test_the_flat_spaces_are_the_papers(continuous):
    env = pg.FlatSpaces(gymnasium.make("probegym/Stem-v0", protocol="paper"), continuous, True)
    check_env(env, skip_render_check=True)
    assert env.reset(seed=0)[0].shape == (516,)
    there = [(5.5 / 8, 2.5 / 8)] if continuous else [3 * (8 * 2 + 5), 1]
    steps = [env.step(action) for action in there * 2]
    assert np.allclose(steps[-1][0][-4:], [5.5 / 8, 2.5 / 8, 48 / 50, 4 / 200])
    assert sum(step[1] for step in steps) == pytest.approx(0.01 - 4e-4)
    assert steps[-1][0][:256].std() > 0.01
    assert continuous or env.step(3 * 7 + 2)[2]


def test_a_network_acts_in_a_rollout_as_through_gymnasium():
    task = pg.make_task(CENSUS, protocol="paper", tiles=6, budget=30)
    policy = pg.NetworkPolicy.new(task.env, jax.random.key(1))
    weights, _ = policy.layers[-1]
    policy.layers[-1] = weights, -9.0 * (jnp.arange(flat.CHOICES) % 3 == 2)
    result = pg.rollout(
        task.env,
        pg.make_instances(task, seeds=[4]),
        policy,
        horizon=12,
        keep=lambda step: (step.memory, policy.features(step.observation)),
    )
    env = pg.FlatSpaces(gymnasium.make("probegym/Stem-v0", protocol="paper", tiles=6, budget=30))
    env.reset(seed=4)
    choices, features = (part[0] for part in result.trajectory)
    assert {0, 1} == set((choices % 3).tolist())
    assert np.allclose([env.step(choice)[0] for choice in choices], features, atol=1e-3)


@pytest.mark.long
def test_the_jitted_ppo_example_learns_and_eval_loads_it(tmp_path):
    scores = runpy.run_path(str(ROOT / "examples/ppo.py"))["main"](tmp_path / "ppo", updates=12)
    result = pg.evaluate(CENSUS, f"{tmp_path / 'ppo'}+columns", range(24), tiles=8, budget=10)
    assert result.mean > 2 * scores[0]


@pytest.mark.long
def test_the_instrument_example_lowers_the_dose():
    history = runpy.run_path(str(ROOT / "examples/tune_instrument.py"))["history"]
    assert history[-1][0] < history[0][0] / 2


@pytest.mark.outside
@pytest.mark.parametrize("algorithm", reinforcement.ALGORITHMS)
def test_stable_baselines_trains_and_its_policy_acts_alike_in_jax(
    algorithm, tmp_path, monkeypatch, missing
):
    try:
        import stable_baselines3  # noqa: F401
    except ImportError:
        missing("Stable-Baselines3 is not installed: pip install '.[rl]'")
    models, convert = [], reinforcement.from_model
    monkeypatch.setattr(
        reinforcement,
        "from_model",
        lambda model, field: models.append(model) or convert(model, field),
    )
    record = pg.train_agent(algorithm, tmp_path, worlds=[{"tiles": 6}], steps=200)
    assert record["step"] >= 200
    env = pg.make_task(CENSUS).env
    policy = pg.make_agent(f"{tmp_path},greedy=true", "stem", env).policy
    inputs = np.random.default_rng(0).normal(size=(20, flat.FEATURES)).astype("f4")
    theirs = models[0].predict(inputs, deterministic=True)[0]
    assert len(np.unique(theirs)) > 3
    assert np.allclose([policy.choose(row, jax.random.key(0)) for row in inputs], theirs, atol=1e-5)
