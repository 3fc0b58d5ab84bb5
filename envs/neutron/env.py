"""An episode of design: submit a design, read its grade, and try again until one passes."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from probegym.envs.core import Env, Instance, Status, Timestep
from probegym.kernels.batching import select
from probegym.oracle.neutron.ladder import Grade, Problem, Truth, failures, grade, grading_key
from probegym.oracle.verdict import Verdict, check
from probegym.physics.errors import InputError
from probegym.physics.neutron.family import Family


class Submission(eqx.Module):
    """A design, in the order of the family's knobs; or with `stop`, the end of the episode.

    `simulations` is how many the agent says that it ran for itself since its last step.
    """

    design: Any
    stop: Any = False
    simulations: Any = 0.0


class Feedback(eqx.Module):
    """What an agent sees. Before its first step, `design` is the baseline and `grade` all zeros.

    `relative_error` is measured/target − 1. `repeat_of` is the earlier step with the same design,
    counted from 1, or else 0.
    """

    problem: Problem
    steps: Int[Array, ""]
    design: Float[Array, " knob"]
    grade: Grade
    relative_error: Float[Array, " observable"]
    repeat_of: Int[Array, ""]


class Best(eqx.Module):
    """The best design so far, as a place in the unit cube of the knobs' bounds."""

    place: Float[Array, " knob"]


class State(eqx.Module):
    truth: Truth
    feedback: Feedback
    history: Float[Array, "step knob"]
    best: Grade
    best_design: Float[Array, " knob"]
    simulations: Float[Array, ""]
    finished: Bool[Array, ""]


class NeutronEnv(Env):
    """A step's reward is its own grade, as in NeutronGym. The episode's score is 1 for a pass, or
    in the open-ended family its best brilliance transfer."""

    family: Family = eqx.field(static=True)
    tolerances: np.ndarray
    ladder: np.ndarray
    regrade: np.ndarray | None

    def reset(self, instance: Instance, key: Array) -> tuple[State, Feedback]:
        truth: Truth = jax.tree.map(jnp.asarray, instance.truth)
        problem, zero, none = truth.problem, jnp.int32(0), jnp.zeros_like(truth.problem.targets)
        blank = Grade(zero, zero, none, jnp.float32(0))
        feedback = Feedback(problem, zero, problem.baseline, blank, none, zero)
        history = jnp.full((self.longest, len(problem.baseline)), jnp.nan, jnp.float32)
        counters = jnp.float32(0), jnp.bool_(False)
        return State(truth, feedback, history, blank, problem.baseline, *counters), feedback

    def checked_action(self, action: Any) -> Submission:
        action = action if isinstance(action, Submission) else Submission(action)
        design = jnp.asarray(action.design, jnp.float32)
        if design.shape != (len(self.family.knobs),):
            raise InputError(
                f"A design has one value for each of {', '.join(self.family.knobs)}; got the shape "
                f"{design.shape}."
            )
        return Submission(design, jnp.bool_(action.stop), jnp.float32(action.simulations))

    def step(self, state: State, action: Any) -> tuple[State, Timestep]:
        action, before = self.checked_action(action), state.feedback
        design, live = action.design, ~state.finished & ~action.stop
        key = grading_key(state.truth.seed)
        graded = grade(self.family, before.problem, design, key, self.tolerances, live)
        same = (state.history == design[None]).all(1)
        feedback = Feedback(
            before.problem,
            before.steps + 1,
            jnp.nan_to_num(design),
            graded,
            jnp.where(graded.level >= 2, graded.measured / before.problem.targets - 1, 0),
            jnp.where(same.any(), same.argmax() + 1, 0).astype(jnp.int32),
        )
        best = select(
            graded.merit > state.best.merit, (graded, design), (state.best, state.best_design)
        )
        history = state.history.at[before.steps].set(design)
        spent = state.simulations + action.simulations
        after = select(live, State(state.truth, feedback, history, *best, spent, live), state)
        passed = after.best.level == 4
        truncated = ~passed & (after.feedback.steps >= self.longest)
        finished = state.finished | action.stop | passed | truncated
        reward = jnp.where(live, jnp.where(self.ladder, graded.reward, graded.level == 4), 0)
        status = jnp.where(live & (graded.failure == 0), Status.INVALID_ACTION.value, 0)
        timestep = Timestep(after.feedback, reward, finished & ~truncated, truncated, status)
        return dataclasses.replace(after, finished=finished), timestep

    def logged(self, observation: Feedback) -> dict[str, Array]:
        return dict(vars(observation.grade))

    def findings(self, state: State) -> Best:
        return Best(self.family.to_unit(state.best_design))

    def score(self, state: State) -> Array:
        best = state.best
        if self.regrade is not None:
            key, problem = grading_key(state.truth.seed, self.regrade), state.truth.problem
            again = grade(self.family, problem, state.best_design, key, self.tolerances)
            best = select(best.level >= 4 - self.family.open_ended, again, best)
        return best.ratio if self.family.open_ended else jnp.float32(best.level == 4)

    def summary(self, state: State) -> dict[str, Array]:
        return {
            "score": self.score(state),
            "steps": state.feedback.steps,
            "level": state.best.level,
            "failure": state.best.failure,
            "ratio": state.best.ratio,
            "reward": state.best.reward,
            "simulations": state.simulations,
            "design": state.best_design,
        }

    def verdict(self, summary: dict[str, Any]) -> Verdict:
        level, score = int(summary["level"]), float(summary["score"])
        climbed = check("level", level, "at_least", 4 - self.family.open_ended)
        reason = failures(self.family)[int(summary["failure"])][1]
        checks = [climbed if climbed.passed else dataclasses.replace(climbed, reason=reason)]
        if self.regrade is not None and not self.family.open_ended:
            checks.append(check("passes with fresh rays", score, "at_least", 1))
        return Verdict(tuple(checks), score)
