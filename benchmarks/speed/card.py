"""The targets for one H100 or H200. Without a card, only the quick form of each runs."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from probegym.benchmarks.neutron.references import INSTRUMENTS
from probegym.benchmarks.speed import stem
from probegym.benchmarks.speed.worker import Comparison, Worker
from probegym.oracle.verdict import check

_JOBS = Path(__file__).with_name("card_jobs.py")
_TILES = 50
COMPARISONS: dict[str, Callable[[bool], Comparison]] = {}


def _on_card(measure: Callable[[Worker, Comparison, bool], None]) -> None:
    """Each has a process of its own, so that the card's peak memory is its own too."""

    @functools.wraps(measure)
    def compare(quick: bool) -> Comparison:
        result = Comparison()
        with Worker(_JOBS) as worker:
            platform, kind = worker.call("device")[1]
            if platform == "cpu" and not quick:
                return Comparison(notes=["Not measured: JAX finds no card. See `probegym doctor`."])
            measure(worker, result, quick)
            peak = worker.call("peak_gb")[1]
        result.notes.append(f"On one {kind}" + (f", in at most {peak:.1f} GB." if peak else "."))
        return result

    COMPARISONS[measure.__name__] = compare


@contextmanager
def _noted(result: Comparison) -> Iterator[None]:
    try:
        yield
    except ChildProcessError as error:
        result.notes.append(str(error))


@_on_card
def multislice(worker: Worker, result: Comparison, quick: bool) -> None:
    """Beside abTEM on CuPy, or without that beside the time that memory alone would take."""
    side = 4 if quick else 64
    with stem.specimen_file(5) as path:
        job = {"path": path, "side": side, "phonons": 0, **stem.GRID}
        ours = worker.time(f"probegym multislice, {side}² probes", "image", **job)[0]
        copy, moved = worker.time("copying", "copy", megabytes=20 if quick else 2000)
        floor_s = worker.call("least_traffic", **job)[1] * copy.seconds / moved
        result.timings.append(ours)
        result.notes.append(
            f"Memory moves {moved / copy.seconds / 1e9:,.0f} GB a second. Its floor is "
            f"{floor_s:.3g} s, or {floor_s / ours.seconds:.0%} of the time taken."
        )
        if (peer := stem.abtem_worker()) is not None:
            with peer, _noted(result):
                if "cupy" in peer.call("libraries")[1]:
                    options = [{"batch": batch} for batch in ("auto", 32, 128, 512)]
                    theirs = stem.best_multislice(peer, options, ["cupy"], path, side, side)[0]
                    result.timings.append(theirs)
                    ratio = theirs.seconds / ours.seconds
                    result.checks.append(check("times abTEM's speed", ratio, "at_least", 2))
                    return
    result.notes.append("abTEM with CuPy did not run. `make card` installs it.")
    result.checks.append(check("share of the floor", floor_s / ours.seconds, "at_least", 0.5))


@_on_card
def rays(worker: Worker, result: Comparison, quick: bool) -> None:
    """Through the tapered guide."""
    count, path = 2**16 if quick else 2**30, str(INSTRUMENTS["tapered_guide"])
    for label, job in {"into three histograms": "native", "into moments": "moments"}.items():
        timing = worker.time(f"{count:,} rays {label}", job, path=path, rays=count)[0]
        result.timings.append(timing)
        result.checks.append(
            check(f"rays a second {label}", count / timing.seconds, "at_least", 2e9)
        )


@_on_card
def acquisitions(worker: Worker, result: Comparison, quick: bool) -> None:
    count = 2 if quick else 4096
    timing = worker.time(f"{count:,} episodes, tiles only", "acquire", count=count)[0]
    result.timings.append(timing)
    rate = count * _TILES / timing.seconds
    result.checks.append(check("acquisitions a second", rate, "at_least", 1e6))


@_on_card
def worlds(worker: Worker, result: Comparison, quick: bool) -> None:
    count = 2 if quick else 4096
    timing, played = worker.time("one rollout with the analyst", "analysed", 1, count=count)
    result.timings.append(timing)
    result.checks.append(check("different strict worlds at once", played, "at_least", count))


@_on_card
def study(worker: Worker, result: Comparison, quick: bool) -> None:
    count = 2 if quick else 8000
    timing, scored = worker.time(f"evaluating {count:,} raster episodes", "study", 1, count=count)
    result.timings.append(timing)
    result.checks.append(check("episodes scored", scored, "at_least", count))
    result.checks.append(check("seconds when warm", timing.seconds, "at_most", 120))


@_on_card
def resets(worker: Worker, result: Comparison, quick: bool) -> None:
    count = 8 if quick else 4096
    for label, fresh in {"worlds on the card": False, "newly drawn worlds": True}.items():
        timing = worker.time(f"{count:,} resets to {label}", "resets", count=count, fresh=fresh)[0]
        result.timings.append(timing)
        result.notes.append(f"{count / timing.seconds:,.0f} resets a second to {label}.")


@_on_card
def gradient(worker: Worker, result: Comparison, quick: bool) -> None:
    count = 1 if quick else 64
    label = f"the scan policy's gradient over {count} episodes"
    timing, needed = worker.time(label, "policy_gradient", 1, count=count)
    result.timings.append(timing)
    result.notes.append(f"{1 / timing.seconds:.3g} steps a second, in {needed / 1e9:.3g} GB each.")


@_on_card
def training(worker: Worker, result: Comparison, quick: bool) -> None:
    steps, batch = (2, 8) if quick else (200, 64)
    label = f"fine-tuning the analyst, {steps} steps of {batch} tiles"
    timing = worker.time(label, "analyst_training", 1, steps=steps, batch=batch)[0]
    result.timings.append(timing)
    result.notes.append(f"{steps / timing.seconds:.3g} steps a second.")
