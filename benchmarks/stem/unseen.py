"""The shipped analyst on a crystal that it has never seen, imaged by abTEM."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import ase.io
import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.data import atomic_numbers
from scipy.signal import resample
from scipy.spatial import KDTree

from probegym.analysts.stem.analysis import analyse
from probegym.benchmarks.speed.stem import abtem_worker
from probegym.physics.errors import InputError

_PIXEL_A = 0.2
_MATCH_NM = 0.1
_LATTICE_A, _CELLS = 4.177, 7
_RUNS = {1: 4, 2: 3}
"""A vacancy lacks four Ni atoms, and a substitution has three of Ag."""


class Image(NamedTuple):
    """One period, in fractions of the beam, and its defects' (x, y) in Å and types."""

    image: np.ndarray
    side_a: float
    defects_a: np.ndarray
    types: np.ndarray


def simulate(configurations: int = 8) -> Image:
    """NiO [001] by abTEM's PRISM with frozen phonons, with six defects of each type."""
    rng = np.random.default_rng(0)
    atoms: Atoms = bulk("NiO", "rocksalt", a=_LATTICE_A, cubic=True)
    atoms.translate(np.full(3, _LATTICE_A / 8))
    atoms *= _CELLS
    hosts = np.flatnonzero(atoms.numbers == atoms.numbers.max())
    axes, column = np.unique(atoms.positions[hosts, :2].round(3), axis=0, return_inverse=True)
    chosen, types = rng.choice(len(axes), 12, replace=False), np.arange(12) % 2 + 1
    for index, kind in zip(chosen, types, strict=True):
        members = hosts[column == index]
        members, length = members[np.argsort(atoms.positions[members, 2])], _RUNS[int(kind)]
        first = rng.integers(len(members) - length + 1)
        atoms.numbers[members[first : first + length]] = atomic_numbers["Ag"] * (kind - 1)
    if (peer := abtem_worker()) is None:
        raise InputError("This study needs abTEM. Run `make peers`.")
    with TemporaryDirectory() as folder, peer:
        ase.io.write(path := str(Path(folder, "crystal.extxyz")), atoms[atoms.numbers > 0])
        image = peer.call("thermal_cell", path=path, configurations=configurations)[1]
    return Image(np.array(image, np.float32), _LATTICE_A * _CELLS, axes[chosen], types)


def trials(case: Image, dose: float, count: int) -> Iterator[tuple[int, int, int]]:
    """Hits, claims and defects of noisy copies, each shifted at random and with a random gain."""
    side = round(case.side_a / _PIXEL_A)
    clean, pixel_nm = resample(resample(case.image, side), side, axis=1), case.side_a / side / 10
    rng = np.random.default_rng(1)
    for _ in range(count):
        shift = rng.integers(side, size=2)
        rates = np.roll(clean, shift[::-1], (0, 1)).clip(0) * dose * (10 * pixel_nm) ** 2
        table = analyse(rng.poisson(rates) * rng.uniform(1, 50) + 300, pixel_nm=pixel_nm).table
        claimed = table["type"] != "pristine"
        at = np.stack([table["x_nm"], table["y_nm"]], axis=1)[claimed]
        truth = KDTree(
            (case.defects_a / 10 + shift * pixel_nm) % (side * pixel_nm), boxsize=side * pixel_nm
        )
        apart, nearest = truth.query(at)
        kinds = np.where(table["type"][claimed] == "vacancy", 1, 2)
        hits = np.unique(nearest[(apart < _MATCH_NM) & (kinds == case.types[nearest])])
        yield len(hits), len(at), len(case.types)


def f1(case: Image, dose: float, count: int = 20) -> float:
    hits, claims, defects = np.sum(list(trials(case, dose, count)), axis=0)
    return float(2 * hits / (claims + defects))


def study() -> dict[str, str]:
    """F1 at each reference dose."""
    case = simulate()
    return {f"{dose:,.0f} e/Å²": f"{f1(case, dose):.2f}" for dose in (1e4, 5e3, 1e3)}
