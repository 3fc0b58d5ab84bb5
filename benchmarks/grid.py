"""Grids: every combination of tasks, settings and agents that a TOML file names."""

import math
from collections.abc import Iterator, Mapping
from importlib import resources
from itertools import product
from pathlib import Path
from typing import Any

from probegym.benchmarks.agents import repeated
from probegym.benchmarks.cells import Cell
from probegym.benchmarks.results import Evaluation
from probegym.benchmarks.rosters import ROSTERS
from probegym.benchmarks.runner import MAX_EPISODES, run_cells
from probegym.benchmarks.spec import Spec, registered_spelling
from probegym.envs.task import Task, make_task, task_class
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.executor import Progress
from probegym.physics.files import PathLike
from probegym.physics.options import lowered_keys
from probegym.physics.reading import read_toml
from probegym.physics.seeds import check_seed, parse_seeds

MAX_CELLS = 10_000
MAX_BYTES = 2**22

_AXES = ("tasks", "agents", "analysts", "seeds", "split", "repeats", "settings", "options")

GridLike = PathLike | Mapping[str, Any]


def built_in_grids() -> dict[str, Path]:
    """The studies that ship with probegym, as `suite/name`."""
    return {
        f"{suite}/{path.stem}": path
        for suite, roster in ROSTERS.items()
        for path in sorted(Path(str(resources.files(roster.package)), "grids").glob("*.toml"))
    }


def run(
    grid: GridLike,
    out: PathLike | None = None,
    *,
    seeds: Any = None,
    salt: str | None = None,
    scheduler: str | None = None,
    batch: int | None = None,
    retry: bool = False,
    progress: Progress | None = None,
) -> list[Evaluation]:
    """Run a grid: a TOML file, a built-in's name, or the same keys as a dict.

    `seeds` replace its own, and `salt` is `evaluate`'s. With `out` it is saved as it goes, and a
    second call resumes it. With the address of a Dask `scheduler`, its workers play the episodes.
    """
    title, cells = read_grid(grid, seeds)
    cells = [cell._replace(salt=salt) for cell in cells]
    return run_cells(
        cells, out, title=title, scheduler=scheduler, batch=batch, retry=retry, progress=progress
    )


def read_grid(grid: GridLike, seeds: Any = None) -> tuple[str, list[Cell]]:
    """Its title and cells. Each `[[part]]` overrides the keys above it; a cell met twice is one."""
    top = _table(grid if isinstance(grid, Mapping) else _read(grid), ("title", "part", *_AXES))
    title = top.pop("title", "Results" if isinstance(grid, Mapping) else Path(grid).stem)
    parts = [_table(part, _AXES) for part in _listed(top.pop("part", {}), "part")]
    cells: dict[tuple[Task, str, str], dict[int, None]] = {}
    tasks: dict[Task, Task] = {}
    count = 0
    for part in parts:
        tables = {k: _table(top.get(k, {})) | _table(part.get(k, {})) for k in _AXES[-2:]}
        part = top | part | tables
        chosen = dict.fromkeys(seeds_of(part.get("seeds", "0:32") if seeds is None else seeds))
        split, agents = str(part.get("split", "heldout")).lower(), _agents(part)
        agents = [str(own) for name in agents for own in repeated(name, part.get("repeats", 1))]
        _within(len(agents), MAX_CELLS, "cells")
        for task in _tasks(part, MAX_CELLS // len(agents)):
            for agent in agents:
                own = cells.setdefault((tasks.setdefault(task, task), agent, split), {})
                count -= len(own)
                own |= chosen
                count += len(own)
                _within(count, MAX_EPISODES, "episodes")
        _within(len(cells), MAX_CELLS, "cells")
    return str(title), [
        Cell(t, agent, list(own), split) for (t, agent, split), own in cells.items()
    ]


def seeds_of(given: Any) -> list[int]:
    """From "A:B" or a list. A bare number could be a count or a seed, so it is refused."""
    if isinstance(given, int | str) and str(given).strip().isdecimal():
        raise InputError(f'seeds = {given!r} is ambiguous. Write "0:{given}", or a range of one.')
    seeds = parse_seeds(given) if isinstance(given, str) else given
    seeds = seeds if isinstance(seeds, range) else _listed(seeds, "seeds")
    _within(len(seeds), MAX_EPISODES, "episodes")
    return [check_seed(seed) for seed in seeds]


def _read(name: PathLike) -> dict[str, Any]:
    path, known = Path(name), built_in_grids()
    if not path.is_file():
        if path.suffix:
            raise InputError(f"There is no grid file {name}. Check the path.")
        if str(name).lower() not in known:
            raise unknown_name("grid", str(name), known)
        path = known[str(name).lower()]
    return read_toml(path, MAX_BYTES)


def _table(given: Any, keys: tuple[str, ...] | None = None) -> dict[str, Any]:
    """With its keys in lower case."""
    if not isinstance(given, Mapping):
        raise InputError(f"[settings], [options] and [[part]] are tables; got {given!r:.60}.")
    table = lowered_keys(given)
    for key in table:
        if keys is not None and key not in keys:
            error = unknown_name("grid key", key, keys)
            raise InputError(f"{error} A task's own, such as world, go under [settings].")
    return table


def _listed(given: Any, name: str) -> list[Any]:
    values = list(given) if isinstance(given, list | tuple) else [given]
    if not values:
        raise InputError(f"The grid's {name} is empty. Give at least one.")
    return values


def _names(part: dict[str, Any], key: str) -> list[str]:
    if key not in part:
        raise InputError(f"The grid names no {key}. Add {key} = [...] above any [table].")
    names = _listed(part[key], key)
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError(f"{key} must be names in quotes; got {part[key]!r:.60}.")
    return [name.strip() for name in names]


def _combinations(axes: dict[str, list[Any]], most: int) -> Iterator[dict[str, Any]]:
    if math.prod(map(len, axes.values())) > most:
        _within(MAX_CELLS + 1, MAX_CELLS, "cells")
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def _agents(part: dict[str, Any]) -> list[str]:
    """An agent's own options and analyst win over the grid's."""
    specs = [Spec.parse(name) for name in _names(part, "agents")]
    analysts: list[Any] = [None]
    if "analysts" in part:
        analysts = [registered_spelling(name) for name in _names(part, "analysts")]
    axes = {name: _listed(values, name) for name, values in part["options"].items()}
    combinations = list(_combinations(axes, MAX_CELLS // (len(specs) * len(analysts))))
    return [
        str(
            Spec(
                spec.navigator,
                {k: str(v) for k, v in options.items()} | spec.options,
                spec.analyst if spec.own_analyst() else analyst,
            )
        )
        for spec, options, analyst in product(specs, combinations, analysts)
    ]


def _tasks(part: dict[str, Any], most: int) -> Iterator[Task]:
    names = _names(part, "tasks")
    for name in names:
        axes = {}
        for key, values in part["settings"].items():
            values = _listed(values, key)
            one = key in task_class(name).vectors and all(isinstance(v, int) for v in values)
            axes[key] = [values] if one else values
        for settings in _combinations(axes, most // len(names)):
            yield make_task(name, **settings)


def _within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"A grid has at most {limit:,} {what}. Split this one.")
