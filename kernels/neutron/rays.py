"""Rays, their free flight, and where they meet simple shapes.

Units are m, s and m/s. A frame is right-handed, with z along the beam and y up.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from probegym.kernels.numerics import Number

K_TO_V = 629.622368
"""Speed in m/s for a wave number of 1/Å."""
LAMBDA_V = 2 * math.pi * K_TO_V
"""Wavelength in Å times speed in m/s."""
V2_TO_MEV = 5.22703725e-6
GRAVITY_M_S2 = 9.81
THERMAL_M_S = 2200
"""The speed at which absorption is tabulated."""

BEHIND_M = 2e-5
"""How far a ray may have overshot a surface by rounding, and still meet it."""

Vector = tuple[Number, Number, Number]


class Rays(NamedTuple):
    """`weight` is in n/s, such that its mean over all rays is an intensity.

    `share` is how many rays of plain sampling one stands for. It is zero once the ray is lost, and
    the other fields then mean nothing.
    """

    x: Array
    y: Array
    z: Array
    vx: Array
    vy: Array
    vz: Array
    t: Array
    weight: Array
    share: Array

    @property
    def position(self) -> Vector:
        return self.x, self.y, self.z

    @property
    def velocity(self) -> Vector:
        return self.vx, self.vy, self.vz

    @property
    def speed(self) -> Array:
        return jnp.sqrt(dot(self.velocity, self.velocity))

    @property
    def alive(self) -> Array:
        return self.share > 0

    def moving(self, velocity: Vector) -> "Rays":
        return self._replace(vx=velocity[0], vy=velocity[1], vz=velocity[2])

    def keep(self, kept: Array) -> "Rays":
        """Lose the others."""
        return self._replace(
            weight=jnp.where(kept, self.weight, 0), share=jnp.where(kept, self.share, 0)
        )

    def attenuate(self, factor: Number) -> "Rays":
        """A ray whose factor is not positive is lost."""
        return self._replace(weight=self.weight * factor).keep(self.alive & (factor > 0))

    def resampled(self, odds: Number) -> "Rays":
        """Account for having drawn a ray 1/`odds` times as often as plain sampling does."""
        return self._replace(share=self.share * odds).attenuate(odds)

    def where(self, chosen: Array, other: "Rays") -> "Rays":
        return Rays(*(jnp.where(chosen, a, b) for a, b in zip(self, other, strict=True)))


def dot(a: Vector, b: Vector) -> Number:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def along(a: Vector, scale: Number, b: Vector) -> Vector:
    """a + scale · b."""
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2]


def scaled(a: Vector, length: Number = 1.0) -> Vector:
    """With its direction kept."""
    factor = length / jnp.sqrt(dot(a, a) + 1e-30)
    return a[0] * factor, a[1] * factor, a[2] * factor


def reframe(rays: Rays, turn: Any, offset: Vector) -> Rays:
    """In another frame: r' = turn · r + offset, where None turns nothing."""
    position, velocity = rays.position, rays.velocity
    if turn is not None:
        position, velocity = (
            (dot(turn[0], v), dot(turn[1], v), dot(turn[2], v)) for v in (position, velocity)
        )
    return Rays(*along(position, 1.0, offset), *velocity, *rays[6:])


def fly(rays: Rays, dt: Number, gravity: Vector | None = None) -> Rays:
    position, velocity = along(rays.position, dt, rays.velocity), rays.velocity
    if gravity is not None:
        position, velocity = along(position, dt * dt / 2, gravity), along(velocity, dt, gravity)
    return Rays(*position, *velocity, rays.t + dt, rays.weight, rays.share)


def to_plane(rays: Rays, z: Number = 0.0, gravity: Vector | None = None) -> Rays:
    """Fly to a plane across the beam. A ray that would have to go back in time is lost."""
    gap, vz = z - rays.z, rays.vz
    if gravity is not None:
        vz = (vz + jnp.sign(vz) * jnp.sqrt(vz * vz + 2 * gravity[2] * gap)) / 2
    met = jnp.where(vz > 0, gap, -gap) >= -BEHIND_M
    moved = fly(rays, gap / vz, gravity).keep(met & (jnp.abs(vz) > 0))
    return moved._replace(z=jnp.zeros_like(gap) + z)


def leaving_time(inside: Number, rate: Number, bend: Number) -> Array:
    """When −inside + rate · t + bend · t² next rises through zero; infinite if it never does."""
    inside = jnp.maximum(inside, 0)
    square = rate * rate + 4 * bend * inside
    root = jnp.sqrt(jnp.maximum(square, 0))
    time = jnp.where(rate > 0, 2 * inside, root - rate) / jnp.where(rate > 0, rate + root, 2 * bend)
    return jnp.where((square >= 0) & ((rate > 0) | (bend > 0)), time, jnp.inf)


def slab_times(position: Array, velocity: Array, half: Number) -> tuple[Array, Array]:
    """When a straight ray enters and leaves |position| ≤ half."""
    rate = 1 / jnp.where(velocity == 0, 1e-20, velocity)
    return -position * rate - half * jnp.abs(rate), -position * rate + half * jnp.abs(rate)


def round_times(position: Vector, velocity: Vector, radius: Number) -> tuple[Array, Array]:
    """When a straight ray enters and leaves a ball; it misses if the first is the later."""
    square = dot(velocity, velocity) + 1e-20
    middle = -dot(position, velocity) / square
    nearest = along(position, middle, velocity)
    room = radius**2 - dot(nearest, nearest)
    half = jnp.sign(room) * jnp.sqrt(jnp.abs(room) / square)
    return middle - half, middle + half


def solid_times(rays: Rays, shape: str, half: Vector) -> tuple[Array, Array]:
    """For a centred `box`, `sphere` or upright `cylinder`; half[0] is the radius of the last
    two."""
    if shape == "sphere":
        return round_times(rays.position, rays.velocity, half[0])
    spans = [slab_times(rays.y, rays.vy, half[1])]
    if shape == "box":
        spans += [slab_times(rays.x, rays.vx, half[0]), slab_times(rays.z, rays.vz, half[2])]
    else:
        spans += [round_times((rays.x, 0.0, rays.z), (rays.vx, 0.0, rays.vz), half[0])]
    enter, leave = spans[0]
    for first, last in spans[1:]:
        enter, leave = jnp.maximum(enter, first), jnp.minimum(leave, last)
    return enter, leave
