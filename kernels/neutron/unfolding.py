"""Straight, tapered and bent channels in closed form, whatever the number of reflections.

Each treats one plane. A ray's mirror images make a straight line in a fan of the channel's copies.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from probegym.kernels.batching import any_member, select, settled
from probegym.kernels.neutron.mirrors import Coating, power, reflectivity, times
from probegym.kernels.neutron.rays import Rays, fly
from probegym.kernels.numerics import Number
from probegym.kernels.trigonometry import arctan2, cos, sin, sinc


class Crossing(NamedTuple):
    """A ray at the exit, in one plane. `back` is how long ago it was last reflected."""

    u: Array
    vu: Array
    time: Array
    back: Array
    transmission: Array


def straight(
    u: Array, vu: Array, time: Array, half: Number, coatings: tuple[Coating, Coating]
) -> Crossing:
    """Between the walls ±half for a given time. The coatings are for u > 0 and u < 0."""
    side, speed = jnp.where(vu < 0, -1, 1), jnp.abs(vu)
    unfolded = side * u + speed * time
    count = jnp.floor(unfolded / (2 * half) + 0.5)
    rest, seconds = unfolded - 2 * half * count, jnp.floor(count / 2)
    if coatings[0] is coatings[1]:
        transmission = power(reflectivity(coatings[0], speed), count)
    else:
        first, second = select(vu < 0, coatings[::-1], coatings)
        transmission = times(
            power(reflectivity(first, speed), count - seconds),
            power(reflectivity(second, speed), seconds),
        )
    side = jnp.where(count > 2 * seconds, -side, side)
    back = jnp.where(count > 0, (rest + half) / speed, time)
    return Crossing(side * rest, side * speed, time, back, transmission)


def wedge(
    u: Array,
    vu: Array,
    vz: Array,
    halves: tuple[Number, Number],
    length: Number,
    coatings: tuple[Coating, Coating],
    alive: Array,
) -> Crossing:
    """Between walls that close in at the angle φ each, or part if it is negative.

    A ray at θ meets them at θ + φ, θ + 3φ and so on, and the half-width there times the sine of
    that angle is constant. The terms are arranged to stay accurate as φ goes to zero.
    """
    h1, h2 = halves
    phi = arctan2(h1 - h2, length)
    sin_phi, cos_phi = sin(phi), cos(phi)
    aimed = u + length * vu / vz
    side, speed = jnp.where(aimed < 0, -1, 1), jnp.sqrt(vu * vu + vz * vz)
    u, sin_in, cos_in = side * u, side * vu / speed, vz / speed
    theta = arctan2(side * vu, vz)
    gain = (sin_in * (length / cos_phi - h1 * sin_phi / (1 + cos_phi)) + u * cos_in) / h2
    sin_end = sin_in + gain * sin_phi
    tangent = gain / (cos_in + jnp.sqrt(jnp.maximum(1 - sin_end**2, 0)))
    small = tangent * sin_phi
    turns = tangent * sinc(phi) * jnp.where(small**2 > 1e-8, arctan2(small) / small, 1)
    count = jnp.where(jnp.abs(aimed) > h2, jnp.maximum(jnp.floor(turns + 0.5), 1), 0)

    count = settled(count)
    middle, out = theta + count * phi, theta + 2 * count * phi
    spread = 2 * h2 * cos_phi * count * sinc(count * phi) / sinc(phi)
    sin_out, cos_out = sin(out), cos(out)
    end = (length * sin_in + u * cos_in - spread * cos(middle)) / cos_out
    path = length * cos_in + spread * sin(middle) - u * sin_in + end * sin_out
    back = jnp.where(count > 0, (end + h2) * cos_phi / sin(out - phi), path)

    steepest = speed * sin(jnp.maximum(theta + phi, out - phi))
    cutoff = jnp.maximum(coatings[0].cutoff, coatings[1].cutoff)
    reflects = reflectivity(Coating(1.0, cutoff, 0.0, 1.0, 1e-9), steepest) > 0
    alive &= (vz > 0) & ((count == 0) | reflects & (sin_end < 1) & (out < 1.57))
    count = settled(jnp.where(alive, count, 0))
    pair = coatings if coatings[0] is coatings[1] else select(side < 0, coatings[::-1], coatings)

    def four_more(state: tuple[Array, Array]) -> tuple[Array, Array]:
        done, product = state
        for k in range(4):
            factor = reflectivity(pair[k % 2], speed * sin(theta + (2 * (done + k) + 1) * phi))
            product = jnp.where(done + k < count, times(product, factor), product)
        return done + 4, product

    most = count.max()
    transmission = jax.lax.while_loop(
        lambda state: any_member(state[0] < most),
        four_more,
        (jnp.zeros((), u.dtype), alive.astype(u.dtype)),
    )[1]
    side = jnp.where(count > 2 * jnp.floor(count / 2), -side, side)
    return Crossing(side * end, side * speed * sin_out, path / speed, back / speed, transmission)


def joined(rays: Rays, length: Number, x: Crossing, y: Crossing, at_exit: bool) -> Rays:
    """The rays after crossing a guide in both planes: at its exit, or else at their last wall.

    It is exact unless both planes taper. Then each neglects the other's change of the speed along
    the guide, a relative error of at most half the square of the steepest angle.
    """
    x, y = settled((x, y))
    square = rays.vz**2 + (rays.vx**2 - x.vu**2) + (rays.vy**2 - y.vu**2)
    time = x.time + (y.time - length / rays.vz)
    end = jnp.zeros_like(time) + length
    out = Rays(x.u, y.u, end, x.vu, y.vu, jnp.sqrt(square), rays.t + time, *rays[7:])
    out = out.attenuate(
        jnp.where((square > 0) & (rays.vz > 0), times(x.transmission, y.transmission), 0)
    )
    return out if at_exit else fly(out, -jnp.minimum(x.back, y.back))


def arc(
    depth: Array,
    angle: Array,
    speed: Array,
    outer: Number,
    width: Number,
    turn: Number,
    coatings: tuple[Coating, Coating],
) -> Crossing:
    """Through `turn` radians of a channel whose outer wall has the radius `outer`.

    `depth` counts from that wall and `angle` towards it, as do the result's `u` and `vu`. The
    coatings are the outer and the inner one. Radius times cos(angle) is constant.
    """
    clearance = depth + 2 * (outer - depth) * sin(angle / 2) ** 2
    constant = outer - clearance

    def tangent(room: Array) -> Array:
        room = jnp.maximum(room, 0)
        return jnp.sqrt(room * (2 * constant + room)) / constant  # type: ignore[no-any-return]

    tan_outer, tan_inner = tangent(clearance), tangent(clearance - width)
    on_outer, on_inner = arctan2(tan_outer), arctan2(tan_inner)
    period = jnp.maximum(2 * (on_outer - on_inner), 1e-9)
    start = angle - jnp.sign(angle) * on_inner + period / 2
    outers = jnp.floor((start + turn) / period)
    inners = jnp.floor((start + turn) / period + 0.5) - jnp.floor(start / period + 0.5)
    rest = start + turn - (outers + 0.5) * period
    out = rest + jnp.sign(rest) * on_inner
    transmission = times(
        power(reflectivity(coatings[0], speed * sin(on_outer)), outers),
        power(reflectivity(coatings[1], speed * sin(on_inner)), inners * (tan_inner > 0)),
    )

    def run(angle: Array) -> Array:
        return sin(angle) / cos(angle) - jnp.sign(angle) * tan_inner  # type: ignore[no-any-return]

    time = constant * (2 * outers * (tan_outer - tan_inner) + run(out) - run(angle)) / speed
    depth = clearance - 2 * constant * sin(out / 2) ** 2 / cos(out)
    return Crossing(depth, speed * sin(out), time, time, transmission)
