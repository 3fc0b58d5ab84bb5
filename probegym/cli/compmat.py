"""`probegym compmat`."""

from pathlib import Path
from typing import Annotated

import typer

from probegym.cli.common import (
    Instance,
    Json,
    Set,
    Split,
    emit,
    out_option,
    parse_settings,
    suite_commands,
    working,
)

app = suite_commands("The computational-materials workspace.")

TaskName = Annotated[
    str,
    typer.Argument(
        metavar="TASK", help="A name from `list`, or the folder of your own or a published task."
    ),
]
_RESERVED = ("task", "out", "folder", "seed", "split")


@app.command()
def stage(
    task: TaskName,
    out: Annotated[Path, out_option("A new or empty folder.")],
    seed: Instance = 0,
    split: Split = "heldout",
    settings: Set = None,
    json: Json = False,
) -> None:
    """Lay out a workspace: prompt.md and the inputs. Try --set guidance=reduced."""
    from probegym.envs.compmat.staging import stage as run

    with working("Staging"):
        run(task, out, seed, split, **parse_settings(settings, _RESERVED))
    files = sorted(str(path.relative_to(out)) for path in out.rglob("*") if path.is_file())
    emit(json, {"out": str(out), "files": files}, f"Staged. Begin with {out / 'prompt.md'}")


@app.command()
def grade(
    task: TaskName,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The workspace.")],
    seed: Instance = 0,
    split: Split = "heldout",
    settings: Set = None,
    json: Json = False,
) -> None:
    """Give the verdict on a workspace, check by check. The status is 0 for a pass and a fail."""
    from probegym.envs.compmat.staging import grade_workspace

    with working("Grading"):
        verdict = grade_workspace(task, folder, seed, split, **parse_settings(settings, _RESERVED))
    emit(json, verdict.record(), verdict.text())


@app.command()
def check(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Your task, or a folder of them.")],
    json: Json = False,
) -> None:
    """Check that your own task can be passed and does not leak its answer; if not, exit with 1."""
    from probegym.envs.compmat.staging import check_task

    with working("Checking"):
        verdict = check_task(folder)
    emit(json, verdict.record(), verdict.text())
    raise typer.Exit(not verdict.passed)
