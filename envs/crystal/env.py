"""An episode: choose views of a hidden crystal under a budget, then name its symmetry."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from probegym.envs.core import Env, Instance, Status, Timestep
from probegym.kernels.batching import in_turn, select, when
from probegym.kernels.crystal.projection import rotation
from probegym.kernels.crystal.scene import Scene
from probegym.oracle.verdict import Verdict, check
from probegym.physics.crystal.render import Picture, photograph
from probegym.physics.crystal.symmetry import GROUP_SYSTEMS
from probegym.physics.errors import InputError
from probegym.physics.seeds import fold


class Move(eqx.Module):
    """Look from a camera, given by its angles about x, y and z; or with `stop`, end the episode.

    An `answer` other than 0 replaces the one before: a system from 1 to 7, or a space group.
    """

    angles_deg: Any = (0.0, 0.0, 0.0)
    answer: Any = 0
    stop: Any = False


class Sight(eqx.Module):
    """The last picture and its camera; white before the first. `views` counts those taken."""

    image: UInt8[Array, "y x 3"]
    camera: Float[Array, "3 3"]
    views: Int[Array, ""]
    views_left: Int[Array, ""]
    finished: Bool[Array, ""]


class Claim(eqx.Module):
    """The answer so far, or 0."""

    answer: Int[Array, ""]


class Truth(eqx.Module):
    scene: Scene
    space_group: Int[Array, ""]


class State(eqx.Module):
    """Once `closed`, not even an analyst can change the answer."""

    truth: Truth
    sight: Sight
    answer: Int[Array, ""]
    key: Array
    closed: Bool[Array, ""]


class CrystalEnv(Env):
    """The score, 1 for the right answer, is paid at the end, so no reward can be used as a hint."""

    answers: int = eqx.field(static=True)
    """7 where a crystal system is asked for, and 230 for a space group."""
    picture: Picture = eqx.field(static=True)

    @property
    def budget(self) -> int:
        return self.longest - 1

    def label(self, space_group: Any) -> Array:
        """The answer that a space group implies."""
        group = jnp.asarray(space_group, jnp.int32)
        return group if self.answers == 230 else jnp.asarray(GROUP_SYSTEMS)[group]

    def reset(self, instance: Instance, key: Array) -> tuple[State, Sight]:
        white = jnp.full((self.picture.final_size,) * 2 + (3,), 255, jnp.uint8)
        zero, no = jnp.int32(0), jnp.bool_(False)
        sight = Sight(white, jnp.eye(3, dtype=jnp.float32), zero, jnp.int32(self.budget), no)
        truth = jax.tree.map(jnp.asarray, instance.truth)
        return State(truth, sight, zero, fold(key, "pictures"), no), sight

    def checked_action(self, action: Any) -> Move:
        if not isinstance(action, Move) or jnp.shape(jnp.asarray(action.angles_deg)) != (3,):
            raise InputError("An action is a Move, whose angles_deg are three numbers.")
        angles = jnp.asarray(action.angles_deg, jnp.float32)
        return Move(angles, jnp.asarray(action.answer, jnp.int32), jnp.asarray(action.stop, bool))

    def step(self, state: State, action: Any) -> tuple[State, Timestep]:
        move, before = self.checked_action(action), state.sight
        live, known = ~before.finished, (move.answer >= 0) & (move.answer <= self.answers)
        wanted, aimed = live & ~move.stop, jnp.isfinite(move.angles_deg).all()
        spends, over = wanted & (before.views_left > 0), wanted & (before.views_left == 0)
        looks, camera = spends & aimed, rotation(jnp.nan_to_num(move.angles_deg))
        shoot = in_turn(lambda scene, own, key: photograph(scene, own, self.picture, key)[..., :3])
        key = fold(state.key, before.views)
        image = when(looks, lambda: shoot(state.truth.scene, camera, key), before.image)
        finished = before.finished | move.stop | over
        sight = Sight(
            image,
            select(looks, camera, before.camera),
            before.views + looks,
            before.views_left - spends,
            finished,
        )
        answer = jnp.where(live & known & (move.answer > 0), move.answer, state.answer)
        after = dataclasses.replace(state, sight=sight, answer=answer, closed=before.finished)
        status = jnp.where((live & ~known) | (wanted & ~aimed), Status.INVALID_ACTION.value, 0)
        status |= jnp.where(over, Status.UNAFFORDABLE.value, 0)
        reward = jnp.where(live & finished, self.score(after), 0)
        return after, Timestep(sight, reward, finished & ~over, over, status)

    def checked(self, findings: Any) -> Claim:
        answer = findings.answer if isinstance(findings, Claim) else findings
        if np.ndim(answer) or answer not in range(self.answers + 1):
            raise InputError(f"An answer is a whole number up to {self.answers}; got {answer!r}.")
        return Claim(jnp.int32(answer))

    def report(self, state: State, findings: Claim) -> tuple[State, Array]:
        """An analyst's answer counts as a move's does: 0 leaves the one before."""
        stands = state.closed | (findings.answer <= 0) | (findings.answer > self.answers)
        answer, ended = jnp.where(stands, state.answer, findings.answer), state.sight.finished
        after = dataclasses.replace(state, answer=answer.astype(jnp.int32), closed=ended)
        return after, jnp.where(ended, self.score(after) - self.score(state), 0)

    def logged(self, observation: Sight) -> dict[str, Array]:
        return {"camera": observation.camera, "views": observation.views}

    def findings(self, state: State) -> Claim:
        return Claim(state.answer)

    def score(self, state: State) -> Array:
        return (state.answer == self.label(state.truth.space_group)).astype(jnp.float32)

    def summary(self, state: State) -> dict[str, Array]:
        return {
            "score": self.score(state),
            "answer": state.answer,
            "truth": self.label(state.truth.space_group),
            "views": state.sight.views,
        }

    def verdict(self, summary: dict[str, Any]) -> Verdict:
        name = "space group" if self.answers == 230 else "crystal system"
        right = check(name, int(summary["answer"]), "absolute", int(summary["truth"]))
        return Verdict((right,), float(summary["score"]))
