"""Scattering by dilute spheres and by mosaic crystals."""

import jax.numpy as jnp
from jaxtyping import Array

from probegym.kernels.neutron.rays import K_TO_V, Vector, along, cross, dot, scaled
from probegym.kernels.numerics import FWHM_PER_SIGMA, Number
from probegym.kernels.trigonometry import arctan2, sin_and_cos

FWHM_TO_RMS = 1 / FWHM_PER_SIGMA


def sphere_form(x: Array) -> Array:
    """(3 (sin x − x cos x)/x³)², for x = qR."""
    (sine, cosine), square = sin_and_cos(x), x * x
    series = 1 - square / 10 * (1 - square / 28 * (1 - square / 54))
    return jnp.where(x < 0.5, series, 3 * (sine - x * cosine) / (x * square)) ** 2


def sphere_total(x: Array) -> Array:
    """The integral of `sphere_form(u)` · u from 0 to x."""
    (sine, cosine), square = sin_and_cos(x), x * x
    series = square / 2 * (1 - square / 10 * (1 - square * 2 / 35))
    closed = 9 / 4 * (1 - (1 - 2 * sine * cosine / x + sine**2 / square) / square)
    return jnp.where(x < 0.5, series, closed)


def mosaic_reflection(
    velocity: Vector, normal: Vector, q: Number, order: int, rms: Vector, deviate: Array
) -> tuple[Array, Vector]:
    """The chance of a Bragg reflection relative to its peak, and the reflected velocity.

    The crystallites' normals are Gaussian about `normal`, with the rms tilts rms[1] towards y and
    rms[2] towards z. The tilt in the plane of incidence is what Bragg's law asks for; the one
    across it follows from the standard normal `deviate`. Order 0 stands for the nearest.
    """
    speed, across = jnp.sqrt(dot(velocity, velocity)), dot(velocity, normal)
    unit = q * K_TO_V / 2
    n = order or jnp.maximum(jnp.floor(jnp.abs(across) / unit + 0.5), 1)
    n = n if order else jnp.where((n * unit > speed) & (n > 1), n - 1, n)
    sin_bragg = n * unit / speed
    cos_bragg = jnp.sqrt(jnp.maximum(1 - sin_bragg**2, 1e-12))
    sin_in = jnp.abs(across) / speed
    cos_in = jnp.sqrt(jnp.maximum(1 - sin_in**2, 1e-12))
    miss = arctan2(sin_bragg, cos_bragg) - arctan2(sin_in, cos_in)

    facing = scaled(normal, -jnp.sign(across))
    forward = scaled(along(velocity, -across, normal))
    sideways = cross(facing, forward)

    def covariance(a: Vector, b: Vector) -> Number:
        return a[1] * b[1] * rms[1] ** 2 + a[2] * b[2] * rms[2] ** 2

    variance = covariance(forward, forward)
    tilt = -miss * covariance(forward, sideways) / variance
    tilt += deviate * rms[1] * rms[2] / jnp.sqrt(variance)
    ahead = scaled(velocity)
    radial = scaled(along(along(facing, sin_in, ahead), tilt, sideways), cos_bragg)
    reflected = along(velocity, 2 * speed * sin_bragg, along(radial, -sin_bragg, ahead))
    return jnp.where(sin_bragg < 1, jnp.exp(-(miss**2) / (2 * variance)), 0), reflected


def maxwellian(wavelength: Array, kelvin: Number) -> Array:
    """The flux per Å of a moderator, 2a² exp(−a/λ²)/λ⁵ with a = 949 K·Å²/T; its integral is 1."""
    ratio = 949.0 / kelvin / wavelength**2
    return 2 * ratio**2 * jnp.exp(-ratio) / wavelength  # type: ignore[no-any-return]
