"""probegym's side of the STEM comparisons. Each job sets up and returns the work to time."""

import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import probegym as pg
from probegym.benchmarks.stem.navigators import Tour
from probegym.envs.rollout import Step, run_episodes
from probegym.physics.compiling import chunk_jit

Work = Callable[[], Any]
_TASK = "stem/defect_census"
_COUNTS = 2**20


def image(path: str, side: int, **numerics: Any) -> Work:
    return lambda: (
        pg.simulate(pg.make_specimen(path), scan=pg.Scan(shape=(side, side)), **numerics).image
    )


def probegym_poisson(low: float, high: float) -> Work:
    draw, key, rates = jax.jit(pg.poisson), jax.random.key(0), jnp.asarray(_rates(low, high))
    return lambda: draw(key, rates).block_until_ready().size


def numpy_poisson(low: float, high: float) -> Work:
    generator, rates = np.random.default_rng(0), _rates(low, high)
    return lambda: generator.poisson(rates).size


def acquire(count: int, world: str = "srtio3") -> Work:
    """One compiled call."""
    env, instances, policy = episodes(count, world)
    return lambda: float(pg.rollout(env, instances, policy, keep=_brightness).trajectory.sum())


def acquire_spread(count: int, world: str) -> Work:
    """An episode at a time on each core, as `evaluate` does."""
    env, instances, policy = episodes(count, world)
    each = [jax.tree.map(operator.itemgetter(slice(i, i + 1)), instances) for i in range(count)]
    return lambda: float(sum(pg.Executor().map(_summed, each, env, policy)))


def numpy_acquire(count: int, world: str) -> Work:
    """Noise alone, on 50 stored tiles of the same world at the same dose."""
    made, generator = pg.make_world(world, 0, "heldout"), np.random.default_rng(0)
    centres = made.field.centre_nm(generator.permutation(math.prod(made.field.grid))[:50])
    render = jax.jit(type(made).render)
    tiles = [np.asarray(render(made.lean(), at, np.float32(0.02))[0]) for at in centres]

    def work() -> float:
        noisy = (generator.poisson(400 * tile) / 400 for _ in range(count) for tile in tiles)
        return float(sum(tile[0, 0] for tile in noisy))

    return work


def one_tile(world: str) -> Work:
    """The whole trained analyst on 50 tiles, one call each."""
    env, instances, policy = episodes(1, world)
    kept = pg.rollout(env, instances, policy, keep="observation").trajectory
    seen = [jax.tree.map(operator.itemgetter((0, step)), kept) for step in range(50)]
    analyst, call = pg.TrainedAnalyst(env.field), jax.jit(pg.TrainedAnalyst.__call__)

    def work() -> int:
        memory = analyst.initial(jax.random.key(0))
        for observation in seen:
            memory, findings = jax.block_until_ready(call(analyst, memory, observation))
        return int(findings.valid.sum())

    return work


def _rates(low: float, high: float) -> np.ndarray:
    return np.random.default_rng(0).permutation(np.geomspace(low, high, _COUNTS))


def _brightness(step: Step) -> Any:
    """Uses every pixel, so that the compiler cannot skip a tile that no analyst reads."""
    return step.observation.frame.tile.sum()


def episodes(count: int, world: str) -> tuple[Any, Any, Tour]:
    task: Any = pg.make_task("stem/particle_census" if world == "pt" else _TASK, world=world)
    return task.env, pg.make_instances(task, "heldout", range(count)), Tour(task.env, True)


@chunk_jit
def _summed(env: Any, policy: Tour, instances: Any) -> Any:
    result = run_episodes(env, instances, policy, keep=_brightness)
    return result.trajectory.sum() + result.scores.sum()
