"""The judge, with true values from the hidden state and evidence that is or is not in order."""

import dataclasses

import numpy as np
import pytest

import probegym as pg
from probegym.oracle.stm import judge, truth
from probegym.physics.stm.scenario import SCENARIOS
from support import calm_stm, look_at, place_of


def true_value(stm, claim, point=None, index=0):
    return judge.references(stm.microscope, stm.claims[claim], point)[index]


def reason(stm, claim):
    (own,) = (check for check in stm.verdict().checks if check.name == claim)
    return "passed" if own.passed else own.reason


def says(stm, claim, value, **report):
    stm.report_result(claim_id=claim, value=value, **report)
    return reason(stm, claim)


def go(stm, sample_nm):
    x, y = sample_nm - stm.state.apex_nm + stm.state.scanner.position_nm
    stm.move_tip(x_nm=x, y_nm=y)


@pytest.mark.parametrize("name", SCENARIOS)
def test_right_values_fail_without_evidence_and_the_card_states_each_rule(name):
    stm, granted = calm_stm(name), calm_stm(name)
    granted.evidence, card = "granted", stm.get_task()["rules"]
    for claim in stm.claims.values():
        assert f"- {claim.id}" in card
        assert all(rule.text() in card for rule in claim.evidence)
        if not claim.of_state and claim.truth != "target_site" and not claim.apart_from:
            value = true_value(stm, claim.id, np.zeros(2), int(bool(claim.above)))
            assert says(granted, claim.id, value, x_nm=0, y_nm=0) == "passed"
            assert says(stm, claim.id, value, x_nm=0, y_nm=0) != "passed"
    assert (stm.verdict().passed, stm.verdict().score) == (False, 0)


class TestTheCorral:
    @pytest.fixture(scope="class")
    def stm(self):
        stm = calm_stm("P3", 1)
        centre = truth.corral_circle(stm.state.area)[0]
        look_at(stm, centre, 22, 147)
        look_at(stm, centre, 22, 146)
        for offset, points, top in ((0, 100, 0.1), (1.2, 100, 0.1), (0, 99, 0.1), (0, 100, 0.09)):
            go(stm, centre + np.array([offset, 0]))
            stm.sts(v_start=top, v_end=-0.45, points=points)
        go(stm, centre)
        stm.sts(v_start=0.1, v_end=-0.45, z_offset_nm=5)
        stm.feedback(on=False)
        look_at(stm, centre + np.array([40, 0]), 22, 147)
        stm.feedback(on=True)
        look_at(stm, centre + np.array([40, 0]), 22, 147)
        return stm

    @pytest.mark.parametrize(
        ("scale", "more", "words"),
        [
            (1, {"evidence": ["frame:1"]}, "passed"),
            (1, {"evidence": ["SIM001.sxm", "sts:2"]}, "passed"),
            (10, {"frame": 1, "unit": "Å"}, "passed"),
            (1, {"frame": 1, "unit": "pm"}, "is not between"),
            (1, {"frame": 1, "unit": "meV"}, "not a unit"),
            (1.05, {"frame": 1}, "is not between"),
            (1, {}, "no frame is cited"),
            (1, {"evidence": ["frame:2"]}, "pixels of 0.15 nm"),
            (1, {"evidence": ["frame:3"]}, "feedback on"),
            (1, {"evidence": ["frame:1", "frame:5"]}, "missing"),
            (1, {"frame": 4}, "corral's centre"),
            (1, {"evidence": ["frame:1", "zspec:1"]}, "missing"),
            (1, {"evidence": ["../other/data/sim001.sxm"]}, "foreign"),
            (1, {"evidence": ["paper.pdf"]}, "foreign"),
        ],
    )
    def test_a_radius(self, stm, scale, more, words):
        assert words in says(stm, "radius_nm", scale * true_value(stm, "radius_nm"), **more)

    @pytest.mark.parametrize(
        ("number", "words"),
        [
            (1, "passed"),
            (2, "1 nm of the centre"),
            (3, "100 points"),
            (4, "spans"),
            (5, "no current"),
        ],
    )
    def test_a_peaks_spectrum(self, stm, number, words):
        value = true_value(stm, "peak_lo_mev") + 9.9
        assert words in says(stm, "peak_lo_mev", value, evidence=[f"sts:{number}"])

    @pytest.mark.parametrize(
        ("low", "high", "passes"), [(0, 2, True), (1, 1, False), (2, 1, False), (1, 3, False)]
    )
    def test_the_peaks_are_two_of_the_lowest_three_in_order(self, stm, low, high, passes):
        peaks = truth.corral_peaks_mev(stm.state.world, stm.state.area)
        says(stm, "peak_lo_mev", peaks[low] - 1, evidence=["sts:1"])
        assert (says(stm, "peak_hi_mev", peaks[high] + 1, evidence=["sts:1"]) == "passed") == passes

    def test_data_count_only_if_they_existed_at_the_report(self):
        stm = calm_stm("P3", 1)
        value = true_value(stm, "radius_nm")
        says(stm, "radius_nm", value, frame=1)
        look_at(stm, stm.state.area.spot_nm, 22, 147)
        assert "missing" in reason(stm, "radius_nm")
        stm.withdraw()
        stm.coarse_move(direction="X+", steps=5)
        stm.approach()
        look_at(stm, stm.state.first_area.spot_nm, 22, 147)
        assert "this area" in says(stm, "radius_nm", value, frame=2)
        assert says(stm, "radius_nm", value, frame=1) == "passed"
        stm.wait(seconds=6000)
        assert (stm.verdict().passed, stm.verdict().score) == (False, 1 / 3)


def test_a_repair_needs_the_sites_held_and_a_frame_of_the_centre_after_the_last_hop():
    stm = calm_stm("P3-repair")
    area, missing = stm.state.area, int(stm.state.world.values["vacancies"])
    look_at(stm, area.spot_nm, 16, 80)
    assert "not at least 0.97" in reason(stm, "ring_occupancy")
    spares = slice(len(area.sites_nm) - missing, len(area.sites_nm))
    area.atoms_nm[spares], area.last_hop_s = area.sites_nm[:missing], stm.state.clock_s - 1
    assert "after the last hop" in reason(stm, "ring_occupancy")
    look_at(stm, area.spot_nm + np.array([12, 0]), 16, 80)
    assert reason(stm, "ring_occupancy") != "passed"
    look_at(stm, area.spot_nm, 16, 80)
    assert reason(stm, "ring_occupancy") == "passed"


def test_a_reported_point_goes_through_its_rows_drift_and_the_apex():
    stm = calm_stm("P4", 5)
    area, state = stm.state.area, stm.state
    site = truth.nearest_site(area.terrain, truth.goal_nm(area, 0))
    area.atoms_nm[0], area.dragged = site, 1
    state.scanner.drift_nm_s, state.clock_s = np.array([0.02, 0, 0]), 300
    state.tip = dataclasses.replace(state.tip, apexes=state.tip.apexes + np.float32([0, 1, 0, 0]))
    state.scanner.position_nm = place_of(stm, 0)
    frame = look_at(stm, place_of(stm, 0), 6, 32, line_time_s=1.5)
    x, y = frame.raster.to_scan(np.array(np.unravel_index(frame.image().argmax(), (32, 32))[::-1]))
    assert np.hypot(*(site - (x, y))) > 6
    assert says(stm, "target_site", x, y_nm=y, frame=1) == "passed"
    assert stm.verdict().passed
    assert "distance" in says(stm, "target_site", x + 0.9, y_nm=y, frame=1)
    assert "needs" in says(stm, "target_site", x, frame=1)
    says(stm, "target_site", x, y_nm=y, frame=1)
    area.atoms_nm[0] += (0.255, 0)
    assert "not on the nearest site" in reason(stm, "target_site")
    area.atoms_nm[1] += (0.255, 0)
    assert "not at most 0.2" in reason(stm, "bystander_max_shift_nm")
    area.present[1] = False
    assert "lost" in reason(stm, "bystander_max_shift_nm")


def test_stripes_need_the_named_frame_and_two_directions():
    stm = calm_stm("P1")
    places = [np.array([x, 0.0]) for x in range(0, 1200, 100)]
    angles = [true_value(stm, "domain_a_orientation_deg", place) for place in places]
    other = next(i for i, angle in enumerate(angles) if abs(angle - angles[0]) > 1)
    for index in (0, other):
        stm.state.scanner.position_nm = places[index]
        look_at(stm, places[index], 40, 80)

    def claim(name, index, frame, turn=0):
        return says(
            stm,
            f"domain_{name}_orientation_deg",
            angles[index] + turn,
            x_nm=places[index][0],
            y_nm=0,
            frame=frame,
        )

    arm = stm.state.world.values["arm_deg"]
    assert "is not between" in claim("a", 0, 1, arm + 6.1)
    assert "holds the point" in claim("a", 0, 2)
    assert claim("a", 0, 1, arm + 5.9 - 360) == "passed"
    assert "differ" in claim("b", 0, 1)
    assert claim("b", other, 2) == "passed"


def test_a_dispersion_rests_on_spread_spectra_or_on_maps_at_four_biases():
    stm = calm_stm("P2")
    stm.state.area.add_bump(np.zeros(2), 0.1, 1)
    value, names = true_value(stm, "m_eff"), []
    for x in (1, 1, 1, 1.5, 2, 2.5, 3, 3.1, 3.6):
        stm.move_tip(x_nm=x + 0.1, y_nm=0.1)
        names.append(stm.sts(v_start=-0.5, v_end=0.1, points=64)["cite"])
    assert "5 cells" in says(stm, "m_eff", value, evidence=names[:-1])
    assert "only 7" in says(stm, "m_eff", value, evidence=names[2:] * 2)
    assert says(stm, "m_eff", 1.019 * value, evidence=names) == "passed"
    stm.lockin(on=True, amplitude_mv=2)
    for bias in (-0.3, -0.1, -0.102, 0.05, 0.02):
        stm.set_bias(bias_v=bias)
        look_at(stm, (0, 0), 15, 50)
    maps = [f"frame:{n}" for n in range(1, 6)]
    assert "only 3 biases" in says(stm, "m_eff", value, evidence=maps[:4])
    assert says(stm, "m_eff", value, evidence=maps) == "passed"


def test_a_force_rests_on_a_curve_past_the_minimum_on_an_atom_and_one_away():
    stm = calm_stm("P5")
    value, atom = true_value(stm, "f_min_pn"), stm.state.area.atoms_nm[0]
    stm.pll(on=True, amplitude_pm=100)
    for offset, depth in ((0, 0.68), (3, 0.68), (0.2, 0.5), (0, 0.25), (0, 1.2)):
        go(stm, atom + np.array([offset, 0]))
        stm.zspec(sweep_nm=depth, z_offset_nm=0.5)
    for numbers, words in [
        ((1, 2), "passed"),
        ((1, 3), "over 2 nm"),
        ((3, 2), "within 0.15 nm"),
        ((4, 2), "past its minimum"),
        ((5,), "contact"),
    ]:
        assert words in says(stm, "f_min_pn", value, evidence=[f"zspec:{n}" for n in numbers])


def test_the_force_is_the_minimum_of_the_specs_difference():
    own = pg.make_instance("stm/P5", seed=3).truth
    depth, rate, length, share = (
        own.values[k] for k in ("depth_mev", "rate", "length_nm", "background")
    )
    z = np.linspace(0.1, 3, 200_000)
    u = np.exp(-rate * (np.stack([z, z + 0.11]) - length))
    energy = (depth * (u**2 - 2 * u)).T @ (1, -share)
    found = truth.bond(own)
    assert found["binding_energy"] == pytest.approx(-energy.min(), rel=1e-4)
    assert found["force_minimum"] == pytest.approx(
        -0.160218 * np.gradient(energy, z).max(), rel=1e-4
    )
