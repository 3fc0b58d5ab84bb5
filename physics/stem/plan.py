"""Everything about a simulation that is fixed before any wave is computed."""

import functools
import json
import math
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np

from probegym.kernels.stem.optics import wavelength_a
from probegym.physics.errors import InputError
from probegym.physics.executor import Executor
from probegym.physics.padding import rounded_up
from probegym.physics.stem.boxes import Axis, Box, fill_boxes, plan_axis
from probegym.physics.stem.memory import Budget, Load
from probegym.physics.stem.microscope import Microscope, Numerics, Scan
from probegym.physics.stem.sampling import HEADROOM, Band, choose_band, choose_nodes, choose_window
from probegym.physics.stem.slicing import Slicing, slice_atoms
from probegym.physics.stem.specimen import FACE_A, Specimen

MAX_SCAN_SIDE = 16_384
MAX_BOXES = 100_000


@dataclass(frozen=True)
class Plan:
    """Grids, slices and boxes. `atoms`, `shifts_a` and `names` are those of `Specimen.region`.

    `kinds` lists the specimen's atoms of each kind, and `numbers` its element. `batch` waves are
    propagated together, and `box_each` says whether every worker has room for a box.
    """

    numerics: Numerics
    start_a: np.ndarray
    pixel_a: np.ndarray
    shape: tuple[int, int]
    band: Band
    x: Axis
    y: Axis
    slicing: Slicing
    boxes: list[Box]
    atoms: np.ndarray
    shifts_a: np.ndarray
    names: np.ndarray
    kinds: list[np.ndarray]
    numbers: np.ndarray
    slots: tuple[int, int, int, int]
    aperture_per_a: float
    depth_a: float
    pattern_shape: tuple[int, int]
    batch: int
    box_each: bool

    @property
    def frozen_phonons(self) -> bool:
        return self.numerics.phonons > 0 and self.numerics.method != "absorptive"

    @property
    def configurations(self) -> int:
        return self.numerics.phonons if self.frozen_phonons else 1

    def record(self, energy_kev: float) -> dict[str, Any]:
        """The choices made, as plain values. Pairs are (x, y)."""
        return {
            "method": self.numerics.method,
            "phonons": None if self.numerics.method == "absorptive" else self.numerics.phonons,
            "gpts": self.numerics.gpts,
            "band_mrad": 1e3 * self.band.carried_per_a * wavelength_a(energy_kev),
            "window_a": [self.x.window_a, self.y.window_a],
            "window_px": [self.x.window_px, self.y.window_px],
            "slices": len(self.slicing.depths_a),
            "probes": [self.x.nodes.count, self.y.nodes.count],
            "boxes": len(self.boxes),
        }


@functools.cache
def lobato_table() -> dict[int, np.ndarray]:
    """Each element's (a, b) coefficients by atomic number."""
    table = json.loads(
        resources.files("probegym.physics.stem").joinpath("data/lobato.json").read_bytes()
    )
    return {entry["Z"]: np.array([entry["a"], entry["b"]]) for entry in table["elements"].values()}


def make_plan(
    specimen: Specimen, microscope: Microscope, scan: Scan, numerics: Numerics, executor: Executor
) -> Plan:
    """Check a job and lay it out. Whatever cannot be done is refused here, before any work."""
    if numerics.method == "absorptive" and numerics.phonons == 0:
        # A static lattice scatters nothing diffusely, so nothing is left to approximate.
        numerics = numerics.model_copy(update={"method": "multislice"})
    _check(specimen, microscope, scan, numerics)
    prism, absorptive = numerics.method == "prism", numerics.method == "absorptive"
    wavelength = wavelength_a(float(microscope.energy_kev))
    aperture = HEADROOM * float(microscope.aperture_per_a)
    start_a, pixel_a, shape = _scan_grid(specimen, scan, 1 / (8 * aperture))
    exits_a = 10 * np.array(scan.thicknesses_nm or [specimen.thickness_a / 10])
    depth_a = float(min(exits_a[-1], np.max(specimen.positions_a[:, 2])))
    band = choose_band(microscope, scan, numerics, specimen)
    widths = choose_window(microscope, scan, numerics, depth_a)
    periods = [specimen.period_a(axis) for axis in (0, 1)]
    nodes = [
        choose_nodes(start_a[i], pixel_a[i], shape[i], periods[i], microscope, numerics.interpolate)
        for i in (0, 1)
    ]
    kind_of, kinds = _kinds(specimen, absorptive)
    span_a = 1.0 if absorptive or numerics.phonons else 0.5

    def axes(patch_windows: float) -> tuple[Axis, Axis]:
        x, y = (plan_axis(nodes[i], periods[i], widths, band, patch_windows, prism) for i in (0, 1))
        return x, y

    def slices_of(depths_a: np.ndarray) -> Slicing:
        return slice_atoms(depths_a, specimen.thickness_a, exits_a, numerics.slice_a, span_a)

    # Boxes are sized before their atoms are listed. A lattice that climbs fills every depth.
    climbing = specimen.repeats_a[:, 2].any()
    estimate = slices_of(
        np.arange(0, exits_a[-1], 0.05) if climbing else np.asarray(specimen.positions_a)[:, 2]
    )
    detectors, budget = len(microscope.detectors_mrad), Budget(executor, numerics.memory_gb)
    load = Load(
        len(estimate.depths_a),
        len(exits_a),
        len(kinds),
        detectors * absorptive,
        np.pi * aperture**2 * prism,
    )
    x, y = budget.largest_boxes(load, axes)

    if len(x.corners_a) * len(y.corners_a) > MAX_BOXES:
        raise InputError(
            f"The scan needs more than the limit of {MAX_BOXES:,} boxes. Scan a smaller area."
        )

    pattern_per_a = 1e-3 * (scan.pattern_mrad or 0) / wavelength
    pattern_shape = tuple(
        2 * int(pattern_per_a * axis.window_a) + 1 if pattern_per_a else 0 for axis in (y, x)
    )
    per_pixel = len(exits_a) * (detectors + math.prod(pattern_shape))
    budget.check_result(per_pixel * max(math.prod(shape), x.nodes.count * y.nodes.count))

    low_a = np.array([x.corners_a[0], y.corners_a[0]])
    high_a = np.array([x.corners_a[-1] + x.box_a, y.corners_a[-1] + y.box_a])
    atoms, shifts_a, names = specimen.region(low_a, high_a)
    at = np.asarray(specimen.positions_a)[atoms] + shifts_a
    above = at[:, 2] + FACE_A < estimate.thicknesses_a[-1]
    atoms, shifts_a, names, at = atoms[above], shifts_a[above], names[above], at[above]
    slicing = slices_of(at[:, 2])
    grouping = (len(slicing.depths_a), int(slicing.layer_of.max(initial=0)) + 1, len(kinds))
    groups = np.ravel_multi_index((slicing.slice_of, slicing.layer_of, kind_of[atoms]), grouping)
    boxes = fill_boxes(at[:, :2] + FACE_A, groups, x, y)
    fullest = max(int(box.ranks.max(initial=0)) for box in boxes) + 1

    return Plan(
        numerics=numerics,
        start_a=start_a,
        pixel_a=pixel_a,
        shape=shape,
        band=band,
        x=x,
        y=y,
        slicing=slicing,
        boxes=boxes,
        atoms=atoms,
        shifts_a=shifts_a,
        names=names,
        kinds=kinds,
        numbers=np.asarray(specimen.numbers)[[atoms[0] for atoms in kinds]],
        slots=(*grouping, rounded_up(fullest, 16)),
        aperture_per_a=aperture,
        depth_a=depth_a,
        pattern_shape=(pattern_shape[0], pattern_shape[1]),
        batch=budget.batch(load, x, y),
        box_each=budget.box_each(load, x, y),
    )


def _check(specimen: Specimen, microscope: Microscope, scan: Scan, numerics: Numerics) -> None:
    microscope.check()
    for name in ("positions_a", "occupancy", "rms_a"):
        values = np.asarray(getattr(specimen, name))
        if len(values) != len(specimen.numbers) or not np.isfinite(values).all():
            raise InputError(f"The specimen's {name} must be finite and have a row for each atom.")
    series = np.array(scan.thicknesses_nm)
    if (np.diff(series) <= 0).any() or (10 * series > specimen.thickness_a + 1e-3).any():
        raise InputError(
            f"thicknesses_nm must rise and stay within the specimen's "
            f"{specimen.thickness_a / 10:g} nm."
        )
    if numerics.method == "absorptive" and scan.pattern_mrad is not None:
        raise InputError(
            "The absorptive method has no diffuse pattern. Use multislice or prism for 4D-STEM."
        )


def _scan_grid(
    specimen: Specimen, scan: Scan, pixel_a: float
) -> tuple[np.ndarray, np.ndarray, tuple[int, int]]:
    start = np.array(scan.start_a or specimen.field_a[0], float)
    extent = np.array(scan.end_a or specimen.field_a[1], float) - start
    if (extent <= 0).any():
        raise InputError(
            f"The scan's end {(start + extent).tolist()} must lie beyond its start "
            f"{start.tolist()} in x and y. For a line, give one pixel across it."
        )
    nx, ny = scan.shape or np.ceil(extent / pixel_a).astype(int).tolist()
    if max(nx, ny) > MAX_SCAN_SIDE:
        raise InputError(
            f"A scan of {nx} × {ny} pixels is above the limit of {MAX_SCAN_SIDE} a side."
        )
    return start, extent / (nx, ny), (nx, ny)


def _kinds(specimen: Specimen, thermal: bool) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each atom's kind and each kind's atoms: by element, and by displacement in 5% steps."""
    labels = np.asarray(specimen.numbers) * 1000
    if thermal:
        labels += np.round(
            np.log(np.maximum(np.asarray(specimen.rms_a), 1e-3) / 1e-3) / 0.05
        ).astype(int)
    values, kind_of = np.unique(labels, return_inverse=True)
    return kind_of, [np.flatnonzero(kind_of == kind) for kind in range(len(values))]
