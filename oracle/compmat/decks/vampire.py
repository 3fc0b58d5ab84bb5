"""The rule for the spin model that a VAMPIRE deck builds."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import Field

from probegym.oracle.compmat.decks.equivalence import Match, Tolerance, matches
from probegym.oracle.compmat.decks.runs import DeckRule
from probegym.oracle.compmat.rules import Numbers, Slack
from probegym.oracle.verdict import Check
from probegym.physics.compmat.decks.cells import crystal
from probegym.physics.settings import ANY_CASE

CATEGORIES = "a unit-cell-category for each sublattice"
_Triple = tuple[float, float, float]


class VampireModel(DeckRule):
    """Each of `sites` is a sublattice with its own material, in any order, origin or supercell.

    A bond is i, j, the cell of j, and J in joules, for E = −J sᵢ·sⱼ with unit vectors. It is given
    once here, and VAMPIRE needs it in both directions.
    """

    code: Annotated[Literal["vampire"], ANY_CASE] = "vampire"
    cell_a: _Triple
    sites: list[_Triple] = Field(min_length=1)
    moments_bohr: Numbers
    bonds: list[tuple[int, int, int, int, int, float]] = Field(min_length=1)
    precision: Slack = 0.01

    @pydantic.model_validator(mode="after")
    def _is_whole(self) -> Self:
        ends = {end for bond in self.bonds for end in bond[:2]}
        if len(self.moments_bohr) != len(self.sites) or ends - set(range(len(self.sites))):
            raise ValueError("each site needs a moment, and bonds count the sites from 0")
        return self

    def _checks(self, deck: Any) -> Iterator[Check]:
        ids = deck.atoms.numbers - 1
        claims = {int(i): deck.claims(i) for i in np.unique(ids)}
        built = len(claims) == len(self.sites) and all(len(own) == 1 for own in claims.values())
        reason = f"{len(self.sites)} are wanted, and the materials built on each id are {claims}"
        yield self._holds(CATEGORIES, built, reason[:300], "software usage")
        cell = np.diag(self.cell_a)
        reference = crystal([1] * len(self.sites), cell, np.array(self.sites) @ cell)
        kinds = 0 * ids, 0 * reference.numbers
        found = list(matches(deck.atoms, reference, Tolerance(0.02), kinds=kinds))
        reason = f"the cell is {deck.atoms.cell.lengths().tolist()} Å, and wanted {self.cell_a}"
        yield self._holds("cell and sites", found, reason)
        if built and found:
            moments = np.array([deck.moment_bohr(claims[i][0]) for i in ids])
            trials = ([*self._under(deck, match, moments)] for match in found)
            yield from max(trials, key=lambda checks: sum(own.passed for own in checks))

    def _under(self, deck: Any, match: Match, moments: np.ndarray) -> Iterator[Check]:
        wanted = np.array(self.moments_bohr)[match.sites]
        apart = len(set(zip(match.sites, deck.atoms.numbers, strict=True))) == len(self.sites)
        right = apart and np.allclose(moments, wanted, rtol=self.precision, atol=0)
        reason = f"got {moments.round(3).tolist()!r:.120} μB, and wanted {wanted.tolist()!r:.120}"
        yield self._holds("spin moments", right, reason)

        sites, places = np.array(self.sites), deck.atoms.get_scaled_positions(wrap=False)
        own = [*self.bonds, *((j, i, -x, -y, -z, value) for i, j, x, y, z, value in self.bonds)]
        expected = {
            (atom, j, x, y, z): value
            for i, j, x, y, z, value in own
            for atom in np.flatnonzero(match.sites == i)
        }
        i, j = deck.cell.bonds[:, :2].T
        vectors = (places[j] + deck.cell.bonds[:, 2:] - places[i]) @ match.basis
        cells = np.rint(vectors + sites[match.sites[i]] - sites[match.sites[j]])
        keys = [tuple(row) for row in np.column_stack([i, match.sites[j], cells]).tolist()]
        given = {key: t for key, t in zip(keys, deck.exchange_j(), strict=True) if t.any()}
        listed = len(set(keys)) == len(keys) and set(given) == set(expected)
        reason = f"{len(keys)} are listed, and {len(expected)} wanted: each bond from both ends"
        yield self._holds("interactions", listed, reason)
        if listed:
            values = np.array([expected[key] for key in given])
            ratios = np.array(list(given.values())) / values[:, None, None]
            worst = abs(ratios - np.eye(3)).max(axis=(1, 2)).argmax()
            near = abs(ratios[worst] - np.eye(3)).max() <= self.precision
            reason = (
                f"got {ratios[worst, 0, 0] * values[worst]:.5g}, and wanted {values[worst]:.5g}"
            )
            yield self._holds("exchange in joules", near, reason)
