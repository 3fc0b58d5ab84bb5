"""The published command's input: centroids, cameras and a lattice."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase.data import chemical_symbols

from probegym.physics.crystal.cameras import MAX_JSON_BYTES, numbers, read_cameras
from probegym.physics.crystal.triangulation import Projections
from probegym.physics.errors import InputError
from probegym.physics.files import PathLike
from probegym.physics.reading import read_json
from probegym.physics.structures.structure import HEAVIEST

MAX_ATOMS = 1000
_KEYS = ("observations", "cameras", "lattice")


class Problem(NamedTuple):
    seen: Projections
    cameras: np.ndarray
    cell_a: np.ndarray

    def record(self) -> dict[str, Any]:
        """As the published JSON."""
        observations = [
            {"xy": xy[species > 0].tolist(), "species": species[species > 0].tolist()}
            for xy, species in zip(*self.seen, strict=True)
        ]
        values = observations, self.cameras.tolist(), self.cell_a.tolist()
        return dict(zip(_KEYS, values, strict=True))


def read_problem(source: PathLike | Mapping[str, Any], complete: bool) -> Problem:
    """If `complete`, every view must list the same atoms."""
    given = source if isinstance(source, Mapping) else read_json(Path(source), MAX_JSON_BYTES)
    if set(given) != set(_KEYS):
        raise InputError(
            f"The keys must be exactly {', '.join(_KEYS)}; got {', '.join(given) or 'none':.200}."
        )
    cameras = read_cameras(numbers(given["cameras"], "The cameras"), 2)
    cell, views = numbers(given["lattice"], "The lattice"), given["observations"]
    if cell.shape != (3, 3) or np.linalg.svd(cell, compute_uv=False).min() < 0.05:
        raise InputError("The lattice is singular, or not 3 × 3. Give three vectors as rows, in Å.")
    if not isinstance(views, list | tuple) or len(views) != len(cameras):
        raise InputError(f"observations must list one view for each of {len(cameras)} cameras.")
    checked = [_view(view, f"View {index}") for index, view in enumerate(views)]
    room = max(len(species) for _, species in checked)
    seen = Projections(np.zeros((len(views), room, 2)), np.zeros((len(views), room), int))
    for index, (xy, species) in enumerate(checked):
        seen.xy_a[index, : len(xy)], seen.species[index, : len(xy)] = xy, species
    counts = np.array([np.bincount(own, minlength=HEAVIEST + 1)[1:] for own in seen.species])
    if complete and (counts != counts[0]).any():
        view, element = np.argwhere(counts != counts[0])[0]
        raise InputError(
            f"The species counts are unequal: view 0 has {counts[0, element]} of "
            f"{chemical_symbols[element + 1]} and view {view} has {counts[view, element]}. If "
            "points may be missing or spurious, say so with --incomplete (incomplete=True)."
        )
    return Problem(seen, cameras, cell)


def _view(view: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(view, Mapping) or set(view) != {"xy", "species"}:
        raise InputError(f"{name} must have exactly the keys xy and species.")
    xy, species = numbers(view["xy"], f"{name}'s xy"), numbers(view["species"], f"{name}'s species")
    if species.ndim != 1 or xy.shape != (species.size, 2) or not 0 < species.size <= MAX_ATOMS:
        raise InputError(
            f"{name} must have N × 2 xy and N species, N from 1 to {MAX_ATOMS:,}; got the shapes "
            f"{xy.shape} and {species.shape}."
        )
    if not np.isin(species, range(1, HEAVIEST + 1)).all():
        raise InputError(f"{name}'s species must be atomic numbers from 1 to {HEAVIEST}.")
    return xy, species.astype(int)
