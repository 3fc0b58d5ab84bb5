"""`make reproduce`: the long studies, as Markdown tables. A rerun skips the finished cases.

Names after the folder choose some of the studies.
"""

import json
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from probegym.benchmarks.stem import studies, world_studies
from probegym.physics.files import write_text


def reproduce(out: Path, chosen: Mapping[str, Mapping[str, Callable[[], dict[str, str]]]]) -> None:
    """Write `<study>.md` for each study. Delete the folder to start afresh."""
    for study, cases in chosen.items():
        rows = {}
        for name, run in cases.items():
            path = out / study / (re.sub(r"\W+", "_", name) + ".json")
            if not path.exists():
                write_text(path, json.dumps(run()))
            rows[name] = json.loads(path.read_bytes())
            print(study, name, rows[name], flush=True)
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        lines = [["", *columns], ["---"] * (len(columns) + 1)]
        lines += [
            [name, *(row.get(column, "") for column in columns)] for name, row in rows.items()
        ]
        write_text(out / f"{study}.md", "".join(f"| {' | '.join(line)} |\n" for line in lines))


if __name__ == "__main__":
    every = studies.STUDIES | world_studies.STUDIES
    reproduce(Path(sys.argv[1]), {name: every[name] for name in sys.argv[2:] or every})
