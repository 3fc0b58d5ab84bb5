"""Supermirrors, and rays followed from wall to wall."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from probegym.kernels.batching import any_member, select
from probegym.kernels.neutron.rays import (
    K_TO_V,
    Rays,
    Vector,
    along,
    dot,
    fly,
    leaving_time,
    scaled,
)
from probegym.kernels.numerics import Number

_GRAZING = 1e-6
"""The least angle at which a ray leaves a wall. At zero it could never get along a curved one."""
_STRIDE_M = 2.0


class Coating(NamedTuple):
    """McStas's five parameters of a reflectivity curve; q is in 1/Å."""

    r0: Number
    qc: Number
    alpha: Number
    m: Number
    w: Number

    @property
    def cutoff(self) -> Number:
        """Nothing reflects above this q."""
        return self.m * self.qc + 10 * self.w


def reflectivity(coating: Coating, normal_speed: Array) -> Array:
    """R0 up to Qc, then R0 · (1 − tanh((q − m·Qc)/W))/2 · (1 − α(q − Qc)), to the cutoff."""
    q = 2 / K_TO_V * normal_speed
    beyond = (q - coating.m * coating.qc) * (1 / coating.w)
    edge = coating.qc * jnp.minimum(coating.m, 1)
    slope = jnp.maximum(1 - coating.alpha * (q - edge), 0)
    value = coating.r0 * jnp.where(q <= edge, 1, slope / (1 + jnp.exp(2 * beyond)))
    return jnp.where((beyond <= 10) & (coating.m > 0), value, 0)


def times(product: Array, factor: Array) -> Array:
    """A product of reflectivities, which is zero only if one of them is."""
    return jnp.where((product > 0) & (factor > 0), jnp.maximum(product * factor, 1e-30), 0)


def power(factor: Array, count: Array) -> Array:
    """`count` equal reflections, as `times` would multiply them."""
    return jnp.where(
        count > 0, times(jnp.sign(factor), 1e-30 + jnp.exp(count * jnp.log(factor))), 1
    )


class Wall(NamedTuple):
    """When rays will meet it; and for rays on it, its outward unit normal and its coating."""

    time: Callable[[Rays], Array]
    surface: Callable[[Rays], tuple[Vector, Coating | None]]


def plane(normal: Vector, distance: Number, coating: Coating | None, pull: Vector | None) -> Wall:
    """The wall normal · r = distance, for rays under the acceleration `pull`."""
    bend = 0.0 if pull is None else dot(normal, pull) / 2

    def time(rays: Rays) -> Array:
        return leaving_time(distance - dot(normal, rays.position), dot(normal, rays.velocity), bend)

    unit = scaled(normal)
    return Wall(time, lambda rays: (unit, coating))


def cylinder(radius: Number, offset: Number, coating: Coating) -> Wall:
    """The upright wall of radius `radius + offset` about x = radius, z = 0, on the side of the
    guide that the offset's sign names."""
    side = jnp.sign(offset)

    def time(rays: Rays) -> Array:
        x, z, vx, vz = rays.x, rays.z, rays.vx, rays.vz
        inside = offset + x - (x * x + z * z - offset**2) / (2 * radius)
        rate, bend = (x * vx + z * vz) / radius - vx, (vx * vx + vz * vz) / (2 * radius)
        return leaving_time(side * inside, side * rate, side * bend)

    return Wall(time, lambda rays: (scaled((rays.x - radius, 0.0, rays.z), side), coating))


def ellipse(axis: int, profile: Vector, coating: Coating, pull: Vector | None) -> Wall:
    """The two walls u² = a + b·z + c·z² across x or y.

    Under a pull the crossing is a quartic's root. Its two highest terms, which are small over one
    stride, are folded into the quadratic one by iteration.
    """
    a, b, c = profile
    gu, gz = (0.0, 0.0) if pull is None else (pull[axis], pull[2])

    def time(rays: Rays) -> Array:
        u, vu, z, vz = rays.position[axis], rays.velocity[axis], rays.z, rays.vz
        slope = b + 2 * c * z
        inside, rate = a + z * (b + c * z) - u * u, 2 * u * vu - slope * vz
        bend = vu * vu + u * gu - c * vz * vz - slope * gz / 2
        dt = leaving_time(inside, rate, bend)
        for _ in range(0 if pull is None else 2):
            t = jnp.minimum(dt, _STRIDE_M / vz)
            higher = t * (vu * gu - c * vz * gz + t * (gu * gu - c * gz * gz) / 4)
            dt = leaving_time(inside, rate, bend + higher)
        return dt

    def surface(rays: Rays) -> tuple[Vector, Coating]:
        u, tilt = rays.position[axis], -(b / 2 + c * rays.z)
        return scaled((0.0, u, tilt) if axis else (u, 0.0, tilt)), coating

    return Wall(time, surface)


def bounce(
    rays: Rays, walls: Sequence[Wall], end: Wall, pull: Vector | None, strides: bool = False
) -> Rays:
    """Reflect each ray, however often, until it would next meet `end`.

    It stays at its last wall. One that turns back is lost.
    """

    def step(state: tuple[Rays, Array]) -> tuple[Rays, Array]:
        rays, inside = state
        arrivals = [wall.time(rays) for wall in walls]
        dt = arrivals[0]
        for arrival in arrivals[1:]:
            dt = jnp.minimum(dt, arrival)
        flight = jnp.minimum(dt, _STRIDE_M / rays.vz) if strides else dt
        inside &= flight < end.time(rays)
        rays = fly(rays, jnp.where(inside, flight, 0), pull)
        normal, coating = walls[0].surface(rays)
        for wall, arrival in zip(walls[1:], arrivals[1:], strict=True):
            normal, coating = select(arrival == dt, wall.surface(rays), (normal, coating))
        assert coating is not None
        hit, speed = inside & (flight == dt), dot(normal, rays.velocity)
        kick = speed + jnp.maximum(jnp.abs(speed), _GRAZING * rays.vz)
        rays = rays.moving(along(rays.velocity, jnp.where(hit, -kick, 0), normal))
        factor = jnp.where(hit, reflectivity(coating, jnp.abs(speed)), 1)
        rays = rays.attenuate(jnp.where(rays.vz > 0, factor, 0))
        return rays, inside & rays.alive

    rays = rays.keep(rays.vz > 0)
    done: tuple[Rays, Array] = jax.lax.while_loop(
        lambda state: any_member(state[1].any()), step, (rays, rays.alive)
    )
    return done[0]
