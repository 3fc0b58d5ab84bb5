"""Cases for the electron microscope: a 200 keV probe in a thin crystal."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from probegym.benchmarks.doctor.cases import Job, Rng, case
from probegym.kernels.stem import (
    atom,
    filters,
    grid,
    inpaint,
    multislice,
    optics,
    potential,
    prism,
    render,
    resample,
)
from probegym.physics.stem.plan import lobato_table


def _grid(pixels: int, pixel_a: float = 0.125) -> grid.Grid:
    extent_a: Any = np.full(2, pixels * pixel_a)
    return grid.Grid((pixels, pixels), extent_a)


def _stack(rng: Rng, exits: list[int]) -> multislice.Stack:
    """Slices of columns 4 Å apart, in a box of 8 Å."""
    across = np.exp(12 * (np.cos(np.arange(64) * np.pi / 16) - 1))
    phases = rng.uniform(0.3, 1, (len(exits), 1, 1)) * np.outer(across, across)
    sections = 1e-2 * np.stack([phases, phases**2], 1)
    fields: Any = np.exp(1j * phases), sections, np.full(len(exits), 2.0), np.array(exits)
    beam: Any = _grid(64), 2.6, 200.0, np.array([1.0, -2.0]), max(exits) + 1
    return multislice.Stack(*fields, *beam)


def _window(pixels: int) -> multislice.Window:
    """With a probe of 20 mrad, a little out of focus, and a bright and a dark field."""
    k = np.hypot(*np.meshgrid(*[np.fft.fftfreq(pixels, 0.125)] * 2))
    probe, detectors = (k < 0.8) * np.exp(2.4j * k**2), 1.0 * np.stack([k < 0.49, k > 1.21])
    fields: Any = _grid(pixels), probe, detectors, (16, 16)
    return multislice.Window(*fields)


def _complex(rng: Rng, *shape: int) -> Any:
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


@case(atom, optics, grid, tolerance=5e-6)
def atom_spectra(rng: Rng) -> Job:
    def work(own: atom.Atom, probe: optics.Probe, detectors_mrad: Array, *grids: Any) -> Any:
        return (
            optics.probe_spectrum(probe, grids[0]),
            atom.transmission_spectra(own, probe.energy_kev, *grids),
            atom.diffuse_spectra(own, probe, detectors_mrad, 1 / grids[1].pixel_a[0] / 3, *grids),
        )

    beam: Any = 200.0, 20.0, 30.0, 10.0, 25.0, 300.0, 70.0, 1e4
    strontium: Any = lobato_table()[38], 0.084
    grids = _grid(64, 0.05), _grid(64)
    return Job(work, atom.Atom(*strontium), optics.Probe(*beam), np.array([[30.0, 60]]), *grids)


@case(potential, tolerance=2e-5)
def slices(rng: Rng) -> Job:
    atoms: Any = rng.uniform(0, 8, (2, 1, 2, 16, 2)), rng.uniform(0.5, 1, (2, 1, 2, 16))
    squares = np.add.outer(np.fft.fftfreq(64, 0.125) ** 2, np.fft.rfftfreq(64, 0.125) ** 2)
    spectra = rng.uniform(0.05, 0.2, (2, 4, 1, 1)) * np.exp(-0.5 * squares)
    grids = _grid(64), _grid(32, 0.25)
    return Job(potential.slice_fields, potential.Layer(*atoms), spectra, *grids, 1.3)


@case(multislice, tolerance=1e-5)
def multislice_scan(rng: Rng) -> Job:
    stack, positions_a = _stack(rng, [-1, -1, 0, -1, -1, 1]), rng.uniform(3, 5, (2, 2))
    return Job(multislice.scan_probes, stack, _window(48), positions_a)


@case(multislice, tolerance=2e-5)
def multislice_gradient(rng: Rng) -> Job:
    def signal(transmissions: Array, positions_a: Array, stack: Any, window: Any) -> Array:
        stack = dataclasses.replace(stack, transmissions=transmissions)
        return multislice.scan_probes(stack, window, positions_a).signals[..., 1].sum()

    stack, positions_a = _stack(rng, [-1, -1, -1, 0]), np.array([[4.3, 3.8]])
    return Job(jax.grad(signal, (0, 1)), stack.transmissions, positions_a, stack, _window(48))


@case(prism, tolerance=1e-5)
def prism_row(rng: Rng) -> Job:
    def work(stack: multislice.Stack, window: multislice.Window, beams: Array, xs_a: Array) -> Any:
        waves = prism.scatter_beams(stack, window, beams, (64, 64))
        return prism.assemble_row(waves, beams, 2, window, xs_a, xs_a[0])

    beams, xs_a = np.indices((5, 5)).reshape(2, -1).T - 2, rng.uniform(3, 5, 4)
    return Job(work, _stack(rng, [-1, -1, 0]), _window(32), beams, xs_a)


@case(resample, tolerance=1e-5)
def resampling(rng: Rng) -> Job:
    lines: Any = [(rng.uniform(1, 4, 64), 0.3, 1.2, 16, periodic) for periodic in (True, False)]
    axes = tuple(resample.Interpolator(*own) for own in lines)
    return Job(resample.resample, rng.random((16, 16, 2)), axes, 0.4)


@case(render, tolerance=2e-5)
def tile(rng: Rng) -> Job:
    def work(lattice: Any, modulation: Any, centres_a: Array, variants: Array, xs_a: Array) -> Any:
        perfect = render.render_lattice(lattice, xs_a, xs_a)
        return (
            perfect,
            render.render_stamps(modulation.stamps, centres_a, variants, xs_a, xs_a),
            render.render_modulation(modulation, xs_a, xs_a),
            render.interpolate(perfect, 3 * xs_a, 4 * xs_a),
        )

    orders = np.arange(-4, 4) / 3.905
    lattice: Any = orders, orders, _complex(rng, 8, 8)
    stamps: Any = *_complex(rng, 2, 2, 4, 8), 3.0
    sites: Any = rng.uniform(0, 3, (2, 2)), np.full(2, 3.905), rng.normal(size=(8, 8, 2)), (4, 4)
    modulation = render.Modulation(render.Stamps(*stamps), *sites)
    defects = rng.uniform(1, 9, (8, 2)), rng.integers(2, size=8)
    return Job(work, render.LatticeImage(*lattice), modulation, *defects, np.linspace(1, 9, 64))


@case(filters, tolerance=5e-6)
def blur_and_shift(rng: Rng) -> Job:
    def work(image: Array, sigma_px: Array, shifts_px: Array) -> Any:
        blurred = filters.blurred(image, filters.blur_matrix(sigma_px, len(image)))
        return blurred, filters.shift_rows(blurred, *shifts_px)

    return Job(work, rng.normal(size=(64, 64)), 1.5, rng.normal(size=(2, 64)))


@case(inpaint, tolerance=2e-6)
def inpainting(rng: Rng) -> Job:
    return Job(inpaint.inpaint, rng.random((32, 32)), rng.random((32, 32)) < 0.3, 50)
