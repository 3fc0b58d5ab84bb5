"""PPO in one compiled call: rollouts that reset to fresh worlds, advantages and updates.

    python examples/ppo.py out/ppo
    probegym eval stem/defect_census --agent out/ppo+columns --set tiles=8 --set budget=10

The policy has STEMGym's 192 choices. The reward is each step's gain in DEC-AUC.
"""

import dataclasses
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import probegym as pg

LANES, WORLDS, STEPS = 8, 48, 64
"""An update takes STEPS actions in each of LANES lanes, and has WORLDS new worlds to reset to."""
EPOCHS, CLIP, GAMMA, LAMBDA, ENTROPY = 8, 0.2, 0.99, 0.9, 0.003


def advantages(rewards, values, next_values, ended):
    """Generalised advantage estimates along each lane. The arrays are [lane, step]."""

    def back(later, step):
        reward, value, next_value, end = step
        now = reward - value + GAMMA * ~end * (next_value + LAMBDA * later)
        return now, now

    steps = rewards.T, values.T, next_values.T, ended.T
    return jax.lax.scan(back, jnp.zeros(len(rewards)), steps, reverse=True)[1].T


def judged(networks, features, choices):
    """The log probability of each choice, the entropy and the value."""
    policy, critic = networks
    log_odds = jax.nn.log_softmax(policy.outputs(features))
    chosen = jnp.take_along_axis(log_odds, choices[..., None], -1)[..., 0]
    entropy = -jnp.sum(jnp.exp(log_odds) * log_odds, axis=-1)
    return chosen, entropy, jax.vmap(jax.vmap(critic))(features)


def loss(networks, features, choices, old, gains, returns, active):
    chosen, entropy, values = judged(networks, features, choices)
    ratio = jnp.exp(chosen - old)
    surrogate = jnp.minimum(ratio * gains, ratio.clip(1 - CLIP, 1 + CLIP) * gains)
    return jnp.mean((values - returns) ** 2 - surrogate - ENTROPY * entropy, where=active)


@eqx.filter_jit
def train(env, analyst, worlds, key):
    """`worlds` are instances stacked as [update, world]. Each update's mean score is returned."""
    policy_key, critic_key = jax.random.split(key)
    policy = pg.NetworkPolicy.new(env, policy_key)
    critic = eqx.nn.Linear(len(policy.layers[0][0]), "scalar", key=critic_key)
    optimiser = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(3e-3))

    def keep(step):
        seen = policy.features(step.before), policy.features(step.observation)
        return *seen, step.memory, step.terminated | step.truncated

    def update(carry, instances):
        played = pg.rollout(
            env, instances, carry[0][0], analyst, parallel=LANES, horizon=STEPS, keep=keep
        )
        features, next_features, choices, ended = played.trajectory
        old, _, values = judged(carry[0], features, choices)
        next_values = judged(carry[0], next_features, choices)[2]
        gains = advantages(10 * played.rewards, values, next_values, ended)
        mean, deviation = gains.mean(where=played.active), gains.std(where=played.active)
        batch = features, choices, old, (gains - mean) / (deviation + 1e-8), gains + values

        def epoch(carry, _):
            networks, state = carry
            changes, state = optimiser.update(
                jax.grad(loss)(networks, *batch, played.active), state
            )
            return (optax.apply_updates(networks, changes), state), None

        return jax.lax.scan(epoch, carry, length=EPOCHS)[0], played.scores.mean(
            where=played.status == 0
        )

    start = (policy, critic), optimiser.init((policy, critic))
    ((trained, _), _), scores = jax.lax.scan(update, start, worlds)
    return dataclasses.replace(policy, layers=trained.layers), scores


def main(out, updates=60):
    if Path(out).exists():
        sys.exit(f"{out} exists already. Choose a new folder.")
    task = pg.make_task("stem/defect_census", tiles=8, budget=10)
    instances = pg.make_instances(task, "train", range(updates * WORLDS))
    worlds = jax.tree.map(lambda leaf: leaf.reshape(updates, WORLDS, *leaf.shape[1:]), instances)
    policy, scores = train(task.env, pg.ColumnAnalyst(), worlds, jax.random.key(0))
    policy.save(out)
    print(
        f"Mean score in training: {scores[:3].mean():.3f} at first, {scores[-3:].mean():.3f} last"
    )
    return scores


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "out/ppo")
