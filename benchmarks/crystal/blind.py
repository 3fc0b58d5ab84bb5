"""The gate's probes for the crystal tasks: answers given without a look."""

from collections import Counter
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from probegym.benchmarks.agents import Agent
from probegym.benchmarks.crystal.viewers import constant
from probegym.benchmarks.gate import Plan, Probe
from probegym.envs.crystal.env import Move, Sight
from probegym.envs.crystal.task import CrystalTask

CEILINGS = {7: 0.2, 230: 0.12}
"""Chance is 1/7 for a system. Each of the two triclinic groups comes 1/14 of the time."""
_CANDIDATES, _OTHERS = 12, 140


class _Guess(eqx.Module):
    answers: int

    def __call__(self, memory: Any, seen: Sight, findings: Any, key: Array) -> tuple[Any, Move]:
        answer = jax.random.randint(key, (), 1, self.answers + 1, jnp.int32)
        return memory, Move(jnp.zeros(3, jnp.float32), answer, jnp.bool_(True))


def plan(task: CrystalTask) -> Plan:
    """Before its first picture an agent sees the same for every crystal, so it can only guess."""
    # These training seeds lie beyond those that the gate chooses its candidates on.
    groups = [task.crystal("train", 10**6 + seed)[1] for seed in range(_OTHERS)]
    common = Counter(task.env.label(groups).tolist()).most_common(_CANDIDATES)
    probes = [
        Probe("constant", lambda answer: constant(task.env, answer), [a for a, _ in common]),
        Probe("guess", lambda _: Agent(_Guess(task.answers))),
    ]
    return Plan(probes, CEILINGS[task.answers], "standard", len(task.listed) or 1000, 0)
