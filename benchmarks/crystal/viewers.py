"""Agents of the crystal tasks: where they look from, and what reads their pictures."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.analysts.crystal import network
from probegym.analysts.crystal.solve import solve
from probegym.benchmarks.agents import Agent
from probegym.benchmarks.rosters import ROSTERS
from probegym.envs.crystal.env import Claim, CrystalEnv, Move, Sight
from probegym.kernels.batching import select, when
from probegym.physics.crystal.cameras import SETS, parallel_pair
from probegym.physics.crystal.views import Views
from probegym.physics.errors import unknown_name


class Tour(eqx.Module):
    """It looks from each of its angles while the budget lasts, and stops with `answer`.

    Where an angle is NaN, it draws a camera uniformly.
    """

    angles_deg: np.ndarray
    answer: np.ndarray

    def __call__(self, memory: Any, seen: Sight, findings: Any, key: Array) -> tuple[Any, Move]:
        u = jax.random.uniform(key, (3,), jnp.float32, -1, 1)
        drawn = (180 * u).at[1].set(jnp.degrees(jnp.arcsin(u[1])))
        angles = jnp.concatenate([self.angles_deg, drawn[None]])[seen.views]
        stop = (seen.views >= len(self.angles_deg)) | (seen.views_left == 0)
        return memory, Move(jnp.where(jnp.isnan(angles), drawn, angles), self.answer, stop)


class Solver(eqx.Module):
    """It keeps the pictures, and at the end has the host `solve` them, without the last polish."""

    env: CrystalEnv

    def initial(self, key: Array) -> tuple[Array, Array]:
        slots, size = max(self.env.budget, 1), self.env.picture.final_size
        return jnp.zeros((slots, size, size, 3), jnp.uint8), jnp.zeros((slots, 3, 3), jnp.float32)

    def __call__(self, memory: tuple[Array, Array], seen: Sight) -> tuple[Any, Claim]:
        slot = jnp.maximum(seen.views - 1, 0)
        memory = memory[0].at[slot].set(seen.image), memory[1].at[slot].set(seen.camera)
        number = jax.ShapeDtypeStruct((), jnp.int32)
        ask = functools.partial(jax.pure_callback, _solved, number, vmap_method="sequential")
        group = when(seen.finished, lambda: ask(*memory, seen.views * seen.finished), jnp.int32(0))
        return memory, Claim(self.env.label(group))


class Classifier(eqx.Module):
    """The network, with the mean of its views' logarithms of chances."""

    parameters: Any
    answers: int = eqx.field(static=True)

    def initial(self, key: Array) -> tuple[Array, Array, Array]:
        return jnp.int32(0), jnp.zeros(7, jnp.float32), jnp.zeros(230, jnp.float32)

    def __call__(self, memory: tuple[Array, Array, Array], seen: Sight) -> tuple[Any, Claim]:
        def added() -> tuple[Array, Array, Array]:
            own = network.log_chances(self.parameters, network.thumbnail(seen.image)[None])
            return seen.views, memory[1] + own[0][0], memory[2] + own[1][0]

        memory = when(seen.views > memory[0], added, memory)
        answer = network.best_answer(memory[1], memory[2], self.answers)
        return memory, Claim(select(seen.views > 0, answer, jnp.int32(0)))


def tour(env: CrystalEnv, cameras: str = "standard") -> Agent:
    """A set of cameras, in its order."""
    if cameras not in SETS:
        raise unknown_name("camera set", cameras, SETS)
    return Agent(Tour(np.array(SETS[cameras], np.float32), np.array(0, np.int32)))


def random(env: CrystalEnv) -> Agent:
    """The whole budget, on uniformly drawn cameras."""
    return Agent(Tour(np.full((env.budget, 3), np.nan, np.float32), np.array(0, np.int32)))


def constant(env: CrystalEnv, answer: int = 1) -> Agent:
    """One answer, without a look."""
    return Agent(Tour(np.empty((0, 3), np.float32), np.array(env.checked(answer).answer)))


def from_folder(env: CrystalEnv, folder: str) -> Agent:
    """The standard views, read by a network that `train_classifier` made."""
    return Agent(_Equipped(tour(env).policy, Classifier(network.load_network(folder), env.answers)))


class _Equipped(eqx.Module):
    """A policy with an analyst of its own, whose answer it gives as it goes."""

    policy: Any
    reader: Classifier

    def initial(self, key: Array) -> Any:
        return self.reader.initial(key)

    def __call__(self, memory: Any, seen: Sight, findings: Any, key: Array) -> tuple[Any, Move]:
        memory, claim = self.reader(memory, seen)
        move = self.policy(None, seen, findings, key)[1]
        return memory, Move(move.angles_deg, claim.answer, move.stop)


def analyst(name: str, env: CrystalEnv) -> Any:
    """Without one, the policy answers for itself."""
    if name not in ("", *ROSTERS["crystal"].analysts):
        raise unknown_name("analyst", name, ROSTERS["crystal"].analysts)
    if name == "cnn":
        return Classifier(network.load_network(), env.answers)
    return Solver(env) if name == "solver" else None


def _solved(images: Any, cameras: Any, views: Any) -> np.int32:
    """0 unless two views cross. One that repeats an earlier direction is left out."""
    images, cameras, kept = np.asarray(images), np.asarray(cameras, float), list[int]()
    for view in range(int(np.asarray(views))):
        kept += [] if parallel_pair(cameras[[*kept, view]]) else [view]
    if len(kept) < 2:
        return np.int32(0)
    return np.int32(solve(Views(list(images[kept]), cameras[kept]), polish=False).space_group)
