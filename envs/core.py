"""The functional environment that every suite implements."""

import abc
from enum import IntFlag
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from probegym.oracle.verdict import Verdict


class Status(IntFlag):
    """What went wrong in a step. It is data, so that one bad episode spares its batch."""

    OK = 0
    INVALID_ACTION = 1
    UNAFFORDABLE = 2
    FINDINGS_FULL = 4
    CUT_SHORT = 8
    """A rollout's horizon ended before the episode did."""
    RENDER_OVERFLOW = 16
    """The simulator could not draw a measurement in full, so the episode's score is void."""


class Timestep(eqx.Module):
    """The outcome of a step. By default an episode's rewards add up to its score."""

    observation: Any
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]
    status: Int[Array, ""]


class Instance(eqx.Module):
    """The hidden truth of one episode, and the two words of the key that its noise comes from."""

    truth: Any
    key_data: Any

    @property
    def key(self) -> Array:
        return jax.random.wrap_key_data(self.key_data, impl="threefry2x32")  # type: ignore[no-any-return]


class Env(eqx.Module):
    """Pure functions of one episode.

    The truth lives in the state, which agents never see; only what all instances share may be kept
    here, out of `public`. A finished episode freezes: `step` then
    changes nothing.
    """

    horizon: int = eqx.field(static=True)
    """The actions that a rollout allows by default: enough unless the agent takes free ones."""
    longest: int = eqx.field(static=True)
    """The most actions that any episode can take."""

    def public(self) -> Self:
        """What an agent may be built from."""
        return self

    @abc.abstractmethod
    def reset(self, instance: Instance, key: Array) -> tuple[Any, Any]:
        """The first state and observation."""

    @abc.abstractmethod
    def step(self, state: Any, action: Any) -> tuple[Any, Timestep]:
        """Carry out an action."""

    def checked_action(self, action: Any) -> Any:
        """An action as arrays of fixed shapes."""
        return action

    def logged(self, observation: Any) -> dict[str, Array]:
        """The small part of an observation that an episode's record keeps."""
        return {}

    def checked(self, findings: Any) -> Any:
        """Findings in the form that the state holds. Malformed ones raise `InputError`."""
        return findings

    def report(self, state: Any, findings: Any) -> tuple[Any, Float[Array, ""]]:
        """Replace the findings by an analyst's, and return the change of score.

        It costs nothing, and is allowed once more after the step that ends the episode. By
        default the actions are the findings, and there is nothing to replace.
        """
        return state, jnp.float32(0)

    @abc.abstractmethod
    def findings(self, state: Any) -> Any:
        """What the agent has claimed so far."""

    @abc.abstractmethod
    def score(self, state: Any) -> Float[Array, ""]:
        """The episode's score if it ended now."""

    @abc.abstractmethod
    def summary(self, state: Any) -> dict[str, Array]:
        """Small graded facts about an episode, for results. Not for an agent's eyes."""

    @abc.abstractmethod
    def verdict(self, summary: dict[str, Any]) -> Verdict:
        """One episode's summary as named checks, on the host."""
