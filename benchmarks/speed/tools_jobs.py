"""The timed jobs of workspaces."""

import functools
import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from probegym.envs.compmat.staging import grade_workspace, stage
from probegym.envs.gym_text import TextEnv
from probegym.envs.stepped import open_episode
from probegym.envs.task import make_instance

_SEEDS = itertools.count(7000)
_ARGUMENTS = {
    "read_file": {"path": "prompt.md"},
    "shell": {"command": "true"},
    "python": {"code": "1"},
}


def staging(name: str) -> Callable[[], float]:
    def once(seed: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            stage(name, folder, seed)
            solution = make_instance(f"compmat/{name}", "heldout", seed).truth.solution()
            for path, data in solution.items():
                Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, path).write_bytes(data)
            assert grade_workspace(name, folder, seed).passed
            return time.perf_counter() - start

    return lambda: max(map(once, itertools.islice(_SEEDS, 5)))


@functools.cache
def workspace(tool: str, calls: int, gym: bool, files: int) -> Callable[[], Any]:
    arguments = _ARGUMENTS[tool]
    if gym:
        env = TextEnv("compmat", "landau_devonshire")
        env.reset(seed=0)
        return lambda: len([env.step({"tool": tool, "arguments": arguments}) for _ in range(calls)])
    episode = open_episode("compmat/landau_devonshire")
    for number in range(files):
        episode.call("write_file", path=f"more/{number}", text="")
    return lambda: len([episode.call(tool, **arguments) for _ in range(calls)])
