"""STEMGym's HDF5 layout for a world."""

import hashlib
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from ase.data import atomic_numbers, chemical_symbols

from probegym.physics.errors import InputError
from probegym.physics.executor import Progress
from probegym.physics.files import PathLike, atomic_path, check_target
from probegym.physics.reading import check_version, read_dataset, refusing
from probegym.physics.stem.measurement import (
    MAX_PHASES,
    MORPHOLOGIES,
    STRIDE_PX,
    TILE_PX,
    Field,
    FindingType,
    resized,
)
from probegym.physics.stem.worlds.materials import DIFFICULTIES
from probegym.physics.stem.worlds.replay import ReplayWorld, Source, marks_of
from probegym.physics.stem.worlds.world import Rows, World, tile_slices

FORMAT, FORMAT_VERSION = "probegym/world", 1
WORLD_SUFFIXES = (".h5", ".hdf5")
MAX_PIXELS = 25_000**2
MAX_ROWS = 30_000_000


def write_world(
    world: World,
    path: PathLike,
    attributes: Mapping[str, Any],
    progress: Progress | None = None,
) -> None:
    """Write a world. `attributes` hold its `scenario`, `difficulty` and how it was made."""
    check_target(path, *WORLD_SUFFIXES)
    field, rows, image = world.field, world.rows(), world.image(progress)
    source = world.source if isinstance(world, ReplayWorld) else None
    shown = image[: STRIDE_PX * field.grid[0] + 4, : STRIDE_PX * field.grid[1] + 4]
    low, high = float(shown.min()), float(shown.max())
    span = (high - low) or 1.0
    metadata = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "probegym": version("probegym"),
        "pixel_size_nm": field.pixel_nm,
        "tile_size_px": TILE_PX,
        "overlap_px": TILE_PX - STRIDE_PX,
        "grid_shape": field.grid,
        "fov_nm": field.size_nm[::-1],
        "world_shape_px": image.shape,
        "intensity_range": (low, high),
        "intensity_unit": "beam fraction" if source is None or source.calibrated else "arbitrary",
        **{name: attributes[name] for name in ("scenario", "difficulty")},
    }
    with atomic_path(path) as scratch, h5py.File(scratch, "w") as file:
        file.create_group("metadata").attrs.update(metadata)
        for row, column in np.ndindex(field.grid):
            file[f"tiles/{row}_{column}"] = ((image[tile_slices(row, column)] - low) / span).clip(
                0, 1
            )
        file["overview"] = ((np.asarray(world.overview()) - low) / span).clip(0, 1)
        valid = np.ones(image.shape, bool) if source is None else source.valid_region
        file.create_dataset("valid_region", data=valid, compression="gzip")
        truth = file.create_group("ground_truth")
        truth.attrs.update(
            attributes,
            material=attributes["scenario"],
            match_radius_nm=world.marks.points.radius,
            **_totals(rows.types),
        )
        for name, values in _truth(world, rows).items():
            truth.create_dataset(name, data=values, compression="gzip" if values.size else None)


def _totals(types: np.ndarray) -> dict[str, int]:
    return {
        "n_atoms": len(types),
        "n_vacancies": int(np.sum(types == FindingType.VACANCY)),
        "n_substitutions": int(np.sum(types == FindingType.SUBSTITUTION)),
    }


def _truth(world: World, rows: Rows) -> dict[str, np.ndarray]:
    names = np.array([kind.name.lower() for kind in FindingType], "S")
    datasets = {
        "atom_positions": rows.positions_nm.astype(np.float32),
        "atom_types": rows.types.astype(np.int32),
        "defect_mask": rows.types > 0,
        "defect_types": names[rows.types],
        "atom_species": np.array(["", *chemical_symbols[1:]], "S")[rows.numbers],
        "d_prime": rows.d_prime.astype(np.float32),
    }
    if world.phase_map is not None:
        shape = world.field.height_px, world.field.width_px
        datasets["phase_map"] = resized(world.phase_map, shape).astype(np.int32)
    if rows.diameters_nm is not None and rows.morphologies is not None:
        datasets |= {
            "defect_types": np.array([*MORPHOLOGIES, "unknown"], "S")[rows.morphologies],
            "particle_diameters_nm": rows.diameters_nm.astype(np.float32),
            "particle_morphology_labels": rows.morphologies.astype(np.int32),
        }
    return datasets | world.extras()


def read_world(path: PathLike) -> ReplayWorld:
    """A world of ours or of STEMGym's. One that is damaged or contradicts itself is refused."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no world file at {path}.")
    cure = "Write or fetch it again; `probegym stem import` makes one from an image."
    with refusing(f"{path.name} is not a whole world file in HDF5", cure), h5py.File(path) as file:
        try:
            return _read(file, path)
        except InputError as error:
            raise InputError(f"{path.name}: {error} Write or fetch the file again.") from None


def _read(file: h5py.File, path: Path) -> ReplayWorld:
    metadata = dict(file["metadata"].attrs)
    check_version("it", metadata.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    field = _field(metadata)
    shape = field.height_px, field.width_px
    names = [f"{row}_{column}" for row, column in np.ndindex(field.grid)]
    if surplus := set(file.require_group("tiles")) - set(names):
        raise InputError(f"tile {min(surplus)} lies outside its grid_shape {field.grid}.")
    tiles = np.array([_array(file, f"tiles/{name}", (TILE_PX, TILE_PX)) for name in names], "f4")
    if (bad := ~((tiles >= -1e-3) & (tiles <= 1.001)).all(axis=(1, 2))).any():
        raise InputError(f"tile {names[bad.argmax()]} has values that are not between 0 and 1.")
    survey = np.asarray(_array(file, "overview", (None, None)), np.float32)
    if not survey.size or not np.isfinite(survey).all():
        raise InputError("its overview is empty or not finite.")
    valid = _array(file, "valid_region", shape, np.broadcast_to(True, shape)).astype(bool)
    phase_map = _array(file, "ground_truth/phase_map", shape, None)
    if phase_map is not None:
        if not ((phase_map >= -1) & (phase_map < MAX_PHASES)).all():
            raise InputError(f"its phases must be numbered 0 to {MAX_PHASES - 1}.")
        phase_map = phase_map.astype(np.int8)
    rows = _rows(file, field)

    digest = hashlib.sha256(repr(sorted(metadata.items())).encode())
    for array in (tiles, survey, valid, phase_map, *rows):
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    calibrated = _text(metadata.get("intensity_unit", "")) == "beam fraction"
    low, high = np.array(metadata["intensity_range"] if calibrated else (0, 1), np.float32)
    if not 0 <= low < high <= 1:
        raise InputError(f"its intensity_range, {low:g} to {high:g}, is no share of the beam.")
    difficulty = _text(metadata.get("difficulty", "")).strip().lower()
    if calibrated and difficulty not in DIFFICULTIES:
        raise InputError(f"its difficulty, {difficulty!r:.30}, gives no reference dose.")
    source = Source(path.name, digest.hexdigest()[:16], difficulty, calibrated, rows, valid)
    arrays: dict[str, Any] = {
        "levels": np.array([low, high]),
        "tiles": (low + (high - low) * tiles).reshape(*field.grid, TILE_PX, TILE_PX),
        "survey": low + (high - low) * resized(survey.clip(0), field.overview_shape),
    }
    radius_nm = file["ground_truth"].attrs.get("match_radius_nm")
    if radius_nm is not None and not 0 < radius_nm < 10:
        raise InputError(f"its match_radius_nm is {radius_nm}.")
    marks = marks_of(rows, field, valid, radius_nm)
    return ReplayWorld(field=field, marks=marks, phase_map=phase_map, source=source, **arrays)


def _field(metadata: dict[str, Any]) -> Field:
    for name in ("pixel_size_nm", "tile_size_px", "overlap_px", "grid_shape", "fov_nm"):
        if name not in metadata:
            raise InputError(f"its metadata lack {name}.")
    if (metadata["tile_size_px"], metadata["overlap_px"]) != (TILE_PX, TILE_PX - STRIDE_PX):
        raise InputError(f"tiles must be {TILE_PX} pixels wide and overlap by 4.")
    pixel_nm, grid = float(metadata["pixel_size_nm"]), tuple(map(int, metadata["grid_shape"]))
    if not 0 < pixel_nm < 1e3 or len(grid) != 2 or min(grid) < 1:
        raise InputError(f"pixel_size_nm {pixel_nm:g} or grid_shape {grid} is impossible.")
    fov_nm = np.asarray(metadata["fov_nm"], float)
    height, width = map(int, metadata.get("world_shape_px", np.round(fov_nm / pixel_nm)))
    if height * width > MAX_PIXELS:
        raise InputError(f"it has {height * width:,} pixels, above the limit of {MAX_PIXELS:,}.")
    field = Field(height, width, pixel_nm)
    if field.grid != grid:
        raise InputError(f"{height} × {width} pixels hold {field.grid} tiles, not its {grid}.")
    if not np.allclose(fov_nm, field.size_nm[::-1], rtol=0.01):
        raise InputError(
            f"fov_nm {fov_nm.tolist()} contradicts {height} × {width} pixels of {pixel_nm:g} nm."
        )
    return field


def _rows(file: h5py.File, field: Field) -> Rows:
    positions_nm = _array(file, "ground_truth/atom_positions", (None, 2)).astype(np.float32)

    def column(name: str, default: Any = ...) -> Any:
        return _array(file, f"ground_truth/{name}", positions_nm.shape[:1], default)

    types = column("atom_types")
    if not np.isin(types, list(FindingType)).all() or not np.isfinite(positions_nm).all():
        raise InputError("it has an unknown atom type, or a position that is not finite.")
    if not np.array_equal(column("defect_mask", types > 0), types > 0):
        raise InputError("its defect_mask contradicts its atom_types.")
    # A published world of particles may count their atoms, not its rows.
    for name, total in (
        () if "ground_truth/particle_diameters_nm" in file else _totals(types).items()
    ):
        if (stated := file["ground_truth"].attrs.get(name, total)) != total:
            raise InputError(f"its {name} is {stated}, but its rows hold {total:,}.")
    outside = ((positions_nm < -1) | (positions_nm > field.size_nm + 1)).any(axis=1)
    if outside.sum() > 0.05 * len(outside):
        raise InputError(f"{outside.mean():.0%} of its labels lie outside its field of view.")
    symbols, which = np.unique(
        column("atom_species", np.zeros(len(types), "S")), return_inverse=True
    )
    diameters_nm = column("particle_diameters_nm", None)
    unknown = np.full(len(types), -1)
    morphologies: Any = (
        None if diameters_nm is None else column("particle_morphology_labels", unknown)
    )
    if diameters_nm is not None and not (
        (diameters_nm > 0).all() and np.isin(morphologies, range(-1, len(MORPHOLOGIES))).all()
    ):
        raise InputError("it has a particle with no diameter, or of an unknown morphology.")
    return Rows(
        positions_nm,
        types.astype(np.int32),
        np.array([atomic_numbers.get(_text(symbol), 0) for symbol in symbols], int)[which],
        column("d_prime", np.full(len(types), np.inf, np.float32)),
        diameters_nm,
        morphologies,
    )


def _array(file: h5py.File, name: str, shape: tuple[int | None, ...], default: Any = ...) -> Any:
    """A dataset of a shape, in which None is any length. Without a default it must exist."""
    if not isinstance(file.get(name), h5py.Dataset):
        if default is ... or name in file:
            raise InputError(f"it lacks /{name}.")
        return default
    found = file[name].shape
    if (
        len(found) != len(shape)
        or any(
            n > MAX_ROWS if wanted is None else n != wanted
            for n, wanted in zip(found, shape, strict=True)
        )
        or np.prod(found, dtype=float) > MAX_PIXELS
    ):
        raise InputError(f"/{name} has shape {found}, where its metadata imply {shape}.")
    return read_dataset(file[name])


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
