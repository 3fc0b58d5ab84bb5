"""The JSON files that tasks stage, laid out to be read."""

import json
import re
from collections.abc import Mapping
from typing import Any

import ase
import numpy as np


def json_text(fields: dict[str, Any]) -> str:
    """With a line for each field, and for each row of a table."""

    def lines(value: Any) -> str:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, list) and isinstance(value[0], list | dict):
            return "[\n" + ",\n".join(f"    {json.dumps(row)}" for row in value) + "\n  ]"
        return json.dumps(value)

    return "{\n" + ",\n".join(f'  "{key}": {lines(own)}' for key, own in fields.items()) + "\n}\n"


def job_file(job: Mapping[str, Any]) -> dict[str, str]:
    """With each list of numbers on one line."""
    text = json.dumps(job, indent=1)
    return {
        "job.json": re.sub(r"\[[^][{}]*\]", lambda m: json.dumps(json.loads(m[0])), text) + "\n"
    }


def job_structure(atoms: ase.Atoms, rng: np.random.Generator) -> dict[str, Any]:
    """The cell and the shuffled atoms, with their moments if any has one."""
    moments = atoms.get_initial_magnetic_moments()
    sites = [
        {"element": atoms.symbols[i], "position_a": (atoms.positions[i].round(6) + 0.0).tolist()}
        | ({"moment_bohr": float(moments[i])} if moments.any() else {})
        for i in rng.permutation(len(atoms))
    ]
    return {"cell_a": (atoms.cell.array.round(6) + 0.0).tolist(), "atoms": sites}
