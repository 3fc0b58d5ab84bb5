"""The tip, and what pulses, pokes, crashes and chance do to it.

The odds are STM-Bench's assumptions. Chance comes in as `luck`: `LUCK` uniform numbers.
"""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from probegym.kernels.batching import select
from probegym.kernels.numerics import Number

STATES = ("good", "blunt", "double", "unstable", "dirty")
APEXES, LUCK = 4, 24
WORK_FUNCTION_EV = 4.2
PULSE_V, GENTLE_NM = 2.5, 0.7
BLUNT_NM, UNSTABLE_RATE = 3.0, 0.003
_RADII_NM, _RATES = (0.5, 30.0), (5e-5, 1.0)

Luck = Float[Array, " luck"]


class Tip(eqx.Module):
    """A row of `apexes` is x, y, the reach towards the sample, and a weight, 0 if it is unused.

    The first apex is the one that images. `width_nm` is its width, `change_rate` is per second, and
    `peak` gives the centre, height and width of a peak in the density of states.
    """

    apexes: Float[Array, "apex 4"]
    radius_nm: Number
    width_nm: Number
    change_rate: Number
    work_function_ev: Number
    peak: Float[Array, "3"]
    flicker_nm: Number
    loaded: Bool[Array, ""]


def sharp_tip(radius_nm: Number = 1.0, width_nm: Number = 0.08, change_rate: Number = 1e-4) -> Tip:
    """One clean apex."""
    apexes, zero = jnp.zeros((APEXES, 4)).at[0, 3].set(1), jnp.zeros(())
    numbers = (zero + value for value in (radius_nm, width_nm, change_rate, WORK_FUNCTION_EV))
    return Tip(apexes, *numbers, jnp.array([0, 0, 0.05]), zero, jnp.bool_(False))  # type: ignore[call-arg]


def spoiled(tip: Tip, state: Int[Array, ""], severity: Array, angle: Array) -> Tip:
    """A good tip put into one of `STATES`, with a severity from 0 to 1."""
    away = 0.8 + 3.2 * severity
    ghost = [away * jnp.cos(angle), away * jnp.sin(angle), -0.02 - 0.06 * severity]
    ways = (
        _reshaped(tip, BLUNT_NM + 5 * severity),
        _with(tip, apexes=tip.apexes.at[1].set(jnp.stack([*ghost, 0.9 - 0.3 * severity]))),
        _with(tip, change_rate=UNSTABLE_RATE * 10**severity),
        _with(
            tip,
            peak=tip.peak.at[:2].set(jnp.stack([-0.45 + 0.7 * severity, 0.5 + 0.3 * severity])),
            work_function_ev=3.8 - 0.6 * severity,
        ),
    )
    for number, way in enumerate(ways, 1):
        tip = select(state == number, way, tip)
    return tip


def faults(tip: Tip) -> Bool[Array, "4"]:
    """Whether it is blunt, double, unstable and dirty. A good tip is none of these."""
    double, dirty = (tip.apexes[1:, 3] > 0).any(), tip.peak[1] > 0
    return jnp.stack([tip.radius_nm >= BLUNT_NM, double, tip.change_rate >= UNSTABLE_RATE, dirty])


def density(tip: Tip, energy_ev: Array) -> Array:
    """Its density of states: 1, and the peak."""
    return 1 + tip.peak[1] * jnp.exp(-(((energy_ev - tip.peak[0]) / tip.peak[2]) ** 2) / 2)


def changed(tip: Tip, luck: Luck) -> Tip:
    """A spontaneous change: its length jumps, its apex shifts, and it may gain another."""
    length = jnp.where(tip.flicker_nm > 0, tip.flicker_nm, _between(luck[0], 0.02, 0.15))
    shift = 0.05 * jax.scipy.special.ndtri(jnp.clip(luck[1:3], 1e-6, 1 - 1e-6))
    move = jnp.concatenate([shift, jnp.stack([jnp.where(luck[3] < 0.5, length, -length), 0])])
    return _split(_with(tip, apexes=tip.apexes + move[None]), 1 * (luck[4] < 0.15), luck)


def pulsed(tip: Tip, bias_v: Number, qplus: Any, luck: Luck) -> Tip:
    """From 2.5 V a pulse remakes the tip, for better or worse, and leaves it restless."""
    odds = jnp.where(qplus, 0.5, 0.55)
    sharp = _reshaped(_single(_cleaned(tip)), tip.radius_nm * _between(luck[1], 0.3, 0.8))
    split = _split(_single(tip), 1 + (luck[2] < 0.5), luck)
    after = select(luck[0] < odds, sharp, select(luck[0] < odds + 0.15, _blunted(tip, luck), split))
    rate = jnp.maximum(tip.change_rate, UNSTABLE_RATE)
    after = _with(after, change_rate=rate, loaded=jnp.bool_(False))
    return select(jnp.abs(bias_v) >= PULSE_V, after, tip)


def touches(depth_nm: Number, luck: Luck) -> Bool[Array, ""]:
    """Whether a poke reaches the surface, which it does from about 0.2 nm."""
    return jnp.asarray(depth_nm >= _between(luck[7], 0.17, 0.23))


def poked(tip: Tip, depth_nm: Number, bias_v: Number, qplus: Any, luck: Luck) -> Tip:
    """To 0.7 nm a poke cleans and calms the tip. Deeper, or on a biased qPlus, it may spoil it."""
    rate = jnp.clip(tip.change_rate * _between(luck[0], 0.2, 0.6), *_RATES)
    calm = _with(_cleaned(tip), change_rate=rate, loaded=jnp.bool_(False))
    gentle = select(
        luck[2] < 0.45, _reshaped(calm, tip.radius_nm * _between(luck[1], 0.6, 0.95)), calm
    )
    gentle = select(luck[3] < 0.2, _single(gentle), gentle)
    ringing = qplus & (jnp.abs(bias_v) > 0.05) & (luck[4] < 0.8)
    harmed = ringing | ((depth_nm > GENTLE_NM) & (luck[5] < 0.7))
    harm = select(luck[6] < 0.5, _blunted(calm, luck), _split(calm, 1, luck))
    return select(touches(depth_nm, luck), select(harmed, harm, gentle), tip)


def crashed(tip: Tip, luck: Luck) -> Tip:
    """Blunt, split and flickering."""
    blunt = _reshaped(tip, tip.radius_nm * _between(luck[0], 2, 6) * _between(luck[1], 1, 4))
    return _with(
        _split(blunt, 1 + jnp.floor(3 * luck[2]), luck),
        change_rate=jnp.maximum(tip.change_rate, 0.05),
        flicker_nm=_between(luck[3], 0.12, 0.2),
        loaded=jnp.bool_(False),
    )


def _with(tip: Tip, **fields: Any) -> Tip:
    return dataclasses.replace(tip, **fields)


def _between(luck: Array, low: float, high: float) -> Array:
    return low + (high - low) * luck


def _reshaped(tip: Tip, radius_nm: Array) -> Tip:
    radius_nm = jnp.clip(radius_nm, *_RADII_NM)
    return _with(tip, radius_nm=radius_nm, width_nm=0.06 + 0.04 * radius_nm)


def _blunted(tip: Tip, luck: Luck) -> Tip:
    return _reshaped(tip, tip.radius_nm * _between(luck[1], 1.5, 3))


def _single(tip: Tip) -> Tip:
    return _with(tip, apexes=tip.apexes.at[1:, 3].set(0))


def _cleaned(tip: Tip) -> Tip:
    zero = jnp.zeros_like(tip.flicker_nm)
    return _with(
        tip, peak=tip.peak.at[1].set(0), work_function_ev=zero + WORK_FUNCTION_EV, flicker_nm=zero
    )


def _split(tip: Tip, count: Number, luck: Luck) -> Tip:
    """With more apexes, as far as there is room. They take the last of the luck."""
    away, turn, severity = luck[-3 * (APEXES - 1) :].reshape(3, -1)
    away, turn = _between(away, 0.8, 4), 2 * jnp.pi * turn
    new = [
        away * jnp.cos(turn),
        away * jnp.sin(turn),
        -0.02 - 0.06 * severity,
        -0.1 - 0.3 * severity,
    ]
    free = tip.apexes[1:, 3] == 0
    taken = (free & (jnp.cumsum(free) <= count))[:, None]
    rows = jnp.where(taken, tip.apexes[:1] + jnp.stack(new, 1), tip.apexes[1:])
    return _with(tip, apexes=tip.apexes.at[1:].set(rows))
