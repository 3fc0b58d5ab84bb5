"""`probegym stm ...`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from probegym.cli import stm_files
from probegym.cli.common import (
    Instance,
    Json,
    Split,
    emit,
    option,
    out_option,
    suite_commands,
    working,
)

app = suite_commands("The scanning tunnelling microscope.")
app.command()(stm_files.show)
app.command("serve-tcp")(stm_files.serve_tcp)

Scenario = Annotated[str, typer.Argument(help="P1, P2, P3, P3-repair, P4 or P5.")]


@app.command()
def card(scenario: Scenario, json: Json = False) -> None:
    """Print what an agent is told: the objective, the judge's rules and the manual."""
    from probegym.envs.stm.manual import briefing

    own = briefing(scenario)
    emit(json, own, "\n\n".join(own.values()))


@app.command()
def play(
    scenario: Scenario,
    agent: Annotated[str, typer.Option(help="blind, reference, or package.module:name.")] = "blind",
    seed: Instance = 0,
    split: Split = "heldout",
    out: Annotated[Path | None, out_option("A new folder, for the episode's record.")] = None,
    json: Json = False,
) -> None:
    """Play one episode, record it, and print its verdict claim by claim."""
    from probegym.benchmarks.stm.protocols import play_stm

    with working("Episode"):
        verdict = play_stm(scenario, agent, seed, split, out).verdict()
    emit(json, verdict.record(), verdict.text())


@app.command()
def verify(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="One episode's record.")],
    json: Json = False,
) -> None:
    """Replay a recorded episode and compare. Exits with 1 if the record does not hold."""
    from probegym.envs.stm.verify import verify_stm

    with working("Replay"):
        found = verify_stm(folder)
    emit(json, found.record(), found.text())
    raise typer.Exit(not found.verified)


@app.command()
def analyse(
    files: Annotated[list[Path], typer.Argument(help=".sxm and .dat files, or folders of them.")],
    only: Annotated[
        list[str] | None,
        option("drift, atoms, tip, herringbone, ring, peaks, band, dispersion or force.", "A,B"),
    ] = None,
    f0_hz: Annotated[float | None, option("The qPlus sensor's frequency.")] = None,
    k_n_per_m: Annotated[float | None, option("Its stiffness.")] = None,
    amplitude_pm: Annotated[float | None, option("Its amplitude.")] = None,
    tip_weights: Annotated[Path | None, option("A classifier from `stm train`.")] = None,
    json: Json = False,
) -> None:
    """Run every analyst that applies to the files. --json also gives the long lists."""
    from probegym.analysts.stm.analysis import analyse_stm

    names = [name for text in only or [] for name in text.split(",")]
    sensor = {"f0_hz": f0_hz, "k_n_per_m": k_n_per_m, "amplitude_pm": amplitude_pm}
    with working("Analysis"):
        findings = analyse_stm(files, names, tip_weights=tip_weights, **sensor)
    lines = []
    for own in findings:
        first, more = Path(own["files"][0]).name, len(own["files"]) - 1
        facts = {name: value for name, value in own.items() if name not in ("analyst", "files")}
        lines.append(
            f"{own['analyst']}, {first}{f' and {more} more' * bool(more)}: {_words(facts)}"
        )
    emit(json, {"findings": findings}, "\n".join(lines) or "No analyst applies to these files.")


@app.command()
def train(
    what: Annotated[
        str, typer.Argument(help="tip_classifier, tip_conditioning or atom_manipulation.")
    ],
    out: Annotated[Path, out_option("Folder for the run. Repeat to resume.")],
    updates: Annotated[
        int | None,
        typer.Option("--steps", "--updates", help="Default: 3,000 for the classifier, else 500."),
    ] = None,
    seed: Annotated[int, typer.Option(help="Of the weights and the examples.")] = 0,
    json: Json = False,
) -> None:
    """Train the tip classifier, or a policy for `eval --agent DIR`."""
    from probegym.benchmarks.stm.training import train_stm

    with working("Updates") as progress:
        record = train_stm(what, out, updates=updates, seed=seed, progress=progress)
    text = f"Saved in {out}. Its last stretch had {_words(record['log'][-1])}."
    emit(json, {"out": str(out), **record}, text)


def _words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_words(own)}" for name, own in value.items())
    if isinstance(value, list):
        return f"[{'; '.join(map(_words, value))}]" if len(value) < 9 else f"({len(value)} values)"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
