"""A small network that proposes the next design from the sheet and the last feedback."""

from pathlib import Path
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from probegym.analysts import checkpoints
from probegym.analysts.parameters import network_with, parameters_of, shapes_of
from probegym.benchmarks.agents import Agent
from probegym.benchmarks.neutron.searches import Simulations
from probegym.envs.neutron.env import Feedback, NeutronEnv, Submission
from probegym.physics.errors import InputError
from probegym.physics.neutron.family import Family

FORMAT, FORMAT_VERSION = "probegym/neutron-policy", 1
_HIDDEN = 64


class _Network(nnx.Module):
    def __init__(self, family: Family, rngs: nnx.Rngs) -> None:
        knobs = len(family.knobs)
        inputs = knobs + 4 * len(family.observables) + 2
        self.first = nnx.Linear(inputs, _HIDDEN, rngs=rngs)
        self.second = nnx.Linear(_HIDDEN, _HIDDEN, rngs=rngs)
        self.last = nnx.Linear(_HIDDEN, 2 * knobs, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, features: Array) -> Array:
        return self.last(nnx.silu(self.second(nnx.silu(self.first(features)))))


def new_weights(family: Family, seed: int = 0) -> Any:
    return parameters_of(_Network(family, nnx.Rngs(seed)))


def proposal(family: Family, weights: Any, seen: Feedback) -> tuple[Array, Array]:
    """The mean and the logarithm of the spread of the next design, in the unit cube.

    The context is left out: the held-out one lies beyond the training range, and a policy that
    steers by its errors does not need it.
    """
    place, problem, measured = family.to_unit(seen.design), seen.problem, seen.grade.level >= 2
    wanted = jnp.log(problem.baseline_values / problem.targets + 1e-3)
    misses = jnp.where(measured, jnp.log(seen.relative_error + 1.001), wanted)
    tolerances = np.array([o.tolerance or 0.05 for o in family.observables], np.float32)
    errors = [jnp.tanh(misses / (width * tolerances)) for width in (2, 6, 20)]
    flags = jnp.stack([seen.steps == 0, (seen.steps > 0) & (seen.grade.level < 3)])
    features = jnp.concatenate(
        [2 * place - 1, jnp.tanh(wanted), *errors, flags.astype(place.dtype)]
    )
    move, spread = network_with(weights, _Network, family)(features).reshape(2, -1)
    return place + 0.3 * move, -2.5 + 1.5 * jnp.tanh(spread + 0.3)


class Proposer(eqx.Module):
    """It submits the mean of its proposal."""

    family: Family = eqx.field(static=True)
    weights: Any
    simulations: np.ndarray

    def __call__(
        self, memory: Any, seen: Feedback, findings: Any, key: Array
    ) -> tuple[Any, Submission]:
        place = proposal(self.family, self.weights, seen)[0]
        return memory, Submission(self.family.from_unit(place), seen.steps >= self.simulations)


def from_folder(env: NeutronEnv, folder: Path, simulations: Simulations = 10) -> Agent:
    """What `neutron train` wrote."""
    like, task = shapes_of(_Network, env.family), f"neutron/{env.family.name}"
    weights = checkpoints.trained_weights(folder, {FORMAT: FORMAT_VERSION}, like, task)
    return Agent(Proposer(env.family, weights, np.array(simulations, np.int32)))


def shipped(env: NeutronEnv, reward: str, simulations: Simulations = 10) -> Agent:
    folder = checkpoints.shipped("benchmarks.neutron", f"{env.family.name}-{reward}")
    if not folder.is_dir():
        raise InputError(
            f"No such policy ships for {env.family.name}. Make one with `neutron train`."
        )
    return from_folder(env, folder, simulations)
