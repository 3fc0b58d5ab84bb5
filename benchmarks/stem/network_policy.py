"""A dense network over STEMGym's flat spaces, as reinforcement learning leaves it."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from pydantic import Field as Bounds

from probegym.analysts import checkpoints
from probegym.benchmarks.layers import Layers, forward, new_layers
from probegym.envs.stem import flat
from probegym.envs.stem.actions import Action, ActionType
from probegym.envs.stem.env import StemEnv
from probegym.envs.stem.spaces import from_observation
from probegym.physics.errors import InputError
from probegym.physics.files import PathLike
from probegym.physics.stem.measurement import Field, Findings, Observation

FORMAT, FORMAT_VERSION = "probegym/stem-network-policy", 1

Head = Literal["logits", "values", "place"]
_Sizes = Annotated[list[Annotated[int, Bounds(ge=1, le=8192)]], Bounds(min_length=2, max_length=33)]
_EXPLORATION = 0.05


class NetworkPolicy(eqx.Module):
    """Its outputs are the `logits` or the `values` of the 192 choices, or for a `place` the means
    and log deviations of a Gaussian that tanh maps onto the field.

    Logits follow tanh layers and the others ReLU, as in Stable-Baselines3. Unless `greedy` it draws
    its actions, which for values means a random one in twenty. Its memory is its last choice.
    """

    layers: Layers
    field: Field = eqx.field(static=True)
    head: Head = eqx.field(static=True, default="logits")
    greedy: bool = eqx.field(static=True, default=False)

    @classmethod
    def new(cls, env: StemEnv, key: Array, hidden: tuple[int, ...] = (64, 64)) -> "NetworkPolicy":
        """Logits that favour no choice."""
        return cls(new_layers(key, (flat.FEATURES, *hidden, flat.CHOICES), 0.01), env.field)

    @classmethod
    def load(cls, env: StemEnv, folder: Path, greedy: bool = False) -> "NetworkPolicy":
        record = checkpoints.read_record(folder, {FORMAT: FORMAT_VERSION}, head=Head, sizes=_Sizes)
        like = jax.eval_shape(lambda: new_layers(jax.random.key(0), record["sizes"]))
        return cls(checkpoints.restore(folder, "weights", like), env.field, record["head"], greedy)

    def save(self, folder: PathLike, **notes: Any) -> None:
        """Write a new folder that `--agent` takes. `notes` are plain values kept with it."""
        if Path(folder).exists():
            raise InputError(f"{folder} exists already. Choose a new folder.")
        sizes = [flat.FEATURES, *(len(biases) for _, biases in self.layers)]
        record = {"format": FORMAT, "format_version": FORMAT_VERSION, "head": self.head}
        checkpoints.save(Path(folder), notes | record | {"sizes": sizes}, weights=self.layers)

    def features(self, observation: Observation) -> Array:
        shown = from_observation(dataclasses.replace(observation, findings=None), self.field)[0]
        return jnp.asarray(flat.features(shown, self.field))

    def outputs(self, features: Array) -> Array:
        return forward(self.layers, features, jnp.tanh if self.head == "logits" else jax.nn.relu)

    def initial(self, key: Array) -> Array:
        return jnp.zeros(2, jnp.float32) if self.head == "place" else jnp.zeros((), jnp.int32)

    def __call__(
        self, memory: Array, observation: Observation, findings: Findings, key: Array
    ) -> tuple[Array, Action]:
        choice = self.choose(self.features(observation), key)
        if self.head == "place":
            position_nm = choice * np.float32(self.field.size_nm)
            return choice, Action(ActionType.MOVE_AND_ACQUIRE, position_nm)
        return choice, Action(*flat.decode(choice, self.field))

    def choose(self, features: Array, key: Array) -> Array:
        """An element of the flat action space."""
        outputs = self.outputs(features)
        if self.head == "place":
            noise = jnp.exp(outputs[2:].clip(-20, 2)) * jax.random.normal(key, (2,), jnp.float32)
            return (1 + jnp.tanh(outputs[:2] + (0 if self.greedy else noise))) / 2
        if self.head == "values" and not self.greedy:
            best = jax.nn.one_hot(outputs.argmax(), flat.CHOICES)
            outputs = jnp.log((1 - _EXPLORATION) * best + _EXPLORATION / flat.CHOICES)
        choice = outputs.argmax() if self.greedy else jax.random.categorical(key, outputs)
        return choice.astype(jnp.int32)
