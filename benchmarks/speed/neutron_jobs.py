"""The timed jobs of the neutron suite, for both engines."""

import functools
import subprocess
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from probegym.benchmarks.neutron.gradient import RAYS, pairs
from probegym.envs.episode import advance, env_jit, start
from probegym.envs.neutron.env import Submission
from probegym.envs.task import make_instances, make_task
from probegym.physics.compiling import chunk_jit
from probegym.physics.neutron import mcstas
from probegym.physics.neutron.families import FAMILIES
from probegym.physics.neutron.instr_file import read_instrument
from probegym.physics.neutron.run import trace


def native(path: str, rays: int) -> Callable[[], Any]:
    """With all three histograms."""
    instrument = read_instrument(path)
    return lambda: trace(instrument, rays=rays).record()["monitors"]


def binary(path: str, rays: int) -> Callable[[], Any]:
    """The compiled program alone, which writes no files."""
    words = [str(mcstas.compiled(path)), "-y", "-n", str(rays), "-s", "1", "--no-output-files"]
    return lambda: subprocess.run(words, check=True, capture_output=True).returncode


@functools.cache
def grading(task: str, count: int) -> Callable[[], Any]:
    """One step of a batch of held-out instances, each with a uniformly drawn design."""
    made = make_task(task)
    family = FAMILIES[task.partition("/")[2]]
    instances = make_instances(made, "heldout", range(1000, 1000 + count))
    states = env_jit(jax.vmap(start, (None, 0)))(made.env, instances)[0]
    designs = jax.vmap(family.from_unit)(
        np.random.default_rng(0).random((count, len(family.knobs)))
    )
    step = env_jit(
        jax.vmap(lambda env, state, design: advance(env, state, Submission(design)), (None, 0, 0))
    )
    return lambda: float(step(made.env, states, designs)[1].reward.mean())


@functools.cache
def transport(gradient: bool, count: int) -> Callable[[], Any]:
    """Simulations, or gradients in all its knobs, of the open-ended family's baseline."""
    family = FAMILIES["guide_transport"]
    problem = make_instances("neutron/guide_transport", "heldout", [0]).truth.problem

    @chunk_jit
    def many(context: Any, design: Any, keys: Any) -> Any:
        def one(key: Any) -> Any:
            if gradient:
                return family.slopes(context, design, key, pairs(family)).values
            return family.beamline(family.named(context, design), key, RAYS)["sample"].intensity

        return jax.lax.map(one, keys).mean()

    keys = jax.random.split(jax.random.key(0), count)
    return lambda: float(many(problem.context[0], problem.baseline[0], keys))
