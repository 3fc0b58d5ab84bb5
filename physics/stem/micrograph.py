"""Reading a measured image and its pixel size."""

import importlib
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import h5py
import numpy as np
import tifffile

from probegym.physics.errors import InputError, need_extra
from probegym.physics.files import PathLike
from probegym.physics.reading import MAX_INFLATION, check_claim, read_json, refusing

MAX_SIDE_PX = 20_000
PIXEL_RANGE_NM = (0.0005, 1.0)
"""A resolution outside this is a printer's or a screen's, not a calibration."""

_NM = {"pm": 1e-3, "å": 0.1, "a": 0.1, "angstrom": 0.1, "nm": 1, "m": 1e9, "cm": 1e7}
_NM |= {"um": 1e3, "μm": 1e3, "micron": 1e3, "mm": 1e6, "inch": 2.54e7}
_READERS = {".dm3": "digitalmicrograph", ".dm4": "digitalmicrograph", ".emd": "emd"}

Scales = list[tuple[float, str]]
"""The (y, x) sizes of a pixel, each with its unit; empty if the file states none."""


class Micrograph(NamedTuple):
    """[y, x] in the file's own units, with NaN where nothing was recorded."""

    image: np.ndarray
    pixel_nm: float
    name: str


def read_micrograph(source: PathLike | np.ndarray, pixel_nm: float | None = None) -> Micrograph:
    """A .tif, .npy, .dm3, .dm4 or .emd file, or an array. `pixel_nm` overrides the file's."""
    scales: Scales = []
    if isinstance(source, np.ndarray):
        image, name = source, "The image"
    else:
        name, (image, scales) = Path(source).name, _load(Path(source))
    image = np.squeeze(image)
    if image.ndim == 3 and image.shape[2] in (3, 4) and (image[..., :3] == image[..., :1]).all():
        image = image[..., 0]
    if image.ndim != 2 or image.dtype.kind not in "iuf":
        raise InputError(
            f"{name} holds {image.dtype} values of shape {image.shape}. Save one grey image."
        )
    if max(image.shape) > MAX_SIDE_PX:
        raise InputError(f"{name} is wider than the limit of {MAX_SIDE_PX:,} pixels. Crop it.")
    finite = np.isfinite(image)
    if not finite.any() or image[finite].min() == image[finite].max():
        raise InputError(f"{name} is blank: its pixels are all NaN or all equal.")
    low, high = PIXEL_RANGE_NM
    if pixel_nm is None:
        sizes = [size * _NM.get(unit.strip().casefold(), np.nan) for size, unit in scales]
        if len(sizes) != 2 or not all(low <= size <= high for size in sizes):
            raise InputError(
                f"{name} states no pixel size between {low:g} and {high:g} nm. Give --pixel-nm."
            )
        if not np.isclose(sizes[0], sizes[1], rtol=0.005):
            raise InputError(
                f"The pixels of {name} are not square ({sizes[1]:g} by {sizes[0]:g} nm). "
                "Resample it, or give --pixel-nm to treat them as square."
            )
        pixel_nm = float(np.mean(sizes))
    if not low <= pixel_nm <= high:
        raise InputError(f"pixel_nm must lie between {low:g} and {high:g}; got {pixel_nm:g}.")
    return Micrograph(np.where(finite, image, np.nan), pixel_nm, name)


def _load(path: Path) -> tuple[np.ndarray, Scales]:
    suffix = path.suffix.lower()
    read = {".tif": _tiff, ".tiff": _tiff, ".npy": _npy, **dict.fromkeys(_READERS, _vendor)}
    if not path.is_file():
        raise InputError(f"There is no image at {path}.")
    if suffix not in read:
        raise InputError(f"Cannot read {path.name}. Give a .tif, .npy, .dm3, .dm4 or .emd file.")
    problem = f"{path.name} is not a whole {suffix} image"
    with refusing(problem, "Check that its name matches its format."):
        image, scales = read[suffix](path)
        return image, [(float(size), str(unit)) for size, unit in scales]


def _npy(path: Path) -> tuple[np.ndarray, Scales]:
    """`stem image` writes the pixel size in a file beside the array."""
    beside = Path(f"{path}.json")
    pixel_a = read_json(beside, 2**24).get("pixel_a", ()) if beside.exists() else ()
    return np.load(path, mmap_mode="r"), [(size, "a") for size in pixel_a[::-1]]


def _tiff(path: Path) -> tuple[np.ndarray, Scales]:
    with tifffile.TiffFile(path) as file:
        page: Any = file.pages.first
        if max(page.shape) > MAX_SIDE_PX or file.series[0].size > 4 * MAX_SIDE_PX**2:
            raise InputError(f"{path.name} is larger than {MAX_SIDE_PX:,} pixels a side. Crop it.")
        size = path.stat().st_size
        if sum(page.databytecounts) > size or file.series[0].nbytes > MAX_INFLATION * size:
            raise ValueError("it claims more than it holds")
        tags, image = page.tags, file.asarray()
        if file.ome_metadata:
            pixels: Any = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
            return image, [
                (float(pixels.get(name, "nan")), pixels.get(f"{name}Unit", "um"))
                for name in ("PhysicalSizeY", "PhysicalSizeX")
            ]
        if 65009 in tags:  # DigitalMicrograph's private tags.
            return image, [(tags[n].value, tags.valueof(n - 6, "")) for n in (65010, 65009)]
        unit = (file.imagej_metadata or {}).get("unit") or {2: "inch", 3: "cm"}.get(
            page.resolutionunit, ""
        )
        unit = unit.encode("latin-1", "backslashreplace").decode("unicode_escape")
        return image, [(1 / (dots or np.nan), unit) for dots in page.resolution[::-1]]


def _check_node(name: str, node: Any) -> None:
    check_claim(node)
    # The parser of units takes quadratic time.
    if len(str(node.attrs.get("units"))) > 200:
        raise ValueError(f"{name} has no plain unit")


def _vendor(path: Path) -> tuple[np.ndarray, Scales]:
    need_extra("formats", "rsciio")
    reader = importlib.import_module(f"rsciio.{_READERS[path.suffix.lower()]}")
    only = {}
    if path.suffix.lower() == ".emd":
        only = {"select_type": "images"}
        with h5py.File(path) as file:
            file.visititems(_check_node)
    images = [
        item for item in reader.file_reader(str(path), **only) if np.squeeze(item["data"]).ndim >= 2
    ]
    titles = [item["metadata"].get("General", {}).get("title", "") for item in images]
    if len(images) > 1:
        images = [item for item, title in zip(images, titles, strict=True) if title == "HAADF"]
    if len(images) != 1:
        raise InputError(
            f"{path.name} holds no single HAADF image, but {titles}. Export the one you want."
        )
    axes = [axis for axis in images[0]["axes"] if axis["size"] > 1][-2:]
    image = np.squeeze(images[0]["data"])
    if [str(axis.get("name")).lower() for axis in axes] == ["x", "y"]:
        image, axes = image.swapaxes(-1, -2), axes[::-1]
    return image, [(abs(a.get("scale", np.nan)), str(a.get("units"))) for a in axes]
