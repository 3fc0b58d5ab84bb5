"""The native engine against stored runs of McStas, closed forms and its own error bars."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import probegym as pg
from probegym.benchmarks.neutron.agreement import deviations
from probegym.benchmarks.neutron.references import INSTRUMENTS, paired
from probegym.physics.neutron import histograms
from probegym.physics.neutron.transport import Transport
from support import ROOT, beam, part

pytestmark = pytest.mark.optimised

CASES = json.loads((ROOT / "tests/data/mcstas/reference.json").read_text())
SLOPES = json.loads((ROOT / "tests/data/mcstas/slopes.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['instrument']}-{case['seed']}")
def test_a_reference_case_agrees(case):
    ours = pg.trace(INSTRUMENTS[case["instrument"]], case["parameters"], rays=1e6).record()[
        "monitors"
    ]
    for name, theirs in case["monitors"].items():
        assert max(deviations(ours[name], theirs).values()) < (
            5 if "sans" in case["instrument"] else 4
        )
        assert ours[name]["units"] == theirs["units"]
        assert 10 * ours[name]["events"] == pytest.approx(
            theirs["events"], rel=0.01, abs=4 * theirs["events"] ** 0.5
        )


@pytest.mark.parametrize("name", INSTRUMENTS)
def test_gradients_agree_with_differences_of_mcstas(name):
    pairs = paired(name, SLOPES[name], 1e6)
    resolved = [pair for pair in pairs if pair.resolved]
    assert len(resolved) >= 19
    assert [p.label for p in resolved if p.gap > 0.05 and p.sigmas > 3] == []
    assert np.mean([p.sigmas < 3 for p in pairs if not p.resolved]) > 0.85


@pytest.mark.parametrize("name", INSTRUMENTS)
def test_error_bars_match_the_scatter_over_seeds(name):
    instrument = pg.read_instrument(INSTRUMENTS[name])
    runs = [pg.trace(instrument, rays=20_011, seed=seed)["spectrum"] for seed in range(60)]
    for value, error in (("intensity", "error"), ("mean", "mean_error"), ("std", "std_error")):
        values, errors = (np.ravel([getattr(run, key) for run in runs]) for key in (value, error))
        assert values.std(ddof=1) / np.sqrt(np.mean(errors**2)) == pytest.approx(1, abs=0.3)


def test_split_copies_do_not_pass_for_independent_rays():
    def instrument(split):
        return beam(
            part("hole", "Slit", 2.5, radius=0.015, split=split),
            part("m", "L_monitor", 3, Lmin=0, Lmax=9),
        )

    runs = [pg.trace(instrument(25), rays=4000, seed=seed) for seed in range(40)]
    scatter = np.std([run["m"].intensity for run in runs], ddof=1)
    assert scatter / np.mean([run["m"].error for run in runs]) == pytest.approx(1, abs=0.35)
    bins = np.array([run.monitors["m"].histogram[:2] for run in runs])[:, :, 10]
    assert bins[:, 0].std() / bins[:, 1].mean() == pytest.approx(1, abs=0.35)
    whole = pg.trace(instrument(None), rays=4e5)["m"]
    assert runs[0]["m"].intensity == pytest.approx(whole.intensity, abs=4 * scatter)
    assert runs[0]["m"].events == pytest.approx(whole.events / 4, rel=0.05)


def test_aiming_changes_no_expected_value(monkeypatch):
    instrument = beam(
        pg.Component("hole", "Slit", at=(0.004, 0, 1.5), radius=0.02),
        part("gap", "Slit", 1.8, xmin=-0.01, xmax=0.02, yheight=0.03),
        pg.Component(
            "guide", "Guide", at=(0, 0.003, 2), w1=0.04, h1=0.03, w2=0.01, h2=0.05, l=3, m=1
        ),
        part("m", "Divergence_monitor", 5.2),
        source={"lambda0": 2},
    )
    aimed = pg.trace(instrument, rays=1e6).record()["monitors"]["m"]
    monkeypatch.setattr(Transport, "_direct", lambda self: [])
    jax.clear_caches()
    plain = pg.trace(instrument, rays=4e6).record()["monitors"]["m"]
    assert max(deviations(aimed, plain).values()) < 4
    assert 4 * aimed["events"] == pytest.approx(plain["events"], rel=0.01)
    assert aimed["error"] < plain["error"]


def test_a_long_sum_in_one_bin_stays_exact(monkeypatch):
    monkeypatch.setattr(histograms, "REPLICATES", 2)
    source = part(
        "s", "Source_div", 0, xwidth=0.01, yheight=0.01, focus_aw=1, focus_ah=1, lambda0=4, flux=3
    )
    own = pg.trace(pg.Instrument("a", [source, part("m", "Monitor", 1)]), rays=4e7 + 1).monitors[
        "m"
    ]
    assert own.events == 40_000_001
    assert own.reading.intensity == pytest.approx(
        3 * np.radians(1) * 2 * np.sin(np.radians(0.5)), rel=3e-7
    )


def test_a_beam_falls_as_galileo_says():
    source = {
        "xwidth": 0.004,
        "yheight": 0.004,
        "focus_xw": 0.004,
        "focus_yh": 0.004,
        "lambda0": 20,
        "dlambda": 0,
    }
    own = pg.trace(beam(part("m", "PSD_monitor", 10), source=source), rays=1e5, gravity=True)["m"]
    assert own.mean[1] == pytest.approx(-100 * 9.81 / 2 * (10 * 20 / 3956.034) ** 2, rel=2e-3)


def test_an_empty_monitor_says_where_the_beam_ended():
    instrument = beam(
        part("early", "L_monitor", 1, Lmin=10, Lmax=12),
        pg.Component("wall", "Slit", at=(0.5, 0, 2), radius=0.01),
        part("late", "PSD_monitor", 3),
    )
    early, late = pg.trace(instrument, rays=1e4).record()["monitors"].values()
    assert (late["events"], late["intensity"], late["std"]) == (0, 0, [0, 0])
    assert "wall (Slit)" in late["stopped"]
    assert "outside its window or its range" in early["stopped"]


def test_a_series_of_guides_equals_one_long_one():
    def spot(*guides):
        return pg.trace(beam(*guides, part("m", "PSD_monitor", 14.2)), rays=5e5).record()[
            "monitors"
        ]["m"]

    def piece(k):
        sizes = {"w1": 0.04 - k / 200, "w2": 0.035 - k / 200, "h1": 0.04, "l": 3}
        return part(f"g{k}", "Guide", 2 + 3 * k, **sizes)

    whole = spot(part("g", "Guide", 2, w1=0.04, w2=0.02, h1=0.04, l=12))
    assert max(deviations(spot(*map(piece, range(4))), whole).values()) < 4


def test_the_beamline_batches_differentiates_and_flags_bad_values():
    beamline, key = pg.Beamline(INSTRUMENTS["tapered_guide"], monitors=["spot"]), jax.random.key(0)

    def width(exit_w):
        return beamline({"exit_w": exit_w}, key, 2**18)["spot"].std[0]

    widths = jax.jit(jax.vmap(width))(jnp.array([0.03, 0.05, -0.01]))
    assert float(widths[0]) == pytest.approx(CASES[0]["monitors"]["spot"]["std"][0], rel=3e-3)
    assert widths[1] > widths[0]
    assert np.isnan(widths[2])
    value, slope = jax.jit(jax.value_and_grad(width))(0.03)
    assert float(value) == pytest.approx(float(widths[0]), rel=1e-5)
    assert float(slope) == pytest.approx(SLOPES["tapered_guide"]["exit_w"]["spot"][0][1], rel=0.08)


def test_a_step_shrinks_to_the_scale_of_the_response():
    """The beam's edge lies 0.1% of the position away, where a step of 5% would see no slope."""
    hole = pg.Component("hole", "Slit", at=("place - 1", 0, 2), xwidth=0.01, yheight=1)
    instrument = beam(hole, part("m", "Monitor", 2.01, xwidth=1, yheight=1), place=1.02)
    result = pg.trace(instrument, rays=2e5, grad="place")
    assert result.monitors["m"].slopes["place"].values[0] == pytest.approx(
        -result["m"].intensity / 0.005, rel=0.01
    )
    with pytest.raises(pg.InputError, match="no gradient in channels"):
        pg.trace(INSTRUMENTS["bender"], grad="channels")


def test_a_dim_narrow_peak_still_gets_its_gradient():
    """Few rays meet the crystal, and 5% of its angle is nine times the peak's width."""
    crystal = part(
        "c", "Monochromator_flat", 2, zwidth=0.001, yheight=0.001, DM=3.355, rotated=(0, "a", 0)
    )
    screen = part("m", "Monitor_nD", 2, radius=1, yheight=1, options="banana theta limits=[60 90]")
    source = {"lambda0": 4.05, "dlambda": 1e-4, "xwidth": 1e-4, "yheight": 1e-4}
    result = pg.trace(beam(crystal, screen, source=source, a=37.13 + 0.2123), rays=2e7, grad="a")
    slope = result.monitors["m"].slopes["a"].values[0]
    assert slope == pytest.approx(-result["m"].intensity / 0.2123, rel=0.2)


def test_the_blocks_of_a_card_trace_the_same_rays(monkeypatch):
    instrument = beam(
        part("g", "Guide", 2, w1=0.04, h1=0.04, w2="w", l=5), part("m", "PSD_monitor", 7.5), w=0.02
    )

    def both():
        beamline = pg.Beamline(instrument, steps={"w": 0.001})
        pure = jax.value_and_grad(lambda w: beamline({"w": w}, jax.random.key(0))["m"].intensity)
        return pg.trace(instrument, rays=2e5)["m"].intensity, *jax.jit(jax.vmap(pure))(
            jnp.array([0.02])
        )

    on_cpu, executor = both(), pg.Executor()
    executor.on_cpu = False
    monkeypatch.setattr(histograms, "Executor", lambda: executor)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    jax.clear_caches()
    np.testing.assert_allclose(np.hstack(both()), np.hstack(on_cpu), rtol=1e-4)
