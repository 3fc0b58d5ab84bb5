"""Cases for the cameras: a triclinic cell of four atoms."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.spatial.transform import Rotation

from probegym.benchmarks.doctor.cases import Job, Rng, case, plain_jit
from probegym.kernels.crystal import blemishes, projection, raster, scene, triangulation

_CELL_A = np.array([[4.1, 0, 0], [0.6, 4.7, 0], [-0.4, 0.9, 5.3]])
_SIZE = 64


def _marks(rng: Rng) -> raster.Marks:
    """Sixteen discs and sixteen dashes."""
    disc = np.arange(32) % 2
    shapes = rng.normal(0, 4, (32, 2)) * (1 - disc[:, None]), disc * rng.uniform(3, 9, 32)
    fields: Any = rng.uniform(0, _SIZE, (32, 2)), *shapes, rng.random((32, 3)), np.ones(32, bool)
    return raster.Marks(*fields)


@case(scene, projection, tolerance=2e-6)
def projected_scene(rng: Rng) -> Job:
    def work(own: scene.Scene, angles_deg: Array) -> Any:
        return scene.marks(own, projection.rotation(angles_deg), scene.SIZE)

    atoms: Any = rng.random((4, 3)) @ _CELL_A, _CELL_A, rng.uniform(0.3, 0.9, 4), rng.random((4, 3))
    dashes: Any = np.array([5, 5, 6]), 64
    return Job(work, scene.Scene(*atoms, *dashes), np.array([23.0, -41, 12]))


@case(raster, tolerance=2e-5, jit=plain_jit)
def painting(rng: Rng) -> Job:
    return Job(raster.paint, _marks(rng), _SIZE, 1.4, 1.0, 32)


@case(raster, tolerance=2.5 / 255)
def painting_bytes(rng: Rng) -> Job:
    """Each layer is rounded to a byte, which may fall either way."""

    def work(marks: raster.Marks) -> Array:
        return raster.paint_bytes(marks, _SIZE, 1.4).astype(marks.radius.dtype)

    return Job(work, _marks(rng))


@case(blemishes, tolerance=1e-5)
def blur_and_resize(rng: Rng) -> Job:
    def work(image: Array, sigma_px: Array) -> Any:
        return blemishes.blurred(image, sigma_px), blemishes.resized(image, 48)

    return Job(work, rng.random((_SIZE, _SIZE, 3)), 0.8)


@case(triangulation, tolerance=1e-10, bits=64)
def triangulated_points(rng: Rng) -> Job:
    def work(*search: Any) -> Any:
        points, residuals = triangulation.candidates(*search)
        return points, jnp.where(jnp.isfinite(residuals), residuals, 0)

    cameras = Rotation.from_rotvec(rng.normal(size=(4, 3))).as_matrix()
    seen = rng.random((16, 3)) @ _CELL_A @ cameras[..., :2] + rng.normal(0, 0.01, (4, 16, 2))
    seen = np.take_along_axis(seen, (seen @ triangulation.SLANT).argsort()[..., None], 1)
    runs, pairs = np.full((4, 2), [0, 16]), np.indices((16, 16, 1)).reshape(3, -1)
    return Job(work, seen, runs, pairs, cameras, np.int32(4), 0.1)
