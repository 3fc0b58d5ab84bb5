"""A simulated image with its calibration, and the files that it is saved as."""

import dataclasses
import json
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from probegym.kernels.poisson import MAX_RATE, poisson
from probegym.physics.errors import InputError
from probegym.physics.files import PathLike, atomic_path, check_target, write_text
from probegym.physics.reading import check_version, parse_json, read_dataset, refusing
from probegym.physics.seeds import stream

FORMAT, FORMAT_VERSION = "probegym/stem-image", 1


@dataclasses.dataclass(frozen=True)
class StemImage:
    """`images` is [thickness, detector, y, x]; `patterns` is [thickness, y, x, ky, kx].

    Values are fractions of the beam, or electron counts once a dose is applied. Pixel [0, 0] is
    the probe at `start_a`, and a pattern's centre pixel is the optic axis. `standard_error` is
    that of the mean over phonon configurations. Pairs are (x, y).
    """

    images: np.ndarray
    standard_error: np.ndarray | None
    patterns: np.ndarray | None
    start_a: tuple[float, float]
    pixel_a: tuple[float, float]
    thicknesses_nm: tuple[float, ...]
    pattern_pixel_mrad: tuple[float, ...] | None
    provenance: dict[str, Any]
    dose_e_per_a2: float | None = None

    @property
    def image(self) -> np.ndarray:
        """`images` without the thickness and detector axes that have one entry."""
        return self.images.squeeze(tuple(axis for axis in (0, 1) if self.images.shape[axis] == 1))

    def with_dose(self, dose_e_per_a2: float, seed: int = 0) -> Self:
        """Poisson counts with mean dose × pixel area × fraction, independent in every value."""
        if self.dose_e_per_a2 is not None:
            raise InputError(
                "This image already holds counts. Apply the dose to the noise-free one."
            )
        electrons = check_dose(dose_e_per_a2, self.pixel_a)

        def counts(fractions: np.ndarray, name: str) -> np.ndarray:
            return np.asarray(jax.jit(poisson)(stream(seed, "dose", name), electrons * fractions))

        return dataclasses.replace(
            self,
            images=counts(self.images, "images"),
            standard_error=None if self.standard_error is None else electrons * self.standard_error,
            patterns=None if self.patterns is None else counts(self.patterns, "patterns"),
            dose_e_per_a2=dose_e_per_a2,
            provenance={**self.provenance, "noise_seed": seed},
        )

    def metadata(self) -> dict[str, Any]:
        """Calibration and provenance as plain values."""
        return {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "probegym": version("probegym"),
            "unit": "fraction of the beam" if self.dose_e_per_a2 is None else "electrons",
            **{name: getattr(self, name) for name in _CALIBRATION},
            **self.provenance,
        }

    def describe(self) -> str:
        """A few lines on what this is and what it rests on."""
        numerics, (ny, nx) = self.provenance["numerics"], self.images.shape[2:]
        lines = [
            f"{nx} × {ny} pixels of {self.pixel_a[0]:.4g} × {self.pixel_a[1]:.4g} Å through "
            f"{self.thicknesses_nm[-1]:.4g} nm, by {numerics['method']} with {numerics['slices']} "
            f"slices out to {numerics['band_mrad']:.0f} mrad."
        ]
        if self.standard_error is not None and self.images.any():
            error = np.linalg.norm(self.standard_error) / np.linalg.norm(self.images)
            lines.append(
                f"Standard error of {numerics['phonons']} phonon configurations: {error:.1%}."
            )
        lines += [
            "rms {symbol} {rms_a:.3f} Å ({source})".format(**entry)
            for entry in self.provenance["thermal"]
        ]
        return "\n".join(lines)

    def save(self, path: PathLike) -> None:
        """Write .npy (with a .npy.json beside it), .h5, .tif or .png."""
        write = check_output(path, self.patterns is not None)
        with atomic_path(path) as scratch:
            write(self, scratch)
        if write is _write_npy:
            write_text(f"{path}.json", json.dumps(self.metadata(), indent=2))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read an HDF5 file written by `save`."""
        import h5py

        problem = f"{path} is not a whole probegym image in HDF5"
        with refusing(problem, "Give a file that `stem image` wrote."), h5py.File(path) as file:
            record = dict(parse_json(file.attrs["metadata"], f"The metadata of {path}"))
            if record.pop("format") != FORMAT:
                raise ValueError("it is of another format")
            check_version(path, record.pop("format_version"), FORMAT_VERSION)
            arrays = {name: read_dataset(file[name]) if name in file else None for name in _ARRAYS}
            if np.ndim(arrays["images"]) != 4:  # type: ignore[arg-type]
                raise ValueError("it lacks images with four axes")
            values = {name: record.pop(name) for name in _CALIBRATION}
        calibration = {name: tuple(v) if isinstance(v, list) else v for name, v in values.items()}
        provenance = {
            name: value for name, value in record.items() if name not in ("probegym", "unit")
        }
        return cls(**arrays, **calibration, provenance=provenance)  # type: ignore[arg-type]


_ARRAYS = ("images", "standard_error", "patterns")
_CALIBRATION = ("start_a", "pixel_a", "thicknesses_nm", "pattern_pixel_mrad", "dose_e_per_a2")


def check_dose(dose_e_per_a2: float, pixel_a: Any) -> float:
    """The electrons that one pixel receives."""
    electrons = float(dose_e_per_a2 * pixel_a[0] * pixel_a[1])
    if not 0 <= electrons <= MAX_RATE:
        raise InputError(
            f"A dose of {dose_e_per_a2:g} e/Å² puts {electrons:g} electrons in a pixel; "
            f"it must be 0 to {MAX_RATE:g}."
        )
    return electrons


def check_output(path: PathLike, patterns: bool) -> Callable[[StemImage, Path], None]:
    """The writer for a path; refuses a format that would lose data."""
    suffix = check_target(path, *_WRITERS)
    if patterns and _WRITERS[suffix] is not _write_hdf5:
        raise InputError("Only HDF5 holds diffraction patterns. Name a file that ends in .h5.")
    return _WRITERS[suffix]


def _write_npy(result: StemImage, path: Path) -> None:
    with path.open("wb") as file:
        np.save(file, result.image)


def _write_hdf5(result: StemImage, path: Path) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file.attrs["metadata"] = json.dumps(result.metadata())
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, pixel_a=result.pixel_a)
        file["detectors_mrad"] = result.provenance["microscope"]["detectors_mrad"]
        scales = {"thickness_nm": np.array(result.thicknesses_nm)}
        for axis, name in enumerate("xy"):
            pixels = np.arange(result.images.shape[-1 - axis])
            scales[f"{name}_a"] = result.start_a[axis] + result.pixel_a[axis] * pixels
            if result.patterns is not None and result.pattern_pixel_mrad is not None:
                size = result.patterns.shape[-1 - axis]
                scales[f"k{name}_mrad"] = result.pattern_pixel_mrad[axis] * (
                    np.arange(size) - size // 2
                )
        for name, values in scales.items():
            file.create_dataset(name, data=values).make_scale(name)
        for name in _ARRAYS:
            if (array := getattr(result, name)) is not None:
                dataset = file.create_dataset(name, data=array)
                dataset.attrs["unit"] = result.metadata()["unit"]
                axes = "y_a x_a ky_mrad kx_mrad" if name == "patterns" else "detector y_a x_a"
                for dimension, label in zip(
                    dataset.dims, ["thickness_nm", *axes.split()], strict=True
                ):
                    dimension.label = label
                    if label in scales:
                        dimension.attach_scale(file[label])


def _write_tiff(result: StemImage, path: Path) -> None:
    """An ImageJ hyperstack: thicknesses are slices, detectors channels, and the unit is nm."""
    import tifffile

    tifffile.imwrite(
        path,
        result.images.astype(np.float32),
        imagej=True,
        resolution=(10 / result.pixel_a[0], 10 / result.pixel_a[1]),
        metadata={"axes": "ZCYX", "unit": "nm", "Info": json.dumps(result.metadata())},
    )


def _write_png(result: StemImage, path: Path) -> None:
    """A preview with row 0 on top: thicknesses down, detectors across, each scaled to itself."""
    from matplotlib.image import imsave

    low = result.images.min(axis=(2, 3), keepdims=True)
    span = np.ptp(result.images, axis=(2, 3), keepdims=True)
    panels = (result.images - low) / np.where(span > 0, span, 1)
    sheet = np.block([list(row) for row in panels])
    imsave(
        path,
        sheet,
        vmin=0,
        vmax=1,
        cmap="gray",
        format="png",
        metadata={"Description": json.dumps(result.metadata())},
    )


_WRITERS = {
    ".npy": _write_npy,
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
    ".png": _write_png,
}
