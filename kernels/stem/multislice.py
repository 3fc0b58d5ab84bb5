"""Multislice propagation of probes, each in its own window of a box."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, Int

from probegym.kernels.batching import map_batches
from probegym.kernels.numerics import matmul, phasor, power
from probegym.kernels.stem.grid import Grid, crop_spectrum
from probegym.kernels.stem.optics import band_mask, propagators


class Stack(eqx.Module):
    """The slices of one box, on `grid`. A wave travels `distances_a`, then meets the slice.

    The wave is read out after each slice whose entry of `exits` is not −1, into that position of
    the result. Without thermal cross-sections, `cross_sections` has no detectors.
    """

    transmissions: Complex[Array, "slice y x"]
    cross_sections: Float[Array, "slice detector y x"]
    distances_a: Float[Array, " slice"]
    exits: Int[Array, " slice"]
    grid: Grid
    band_per_a: Float[Array, ""]
    energy_kev: Float[Array, ""]
    tilt_mrad: Float[Array, "2"]
    exit_count: int = eqx.field(static=True)


class Readout(eqx.Module):
    """What is recorded per probe. `patterns` has no pixels unless they were asked for."""

    signals: Float[Array, "*probe exit detector"]
    patterns: Float[Array, "*probe exit ky kx"]


class Window(eqx.Module):
    """The periodic patch in which one probe is followed."""

    grid: Grid
    probe: Complex[Array, "y x"]
    detectors: Float[Array, "detector y x"]
    pattern_shape: tuple[int, int] = eqx.field(static=True)

    def corner_px(self, position_a: Float[Array, "2"]) -> Int[Array, "2"]:
        """The (x, y) pixel of the box at which the window centred on a position starts."""
        corner = (position_a - self.grid.extent_a / 2) / self.grid.pixel_a
        return jnp.round(corner).astype(jnp.int32)

    def read(self, spectrum: Complex[Array, "y x"]) -> Readout:
        """Detector signals and the diffraction pattern, with k = 0 at index shape // 2."""
        flat = self.detectors.reshape(len(self.detectors), -1)
        pattern = power(crop_spectrum(spectrum, self.pattern_shape))
        signals = matmul(flat, power(spectrum).ravel())
        return Readout(signals, jnp.fft.fftshift(pattern))


def propagate(
    spectrum: Complex[Array, "y x"],
    grid: Grid,
    corner_px: Int[Array, "2"],
    stack: Stack,
    read: Callable[[Array, Array], Any],
) -> Any:
    """Carry a wave through the part of `stack` that starts at `corner_px` and spans `grid`.

    Each step is ψ ← FFT[t·IFFT(P·ψ)], with P band-limited. Returns, stacked over the exits,
    `read(spectrum, diffuse)`, where `diffuse` is Σ_slices ∫|ψ|²σ so far for each detector.
    """
    along_x, along_y = propagators(stack.distances_a, stack.tilt_mrad, stack.energy_kev, grid)
    mask = band_mask(grid.radii(), stack.band_per_a)
    detectors = stack.cross_sections.shape[1]
    (x, y), zero = corner_px, jnp.int32(0)

    # Indexing slice and window at once never copies a whole slice of the box.
    @jax.checkpoint
    def advance(carry: tuple[Array, Array], index: Array) -> tuple[Array, Array]:
        spectrum, diffuse = carry
        wave = jnp.fft.ifft2(spectrum * (along_x[index] * along_y[index] * mask))
        if detectors:
            start, size = (index, zero, y, x), (1, detectors, *grid.shape)
            sigma = jax.lax.dynamic_slice(stack.cross_sections, start, size)[0]
            diffuse += wave.size * jnp.sum(sigma * power(wave)[None], axis=(1, 2))
        transmission = jax.lax.dynamic_slice(stack.transmissions, (index, y, x), (1, *grid.shape))
        return jnp.fft.fft2(wave * transmission[0]), diffuse

    start = spectrum, jnp.zeros(detectors, mask.dtype)
    indices = jnp.arange(len(stack.exits), dtype=jnp.int32)
    if stack.exit_count == 1:
        end, _ = jax.lax.scan(lambda carry, index: (advance(carry, index), None), start, indices)
        return jax.tree.map(lambda leaf: leaf[None], read(*end))

    def advance_and_read(carry: tuple[Any, Any], index: Array) -> tuple[tuple[Any, Any], None]:
        state, slot = advance(carry[0], index), stack.exits[index]

        def store(out: Any) -> Any:
            return jax.tree.map(lambda old, new: old.at[slot].set(new), out, read(*state))

        return (state, jax.lax.cond(slot >= 0, store, lambda out: out, carry[1])), None

    empty = jax.tree.map(
        lambda leaf: jnp.zeros((stack.exit_count, *leaf.shape), leaf.dtype),
        jax.eval_shape(read, *start),
    )
    return jax.lax.scan(advance_and_read, (start, empty), indices)[0][1]


def scan_probes(
    stack: Stack, window: Window, positions_a: Float[Array, "probe 2"], batch: int = 1
) -> Readout:
    """Scan probes at (x, y) positions measured from the box's corner, `batch` at a time."""
    kx, ky = window.grid.frequencies()
    room = jnp.array([b - w for b, w in zip(stack.grid.shape, window.grid.shape, strict=True)])

    def read(spectrum: Array, diffuse: Array) -> Readout:
        elastic = window.read(spectrum)
        return Readout(elastic.signals + diffuse, elastic.patterns) if diffuse.size else elastic

    def one(position_a: Array) -> Readout:
        corner = jnp.clip(window.corner_px(position_a), 0, room[::-1].astype(jnp.int32))
        x, y = position_a - corner.astype(kx.dtype) * window.grid.pixel_a
        spectrum = window.probe * (phasor(-2 * jnp.pi * kx * x) * phasor(-2 * jnp.pi * ky * y))
        readout: Readout = propagate(spectrum, window.grid, corner, stack, read)
        return readout

    return map_batches(one, positions_a, batch)
