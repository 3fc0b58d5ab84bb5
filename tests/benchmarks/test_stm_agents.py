"""The STM agents through the runner, the gate and the report; and the batched tasks."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from typer.testing import CliRunner

import probegym as pg
from probegym.benchmarks.gate import admit
from probegym.benchmarks.stm import blind
from probegym.cli import app
from probegym.physics.stm.scenario import SCENARIOS


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_blind_agent_passes(name):
    assert pg.evaluate(f"stm/{name}", "blind", [0]).scores.tolist() == [1]


def test_the_reference_is_precise_and_its_record_verifies(tmp_path):
    words = ["stm", "play", "p5", "--agent", "reference", "--out", str(tmp_path), "--json"]
    verdict = json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)
    assert verdict["passed"]
    assert all(abs(own["value"] / own["reference"] - 1) < 0.01 for own in verdict["checks"][:3])
    found = pg.verify_stm(tmp_path)
    assert (found.verified, found.exact, found.passed) == (True, True, True)


def test_a_run_is_stored_rescored_and_replayed_in_its_report(tmp_path):
    (first,) = pg.run({"tasks": "stm/p4", "agents": "reference", "seeds": "0:2"}, tmp_path / "a")
    (again,) = pg.rescore(tmp_path / "a", tmp_path / "b")
    assert first.mean == 1
    np.testing.assert_equal(first.summary, again.summary)
    assert "data:image/gif" in pg.report(tmp_path / "b").read_text()


def test_a_users_script_holds_only_the_tools_and_its_crash_is_no_score():
    def peek(stm):
        stm.state()

    found = pg.evaluate("stm/P1", pg.Agent(pg.Script(peek)), [0])
    assert "Unknown tool 'state'" in found.errors[0]
    assert found.mean is None


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: pg.Episode("stm/P1"),
        lambda: gymnasium.make("probegym/Stm-v0", task="P1"),
        lambda: pg.Experiment("tip_conditioning"),
        lambda: pg.evaluate("stm/P1", "trained", [0]),
        lambda: pg.evaluate("stm/P1", "blind+columns", [0]),
        lambda: pg.evaluate("stm/P1", pg.Agent(print), [0]),
        lambda: pg.evaluate("stm/tip_conditioning", "blind", [0]),
        lambda: pg.audit("stm/tip_conditioning"),
    ],
)
def test_a_task_and_an_interface_that_do_not_fit_are_refused(attempt):
    with pytest.raises(pg.InputError):
        attempt()


def test_the_gate_admits_the_force_and_would_reject_a_loose_tolerance(monkeypatch):
    monkeypatch.setattr(blind, "TRAINING", 100)
    task, idle = pg.make_task("stm/P5"), pg.Agent(pg.Script(lambda stm: None))
    assert admit(task, blind.plan(task), 300, idle).verdict.passed
    for name, claim in blind.claims("P5").items():
        monkeypatch.setitem(blind.claims("P5"), name, claim.model_copy(update={"tolerance": 0.5}))
    assert not admit(task, blind.plan(task), 60, idle).verdict.passed


@pytest.mark.parametrize(
    ("name", "least"), [("tip_conditioning", 0.85), ("atom_manipulation", 0.95)]
)
class TestTheBatchedTasks:
    def test_the_trained_policy_passes(self, name, least):
        assert pg.evaluate(f"stm/{name}", "trained", range(64)).mean >= least

    @pytest.mark.filterwarnings("ignore:.*normalized space")
    def test_gymnasium_steps_it_alone_as_in_a_batch(self, name, least):
        env = gymnasium.make("probegym/Stm-v0", task=name).unwrapped
        check_env(env, skip_render_check=True)
        many = gymnasium.make_vec("probegym/Stm-v0", 2, task=name)
        many.action_space.seed(0)
        actions = many.action_space.sample()
        many.reset(seed=6)
        env.reset(seed=7)
        alone = env.step({key: own[1] for key, own in actions.items()})[0]
        np.testing.assert_allclose(many.step(actions)[0]["forward"][1], alone["forward"], atol=1e-5)
        env.reset(seed=7)
        wrong = {key: own[1] - 99 for key, own in actions.items()}
        assert env.step(wrong)[1:] == (0, False, False, {"status": pg.Status.INVALID_ACTION})
        with pytest.raises(pg.InputError, match="dict of"):
            env.step({})


def test_tools_drive_a_batched_task():
    tip = pg.Episode("stm/tip_conditioning")
    assert tip.call("accept").finished
    assert not tip.verdict().passed
    atom = pg.Episode("stm/atom_manipulation")
    (x, y), (u, v) = atom.observation["atom_nm"].tolist(), atom.observation["goal_nm"].tolist()
    way = {"start_x_nm": x, "start_y_nm": y, "end_x_nm": u, "end_y_nm": v}
    assert atom.call("drag", resistance_kohm=2000, **way).observation["hops"] == 0
    assert atom.call("drag", resistance_kohm=13, **way).finished
    assert not atom.verdict().passed


@pytest.mark.long
def test_training_writes_a_policy_for_its_own_task(tmp_path):
    record = pg.train_stm("atom_manipulation", tmp_path, updates=12)
    assert 0.2 < record["log"][0]["score"] < 0.95
    assert pg.evaluate("stm/atom_manipulation", str(tmp_path), range(32)).mean > 0.5
    with pytest.raises(pg.InputError, match="trained on stm/atom_manipulation"):
        pg.evaluate("stm/tip_conditioning", str(tmp_path), [0])
