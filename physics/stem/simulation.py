"""Images of a specimen: on all cores or cards, or as one pure function for jit, vmap and grad."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probegym.kernels.stem.multislice import Readout
from probegym.kernels.stem.optics import wavelength_a
from probegym.physics.compiling import is_traced
from probegym.physics.devices import sharded, staying
from probegym.physics.errors import InputError
from probegym.physics.executor import Executor, Progress
from probegym.physics.seeds import check_seed, fold, stream
from probegym.physics.stem.image import StemImage
from probegym.physics.stem.microscope import Microscope, Numerics, Scan
from probegym.physics.stem.plan import make_plan
from probegym.physics.stem.schedule import scan_configurations, weighted_parts
from probegym.physics.stem.specimen import Specimen
from probegym.physics.stem.stages import (
    Contents,
    box_template,
    make_setup,
    scan_box,
    stitch,
    to_scan,
)


class Simulation:
    """A job laid out for one specimen and microscope; anything impossible is refused here.

    The layout also serves nearby values: moved atoms, other occupancies, aberrations that still
    fit the window, detectors inside the band and an aperture up to 2% wider.
    """

    def __init__(
        self,
        specimen: Specimen,
        microscope: Microscope | None = None,
        scan: Scan | None = None,
        numerics: Numerics | None = None,
        executor: Executor | None = None,
    ) -> None:
        self.specimen, self.microscope = specimen, microscope or Microscope()
        self.executor = executor or Executor()
        self.plan = make_plan(
            specimen, self.microscope, scan or Scan(), numerics or Numerics(), self.executor
        )

    def run(self, seed: int = 0, progress: Progress | None = None) -> StemImage:
        """Compute on every worker. `seed` draws the frozen phonons."""
        plan, microscope, seed = self.plan, self.microscope, check_seed(seed)
        count, energy_kev = plan.configurations, float(microscope.energy_kev)
        total, squares, summed = np.zeros(()), np.zeros(()), np.zeros((), np.float32)
        for nodes in scan_configurations(
            plan, self.executor, self.specimen, microscope, seed, progress
        ):
            signals = np.asarray(self._images(nodes.signals, microscope), float)
            total, squares, summed = total + signals, squares + signals**2, summed + nodes.patterns
        mean, error, patterns, pattern_pixel = total / count, None, None, None
        if count > 1:
            error = np.sqrt((squares / count - mean**2).clip(0) / (count - 1)).astype(summed.dtype)
        if summed.size:
            patterns = np.moveaxis(np.array(to_scan(plan, summed / count, microscope)), 2, 0)
            pattern_pixel = tuple(
                1e3 * wavelength_a(energy_kev) / a.window_a for a in (plan.x, plan.y)
            )
        thermal = plan.numerics.phonons > 0
        return StemImage(
            images=mean.astype(summed.dtype),
            standard_error=error,
            patterns=patterns,
            start_a=tuple(plan.start_a.tolist()),
            pixel_a=tuple(plan.pixel_a.tolist()),
            thicknesses_nm=tuple((plan.slicing.thicknesses_a / 10).tolist()),
            pattern_pixel_mrad=pattern_pixel,
            provenance={
                "structure": self.specimen.name,
                "atoms": len(self.specimen.numbers),
                "orientation": np.array(self.specimen.orientation).round(6).tolist(),
                "thermal": [entry._asdict() for entry in self.specimen.displacements if thermal],
                "microscope": microscope.record(),
                "numerics": plan.record(energy_kev),
                "seed": seed,
            },
        )

    def __call__(
        self,
        specimen: Specimen | None = None,
        microscope: Microscope | None = None,
        key: Array | None = None,
    ) -> Float[Array, "thickness detector y x"]:
        """The images as a pure function, sharded by probes. `key` defaults to that of seed 0."""
        return self.readout(specimen, microscope, key).signals

    def readout(
        self,
        specimen: Specimen | None = None,
        microscope: Microscope | None = None,
        key: Array | None = None,
    ) -> Readout:
        """Like calling the simulation, with the patterns too: [thickness, y, x, ky, kx]."""
        with staying((specimen, microscope, key)):
            return self._readout(specimen, microscope, key)

    def _readout(
        self, specimen: Specimen | None, microscope: Microscope | None, key: Array | None
    ) -> Readout:
        plan, (specimen, microscope) = self.plan, self._served(specimen, microscope)
        root = stream(0, "phonons") if key is None else key
        setup = make_setup(plan, specimen, microscope)
        templates = (box_template(plan, box) for box in plan.boxes)
        boxes = jax.tree.map(lambda *leaves: np.stack(leaves), *templates).filled(specimen)

        def configuration(index: Array) -> Readout:
            def one(box: Contents) -> Readout:
                return scan_box(plan, setup, box, fold(root, index), _traced_map)

            readouts: Readout = jax.lax.map(jax.checkpoint(one), boxes)
            return readouts

        def add(total: Readout, index: Array) -> tuple[Readout, None]:
            return jax.tree.map(jnp.add, total, configuration(index)), None

        indices = jnp.arange(plan.configurations, dtype=jnp.uint32)
        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(configuration, indices[0]))
        total = jax.lax.scan(add, zero, indices)[0]
        nodes = jax.tree.map(lambda leaf: stitch(plan, leaf) / plan.configurations, total)
        patterns = jnp.moveaxis(to_scan(plan, nodes.patterns, microscope), 2, 0)
        return Readout(self._images(nodes.signals, microscope), patterns)

    def value_and_grad(
        self,
        loss: Callable[[Array], Array],
        specimen: Specimen | None = None,
        microscope: Microscope | None = None,
        seed: int = 0,
    ) -> tuple[Array, tuple[Specimen, Microscope]]:
        """`loss(images)` and its gradient, on every worker, one box at a time."""
        plan, (specimen, microscope) = self.plan, self._served(specimen, microscope)
        readouts = scan_configurations(plan, self.executor, specimen, microscope, seed)
        nodes = sum(readout.signals for readout in readouts) / plan.configurations
        from_nodes = jax.value_and_grad(lambda *args: loss(self._images(*args)), (0, 1))
        value, (weights, direct) = from_nodes(nodes, microscope)
        parts = weighted_parts(plan, self.executor.workers, np.asarray(weights), seed)
        _, (of_specimen, of_microscope) = self.executor.value_and_grad(
            self._weighted_signal, (specimen, microscope), parts
        )
        return value, (of_specimen, jax.tree.map(jnp.add, of_microscope, direct))

    def _weighted_signal(
        self, parameters: tuple[Specimen, Microscope], chunk: tuple[Contents, Array, Array]
    ) -> Array:
        (specimen, microscope), (template, weights, key) = parameters, chunk
        setup = make_setup(self.plan, specimen, microscope)
        readout = scan_box(self.plan, setup, template.filled(specimen), key, _traced_map)
        return jnp.sum(weights * readout.signals)

    def _images(self, signals: Any, microscope: Microscope) -> Array:
        return to_scan(self.plan, signals, microscope).transpose(2, 3, 0, 1)

    def _served(
        self, specimen: Specimen | None, microscope: Microscope | None
    ) -> tuple[Specimen, Microscope]:
        """The arguments or their defaults, which raise an error if the layout cannot serve them."""
        plan, planned = self.plan, self.microscope
        specimen, microscope = specimen or self.specimen, microscope or planned
        shapes = [
            jax.tree.map(np.shape, jax.tree.leaves(pair))
            for pair in ((specimen, microscope), (self.specimen, planned))
        ]
        if (
            shapes[0] != shapes[1]
            or specimen.thickness_a != self.specimen.thickness_a
            or not (
                is_traced(specimen.numbers)
                or np.array_equal(specimen.numbers, self.specimen.numbers)
            )
        ):
            raise InputError(
                "This Simulation was made for other atoms or detectors. Make a new one."
            )
        moved_a = jnp.max(abs(specimen.positions_a - self.specimen.positions_a))
        per_mrad = 1e-3 / wavelength_a(microscope.energy_kev)
        reach = 0 if plan.numerics.method == "absorptive" else microscope.detectors_mrad.max()
        room_a = max(
            min(plan.x.window_a, plan.y.window_a) / 3, 1.1 * planned.ray_radius_a(plan.depth_a)
        )
        faults = {
            "a detector lies beyond the band": reach * per_mrad > plan.band.carried_per_a,
            "the aperture is wider": microscope.aperture_per_a > plan.aperture_per_a,
            "the probe outgrows the window": microscope.ray_radius_a(plan.depth_a) > room_a,
            "the source is larger": microscope.source_fwhm_a > 1.5 * planned.source_fwhm_a,
            "an atom has moved by over 1 Å": moved_a > 1,
        }
        guarded = jax.tree.map(jnp.asarray, microscope)
        for fault, failed in faults.items():
            message = f"Compared with what this Simulation was made for, {fault}. Make a new one."
            guarded = eqx.error_if(guarded, failed, message)
        return specimen, guarded


def simulate(
    specimen: Specimen,
    microscope: Microscope | None = None,
    scan: Scan | None = None,
    *,
    seed: int = 0,
    progress: Progress | None = None,
    **numerics: Any,
) -> StemImage:
    """Image a specimen. Further keywords are the fields of `Numerics`."""
    return Simulation(specimen, microscope, scan, Numerics(**numerics)).run(seed, progress)


def _traced_map(stage: Callable[..., Any], chunks: Array, *shared: Any) -> Any:
    return sharded(lambda own: jax.lax.map(lambda chunk: stage(*shared, chunk), own), chunks)
