"""What only removes rays: slits, stops, collimators, choppers and selectors."""

import math
from collections.abc import Iterator

import jax.numpy as jnp
from jaxtyping import Array

from probegym.kernels.neutron.aiming import Window, open_phase
from probegym.kernels.neutron.rays import LAMBDA_V, Rays, scaled, to_plane
from probegym.kernels.numerics import Number
from probegym.kernels.trigonometry import arctan2
from probegym.physics.neutron.components.base import Acted, Draw, Part, Rule, centred, disc, is_open
from probegym.physics.neutron.components.sources import normal

_EDGES = "xmin xmax ymin ymax"


class Aperture(Part):
    straight, signed = True, _EDGES

    def through(self, rays: Rays, window: Window) -> Rays:
        rays = to_plane(rays, window.z, self.around.gravity)
        return rays.keep(window.holds(rays.x, rays.y))

    def act(self, rays: Rays, draw: Draw) -> Acted:
        for window in self.windows():
            rays = self.through(rays, window)
        rays = rays.attenuate(self.transmitted(rays))
        return Acted(rays, rays.alive)

    def transmitted(self, rays: Rays) -> Number:
        return 1.0


class Slit(Aperture, name="Slit"):
    signature = "xmin=None xmax=None ymin=None ymax=None radius=None xwidth=None yheight=None"

    def rules(self) -> Iterator[Rule]:
        given = {name for name in self.defaults() if self.values[name] is not None}
        across, up = ({"xwidth"}, {"xmin", "xmax"}), ({"yheight"}, {"ymin", "ymax"})
        yield (
            given in [{"radius"}, *(a | b for a in across for b in up)],
            "give radius; or xwidth or both x edges, with yheight or both y edges",
        )

    def windows(self) -> list[Window]:
        return [self.rectangle() if self.radius is None else disc(self.radius)]


class Beamstop(Aperture, name="Beamstop"):
    signature = "xmin=-.05 xmax=.05 ymin=-.05 ymax=.05 xwidth=0 yheight=0 radius=0"

    def outline(self) -> list[Window]:
        return [disc(self.radius) if self.on("radius") else self.rectangle()]

    def rules(self) -> Iterator[Rule]:
        yield is_open(self.outline()[0])

    def act(self, rays: Rays, draw: Draw) -> Acted:
        stopped = self.through(rays, self.outline()[0]).alive
        return Acted(rays.keep(~stopped), stopped)


class CollimatorLinear(Aperture, name="Collimator_linear"):
    signature = """xmin=-.02 xmax=.02 ymin=-.05 ymax=.05 xwidth=0 yheight=0 length=.3 divergence=40
        transmission=1 divergenceV=0"""

    def rules(self) -> Iterator[Rule]:
        yield is_open(self.rectangle())

    def windows(self) -> list[Window]:
        return [self.rectangle(), self.rectangle()._replace(z=self.length)]

    def transmitted(self, rays: Rays) -> Number:
        """A triangle in each plane that is collimated, each with the factor `transmission`."""
        factor: Number = 1.0
        for minutes, v in ((self.divergence, rays.vx), (self.divergenceV, rays.vy)):
            used = jnp.abs(v / rays.vz) / jnp.tan(minutes * math.pi / 10800)
            factor *= jnp.where(minutes > 0, self.transmission * jnp.maximum(1 - used, 0), 1)
        return factor


class VSelector(Aperture, name="V_selector"):
    signature = """xwidth=.03 yheight=.05 zdepth=.3 radius=.12 alpha=48.298 length=.25 d=.0004
        nu=300 nslit=72"""
    positive, signed = "xwidth yheight radius length nslit", "alpha nu"

    def rules(self) -> Iterator[Rule]:
        yield self.length <= self.zdepth, "length must not exceed zdepth"

    def windows(self) -> list[Window]:
        return [centred(self.xwidth, self.yheight, side * self.zdepth / 2) for side in (-1, 1)]

    def transmitted(self, rays: Rays) -> Number:
        """The share of the rotor's phases at which a ray stays between two blades."""
        ends = []
        for z in (-self.length / 2, self.length / 2):
            dt = (z - rays.z) / rays.vz
            x, y = rays.x + rays.vx * dt, rays.y + rays.vy * dt + self.radius
            ends.append((arctan2(x, y), jnp.sqrt(x * x + y * y)))
        turned = 2 * math.pi * self.nu * self.length / rays.vz
        slip = self.alpha * math.pi / 180 + ends[1][0] - ends[0][0] - turned
        blade = 2 * self.d / (ends[0][1] + ends[1][1])
        return 1 - (jnp.abs(slip) + blade) * self.nslit / (2 * math.pi)


class DiskChopper(Aperture, name="DiskChopper"):
    signature = """theta_0=0 radius=.5 yheight nu nslit=3 jitter=0 delay=0 isfirst=0 n_pulse=1
        abs_out=1 phase=0 xwidth=0 verbose=0"""
    switches, positive, signed = (
        "isfirst abs_out nslit n_pulse",
        "radius nslit n_pulse",
        "nu delay phase",
    )

    def rules(self) -> Iterator[Rule]:
        yield self.nu != 0, "natively nu must not be 0"
        yield (self.theta_0 > 0) | (self.xwidth > 0), "give theta_0 or xwidth"
        yield self.yheight <= self.radius, "yheight must not exceed radius"
        yield self.duty() <= 1, "its slits overlap"

    @property
    def axle(self) -> Number:
        """How far below the beam."""
        return self.radius - self.either("yheight", self.radius) / 2

    def outline(self) -> list[Window]:
        return [disc(self.radius)._replace(centre=(0.0, -self.axle))]

    def duty(self) -> Number:
        if self.on("theta_0"):
            return self.theta_0 / 360 * self.nslit
        return jnp.arcsin(self.xwidth / (2 * self.axle)) / math.pi * self.nslit

    def act(
        self, rays: Rays, draw: Draw, free: tuple[Number, Number, Array] | None = None
    ) -> Acted:
        """`free` is the source's band and the time since which each ray has flown, if nothing has
        depended on its speed yet. That speed is then drawn anew, among those that pass."""
        rays = to_plane(rays, 0.0, self.around.gravity)
        y = rays.y + self.axle
        square = rays.x**2 + y**2
        inside = square >= (2 * self.axle - self.radius) ** 2
        rays = rays.keep(inside & (square <= self.radius**2) if self.fixed("abs_out") else inside)
        rate, duty = jnp.abs(self.nu) * self.nslit, self.duty()
        lag = jnp.where(self.phase != 0, self.phase / (360 * jnp.abs(self.nu)), self.delay)
        opens = arctan2(rays.x, y) / (2 * math.pi * self.nu) + lag - duty / (2 * rate)
        if self.on("jitter"):
            opens += self.jitter * normal(draw())
        if self.fixed("isfirst"):
            phase = duty * draw()
            if self.fixed("n_pulse") > 1:
                phase += jnp.floor(self.n_pulse * draw())
            rays = rays._replace(t=opens + phase / rate).attenuate(duty)
            return Acted(rays, rays.alive)
        phase = (rays.t - opens) * rate
        passed = rays.keep(phase - jnp.floor(phase) <= duty)
        if free is not None:
            low, high, since = free
            wavelength = LAMBDA_V / rays.speed
            start, per_a = (since - opens) * rate, (rays.t - since) * rate / wavelength
            uniform = (wavelength - low) / (high - low)
            phase, odds = open_phase(start + low * per_a, start + high * per_a, duty, uniform)
            speed = LAMBDA_V / jnp.clip((phase - start) / per_a, low, high)
            aimed = rays.moving(scaled(rays.velocity, speed))._replace(t=opens + phase / rate)
            # Over a narrow range of phases, rounding would spoil the draw and nothing is gained.
            passed = aimed.resampled(odds).where(per_a * (high - low) > duty, passed)
        return Acted(passed, passed.alive)
