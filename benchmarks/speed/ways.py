"""The interfaces through which a feature is timed. Each imports what it needs as it runs."""

import functools
import os
import shlex
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import probegym as pg
from probegym.physics.errors import need_extra

FIRST_SEED = 710_000
"""Far from the seeds of any tuning, training or test."""

_OPEN = ExitStack()


class Case(NamedTuple):
    """One use of a feature: `given` is the folder of its inputs, and `out` a new one."""

    size: int
    seed: int
    given: Path
    out: Path

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.size)


Way = Callable[[Case], object]


def run_command(*words: str) -> None:
    subprocess.run([sys.executable, "-m", "probegym", *words], check=True, stdout=sys.stderr)


def command(line: str) -> Way:
    """The line may name the fields of a `Case` in braces, and `{seeds}`."""

    def run(case: Case) -> None:
        fields = case._asdict() | {"seeds": f"{case.seeds.start}:{case.seeds.stop}"}
        run_command(*(word.format(**fields) for word in shlex.split(line)))

    return run


def episodes(task: str, agent: str) -> dict[str, Way]:
    """Whole episodes, each on a new instance, through the runner."""
    return {
        "evaluate": lambda case: pg.evaluate(task, agent, case.seeds),
        "CLI": command(f"eval {task} --agent {agent} --seeds {{seeds}} --out {{out}}"),
    }


def rollout(name: str, agent: str) -> Way:
    def run(case: Case) -> Any:
        task = pg.make_task(name)
        own = pg.make_agent(agent, task.suite, task.env)
        instances = pg.make_instances(task, "heldout", case.seeds)
        return np.asarray(pg.rollout(task.env, instances, own.policy, own.analyst).scores)

    return run


def gym(
    name: str,
    steps: int,
    action: Callable[[int, tuple[int, ...]], Any] | None = None,
    vector: bool = True,
) -> Way:
    """`action(step, batch)`, or random ones, in one `VectorEnv` or in episodes of an `Env`."""
    suite, task = name.split("/")
    label = f"probegym/{suite.title()}-v0"

    def run(case: Case) -> None:
        batch = (case.size,) * vector
        env: Any = (
            gymnasium.make_vec(label, case.size, task=task)
            if vector
            else gymnasium.make(label, task=task)
        )
        env.action_space.seed(case.seed)
        for seed in case.seeds[: 1 if vector else None]:
            env.reset(seed=seed)
            for step in range(steps):
                env.step(action(step, batch) if action else env.action_space.sample())
        env.close()

    return run


def tools(task: str, tool: str, arguments: dict[str, Any], **settings: Any) -> dict[str, Way]:
    """Calls of a tool in one episode, which a process opens on first use and leaves open."""

    @functools.cache
    def episode() -> Any:
        return _OPEN.enter_context(pg.open_episode(task, FIRST_SEED, "heldout", **settings))

    @functools.cache
    def served() -> Callable[[], Any]:
        need_extra("llm", "mcp")
        from anyio.from_thread import start_blocking_portal
        from mcp import Client, StdioServerParameters

        words = ["-m", "probegym", "serve", task, "--seed", str(FIRST_SEED)]
        words += [f"--set={name}={value}" for name, value in settings.items()]
        server = StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))
        portal = _OPEN.enter_context(start_blocking_portal())
        client = _OPEN.enter_context(portal.wrap_async_context_manager(Client(server)))
        return lambda: portal.call(client.call_tool, tool, arguments)

    def over_mcp(case: Case) -> None:
        for _ in range(case.size):
            if (reply := served()()).is_error:
                raise ChildProcessError(reply.content)

    return {
        "Python": lambda case: [episode().call(tool, **arguments) for _ in range(case.size)],
        "MCP": over_mcp,
    }
