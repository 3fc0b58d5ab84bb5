"""The studies behind the figures on STEM images."""

from functools import partial
from typing import Any

import numpy as np

from probegym.benchmarks.statistics import relative_l2
from probegym.benchmarks.stem.crystals import crystal
from probegym.benchmarks.tables import (
    Row,
    Studies,
)
from probegym.physics.stem.microscope import Microscope, Scan
from probegym.physics.stem.simulation import simulate
from probegym.physics.stem.specimen import Specimen, make_specimen

Zone = tuple[int, int, int]


def absorptive_error(
    name: str,
    zone: Zone | None,
    thicknesses_nm: tuple[float, ...] = (1, 2, 5, 10, 20),
    phonons: int = 32,
) -> Row:
    """Relative L2 from frozen phonons, then the error of the mean, then the phonons' own noise."""
    specimen = make_specimen(
        crystal(name), zone=zone, thickness_nm=thicknesses_nm[-1] if zone else None
    )
    scan = _around_heaviest(specimen, 6, thicknesses_nm=thicknesses_nm if zone else ())
    errors = _absorptive_errors(specimen, Microscope(), scan, phonons)
    labels = [f"{depth:g} nm" for depth in scan.thicknesses_nm] or ["Sheet"]
    return dict(zip(labels, errors, strict=True))


def absorptive_by_detector(energy_kev: float, phonons: int = 48) -> Row:
    """As `absorptive_error`, on 4 nm of SrTiO3 [110], for bright-field to high-angle detectors."""
    specimen = make_specimen(crystal("SrTiO3"), zone=(1, 1, 0), thickness_nm=4)
    detectors = [(0, 11), (11, 22), (25, 50), (40, 80), (50, 150), (68, 200)]
    microscope = Microscope(energy_kev=energy_kev, detectors_mrad=detectors)
    errors = _absorptive_errors(specimen, microscope, _around_heaviest(specimen, 6), phonons)
    return {
        f"{inner}-{outer} mrad": error
        for (inner, outer), error in zip(detectors, errors, strict=True)
    }


def _absorptive_errors(
    specimen: Specimen, microscope: Microscope, scan: Scan, phonons: int
) -> list[str]:
    truth = simulate(specimen, microscope, scan, phonons=phonons)
    model = simulate(specimen, microscope, scan, method="absorptive")
    stacks: Any = (model.images, truth.images, truth.standard_error)
    return [
        f"{relative_l2(ours, theirs):.1%} ({ours.mean() / theirs.mean() - 1:+.0%}; "
        f"{np.linalg.norm(noise) / np.linalg.norm(theirs):.1%})"
        for ours, theirs, noise in zip(*map(np.concatenate, stacks), strict=True)
    ]


def convergence(name: str, zone: Zone, thickness_nm: float, side: int = 4) -> Row:
    """How far a static image at the defaults lies from one with each choice refined in turn."""
    specimen = make_specimen(crystal(name), zone=zone, thickness_nm=thickness_nm)
    run = partial(simulate, specimen, scan=_around_heaviest(specimen, side), phonons=0)
    default = run()
    refinements: dict[str, dict[str, Any]] = {
        "1.6 × the band": {"band_mrad": 1.6 * default.provenance["numerics"]["band_mrad"]},
        "2 × the window": {"window_a": 2 * max(default.provenance["numerics"]["window_a"])},
        "0.05 Å slices": {"slice_a": 0.05},
    }
    row = {
        label: relative_l2(default.image, run(**change).image)
        for label, change in refinements.items()
    }
    fine = partial(simulate, specimen, scan=_around_heaviest(specimen, 32), method="absorptive")
    row["Every pixel computed"] = relative_l2(fine().image, fine(interpolate=False).image)
    row["PRISM, from the default"] = relative_l2(run(method="prism").image, default.image)
    return {label: f"{error:.2%}" for label, error in row.items()}


def _around_heaviest(specimen: Specimen, side: int, **more: Any) -> Scan:
    """A 2.4 Å square with a corner on the heaviest column."""
    x, y, _ = specimen.positions_a[specimen.numbers.argmax()]
    return Scan(start_a=(x, y), end_a=(x + 2.4, y + 2.4), shape=(side, side), **more)


STUDIES: Studies = {
    "absorptive": {
        f"{name}{zone_name}": partial(absorptive_error, name, zone)
        for name, zone_name, zone in (
            ("C", " [110]", (1, 1, 0)),
            ("Si", " [110]", (1, 1, 0)),
            ("Cu", " [001]", (0, 0, 1)),
            ("GaN", " [110]", (1, 1, 0)),
            ("SrTiO3", " [001]", (0, 0, 1)),
            ("W", " [001]", (0, 0, 1)),
            ("Au", " [110]", (1, 1, 0)),
            ("MoS2", " monolayer", None),
        )
    },
    "detectors": {
        f"{energy} keV": partial(absorptive_by_detector, energy) for energy in (80, 200, 300)
    },
    "convergence": {
        "Si [111], 5 nm": partial(convergence, "Si", (1, 1, 1), 5),
        "GaN [001], 5 nm": partial(convergence, "GaN", (0, 0, 1), 5),
        "SrTiO3 [001], 10 nm": partial(convergence, "SrTiO3", (0, 0, 1), 10),
        "Au [001], 5 nm": partial(convergence, "Au", (0, 0, 1), 5),
    },
}
