"""The rules for a deck's settings, structure and starting moments."""

import functools
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import ase
import numpy as np
import pydantic
from pydantic import Field

from probegym.oracle.compmat.decks.equivalence import Match, Tolerance, bases, matches
from probegym.oracle.compmat.decks.runs import DeckRule
from probegym.oracle.compmat.rules import Number, Numbers, Slack
from probegym.oracle.verdict import Cause, Check, check
from probegym.physics.compmat.decks.cells import crystal
from probegym.physics.compmat.decks.lammps_atoms import read_data
from probegym.physics.compmat.decks.vasp import read_poscar
from probegym.physics.errors import InputError
from probegym.physics.settings import ANY_CASE
from probegym.physics.structures.cif import parse_cif

Value = bool | int | float | str | list[int | float | str]


class DeckSettings(DeckRule):
    """Settings by effective value: the written one, or else the code's default.

    A check is named after its setting, or as `names` says. Failures of those in `usage` count as
    software usage.
    """

    equals: dict[str, Value] = Field(default_factory=dict)
    one_of: dict[str, list[Value]] = Field(default_factory=dict)
    at_least: dict[str, Number] = Field(default_factory=dict)
    at_most: dict[str, Number] = Field(default_factory=dict)
    names: dict[str, str] = Field(default_factory=dict)
    usage: list[str] = Field(default_factory=list)
    precision: Slack = 1e-4

    @pydantic.model_validator(mode="after")
    def _is_whole(self) -> Self:
        held = {*self.equals, *self.one_of, *self.at_least, *self.at_most}
        if not held or {*self.names, *self.usage} - held:
            raise ValueError("it needs settings to check, and names and usage may list only those")
        return self

    def _checks(self, deck: Any) -> Iterator[Check]:
        for name, choices in [*((k, [v]) for k, v in self.equals.items()), *self.one_of.items()]:
            value, wanted = deck.setting(name), " or ".join(map(repr, choices))
            same = any(self._same(value, choice) for choice in choices)
            yield self._named(name, same, f"{_shown(name, value)}, and wanted {wanted}")
        limits: dict[Any, dict[str, float]] = {"at_least": self.at_least, "at_most": self.at_most}
        for rule, bounds in limits.items():
            for name, bound in bounds.items():
                value = deck.setting(name)
                found = check(name, value, rule, bound, 1e-9 * abs(bound))
                reason = f"{_shown(name, value)}, and wanted {rule.replace('_', ' ')} {bound:g}"
                named = self._named(name, found.passed, reason)
                yield replace(found, name=named.name, reason=reason, cause=named.cause)

    def _named(self, name: str, passed: bool, reason: str) -> Check:
        cause: Cause = "software usage" if name in self.usage else "scientific"
        return self._holds(self.names.get(name, name), passed, reason, cause)

    def _same(self, value: Any, wanted: Any) -> bool:
        if isinstance(wanted, list):
            values = value if isinstance(value, list) else [value]
            return len(values) == len(wanted) and all(map(self._same, values, wanted))
        if isinstance(wanted, str) and isinstance(value, str):
            # Only VASP ignores case; the others' values are keywords and names of files.
            return value.lower() == wanted.lower() if self.code == "vasp" else value == wanted
        if {type(value), type(wanted)} <= {int, float}:
            return math.isclose(value, wanted, rel_tol=self.precision)
        return value is wanted


def _shown(name: str, value: Any) -> str:
    return f"{name} is not set" if value is None else f"{name} is {value!r:.80}"


@functools.lru_cache(16)
def _reference(text: str) -> ase.Atoms:
    if re.search(r"(?m)^[ \t]*\d+\s+atom types", text):
        return read_data(text)[0].atoms()
    if not re.search(r"(?im)^[ \t]*_cell_length_a", text):
        return read_poscar(text)
    found = parse_cif(text, "structure")
    if (found.occupancy < 0.98).any():
        raise InputError("structure: a deck cannot hold partly occupied sites.")
    return crystal(found.numbers.tolist(), found.cell_a, found.positions_a)


class _Matching(DeckRule):
    structure: str
    matching: Annotated[Literal["symmetry", "translation"], ANY_CASE] = "symmetry"
    one_to_one: bool = False
    supercells: bool = False
    site_a: Slack = 0.1
    length: Slack = 1e-3
    angle_deg: Slack = 0.5

    @pydantic.field_validator("structure")
    @classmethod
    def _reads(cls, text: str) -> str:
        _reference(text)
        return text

    @property
    def _within(self) -> Tolerance:
        return Tolerance(self.site_a, self.length, self.angle_deg)

    def _match(self, atoms: ase.Atoms, mine: Any = 0, theirs: Any = 0) -> Match | None:
        """`mine` and `theirs` are digits that tell atoms of one element apart."""
        reference = _reference(self.structure)
        kinds = 10 * atoms.numbers + mine, 10 * reference.numbers + theirs
        if len(atoms) != len(reference) and (self.one_to_one or not self.supercells):
            return None
        if self.one_to_one:
            if (kinds[0] != kinds[1]).any():
                return None
            kinds = np.arange(len(atoms)), np.arange(len(atoms))
        found = matches(atoms, reference, self._within, self.matching == "symmetry", kinds)
        return next(found, None)


class DeckStructure(_Matching):
    """The deck's atoms are those of `structure`: the text of a POSCAR, CIF or LAMMPS data file.

    In a run that moves atoms, the same ones must be held fixed.
    """

    code: Annotated[Literal["vasp", "poscar", "pw", "lammps"], ANY_CASE]  # type: ignore[assignment]

    def _checks(self, deck: Any) -> Iterator[Check]:
        atoms, reference = getattr(deck, "atoms", deck), _reference(self.structure)
        copies = max(len(atoms) // len(reference), 1) if self.supercells else 1
        same = sorted(atoms.numbers) == sorted(np.repeat(reference.numbers, copies))
        reason = f"got {self._formula(atoms)}, and wanted {self._formula(reference)}"
        yield self._holds("composition", same, reason)
        if not same:
            return
        placed = self._match(atoms)
        fits = placed or bases(atoms, reference, self._within, self.matching == "symmetry")
        found, wanted = (np.round(own.cell.cellpar(), 4).tolist() for own in (atoms, reference))
        yield self._holds("cell", fits, f"got {found}, and wanted a setting of {wanted} (Å, °)")
        if fits:
            reason = f"{'all' if placed else 'not all'} lie within {self.site_a:g} Å of their sites"
            yield self._holds("atomic positions", placed, reason)
        if placed and getattr(deck, "moves", True):
            free = [own.arrays["free"].sum(axis=1) for own in (atoms, reference)]
            held = (free[0] == free[1][placed.sites]).all() or self._match(atoms, *free)
            reason = "{} atoms are held, and wanted {}".format(*((own < 3).sum() for own in free))
            yield self._holds("fixed atoms", held, reason)

    def _formula(self, atoms: ase.Atoms) -> str:
        if self.code == "lammps":
            return f"{np.bincount(atoms.numbers)[1:].tolist()} atoms by type"
        return str(atoms.get_chemical_formula())


class DeckMoments(_Matching):
    """VASP's starting moments have the signs of `moments`, or all the opposite ones.

    There is one for each atom of `structure`. An atom whose entry is zero must start below
    `least_bohr`, and the others at or above it.
    """

    code: Annotated[Literal["vasp"], ANY_CASE] = "vasp"
    moments: Numbers
    least_bohr: Slack = 1.0

    @pydantic.model_validator(mode="after")
    def _has_one_each(self) -> Self:
        if len(self.moments) != len(_reference(self.structure)):
            raise ValueError("moments needs one entry for each atom of the structure")
        return self

    def _checks(self, deck: Any) -> Iterator[Check]:
        given = np.array(deck.setting("MAGMOM"))
        signs = np.sign(given) * (abs(given) >= self.least_bohr) * (deck.setting("ISPIN") == 2)
        ordered = len(signs) == len(deck.atoms) and any(
            self._match(deck.atoms, 1 + flip * signs, 1 + np.sign(self.moments)) for flip in (1, -1)
        )
        reason = f"MAGMOM is {given.tolist()!r:.120}, and wanted the order {self.moments!r:.120}"
        yield self._holds("magnetic order", ordered, reason)
