"""The STEM analysts by name."""

from pathlib import Path
from typing import Any

from probegym.analysts.stem.columns import ColumnAnalyst
from probegym.analysts.stem.heuristic import HeuristicAnalyst
from probegym.physics.errors import unknown_name
from probegym.physics.stem.measurement import Field

ANALYSTS = ("trained", "single", "columns", "heuristic")


def make_analyst(name: str, field: Field, paper: bool = False) -> Any:
    """One of `ANALYSTS`, or the folder of a training run. `paper` suits it to that protocol."""
    known = name.lower() if name.lower() in ANALYSTS else None
    if known == "columns":
        return ColumnAnalyst()
    if known == "heuristic":
        return HeuristicAnalyst(placed=not paper)
    if known is None and not Path(name).is_dir():
        raise unknown_name("analyst", name, ANALYSTS)
    # Flax and Orbax take a second to import.
    from probegym.analysts.stem.trained import TrainedAnalyst
    from probegym.analysts.stem.weights import load_weights

    weights = load_weights(None if known else name)
    return TrainedAnalyst(field, weights.with_one_finder() if known == "single" else weights, paper)
