"""A crystal structure from its pictures and their cameras, and nothing else."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from probegym.analysts.crystal.atoms import Filled, completed, fill
from probegym.analysts.crystal.box import boxes
from probegym.analysts.crystal.discs import find_discs
from probegym.analysts.crystal.model import Model
from probegym.analysts.crystal.refine import refine
from probegym.analysts.crystal.regions import HYDROGEN
from probegym.analysts.crystal.sightings import Sightings
from probegym.physics.crystal.crystal import Crystal, check_output, write_crystals
from probegym.physics.crystal.render import COLOURS
from probegym.physics.crystal.symmetry import SYMPREC_A, space_group, symbol_of, system_of
from probegym.physics.crystal.triangulation import Projections, triangulate
from probegym.physics.crystal.views import Views, read_views
from probegym.physics.files import PathLike

_NO_LATTICE = "No crystal explains the pictures. Check the cameras and their order, or add a view."
_WRONG_DISCS = 1.0
_LOOSEST_A = 0.05
"""Labels that hold at 0.01 Å and here are the ones that the sweep trusts."""
_ENOUGH_VIEWS = 5
"""With fewer, an atom that shares its discs is too easily hidden somewhere else on its ray."""
_ROOM_A = 0.6
"""A place this far from every atom could hold another."""


@dataclass(frozen=True)
class Solution:
    """Without a `crystal` the group is 0. With `doubts` it is only the best candidate.

    The crystal is the drawn cell, in the cameras' axes. It is labelled at `symprec_a`.
    """

    crystal: Crystal | None
    space_group: int
    doubts: tuple[str, ...]
    symprec_a: float | None = None
    error_a: float | None = None

    @property
    def sure(self) -> bool:
        return not self.doubts

    @property
    def crystal_system(self) -> str | None:
        return system_of(self.space_group) if self.space_group else None

    def record(self) -> dict[str, Any]:
        """As plain values, for JSON."""
        atoms = self.crystal and self.crystal.atoms()
        return {
            "space_group": self.space_group or None,
            "crystal_system": self.crystal_system,
            "symbol": symbol_of(self.space_group) if self.space_group else None,
            "sure": self.sure,
            "doubts": list(self.doubts),
            "formula": atoms and atoms.get_chemical_formula("metal"),
            "atoms": atoms and len(atoms),
            "cell": atoms and atoms.cell.cellpar().tolist(),
            "symprec_a": self.symprec_a,
            "error_a": self.error_a,
        }

    def text(self) -> str:
        found, lines = self.record(), [f"UNSURE: {doubt}" for doubt in self.doubts]
        if self.crystal is None:
            return "\n".join(lines)
        cell = "a, b, c = {:.3f}, {:.3f}, {:.3f} Å; α, β, γ = {:.2f}, {:.2f}, {:.2f}°"
        heading = "{formula}: {crystal_system}, {symbol} ({space_group}) at {symprec_a:.3g} Å"
        return "\n".join([heading.format(**found), cell.format(*found["cell"]), *lines])


def solve(views: Views | PathLike, out: PathLike | None = None, *, polish: bool = True) -> Solution:
    """Find the discs, the lattice and the atoms, and refine them by differentiable rendering.

    `views` is what `render` returned, or the folder that it was saved in. `out` names a CIF to
    write. Without `polish` the atoms stay where the discs' centres put them, and JAX is not used,
    so places where an atom could hide are not looked for, and the answer is never `sure`.
    """
    if out is not None:
        check_output(out, 1)
    views = read_views(views)
    found = find_discs(views.images)
    usable = [index for index, discs in enumerate(found) if discs and len(discs.species)]
    if len(usable) < 2:
        return Solution(None, 0, ("Fewer than two views show a whole disc of any element.",))
    seen = Sightings([discs for discs in found if discs and len(discs.species)])
    best: Filled | None = None
    for box in boxes(seen.views, views.cameras[usable]):
        filled = fill(box, seen)
        if filled and (best is None or filled.unexplained < best.unexplained):
            best = filled
        if best and best.unexplained <= 0.02 * best.clear:
            break
    if best is None or best.unexplained >= 0.5 * best.clear:
        return Solution(None, 0, (_NO_LATTICE,))

    model, error = best.model, best.scatter_px / best.model.px_per_a.min() / 2
    images = [views.images[index] for index in usable]
    if polish:
        model, error = refine(model, images)
    shown, model = len(model.numbers), completed(model, seen, best.slack_px)
    crystal, symprec = model.crystal(), float(np.clip(25 * error, SYMPREC_A, _LOOSEST_A))
    group, doubts = space_group(crystal, symprec), []
    if hidden := len(model.numbers) - shown:
        doubts.append(f"{hidden} of the atoms show in one view only, so symmetry gave their depth.")
    if left := len(seen.unexplained(model, best.slack_px)[0]):
        doubts.append(f"{left} of {best.clear} clear discs belong to no atom.")
    if (wrong := _wrong_area(model, images)) > 8 * len(model.numbers) * len(images):
        return Solution(None, 0, (_NO_LATTICE,))
    if wrong > _WRONG_DISCS:
        doubts.append(
            f"Drawn again, it differs from the pictures by the area of {wrong:.0f} discs."
        )
    if len(usable) < 3:
        doubts.append("Two views leave it ambiguous which rays belong together.")
    elif not polish:
        doubts.append("Without the polish, it is not checked whether the views are ambiguous.")
    elif places := _hiding_places(crystal, views.cameras[usable], symprec):
        doubts.append(
            f"The views are ambiguous: at {places} more places an atom would line up with a like "
            "one in each. Add an oblique view."
        )
    if len(usable) < _ENOUGH_VIEWS and (
        loose := (seen.own_views(model, best.slack_px)[:shown] < 2).sum()
    ):
        doubts.append(
            f"{loose} of the atoms have a disc of their own in under two views, so their places "
            "are ambiguous. Add an oblique view."
        )
    for factor, word in ((0.5, "half"), (2, "twice")):
        if (other := space_group(crystal, factor * symprec)) != group:
            doubts.append(f"The group is {group} at {symprec:.3g} Å, but {other} at {word} that.")
    if out is not None:
        write_crystals([crystal], out)
    return Solution(crystal, group, tuple(doubts), symprec, float(error))


def _hiding_places(crystal: Crystal, cameras: np.ndarray, tolerance_a: float) -> int:
    """The crystal's phantoms. A picture does not count the atoms on a ray, so none is ruled out."""
    (points,) = triangulate([Projections.of(crystal, cameras)], cameras, tolerance_a)
    return int((KDTree(crystal.positions_a).query(points.positions_a)[0] > _ROOM_A).sum())


def _wrong_area(model: Model, images: list[np.ndarray]) -> float:
    """Where the model and the pictures differ in colour, away from lines, in its smallest discs."""
    size, total = len(images[0]), 0.0
    step, palette = max(size // 150, 1), np.vstack([COLOURS[model.numbers], COLOURS[HYDROGEN]])
    x, y = np.mgrid[2 : size - 2 : step, 2 : size - 2 : step].reshape(2, -1)
    for view, image in enumerate(images):
        stack, inside = model.in_front(view, np.column_stack([x, y]) + 0.5, 1, 2.0)
        telling = (stack[:, 0] < 0) | (inside > 2)
        expected, at = palette[stack[telling, 0] // 8], (y[telling], x[telling])
        wrong = np.flatnonzero(abs(image[at] - expected).max(1) > 60)
        # A dash is thin, so some pixel beside it has the colour that is expected.
        for dx, dy in itertools.product((-2, 0, 2), repeat=2):
            beside = image[at[0][wrong] + dy, at[1][wrong] + dx]
            wrong = wrong[abs(beside - expected[wrong]).max(1) > 60]
        total += len(wrong) * step**2 / (np.pi * max(model.radii()[view].min(), 3) ** 2)
    return total
