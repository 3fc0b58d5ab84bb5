"""Cases for the tunnelling microscope: a stepped noble metal with adatoms."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from probegym.benchmarks.doctor.cases import Job, Rng, case, narrow_jit, plain_jit
from probegym.kernels.stm import (
    force,
    junction,
    manipulation,
    scanning,
    special,
    surface,
    surface_state,
    tip,
    waves,
)

_STEPS: Any = np.array([-1e3, -9, 6, 1e3]), 0.4, np.array([[0.5, 0.2, 1.0]]), 0.21, 2.0
_PLANE: Any = np.array([1e-3, -2e-3]), 0.256, 0.3, 0.005
_TERRAIN = surface.Terrain(*_STEPS, *_PLANE)
_APEXES = np.array([[0, 0, 0, 1], [1.2, 0.5, -0.04, 0.7], [0, 0, 0, 0], [0, 0, 0, 0]])
_DOUBLE: Any = _APEXES, 1.0, 0.08, 1e-4, 4.2, np.array([-0.2, 0.5, 0.05]), 0.0, np.bool_(False)
_TIP = tip.Tip(*_DOUBLE)
_JUNCTION, _BAND = junction.Junction(_TIP), surface_state.Band()


def _ring(count: int, radius_nm: float) -> Any:
    angles = 2 * np.pi * np.arange(count) / count
    return radius_nm * np.stack([np.cos(angles), np.sin(angles)], 1)


@case(special, tolerance=1e-5)
def bessel_and_struve(rng: Rng) -> Job:
    return Job(lambda x: (special.bessel(x), special.struve(x)), np.geomspace(0.01, 60, 512))


@case(junction, tolerance=5e-6, jit=plain_jit)
def tunnelling(rng: Rng) -> Job:
    def work(own: junction.Junction, band: surface_state.Band, bias_v: Array) -> Any:
        gap_nm = junction.gap(own, partial(surface_state.density, band), bias_v, 0.5)
        return gap_nm, junction.window(own, band, bias_v, gap_nm, 0.01)

    return Job(work, _JUNCTION, _BAND, -0.3)


@case(scanning, surface, tolerance=1e-5, jit=plain_jit)
def constant_current(rng: Rng) -> Job:
    def work(*scan: Any) -> Any:
        return scanning.constant_current(*scan)[:2]

    stripes: Any = rng.random((4, 4, 5)), 20.0, 6.3, 30.0, 0.5, 0.01, 0.4, 2.0
    bumps: Any = np.column_stack([rng.uniform(-6, 6, (4, 2)), np.full((4, 2), [0.08, 0.3])])
    sample = surface.Surface(_TERRAIN, bumps, surface.Herringbone(*stripes))
    xs = np.linspace(-8, 8, 64)
    lines = np.stack(np.meshgrid(np.concatenate([xs, xs[::-1]]), xs[::8]), -1)
    return Job(work, sample, _JUNCTION, lines, 2e-3, scanning.Loop())


@case(waves, surface_state, tolerance=2e-5)
def corral(rng: Rng) -> Job:
    ring, points = (_ring(16, 2.5), np.ones(16, bool)), rng.uniform(-4, 4, (256, 2))
    return Job(waves.among_atoms, _BAND, np.array([-0.3, -0.1, 0.05]), *ring, points)


@case(surface_state, tolerance=2e-5, jit=narrow_jit)
def surface_state_gradient(rng: Rng) -> Job:
    work = jax.value_and_grad(surface_state.at_point, (1, 2))
    return Job(work, _BAND, -0.1, _ring(16, 2.5), np.ones(16, bool), np.array([0.4, -0.7]))


@case(force, tolerance=1e-5, jit=plain_jit)
def frequency_shifts(rng: Rng) -> Job:
    def work(forces: force.Forces, sensor: force.Sensor, z_nm: Array) -> Any:
        shifts_hz = force.frequency_shift(lambda z: forces.total(z, 1.0, 1.0), z_nm, sensor)
        return shifts_hz, force.sader_jarvis(z_nm, shifts_hz, sensor)

    return Job(work, force.Forces(), force.Sensor(), np.linspace(0.4, 1.4, 64))


@case(tip, tolerance=2e-6, jit=plain_jit)
def tip_changes(rng: Rng) -> Job:
    def work(own: tip.Tip, luck: Array) -> Any:
        pulsed = tip.pulsed(tip.changed(own, luck[0]), 3.0, False, luck[1])
        return tip.crashed(tip.poked(pulsed, 0.5, 0.02, False, luck[2]), luck[3]).apexes

    return Job(work, _TIP, rng.random((4, tip.LUCK)))


@case(manipulation, tolerance=1e-6, jit=plain_jit)
def dragging(rng: Rng) -> Job:
    def work(*stroke: Any) -> Any:
        atoms, _, moves = manipulation.drag(*stroke)
        return atoms.positions_nm, moves.atom

    places = manipulation.nearest_site(_TERRAIN, np.array([[0.0, 0], [3, -2]]))
    atoms: Any = places, np.ones(2, bool), np.full(2, 200.0), *np.zeros((2, 2), bool)
    grip, debris = manipulation.Grip(10.0, 5.0, 0.45, 0.01), np.array([[4, 4, 0.1, 0.3]])
    path = np.linspace([0.0, 0], [1.3, 0.7], 33), np.ones(32, bool), 60.0, 0.5, rng.random((32, 2))
    return Job(work, _TERRAIN, debris, grip, _TIP, manipulation.Atoms(*atoms), *path)
