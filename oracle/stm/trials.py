"""What passes `stm/atom_manipulation`."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

BUDGET_S = 600.0
_STAYED_NM = 0.1


def placed(truth: Any, places_nm: Float[Array, "atom 2"]) -> Bool[Array, ""]:
    """Whether the first atom is on its goal."""
    return (jnp.abs(places_nm[0] - truth["goal_nm"]) < _STAYED_NM).all()


def moved_alone(truth: Any, places_nm: Array, present: Array, seconds: Array) -> Bool[Array, ""]:
    """Whether it got there in time, with no other atom moved and none picked up."""
    stayed = (jnp.abs(places_nm - truth["atoms_nm"])[1:] < _STAYED_NM).all()
    return jnp.asarray(placed(truth, places_nm) & stayed & present.all() & (seconds <= BUDGET_S))
