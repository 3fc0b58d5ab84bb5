"""A batch of whole episodes in one compiled call, sharded over the local devices."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from probegym.envs.core import Env, Instance, Status, Timestep
from probegym.kernels.batching import any_member, select
from probegym.physics.checks import whole
from probegym.physics.devices import sharded, staying
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.seeds import fold

Policy = Callable[[Any, Any, Any, Array], tuple[Any, Any]]
"""`policy(memory, observation, findings, key)` returns its new memory and an action."""

Analyst = Callable[[Any, Any], tuple[Any, Any]]
"""`analyst(memory, observation)` returns its new memory and all its findings so far."""


class Step(Timestep):
    """One action: the observation `before` it, its outcome, and the findings and the policy's
    memory after it."""

    before: Any
    action: Any
    memory: Any
    findings: Any


Keep = Callable[[Step], Any] | str | Sequence[str]


class Rollout(eqx.Module):
    """The first four fields have a row for each instance; `status` joins the flags of all steps.

    The others have a row for each lane, which without `parallel` is one instance's. They hold
    zeros where `active` is false. `episodes` says which instance each step belongs to.
    """

    scores: Float[Array, " episode"]
    status: Int[Array, " episode"]
    summary: dict[str, Array]
    findings: Any
    rewards: Float[Array, "lane step"]
    active: Bool[Array, "lane step"]
    episodes: Int[Array, "lane step"]
    trajectory: Any


class _Lane(eqx.Module):
    state: Any
    observation: Any
    policy_memory: Any
    analyst_memory: Any
    key: Array
    episode: Array
    index: Array
    status: Array
    active: Array


def run_episodes(
    env: Env,
    instances: Instance,
    policy: Policy,
    analyst: Analyst | None = None,
    *,
    keys: Array | None = None,
    horizon: int | None = None,
    keep: Keep | None = None,
    parallel: int | None = None,
) -> Rollout:
    """Run every instance to its end. Policy and analyst see observations, never the state.

    A memory starts as the callable's `initial(key)` if it has that method, else as None.
    `keys`, one an episode, replace the instances' own. `keep` picks what to record of each `Step`:
    it is a function, or names such as "action.dwell". Gradients flow through the measurements to
    the policy's parameters.

    With `parallel`, so many lanes run, and each resets to the next unused instance when its episode
    ends. A lane takes `horizon` actions at most, by default `env.horizon` for each of its episodes.
    An episode that outlasts them is flagged `CUT_SHORT`; so is one never begun, with a NaN score.

    Each local device takes a share of the lanes.
    """
    given = instances.key if keys is None else keys
    for name, value in {"parallel": parallel, "horizon": horizon}.items():
        if value is not None:
            whole(name, value, 1)
    if len(given) != len(instances.key_data):
        raise InputError(f"Give a key for each of {len(instances.key_data)} instances.")
    run = functools.partial(_lanes, env, policy, analyst, horizon, keep)
    numbers = jnp.arange(len(given), dtype=jnp.int32)
    if parallel is not None and parallel < len(given):
        return run(parallel, instances, given, numbers)
    return sharded(lambda *own: run(len(own[1]), *own), instances, given, numbers)


def _lanes(
    env: Env,
    policy: Policy,
    analyst: Analyst | None,
    horizon: int | None,
    keep: Keep | None,
    width: int,
    instances: Instance,
    given: Array,
    numbers: Array,
) -> Rollout:
    """With a lane for each episode, this is one device's share, and it never waits for another.

    Fewer lanes take their episodes from one queue, so then each step is sharded instead.
    """
    count = len(given)

    def begin(instance: Instance, key: Array, episode: Array) -> _Lane:
        parts = {"policy": policy, "analyst": analyst}
        memories = [first_memory(part, fold(key, name, "initial")) for name, part in parts.items()]
        counters = jnp.uint32(0), jnp.int32(0), jnp.bool_(True)
        return _Lane(*env.reset(instance, key), memories[0], memories[1], key, episode, *counters)

    def act(lane: _Lane) -> tuple[_Lane, Any]:
        key, analyst_memory = fold(lane.key, "policy", lane.index), lane.analyst_memory
        memory, action = policy(lane.policy_memory, lane.observation, env.findings(lane.state), key)
        state, outcome = env.step(lane.state, action)
        if analyst is not None:
            analyst_memory, findings = analyst(analyst_memory, outcome.observation)
            state, gain = env.report(state, findings)
            outcome = dataclasses.replace(outcome, reward=outcome.reward + gain)
        step = Step(
            **vars(outcome),
            before=lane.observation,
            action=action,
            memory=memory,
            findings=env.findings(state),
        )
        record = jax.tree.map(
            lambda leaf: jnp.where(lane.active, leaf, jnp.zeros_like(leaf)),
            (step.reward, lane.active, lane.episode, _kept(keep, step)),
        )
        return dataclasses.replace(
            lane,
            state=state,
            observation=step.observation,
            policy_memory=memory,
            analyst_memory=analyst_memory,
            index=lane.index + 1,
            status=lane.status | step.status,
            active=lane.active & ~step.terminated & ~step.truncated,
        ), record

    @_over_lanes
    def graded(lane: _Lane) -> tuple[Array, Array, dict[str, Array], Any]:
        status = lane.status | jnp.where(lane.active, Status.CUT_SHORT.value, 0)
        return env.score(lane.state), status, env.summary(lane.state), env.findings(lane.state)

    def opened(episodes: Array) -> _Lane:
        chosen = jax.tree.map(lambda leaf: jnp.asarray(leaf)[episodes], instances)
        lanes: _Lane = _over_lanes(begin)(chosen, given[episodes], episodes)
        return lanes

    def stored(results: Any, lanes: _Lane, which: Array) -> Any:
        rows = jnp.where(which, lanes.episode, count)
        return jax.tree.map(
            lambda old, new: old.at[rows].set(new, mode="drop"), results, graded(lanes)
        )

    def restarted(lanes: _Lane, results: Any, ended: Array) -> tuple[_Lane, Any]:
        episodes = lanes.episode.max() + jnp.cumsum(ended, dtype=jnp.int32)
        fresh = opened(jnp.minimum(episodes, count - 1))
        return _over_lanes(select)(ended & (episodes < count), fresh, lanes), stored(
            results, lanes, ended
        )

    @jax.checkpoint
    def advance(carry: tuple[_Lane, Any]) -> Any:
        if width == count:
            lanes, record = _over_lanes(act)(carry[0])
            return (lanes, None), record
        lanes, record = sharded(_over_lanes(act), carry[0])
        ended = carry[0].active & ~lanes.active
        return jax.lax.cond(
            ended.any(), restarted, lambda *same: same[:2], lanes, carry[1], ended
        ), record

    results = None
    first = (
        _over_lanes(begin)(instances, given, numbers) if width == count else opened(numbers[:width])
    )
    if width < count:
        scores, status, *rest = jax.tree.map(
            lambda leaf: jnp.zeros((count, *leaf.shape[1:]), leaf.dtype),
            jax.eval_shape(graded, first),
        )
        results = scores + jnp.nan, status | Status.CUT_SHORT.value, *rest
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(advance, (first, results))[1])

    def step(carry: tuple[_Lane, Any], _: None) -> Any:
        busy = any_member(carry[0].active.any())
        return jax.lax.cond(busy, advance, lambda carry: (carry, blank), carry)

    length = horizon or env.horizon * math.ceil(count / width)
    (last, results), records = jax.lax.scan(step, (first, results), length=length)
    results = graded(last) if width == count else stored(results, last, last.active)
    return Rollout(*results, *jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), records))


def _over_lanes(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.vmap`, which for a single lane would only double the time of tracing."""

    def mapped(*args: Any) -> Any:
        if len(jax.tree.leaves(args)[0]) > 1:
            return jax.vmap(function)(*args)
        alone = function(*jax.tree.map(lambda leaf: jnp.asarray(leaf)[0], args))
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], alone)

    return mapped


def first_memory(part: Any, key: Array) -> Any:
    """What a policy or an analyst starts an episode with."""
    return part.initial(key) if hasattr(part, "initial") else None


def _kept(keep: Keep | None, step: Step) -> Any:
    if keep is None or callable(keep):
        return keep and keep(step)
    if not isinstance(keep, str):
        return {name: _kept(name, step) for name in keep}
    found: Any = step
    for name in keep.split("."):
        parts = found if isinstance(found, dict) else getattr(found, "__dict__", {})
        if name not in parts:
            raise unknown_name(f"part of {keep!r},", name, parts)
        found = parts[name]
    return found


_compiled = eqx.filter_jit(run_episodes)


@functools.wraps(run_episodes, assigned=("__doc__",))
def rollout(*args: Any, **options: Any) -> Rollout:
    with staying((args, options)):
        return _compiled(*args, **options)
