"""The agent interface and registry."""

import importlib
from collections.abc import Callable
from typing import Any

import equinox as eqx

from probegym.analysts.stem import registry as stem
from probegym.envs.core import Env
from probegym.envs.rollout import Analyst, Policy
from probegym.physics.errors import InputError, unknown_name

AGENTS = {
    "stem": {
        "raster": "probegym.benchmarks.stem.navigators:raster",
        "random": "probegym.benchmarks.stem.navigators:random",
    }
}
ANALYSTS = {"stem": (stem.ANALYSTS, "probegym.benchmarks.stem.navigators:analyst")}
"""Each suite's names, and its function `(name, env) -> Analyst`."""


class Agent(eqx.Module):
    """Where to look, and what to make of it. Without an analyst the policy declares for itself."""

    policy: Policy
    analyst: Analyst | None = None


AgentLike = str | Agent | Callable[[Env], Agent]


def make_agent(agent: AgentLike, suite: str, env: Env) -> Agent:
    """A registered name, or `package.module:name` of an `Agent` or of a function `env -> Agent`.

    After a `+` may come the analyst to give it, as in `raster+heuristic`. A registered name alone
    gets its suite's default.
    """
    env = env.public()
    if not isinstance(agent, str):
        return _built(agent, agent, env)
    name, plus, analyst = agent.partition("+")
    if ":" not in name and name not in AGENTS[suite]:
        raise unknown_name("agent", name, AGENTS[suite])
    made = _built(load(AGENTS[suite].get(name, name)), agent, env)
    if plus or name in AGENTS[suite]:
        return Agent(made.policy, load(ANALYSTS[suite][1])(analyst, env))
    return made


def _built(found: Any, agent: AgentLike, env: Env) -> Agent:
    try:
        made = found(env) if callable(found) else found
    except TypeError as error:
        raise InputError(
            f"{agent!r} must be an Agent, or take the environment alone: {error}."
        ) from error
    if not isinstance(made, Agent):
        raise InputError(
            f"{agent!r} gave a {type(made).__name__}. It must be an Agent, or return one."
        )
    return made


def load(name: str) -> Any:
    """What `package.module:name` names."""
    module, _, attribute = name.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot load the agent {name!r}: {error}. Give package.module:name."
        ) from error
