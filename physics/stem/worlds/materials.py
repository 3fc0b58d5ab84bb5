"""The built-in materials and the three difficulties."""

from dataclasses import dataclass
from typing import Literal

from ase import Atoms
from ase.build import bulk, mx2

from probegym.physics.stem.measurement import FindingType


@dataclass(frozen=True)
class Difficulty:
    """`rate` of the host columns are defects, and `clustered` of those follow the world's pattern.

    Defects are sized for `d_prime` at the reference dose.
    """

    index: int
    dose_e_per_a2: float
    d_prime: float
    rate: float
    clustered: float


Level = Literal["easy", "medium", "hard"]
DIFFICULTIES: dict[Level, Difficulty] = {
    "easy": Difficulty(0, 1e4, 8, 0.018, 0.6),
    "medium": Difficulty(1, 5e3, 7, 0.012, 0.7),
    "hard": Difficulty(2, 1e3, 6, 0.004, 0.8),
}


@dataclass(frozen=True)
class Material:
    """How a crystal is cut and where its defects lie. Triples are by difficulty.

    `alloy` is the chance of a dopant on a host site in each phase, before too rich a column is
    drawn again; it is empty for a pure crystal.
    `abundance` scales the difficulty's rate of defects.
    """

    zone: tuple[int, ...] | None = None
    up: tuple[int, ...] | None = None
    thickness_nm: tuple[float | None, ...] = (None,) * 3
    dopant: str | None = None
    types: tuple[FindingType, ...] = (FindingType.VACANCY, FindingType.SUBSTITUTION)
    pattern: Literal["line", "walls", "island", "well"] = "line"
    alloy: tuple[float, ...] = ()
    abundance: float = 1.0
    tiles: int = 40
    pixel_nm: tuple[float, ...] = (0.02,) * 3
    energy_kev: float = 200.0
    semiangle_mrad: float = 21.0


_FINER_WHEN_HARD = (0.02, 0.02, 0.01)
MATERIALS = {
    "srtio3": Material(dopant="La", pixel_nm=_FINER_WHEN_HARD),
    "batio3": Material(types=(FindingType.VACANCY,), pattern="walls"),
    "sige": Material(
        zone=(0, 0, 1),  # The cubic [110], with [001] up, in the primitive cell's vectors.
        up=(1, 1, -1),
        thickness_nm=(4.608,) * 3,
        dopant="Ge",
        types=(FindingType.SUBSTITUTION,),
        pattern="island",
        alloy=(0.02, 0.09, 0.2),
        tiles=20,
    ),
    "gan": Material(
        zone=(1, 1, 0),
        up=(0, 0, 1),
        thickness_nm=(3.826, 3.826, 7.653),
        dopant="In",
        types=(FindingType.SUBSTITUTION,),
        pattern="well",
        alloy=(0.0, 0.09, 0.3),
        # The overview shows the well, and a claim's reach nearly fills the space between columns.
        abundance=0.6,
        tiles=20,
    ),
    "pt": Material(pixel_nm=_FINER_WHEN_HARD),
    # 200 keV would sputter the sheet, and at 80 keV its single atoms scatter enough to be seen.
    "mos2": Material(dopant="W", tiles=20, energy_kev=80.0, semiangle_mrad=30.0),
}


def builtin_crystal(name: str) -> Atoms:
    """The perfect crystal of a built-in world."""
    if name in ("srtio3", "batio3"):
        formula, a = ("SrTiO3", 3.905) if name == "srtio3" else ("BaTiO3", 4.009)
        sites = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0), (0.5, 0, 0.5), (0, 0.5, 0.5)]
        return Atoms(formula, scaled_positions=sites, cell=[a] * 3, pbc=True)
    crystals: dict[str, Atoms] = {
        "sige": bulk("Si", a=5.431),
        "gan": bulk("GaN", "wurtzite", a=3.189, c=5.185, u=0.377),
        "mos2": mx2("MoS2", a=3.16, thickness=3.17),
    }
    return crystals[name]
