"""Training the analyst on fresh worlds, or fine-tuning it on a user's. A killed run resumes."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pydantic
from jaxtyping import Array

from probegym.analysts.checkpoints import restore, save_progress, to_resume
from probegym.analysts.stem.losses import losses, router_features
from probegym.analysts.stem.networks import Widths, networks
from probegym.analysts.stem.scenes import Scene, lattice_scene, strange_scene, world_scenes
from probegym.analysts.stem.weights import FAMILIAR, FORMAT, FORMAT_VERSION, Weights, load_weights
from probegym.kernels.batching import select
from probegym.physics.compiling import chunk_jit
from probegym.physics.errors import InputError
from probegym.physics.executor import Executor, Progress
from probegym.physics.files import PathLike, check_writable
from probegym.physics.seeds import SEED_LIMIT, fold, host_stream, stream
from probegym.physics.settings import Settings
from probegym.physics.stem.measurement import PIXEL_NM
from probegym.physics.stem.worlds.materials import DIFFICULTIES, MATERIALS
from probegym.physics.stem.worlds.settings import WorldSettings

_USES = 5
"""How many times each scene is shown, on average."""

Pool = dict[str, list[Scene]]


class Schedule(Settings):
    """Each of `steps` takes `batch` crystal tiles, with particle and strange ones in proportion.

    Every `round_steps` the worlds are drawn anew and a checkpoint is written.
    """

    steps: Annotated[int, pydantic.Field(ge=1, le=10**8)] = 12_000
    batch: Annotated[int, pydantic.Field(ge=8, le=4096, multiple_of=8)] = 16
    learning_rate: Annotated[float, pydantic.Field(gt=0, le=1)] = 2e-3
    round_steps: Annotated[int, pydantic.Field(ge=1, le=1000)] = 200
    seed: Annotated[int, pydantic.Field(ge=0, lt=SEED_LIMIT)] = 0

    @property
    def chunks(self) -> int:
        """The parts of a batch that cores or cards share. They do not depend on the machine."""
        return max(self.batch // 8, 2)


def train(
    out: PathLike,
    *,
    worlds: Sequence[Any] = (),
    start: PathLike | None = None,
    widths: Widths | None = None,
    progress: Progress | None = None,
    **schedule: Any,
) -> dict[str, Any]:
    """Train into a folder, or go on from its last checkpoint, and return the record of the run.

    With `worlds` (names, structures, world files or `WorldSettings`) it fine-tunes the shipped
    weights, or those in `start`, unless `widths` asks for new networks.
    """
    if start is not None and widths is not None:
        raise InputError(
            "The weights to start from have their widths already. Drop one of the two."
        )
    tuning = widths is None and (bool(worlds) or start is not None)
    gentle: dict[str, Any] = {"steps": 600, "learning_rate": 5e-4} if tuning else {}
    plan, out = Schedule(**gentle | schedule), Path(out)
    check_writable(out)
    sources = [w if isinstance(w, WorldSettings) else WorldSettings(world=w) for w in worlds]
    if tuning:
        weights = load_weights(start)
    else:
        weights = Weights.untrained(widths or Widths(), stream(plan.seed, "weights"))
    setup = {
        "schedule": plan.model_dump(),
        "worlds": [source.model_dump(mode="json") for source in sources],
        "start": str(start or "shipped") if tuning else weights.widths.model_dump(),
    }
    fresh = {"format": FORMAT, "format_version": FORMAT_VERSION, "setup": setup, "step": 0}
    last, record = to_resume(out, fresh | {"losses": [], "widths": weights.widths.model_dump()})
    state = _optimiser(plan).init(weights.parameters)
    if last is not None:
        if last.name == "final":
            return record
        weights, state = restore(last, "weights", weights), restore(last, "optimiser", state)

    executor, parameters, pool = Executor(), weights.parameters, None
    while (first := record["step"]) < plan.steps:
        steps = range(first, min(first + plan.round_steps, plan.steps))
        rng = host_stream(plan.seed, "train", "analyst", first)
        pool, history = _pool(sources, len(steps) * plan.batch // _USES, rng), []
        for step in steps:
            chunks = _chunks(pool, plan, rng, stream(plan.seed, "examples", step), plan.chunks)
            results = executor.stacked(_gradient, chunks, weights.widths, parameters)
            parameters, state, sound = _update(plan, parameters, state, results)
            history.append((sound, results[0]))
            if progress is not None:
                progress(step + 1, plan.steps)
        kept = [parts for sound, parts in jax.device_get(history) if sound]
        if len(kept) < len(steps) / 2:
            raise InputError("Training diverged. Lower the learning rate, in a new folder.")
        means = {name: float(np.mean([parts[name] for parts in kept])) for name in kept[0]}
        record |= {"step": steps.stop, "losses": [*record["losses"], means]}
        weights = dataclasses.replace(weights, parameters=parameters)
        if steps.stop < plan.steps:
            save_progress(out, steps.stop, record, weights=weights, optimiser=state)
    assert pool is not None
    chunks = _chunks(pool, plan, rng, stream(plan.seed, "familiar"), min(2 * plan.steps, 600))
    features = executor.map(_features, chunks, weights.widths, parameters)
    familiar = _clouds(*map(np.concatenate, zip(*features, strict=True)))
    save_progress(out, None, record, weights=dataclasses.replace(weights, familiar=familiar))
    return to_resume(out, record)[1]


def _pool(given: Sequence[WorldSettings], count: int, rng: np.random.Generator) -> Pool:
    """About `count` crystal scenes, a third of them made up. Particles and strange scenes are
    always there too, so that the router does not forget them.
    """
    every = [
        WorldSettings(world=name, difficulty=level, pixel_nm=PIXEL_NM)
        for name in (("pt",) if given else MATERIALS)
        for level in DIFFICULTIES
    ]
    pool: Pool = {
        "crystal": [lattice_scene(rng) for _ in range(count // 3 + 1)],
        "particle": [],
        "strange": [strange_scene(rng) for _ in range(count // 12 + 1)],
    }
    for kind in ("crystal", "particle"):
        mine = [s for s in (*given, *every) if s.has_particles == (kind == "particle")]
        for source in mine:
            scenes = 2 * count // (3 * len(mine)) + 1
            pool[kind] += world_scenes(source.make(rng), source.level.dose_e_per_a2, scenes, rng)
    return pool


def _chunks(
    pool: Pool, plan: Schedule, rng: np.random.Generator, key: Array, count: int
) -> Iterator[tuple[dict[str, Scene], Array]]:
    size = plan.batch // plan.chunks
    sizes = {"crystal": size, "particle": 3 * size // 2, "strange": max(size // 8, 1)}
    for index in range(count):
        chosen = {
            k: [pool[k][i] for i in rng.integers(len(pool[k]), size=n)] for k, n in sizes.items()
        }
        yield (
            {k: jax.tree.map(lambda *leaves: np.stack(leaves), *v) for k, v in chosen.items()},
            fold(key, index),
        )


@chunk_jit
def _gradient(widths: Widths, parameters: Any, chunk: Any) -> tuple[dict[str, Array], Any]:
    def total(parameters: Any) -> tuple[Array, dict[str, Array]]:
        parts = losses(networks(widths, parameters), *chunk)
        return sum(parts.values(), start=np.float32(0)), parts  # type: ignore[return-value]

    gradient, parts = jax.grad(total, has_aux=True)(parameters)
    return parts, gradient


@chunk_jit
def _features(widths: Widths, parameters: Any, chunk: Any) -> tuple[Array, Array]:
    return router_features(networks(widths, parameters), *chunk)


def _optimiser(plan: Schedule) -> optax.GradientTransformation:
    rate = optax.warmup_cosine_decay_schedule(
        0, plan.learning_rate, plan.steps // 50, plan.steps + 1, plan.learning_rate / 100
    )
    return optax.adamw(rate, b2=0.99, weight_decay=0.02)


@eqx.filter_jit
def _update(plan: Schedule, parameters: Any, state: Any, results: Any) -> tuple[Any, Any, Array]:
    """Each network's gradient is clipped alone, since their losses differ in scale.

    A step with a NaN is passed over, so that one tile does not cost the run.
    """
    sound = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(results)]).all()
    mean = jax.tree.map(lambda rows: rows.mean(0), results[1])
    clip = optax.clip_by_global_norm(1.0)
    clipped = {name: clip.update(part, optax.EmptyState())[0] for name, part in mean.items()}
    updates, after = _optimiser(plan).update(clipped, state, parameters)
    stepped = optax.apply_updates(parameters, updates), after
    return *select(sound, stepped, (parameters, state)), sound


def _clouds(features: np.ndarray, classes: np.ndarray) -> dict[str, np.ndarray]:
    """For each familiar class, the ellipsoid that holds 99.5% of its examples."""
    means, matrices = [], []
    for index in range(FAMILIAR):
        own = features[classes[:, index] > 0] if classes[:, index].sum() > 1 else features
        means.append(own.mean(axis=0))
        values, vectors = np.linalg.eigh(np.cov(own.T))
        matrix = vectors / np.sqrt(values.clip(0) + 1e-3 * values.mean() + 1e-9)
        radii = np.linalg.norm((own - means[-1]) @ matrix, axis=1)
        matrices.append(matrix / max(np.quantile(radii, 0.995), 1e-6))
    return {"means": np.array(means, "f4"), "whitening": np.array(matrices, "f4")}
