"""Platinum nanoparticles of any size, in three morphologies."""

import functools

import numpy as np
from ase.cluster import Decahedron, Icosahedron, Octahedron
from scipy.spatial import ConvexHull

LATTICE_A = 3.9242
LARGEST_NM = 8.0
_PER_NM3 = 4e3 / LATTICE_A**3


def atom_count(diameter_nm: np.ndarray) -> np.ndarray:
    """The atoms in a sphere of bulk platinum."""
    return np.asarray(np.round(_PER_NM3 * np.pi / 6 * diameter_nm**3), int)


def diameter_nm(count: np.ndarray) -> np.ndarray:
    """The diameter of the sphere of bulk platinum with as many atoms."""
    return np.asarray(np.cbrt(6 / np.pi * count / _PER_NM3))


def nanoparticle(morphology: int, count: int) -> np.ndarray:
    """Positions in Å about their centroid: closed shells, and part of one more.

    0 is a truncated octahedron (the Wulff shape of a single crystal), 1 a Mackay icosahedron and
    2 an Ino decahedron.
    """
    atoms = _from_the_inside_out(morphology)[:count]
    return np.asarray(atoms - atoms.mean(axis=0))


@functools.cache
def _from_the_inside_out(morphology: int) -> np.ndarray:
    cluster = (
        lambda: Octahedron("Pt", 33, 11, latticeconstant=LATTICE_A),
        lambda: Icosahedron("Pt", 18, latticeconstant=LATTICE_A),
        lambda: Decahedron("Pt", 21, 13, 0, latticeconstant=LATTICE_A),
    )[morphology]()
    atoms = cluster.positions - cluster.positions.mean(axis=0)
    faces = np.unique(ConvexHull(atoms).equations.round(6), axis=0)
    # The factor by which the outline must shrink to pass through each atom.
    shell = (atoms @ faces[:, :3].T / -faces[:, 3]).max(axis=1).round(3)
    return np.asarray(atoms[np.lexsort((np.linalg.norm(atoms, axis=1).round(3), shell))])
