"""What every kind of world offers: tiles, an overview and its truth."""

import abc
import dataclasses
import math
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from probegym.kernels.neighbours import SparsePoints, cell_numbers
from probegym.physics.compiling import chunk_jit
from probegym.physics.executor import Executor, Progress
from probegym.physics.padding import padded
from probegym.physics.stem.measurement import STRIDE_PX, TILE_PX, Field, resized
from probegym.physics.stem.microscope import Microscope
from probegym.physics.stem.specimen import Specimen

_NOWHERE_NM = -1e3


class Marks(eqx.Module):
    """The defects or particles, in nm. Padding lies far outside the field, with type 0.

    `d_prime` is the ideal observer's at the reference dose. A claim matches within
    `points.radius`.
    """

    points: SparsePoints
    types: Int[Array, " mark"]
    d_prime: Float[Array, " mark"]
    diameters_nm: Float[Array, " mark"]
    morphologies: Int[Array, " mark"]

    @property
    def positions_nm(self) -> Float[Array, "mark 2"]:
        return self.points.positions


def make_marks(
    positions_nm: np.ndarray, radius_nm: float, capacity: int, **values: Any
) -> tuple[Marks, np.ndarray]:
    """Marks on the host, and for each the row that it came from. Padding repeats row 0."""
    cells = cell_numbers(positions_nm, radius_nm)
    order = np.argsort(cells, kind="stable")

    def ordered(rows: Any, dtype: type, fill: float = 0) -> Any:
        rows = rows[order] if np.ndim(rows) else np.full(len(order), rows)
        return padded(rows, capacity, fill, dtype)

    radius: Any = np.asarray(radius_nm, np.float32)
    points = SparsePoints(
        ordered(positions_nm, np.float32, _NOWHERE_NM), ordered(cells, np.int32, 2**31 - 1), radius
    )
    marks = Marks(
        points,
        ordered(values["types"], np.int32),
        ordered(values.get("d_prime", np.inf), np.float32),
        ordered(values.get("diameters_nm", 0), np.float32),
        ordered(values.get("morphologies", -1), np.int32),
    )
    return marks, ordered(np.arange(len(order)), np.int32)


class Rows(NamedTuple):
    """Every labelled column or particle, defective or not. `numbers` is 0 where unknown."""

    positions_nm: np.ndarray
    types: np.ndarray
    numbers: np.ndarray
    d_prime: np.ndarray
    diameters_nm: np.ndarray | None = None
    morphologies: np.ndarray | None = None


class World(eqx.Module):
    """One specimen. Its arrays start on the host.

    `phase_map` covers the field at any resolution, with −1 for unknown, or is None. `levels` are
    the darkest and brightest noise-free pixel, or estimates of them.
    """

    field: Field = eqx.field(static=True)
    marks: Marks
    phase_map: Any
    levels: Float[Array, "2"]

    host_only: ClassVar[tuple[str, ...]] = ("phase_map",)
    """The fields that rendering does not need."""

    @abc.abstractmethod
    def render(
        self, centre_nm: Float[Array, "2"], pixel_nm: Float[Array, ""]
    ) -> tuple[Float[Array, "128 128"], Bool[Array, ""]]:
        """The noise-free tile, at the field's pixel or finer, and whether it overflowed."""

    @abc.abstractmethod
    def overview(self) -> Float[Array, "y x"]:
        """The noise-free field, in pixels too coarse to show the lattice."""

    @abc.abstractmethod
    def rows(self) -> Rows:
        """The labels, on the host."""

    def record(self) -> dict[str, Any]:
        """How the specimen and its image were made, as plain values."""
        return {}

    def extras(self) -> dict[str, np.ndarray]:
        """Further datasets for a world file's truth."""
        return {}

    def occupied(self) -> np.ndarray:
        """Which tiles of the grid hold a row."""
        tiles = self.field.tile_of(self.rows().positions_nm)
        return np.bincount(tiles, minlength=math.prod(self.field.grid)) > 0

    def lean(self) -> Self:
        """Without what only the host needs."""
        dropped: dict[str, Any] = dict.fromkeys(self.host_only)
        return dataclasses.replace(self, **dropped)

    def image(self, progress: Progress | None = None) -> np.ndarray:
        """The whole noise-free field."""
        (rows, columns), field = self.field.grid, self.field
        image = np.zeros((field.height_px, field.width_px), np.float32)
        indices = np.arange(rows * columns).reshape(rows, columns)
        for row, (tiles, full) in enumerate(Executor().map(_tiles, indices, self.lean())):
            if full.any():
                raise OverflowError("A tile holds more defects than can be drawn.")
            for column, tile in enumerate(tiles):
                image[tile_slices(row, column)] = tile
            if progress is not None:
                progress(row + 1, rows)
        return image


def tile_slices(row: int, column: int) -> tuple[slice, slice]:
    """Where a tile of the grid lies in the field's image."""
    y, x = STRIDE_PX * row, STRIDE_PX * column
    return slice(y, y + TILE_PX), slice(x, x + TILE_PX)


def shrunk(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The mean over each coarse pixel; a small image is repeated instead."""
    image = resized(image, np.maximum(image.shape, shape).tolist())
    for axis, count in enumerate(shape):
        edges = np.linspace(0, image.shape[axis], count + 1).astype(int)
        sums = np.add.reduceat(image, edges[:-1], axis, dtype=float)
        image = sums / np.expand_dims(np.diff(edges), 1 - axis)
    return np.asarray(image, np.float32)


def tile_offsets(pixel: Any) -> Float[Array, " 128"]:
    """Each row's or column's distance from a tile's centre, in the unit of `pixel`."""
    offsets: Array = pixel * (jnp.arange(TILE_PX, dtype=jnp.result_type(pixel)) - TILE_PX // 2)
    return offsets


class SimulatedWorld(World):
    """A world whose every atom is known."""

    @abc.abstractmethod
    def atoms(
        self, low_nm: np.ndarray, high_nm: np.ndarray, omit: int = -1
    ) -> tuple[Specimen, Microscope]:
        """The atoms between two corners, in the field's frame, and the microscope that sees them.

        The mark numbered `omit` is left out.
        """


@chunk_jit
def _tiles(world: World, indices: Array) -> Any:
    pixel_nm = jnp.float32(world.field.pixel_nm)
    return jax.lax.map(lambda at: world.render(at, pixel_nm), world.field.centre_nm(indices))
