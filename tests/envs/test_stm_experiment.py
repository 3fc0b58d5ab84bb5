"""The full microscope through its tools: time, refusals, drift, atoms, and the episode's record."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import probegym as pg
from probegym.analysts.stm.atoms import find_atoms
from probegym.cli import app
from probegym.envs.stm import journal
from probegym.kernels.stm import junction, scanning, surface_state
from probegym.kernels.stm import tip as tips
from probegym.physics.stm import channels
from probegym.physics.stm.scanner import retrace_nm
from support import calm_stm, look_at, place_of


def test_every_action_takes_its_time():
    stm = calm_stm("P5")
    sensor = stm.info()["qplus"]
    for name, arguments, seconds in [
        ("scan", {"center_x_nm": 0, "center_y_nm": 0, "size_nm": 5, "pixels": 16}, 32 * 0.586),
        ("set_bias", {"bias_v": 0.03}, 0.05),
        ("set_setpoint", {"current_pa": 60}, 0.6),
        ("set_setpoint", {"current_pa": 60}, 0),
        ("feedback", {"on": False}, 0.05),
        ("feedback", {"on": True}, 0.6),
        ("set_current_range", {"full_scale_na": 100}, 0.05),
        ("move_tip", {"x_nm": 3, "y_nm": 4, "speed_nm_s": 2}, 2.55),
        ("pulse", {"bias_v": 1}, 2.6),
        ("poke", {"depth_nm": 0.1}, 4.5),
        ("sts", {"v_start": -0.1, "v_end": 0.1}, 4.4),
        ("zspec", {"sweep_nm": 0.05, "sweeps": 3, "backward": False}, 4.2),
        ("pll", {"on": True}, 5 * sensor["q"] / (np.pi * sensor["f0_hz"])),
        ("lockin", {"on": True}, 0.05),
        ("drift_comp", {"on": True}, 0.05),
        ("withdraw", {}, 0.5),
        ("coarse_move", {"direction": "z+", "steps": 30}, 0.2),
        ("approach", {"timeout_s": 5}, 5),
        ("approach", {}, 12),
        ("wait", {"seconds": 7}, 7),
    ]:
        before = stm.status()["instrument_time_s"]
        reply = stm.call(name, **arguments)
        assert reply["instrument_time_s"] - before == pytest.approx(seconds), name
    assert reply["budget_s"] == 5400
    assert not stm.state.events
    assert stm.status()["current_pa"] == pytest.approx(60)


BAD = [
    ("scan", {"center_x_nm": 1330, "center_y_nm": 0, "size_nm": 20}, "beyond the scanner"),
    ("scan", {"center_x_nm": 0, "center_y_nm": 0, "size_nm": 20, "pixel": 32}, "'pixels'"),
    ("scan", {"center_x_nm": float("nan"), "center_y_nm": 0, "size_nm": 20}, "finite"),
    ("set_bias", {"bias_v": 11}, "10"),
    ("set_bias", {"bias_v": True}, "true or false"),
    ("set_current_range", {"full_scale_na": 5}, "0.1, 1, 10"),
    ("move_tip", {"x_nm": 0, "y_nm": 1400}, "beyond the scanner"),
    ("pll", {"on": True}, "no qPlus"),
    ("df_feedback", {"setpoint_hz": -1}, "at rest"),
    ("show_frame", {"frame": 9}, "missing"),
    ("frame_values", {"frame": 1, "channel": "didv"}, "channel"),
    ("get_spectrum", {"spectrum": "frame:1"}, "not a spectrum"),
    ("report_result", {"claim_id": "radius", "value": 1}, "'radius_nm'"),
    ("skan", {}, "'scan'"),
]


def test_refusals_and_looks_cost_nothing_and_draw_nothing():
    def play(meddle):
        stm = pg.Experiment("P3", 1)
        look_at(stm, (0, 0), 10, 16)
        for name, arguments, words in BAD if meddle else ():
            with pytest.raises(pg.InputError, match=f"^refused: .*{words}"):
                stm.call(name, **arguments)
        if meddle:
            assert stm.show_frame(frame="sim001.sxm").png.startswith(b"\x89PNG")
            stm.frame_values(frame="frame:1")["values"][:] = 0
            assert stm.list_data()["frames"][0]["file"] == "sim001.sxm"
            assert "peak_lo_mev" in stm.get_task()["rules"]
        return (
            stm.status(),
            look_at(stm, (0, 0), 10, 16).image(),
            stm.microscope.frames[0].data.image(),
        )

    np.testing.assert_equal(play(True), play(False))


def test_past_the_budget_actions_are_refused_and_the_episode_fails():
    stm = pg.Experiment("P3")
    stm.wait(seconds=5660)
    assert stm.verdict().checks[-1].passed
    stm.wait(seconds=20)
    with pytest.raises(pg.InputError, match="time is used up"):
        stm.wait(seconds=0)
    assert stm.report_result(claim_id="radius_nm", value=7)["still_due"] == [
        "peak_lo_mev",
        "peak_hi_mev",
    ]
    assert not stm.verdict().checks[-1].passed
    assert set(stm.finish()) == {"finished", "instrument_time_s", "budget_s"}


def test_a_frame_is_what_the_differentiable_kernel_gives(monkeypatch):
    monkeypatch.setattr(channels, "Z_NOISE_NM", 0)
    monkeypatch.setattr(channels, "SLOPE_NOISE", 0)
    stm = calm_stm("P3", 2)
    state = stm.state
    state.tip = jax.device_get(tips.spoiled(tips.sharp_tip(0.5, 0.08, 0.0), 2, 0.2, 1.0))
    stm.lockin(on=True, amplitude_mv=4)
    centre = state.area.atoms_nm[0].round(1)
    frame = look_at(stm, centre, 6, 64, angle_deg=30)
    places = (np.arange(64) + 0.5) / 64
    along = np.concatenate([6 * places, (6 * places + retrace_nm(places, 6))[::-1]]) - 3
    right, up = np.array([[3**0.5, -1], [1, 3**0.5]]) / 2
    lines = centre + along[None, :, None] * right + (3 - 6 * places[::8, None, None]) * up
    lines += stm.microscope.frames[0].offsets_nm[::8, None]
    points = lines.reshape(-1, 2)

    @jax.jit
    def wanted():
        gap = junction.gap(
            state.junction, lambda e: surface_state.density(state.band, e), 0.01, 1.0
        )
        window = junction.window(state.junction, state.band, 0.01, gap, 0.004)
        standing = (
            state.band,
            jax.tree.map(jax.numpy.asarray, state.area.scatterers(points)),
            window,
        )
        ground = jax.tree.map(
            jax.numpy.asarray, state.area.surface(state.area.atom_bumps(), points)
        )
        tip = jax.tree.map(jax.numpy.asarray, state.junction)
        z, _, slope = scanning.constant_current(ground, tip, lines, 0.2 / 64, None, standing)
        return z + gap, 0.004 * slope

    for channel, own, bound in zip(("z", "didv"), wanted(), (6e-4, 0.012), strict=True):
        found = np.hstack([frame.image(channel), frame.image(channel, "backward")[:, ::-1]])[::8]
        np.testing.assert_allclose(1e9 * found[:, 4:-4], own[:, 4:-4], atol=bound)


def test_features_drift_and_creep_and_compensation_stops_them():
    stm = calm_stm("P5")
    stm.state.scanner.drift_nm_s = np.array([0.002, -0.001, 0.001])
    centre, first_z = place_of(stm, 0), stm.status()["z_nm"]
    stm.state.scanner.position_nm = centre

    def after(seconds):
        stm.wait(seconds=seconds)
        return find_atoms(look_at(stm, centre, 12, 64, line_time_s=0.05)).positions_nm[0]

    start = after(0)
    moved = after(600 - 6.4)
    np.testing.assert_allclose(moved - start, [-1.2, 0.6], atol=0.03)
    stm.drift_comp(on=True, vx_nm_per_min=-0.12, vy_nm_per_min=0.06, vz_pm_per_min=-60)
    z = stm.status()["z_nm"]
    np.testing.assert_allclose(after(600), moved, atol=0.03)
    assert stm.status()["z_nm"] == pytest.approx(z, abs=0.003)
    assert z - first_z == pytest.approx(0.6, abs=0.15)
    stm.state.scanner.position_nm = centre - (0, 40)
    after(0)
    np.testing.assert_allclose(after(500 - 9.6) - moved, [0, -2 * np.log(2)], atol=0.04)


def test_spectra_start_from_the_setpoint_and_clip_at_the_range():
    stm = calm_stm("P2")
    stm.sts(v_start=-0.6, v_end=0.05, integration_ms=500)
    clipped = stm.get_spectrum(spectrum=1)
    assert clipped["i"][-1] == pytest.approx(1e-9, rel=0.01)
    assert clipped["i"].min() == pytest.approx(-10.004e-9)
    assert clipped["didv"][-20:].mean() == pytest.approx(2e-8, rel=0.05)
    stm.zspec(sweep_nm=0.1, z_offset_nm=0.1)
    own = stm.get_spectrum(spectrum="zspec:2")
    decay = np.polyfit(1e9 * own["z_abs"], np.log(own["i"]), 1)[0]
    assert decay == pytest.approx(-2 * 5.123 * 4.25**0.5, rel=0.002)


def test_constant_shift_imaging_holds_the_shift_and_shows_the_atom():
    stm = calm_stm("P5", 3)
    stm.pll(on=True, amplitude_pm=100)
    stm.state.scanner.position_nm = place_of(stm, 0) + np.array([3, 0])
    stm.zspec(sweep_nm=0.01, z_offset_nm=0.2, integration_ms=100)
    shift = stm.get_spectrum(spectrum=1)["df"].mean()
    assert "crashed" not in stm.df_feedback(setpoint_hz=shift)
    frame = look_at(stm, place_of(stm, 0), 2, 32, line_time_s=20)
    assert frame.image("df").mean() == pytest.approx(shift, abs=0.03)
    assert 1e9 * (frame.image()[15:17, 15:17].mean() - np.median(frame.image())) > 0.01


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("coarse_move", {"direction": "X+", "steps": 1}),
        ("set_setpoint", {"current_pa": 2e4}),
        ("set_bias", {"bias_v": 0}),
        ("zspec", {"sweep_nm": 1}),
    ],
)
def test_carelessness_crashes_the_tip(name, arguments):
    stm = calm_stm("P4")
    stm.call(name, **arguments)
    assert [event["kind"] for event in stm.state.events] == ["crash"]
    assert np.asarray(tips.faults(stm.state.tip))[1:3].all()


def test_withdrawn_coarse_steps_reach_a_new_area_unharmed():
    stm = calm_stm("P3")
    stm.withdraw()
    stm.coarse_move(direction="Y-", steps=3)
    assert stm.approach()["landed"]
    assert [event["kind"] for event in stm.state.events] == ["new_area"]
    assert stm.state.area.sites_nm is None


@pytest.mark.parametrize(("kohm", "kinds"), [(5000, set()), (None, {"hop"}), (13.5, {"pick_up"})])
@pytest.mark.parametrize("by_scan", [False, True])
def test_resistance_decides_whether_an_atom_stays_follows_or_is_picked_up(kohm, kinds, by_scan):
    stm = calm_stm("P4", 5)
    area, start = stm.state.area, place_of(stm, 0)
    stm.move_tip(x_nm=start[0], y_nm=start[1])
    area.thresholds_kohm[:] = 300
    stm.set_bias(bias_v=1e-4)
    stm.set_setpoint(current_pa=1e5 / (kohm or 120))
    if by_scan:
        look_at(stm, start, 1.5, 16, line_time_s=10)
    else:
        reply = stm.move_tip(x_nm=start[0] + 2, y_nm=start[1], speed_nm_s=0.05)
        assert len(reply["trace"]["z_nm"]) in (41, 42)
        moved = np.hypot(*(place_of(stm, 0) - start - (2, 0))) < 0.2
        assert moved == (reply["current_spikes"] >= 8) == (kinds == {"hop"})
    assert {event["kind"] for event in stm.state.events} == kinds
    assert bool(stm.state.tip.loaded) == (not area.present[0]) == (kinds == {"pick_up"})


def test_an_atom_follows_with_the_loop_off_too():
    stm = calm_stm("P4", 5)
    x, y = place_of(stm, 0)
    stm.state.area.thresholds_kohm[:] = 300
    stm.move_tip(x_nm=x, y_nm=y)
    stm.set_bias(bias_v=1e-4)
    stm.set_setpoint(current_pa=1000)
    stm.feedback(on=False)
    assert stm.move_tip(x_nm=x + 1, y_nm=y, speed_nm_s=0.05)["current_spikes"] >= 3


def test_a_restless_tip_leaves_jumps_and_voids_spectra():
    stm = calm_stm("P2")
    stm.state.tip = dataclasses.replace(stm.state.tip, change_rate=np.float32(0.05))
    z = 1e9 * look_at(stm, (0, 0), 2, 64).image()
    changes = len(stm.state.events)
    assert changes > 0
    assert (abs(np.diff(z.mean(1))) > 0.012).sum() in (changes - 1, changes)
    for _ in range(12):
        stm.sts(v_start=0, v_end=0.1, points=8)
    assert 1 < sum(own.void == "the tip jumped" for own in stm.microscope.spectra) < 11


def test_new_frames_and_atom_counts_compile_nothing_more(caplog):
    stm = calm_stm("P3")

    def frames(*sizes):
        for size, pixels in sizes:
            look_at(stm, place_of(stm, 0), size, pixels)

    stm.state.area.present[1:9] = False
    frames((20, 64), (40, 250))
    stm.state.area.present[1:9] = True
    frames((20, 64), (40, 250))
    with jax.log_compiles():
        for atom, size in enumerate((7, 23, 31, 55), 1):
            stm.state.area.present[atom] = False
            frames((size, 5 * size))
    assert not [record for record in caplog.records if "Compiling" in record.message]


class TestRecords:
    @pytest.fixture(scope="class")
    def recorded(self, tmp_path_factory):
        folder = tmp_path_factory.mktemp("stm") / "whole"
        with pg.Experiment("P3", 4, "heldout", folder) as stm:
            stm.poke()
            look_at(stm, (1, 2), 24, 32, direction="up")
            stm.move_tip(x_nm=0, y_nm=0)
            stm.sts(v_start=-0.5, v_end=0.1, points=16)
            with pytest.raises(pg.InputError):
                stm.set_bias(bias_v={"no": {1}})
            stm.status()
            stm.report_result(claim_id="radius_nm", value=7, evidence=["frame:1"], note="<b>=1")
            shutil.copytree(folder, folder.with_name("killed"))
        return folder

    @pytest.fixture
    def copy(self, recorded, tmp_path):
        return shutil.copytree(recorded, tmp_path / "copy")

    def test_a_record_verifies_and_the_folder_is_not_reused(self, recorded):
        result = CliRunner().invoke(app, ["stm", "verify", str(recorded), "--json"])
        found = json.loads(result.stdout)
        assert (result.exit_code, found["exact"], found["files"], found["calls"]) == (0, True, 2, 8)
        with pytest.raises(pg.InputError, match="not empty"):
            pg.Experiment("P3", out=recorded)

    def test_a_killed_episode_keeps_its_data_and_hides_its_truth(self, recorded):
        killed = recorded.with_name("killed")
        with (killed / "actions.jsonl").open("a") as log:
            log.write('{"i": 7, "kind": "ac')
        found = pg.verify_stm(killed)
        assert (found.verified, found.finished, found.files) == (True, False, 2)
        assert "truth" not in json.loads((killed / "episode.json").read_text())
        report = killed / "report.json"
        report.write_text(report.read_text().replace("7.0", "7.1"))
        assert not pg.verify_stm(killed).verified

    def test_a_foreign_file_or_other_hashes_on_the_same_machine_fail(self, copy, monkeypatch):
        shutil.copy(copy / "data/sim001.sxm", copy / "data/sim002.sxm")
        assert pg.verify_stm(copy).faults == ["data holds sim002.sxm, which no action made"]
        monkeypatch.setattr(channels, "Z_NOISE_NM", 0.00200001)
        assert "same environment" in pg.verify_stm(copy).faults[0]

    @pytest.mark.parametrize(
        ("name", "old", "new"),
        [
            ("actions.jsonl", b'"value": 7.0', b'"value": 7.001'),
            ("actions.jsonl", b'"depth_nm": 0.5', b'"depth_nm": 0.1'),
            ("actions.jsonl", b"<b>", b"<i>"),
            ("episode.json", b'"seed": 4', b'"seed": 5'),
            ("episode.json", b'"passed": false', b'"passed": true'),
            ("episode.json", b'"finished": true', b'"finished": false'),
            ("episode.json", b'"mass": 0.', b'"mass": 0.0'),
            ("episode.json", b'"tolerance": 0.15', b'"tolerance": 0.151'),
            ("events.json", b"poke", b"pulse"),
            ("report.json", b"7.0", b"7.1"),
            ("data/sim001.sxm", b"up", b"UP"),
            ("data/Bias Spectroscopy00001.dat", b"\t-", b"\t"),
        ],
    )
    def test_an_edited_record_fails(self, copy, name, old, new):
        text = (copy / name).read_bytes()
        assert old in text
        (copy / name).write_bytes(text.replace(old, new, 1))
        result = CliRunner().invoke(app, ["stm", "verify", str(copy)])
        assert (result.exit_code, "NOT verified" in result.stdout) == (1, True)

    @pytest.mark.parametrize(("noise_nm", "verified"), [(0.0020002, True), (0.004, False)])
    def test_other_last_digits_are_named_and_held_to_the_tolerance(
        self, recorded, monkeypatch, noise_nm, verified
    ):
        here = journal.environment()
        monkeypatch.setattr(journal, "environment", lambda: here | {"jax": "9"})
        monkeypatch.setattr(channels, "Z_NOISE_NM", noise_nm)
        found = pg.verify_stm(recorded)
        assert (found.exact, found.verified) == (False, verified)
        assert ("and is 9" in found.text()) == verified

    @pytest.mark.parametrize(
        "text", ["", "[]", '{"format": "probegym/stm-episode", "format_version": 1}']
    )
    def test_a_broken_record_is_refused(self, copy, text):
        (copy / "episode.json").write_text(text)
        with pytest.raises(pg.InputError):
            pg.verify_stm(copy)

    def test_its_report_is_an_animation_and_the_verdict(self, copy):
        page = pg.report(copy).read_text()
        assert "data:image/gif" in page
        assert "no cited frame has pixels of 0.15 nm or less" in page
