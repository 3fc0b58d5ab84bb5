"""A crystal and its pictures' frames as one set of parameters, fitted by least squares."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from probegym.kernels.crystal.scene import COPIES
from probegym.physics.crystal.crystal import Crystal
from probegym.physics.crystal.render import RADII_A

SHIFTS = COPIES - 0.5
"""Where an atom's eight discs lie about their middle, in cells."""


@dataclass(frozen=True)
class Model:
    """`middles_a` is the mean of each atom's eight copies, from the centre of the box, so the
    signs of the cell's vectors do not matter. `centres` is where each picture shows that centre."""

    cameras: np.ndarray
    px_per_a: np.ndarray
    centres: np.ndarray
    cell_a: np.ndarray
    numbers: np.ndarray
    middles_a: np.ndarray

    @property
    def planes(self) -> np.ndarray:
        """[view, 3, 2]: from Å to pixels, in which y runs down."""
        return np.asarray(self.cameras[..., :2] * self.px_per_a[:, None, None] * (1, -1))

    def copies(self, middles_a: np.ndarray | None = None) -> np.ndarray:
        """[atom, copy, 3], of the model's atoms or of others."""
        middles = self.middles_a if middles_a is None else middles_a
        return np.asarray(middles[:, None] + SHIFTS @ self.cell_a)

    def pixels(self, middles_a: np.ndarray | None = None) -> np.ndarray:
        """[view, atom, copy, 2]."""
        flat = self.copies(middles_a).reshape(-1, 3) @ self.planes + self.centres[:, None]
        return np.asarray(flat.reshape(len(self.cameras), -1, 8, 2))

    def radii(self) -> np.ndarray:
        """[view, atom], in pixels."""
        return np.outer(self.px_per_a, RADII_A[self.numbers])

    def in_front(
        self, view: int, points: np.ndarray, layers: int = 1, margin_px: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The discs that come within the margin of each point, nearest first, as 8·atom + copy or
        −1; and how deep inside the first of them the point lies."""
        xy, radii = self.pixels()[view].reshape(-1, 2), np.repeat(self.radii()[view], 8)
        near = KDTree(points).sparse_distance_matrix(
            KDTree(xy), radii.max() + margin_px, output_type="ndarray"
        )
        near = near[near["v"] < radii[near["j"]] + margin_px]
        rank = np.argsort(np.argsort(-self.copies().reshape(-1, 3) @ self.cameras[view, :, 2]))
        near = near[np.argsort(near["i"] * len(xy) + rank[near["j"]])]
        layer = np.arange(len(near)) - np.searchsorted(near["i"], near["i"])
        stack, inside = np.full((len(points), layers), -1), np.zeros(len(points))
        stack[near["i"][layer < layers], layer[layer < layers]] = near["j"][layer < layers]
        inside[near["i"][layer == 0]] = (radii[near["j"]] - near["v"])[layer == 0]
        return stack, inside

    def with_atoms(self, numbers: np.ndarray, middles_a: np.ndarray) -> "Model":
        return dataclasses.replace(self, numbers=numbers, middles_a=middles_a)

    def slopes(self) -> sparse.csr_array:
        """Of each disc's x, y and radius, [view, atom, copy, 3], in the parameters: the middles,
        the cell, and for each view its centre and the logarithm of its scale."""
        views, atoms = len(self.cameras), len(self.numbers)
        view, atom = (axis[..., None] for axis in np.indices((views, atoms, 8, 3))[:2])
        values = np.zeros((views, atoms, 8, 3, 15))
        along = self.planes.swapaxes(1, 2)[:, None, None]
        values[..., :2, :3] = along
        values[..., :2, 3:12] = (SHIFTS[:, None, :, None] * along[..., None, :]).reshape(
            views, 1, 8, 2, 9
        )
        values[..., :2, 12:14] = np.eye(2)
        values[..., :2, 14] = self.pixels() - self.centres[:, None, None]
        values[..., 2, 14] = self.radii()[..., None]
        shared = 3 * atoms + np.arange(9) + 0 * atom
        columns = [3 * atom + np.arange(3), shared, 3 * (atoms + view) + 9 + np.arange(3)]
        rows = np.arange(0, values.size + 1, 15)
        return sparse.csr_array((values.ravel(), np.concatenate(columns, -1).ravel(), rows))

    def moved(self, step: np.ndarray) -> "Model":
        """By a step in the parameters of `slopes`."""
        middles, cell, frames = np.split(step.reshape(-1, 3), np.cumsum([len(self.numbers), 3]))
        return Model(
            self.cameras,
            self.px_per_a * np.exp(frames[:, 2]),
            self.centres + frames[:, :2],
            self.cell_a + cell,
            self.numbers,
            self.middles_a + middles,
        )

    def crystal(self) -> Crystal:
        """In the cameras' axes, with a right-handed cell whose angles are as obtuse as can be."""
        cell = self.cell_a[np.argsort(abs(self.cell_a).argmax(1), kind="stable")]
        turned = 2 * SHIFTS[:, :, None] * cell
        cell = turned[np.round(np.linalg.norm(turned.sum(1), axis=1), 2).argmin()]
        cell = cell * np.sign(np.linalg.det(cell))
        order = np.argsort(self.numbers, kind="stable")
        return Crystal(self.numbers[order], self.middles_a[order] + cell.sum(0) / 2, cell, "solved")


def least_squares(
    jacobian: sparse.csr_array, misses: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A Gauss-Newton step, and its normal matrix. What the data leave free does not move."""
    weighted = jacobian.T.multiply(weights[None])
    normal = (weighted @ jacobian).toarray()
    normal[np.diag_indices_from(normal)] = normal.diagonal() * (1 + 1e-8) + 1e-3
    return np.linalg.solve(normal, weighted @ misses), normal
