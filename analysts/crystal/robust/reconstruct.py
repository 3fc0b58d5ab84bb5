"""The three published estimators, with their choice of model by leaving out a view."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from probegym.analysts.crystal.robust.problem import read_problem
from probegym.analysts.crystal.robust.selection import Choice, select
from probegym.analysts.crystal.robust.tracks import Tracks, correspond, huber
from probegym.physics.crystal.certificate import certify
from probegym.physics.crystal.crystal import Crystal
from probegym.physics.crystal.symmetry import space_group, system_of
from probegym.physics.crystal.triangulation import Projections, triangulate
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.files import PathLike

METHODS = ("huber", "atomic", "collective")
_EXACT_A = 1e-4
_ELSEWHERE_A = 0.3
"""A rival this far from every atom is another structure, and not the same one with noise."""
_WORST_SIGMA_A = 0.1


@dataclass(frozen=True)
class Reconstruction:
    """`rivals` are places that explain the centroids as well as the atoms do. If there are any, the
    case is ambiguous and has no label. `record` gives the published JSON."""

    method: str
    configuration: str
    crystal: Crystal
    space_group: int | None
    rivals: np.ndarray
    details: dict[str, Any]
    diagnostics: dict[str, Any]

    @property
    def crystal_system(self) -> str | None:
        return system_of(self.space_group) if self.space_group else None

    def record(self) -> dict[str, Any]:
        prediction = {
            "cart": self.crystal.positions_a.tolist(),
            "species": self.crystal.numbers.tolist(),
            "label": self.crystal_system,
            "space_group": self.space_group,
            "ambiguous": bool(len(self.rivals)),
        }
        return {
            "method": self.method,
            "selected_configuration": self.configuration,
            "prediction": prediction | self.details,
            "diagnostics": self.diagnostics | {"rivals": self.rivals.tolist()},
        }


def reconstruct(
    problem: PathLike | Mapping[str, Any], method: str = "atomic", *, incomplete: bool = False
) -> Reconstruction:
    """Atoms and symmetry from noisy centroids in two or more views: a JSON file, or its contents.

    `huber` fits each atom alone. `atomic` fits a symmetric parent from which a few atoms may move,
    and `collective` also tries displacing it along a few symmetry modes. With `incomplete`, views
    may lack atoms or hold spurious points.
    """
    if (method := method.strip().lower()) not in METHODS:
        raise unknown_name("method", method, METHODS)
    seen, cameras, cell = read_problem(problem, not incomplete)
    tracks = correspond(seen, cameras, not incomplete)
    start = huber(tracks)
    if start.sigma_a > _WORST_SIGMA_A:
        raise InputError(
            f"The views do not fit one structure: their rays miss by {start.sigma_a:.2g} Å. Check "
            "the cameras, their order, and that xy is in Å about one origin."
        )
    positions, symprec, configuration = start.positions_a, start.symprec_a, "huber_adaptive_6"
    details: dict[str, Any] = {}
    diagnostics: dict[str, Any] = {
        "sigma": start.sigma_a,
        "missing_points": int((~tracks.seen).sum()),
        "spurious_points": int((seen.species > 0).sum() - tracks.seen.sum()),
    }
    if method != "huber":
        chosen, tried = select(tracks, start, cell, method == "collective")
        positions, symprec = chosen.split.positions_a, _EXACT_A
        configuration = f"split_{chosen.penalty}" if method == "atomic" else "atom_or_mode_split"
        details = _details(chosen, tracks)
        diagnostics["candidates"] = [
            {"parent": c.parent.group, "k": c.penalty, "collective": c.collective}
            | {"fold_losses": c.losses.tolist()}
            for c in tried
        ]
        diagnostics["fold_losses"] = chosen.losses.tolist()
    crystal = Crystal(tracks.species, positions, cell, "reconstructed")
    rivals = _rivals(crystal, cameras, start.sigma_a)
    group = None if len(rivals) else space_group(crystal, symprec) or None
    details["symprec"] = symprec
    return Reconstruction(method, configuration, crystal, group, rivals, details, diagnostics)


def _details(chosen: Choice, tracks: Tracks) -> dict[str, Any]:
    found, parent = chosen.split, chosen.parent
    return {
        "base": found.base_a.tolist(),
        "delta": found.delta_a.tolist(),
        "observation_errors": (tracks.misses(found.positions_a) * found.wrong[..., None]).tolist(),
        "support": found.support.tolist(),
        "support_of": "modes" if chosen.collective else "atoms",
        "error_support": np.argwhere(found.wrong).tolist(),
        "parent_hypothesis": {
            "crystal_system": parent.system,
            "space_group": parent.group,
            "operations": len(parent.targets),
        },
        "k": chosen.penalty,
        "iterations": found.iterations,
    }


def _rivals(crystal: Crystal, cameras: np.ndarray, sigma_a: float) -> np.ndarray:
    """What else the certificate cannot rule out, were the fitted atoms seen with this noise."""
    seen, tolerance = Projections.of(crystal, cameras), 3 * sigma_a
    (points,) = triangulate([seen], cameras, tolerance)
    open_ = points.positions_a[certify(seen, points, cameras, tolerance).undecided]
    return np.asarray(open_[KDTree(crystal.positions_a).query(open_)[0] > _ELSEWHERE_A])
