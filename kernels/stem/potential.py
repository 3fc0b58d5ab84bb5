"""Transmission functions of slices, with exact sub-pixel positions."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from probegym.kernels.numerics import matmul, phasor
from probegym.kernels.stem.grid import Grid, crop_spectrum
from probegym.kernels.stem.optics import band_mask


class Layer(eqx.Module):
    """Atoms that do not hide each other, grouped by kind. Padding has weight 0."""

    positions_a: Float[Array, "*stack kind atom 2"]
    weights: Float[Array, "*stack kind atom"]


def superpose(
    layer: Layer, spectra: Float[Array, "kind field y half"], grid: Grid
) -> Float[Array, "field y x"]:
    """Σ_atoms weight·profile(r − r_atom), for real profiles given by their spectra.

    The phase factors exp(−2πik·r) are separable, so their sum is a matrix product: exact in
    position and linear in the number of atoms. Large specimens are cut into boxes of fixed
    size, which keeps the cost linear in area too.
    """
    kx, ky = grid.frequencies(half=True)
    x, y = layer.positions_a[..., 0], layer.positions_a[..., 1]
    along_x = phasor(-2 * jnp.pi * x[:, :, None] * kx[None])
    along_y = phasor(-2 * jnp.pi * ky[None] * y[:, None, :]) * layer.weights[:, None, :]
    structure = matmul(along_y, along_x)
    spectrum = sum(table * factor[None] for table, factor in zip(spectra, structure, strict=True))
    inverse = jnp.fft.irfft2 if jax.default_backend() == "cpu" else strict_irfft2
    return inverse(jnp.asarray(spectrum), grid.shape) / jnp.prod(grid.pixel_a)


def strict_irfft2(spectrum: Complex[Array, "*batch y half"], shape: tuple[int, int]) -> Array:
    """`irfft2`, having dropped the imaginary parts that no real field has.

    An atom between pixels leaves some at the Nyquist frequency. A CPU ignores them, but what
    cuFFT makes of them is undefined.
    """
    rows = jnp.fft.ifft(spectrum, axis=-2)
    paired = 2 * jnp.arange(rows.shape[-1]) % shape[1] > 0
    return jnp.fft.irfft(jnp.where(paired, rows, rows.real), shape[1])


def slice_fields(
    slices: Layer,
    spectra: Float[Array, "kind field y half"],
    fine_grid: Grid,
    grid: Grid,
    band_per_a: Float[Array, ""],
) -> tuple[Complex[Array, "slice y x"], Float[Array, "slice detector y x"]]:
    """Each slice's band-limited transmission function and incoherent cross-sections, on `grid`.

    `slices` is stacked [slice, layer]: an atom lies wholly in its slice (infinite projection),
    and the layers of a slice multiply. `spectra` holds, on `fine_grid`, the three fields of
    `transmission_spectra` and then any of `diffuse_spectra`. An atom's weight is its occupancy:
    it mixes the atom with vacuum in the mean transmission function.
    """
    mask = band_mask(grid.radii(), band_per_a)
    scale = mask.size / (fine_grid.shape[0] * fine_grid.shape[1])

    def resample(field: Array, weight: Array | float) -> Array:
        return jnp.fft.ifft2(crop_spectrum(jnp.fft.fft2(field), grid.shape) * (scale * weight))

    @jax.checkpoint
    def one(layers: Layer) -> tuple[Array, Array]:
        fields = jax.lax.map(lambda layer: superpose(layer, spectra, fine_grid), layers)
        cores = jax.lax.complex(1 + fields[:, 1], fields[:, 2])
        transmission = phasor(fields[:, 0].sum(axis=0)) * jnp.prod(cores, axis=0)
        return resample(transmission, mask), resample(fields[:, 3:].sum(axis=0), 1.0).real

    stacks: tuple[Array, Array] = jax.lax.map(one, slices)
    return stacks
