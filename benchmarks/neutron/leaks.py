"""Whether McStasBench's references reached a model: in a stored run, or in its training."""

from collections.abc import Iterable
from datetime import date
from typing import Any

from probegym.analysts.llm.model import Model
from probegym.benchmarks.llm.agents import named_model
from probegym.benchmarks.store import open_store
from probegym.envs.records import from_row, transcript_of
from probegym.oracle.neutron.contamination import audit, probe, transcribed
from probegym.physics.errors import InputError
from probegym.physics.files import PathLike


def audit_run(folder: PathLike) -> list[dict[str, Any]]:
    """A row for each episode on the workbench, from its record of calls and from its transcript.

    So a fetch counts as a leak if either lacks its refusal.
    """
    rows = []
    with open_store(folder) as store:
        setups = store.setups()
        for episode in store.episodes():
            cell, seed = episode["cell"], episode["seed"]
            trace = store.trace(cell, seed)
            if not setups[cell]["task"].startswith("neutron/") or not trace or "log" not in trace:
                continue
            transcript = transcript_of(trace)
            said = transcribed(transcript.messages) if transcript else ()
            found = audit([*from_row(trace["log"]), *said])._asdict()
            head = {"cell": cell, "seed": seed, "world": setups[cell]["settings"].get("world")}
            rows.append(head | {key: list(dict.fromkeys(own)) for key, own in found.items()})
    if not rows:
        raise InputError(f"{folder} has no finished episode of McStasBench. Evaluate one there.")
    return rows


def probe_memory(model: str | Model, worlds: Iterable[str] | None = None) -> dict[str, Any]:
    """Ask `llm:MODEL[,option=value]` for the published instruments, and score its `recall`."""
    ask = named_model(model) if isinstance(model, str) else model
    found = probe(ask, worlds)
    rows = {name: own._asdict() | {"memorised": own.memorised} for name, own in found.items()}
    return {"model": ask.record(), "date": str(date.today()), "recall": rows}
