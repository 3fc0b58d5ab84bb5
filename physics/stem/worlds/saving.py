"""Making world files: from a seed, or from a measured image."""

import json
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree

from probegym.physics.errors import InputError
from probegym.physics.executor import Progress
from probegym.physics.files import PathLike, check_distinct, check_target
from probegym.physics.seeds import truth_stream
from probegym.physics.stem.measurement import STRIDE_PX, TILE_PX, Field
from probegym.physics.stem.micrograph import read_micrograph
from probegym.physics.stem.worlds.labels import Labels, read_labels
from probegym.physics.stem.worlds.replay import MEASURED, ReplayWorld, Source, gaps_nm, marks_of
from probegym.physics.stem.worlds.settings import WorldSettings
from probegym.physics.stem.worlds.world import Rows, World, shrunk
from probegym.physics.stem.worlds.world_file import WORLD_SUFFIXES, write_world

_SAME_NM = 0.05


def make_world(
    world: Any = "srtio3", seed: int = 0, split: str = "train", **settings: Any
) -> World:
    """The specimen that a task with these settings has for a seed."""
    return WorldSettings(world=world, **settings).make(truth_stream(seed, split))


def save_world(
    world: Any,
    out: PathLike,
    *,
    seed: int = 0,
    split: str = "train",
    progress: Progress | None = None,
    **settings: Any,
) -> World:
    """Simulate every tile of `make_world`'s specimen, and write them with its truth."""
    check_target(out, *WORLD_SUFFIXES)
    chosen = WorldSettings(world=world, **settings)
    if chosen.stored is not None:
        raise InputError(f"{chosen.name} is a world file already. Give a name or a structure.")
    made = chosen.make(truth_stream(seed, split))
    attributes = {
        "scenario": chosen.name,
        "difficulty": chosen.difficulty,
        "seed": seed,
        "split": split,
        "settings": json.dumps(chosen.model_dump(mode="json")),
        "reference_dose_e_per_a2": chosen.level.dose_e_per_a2,
        **made.record(),
    }
    write_world(made, out, attributes, progress)
    return made


def import_image(
    image: PathLike | np.ndarray,
    out: PathLike,
    *,
    pixel_nm: float | None = None,
    labels: PathLike | None = None,
) -> World:
    """Write a measured image as a world. NaN pixels take the median and leave `valid_region`."""
    check_target(out, *WORLD_SUFFIXES)
    check_distinct(out, labels)
    values, pixel_nm, name = read_micrograph(image, pixel_nm)
    if min(values.shape) < TILE_PX:
        raise InputError(f"{name} is {values.shape} pixels; a world needs {TILE_PX} each way.")
    field, valid = Field(len(values), values.shape[1], pixel_nm), ~np.isnan(values)
    values = np.where(valid, values, np.median(values[valid]))
    none = np.zeros(0, np.int32)
    read = Labels(Rows(np.zeros((0, 2)), none, none, none), None)
    if labels is not None:
        read = read_labels(labels, pixel_nm)
        at = read.rows.positions_nm
        if (outside := ((at < -pixel_nm) | (at > field.size_nm)).any(axis=1)).any():
            raise InputError(
                f"{outside.sum():,} of the {len(at):,} labels lie outside the image, the first at "
                f"{at[outside][0].round(3).tolist()} nm. Check their units and the pixel size."
            )
        marked = at[read.rows.types > 0]
        if (twice := gaps_nm(marked) < _SAME_NM).any():
            raise InputError(
                f"Two labels mark the same place, {marked[twice][0].round(3).tolist()} nm. "
                "Remove one."
            )
    arrays: dict[str, Any] = {
        "levels": np.array([values.min(), values.max()]),
        "tiles": sliding_window_view(values, (TILE_PX, TILE_PX))[::STRIDE_PX, ::STRIDE_PX],
        "survey": shrunk(values, field.overview_shape),
    }
    world = ReplayWorld(
        field=field,
        marks=marks_of(read.rows, field, valid),
        phase_map=None if read.phases is None else _painted(read, field, valid),
        source=Source(name, "", MEASURED, False, read.rows, valid),
        **arrays,
    )
    write_world(world, out, {"scenario": name, "difficulty": MEASURED})
    return world


def _painted(labels: Labels, field: Field, valid: np.ndarray) -> np.ndarray:
    """Each pixel takes the phase of the nearest row, or −1 outside the valid region."""
    assert labels.phases is not None
    tree, xs = KDTree(labels.rows.positions_nm / field.pixel_nm), np.arange(field.width_px)
    painted = np.empty(valid.shape, np.int8)
    for first in range(0, field.height_px, 256):
        ys = np.arange(first, min(first + 256, field.height_px))
        nearest = tree.query(np.stack(np.meshgrid(xs, ys), axis=-1), workers=-1)[1]
        painted[ys] = np.where(valid[ys], labels.phases[nearest], -1)
    return painted
