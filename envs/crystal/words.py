"""The tasks in words, for language models, and reading a reply."""

import re

import numpy as np
from ase.data import chemical_symbols

from probegym.physics.crystal.crystal import Crystal
from probegym.physics.crystal.symmetry import SYSTEMS

PICTURES = (
    "Each picture is an orthographic view of a 2 × 2 × 2 block of its unit cells, inside a dashed "
    "box. Atoms are opaque discs in Jmol's colours, with half their covalent radii. Each picture "
    "is scaled to fill its frame."
)
_NUMBER = r"(\d{1,3})\b(?!/|-?\s?fold)"
_SPACE_GROUP = re.compile(
    rf"(?i)space[\s_-]?group(?:\W|is\b|no\b|number\b)*"
    rf"(?:(?-i:[PABCIFR])[-\w/ ]{{1,12}}[\s*,]*(?:\(|no\.|#|number)(?:\W|no\b|number\b)*)?"
    rf"{_NUMBER}"
)
_NUMBERED = re.compile(
    r"(?i)(?:(?<!point.)(?<!laue.)group|\bno\.|(?<!atomic.)(?<!coordination.)number|#)"
    rf"\W{{0,6}}(?:is\W{{1,4}})?{_NUMBER}"
)
"""Looser, for a reply that never says 'space group N'."""


def question(answers: int) -> str:
    """For 7 answers the crystal system is asked for, and for 230 the space group."""
    if answers == 230:
        return "Which is its space group? End your reply with 'space group N', N from 1 to 230."
    return f"Which is its crystal system? End your reply with one of: {', '.join(SYSTEMS)}."


def cameras_text(cameras: np.ndarray) -> str:
    """Each view's directions, in Cartesian axes."""
    rows = (
        f"View {view}: right {right}, up {up}, toward the viewer {toward}."
        for view, (right, up, toward) in enumerate((cameras.swapaxes(1, 2).round(4) + 0).tolist())
    )
    return "\n".join(rows)


def structure_text(crystal: Crystal) -> str:
    """The very cell that the pictures show."""
    cell = "a = {:.4f} Å, b = {:.4f} Å, c = {:.4f} Å, α = {:.3f}°, β = {:.3f}°, γ = {:.3f}°"
    # Cell parameters imply a right-handed cell, and a mirror image may have another group.
    fractions = crystal.fractions * np.sign(np.linalg.det(crystal.cell_a))
    rows = (
        f"{chemical_symbols[number]} {x:.5f} {y:.5f} {z:.5f}"
        for number, (x, y, z) in zip(crystal.numbers, fractions.round(5) % 1, strict=True)
    )
    return "\n".join(
        [cell.format(*crystal.atoms().cell.cellpar()), "Fractional coordinates:", *rows]
    )


def parse_reply(answers: int, reply: str) -> int:
    """The last system that it names, from 1 to 7, or its last 'space group N'; else 0."""
    if answers == 230:
        bare = re.fullmatch(r"\W*(\d{1,3})\W*", reply)
        named = _SPACE_GROUP.findall(reply) or _NUMBERED.findall(reply)
        number = int(bare[1] if bare else named[-1] if named else 0)
        return number if number <= 230 else 0
    names = re.findall(rf"(?<![a-z])({'|'.join(SYSTEMS)}|rhombohedral)(?![a-z])", reply.lower())
    return SYSTEMS.index(names[-1].replace("rhombohedral", "trigonal")) + 1 if names else 0
