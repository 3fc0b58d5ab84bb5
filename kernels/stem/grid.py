"""Periodic rectangular grids. Arrays on them are [row = y, column = x]."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from probegym.kernels.numerics import safe_sqrt


class Grid(eqx.Module):
    """`shape` is (rows, columns); `extent_a` is (x, y), as every position is."""

    shape: tuple[int, int] = eqx.field(static=True)
    extent_a: Float[Array, "2"]

    @property
    def pixel_a(self) -> Float[Array, "2"]:
        return self.extent_a / jnp.asarray(self.shape[::-1], self.extent_a.dtype)

    def frequencies(self, half: bool = False) -> tuple[Float[Array, "1 x"], Float[Array, "y 1"]]:
        """(kx, ky) in 1/Å in FFT order; with `half`, the kx ≥ 0 of a real transform."""
        rows, columns = self.shape
        ix = np.arange(columns // 2 + 1) if half else fft_indices(columns)
        dtype = self.extent_a.dtype
        return (
            jnp.asarray(ix, dtype)[None, :] / self.extent_a[0],
            jnp.asarray(fft_indices(rows), dtype)[:, None] / self.extent_a[1],
        )

    def radii(self, half: bool = False) -> Float[Array, "y x"]:
        """|k| in 1/Å."""
        kx, ky = self.frequencies(half)
        return safe_sqrt(kx**2 + ky**2)

    def disc(self, radius: Float[Array, ""]) -> Float[Array, "y x"]:
        """The share of each Fourier pixel inside |k| < `radius`.

        The edge is a ramp one pixel wide, so sums over the disc are smooth in its radius.
        """
        kx, ky = self.frequencies()
        k = self.radii()
        along = safe_sqrt((kx / self.extent_a[0]) ** 2 + (ky / self.extent_a[1]) ** 2)
        width = along / jnp.where(k > 0, k, 1)
        ramp = (radius - k) / jnp.where(k > 0, width, 1) + 0.5
        centre = jnp.pi * radius**2 * jnp.prod(self.extent_a)
        return jnp.clip(jnp.where(k > 0, ramp, centre), 0, 1)


def fft_indices(n: int) -> np.ndarray:
    """0, 1, ..., -2, -1: the integer frequencies of an n-point transform."""
    return np.fft.ifftshift(np.arange(n) - n // 2)


def crop_spectrum(
    spectrum: Complex[Array, "... y x"], shape: tuple[int, int]
) -> Complex[Array, "... rows columns"]:
    """Keep the lowest `shape` frequencies of a spectrum in FFT order."""
    for axis, n in zip((-2, -1), shape, strict=True):
        size = spectrum.shape[axis]
        low = jax.lax.slice_in_dim(spectrum, 0, n - n // 2, axis=axis)
        high = jax.lax.slice_in_dim(spectrum, size - n // 2, size, axis=axis)
        spectrum = jnp.concatenate([low, high], axis)
    return spectrum
