"""The agent interface, and making an agent from its name."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import equinox as eqx
import pydantic

from probegym.benchmarks.rosters import roster_of
from probegym.benchmarks.spec import Spec
from probegym.envs.core import Env
from probegym.envs.hosted import HostedEnv, Script
from probegym.envs.loading import load
from probegym.envs.rollout import Analyst
from probegym.envs.task import Task
from probegym.physics.checks import whole
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.files import check_unshadowed
from probegym.physics.settings import Settings


class Agent(eqx.Module):
    """Where to look, and what to make of it. Without an analyst the policy declares for itself.

    The policy is a `rollout.Policy`, or a `Script`, which calls tools on the host.
    """

    policy: Any
    analyst: Analyst | None = None


AgentLike = str | Agent | Callable[[Env], Agent]


def make_agent(agent: AgentLike, suite: str, env: Env) -> Agent:
    """An `Agent`, a function `env -> Agent`, or text such as `raster,dwell=0.5+heuristic`.

    The navigator is a registered name, a checkpoint's folder, or `package.module:name` of an
    `Agent` or a function, whose keywords are the options. The first two get their suite's default
    analyst unless another follows the `+`.
    """
    env, roster = env.public(), roster_of(suite)
    if not isinstance(agent, str):
        return _built(agent, agent, env, {})
    name, options, analyst = spec = Spec.parse(agent)
    if not options.pop("repeat", "1").isdecimal():
        raise InputError(f"repeat numbers the runs of one agent: 1, 2 and so on; got {agent!r}.")
    if spec.has_model:
        return load("probegym.benchmarks.llm.agents:model_agent")(spec, suite, env)  # type: ignore[no-any-return]
    check_unshadowed(name, roster.agents)
    check_unshadowed(analyst or "", roster.analysts)
    if name in roster.agents:
        preset = Spec.parse(roster.agents[name])
        factory, options = load(f"{roster.package}.{preset.navigator}"), preset.options | options
        made, analyst = _built(factory, agent, env, options), analyst or preset.analyst or ""
    elif Path(name).is_dir() and roster.saved:
        factory = load(f"{roster.package}.{roster.saved}")
        made, analyst = _built(factory, agent, env, options | {"folder": name}), analyst or ""
    elif ":" in name:
        made = _built(load(name), agent, env, options)
    elif not roster.agents:
        raise InputError(f"{suite} has no agents by name. Give yours as package.module:name.")
    else:
        raise unknown_name("agent", name, roster.agents)
    if analyst and not roster.analysts:
        raise InputError(f"The agents of {suite} take no analyst. Leave out +{analyst}.")
    if analyst and isinstance(made.policy, Script):
        raise InputError(f"{name} declares its own findings. Leave out +{analyst}.")
    if analyst is None or not roster.analysts:
        return made
    reader = load(f"{roster.package}.{roster.analyst}")(analyst, env)
    equips = hasattr(made.policy, "equip")
    if equips and reader is None:
        raise InputError(
            f"{name} needs an analyst of its own. Name it after a +, not as a setting."
        )
    return Agent(made.policy, made.policy.equip(reader) if equips else reader)


def repeated(agent: AgentLike, repeats: Any) -> list[AgentLike]:
    """The agent under a name for each of its runs."""
    if whole("repeats", repeats, 1, 1000) == 1:
        return [agent]
    if not isinstance(agent, str):
        raise InputError("To repeat an agent, give it by name, as package.module:name.")
    spec = Spec.parse(agent)
    runs = (spec.options | {"repeat": str(run)} for run in range(1, repeats + 1))
    return [str(spec._replace(options=options)) for options in runs]


def is_built_in(agent: AgentLike, suite: str) -> bool:
    """Whether all of the agent's code is probegym's."""
    if not isinstance(agent, str):
        return False
    spec = Spec.parse(agent)
    return (
        spec.has_model or spec.navigator in roster_of(suite).agents or Path(spec.navigator).is_dir()
    )


def describe(agent: AgentLike, made: Agent, task: Task) -> dict[str, Any]:
    """The names that results give to an agent, its navigator and its analyst; and its options."""

    def name_of(part: Any) -> str:
        part = part.run if isinstance(part, Script) else part
        return "none" if part is None else getattr(part, "__name__", type(part).__name__)

    in_step = task.record()["settings"].get("analyst")
    analyst = in_step if made.analyst is None and in_step else name_of(made.analyst)
    if not isinstance(agent, str):
        name = name_of(made.policy if isinstance(agent, Agent) else agent)
        return {"agent": name, "navigator": name, "analyst": analyst, "options": {}}
    spec, roster = Spec.parse(agent).recorded(), roster_of(task.suite)
    analyst = in_step or made.policy.analyst if spec.has_model else analyst
    if is_built_in(agent, task.suite) and made.analyst is not None:
        analyst = spec.own_analyst() or roster.analysts[0]
    names = {"agent": str(spec), "navigator": str(spec._replace(analyst=None))}
    return names | {"analyst": spec.analyst or analyst, "options": spec.options}


def _built(found: Any, agent: AgentLike, env: Env, options: dict[str, str]) -> Agent:
    if options and not callable(found):
        raise InputError(f"{agent!r} names an Agent, which takes no options.")
    try:
        made = found(env, **_converted(found, options, agent)) if callable(found) else found
    except TypeError as error:
        raise InputError(
            f"{agent!r} must be an Agent, or take the environment alone: {error}."
        ) from error
    if not isinstance(made, Agent):
        raise InputError(
            f"{agent!r} gave a {type(made).__name__}. It must be an Agent, or return one."
        )
    if isinstance(env, HostedEnv) and not isinstance(made.policy, Script):
        raise InputError(f"{agent!r} does not fit this task, whose agents' policy is a Script.")
    if isinstance(made.policy, Script) and made.analyst is not None:
        raise InputError(f"{agent!r} is a Script, which declares its own findings.")
    return made


def _converted(factory: Any, options: dict[str, str], agent: AgentLike) -> dict[str, Any]:
    """Options as the types that the function's annotations, or else its defaults, ask for."""
    if not options:
        return {}
    parameters = dict(list(inspect.signature(factory, eval_str=True).parameters.items())[1:])
    fields: dict[str, Any] = {}
    spelling = {name.lower(): name for name in parameters}
    options = {spelling.get(name, name): value for name, value in options.items()}
    for name in options:
        if not parameters:
            raise InputError(f"{agent!r} has the option {name}, but that navigator takes none.")
        if name not in parameters:
            raise unknown_name(f"option of {agent!r},", name, parameters)
        kind, default = parameters[name].annotation, parameters[name].default
        guess = type(default) if isinstance(default, int | float) else str
        fields[name] = guess if kind is inspect.Parameter.empty else kind, ...
    return dict(pydantic.create_model("Options", __base__=Settings, **fields)(**options))
