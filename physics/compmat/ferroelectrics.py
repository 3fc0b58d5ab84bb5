"""Landau-Devonshire theory, and the Rice-Mele chain with its polarisation."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.constants import elementary_charge

from probegym.kernels.compmat.landau import Ferroelectric, equilibrium
from probegym.kernels.compmat.tight_binding import TightBinding
from probegym.physics.compiling import chunk_jit, is_traced
from probegym.physics.compmat.bonds import make_bonds
from probegym.physics.compmat.precision import array, precise
from probegym.physics.compmat.tight_binding import berry_phase, tight_binding
from probegym.physics.errors import InputError

Chain = Mapping[str, Any]
"""As staged: `length_a`, `hopping_ev`, `coupling_ev_a`, and the ions' `charges` in e."""

PATH_POINTS = 25
"""Enough to follow one branch of the phase over six straight legs."""

_equilibrium = chunk_jit(equilibrium)


@precise
def landau_devonshire(a0: Any, t0_k: Any, b: Any, c: Any, temperature_k: Any) -> Ferroelectric:
    """T_c, spontaneous polarisation and coercive field of F = aP²/2 + bP⁴/4 + cP⁶/6 − EP.

    a = a0(T − T0), and the units are SI. The arguments broadcast, and all are differentiable.
    """
    given = {"a0": a0, "t0_k": t0_k, "b": b, "c": c, "temperature_k": temperature_k}
    values = [array(name, own) for name, own in given.items()]
    try:
        shape = np.broadcast_shapes(*(own.shape for own in values))
    except ValueError:
        raise InputError(
            "The shapes of a0, t0_k, b, c and temperature_k do not broadcast."
        ) from None
    if not is_traced(values) and (min(np.min(a0), np.min(c)) <= 0 or np.min(temperature_k) < 0):
        raise InputError("a0 and c must be above zero, and temperature_k not below it.")
    return _equilibrium(*(jnp.broadcast_to(own, shape) for own in values))


def rice_mele(chain: Chain, shift_a: Any, stagger_ev: Any) -> TightBinding:
    """A at 0 and B at a/2 + u, on-site ±Δ; hoppings −(t − gu) in the cell, −(t + gu) across."""
    t, delta = chain["hopping_ev"], chain["coupling_ev_a"] * shift_a
    return tight_binding(
        make_bonds([[0, 1, 0], [1, 0, 1]], 2, both_ways=True),
        jnp.array([delta - t, -delta - t] * 2),
        jnp.array([[0.0], [0.5 + shift_a / chain["length_a"]]]),
        jnp.array([stagger_ev, -stagger_ev]),
    )


def polarisation_change(chain: Chain, path: Any, phases: Any = None) -> np.ndarray:
    """P − P(start) in e along rows (u, Δ), between which it must change by less than e/2.

    `phases`, if given, stand for the Berry phases.
    """
    path = np.asarray(path, float)
    phases = np.unwrap(berry_phases(chain, path)) if phases is None else phases
    total = chain["charges"][1] * path[:, 0] / chain["length_a"] - phases / (2 * math.pi)
    return np.asarray(total - total[0])


@precise
def berry_phases(chain: Chain, path: Any) -> np.ndarray:
    """Of the lower band, at each row (u, Δ)."""
    return np.asarray(_phases(_as_arrays(chain), np.asarray(path, float)))


@precise
def born_charge(chain: Chain, shift_a: float, stagger_ev: float) -> float:
    """(a/e) dP/du of site B."""
    slope = _slope(_as_arrays(chain), np.array([shift_a, stagger_ev], float))
    return float(chain["charges"][1] - chain["length_a"] * float(slope) / (2 * math.pi))


def subdivided(corners: Any, count: int) -> np.ndarray:
    """So many points, evenly spaced in index, on the straight lines from corner to corner."""
    corners, places = np.asarray(corners), np.linspace(0, len(corners) - 1, count)
    return np.column_stack([np.interp(places, range(len(own)), own) for own in corners.T])


def polar_fields(state: Ferroelectric) -> dict[str, Any]:
    return {name: getattr(state, name) for name in ("polarisation_c_m2", "coercive_field_v_m")}


@precise
def fitted_well(well: Chain, change: np.ndarray) -> dict[str, Any]:
    """`polar_fields` of the sextic fitted to a staged well's energies, against P − P(0) in e."""
    energies = np.array(well["well"])[:, 1]
    powers = np.array([2, 4, 6])
    design = in_si(well, change)[:, None] ** powers / powers
    a, b, c = np.linalg.lstsq(design, (energies - energies[0]) * joules_m3(well))[0]
    t0 = well["t0_k"]
    return polar_fields(_equilibrium(*map(jnp.asarray, (-a / t0, t0, b, c, well["temperature_k"]))))


def well_path(well: Chain) -> np.ndarray:
    """The rows (u, Δ) of a staged well."""
    return np.array([[shift, well["stagger_ev"]] for shift, _ in well["well"]])


def joules_m3(chain: Chain) -> float:
    """Of one eV in each cell."""
    return float(elementary_charge / (chain["area_a2"] * chain["length_a"] * 1e-30))


def in_si(chain: Chain, change: np.ndarray) -> np.ndarray:
    """C/m² of a crystal with one chain in each `area_a2`."""
    return np.asarray(change * elementary_charge / (chain["area_a2"] * 1e-20))


def _as_arrays(chain: Chain) -> dict[str, np.ndarray]:
    return {key: np.array(chain[key], float) for key in ("length_a", "hopping_ev", "coupling_ev_a")}


def _phase(chain: Chain, point: Array) -> Array:
    return berry_phase(rice_mele(chain, point[0], point[1]), 1)


@jax.jit
def _phases(chain: Chain, path: Any) -> Array:
    return jnp.asarray(jax.lax.map(lambda point: _phase(chain, point), path))


@jax.jit
def _slope(chain: Chain, point: Any) -> Array:
    return jnp.asarray(jax.grad(_phase, 1)(chain, point)[0])
