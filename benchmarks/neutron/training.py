"""Group-relative policy gradient on a family's reward, after NeutronGym's appendix K."""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from probegym.analysts.checkpoints import train_in_stretches
from probegym.benchmarks.neutron import policy
from probegym.envs.neutron.env import NeutronEnv, Submission
from probegym.envs.neutron.task import family_task
from probegym.envs.task import make_instances
from probegym.kernels.batching import select
from probegym.physics.compiling import chunk_jit
from probegym.physics.devices import sharded
from probegym.physics.executor import Progress
from probegym.physics.files import PathLike
from probegym.physics.neutron.families import FAMILIES
from probegym.physics.seeds import check_seed, fold, stream

_STATES, _GROUP, _TURNS, _INSTANCES = 8, 8, 10, 300


def train_designer(
    task: str,
    out: PathLike,
    *,
    reward: str = "ladder",
    updates: int = 2000,
    seed: int = 0,
    instances: int = _INSTANCES,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Train a policy on a family's training instances. A second call resumes, and returns the
    record.

    Each update grades 8 designs at each of 8 states of the policy's own episodes. `log` gives, for
    each stretch of updates, the mean reward and the share of groups whose rewards differ.
    """
    made = family_task(task, reward=reward, steps=_TURNS)
    setup = made.record() | {"updates": updates, "seed": check_seed(seed), "instances": instances}
    head = {"format": policy.FORMAT, "format_version": policy.FORMAT_VERSION, "setup": setup}
    weights, env = policy.new_weights(made.env.family, seed), made.env
    pool = functools.cache(lambda: make_instances(made, "train", range(instances)))

    def stretch(weights: Any, state: Any, done: int, count: int) -> Any:
        key = stream(seed, "designer", done)
        weights, state, means = _stretch(env, pool(), weights, state, key, np.array(count), updates)
        names = "reward", "groups_with_spread"
        return weights, state, dict(zip(names, np.asarray(means).tolist(), strict=True))

    state = _optimiser(max(updates, 1)).init(weights)
    return train_in_stretches(Path(out), head, weights, state, stretch, progress)


def train_shipped(out: Path) -> None:
    """The policies that ship as `grpo` and `grpo_pass_fail`."""
    for name in (name for name, family in FAMILIES.items() if family.matching):
        for reward in ("ladder", "pass_fail"):
            train_designer(name, out / "neutron_policies" / f"{name}-{reward}", reward=reward)


def _optimiser(updates: int) -> Any:
    return optax.chain(
        optax.clip_by_global_norm(1), optax.adam(optax.cosine_decay_schedule(4e-3, updates, 0.05))
    )


@chunk_jit
def _stretch(
    env: NeutronEnv, pool: Any, weights: Any, state: Any, key: Array, count: Any, updates: int
) -> Any:
    family = env.family

    def opened(key: Array) -> Any:
        chosen = jax.random.randint(key, (_STATES,), 0, len(pool.key_data))
        return jax.vmap(lambda one: env.reset(one, one.key)[0])(
            jax.tree.map(lambda leaf: leaf[chosen], pool)
        )

    def update(index: Array, carry: Any) -> Any:
        weights, state, episodes, totals = carry

        def proposals(weights: Any) -> Any:
            parts = jax.vmap(lambda seen: policy.proposal(family, weights, seen))(episodes.feedback)
            return [part[:, None] for part in parts]

        mean, spread = proposals(weights)
        noise = jax.random.normal(fold(key, index), (_STATES, _GROUP, mean.shape[-1]), jnp.float32)
        places = mean + jnp.exp(spread) * noise
        tried: Any = jax.vmap(
            lambda episode, place: env.step(episode, Submission(family.from_unit(place))), (None, 0)
        )
        after, steps = sharded(jax.vmap(tried), episodes, places)
        scatter = steps.reward.std(1, keepdims=True)
        advantage = (steps.reward - steps.reward.mean(1, keepdims=True)) / jnp.where(
            scatter > 1e-3, scatter, jnp.inf
        )

        def loss(weights: Any) -> Array:
            mean, spread = proposals(weights)
            likelihood = -(((places - mean) * jnp.exp(-spread)) ** 2 / 2 + spread).sum(-1)
            return -(advantage * likelihood).mean()  # type: ignore[no-any-return]

        change, state = _optimiser(updates).update(jax.grad(loss)(weights), state)
        episodes = jax.tree.map(lambda leaf: leaf[:, 0], after)
        episodes = jax.vmap(select)(episodes.finished, opened(fold(key, "open", index)), episodes)
        totals += jnp.stack([steps.reward.mean(), (scatter > 1e-3).mean()]) / count
        return optax.apply_updates(weights, change), state, episodes, totals

    start = weights, state, opened(fold(key, "first")), jnp.zeros(2, jnp.float32)
    weights, state, _, means = jax.lax.fori_loop(0, count, update, start)
    return weights, state, means
