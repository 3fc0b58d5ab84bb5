"""What a real microscope adds to the ideal image. Each effect is off until its setting is given."""

from typing import Annotated, Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Array, Float

from probegym.kernels.numerics import matmul
from probegym.kernels.stem.filters import blur_matrix, blurred, shift_rows
from probegym.physics.seeds import fold
from probegym.physics.settings import Settings
from probegym.physics.stem.measurement import TILE_PX, Frame
from probegym.physics.stem.worlds.world import tile_offsets

_DISORDER_NM = 0.2
"""How far the atoms of a damaged lattice have strayed."""
_CARBON_PER_NM = 1.4e-4
"""The fraction of the beam that 1 nm of amorphous carbon sends to the detector at 200 keV."""


def _setting(most: float) -> Any:
    return pydantic.Field(gt=0, le=most)


class RealismSettings(Settings):
    """Time is counted in the budget's unit, the time of one tile at the reference dose.

    `drift_nm` is how far the specimen moves in that time, in a direction drawn for each episode.
    `jitter_a` is the standard deviation of each scan line's position. At `critical_dose_e_per_a2`
    the lattice's contrast has fallen to 1/e. `contamination_nm` of carbon grows where the beam has
    left one reference dose. The detector reads I/(1 + I/`saturation`), in fractions of the beam.
    `travel_cost` is the share of the budget's unit that each nm of travel takes.
    """

    drift_nm: Annotated[float, _setting(1)] | None = None
    jitter_a: Annotated[float, _setting(2)] | None = None
    critical_dose_e_per_a2: Annotated[float, _setting(1e12)] | None = None
    contamination_nm: Annotated[float, _setting(100)] | None = None
    saturation: Annotated[float, _setting(1e3)] | None = None
    travel_cost: Annotated[float, _setting(1e3)] | None = None

    @pydantic.field_validator(
        "drift_nm", "jitter_a", "contamination_nm", "travel_cost", mode="before"
    )
    @classmethod
    def _zero_is_off(cls, value: Any) -> Any:
        return None if value in (0, "0", "0.0") else value


class Exposures(eqx.Module):
    """Rows of (x, y, half-width) in nm on the specimen and dose in e/Å², one for each step."""

    rows: Float[Array, "step 4"]

    def added(self, step: Array, centre_nm: Array, frame: Frame) -> "Exposures":
        rest = jnp.stack([frame.pixel_nm * TILE_PX / 2, frame.dose_e_per_a2])
        return Exposures(self.rows.at[step].set(jnp.concatenate([centre_nm, rest])))

    def dose(self, centre_nm: Array, pixel_nm: Array) -> Float[Array, "128 128"]:
        """The dose so far at each pixel of a tile."""
        at = centre_nm[:, None] + tile_offsets(pixel_nm)[None] + pixel_nm / 2
        x, y = (abs(at[k][:, None] - self.rows[None, :, k]) < self.rows[None, :, 2] for k in (0, 1))
        return matmul(y * self.rows[None, :, 3], x.T.astype(at.dtype))

    def reach(self, centres_nm: Array, radii_nm: Array) -> Array:
        """Whether the beam has met each disc."""
        outside = abs(centres_nm[:, None] - self.rows[None, :, :2]) - self.rows[None, :, 2:3]
        near = jnp.sum(jnp.maximum(outside, 0) ** 2, axis=2) < radii_nm[:, None] ** 2
        return jnp.any(near & (self.rows[None, :, 3] > 0), axis=1)


class Realism(eqx.Module):
    """`RealismSettings` as arrays, so that new values need no new compilation. None is off."""

    drift_nm: Any = None
    jitter_a: Any = None
    critical_dose_e_per_a2: Any = None
    contamination_nm: Any = None
    saturation: Any = None
    travel_cost: Any = None

    @classmethod
    def of(cls, settings: RealismSettings) -> Self:
        values = {name: getattr(settings, name) for name in RealismSettings.model_fields}
        return cls(**{name: np.float32(v) for name, v in values.items() if v is not None})

    def velocity_nm(self, key: Array) -> Float[Array, "2"]:
        """How the specimen moves in an episode."""
        if self.drift_nm is None:
            return jnp.zeros(2, jnp.float32)
        angle = jax.random.uniform(fold(key, "drift"), (), jnp.float32, 0, 2 * jnp.pi)
        return self.drift_nm * jnp.stack([jnp.cos(angle), jnp.sin(angle)])  # type: ignore[no-any-return]

    def scanned(self, tile: Array, pixel_nm: Array, drift_nm: Array, key: Array) -> Array:
        """Rows displaced by jitter, and sheared by the `drift_nm` between the first and last."""
        if self.drift_nm is None and self.jitter_a is None:
            return tile
        shifts_nm = -drift_nm[:, None] * tile_offsets(jnp.float32(1 / TILE_PX))[None]
        if self.jitter_a is not None:
            shifts_nm += self.jitter_a / 10 * jax.random.normal(key, (2, TILE_PX), jnp.float32)
        return jnp.maximum(shift_rows(tile, *(shifts_nm / pixel_nm)), 0)

    def aged(
        self, frame: Frame, centre_nm: Array, exposures: Exposures, reference_dose: Array
    ) -> Array:
        """The frame's tile after the earlier doses, averaged over its own."""
        tile = frame.tile
        if self.critical_dose_e_per_a2 is None and self.contamination_nm is None:
            return tile
        before = exposures.dose(centre_nm, frame.pixel_nm)
        if (critical := self.critical_dose_e_per_a2) is not None:
            own = frame.dose_e_per_a2 / critical
            left = jnp.exp(-before / critical) * -jnp.expm1(-own) / own
            amorphous = blurred(tile, blur_matrix(_DISORDER_NM / frame.pixel_nm))
            tile = amorphous + left * (tile - amorphous)
        if self.contamination_nm is not None:
            doses = (before + frame.dose_e_per_a2 / 2) / reference_dose
            tile += _CARBON_PER_NM * self.contamination_nm * doses
        return tile

    def detected(self, tile: Array) -> Array:
        return tile if self.saturation is None else tile / (1 + tile / self.saturation)
