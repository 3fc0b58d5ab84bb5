"""A measured image, brought to the scale and the pixels that the analyst was trained on."""

import numpy as np
from scipy import ndimage

from probegym.physics.errors import InputError
from probegym.physics.stem.measurement import PIXEL_NM, TILE_PX
from probegym.physics.stem.micrograph import MAX_SIDE_PX, Micrograph

COARSEST_NM = 0.06
"""Larger pixels do not resolve atomic columns."""

_WORKING_NM = 0.026


def working_copy(micrograph: Micrograph) -> tuple[np.ndarray, float, float]:
    """Scaled from 0 to 1, with pixels near the training size, and at least a tile wide.

    Also the size of those pixels, and where the first lies.
    """
    image, pixel_nm, name = micrograph
    if pixel_nm > COARSEST_NM:
        raise InputError(
            f"Pixels of {pixel_nm:g} nm do not resolve columns; the limit is {COARSEST_NM} nm."
        )
    if min(image.shape) * pixel_nm < 0.8:
        raise InputError(f"{name} is less than 0.8 nm across. Check its pixel size.")
    if max(image.shape) * pixel_nm > MAX_SIDE_PX * _WORKING_NM:
        raise InputError(f"{name} is wider than {MAX_SIDE_PX * _WORKING_NM:g} nm. Crop it.")
    low, high = np.nanquantile(image[:: len(image) // 2048 + 1], (0.001, 0.999))
    image = ((image - low) / ((high - low) or np.nanmax(image) - low or 1)).astype(np.float32)
    _remove_spikes(image)
    factor: float = max(min(round(PIXEL_NM / pixel_nm), min(image.shape) // TILE_PX), 1)
    if factor > 1:
        rows, columns = (n // int(factor) for n in image.shape)
        image = image[: rows * int(factor), : columns * int(factor)]
        image = image.reshape(rows, int(factor), columns, -1).mean(axis=(1, 3))
    first_nm = (factor - 1) / 2 * pixel_nm
    if pixel_nm > _WORKING_NM:
        factor, missing = _WORKING_NM / pixel_nm, np.isnan(image)
        shape = [int((n - 1) / factor) + 1 for n in image.shape]
        image, missing = (
            ndimage.affine_transform(layer, [factor] * 2, 0, shape, order=order, mode="nearest")
            for layer, order in ((np.where(missing, np.nanmedian(image), image), 3), (missing, 0))
        )
        image[missing] = np.nan
    padding = [(0, max(TILE_PX - n, 0)) for n in image.shape]
    return np.pad(image, padding, constant_values=np.nan), factor * pixel_nm, first_nm


def _remove_spikes(image: np.ndarray) -> None:
    """A stray X-ray lights one pixel far above its neighbours, which no column can do."""
    y, x = np.nonzero(image > 2)
    steps = np.arange(-1, 2)
    rows, columns = (
        np.clip(at[:, None] + steps, 0, n - 1) for at, n in zip((y, x), image.shape, strict=True)
    )
    around = np.nanmedian(image[rows[:, :, None], columns[:, None]].reshape(-1, 9), axis=1)
    lone = image[y, x] > 2 + 4 * around
    image[y[lone], x[lone]] = around[lone]
