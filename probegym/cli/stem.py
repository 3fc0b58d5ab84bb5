"""`probegym stem`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from probegym.cli.common import (
    Instance,
    Json,
    Set,
    Split,
    emit,
    given,
    option,
    out_option,
    parse_settings,
    suite_commands,
    working,
)
from probegym.cli.stem_image import image
from probegym.physics.options import parse_pairs

app = suite_commands("The scanning transmission electron microscope.")
app.command()(image)

WorldFile = Annotated[Path, out_option("The world file, ending in .h5.")]
Image = Annotated[Path, typer.Argument(help="A .tif, .npy, .dm3, .dm4 or .emd file.")]
Pixel = Annotated[float | None, option("The pixel size. Default: the file's own.")]


@app.command()
def world(
    name: Annotated[str, typer.Argument(help="A world from `list`, or a structure file.")],
    out: WorldFile,
    difficulty: Annotated[str, typer.Option(help="easy, medium or hard.")] = "easy",
    seed: Instance = 0,
    split: Split = "train",
    zone: Annotated[tuple[int, int, int] | None, option("Beam direction.", "U V W")] = None,
    thickness_nm: Annotated[float | None, option("Default: about 3 nm.")] = None,
    settings: Set = None,
    json: Json = False,
) -> None:
    """Simulate a whole world, and write it in STEMGym's HDF5 layout."""
    from probegym.physics.stem.worlds.saving import save_world

    values = parse_settings(settings, reserved=("world", "out", "seed", "split", "progress"))
    values = {"difficulty": difficulty} | given(zone=zone, thickness_nm=thickness_nm) | values
    with working("Tiles") as progress:
        made = save_world(name, out, seed=seed, split=split, progress=progress, **values)
    _report(made, out, json)


@app.command("import")
def import_(
    image: Image,
    out: WorldFile,
    pixel_nm: Pixel = None,
    labels: Annotated[
        Path | None, option("A table of positions and types, or HDF5 with xy_COM and Pxy.")
    ] = None,
    json: Json = False,
) -> None:
    """Make a world that replays a measured image, with no noise added."""
    from probegym.physics.stem.worlds.saving import import_image

    with working("Import"):
        made = import_image(image, out, pixel_nm=pixel_nm, labels=labels)
    _report(made, out, json)


@app.command()
def analyse(
    image: Image,
    out: Annotated[Path, out_option("Folder for the results.")] = Path(),
    pixel_nm: Pixel = None,
    weights: Annotated[Path | None, option("The folder of a `stem train` run.")] = None,
    json: Json = False,
) -> None:
    """Find the columns and defects, or particles, of an image; write a table and an overlay."""
    from probegym.analysts.stem.analysis import analyse as run
    from probegym.physics.files import check_writable

    check_writable(out)
    with working("Tiles") as progress:
        result = run(image, pixel_nm=pixel_nm, weights=weights, progress=progress)
        table, overlay = result.save(out)
    record = result.record() | {"table": str(table), "overlay": str(overlay)}
    emit(json, record, f"{result.text()}\nWrote {table} and {overlay}.")


@app.command()
def train(
    out: Annotated[Path, out_option("The run's folder. Repeat the command to resume.")] = Path(
        "out/analyst"
    ),
    world: Annotated[
        list[str] | None, option("Fine-tune on this world file, structure or name; repeatable.")
    ] = None,
    start: Annotated[Path | None, option("Fine-tune this run, not the shipped weights.")] = None,
    steps: Annotated[int | None, option("Default: 12,000, or 600 to fine-tune.")] = None,
    batch: Annotated[int | None, option("Crystal tiles a step (16).")] = None,
    learning_rate: Annotated[float | None, option("Default: 2e-3, or 5e-4 to fine-tune.")] = None,
    round_steps: Annotated[int | None, option("Steps between checkpoints (200).")] = None,
    seed: Annotated[int | None, option("Of the weights and the worlds (0).")] = None,
    width: Annotated[
        list[str] | None, option("New networks: finder=32,64 or members=5; repeatable.", "NET=W,W")
    ] = None,
    json: Json = False,
) -> None:
    """Train the analyst on fresh worlds, or fine-tune it on yours."""
    from probegym.analysts.stem.networks import Widths
    from probegym.analysts.stem.training import train as run

    pairs = parse_pairs(width or [], "--width")
    widths: dict[str, Any] = {k: v if k == "members" else v.split(",") for k, v in pairs.items()}
    schedule = given(
        steps=steps, batch=batch, learning_rate=learning_rate, round_steps=round_steps, seed=seed
    )
    with working("Steps") as progress:
        record = run(
            out,
            worlds=world or (),
            start=start,
            widths=Widths(**widths) if widths else None,
            progress=progress,
            **schedule,
        )
    losses = ", ".join(f"{name} {value:.3g}" for name, value in record["losses"][-1].items())
    emit(
        json,
        {"out": str(out), **record},
        f"Trained {record['step']:,} steps in {out}. Losses: {losses}.",
    )


@app.command("train-agent")
def train_agent(
    agent: Annotated[str, typer.Argument(help="learned, or with the rl extra dqn, ppo or sac.")],
    out: Annotated[Path | None, out_option("The run's folder. Default: out/AGENT.")] = None,
    world: Annotated[
        list[str] | None, option("Train on this world, not the built-in mixture; repeatable.")
    ] = None,
    settings: Set = None,
    steps: Annotated[int | None, option("Default: 240 for learned, else 50,000.")] = None,
    seed: Annotated[int | None, option("Of the weights and the worlds (0).")] = None,
    json: Json = False,
) -> None:
    """Train a navigator, whose folder `eval --agent` then takes."""
    from probegym.benchmarks.stem.agent_training import train_agent as run

    out, values = out or Path("out", agent), parse_settings(settings)
    with working("Steps") as progress:
        worlds = [{"world": name} for name in world] if world else None
        schedule = given(steps=steps, seed=seed)
        record = run(agent, out, worlds=worlds, settings=values, progress=progress, **schedule)
    emit(json, {"out": str(out), **record}, f"Trained {record['step']:,} steps in {out}.")


def _report(made: Any, out: Path, as_json: bool) -> None:
    (rows, columns), (width_nm, height_nm) = made.field.grid, made.field.size_nm
    marks = int((made.marks.types > 0).sum())
    record = {
        "out": str(out),
        "grid_shape": [rows, columns],
        "pixel_size_nm": made.field.pixel_nm,
        "fov_nm": [height_nm, width_nm],
        "marks": marks,
        "phases": made.phase_map is not None,
    }
    emit(
        as_json,
        record,
        f"Wrote {out}: {rows} × {columns} tiles of {made.field.pixel_nm:g} nm pixels, "
        f"{width_nm:.1f} × {height_nm:.1f} nm, with defects or particles: {marks:,}.",
    )
