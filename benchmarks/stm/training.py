"""Policy gradient on the batched tasks, each episode set against others of its instance."""

from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from probegym.analysts.checkpoints import train_in_stretches
from probegym.analysts.stm.tip_training import train_tip_classifier
from probegym.benchmarks.stm import policies
from probegym.envs.rollout import run_episodes
from probegym.envs.task import make_instances, make_task
from probegym.physics.errors import unknown_name
from probegym.physics.executor import Progress
from probegym.physics.files import PathLike
from probegym.physics.seeds import check_seed, fold, stream

TRAINED = ("tip_classifier", "tip_conditioning", "atom_manipulation")
_INSTANCES, _GROUPS, _GROUP = 2048, 16, 8
_STEP_COST = 0.01


def train_stm(
    what: str,
    out: PathLike,
    *,
    updates: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Train the tip classifier, or a batched task's policy, and return the run's record. A second
    call resumes it."""
    if (name := what.lower().removeprefix("stm/")) not in TRAINED:
        raise unknown_name("network", what, TRAINED)
    if name == TRAINED[0]:
        given = {} if updates is None else {"updates": updates}
        return train_tip_classifier(out, seed=seed, progress=progress, **given)
    task, updates = make_task(f"stm/{name}"), 500 if updates is None else updates
    policy = policies.network(task.env, policies.new_weights(check_seed(seed)), True)
    setup = task.record() | {"updates": updates, "seed": seed}
    head = {"format": policies.FORMAT, "format_version": policies.FORMAT_VERSION, "setup": setup}
    pool = make_instances(task, "train", range(min(_INSTANCES, max(updates, 1) * _GROUPS)))

    def stretch(weights: Any, state: Any, done: int, count: int) -> Any:
        key = stream(seed, "stm policy", done)
        *after, mean = _stretch(
            task.env, pool, policy, weights, state, key, jnp.int32(count), updates
        )
        return *after, {"score": float(mean)}

    state = _optimiser(max(updates, 1)).init(policy.weights)
    return train_in_stretches(Path(out), head, policy.weights, state, stretch, progress)


def train_shipped(out: Path) -> None:
    """The weights that ship. The conditioner sees through the classifier that is installed."""
    for what in TRAINED:
        train_stm(what, out / "stm_weights" / what)


def _optimiser(updates: int) -> Any:
    return optax.chain(
        optax.clip_by_global_norm(1), optax.adam(optax.cosine_decay_schedule(5e-3, updates, 0.05))
    )


@eqx.filter_jit
def _stretch(
    env: Any,
    pool: Any,
    policy: Any,
    weights: Any,
    state: Any,
    key: Array,
    count: Array,
    updates: int,
) -> Any:
    def update(index: Array, carry: Any) -> Any:
        weights, state, total = carry
        chosen = jax.random.randint(fold(key, index, "which"), (_GROUPS,), 0, len(pool.key_data))
        instances = jax.tree.map(lambda leaf: leaf[jnp.repeat(chosen, _GROUP)], pool)
        keys = jax.random.split(fold(key, index), _GROUPS * _GROUP)
        own = eqx.tree_at(lambda p: p.weights, policy, weights)
        result = run_episodes(env, instances, own, keys=keys, keep="memory")
        returns = (result.scores - _STEP_COST * result.active.sum(1)).reshape(_GROUPS, _GROUP)
        advantages = (returns - returns.mean(1, keepdims=True)).reshape(-1, 1) * result.active

        def loss(weights: Any) -> Array:
            each = jax.vmap(jax.vmap(policies.log_likelihood, (None, 0)), (None, 0))
            return -jnp.mean(advantages * each(weights, result.trajectory))

        change, state = _optimiser(updates).update(jax.grad(loss)(weights), state)
        return optax.apply_updates(weights, change), state, total + result.scores.mean() / count

    return jax.lax.fori_loop(0, count, update, (weights, state, jnp.float32(0)))
