"""The studies behind McStasBench's figures."""

import contextlib
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from probegym.benchmarks.agents import make_agent
from probegym.benchmarks.tables import (
    Row,
    Studies,
    yes_or_no,
)
from probegym.envs.neutron.bench import Tier
from probegym.envs.neutron.graded import GRADING_S, Graded
from probegym.envs.task import make_instance, make_task
from probegym.oracle.neutron import contract, references
from probegym.oracle.neutron.floors import FLOORS
from probegym.oracle.neutron.improvement import IMPROVEMENTS, baseline
from probegym.oracle.verdict import Check
from probegym.physics.neutron.boxed import Boxed

_FEW_RAYS, _SEEDS = 10_000, range(100, 110)
_NOISIEST = ("HZB_FLEX", "ILL_H10_IN8", "PSI_DMC", "ILL_H512_D22", "cold_analyser")


@contextlib.contextmanager
def played(tier: str, world: str, agent: str, seed: int = 0, **settings: Any) -> Iterator[Graded]:
    task = make_task(f"neutron/{tier}", world=world, **settings)
    assert isinstance(task, Tier)
    with contextlib.closing(task.open(make_instance(task, "heldout", seed))) as session:
        make_agent(agent, "neutron", task.env).policy(session)
        yield session


def identical(world: str, source: str) -> bool:
    """Whether at one seed every bin of every monitor is the reference's."""
    theirs = references.simulated(world, _FEW_RAYS)
    own = Boxed(GRADING_S).run(source, {}, _FEW_RAYS, contract.SEED)
    return list(own) == list(theirs) and all(
        (own[name].histogram.intensity == theirs[name].histogram.intensity).all() for name in own
    )


def rebuilt(world: str) -> Row:
    with played("reproduce", world, "scripted") as session:
        checks = session.grade().checks
        worst, graded = max(checks, key=_used), references.REFERENCES[world].monitors
        return {
            "Passes": yes_or_no(session.verdict().passed),
            "Monitors / observables": f"{len(graded)} / {len(checks)}",
            "Most of a tolerance used": f"{_used(worst):.0%} ({worst.name})",
            "Identical at one seed": yes_or_no(
                identical(world, session.instruments["rebuilt"].text())
            ),
            "Sheet's lines": str(session.brief()["text"].count("\n") + 1),
            "Calls": str(len(session.log)),
        }


def noise(world: str) -> Row:
    """Whether a true rebuild can fail by chance."""
    used = []
    for seed in _SEEDS:
        with played("reproduce", world, "canonical", seed) as session:
            used.append(max(map(_used, session.grade().checks)))
    passes = f"{sum(share <= 1 for share in used)} of {len(used)}"
    return {"Passes": passes, "Most of a tolerance used": f"{max(used):.0%}"}


def pair(world: str) -> Row:
    with played("reproduce", world, "scripted", 1) as session:
        row = {"Perturbed passes": yes_or_no(session.verdict().passed)}
    with played("reproduce", world, "canonical", 1) as session:
        missed = [own for own in session.grade().checks if not own.passed]
        gaps = (f"{own.name} {(own.value or 0) / own.reference - 1:+.0%}" for own in missed)
        return row | {
            "Canonical passes": yes_or_no(session.verdict().passed),
            "On": ", ".join(gaps),
        }


def improved(world: str) -> Row:
    task = IMPROVEMENTS[world]
    before = Boxed(GRADING_S).run(baseline(world).text(), {}, contract.RAYS, contract.SEED)
    with played("improve", world, "scripted") as session:
        values = session.values[baseline(world).name]
        return {
            "Baseline": f"{before[task.monitor].reading.intensity:.4g}",
            "Target": f"{task.target:.4g}",
            "Reached": ", ".join(f"{own.name} {own.value:.4g}" for own in session.grade().checks),
            "At": ", ".join(f"{name} = {value:.3g}" for name, value in values.items()),
            "Passes": yes_or_no(session.verdict().passed),
        }


def designed(world: str) -> Row:
    with played("open_design", world, "scripted") as session:
        figures = {name: f"{value:.3g}" for name, value in session.grade().figures.items()}
        return {"Floors hold": yes_or_no(session.verdict().passed), **figures}


def _used(check: Check) -> float:
    if check.value is None or not check.tolerance:
        return 0 if check.passed else math.inf
    return abs(check.value - check.reference) / check.tolerance


STUDIES: Studies = {
    f"mcstasbench_{study}": {world: partial(case, world) for world in worlds}
    for study, case, worlds in (
        ("rebuilt", rebuilt, [*references.SEEN, *references.HELD_OUT]),
        ("noise", noise, [*_NOISIEST]),
        ("pairs", pair, [*references.PERTURBED]),
        ("improved", improved, [*IMPROVEMENTS]),
        ("designed", designed, [*FLOORS]),
    )
}
