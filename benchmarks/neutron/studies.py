"""The studies behind the neutron figures."""

import re
from collections import Counter
from functools import partial
from pathlib import Path

import jax
import numpy as np

from probegym.benchmarks.gate import audit
from probegym.benchmarks.neutron import agreement, bench_studies, race, references
from probegym.benchmarks.runner import evaluate
from probegym.benchmarks.tables import (
    Row,
    Studies,
    gate_row,
    mean_cell,
    share_cell,
)
from probegym.envs.episode import Episode
from probegym.envs.neutron.task import NeutronTask
from probegym.envs.task import make_instance, make_task
from probegym.physics.errors import InputError
from probegym.physics.neutron import installation
from probegym.physics.neutron.components.base import KINDS
from probegym.physics.neutron.families import FAMILIES
from probegym.physics.neutron.family import FLOOR_EVENTS
from probegym.physics.neutron.instr_file import read_instrument, read_text
from probegym.physics.neutron.layout import set_up
from probegym.physics.neutron.run import trace
from probegym.physics.seeds import host_stream, stream

MATCHING = [name for name, family in FAMILIES.items() if family.matching]
_RACE_BUDGET, _RACE_SEEDS = 10_000, range(6)


def component(case: str) -> Row:
    found = agreement.beside_mcstas(case).values()
    return {key: f"{max(own[key] for own in found):.1f}" for key in ("intensity", "mean", "std")}


def gradients(name: str) -> Row:
    theirs = {p: references.mcstas_slopes(name, p) for p in references.design_parameters(name)}
    return gradient_row(references.paired(name, theirs, 2e7))


def gradient_row(pairs: list[references.Pair]) -> Row:
    resolved, rest = ([p for p in pairs if p.resolved == side] for side in (True, False))
    return {
        "Resolved to 2%": str(len(resolved)),
        "Largest gap": "{0.gap:.1%}, {0.label}".format(max(resolved, key=lambda p: p.gap)),
        "Others": str(len(rest)),
        "Beyond 3 errors": "; ".join(f"{p.label} ({p.sigmas:.1f})" for p in rest if p.sigmas > 3),
    }


def examples() -> Row:
    """McStas's own, at their defaults: those that run, and what stops the others."""
    if not (paths := installation.examples()):
        raise InputError("This study needs McStas. Run `make mcstas`.")
    native, lacking = [], [_kinds(path) - {*KINDS, "COPY"} for path in paths]
    for path in paths:
        try:
            instrument = read_instrument(path)
            set_up(instrument)
        except InputError:
            continue
        trace(instrument, rays=1e4)
        native.append(path.stem)
        jax.clear_caches()
    alone = Counter(next(iter(kinds)) for kinds in lacking if len(kinds) == 1)
    used = Counter(kind for kinds in lacking for kind in kinds)
    return {
        "Examples": str(len(paths)),
        "Run natively": f"{len(native)}: {', '.join(native)}",
        "Have all their components": str(sum(not kinds for kinds in lacking)),
        "The only one missing": ", ".join(f"{kind} {n}" for kind, n in alone.most_common(8)),
        "Most often missing": ", ".join(f"{kind} {n}" for kind, n in used.most_common(10)),
    }


def _kinds(path: Path) -> set[str]:
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", read_text(path), flags=re.DOTALL)
    names = re.findall(r'%include\s+"(\w+\.instr)"', text)
    included = [other for name in names for other in installation.examples(name)]
    own = set(re.findall(r"COMPONENT\s+[\w()]+\s*=\s*(\w+)", text, re.IGNORECASE))
    return own.union(*(_kinds(other) for other in included))


def noise(name: str, instances: int = 100, repeats: int = 48) -> Row:
    """The scatter of a grade over fresh rays, as a share of its tolerance, at random designs.

    The three noisiest are measured again, ten times as often, since chance helped to pick them.
    """
    family, allowed = FAMILIES[name], FAMILIES[name].allowed_noise()
    measure = jax.jit(jax.vmap(partial(family.measure, noise=allowed), (None, None, 0)))

    def scatter(seed: int, draws: range) -> float:
        context = make_instance(f"neutron/{name}", "heldout", seed).truth.problem.context
        design = family.from_unit(host_stream(seed, "noise").random(len(family.knobs)))
        runs = [
            measure(context, design, jax.random.split(stream(seed, "noise", k), repeats))
            for k in draws
        ]
        values, _, events = np.concatenate(runs, 1)
        if events[:, 0].min() < FLOOR_EVENTS:
            return 0
        return float((values.std(0, ddof=1) / values.mean(0) / (5 * allowed)).max())

    shares = {seed: share for seed in range(instances) if (share := scatter(seed, range(1)))}
    largest = max(
        scatter(seed, range(1, 11)) for seed in sorted(shares, key=shares.__getitem__)[-3:]
    )
    median = np.median(list(shares.values()))
    return {"Designs": str(len(shares)), "Median": f"{median:.3f}", "Largest": f"{largest:.3f}"}


def in_mcstas(name: str, count: int = 30, times: float = 10) -> Row:
    """`gradient`'s held-out designs, run again in McStas at `times` the paper's rays."""
    task, seeds = make_task(f"neutron/{name}", steps=10), range(300, 600)
    assert isinstance(task, NeutronTask)
    family, result, misses = task.family, evaluate(task, "gradient", seeds), []
    for seed, design in zip(seeds[:count], result.summary["design"], strict=False):
        problem = Episode(task, seed, "heldout").observation.problem
        values = {k: float(v) for k, v in family.named(problem.context, design).items()}
        theirs = trace(
            family.instrument, values, rays=times * family.rays, seed=seed, engine="mcstas"
        )
        measured = family.observed({name: theirs[name] for name in theirs.monitors})
        miss = np.abs(measured.values / problem.targets - 1) / task.env.tolerances
        counted = theirs[family.observables[0].monitor].events / times >= FLOOR_EVENTS
        misses.append(float(miss.max()) if counted else np.inf)
    return {
        "In ten steps": result.figure(),
        "At the first": share_cell((result.summary["steps"] == 1) & (result.scores == 1)),
        "Own simulations, median": f"{np.median(result.summary['simulations']):.0f}",
        "Hold in McStas": f"{sum(miss < 1 for miss in misses)} of {count}",
        "Largest miss, in tolerances": f"{max(misses):.2f}",
    }


def transport(method: str, effort: int) -> Row:
    options = {"rate": 0.06} if method == "gradient" else {}
    found = np.array(
        [race.finish(method, effort, seed, "heldout", **options) for seed in _RACE_SEEDS]
    )
    return {
        "Brilliance transfer": mean_cell(found),
        "By instance": ", ".join(f"{value:.3f}" for value in found),
    }


def gate(name: str) -> Row:
    (result,) = audit(f"neutron/{name}").values()
    spread = f"{result.concentration.distinct} of {result.concentration.passes}"
    return gate_row(result) | {"Distinct designs": spread}


STUDIES: Studies = {
    "neutron_components": {case: partial(component, case) for case in agreement.CASES},
    "neutron_gradients": {name: partial(gradients, name) for name in references.INSTRUMENTS},
    "neutron_examples": {"McStas": examples},
    "neutron_noise": {name: partial(noise, name) for name in MATCHING},
    "neutron_designs": {name: partial(in_mcstas, name) for name in MATCHING},
    "neutron_transport": {
        **{
            f"{m}, {_RACE_BUDGET:,} simulations": partial(transport, m, _RACE_BUDGET)
            for m in race.SEARCHES
        },
        **{
            f"CMA-ES, {n:,} simulations": partial(transport, "CMA-ES", n)
            for n in (1000, 3000, 5000)
        },
        **{
            f"gradient, {n} steps": partial(transport, "gradient", n)
            for n in (50, 100, 150, 200, 300)
        },
    },
    "neutron_gate": {name: partial(gate, name) for name in FAMILIES},
    **bench_studies.STUDIES,
}
