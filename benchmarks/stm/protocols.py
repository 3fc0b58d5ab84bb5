"""The agents of the six scenarios. Both run the same protocols, and report only what they
measure."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from probegym.benchmarks.agents import Agent, AgentLike, make_agent
from probegym.benchmarks.stm import building, measuring
from probegym.benchmarks.stm.pilots import Pilot, PrivilegedPilot
from probegym.envs.hosted import HostedEnv, Script
from probegym.envs.stm.experiment import Experiment
from probegym.envs.task import make_task
from probegym.physics.errors import InputError
from probegym.physics.files import PathLike
from probegym.physics.stm.scenario import scenario

PROTOCOLS: dict[str, Callable[..., None]] = {
    "stm/P1": measuring.stripes,
    "stm/P2": measuring.standing_waves,
    "stm/P3": measuring.resonances,
    "stm/P3-repair": building.repair,
    "stm/P4": building.position,
    "stm/P5": measuring.forces,
}


def blind(env: Any, sader_jarvis: bool = False) -> Agent:
    """It has the public tools alone. With `sader_jarvis`, P5 is fitted after that inversion."""
    return Agent(Script(_played(env, Pilot, sader_jarvis)))


def reference(env: Any, sader_jarvis: bool = False) -> Agent:
    """Privileged: it navigates by the truth."""
    return Agent(Script(_played(env, PrivilegedPilot, sader_jarvis), privileged=True))


def play_stm(
    task: str,
    agent: AgentLike = "blind",
    seed: int = 0,
    split: str = "heldout",
    out: PathLike | None = None,
) -> Experiment:
    """One episode of a scenario, which comes back finished. With `out` it is recorded there."""
    name = f"stm/{scenario(task).name}"
    script = make_agent(agent, "stm", make_task(name).env).policy
    assert isinstance(script, Script)
    script(stm := Experiment(name, seed, split, out))
    if not stm.finished:
        stm.finish()
    return stm


def _played(env: Any, pilot: Callable[[Any], Pilot], sader_jarvis: bool) -> Callable[[Any], None]:
    if not isinstance(env, HostedEnv):
        raise InputError("reference and blind play the six scenarios. Here, try trained or recipe.")
    if sader_jarvis and env.task != "stm/P5":
        raise InputError("sader_jarvis is an option of stm/P5 alone.")
    protocol = functools.partial(PROTOCOLS[env.task], **{"inverted": True} if sader_jarvis else {})

    def play(stm: Any) -> None:
        # A protocol that runs out of time or loses its way has failed, and is judged as it stands.
        with contextlib.suppress(InputError):
            protocol(pilot(stm))
        stm.finish()

    return play
