"""Crystals that the speed comparisons and accuracy studies share."""

from ase import Atoms
from ase.build import bulk, mx2

from probegym.physics.stem.worlds.materials import builtin_crystal


def strontium_titanate() -> Atoms:
    """The cubic cell, with its planes in the middle of two equal slices."""
    sites = [(0, 0, 0.25), (0.5, 0.5, 0.75), (0.5, 0.5, 0.25), (0.5, 0, 0.75), (0, 0.5, 0.75)]
    return Atoms("SrTiO3", scaled_positions=sites, cell=[3.905] * 3, pbc=True)


def crystal(name: str) -> Atoms:
    """SrTiO3, GaN, a monolayer of MoS2, or the conventional cell of a cubic element."""
    if name == "SrTiO3":
        return strontium_titanate()
    if name == "GaN":
        return builtin_crystal("gan")
    made: Atoms = mx2("MoS2") if name == "MoS2" else bulk(name, cubic=True)
    return made
