"""Forces on a qPlus sensor, the frequency shift that they cause, and its inversion.

Lengths are in nm and forces in pN. z is the closest approach, and attraction is negative.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probegym.kernels.numerics import Number, safe_sqrt

PN_NM_PER_MEV = 0.1602176634
CONTACT_NM, ATOM_WIDTH_NM = 0.02, 0.15


class Sensor(NamedTuple):
    frequency_hz: Number = 30e3
    stiffness_n_per_m: Number = 1800.0
    amplitude_nm: Number = 0.05


class Morse(NamedTuple):
    """A bond of this depth, decay rate in 1/nm, and length."""

    depth_mev: Number = 200.0
    rate: Number = 12.0
    length_nm: Number = 0.3

    def __call__(self, z_nm: Array) -> Array:
        """−2aD u(1 − u), with u = exp(−a(z − zₑ))."""
        u = jnp.exp(-self.rate * (z_nm - self.length_nm))
        return jnp.asarray(-2 * self.rate * self.depth_mev * PN_NM_PER_MEV * u * (1 - u))

    @property
    def least_pn(self) -> Number:
        return -self.rate * self.depth_mev * PN_NM_PER_MEV / 2


class Forces(NamedTuple):
    """The bond to an atom of `atom_nm`, of which the bare surface has the share `background`; and
    van der Waals's force on a sphere."""

    bond: Morse = Morse()
    background: Number = 0.1
    atom_nm: Number = 0.11
    hamaker_zj: Number = 250.0
    offset_nm: Number = 0.3

    def total(self, height_nm: Array, share: Number, radius_nm: Number) -> Array:
        """At a height above the terrace. `share` is W = exp(−r²/2w²) at r from an atom."""
        over_atom = share * self.bond(height_nm - share * self.atom_nm)
        bare = (1 - share) * self.background * self.bond(height_nm)
        sphere = self.hamaker_zj * radius_nm / (6 * (height_nm + self.offset_nm) ** 2)
        return jnp.asarray(over_atom + bare - sphere)

    def short_range(self) -> Morse:
        """The force over an atom less that beside it, M(z) − b M(z + B). It is Morse's too."""
        rate, drop = self.bond.rate, math.e ** (-self.bond.rate * self.atom_nm)
        pull, push = 1 - self.background * drop, 1 - self.background * drop**2
        length = self.bond.length_nm + jnp.log(push / pull) / rate
        return Morse(self.bond.depth_mev * pull**2 / push, rate, length)


def frequency_shift(
    force: Callable[[Array], Array], z_nm: Array, sensor: Sensor, nodes: int = 64
) -> Array:
    """Δf = −f₀/(kAN) Σ F(z + A(1 + uᵢ)) uᵢ on Chebyshev's nodes, in Hz.

    Giessibl, Appl. Phys. Lett. 78, 123 (2001). The nodes are a last axis to `force`.
    """
    u = np.cos(np.pi * (np.arange(nodes) + 0.5) / nodes).reshape([1] * jnp.ndim(z_nm) + [-1])
    forces = force(z_nm[..., None] + sensor.amplitude_nm * (1 + u))
    scale = sensor.frequency_hz / (1e3 * sensor.stiffness_n_per_m * sensor.amplitude_nm)
    return jnp.asarray(-scale * jnp.mean(forces * u, -1))


def constant_shift_height(
    force: Callable[[Array], Array], shift_hz: Number, sensor: Sensor, lowest_nm: Number
) -> Array:
    """The height at which an approaching sensor first shifts by so much, or NaN if it never does
    between 20 nm above `lowest_nm` and there."""

    def miss(z_nm: Array) -> Array:
        return jnp.asarray(frequency_shift(force, z_nm, sensor) - shift_hz)

    grid = jax.lax.stop_gradient(lowest_nm + 20 * jnp.linspace(1, 0, 512) ** 3)
    misses = miss(grid)
    crossed = misses[1:] * misses[0] <= 0
    far, close = grid[crossed.argmax()], grid[crossed.argmax() + 1]
    for _ in range(4):
        finer = jnp.linspace(far, close, 9)
        index = (miss(finer[1:]) * misses[0] <= 0).at[-1].set(True).argmax()
        far, close = finer[index], finer[index + 1]
    # One step of Newton's gives the root its gradient.
    value, slope = jax.value_and_grad(miss)(far)
    return jnp.where(crossed.any(), far - value / jax.lax.stop_gradient(slope), jnp.nan)


def sader_jarvis(z_nm: Float[Array, " z"], shift_hz: Float[Array, " z"], sensor: Sensor) -> Array:
    """The force from Δf at rising heights, by Sader and Jarvis, Appl. Phys. Lett. 84, 1801 (2004).

    Δf is taken as linear between the points and as zero beyond them, and each interval is
    integrated in closed form. The formula itself is off by up to 5% for an exponential force.
    """
    omega, amplitude = shift_hz / sensor.frequency_hz, sensor.amplitude_nm
    slopes = jnp.diff(omega) / jnp.diff(z_nm)

    def at(z: Array) -> Array:
        s = jnp.where(z_nm > z, z_nm - z, 0)
        root = safe_sqrt(s)
        start = omega[:-1] + slopes * (z - z_nm[:-1])
        plain = start * jnp.diff(s) + slopes * jnp.diff(s**2) / 2
        singular = 2 * start * jnp.diff(root) + 2 / 3 * slopes * jnp.diff(s * root)
        steep = amplitude**1.5 * math.sqrt(2) * slopes * jnp.diff(root)
        return jnp.sum(plain + jnp.sqrt(amplitude / math.pi) / 8 * singular - steep)

    return jnp.asarray(2e3 * sensor.stiffness_n_per_m * jax.lax.map(at, z_nm, batch_size=256))
