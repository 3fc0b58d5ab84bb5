"""Small noisy images and spectra of adatoms on a flat terrace, as pure functions for batches."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probegym.kernels.numerics import Number
from probegym.kernels.stm import junction as junctions
from probegym.kernels.stm import scanning, surface_state
from probegym.kernels.stm.junction import Junction
from probegym.kernels.stm.surface import Surface, Terrain
from probegym.kernels.stm.surface_state import Band
from probegym.kernels.stm.tip import Tip
from probegym.physics.seeds import fold
from probegym.physics.stm.channels import SLOPE_NOISE, Z_NOISE_NM
from probegym.physics.stm.scenario import MATERIALS

PIXELS, SIZE_NM, LINE_S = 32, 9.6, 0.5
BIASES_V = np.linspace(-0.6, 0.6, 32, dtype="f4")
_AXIS = (np.arange(PIXELS, dtype="f4") + 0.5 - PIXELS / 2) * (SIZE_NM / PIXELS)
PLACES_NM = np.stack(np.meshgrid(_AXIS, -_AXIS), -1).reshape(-1, 2)
IMAGE_S = 2 * PIXELS * LINE_S
_FERMI_SHARE = 0.375
"""The band's share of the current at a small bias."""


class Look(NamedTuple):
    """Z in nm, with row 0 at the top, and dI/dV at `BIASES_V` beside its mean."""

    forward: Float[Array, "row column"]
    backward: Float[Array, "row column"]
    spectrum: Float[Array, " bias"]


def flat_terrace(lattice_angle: Number = 0.0) -> Terrain:
    """Of Cu(111)."""
    own = MATERIALS["Cu(111)"]
    edges, level = jnp.array([-1e6, 1e6]), 1.0
    flat = edges, 0.0, jnp.zeros((0, 3)), own.step_nm, level, jnp.zeros(2)
    return Terrain(*flat, own.lattice_nm, lattice_angle, own.corrugation_nm)


def image(
    terrain: Terrain,
    atoms: Float[Array, "atom 4"],
    tip: Tip,
    key: Array,
    line_s: Number = LINE_S,
    band: Band | None = None,
    noise_nm: Number = Z_NOISE_NM,
) -> tuple[Array, Array]:
    """Forward and backward Z about the origin, at a small bias. `atoms` are rows of bumps.

    Each atom scatters alone. A restless tip's length jumps between rows, for this image only.
    """
    points = jnp.asarray(PLACES_NM)
    junction, surface = Junction(tip), Surface(terrain, atoms)
    under = points[None] + tip.apexes[:, None, :2]
    squares = sum((under[None, ..., i] - atoms[:, i, None, None]) ** 2 for i in (0, 1))
    waves = surface_state.at_atom(band or Band(), jnp.zeros(()), jnp.sqrt(squares + 1e-6))
    sums = _FERMI_SHARE * jnp.sum(waves * (atoms[:, 2] != 0)[:, None, None], 0)
    sought = scanning.sought(surface, junction, points, 0.0, jnp.stack([sums, sums], 1))[0]
    rows = sought.reshape(PIXELS, PIXELS)
    lines = jnp.concatenate([rows, rows[:, ::-1]], 1)
    z = scanning.follow(lines, line_s / PIXELS, scanning.Loop(), junction.kappa)
    when, size = jax.random.uniform(fold(key, "jumps"), (2, PIXELS), jnp.float32)
    jumps = jnp.sign(size - 0.5) * (0.02 + 0.26 * jnp.abs(size - 0.5))
    z += jnp.cumsum(jnp.where(when < 2 * line_s * tip.change_rate, jumps, 0))[:, None]
    noise = noise_nm * jax.random.normal(fold(key, "z"), (2, PIXELS, PIXELS), jnp.float32)
    return z[:, :PIXELS] + noise[0] * (1 + 30 * tip.change_rate), z[:, : PIXELS - 1 : -1] + noise[1]


def spectrum(tip: Tip, band: Band, key: Array, noise: Number = SLOPE_NOISE) -> Array:
    """On the bare terrace, at a gap of 0.35 nm."""

    def slope(bias_v: Array) -> Array:
        def clean(energy_ev: Array) -> Array:
            return surface_state.density(band, energy_ev)

        return junctions.tunnel(Junction(tip), clean, bias_v, 0.35, 24)[1]

    slopes = jax.vmap(slope)(jnp.asarray(BIASES_V))
    slopes += noise * slopes.max() * jax.random.normal(key, slopes.shape, jnp.float32)
    return jnp.asarray(slopes / slopes.mean())


def look(terrain: Terrain, atoms: Array, tip: Tip, key: Array) -> Look:
    return Look(*image(terrain, atoms, tip, key), spectrum(tip, Band(), fold(key, "spectrum")))
