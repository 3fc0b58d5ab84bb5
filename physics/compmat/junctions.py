"""Phonon transmission and thermal conductance of a junction between two leads."""

from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from probegym.kernels.compmat import transmission as kernel
from probegym.kernels.compmat.near_field import unit_nodes
from probegym.kernels.compmat.phonons import ForceConstants
from probegym.kernels.compmat.transmission import Junction, Lead, Transmission
from probegym.physics.checks import numbers
from probegym.physics.compiling import is_traced
from probegym.physics.compmat.bonds import bond_rows
from probegym.physics.compmat.phonons import dynamical_matrix
from probegym.physics.compmat.precision import array, over_frequencies, positive, precise
from probegym.physics.errors import InputError

MAX_WIDTH = 1024
_layered, _conductance = jax.jit(kernel.layered), jax.jit(kernel.conductance)


class Conductance(NamedTuple):
    """In W/K at each temperature: by Green's functions, and by the diffuse mismatch model."""

    coherent_w_k: Any
    diffuse_w_k: Any


@precise
def phonon_junction(
    constants: ForceConstants, masses_amu: ArrayLike, layers: ArrayLike, q: ArrayLike | None = None
) -> Junction:
    """From a sample whose sites are numbered by layer, from 0 on the left.

    Its first two layers must be alike, the second with all the bonds of the bulk, and are repeated
    as the left lead; so too its last two. Bonds may join only adjacent layers, and any between
    the first and the last are dropped. `q` is the wavevector along the interface.
    """
    own, rows = numbers("layers", layers, "iu"), bond_rows(constants.bonds)
    if own.shape != (constants.bonds.sites,) or own.min() or not 2 <= own.max() < len(own):
        raise InputError("Give each site's layer, counted from 0, with at least three layers.")
    sizes = np.bincount(own)
    if not sizes.all() or sizes[0] != sizes[1] or sizes[-2] != sizes[-1]:
        raise InputError(f"No layer may be empty, and each lead's two must be alike; got {sizes}.")
    steps = abs(own[rows[:, 0]] - own[rows[:, 1]])
    if (far := (steps > 1) & (steps < own.max())).any():
        raise InputError(f"The bond {rows[far][0].tolist()} skips a layer. Use thicker layers.")
    matrix = dynamical_matrix(
        constants, masses_amu, np.zeros(rows.shape[1] - 2) if q is None else q
    )
    each = np.repeat(own, len(matrix) // len(own))
    members = np.full((len(sizes), np.bincount(each).max()), -1)
    for layer, row in enumerate(members):
        row[: (each == layer).sum()] = np.flatnonzero(each == layer)
    real = q is None or not (is_traced(q) or np.any(q))
    found: Junction = _layered(matrix.real if real else matrix, members)
    return found


@precise
def phonon_transmission(junction: Junction, frequencies_thz: ArrayLike) -> Transmission:
    """Ξ and both leads' channel counts at each frequency, for a junction in THz²."""
    junction, frequencies = _checked(junction), positive("frequencies_thz", frequencies_thz, (-1,))
    size = junction.onsite.shape[-1]
    line, lines = kernel.lane_count(size), 64 if size <= 4 else 16
    return Transmission(
        *over_frequencies(kernel.transmission, (junction,), frequencies, line=line, lines=lines)
    )


@precise
def phonon_conductance(
    junction: Junction,
    temperature_k: ArrayLike,
    nodes: tuple[np.ndarray, np.ndarray] | None = None,
) -> Conductance:
    """G = ∫ hν (∂n/∂T) Ξ dν, at one temperature or an array of them.

    Under jit, vmap or grad, give `nodes` from `conductance_nodes`. They stay where they are, so
    a gradient leaves out the moving steps of the channel counts.
    """
    temperatures = positive("temperature_k", temperature_k)
    if nodes is None and is_traced((junction, temperatures)):
        raise InputError("Under jit, vmap or grad, pass nodes=conductance_nodes(...).")
    frequencies, weights = nodes or conductance_nodes(junction, float(np.min(temperatures)))
    found = phonon_transmission(junction, frequencies)
    return Conductance(
        *(integrated(frequencies, weights, own, temperatures) for own in (found[0], found.diffuse))
    )


def integrated(frequencies_thz: Any, weights_thz: Any, values: Any, temperature_k: Any) -> Any:
    """The conductance in W/K that any Ξ gives on these nodes."""
    spare = (0, -len(frequencies_thz) % 1024)
    pad = (jax.numpy if is_traced(values) else np).pad
    nodes = np.pad(frequencies_thz, spare, "edge"), np.pad(weights_thz, spare)
    return _conductance(*nodes, pad(values, spare), temperature_k)


def conductance_nodes(
    junction: Junction, temperature_k: float, pieces: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies and weights in THz, split at every band edge, good at this temperature and above.

    The shared band is cut into `pieces` at least: by default 24, or eight for each layer.
    """
    left, right = band_edges(junction.left), band_edges(junction.right)
    top = min(left[-1], right[-1])
    even = np.linspace(0, top, 1 + (pieces or max(24, 8 * len(junction.onsite))))
    thermal = temperature_k / kernel.KELVIN_PER_THZ * np.array([1, 2, 4, 8, 16, 32])
    ends = np.sort(np.concatenate([left, right, even, thermal[thermal < 4 * even[1]]]))
    ends = ends[ends <= top]
    ends = ends[np.diff(ends, prepend=-np.inf) > 1e-6 * top]
    shares, weights = unit_nodes(1, 6)
    lengths = np.diff(ends)[:, None]
    return (ends[:-1, None] + lengths * shares).ravel(), (lengths * weights).ravel()


def band_edges(lead: Lead) -> np.ndarray:
    """The frequencies in THz, ascending, at which the lead's channel count may change."""
    bands = _bands(lead, 128)
    before, after = np.roll(bands, 1, 0) - bands, np.roll(bands, -1, 0) - bands
    turning = before * after >= 0
    before, after, curvature = before[turning], after[turning], (before + after)[turning]
    vertex = bands[turning] - (after - before) ** 2 / (8 * np.where(curvature, curvature, 1))
    return np.sort(np.sqrt(np.maximum(vertex, 0)))


def _bands(lead: Lead, points: int) -> np.ndarray:
    onsite, coupling = (np.asarray(own) for own in lead)
    onward = np.exp(2j * np.pi * np.arange(points) / points)[:, None, None] * coupling
    return np.linalg.eigvalsh(onsite + onward + onward.conj().swapaxes(1, 2))


def _checked(junction: Junction) -> Junction:
    """In one precision, and with leads that separate into chains marked so."""
    left, right = (
        Lead(*(array("A lead's matrices", own, "iufc") for own in lead))
        for lead in (junction.left, junction.right)
    )
    onsite, coupling = (array("A junction's matrices", own, "iufc") for own in junction[1:3])
    block = onsite.shape[-1:] * 2
    shapes = [own.shape for own in (*left, onsite, coupling, *right)]
    layers = onsite.shape[0] if onsite.ndim == 3 and onsite.size else 0
    if shapes != [block, block, (layers, *block), (layers - 1, *block), block, block]:
        raise InputError(
            "A junction needs n×n matrices: two for each lead, one for each layer, and one for "
            f"each pair of adjacent layers; got {shapes}."
        )
    if block[0] > MAX_WIDTH:
        raise InputError(f"A layer may have at most {MAX_WIDTH:,} rows.")
    if not is_traced(onsite):
        _check_hermitian(onsite)
    if not is_traced((left, right)):
        for lead in (left, right):
            _check_hermitian(lead.onsite)
            if (bands := _bands(lead, 4)).min() < -1e-4 * bands.max() or bands.max() <= 0:
                raise InputError("A lead has imaginary frequencies. Check its force constants.")
        if all(_separates(lead) for lead in (left, right)):
            left, right = (Lead(own.onsite, own.coupling[0, 0, ...]) for own in (left, right))
    return Junction(left, onsite, coupling, right)


def _separates(lead: Lead) -> bool:
    excess = lead.coupling - lead.coupling[0, 0] * np.eye(len(lead.onsite))
    return all(map(np.isrealobj, lead)) and bool(
        abs(excess).max() <= 1e-13 * abs(lead.coupling).max()
    )


def _check_hermitian(blocks: Any) -> None:
    if abs(blocks - blocks.conj().swapaxes(-1, -2)).max() > 1e-6 * abs(blocks).max():
        raise InputError("The matrix within each layer must be Hermitian.")
