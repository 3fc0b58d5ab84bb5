"""The closed forms against reflections followed one by one, and the rest against quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

from probegym.kernels import trigonometry
from probegym.kernels.neutron import aiming, mirrors, scattering, tally, unfolding
from probegym.kernels.neutron.rays import K_TO_V, Rays, to_plane

COATINGS = (
    mirrors.Coating(0.99, 0.0219, 6.07, 3.0, 0.003),
    mirrors.Coating(0.98, 0.021, 4.0, 2.0, 0.003),
)
UNIFORM = (np.arange(4096, dtype=np.float32) + 0.5) / 4096


def fan(half, count=512, steepest=0.02):
    """Rays in the plane y = 0, at 600 m/s."""
    x, angle = np.random.default_rng(0).uniform(-1, 1, (2, count)) * [[half], [steepest]]
    zero = np.zeros(count)
    columns = (
        x,
        zero,
        zero,
        600 * np.sin(angle),
        zero,
        600 * np.cos(angle),
        zero,
        zero + 1,
        zero + 1,
    )
    return Rays(*jnp.array(columns, jnp.float32))


@jax.jit
def both_ways(rays, h1, h2, length):
    walls = [
        mirrors.plane((s, 0.0, (h1 - h2) / length), h1, c, None)
        for s, c in zip((1.0, -1.0), COATINGS, strict=True)
    ]
    last = mirrors.bounce(rays, walls, mirrors.plane((0.0, 0.0, 1.0), length, None, None), None)
    return (
        last,
        to_plane(last, length),
        unfolding.wedge(rays.x, rays.vx, rays.vz, (h1, h2), length, COATINGS, rays.alive),
    )


@given(st.floats(0.005, 0.05), st.floats(0.005, 0.05) | st.none(), st.floats(0.3, 30))
def test_a_wedge_unfolds_to_what_reflecting_gives(h1, h2, length):
    last, out, crossing = both_ways(fan(h1), h1, h2 or h1, length)
    close = np.isclose(crossing.transmission, out.weight, rtol=2e-3, atol=1e-7)
    for ours, theirs, within in (
        (crossing.u, out.x, 3e-6),
        (crossing.vu, out.vx, 2e-3),
        (crossing.time, out.t, 1e-7),
        (crossing.back, out.t - last.t, 1e-5),
    ):
        close &= np.isclose(ours, theirs, rtol=0, atol=within) | ~out.alive
    assert close.mean() > 0.99
    np.testing.assert_allclose(out.speed[out.alive], 600, rtol=1e-5)


def test_thousands_of_reflections_lose_no_ray():
    rays, perfect = fan(1e-4, 64, 0.005), mirrors.Coating(1.0, 0.1, 0.0, 2.0, 0.003)
    walls = [mirrors.plane((s, 0.0, 0.0), 1e-4, perfect, None) for s in (1.0, -1.0)]
    out = mirrors.bounce(rays, walls, mirrors.plane((0.0, 0.0, 1.0), 100.0, None, None), None)
    assert (out.weight == 1).all()
    assert np.median(out.z) > 99.9
    tapered = unfolding.wedge(
        rays.x, rays.vx, rays.vz, (1e-4, 2e-4), 100.0, (perfect,) * 2, rays.alive
    )
    assert (tapered.transmission == 1).all()


@pytest.mark.parametrize("radius", [30.0, 900.0])
def test_an_arc_unfolds_to_what_reflecting_gives(radius):
    rays, turn = fan(0.015), 12 / radius
    walls = [mirrors.cylinder(radius, s * 0.015, c) for s, c in zip((1, -1), COATINGS, strict=True)]
    end = mirrors.plane((np.sin(turn), 0.0, np.cos(turn)), radius * np.sin(turn), None, None)
    out = mirrors.bounce(rays, walls, end, None)
    angle = -jnp.arctan(rays.vx / rays.vz)
    crossing = unfolding.arc(
        rays.x + 0.015, angle, rays.speed, radius + 0.015, 0.03, turn, COATINGS
    )
    close = np.isclose(crossing.transmission, out.weight, rtol=1e-2, atol=1e-6)
    across = out.vz * np.sin(turn) - out.vx * np.cos(turn)
    close &= (
        np.isclose(crossing.vu, across, atol=0.05)
        & np.isclose(crossing.time, out.t + end.time(out), rtol=1e-4)
        | ~out.alive
    )
    assert close.mean() > 0.98
    assert out.alive.mean() > 0.2


def test_an_ellipse_images_one_focus_on_the_other():
    rays, square = fan(1e-9, steepest=0.01), 0.04**2 / (10**2 + 0.04**2)
    wall = mirrors.ellipse(0, (square * 0.04**2, square * 20, -square), COATINGS[0], None)
    out = mirrors.bounce(rays, [wall], mirrors.plane((0.0, 0.0, 1.0), 19.9, None, None), None)
    reflected = out.z > 0
    assert reflected.mean() > 0.9
    assert np.quantile(np.abs(to_plane(out, 20.0).x[reflected]), 0.9) < 2e-5


def test_falling_rays_keep_their_energy_in_a_guide():
    pull, rays = (-9.81 * 30, 0.0, 0.0), fan(0.02, steepest=0.004)
    walls = [mirrors.plane((s, 0.0, 0.0), 0.02, COATINGS[0], pull) for s in (1.0, -1.0)]
    out = to_plane(
        mirrors.bounce(rays, walls, mirrors.plane((0.0, 0.0, 1.0), 40.0, None, pull), pull),
        40.0,
        pull,
    )
    np.testing.assert_allclose(
        out.vx**2 / 2 - pull[0] * out.x, rays.vx**2 / 2 - pull[0] * rays.x, atol=0.01
    )
    assert np.abs(out.x).max() <= 0.02001


@given(st.floats(0, 0.15), st.floats(0, 5))
def test_reflectivity_is_mcstass_documented_curve(q, m):
    u, edge = (q - m * 0.0219) / 0.003, 0.0219 * min(m, 1)
    if min(abs(q - edge), abs(u - 10) * 0.003) > 1e-6 and not 0 < m < 1e-6:
        curve = 1 if q <= edge else (1 - np.tanh(u)) / 2 * (1 - 6.07 * (q - edge))
        ours = mirrors.reflectivity(COATINGS[0]._replace(m=m), jnp.float32(q * K_TO_V / 2))
        assert float(ours) == pytest.approx(0.99 * curve * (u <= 10 and m > 0), rel=1e-3, abs=1e-12)


def test_the_polynomials_match_numpy():
    y, x = np.random.default_rng(0).normal(size=(2, 4096)).astype(np.float32)
    np.testing.assert_allclose(trigonometry.arctan2(y, x), np.arctan2(y, x), atol=5e-7)
    np.testing.assert_allclose(
        trigonometry.sin_and_cos(20 * x), [np.sin(20 * x), np.cos(20 * x)], atol=1e-5
    )


@pytest.mark.parametrize("x", [0.1, 0.49, 0.51, 3.0, 40.0])
def test_the_spheres_total_is_the_integral_of_their_form(x):
    def form(u):
        return (3 * (np.sin(u) - u * np.cos(u)) / u**3) ** 2

    assert float(scattering.sphere_form(jnp.float32(x))) == pytest.approx(form(x), rel=1e-3)
    total = integrate.quad(lambda u: form(u) * u, 0, x, limit=200)[0]
    assert float(scattering.sphere_total(jnp.float32(x))) == pytest.approx(total, rel=1e-3)


def test_a_mosaic_keeps_the_speed_and_obeys_braggs_law():
    rays, q = fan(0.01), 2 * 600 / K_TO_V * np.sin(0.6)
    miss, deviates = np.arctan(rays.vx / rays.vz), jnp.linspace(-3, 3, 512)
    rays, normal = (
        rays.moving((-600 * np.sin(0.6 + miss), rays.vy, 600 * np.cos(0.6 + miss))),
        (1.0, 0.0, 0.0),
    )
    chance, out = scattering.mosaic_reflection(
        rays.velocity, normal, q, 0, (0.0, 0.02, 0.005), deviates
    )
    np.testing.assert_allclose(np.linalg.norm(out, axis=0), 600, rtol=1e-5)
    np.testing.assert_allclose(
        np.linalg.norm(np.subtract(out, rays.velocity), axis=0), q * K_TO_V, rtol=1e-5
    )
    np.testing.assert_allclose(chance, np.exp(-((miss / 0.005) ** 2) / 2), atol=1e-4)


@given(st.floats(-5, 5), st.floats(0.3, 6), st.floats(0.02, 1))
def test_open_phases_are_drawn_evenly(low, span, duty):
    grid = low + span * (np.arange(10**5) + 0.5) / 10**5
    passing = grid[grid % 1 <= duty]
    phase, odds = aiming.open_phase(jnp.float32(low), jnp.float32(low + span), duty, UNIFORM)
    assert float(odds) == pytest.approx(len(passing) / len(grid), abs=2e-4)
    if len(passing) > 500:
        assert float(phase.mean()) == pytest.approx(passing.mean(), abs=0.01)


@given(st.floats(-1, 1), st.floats(0.02, 1))
def test_a_peaked_draw_is_flat_once_weighted(peak, width):
    point, odds = aiming.peaked(UNIFORM, 0.3, jnp.float32(peak), jnp.float32(width))
    assert [float((odds * point**k).mean()) for k in range(3)] == pytest.approx(
        [1, 0, 0.03], abs=1e-3
    )


def test_merged_sums_keep_a_narrow_peak_far_from_zero():
    weight, place = np.random.default_rng(1).random((2, 3, 4, 500)).astype(np.float32)
    place = 1000 + place
    parts = [
        tally.sums(jnp.asarray(w), jnp.asarray(w), [jnp.asarray(p)])
        for w, p in zip(weight, place, strict=True)
    ]
    own = tally.reading(tally.merged(tally.merged(*parts[:2]), parts[2]), 1500)
    mean = np.average(place, weights=weight.astype(float))
    assert float(own.std[0]) == pytest.approx(
        np.average((place - mean) ** 2, weights=weight) ** 0.5, rel=1e-3
    )
    assert float(own.intensity) == pytest.approx(weight.mean(), rel=1e-5)
