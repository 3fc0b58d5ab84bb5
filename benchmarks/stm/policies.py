"""Policies of the batched tasks: a fixed recipe, and a small network."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from probegym.analysts.checkpoints import shipped, trained_weights
from probegym.analysts.parameters import network_with, parameters_of, shapes_of
from probegym.analysts.stm import tip_state
from probegym.benchmarks.agents import Agent
from probegym.envs.stm import manipulation
from probegym.envs.stm.conditioning import ConditioningEnv, Kind, Treatment
from probegym.envs.stm.manipulation import ManipulationEnv, Stroke
from probegym.kernels.stm.tip import PULSE_V
from probegym.physics.errors import InputError
from probegym.physics.stm import closeup

FORMAT, FORMAT_VERSION = "probegym/stm-policy", 1
_FEATURES, _NUMBERS, _HIDDEN = 12, 4, 48


class Choice(NamedTuple):
    """What the network saw and drew: one of three kinds, and four numbers of order one."""

    features: Array
    kind: Array
    numbers: Array


class _Network(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.first = nnx.Linear(_FEATURES, _HIDDEN, rngs=rngs)
        self.second = nnx.Linear(_HIDDEN, _HIDDEN, rngs=rngs)
        zeros = nnx.initializers.zeros
        self.last = nnx.Linear(_HIDDEN, len(Kind) + 2 * _NUMBERS, kernel_init=zeros, rngs=rngs)

    def __call__(self, features: Array) -> tuple[Array, Array, Array]:
        """The kinds' logits, and the numbers' means and logarithms of their spreads."""
        own = self.last(nnx.silu(self.second(nnx.silu(self.first(features)))))
        logits, mean, spread = jnp.split(own, [len(Kind), len(Kind) + _NUMBERS])
        return logits, mean, jnp.tanh(spread) - 1


def new_weights(seed: int = 0) -> Any:
    return parameters_of(_Network(nnx.Rngs(seed)))


def log_likelihood(weights: Any, choice: Choice) -> Array:
    """Up to a constant."""
    logits, mean, spread = network_with(weights, _Network)(choice.features)
    numbers = jnp.sum(((choice.numbers - mean) * jnp.exp(-spread)) ** 2 / 2 + spread)
    return jax.nn.log_softmax(logits)[choice.kind] - numbers


class _Policy(eqx.Module):
    """Its memory is its last `Choice`. It takes the likeliest, unless it `explores`."""

    weights: Any
    explores: bool = eqx.field(static=True)

    def initial(self, key: Array) -> Choice:
        return Choice(
            jnp.zeros(_FEATURES, jnp.float32), jnp.int32(0), jnp.zeros(_NUMBERS, jnp.float32)
        )

    def choose(self, features: Array, key: Array) -> Choice:
        logits, mean, spread = network_with(self.weights, _Network)(features)
        if self.explores:
            one, other = jax.random.split(key)
            logits += jax.random.gumbel(one, logits.shape, jnp.float32)
            mean += jnp.exp(spread) * jax.random.normal(other, mean.shape, jnp.float32)
        return Choice(features, logits.argmax().astype(jnp.int32), mean)


class Conditioner(_Policy):
    """It sees the classifier's verdicts on this look and the last, and what it did between them."""

    classifier: Any

    def __call__(
        self, last: Choice, seen: Any, findings: Any, key: Array
    ) -> tuple[Choice, Treatment]:
        look = closeup.Look(*(seen[name] for name in closeup.Look._fields))
        faults = jnp.tanh(tip_state.logits(self.classifier, tip_state.glimpse(look)) / 4)
        left = jnp.stack([jnp.tanh(seen["steps_left"] / n) for n in (2, 6)]) * 4 - 3
        done = jax.nn.one_hot(last.kind - 1, 2, dtype=jnp.float32)
        choice = self.choose(jnp.concatenate([2 * faults, last.features[:4] / 2, left, done]), key)
        strength = jnp.where(choice.kind == Kind.PULSE.value, 1.6 * PULSE_V, 0.6)
        return choice, Treatment(
            choice.kind, (strength * jnp.exp(choice.numbers[0] / 2)).clip(0, 10)
        )


class Mover(_Policy):
    """It drags from where it finds the atom to near the goal, and chooses resistance and speed."""

    def __call__(self, last: Choice, seen: Any, findings: Any, key: Array) -> tuple[Choice, Stroke]:
        atom, distance, way = _whereabouts(seen)
        begun, before = last.features[0] > 0, last.features[1]
        followed = jnp.where(begun, jnp.tanh(seen["hops"] / 4), 0)
        numbers = [1, distance / 2, jnp.tanh(4 * distance), begun, followed, before - distance / 2]
        numbers += [seen["steps_left"] / 4 - 1, findings.seconds / 300]
        features = jnp.concatenate([jnp.array(numbers, jnp.float32), last.numbers])
        choice = self.choose(features, key)
        resistance, speed, behind, beyond = choice.numbers
        ends = atom - 0.3 * behind * way, seen["goal_nm"] + 0.2 * beyond * way
        stroke = _stroke(*ends, 150 * jnp.exp(resistance / 2), 0.3 * jnp.exp(speed))
        return choice, stroke


def _whereabouts(seen: Any) -> tuple[Array, Array, Array]:
    """The protrusion on the way from the atom's start to its goal; and the distance and direction
    from there to the goal."""
    points, start, goal = closeup.PLACES_NM, seen["atom_nm"], seen["goal_nm"]
    z = seen["forward"] - seen["forward"].mean(1, keepdims=True)
    course = goal - start
    along = jnp.clip(
        jnp.sum((points - start[None]) * course[None], 1) / jnp.sum(course**2), -0.1, 1.2
    )
    near = jnp.sum((points - start[None] - along[:, None] * course[None]) ** 2, 1) < 0.8**2
    z = jnp.where(near, z.ravel(), 0)
    weights = (z - z.max() / 2).clip(0) + 1e-12
    atom = jnp.sum(weights[:, None] * points, 0) / weights.sum()
    distance = jnp.sqrt(jnp.sum((goal - atom) ** 2) + 1e-6)
    return atom, distance, (goal - atom) / distance


def _stroke(start_nm: Array, end_nm: Array, resistance_kohm: Any, speed_nm_s: Any) -> Stroke:
    start, end = (
        own.clip(-manipulation.REACH_NM, manipulation.REACH_NM) for own in (start_nm, end_nm)
    )
    resistance = jnp.clip(resistance_kohm, *manipulation.RESISTANCES_KOHM)
    return Stroke(start, end, resistance, jnp.clip(speed_nm_s, *manipulation.SPEEDS_NM_S))


def _pulses_then_pokes(
    memory: None, seen: Any, findings: Any, key: Array
) -> tuple[None, Treatment]:
    first = findings.seconds == 0
    return memory, Treatment(jnp.where(first, Kind.PULSE, Kind.POKE), jnp.where(first, 4.0, 0.4))


class _Ladder(eqx.Module):
    def initial(self, key: Array) -> Array:
        return jnp.asarray(jnp.float32(math.inf))

    def __call__(self, kohm: Array, seen: Any, findings: Any, key: Array) -> tuple[Array, Stroke]:
        kohm = jnp.minimum(kohm * jnp.where(seen["hops"] > 5, 1, 0.8), 400)
        return kohm, _stroke(_whereabouts(seen)[0], seen["goal_nm"], kohm, 0.25)


def recipe(env: Any) -> Agent:
    """A pulse and then pokes, without looking; or STM-Bench's ladder down from 400 kΩ."""
    return Agent(_pulses_then_pokes if task_of(env) == "tip_conditioning" else _Ladder())


def network(env: Any, weights: Any, explores: bool = False) -> Conditioner | Mover:
    if task_of(env) == "tip_conditioning":
        return Conditioner(weights, explores, tip_state.load_weights())
    return Mover(weights, explores)


def from_folder(env: Any, folder: Path) -> Agent:
    """What `stm train` wrote."""
    like, task = shapes_of(_Network), f"stm/{task_of(env)}"
    return Agent(network(env, trained_weights(folder, {FORMAT: FORMAT_VERSION}, like, task)))


def trained(env: Any) -> Agent:
    return from_folder(env, shipped("benchmarks.stm", task_of(env)))


def task_of(env: Any) -> str:
    if not isinstance(env, ConditioningEnv | ManipulationEnv):
        raise InputError(
            "This agent plays the batched tasks. In a scenario, try blind or reference."
        )
    return "tip_conditioning" if isinstance(env, ConditioningEnv) else "atom_manipulation"
