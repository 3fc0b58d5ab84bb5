"""Replay worlds: stored tiles of one specimen, simulated or measured."""

from dataclasses import dataclass

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.spatial import KDTree

from probegym.kernels.stem.render import interpolate
from probegym.physics.executor import Progress
from probegym.physics.stem.measurement import STRIDE_PX, TILE_PX, Field
from probegym.physics.stem.worlds.particles import MATCH_NM
from probegym.physics.stem.worlds.world import (
    Marks,
    Rows,
    World,
    make_marks,
    tile_offsets,
    tile_slices,
)

MEASURED = "real"
"""The difficulty of a world whose tiles hold their own noise."""


@dataclass(frozen=True, eq=False)
class Source:
    """What a replay world keeps on the host. `calibrated` tiles are in fractions of the beam."""

    name: str
    digest: str
    difficulty: str
    calibrated: bool
    rows: Rows
    valid_region: np.ndarray


class ReplayWorld(World):
    """`levels` are the values that 0 and 1 in the file stand for."""

    tiles: Float[Array, "row column 128 128"]
    survey: Float[Array, "y x"]
    source: Source = eqx.field(static=True)

    def render(
        self, centre_nm: Float[Array, "2"], pixel_nm: Float[Array, ""]
    ) -> tuple[Float[Array, "128 128"], Bool[Array, ""]]:
        """At zoom 1 and on a whole pixel these are the stored values; otherwise interpolated."""
        centre_px = centre_nm / self.field.pixel_nm
        whole = jnp.round(centre_px)
        # Float32 would leave a whole pixel a little off.
        fraction = jnp.where(abs(centre_px - whole) < 0.01, 0, centre_px - whole)
        reach = TILE_PX // 2 + 2
        places = []
        for centre, count in zip(whole.astype(jnp.int32), self.field.grid[::-1], strict=True):
            pixels = centre + jnp.arange(-reach, reach + 1)
            own = jnp.clip((centre - 2) // STRIDE_PX, 0, count - 1)
            # Where tiles overlap, the one under the centre speaks.
            inside = (pixels >= STRIDE_PX * own) & (pixels < STRIDE_PX * own + TILE_PX)
            tile = jnp.where(inside, own, jnp.clip(pixels // STRIDE_PX, 0, count - 1))
            places.append((tile, jnp.clip(pixels - STRIDE_PX * tile, 0, TILE_PX - 1)))
        (i, x), (j, y) = places
        window = jnp.asarray(self.tiles)[j[:, None], i[None], y[:, None], x[None]]
        offsets = reach + tile_offsets(pixel_nm / self.field.pixel_nm)
        tile = interpolate(window, fraction[0] + offsets, fraction[1] + offsets)
        return jnp.maximum(tile, 0), jnp.bool_(False)

    def overview(self) -> Float[Array, "y x"]:
        return jnp.asarray(self.survey)

    def rows(self) -> Rows:
        return self.source.rows

    def image(self, progress: Progress | None = None) -> np.ndarray:
        image = np.zeros((self.field.height_px, self.field.width_px), np.float32)
        for row, column in np.ndindex(self.field.grid):
            image[tile_slices(row, column)] = self.tiles[row, column]
        return image


def marks_of(
    rows: Rows, field: Field, valid_region: np.ndarray, radius_nm: float | None = None
) -> Marks:
    """The rows that are not pristine. One that no tile shows is given d′ = 0.

    Unless given, the match radius is half the usual spacing of the rows if they are columns or
    cells, and 1 Å if they are defects alone. It is at most half the distance between two marks.
    """
    marked = rows.types > 0
    positions_nm = rows.positions_nm[marked]
    if radius_nm is None:
        usual_nm = np.median(gaps_nm(rows.positions_nm[:200_000])) if marked.any() else np.inf
        radius_nm = float(usual_nm / 2) if usual_nm < 0.6 and not marked.all() else 0.1
        radius_nm = radius_nm if rows.diameters_nm is None else MATCH_NM
    radius_nm = max(min(radius_nm, gaps_nm(positions_nm).min(initial=np.inf) / 2), 0.01)
    pixels = np.round(positions_nm / field.pixel_nm).astype(int)
    covered = np.round(field.covered_nm / field.pixel_nm).astype(int)
    x, y = np.clip(pixels, 0, covered - 1).T
    shown = ((pixels >= 0) & (pixels <= covered)).all(axis=1) & valid_region[y, x]
    per_row = {name: getattr(rows, name) for name in ("diameters_nm", "morphologies")}
    return make_marks(
        positions_nm,
        radius_nm,
        max(len(positions_nm), 1),
        types=rows.types[marked],
        d_prime=np.where(shown, rows.d_prime[marked], 0),
        **{name: values[marked] for name, values in per_row.items() if values is not None},
    )[0]


def gaps_nm(positions_nm: np.ndarray) -> np.ndarray:
    """Each point's distance from the nearest other."""
    return np.asarray(KDTree(positions_nm).query(positions_nm, k=[2])[0][:, 0])
