import numpy as np
import pytest
from scipy import optimize

import probegym as pg
from probegym.analysts import checkpoints
from probegym.benchmarks.neutron import race
from probegym.benchmarks.neutron.searches import NelderMead
from probegym.physics.neutron.families import FAMILIES

pytestmark = pytest.mark.optimised

MATCH = "neutron/guide_match"


@pytest.mark.parametrize(
    ("agent", "published"),
    [("coordinate_descent", 0.133), ("formula", 0.277), ("formula_then_search", 0.81)],
)
def test_a_baseline_lands_on_the_papers_figure(agent, published):
    low, high = pg.evaluate(MATCH, agent, range(300, 600)).ci95
    assert low < published < high


def test_the_stronger_rule_beats_the_published_one():
    weak, strong = (
        pg.evaluate("neutron/tof_chopper", a, range(40)).mean for a in ("formula", "strong_formula")
    )
    assert strong > weak + 0.4
    with pytest.raises(pg.InputError, match="sans_match, tof_chopper only"):
        pg.evaluate(MATCH, "strong_formula", [0])


def test_nelder_mead_takes_scipys_steps():
    def height(place):
        return -np.abs((place - 0.45) * [1, 3, 7]).sum() - 0.2 * np.sin(40 * place).sum()

    search, place = NelderMead(FAMILIES["guide_match"], np.array(1)), np.float32([0.3, 0.6, 0.4])
    memory, theirs = search.begin(place), []
    options = {"initial_simplex": memory[0], "maxfev": 50}
    optimize.minimize(
        lambda p: theirs.append(p.copy()) or -height(p),
        place,
        method="Nelder-Mead",
        options=options,
    )
    for step in range(46):
        # The corners of a shrunken simplex may come in another order.
        assert np.abs(theirs[max(step - 2, 0) : step + 3] - np.array(place)).max(1).min() < 1e-5
        memory, place = search.advance(memory, place, np.float32(height(np.asarray(place))), None)


@pytest.mark.long
def test_the_gradient_agent_passes_at_once_and_its_run_can_be_regraded(tmp_path):
    result = pg.evaluate("neutron/tof_chopper", "gradient", range(24), out=tmp_path / "run")
    assert result.mean == 1
    assert (result.summary["steps"] == 1).mean() > 0.9
    assert (result.summary["simulations"] > 32).all()
    (again,) = pg.rescore(tmp_path / "run", tmp_path / "again", regrade=1)
    np.testing.assert_array_equal(again.summary["design"], result.summary["design"])
    assert again.mean > 0.9
    assert "gradient" in pg.report(tmp_path / "run").read_text()


@pytest.mark.long
def test_the_gradient_outruns_a_search_with_five_times_its_simulations():
    assert race.finish("gradient", 40, 0, rate=0.06) > race.finish("CMA-ES", 400, 0) + 0.1


def test_the_shipped_policy_gains_from_the_ladder():
    assert pg.evaluate(MATCH, "grpo", range(100)).mean > 0.6


@pytest.mark.long
def test_training_resumes_and_writes_an_agent(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_SAVE_EVERY", 3)
    options = {"updates": 6, "instances": 8}

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pg.train_designer("guide_match", tmp_path / "broken", progress=interrupt, **options)
    resumed, whole = (
        pg.train_designer("guide_match", tmp_path / name, **options) for name in ("broken", "whole")
    )
    assert resumed["log"] == whole["log"]
    assert whole["log"][0]["groups_with_spread"] > 0.5
    assert pg.evaluate(MATCH, str(tmp_path / "whole"), range(2)).summary["steps"].max() > 1
    with pytest.raises(pg.InputError, match="trained on neutron/guide_match"):
        pg.evaluate("neutron/bender", str(tmp_path / "whole"), [0])
