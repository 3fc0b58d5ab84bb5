"""Guides and benders."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.kernels.neutron import mirrors, unfolding
from probegym.kernels.neutron.aiming import Funnel, Window
from probegym.kernels.neutron.mirrors import Coating
from probegym.kernels.neutron.rays import GRAVITY_M_S2, K_TO_V, Rays, Vector, along, fly, to_plane
from probegym.kernels.numerics import Number
from probegym.kernels.trigonometry import arctan2
from probegym.physics.neutron.arithmetic import library
from probegym.physics.neutron.components.base import Acted, Draw, Part, Rule, centred

_SIDES = (("left", "right"), ("top", "bottom"))
_PARAXIAL_RAD = 0.06
"""A guide that tapers both ways is followed from wall to wall if it reflects at steeper angles."""


class Tube(Part):
    claims = 1
    """A GROUP gives it the rays that reach its plane (0), that enter it (1) or that leave it
    (2)."""

    def act(self, rays: Rays, draw: Draw) -> Acted:
        arrived = to_plane(rays, 0.0, self.pull())
        inside = arrived.keep(self.entry().holds(arrived.x, arrived.y))
        stages = arrived, inside, self.cross(inside)
        return Acted(stages[2], stages[self.claims].alive)

    def entry(self) -> Window:
        raise NotImplementedError

    def windows(self) -> list[Window]:
        return [self.entry()] if self.pull() is None else []

    def cross(self, rays: Rays) -> Rays:
        raise NotImplementedError

    def pull(self) -> Vector | None:
        """The acceleration on the way to it."""
        return self.around.gravity


class Guide(Tube, name="Guide"):
    signature = "w1 h1 w2=0 h2=0 l R0=.99 Qc=.0219 alpha=6.07 m=2 W=.003"
    foreign = 'reflect="NULL"'
    positive, signed, falls = "w1 h1 l W", "alpha", False
    at_exit, claims = False, 0

    def halves(self, axis: int) -> tuple[Number, Number]:
        entry = self.values["wh"[axis] + "1"]
        return entry / 2, self.either("wh"[axis] + "2", entry) / 2

    def coatings(self, axis: int) -> tuple[Coating, Coating]:
        return (self.coating(),) * 2

    def channels(self, axis: int) -> int:
        return 1

    def modes(self, longest_a: float, texts: Mapping[str, str]) -> dict[str, Any]:
        tapers = tuple(texts.get(f"{k}2", "0") not in ("0", texts[f"{k}1"]) for k in "wh")
        m = max(self.values.get("m" + side, self.m) for side in ("", *_SIDES[0], *_SIDES[1]))
        steep = all(tapers) and longest_a * m * self.Qc / (4 * math.pi) > _PARAXIAL_RAD
        return {"tapers": tapers, "steep": bool(steep)}

    def entry(self) -> Window:
        return centred(self.w1, self.h1)

    def outline(self) -> list[Window]:
        return [self.entry(), centred(2 * self.halves(0)[1], 2 * self.halves(1)[1], self.l)]

    def funnels(self, speed: Array, twin: Part) -> list[Funnel]:
        if self.pull() is not None or self.channels(0) + self.channels(1) > 2:
            return []
        assert isinstance(twin, Guide)
        funnels = []
        for axis in (0, 1):
            (h1, h2), walls = self.halves(axis), self.coatings(axis) + twin.coatings(axis)
            taper, direct = (h1 - h2) / self.l, (h1 + h2) / self.l
            tilt, widths = jnp.abs(taper), []
            for q in ([w.cutoff for w in walls], [w.cutoff - 8.5 * w.w for w in walls]):
                widths.append(
                    jnp.maximum(jnp.stack(q).max() * K_TO_V / 2 / speed + tilt, direct) + tilt
                )
            # The bound is one for small angles, with a margin that covers them up to 0.15 rad.
            small, squeeze = widths[0] < 0.15, jnp.minimum(h2 / h1, 1)
            limit, core = (
                jnp.where(small, w * squeeze, 1e3) for w in (1.05 * widths[0], widths[1])
            )
            funnels.append(Funnel(0.0, jnp.where(small, taper, 0).clip(0) / h1, limit, core, 0.0))
        return funnels

    def cross(self, rays: Rays) -> Rays:
        channelled = self.channels(0) + self.channels(1) > 2
        if self.fixed("steep") or channelled or self.pull() is not None:
            return self.wall_to_wall(rays)
        tapered = {
            axis: unfolding.wedge(
                rays.position[axis],
                rays.velocity[axis],
                rays.vz,
                self.halves(axis),
                self.l,
                self.coatings(axis),
                rays.alive,
            )
            for axis, tapers in enumerate(self.fixed("tapers"))
            if tapers
        }
        # Between parallel walls a ray has as long as a tapered plane keeps it.
        direct = self.l / rays.vz
        time = next((crossing.time for crossing in tapered.values()), direct)

        def parallel(axis: int) -> unfolding.Crossing:
            u, vu, half = rays.position[axis], rays.velocity[axis], self.halves(axis)[0]
            return unfolding.straight(u, vu, time, half, self.coatings(axis))._replace(time=direct)

        x, y = (tapered.get(axis) or parallel(axis) for axis in (0, 1))
        return unfolding.joined(rays, self.l, x, y, self.at_exit)

    def wall_to_wall(self, rays: Rays) -> Rays:
        walls, pull = [], self.pull()
        for axis in (0, 1):
            halves, count = self.halves(axis), self.channels(axis)
            edges = [(half, half) for half in halves]
            if count > 1:
                pitches = [(2 * half + self.d) / count for half in halves]
                channel = jnp.floor((rays.position[axis] + halves[0]) / pitches[0])
                edges = [
                    ((channel + 1) * pitch - self.d - half, half - channel * pitch)
                    for pitch, half in zip(pitches, halves, strict=True)
                ]
                rays = rays.keep(rays.position[axis] < edges[0][0])
            for side, coating in enumerate(self.coatings(axis)):
                sign, tilt = 1.0 - 2 * side, (edges[0][side] - edges[1][side]) / self.l
                normal = (0.0, sign, tilt) if axis else (sign, 0.0, tilt)
                walls.append(mirrors.plane(normal, edges[0][side], coating, pull))
        rays = mirrors.bounce(rays, walls, mirrors.plane((0.0, 0.0, 1.0), self.l, None, pull), pull)
        return to_plane(rays, self.l, pull) if self.at_exit else rays


class GuideGravity(Guide, name="Guide_gravity"):
    signature = """w1 h1 w2=0 h2=0 l R0=.995 Qc=.0218 alpha=4.38 m=1 W=.003 nslit=1 d=.0005 mleft=-1
        mright=-1 mtop=-1 mbottom=-1 nhslit=1 G=0 aleft=-1 aright=-1 atop=-1 abottom=-1"""
    foreign = """wavy=0 wavy_z=0 wavy_tb=0 wavy_lr=0 chamfers=0 chamfers_z=0 chamfers_lr=0
        chamfers_tb=0 nelements=1 nu=0 phase=0 reflect="NULL" """
    switches, positive = "nslit nhslit", "w1 h1 l W nslit nhslit"
    signed = "alpha G mleft mright mtop mbottom aleft aright atop abottom"
    falls, at_exit, claims = True, True, 1

    def rules(self) -> Iterator[Rule]:
        for axis in (0, 1):
            for half in self.halves(axis):
                yield 2 * half > (self.channels(axis) - 1) * self.d, "its walls fill the guide"

    def coatings(self, axis: int) -> tuple[Coating, Coating]:
        """For the positive and the negative side. A wall's own value counts unless negative."""
        base = self.coating()
        names = [("m" + side, "a" + side) for side in _SIDES[axis]]
        if all(self.form[name] < 0 for pair in names for name in pair):
            self.asked.update(name for pair in names for name in pair)
            return base, base

        def own(name: str, otherwise: Number) -> Number:
            return jnp.where(self.values[name] >= 0, self.values[name], otherwise)

        first, second = (
            base._replace(m=own(m, base.m), alpha=own(a, base.alpha)) for m, a in names
        )
        return first, second

    def channels(self, axis: int) -> int:
        return int(self.fixed(("nslit", "nhslit")[axis]))

    def pull(self) -> Vector | None:
        """As in McStas, a positive G pulls upwards, and the run's own gravity overrides it."""
        if self.around.gravity is None and self.on("G"):
            return along((0.0, 0.0, 0.0), self.G, self.around.up)
        return self.around.gravity


class GuideCurved(Tube, name="Guide_curved"):
    signature = "w1 h1 l R0=.995 Qc=.0218 alpha=4.38 m=2 W=.003 curvature=2700"
    positive, signed, falls = "w1 h1 l W curvature", "alpha", False

    def rules(self) -> Iterator[Rule]:
        yield self.l + self.w1 < self.curvature, "natively it bends by less than one radian"

    def entry(self) -> Window:
        return centred(self.w1, self.h1)

    def outline(self) -> list[Window]:
        radius, entry = self.curvature, self.entry()
        return [
            entry._replace(centre=(radius * (1 - np.cos(a)), 0.0), z=radius * np.sin(a))
            for a in np.linspace(0, self.l / radius, 12)
        ]

    def cross(self, rays: Rays) -> Rays:
        coating, angle = self.coating(), self.l / self.curvature
        walls = [mirrors.cylinder(self.curvature, s * self.w1 / 2, coating) for s in (1, -1)]
        walls += [mirrors.plane((0.0, s, 0.0), self.h1 / 2, coating, None) for s in (1.0, -1.0)]
        sine = jnp.sin(angle)
        end = mirrors.plane((sine, 0.0, jnp.cos(angle)), self.curvature * sine, None, None)
        return mirrors.bounce(rays, walls, end, None)


class Bender(Tube, name="Bender"):
    signature = "w h r Win=.04 k=1 d=.001 l=0 " + " ".join(
        f"R0{s}=.99 Qc{s}=.021 alpha{s}=6.07 m{s}=2 W{s}=.003" for s in "ais"
    )
    switches, positive, signed, falls = "k", "w h r k Wa Wi Ws", "alphaa alphai alphas", False
    claims = 2

    @property
    def length(self) -> Number:
        return self.either("l", self.r * self.Win)

    def rules(self) -> Iterator[Rule]:
        yield self.length > 0, "give l or Win"
        yield self.w > (self.k - 1) * self.d, "its blades fill the bender"
        yield self.w < self.r, "w must be below r"

    def entry(self) -> Window:
        return centred(self.w, self.h)

    def outline(self) -> list[Window]:
        return [centred(self.w, self.h, z) for z in (0.0, self.length)]

    def cross(self, rays: Rays) -> Rays:
        pitch, depth = (self.w + self.d) / self.k, self.w / 2 - rays.x
        start = jnp.floor(depth / pitch) * pitch if self.fixed("k") > 1 else 0.0
        rays = rays.keep((depth - start < pitch - self.d) & (rays.vz > 0))
        speed, angle = jnp.sqrt(rays.vx**2 + rays.vz**2), arctan2(rays.vx, rays.vz)
        walls, lid = (self.coating("a"), self.coating("i")), self.coating("s")
        x = unfolding.arc(
            depth - start, angle, speed, self.r - start, pitch - self.d, self.length / self.r, walls
        )
        y = unfolding.straight(rays.y, rays.vy, x.time, self.h / 2, (lid, lid))
        position = self.w / 2 - start - x.u, y.u, jnp.zeros_like(x.u) + self.length
        velocity = x.vu, y.vu, jnp.sqrt(speed**2 - x.vu**2)
        rays = Rays(*position, *velocity, rays.t + x.time, rays.weight, rays.share)
        return rays.attenuate(mirrors.times(x.transmission, y.transmission))


class EllipticGuide(Tube, name="Elliptic_guide_gravity"):
    signature = """xwidth=0 yheight=0 l linxw=0 loutxw=0 linyh=0 loutyh=0 dimensionsAt="entrance"
        R0=.99 Qc=.0218 alpha=6.07 m=2 W=.003 verbose="on" enableGravity=1 majorAxisxw=0
        minorAxisxw=0 majorAxisyh=0 minorAxisyh=0 majorAxisoffsetxw=0 majorAxisoffsetyh=0"""
    foreign = """option="ellipse" curvature=0 nSegments=-1 mvaluesright=0 mvaluesleft=0 mvaluestop=0
        mvaluesbottom=0 seglength=0 alphaleft=-1 alpharight=-1 alphatop=-1 alphabottom=-1 mleft=-1
        mright=-1 mtop=-1 mbottom=-1"""
    positive = "l W"
    signed = "alpha majorAxisoffsetxw majorAxisoffsetyh"

    def rules(self) -> Iterator[Rule]:
        places = ("entrance", "mid", "exit")
        yield self.fixed("dimensionsAt") in places, f"dimensionsAt is one of {', '.join(places)}"
        for axis in (0, 1):
            for z in (0.0, self.l):
                yield self.half_at(axis, z) > 0, "its ellipses must be open at both ends"

    def profile(self, axis: int) -> Vector:
        """a, b and c of the squared half-width a + b·z + c·z²."""
        suffix = ("xw", "yh")[axis]
        if self.on(f"majorAxis{suffix}"):
            major, minor, centre = (
                self.values[name + suffix] for name in ("majorAxis", "minorAxis", "majorAxisoffset")
            )
            ratio = (minor / major) ** 2
            return ratio * (major - centre) * (major + centre), 2 * ratio * centre, -ratio
        before, beyond = self.values[f"lin{suffix}"], self.l + self.values[f"lout{suffix}"]
        square, focal = (self.values[("xwidth", "yheight")[axis]] / 2) ** 2, (before + beyond) / 2
        minor = square
        if self.fixed("dimensionsAt") != "mid":
            z = self.l if self.fixed("dimensionsAt") == "exit" else 0.0
            rest = (z + before) * (beyond - z) - square
            minor = 2 * square * focal**2 / (rest + (rest**2 + 4 * square * focal**2) ** 0.5)
        ratio = minor / (focal**2 + minor)
        return ratio * (minor + before * beyond), ratio * (beyond - before), -ratio

    def half_at(self, axis: int, z: Number) -> Number:
        a, b, c = self.profile(axis)
        return library(a, z).sqrt(a + z * (b + c * z))

    def section(self, z: Number) -> Window:
        return centred(2 * self.half_at(0, z), 2 * self.half_at(1, z), z)

    def entry(self) -> Window:
        return self.section(0.0)

    def outline(self) -> list[Window]:
        return [self.section(z) for z in np.linspace(0, self.l, 24)]

    def cross(self, rays: Rays) -> Rays:
        """It has its own gravity, whether or not the run has."""
        pull = None
        if self.on("enableGravity"):
            pull = along((0.0, 0.0, 0.0), -GRAVITY_M_S2 * self.enableGravity, self.around.up)
        walls = [mirrors.ellipse(k, self.profile(k), self.coating(), pull) for k in (0, 1)]
        end = mirrors.plane((0.0, 0.0, 1.0), self.l, None, pull)
        rays = mirrors.bounce(rays, walls, end, pull, strides=pull is not None)
        return fly(rays, end.time(rays), pull)
