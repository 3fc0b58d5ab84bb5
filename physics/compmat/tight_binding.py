"""Tight-binding models on any bond list: bands, Berry phase, Chern number, Hall conductivity."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.kernels.compmat import tight_binding as kernel
from probegym.kernels.compmat.bonds import Bonds
from probegym.kernels.compmat.tight_binding import TightBinding
from probegym.physics.checks import whole
from probegym.physics.compiling import chunk_jit, is_traced
from probegym.physics.compmat.bonds import bond_values, wavevectors
from probegym.physics.compmat.precision import array, precise
from probegym.physics.errors import InputError

MAX_ORBITALS, MAX_ELEMENTS = 1024, 2**27
"""The second bounds the matrix elements and bond terms that are held at once."""

_bands = chunk_jit(kernel.bands)
_berry_phase = chunk_jit(kernel.berry_phase, wide=False)
_chern_number = chunk_jit(kernel.chern_number, wide=False)
_hall_conductivity = chunk_jit(kernel.hall_conductivity)


@precise
def tight_binding(bonds: Bonds, hoppings: Any, fractions: Any, onsite: Any = None) -> TightBinding:
    """A model with one orbital a site, in any unit of energy.

    `hoppings` is ⟨i, 0|H|j, R⟩ for each bond, `fractions` the orbitals' positions in cells, and
    `onsite` their energies. Spin is an orbital like any other. Batch models with `jax.vmap`.
    """
    values, places = bond_values("hoppings", hoppings, bonds), array("fractions", fractions)
    levels = array("onsite", np.zeros(bonds.sites) if onsite is None else onsite)
    shape = (bonds.sites, bonds.offset.shape[1])
    if values.ndim != 1 or places.shape != shape or levels.shape != shape[:1]:
        raise InputError(
            f"hoppings must be one list, fractions have the shape {shape} and onsite {shape[:1]}."
        )
    if bonds.sites > MAX_ORBITALS:
        raise InputError(f"A model may have {MAX_ORBITALS} orbitals; got {bonds.sites}.")
    xp: Any = jnp if is_traced((bonds, values, levels)) else np
    own = np.arange(bonds.sites, dtype=np.int32)
    first, second = (xp.concatenate([end, own]) for end in (bonds.first, bonds.second))
    joined = Bonds(first, second, xp.pad(bonds.offset, ((0, bonds.sites), (0, 0))), bonds.sites)
    return TightBinding(joined, xp.concatenate([values, levels]), places)


@precise
def band_energies(model: TightBinding, k: Any) -> Array:
    """[*points, band] in rising order, at k [*points, axis] in reciprocal cells."""
    return _bands(model, wavevectors(k, model.bonds))


@precise
def berry_phase(
    model: TightBinding, filled: int, points: int = 256, axis: int = 0, start: Any = None
) -> Array:
    """φ = −Im ln Π det⟨u_k|u_k+1⟩ of the lowest bands, in (−π, π], along a reciprocal axis.

    The string has so many points from `start`, by default Γ. φ/2π is the sum of the Wannier
    centres in cells, so a chain's electrons give the polarisation −eφ/2π. It is differentiable
    in hoppings and positions, and NaN if the gap closes at one of the points.
    """
    whole("filled", filled, 1, model.bonds.sites)
    whole("axis", axis, 0, model.fractions.shape[1] - 1)
    return _berry_phase(model, int(filled), _start(model, start, points, 1), int(axis), int(points))


@precise
def chern_number(model: TightBinding, filled: int, points: int = 48, start: Any = None) -> Array:
    """∫Ω d²k/2π of the lowest bands over the first two reciprocal axes, through `start`.

    Ω = ∂_1 A_2 − ∂_2 A_1 with A = i⟨u|∇u⟩. It is NaN if the mesh of points² is too coarse for Ω,
    or the gap closes.
    """
    whole("filled", filled, 1, model.bonds.sites)
    whole("points", points, 2, int((MAX_ELEMENTS / (model.bonds.sites * filled)) ** 0.5))
    return _chern_number(model, int(filled), _start(model, start, points, 2), int(points))


@precise
def hall_conductivity(
    model: TightBinding, fermi_energy: Any, kt: Any = 0.0, points: int = 128, start: Any = None
) -> Array:
    """The intrinsic σ_xy in e²/h at each Fermi energy, with j_x = σ_xy E_y: −C in a gap.

    It is that of the plane of the first two reciprocal axes through `start`, which must be
    right-handed. In a metal the mesh of points² must resolve `kt`: at zero it converges slowly.
    """
    fermi, warmth = array("fermi_energy", fermi_energy), array("kt", kt)
    if warmth.ndim or (not is_traced(warmth) and warmth < 0):
        raise InputError("kt must be one energy, zero or more.")
    return _hall_conductivity(model, fermi, warmth, _start(model, start, points, 2), int(points))


def zone_mesh(points: int, axes: int) -> np.ndarray:
    """The Γ-centred mesh of points^axes wavevectors, in reciprocal cells."""
    return np.indices((points,) * axes).reshape(axes, -1).T / points


def _start(model: TightBinding, start: Any, points: int, axes: int) -> Array:
    whole("points", points, 2, MAX_ELEMENTS // (model.bonds.sites**2 + len(model.hoppings)))
    has = model.fractions.shape[1]
    if has < axes:
        raise InputError("This needs a model with at least two periodic axes.")
    found = wavevectors(np.zeros(has) if start is None else start, model.bonds)
    if found.ndim != 1:
        raise InputError("start must be one wavevector. Use jax.vmap for several.")
    return jnp.asarray(found)
