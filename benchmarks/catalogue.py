"""What there is to run."""

from probegym.benchmarks.grid import built_in_grids
from probegym.benchmarks.rosters import ROSTERS
from probegym.envs.task import TASKS, task_class


def catalogue() -> dict[str, dict[str, list[str]]]:
    """The tasks, built-in worlds, agents, analysts and grids of each suite."""
    suites = {}
    for suite, roster in ROSTERS.items():
        tasks = [name for name in TASKS if name.startswith(f"{suite}/")]
        worlds = dict.fromkeys(world for name in tasks for world in task_class(name).worlds)
        suites[suite] = {
            "tasks": tasks,
            "worlds": list(worlds),
            "agents": list(roster.agents),
            "analysts": list(roster.analysts),
            "grids": [name for name in built_in_grids() if name.startswith(f"{suite}/")],
        }
    return suites
