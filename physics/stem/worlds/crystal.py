"""Crystal worlds: a lattice, its phases and seeded defects."""

import json
import math
from itertools import product
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from ase.data import atomic_numbers
from jaxtyping import Array, Bool, Float, Int
from scipy.spatial import KDTree
from scipy.special import pdtrc

from probegym.kernels.numerics import matmul
from probegym.kernels.stem.render import (
    LatticeImage,
    Modulation,
    Stamps,
    render_lattice,
    render_modulation,
    render_stamps,
)
from probegym.physics.padding import rounded_up
from probegym.physics.stem.measurement import TILE_PX, Field
from probegym.physics.stem.microscope import Microscope
from probegym.physics.stem.specimen import Specimen
from probegym.physics.stem.worlds.columns import VISIBLE, cell_columns, column_atoms
from probegym.physics.stem.worlds.materials import Difficulty
from probegym.physics.stem.worlds.patterns import Pattern, Walls
from probegym.physics.stem.worlds.phases import Alloy, Polar
from probegym.physics.stem.worlds.responses import Responses
from probegym.physics.stem.worlds.stamps import STAMP_RADIUS_A
from probegym.physics.stem.worlds.world import (
    Rows,
    SimulatedWorld,
    make_marks,
    shrunk,
    tile_offsets,
)

_MARGIN_CELLS = 4
_PHASE_PX_PER_TILE = 8


class CrystalWorld(SimulatedWorld):
    """The corner of the lattice's cell [0, 0] lies at `origin_a`, a few cells outside the field."""

    lattice: LatticeImage
    stamps: Stamps
    origin_a: Float[Array, "2"]
    variants: Int[Array, " mark"]
    modulation: Modulation | None
    states: Any
    responses: Responses = eqx.field(static=True)
    per_frame: int = eqx.field(static=True)

    host_only: ClassVar[tuple[str, ...]] = ("phase_map", "states")

    def render(
        self, centre_nm: Float[Array, "2"], pixel_nm: Float[Array, ""]
    ) -> tuple[Float[Array, "128 128"], Bool[Array, ""]]:
        offsets_a = tile_offsets(10 * pixel_nm)
        centres_a = 10 * (self.marks.positions_nm - centre_nm[None])
        distance_a = jax.lax.stop_gradient(jnp.maximum(*abs(centres_a).T))
        seen = distance_a < self.stamps.radius_a - offsets_a[0]
        nearest = jax.lax.top_k(-distance_a, self.per_frame)[1]
        tile = render_stamps(
            self.stamps, centres_a[nearest], self.variants[nearest], offsets_a, offsets_a
        )
        xs_a, ys_a = (at + offsets_a for at in 10 * centre_nm - self.origin_a)
        tile += render_lattice(self.lattice, xs_a, ys_a)
        if self.modulation is not None:
            tile += render_modulation(self.modulation, xs_a, ys_a)
        return jnp.maximum(tile, 0), jnp.sum(seen) > self.per_frame

    def overview(self) -> Float[Array, "y x"]:
        responses, (side, _) = self.responses, self.field.overview_shape
        pixel_a = 10 * self.field.overview_pixel_nm
        image = jnp.full((side, side), responses.mean, jnp.float32)
        if self.modulation is not None and responses.phases is not None:
            cell_a, signals_a2 = self.modulation.cell_a, responses.phases.signals_a2
            added = matmul(
                self.modulation.amounts.astype(jnp.float32), signals_a2.astype(np.float32)
            )
            at_a = (jnp.arange(side) + 0.5) * pixel_a
            i, j = (((at_a - self.origin_a[k]) // cell_a[k]).astype(jnp.int32) for k in (0, 1))
            image += added[j][:, i] / cell_a.prod()
        x, y = jnp.clip(10 * self.marks.positions_nm // pixel_a, 0, side - 1).astype(jnp.int32).T
        signals = jnp.array([v.signal_a2 for v in responses.variants], jnp.float32) / pixel_a**2
        signals = jnp.where(self.marks.types > 0, signals[self.variants], 0)
        return jnp.maximum(image.at[y, x].add(signals), 0)

    def rows(self) -> Rows:
        specimen, phases = self.responses.specimen, self.responses.phases
        columns, cell = cell_columns(specimen), specimen.repeats_a[:, :2]
        columns = columns[columns[:, 2] >= VISIBLE * columns[0, 2]]
        origin_a = np.asarray(self.origin_a, float)
        cells = _cells_over(cell, -origin_a, 10 * self.field.size_nm - origin_a)
        positions_a = origin_a + (cells @ cell)[:, None] + columns[:, :2]
        if isinstance(phases, Polar):
            moved = np.linalg.norm(columns[:, :2] - phases.sites_a, axis=1).argmin()
            positions_a[:, moved] += phases.column_shifts_a(self.states)[cells[:, 1], cells[:, 0]]
        positions_nm = positions_a.reshape(-1, 2) / 10
        inside = ((positions_nm >= 0) & (positions_nm < self.field.size_nm)).all(axis=1)
        positions_nm, numbers = positions_nm[inside], np.tile(columns[:, 3], len(cells))[inside]
        types, d_prime = np.zeros(len(numbers), np.int32), np.zeros(len(numbers), np.float32)
        real = np.asarray(self.marks.types) > 0
        index = KDTree(positions_nm).query(np.asarray(self.marks.positions_nm)[real])[1]
        types[index], d_prime[index] = self.marks.types[real], self.marks.d_prime[real]
        return Rows(positions_nm, types, numbers.astype(int), d_prime)

    def occupied(self) -> np.ndarray:
        return np.ones(math.prod(self.field.grid), bool)

    def record(self) -> dict[str, Any]:
        responses = self.responses
        return {
            "rows": "atomic columns",
            "defects": "; ".join(responses.describe()),
            "thickness_nm": responses.specimen.thickness_a / 10,
            "microscope": json.dumps(responses.microscope.record()),
        }

    def extras(self) -> dict[str, np.ndarray]:
        if not isinstance(self.responses.phases, Alloy):
            return {}
        steps_a = np.diag(self.responses.specimen.repeats_a)
        (i, j), (width, height) = -self.origin_a // steps_a, 10 * self.field.size_nm // steps_a
        shares = self.states[int(j) :, int(i) :][: int(height), : int(width)].mean(axis=(2, 3))
        if self.responses.hosts.numbers[0] == atomic_numbers["Ga"]:
            return {"in_fraction_profile": shrunk(shares, (100, 1))[:, 0]}
        return {"ge_fraction_2d": shrunk(shares, (50, 50))}

    def atoms(
        self, low_nm: np.ndarray, high_nm: np.ndarray, omit: int = -1
    ) -> tuple[Specimen, Microscope]:
        responses, origin_a = self.responses, np.asarray(self.origin_a, float)
        low_a, high_a = 10 * np.asarray(low_nm) - origin_a, 10 * np.asarray(high_nm) - origin_a
        # Whole cells around the corners, so that no column is met half listed.
        patch = responses.specimen.cutout(low_a - 20, high_a + 20)
        if responses.phases is not None:
            cell = responses.specimen.repeats_a[:, :2]
            for (i, j), (site, site_a) in product(
                _cells_over(cell, low_a, high_a), enumerate(responses.phases.sites_a)
            ):
                if 0 <= j < self.states.shape[0] and 0 <= i < self.states.shape[1]:
                    axis_a, state = site_a + (i, j) @ cell, self.states[j, i, site]
                    patch = responses.phases.applied(patch, site, axis_a, state)
        axes_a = 10 * np.asarray(self.marks.positions_nm) - origin_a
        for index in np.flatnonzero(((axes_a > low_a - 1) & (axes_a < high_a + 1)).all(axis=1)):
            if index != omit:
                variant = responses.variants[self.variants[index]]
                column = column_atoms(patch, axes_a[index], responses.hosts.numbers[variant.host])
                patch = variant.planted(patch, column)
        patch = patch.cutout(low_a, high_a)
        moved = patch.positions_a + np.append(origin_a, 0)
        return patch.replace(
            positions_a=moved, field_a=patch.field_a + origin_a
        ), responses.microscope


def make_crystal_world(
    responses: Responses,
    field: Field,
    level: Difficulty,
    pattern: Pattern,
    generator: np.random.Generator,
) -> CrystalWorld:
    """Place the lattice, fill in the pattern's phases, and scatter the defects."""
    cell, side_a = responses.specimen.repeats_a[:, :2], 10 * float(field.size_nm[0])
    origin_a = ((generator.random(2) - 1 - _MARGIN_CELLS) @ cell).astype(np.float32)
    hosts = np.array([variant.host for variant in responses.variants])
    per_a2 = level.rate * len(set(hosts)) / abs(np.linalg.det(cell))
    count = max(int(per_a2 * side_a**2), 1)

    clustered = round(level.clustered * count)
    points = generator.random((int(1.2 * clustered / pattern.coverage) + 64, 2))
    odds = np.exp(-0.5 * (pattern.distance(*points.T) / pattern.sigma) ** 2)
    points = points[generator.random(len(points)) < odds][:clustered]
    points = np.concatenate([points, generator.random((count - len(points), 2))]) * side_a
    variants = generator.choice(len(hosts), count, p=_odds(responses))
    sites_a = origin_a + responses.hosts.positions_a[hosts[variants]]
    cells = np.round((points - sites_a) @ np.linalg.inv(cell)).astype(int)
    positions_nm = (sites_a + cells @ cell) / 10
    first = np.unique(cells @ (2**8, 2**32) + hosts[variants], return_index=True)[1]
    first = first[((positions_nm[first] >= 0) & (positions_nm[first] < side_a / 10)).all(axis=1)]
    positions_nm, variants, cells = positions_nm[first], variants[first], cells[first]

    capacity = rounded_up(count, 256)
    reach_a = 10 * TILE_PX * field.pixel_nm + 2 * STAMP_RADIUS_A
    expected = per_a2 * (1 - level.clustered + level.clustered / pattern.coverage) * reach_a**2
    per_frame = next(
        n for n in range(8, capacity + 1, 4) if pdtrc(n, expected) < 1e-9 or n >= count
    )
    marks, order = make_marks(
        positions_nm,
        responses.hosts.spacing_a / 20,
        capacity,
        types=np.array([v.type for v in responses.variants])[variants],
        d_prime=np.array([v.d_prime for v in responses.variants])[variants],
    )

    modulation, states, phase_map = None, None, None
    if (phases := responses.phases) is not None:
        steps_a = np.diag(cell)
        xs, ys = (
            (at + step * (np.arange(int(side_a / step) + 2 * _MARGIN_CELLS + 3) + 0.5)) / side_a
            for at, step in zip(origin_a, steps_a, strict=True)
        )
        phase: Any = pattern.phase(xs[None], ys[:, None], side_a)
        stamps = phases.stamps
        if isinstance(phases, Polar):
            assert isinstance(pattern, Walls)
            # Along the cube axis nearest the walls, which leaves them almost uncharged.
            direction = round(pattern.angle / (np.pi / 2) + 1) % 4
            states, amounts = phases.draw(phase, direction)
            stamps = Stamps(
                stamps.along_x[direction, None], stamps.along_y[direction, None], stamps.radius_a
            )
        else:
            states, amounts = phases.draw(phase, generator)
            defective = cells[:, 1], cells[:, 0], hosts[variants]
            states[defective], amounts[defective] = False, 0
        arrays: Any = (np.float32(phases.sites_a), np.float32(steps_a), np.float16(amounts))
        reach_x, reach_y = (math.ceil(reach_a / step) + 1 for step in steps_a)
        modulation = Modulation(stamps, arrays[0], arrays[1], arrays[2], (reach_x, reach_y))
        pixels = _PHASE_PX_PER_TILE * field.grid[0]
        i, j = (
            (((np.arange(pixels) + 0.5) * side_a / pixels - at) // step).astype(int)
            for at, step in zip(origin_a, steps_a, strict=True)
        )
        phase_map = np.round(phase).astype(np.int8)[j][:, i]

    rest: dict[str, Any] = {
        "levels": np.array(responses.levels, np.float32),
        "origin_a": origin_a,
        "variants": np.append(variants, 0).astype(np.int32)[order],
    }
    return CrystalWorld(
        field=field,
        marks=marks,
        phase_map=phase_map,
        lattice=responses.lattice,
        stamps=responses.stamps,
        modulation=modulation,
        states=states,
        responses=responses,
        per_frame=per_frame,
        **rest,
    )


def _cells_over(cell: np.ndarray, low_a: np.ndarray, high_a: np.ndarray) -> np.ndarray:
    """The (i, j) of every cell that can touch the rectangle between two corners, and a few more."""
    corners = np.array(list(product(*zip(low_a, high_a, strict=True)))) @ np.linalg.inv(cell)
    first, last = np.floor(corners.min(axis=0)) - 1, np.floor(corners.max(axis=0)) + 1
    return np.asarray(np.indices((last - first + 1).astype(int)).reshape(2, -1).T + first, int)


def _odds(responses: Responses) -> np.ndarray:
    """Every host and type is equally likely, and so is every depth of it."""
    kinds = [(variant.host, variant.number) for variant in responses.variants]
    return np.array([1 / (kinds.count(kind) * len(set(kinds))) for kind in kinds])
