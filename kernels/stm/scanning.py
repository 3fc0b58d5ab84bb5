"""Constant-current imaging: the height that a tip seeks, and the loop that follows."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from probegym.kernels.batching import when
from probegym.kernels.numerics import Number
from probegym.kernels.stm import waves
from probegym.kernels.stm.junction import Junction, Window
from probegym.kernels.stm.surface import Blur, Points, Surface, heights
from probegym.kernels.stm.surface_state import Band


class Loop(NamedTuple):
    """The open loop is 2κ (P + K/s) exp(−s·delay)/(1 + s·response), so it lags by 1/(2κK)."""

    proportional_nm: Number = 0.003
    integral_nm_per_s: Number = 50.0
    response_s: Number = 1 / (2 * math.pi * 1500)
    delay_s: Number = 60e-6


def blur_of(junction: Junction) -> Blur:
    """Shapes are blurred by √(R/2κ)."""
    return Blur(jnp.sqrt(junction.tip.radius_nm / (2 * junction.kappa)), junction.tip.width_nm)


def sought(
    surface: Surface,
    junction: Junction,
    points: Points,
    slope: Number = 0.0,
    sums: Float[Array, "apex 2 point"] | None = None,
) -> tuple[Array, Array]:
    """The height ln Σ wⱼ (1 + f⟨S⟩) exp(2κ(h(r + rⱼ) + zⱼ)) / 2κ, and (dI/dV)/I there in 1/V.

    `slope` is that of a `Window`, and `sums` its weights·S under each apex. Since the feedback
    holds I, a wave at any energy of the window shows in dI/dV: that is the setpoint effect.
    """
    decay, blur, apexes = 2 * junction.kappa, blur_of(junction), junction.tip.apexes

    def add(total: tuple[Array, Array], own: tuple[Array, Array | None]) -> tuple[Array, Array]:
        apex, (current, change) = own[0], (0.0, 0.0) if own[1] is None else own[1]
        height = heights(surface, points + apex[None, :2], blur) + apex[2]
        height += jnp.log(jnp.maximum(apex[3] * (1 + current), 1e-6)) / decay
        lesser = jnp.exp(-decay * jnp.abs(height - total[0]))
        joint = jnp.maximum(height, total[0]) + jnp.log1p(lesser) / decay
        share = jnp.where(height > total[0], 1, lesser) / (1 + lesser)
        return joint, total[1] + share * ((slope + change) / (1 + current) - total[1])

    def step(total: tuple[Array, Array], own: tuple[Array, Array | None]) -> tuple[object, None]:
        return when(own[0][3] > 0, lambda: add(total, own), total), None

    zero = jnp.zeros(len(points), points.dtype)
    found: tuple[Array, Array] = jax.lax.scan(step, (zero - 1e4, zero), (apexes, sums))[0]  # type: ignore[arg-type]
    return found


def closed_loop(loop: Loop, kappa: Number, frequency_hz: Array) -> Array:
    """The share of a height's wave that the tip follows."""
    s = 2j * math.pi * frequency_hz
    gain = (
        2 * kappa * (loop.proportional_nm * s + loop.integral_nm_per_s) * jnp.exp(-s * loop.delay_s)
    )
    return jnp.asarray(gain / (gain + s * (1 + s * loop.response_s)))


def follow(
    signal: Float[Array, "*line pixel"],
    dwell_s: Number,
    loop: Loop | None = None,
    kappa: Number = 0.0,
) -> Array:
    """A signal in the order of its acquisition, blurred by one pixel, and then followed by the
    loop.

    It is taken as periodic, which a line and its retrace are.
    """
    count = signal.shape[-1]
    cycles = jnp.fft.rfftfreq(count, dtype=signal.dtype)
    passed = jnp.exp(-2 * (math.pi * cycles) ** 2)
    if loop is not None:
        passed *= closed_loop(loop, kappa, cycles / dwell_s)
    level = signal[..., :1]
    spectrum = jnp.fft.rfft(signal - level)
    return jnp.fft.irfft(spectrum * jnp.broadcast_to(passed, spectrum.shape), count) + level


def constant_current(
    surface: Surface,
    junction: Junction,
    lines: Float[Array, "line pixel 2"],
    dwell_s: Number,
    loop: Loop | None = None,
    standing: tuple[Band, waves.Scatterers, Window] | None = None,
) -> tuple[Array, Array, Array]:
    """A noiseless scan of lines that each run out and back: the tip's height less the gap, the
    current over its setpoint, and dI/dV over the setpoint. Each is [line, pixel]."""
    slope: Number = 0.0
    points, sums = lines.reshape(-1, 2), None
    if standing is not None:
        under = (points[None] + junction.tip.apexes[:, None, :2]).reshape(-1, 2)
        slope, sums = standing[2].slope, waves.summed(*standing, under)
        sums = sums.reshape(2, -1, len(points)).swapaxes(0, 1)
    wanted, ratio = (
        v.reshape(lines.shape[:2]) for v in sought(surface, junction, points, slope, sums)
    )
    height = follow(wanted, dwell_s, loop or Loop(), junction.kappa)
    current = jnp.exp(2 * junction.kappa * (follow(wanted, dwell_s) - height))
    return height, current, current * follow(ratio, dwell_s)
