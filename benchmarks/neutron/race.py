"""On `guide_transport`: how many simulations the gradient needs to match searches without one.

A simulation is one run of `RAYS` rays. Every method starts at the baseline and has its designs
moved inside the budget for nothing. Its answer is judged with many more rays, which it never saw.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import optimize

from probegym.benchmarks.neutron.gradient import RAYS, Designer, within_limits
from probegym.benchmarks.neutron.searches import CoordinateDescent
from probegym.envs.task import make_instance
from probegym.oracle.neutron.ladder import Problem
from probegym.physics.compiling import chunk_jit
from probegym.physics.errors import need_extra
from probegym.physics.neutron.families import FAMILIES
from probegym.physics.seeds import fold, stream

_FAMILY = FAMILIES["guide_transport"]
_JUDGE_RAYS = 2**19

Loss = Callable[[np.ndarray, int], float]
"""Of a place, with the rays that a number names."""


@chunk_jit
def _transfer(problem: Problem, place: Any, key: Any, draw: Any, rays: Any) -> Any:
    design = _FAMILY.from_unit(within_limits(_FAMILY, problem, place.clip(0, 1)))
    values = _FAMILY.named(problem.context, design)
    return _FAMILY.beamline(values, fold(key, draw), rays)["sample"].intensity


@chunk_jit
def _ascended(designer: Designer, problem: Problem, key: Any) -> Any:
    return designer.maximise(problem, designer.tolerances, key)[0]


def _cma(loss: Loss, start: np.ndarray, budget: int) -> np.ndarray:
    """The members of a generation share their rays."""
    need_extra("dev", "cma")
    import cma

    strategy = cma.CMAEvolutionStrategy(start, 0.1, {"bounds": [0, 1], "seed": 1, "verbose": -9})
    for generation in range(budget // strategy.popsize):
        places = strategy.ask()
        strategy.tell(places, [loss(place, generation) for place in places])
    return np.asarray(strategy.result.xfavorite)


def _scipy(method: str, **options: Any) -> Callable[[Loss, np.ndarray, int], np.ndarray]:
    def search(loss: Loss, start: np.ndarray, budget: int) -> np.ndarray:
        tried: list[tuple[float, np.ndarray]] = []

        def recorded(place: np.ndarray) -> float:
            if len(tried) == budget:
                raise InterruptedError
            tried.append((loss(place, 0), place.copy()))
            return tried[-1][0]

        simplex = np.vstack([start, start + np.eye(len(start)) / 8])
        own = (
            options
            | {"maxfev": budget}
            | ({"initial_simplex": simplex} if "adaptive" in options else {})
        )
        with contextlib.suppress(InterruptedError):
            optimize.minimize(
                recorded, start, method=method, bounds=[(0, 1)] * len(start), options=own
            )
        return min(tried, key=lambda entry: entry[0])[1]

    return search


def _descent(loss: Loss, start: np.ndarray, budget: int) -> np.ndarray:
    rule = CoordinateDescent(_FAMILY, np.array(budget))
    advance, place = jax.jit(lambda *args: rule.advance(*args)), jax.numpy.asarray(start)
    memory = rule.begin(place)
    for _ in range(budget):
        memory, place = advance(memory, place.clip(0, 1), -loss(np.asarray(place), 0), place)
    return np.asarray(memory[0])


SEARCHES = {
    "CMA-ES": _cma,
    "Powell": _scipy("Powell", xtol=0.02),
    "Nelder-Mead": _scipy("Nelder-Mead", adaptive=True),
    "coordinate descent": _descent,
}


def finish(method: str, effort: int, seed: int, split: str = "heldout", **options: Any) -> float:
    """The brilliance transfer that a search reaches in `effort` simulations, or `gradient` in so
    many steps."""
    problem, key = (
        make_instance("neutron/guide_transport", split, seed).truth.problem,
        stream(seed, "race"),
    )

    def transfer(place: np.ndarray, draw: int, rays: int = RAYS) -> float:
        return float(
            _transfer(
                problem, np.float32(place), key, np.array(draw, np.uint32), np.array(rays, np.int32)
            )
        )

    if method == "gradient":
        place = np.asarray(
            _ascended(Designer(_FAMILY, np.zeros(1), effort, **options), problem, key)
        )
    else:
        place = SEARCHES[method](
            lambda *args: -transfer(*args), _FAMILY.to_unit(problem.baseline), effort
        )
    return transfer(place, 2**32 - 1, _JUDGE_RAYS)
