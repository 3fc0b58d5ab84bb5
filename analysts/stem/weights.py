"""The trained analyst's weights, and their checkpoints in Orbax's format."""

import functools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
import orbax.checkpoint as ocp

from probegym.analysts.stem.networks import HIDDEN, Networks, Widths, initial_parameters, networks
from probegym.physics.errors import InputError

FORMAT, FORMAT_VERSION = "probegym/stem-analyst", 1
SHIPPED = "v1"
"""Changes whenever the shipped weights do."""
FAMILIAR = 3
"""The router's first classes, each of which has a cloud of known examples."""

PathLike = str | os.PathLike[str]


class Weights(eqx.Module):
    """`familiar` describes the router's hidden layer on known images: for each class a mean, and
    a matrix that takes the differences from it into the unit ball.
    """

    parameters: Any
    familiar: dict[str, Any]
    widths: Widths = eqx.field(static=True)

    @classmethod
    def untrained(cls, widths: Widths, key: Any) -> "Weights":
        familiar = {
            "means": np.zeros((FAMILIAR, HIDDEN), np.float32),
            "whitening": np.zeros((FAMILIAR, HIDDEN, HIDDEN), np.float32),
        }
        return cls(initial_parameters(widths, key), familiar, widths)

    @property
    def nets(self) -> Networks:
        return networks(self.widths, self.parameters)


def save_checkpoint(folder: Path, weights: Weights, record: dict[str, Any], **more: Any) -> None:
    """Write a new folder, which appears whole or not at all. `more` are further trees of arrays."""
    record = {"format": FORMAT, "format_version": FORMAT_VERSION, **record}
    record["widths"] = weights.widths.model_dump()
    trees = {"weights": weights, **more}
    parts = {name: ocp.args.StandardSave(_flat(tree)) for name, tree in trees.items()}
    with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as saver:
        saver.save(folder.absolute(), ocp.args.Composite(record=ocp.args.JsonSave(record), **parts))


def read_record(folder: Path) -> dict[str, Any]:
    """What a checkpoint says of itself: its format, widths and training."""
    with _refusing(folder):
        record: dict[str, Any] = json.loads((folder / "record/metadata").read_bytes())
        if (record["format"], record["format_version"]) != (FORMAT, FORMAT_VERSION):
            raise InputError(f"{folder} was written by a newer probegym. Upgrade to read it.")
    return record


def restore(folder: Path, name: str, like: Any) -> Any:
    """One tree of a checkpoint, given another of the same shapes."""
    wanted = _flat(jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like))
    with _refusing(folder), ocp.Checkpointer(ocp.StandardCheckpointHandler()) as reader:
        found = reader.restore((folder / name).absolute(), ocp.args.StandardRestore(wanted))
    return jax.tree.unflatten(jax.tree.structure(like), [found[key] for key in wanted])


def load_weights(folder: PathLike | None = None) -> Weights:
    """The shipped weights, or those that `train` left in a folder."""
    if folder is None:
        return _shipped()
    folder = Path(folder)
    if (folder / "final").exists():
        folder /= "final"
    widths = Widths(**read_record(folder)["widths"])
    like = eqx.filter_eval_shape(Weights.untrained, widths, jax.random.key(0))
    loaded: Weights = restore(folder, "weights", like)
    return loaded


@functools.cache
def _shipped() -> Weights:
    return load_weights(str(resources.files("probegym.analysts.stem") / f"shipped/{SHIPPED}"))


def _flat(tree: Any) -> dict[str, np.ndarray]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="-"): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


@contextmanager
def _refusing(folder: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Orbax raises many types, the base class among them.
        raise InputError(
            f"{folder} holds no whole analyst ({str(error)[:160]}). Give the folder of a finished "
            "`probegym stem train`."
        ) from None
