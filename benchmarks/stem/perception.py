"""How well an analyst reads the tiles that it is shown, whatever the navigator."""

import dataclasses
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.analysts.stem.lattice import with_new
from probegym.benchmarks.agents import Agent, make_agent
from probegym.envs.core import Instance
from probegym.envs.rollout import Step, run_episodes
from probegym.envs.stem.env import StemEnv
from probegym.envs.stem.task import StemTask
from probegym.envs.task import make_instances
from probegym.kernels.batching import when
from probegym.oracle.stem.ideal import ideal_findings
from probegym.oracle.stem.key import Key, Seen
from probegym.oracle.stem.strict import Census
from probegym.physics.compiling import chunk_jit
from probegym.physics.executor import Executor
from probegym.physics.stem.measurement import TILE_PX, Findings, Observation
from probegym.physics.stem.realism import Exposures
from probegym.physics.stem.worlds.crystal import CrystalWorld


class IdealObserver(eqx.Module):
    """Privileged: it holds the world."""

    world: CrystalWorld
    rate: float

    def initial(self, key: Array) -> Findings:
        return Findings.empty()

    def __call__(self, findings: Findings, observation: Observation) -> tuple[Findings, Findings]:
        def read() -> Findings:
            return with_new(findings, ideal_findings(self.world, observation.frame, self.rate))

        findings = when(observation.fresh, read, findings)
        return findings, findings


def detections(
    task: StemTask, analyst: str, seeds: Sequence[int], split: str = "heldout"
) -> tuple[np.ndarray, np.ndarray]:
    """Twice the hits, and the claims plus the marks, of each episode on random tiles.

    The ratio of their sums is the F1 on the marks whose centres lie in an acquired frame. A right
    claim of another mark is neither hit nor miss. `analyst` is a name, or `ideal`.
    """
    ideal = analyst == "ideal"
    agent = make_agent(f"random+{'columns' if ideal else analyst}", "stem", task.env)
    instances = (make_instances(task, split, [seed]) for seed in seeds)
    rate = task.settings.level.rate if ideal else None
    counts = np.array(list(Executor().map(_counts, instances, task.env, agent, rate)))
    return 2 * counts[:, 0], counts[:, 1] + counts[:, 2]


@chunk_jit
def _counts(env: StemEnv, agent: Agent, rate: float | None, instances: Instance) -> Array:
    def keep(step: Step) -> Array:
        frame, fresh = step.observation.frame, step.observation.fresh
        return fresh * jnp.append(frame.centre_nm, jnp.array([frame.pixel_nm * TILE_PX / 2, 1]))  # type: ignore[no-any-return]

    world = jax.tree.map(lambda leaf: leaf[0], instances.truth.world)
    analyst = agent.analyst if rate is None else IdealObserver(world, rate)
    result = run_episodes(env, instances, agent.policy, analyst, keep=keep)
    findings, exposures = jax.tree.map(lambda leaf: leaf[0], (result.findings, result.trajectory))
    seen = Seen(jnp.ones(env.field.grid, bool), Exposures(exposures))
    inside = seen.exposures.reach(world.marks.positions_nm, jnp.full(len(world.marks.types), 1e-6))
    marks = dataclasses.replace(world.marks, d_prime=world.marks.d_prime * inside)
    rule = Census() if isinstance(world, CrystalWorld) else env.rule
    grade = rule.grade(Key(marks, {"attainable": jnp.float32(1)}), findings, seen)
    return jnp.stack([grade["hits"], grade["claims"], inside.sum()])
