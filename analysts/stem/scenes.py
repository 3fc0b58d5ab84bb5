"""Noise-free, labelled canvases to train on: cut from worlds, or drawn as made-up lattices."""

from itertools import product
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.ndimage import gaussian_filter, zoom

from probegym.analysts.stem.networks import NO_PHASES
from probegym.physics.compiling import chunk_jit
from probegym.physics.stem.measurement import PIXEL_NM, TILE_PX, FindingType
from probegym.physics.stem.worlds.replay import MEASURED, ReplayWorld, gaps_nm
from probegym.physics.stem.worlds.world import Rows, World

CANVAS_PX = 2 * TILE_PX
PHASE_PX = 32

_COLUMNS, _DEFECTS, _PARTICLES = 1536, 96, 4
_FAR_PX = -1e4
_LIGHTEST = 9


class Scene(eqx.Module):
    """Positions are (x, y) pixels of `canvas`; padding lies far away.

    `defects` has rows of (x, y, type), and `particles` of (x, y, diameter in pixels, morphology).
    `known` says whether the columns, and the defects, are all labelled. A `measured` canvas holds
    its own noise, and its labels may depend on its orientation.
    """

    canvas: Any
    pixel_a: Any
    dose_e_per_a2: Any
    levels: Any
    calibrated: Any
    measured: Any
    known: Any
    columns: Any
    defects: Any
    particles: Any
    phases: Any


def world_scenes(world: World, dose: float, count: int, rng: np.random.Generator) -> list[Scene]:
    """Canvases at random, half of them (most, for particles) near a mark."""
    field, rows = world.field, world.rows()
    source = world.source if isinstance(world, ReplayWorld) else None
    measured = source is not None and source.difficulty == MEASURED
    marked, particles = np.flatnonzero(rows.types > 0), rows.diameters_nm is not None
    extent_px = np.round(field.covered_nm / field.pixel_nm)
    centres = rng.uniform(0, extent_px, (count, 2))
    if near := int(count * (0.85 if particles else 0.5)) * bool(len(marked)):
        chosen = rng.choice(marked, near)
        reach_px = 50 + (
            0
            if rows.diameters_nm is None
            else rows.diameters_nm[chosen, None] / 2.5 / field.pixel_nm
        )
        centres[:near] = (
            rows.positions_nm[chosen] / field.pixel_nm + rng.uniform(-1, 1, (near, 2)) * reach_px
        )
    corners = np.clip(np.round(centres) - TILE_PX, 0, np.maximum(extent_px - CANVAS_PX, 0))
    lean, at_px = jax.device_put(world.lean()), rows.positions_nm / field.pixel_nm
    visible = (rows.numbers == 0) | (rows.numbers >= _LIGHTEST)
    shared = {
        "pixel_a": 10 * field.pixel_nm,
        "dose_e_per_a2": dose,
        "levels": world.levels,
        "calibrated": source is None or source.calibrated,
        "measured": measured,
        "known": (
            not measured or _lists_every_column(rows, field.size_nm),
            not measured or len(marked) > 0,
        ),
    }
    scenes = []
    for corner in corners:
        local = at_px - corner
        distance = np.maximum(*abs(local - TILE_PX).T)
        inside = distance < TILE_PX + 8
        listed: dict[str, Any] = {}
        if rows.diameters_nm is not None:
            table = np.column_stack([local, rows.diameters_nm / field.pixel_nm, rows.morphologies])  # type: ignore[list-item]
            listed["particles"] = table[np.argsort(distance)]
        else:
            listed["columns"] = np.unique(local[inside & visible].round(1), axis=0)
            listed["defects"] = np.column_stack([local, rows.types])[inside & (rows.types > 0)]
        phases = np.full((PHASE_PX, PHASE_PX), -1 if measured else NO_PHASES)
        if world.phase_map is not None:
            x, y = (
                np.minimum(
                    (corner[k] + np.arange(0.5, PHASE_PX) * CANVAS_PX / PHASE_PX) * n // side, n - 1
                ).astype(int)
                for k, n, side in zip(
                    (0, 1),
                    world.phase_map.shape[::-1],
                    (field.width_px, field.height_px),
                    strict=True,
                )
            )
            phases = world.phase_map[np.ix_(y, x)]
        canvas = np.asarray(_canvas(lean, jnp.asarray(corner, jnp.float32)))
        scenes.append(_scene(canvas, phases, listed, **shared))
    return scenes


def lattice_scene(rng: np.random.Generator) -> Scene:
    """A random plane lattice of bell-shaped columns, some of them too dim or too bright."""
    pixel_a, side_a = 10 * PIXEL_NM, 10 * PIXEL_NM * CANVAS_PX
    a = rng.uniform(2.3, 6.5)
    b, angle = (
        (a, 90),
        (a, 60),
        (rng.uniform(2.5, 8), 90),
        (rng.uniform(2.5, 7), rng.uniform(55, 90)),
    )[rng.integers(4)]
    cell = np.array([(a, 0), (b * np.cos(np.radians(angle)), b * np.sin(np.radians(angle)))])
    shifts = np.array(list(product((-1, 0, 1), repeat=2))) @ cell
    sites = np.zeros((1, 2))
    for _ in range(rng.integers(7)):
        parts = rng.choice((2, 3, 4, 1000))
        site = rng.integers(parts, size=2) / parts @ cell
        if np.linalg.norm(sites[:, None] + shifts - site, axis=2).min() > 1.2:
            sites = np.vstack([sites, site])
    kinds = np.append(1, np.where(rng.random(6) < 0.4, 1, rng.uniform(0.15, 0.9, 6) ** 1.2))
    brightness = kinds[np.append(0, rng.integers(3, size=len(sites) - 1))]

    cells = (np.indices((61, 61)).reshape(2, -1).T - 30 + rng.random(2)) @ cell + side_a / 2
    at = (cells[:, None] + sites).reshape(-1, 2)
    kept = (abs(at - side_a / 2) < side_a / 2 + 2).all(axis=1)
    at, heights = at[kept], np.tile(brightness, len(cells))[kept]
    if rng.random() < 0.2:
        # A surface with vacuum beyond it, or an interface.
        angle, factor = rng.uniform(0, 2 * np.pi), rng.choice((0, rng.uniform(0.4, 0.8)))
        beyond = (at - side_a / 2) @ (np.cos(angle), np.sin(angle)) + rng.normal(0, 0.5, len(at))
        heights = heights * np.where(beyond > rng.uniform(-12, 12), factor, 1)
        at, heights = at[heights > 0], heights[heights > 0]
    disorder = rng.choice((0, 1)) * rng.uniform(0, 0.07)
    at += rng.normal(0, disorder / 2, at.shape)
    defective = (rng.random(len(at)) < rng.uniform(0.003, 0.035)) & (heights > 0.25)
    types = np.where(defective, rng.integers(1, 3, len(at)), 0)
    least = max(0.2, 5 * disorder)
    change = least + (1.2 - least) * rng.random(len(at)) ** 1.5
    heights *= 1 + rng.normal(0, disorder, len(at))
    heights *= np.select([types == 1, types == 2], [np.maximum(1 - change, 0), 1 + 1.2 * change], 1)

    width_a, halo = rng.uniform(0.26, 0.42), rng.uniform(0.02, 0.15)
    canvas = np.full((CANVAS_PX, CANVAS_PX), rng.uniform(0, 0.2) ** 2 * 5)
    for sigma_a, weight in ((width_a, 1), (rng.uniform(0.6, 1.2), halo)):
        x, y = np.exp(
            -0.5
            * np.minimum(
                ((np.arange(CANVAS_PX) * pixel_a - at.T[..., None]) / sigma_a).astype("f4") ** 2, 40
            )
        )
        canvas += weight * (y.T * heights.astype("f4")) @ x
    canvas *= 1 + rng.choice((0, 0.06)) * _smooth_noise(3, rng)
    canvas *= np.exp(rng.uniform(np.log(0.025), np.log(0.3)))
    listed = {
        "columns": at / pixel_a,
        "defects": np.column_stack([at / pixel_a, types])[types != FindingType.PRISTINE],
    }
    dose = np.exp(rng.uniform(np.log(2e2), np.log(3e3))) / canvas.max()
    return _scene(canvas, np.full((PHASE_PX,) * 2, NO_PHASES), listed, dose_e_per_a2=dose)


def strange_scene(rng: np.random.Generator) -> Scene:
    """Something that is no dark-field image of columns or particles."""
    y, x = np.indices((CANVAS_PX, CANVAS_PX))
    kind = rng.integers(7)
    if kind == 0:
        canvas = _smooth_noise(rng.integers(10, 90), rng)
    elif kind == 1:
        canvas = np.sin(x / rng.uniform(1.5, 20)) + rng.random() * _smooth_noise(5, rng)
    elif kind == 2:
        canvas = (_smooth_noise(rng.integers(5, 40), rng) > rng.normal(0, 0.5)) * 1.0
    elif kind == 3:
        cells = rng.random((CANVAS_PX,) * 2) if rng.random() < 0.5 else (x + y) % 2 * 1.0
        canvas = cells[y // (size := rng.integers(5, 50)), x // size]
    elif kind == 5:
        motif = rng.random(rng.integers(2, 12, 2)) < rng.uniform(0.2, 0.6)
        canvas = (
            1.0
            * motif[
                y // rng.integers(4, 14) % len(motif), x // rng.integers(4, 14) % motif.shape[1]
            ]
        )
    elif kind == 4:
        scales = (4, 10, 25, 60, 150)
        canvas = np.sum([_smooth_noise(n, rng) / n ** rng.uniform(0.3, 1) for n in scales], 0)
    else:
        canvas = gaussian_filter(
            1.0 * (rng.random(x.shape) < rng.uniform(0.001, 0.02)), rng.uniform(0.7, 2.5)
        )
        canvas = -lattice_scene(rng).canvas if rng.random() < 0.6 else canvas
    canvas = (canvas - canvas.min()) / (np.ptp(canvas) + 1e-9) + rng.uniform(0, 0.5)
    canvas *= np.exp(rng.uniform(np.log(0.01), np.log(0.3)))
    return _scene(canvas, np.full((PHASE_PX,) * 2, -1), {}, dose_e_per_a2=3e3 / canvas.max())


def _scene(canvas: np.ndarray, phases: np.ndarray, listed: dict[str, Any], **given: Any) -> Scene:
    def padded(name: str, count: int, width: int) -> np.ndarray:
        out = np.zeros((count, width), np.float32)
        out[:, :2] = _FAR_PX
        rows = listed.get(name, out)[:count]
        out[: len(rows)] = rows
        return out

    values = {
        "pixel_a": 10 * PIXEL_NM,
        "levels": (canvas.min(), 1.001 * canvas.max() + 1e-9),
        "calibrated": True,
        "measured": False,
        "known": (True, True),
    } | given
    flags = ("calibrated", "measured", "known")
    return Scene(
        canvas=canvas.astype(np.float32),
        phases=phases.astype(np.int8),
        columns=padded("columns", _COLUMNS, 2),
        defects=padded("defects", _DEFECTS, 3),
        particles=padded("particles", _PARTICLES, 4),
        **{name: np.asarray(v, bool if name in flags else "f4") for name, v in values.items()},
    )


def _smooth_noise(cells: Any, rng: np.random.Generator) -> np.ndarray:
    coarse = rng.normal(size=(cells, cells))
    weights = zoom(np.eye(cells), (CANVAS_PX / cells, 1), order=2)
    return np.asarray(weights @ coarse @ weights.T)


def _lists_every_column(rows: Rows, size_nm: np.ndarray) -> bool:
    """Labels of defects alone, or of unit cells, would teach the finder to miss columns."""
    if len(rows.types) < 3 * size_nm.prod():
        return False
    return bool(np.median(gaps_nm(rows.positions_nm)) < 0.35)


@chunk_jit
def _canvas(world: World, corner_px: Array) -> Array:
    quarters = TILE_PX * (jnp.array([(0, 0), (1, 0), (0, 1), (1, 1)]) + 0.5) + corner_px[None]
    pixel_nm = jnp.float32(world.field.pixel_nm)
    tiles = jax.lax.map(lambda at: world.render(at * pixel_nm, pixel_nm)[0], quarters)
    return tiles.reshape(2, 2, TILE_PX, TILE_PX).swapaxes(1, 2).reshape(CANVAS_PX, CANVAS_PX)  # type: ignore[no-any-return]
