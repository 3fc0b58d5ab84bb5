"""What probegym is held to: ASE's pictures, and triangulation in plain NumPy."""

from collections.abc import Iterator

import numpy as np
from ase.visualize.plot import plot_atoms
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from probegym.kernels.crystal.scene import SIZE
from probegym.physics.crystal.cameras import read_cameras
from probegym.physics.crystal.crystal import Crystal
from probegym.physics.crystal.views import Views


def ase_pictures(crystal: Crystal, cameras: np.ndarray) -> Iterator[np.ndarray]:
    """`plot_atoms` to the protocol, on one figure that fills its canvas."""
    figure = Figure((SIZE / 100, SIZE / 100), dpi=100)
    canvas, supercell = FigureCanvasAgg(figure), crystal.atoms().repeat(2)
    for camera in cameras:
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        plot_atoms(supercell, axes, rotation=camera, radii=0.5, show_unit_cell=2)
        canvas.draw()  # type: ignore[no-untyped-call]
        yield np.array(canvas.buffer_rgba())[..., :3]  # type: ignore[no-untyped-call]
        axes.remove()


def ase_views(crystal: Crystal, cameras: str = "standard") -> Views:
    rotations = read_cameras(cameras)
    return Views(tuple(ase_pictures(crystal, rotations)), rotations)


def numpy_triangulation(
    xy_a: np.ndarray, species: np.ndarray, cameras: np.ndarray, tolerance_a: float
) -> tuple[np.ndarray, np.ndarray]:
    """The ideal oracle on one structure, with no loop over atoms or pairs: species and points."""
    planes = cameras[..., :2]
    shared = np.cross(cameras[0, :, 2], cameras[1, :, 2])
    along = (xy_a[:2] @ (shared / np.linalg.norm(shared) @ planes[:2])[..., None])[..., 0]
    close = abs(along[0, :, None] - along[1]) <= tolerance_a
    first, second = np.nonzero(close & (species[0, :, None] == species[1]))
    seen, kinds = np.hstack([xy_a[0, first], xy_a[1, second]]), species[0, first]
    anchors = np.hstack(list(planes[:2]))
    points = seen @ np.linalg.solve(anchors @ anchors.T, anchors).T
    residuals = (along[0, first] - along[1, second]) ** 2
    for own, names, plane in zip(xy_a[2:], species[2:], planes[2:], strict=True):
        u, v = (points @ plane).T
        squares = (u[:, None] - own[:, 0]) ** 2 + (v[:, None] - own[:, 1]) ** 2
        nearest = np.where(kinds[:, None] == names, squares, np.inf).min(1)
        kept = nearest <= tolerance_a**2
        points, kinds, residuals = points[kept], kinds[kept], (residuals + nearest)[kept]
    order = np.argsort(residuals)
    points, kinds = points[order], kinds[order]
    squares = sum((axis[:, None] - axis) ** 2 for axis in points.T)
    beaten = np.tril((squares < tolerance_a**2) & (kinds[:, None] == kinds), -1).any(1)
    return kinds[~beaten], points[~beaten]
