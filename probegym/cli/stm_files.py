"""`probegym stm show` and `serve-tcp`."""

from pathlib import Path
from typing import Annotated

import typer

from probegym.cli.common import (
    Json,
    emit,
    option,
    out_option,
)
from probegym.physics.errors import InputError


def show(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A Nanonis .sxm or .dat.")],
    out: Annotated[Path | None, out_option("Default: FILE's stem.png, here.", "OUT.png")] = None,
    channel: Annotated[
        list[str] | None, option("A channel or a column; repeatable. Default: all.", "NAME")
    ] = None,
    direction: Annotated[str | None, option("Default: both.", "forward|backward")] = None,
    flatten: Annotated[
        bool | None, option("Remove each line's own slope and level. Default: from Z alone.")
    ] = None,
    json: Json = False,
) -> None:
    """Plot a scan or a spectrum, simulated or real, and print its settings and statistics."""
    from probegym.physics.stm import drawing, summary
    from probegym.physics.stm.nanonis import read_measurement

    data = read_measurement(file)
    if out is None:
        out = Path(f"{file.stem}.png")
        if out.exists() and drawing.MAKER.encode() not in out.read_bytes():
            raise InputError(f"{out} exists, and is not ours. Name it with --out to replace it.")
    drawing.show_measurement(
        data, out, channels=channel or (), direction=direction, flatten=flatten, title=file.name
    )
    facts = summary.record(data)
    emit(json, {"out": str(out), **facts}, f"{summary.text(facts)}\nWrote {out}")


def serve_tcp(
    scenario: Annotated[str, typer.Option(help="P1, P2, P3, P3-repair, P4 or P5.")] = "P3",
    seed: Annotated[int, typer.Option(help="Of the sample, from the training split.")] = 0,
    time_scale: Annotated[float, typer.Option(help="Instrument seconds to each of yours.")] = 1.0,
    out: Annotated[Path, out_option("Folder for saved files.")] = Path("out/nanonis"),
    port: Annotated[
        list[int] | None, option("Repeatable; 0 takes a free one. Default: 6501 to 6504.", "N")
    ] = None,
    json: Json = False,
) -> None:
    """Serve the microscope as a Nanonis controller on 127.0.0.1, until Ctrl-C.

    It is unjudged: there is no budget, no record and no score.
    """
    import sys

    from probegym.envs.stm.tcp import server

    def announce(running: server.NanonisServer) -> None:
        facts = {"host": server.HOST, "ports": running.ports, "out": str(out), "judged": False}
        emit(json, facts, str(running))
        sys.stdout.flush()

    server.serve_tcp(
        scenario, seed, time_scale=time_scale, out=out, ports=port or server.PORTS, ready=announce
    )
