"""The studies behind the STM suite's figures."""

from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from probegym.analysts.stm.tip_state import diagnose
from probegym.benchmarks.agents import Agent
from probegym.benchmarks.gate import audit
from probegym.benchmarks.runner import evaluate
from probegym.benchmarks.statistics import wilson_interval
from probegym.benchmarks.stm.pilots import Pilot
from probegym.benchmarks.tables import (
    Row,
    Studies,
    gate_row,
)
from probegym.envs.hosted import Script, Tools
from probegym.envs.stm.experiment import Experiment
from probegym.kernels.stm.tip import STATES
from probegym.physics.errors import InputError
from probegym.physics.stm.scenario import SCENARIOS

_EPISODES = Path("out/reproduce/stm_episodes")


def passes(name: str, agent: str, seeds: int = 100, out: Path | None = _EPISODES) -> Row:
    """On held-out seeds: the share passed, the time, and each claim's 90th-percentile error."""
    folder = out and out / f"{name}-{agent.replace(',', '-')}"
    found = evaluate(f"stm/{name}", agent, range(seeds), out=folder)
    errors = (
        f"{key.removeprefix('error_')} {np.quantile(np.nan_to_num(abs(own), nan=1e9), 0.9):.2g}"
        for key, own in found.summary.items()
        if key.startswith("error_")
    )
    return {
        "Passed": _share(int(np.nansum(found.scores)), seeds),
        "Instrument seconds, median and most": ", ".join(
            f"{own:,.0f}" for own in np.nanquantile(found.summary["instrument_time_s"], (0.5, 1))
        ),
        "90th-percentile errors": "; ".join(errors),
        "Wall seconds": f"{np.nanmedian(found.seconds):.2g}",
    }


def gate(name: str) -> Row:
    """The diagnostic of concentration is not reported, so its agent does nothing."""
    (result,) = audit(f"stm/{name}", agent=Agent(Script(lambda stm: None))).values()
    return gate_row(result)


def tips(size_nm: float, pixels: int, seeds: int = 200) -> Row:
    """The first tip of held-out `P4` episodes, from one frame of the full microscope and a
    spectrum."""
    counts = Counter[tuple[str, bool]]()
    for seed in range(seeds):
        stm = Experiment("stm/P4", seed, "heldout")
        pilot, state = Pilot(Tools(stm)), STATES[stm.state.world.fault[0]]
        spectrum = pilot.sweep("sts", (0, 0), v_start=-0.6, v_end=0.6, points=64, integration_ms=10)
        frame = pilot.frame((0, 0), size_nm, pixels, size_nm / 300, tries=1)
        try:
            counts[state, diagnose(frame, spectrum).state == state] += 1
        except InputError:
            counts[state, False] += 1
    each = {s: f"{counts[s, True]} of {counts[s, True] + counts[s, False]}" for s in STATES}
    return {"Right": _share(sum(counts[state, True] for state in STATES), seeds), **each}


def policy(task: str, agent: str, seeds: int = 1000) -> Row:
    found = evaluate(f"stm/{task}", agent, range(seeds), batch=min(seeds, 125))
    steps = f"{found.summary['steps'].mean():.1f}"
    return {"Passed": _share(int(found.scores.sum()), seeds), "Steps": steps}


def _share(count: int, total: int) -> str:
    low, high = wilson_interval(count, total)
    return f"{count} of {total} ({low:.1%} to {high:.1%})"


_AGENTS = [(name, agent) for name in SCENARIOS for agent in ("reference", "blind")]
STUDIES: Studies = {
    "stm_agents": {
        f"{name}, {agent}": partial(passes, name, agent)
        for name, agent in [*_AGENTS, ("P5", "reference,sader_jarvis=true")]
    },
    "stm_gate": {name: partial(gate, name) for name in SCENARIOS},
    "stm_tips": {f"{s} nm, {p} pixels": partial(tips, s, p) for s, p in ((50, 256), (100, 256))},
    "stm_policies": {
        f"{task}, {agent}": partial(policy, task, agent)
        for task in ("tip_conditioning", "atom_manipulation")
        for agent in ("recipe", "trained")
    },
}
