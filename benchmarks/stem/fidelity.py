"""Rendered worlds beside frozen-phonon multislice of the same atoms."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from probegym.benchmarks.statistics import relative_l2
from probegym.physics.stem.measurement import TILE_PX
from probegym.physics.stem.microscope import Scan
from probegym.physics.stem.simulation import simulate
from probegym.physics.stem.worlds.crystal import CrystalWorld
from probegym.physics.stem.worlds.world import SimulatedWorld

_PIXEL_NM = 0.01
_REACH_NM = 1.6


class Patch(NamedTuple):
    """The world's pixels and the multislice's, and the latter's relative standard error."""

    rendered: np.ndarray
    simulated: np.ndarray
    noise: float

    @property
    def error(self) -> float:
        return relative_l2(self.rendered, self.simulated)


def patch(
    world: SimulatedWorld, mark: int, side: int, step: int, omit: bool = False, **numerics: Any
) -> Patch:
    """`side`² pixels, `step` × 0.1 Å apart, around a mark; with `omit`, as if it were not there."""
    centre_nm = np.asarray(world.marks.positions_nm[mark])
    drawn = world
    if omit:
        moved = np.array(world.marks.positions_nm)
        moved[mark] = -1e3
        drawn = eqx.tree_at(lambda w: w.marks.points.positions, world, moved)
    offsets = step * (np.arange(side) - side // 2)
    tile = jax.jit(type(world).render)(drawn.lean(), centre_nm, np.float32(_PIXEL_NM))[0]
    rendered = np.asarray(tile)[np.ix_(*[TILE_PX // 2 + offsets] * 2)]
    low_nm, high_nm = (centre_nm + _PIXEL_NM * end for end in (offsets[0], offsets[-1] + step))
    atoms, microscope = world.atoms(low_nm - _REACH_NM, high_nm + _REACH_NM, mark if omit else -1)
    scan = Scan(start_a=tuple(10 * low_nm), end_a=tuple(10 * high_nm), shape=(side, side))
    result = simulate(atoms, microscope, scan, interpolate=False, **numerics)
    noise = 0.0 if result.standard_error is None else np.linalg.norm(result.standard_error)
    return Patch(rendered, result.image, float(noise / np.linalg.norm(result.image)))


def one_of_each_variant(world: CrystalWorld) -> list[int]:
    """A mark for each type and depth of defect in the first host, away from the field's edge."""
    marks, variants = world.marks, world.responses.variants
    clear = (abs(marks.positions_nm / world.field.size_nm - 0.5) < 0.45).all(axis=1)
    return [
        int(found[len(found) // 2])
        for index, variant in enumerate(variants)
        if variant.host == 0 and len(found := np.flatnonzero(clear & (world.variants == index)))
    ]


def contrast_error(pairs: list[tuple[Patch, Patch]]) -> float:
    """Over patches with and without their defect: the RMS error of the difference, over its RMS."""
    ours = np.array([a.rendered - b.rendered for a, b in pairs])
    return relative_l2(ours, np.array([a.simulated - b.simulated for a, b in pairs]))
