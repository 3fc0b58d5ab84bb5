"""The signals along the tip's way: feedback, then noise, then the amplifier's range."""

import math
from typing import Any

import jax
import numpy as np

from probegym.kernels.stm import scanning
from probegym.kernels.stm.junction import CONTACT_OHM
from probegym.physics.chunks import arrays, spread
from probegym.physics.stm import sensing
from probegym.physics.stm.scanner import Z_RANGE_NM
from probegym.physics.stm.state import State

Z_NOISE_NM, SLOPE_NOISE, REFERENCE_S = 0.002, 0.03, 0.005
FLOOR_NA = 5e-5
_BLOCK, _MARGIN = 2**14, 2**10
_BRIEFEST_S = 5e-5


def signals(
    state: State,
    lines: np.ndarray,
    drift_nm: np.ndarray,
    reading: sensing.Reading,
    dwell_s: float | None = None,
    shift: bool = True,
) -> tuple[dict[str, np.ndarray], bool]:
    """Noiseless `z` in nm, `current` and `didv` in nA, and `df` in Hz; and whether the tip hit.

    Without a `dwell_s` the loop follows at once. `drift_nm` is that of Z on each line. Without
    `shift`, Δf is left out.
    """
    drift_nm, sought = drift_nm[:, None].astype("f4"), reading.z_nm
    wanted, slope, hit = sought, reading.slope_per_v, False
    if state.feedback == "df" or (state.oscillating and shift):
        bare, share = sensing.clearance(state, lines.reshape(-1, 2))
    if state.feedback == "df":
        wanted = sensing.constant_shift_nm(state, bare, share).reshape(sought.shape)
        hit, wanted = bool(np.isnan(wanted).any()), np.where(np.isnan(wanted), sought, wanted)
    elif state.feedback is None:
        wanted = np.broadcast_to(state.held_z_nm - drift_nm, sought.shape)
    z = wanted
    if dwell_s is not None:
        sought, followed = _filtered(state, sought, dwell_s)
        z = followed if state.feedback == "current" else z
        z = _filtered(state, wanted, dwell_s)[1] if state.feedback == "df" else z
        slope = _filtered(state, slope, dwell_s)[0] if state.lockin else slope
    excess = np.minimum(np.float32(2 * state.kappa) * (sought - z), 60)
    current = np.exp(excess) * np.float32(math.copysign(reading.current_na, state.bias_v))
    if state.feedback != "current":
        most_na = max(abs(state.bias_v), 1e-9) * 1e9 / CONTACT_OHM
        hit |= bool(abs(current).max() > most_na)
    found = {"z": (z + drift_nm).clip(-Z_RANGE_NM, Z_RANGE_NM), "current": current}
    if state.lockin:
        found["didv"] = np.where(clipped(state, current), 0, state.modulation_v * current * slope)
    if state.oscillating and shift:
        found["df"] = sensing.shift_hz(state, z.ravel(), bare, share).reshape(z.shape)
    return found, hit


def clipped(state: State, current_na: np.ndarray) -> np.ndarray:
    return np.asarray(abs(current_na) > state.saturation_na)


def amplified(
    state: State, current_na: np.ndarray, dwell_s: float, rng: np.random.Generator
) -> Any:
    """With a floor of 0.05 pA, shot noise in 1 kHz, and 0.02 pA each of 1/f and of 50 Hz."""
    count, most = current_na.size, state.saturation_na
    current_na = current_na.clip(-2 * most, 2 * most)
    white = np.sqrt(abs(current_na.ravel()) * np.float32(3.204e-7) + np.float32(FLOOR_NA**2))
    noise = white * rng.standard_normal(count, "f4")
    slow, octaves = np.zeros(1, "f4"), max(math.ceil(math.log(count, 4)) - 1, 1)
    for _ in range(octaves):
        slow = np.repeat(slow + rng.standard_normal(len(slow), "f4"), 4)
    noise += np.repeat(slow * np.float32(2e-5 / math.sqrt(octaves)), 4)[:count]
    turns = np.arange(count, dtype="f4") * np.float32(50 * dwell_s % 1) + np.float32(rng.random())
    noise += np.sin((turns - np.floor(turns)) * np.float32(2 * np.pi)) * np.float32(2.83e-5)
    return (current_na + noise.reshape(current_na.shape)).clip(-most, most)


def averaged(seconds: float) -> float:
    """The noise after so long, beside that after 5 ms."""
    return math.sqrt(REFERENCE_S / max(seconds, _BRIEFEST_S))


def shift_noise_hz(state: State, seconds: float) -> float:
    return state.world.values["shift_noise_hz"] * 0.05 / state.amplitude_nm * averaged(seconds)


def _filtered(state: State, signal: np.ndarray, dwell_s: float) -> np.ndarray:
    """The stream of pixels blurred, and then also followed; in blocks that overlap."""
    step = _BLOCK - 2 * _MARGIN
    stream = np.pad(
        signal.ravel().astype("f4"), (_MARGIN, _MARGIN + -signal.size % (4 * step)), "edge"
    )
    blocks = np.lib.stride_tricks.sliding_window_view(stream, _BLOCK)[::step].reshape(-1, 4, _BLOCK)
    found = spread(_follow, blocks, *arrays((state.loop, dwell_s, state.kappa)))
    joined = np.concatenate([own.reshape(2, -1) for own in found], 1)
    return joined[:, : signal.size].reshape(2, *signal.shape)


@jax.jit
def _follow(loop: scanning.Loop, dwell_s: Any, kappa: Any, blocks: Any) -> Any:
    both = [scanning.follow(blocks, dwell_s, own, kappa) for own in (None, loop)]
    return jax.numpy.stack(both)[..., _MARGIN:-_MARGIN]
