"""probegym's side of the STEM comparisons. Each job sets up and returns the work to time."""

import math
import operator
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

import probegym as pg
from probegym.analysts.stem.registry import make_analyst
from probegym.benchmarks.stem.navigators import Tour
from probegym.envs.rollout import Step, run_episodes
from probegym.physics.executor import chunk_jit
from probegym.physics.stem.worlds.settings import WorldSettings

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


def responses() -> Work:
    return lambda: len(WorldSettings().responses().variants)


def acquire(count: int, world: str = "srtio3") -> Work:
    """One compiled call."""
    env, instances, policy = _episodes(count, world)
    return lambda: float(pg.rollout(env, instances, policy, keep=_brightness).trajectory.sum())


def acquire_spread(count: int, world: str, analyst: str | None = None) -> Work:
    """An episode at a time on each core, as `evaluate` does."""
    env, instances, policy = _episodes(count, world)
    reader = None if analyst is None else make_analyst(analyst, env.field)
    each = [jax.tree.map(operator.itemgetter(slice(i, i + 1)), instances) for i in range(count)]
    return lambda: float(sum(pg.Executor().map(_summed, each, env, policy, reader)))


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


def analyse(count: int) -> Work:
    env, instances, policy = _episodes(count, "srtio3")
    analyst = pg.TrainedAnalyst(env.field)
    return lambda: float(pg.rollout(env, instances, policy, analyst).scores.sum())


def one_tile(world: str) -> Work:
    """The whole trained analyst on 50 tiles, one call each."""
    env, instances, policy = _episodes(1, world)
    kept = pg.rollout(env, instances, policy, keep="observation").trajectory
    seen = [jax.tree.map(operator.itemgetter((0, step)), kept) for step in range(50)]
    analyst, call = pg.TrainedAnalyst(env.field), jax.jit(pg.TrainedAnalyst.__call__)

    def work() -> int:
        memory = analyst.initial(jax.random.key(0))
        for observation in seen:
            memory, findings = jax.block_until_ready(call(analyst, memory, observation))
        return int(findings.valid.sum())

    return work


def evaluation(count: int) -> Work:
    return lambda: pg.evaluate(_TASK, "random", range(count)).scores.mean()


def single() -> Work:
    env = gymnasium.make("probegym/Stem-v0")
    env.reset(seed=0)
    return lambda: _walk(env, ())


def vector(count: int) -> Work:
    env = gymnasium.make_vec("probegym/Stem-v0", count)
    env.reset(seed=0)
    return lambda: _walk(env, (count,))


def command(words: list[str], cache: str) -> Work:
    environment = {
        name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name
    }
    line = [sys.executable, "-m", "probegym", *words]
    return lambda: (
        subprocess.run(
            line, env=environment | {"XDG_CACHE_HOME": cache}, check=True, capture_output=True
        ).returncode
    )


def _rates(low: float, high: float) -> np.ndarray:
    return np.random.default_rng(0).permutation(np.geomspace(low, high, _COUNTS))


def _brightness(step: Step) -> Any:
    """Uses every pixel, so that the compiler cannot skip a tile that no analyst reads."""
    return step.observation.frame.tile.sum()


def _episodes(count: int, world: str) -> tuple[Any, Any, Tour]:
    task: Any = pg.make_task("stem/particle_census" if world == "pt" else _TASK, world=world)
    return task.env, pg.make_instances(task, "heldout", range(count)), Tour(task.env, True)


@chunk_jit
def _summed(env: Any, policy: Tour, analyst: Any, instances: Any) -> Any:
    result = run_episodes(env, instances, policy, analyst, keep=_brightness)
    return result.trajectory.sum() + result.scores.sum()


def _walk(env: Any, batch: tuple[int, ...]) -> int:
    generator = np.random.default_rng(0)
    for _ in range(50):
        env.step(
            {"action_type": np.zeros(batch, int), "position": generator.uniform(0, 99, (*batch, 2))}
        )
        env.step({"action_type": np.ones(batch, int)})
    return 50
