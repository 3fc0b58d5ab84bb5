"""Sans_spheres and the mosaic monochromators."""

import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array

from probegym.kernels.batching import settled
from probegym.kernels.neutron.aiming import Window, peaked
from probegym.kernels.neutron.rays import (
    K_TO_V,
    THERMAL_M_S,
    Rays,
    Vector,
    along,
    cross,
    dot,
    fly,
    scaled,
    solid_times,
)
from probegym.kernels.neutron.scattering import (
    FWHM_TO_RMS,
    mosaic_reflection,
    sphere_form,
    sphere_total,
)
from probegym.kernels.numerics import Number
from probegym.physics.neutron.arithmetic import ENGINE_HINT
from probegym.physics.neutron.components.base import Acted, Draw, Part, Rule, centred, is_open
from probegym.physics.neutron.components.sources import normal


class SansSpheres(Part, name="Sans_spheres"):
    signature = """R=100 Phi=1e-3 Delta_rho=.6 sigma_abs=.05 xwidth=0 yheight=0 zdepth=0 radius=0
        target_x=0 target_y=0 target_z=6 target_index=0 focus_xw=0 focus_yh=0"""
    foreign = "focus_aw=0 focus_ah=0 focus_r=0"
    switches, positive = "target_index", "R"
    signed = "Delta_rho target_x target_y target_z target_index"

    def solid(self) -> tuple[str, Vector]:
        if self.on("xwidth") and self.on("yheight") and self.on("zdepth"):
            return "box", (self.xwidth / 2, self.yheight / 2, self.zdepth / 2)
        if self.on("yheight"):
            return "cylinder", (self.radius, self.yheight / 2, self.radius)
        return "sphere", (self.radius,) * 3

    def target(self) -> Vector:
        index = int(self.fixed("target_index"))
        return self.around.target(index) if index else (self.target_x, self.target_y, self.target_z)

    def rules(self) -> Iterator[Rule]:
        yield self.solid()[1][0] > 0, "give xwidth, yheight and zdepth, or radius"
        focused = (self.focus_xw > 0) & (self.focus_yh > 0)
        yield focused, f"natively it needs focus_xw and focus_yh. {ENGINE_HINT[:-1]}"
        yield dot(self.target(), self.target()) > 0, "its target must lie elsewhere"

    def outline(self) -> list[Window]:
        x, y, z = self.solid()[1]
        return [centred(2 * x, 2 * y, side * z) for side in (-1, 1)]

    def act(self, rays: Rays, draw: Draw) -> Acted:
        enter, leave = settled(solid_times(rays, *self.solid()))
        hit, speed = leave > enter, rays.speed
        uniforms, dt = (draw(), draw()), (leave - enter) * draw()
        inside = settled(fly(rays, enter + dt, self.around.gravity).keep(enter >= 0))

        aim = along(self.target(), -1.0, inside.position)
        right = settled(scaled(cross(self.around.up, aim)))
        axes, distance = (right, settled(scaled(cross(aim, right)))), jnp.sqrt(dot(aim, aim))
        k, point = speed / K_TO_V, aim
        for axis, size, uniform in zip(axes, (self.focus_xw, self.focus_yh), uniforms, strict=True):
            # Most of the weight lies within 1/(kR) of the forward direction, so most draws do too.
            peak = distance * dot(axis, inside.velocity) / speed
            offset, odds = settled(peaked(uniform, size / 2, peak, 2.5 * distance / (k * self.R)))
            point, inside = along(point, offset, axis), inside.resampled(odds)
        out = inside.moving(settled(scaled(point, speed)))

        change = along(out.velocity, -1.0, inside.velocity)
        forward = self.Phi * self.Delta_rho**2 * 4 / 3 * math.pi * self.R**3
        form = sphere_form(jnp.sqrt(dot(change, change)) * (self.R / K_TO_V))
        per_m = 2 * math.pi * forward * sphere_total(2 * k * self.R) / (k * self.R) ** 2
        per_m += self.sigma_abs * THERMAL_M_S / speed
        path = speed * (dt + solid_times(out, *self.solid())[1])
        solid_angle = (
            self.focus_xw * self.focus_yh * distance * jax.lax.rsqrt(dot(point, point)) ** 3
        )
        chance = speed * (leave - enter) * solid_angle * forward * form * jnp.exp(-per_m * path)
        return Acted(
            out.attenuate(settled(jnp.maximum(chance, 1e-30))).where(hit, rays), hit & out.alive
        )


class Mosaic(Part):
    """A thin crystal in the plane x = 0."""

    def mosaics(self) -> tuple[Number, Number]:
        return self.mosaich, self.mosaicv

    def rules(self) -> Iterator[Rule]:
        across, up = self.mosaics()
        yield self.r0 <= 1, "r0 must not exceed 1"
        yield self.either("DM", self.Q) > 0, "give Q or DM"
        # Beyond this McStas reflects up to 6% less than its own model, so the two cannot agree.
        yield across <= up, f"natively mosaich must not exceed mosaicv. {ENGINE_HINT[:-1]}"

    def arrive(self, rays: Rays) -> Rays:
        """Those that do not are lost."""
        dt = -rays.x / rays.vx
        return fly(rays, dt, self.around.gravity).keep(dt >= 0)

    def reflect(self, rays: Rays, face: Vector, order: int, draw: Draw) -> Rays:
        """Those that are not reflected are lost."""
        q = jnp.where(self.DM != 0, 2 * math.pi / self.either("DM", 1.0), self.Q)
        across, up = (m * (math.pi / 10800 * FWHM_TO_RMS) for m in self.mosaics())
        chance, velocity = mosaic_reflection(
            rays.velocity, face, q, order, (0.0, up, across), normal(draw())
        )
        return rays.moving(velocity).keep(draw() < self.r0 * chance)


class MonochromatorFlat(Mosaic, name="Monochromator_flat"):
    signature = """zmin=-.05 zmax=.05 ymin=-.05 ymax=.05 zwidth=0 yheight=0 mosaich=30 mosaicv=30
        r0=.7 Q=1.8734 DM=0"""
    positive, signed = "mosaich mosaicv", "zmin zmax ymin ymax"

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield is_open(self.rectangle("z"))

    def outline(self) -> list[Window]:
        return _edge_on(self.rectangle("z"))

    def act(self, rays: Rays, draw: Draw) -> Acted:
        there = self.arrive(rays)
        there = there.keep(self.rectangle("z").holds(there.z, there.y))
        out = self.reflect(there, (1.0, 0.0, 0.0), 0, draw)
        return Acted(out.where(out.alive, rays), out.alive)


class MonochromatorCurved(Mosaic, name="Monochromator_curved"):
    signature = """zwidth=.01 yheight=.01 gap=.0005 NH=11 NV=11 mosaich=30 mosaicv=30 r0=.7 t0=1
        Q=1.8734 RV=0 RH=0 DM=0 mosaic=0 width=0 height=0 verbose=0 order=0"""
    foreign = 'reflect="NULL" transmit="NULL"'
    switches, positive, signed = "order NH NV", "mosaich mosaicv NH NV r0", "RV RH"

    def mosaics(self) -> tuple[Number, Number]:
        return self.either("mosaic", self.mosaich), self.either("mosaic", self.mosaicv)

    def pitches(self) -> list[Number]:
        return [
            (self.values[whole] + self.gap) / count
            if self.on(whole)
            else self.values[one] + self.gap
            for whole, one, count in (("width", "zwidth", self.NH), ("height", "yheight", self.NV))
        ]

    def face(self) -> Window:
        across, up = self.pitches()
        return centred(across * self.NH - self.gap, up * self.NV - self.gap)

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        for pitch, half, radius in zip(
            self.pitches(), self.face().half, (self.RH, self.RV), strict=True
        ):
            yield pitch > self.gap, "its slabs have no size"
            yield (radius == 0) | (abs(radius) > half), "RH and RV must exceed half its size"

    def outline(self) -> list[Window]:
        return _edge_on(self.face())

    def act(self, rays: Rays, draw: Draw) -> Acted:
        there, face = self.arrive(rays), self.face()
        there = there.keep(face.holds(there.z, there.y))
        on_slab: Array = there.alive
        centres, sines = [], []
        for u, half, pitch, radius in zip(
            (there.z, there.y), face.half, self.pitches(), (self.RH, self.RV), strict=True
        ):
            centre = (jnp.floor((u + half) / pitch) + 0.5) * pitch - half - self.gap / 2
            on_slab &= jnp.abs(u - centre) < (pitch - self.gap) / 2
            centres.append(centre)
            sines.append(centre * (1 / jnp.where(radius != 0, radius, jnp.inf)))
        cos_h, cos_v = (jnp.sqrt(1 - sine**2) for sine in sines)
        tilted = cos_h * cos_v, -sines[1], -sines[0] * cos_v
        off = along(there.position, -1.0, (0.0, centres[1], centres[0]))
        slab = fly(there, -dot(tilted, off) / dot(tilted, there.velocity), self.around.gravity)
        out = self.reflect(slab.keep(on_slab), tilted, int(self.fixed("order")), draw)
        passed = slab.attenuate(self.t0).where(on_slab, there).where(there.alive, rays)
        return Acted(out.where(out.alive, passed), out.alive)


def _edge_on(face: Window) -> list[Window]:
    (z, y), (half_z, half_y) = face.centre, face.half
    return [Window((0.0, y), (0.0, half_y), False, z + side * half_z) for side in (-1, 1)]
