"""One block of rays through an instrument."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.kernels import sobol
from probegym.kernels.batching import settled
from probegym.kernels.neutron.aiming import Funnel, Window
from probegym.kernels.neutron.rays import Rays, reframe
from probegym.physics.neutron.components.apertures import DiskChopper, VSelector
from probegym.physics.neutron.components.base import Acted, Arm, Surroundings
from probegym.physics.neutron.components.guides import Tube
from probegym.physics.neutron.components.monitors import Axis, Counted, Monitor
from probegym.physics.neutron.components.sources import Source
from probegym.physics.neutron.layout import Frame, Placed, single

T = TypeVar("T")


class Block(NamedTuple):
    """Rows of `width` points of scrambled sequences, of which the first `used` of each are used."""

    seeds: Array
    first: Array
    used: Array
    width: int


@dataclass
class _Draws:
    """Each call gives the rays their next coordinate. `copied` is the SPLIT that is under way."""

    block: Block
    dimensions: Iterator[int]
    copied: Placed | None = None

    def __call__(self) -> Array:
        seeds, first, _, width = self.block
        return sobol.uniform(seeds, first, width, next(self.dimensions))


class Transport(Generic[T]):
    """`record(tallies, name, axes, counted)` adds a block's counts at one monitor.

    Rays are drawn only where they can reach a monitor of `axes`, unless `watch` is to see them
    after each component. `twin` is a neighbouring design that is to see the same rays. Without
    `split`, one ray stands for all its copies; with it, a block's rows must be of one replicate.
    """

    def __init__(
        self,
        placed: Sequence[Placed],
        axes: dict[str, list[Axis]],
        record: Callable[[T, str, list[Axis], Counted], T],
        *,
        twin: Sequence[Placed] | None = None,
        split: bool = True,
        watch: Callable[[T, str, Rays], T] | None = None,
    ) -> None:
        start = next(i for i, p in enumerate(placed) if p.active and isinstance(p.part, Source))
        end = max((i for i, p in enumerate(placed) if p.component.name in axes), default=start)
        self.origin, self.placed = placed[start], list(placed[start + 1 : end + 1])
        self.twin = {p.component.name: p.part for p in twin or placed}
        self.axes, self.record, self.split, self.watch = axes, record, split, watch
        assert isinstance(self.origin.part, Source)
        self.source = self.origin.part
        self.direct = [] if watch or self.source.around.gravity else self._direct()
        self.timed = self._timed()

    def __call__(self, tallies: T, block: Block) -> T:
        draw = _Draws(block, itertools.count())
        uniform, twin = draw(), self.twin[self.origin.component.name]
        assert isinstance(twin, Source)
        speed, brilliance = self.source.spectrum(uniform)
        slower = speed if twin is self.source else jnp.minimum(speed, twin.spectrum(uniform)[0])
        rays = self.source.emit(speed, brilliance, draw, *self._aim(slower))
        rays = rays.keep(jnp.arange(block.width, dtype=jnp.int32)[None] < block.used[:, None])
        return self._onward(tallies, settled(rays), self.origin.frame, self._steps(), draw)

    def _steps(self) -> list[list[Placed]]:
        """Each is one component, a GROUP, or a series of guides that one loop can serve."""
        steps: list[list[Placed]] = []
        for one in self.placed:
            (component, part, _), last = one, steps[-1][-1] if steps else self.origin
            plain = not component.group and part.fixed("SPLIT") == 1
            if plain and (not one.active or isinstance(part, Arm)):
                continue
            alike = type(part) is type(last.part) and part.form == last.part.form
            series = plain and alike and isinstance(part, Tube) and not self.watch
            if component.group == last.component.group and (component.group or series):
                steps[-1].append(one)
            else:
                steps.append([one])
        return steps

    def _onward(
        self, tallies: T, rays: Rays, frame: Frame, steps: list[list[Placed]], draws: _Draws
    ) -> T:
        since = rays.t
        for index, step in enumerate(steps):
            first = step[0]
            if (copies := first.part.fixed("SPLIT")) > 1 and first is not draws.copied:
                if self.split:
                    return self._copies(tallies, rays, frame, steps[index:], draws)
                rays = rays._replace(share=rays.share * copies)
            if first.component.group:
                tallies, rays = self._group(tallies, rays, frame, step, draws)
            elif len(step) > 1:
                rays, frame = _in_series(rays, frame, step, draws), step[-1].frame
            elif first.active:
                local, frame = _moved(rays, frame, first.frame), first.frame
                tallies, (rays, _) = self._act(tallies, first, local, draws, since)
                if isinstance(first.part, DiskChopper) and first.part.fixed("isfirst"):
                    since = rays.t
            rays = rays if isinstance(first.part, Monitor) else settled(rays)
            if self.watch:
                tallies = self.watch(tallies, step[-1].component.name, rays)
        return tallies

    def _copies(
        self, tallies: T, rays: Rays, frame: Frame, steps: list[list[Placed]], draws: _Draws
    ) -> T:
        """A SPLIT. Whole blocks are filled with copies of the surviving rays, so that none of the
        rest of the way is spent on lost ones."""
        copies, block, size = steps[0][0].part.fixed("SPLIT"), draws.block, rays.x.size
        rays = rays._replace(weight=rays.weight / copies)
        survivors = jnp.flatnonzero(rays.alive, size=size).astype(jnp.int32)
        count = rays.alive.sum(dtype=jnp.int32)

        def again(state: tuple[Array, Array, Array, T]) -> tuple[Array, Array, Array, T]:
            seeds, copy, offset, tallies = state
            slots = offset + jnp.arange(size, dtype=jnp.int32).reshape(rays.x.shape)
            taken = Rays(*(field.ravel()[survivors[slots % count]] for field in rays))
            seeds = sobol.mix(seeds + np.uint32(len(steps)))
            own = _Draws(block._replace(seeds=seeds), draws.dimensions, steps[0][0])
            taken = settled(taken.keep(copy + slots // count < copies))
            tallies = self._onward(tallies, taken, frame, steps, own)
            return seeds, copy + (offset + size) // count, (offset + size) % count, tallies

        start = block.seeds, jnp.int32(0), jnp.int32(0), tallies
        return jax.lax.while_loop(lambda state: (state[1] < copies) & (count > 0), again, start)[3]

    def _group(
        self, tallies: T, rays: Rays, frame: Frame, members: list[Placed], draws: _Draws
    ) -> tuple[T, Rays]:
        """A ray goes to the first member that it interacts with, and is lost if there is none."""
        done = rays.keep(jnp.zeros_like(rays.alive))
        for member in (one for one in members if one.active):
            local = _moved(rays, frame, member.frame)
            tallies, acted = self._act(tallies, member, local, draws, rays.t)
            taken = rays.alive & acted.scattered
            done, rays = (
                _moved(acted.rays, member.frame, frame).where(taken, done),
                rays.keep(~taken),
            )
        return tallies, done

    def _act(self, tallies: T, one: Placed, rays: Rays, draw: Any, since: Array) -> tuple[T, Acted]:
        name, part = one.component.name, one.part
        if isinstance(part, Monitor):
            axes = self.axes.get(name) or part.axes()
            counted = part.count(rays, axes)
            if name in self.axes:
                tallies = self.record(tallies, name, axes, counted)
            return tallies, Acted(counted.rays, counted.share > 0)
        if (
            one is self.timed
            and isinstance(part, DiskChopper)
            and (band := self.source.flat_band())
        ):
            return tallies, part.act(rays, draw, (*band, since))
        return tallies, part.act(rays, draw)

    def _direct(self) -> list[Placed]:
        """Those that rays reach on their first line, and that face the source."""
        direct = []
        for one in self.placed:
            if one.component.group or (one.part.fixed("SPLIT") > 1 and self.split):
                break
            if one.active and not isinstance(one.part, Arm):
                if one.frame.axes is not self.origin.frame.axes:
                    break
                direct.append(one)
                if not one.part.straight:
                    break
        return direct

    def _timed(self) -> Placed | None:
        """The chopper that may choose each ray's speed, since nothing before it depends on that."""
        for one in self.direct if self.source.flat_band() else ():
            if isinstance(one.part, Monitor | VSelector):
                break
            if isinstance(one.part, DiskChopper) and not one.part.fixed("isfirst"):
                return one
        return None

    def _aim(self, speed: Array) -> tuple[list[Window], list[Funnel]]:
        windows: list[Window] = []
        funnels: list[Funnel] = []
        screens: list[Window | None] = []
        for one in self.direct if self.source.aims else ():
            x, y, z = single(self.origin.frame.place_of(one.frame))

            def placed(window: Window, x: Any = x, y: Any = y, z: Any = z) -> Window:
                centre = window.centre[0] + x, window.centre[1] + y
                return window._replace(centre=centre, z=window.z + z)

            if isinstance(one.part, Monitor) and one.component.name in self.axes:
                flat = one.part.flat()
                screens.append(flat and placed(flat))
            elif not screens:
                windows += map(placed, one.part.windows())
                own = [] if self.timed else one.part.funnels(speed, self.twin[one.component.name])
                funnels += [f._replace(centre=c, z=z) for f, c in zip(own, (x, y), strict=False)]
        if screens and len(screens) == len(self.axes) and all(screens):
            windows.append(self._around([screen for screen in screens if screen]))
        return windows, funnels

    def _around(self, screens: list[Window]) -> Window:
        """A window in the last one's plane that every ray passes which meets any of them."""
        face, focus, z = self.source.face(), self.source.focus(), screens[-1].z
        sides = []
        for k in (0, 1):
            slope = (face.half[k] + focus.half[k] + abs(focus.centre[k])) / focus.z
            reach = jnp.stack([s.half[k] + slope * abs(s.z - z) for s in screens])
            centres = jnp.stack([jnp.asarray(s.centre[k], reach.dtype) for s in screens])
            low, high = (centres - reach).min(), (centres + reach).max()
            sides.append(((low + high) / 2, (high - low) / 2))
        return Window((sides[0][0], sides[1][0]), (sides[0][1], sides[1][1]), False, z)


def _in_series(rays: Rays, frame: Frame, guides: list[Placed], draws: _Draws) -> Rays:
    """One loop over their values, so that compiling takes no longer than for one."""
    frames, like = [frame, *(guide.frame for guide in guides)], guides[0].part
    turns = [new.turn_from(old) for old, new in itertools.pairwise(frames)]
    if any(turns):
        turns = [turn or [tuple(row) for row in np.eye(3)] for turn in turns]
    texts = {name: value for name, value in like.values.items() if isinstance(value, str)}
    rows = [
        single(
            (
                turn,
                new.place_of(old),
                {**guide.part.values, **dict.fromkeys(texts)},
                guide.part.around[:2],
            )
        )
        for turn, old, new, guide in zip(turns, frames, frames[1:], guides, strict=False)
    ]

    def through(rays: Rays, row: Any) -> tuple[Rays, None]:
        turn, offset, values, around = row
        part = type(like)(values | texts, like.form, Surroundings(*around, like.around.target))  # type: ignore[call-arg]
        rays = part.act(settled(reframe(rays, turn, offset)), draws).rays
        for guide in guides:
            guide.part.asked |= part.asked
        return rays, None

    return jax.lax.scan(through, rays, jax.tree.map(lambda *column: jnp.stack(column), *rows))[0]


def _moved(rays: Rays, old: Frame, new: Frame) -> Rays:
    return reframe(rays, single(new.turn_from(old)), single(new.place_of(old)))
