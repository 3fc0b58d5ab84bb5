"""`probegym neutron ...`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from probegym.cli.common import (
    Instance,
    Json,
    Seed,
    Split,
    emit,
    option,
    out_option,
    parse_number,
    suite_commands,
    working,
)
from probegym.physics.errors import InputError
from probegym.physics.files import check_picture
from probegym.physics.options import parse_pairs

app = suite_commands("The neutron beamline.")

File = Annotated[Path, typer.Argument(metavar="FILE.instr")]
Values = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[name=value]...", help="In place of the file's defaults.", show_default=False
    ),
]
Engine = Annotated[
    str, typer.Option(metavar="jax|mcstas", help="McStas runs the file's own C, with your rights.")
]
Gravity = Annotated[bool, typer.Option("--gravity", "-g", help="Let the neutrons fall.")]


@app.command()
def run(
    file: File,
    values: Values = None,
    rays: Annotated[float, typer.Option("--rays", "-n", help="Such as 1e7.")] = 1e6,
    seed: Seed = 0,
    engine: Engine = "jax",
    grad: Annotated[list[str] | None, option("Parameters to differentiate in.", "A,B")] = None,
    points: Annotated[
        int | None,
        typer.Option("--points", "-N", help="Scan each name=FIRST,LAST in so many points."),
    ] = None,
    gravity: Gravity = False,
    out: Annotated[Path | None, out_option("A new folder, for mcplot.", None, "-d")] = None,
    plot: Annotated[Path | None, option("A picture of layout and monitors.", "OUT.png")] = None,
    json: Json = False,
) -> None:
    """Trace an instrument, and print what its monitors count."""
    import numpy as np

    from probegym.physics.neutron import mccode
    from probegym.physics.neutron.run import MAX_POINTS, as_instrument, check_engine, scan, trace

    if out is not None:
        mccode.check_new(out)
    if plot is not None:
        from probegym.physics.neutron import drawing

        check_picture(plot)
    given: dict[str, Any] = parse_pairs(values or [], "An instrument")
    if points is not None:
        spans = {name: text.split(",") for name, text in given.items() if text.count(",") == 1}
        if not spans or not 2 <= points <= MAX_POINTS:
            raise InputError(f"A scan takes a name=FIRST,LAST and 2 to {MAX_POINTS:,} points.")
        for name, (first, last) in spans.items():
            given[name] = np.linspace(parse_number(first, name), parse_number(last, name), points)
    native = as_instrument(file) if check_engine(engine) == "jax" else None
    names = [name.strip() for item in grad or () for name in item.split(",") if name.strip()]
    options: dict[str, Any] = {
        "rays": rays,
        "seed": seed,
        "engine": engine,
        "gravity": gravity,
        "grad": names,
    }
    with working("Rays") as progress:
        results = (scan if points else trace)(native or file, given, progress=progress, **options)
        if out is not None:
            mccode.write_folder(results, out)
        if plot is not None:
            drawing.draw(native, results, out=plot)
    if not isinstance(results, list):
        return emit(json, results.record(), results.text())
    texts = (
        ", ".join(f"{name} = {one.parameters[name]:g}" for name in spans) + f"\n{one.text()}"
        for one in results
    )
    return emit(json, {"scan": [one.record() for one in results]}, "\n\n".join(texts))


@app.command()
def design(
    file: File,
    vary: Annotated[list[str], option("A parameter and its bounds; repeatable.", "NAME=LOW:HIGH")],
    values: Values = None,
    maximize: Annotated[str | None, option("Such as spot.intensity.", "EXPRESSION")] = None,
    minimize: Annotated[str | None, option("Such as spectrum.std.", "EXPRESSION")] = None,
    constraint: Annotated[
        list[str] | None, option("Such as 'spot.std_x <= 1'; repeatable.")
    ] = None,
    out: Annotated[Path | None, out_option("Default: FILE_designed.instr beside it.")] = None,
    engine: Engine = "jax",
    rays: Annotated[
        float | None, option("Of each simulation. Default: 32,768; 2e5 on McStas.")
    ] = None,
    steps: Annotated[int, typer.Option(help="Gradient steps, or runs of McStas.")] = 150,
    seed: Seed = 0,
    gravity: Gravity = False,
    json: Json = False,
) -> None:
    """Optimise named parameters within bounds, and write the file with them as its defaults."""
    from probegym.physics.neutron.design import design as optimise

    bounds = {}
    for name, text in parse_pairs(vary, "--vary").items():
        low, _, high = text.replace(",", ":").partition(":")
        bounds[name] = (
            parse_number(low, "--vary NAME=LOW:HIGH"),
            parse_number(high, "--vary NAME=LOW:HIGH"),
        )
    if out is None and (out := file.with_stem(f"{file.stem}_designed")).exists():
        raise InputError(f"{out} exists. Name it with --out to replace it.")
    with working("Design") as progress:
        found = optimise(
            file,
            bounds,
            maximize=maximize,
            minimize=minimize,
            constraints=constraint or (),
            values=parse_pairs(values or [], "An instrument"),
            out=out,
            engine=engine,
            rays=rays,
            steps=steps,
            seed=seed,
            gravity=gravity,
            progress=progress,
        )
    ending = f"Wrote {out}" if found.feasible else "A constraint is missed, so no file was written."
    emit(
        json,
        found.record() | {"out": str(out) if found.feasible else None},
        f"{found.text()}\n{ending}",
    )
    raise typer.Exit(not found.feasible)


@app.command()
def export(
    task: Annotated[str, typer.Argument(metavar="FAMILY", help="Such as guide_match.")],
    out: Annotated[Path, out_option(metavar="OUT.instr")],
    seed: Instance = 0,
    split: Split = "heldout",
    json: Json = False,
) -> None:
    """Write an instance with its baseline design as a .instr file, and print its task sheet."""
    from probegym.envs.neutron.task import export_instrument

    sheet = export_instrument(task, out, seed, split)
    emit(json, {"out": str(out), "sheet": sheet}, sheet)


@app.command()
def train(
    task: Annotated[str, typer.Argument(metavar="FAMILY", help="Such as guide_match.")],
    out: Annotated[Path, out_option("Folder for the policy. Repeat to resume.")],
    reward: Annotated[str, typer.Option(metavar="ladder|pass_fail")] = "ladder",
    updates: Annotated[int, typer.Option("--steps", "--updates")] = 2000,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Train a small policy by group-relative policy gradient (a few minutes)."""
    from probegym.benchmarks.neutron.training import train_designer

    with working("Updates") as progress:
        record = train_designer(
            task, out, reward=reward, updates=updates, seed=seed, progress=progress
        )
    emit(
        json,
        {"out": str(out), **record},
        f"Score it with: probegym eval {record['setup']['task']} --agent {out}",
    )


@app.command()
def sheet(
    task: Annotated[str, typer.Argument(metavar="reproduce|improve|open_design")],
    world: Annotated[str, typer.Argument(help="Such as PSI_DMC.")],
    one_shot: Annotated[bool, typer.Option("--one-shot", help="As without tools.")] = False,
    json: Json = False,
) -> None:
    """Print a task sheet of McStasBench."""
    from probegym.envs.stepped import open_episode
    from probegym.envs.task import in_suite

    with open_episode(in_suite("neutron", task), world=world) as session:
        text = session.brief(not one_shot)["text"]
    emit(json, {"sheet": text}, text)


@app.command()
def leaks(folder: Annotated[Path, typer.Argument(metavar="DIR")], json: Json = False) -> None:
    """Audit a run of McStasBench for fetched references. It exits with 1 if it finds one."""
    from probegym.benchmarks.neutron.leaks import audit_run

    rows = audit_run(folder)
    lines = [
        f"{label} in cell {row['cell']} ({row['world']}), seed {row['seed']}: {call}"
        for row in rows
        for key, label in (("leaks", "LEAK"), ("attempts", "attempt"))
        for call in row[key]
    ]
    leaked = sum(bool(row["leaks"]) for row in rows)
    lines.append(f"{leaked} of {len(rows)} episodes leaked.")
    emit(json, {"leaked": leaked, "episodes": rows}, "\n".join(lines))
    raise typer.Exit(bool(leaked))


@app.command()
def memory(
    model: Annotated[str, typer.Argument(metavar="llm:MODEL[,option=value]")],
    worlds: Annotated[list[str] | None, typer.Argument(help="Default: all twelve.")] = None,
    json: Json = False,
) -> None:
    """Ask a model for McStasBench's published instruments from memory, and score its replies."""
    from probegym.benchmarks.neutron.leaks import probe_memory

    with working("Instruments"):
        found = probe_memory(model, worlds or None)
    lines = (
        f"{name:<18}text {own['similarity']:.2f}, components {own['sequence']:.2f}"
        + "  MEMORISED" * own["memorised"]
        for name, own in found["recall"].items()
    )
    emit(json, found, "\n".join(lines))
