"""`probegym crystal ...`"""

import json as jsonlib
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from probegym.cli.common import (
    Json,
    Seed,
    Split,
    emit,
    given,
    option,
    out_option,
    parse_number,
    suite_commands,
    working,
)
from probegym.physics.errors import InputError
from probegym.physics.files import check_distinct, check_writable, write_text

app = suite_commands("Cameras on a crystal.")

Structures = Annotated[
    list[Path],
    typer.Argument(metavar="STRUCTURES...", help="Files, of which XYZ may hold many, or folders."),
]
Cameras = Annotated[str, typer.Option(metavar="standard|off_axis|FILE.json")]


@app.callback()
def _quietly() -> None:
    # spglib's C code reports each tolerance that it has to retry.
    os.environ.setdefault("SPGLIB_WARNING", "OFF")


@app.command()
def generate(
    out: Annotated[Path, out_option(metavar="OUT.extxyz")],
    seeds: Annotated[str, typer.Option(metavar="A:B", help="One crystal each.")] = "0:70",
    split: Split = "train",
    system: Annotated[str | None, option("Default: the seven in turn.")] = None,
    group: Annotated[int | None, option("A space group, from 1 to 230.")] = None,
    json: Json = False,
) -> None:
    """Write random crystals, whose size, density and composition say nothing of their system."""
    from probegym.physics.crystal.generator import generate_crystals
    from probegym.physics.seeds import parse_seeds

    with working("Crystals") as progress:
        made = generate_crystals(
            parse_seeds(seeds), split, system=system, group=group, out=out, progress=progress
        )
    groups = [one.space_group for one in made]
    emit(json, {"out": str(out), "space_groups": groups}, f"Wrote {len(made)} to {out}")


@app.command()
def label(structures: Structures, json: Json = False) -> None:
    """Give each structure's space group, and quarantine those that change with the tolerance."""
    from probegym.physics.crystal.crystal import read_crystals
    from probegym.physics.crystal.symmetry import label_crystal

    labels = [(crystal.name, label_crystal(crystal)) for crystal in read_crystals(structures)]
    lines = (
        f"{name}: {own.crystal_system}, {own.symbol} ({own.space_group})"
        + (f"; QUARANTINED: {own.record()['sweep']}" if own.quarantined else "")
        for name, own in labels
    )
    emit(
        json, {"labels": [{"name": name, **own.record()} for name, own in labels]}, "\n".join(lines)
    )


@app.command()
def render(
    structure: Annotated[Path, typer.Argument(metavar="STRUCTURE")],
    out: Annotated[Path, out_option(metavar="DIR")],
    cameras: Cameras = "standard",
    frame: Annotated[int | None, option("Which of a file's structures, from 0.")] = None,
    size: Annotated[int | None, option("Pixels along a side. Default: 768.")] = None,
    blur_px: Annotated[float | None, option("A Gaussian's standard deviation.")] = None,
    resize: Annotated[int | None, option("The size to resample to.")] = None,
    noise: Annotated[float | None, option("Gaussian, as a share of white.")] = None,
    jpeg: Annotated[int | None, option("Write JPEGs of this quality, from 1 to 100.")] = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Draw a crystal from each camera, and write the pictures with cameras.json."""
    from probegym.physics.crystal.render import render as draw
    from probegym.physics.structures.read import read_frames

    check_writable(out)
    frames = read_frames(structure)
    if (frame is None and frames[1:]) or (frame or 0) not in range(len(frames)):
        raise InputError(
            f"{structure.name} holds {len(frames)} structures. Pick one with --frame, from 0."
        )
    picture = given(size=size, blur_px=blur_px, resize=resize, noise=noise)
    views = draw(frames[frame or 0], cameras, seed=seed, **picture)
    views.save(out, jpeg)
    count = len(views.images)
    emit(json, {"out": str(out), "views": count}, f"Wrote {count} views to {out}")


@app.command()
def solve(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Pictures and cameras.json.")],
    out: Annotated[Path | None, out_option("Default: DIR/solved.cif.")] = None,
    json: Json = False,
) -> None:
    """Find the structure and its space group from the pictures alone, and write a CIF."""
    from probegym.analysts.crystal.solve import solve as run

    out = out or folder / "solved.cif"
    with working("Solving"):
        found = run(folder, out)
    written = None if found.crystal is None else str(out)
    emit(
        json,
        found.record() | {"out": written},
        found.text() + (f"\nWrote {out}" if written else ""),
    )
    raise typer.Exit(not written)


@app.command()
def ceiling(
    structures: Structures,
    cameras: Annotated[
        list[str] | None, option("Repeatable. Default: standard.", "standard|off_axis|FILE.json")
    ] = None,
    views: Annotated[list[str] | None, option("Numbers of views. Default: all.", "2,3,4")] = None,
    noise_a: Annotated[list[str] | None, option("Of the centroids, an axis.", "0,0.01")] = None,
    tolerance_a: Annotated[float | None, option("δ. Default: 0.01, or more with noise.")] = None,
    keep: Annotated[str, typer.Option(metavar="lowest|first", help="When merging.")] = "lowest",
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Score the ideal oracle, which gets centroids and the lattice, on each combination."""
    from probegym.oracle.crystal.ceiling import ceilings
    from probegym.physics.crystal.crystal import read_crystals

    def listed(items: list[str] | None, name: str) -> list[Any]:
        return [parse_number(one, name) for item in items or () for one in item.split(",")]

    crystals, counts = read_crystals(structures), listed(views, "--views")
    options: dict[str, Any] = {"tolerance_a": tolerance_a, "keep": keep, "seed": seed}
    options |= {"views": counts, "noise_a": listed(noise_a, "--noise-a") or [0.0]}
    with working("Ceilings") as progress:
        rows = [
            {"cameras": name, **one.record()}
            for name in cameras or ["standard"]
            for one in ceilings(crystals, name, progress=progress, **options)
        ]
    line = (
        "{cameras}, {views} views, noise {noise_a:g} Å, δ {tolerance_a:.3g} Å: system "
        "{system_accuracy:.4f}, group {group_accuracy:.4f} of {n}; phantoms in "
        "{with_phantoms:.1%}, certified {certified:.1%}"
    )
    lines = [line.format(**row) for row in rows]
    if left_out := rows[0]["quarantined"]:
        lines.append(f"Quarantined, and left out: {'; '.join(left_out)}")
    emit(json, rows[-1] | {"rows": rows}, "\n".join(lines))


@app.command()
def place(
    structures: Structures,
    out: Annotated[Path, out_option(metavar="OUT.json")],
    cameras: Cameras = "standard",
    views: Annotated[int | None, option("How many of the cameras. Default: all.")] = None,
    steps: int = 300,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Turn the cameras by gradient, so that these structures give few phantoms."""
    from probegym.oracle.crystal.placement import place_cameras
    from probegym.physics.crystal.cameras import condition

    check_distinct(out, cameras, *structures)
    with working("Steps") as progress:
        found = place_cameras(
            structures, cameras, views=views, steps=steps, seed=seed, progress=progress
        )
    record = {"cameras": found.tolist(), "kappa": condition(found)}
    write_text(out, jsonlib.dumps(record, indent=1))
    emit(json, record | {"out": str(out)}, f"Wrote {out}, with κ = {record['kappa']:.3f}")


@app.command()
def reconstruct(
    file: Annotated[Path, typer.Argument(metavar="IN.json")],
    method: Annotated[str, typer.Option(metavar="atomic|collective|huber")] = "atomic",
    output: Annotated[Path | None, out_option("Default: stdout.", None, "--output")] = None,
    incomplete: Annotated[
        bool, typer.Option("--incomplete", help="Points may be missing or spurious.")
    ] = False,
    json: Json = False,
) -> None:
    """Fit atoms and symmetry to noisy centroids. As published, it writes JSON and fails with 1."""
    from probegym.analysts.crystal.robust.reconstruct import reconstruct as run

    try:
        if output is not None:
            check_distinct(output, file)
        record = run(file, method, incomplete=incomplete).record()
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(1) from None
    if output is not None:
        write_text(output, jsonlib.dumps(record, allow_nan=False))
    emit(json or output is None, record, f"Wrote {output}")


@app.command()
def ladder(
    structures: Structures,
    model: Annotated[
        str | None,
        option("llm:MODEL, or a function (prompt, images) -> reply, as package.module:name."),
    ] = None,
    task: Annotated[str, typer.Option(metavar="system|space_group")] = "system",
    cameras: Cameras = "standard",
    samples: Annotated[int, typer.Option(help="Replies that vote.")] = 3,
    json: Json = False,
) -> None:
    """Score rungs R0 to R2, and with a model R3, R4 and its perception share."""
    from probegym.benchmarks.crystal.ladder import ladder as run

    with working("Structures") as progress:
        found = run(
            structures, model, task=task, cameras=cameras, samples=samples, progress=progress
        )
    emit(json, found.record(), found.text())


@app.command()
def controls(
    train: Annotated[Path | None, option("Default: generated crystals.", "STRUCTURES")] = None,
    test: Annotated[Path | None, option("Default: others, held out.", "STRUCTURES")] = None,
    count: Annotated[int, typer.Option(help="How many to generate for each.")] = 2100,
    json: Json = False,
) -> None:
    """Score random forests that get the formula, the size or the cell, and no picture."""
    from probegym.benchmarks.crystal.controls import controls as run
    from probegym.benchmarks.crystal.controls import controls_text

    with working("Forests"):
        found = run(train, test, count=count)
    emit(json, found, controls_text(found))


@app.command()
def train(
    out: Annotated[Path, out_option("Folder for the network. Repeat to resume.")],
    structures: Annotated[Path | None, option("Default: generated crystals.")] = None,
    crystals: Annotated[int | None, option("How many to generate. Default: 5,600.")] = None,
    steps: Annotated[int | None, option("Default: 4,000.")] = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Train the reference network (about ten minutes on one core)."""
    from probegym.analysts.crystal.training import train_classifier

    schedule = given(crystals=crystals, steps=steps, seed=seed)
    with working("Steps") as progress:
        record = train_classifier(out, structures, progress=progress, **schedule)
    text = f"Score it with: probegym eval crystal/system --agent {out}"
    emit(json, {"out": str(out), **record}, text)
