"""The trained analyst's weights."""

import functools
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from probegym.analysts.checkpoints import finished, read_record, restore, shipped
from probegym.analysts.parameters import shapes_of
from probegym.analysts.stem.networks import HIDDEN, Networks, Widths, initial_parameters, networks
from probegym.physics.files import PathLike

FORMAT, FORMAT_VERSION = "probegym/stem-analyst", 1
SHIPPED = "v1"
"""Changes whenever the shipped weights do."""
FAMILIAR = 3
"""The router's first classes, each of which has a cloud of known examples."""


class Weights(eqx.Module):
    """`familiar` describes the router's hidden layer on known images: for each class a mean, and
    a matrix that takes the differences from it into the unit ball.
    """

    parameters: Any
    familiar: dict[str, Any]
    widths: Widths = eqx.field(static=True)

    @classmethod
    def untrained(cls, widths: Widths, key: Any) -> "Weights":
        return cls(initial_parameters(widths, key), _nothing_familiar(), widths)

    def with_one_finder(self) -> "Weights":
        """Without the ensemble, and so without its measure of doubt."""
        parameters = self.parameters | {"finders": {0: self.parameters["finders"][0]}}
        return Weights(parameters, self.familiar, self.widths.model_copy(update={"members": 1}))

    @property
    def nets(self) -> Networks:
        return networks(self.widths, self.parameters)


def load_weights(folder: PathLike | None = None) -> Weights:
    """The shipped weights, or those that `train` left in a folder."""
    if folder is None:
        return _shipped()
    folder = finished(Path(folder))
    widths = Widths(**read_record(folder, {FORMAT: FORMAT_VERSION}, widths=dict)["widths"])
    like = Weights(shapes_of(Networks, widths), _nothing_familiar(), widths)
    with jax.ensure_compile_time_eval():
        loaded: Weights = jax.device_put(restore(folder, "weights", like))
    return loaded


@functools.cache
def _shipped() -> Weights:
    return load_weights(shipped("analysts.stem", SHIPPED))


def _nothing_familiar() -> dict[str, Any]:
    return {
        "means": np.zeros((FAMILIAR, HIDDEN), np.float32),
        "whitening": np.zeros((FAMILIAR, HIDDEN, HIDDEN), np.float32),
    }
