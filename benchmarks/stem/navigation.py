"""Does navigation matter? The scan policy beside navigators tuned for each world."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from probegym.benchmarks.cells import Cell
from probegym.benchmarks.results import Evaluation
from probegym.benchmarks.runner import run_cells
from probegym.benchmarks.statistics import mean_interval, wilcoxon, with_interval
from probegym.benchmarks.tables import (
    Row,
    Studies,
)
from probegym.envs.stem.task import DefectCensus
from probegym.envs.task import Task

FIXED = ("raster", "random", "space_filling")
_DWELLS = (0.1, 0.15, 0.2, 0.27, 0.35, 0.5, 0.7, 1.0, 1.5)
_ZOOMS = (1.0, 1.2, 1.5, 2.0)


def tuned(
    task: Task, navigator: str, seeds: Sequence[int], start: float = 0.35
) -> tuple[float, float]:
    """The dwell and zoom of the highest mean on training seeds, by climbing along each in turn."""
    means: dict[tuple[float, float], float] = {}

    def mean(pair: tuple[float, float]) -> float:
        if pair not in means:
            cell = Cell(task, _named(navigator, pair), seeds, "train")
            means[pair] = _whole([cell])[0].mean or 0
        return means[pair]

    best = start, _ZOOMS[0]
    while True:
        dwells, zooms = (
            steps[max(steps.index(value) - 1, 0) : steps.index(value) + 2]
            for steps, value in zip((_DWELLS, _ZOOMS), best, strict=True)
        )
        better = max([best, *((dwell, best[1]) for dwell in dwells)], key=mean)
        if better == best:
            better = max([best, *((best[0], zoom) for zoom in zooms)], key=mean)
        if better == best:
            return best
        best = better


def study(world: str, difficulty: str, seeds: int, tuning: int, **settings: Any) -> Row:
    """Held-out DEC-AUC on the strict census. `tuning` counts the training seeds."""
    task = DefectCensus(world=world, difficulty=difficulty, **settings)
    paces, pace = {}, (0.35, 1.0)
    for name in ("space_filling", "random", "raster", "gp_ucb", "closed_loop"):
        pace = paces[name] = tuned(task, name, range(tuning), pace[0])
    agents = [*(_named(*item) for item in paces.items()), "learned"]
    *others, learned = _whole([Cell(task, agent, range(seeds)) for agent in agents])
    results = dict(zip(paces, others, strict=True))
    fixed = max(FIXED, key=lambda name: results[name].mean or 0)
    row = {"Seeds": str(seeds)}
    for name in (*FIXED, "gp_ucb", "closed_loop"):
        row[name] = "{} at {:g}, {:g}".format(results[name].figure(), *paces[name])
    row["learned"] = learned.figure()
    against = {"the best fixed path": fixed, "gp_ucb": "gp_ucb", "closed_loop": "closed_loop"}
    return row | {f"Times {k}": _ratio(learned, results[name]) for k, name in against.items()}


def _whole(cells: list[Cell]) -> list[Evaluation]:
    """The table has no place to own up to a failed episode, so one stops the study."""
    results = run_cells(cells)
    for result in results:
        if result.errors:
            raise RuntimeError(f"{result.setup['agent']}: {result.text()}")
    return results


def _named(navigator: str, pace: tuple[float, float]) -> str:
    return "{},dwell={},zoom={}".format(navigator, *pace)


def _ratio(first: Evaluation, second: Evaluation) -> str:
    above, below = first.paired_with(second)
    ratio, interval = above.sum() / max(below.sum(), 1e-300), mean_interval(above, per=below)
    return f"{with_interval(ratio, interval, '.2f')}, p = {wilcoxon(above, below):.0e}"


def _seeds(world: str, level: str) -> tuple[int, int]:
    """A hard SrTiO3 episode finds only a few defects, so its scores scatter most."""
    if (world, level) == ("srtio3", "hard"):
        return 192, 96
    return 32, 16 if world in ("srtio3", "gan") else 8


STUDIES: Studies = {
    "navigation": {
        f"{world}, {level}": partial(study, world, level, *_seeds(world, level))
        for world in ("srtio3", "gan", "batio3", "sige", "mos2")
        for level in ("medium", "hard")
    }
}
