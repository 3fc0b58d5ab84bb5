"""The command line. Commands import what they need when they run, so `--help` is quick."""

import atexit
import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

from probegym.cli import compmat, crystal, neutron, runs, stem, stm
from probegym.cli.common import (
    Json,
    Set,
    emit,
    option,
    out_option,
    parse_settings,
    share_cards,
    use_compile_cache,
    working,
)
from probegym.physics.errors import InputError

app = typer.Typer(
    help="Differentiable virtual instruments, and benchmarks on them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(stem.app, name="stem")
app.add_typer(stm.app, name="stm")
app.add_typer(neutron.app, name="neutron")
app.add_typer(crystal.app, name="crystal")
app.add_typer(compmat.app, name="compmat")


def main() -> None:
    """Run a command. Bad input ends it with one message and status 2."""
    use_compile_cache()
    share_cards()
    sys.path.append(
        ""
    )  # A user's agent or task may lie in the working folder, as under `python -m`.
    # Sweeping JAX's million objects, while importing and again at exit, would cost half a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="probegym")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(2) from None


@app.command()
def demo(
    out: Annotated[Path, out_option("Folder for the page.")] = Path("out/demo"),
    structure: Annotated[
        Path | None, typer.Option(help="Your own crystal, in place of SrTiO3.")
    ] = None,
    json: Json = False,
) -> None:
    """Image a crystal, run and grade episodes on it, and write a page of the results."""
    from probegym.benchmarks.demo import demo as run

    with working("Demo") as progress:
        page = run(out, structure, progress)
    emit(json, {"page": str(page)}, f"Open {page}")


@app.command("list")
def list_(json: Json = False) -> None:
    """List the suites with their tasks, worlds, agents, analysts and grids."""
    from probegym.benchmarks.catalogue import catalogue

    suites = catalogue()
    lines = [
        f"{suite} {kind}: {', '.join(names)}"
        for suite, entry in suites.items()
        for kind, names in entry.items()
    ]
    emit(json, {"suites": suites}, "\n".join(lines))


app.command("eval")(runs.eval_)
for command in (runs.run, runs.serve, runs.rescore, runs.report):
    app.command()(command)


@app.command()
def export(
    folder: runs.Folder,
    out: Annotated[Path, out_option("A .jsonl file.")],
    least_score: Annotated[float | None, typer.Option(help="For a task without a pass.")] = None,
    held_out: Annotated[
        bool, typer.Option("--held-out", help="Also take what agents are evaluated on.")
    ] = False,
    json: Json = False,
) -> None:
    """Write a run's passing episodes as dialogues, for a model to imitate."""
    from probegym.benchmarks.llm.imitation import export_episodes

    with working("Episodes"):
        count = export_episodes(folder, out, least_score=least_score, held_out=held_out)
    emit(json, {"out": str(out), "dialogues": count}, f"Wrote {count:,} dialogues to {out}.")


@app.command()
def audit(
    suite: Annotated[str, typer.Argument(help="A suite, or one task.")],
    settings: Set = None,
    seeds: Annotated[
        int | None, typer.Option(help="How many held-out seeds. Default: 1,000 or more.")
    ] = None,
    agent: Annotated[
        str | None, typer.Option(help="The agent whose answers are counted for concentration.")
    ] = None,
    plan: Annotated[
        str | None, option("A function that gives a task's blind probes.", "package.module:name")
    ] = None,
    json: Json = False,
) -> None:
    """Check that no answer given without looking scores on a suite's tasks (a few minutes)."""
    from probegym.benchmarks.gate import audit as run

    values = parse_settings(settings, reserved=("seeds", "agent", "plan", "progress", "target"))
    with working("Tasks") as progress:
        results = run(suite, seeds=seeds, agent=agent, plan=plan, progress=progress, **values)
    record = {"tasks": {name: result.record() for name, result in results.items()}}
    emit(json, record, "\n\n".join(result.text() for result in results.values()))


@app.command()
def doctor(
    only: Annotated[
        list[str] | None, option("Check only this suite's kernels; repeatable.", "SUITE")
    ] = None,
    json: Json = False,
) -> None:
    """Show devices, versions and optional parts, and check each kernel against float64."""
    from probegym.benchmarks.doctor.run import doctor as run

    with working("Kernels") as progress:
        report = run(only or (), progress)
    emit(json, report.record(), report.text())
    raise typer.Exit(not report.passed)


@app.command()
def speed(
    suite: Annotated[str | None, typer.Argument(help="Default: all.")] = None,
    only: Annotated[
        list[str] | None, typer.Option(help="Run only this comparison; repeatable.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Small jobs that check the set-up, not the targets.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 unless every target was met.")
    ] = False,
    json: Json = False,
) -> None:
    """Time probegym beside its peers on this machine (about an hour)."""
    from probegym.benchmarks.speed.run import speed as run

    with working("Comparisons") as progress:
        report = run(suite, only=only or (), quick=quick, progress=progress)
    emit(json, report.record(), report.text())
    raise typer.Exit(strict and not report.record()["passed"])
