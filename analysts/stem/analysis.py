"""The trained analyst on a whole measured image."""

import dataclasses
import os
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree

from probegym.analysts.stem.lattice import shifted_sum, translations
from probegym.analysts.stem.networks import SPECIMENS
from probegym.analysts.stem.overlay import overlay
from probegym.analysts.stem.preparation import (
    working_copy,
)
from probegym.analysts.stem.trained import Particles, read_crystal, read_particle, route
from probegym.analysts.stem.view import view
from probegym.analysts.stem.weights import Weights, load_weights
from probegym.kernels.batching import when
from probegym.kernels.stem.filters import blur_matrix, blurred
from probegym.physics.compiling import chunk_jit
from probegym.physics.errors import InputError
from probegym.physics.executor import Executor, Progress
from probegym.physics.files import PathLike, atomic_path, write_text
from probegym.physics.stem.measurement import MORPHOLOGIES, TILE_PX, FindingType, Frame
from probegym.physics.stem.micrograph import Micrograph, read_micrograph

_STRIDE_PX = 96
_CANDIDATES = 64
_SAME_NM = 0.06


@dataclass(frozen=True)
class Analysis:
    """`table` has a row for each column, or each particle; the origin is pixel [0, 0].

    `unfamiliar` says that the image is unlike those the analyst was trained on.
    """

    micrograph: Micrograph
    specimen: str
    unfamiliar: bool
    table: dict[str, np.ndarray]

    def record(self) -> dict[str, Any]:
        types = self.table.get("type", np.array([]))
        return {
            "image": self.micrograph.name,
            "pixel_nm": self.micrograph.pixel_nm,
            "specimen": self.specimen,
            "unfamiliar": self.unfamiliar,
            "columns": len(types),
            "vacancies": int(np.sum(types == "vacancy")),
            "substitutions": int(np.sum(types == "substitution")),
            "particles": len(self.table.get("diameter_nm", ())),
        }

    def text(self) -> str:
        crystal = ("columns", "vacancies", "substitutions")
        record, kinds = self.record(), ("particles",) if self.specimen == "particle" else crystal
        doubt = "\nThe image is unlike those the analyst was trained on: do not trust the findings."
        return f"Found {', '.join(f'{record[k]:,} {k}' for k in kinds)}." + doubt * self.unfamiliar

    def save(self, folder: str | os.PathLike[str]) -> tuple[Path, Path]:
        """Write the table and the overlay in a folder, named after the image.

        A different table is never replaced, since it may have been corrected by hand.
        """
        stem = Path(self.micrograph.name).stem
        kind = "particles" if "diameter_nm" in self.table else "columns"
        table, picture = Path(folder, f"{stem}_{kind}.csv"), Path(folder, f"{stem}_overlay.png")
        rows = [self.table, *zip(*map(_formatted, self.table.values()), strict=True)]
        text = "".join(",".join(row) + "\n" for row in rows)
        if table.exists() and table.read_text(errors="replace") != text:
            raise InputError(f"{table} holds other results. Move it, or choose another folder.")
        write_text(table, text)
        with atomic_path(picture) as scratch:
            overlay(self.micrograph, self.table, self.unfamiliar).savefig(scratch)
        return table, picture


def analyse(
    image: PathLike | np.ndarray,
    *,
    pixel_nm: float | None = None,
    weights: Weights | PathLike | None = None,
    progress: Progress | None = None,
) -> Analysis:
    """Find the columns and defects, or the particles, of a dark-field image."""
    micrograph = read_micrograph(image, pixel_nm)
    loaded = weights if isinstance(weights, Weights) else load_weights(weights)
    working, step_nm, first_nm = working_copy(micrograph)
    valid = ~np.isnan(working)
    starts = [
        np.linspace(0, n - TILE_PX, -(-(n - TILE_PX) // _STRIDE_PX) + 1).round().astype(int)
        for n in working.shape
    ]
    corners = [
        (x, y) for y, x in product(*starts) if valid[y : y + TILE_PX, x : x + TILE_PX].mean() > 0.1
    ]
    if not corners:
        raise InputError(f"{micrograph.name} has too few valid pixels to analyse.")
    centres_nm = first_nm + (np.array(corners) + TILE_PX // 2) * step_nm
    tiles: Any = sliding_window_view(working, (TILE_PX, TILE_PX))
    rest: Any = np.float32(step_nm), np.float32(0), np.False_
    frames = (
        Frame(tiles[y, x], at, *rest)
        for (x, y), at in zip(corners, centres_nm.astype(np.float32), strict=True)
    )
    parts = []
    for part in Executor().map(_read, frames, loaded):
        parts.append(part)
        if progress is not None:
            progress(len(parts), len(corners))
    routes, readings, sightings = jax.tree.map(lambda *rows: np.stack(rows), *parts)

    classes = np.where(
        routes.novelty > 1, SPECIMENS.index("unfamiliar"), routes.odds.argmax(axis=1)
    )
    crystal, particle, _, strange = np.bincount(classes, minlength=len(SPECIMENS))
    readings.valid[routes.odds.argmax(axis=1) == SPECIMENS.index("featureless")] = False
    votes = np.bincount(routes.odds.argmax(axis=1), minlength=len(SPECIMENS))
    specimen = SPECIMENS[int(votes[1] > votes[0])]
    table = (
        _particles(sightings)
        if specimen == "particle"
        else _columns(readings, centres_nm, micrograph)
    )
    return Analysis(micrograph, specimen, bool(strange >= crystal + particle), table)


@chunk_jit
def _read(weights: Weights, frame: Frame) -> Any:
    missing = jnp.isnan(frame.tile)
    tile = jnp.where(missing, jnp.nanmean(frame.tile), frame.tile)
    tile = when(missing.any(), lambda: _continued(tile, ~missing), tile)
    frame = dataclasses.replace(frame, tile=tile)
    seen, nets = view(frame), weights.nets
    return (
        route(weights, seen),
        read_crystal(nets, frame, seen, _CANDIDATES),
        read_particle(nets, frame),
    )


def _continued(tile: Array, known: Array) -> Array:
    """The lattice carried on into the missing pixels, so that they do not pass for defects."""
    shifts, usable = translations(blurred(tile, blur_matrix(1.5)))
    for _ in range(4):
        total, repeats = shifted_sum(jnp.stack([known * tile, 1.0 * known]), shifts, usable)
        tile = jnp.where(known | (repeats == 0), tile, total / jnp.maximum(repeats, 1))
        known |= repeats > 0
    return tile


def _columns(
    readings: Any, centres_nm: np.ndarray, micrograph: Micrograph
) -> dict[str, np.ndarray]:
    """Each column as read in the tile where it lies nearest the centre."""
    image, pixel_nm, _ = micrograph
    tile = np.nonzero(readings.valid)[0]
    at, doubt, odds = (
        a[readings.valid] for a in (readings.positions_nm, readings.doubt, readings.odds)
    )
    offset_nm = abs(at - centres_nm[tile]).max(axis=1, initial=0)
    kept = offset_nm <= KDTree(centres_nm).query(at, p=np.inf)[0] + 2 * _SAME_NM
    first, second = KDTree(at).query_pairs(_SAME_NM, output_type="ndarray").T
    kept[np.where(offset_nm[first] > offset_nm[second], first, second)] = False

    reach = max(round(0.04 / pixel_nm), 1)
    steps, size = np.arange(-reach, reach + 1), np.array(image.shape[::-1])
    pixels = at / pixel_nm
    kept &= ((pixels > -0.5) & (pixels < size - 0.5)).all(axis=1)
    x, y = (
        np.clip(np.round(pixels[:, k, None]).astype(int) + steps, 0, size[k] - 1) for k in (0, 1)
    )
    intensity = image[y[:, :, None], x[:, None]].mean(axis=(1, 2))
    order = np.flatnonzero(kept & ~np.isnan(intensity))
    order = order[np.lexsort(at[order].T)]
    types = np.where(odds[:, 1:].max(axis=1) > 0.5, odds.argmax(axis=1), 0)
    table = {
        **_positions(at, pixel_nm),
        "intensity": intensity,
        "type": np.array([kind.name.lower() for kind in FindingType])[types],
        "probability": np.take_along_axis(odds, types[:, None], 1)[:, 0],
        "uncertainty": doubt,
    }
    return {name: values[order] for name, values in table.items()}


def _particles(sightings: Any) -> dict[str, np.ndarray]:
    sightings = sightings[np.argsort(-sightings[:, 0])[: max(np.count_nonzero(sightings[:, 0]), 1)]]
    merged = jax.lax.scan(
        lambda known, row: (known.seen(row), None), Particles.empty(len(sightings)), sightings
    )[0]
    found = jax.device_get(merged.findings())
    return {
        "x_nm": found.positions_nm[found.valid, 0],
        "y_nm": found.positions_nm[found.valid, 1],
        "diameter_nm": found.diameters_nm[found.valid],
        "morphology": np.array(MORPHOLOGIES)[found.morphologies[found.valid]],
        "probability": found.confidence[found.valid],
    }


def _positions(at_nm: np.ndarray, pixel_nm: float) -> dict[str, np.ndarray]:
    (x, y) = at_nm.T
    return {"x_nm": x, "y_nm": y, "x_px": x / pixel_nm, "y_px": y / pixel_nm}


def _formatted(values: np.ndarray) -> list[str]:
    return [f"{value:.7g}" for value in values] if values.dtype.kind == "f" else list(values)
