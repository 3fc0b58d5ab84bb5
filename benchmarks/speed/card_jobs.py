"""The timed jobs of one card. Each sets up and returns the work to time.

A job is set up anew for each call, so one that makes a compiled function is cached.
"""

import functools
import math
import operator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import probegym as pg
from probegym.analysts.stem.training import train
from probegym.benchmarks.jobs import digest
from probegym.benchmarks.speed.neutron_jobs import native as native
from probegym.benchmarks.speed.stem_jobs import Work, episodes
from probegym.benchmarks.speed.stem_jobs import acquire as acquire
from probegym.benchmarks.speed.stem_jobs import image as image
from probegym.benchmarks.stem.scan_policy import new_parameters
from probegym.benchmarks.stem.scan_training import stand_in
from probegym.envs.episode import env_jit, start
from probegym.oracle.stem.smooth import SUSPECT
from probegym.physics.compiling import compiled_ahead, needed_bytes

_TASK = "stem/defect_census"


def device() -> Work:
    """Keeps this process to its first device, and names that."""
    first = jax.local_devices()[0]
    jax.config.update("jax_default_device", first)
    return lambda: [first.platform, first.device_kind]


def peak_gb() -> Work:
    """The most that this process has had on the card. A CPU keeps no count."""
    return lambda: (
        (stats := jax.local_devices()[0].memory_stats()) and (stats["peak_bytes_in_use"] / 1e9)
    )


def copy(megabytes: int) -> Work:
    """Returns the bytes that it reads and writes."""
    values, passes = jnp.zeros(megabytes * 250_000, jnp.float32), 20

    def work() -> int:
        functools.reduce(lambda own, _: _negated(own), range(passes), values).block_until_ready()
        return 2 * passes * values.nbytes

    return work


def least_traffic(path: str, side: int, **numerics: Any) -> Work:
    """The bytes of a multislice that read and wrote each wave just once a Fourier transform."""
    scan = pg.Scan(shape=(side, side))
    plan = pg.Simulation(pg.make_specimen(path), None, scan, pg.Numerics(**numerics)).plan
    waves = math.prod(axis.nodes.count * axis.window_px for axis in (plan.x, plan.y))
    return lambda: 4 * 8 * waves * len(plan.slicing.depths_a)


@functools.cache
def moments(path: str, rays: int) -> Work:
    """The differentiable form, which fills no histograms."""
    run = jax.jit(lambda key: pg.Beamline(path)({}, key, rays))
    return lambda: len(jax.block_until_ready(run(jax.random.key(0))))


@functools.cache
def analysed(count: int) -> Work:
    """One rollout. Returns how many different worlds it played to a score."""
    env, instances, policy = episodes(count, "srtio3")
    task, analyst = pg.make_task(_TASK), pg.TrainedAnalyst(env.field)
    rows = (jax.tree.map(operator.itemgetter(i), instances) for i in range(count))
    worlds = np.array([digest(task.essence(row)) for row in rows])

    def work() -> int:
        result = pg.rollout(env, instances, policy, analyst)
        return len(set(worlds[np.asarray((result.status == 0) & jnp.isfinite(result.scores))]))

    return work


def study(count: int) -> Work:
    """With the making of every world. Returns how many episodes have a score."""
    return lambda: int(np.isfinite(pg.evaluate(_TASK, "raster", range(count)).scores).sum())


@functools.cache
def resets(count: int, fresh: bool) -> Work:
    """`fresh` ones include drawing their worlds on the host."""
    task, begin = pg.make_task(_TASK), env_jit(jax.vmap(start, (None, 0)))
    held, seeds = (
        jax.device_put(pg.make_instances(task, seeds=range(count))),
        np.random.default_rng(),
    )

    def work() -> int:
        drawn = (int(seed) for seed in seeds.integers(2**32, size=count))
        instances = pg.make_instances(task, seeds=drawn) if fresh else held
        return len(jax.block_until_ready(begin(task.env, instances)))

    return work


@functools.cache
def policy_gradient(count: int) -> Work:
    """Of the scan policy, through whole episodes: rendering, noise and the trained analyst.

    Returns the bytes that the compiler counts for it.
    """
    env, instances, _ = episodes(count, "srtio3")
    analyst = pg.TrainedAnalyst(env.field, threshold=SUSPECT, differentiable=True)
    parameters = new_parameters(jax.random.key(0))
    call = _slope, parameters, env, analyst, jax.tree.map(lambda leaf: leaf[:, None], instances)

    def work() -> int:
        jax.block_until_ready(compiled_ahead(*call)())
        return needed_bytes(*call)

    return work


def analyst_training(steps: int, batch: int) -> Work:
    """A whole fine-tuning, with the drawing of its scenes."""

    def work() -> Any:
        with TemporaryDirectory() as folder:
            return train(Path(folder, "run"), worlds=["srtio3"], steps=steps, batch=batch)["step"]

    return work


_negated = jax.jit(jnp.negative)


@jax.grad
def _slope(parameters: Any, env: Any, analyst: Any, instances: Any) -> Any:
    return jax.vmap(functools.partial(stand_in, parameters, env, analyst))(instances)[0].mean()
