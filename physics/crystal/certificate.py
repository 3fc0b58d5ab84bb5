"""Whether views fix a structure, judged from the views alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from probegym.physics.crystal.cameras import CamerasLike, read_cameras
from probegym.physics.crystal.triangulation import Points, Projections


@dataclass(frozen=True)
class Certificate:
    """Each accepted point is an `atom`, a `phantom`, or else undecided.

    It is `consistent` if the points that are left can account for every centroid.
    """

    points: Points
    atom: np.ndarray
    phantom: np.ndarray
    consistent: bool

    @property
    def undecided(self) -> np.ndarray:
        return np.asarray(~self.atom & ~self.phantom)

    @property
    def fixed(self) -> bool:
        """Whether the atoms are the only structure with these views."""
        return self.consistent and not self.undecided.any()

    def record(self) -> dict[str, Any]:
        places = self.points.positions_a
        return {
            "fixed": self.fixed,
            "consistent": self.consistent,
            "phantoms": places[self.phantom].tolist(),
            "undecided": places[self.undecided].tolist(),
        }


def certify(
    seen: Projections, points: Points, cameras: CamerasLike = "standard", tolerance_a: float = 0.01
) -> Certificate:
    """Decide by elimination which of `triangulate`'s points are atoms.

    No true atom is ever lost, and each view lists them all. So a ray with just as many points as
    atoms proves them, and a ray whose atoms are all proved rules its other points out. The same
    holds for each species as a whole. Like atoms must be over twice the tolerance apart, and are
    fixed only to within it.
    """
    apart, views = 4 * tolerance_a, read_cameras(cameras, 2)
    names = np.unique(seen.species[seen.species > 0])
    counts = (seen.species[0][:, None] == names).sum(0)
    rays, members = [np.searchsorted(names, points.species)], [np.arange(len(points.species))]
    least, most = [counts], [counts]
    for xy, species, camera in zip(seen.xy_a, seen.species, views, strict=True):
        own = KDTree(np.column_stack([xy, apart * species])[species > 0])
        theirs = np.column_stack([points.positions_a @ camera[:, :2], apart * points.species])
        near = own.sparse_distance_matrix(KDTree(theirs), tolerance_a, output_type="ndarray")
        rays.append(near["i"] + sum(map(len, least)))
        members.append(near["j"])
        least.append(own.query_ball_point(own.data, 1e-3 * tolerance_a, return_length=True))
        most.append(own.query_ball_point(own.data, 2 * tolerance_a, return_length=True))
    ray, member, low, high = map(np.concatenate, (rays, members, least, most))

    atom, phantom = np.zeros((2, len(points.species)), bool)
    decided = -1
    while decided < (decided := int((atom | phantom).sum())):
        atom[member[(np.bincount(ray, ~phantom[member], len(low)) == low)[ray]]] = True
        atom &= ~phantom
        phantom[member[(np.bincount(ray, atom[member], len(low)) == high)[ray]]] = True
        phantom &= ~atom
    left, proved = (np.bincount(ray, kind[member], len(low)) for kind in (~phantom, atom))
    return Certificate(points, atom, phantom, bool(((left >= low) & (proved <= high)).all()))
