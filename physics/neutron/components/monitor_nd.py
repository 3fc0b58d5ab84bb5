"""Monitor_nD and the common words of its `options`."""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from probegym.kernels.neutron.aiming import Window
from probegym.kernels.neutron.rays import K_TO_V, THERMAL_M_S, Rays, fly, round_times, to_plane
from probegym.kernels.numerics import Number
from probegym.kernels.trigonometry import arctan2
from probegym.physics.checks import number
from probegym.physics.errors import InputError
from probegym.physics.neutron.arithmetic import ENGINE_HINT
from probegym.physics.neutron.components.base import Rule, centred, disc
from probegym.physics.neutron.components.monitors import (
    DEG,
    Axis,
    Counted,
    Monitor,
    divergence,
    energy,
    wavelength,
)


def _from_z(rays: Rays) -> Array:
    """McStas gives it the sign of x."""
    angle = arctan2(jnp.sqrt(rays.vx**2 + rays.vy**2), rays.vz) * DEG
    return jnp.where(rays.x < 0, -angle, angle)


def _latitude(rays: Rays) -> Array:
    return arctan2(rays.y, jnp.sqrt(rays.x**2 + rays.z**2)) * DEG


# The words, McStas's file suffix, the unit, the quantity and its default limits.
_QUANTITIES: list[tuple[str, str, str, Callable[[Rays], Array], Any]] = [
    ("x", "x", "m", lambda rays: rays.x, 0),
    ("y", "y", "m", lambda rays: rays.y, 1),
    ("radius", "xy", "m", lambda rays: jnp.sqrt(rays.x**2 + rays.y**2), None),
    ("wavelength lambda", "L", "angstrom", wavelength, (0, 100)),
    ("energy omega", "E", "meV", energy, (0, 100)),
    ("time t tof", "t", "s", lambda rays: rays.t, (0, 1)),
    ("hdiv xdiv dx divergence", "hd", "deg", divergence(0), (-5, 5)),
    ("vdiv ydiv dy", "vd", "deg", divergence(1), (-5, 5)),
    ("angle", "A", "deg", _from_z, (-50, 50)),
    ("theta longitude", "th", "deg", lambda rays: arctan2(rays.x, rays.z) * DEG, (-180, 180)),
    ("phi lattitude", "ph", "deg", _latitude, (-90, 90)),
    ("k wavevector", "k", "1/angstrom", lambda rays: rays.speed / K_TO_V, (0, 10)),
    ("kx", "kx", "1/angstrom", lambda rays: rays.vx / K_TO_V, (-1, 1)),
    ("ky", "ky", "1/angstrom", lambda rays: rays.vy / K_TO_V, (-1, 1)),
    ("kz", "kz", "1/angstrom", lambda rays: rays.vz / K_TO_V, (-10, 10)),
    ("v", "v", "m/s", lambda rays: rays.speed, (0, 10_000)),
    ("vx", "vx", "m/s", lambda rays: rays.vx, (-1000, 1000)),
    ("vy", "vy", "m/s", lambda rays: rays.vy, (-1000, 1000)),
    ("vz", "vz", "m/s", lambda rays: rays.vz, (-10_000, 10_000)),
]
_BY_WORD = {word: entry for entry in _QUANTITIES for word in entry[0].split()}
_SHAPES = ("square", "disk", "banana", "sphere")
_FLAGS = ("cm2", "capture", "borders", "parallel", "slit", "absorb")
_FILLERS = ("per", "pr", "and", "with", "verbose", "outgoing")


@dataclass
class _Options:
    shape: str = "square"
    flags: set[str] = field(default_factory=set)
    axes: list[dict[str, Any]] = field(default_factory=list)


@functools.lru_cache(maxsize=1024)
def _parse(text: str) -> _Options:
    """`bins` and `limits` follow their quantity. `auto` and `abs` precede theirs, or else are the
    last one's. After `all`, the next of these is for every quantity so far."""
    pending: dict[str, bool] = {}
    options, every = _Options(), False
    words = iter(re.findall(r"[^\s=,;\[\](){}:]+", "" if text == "NULL" else text.lower()))
    for word in words:
        if word in _BY_WORD:
            options.axes.append({"word": word, **pending})
            pending, every = {}, False
        elif word in ("bins", "limits", "min", "max") and options.axes:
            keys = ("min", "max") if word == "limits" else (word,)
            try:
                given = {key: number(key, next(words, "")) for key in keys}
            except InputError:
                raise InputError(f"in options, {word} needs finite numbers after it.") from None
            for axis in options.axes if every else options.axes[-1:]:
                axis.update(given)
            every = False
        elif word == "auto" and every and options.axes:
            options.axes, every = [axis | {"auto": True} for axis in options.axes], False
        elif word in ("auto", "abs") and not every:
            pending[word] = True
        elif word == "all":
            every = True
        elif word in _SHAPES:
            options.shape = word
        elif word in _FLAGS:
            options.flags.add(word)
        elif word not in _FILLERS:
            raise InputError(f"the native engine has no option {word!r} here. {ENGINE_HINT}")
    if "abs" in pending or len(options.axes) > 2:
        raise InputError(f"natively it bins two quantities, and no signal. {ENGINE_HINT}")
    for axis in options.axes[-1:]:
        axis.update(pending)
    return options


class MonitorND(Monitor, name="Monitor_nD"):
    signature = """xwidth=0 yheight=0 xmin=0 xmax=0 ymin=0 ymax=0 bins=0 min=None max=None
        restore_neutron=0 radius=0 options="NULL" filename="NULL" nowritefile=0"""
    foreign = 'zdepth=0 zmin=0 zmax=0 geometry="NULL" nexus_bins=0 ' + " ".join(
        f'user{k}="NULL" username{k}="NULL"' for k in range(10)
    )
    switches, signed = "bins restore_neutron", f"{Monitor.signed} min max"
    title = "Monitor_nD"

    @property
    def parsed(self) -> _Options:
        return _parse(self.fixed("options"))

    def filename(self, name: str) -> str:
        own, axes = self.fixed("filename"), self.parsed.axes
        suffix = "_".join(_BY_WORD[axis["word"]][1] for axis in axes) or "dat"
        return own if "." in own else f"{name if own == 'NULL' else own}.{suffix}"

    def rules(self) -> Iterator[Rule]:
        shape = self.parsed.shape
        yield shape != "square" or not self.on("radius"), "natively radius needs a shape in options"
        flat = shape in ("square", "disk")
        yield flat or "cm2" not in self.parsed.flags, "natively per cm2 needs a flat shape"
        edges = any(map(self.on, Monitor.signed.split()))
        yield shape == "square" or not edges, "natively only a square takes xmin to ymax"
        circular = (self.yheight == 0) | (self.yheight == 2 * self.outline()[0].half[0])
        yield circular | (shape != "disk"), "natively a disk's yheight is its diameter"
        for word in (_BY_WORD[axis["word"]][0].split()[0] for axis in self.parsed.axes):
            fits = {"radius": shape == "square", "theta": not flat, "phi": not flat}.get(word, True)
            yield fits, f"natively a {shape} does not bin {word}. {ENGINE_HINT[:-1]}"
        yield from super().rules()

    def by_size(self, size: str, axis: str) -> bool:
        """Unlike in other monitors, the edges come first."""
        return not (self.on(f"{axis}min") or self.on(f"{axis}max"))

    def outline(self) -> list[Window]:
        if self.parsed.shape == "square":
            return [self.rectangle()]
        radius = self.radius if self.on("radius") else self.xwidth / 2
        if self.parsed.shape in ("disk", "sphere"):
            return [disc(radius)]
        return [centred(2 * radius, self.yheight)]

    def flat(self) -> Window | None:
        return super().flat() if self.parsed.shape in ("square", "disk") else None

    def axes(self) -> list[Axis]:
        axes, window = [], self.outline()[0]
        for given in self.parsed.axes:
            words, _, unit, of, limits = _BY_WORD[given["word"]]
            if isinstance(limits, int):
                centre, half = window.centre[limits], window.half[limits]
                limits = centre - half, centre + half
            low, high = (
                given.get(key, default) if self.values[key] is None else self.values[key]
                for key, default in zip(
                    ("min", "max"), limits or (0, int(given.get("auto", False))), strict=True
                )
            )
            if given.get("abs"):
                of = functools.partial(lambda of, rays: jnp.abs(of(rays)), of)
            bins = self.fixed("bins") or int(given.get("bins", 20))
            flags = given.get("auto", False), "borders" in self.parsed.flags
            axes.append(Axis(words.split()[0], unit, of, low, high, bins, *flags))
        return axes

    def factor(self, rays: Rays) -> Number:
        flags = self.parsed.flags
        factor = THERMAL_M_S / rays.speed if "capture" in flags else 1.0
        return factor / (1e4 * self.outline()[0].area) if "cm2" in flags else factor

    def meet(self, rays: Rays) -> tuple[Rays, Array, Rays]:
        """Unlike other monitors, it leaves a ray that misses it untouched."""
        (window,), shape = self.outline(), self.parsed.shape
        if self.flat():
            there = to_plane(rays, 0.0, self.around.gravity)
            hit = there.alive & window.holds(there.x, there.y)
        else:
            level = (rays.x, 0.0, rays.z), (rays.vx, 0.0, rays.vz)
            path = level if shape == "banana" else (rays.position, rays.velocity)
            enter, leave = round_times(path[0], path[1], window.half[0])
            there = fly(rays, leave, self.around.gravity)
            hit = rays.alive & (leave > enter) & (leave > 0)
            hit &= jnp.abs(there.y) < self.yheight / 2 if self.on("yheight") else True
        return there, hit, rays if self.restores else there.where(hit, rays)

    @property
    def restores(self) -> bool:
        return bool(self.fixed("restore_neutron")) or "parallel" in self.parsed.flags

    def count(self, rays: Rays, axes: list[Axis]) -> Counted:
        counted = super().count(rays, axes)
        if self.restores or not self.parsed.flags & {"slit", "absorb"}:
            return counted
        return counted._replace(rays=counted.rays.keep(~self.meet(rays)[1] | (counted.share > 0)))
