"""The render ceiling: how often ideal centroids and the true lattice give the right symmetry."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.spatial import KDTree

from probegym.physics.crystal.cameras import CamerasLike, condition, read_cameras
from probegym.physics.crystal.certificate import certify
from probegym.physics.crystal.crystal import Crystal, CrystalsLike, read_crystals
from probegym.physics.crystal.symmetry import GROUP_SYSTEMS, SYMPREC_A, space_group, stable_labels
from probegym.physics.crystal.triangulation import Points, Projections, triangulate
from probegym.physics.errors import InputError
from probegym.physics.executor import Progress
from probegym.physics.seeds import host_stream

MAX_SUBSETS = 100


@dataclass(frozen=True)
class Ceiling:
    """The arrays are [subset of cameras, structure]; `truth` is [structure].

    `phantoms` counts accepted points far from every like atom. `fixed` is the certificate's word,
    which needs no truth; `open_cases` holds those of the first subset where it is not given.
    """

    views: int
    noise_a: float
    tolerance_a: float
    symprec_a: float
    truth: np.ndarray
    found: np.ndarray
    phantoms: np.ndarray
    fixed: np.ndarray
    open_cases: dict[str, dict[str, Any]]
    quarantined: tuple[str, ...]

    @property
    def system_accuracy(self) -> float:
        return float((GROUP_SYSTEMS[self.found] == GROUP_SYSTEMS[self.truth][None]).mean())

    @property
    def group_accuracy(self) -> float:
        return float((self.found == self.truth[None]).mean())

    def record(self) -> dict[str, Any]:
        return {
            "n": len(self.truth),
            "system_accuracy": self.system_accuracy,
            "group_accuracy": self.group_accuracy,
            "with_phantoms": float((self.phantoms > 0).mean()),
            "certified": float(self.fixed.mean()),
            "subsets": len(self.found),
            **{k: getattr(self, k) for k in ("views", "noise_a", "tolerance_a", "symprec_a")},
            "quarantined": list(self.quarantined),
            "ambiguous": self.open_cases,
        }


def ceilings(
    structures: CrystalsLike,
    cameras: CamerasLike = "standard",
    *,
    views: Sequence[int] = (),
    noise_a: Sequence[float] = (0.0,),
    tolerance_a: float | None = None,
    keep: Literal["lowest", "first"] = "lowest",
    seed: int = 0,
    progress: Progress | None = None,
) -> list[Ceiling]:
    """The ideal oracle, for each number of views and each Gaussian noise on the centroids.

    Fewer views than cameras give the mean over their subsets, of which 100 are drawn at most.
    Noise σ widens the default tolerance, 0.01 Å, to 5κσ, and spglib's to 6κσ. Structures whose
    labels are quarantined are named and left out.
    """
    rotations, crystals = read_cameras(cameras, 2), read_crystals(structures)
    for count in (views := views or [len(rotations)]):
        if count not in range(2, len(rotations) + 1):
            raise InputError(f"Ask for 2 to {len(rotations)} views of these cameras; got {count}.")
    if not all(0 <= noise <= 0.1 for noise in noise_a):
        raise InputError(f"Centroid noise is from 0 to 0.1 Å; got {list(noise_a)}.")
    labels = dict(stable_labels(crystals))
    left_out = tuple(crystal.name for crystal in crystals if crystal not in labels)
    crystals = [crystal for crystal in crystals if crystal in labels]
    truth, kappa = np.array([labels[crystal] for crystal in crystals]), condition(rotations)
    results = []
    for count, noise in itertools.product(map(int, views), noise_a):
        tolerance = max(SYMPREC_A, 5 * kappa * noise) if tolerance_a is None else tolerance_a
        symprec, rows, open_cases = max(SYMPREC_A, 6 * kappa * noise), [], {}
        for index, subset in enumerate(_subsets(len(rotations), count, seed)):
            own, rng = rotations[subset], host_stream(seed, "centroids", *subset) if noise else None
            seen = [Projections.of(crystal, own, noise, rng) for crystal in crystals]
            row = []
            for crystal, one, points in zip(
                crystals, seen, triangulate(seen, own, tolerance, keep), strict=True
            ):
                certificate = certify(one, points, own, tolerance)
                if not index and not certificate.fixed:
                    open_cases[crystal.name] = certificate.record()
                row.append((*_graded(crystal, points, symprec), certificate.fixed))
            rows.append(row)
        found, phantoms, fixed = np.array(rows, int).transpose(2, 0, 1)
        outcome = truth, found, phantoms, fixed > 0, open_cases, left_out
        results.append(Ceiling(count, noise, tolerance, symprec, *outcome))
        if progress is not None:
            progress(len(results), len(views) * len(noise_a))
    return results


def ceiling(
    structures: CrystalsLike,
    cameras: CamerasLike = "standard",
    *,
    views: int | None = None,
    noise_a: float = 0.0,
    **options: Any,
) -> Ceiling:
    """The ideal oracle's accuracy for one number of views, by default all, and one noise."""
    counts = [] if views is None else [views]
    return ceilings(structures, cameras, views=counts, noise_a=[noise_a], **options)[0]


def _subsets(cameras: int, views: int, seed: int) -> list[list[int]]:
    if math.comb(cameras, views) <= MAX_SUBSETS:
        return [list(subset) for subset in itertools.combinations(range(cameras), views)]
    rng = host_stream(seed, "subsets")
    return [sorted(rng.choice(cameras, views, replace=False).tolist()) for _ in range(MAX_SUBSETS)]


def _graded(crystal: Crystal, points: Points, symprec_a: float) -> tuple[int, int]:
    """The group of the accepted points, and how many of them are phantoms."""
    if not len(points.species):
        return 0, 0
    atoms = KDTree(np.column_stack([crystal.positions_a, 1e3 * crystal.numbers]))
    distances = atoms.query(np.column_stack([points.positions_a, 1e3 * points.species]))[0]
    recovered = Crystal(points.species, points.positions_a, crystal.cell_a)
    return space_group(recovered, symprec_a), int((distances > symprec_a).sum())
