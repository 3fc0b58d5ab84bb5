"""Source_simple, Source_gen and Source_div."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.kernels.neutron.aiming import Funnel, Window, lines
from probegym.kernels.neutron.rays import LAMBDA_V, V2_TO_MEV, Rays, Vector, scaled
from probegym.kernels.neutron.scattering import FWHM_TO_RMS, maxwellian
from probegym.kernels.numerics import Number
from probegym.physics.neutron.arithmetic import ENGINE_HINT, library
from probegym.physics.neutron.components.base import Draw, Part, Rule, centred, disc, is_open

_RAD = math.pi / 180
_CM2_PER_M2 = 1e4
_ROOT_MEV_A = LAMBDA_V * V2_TO_MEV**0.5


def normal(uniform: Array) -> Array:
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform - 1)


class Source(Part):
    """Its spectrum is drawn first, since how far rays are worth aiming depends on their speed."""

    aims = True

    def face(self) -> Window:
        raise NotImplementedError

    def outline(self) -> list[Window]:
        return [self.face()]

    def band(self) -> tuple[Number, Number]:
        """Centre and half width, in Å if `lambda0` is given and else in meV."""
        return (self.lambda0, self.dlambda) if self.on("lambda0") else (self.E0, self.dE)

    def flat_band(self) -> tuple[Number, Number] | None:
        """The wavelengths, if they are uniform and all of one weight."""
        flat = self.on("lambda0") and self.on("dlambda") and not self.fixed("gauss")
        return (self.lambda0 - self.dlambda, self.lambda0 + self.dlambda) if flat else None

    def longest_a(self) -> float:
        centre, half = self.band()
        half = half * (4 if self.fixed("gauss") else 1)
        if self.on("lambda0"):
            return float(centre + half)
        return float(_ROOT_MEV_A / np.sqrt(max(centre - half, 1e-9)))

    def rules(self) -> Iterator[Rule]:
        centre, half = self.band()
        yield centre > half, "give lambda0 above dlambda, or E0 above dE"
        yield is_open(self.face())

    def spectrum(self, uniform: Array) -> tuple[Array, Number]:
        """Speeds, and the brilliance in n/s/cm²/sr that each ray stands for."""
        centre, half = self.band()
        drawn = centre + half * (normal(uniform) if self.fixed("gauss") else 2 * uniform - 1)
        speed = LAMBDA_V / drawn if self.on("lambda0") else jnp.sqrt(drawn / V2_TO_MEV)
        return speed, self.brilliance(self.flux, self.width())

    def width(self) -> Number:
        return 2 * self.either("dlambda" if self.on("lambda0") else "dE", 0.5)

    def brilliance(self, flux: Number, width: Number) -> Number:
        """A flux of zero stands for one neutron a second into the whole sphere."""
        alone = 1 / (4 * math.pi * _CM2_PER_M2 * self.face().area)
        return jnp.where(flux != 0, flux * width, alone)

    def focus(self) -> Window:
        if self.on("dist"):
            return centred(self.focus_xw, self.focus_yh, self.dist)
        x, y, z = self.around.target(int(self.fixed("target_index")))
        return centred(self.focus_xw, self.focus_yh, z)._replace(centre=(x, y))

    def upright(self) -> Rule:
        """McStas keeps the focus upright in the laboratory, whatever the source's roll."""
        x, y, _ = self.around.up
        return abs(x) < 1e-4 * abs(y), f"natively its x axis must be level. {ENGINE_HINT[:-1]}"

    def focus_rules(self) -> Iterator[Rule]:
        yield self.upright()
        focus = self.focus()
        yield is_open(focus)[0], "focus_xw and focus_yh must be above 0"
        yield focus.z > 0, "give dist, or a target_index that names a component ahead"
        aside = abs(focus.centre[0]) + abs(focus.centre[1])
        yield aside <= 1e-3 * focus.z, "natively its target must lie on its axis. Give dist"

    def emit(
        self,
        speed: Array,
        brilliance: Number,
        draw: Draw,
        windows: Sequence[Window],
        funnels: Sequence[Funnel],
    ) -> Rays:
        """Rays from the face to the focus, aimed through the windows and funnels."""
        face, focus = self.face(), self.focus()
        uniforms = [draw() for _ in range(4)]
        point, (sx, sy), volume = lines(uniforms, [face, focus, *windows], funnels)
        cos2 = 1 / (1 + sx * sx + sy * sy)
        vz, share = speed * jnp.sqrt(cos2), volume * (focus.z**2 / (face.area * focus.area))
        weight = brilliance * _CM2_PER_M2 * volume * cos2**2
        return _launched(point, (sx * vz, sy * vz, vz), weight, share)

    def emit_along(self, direction: Vector, speed: Array, weight: Number, draw: Draw) -> Rays:
        """From a uniform point of the face. `weight` is per cm²."""
        face = self.face()
        x = face.half[0] * (2 * draw() - 1)
        height = face.height_at(x)
        share = 4 * face.half[0] * height / face.area + jnp.zeros_like(x)
        weight = weight * _CM2_PER_M2 * face.area * share
        return _launched([x, height * (2 * draw() - 1)], scaled(direction, speed), weight, share)

    def solid_angle(self) -> Number:
        return 2 * self.focus_aw * _RAD * jnp.sin(self.focus_ah * _RAD / 2)


def _launched(point: Sequence[Array], velocity: Vector, weight: Array, share: Array) -> Rays:
    zero = jnp.zeros_like(share)
    return Rays(point[0], point[1], zero, *velocity, zero, weight, share).keep(velocity[2] > 0)


class SourceSimple(Source, name="Source_simple"):
    signature = """radius=0.1 yheight=0 xwidth=0 dist=0 focus_xw=.045 focus_yh=.12 E0=0 dE=0
        lambda0=0 dlambda=0 flux=1 gauss=0 target_index=1"""
    switches = "gauss target_index"

    def face(self) -> Window:
        square = self.on("xwidth") or self.on("yheight")
        return centred(self.xwidth, self.yheight) if square else disc(self.radius)

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield from self.focus_rules()
        yield (self.flux > 0) | (self.gauss == 0), "natively gauss needs a flux above 0"


class SourceDiv(Source, name="Source_div"):
    signature = "xwidth yheight focus_aw focus_ah E0=0 dE=0 lambda0=0 dlambda=0 gauss=0 flux=1"
    switches, positive, aims = "gauss", "focus_aw focus_ah flux", False

    def face(self) -> Window:
        return centred(self.xwidth, self.yheight)

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield (self.focus_aw < 180) & (self.focus_ah < 180), "its angles must be below 180°"
        yield (self.E0 == 0) | (self.lambda0 == 0), "give E0 or lambda0, not both"

    def emit(self, speed: Array, brilliance: Number, draw: Draw, *_: Any) -> Rays:
        def slope(width: Number) -> Array:
            spread = normal(draw()) * FWHM_TO_RMS if self.fixed("gauss") else draw() - 0.5
            return jnp.tan(width * _RAD * spread)

        direction = slope(self.focus_aw), slope(self.focus_ah), 1.0
        return self.emit_along(direction, speed, brilliance * self.solid_angle(), draw)


class SourceGen(Source, name="Source_gen"):
    signature = """radius=0 dist=0 focus_xw=.045 focus_yh=.12 focus_aw=0 focus_ah=0 E0=0 dE=0
        lambda0=0 dlambda=0 I1=1 yheight=.1 xwidth=.1 verbose=0 T1=0 Lmin=0 Lmax=0 Emin=0 Emax=0
        T2=0 I2=0 T3=0 I3=0 target_index=1"""
    foreign = """flux_file="NULL" xdiv_file="NULL" ydiv_file="NULL" flux_file_perAA=0
        flux_file_log=0 zdepth=0"""
    switches = "target_index"

    @property
    def aims(self) -> bool:  # type: ignore[override]
        return not (self.on("focus_aw") or self.on("focus_ah"))

    def face(self) -> Window:
        return disc(self.radius) if self.on("radius") else centred(self.xwidth, self.yheight)

    def limits_a(self) -> tuple[Number, Number]:
        if self.on("Emin") or self.on("Emax"):
            low, high = self.Emin, self.Emax
        elif self.on("Lmin") or self.on("Lmax"):
            return self.Lmin, self.Lmax
        elif self.on("lambda0"):
            return self.lambda0 - self.dlambda, self.lambda0 + self.dlambda
        else:
            low, high = self.E0 - self.dE, self.E0 + self.dE
        xp = library(low, high)
        return _ROOT_MEV_A / xp.sqrt(high), _ROOT_MEV_A / xp.sqrt(low)

    def flat_band(self) -> tuple[Number, Number] | None:
        return None if self.on("T1") else self.limits_a()

    def longest_a(self) -> float:
        return float(self.limits_a()[1])

    def rules(self) -> Iterator[Rule]:
        low, high = self.limits_a()
        yield (low > 0) & (low < high) & (high < np.inf), "give a band of positive wavelengths"
        alone = (self.E0 == 0) | (self.lambda0 + self.Lmax == 0)
        yield alone | self.on("Emin"), "give E0 or wavelengths, not both"
        yield (self.I1 > 0) | (self.T1 == 0), "natively T1 needs I1"
        yield is_open(self.face())
        if self.aims:
            yield from self.focus_rules()
        else:
            yield self.upright()
            for angle in (self.focus_aw, self.focus_ah):
                yield (angle > 0) & (angle < 180), "focus_aw and focus_ah must be from 0 to 180°"

    def spectrum(self, uniform: Array) -> tuple[Array, Number]:
        low, high = self.limits_a()
        wavelength = low + (high - low) * uniform
        if not self.on("T1"):
            return LAMBDA_V / wavelength, self.brilliance(self.I1, high - low)
        flux = sum(
            self.values[f"I{k}"] * maxwellian(wavelength, self.values[f"T{k}"])
            for k in "123"
            if self.on(f"T{k}")
        )
        return LAMBDA_V / wavelength, flux * (high - low)

    def emit(self, speed: Array, brilliance: Number, draw: Draw, *aim: Any) -> Rays:
        if self.aims:
            return super().emit(speed, brilliance, draw, *aim)
        across, up = (w * _RAD * (draw() - 0.5) for w in (self.focus_aw, self.focus_ah))
        direction = jnp.tan(across), jnp.tan(up) / jnp.cos(across), 1.0
        return self.emit_along(direction, speed, brilliance * self.solid_angle(), draw)
