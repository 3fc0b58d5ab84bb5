"""A smooth stand-in for the `strict` census score, to train by. Nothing is graded with it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from probegym.kernels.neighbours import find_within
from probegym.oracle.stem.strict import DETECTABLE
from probegym.physics.stem.measurement import Field, Findings
from probegym.physics.stem.worlds.world import Marks

SUSPECT = 0.1
"""A finding of less confidence adds almost nothing, so an analyst need not list it."""


def soft_claims(marks: Marks, findings: Findings) -> tuple[Array, Array]:
    """How much each entry counts as a hit, and as a claim.

    An analyst claims above a confidence c of ½; here an entry counts c²/(c² + (1 − c)²).
    """
    c = findings.confidence
    claims = findings.claims * c**2 / (c**2 + (1 - c) ** 2)
    mark = find_within(marks.points, jax.lax.stop_gradient(findings.positions_nm))
    right = (mark >= 0) & (findings.types == marks.types[mark])
    return claims * right * (marks.d_prime[mark] >= DETECTABLE), claims


def marks_per_tile(marks: Marks, field: Field) -> Float[Array, " tile"]:
    """The marks that count, in each tile of the grid."""
    listed = Findings(marks.positions_nm, marks.types, marks.d_prime >= DETECTABLE)
    return listed.per_tile(field).ravel()


def smooth_dec_auc(
    hits: Float[Array, " step"], claims: Array, dose: Array, attainable: Array
) -> Float[Array, ""]:
    """The area under F1, from running totals after each step and the share of the dose spent.

    F1 is 2·hits/(claims + attainable) while recall is below 1. The curve is not sampled at
    checkpoints, so the area is smooth in each dose.
    """
    scores = 2 * hits / (claims + jnp.maximum(attainable, 1))
    return jnp.trapezoid(jnp.append(scores, scores[-1]), jnp.append(dose, 1))
