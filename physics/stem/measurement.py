"""What the microscope gives an agent, and what an agent gives back. Positions are (x, y) in nm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from probegym.physics.errors import InputError

TILE_PX = 128
STRIDE_PX = 124
PIXEL_NM = 0.02
OVERVIEW_PX = 256
OVERVIEW_CROP_PX = 64
MAX_FINDINGS = 2048
MAX_REPORTED = 2**16
MAX_PHASES = 8
MORPHOLOGIES = ("single_crystal", "icosahedral", "decahedral")


@dataclass(frozen=True)
class Field:
    """An image cut into overlapping tiles. The centre of its pixel [0, 0] is the origin."""

    height_px: int
    width_px: int
    pixel_nm: float = PIXEL_NM

    @classmethod
    def square(cls, tiles: int, pixel_nm: float = PIXEL_NM) -> Self:
        side_px = STRIDE_PX * (tiles - 1) + TILE_PX
        return cls(side_px, side_px, pixel_nm)

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and columns of tiles."""
        rows, columns = ((n - TILE_PX) // STRIDE_PX + 1 for n in (self.height_px, self.width_px))
        return rows, columns

    @property
    def size_nm(self) -> np.ndarray:
        """(width, height)."""
        return np.array([n * self.pixel_nm for n in (self.width_px, self.height_px)])

    @property
    def covered_nm(self) -> np.ndarray:
        """The (width, height) that the tiles cover; an image may have a margin beyond them."""
        return np.array([(STRIDE_PX * (n - 1) + TILE_PX) * self.pixel_nm for n in self.grid[::-1]])

    @property
    def overview_pixel_nm(self) -> float:
        return float(self.size_nm.max() / OVERVIEW_PX)

    @property
    def overview_shape(self) -> tuple[int, int]:
        width, height = np.maximum(np.round(self.size_nm / self.overview_pixel_nm), 1)
        return int(height), int(width)

    def centre_nm(self, index: Any) -> Float[Array, "... 2"]:
        """The centre of each tile, by its row-major index."""
        place = jnp.stack([index % self.grid[1], index // self.grid[1]], axis=-1)
        return (STRIDE_PX * place + TILE_PX // 2).astype(jnp.float32) * self.pixel_nm

    def tile_of(self, position_nm: Any) -> Any:
        """The row-major index of the tile that holds each position, for NumPy or JAX arrays."""
        column, row = (
            (position_nm[..., axis] // (STRIDE_PX * self.pixel_nm)).clip(0, count - 1)
            for axis, count in enumerate(self.grid[::-1])
        )
        return row.astype(np.int32) * self.grid[1] + column.astype(np.int32)


class Frame(eqx.Module):
    """One acquisition. Pixel [64, 64] lies at `centre_nm`.

    `tile` is in fractions of the beam if `calibrated`, and otherwise in arbitrary units.
    """

    tile: Float[Array, "128 128"]
    centre_nm: Float[Array, "2"]
    pixel_nm: Float[Array, ""]
    dose_e_per_a2: Float[Array, ""]
    calibrated: Any = True

    @property
    def electrons(self) -> Float[Array, ""]:
        """Times a simulated `tile`, its counts. The paper's tiles ignore the pixel's area."""
        return self.dose_e_per_a2 * jnp.where(self.calibrated, (10 * self.pixel_nm) ** 2, 1)

    def to_nm(self, at_px: Float[Array, "point 2"]) -> Float[Array, "point 2"]:
        """Where (x, y) pixels of the tile lie in the field."""
        return self.centre_nm[None] + (at_px - TILE_PX // 2) * self.pixel_nm


class Observation(eqx.Module):
    """All that an agent sees. `frame` is the last acquisition; `fresh` says it was just made.

    `findings` are those of the analyst that the environment runs, if it runs one.
    """

    frame: Frame
    fresh: Bool[Array, ""]
    overview: Float[Array, "64 64"]
    position_nm: Float[Array, "2"]
    budget_remaining: Float[Array, ""]
    step_count: Float[Array, ""]
    visited_mask: Bool[Array, "row column"]
    findings: "Findings | None" = None


class FindingType(IntEnum):
    PRISTINE = 0
    VACANCY = 1
    SUBSTITUTION = 2
    INTERSTITIAL = 3
    PHASE_BOUNDARY = 4
    INTERFACE = 5
    TARGET = 6
    OTHER = 7


_NO_CODE = 2**24
_LISTED: dict[str, Any] = {
    "positions_nm": np.float32(0),
    "types": np.int32(0),
    "valid": np.bool_(False),
    "confidence": np.float32(1),
    "diameters_nm": np.float32(0),
    "morphologies": np.int32(-1),
}
"""The fields of `Findings` with an entry for each claim, and the value of one left out."""


class Findings(eqx.Module):
    """A list of claims of fixed length, and maps on the grid of tiles. Only the first three fields
    must be given.

    `overflow` counts the claims that found no room, and `unplaced` those of each type that have no
    position. A diameter of 0, a morphology of −1 and a phase of −1 state nothing. `confidence` and
    `uncertainty` (0 to 1) are for navigators, and are never scored.
    """

    positions_nm: Float[Array, "finding 2"]
    types: Int[Array, " finding"]
    valid: Bool[Array, " finding"]
    overflow: Any = 0
    confidence: Any = None
    diameters_nm: Any = None
    morphologies: Any = None
    unplaced: Any = None
    phase_map: Any = None
    uncertainty: Any = None

    @classmethod
    def empty(cls, capacity: int = MAX_FINDINGS) -> Self:
        lists = {name: jnp.full(capacity, blank) for name, blank in _LISTED.items()}
        lists["positions_nm"] = jnp.zeros((capacity, 2), jnp.float32)
        return cls(overflow=jnp.int32(0), **lists)

    @property
    def claims(self) -> Bool[Array, " finding"]:
        """An entry of type `PRISTINE` claims nothing."""
        return self.valid & (self.types != FindingType.PRISTINE)

    def per_tile(self, field: Field, weights: Any = 1.0) -> Float[Array, "row column"]:
        """The sum of the claims' weights in each tile of the grid."""
        tiles = field.tile_of(jnp.nan_to_num(jax.lax.stop_gradient(self.positions_nm)))
        sums = jnp.zeros(field.grid[0] * field.grid[1], jnp.float32)
        return sums.at[tiles].add(jnp.where(self.claims, weights, 0)).reshape(field.grid)

    def completed(self, field: Field) -> "Findings":
        """With every field present and of its proper type. A wrong shape is refused.

        A code that is not a whole number becomes one that is never right.
        """
        for name in ("positions_nm", "types", "valid"):
            if getattr(self, name) is None:
                raise InputError(f"The findings lack {name}.")
        count = _converted("valid", self.valid, np.bool_(False)).size
        if count > MAX_REPORTED:
            raise InputError(
                f"The findings have {count:,} entries; the limit is {MAX_REPORTED:,}, of which "
                f"the first {MAX_FINDINGS:,} valid ones are kept. Report fewer."
            )
        wanted: dict[str, tuple[tuple[int, ...], Any]] = {
            **{name: ((count,), blank) for name, blank in _LISTED.items()},
            "positions_nm": ((count, 2), np.float32(0)),
            "overflow": ((), np.int32(0)),
            "unplaced": ((len(FindingType),), np.int32(0)),
            "phase_map": (field.grid, np.int32(-1)),
            "uncertainty": (field.grid, np.float32(1)),
        }
        values = {}
        for name, (shape, blank) in wanted.items():
            given = getattr(self, name)
            values[name] = _converted(
                name, np.full(shape, blank) if given is None else given, blank
            )
            if not count and not values[name].size and name in _LISTED:
                values[name] = values[name].reshape(shape)
            if name == "phase_map" and values[name].ndim == 2 and values[name].size:
                values[name] = resized(values[name], shape)
            if values[name].shape != shape:
                raise InputError(
                    f"The findings' {name} must have shape {shape}; got {values[name].shape}."
                )
        return Findings(**values)

    def with_room(self, capacity: int) -> "Findings":
        """The same claims in a list of another length."""
        if len(self.valid) == capacity:
            return self
        room = Findings.empty(capacity)
        lists = {name: getattr(room, name) for name in _LISTED}
        return replace(self, overflow=room.overflow, **lists).extended(self)

    def extended(self, more: "Findings") -> "Findings":
        """With the valid entries of `more` placed after the last valid one here."""
        capacity = len(self.valid)
        used = jnp.max(jnp.where(self.valid, jnp.arange(1, capacity + 1), 0))
        slots = jnp.where(more.valid, used + jnp.cumsum(more.valid) - 1, capacity)
        lost = jnp.sum(more.valid & (slots >= capacity), dtype=jnp.int32)
        lists = {
            name: getattr(self, name)
            .at[slots]
            .set(blank if getattr(more, name) is None else getattr(more, name), mode="drop")
            for name, blank in _LISTED.items()
        }
        return replace(self, overflow=self.overflow + more.overflow + lost, **lists)


def _converted(name: str, given: Any, blank: Any) -> Array:
    try:
        values = jnp.asarray(given if isinstance(given, Array) else np.asarray(given, float))
    except jax.errors.TracerArrayConversionError:
        values = jnp.asarray(given)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"The findings' {name} must be an array of numbers.") from None
    if blank.dtype == np.int32 and values.dtype.kind == "f":
        values = jnp.where(values == jnp.floor(values), values.clip(-_NO_CODE, _NO_CODE), _NO_CODE)
    return values.astype(blank.dtype)


def resized(image: Any, shape: Sequence[int]) -> Any:
    """Nearest-neighbour resampling."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for old, new in zip(image.shape, shape, strict=True)
    )
    return image if image.shape == tuple(shape) else image[rows][:, columns]
