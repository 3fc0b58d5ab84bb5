"""Rules that turn a task sheet into a design without simulating.

For the matching families they invert the physics. For the maximising ones they copy the limits.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.benchmarks.agents import Agent
from probegym.benchmarks.neutron.searches import CoordinateDescent, Simulations
from probegym.envs.neutron.env import NeutronEnv
from probegym.oracle.neutron.ladder import Problem
from probegym.physics.errors import InputError
from probegym.physics.neutron.families import BENDER_ANGLE_PER_A
from probegym.physics.neutron.family import Family, Named

_DEGREES_PER_A = 0.099
_LAMBDA_V = 3956.0


def _guide_copy(v: Named, targets: Array, w_in: Any) -> Any:
    return w_in, v["det_wh"], jnp.minimum(v["div_max"] / (_DEGREES_PER_A * v["wl"]), 3)


def _sans_copy(v: Named, targets: Array, first: Any, radius: Any) -> Any:
    """One radius is fixed, and the other is the largest that the limits allow."""
    levers = jnp.stack([0.2, v["det_dist"] + 0.1, v["det_dist"] + 0.2]) / v["L_coll"]
    resolved = v["wl"] * v["det_dist"] / (2 * jnp.pi * v["r_sphere"])
    rooms = jnp.stack([v["sample_wh"] / 2, v["stop_r"], resolved])
    own, other = jnp.where(first, levers, 1 + levers), jnp.where(first, 1 + levers, levers)
    largest = jnp.minimum(((rooms - radius * own) / other).min(), 0.02)
    return jnp.where(first, radius, largest), jnp.where(first, largest, radius)


def _guide(v: Named, targets: Array, k: Any, w_in: Any) -> Any:
    spot, divergence = targets[0] / 100, targets[1]
    square = 12 * (spot**2 - (v["d_sample"] * jnp.tan(jnp.radians(divergence))) ** 2)
    coating = divergence / (_DEGREES_PER_A * k * v["wl"])
    return w_in, jnp.sqrt(square.clip(0)).clip(0.01, 0.09), coating.clip(1, 3)


def _sans(v: Named, targets: Array, k: Any) -> Any:
    """Each width is k times the penumbra's radius."""
    near, far = targets / (100 * k)
    both = (far - near) * v["L_coll"] / (v["det_dist"] - 0.1)
    second = near - both * 0.2 / v["L_coll"]
    return both - second, second


def _sans_strong(v: Named, targets: Array) -> Any:
    """The two pinholes' variances add, and so does that of a bin."""
    near, far = 4 * ((targets / 100) ** 2 - np.array([0.001, 0.003], np.float32) ** 2 / 12)
    a, b = 0.19 / v["L_coll"], (v["det_dist"] + 0.1) / v["L_coll"]
    determinant = (a * (1 + b)) ** 2 - (b * (1 + a)) ** 2
    squares = near * (1 + b) ** 2 - far * (1 + a) ** 2, far * a**2 - near * b**2
    return [jnp.sqrt((square / determinant).clip(0)).clip(0.001, 0.02) for square in squares]


def _chopper(v: Named, targets: Array, nu: Any) -> Any:
    phase = 360 * nu * targets[0] * v["L_ch"] / _LAMBDA_V
    return nu, phase, phase * targets[1] / targets[0] - 5


def _chopper_strong(v: Named, targets: Array) -> Any:
    """The variances of both openings, of the beam's width and of a bin add. The highest frequency
    that stays in bounds is taken."""
    nu = np.linspace(60, 20, 161, dtype=np.float32)
    phase, sweep = _chopper(v, targets, nu)[1], 2.545 * v["L_ch"] / (v["L_ch"] + v["L_sample"])
    spread = (targets[1] ** 2 - 0.099**2 / 12) * (phase / targets[0]) ** 2
    opening = jnp.sqrt(12 * (spread - sweep**2) - 25)
    fits = (phase >= 20) & (phase <= 340) & (opening >= 2) & (opening <= 20)
    return [jnp.asarray(values)[fits.argmax()] for values in (nu, phase, opening)]


def _bender(v: Named, targets: Array, by_mean: Any, width: Any, coating: Any) -> Any:
    """As if the band were cut off sharply at the characteristic wavelength."""
    low, high = v["lam0"] - v["dlam"], v["lam0"] + v["dlam"]
    cut = jnp.where(by_mean, 2 * targets[0] - high, high - 12**0.5 * targets[1]).clip(low)
    return 2 * width / (BENDER_ANGLE_PER_A * coating * cut) ** 2, width, coating


class Variants(NamedTuple):
    """A rule, the choices of each of its constants, and the number of the best combination.

    That is the paper's where it names one, and otherwise the best on training instances.
    """

    rule: Callable[..., Any]
    choices: Sequence[Sequence[float]] = ()
    best: int = 0

    @property
    def all(self) -> list[tuple[float, ...]]:
        return list(itertools.product(*self.choices))


def _levels(low: float, high: float, count: int) -> list[float]:
    return list(np.linspace(low, high, count).round(6).tolist())


RULES = {
    "guide_divergence": Variants(_guide_copy, [_levels(0.01, 0.09, 17)], 9),
    "sans_collimation": Variants(_sans_copy, [(0, 1), _levels(0.001, 0.02, 17)], 23),
    "guide_match": Variants(_guide, [(3**-0.5, 0.5, 0.45, 0.4), _levels(0.01, 0.09, 9)], 6),
    "sans_match": Variants(_sans, [(0.45, 0.5, 0.577, 0.6)], 0),
    "tof_chopper": Variants(_chopper, [_levels(20, 60, 9)], 0),
    "bender": Variants(_bender, [(0, 1), _levels(0.02, 0.08, 5), _levels(1.5, 4, 5)], 27),
}
STRONG_RULES = {"sans_match": Variants(_sans_strong), "tof_chopper": Variants(_chopper_strong)}


class Rule(eqx.Module):
    """A design, or NaN where it would lie out of bounds."""

    family: Family = eqx.field(static=True)
    rule: Callable[..., Any] = eqx.field(static=True)
    constants: np.ndarray

    def __call__(self, problem: Problem) -> Array:
        values = self.family.named(problem.context, problem.baseline)
        design = jnp.stack(self.rule(values, problem.targets, *self.constants)).astype(jnp.float32)
        low, high = self.family.bounds
        return jnp.where(((design >= low) & (design <= high)).all(), design, jnp.nan)


def formula(
    env: NeutronEnv, variant: int = -1, strong: bool = False, simulations: Simulations = 1
) -> Agent:
    """The rule's design, then coordinate descent for what is left of `simulations`."""
    known = STRONG_RULES if strong else RULES
    if env.family.name not in known:
        raise InputError(f"That rule is for {', '.join(known)} only.")
    variants = known[env.family.name]
    if not -1 <= variant < len(variants.all):
        raise InputError(f"variant is from 0 to {len(variants.all) - 1}; got {variant}.")
    constants = np.array(variants.all[variants.best if variant < 0 else variant], np.float32)
    rule = Rule(env.family, variants.rule, constants)
    return Agent(CoordinateDescent(env.family, np.array(simulations, np.int32), rule))
