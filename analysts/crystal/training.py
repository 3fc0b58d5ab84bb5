"""Training the network on the five standard views. A killed run resumes."""

import functools
import hashlib
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pydantic
from jaxtyping import Array

from probegym.analysts.checkpoints import restore, save_progress, to_resume
from probegym.analysts.crystal import network
from probegym.physics.compiling import chunk_jit
from probegym.physics.crystal.crystal import CrystalsLike, read_crystals
from probegym.physics.crystal.generator import generate_balanced
from probegym.physics.crystal.render import render_all
from probegym.physics.crystal.symmetry import GROUP_SYSTEMS, stable_labels
from probegym.physics.devices import sharded
from probegym.physics.errors import InputError
from probegym.physics.executor import Progress
from probegym.physics.files import PathLike, check_writable
from probegym.physics.seeds import SEED_LIMIT, host_stream, stream
from probegym.physics.settings import Settings

_ROUND = 500


class Schedule(Settings):
    """Each view is an example. Without structures, so many `crystals` are generated."""

    crystals: int = pydantic.Field(5600, ge=7, le=20_000)
    steps: int = pydantic.Field(4000, ge=1, le=10**7)
    batch: int = pydantic.Field(64, ge=1, le=4096)
    learning_rate: float = pydantic.Field(2e-3, gt=0, le=1)
    seed: int = pydantic.Field(0, ge=0, lt=SEED_LIMIT)


def train_classifier(
    out: PathLike,
    structures: CrystalsLike | None = None,
    *,
    progress: Progress | None = None,
    **schedule: Any,
) -> dict[str, Any]:
    """Train the crystal network into a folder, or go on from its last checkpoint.

    It learns from generated crystals of the train split, or from those of `structures` whose labels
    are stable. Returns the record of the run.
    """
    plan, out = Schedule(**schedule), Path(out)
    check_writable(out)
    own = None if structures is None else read_crystals(structures)
    digest = own and hashlib.sha256(b"".join(c.positions_a.tobytes() for c in own)).hexdigest()[:16]
    setup = {"schedule": plan.model_dump(), "structures": digest}
    fresh = {"format": network.FORMAT, "format_version": network.FORMAT_VERSION, "setup": setup}
    last, record = to_resume(out, fresh | {"step": 0, "losses": []})
    if last is not None and last.name == "final":
        return record
    rate = optax.warmup_cosine_decay_schedule(
        0, plan.learning_rate, plan.steps // 25, plan.steps + 1
    )
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(rate, weight_decay=0.1))
    parameters = network.initial_parameters(stream(plan.seed, "weights"))
    state = optimiser.init(parameters)
    if last is not None:
        parameters, state = restore(last, "weights", parameters), restore(last, "optimiser", state)

    pairs = generate_balanced(range(plan.crystals)) if own is None else stable_labels(own)
    shrink, groups = chunk_jit(network.thumbnail), np.repeat([group for _, group in pairs], 5)
    thumbnails = np.empty((len(groups), network.SIZE, network.SIZE, 4), np.uint8)
    for index, views in enumerate(render_all([crystal for crystal, _ in pairs], size=384)):
        thumbnails[5 * index : 5 * index + 5] = [shrink(image) for image in views.images]

    @jax.jit
    def step(parameters: Any, state: Any, images: Array, labels: Array) -> tuple[Any, Any, Array]:
        loss, gradient = jax.value_and_grad(_loss)(parameters, images, labels)
        updates, state = optimiser.update(gradient, state, parameters)
        return optax.apply_updates(parameters, updates), state, loss

    while (first := record["step"]) < plan.steps:
        rng, losses = host_stream(plan.seed, "classifier", first), []
        for done in range(first, min(first + _ROUND, plan.steps)):
            chosen = rng.integers(len(groups), size=plan.batch)
            parameters, state, loss = step(parameters, state, thumbnails[chosen], groups[chosen])
            losses.append(loss)
            if progress is not None:
                progress(done + 1, plan.steps)
        if not np.isfinite(losses := jax.device_get(losses)).all():
            raise InputError("Training diverged. Lower the learning rate, in a new folder.")
        record |= {"step": done + 1, "losses": [*record["losses"], float(np.mean(losses))]}
        if done + 1 < plan.steps:
            save_progress(out, done + 1, record, weights=parameters, optimiser=state)
    save_progress(out, None, record, weights=parameters)
    return record


def _loss(parameters: Any, thumbnails: Array, groups: Array) -> Array:
    """The cross-entropy of the system, and a fifth of that of the group within it."""
    systems, within = sharded(functools.partial(network.log_chances, parameters), thumbnails)
    rows = jnp.arange(len(groups))
    right = systems[rows, jnp.asarray(GROUP_SYSTEMS)[groups] - 1] + 0.2 * within[rows, groups - 1]
    return -right.mean()
