"""Images of a perfect crystal and of local changes to it, by the absorptive multislice."""

from typing import Any

import numpy as np
import scipy

from probegym.kernels.stem.render import LatticeImage, Stamps
from probegym.physics.stem.microscope import Microscope, Scan
from probegym.physics.stem.sampling import HEADROOM
from probegym.physics.stem.simulation import simulate
from probegym.physics.stem.specimen import Specimen

STAMP_RADIUS_A = 3.6


class StampProbe:
    """Images the square around one axis of an isolated patch of crystal, as it is and changed."""

    def __init__(self, specimen: Specimen, microscope: Microscope, axis_a: np.ndarray) -> None:
        self.patch, self._microscope = _patch(specimen, axis_a, axis_a), microscope
        side = 2 * int(np.ceil(4 * STAMP_RADIUS_A * float(microscope.aperture_per_a)))
        self.pixel_a2 = (2 * STAMP_RADIUS_A / side) ** 2
        corners: dict[str, Any] = {
            "start_a": tuple(axis_a - STAMP_RADIUS_A),
            "end_a": tuple(axis_a + STAMP_RADIUS_A),
        }
        self._scan = Scan(**corners, shape=(side, side))
        self.perfect = self._image(self.patch)

    def stamp(self, changed: Specimen) -> np.ndarray:
        """What a change of the patch adds to its image, faded to 0 at the square's edge."""
        fade = scipy.signal.windows.tukey(len(self.perfect), 0.3, sym=False)
        return np.asarray((self._image(changed) - self.perfect) * np.outer(fade, fade))

    def d_prime(self, stamp: np.ndarray, null: np.ndarray | float = 0.0, haze: float = 0) -> float:
        """How well the likelihood ratio tells `stamp` from `null` at 1 e/Å², over a flat `haze`."""
        mean = np.maximum(self.perfect + (stamp + null) / 2, 0) + haze + 1e-9
        return float(np.sqrt(self.pixel_a2 * np.sum((stamp - null) ** 2 / mean)))

    def _image(self, specimen: Specimen) -> np.ndarray:
        result = simulate(specimen, self._microscope, self._scan, method="absorptive")
        return result.image.astype(float)


def factorise(stamps: np.ndarray, rank: int) -> Stamps:
    """[stamp, y, x] samples as the Fourier series of their leading separable terms."""
    left, values, right = np.linalg.svd(stamps)
    side = stamps.shape[1]
    h = np.arange(side // 2 + 1)
    weights = np.where((h == 0) | (h == side // 2), 1, 2) * (-1.0) ** h / side
    factors: list[Any] = [
        (np.fft.rfft(factor[:, :rank]) * weights).astype(np.complex64)
        for factor in (right, (left * values[:, None]).swapaxes(1, 2))
    ]
    factors.append(np.float32(STAMP_RADIUS_A))
    return Stamps(*factors)


def _patch(specimen: Specimen, low_a: np.ndarray, high_a: np.ndarray) -> Specimen:
    """The atoms that probes between two corners can meet, as an isolated object."""
    reach_a = 20 + 0.03 * specimen.thickness_a
    return specimen.cutout(low_a - reach_a, high_a + reach_a)


def lattice_image(specimen: Specimen, microscope: Microscope) -> LatticeImage:
    """With the first vector along x, the rectangle a_x × b_y holds one cell of any lattice."""
    (width, _), (shear, height) = specimen.repeats_a[:, :2]
    sides = np.abs([width, height])
    limit = HEADROOM * 2 * float(microscope.aperture_per_a)
    nx, ny = 2 * np.ceil(limit * sides).astype(int) + 2
    # Cut out, the crystal is imaged through the same window as its defects.
    patch = _patch(specimen, np.zeros(2), sides)
    scan = Scan(start_a=(0, 0), end_a=tuple(sides), shape=(nx, ny))
    image = simulate(patch, microscope, scan, method="absorptive").image
    h = np.arange(int(limit * sides[0]) + 1)
    by_row = np.fft.fft(image, axis=1)[:, h] / nx * np.where(h == 0, 1, 2)
    offset = (-h / sides[0] * shear / height * sides[1] + 0.5) % 1 - 0.5
    by_row *= np.exp(-2j * np.pi * np.outer(np.arange(ny) / ny, offset))
    gx, gy = h / sides[0], (np.fft.fftfreq(ny, 1 / ny)[:, None] + offset) / sides[1]
    kept = np.hypot(gx, gy) <= limit
    distinct, row = np.unique(np.round(gy[kept], 9), return_inverse=True)
    coefficients = np.zeros((len(distinct), len(h)), np.complex64)
    coefficients[row, np.nonzero(kept)[1]] = (np.fft.fft(by_row, axis=0) / ny)[kept]
    tables: list[Any] = [gx.astype(np.float32), distinct.astype(np.float32), coefficients]
    return LatticeImage(*tables)
