"""The dose-efficiency curve and its area, DEC-AUC."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

CHECKPOINTS = 50
THRESHOLD = 0.8


class Curve(eqx.Module):
    """Score against the share of the dose budget spent, at 50 even checkpoints from 0 to 1.

    It is 0 before the first score, linear between scores, and level after the last. `doses` and
    `scores` are the last two points, with dose −1 for none.
    """

    values: Float[Array, " 50"]
    doses: Float[Array, "2"]
    scores: Float[Array, "2"]

    @classmethod
    def empty(cls) -> Self:
        zeros = jnp.zeros(2, jnp.float32)
        return cls(jnp.zeros(CHECKPOINTS, jnp.float32), zeros - 1, zeros)

    def scored(self, dose: Float[Array, ""], score: Float[Array, ""]) -> "Curve":
        """With one more score; a second one at the same dose replaces the first."""
        earlier = jnp.where(dose > self.doses[1], 1, 0)
        last_dose, last_score = self.doses[earlier], self.scores[earlier]
        checkpoints = jnp.arange(CHECKPOINTS, dtype=self.values.dtype) / (CHECKPOINTS - 1)
        share = (checkpoints - last_dose) / jnp.maximum(dose - last_dose, 1e-9)
        between = jnp.where(last_dose < 0, 0, last_score + share * (score - last_score))
        values = jnp.where(checkpoints >= dose - 1e-6, score, between)
        return Curve(
            jnp.where(checkpoints > last_dose, values, self.values),
            jnp.stack([last_dose, dose]),
            jnp.stack([last_score, score]),
        )


def area(values: Float[Array, "... 50"]) -> Float[Array, "..."]:
    """DEC-AUC of a curve's values, by the trapezoid rule."""
    return jnp.trapezoid(values, dx=1 / (CHECKPOINTS - 1), axis=-1)


def metrics(values: Float[Array, " 50"]) -> dict[str, Array]:
    """DEC-AUC and STEMGym's five alternatives to it, all from the checkpoints.

    `time_to_threshold` is the share of the budget at which the score first reaches 0.8, or 1.
    """
    doses = jnp.linspace(0, 1, CHECKPOINTS, dtype=values.dtype)
    reached = values >= THRESHOLD
    first = reached.argmax()
    before = jnp.maximum(first - 1, 0)
    share = (THRESHOLD - values[before]) / jnp.maximum(values[first] - values[before], 1e-9)
    crossing = jnp.where(first > 0, doses[before] + share / (CHECKPOINTS - 1), 0)
    halves = jnp.append(doses[: CHECKPOINTS // 2], 0.5)
    return {
        "dec_auc": area(values),
        "final_score": values[-1],
        "time_to_threshold": jnp.where(reached.any(), crossing, 1),
        "early_auc": area(values * 2 * (1 - doses)),
        "late_auc": area(values * 2 * doses),
        "half_budget_auc": 2 * jnp.trapezoid(jnp.interp(halves, doses, values), halves),
    }
