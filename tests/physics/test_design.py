import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import probegym as pg
from probegym.benchmarks.neutron.agreement import CASES, beside_mcstas
from probegym.physics.neutron import mcstas as engine
from probegym.physics.neutron.optimisers import ascend, ascend_stepwise
from support import ROOT, beam, part

PINHOLES = beam(
    part("first", "Slit", 1, radius="a"),
    part("second", "Slit", 2, radius="b"),
    part("m", "PSD_monitor", 3, nx=200, ny=200),
    source={"xwidth": 0.2, "yheight": 0.2},
    a=0.004,
    b=0.002,
)
BOUNDS = {"a": (0.001, 0.02), "b": (0.001, 0.02)}


@pytest.mark.parametrize("way", ["jax", pytest.param("mcstas", marks=pytest.mark.outside)])
def test_two_pinholes_reach_the_known_optimum(way, request, tmp_path):
    """The intensity goes as a²b², and the variance at the monitor is (a² + 4b²)/4."""
    if way == "mcstas":
        request.getfixturevalue("mcstas")
    (tmp_path / "in.instr").write_text("/* mine */\n" + PINHOLES.text())
    options = {
        "maximize": "m.intensity",
        "constraints": ["m.std_x <= 0.7"],
        "engine": way,
        "steps": 80,
    }
    found = pg.design(tmp_path / "in.instr", BOUNDS, out=tmp_path / "out.instr", **options)
    a, b = found.values.values()
    assert found.feasible
    assert (a * b / 0.007**2) ** 2 == pytest.approx(1, abs=0.02 if way == "jax" else 0.25)
    assert pg.read_instrument(tmp_path / "out.instr").values() == found.values
    assert (tmp_path / "out.instr").read_text().startswith("/* mine */")


def test_the_ascent_is_the_same_compiled_whole_or_stepped_from_the_host():
    @jax.jit
    def linearised(place, key):
        """Towards (0.9, 0.9), with noise, under x + y ≤ 1."""
        slope = 0.9 - place + 0.05 * jax.random.normal(key, (2,))
        return jnp.stack([0, 1 - place.sum()]), jnp.stack([slope, -jnp.ones(2)])

    given = linearised, np.array([0.1, 0.3], np.float32), jax.random.key(0), 60, 0.05
    whole = jax.jit(lambda: ascend(*given))()
    assert ascend_stepwise(*given) == pytest.approx(np.asarray(whole), abs=1e-5)
    assert np.asarray(whole) == pytest.approx([0.5, 0.5], abs=0.1)


def test_the_search_stays_in_bounds_and_writes_nothing_infeasible(tmp_path):
    options = {
        "minimize": "m.std_y",
        "constraints": ["m.intensity >= 1e9"],
        "steps": 10,
        "rays": 4096,
    }
    found = pg.design(PINHOLES, BOUNDS, out=tmp_path / "out.instr", **options)
    assert not found.feasible
    assert all(0.001 <= value <= 0.02 for value in found.values.values())
    assert not (tmp_path / "out.instr").exists()


@pytest.mark.parametrize(
    ("vary", "objective", "message"),
    [
        ({"c": (0, 1)}, "m.intensity", "parameter 'c'"),
        ({"a": (1, 0)}, "m.intensity", "lower bound"),
        (BOUNDS, "m.std", "m.std_"),
        (BOUNDS, "brightness", "brightness"),
    ],
)
def test_a_bad_design_request_is_refused(vary, objective, message):
    with pytest.raises(pg.InputError, match=message):
        pg.design(PINHOLES, vary, maximize=objective, rays=100)


@pytest.mark.outside
@pytest.mark.parametrize("case", CASES)
def test_a_component_agrees_with_mcstas(mcstas, case):
    found = beside_mcstas(case, 1e6)
    assert max(z for own in found.values() for z in own.values()) < 4, found


@pytest.mark.outside
def test_mcstas_runs_c_compiles_once_and_reports_failure(mcstas, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    path, text = tmp_path / "a b.instr", (ROOT / "examples/guide.instr").read_text()
    path.write_text(text.replace("RELATIVE source", "RELATIVE source EXTEND\n%{\np *= 2;\n%}"))
    built = engine.compiled(path).stat().st_mtime_ns
    theirs = pg.trace(path, {"length": 7}, rays=2e5, engine="mcstas")["spot"]
    ours = pg.trace(ROOT / "examples/guide.instr", {"length": 7}, rays=2e5)["spot"]
    assert theirs.intensity == pytest.approx(2 * ours.intensity, abs=4 * theirs.error)
    assert engine.compiled(path).stat().st_mtime_ns == built
    path.write_text(text.replace("= Guide(", "= Gide("))
    with pytest.raises(pg.InputError, match="Gide"):
        pg.trace(path, engine="mcstas")


@pytest.mark.outside
@pytest.mark.parametrize("values", [{"coating": 2}, {"coating": [1, 2, 3]}], ids=["run", "scan"])
def test_mcplot_opens_the_folder(mcstas, tmp_path, monkeypatch, values):
    run = pg.scan if np.ndim(values["coating"]) else pg.trace
    pg.write_folder(run(ROOT / "examples/guide.instr", values, rays=1e4), tmp_path / "run")
    # McStas's own Python has no matplotlib.
    script = mcstas / "share/mcstas/tools/Python/mcplot/matplotlib/mcplot.py"
    monkeypatch.setenv("MPLBACKEND", "agg")
    engine._call([sys.executable, script, "--output", "seen.png", "run"], tmp_path, "mcplot")
    assert (tmp_path / "seen.png").stat().st_size > 20_000
