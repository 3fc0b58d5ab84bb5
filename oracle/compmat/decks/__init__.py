"""The rules for input decks. Importing this package registers their kinds."""

from probegym.oracle.compmat.decks.kpoints import KMesh, KPath
from probegym.oracle.compmat.decks.lammps import LammpsPotential, PairTerm
from probegym.oracle.compmat.decks.rules import DeckMoments, DeckSettings, DeckStructure
from probegym.oracle.compmat.decks.vampire import VampireModel

__all__ = [
    "DeckMoments",
    "DeckSettings",
    "DeckStructure",
    "KMesh",
    "KPath",
    "LammpsPotential",
    "PairTerm",
    "VampireModel",
]
