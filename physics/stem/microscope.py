"""The microscope, the scan, and the choices of numerical method."""

import dataclasses
from typing import Annotated, Any, Literal, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from probegym.kernels.stem.optics import Probe, wavelength_a
from probegym.physics.compiling import is_traced
from probegym.physics.errors import InputError
from probegym.physics.settings import Settings

_LIMITS = {
    "energy_kev": (10, 1000),
    "semiangle_mrad": (0.1, 100),
    "detectors_mrad": (0, 500),
    "tilt_mrad": (-100, 100),
    "source_fwhm_a": (0, 20),
}


def _floats(value: Any) -> Any:
    return jnp.asarray(value, float) if is_traced(value) else np.asarray(value, float)


def _quantity(default: Any) -> Any:
    return eqx.field(default=default, converter=_floats)


class Microscope(eqx.Module):
    """Every field may be traced. `Probe` gives the aberrations' convention.

    `detectors_mrad` is one (inner, outer) pair or several. A positive `tilt_mrad` (x, y) moves the
    beam towards +x or +y of the specimen as it descends. The source is Gaussian and incoherent.
    """

    energy_kev: Any = _quantity(200.0)
    semiangle_mrad: Any = _quantity(21.0)
    detectors_mrad: Any = eqx.field(
        default=(68.0, 200.0),
        converter=lambda pairs: _floats(pairs)[(None,) * (2 - _floats(pairs).ndim)],
    )
    defocus_a: Any = _quantity(0.0)
    astigmatism_a: Any = _quantity(0.0)
    astigmatism_deg: Any = _quantity(0.0)
    coma_a: Any = _quantity(0.0)
    coma_deg: Any = _quantity(0.0)
    spherical_a: Any = _quantity(0.0)
    source_fwhm_a: Any = _quantity(0.0)
    tilt_mrad: Any = _quantity((0.0, 0.0))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    @property
    def probe(self) -> Probe:
        return Probe(*(getattr(self, field.name) for field in dataclasses.fields(Probe)))

    @property
    def aperture_per_a(self) -> Any:
        """The aperture's radius α/λ. An image holds frequencies up to twice that."""
        return 1e-3 * self.semiangle_mrad / wavelength_a(self.energy_kev)

    def record(self) -> dict[str, Any]:
        """The fields as plain numbers and lists."""
        return {
            f.name: np.asarray(getattr(self, f.name)).tolist() for f in dataclasses.fields(self)
        }

    def check(self) -> None:
        """Refuse values that are not physical or lie outside the model's range."""
        shapes = {"detectors_mrad": (max(len(self.detectors_mrad), 1), 2), "tilt_mrad": (2,)}
        for name, value in self.record().items():
            low, high = _LIMITS.get(name, (-1e9, 1e9))
            if np.shape(value) != shapes.get(name, ()):
                raise InputError(f"{name} must have shape {shapes.get(name, ())}; got {value}.")
            if not np.all((np.array(value) >= low) & (np.array(value) <= high)):
                raise InputError(f"{name} must lie between {low:g} and {high:g}; got {value}.")
        for inner, outer in self.detectors_mrad:
            if inner >= outer:
                raise InputError(
                    f"A detector's inner angle ({inner:g}) must be below its outer ({outer:g})."
                )

    def ray_radius_a(self, depth_a: float) -> Any:
        """How far from the probe's position its marginal rays can get, down to a depth."""
        alpha = 1e-3 * self.semiangle_mrad
        defocus = abs(self.defocus_a - depth_a / 2) + depth_a / 2 + abs(self.astigmatism_a)
        drift = 1e-3 * abs(self.tilt_mrad).max() * depth_a
        return (
            alpha * (defocus + alpha * (abs(self.coma_a) + alpha * abs(self.spherical_a))) + drift
        )


Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]


class Scan(Settings):
    """What to record. Pairs are (x, y); the end is excluded.

    The corners default to the specimen's field, and `shape` to pixels of half the Nyquist step.
    `thicknesses_nm` asks for an image at each of those depths, and `pattern_mrad` for the
    diffraction pattern of every pixel out to that angle.
    """

    start_a: tuple[Coordinate, Coordinate] | None = None
    end_a: tuple[Coordinate, Coordinate] | None = None
    shape: tuple[PositiveInt, PositiveInt] | None = None
    thicknesses_nm: Annotated[tuple[PositiveFloat, ...], Field(max_length=1000)] = ()
    pattern_mrad: Annotated[float, Field(gt=0, le=500)] | None = None


Method = Literal["multislice", "prism", "absorptive"]


class Numerics(Settings):
    """How to compute. What is left as None is chosen so that the result is converged.

    `phonons` counts frozen-phonon configurations, 0 being a static lattice; `absorptive` needs
    none. `gpts` is the (x, y) sampling of the specimen's field, of whose Nyquist angle two thirds
    are carried; `band_mrad` sets the carried angle directly. `slice_a` asks for equal slices, each
    projected onto its entrance face. `interpolate=False` computes every pixel of a scan that is
    finer than it need be.
    """

    method: Method = "multislice"
    phonons: Annotated[int, Field(ge=0, le=100_000)] = 16
    gpts: tuple[PositiveInt, PositiveInt] | None = None
    band_mrad: Annotated[float, Field(gt=0, le=1000)] | None = None
    slice_a: Annotated[float, Field(ge=0.01)] | None = None
    window_a: Annotated[float, Field(ge=2, le=1e4)] | None = None
    interpolate: bool = True
    memory_gb: PositiveFloat | None = None
