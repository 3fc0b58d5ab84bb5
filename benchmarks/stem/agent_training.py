"""One way in to the training of every STEM navigator."""

from collections.abc import Sequence
from typing import Any

from probegym.benchmarks.stem import reinforcement, scan_training
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.files import PathLike

TRAINED = ("learned", *reinforcement.ALGORITHMS)


def train_agent(
    agent: str,
    out: PathLike,
    *,
    worlds: Sequence[dict[str, Any]] | None = None,
    settings: dict[str, Any] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Train one of `TRAINED` into a folder, by default as the shipped one was.

    Each of `worlds` is a set of task settings, and `settings` apply to them all. `options` are
    those of `train_policy` or `train_baseline`, and of their `Schedule`.
    """
    if (agent := agent.lower()) not in TRAINED:
        raise unknown_name("agent to train", agent, TRAINED)
    usual = scan_training.WORLDS if agent == "learned" else reinforcement.WORLDS
    chosen = [world | (settings or {}) for world in (usual if worlds is None else worlds)]
    if not chosen:
        raise InputError("There are no worlds. Give at least one.")
    if agent == "learned":
        return scan_training.train_policy(out, chosen, **options)
    return reinforcement.train_baseline(agent, out, chosen, **options)
