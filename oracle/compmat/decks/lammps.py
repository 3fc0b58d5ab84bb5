"""The rule for the interactions that a LAMMPS deck sets up."""

import itertools
import posixpath
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import Field

from probegym.oracle.compmat.decks.runs import DeckRule
from probegym.oracle.compmat.rules import Slack
from probegym.oracle.verdict import Check
from probegym.physics.compmat.decks.lammps_pairs import Term
from probegym.physics.settings import ANY_CASE, Settings


class PairTerm(Settings):
    """One pair style. It acts on `pairs` of types, or else on all whose element is not NULL.

    Its potential is known by `text` if that is given, and otherwise by the name `file`. `numbers`
    are its coefficients and then its cutoff.
    """

    style: str
    file: str = ""
    text: str = ""
    elements: list[str] = Field(default_factory=list)
    pairs: list[tuple[int, int]] = Field(default_factory=list)
    numbers: list[float] = Field(default_factory=list)

    @pydantic.model_validator(mode="after")
    def _acts(self) -> Self:
        types = [i for pair in self.pairs for i in pair] or [len(self.elements)]
        if min(types) < 1 or (self.elements and max(types) > len(self.elements)):
            raise ValueError("it needs elements or pairs, with types counted from 1")
        return self

    def terms(self) -> Iterator[tuple[tuple[int, int], Term]]:
        named = [i for i, name in enumerate(self.elements, 1) if name != "NULL"]
        for i, j in map(sorted, self.pairs or itertools.combinations_with_replacement(named, 2)):
            elements = (self.elements[i - 1], self.elements[j - 1]) if self.elements else ()
            yield (i, j), Term(self.style, self.file, self.text, elements, tuple(self.numbers))


class LammpsPotential(DeckRule):
    """Whenever atoms move, these `terms` and no others act between each pair of types."""

    code: Annotated[Literal["lammps"], ANY_CASE] = "lammps"
    terms: list[PairTerm] = Field(min_length=1)
    precision: Slack = 1e-4

    def _checks(self, deck: Any) -> Iterator[Check]:
        wanted: dict[tuple[int, int], list[Term]] = {}
        for pair, term in sorted(own for style in self.terms for own in style.terms()):
            wanted.setdefault(pair, []).append(term)
        found = [
            (pair, stage.terms.get(pair, []), wanted.get(pair, []))
            for stage in deck.stages
            for pair in sorted({*stage.terms, *wanted})
        ]
        tests: dict[str, tuple[str, Callable[[Term, Term], Any]]] = {
            "pair styles": ("style", lambda a, b: a.style == b.style),
            "type map": ("elements", lambda a, b: a.elements == b.elements),
            "potential file": ("file", _same_file),
            "pair coefficients": ("numbers", self._same_numbers),
        }
        for name, (part, same) in tests.items():
            wrong = (
                f"the types {i} and {j} have {[getattr(t, part) for t in given]!r:.200}, "
                f"and wanted {[getattr(t, part) for t in own]}"
                + " with its text unchanged"
                * (part == "file")
                for (i, j), given, own in found
                if len(given) != len(own) or not all(map(same, given, own))
            )
            reason = next(wrong, None)
            yield self._holds(name, not reason, reason or "as wanted for each pair of types")
            if reason and part == "style":
                return

    def _same_numbers(self, given: Term, wanted: Term) -> bool:
        return len(given.numbers) == len(wanted.numbers) and np.allclose(
            given.numbers, wanted.numbers, rtol=self.precision, atol=0
        )


def _same_file(given: Term, wanted: Term) -> bool:
    if wanted.text:
        return given.text == wanted.text or given.text.split() == wanted.text.split()
    return posixpath.basename(given.file) == posixpath.basename(wanted.file)
