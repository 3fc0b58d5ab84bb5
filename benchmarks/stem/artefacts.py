"""The files that `make reproduce` makes: what some grids read, and all shipped weights anew."""

from collections.abc import Callable
from pathlib import Path

from probegym.analysts.stem.networks import Widths
from probegym.analysts.stem.training import train
from probegym.benchmarks.stem.agent_training import TRAINED, train_agent
from probegym.physics.stem.worlds.saving import save_world


def replay_worlds(out: Path) -> None:
    for name in ("srtio3", "mos2"):
        if not (path := out / f"worlds/{name}.h5").exists():
            save_world(name, path, split="heldout", tiles=20)


def specialists(out: Path) -> None:
    """Analysts that have seen one built-in crystal each, beside the made-up lattices."""
    for name in ("srtio3", "batio3", "sige", "gan"):
        train(out / "analysts" / name, worlds=[name], widths=Widths(members=1), steps=800)


def train_all(out: Path) -> None:
    train(out / "analyst")
    for name in TRAINED:
        train_agent(name, out / name)


INPUTS: dict[str, Callable[[Path], None]] = {
    "stem/replay": replay_worlds,
    "stem/transfer": specialists,
}
