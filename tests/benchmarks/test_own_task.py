import gymnasium
import numpy as np
import pytest

import probegym as pg
from support import ROOT

TASK, AGENT = "thermometer:Thermometry", "thermometer:averaging"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


def test_it_is_run_reported_and_graded_again_but_a_stored_run_imports_nothing(tmp_path):
    found = pg.evaluate(TASK, AGENT, range(8), out=tmp_path / "a", noise_k=6)
    assert 0 < found.mean < 1
    assert "lab/thermometry" in pg.report(tmp_path / "a").read_text()
    with pytest.raises(pg.InputError, match=f"--task {TASK}"):
        pg.rescore(tmp_path / "a", tmp_path / "b")
    (again,) = pg.rescore(tmp_path / "a", tmp_path / "b", tasks=[TASK])
    assert again.scores.tolist() == found.scores.tolist()


def test_tools_and_gymnasium_meet_the_same_instance():
    env = gymnasium.make("probegym/Task-v0", task=TASK, noise_k=0, disable_env_checker=True)
    truth = env.reset(seed=3)[0]["reading_k"]
    assert env.step({"kelvin": np.float32(truth)})[1] == 1
    with pg.open_episode(TASK, 3) as session:
        session.measure(kelvin=float(truth))
        assert session.verdict().passed


def test_the_gate_takes_its_plan():
    with pytest.raises(pg.InputError, match="--plan"):
        pg.audit(TASK)
    (found,) = pg.audit(TASK, plan="thermometer:plan", seeds=200).values()
    assert found.verdict.passed
    assert found.concentration.passes > 25


def test_a_subclass_that_keeps_its_parents_name_shares_none_of_its_instances(toy):
    class Shifted(toy.Guessing):
        def draw(self, split, seed, dark=False):
            return super().draw(split, seed) + 1

    assert pg.make_instance("toy/guess").truth < 1 <= pg.make_instance(Shifted()).truth


@pytest.mark.parametrize(
    ("task", "agent", "message"),
    [
        ("thermometer:Missing", AGENT, "Cannot load the task"),
        ("thermometer:plan", AGENT, "is not a task"),
        ("probegym:Task", AGENT, "Give its class name, version, __init__, draw"),
        (TASK, "raster", "lab has no agents by name"),
    ],
)
def test_refusals(task, agent, message):
    with pytest.raises(pg.InputError, match=message):
        pg.evaluate(task, agent, [0])
