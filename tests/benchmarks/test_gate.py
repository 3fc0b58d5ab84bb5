import json

import numpy as np
import pytest

import probegym as pg
from probegym.benchmarks import gate
from probegym.benchmarks.statistics import upper_bound
from probegym.benchmarks.stem import blind
from probegym.benchmarks.stem.navigators import Tour


@pytest.mark.parametrize(("passes", "count"), [(1, 25), (21, 150), (48, 300)])
def test_the_bound_certifies_the_published_sample_sizes(passes, count):
    assert upper_bound(np.arange(count) < passes) < 0.2 < upper_bound(np.arange(count) <= passes)


def test_the_bound_on_a_mean_holds_95_times_in_100():
    samples = np.random.default_rng(0).beta(1, 9, (200, 100))
    assert 0.9 < np.mean([upper_bound(sample) > 0.1 for sample in samples]) < 0.99
    assert upper_bound(np.full(100, 1e-4)) > 0.029


@pytest.mark.long
def test_strict_is_admitted_and_the_papers_exploits_are_found():
    name, cheap = "stem/defect_census", {"agent": "random+columns", "tiles": 20}
    result = pg.audit(name, seeds=70, **cheap)[name]
    record = json.loads(json.dumps(result.record()))
    assert (record["admitted"], record["protocol"]) == (True, "strict")
    assert 0 < record["best_blind"] < 0.05
    assert result.concentration.distinct == result.concentration.passes > 20

    result = pg.audit(name, seeds=8, protocol="paper", **cheap)[name]
    assert "(paper protocol): REJECTED" in result.text()
    assert result.probes["stop_at_once"].mean == pytest.approx(1)
    assert result.probes["flooding"].mean > 0.4


@pytest.mark.parametrize(("world", "seeds", "least"), [("sige", 6, 0.5), ("batio3", 40, 0.15)])
def test_the_overview_probe_would_catch_a_survey_that_shows_the_answer(world, seeds, least):
    def score(**settings):
        task = pg.make_task("stem/phase_mapping", world=world, **settings)
        plan = blind.plan(task)
        (probe,) = (probe for probe in plan.probes if probe.name == "overview_rule")
        return pg.evaluate(
            task, probe.agent(probe.candidates[1 if world == "sige" else -1]), range(seeds)
        ).mean

    assert score(overview_dose=1e-3) > least
    assert score() == pytest.approx(0, abs=1e-6)


def test_a_probe_is_chosen_on_training_seeds_refined_and_its_repeats_are_counted():
    task = pg.make_task("stem/phase_mapping", world="srtio3", protocol="paper", tiles=4)

    def sweep(tiles):
        return pg.Agent(blind.Sweep(Tour(task.env), np.int32(tiles)))

    probe = gate.Probe("sweep", sweep, (4, 3), lambda tiles, _: (tiles - 1, tiles + 1))
    result = gate.admit(task, gate.Plan([probe], 0.2, ""), 5, sweep(1))
    assert result.probes["sweep"].candidate == "2"
    assert not result.verdict.passed
    assert (result.concentration.passes, result.concentration.distinct) == (5, 1)
