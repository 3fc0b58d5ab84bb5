"""The compiled stages of a simulation, and the order in which one box goes through them."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from probegym.kernels.stem import prism
from probegym.kernels.stem.atom import Atom, diffuse_spectra, transmission_spectra
from probegym.kernels.stem.grid import Grid
from probegym.kernels.stem.multislice import Readout, Stack, Window, scan_probes
from probegym.kernels.stem.optics import annular_detectors, probe_spectrum
from probegym.kernels.stem.potential import Layer, slice_fields
from probegym.kernels.stem.resample import resample
from probegym.physics.compiling import chunk_jit
from probegym.physics.padding import bucket, rounded_up
from probegym.physics.stem.boxes import Box
from probegym.physics.stem.microscope import Microscope
from probegym.physics.stem.plan import Plan, lobato_table
from probegym.physics.stem.sampling import fast_size
from probegym.physics.stem.specimen import Specimen

Mapper = Callable[..., Any]
"""`mapper(stage, chunks, *shared)` stacks `stage(*shared, chunk)` over the rows of `chunks`."""

_resample = chunk_jit(resample)


class Setup(eqx.Module):
    """What all boxes and phonon configurations share."""

    microscope: Microscope
    window: Window
    spectra: Float[Array, "kind field y half"]
    fine_grid: Grid
    grid: Grid
    band_per_a: Float[Array, ""]
    depths_a: Float[Array, " slice"]
    exits: Int[Array, " slice"]


class Contents(eqx.Module):
    """One box: its atoms, padded to [slice, layer, kind, atom], and its probe positions.

    `pull` is each atom's share in the depth of its slice. `box_template` leaves the shifts from
    the specimen's atoms in `positions_a` and a mask in `weights`, for `filled` to complete.
    """

    atoms: Int[Array, "*slot"]
    positions_a: Float[Array, "*slot 3"]
    weights: Float[Array, "*slot"]
    rms_a: Float[Array, "*slot"]
    pull: Float[Array, "*slot"]
    names: UInt32[Array, "*slot 2"]
    xs_a: Float[Array, " column"]
    ys_a: Float[Array, " row"]

    def filled(self, specimen: Specimen) -> "Contents":
        """The template with the values of a specimen, which may be traced."""
        return dataclasses.replace(
            self,
            positions_a=specimen.positions_a[self.atoms] + self.positions_a,
            weights=specimen.occupancy[self.atoms] * self.weights,
            rms_a=specimen.rms_a[self.atoms],
        )


def make_setup(plan: Plan, specimen: Specimen, microscope: Microscope) -> Setup:
    """Tabulate the atoms, the probe and the detectors on the plan's grids."""
    x, y, absorptive = plan.x, plan.y, plan.numerics.method == "absorptive"
    extent_a: Any = np.array([x.box_a, y.box_a])
    fine_shape = [
        max(fast_size(axis.box_a / plan.band.fine_pixel_a), axis.box_px) for axis in (y, x)
    ]
    fine_grid, band = Grid((fine_shape[0], fine_shape[1]), extent_a), np.asarray(plan.band.per_a)
    grids: Any = (
        (plan.band.atom_shape, plan.band.atom_extent_a),
        ((y.read_px, x.read_px), np.array([x.window_a, y.window_a])),
    )
    coefficients = [lobato_table()[number] for number in plan.numbers]
    rms_a = [specimen.rms_a[atoms].mean() * float(absorptive) for atoms in plan.kinds]
    window, spectra = _tabulate(
        microscope,
        np.array(coefficients),
        rms_a,
        Grid(*grids[0]),
        Grid(*grids[1]),
        fine_grid,
        band,
        plan.pattern_shape,
        absorptive,
    )
    rest: Any = (band, plan.slicing.depths_a, plan.slicing.exits)
    return Setup(
        microscope, window, spectra, fine_grid, Grid((y.box_px, x.box_px), extent_a), *rest
    )


def box_template(plan: Plan, box: Box) -> Contents:
    """Where a box's atoms and probes go."""

    def padded(values: np.ndarray) -> Any:
        out = np.zeros((math.prod(plan.slots[:3]), plan.slots[3], *values.shape[1:]), values.dtype)
        out[box.groups, box.ranks] = values
        return out.reshape(*plan.slots, *values.shape[1:])

    present = padded(np.ones(len(box.atoms)))
    corner_a = (plan.x.corners_a[box.column], plan.y.corners_a[box.row], 0)
    pull = present * plan.numbers[:, None] * plan.slicing.follows_atoms
    probes: Any = (plan.x.positions_a(box.column), plan.y.positions_a(box.row))
    return Contents(
        padded(plan.atoms[box.atoms].astype(np.int32)),
        padded(plan.shifts_a[box.atoms] - corner_a),
        present,
        0 * present,
        pull / np.maximum(pull.sum(axis=(1, 2, 3), keepdims=True), 1),
        padded(plan.names[box.atoms]),
        *probes,
    )


def scan_box(
    plan: Plan, setup: Setup, contents: Contents, key: Array | None, mapper: Mapper
) -> Readout:
    """The readout at a box's probe positions, [row, column, ...], in one configuration."""
    key = key if plan.frozen_phonons else None
    stack = _build_stack(setup, contents, key, len(plan.slicing.thicknesses_a))
    rows, columns = len(contents.ys_a), len(contents.xs_a)
    if plan.numerics.method == "prism":
        beams, shape = prism_beams(plan), (plan.y.box_read_px, plan.x.box_read_px)
        chunks = beams[_chunked(len(beams), plan.batch)]
        waves = mapper(_scatter_beams, chunks, stack, setup.window, shape, plan.batch)
        shared = (waves, beams, int(beams[:, 0].max()), setup.window, contents.xs_a, plan.batch)
        readout: Readout = mapper(_assemble_row, contents.ys_a, *shared)
        return readout

    row, column = np.divmod(_chunked(rows * columns, plan.batch), columns)
    xp = np if isinstance(contents.xs_a, np.ndarray) else jnp
    positions_a = xp.stack([contents.xs_a[column], contents.ys_a[row]], axis=-1)
    readouts = mapper(_scan_probes, positions_a, stack, setup.window, plan.batch)
    unpadded: Readout = jax.tree.map(
        lambda leaf: leaf.reshape(row.size, *leaf.shape[2:])[: rows * columns].reshape(
            rows, columns, *leaf.shape[2:]
        ),
        readouts,
    )
    return unpadded


def stitch(plan: Plan, boxes: Any) -> Any:
    """[box, row, column, ...] as [node y, node x, ...]."""
    x, y, rest = plan.x, plan.y, boxes.shape[3:]
    down, across = len(y.corners_a), len(x.corners_a)
    nodes = boxes.reshape(down, across, y.share, x.share, *rest).swapaxes(1, 2)
    nodes = nodes.reshape(down * y.share, across * x.share, *rest)
    return nodes[: y.nodes.count, : x.nodes.count]


def to_scan(plan: Plan, nodes: Any, microscope: Microscope) -> Array:
    """[node y, node x, ...] as [y, x, ...], blurred by the source."""
    axes = plan.x.nodes.interpolator, plan.y.nodes.interpolator
    return _resample(nodes, axes, microscope.source_fwhm_a)


def chunk_count(plan: Plan) -> int:
    """How many stage calls `scan_box` hands to its mapper."""
    if plan.numerics.method == "prism":
        return len(_chunked(len(prism_beams(plan)), plan.batch)) + plan.y.share
    return len(_chunked(plan.x.share * plan.y.share, plan.batch))


def prism_beams(plan: Plan) -> np.ndarray:
    """The (x, y) indices of the window's frequencies inside the aperture, ordered by x."""
    radii = np.array([plan.aperture_per_a * axis.window_a + 0.5 for axis in (plan.x, plan.y)])
    reach = radii.astype(np.int32)
    beams = np.indices(tuple(2 * reach + 1), np.int32).reshape(2, -1).T - reach
    return np.asarray(beams[((beams / radii) ** 2).sum(axis=1) <= 1])


def _chunked(count: int, batch: int) -> np.ndarray:
    """Indices up to `count` as equal chunks, in few sizes so that compiled stages are reused."""
    size = max(min(batch, bucket(count)), 32 if count >= 1024 else 4)
    return np.minimum(np.arange(rounded_up(count, size)), count - 1).reshape(-1, size)


@chunk_jit
def _tabulate(
    microscope: Microscope,
    coefficients: Any,
    rms_a: list[Array],
    atom_grid: Grid,
    window_grid: Grid,
    fine_grid: Grid,
    band_per_a: Any,
    pattern_shape: tuple[int, int],
    absorptive: bool,
) -> tuple[Window, Array]:
    probe, detectors_mrad = microscope.probe, microscope.detectors_mrad

    def tables(atom: Atom) -> Array:
        fields = [transmission_spectra(atom, probe.energy_kev, atom_grid, fine_grid)]
        if absorptive:
            fields += [
                diffuse_spectra(atom, probe, detectors_mrad, band_per_a, atom_grid, fine_grid)
            ]
        return jnp.concatenate(fields)

    detectors = annular_detectors(detectors_mrad, probe.energy_kev, window_grid)
    window = Window(window_grid, probe_spectrum(probe, window_grid), detectors, pattern_shape)
    return window, jax.lax.map(tables, Atom(coefficients, jnp.stack(rms_a)))


@chunk_jit
def _build_stack(setup: Setup, contents: Contents, key: Array | None, exit_count: int) -> Stack:
    positions_a, depth_a = contents.positions_a[..., :2], contents.positions_a[..., 2]
    if key is not None:

        def kick(name: Array) -> Array:
            own = jax.random.fold_in(jax.random.fold_in(key, name[0]), name[1])
            return jax.random.normal(own, (2,), jnp.float32)

        kicks = jax.vmap(kick)(contents.names.reshape(-1, 2)).reshape(positions_a.shape)
        positions_a += contents.rms_a[..., None] * kicks.astype(positions_a.dtype)
    offsets_a = depth_a - setup.depths_a[:, None, None, None]
    depths_a = setup.depths_a + jnp.sum(contents.pull * offsets_a, axis=(1, 2, 3))
    layers = Layer(positions_a, contents.weights)
    return Stack(
        *slice_fields(layers, setup.spectra, setup.fine_grid, setup.grid, setup.band_per_a),
        distances_a=jnp.diff(depths_a, prepend=jnp.zeros(1, depths_a.dtype)),
        exits=setup.exits,
        grid=setup.grid,
        band_per_a=setup.band_per_a,
        energy_kev=setup.microscope.energy_kev,
        tilt_mrad=setup.microscope.tilt_mrad,
        exit_count=exit_count,
    )


@chunk_jit
def _scan_probes(stack: Stack, window: Window, batch: int, positions_a: Array) -> Readout:
    return scan_probes(stack, window, positions_a, batch)


@chunk_jit
def _scatter_beams(
    stack: Stack, window: Window, shape: tuple[int, int], batch: int, beams: Array
) -> Array:
    return prism.scatter_beams(stack, window, beams, shape, batch)


@chunk_jit
def _assemble_row(
    waves: Array, beams: Array, reach: int, window: Window, xs_a: Array, batch: int, y_a: Array
) -> Readout:
    def assemble(waves: Array, window: Window) -> Readout:
        return prism.assemble_row(
            waves.reshape(-1, *waves.shape[2:]), beams, reach, window, xs_a, y_a, batch
        )

    readout: Readout = jax.checkpoint(assemble)(waves, window)
    return readout
