"""The STM analysts on the microscope's files, held to the hidden truth."""

import dataclasses
import json

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import probegym as pg
from probegym.cli import app
from probegym.kernels.stm import tip as tips
from probegym.oracle.stm import truth
from support import calm_stm, look_at, place_of, shared


def only(data, name, **more):
    (found,) = pg.analyse_stm(data, name, **more)
    return found


def test_drift_and_atoms_from_files_that_the_command_reads(tmp_path):
    stm = calm_stm("P4", 1)
    stm.state.scanner.drift_nm_s = np.array([0.004, -0.003, 0])
    stm.state.scanner.position_nm = centre = place_of(stm, 0)
    first = look_at(stm, centre, 24, 96, 0.3)
    wanted = [place_of(stm, atom) for atom in range(3)]
    stm.wait(seconds=200)
    second = look_at(stm, centre + np.array([1, 1]), 24, 128, 0.3, angle_deg=20, direction="up")
    for name, frame in (("b.sxm", first), ("a.SXM", second)):
        pg.write_measurement(frame, tmp_path / name)
    arguments = ["stm", "analyse", str(tmp_path), "--only", "drift,Atoms"]
    drift, atoms, _ = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)["findings"]
    np.testing.assert_allclose(drift["velocity_nm_per_min"], [-0.24, 0.18], atol=0.012)
    for place in wanted:
        assert np.hypot(*(np.array(atoms["positions_nm"]) - place).T).min() < 0.3
    assert "velocity_nm_per_min [-0.2" in CliRunner().invoke(app, arguments).stdout


@pytest.mark.parametrize("state", range(5))
def test_the_classifier_names_the_tip_of_the_full_microscope(state):
    stm = calm_stm("P4", 1)
    stm.state.tip = jax.device_get(tips.spoiled(tips.sharp_tip(), state, 0.5, 1.0))
    stm.move_tip(x_nm=place_of(stm, 0)[0] + 3, y_nm=place_of(stm, 0)[1])
    stm.sts(v_start=-0.6, v_end=0.6, points=64, integration_ms=20)
    frame = look_at(stm, place_of(stm, 0), 40, 160, 0.15)
    assert only([frame, stm.microscope.spectra[0].data], "tip")["state"] == tips.STATES[state]


def test_a_herringbone_gives_both_periods_and_its_direction_and_copper_none():
    stm = calm_stm("P1", 2)
    frame, values = look_at(stm, (0, 0), 100, 200, angle_deg=35), stm.state.world.values
    found = only(frame, "herringbone")["domains"][0]
    assert found["period_nm"] == pytest.approx(truth.stripe_period_nm(stm.state.world), abs=0.03)
    assert found["chevron_nm"] == pytest.approx(values["chevron_nm"], abs=0.5)
    wanted = truth.stripe_direction_deg(stm.state.area, np.array(found["point_nm"]))
    assert found["direction_deg"] == pytest.approx(wanted, abs=1.5)
    bare = look_at(calm_stm("P2"), (0, 0), 60, 128)
    assert all("skipped" in own for own in pg.analyse_stm(bare, ["herringbone", "ring"]))


def test_an_unfinished_frame_is_analysed_as_far_as_it_got():
    stm = calm_stm("P5")
    frame = look_at(stm, place_of(stm, 0) - (0, 2), 8, 64, 1.0)
    frame.image()[40:] = np.nan
    np.testing.assert_allclose(only(frame, "atoms")["positions_nm"], [place_of(stm, 0)], atol=0.1)


def test_maps_across_a_step_give_the_band():
    stm = calm_stm("P2", 1)
    terrain = stm.state.area.terrain
    edges = np.concatenate([[-1e6, 0], 1e6 + np.arange(254)], dtype="f4")
    stm.state.area.terrain = dataclasses.replace(terrain, edges_nm=edges, level=1.0)
    stm.lockin(on=True, amplitude_mv=5)
    maps = []
    for bias in (-0.3, -0.2, -0.1, 0.05, 0.15):
        stm.set_bias(bias_v=bias)
        maps.append(look_at(stm, (0, 0), 24, 128, 4.0))
    found, band = only(maps, "dispersion"), stm.state.band
    assert found["bottom_mev"] == pytest.approx(1e3 * band.bottom_ev, abs=15)
    assert found["mass"] == pytest.approx(band.mass, rel=0.02)


def test_a_corral_gives_its_circle_its_peaks_and_through_the_t_matrix_its_band():
    seed = next(
        s
        for s in range(99)
        if (v := pg.make_instance("stm/P3", seed=s).truth.values)["ring_atoms"] < 41
        and v["ring_radius_nm"] > 7.5
    )
    stm = calm_stm("P3", seed)
    centre, radius = truth.corral_circle(stm.state.area)
    stm.state.scanner.position_nm = centre
    stm.set_bias(bias_v=-2)
    frame = look_at(stm, centre, 24, 160, 2.0)
    stm.set_current_range(full_scale_na=100)
    stm.set_bias(bias_v=0.1)
    stm.sts(v_start=-0.52, v_end=0.6, points=561, integration_ms=500)
    ring, peaks, band = pg.analyse_stm(
        [frame, stm.microscope.spectra[0].data], ["ring", "peaks", "band"]
    )
    assert ring["radius_nm"] == pytest.approx(radius, abs=0.01)
    for wanted in truth.corral_peaks_mev(stm.state.world, stm.state.area)[:3]:
        assert abs(np.array(peaks["energies_mev"]) - wanted).min() < 2
    assert band["bottom_ev"] == pytest.approx(stm.state.band.bottom_ev, abs=0.003)
    assert band["mass"] == pytest.approx(stm.state.band.mass, rel=0.015)
    assert band["phase"] == pytest.approx(stm.state.band.phase, abs=0.1)


def test_a_forward_fit_of_the_force_is_free_of_sader_and_jarviss_bias(tmp_path):
    stm = calm_stm("P5")
    stm.pll(on=True, amplitude_pm=30)
    stm.state.scanner.position_nm = place_of(stm, 0)
    top = stm.status()["z_nm"] + 0.7
    for number, offset in enumerate((0, 2.5, -2.5)):
        x, y = place_of(stm, 0) + np.array([offset, 0])
        stm.move_tip(x_nm=x, y_nm=y)
        stm.zspec(
            sweep_nm=0.9, z_offset_nm=top - stm.status()["z_nm"], points=256, integration_ms=1000
        )
        pg.write_measurement(stm.microscope.spectra[-1].data, tmp_path / f"{number}.dat")
    found, wanted = only(tmp_path, "force"), truth.bond(stm.state.world)
    assert found["f_min_pn"] == pytest.approx(wanted["force_minimum"], rel=0.01)
    assert found["f_decay_pm"] == pytest.approx(wanted["force_decay"], rel=0.01)
    assert 0.88 < found["sader_jarvis"]["f_min_pn"] / wanted["force_minimum"] < 0.97
    twin = dataclasses.replace(stm.microscope.spectra[0].data, position_nm=(90, 90))
    both = pg.analyse_stm([twin, *(own.data for own in stm.microscope.spectra)], "force")
    assert [own["f_min_pn"] for own in both] == pytest.approx([found["f_min_pn"]] * 2, rel=1e-3)
    stiffer = only(tmp_path, "force", k_n_per_m=2 * stm.info()["qplus"]["k_n_per_m"])
    assert stiffer["f_min_pn"] == pytest.approx(2 * found["f_min_pn"], rel=1e-3)


def test_featureless_spectra_have_no_band_and_no_peaks():
    stm = calm_stm("P1")
    for x in 0.6 * np.arange(9):
        stm.move_tip(x_nm=x, y_nm=0)
        stm.sts(v_start=-0.5, v_end=0.3, points=96)
    *peaks, band = pg.analyse_stm(
        [own.data for own in stm.microscope.spectra], ["peaks", "dispersion"]
    )
    assert "No band shows" in band["skipped"]
    assert [own["energies_mev"] for own in peaks] == [[]] * 9


def test_real_files_get_no_finding_that_they_cannot_support():
    findings = pg.analyse_stm(shared("stm"))
    assert {own["analyst"] for own in findings if "skipped" not in own} <= {"peaks"}
    assert any("feedback was off" in own.get("skipped", "") for own in findings)
    json.dumps(findings, allow_nan=False)


@pytest.mark.parametrize(
    ("given", "words"), [({"only": "drfit"}, "'drift'"), ({"f0_hz": -1}, "positive"), ({}, "got 0")]
)
def test_bad_requests_are_refused(tmp_path, given, words):
    with pytest.raises(pg.InputError, match=words):
        pg.analyse_stm(tmp_path, **given)
