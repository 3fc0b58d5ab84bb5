"""The STM kernels against closed forms, SciPy, published levels and finite differences."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, signal, special

import probegym as pg
from probegym.benchmarks.stm import numpy_corral
from probegym.kernels.stm import force, junction, scanning, surface, surface_state, waves
from probegym.kernels.stm import special as ours
from probegym.kernels.stm import tip as tips
from probegym.kernels.stm.manipulation import Atoms, Grip, drag, nearest_site
from probegym.physics.stm.closeup import flat_terrace
from probegym.physics.stm.shapes import prominent

RING = numpy_corral.ring()
COPPER = pg.Band()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def flat(energy):
    return jnp.ones_like(energy)


@pytest.mark.parametrize(("dtype", "bound"), [("f4", 2e-6), ("f8", 1e-12)])
def test_bessel_hankel_and_struve_agree_with_scipy(dtype, bound):
    x = np.concatenate([np.geomspace(1e-3, 3, 500), np.linspace(3, 1500, 5000)]).astype(dtype)
    exact = x.astype(float)
    with jax.enable_x64(dtype == "f8"):
        hankel, struve = jax.jit(lambda x: (jax.lax.complex(*ours.bessel(x)), ours.struve(x)))(x)
    assert struve.dtype == dtype
    # A float's own rounding moves the phase by x·ε.
    slack = bound + 2 * np.finfo(dtype).eps * np.sqrt(exact)
    assert (abs(np.asarray(hankel) - special.hankel1(0, exact)) < slack).all()
    assert (abs(np.asarray(struve) - special.struve(0, exact)) < slack).all()


def test_their_derivatives_are_those_of_order_one(x64):
    x = np.linspace(0.05, 60, 400)
    slopes = jax.jit(jax.vmap(jax.jacfwd(lambda x: (*ours.bessel(x), ours.struve(x)))))(x)
    wanted = -special.j1(x), -special.y1(x), 2 / np.pi - special.struve(1, x)
    np.testing.assert_allclose(slopes, wanted, atol=1e-9)


def test_copper_has_its_fermi_wavenumber_and_ripple():
    k = float(surface_state.wave(COPPER, 0.0).k)
    assert (k, np.pi / k) == (pytest.approx(2.095, abs=1e-3), pytest.approx(1.50, abs=5e-3))


def test_a_hard_wall_has_the_published_levels_and_holds_102_electrons():
    energies = np.linspace(-0.44, 0.3, 200_001)[1:]
    inside = 7.13 * np.asarray(surface_state.wave(COPPER, energies).k)
    j0 = np.asarray(jax.jit(ours.bessel)(inside)[0])
    levels = 1e3 * energies[np.flatnonzero(np.diff(j0 > 0))]
    np.testing.assert_allclose(levels, [-428.6, -379.9, -292.3, -165.8, -0.3, 204.1], atol=0.1)
    fermi = np.interp(0, energies, inside)
    filled = [np.count_nonzero(special.jn_zeros(order, 8) < fermi) for order in range(16)]
    assert (sum(filled), 2 * filled[0] + 4 * sum(filled[1:])) == (28, 102)


@pytest.mark.parametrize(
    ("survival", "levels"),
    [(0.45, [-423, -373, -281, -151, 19, 227]), (0.0, [-423, -375, -285, -157, 11, 215])],
)
def test_crommies_corral_has_its_resonances(survival, levels):
    band, energies = pg.Band(survival=survival), np.arange(-0.435, 0.3, 0.001)
    scattered = pg.corral_spectrum(band, energies, RING, (0, 0))
    states = np.asarray(surface_state.density(band, energies, scattered))
    np.testing.assert_allclose(1e3 * energies[prominent(states, 0.01)[0]], levels, atol=2)


def test_without_loss_scattering_obeys_the_optical_theorem(x64):
    band = pg.Band(survival=1.0, fermi_width_ev=0.0, bottom_width_ev=0.0)
    atoms, point = np.random.default_rng(0).uniform(-5, 5, (12, 2)), np.array([0.4, 6.0])
    k, half = 5.123 * np.sqrt(0.38 * 0.34), (np.exp(2.4j) - 1) / 2
    g = special.hankel1(0, k * np.hypot(*(atoms - point).T))
    between = special.hankel1(0, k * np.linalg.norm(atoms[:, None] - atoms, axis=2) + np.eye(12))
    v = np.linalg.solve(np.eye(12) - half * between * (1 - np.eye(12)), half * g)
    found = jax.jit(surface_state.at_point)(band, -0.1, atoms, np.ones(12, bool), point)
    assert float(found) == pytest.approx((v @ g).real, abs=1e-13)


@given(st.integers(0, 2**16), st.integers(41, 48))
def test_maps_and_spectra_agree_with_the_float64_reference(seed, count):
    rng = np.random.default_rng(seed)
    band = pg.Band(
        *rng.uniform((-0.47, 0.35, 0.004, 0.012, 0.9, 0.3), (-0.41, 0.42, 0.01, 0.024, 1.5, 0.6))
    )
    atoms = numpy_corral.ring(count, rng.uniform(4, 10)) + rng.normal(0, 0.05, (count, 2))
    energies, points = np.append(rng.uniform(-0.4, 0.6, 2), -0.5), rng.uniform(-12, 12, (50, 2))
    wanted = numpy_corral.corral_map(band, energies, atoms, points)
    np.testing.assert_allclose(pg.corral_map(band, energies, atoms, points), wanted, atol=5e-5)
    for own in (pg, numpy_corral):
        found = own.corral_spectrum(band, energies, atoms, points[0])
        np.testing.assert_allclose(found, wanted[:, 0], atol=5e-5)


def test_a_lone_atom_is_a_cluster_of_one():
    distances = np.linspace(0.1, 9, 40)
    points = np.stack([distances, 0 * distances], 1)
    wanted = numpy_corral.corral_map(COPPER, np.array([0.05]), np.zeros((1, 2)), points)[0]
    np.testing.assert_allclose(surface_state.at_atom(COPPER, 0.05, distances), wanted, atol=1e-5)


@pytest.mark.parametrize(
    "bad", [{"atoms_nm": [1, 2]}, {"energies_ev": [np.nan]}, {"points_nm": []}]
)
def test_a_map_refuses_bad_arrays(bad):
    with pytest.raises(pg.InputError):
        pg.corral_map(COPPER, **{"energies_ev": [0], "atoms_nm": RING, "points_nm": [0, 0]} | bad)


def test_a_step_reflects_plane_waves_from_every_angle():
    band = pg.Band(fermi_width_ev=0.0, bottom_width_ev=0.0, step_phases=(2.7, 0))
    distances, k = np.array([0.0, 0.7, 3.0, 11.0]), 5.123 * np.sqrt(0.38 * 0.44)
    wanted = [
        integrate.quad(lambda a, d: np.cos(2 * k * d * np.cos(a) - 2.7), 0, np.pi / 2, (d,))[0]
        for d in distances
    ]
    found = surface_state.at_step(band, 0.0, distances, 0)
    np.testing.assert_allclose(found, 0.4 * 2 / np.pi * np.array(wanted), atol=1e-5)


class TestTheJunction:
    def test_it_is_ohmic_at_small_bias_and_the_gap_inverts_it(self):
        own, kappa = junction.Junction(tips.sharp_tip()), 5.123 * np.sqrt(4.25)
        current, slope = junction.tunnel(own, flat, 0.01, 0.4)
        assert current == pytest.approx(1e4 * 0.01 * np.exp(-2 * kappa * 0.4), rel=1e-4)
        assert slope == pytest.approx(float(current) / 0.01, rel=1e-4)
        gap = jax.jit(lambda: junction.gap(own, flat, -3.0, 0.05))()
        assert junction.tunnel(own, flat, -3.0, gap)[0] == pytest.approx(-0.05, rel=1e-4)

    def test_a_spectrum_and_its_lock_in_agree_with_quadrature(self, x64):
        own = junction.Junction(tips.spoiled(tips.sharp_tip(), 4, 0.3, 0.0))

        def current(bias):
            def integrand(e):
                states = 1 + 0.6 * (
                    0.5 + np.arctan(2 * (e + 0.44) / np.hypot(width(e), 1.315e-3)) / np.pi
                )
                tip = 1 + 0.59 * np.exp(-(((e - bias + 0.24) / 0.05) ** 2) / 2)
                return states * tip * np.exp(-2 * 5.123 * 0.4 * np.sqrt(3.96 - (e - bias / 2) / 2))

            return 1e4 * integrate.quad(integrand, 0, bias, epsrel=1e-10)[0]

        def width(e):
            return 0.006 + 0.012 * (e / 0.44) ** 2

        def clean(e):
            return surface_state.density(COPPER, e)

        for bias in (-0.45, 0.3):
            slope = (current(bias + 1e-5) - current(bias - 1e-5)) / 2e-5
            found = junction.tunnel(own, clean, bias, 0.4)
            np.testing.assert_allclose(found, (current(bias), slope), rtol=2e-4)
        angles = np.pi * (np.arange(64) + 0.5) / 64
        harmonic = 2 * np.mean([current(-0.43 + 0.03 * np.cos(a)) * np.cos(a) for a in angles])
        broadened = junction.lock_in(own, clean, -0.43, 0.4, 0.03)
        assert broadened == pytest.approx(harmonic / 0.03, rel=2e-4)
        assert abs(broadened / junction.tunnel(own, clean, -0.43, 0.4)[1] - 1) > 0.02

    def test_a_map_has_the_setpoint_effect_of_spectra_taken_at_constant_current(self):
        own, bias = junction.Junction(tips.sharp_tip(width_nm=0.0)), -0.2
        terrain = dataclasses.replace(
            flat_terrace(), edges_nm=jnp.array([0, 1e6]), corrugation_nm=0.0
        )
        distances = np.linspace(1.5, 5, 15, dtype="f4")
        points = np.stack([distances, 0 * distances], 1)

        @jax.jit
        def imaged():
            gap = junction.gap(own, lambda e: surface_state.density(COPPER, e), bias, 1.0)
            nodes = junction.gauss(16), junction.half_circle(5)
            window = junction.window(own, COPPER, bias, gap, 0.01, nodes)
            sums = waves.summed(COPPER, waves.Scatterers(terrain), window, points)
            ground = surface.Surface(terrain, jnp.array([[0, 0, 0, 1.0]]))
            height, slope = scanning.sought(
                ground, own, points, window.slope, jnp.stack([sums] * 4)
            )
            return height + gap, slope

        @jax.jit
        @jax.vmap
        def measured(distance):
            def local(e):
                return surface_state.density(
                    COPPER, e, surface_state.at_step(COPPER, e, distance, 0)
                )

            gap = junction.gap(own, local, bias, 1.0)
            return gap, -junction.lock_in(own, local, bias, gap, 0.01), local(jnp.array(bias))

        (height, slope), (gap, wanted, states) = imaged(), measured(distances)
        np.testing.assert_allclose(height, gap, atol=2e-5)
        np.testing.assert_allclose(slope, wanted, rtol=1e-3)
        assert np.ptp(wanted / states) > 0.02 * abs(wanted / states).mean()


class TestScanning:
    def test_the_loop_follows_as_scipy_simulates_it(self):
        loop, kappa, dwell = scanning.Loop(), 10.5, 4e-5
        times = dwell * np.arange(1024)
        bump = np.exp(-(((times - 0.01) / 0.001) ** 2) / 2)
        above = 2 * kappa * np.polymul([0.003, 50], [-30e-6, 1])
        below = np.polymul([loop.response_s, 1, 0], [30e-6, 1])
        wanted = signal.lsim((above, np.polyadd(above, below)), bump, times)[1]
        found = np.asarray(scanning.follow(jnp.asarray(bump), dwell, loop, kappa))
        np.testing.assert_allclose(found, wanted, atol=1e-3)
        assert found @ times / found.sum() - 0.01 == pytest.approx(1 / (2 * kappa * 50), rel=1e-3)

    def test_a_second_apex_adds_its_current_and_a_ghost(self):
        tip = tips.spoiled(tips.sharp_tip(width_nm=1.0), 2, 0.5, 0.0)
        ground = surface.Surface(flat_terrace(), jnp.array([[0, 0, 0.11, 0.3]]))
        x = np.linspace(-4, 2, 121)
        found = jax.jit(scanning.sought)(ground, junction.Junction(tip), np.stack([x, 0 * x], 1))[0]
        decay = 2 * 5.123 * np.sqrt(4.25)
        variance = 0.09 + 1 / decay
        first, second = (
            0.11 * 0.09 / variance * np.exp(-(u**2) / 2 / variance) for u in (x, x + 2.4)
        )
        wanted = np.log(np.exp(decay * first) + 0.75 * np.exp(decay * (second - 0.05))) / decay
        np.testing.assert_allclose(found, wanted, atol=1e-6)

    def test_the_herringbone_repeats_over_both_periods_and_stays_bounded(self):
        domains = jnp.broadcast_to(jnp.array([0.5, 0.5, 0, 0.1, 0.2]), (4, 4, 5))
        gold = surface.Herringbone(
            domains, 2000.0, 22 * 0.2884, 28.0, np.radians(15), 0.01, 0.2, 3.0
        )
        points = np.random.default_rng(0).uniform(700, 1300, (200, 2))
        z = jax.jit(lambda shift: surface.stripes(gold, points + shift[None], 0.0))
        for shift, same in (
            ((6.3448, 0), True),
            ((0, 28), True),
            ((0, 14), False),
            ((3, 0), False),
        ):
            assert np.allclose(z(jnp.array(shift, "f4")), z(jnp.zeros(2)), atol=1e-5) == same
        assert z(jnp.zeros(2)).max() == pytest.approx(0.012, abs=2e-4)


class TestForces:
    @given(st.floats(5, 25), st.floats(0.02, 0.3))
    def test_an_exponential_force_shifts_by_a_bessel_function(self, rate, amplitude):
        sensor, z = force.Sensor(30e3, 1800.0, amplitude), np.array([0.0, 0.2], "f4")
        found = force.frequency_shift(lambda z: -100 * jnp.exp(-rate * z), z, sensor)
        pull = -100e-12 * np.exp(-rate * z)
        wanted = 30e3 * pull * special.i1e(rate * amplitude) / (1800 * amplitude * 1e-9)
        np.testing.assert_allclose(found, wanted, rtol=1e-4)

    @staticmethod
    def q(x):
        return 2 * special.i1e(x) * (1 / x + 1 / (8 * np.sqrt(x)) + np.sqrt(np.pi * x / 2))

    @pytest.mark.parametrize(("x", "share"), [(0.35, 0.954), (2.26, 1.017), (8.0, None)])
    def test_sader_and_jarvis_recover_their_known_share_of_it(self, x, share):
        sensor, z = force.Sensor(amplitude_nm=x / 10), np.linspace(0, 1.5, 1024, dtype="f4")
        shift = force.frequency_shift(lambda z: -jnp.exp(-10 * z), z, sensor)
        found = -jax.jit(force.sader_jarvis)(z, shift, sensor)[:200] * np.exp(10 * z[:200])
        np.testing.assert_allclose(found, share or self.q(x), atol=1.5e-3)

    @pytest.mark.parametrize(("amplitude", "share"), [(0.05, 0.930), (0.1, 0.981)])
    def test_and_of_a_morse_forces_minimum(self, amplitude, share):
        bond, sensor = force.Morse(200.0, 12.0, 0.3), force.Sensor(amplitude_nm=amplitude)
        z = np.linspace(0.25, 1.5, 1024, dtype="f4")
        assert bond(z).min() == pytest.approx(-12 * 200 * 0.160218 / 2, rel=1e-4)
        assert z[bond(z).argmin()] == pytest.approx(0.3 + np.log(2) / 12, abs=1e-3)
        found = jax.jit(force.sader_jarvis)(z, force.frequency_shift(bond, z, sensor), sensor)
        assert found.min() / bond.least_pn == pytest.approx(share, abs=1.5e-3)

    def test_the_short_range_force_is_what_an_atom_adds_at_equal_height(self):
        forces, z = force.Forces(background=0.2), jnp.linspace(0.25, 1, 50)
        added = forces.total(z + 0.11, 1.0, 2.0) - forces.total(z + 0.11, 0.0, 2.0)
        np.testing.assert_allclose(forces.short_range()(z), added, atol=2e-3, rtol=1e-4)

    def test_constant_shift_stops_on_the_attractive_branch_or_not_at_all(self):
        bond, sensor = force.Morse(), force.Sensor()
        height = jax.jit(lambda shift: force.constant_shift_height(bond, shift, sensor, 0.02))
        assert force.frequency_shift(bond, height(-2.0), sensor) == pytest.approx(-2, rel=1e-4)
        assert height(-2.0) > height(-4.0) > 0.36
        assert np.isnan(height(-100.0))


def _image(p):
    band = pg.Band(p[0], p[1], phase=p[2], step_phases=(p[3], 3.0))
    tip = tips.spoiled(tips.sharp_tip(p[4], 0.08), 2, p[5], 0.5)
    own, atom = junction.Junction(tip), jnp.stack([p[6], 0.2, p[7], 0.3])[None]
    terrain = dataclasses.replace(flat_terrace(), edges_nm=jnp.array([-4.0, 1e6]))
    cluster = jnp.concatenate([atom[:, :2], jnp.array([[2.0, 1.0]])])
    scatterers = waves.Scatterers(
        terrain, jnp.array([[5.0, 5, 1]]), jnp.pad(cluster, ((0, 0), (0, 1)), constant_values=1)
    )
    window = junction.window(
        own, band, p[8], 0.4, p[9], (junction.gauss(2), junction.half_circle(2))
    )
    x = np.concatenate([np.linspace(-2, 2, 16), np.linspace(2, -2, 16)])
    line, loop = np.stack([x, 0 * x + 0.63], 1)[None], scanning.Loop(integral_nm_per_s=100 * p[10])
    found = scanning.constant_current(
        surface.Surface(terrain, atom), own, line, 1e-3, loop, (band, scatterers, window)
    )
    return sum(jnp.sum(channel * np.cos(np.arange(32))[None]) for channel in found)


def _spectrum(p):
    band, energies = pg.Band(p[0], p[1], survival=p[2]), jnp.array([-0.6, -0.3, 0.1])
    own = junction.Junction(tips.spoiled(tips.sharp_tip(), 4, p[3], 0.0))

    def clean(e):
        return surface_state.density(band, e)

    slope = junction.lock_in(own, clean, -0.4, junction.gap(own, clean, 0.1, p[4]), p[5])
    return slope + pg.corral_spectrum(band, energies, p[6] * RING[::6], (0.3, 0.1)).sum()


def _forces(p):
    forces, sensor = (
        force.Forces(force.Morse(100 * p[0], 10 * p[1], p[2])),
        force.Sensor(amplitude_nm=p[3]),
    )
    z = jnp.linspace(0.4, 1.2, 32)

    def total(z):
        return forces.total(z, p[4], p[5])

    inverted = force.sader_jarvis(z, force.frequency_shift(total, z, sensor), sensor)
    return inverted.sum() / 1e3 + force.constant_shift_height(total, -p[6], sensor, 0.2)


def _stripes(p):
    domains = jnp.asarray(np.random.default_rng(0).uniform(0.2, 0.8, (2, 2, 5)))
    gold = surface.Herringbone(domains, 30.0, *p)
    return surface.stripes(gold, np.random.default_rng(1).uniform(0, 40, (20, 2)), 0.1).sum()


@pytest.mark.parametrize(
    ("function", "at"),
    [
        (_image, [-0.44, 0.38, 1.2, 2.8, 1.0, 0.3, 0.1, 0.11, -0.1, 0.02, 0.5]),
        (_spectrum, [-0.44, 0.38, 0.45, 0.1, 1.0, 0.02, 0.6]),
        (_forces, [2.0, 1.2, 0.3, 0.08, 0.9, 1.5, 3.0]),
        (_stripes, [6.3, 28.0, 0.2, 1.0, 0.3, 3.0]),
    ],
)
def test_gradients_match_finite_differences(function, at, x64):
    both, at = jax.jit(jax.value_and_grad(function)), np.array(at)
    steps = 1e-6 * np.eye(len(at))
    wanted = [(both(at + step)[0] - both(at - step)[0]) / 2e-6 for step in steps]
    assert np.abs(wanted).min() > 1e-6
    np.testing.assert_allclose(both(at)[1], wanted, rtol=1e-3)


def test_a_map_batches_over_bands():
    points, masses = np.array([[0.0, 0.0], [1.0, 2.0]]), np.array([0.35, 0.4], "f4")
    batch = jax.jit(jax.vmap(lambda m: pg.corral_map(pg.Band(mass=m), [0.0], RING, points)))(masses)
    alone = [pg.corral_map(pg.Band(mass=m), [0.0], RING, points) for m in masses]
    np.testing.assert_allclose(batch, alone, atol=1e-5)


class TestChance:
    LUCK = np.random.default_rng(0).random((20_000, tips.LUCK), "f4")

    def outcomes(self, how, state, *arguments):
        tip = tips.spoiled(tips.sharp_tip(), state, 0.5, 0.0)
        after = jax.jit(jax.vmap(lambda luck: how(tip, *arguments, luck)))(self.LUCK)
        return after, np.asarray(jax.vmap(tips.faults)(after)), tip

    def test_a_pulse_has_its_odds_and_leaves_the_tip_restless(self):
        after, faults, tip = self.outcomes(tips.pulsed, 0, 4.0, False)
        shares = (after.radius_nm < tip.radius_nm), (after.radius_nm > tip.radius_nm), faults[:, 1]
        np.testing.assert_allclose(np.mean(shares, 1), [0.55, 0.15, 0.30], atol=0.012)
        assert faults[:, 2].all()
        assert not self.outcomes(tips.pulsed, 0, 2.0, False)[1].any()

    def test_a_poke_has_its_odds_and_harms_a_biased_sensor(self):
        after, faults, tip = self.outcomes(tips.poked, 2, 0.5, 0.1, False)
        shares = after.radius_nm < tip.radius_nm, ~faults[:, 1]
        np.testing.assert_allclose(np.mean(shares, 1), [0.45, 0.2], atol=0.012)
        assert self.outcomes(tips.poked, 4, 0.1, 0.0, False)[1][:, 3].all()
        after, faults, tip = self.outcomes(tips.poked, 0, 0.5, 0.1, True)
        assert np.mean(faults[:, 1] | (after.radius_nm > 1)) == pytest.approx(0.8, abs=0.012)

    def test_an_atom_hops_and_is_picked_up_with_its_odds(self):
        terrain, none = flat_terrace(), np.zeros(1, bool)
        path = np.stack([np.linspace(0, 0.25, 6), np.zeros(6)], 1)

        @jax.jit
        def shares(kohm, speed):
            def one(key):
                atoms = Atoms(jnp.zeros((1, 2)), ~none, jnp.array([100.0]), none, none)
                how = Grip(30.0, 1.0, 0.5, 0.0), tips.sharp_tip(), atoms, path, np.ones(5, bool)
                luck = jax.random.uniform(key, (5, 2))
                after, loaded, _ = drag(terrain, jnp.zeros((0, 4)), *how, kohm, speed, luck)
                return jnp.stack([after.positions_nm[0, 0] / 0.255, loaded])

            return jax.vmap(one)(jax.random.split(jax.random.key(0), 8000)).mean(0)

        np.testing.assert_allclose(shares(100.0, 0.0), [0.5, 0], atol=0.02)
        np.testing.assert_allclose(shares(60.0, 2.0), [0.983 * 0.2, 0.004], atol=0.02)
        np.testing.assert_allclose(shares(30.0, 0.0), [0.5, 0.5], atol=0.02)

    @given(st.floats(0, 1.05), st.floats(-50, 50), st.floats(-50, 50))
    def test_the_nearest_site_is_nearest_and_a_hollow(self, angle, x, y):
        terrain, point = flat_terrace(angle), np.array([x, y])
        cell = 0.255 * np.array([[np.cos(a), np.sin(a)] for a in (angle, angle + np.pi / 3)])
        near = np.round(point @ np.linalg.inv(cell)) + np.mgrid[-2:3, -2:3].reshape(2, -1).T
        site = nearest_site(terrain, point)
        assert np.hypot(*(site - point)) == pytest.approx(
            np.hypot(*(near @ cell - point).T).min(), abs=1e-9
        )
        assert surface.lattice(terrain, jnp.asarray(site)[None], 0.0)[0] == pytest.approx(
            -0.025 / 3, abs=1e-5
        )
