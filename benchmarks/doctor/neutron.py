"""Cases for the beamline: the same cold rays on both sides, compared one by one."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.benchmarks.doctor.cases import Job, Rng, case
from probegym.kernels.neutron import aiming, mirrors, rays, scattering, tally, unfolding

_COUNT = 256
_COATING = mirrors.Coating(0.99, 0.0219, 6.07, 3.0, 0.003)


def _rays(rng: Rng) -> rays.Rays:
    """At 4 to 8 Å, in a square of 3 cm, within 0.5° of the axis."""
    x, y = rng.uniform(-0.015, 0.015, (2, _COUNT))
    vz, zero, one = rng.uniform(500, 1000, _COUNT), np.zeros(_COUNT), np.ones(_COUNT)
    fields: Any = x, y, zero, *(vz * rng.uniform(-0.009, 0.009, (2, _COUNT))), vz, zero, one, one
    return rays.Rays(*fields)


def _survivors(own: rays.Rays) -> Any:
    return [jnp.where(own.alive, field, 0) for field in own]


@case(rays, tolerance=2e-6)
def flight(rng: Rng) -> Job:
    def work(own: rays.Rays, gravity: rays.Vector) -> Any:
        fallen = rays.to_plane(own, 2.0, gravity)
        return _survivors(fallen), rays.solid_times(fallen, "cylinder", (0.1, 0.1, 0.1))

    return Job(work, _rays(rng), (0.0, -rays.GRAVITY_M_S2, 0.0))


@case(aiming, tolerance=5e-6)
def aimed_rays(rng: Rng) -> Job:
    def work(uniforms: Array, windows: Any) -> Any:
        return (
            aiming.lines(list(uniforms), windows),
            aiming.open_phase(uniforms[0], 2 + uniforms[1], 0.1, uniforms[2]),
            aiming.peaked(uniforms[3], 0.1, 0.05 * uniforms[0], 0.02 + 0.01 * uniforms[1]),
        )

    source = aiming.Window((0.0, 0.0), (0.05, 0.04))
    windows = source, aiming.Window((0.002, 0.0), (0.015, 0.02), z=1.5)
    return Job(work, rng.random((4, _COUNT)), windows)


@case(mirrors, tolerance=1e-5)
def elliptic_guide(rng: Rng) -> Job:
    def work(own: rays.Rays, coating: mirrors.Coating, profile: rays.Vector) -> Any:
        walls = [mirrors.ellipse(axis, profile, coating, None) for axis in (0, 1)]
        end = mirrors.plane((0.0, 0.0, 1.0), 10.0, None, None)
        return _survivors(rays.to_plane(mirrors.bounce(own, walls, end, None), 10.0))

    return Job(work, _rays(rng), _COATING, (4e-4, 2e-4, -2e-5))


@case(unfolding, tolerance=2e-5)
def unfolded_guides(rng: Rng) -> Job:
    def work(own: rays.Rays, coating: mirrors.Coating, length: Array, half: Array) -> Any:
        pair = coating, coating
        x = unfolding.wedge(own.x, own.vx, own.vz, (half, 0.7 * half), length, pair, own.alive)
        y = unfolding.straight(own.y, own.vy, length / own.vz, half, pair)
        bent = unfolding.arc(own.x + half, own.vx / own.vz, own.vz, 1e3, 2 * half, 0.01, pair)
        return _survivors(unfolding.joined(own, length, x, y, True)), bent

    return Job(work, _rays(rng), _COATING, 10.0, 0.016)


@case(scattering, tolerance=1e-4)
def samples(rng: Rng) -> Job:
    """Spheres, a moderator's spectrum, and graphite at its Bragg angle for 4 Å."""

    def work(x: Array, *crystal: Any) -> Any:
        spheres = scattering.sphere_form(x), scattering.sphere_total(x)
        return spheres, scattering.maxwellian(x, 25.0), scattering.mosaic_reflection(*crystal)

    velocity = tuple(rng.normal([[590], [0], [794]], 4, (3, _COUNT)))
    crystal = (1.0, 0.0, 0.0), 1.8734, 1, (0.0, 0.004, 0.004), rng.normal(size=_COUNT)
    return Job(work, rng.uniform(0.8, 12, _COUNT), velocity, *crystal)


@case(tally, tolerance=5e-6)
def monitor(rng: Rng) -> Job:
    def work(weights: Array, places: Array) -> Any:
        halves = (tally.sums(w, w, [u]) for w, u in zip(weights, places, strict=True))
        return tally.reading(tally.merged(*halves), 2 * _COUNT)

    return Job(work, rng.exponential(1e6, (2, 8, _COUNT)), rng.normal(1, 1, (2, 8, _COUNT)))
