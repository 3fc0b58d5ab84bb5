"""The STEM analysts by name."""

from pathlib import Path
from typing import Any

from probegym.analysts.stem.columns import ColumnAnalyst
from probegym.analysts.stem.heuristic import HeuristicAnalyst
from probegym.physics.errors import unknown_name
from probegym.physics.stem.measurement import Field

ANALYSTS = ("trained", "columns", "heuristic")


def make_analyst(name: str, field: Field, paper: bool = False) -> Any:
    """One of `ANALYSTS`, or the folder of a training run. `paper` suits it to that protocol."""
    if name == "columns":
        return ColumnAnalyst()
    if name == "heuristic":
        return HeuristicAnalyst(placed=not paper)
    if name != "trained" and not Path(name).is_dir():
        raise unknown_name("analyst", name, ANALYSTS)
    # Flax and Orbax take a second to import.
    from probegym.analysts.stem.trained import TrainedAnalyst

    return TrainedAnalyst(field, None if name == "trained" else name, visited_only=paper)
