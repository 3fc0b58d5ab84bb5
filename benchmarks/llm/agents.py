"""The agents that are, or hold, a language model: `llm:`, `llm_planner:`, `cmd:` and `+llm:`."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pydantic

from probegym.analysts.llm.model import Model, ModelSettings
from probegym.benchmarks.agents import Agent, make_agent
from probegym.benchmarks.jobs import digest
from probegym.benchmarks.llm.harness import HarnessSettings, harness
from probegym.benchmarks.llm.loop import LoopSettings, converse
from probegym.benchmarks.spec import Spec
from probegym.envs.core import Env
from probegym.envs.hosted import Script
from probegym.physics.errors import InputError, need_extra, unknown_name
from probegym.physics.sandbox.view import bubblewrap, checked_mounts
from probegym.physics.settings import Settings


class _Planning(Settings):
    every: pydantic.PositiveInt = 5


@dataclass(frozen=True)
class ModelScript(Script):
    """It holds the session, of which its models see only the brief and the replies."""

    settings: Any = None
    analyst: str = "none"

    def record(self) -> dict[str, Any]:
        return {"models": [model.record() for model in self.models], "loop": self.settings}


def model_agent(spec: Spec, suite: str, env: Env) -> Agent:
    kind, _, name = spec.navigator.partition(":")
    if kind not in ("llm", "cmd"):
        return _stem(spec, suite, env)
    if spec.analyst:
        raise InputError(f"{kind}: declares its own findings. Leave out +{spec.analyst}.")
    if kind == "llm":
        loop, own = _split(spec.options, LoopSettings)
        if loop.arm != "tools" and suite in ("stem", "stm"):
            raise InputError(f"{suite} is measured through tools, so it has only arm=tools.")
        model = Model(name, **own)
        run = functools.partial(converse, model, loop)
        return Agent(ModelScript(run, True, (model,), loop.model_dump()))
    chosen, own = _split(spec.options, HarnessSettings)
    if not name.strip() or (own and not chosen.model):
        raise InputError(
            "Write cmd:COMMAND, or with a model's options cmd,model=MODEL,...:COMMAND."
        )
    need_extra("llm", "mcp")
    bubblewrap(), checked_mounts(chosen.mounts, ";")
    relayed = Model(chosen.model, **own) if chosen.model else None
    run = functools.partial(harness, name, chosen, relayed)
    return Agent(ModelScript(run, True, (relayed,) if relayed else (), chosen.model_dump()))


def named_model(text: str) -> Model:
    """That of `llm:MODEL[,option=value]`."""
    spec = Spec.parse(text)
    if not spec.navigator.startswith("llm:") or spec.analyst:
        raise InputError(f"A model is llm:MODEL[,option=value]; got {text!r}.")
    return Model(spec.navigator.removeprefix("llm:"), **spec.options)


def _stem(spec: Spec, suite: str, env: Env) -> Agent:
    if suite != "stem":
        raise InputError("llm_planner: and the analyst +llm: are for stem. Here, use llm:MODEL.")
    from probegym.benchmarks.llm.stem import drive

    planner, every, inner = None, _Planning(), spec
    if spec.navigator.startswith("llm_planner:"):
        every, own = _split(spec.options, _Planning)
        planner = Model(spec.navigator.partition(":")[2], **own)
        inner = Spec("stem_agent", {}, spec.analyst)
    reader = named_model(spec.analyst) if spec.analyst and spec.analyst.startswith("llm:") else None
    made = make_agent(str(inner._replace(analyst="columns") if reader else inner), suite, env)
    if reader and hasattr(made.policy, "equip"):
        raise InputError(f"{spec.navigator} needs an analyst that runs under JAX.")
    run = functools.partial(drive, made.policy, reader or made.analyst, planner, every.every)
    weights = {"digest": digest((made.policy, None if reader else made.analyst))}
    models = tuple(own for own in (planner, reader) if own)
    return Agent(ModelScript(run, True, models, weights, "trained" if made.analyst else "none"))


def _split(options: Mapping[str, str], kind: Any) -> tuple[Any, dict[str, str]]:
    """Those of `kind`, and those of the model."""
    known = (*kind.model_fields, *ModelSettings.model_fields)
    for name in options:
        if name not in known:
            raise unknown_name("option", name, known)
    own = {name: value for name, value in options.items() if name in kind.model_fields}
    return kind(**own), {name: value for name, value in options.items() if name not in own}
