"""PRISM: propagate plane waves once, then assemble every probe from them.

The plane waves are those of the window's Fourier grid, so a sum of them is a lattice of probes
one window apart, from which the window cuts one (Ophus's interpolation factor is box/window).
Plane waves and scan positions both form grids, so the sum separates into two short ones.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, Int

from probegym.kernels.batching import map_batches
from probegym.kernels.numerics import phasor
from probegym.kernels.stem.grid import Grid, crop_spectrum
from probegym.kernels.stem.multislice import Readout, Stack, Window, propagate
from probegym.kernels.stem.optics import propagators

TAPER_A = 1.0
"""Plane waves fade over this distance at the edges of a box that they do not fit periodically."""


def scatter_beams(
    stack: Stack,
    window: Window,
    beams: Int[Array, "beam 2"],
    shape: tuple[int, int],
    batch: int = 1,
) -> Complex[Array, "beam exit y x"]:
    """The exit waves of unit plane waves, given as (x, y) indices of the window's frequencies.

    They are returned in real space on a grid of `shape`, which has the window's pixel: that need
    only resolve the detectors, so it is usually coarser than the stack's. Each is first
    propagated back to mid-depth, which leaves its pattern alone and halves the distance that a
    scattered electron lies from its probe.
    """
    box = stack.grid
    travelled_a = jnp.cumsum(stack.distances_a) - stack.distances_a[0]
    slots = jnp.arange(stack.exit_count, dtype=stack.exits.dtype)[:, None]
    back_a = -jnp.sum(jnp.where(stack.exits[None] == slots, travelled_a[None], 0), axis=1) / 2
    back_x, back_y = propagators(
        back_a, stack.tilt_mrad, stack.energy_kev, Grid(shape, box.extent_a)
    )

    def plane_wave(index: Array, axis: int) -> Array:
        size = box.shape[1 - axis]
        period = size * window.grid.shape[1 - axis] // shape[1 - axis]
        pixel = jnp.arange(size, dtype=jnp.int32)
        wave = phasor(2 * jnp.pi * (index * pixel % period).astype(box.extent_a.dtype) / period)
        if size % period == 0:
            return wave
        to_edge = jnp.minimum(pixel, size - pixel).astype(box.extent_a.dtype) * box.pixel_a[axis]
        return wave * jnp.sin(jnp.pi / 2 * jnp.minimum(to_edge / TAPER_A, 1)) ** 2

    def read(spectrum: Array, _: Array) -> Array:
        return crop_spectrum(spectrum, shape) * (shape[0] * shape[1] / spectrum.size)

    def one(beam: Array) -> Array:
        along_x, along_y = (jnp.fft.fft(plane_wave(beam[axis], axis)) for axis in (0, 1))
        spectra = propagate(jnp.outer(along_y, along_x), box, jnp.zeros(2, jnp.int32), stack, read)
        return jnp.fft.ifft2(spectra * (back_x * back_y))

    return map_batches(one, beams, batch)


def assemble_row(
    waves: Complex[Array, "beam exit y x"],
    beams: Int[Array, "beam 2"],
    reach: int,
    window: Window,
    xs_a: Float[Array, " column"],
    y_a: Float[Array, ""],
    batch: int = 1,
) -> Readout:
    """Read out the probes along one row of a scan, from the result of `scatter_beams`.

    No beam's x index exceeds ±`reach`. Waves past the end of `beams` are ignored.
    """
    _, exits, box_rows, box_columns = waves.shape
    rows, columns = window.grid.shape
    ix, iy = beams.T
    kx = jnp.arange(-reach, reach + 1, dtype=xs_a.dtype) / window.grid.extent_a[0]
    shift_y = phasor(-2 * jnp.pi * y_a * iy.astype(xs_a.dtype) / window.grid.extent_a[1])
    weights = window.probe[iy, ix] * shift_y / (rows * columns)
    top = window.corner_px(jnp.stack([y_a, y_a]))[1]
    kept = (top + jnp.arange(rows, dtype=jnp.int32)) % box_rows
    lines = waves.reshape(-1, box_columns)

    def add(beam: Array, strips: Array) -> Array:
        first = (beam * exits + jnp.arange(exits, dtype=jnp.int32)) * box_rows
        part = weights[beam] * jnp.take(lines, first[:, None] + kept[None], axis=0, mode="clip")
        column = ix[beam] + reach
        updated: Array = jax.lax.dynamic_update_index_in_dim(
            strips, strips[column] + part, column, 0
        )
        return updated

    empty = jnp.zeros((len(kx), exits, rows, box_columns), waves.dtype)
    strips = jax.lax.fori_loop(0, len(beams), add, empty)
    strips = jnp.concatenate([strips, strips[..., :columns]], axis=-1)

    def one(x_a: Array) -> Readout:
        left = window.corner_px(jnp.stack([x_a, x_a]))[0] % box_columns
        shift = phasor(-2 * jnp.pi * x_a * kx)
        parts = jax.lax.dynamic_slice_in_dim(strips, left, columns, axis=-1)
        return jax.vmap(window.read)(jnp.fft.fft2(sum(shift[i] * parts[i] for i in range(len(kx)))))

    return map_batches(one, xs_a, batch)
