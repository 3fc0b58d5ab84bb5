"""Checkpoints in Orbax's format: named trees of arrays, and a record of what they are."""

import json
import shutil
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from importlib import resources
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
import pydantic

from probegym.physics.errors import InputError
from probegym.physics.executor import Progress
from probegym.physics.files import PathLike, check_writable
from probegym.physics.reading import check_version, read_json, refusing

MAX_RECORD_BYTES = 2**26
_SAVE_EVERY = 250
_CURE = "Give the folder of a finished training run."


def save(folder: Path, record: dict[str, Any], **trees: Any) -> None:
    """Write a new folder, which appears whole or not at all."""
    parts = {name: ocp.args.StandardSave(_flat(tree)) for name, tree in trees.items()}
    with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as saver:
        saver.save(folder.absolute(), ocp.args.Composite(record=ocp.args.JsonSave(record), **parts))


def read_record(folder: Path, formats: Mapping[str, int], **fields: Any) -> dict[str, Any]:
    """What a checkpoint says of itself.

    `formats` gives the version of each that will do, and `fields` the types of what it must hold.
    """
    if not (folder / "record/metadata").is_file():
        raise InputError(f"{folder} holds no whole checkpoint. {_CURE}")
    with _refusing(folder):
        record = read_json(folder / "record/metadata", MAX_RECORD_BYTES)
        if record["format"] not in formats:
            wanted = " or ".join(formats)
            raise InputError(f"{folder} holds a {record['format']!s:.60}, not a {wanted}.")
        check_version(folder, record["format_version"], formats[record["format"]])
        for name, kind in fields.items():
            pydantic.TypeAdapter(kind).validate_python(record[name], strict=True)
    return record


def restore(folder: Path, name: str, like: Any) -> Any:
    """One tree of a checkpoint, given another of the same shapes."""
    wanted = _flat(jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like))
    with _refusing(folder), ocp.Checkpointer(ocp.StandardCheckpointHandler()) as reader:
        found = reader.restore((folder / name).absolute(), ocp.args.StandardRestore(wanted))
    return jax.tree.unflatten(jax.tree.structure(like), [found[key] for key in wanted])


def finished(folder: Path) -> Path:
    """The last checkpoint of a finished run, or the folder itself if it is no run's."""
    return folder / "final" if (folder / "final").exists() else folder


def shipped(package: str, name: str) -> Path:
    """The folder of weights that come with probegym."""
    return Path(str(resources.files(f"probegym.{package}")), "shipped", name)


def trained_weights(
    folder: PathLike, formats: Mapping[str, int], like: Any, task: str | None = None
) -> Any:
    """The weights of a finished run. With `task`, a policy for any other is refused."""
    record = read_record(last := finished(Path(folder)), formats, **{"setup": dict} if task else {})
    if task and (own := record["setup"].get("task")) != task:
        raise InputError(f"The policy in {folder} was trained on {own!s:.60}, and fits no other.")
    return restore(last, "weights", like)


def to_resume(run: Path, fresh: dict[str, Any]) -> tuple[Path | None, dict[str, Any]]:
    """A run's last checkpoint and its record, or else None and the `fresh` record.

    A run whose `setup` differs from that record's is refused.
    """
    last = run / "final" if (run / "final").exists() else next(reversed(_steps(run)), None)
    if last is None:
        return None, fresh
    stored = read_record(last, {fresh["format"]: fresh["format_version"]}, setup=dict)
    if stored["setup"] != json.loads(json.dumps(fresh["setup"])):
        raise InputError(f"{run} holds a run with other settings. Choose a new folder.")
    return last, stored


def save_progress(run: Path, step: int | None, record: dict[str, Any], **trees: Any) -> None:
    """Add a checkpoint to a run, the final one if `step` is None, and drop the earlier ones."""
    earlier = _steps(run)
    save(run / ("final" if step is None else f"step-{step}"), record, **trees)
    for path in earlier:
        shutil.rmtree(path)


def train_in_stretches(
    run: Path,
    head: dict[str, Any],
    weights: Any,
    state: Any,
    stretch: Callable[[Any, Any, int, int], tuple[Any, Any, dict[str, float]]],
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Make the `updates` of the head's `setup`, or those that a run lacks, and return its record.

    `stretch(weights, state, done, count)` returns the new weights and optimiser's state, and an
    entry for the log. Each stretch is saved.
    """
    if not 1 <= (updates := head["setup"]["updates"]) <= 10**7:
        raise InputError(f"updates is from 1 to 10,000,000; got {updates}.")
    check_writable(run)
    last, record = to_resume(run, head | {"done": 0, "log": []})
    if last is not None and record["done"] < updates:
        weights, state = restore(last, "weights", weights), restore(last, "optimiser", state)
    while (done := record["done"]) < updates:
        count = min(_SAVE_EVERY, updates - done)
        weights, state, entry = stretch(weights, state, done, count)
        record |= {"done": done + count, "log": [*record["log"], entry]}
        final = record["done"] == updates
        trees = {"weights": weights} | ({} if final else {"optimiser": state})
        save_progress(run, None if final else record["done"], record, **trees)
        if progress is not None:
            progress(record["done"], updates)
    return record


def _steps(run: Path) -> list[Path]:
    """In order. Orbax gives an unfinished one another name."""
    found = (path for path in run.glob("step-*") if path.name[5:].isdecimal())
    return sorted(found, key=lambda path: int(path.name[5:]))


def _flat(tree: Any) -> dict[str, np.ndarray]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="-"): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _refusing(folder: Path) -> AbstractContextManager[None]:
    return refusing(f"{folder} holds no whole checkpoint", _CURE)
