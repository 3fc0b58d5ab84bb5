"""The rules for a deck's k-points."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from probegym.oracle.compmat.decks.equivalence import reducing
from probegym.oracle.compmat.decks.runs import DeckRule
from probegym.oracle.compmat.rules import Slack
from probegym.oracle.verdict import Check
from probegym.physics.compmat.decks.cells import vacuum_axes
from probegym.physics.compmat.decks.kpoints import Mesh, least_divisions
from probegym.physics.settings import ANY_CASE


class _Kpoints(DeckRule):
    code: Annotated[Literal["vasp", "pw"], ANY_CASE]


class KMesh(_Kpoints):
    """A regular mesh of at least `density` points per Å⁻³, with one point across a vacuum."""

    density: float = Field(default=64.0, gt=0, le=1e6)
    gamma: bool = False

    def _checks(self, deck: Any) -> Iterator[Check]:
        cell = deck.atoms.cell.array
        mesh = deck.kpoints.mesh(cell, deck.atoms.info["scale_a"])
        if mesh is None:
            yield self._holds("k-mesh", False, "the k-points are not a complete regular mesh")
            return
        vacuum, divisions = vacuum_axes(deck.atoms), mesh.divisions
        least = np.where(vacuum, 1, least_divisions(cell, self.density))
        along_axes = mesh.size == divisions.prod()
        dense = along_axes and (divisions >= least).all()
        short = reducing(cell) @ cell
        if not along_axes or _length(cell) > 1.001 * _length(short):
            dense = dense or self._reaches(mesh, cell, short, vacuum)
        reason = f"got {divisions.tolist()}, and wanted at least {least.tolist()}"
        yield self._holds("k-mesh density", dense, reason)
        if vacuum.any():
            single = (divisions[vacuum] == 1).all()
            yield self._holds("one k-point across the vacuum", single, f"got {divisions.tolist()}")
        if self.gamma:
            reason = f"the mesh {'holds' if mesh.holds_gamma else 'is shifted off'} Γ"
            yield self._holds("k-mesh holds Γ", mesh.holds_gamma, reason)

    def _reaches(self, mesh: Mesh, cell: np.ndarray, short: np.ndarray, vacuum: np.ndarray) -> bool:
        """For a skewed cell or mesh: whether it repeats no sooner than the reduced cell's."""
        # Stretching a vacuum takes it out of the comparison.
        stretch = np.where(vacuum, 100, 1)[:, None]
        flat = reducing(stretch * cell) @ (stretch * cell)
        least = least_divisions(short, self.density)[np.argsort(np.linalg.norm(short, axis=1))]
        spans = mesh.supercell @ (stretch * cell), least[:, None] * flat
        given, wanted = (np.linalg.norm(reducing(own) @ own, axis=1).min() for own in spans)
        return bool(given >= 0.999 * wanted and mesh.size >= least[: 3 - vacuum.sum()].prod())


def _length(cell: np.ndarray) -> float:
    return float(np.linalg.norm(cell, axis=1).sum())


class KPath(_Kpoints):
    """The k-points hold `vertices`, in the reciprocal basis of the deck's cell.

    If `connected`, a path has a segment, in either direction, from each to the next.
    """

    vertices: list[tuple[float, float, float]] = Field(min_length=1)
    connected: bool = False
    within: Slack = 1e-3

    def _checks(self, deck: Any) -> Iterator[Check]:
        if deck.kpoints.mode not in ("path", "list"):
            yield self._holds("k-path", False, "the k-points are a mesh")
            return
        points = deck.kpoints.fractions(deck.atoms.cell.array, deck.atoms.info["scale_a"])
        absent = [v for v in self.vertices if not self._among(v, points.reshape(-1, 3))]
        yield self._holds("k-path vertices", not absent, f"it lacks {absent or 'none'}")
        if self.connected:
            ends = points.reshape(-1, 6) if deck.kpoints.mode == "path" else np.zeros((0, 6))
            gaps = [
                (a, b)
                for a, b in pairwise(self.vertices)
                if not (self._among(a + b, ends) or self._among(b + a, ends))
            ]
            yield self._holds("k-path segments", not gaps, f"it lacks {gaps or 'none'}")

    def _among(self, point: tuple[float, ...], points: np.ndarray) -> bool:
        return bool((abs(points - point) <= self.within).all(axis=1).any())
