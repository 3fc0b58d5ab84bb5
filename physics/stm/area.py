"""One area of the sample, within the scanner's reach: how it is drawn, and how it changes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from probegym.kernels.stm.manipulation import nearest_site
from probegym.kernels.stm.surface import Herringbone, Surface, Terrain, near
from probegym.kernels.stm.waves import REACH_NM, Scatterers
from probegym.physics.padding import bucket, padded, rounded_up
from probegym.physics.seeds import host_stream
from probegym.physics.stm.scenario import World, scenario
from probegym.physics.stm.shapes import heading

MOVE_NM = (4.0, 0.0)
"""How far an atom is to be moved."""
_HALF_NM, _STRAYS_NM, _EDGES, _CELLS = 1700.0, 150.0, 256, 16
_CLUSTER_NM, _CLUSTER = 8.0, 128
"""Atoms up to so far outside a corral, and so many, scatter with it."""


@dataclass
class Area:
    """`bumps` are its defects and debris. `spot_nm` is the centre of the layout, if it has one,
    and `sites_nm` are those of its ring."""

    terrain: Terrain
    herringbone: Herringbone | None
    bumps: np.ndarray
    atom_shape: tuple[float, float]
    starts_nm: np.ndarray
    thresholds_kohm: np.ndarray
    spot_nm: np.ndarray | None = None
    sites_nm: np.ndarray | None = None
    atoms_nm: np.ndarray = field(init=False)
    present: np.ndarray = field(init=False)
    last_hop_s: float = -math.inf
    dragged: int = 0
    """The hops under `move_tip`."""

    def __post_init__(self) -> None:
        self.atoms_nm, self.present = self.starts_nm.copy(), np.ones(len(self.starts_nm), bool)

    def atom_bumps(self) -> np.ndarray:
        atoms = self.atoms_nm[self.present]
        return np.hstack([atoms, np.broadcast_to(self.atom_shape, atoms.shape)])

    def surface(self, bumps: np.ndarray, points: np.ndarray) -> Surface:
        """With the defects and these other bumps, as far as they matter at the points."""
        rows = np.vstack([self.bumps, bumps])
        rows = rows[near(rows[:, :2], points, 5 * rows[:, 3] + 12)]
        return Surface(self.terrain, padded(rows, _room(rows), (0, 0, 0, 1)), self.herringbone)

    def scatterers(self, points: np.ndarray) -> Scatterers:
        """Those that matter at the points."""
        atoms, cluster = self.atoms_nm[self.present], None
        if self.sites_nm is not None:
            reach = np.hypot(*(self.sites_nm[0] - self.spot_nm)) + _CLUSTER_NM
            away = np.hypot(*(atoms - self.spot_nm).T)
            inner = away.argsort()[: min(_CLUSTER, np.count_nonzero(away < reach))]
            if near(atoms[inner], points, REACH_NM).any():
                cluster = as_cluster(atoms[inner])
            atoms = np.delete(atoms, inner, 0)
        lone = np.vstack([atoms, self.bumps[:, :2]])
        lone = lone[near(lone, points, REACH_NM + 5)]
        return Scatterers(self.terrain, _flagged(lone, _room(lone)), cluster)

    def add_bump(self, at_nm: np.ndarray, height_nm: float, width_nm: float) -> None:
        self.bumps = np.vstack([self.bumps, [*at_nm, height_nm, width_nm]])

    def clear(self, at_nm: np.ndarray, radius_nm: float) -> list[int]:
        """Remove the atoms there, and return their numbers."""
        lost = self.present & (np.hypot(*(self.atoms_nm - at_nm).T) < radius_nm)
        self.present &= ~lost
        return np.flatnonzero(lost).tolist()


def as_cluster(atoms_nm: Any) -> Any:
    """As `Scatterers.cluster` holds them."""
    return _flagged(atoms_nm, rounded_up(len(atoms_nm), 8))


def draw_area(world: World, number: int = 0) -> Area:
    """Only the first area has the scenario's layout."""
    rng, values = host_stream(world.seed, "area", number), world.values
    layout = scenario(world.scenario).layout if number == 0 else None
    spot = 30 * math.sqrt(rng.random()) * heading(rng.uniform(0, 2 * math.pi))
    clearance = values.get("ring_radius_nm", 4) + 12 if layout else 0
    terrain = _terrain(world, rng, spot, clearance)

    count = rng.poisson(values["defects_per_um2"] * (2 * _HALF_NM) ** 2 / 1e6)
    bumps = rng.uniform((-_HALF_NM, -_HALF_NM, 0.05, 0.8), (_HALF_NM, _HALF_NM, 0.3, 2), (count, 4))
    bumps = bumps[np.hypot(*(bumps[:, :2] - spot).T) >= clearance]

    own, kept_clear, sites = _LAYOUTS[layout](values, rng)
    count = rng.poisson(values.get("strays_per_100_nm2", 0) * (2 * _STRAYS_NM) ** 2 / 100)
    strays = rng.uniform(-_STRAYS_NM, _STRAYS_NM, (count, 2))
    for x, y, radius in [*kept_clear, *((x, y, 1.5) for x, y in own)]:
        strays = strays[np.hypot(*(strays - spot - (x, y)).T) > radius]
    strays = np.delete(strays, KDTree(strays).query_pairs(0.6, output_type="ndarray")[:, 1], 0)
    atoms = nearest_site(terrain, np.vstack([own + spot, strays]))
    return Area(
        terrain,
        _herringbone(values, terrain, rng) if "period_nm" in values else None,
        bumps,
        (values.get("atom_nm", 0), values.get("atom_width_nm", 1)),
        atoms,
        values.get("threshold_kohm", 1) * rng.lognormal(0, 0.18, len(atoms)),
        spot if layout else None,
        None if sites is None else sites + spot,
    )


def _room(rows: np.ndarray) -> int:
    return bucket(len(rows), 128, 8)


def _flagged(places: np.ndarray, size: int) -> Any:
    return padded(np.hstack([places, np.ones((len(places), 1))]), size)


def _terrain(world: World, rng: np.random.Generator, spot: np.ndarray, clear_nm: float) -> Terrain:
    material, rise = world.material, rng.uniform(0, 2 * math.pi)
    edges = np.cumsum(world.values["terrace_nm"] * rng.lognormal(0, 0.7, _EDGES - 2))
    edges -= edges[_EDGES // 2] + 5 * world.values["terrace_nm"] * rng.random()
    amplitudes = rng.uniform(0.3, 1, 3) * (2, 0.6, 0.12)
    wavenumbers = 2 * math.pi / (rng.uniform(0.8, 1.25, 3) * (150, 60, 25))
    if clear_nm:
        edges = edges[abs(edges - spot @ heading(rise)) > clear_nm + amplitudes.sum()]
    fields: tuple[Any, ...] = (
        np.concatenate([[-1e6], edges, 1e6 + np.arange(_EDGES - 1 - len(edges))], dtype="f4"),
        rise,
        np.stack([amplitudes, wavenumbers, rng.uniform(0, 2 * math.pi, 3)], 1, dtype="f4"),
        material.step_nm,
        float(1 + np.count_nonzero(edges < 0)),
        rng.normal(0, 0.002, 2).astype("f4"),
        material.lattice_nm,
        rng.uniform(0, math.pi / 3),
        material.corrugation_nm,
    )
    return Terrain(*fields)


def _herringbone(
    values: dict[str, float], terrain: Terrain, rng: np.random.Generator
) -> Herringbone:
    """Drawn again until the four cells about the origin hold two directions."""
    while (
        len(np.unique((turns := rng.integers(3, size=(_CELLS, _CELLS)))[[0, -1]][:, [0, -1]])) < 2
    ):
        continue
    domains = rng.uniform((0.2, 0.2, 0, 0, 0), (0.8, 0.8, 1, 1, 1), (_CELLS, _CELLS, 5))
    domains[..., 2] = terrain.lattice_angle + turns * math.pi / 3
    fields: tuple[Any, ...] = (
        domains.astype("f4"),
        *(values[name] for name in ("spacing_nm", "period_nm", "chevron_nm")),
        math.radians(values["arm_deg"]),
        *(values[name] for name in ("amplitude_nm", "second_harmonic", "wall_nm")),
    )
    return Herringbone(*fields)


_Layout = tuple[np.ndarray, list[tuple[float, float, float]], np.ndarray | None]
"""About its spot: the atoms, the discs that strays keep out of, and the sites of a ring."""


def _corral(values: dict[str, float], rng: np.random.Generator) -> _Layout:
    count, radius = int(values["ring_atoms"]), values["ring_radius_nm"]
    angles = 2 * math.pi * (np.arange(count) / count + rng.random())
    sites, missing = radius * heading(angles), int(values.get("vacancies", 0))
    spares = np.empty((0, 2))
    while len(spares) < missing:
        across = angles[:missing].mean() + rng.uniform(-4, 4, missing) / (radius + 4.5)
        places = (radius + rng.uniform(3, 6, (missing, 1))) * heading(across)
        spares = spares if KDTree(places).query_pairs(1.5) else places
    return np.vstack([sites[missing:], spares]), [(0, 0, radius + 2)], sites


def _positioning(values: dict[str, float], rng: np.random.Generator) -> _Layout:
    atoms = np.zeros((1, 2))
    while len(atoms) <= values["bystanders"]:
        place = rng.uniform(5, 10) * heading(rng.uniform(0, 2 * math.pi))
        if np.hypot(*(np.vstack([atoms, MOVE_NM]) - place).T).min() > 2.5:
            atoms = np.vstack([atoms, place])
    return atoms, [(0, 0, 3.5), (*MOVE_NM, 2.5)], None


_LAYOUTS: dict[str | None, Callable[[dict[str, float], np.random.Generator], _Layout]] = {
    "corral": _corral,
    "positioning": _positioning,
    "single": lambda values, rng: (np.zeros((1, 2)), [(0, 0, 6)], None),
    None: lambda values, rng: (np.zeros((0, 2)), [], None),
}
