"""Monitors: a surface, and up to two binned quantities."""

import math
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from probegym.kernels.neutron.aiming import Window
from probegym.kernels.neutron.rays import LAMBDA_V, V2_TO_MEV, Rays, to_plane
from probegym.kernels.numerics import Number
from probegym.kernels.trigonometry import arctan2
from probegym.physics.neutron.components.base import Part, Rule, is_open

DEG = 180 / math.pi
MAX_BINS = 2**22
_EDGES = "xmin=-.05 xmax=.05 ymin=-.05 ymax=.05 xwidth=0 yheight=0 restore_neutron=0"
_WINDOW = f'{_EDGES} filename="NULL" nowritefile=0'


class Axis(NamedTuple):
    """An `auto` one takes its limits from the rays. Those beyond a `closed` one's count in its end
    bins."""

    name: str
    unit: str
    of: Callable[[Rays], Array]
    low: Number
    high: Number
    bins: int
    auto: bool = False
    closed: bool = False


class Counted(NamedTuple):
    """The rays afterwards; and for those that count, their weight, share, values and bins."""

    rays: Rays
    weight: Array
    share: Array
    values: list[Array]
    bins: list[Array]


class Monitor(Part):
    title: ClassVar[str] = "Monitor"
    straight, signed = True, "xmin xmax ymin ymax"

    def axes(self) -> list[Axis]:
        return []

    def filename(self, name: str) -> str:
        own = self.values.get("filename", "NULL")
        return f"{name}.dat" if own == "NULL" else own if "." in own else f"{own}.dat"

    def rules(self) -> Iterator[Rule]:
        yield from map(is_open, self.outline())
        for axis in self.axes():
            yield axis.bins >= 1, "it needs at least one bin"
            yield axis.auto | (axis.high > axis.low), f"the range of {axis.name} is empty"
        bins = math.prod(axis.bins for axis in self.axes())
        yield bins <= MAX_BINS, f"it has more than {MAX_BINS:,} bins"

    def outline(self) -> list[Window]:
        return [self.rectangle()]

    def flat(self) -> Window | None:
        return self.outline()[0]

    def meet(self, rays: Rays) -> tuple[Rays, Array, Rays]:
        """The rays on its surface, those of them that hit it, and how all go on if none counts."""
        there = to_plane(rays, 0.0, self.around.gravity)
        hit = there.alive & self.outline()[0].holds(there.x, there.y)
        return there, hit, rays.keep(there.alive) if self.fixed("restore_neutron") else there

    def factor(self, rays: Rays) -> Number:
        return 1.0

    def count(self, rays: Rays, axes: list[Axis]) -> Counted:
        there, hit, after = self.meet(rays)
        values, bins = [axis.of(there) for axis in axes], []
        for axis, value in zip(axes, values, strict=True):
            place = jnp.floor((value - axis.low) * (axis.bins / (axis.high - axis.low)))
            bins.append(place.clip(0, axis.bins - 1))
            hit &= place == place if axis.closed or axis.auto else place == bins[-1]
        weight, share = (
            jnp.where(hit, w, 0) for w in (there.weight * self.factor(there), there.share)
        )
        return Counted(after, weight, share, values, [jnp.where(hit, b, 0) for b in bins])


def wavelength(rays: Rays) -> Array:
    return LAMBDA_V / rays.speed


def energy(rays: Rays) -> Array:
    return V2_TO_MEV * rays.speed**2


def divergence(axis: int) -> Callable[[Rays], Array]:
    return lambda rays: arctan2(rays.velocity[axis], rays.vz) * DEG


class Counter(Monitor, name="Monitor"):
    signature, switches = _EDGES, "restore_neutron"


class PsdMonitor(Monitor, name="PSD_monitor"):
    signature, switches, title = f"nx=90 ny=90 {_WINDOW}", "nx ny restore_neutron", "PSD monitor"

    def axes(self) -> list[Axis]:
        def position(k: int, centre: Number, half: Number) -> Axis:
            limits, bins = (100 * (centre - half), 100 * (centre + half)), self.fixed("n" + "xy"[k])
            name = f"{'XY'[k]} position"
            return Axis(
                name,
                "cm",
                lambda rays: 100 * rays.position[k],
                limits[0],
                limits[1],
                bins,
                closed=True,
            )

        window = self.rectangle()
        return [position(k, window.centre[k], window.half[k]) for k in (0, 1)]


class DivergenceMonitor(Monitor, name="Divergence_monitor"):
    signature, foreign = f"nh=20 nv=20 maxdiv_h=2 maxdiv_v=2 {_WINDOW}", "nx=0 ny=0 nz=1"
    switches, title = "nh nv restore_neutron", "Divergence monitor"

    def axes(self) -> list[Axis]:
        return [
            Axis(f"{'XY'[k]} divergence", "deg", divergence(k), -most, most, self.fixed(bins))
            for k, (most, bins) in enumerate(((self.maxdiv_h, "nh"), (self.maxdiv_v, "nv")))
        ]


class LMonitor(Monitor, name="L_monitor"):
    signature, switches = f"nL=20 Lmin Lmax {_WINDOW}", "nL restore_neutron"
    title, signed = "Wavelength monitor", f"{Monitor.signed} Lmin"

    def axes(self) -> list[Axis]:
        return [Axis("Wavelength", "angstrom", wavelength, self.Lmin, self.Lmax, self.fixed("nL"))]


class EMonitor(Monitor, name="E_monitor"):
    signature, switches = f"nE=20 Emin Emax {_WINDOW}", "nE restore_neutron"
    title, signed = "Energy monitor", f"{Monitor.signed} Emin"

    def axes(self) -> list[Axis]:
        return [Axis("Energy", "meV", energy, self.Emin, self.Emax, self.fixed("nE"))]


class TofMonitor(Monitor, name="TOF_monitor"):
    signature, switches = f"nt=20 tmin=0 tmax=0 dt=1 {_WINDOW}", "nt restore_neutron"
    title, signed = "Time-of-flight monitor", f"{Monitor.signed} tmin tmax"

    def rules(self) -> Iterator[Rule]:
        yield self.on("tmax") | (self.tmin == 0), "give tmax with tmin"
        yield from super().rules()

    def axes(self) -> list[Axis]:
        low, high = (self.tmin, self.tmax) if self.on("tmax") else (0.0, self.nt * self.dt)
        return [
            Axis("Time-of-flight", "us", lambda rays: 1e6 * rays.t, low, high, self.fixed("nt"))
        ]
