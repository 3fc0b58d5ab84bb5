"""How each protocol turns a world into measurements, and when it scores them."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from probegym.envs.stem.actions import DWELL_RANGE, ZOOM_RANGE
from probegym.kernels.poisson import poisson
from probegym.physics.seeds import fold
from probegym.physics.stem.measurement import TILE_PX, Frame
from probegym.physics.stem.realism import Exposures, Realism
from probegym.physics.stem.worlds.overview import defocused, displaced, exposed
from probegym.physics.stem.worlds.replay import ReplayWorld
from probegym.physics.stem.worlds.world import World

PAPER_DOSE_E_PER_A2 = 100.0
PAPER_INTERVAL = 5


class Shot(NamedTuple):
    """One acquisition: its cost and the budget spent before it are in reference doses."""

    position_nm: Array
    zoom: Array
    cost: Array
    spent: Array
    step: Array
    key: Array


class Protocol(eqx.Module):
    """`dose_e_per_a2` is the reference dose. A `measured` world holds its own noise.

    The curve takes a point after every `interval` new tiles, or with 0 after every step.
    """

    name: ClassVar[str]
    dose_e_per_a2: Float[Array, ""]
    measured: bool = eqx.field(static=True)
    interval: Int[Array, ""]

    @property
    def calibrated(self) -> bool:
        """Whether tiles are in fractions of the beam."""
        return False

    def cost(self, zoom: Array, dwell: Array) -> tuple[Array, Array]:
        """The zoom in its range, and the cost of a tile."""
        zoom = _clipped(zoom, *ZOOM_RANGE)
        return zoom, _clipped(dwell, *DWELL_RANGE) * zoom**2

    def travel(self, start_nm: Array, end_nm: Array) -> Array:
        """The cost of a move."""
        return jnp.float32(0)  # type: ignore[no-any-return]

    @abc.abstractmethod
    def survey(self, world: World, key: Array) -> Float[Array, "y x"]:
        """The free overview."""

    @abc.abstractmethod
    def acquire(
        self, world: World, shot: Shot, before: Exposures
    ) -> tuple[Frame, Exposures, Array]:
        """The frame, the exposures with it, and whether it was too full to draw."""

    def scores_after(self, distinct: Array, new: Array) -> Array:
        """Whether to score, given the distinct tiles so far and whether this step added one."""
        due = new & (distinct % jnp.maximum(self.interval, 1) == 0)
        return jnp.where(self.interval > 0, due, distinct > 0)

    @abc.abstractmethod
    def earns(self, visited: Array) -> Array:
        """Whether findings count at all."""

    def _counted(self, frame: Frame, shot: Shot) -> Frame:
        if self.measured:
            return frame
        counts = poisson(fold(shot.key, "tile", shot.step), frame.electrons * frame.tile)
        return dataclasses.replace(frame, tile=counts / frame.electrons)


class Paper(Protocol):
    """Whole tiles of the grid, scaled from 0 to 1, with as many counts a pixel as the dose."""

    name: ClassVar[str] = "paper"

    def survey(self, world: World, key: Array) -> Float[Array, "y x"]:
        return _scaled(world.overview(), world)

    def acquire(
        self, world: World, shot: Shot, before: Exposures
    ) -> tuple[Frame, Exposures, Array]:
        field = world.field
        centre_nm = field.centre_nm(field.tile_of(jax.lax.stop_gradient(shot.position_nm)))
        pixel_nm, dose = jnp.float32(field.pixel_nm), shot.cost * self.dose_e_per_a2
        clean, overflow = world.render(centre_nm, pixel_nm)
        frame = Frame(_scaled(clean, world), centre_nm, pixel_nm, dose, jnp.bool_(False))
        return self._counted(frame, shot), before, overflow

    def earns(self, visited: Array) -> Array:
        return jnp.bool_(True)  # type: ignore[no-any-return]


class Strict(Protocol):
    """Physical counts in a frame centred on the probe.

    The overview has `survey_share` of the reference dose, or if measured is blurred. It shows each
    particle up to `shift_nm` from its place.
    """

    name: ClassVar[str] = "strict"
    realism: Realism
    survey_share: Float[Array, ""]
    shift_nm: float = eqx.field(static=True)

    @property
    def calibrated(self) -> bool:
        return not self.measured

    def cost(self, zoom: Array, dwell: Array) -> tuple[Array, Array]:
        # A measured tile is no noisier for a shorter dwell, so it is no cheaper.
        return super().cost(zoom, jnp.maximum(dwell, 1) if self.measured else dwell)

    def travel(self, start_nm: Array, end_nm: Array) -> Array:
        if self.realism.travel_cost is None:
            return jnp.float32(0)  # type: ignore[no-any-return]
        square = jnp.sum((end_nm - start_nm) ** 2)
        distance_nm = jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), 0)
        return jnp.asarray(self.realism.travel_cost * distance_nm)

    def survey(self, world: World, key: Array) -> Float[Array, "y x"]:
        image, pixel_nm = world.overview(), world.field.overview_pixel_nm
        if self.shift_nm:
            image = displaced(image, world, self.shift_nm, fold(key, "shift"))
        if self.measured:
            return jnp.where(self.survey_share > 0, defocused(image, pixel_nm), 0)
        dose = self.survey_share * self.dose_e_per_a2
        return exposed(image, pixel_nm, dose, fold(key, "overview"))

    def acquire(
        self, world: World, shot: Shot, before: Exposures
    ) -> tuple[Frame, Exposures, Array]:
        field, realism = world.field, self.realism
        pixel_nm, velocity_nm = field.pixel_nm / shot.zoom, realism.velocity_nm(shot.key)
        half_nm = pixel_nm * (TILE_PX // 2)

        def inside(at_nm: Array) -> Array:
            at_nm = _clipped(at_nm, half_nm, np.float32(field.covered_nm) - half_nm)
            whole = isinstance(world, ReplayWorld)
            return jnp.round(at_nm / field.pixel_nm) * field.pixel_nm if whole else at_nm

        # The frame says where it was meant to lie; the drift is for the agent to find.
        centre_nm = inside(shot.position_nm)
        inside_nm = inside(centre_nm - velocity_nm * (shot.spent + shot.cost / 2))
        clean, overflow = world.render(inside_nm, pixel_nm)
        dose = shot.cost * self.dose_e_per_a2
        frame = Frame(clean, centre_nm, pixel_nm, dose, jnp.bool_(self.calibrated))
        tile = realism.aged(frame, inside_nm, before, self.dose_e_per_a2)
        tile = realism.scanned(
            tile, pixel_nm, velocity_nm * shot.cost, fold(shot.key, "jitter", shot.step)
        )
        frame = self._counted(dataclasses.replace(frame, tile=tile), shot)
        frame = dataclasses.replace(frame, tile=realism.detected(frame.tile))
        return frame, before.added(shot.step - 1, inside_nm, frame), overflow

    def earns(self, visited: Array) -> Array:
        return visited.any()


def _scaled(image: Array, world: World) -> Array:
    low, high = world.levels
    return jnp.clip((image - low) / (high - low), 0, 1)


def _clipped(value: Array, low: Any, high: Any) -> Array:
    """Like `jnp.clip`, but NaN becomes `low`, and a value on a bound keeps its whole gradient."""
    return jnp.where(value > high, high, jnp.where(value >= low, value, low))
