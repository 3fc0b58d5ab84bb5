"""Sets of orthographic cameras, each a rotation whose columns point right, up and at the viewer."""

import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from probegym.physics.errors import InputError, unknown_name
from probegym.physics.files import PathLike
from probegym.physics.reading import read_json

SETS = {
    "standard": ((0, -90, 0), (-90, 0, 0), (0, 0, 0), (-60, -30, -15), (-30, -60, -45)),
    "off_axis": ((12, -78, 7), (-78, 10, -8), (15, 12, 20), (-48, -42, -3), (-18, -72, -30)),
}
"""Angles in degrees about x, y and z."""
MAX_VIEWS = 64
MAX_JSON_BYTES = 2**26
_PARALLEL = np.sin(np.radians(0.5))

CamerasLike = Any
"""A set's name, a `cameras.json`, rows of three angles in degrees, or 3 × 3 rotations."""


def read_cameras(source: CamerasLike, least: int = 1) -> np.ndarray:
    """Checked rotations, [view, 3, 3]. Where `least` asks for two or more, none may be parallel."""
    if isinstance(source, str | os.PathLike):
        source = _named(source)
    given = numbers(source, "The cameras")
    if given.shape == (3, 3) and abs(given @ given.T - np.eye(3)).max() < 1e-3:
        raise InputError(
            "This is one rotation, which would be read as three cameras' angles. Put it in a list."
        )
    if given.ndim == 2 and given.shape[1] == 3:
        given = Rotation.from_euler("xyz", given, degrees=True).as_matrix().swapaxes(1, 2)
    if given.shape[1:] != (3, 3):
        raise InputError(
            "Cameras are a list of 3 × 3 rotations, or of three angles in degrees; got the shape "
            f"{given.shape}."
        )
    if not least <= len(given) <= MAX_VIEWS:
        raise InputError(f"Give {least} to {MAX_VIEWS} cameras; got {len(given)}.")
    skew = abs(given @ given.swapaxes(1, 2) - np.eye(3)).max((1, 2))
    if skew.max() > 1e-5:
        raise InputError(
            f"Camera {skew.argmax()} is not orthonormal: R·Rᵀ is off by {skew.max():.2g}. Its "
            "columns must be perpendicular unit vectors, given to six decimals."
        )
    if least > 1 and (pair := parallel_pair(given)):
        raise InputError(
            f"Cameras {pair[0]} and {pair[1]} are parallel, so their rays cannot meet in a point. "
            "Turn one, or leave it out."
        )
    return given


def parallel_pair(cameras: np.ndarray) -> tuple[int, int] | None:
    """The first two that look along one line, to half a degree."""
    sines = np.linalg.norm(np.cross(cameras[:, None, :, 2], cameras[None, :, :, 2]), axis=-1)
    pairs = np.argwhere(np.triu(sines < _PARALLEL, 1))
    return (int(pairs[0, 0]), int(pairs[0, 1])) if len(pairs) else None


def condition(cameras: np.ndarray) -> float:
    """κ: an error ε in each centroid moves the meeting of two rays by at most 2κε."""
    pairs = (np.hstack(pair) for pair in itertools.combinations(cameras[..., :2], 2))
    return max(float(1 / np.linalg.svd(pair, compute_uv=False).min()) for pair in pairs)


def numbers(given: Any, what: str) -> np.ndarray:
    """Finite floats, from nested lists of equal lengths."""
    try:
        array = np.asarray(given)
        array = array.astype(float, casting="safe" if array.dtype != bool else "no")
    except (ValueError, TypeError):
        raise InputError(f"{what} must be numbers, in lists of equal length.") from None
    if not (abs(array) < 1e6).all():
        raise InputError(f"{what}: a value is NaN, infinite or above 1e6. Correct it.")
    return array


def _named(source: PathLike) -> Any:
    if (name := str(source).strip().lower().replace("-", "_")) in SETS:
        return SETS[name]
    if Path(source).suffix.lower() != ".json":
        raise unknown_name("camera set", str(source), [*SETS, "a .json file"])
    if "cameras" not in (found := read_json(Path(source), MAX_JSON_BYTES)):
        raise InputError(f"{source} has no key cameras. List the rotations under it.")
    return found["cameras"]
