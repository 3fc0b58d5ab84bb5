"""The comparisons of the STM suite, on all cores."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from probegym.benchmarks.speed.worker import Comparison, Worker
from probegym.oracle.verdict import check

_JOBS = Path(__file__).with_name("stm_jobs.py")
_SCAN_S = 0.12
_SCANS = (
    ("stm/P1", 100, "a herringbone"),
    ("stm/P2", 40, "steps and standing waves"),
    ("stm/P3", 28, "a corral"),
    ("stm/P4", 100, "adatoms"),
)


def waves(pixels: int, energies: int, target: float, quick: bool) -> Comparison:
    """A 48-atom corral beside NumPy and SciPy; then with ten times the work."""
    result, what = Comparison(), "map" if pixels > 1 else "spectrum"
    sizes = [(min(pixels, 21), 8)] if quick else [(pixels, energies), (pixels, 10 * energies)]
    for number, (side, count) in enumerate(sizes):
        found, size = [], f"{side}² × " * (side > 1) + f"{count:,} energies"
        for peer, name in ((True, "NumPy and SciPy"), (False, "probegym")):
            with Worker(_JOBS) as worker:
                how: dict[str, Any] = {"peer": peer, "pixels": side, "energies": count}
                timing, values = worker.time(f"{name}, {size}", "waves", 2 if number else 8, **how)
            result.timings.append(timing)
            found.append(values)
        if not number:
            ratio = result.timings[0].seconds / result.timings[1].seconds
            result.checks += [
                check(f"{what}: times NumPy's speed", ratio, "at_least", target),
                check("largest difference in S", abs(np.subtract(*found)).max(), "at_most", 1e-4),
            ]
    return result


def scans(quick: bool) -> Comparison:
    """Whole frames, out and back, with feedback and noise."""
    result, pixels = Comparison(), 32 if quick else 512
    for task, size_nm, what in _SCANS[: 1 if quick else None]:
        with Worker(_JOBS) as worker:
            how: dict[str, Any]
            label, how = (
                f"{pixels}² pixels of {what}, {size_nm} nm",
                {"task": task, "size_nm": size_nm},
            )
            result.timings.append(timing := worker.time(label, "scan", 6, pixels=pixels, **how)[0])
            result.checks.append(check(f"{what}: seconds", timing.seconds, "at_most", _SCAN_S))
            if task == "stm/P3":
                result.timings += [
                    worker.time(f"  at {side}²", "scan", pixels=side, **how)[0]
                    for side in (64, 1024)
                ]
    if not quick:
        with Worker(_JOBS) as worker:
            early, late = worker.call("compilations", scans=20)[1]
        result.notes.append(f"20 scans of changing size and atom count compiled {early} programs.")
        result.checks.append(check("programs compiled by 20 more", late, "at_most", 1))
    return result


def batched(quick: bool) -> Comparison:
    """The two batched tasks, in a rollout and through Gymnasium."""
    result = Comparison()
    for task in ("stm/tip_conditioning", "stm/atom_manipulation")[: 1 if quick else None]:
        with Worker(_JOBS) as worker:
            for count, gym in [(4, True)] if quick else [(256, False), (2560, False), (256, True)]:
                label = f"{task}, {count:,} " + ("in Gymnasium, 4 steps" if gym else "episodes")
                timing, steps = worker.time(label, "batched", task=task, count=count, gym=gym)
                result.timings.append(timing)
                result.notes.append(f"{label}: {sum(steps) / timing.seconds:,.0f} steps a second.")
    return result


COMPARISONS: dict[str, Callable[[bool], Comparison]] = {
    "corral_map": functools.partial(waves, 201, 8, 10),
    "corral_spectrum": functools.partial(waves, 1, 1300, 3),
    "scan": scans,
    "batched": batched,
}
