"""Harmonic transport through a junction between two periodic leads, by Green's functions.

G = [ω² − D − Σ_L − Σ_R]⁻¹, Γ = i(Σ − Σ†) and Ξ = Tr(Γ_L G Γ_R G†), after Caroli et al. (1971).
D is mass-weighted, in the square of any unit of frequency. Each lead's Σ comes from the decimation
of López Sancho et al. (1985). Frequencies are the last axis of all the work; see `lanes`.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact, Int

from probegym.kernels.batching import any_member, settled
from probegym.kernels.compmat import lanes
from probegym.kernels.compmat.lanes import Stack, adjoint, inverse, product, repeated
from probegym.kernels.numerics import matmul

KELVIN_PER_THZ = 47.99243073
"""h/k_B."""
_BOLTZMANN_J_K = 1.380649e-23


class Lead(NamedTuple):
    """D within a layer, and from a layer (rows) to the next on its right (columns).

    A real scalar `coupling` stands for that multiple of the identity. If both leads are given so,
    they separate into chains whose Σ has a closed form, which is exact and far quicker.
    """

    onsite: Inexact[Array, "n n"]
    coupling: Inexact[Array, "*n"]


class Junction(NamedTuple):
    """Layers from left to right. Each lead continues from an end layer, by its own `coupling`."""

    left: Lead
    onsite: Inexact[Array, "layer n n"]
    coupling: Inexact[Array, "layer-1 n n"]
    right: Lead


class Transmission(NamedTuple):
    """At each frequency: Ξ, and the number of propagating channels M in each lead."""

    coherent: Float[Array, " frequency"]
    left_channels: Float[Array, " frequency"]
    right_channels: Float[Array, " frequency"]

    @property
    def diffuse(self) -> Float[Array, " frequency"]:
        """The diffuse mismatch model: M_L M_R/(M_L + M_R), or 0 where there are no channels."""
        total = self.left_channels + self.right_channels
        return self.left_channels * self.right_channels / (total + (total == 0))


def transmission(junction: Junction, frequencies: Float[Array, " frequency"]) -> Transmission:
    """For positive frequencies and stable leads. A CPU is fastest with `lane_count` at a time.

    The leads absorb a little: ω² has the imaginary part η ω ω_max, with η = 1e-6 in float64 and
    1e-3 in float32. The error in Ξ is about η ω_max over the distance to the nearest band edge.
    M is the transmission of the lead alone, rounded.
    """
    count, (layers, size, _) = len(frequencies), junction.onsite.shape
    leads = jax.tree.map(lambda *both: jnp.stack(both), junction.left, junction.right)
    surfaces = _decimated if leads.coupling.ndim > 1 else _separable
    from_left, from_right, channels = jax.lax.map(lambda own: surfaces(own, frequencies), leads)
    left, right, squares = from_left[0], from_right[1], frequencies**2
    # So that no pivot is zero at the frequency of a bound state.
    loss = 1e-9 if squares.dtype == jnp.float64 else 1e-6
    z = lanes.diagonal(jnp.stack([squares, loss * squares]), size)

    def cross(behind: tuple[Stack, Stack], layer: Any) -> tuple[tuple[Stack, Stack], None]:
        """From Σ_L and the Γ_L that reaches a layer, to those of the next."""
        (energy, width), (onsite, coupling, last) = behind, layer
        green = inverse(settled(z - repeated(onsite, count) - energy - jnp.where(last, right, 0)))
        onward = product(repeated(coupling.conj().T, count), green)
        return (product(onward, repeated(coupling, count)), _sandwich(onward, width)), None

    couplings = jnp.concatenate([junction.coupling, jnp.eye(size, dtype=squares.dtype)[None]])
    each = junction.onsite, couplings, jnp.arange(layers) == layers - 1
    _, width = jax.lax.scan(jax.checkpoint(cross), (left, _width(left)), each)[0]
    return Transmission(_trace(width, _width(right)), *channels)


def layered(matrix: Inexact[Array, "row row"], members: Int[Array, "layer n"]) -> Junction:
    """The junction within a matrix, whose first two and last two layers are of the leads.

    `members` gives each layer's rows. A −1 pads it with a site that nothing couples to.
    """
    padded = jnp.pad(matrix, (0, 1))
    spare = jnp.eye(members.shape[1], dtype=matrix.dtype)[None] * (members < 0)[:, None]
    onsite = padded[members[:, :, None], members[:, None]] + 2 * abs(matrix).max() * spare
    coupling = padded[members[:-1, :, None], members[1:, None]]
    left, right = Lead(onsite[1], coupling[0]), Lead(onsite[-2], coupling[-1])
    return Junction(left, onsite[1:-1], coupling[1:-1], right)


def lane_count(size: int) -> int:
    """How many frequencies keep the work on layers of this size in a core's cache."""
    return 1024 if size == 1 else 256 if size == 2 else 64 if size <= 4 else 32 if size <= 8 else 16


def conductance(
    frequencies_thz: Float[Array, " node"],
    weights_thz: Float[Array, " node"],
    transmissions: Float[Array, " node"],
    temperature_k: Float[Array, "*t"],
) -> Float[Array, "*t"]:
    """G = ∫ hν (∂n/∂T) Ξ dν in W/K, by the given quadrature; n is the Bose function."""
    x = KELVIN_PER_THZ * jnp.tensordot(1 / temperature_k, frequencies_thz, 0)
    capacity = jnp.exp(-x) * (x / jnp.expm1(-x)) ** 2
    return _BOLTZMANN_J_K * 1e12 * matmul(capacity, weights_thz * transmissions)


def _separable(lead: Lead, frequencies: Array) -> tuple[Stack, Stack, Array]:
    levels, shapes = jnp.linalg.eigh(lead.onsite)
    half = (frequencies[None] ** 2 - levels[:, None]) / 2
    excess = half**2 - lead.coupling**2
    root, inside = jnp.sqrt(jnp.maximum(abs(excess), np.finfo(half.dtype).tiny)), excess < 0
    own = jnp.stack([half - jnp.where(inside, 0, jnp.sign(half) * root), -root * inside])
    energy = jnp.einsum("im,jm,pmf->pijf", shapes, shapes, own, precision="highest")
    return energy, energy, inside.sum(0).astype(half.dtype)


def _decimated(lead: Lead, frequencies: Array) -> tuple[Stack, Stack, Array]:
    """The Σ that a layer gets from all those on its left, and on its right; and M."""
    eta = 1e-6 if frequencies.dtype == jnp.float64 else 1e-3
    spread = abs(lead.onsite).sum(1) + abs(lead.coupling).sum(0) + abs(lead.coupling).sum(1)
    top = jnp.sqrt(jax.lax.stop_gradient(spread.max()))
    z = jnp.stack([frequencies**2, eta * top * frequencies])
    bare = lanes.diagonal(z, len(lead.onsite)) - repeated(lead.onsite, len(frequencies))
    forward = repeated(lead.coupling, len(frequencies))
    # A real D is symmetric, and then the coupling back is the transpose of that forward.
    real = not any(jnp.iscomplexobj(own) for own in lead)
    State = tuple[Stack, Stack, tuple[Stack, ...]]

    def double(state: State) -> State:
        left, right, hops = state
        ahead, back = (hops[0], lanes.transposed(hops[0])) if real else hops
        green = inverse(settled(bare - left - right))
        # Rounding breaks the symmetry that `back` relies on, and each doubling would amplify that.
        green = settled((green + lanes.transposed(green)) / 2) if real else green
        there, here = product(ahead, green), product(back, green)
        longer = (product(there, ahead),) + (() if real else (product(here, back),))
        return left + product(here, ahead), right + product(there, back), longer

    def step(state: State, _: None) -> tuple[State, None]:
        coupled = jnp.any(sum(abs(own) for own in state[2]) > eta * top**2)
        return jax.lax.cond(any_member(coupled), double, lambda same: same, state), None

    # No wave is faster than ω_max/2 layers in unit time, so each decays by η a layer or more.
    # Derivatives converge later than values, by a factor of the distance reached.
    doublings = math.ceil(math.log2(16 / eta))
    start = 0 * bare, 0 * bare, (forward,) if real else (forward, adjoint(forward))
    left, right, _ = jax.lax.scan(jax.checkpoint(step), start, length=doublings)[0]
    alone = _trace(_sandwich(inverse(bare - left - right), _width(left)), _width(right))
    return left, right, jnp.round(jax.lax.stop_gradient(alone))


def _width(energy: Stack) -> Stack:
    """Γ = i(Σ − Σ†)."""
    difference = energy - adjoint(energy)
    return jnp.stack([-difference[1], difference[0]])


def _sandwich(outer: Stack, inner: Stack) -> Stack:
    return product(product(outer, inner), adjoint(outer))


def _trace(a: Stack, b: Stack) -> Array:
    """Tr(AB) for Hermitian A and B."""
    terms = (a * b).reshape(-1, a.shape[-1])
    return matmul(jnp.ones(len(terms), a.dtype), terms)
