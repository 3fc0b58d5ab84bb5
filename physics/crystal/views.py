"""Pictures with their cameras, and the folder that holds them."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from probegym.physics.crystal.cameras import MAX_JSON_BYTES, CamerasLike, read_cameras
from probegym.physics.errors import InputError
from probegym.physics.files import PathLike, atomic_path, check_writable, write_text
from probegym.physics.reading import check_version, read_json, refusing

FORMAT, FORMAT_VERSION = "probegym/crystal-views", 1
INDEX = "cameras.json"
SMALLEST_PX, LARGEST_PX = 64, 4096
_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp")


@dataclass(frozen=True, eq=False)
class Views:
    """RGB bytes, [y, x, 3], and the rotation of each one's camera. Nothing else is kept."""

    images: Sequence[np.ndarray]
    cameras: CamerasLike = "standard"

    def save(self, folder: PathLike, jpeg_quality: int | None = None) -> None:
        """Write `view_0.png` and so on, or JPEGs, and `cameras.json`."""
        if jpeg_quality is not None and not 1 <= jpeg_quality <= 100:
            raise InputError(f"A JPEG's quality is from 1 to 100; got {jpeg_quality}.")
        check_writable(folder)
        lossless = {"compress_level": 1, "compress_type": zlib.Z_RLE}
        options: dict[str, Any] = {"quality": jpeg_quality} if jpeg_quality else lossless
        names = [f"view_{i}.{'jpg' if jpeg_quality else 'png'}" for i in range(len(self.images))]
        for name, image in zip(names, self.images, strict=True):
            with atomic_path(Path(folder, name)) as scratch:
                Image.fromarray(image).save(scratch, **options)
        index = {"format": FORMAT, "format_version": FORMAT_VERSION, "images": names}
        cameras = read_cameras(self.cameras).tolist()
        write_text(Path(folder, INDEX), json.dumps(index | {"cameras": cameras}, indent=1))


def read_views(source: Views | PathLike) -> Views:
    """Two or more square pictures of one size, none blank, with cameras that are not parallel."""
    if not isinstance(source, Views):
        source = _from_folder(Path(source))
    images, cameras = [np.asarray(one) for one in source.images], read_cameras(source.cameras, 2)
    if len(images) != len(cameras):
        raise InputError(f"There are {len(images)} images for {len(cameras)} cameras.")
    for index, image in enumerate(images):
        if image.dtype != np.uint8 or image.shape[2:] != (3,):
            raise InputError(
                f"Image {index} must be RGB bytes, [y, x, 3]; got {image.dtype} {image.shape}."
            )
        _check_size(f"Image {index}", image.shape[1], image.shape[0])
        if image.shape != images[0].shape:
            raise InputError(
                f"Image {index} is {len(image)} pixels wide and image 0 is {len(images[0])}. All "
                "views must have one size."
            )
        if np.ptp(image[..., 1]) < 32:
            raise InputError(f"Image {index} is blank. Render that view again.")
    return Views(tuple(images), cameras)


def _from_folder(folder: Path) -> Views:
    index = read_json(folder / INDEX, MAX_JSON_BYTES)
    check_version(folder / INDEX, index.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    cameras = read_cameras(folder / INDEX, 2)
    names = index.get("images", [f"view_{i}.png" for i in range(len(cameras))])
    if not isinstance(names, list) or not all(
        isinstance(name, str) and len(name) < 256 for name in names
    ):
        raise InputError(f"In {folder / INDEX}, images must be a list of file names.")
    if len(names) != len(cameras):
        raise InputError(f"There are {len(names)} images for {len(cameras)} cameras.")
    return Views([_image(folder / name) for name in names], cameras)


def _image(path: Path) -> np.ndarray:
    """The named file, or else the one that it has been converted to."""
    others = (p for p in path.parent.glob("*") if p.stem.lower() == path.stem.lower())
    found = [path] if path.is_file() else [p for p in others if p.suffix.lower() in _SUFFIXES]
    if len(found) != 1:
        raise InputError(f"There is no image {path}. Name each view's file in {INDEX}.")
    problem = f"{found[0]} is not a whole image"
    with refusing(problem, "Save it again."), Image.open(found[0]) as image:
        _check_size(found[0].name, *image.size)
        if Image.getmodebase(image.mode) == "L" and image.mode not in ("P", "PA"):
            raise InputError(
                f"{found[0].name} is greyscale, and colours name the elements. Give it in RGB, "
                "as it was drawn."
            )
        white = Image.new("RGBA", image.size, "white")
        return np.asarray(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))


def _check_size(name: str, width: int, height: int) -> None:
    if width != height or not SMALLEST_PX <= width <= LARGEST_PX:
        raise InputError(
            f"{name} has the wrong size, {width} × {height} pixels. A view is square, from "
            f"{SMALLEST_PX} to {LARGEST_PX} pixels wide."
        )
