"""Drawing crystals to the render protocol."""

import functools
from collections.abc import Iterator
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from ase.data import covalent_radii
from ase.data.colors import jmol_colors
from jaxtyping import Array, Float, UInt8

from probegym.kernels.crystal import blemishes
from probegym.kernels.crystal.raster import paint, paint_bytes
from probegym.kernels.crystal.scene import SIZE, Scene, line_px, marks
from probegym.physics.compiling import chunk_jit
from probegym.physics.crystal.cameras import CamerasLike, read_cameras
from probegym.physics.crystal.crystal import CrystalLike, CrystalsLike, read_crystal, read_crystals
from probegym.physics.crystal.views import LARGEST_PX, SMALLEST_PX, Views
from probegym.physics.errors import InputError
from probegym.physics.executor import Executor
from probegym.physics.padding import bucket, padded
from probegym.physics.seeds import check_seed, fold, stream
from probegym.physics.settings import Settings
from probegym.physics.structures.structure import HEAVIEST

RADII_A = 0.5 * covalent_radii[: HEAVIEST + 1]
COLOURS = np.round(255 * jmol_colors[: HEAVIEST + 1])
DASH_PERIOD_A = 0.3
MAX_EDGES_A = 2400
"""The most that a + b + c may be."""

Pixels = Annotated[int, pydantic.Field(ge=SMALLEST_PX, le=LARGEST_PX)]


class Picture(Settings):
    """It is drawn `size` pixels wide, then blurred, resized and given noise."""

    size: Pixels = SIZE
    blur_px: float = pydantic.Field(0, ge=0, le=100)
    resize: Pixels | None = None
    noise: float = pydantic.Field(0, ge=0, le=1)
    """The standard deviation in each channel, as a share of white."""

    @property
    def final_size(self) -> int:
        return self.resize or self.size


def make_scene(structure: CrystalLike, atoms: int = 0, slots: int = 0) -> Scene:
    """A crystal as arrays, padded to one of a few sizes and to at least `atoms` and `slots`.

    Scenes of one size can be stacked, and drawn under `jax.vmap`.
    """
    crystal = read_crystal(structure)
    lengths, count = np.linalg.norm(crystal.cell_a, axis=1), len(crystal.numbers)
    if lengths.sum() > MAX_EDGES_A:
        raise InputError(f"{crystal.name}: a + b + c is above the limit of {MAX_EDGES_A} Å.")
    dashes = np.maximum(2, (2 * lengths / DASH_PERIOD_A).astype(np.int32))
    room, slots = bucket(max(count, atoms), 16), bucket(max(4 * dashes.sum(), slots), 1024)
    cell: Any = crystal.cell_a.astype(np.float32)
    radii, colours = RADII_A[crystal.numbers], COLOURS[crystal.numbers] / 255
    positions, radii, colours = (padded(own, room) for own in (crystal.positions_a, radii, colours))
    return Scene(positions, cell, radii, colours, dashes, slots)


def draw_scene(
    scene: Scene,
    camera: Float[Array, "3 3"],
    size: int = SIZE,
    softness_px: Any = 1.0,
    layers: int = 64,
) -> Float[Array, "y x 3"]:
    """The differentiable mode: values from 0 to 1, with gradients in the scene and the camera.

    Edges are ramps `softness_px` wide; 1 is the protocol's picture, and more carries a gradient
    further. The order of depths has no gradient. Where more than `layers` marks touch one block of
    16 × 16 pixels, that block is NaN.
    """
    scene = jax.tree.map(jnp.asarray, scene)
    softness = jnp.asarray(softness_px, scene.cell_a.dtype)
    seen = marks(scene, jnp.asarray(camera, scene.cell_a.dtype), size)
    return paint(seen, size, line_px(size), softness, layers)


def photograph(scene: Scene, camera: Array, picture: Picture, key: Array) -> UInt8[Array, "y x 4"]:
    """One finished picture, as opaque RGBA."""
    drawn = paint_bytes(marks(scene, camera, picture.size), picture.size, line_px(picture.size))
    if not (picture.blur_px or picture.resize or picture.noise):
        return drawn
    image = drawn[..., :3].astype(jnp.float32) / 255
    if picture.blur_px:
        image = blemishes.blurred(image, jnp.float32(picture.blur_px))
    if picture.resize:
        image = blemishes.resized(image, picture.resize)
    if picture.noise:
        image = blemishes.noisy(image, jnp.float32(picture.noise), key)
    levels = jnp.round(255 * image.clip(0, 1)).astype(jnp.uint8)
    return jnp.pad(levels, ((0, 0), (0, 0), (0, 1)), constant_values=255)


def render(
    structure: CrystalLike, cameras: CamerasLike = "standard", *, seed: int = 0, **picture: Any
) -> Views:
    """A crystal's picture from each camera. The keywords are `size`, `blur_px`, `resize` and
    `noise`, of which `seed` draws the last."""
    rotations = read_cameras(cameras)
    return _views(rotations, Picture(**picture), check_seed(seed), (0, read_crystal(structure)))


def render_all(
    structures: CrystalsLike, cameras: CamerasLike = "standard", *, seed: int = 0, **picture: Any
) -> Iterator[Views]:
    """`render` for many crystals, in order, on all cores or cards. Each has noise of its own."""
    work = functools.partial(_views, read_cameras(cameras), Picture(**picture), check_seed(seed))
    return Executor().map(work, enumerate(read_crystals(structures)))


def _views(cameras: np.ndarray, picture: Picture, seed: int, item: tuple[int, Any]) -> Views:
    scene, key = make_scene(item[1]), _key(seed)
    shots = [
        _photograph(scene, camera, picture, key, np.array([item[0], view], np.uint32))
        for view, camera in enumerate(cameras.astype(np.float32))
    ]
    return Views(tuple(np.asarray(shot)[..., :3] for shot in shots), cameras)


@functools.lru_cache(maxsize=8)
def _key(seed: int) -> Array:
    return stream(seed, "picture")


@chunk_jit
def _photograph(scene: Scene, camera: Array, picture: Picture, key: Array, names: Any) -> Array:
    return photograph(scene, camera, picture, fold(key, *names))
