"""`probegym eval`, `run`, `rescore` and `report`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from probegym.cli.common import (
    Json,
    Set,
    Split,
    emit,
    option,
    out_option,
    parse_settings,
    working,
)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The --out folder of `eval` or `run`.")]
TaskName = Annotated[
    str, typer.Argument(metavar="SUITE/TASK", help="From `list`, or package.module:Class.")
]
Batch = Annotated[int | None, option("Episodes run at once. Default: 1 a core, 256 a card.")]
Salt = Annotated[
    str | None,
    typer.Option(envvar="PROBEGYM_SALT", help="Private text that makes seeds unguessable."),
]
Retry = Annotated[
    bool, typer.Option("--retry", help="Play the stored run's failed episodes again.")
]


def eval_(
    task: TaskName,
    agent: Annotated[
        str,
        typer.Option(
            metavar="NAVIGATOR[,option=value][+ANALYST]",
            help="Names from `list`, a checkpoint's folder, package.module:name, llm:MODEL or "
            "cmd:COMMAND.",
        ),
    ],
    seeds: Annotated[
        str, typer.Option(metavar="A:B", help="From A up to, not including, B.")
    ] = "0:32",
    settings: Set = None,
    split: Split = "heldout",
    salt: Salt = None,
    repeats: Annotated[int, typer.Option(help="Episodes a seed, for an agent that samples.")] = 1,
    out: Annotated[Path | None, out_option("Folder for the results. Repeat to resume.")] = None,
    batch: Batch = None,
    retry: Retry = False,
    json: Json = False,
) -> None:
    """Score an agent on a task, with a 95% interval."""
    from probegym.benchmarks.runner import evaluate
    from probegym.envs.task import make_task
    from probegym.physics.seeds import parse_seeds

    with working("Episodes") as progress:
        made = make_task(task, **parse_settings(settings))
        result = evaluate(
            made,
            agent,
            parse_seeds(seeds),
            split=split,
            salt=salt,
            repeats=repeats,
            out=out,
            batch=batch,
            retry=retry,
            progress=progress,
        )
    emit(json, result.headline(), f"{made.label}, {agent}, {result.text()}")
    raise typer.Exit(bool(result.errors))


def run(
    grid: Annotated[str, typer.Argument(metavar="GRID.toml", help="Or a grid from `list`.")],
    out: Annotated[Path | None, out_option("Default: out/ and the grid's name.")] = None,
    seeds: Annotated[str | None, option("In place of the grid's own.", "A:B")] = None,
    salt: Salt = None,
    scheduler: Annotated[
        str | None,
        option("A Dask scheduler, whose workers play. Default: this process.", "ADDRESS"),
    ] = None,
    batch: Batch = None,
    retry: Retry = False,
    json: Json = False,
) -> None:
    """Run every combination in a grid, saving as it goes. Repeat the command to resume."""
    from probegym.benchmarks.grid import run as run_grid

    out = out or Path("out", Path(grid).stem)
    with working("Episodes") as progress:
        results = run_grid(
            grid,
            out,
            seeds=seeds,
            salt=salt,
            scheduler=scheduler,
            batch=batch,
            retry=retry,
            progress=progress,
        )
    _summarise(results, out, json)


def serve(
    task: TaskName,
    seed: Annotated[int | None, option("Default: a random one.")] = None,
    settings: Set = None,
    split: Split = "heldout",
    salt: Salt = None,
    out: Annotated[Path, out_option("The episode is added to these results.")] = Path("out/serve"),
) -> None:
    """Serve one episode to an MCP client, on stdio."""
    from probegym.benchmarks.llm.serving import serve as run_server
    from probegym.envs.task import make_task

    with working("Task"):
        made = make_task(task, **parse_settings(settings))
    run_server(made, seed, split=split, out=out, salt=salt)


def rescore(
    folder: Folder,
    out: Annotated[Path, out_option("A folder for the new scores.")],
    settings: Set = None,
    task: Annotated[
        list[str] | None,
        option("Import this task of your own; repeatable.", "package.module:Class"),
    ] = None,
    json: Json = False,
) -> None:
    """Grade a stored run's findings again, by today's rules or other scoring settings."""
    from probegym.benchmarks.runner import rescore as grade

    values = parse_settings(settings, reserved=("folder", "out", "tasks", "progress"))
    with working("Episodes") as progress:
        results = grade(folder, out, tasks=task or (), progress=progress, **values)
    _summarise(results, out, json)


def report(
    folder: Folder,
    out: Annotated[Path | None, out_option("Default: DIR/report.html.")] = None,
    json: Json = False,
) -> None:
    """Write one page with leaderboards, paired tests, curves and scan paths."""
    from probegym.benchmarks.report import report as write

    with working("Report"):
        page = write(folder, out)
    emit(json, {"page": str(page)}, f"Open {page}")


def _summarise(results: list[Any], out: Path, as_json: bool) -> None:
    from probegym.benchmarks.results import condition_labels, conditions

    settings = conditions([result.setup for result in results])
    cells = [
        {"agent": result.setup["agent"], **own, **result.headline()}
        for result, own in zip(results, settings, strict=True)
    ]
    lines = [
        f"{label}, {result.setup['agent']}, {result.text()}"
        for result, label in zip(results, condition_labels(settings), strict=True)
    ]
    text = "\n".join([*lines, f"Saved in {out}. For the page, run: probegym report {out}"])
    emit(as_json, {"out": str(out), "cells": cells}, text)
    raise typer.Exit(any(result.errors for result in results))
