"""The gate's probes for the neutron families: designs given without any simulation."""

import itertools
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array

from probegym.benchmarks.agents import Agent
from probegym.benchmarks.gate import Plan, Probe
from probegym.benchmarks.neutron.rules import RULES, formula
from probegym.benchmarks.neutron.searches import Search
from probegym.envs.neutron.task import NeutronTask
from probegym.envs.task import make_instance
from probegym.oracle.neutron.ladder import Problem
from probegym.physics.neutron.families import SEGMENTS
from probegym.physics.neutron.family import Family

CEILING = 0.2
_OTHERS = 100


class _Fixed(eqx.Module):
    design: np.ndarray

    def __call__(self, problem: Problem) -> Any:
        return self.design


def plan(task: NeutronTask) -> Plan:
    """A rule that inverts the physics is a reference arm, and no probe."""
    family = task.family

    def fixed(place: tuple[float, ...]) -> Agent:
        return submit(np.asarray(family.from_unit(_expanded(family, place))))

    def submit(design: Any) -> Agent:
        return Agent(
            Search(family, np.array(1, np.int32), None if design is None else _Fixed(design))
        )

    def near(place: tuple[float, ...], stalls: int) -> list[tuple[float, ...]]:
        step = 0.125 / 2**stalls
        return list(itertools.product(*([max(p - step, 0), p, min(p + step, 1)] for p in place)))

    def solution(seed: int) -> Agent:
        # These training seeds lie beyond those that the gate chooses its candidates on.
        return submit(make_instance(task, "train", 10**6 + seed).truth.solution)

    axes = 3 if family.open_ended else len(family.knobs)
    grid = list(itertools.product((0, 0.25, 0.5, 0.75, 1), repeat=axes))
    probes = [Probe("baseline", submit), Probe("constant", fixed, grid, near)]
    if not family.open_ended:
        probes.append(Probe("other_instance", solution, range(1, 1 + _OTHERS)))
    if not family.matching and family.name in RULES:
        variants = range(len(RULES[family.name].all))
        probes.append(Probe("copy_rule", lambda variant: formula(task.env, variant), variants))
    return Plan(probes, CEILING, "gradient", refinements=4)


def _expanded(family: Family, place: tuple[float, ...]) -> Array | np.ndarray:
    """In the open-ended family: the size at the ends, that in the middle, and one coating."""
    if not family.open_ended:
        return np.array(place, np.float32)
    ends, middle, coating = place
    sizes = ends + (middle - ends) * np.sin(np.linspace(0, np.pi, SEGMENTS + 1))
    return np.concatenate([sizes, sizes, np.full(SEGMENTS, coating)], dtype=np.float32)
