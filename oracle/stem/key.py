"""The answer key of one episode, and what every scoring rule offers."""

import abc
import math
from typing import Any, ClassVar

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float

from probegym.physics.stem.measurement import MAX_PHASES, Findings
from probegym.physics.stem.realism import Exposures
from probegym.physics.stem.worlds.world import Marks, World


class Key(eqx.Module):
    """`marks`, and what a rule works out from the world beforehand; each rule names its own."""

    marks: Marks
    facts: dict[str, Any]


class Seen(eqx.Module):
    """Where the beam has been."""

    visited: Bool[Array, "row column"]
    exposures: Exposures


class Rule(eqx.Module):
    """How findings are scored against the truth."""

    depends_on_seen: ClassVar[bool] = False
    """Whether a new tile can change the grade of the same findings."""

    def facts(self, world: World, budget: float, acquisitions: int) -> dict[str, Any]:
        """Worked out once an instance, on the host."""
        return {}

    @abc.abstractmethod
    def grade(self, key: Key, findings: Findings, seen: Seen) -> dict[str, Float[Array, ""]]:
        """`score`, and the figures that it is made of."""


def phase_pixels(world: World, stretched: bool = False) -> Float[np.ndarray, "tile phase"]:
    """How many pixels of the true map each tile has of each phase. A world with one phase has none.

    `stretched` spreads the grid over the whole map, with any margin that no tile covers.
    """
    tiles, truth = math.prod(world.field.grid), world.phase_map
    if truth is None:
        return np.zeros((tiles, 0), np.float32)
    if not stretched:
        width, height = np.round(truth.shape[::-1] * world.field.covered_nm / world.field.size_nm)
        truth = truth[: int(height), : int(width)]
    rows, columns = (
        ((np.arange(size) + 0.5) * count / size).astype(int)
        for size, count in zip(truth.shape, world.field.grid, strict=True)
    )
    bins = columns * (MAX_PHASES + 1) + 1
    counts = [
        np.bincount(
            (truth[rows == row] + bins).ravel(), minlength=world.field.grid[1] * (MAX_PHASES + 1)
        )
        for row in range(world.field.grid[0])
    ]
    return np.array(counts, np.float32).reshape(tiles, -1)[:, 1:]
