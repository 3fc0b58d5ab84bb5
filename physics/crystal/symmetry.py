"""Space groups and crystal systems by spglib, and whether they survive a change of tolerance."""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import gemmi
import numpy as np
import spglib

from probegym.physics.crystal.crystal import Crystal, CrystalLike, read_crystal
from probegym.physics.errors import InputError

SYSTEMS = (
    "triclinic",
    "monoclinic",
    "orthorhombic",
    "tetragonal",
    "trigonal",
    "hexagonal",
    "cubic",
)
LAST_GROUPS = (2, 15, 74, 142, 167, 194, 230)
SYMPREC_A = 0.01
CORE = ((SYMPREC_A, 5.0), (0.05, 5.0), (SYMPREC_A, 1.0), (SYMPREC_A, 10.0))
"""Tolerances in Å and degrees at which a label must hold. The first defines it."""
SWEEP = (*CORE, (0.001, 5.0), (0.1, 5.0))


@dataclass(frozen=True)
class Label:
    """`sweep` is the group at each pair of tolerances. A quarantined label is not to be scored."""

    space_group: int
    crystal_system: str
    symbol: str
    sweep: dict[tuple[float, float], int]
    quarantined: bool

    def record(self) -> dict[str, Any]:
        sweep = {f"{a:g} Å, {angle:g}°": group for (a, angle), group in self.sweep.items()}
        return vars(self) | {"sweep": sweep}


def label_crystal(structure: CrystalLike, claimed: int | None = None) -> Label:
    """A structure's symmetry. It is quarantined unless the four core tolerances agree, with each
    other and with the group that its source has `claimed`."""
    crystal = read_crystal(structure)
    sweep = {pair: space_group(crystal, *pair) for pair in SWEEP}
    group = sweep[CORE[0]]
    agreed = {sweep[pair] for pair in CORE} == {group if claimed is None else claimed}
    return Label(group, system_of(group), symbol_of(group), sweep, not (agreed and group))


def is_stable(crystal: Crystal, group: int) -> bool:
    """Whether all core tolerances give this group."""
    return all(space_group(crystal, *pair) == group for pair in CORE)


def stable_labels(crystals: Iterable[Crystal]) -> list[tuple[Crystal, int]]:
    """Each crystal that is not quarantined, with its group."""
    pairs = [
        (own, group) for own in crystals if (group := space_group(own)) and is_stable(own, group)
    ]
    if not pairs:
        raise InputError(
            "Every structure is quarantined: its space group changes with the tolerance, so there "
            "is no label to score. See `probegym crystal label`."
        )
    return pairs


def space_group(crystal: Crystal, symprec_a: float = SYMPREC_A, angle_deg: float = 5.0) -> int:
    """Its number, or 0 where spglib finds none, as for atoms closer than the tolerance."""
    found = dataset(crystal, symprec_a, angle_deg)
    return 0 if found is None else int(found.number)


def dataset(crystal: Crystal, symprec_a: float, angle_deg: float = 5.0) -> Any:
    """All that spglib finds, or None."""
    cell: Any = crystal.cell_a, crystal.fractions % 1, crystal.numbers
    try:
        return spglib.get_symmetry_dataset(cell, symprec_a, angle_deg)
    except spglib.SpglibError:
        return None


def system_number(group: int) -> int:
    """From 1, triclinic, to 7, cubic; 0 for no group."""
    return bisect.bisect_left(LAST_GROUPS, group) + 1 if group else 0


def system_of(group: int) -> str:
    return ("none", *SYSTEMS)[system_number(group)]


def symbol_of(group: int) -> str:
    """The short Hermann-Mauguin symbol, such as P21/c."""
    if not group:
        return "none"
    return gemmi.find_spacegroup_by_number(group).short_name().replace("H", "R")


GROUP_SYSTEMS = np.array([system_number(group) for group in range(231)], np.int32)
