"""`make reproduce`: the long studies, as Markdown tables, and the grids with their reports.

A rerun skips what is finished. Names on the command line choose some of them.
"""

import json
import re
import sys
from pathlib import Path

from probegym.benchmarks import everywhere
from probegym.benchmarks.compmat import studies as compmat
from probegym.benchmarks.crystal import studies as crystal
from probegym.benchmarks.grid import built_in_grids, run
from probegym.benchmarks.neutron import studies as neutron
from probegym.benchmarks.neutron.training import train_shipped
from probegym.benchmarks.report import report
from probegym.benchmarks.stem import artefacts, navigation, studies, world_studies
from probegym.benchmarks.stm import studies as stm
from probegym.benchmarks.stm import training as stm_training
from probegym.benchmarks.tables import Studies
from probegym.physics.errors import unknown_name
from probegym.physics.files import write_text

OUT = Path("out/reproduce")


def reproduce(out: Path, chosen: Studies) -> None:
    """Write `<study>.md` for each study. Delete the folder to start afresh."""
    for study, cases in chosen.items():
        rows = {}
        for name, case in cases.items():
            path = out / study / (re.sub(r"\W+", "_", name) + ".json")
            if not path.exists():
                write_text(path, json.dumps(case()))
            rows[name] = json.loads(path.read_bytes())
            print(study, name, rows[name], flush=True)
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        lines = [["", *columns], ["---"] * (len(columns) + 1)]
        lines += [
            [name, *(row.get(column, "") for column in columns)] for name, row in rows.items()
        ]
        write_text(out / f"{study}.md", "".join(f"| {' | '.join(line)} |\n" for line in lines))


def reproduce_grid(name: str) -> Path:
    """Make what a built-in grid reads, run it and return its report."""
    if name in artefacts.INPUTS:
        artefacts.INPUTS[name](OUT)
    run(name, OUT / name)
    return report(OUT / name)


def main(names: list[str]) -> None:
    homes = studies, world_studies, navigation, neutron, stm, crystal, compmat, everywhere
    tables = {name: cases for home in homes for name, cases in home.STUDIES.items()}
    every = [*tables, *built_in_grids(), "training"]
    for name in names:
        if name not in every:
            raise unknown_name("study", name, every)
    for name in names or every:
        if name in tables:
            reproduce(OUT, {name: tables[name]})
        elif name == "training":
            artefacts.train_all(OUT)
            train_shipped(OUT)
            stm_training.train_shipped(OUT)
            crystal.train_shipped(OUT)
        else:
            print(reproduce_grid(name), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
