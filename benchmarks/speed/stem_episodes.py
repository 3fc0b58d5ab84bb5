"""The comparisons of STEM episodes: worlds, acquisition, the analyst and the runner."""

from pathlib import Path
from tempfile import TemporaryDirectory

from probegym.benchmarks.speed.interfaces import JOBS
from probegym.benchmarks.speed.stem import OURS
from probegym.benchmarks.speed.worker import Comparison, Worker
from probegym.oracle.verdict import check
from probegym.physics.stem.worlds.materials import MATERIALS

_TILES = 50


def worlds(quick: bool) -> Comparison:
    """`stem world` for 40 × 40 tiles, start-up included, in a new process with an empty cache."""
    result = Comparison()
    for name in ("mos2",) if quick else MATERIALS:
        for level in ("easy", "hard") if name in ("gan", "pt") else ("easy",):
            with TemporaryDirectory() as folder, Worker(JOBS, home=Path(folder)) as worker:
                words = f"stem world {name} --difficulty {level} --set tiles={4 if quick else 40}"
                line = [*words.split(), "-o", f"{folder}/world.h5"]
                result.timings.append(worker.time(words, "whole_command", 0, words=line)[0])
    slowest, largest = (max(getattr(t, n) for t in result.timings) for n in ("seconds", "peak_mb"))
    result.checks += [
        check("seconds for the slowest", slowest, "at_most", 60),
        check("peak GB", largest / 1e3, "at_most", 4),
    ]
    return result


def acquisition(quick: bool) -> Comparison:
    """Whole episodes that render and count, beside a NumPy loop that only adds noise to tiles."""
    result, count = Comparison(), 2 if quick else 16
    for one_core in (False,) if quick else (False, True):
        cores = "one core" if one_core else "all cores"
        with Worker(OURS, one_core=one_core) as worker:
            for world in (
                ("srtio3", "sige")[: 1 if quick else 2] if quick or one_core else MATERIALS
            ):
                jobs = {"NumPy": "numpy_acquire", "spread": "acquire_spread", "rollout": "acquire"}
                theirs, spread, whole = (
                    worker.time(
                        f"{label}, {world}, {count * _TILES:,} tiles, {cores}",
                        job,
                        2,
                        count=count,
                        world=world,
                    )[0]
                    for label, job in jobs.items()
                )
                result.timings += [theirs, spread, whole]
                ratio = theirs.seconds / min(spread.seconds, whole.seconds)
                name = f"{world}, {cores}: times NumPy's speed"
                if one_core:
                    result.notes.append(f"{name}: {ratio:.2f}")
                else:
                    result.checks.append(check(name, ratio, "at_least", 2))
    return result


def analyst(quick: bool) -> Comparison:
    """The whole trained analyst, a tile at a time."""
    result = Comparison()
    with Worker(OURS) as worker:
        for world in ("srtio3",) if quick else ("srtio3", "sige", "pt"):
            result.timings.append(
                worker.time(f"{world}, {_TILES} tiles", "one_tile", world=world)[0]
            )
    slowest = 1e3 * max(timing.seconds for timing in result.timings) / _TILES
    result.checks.append(check("ms a tile", slowest, "at_most", 8))
    return result


def runner(quick: bool) -> Comparison:
    """Raster episodes, each on a new world, as a whole command that saves them, started cold."""
    result, count = Comparison(), 2 if quick else 1000
    with TemporaryDirectory() as folder, Worker(JOBS, home=Path(folder)) as worker:
        words = f"eval stem/defect_census --agent raster --seeds 0:{count}"
        line = [*words.split(), "--out", f"{folder}/results"]
        result.timings.append(worker.time(words, "whole_command", 0, words=line)[0])
    result.checks.append(check("minutes", result.timings[0].seconds / 60, "at_most", 10))
    return result


COMPARISONS = {run.__name__: run for run in (worlds, acquisition, analyst, runner)}
