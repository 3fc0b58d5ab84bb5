"""What there is to run."""

from probegym.benchmarks.agents import AGENTS, ANALYSTS
from probegym.envs.task import TASKS, task_class


def catalogue() -> dict[str, dict[str, list[str]]]:
    """The tasks, built-in worlds, agents and analysts of each suite."""
    suites = {}
    for suite, agents in AGENTS.items():
        tasks = [name for name in TASKS if name.startswith(f"{suite}/")]
        worlds = dict.fromkeys(world for name in tasks for world in task_class(name).worlds)
        suites[suite] = {
            "tasks": tasks,
            "worlds": list(worlds),
            "agents": list(agents),
            "analysts": list(ANALYSTS[suite][0]),
        }
    return suites
