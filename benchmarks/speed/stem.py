"""The comparisons of STEM images: beside abTEM, beside NumPy and by area."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ase.io
import numpy as np

from probegym.benchmarks.speed.interfaces import JOBS
from probegym.benchmarks.speed.worker import Comparison, Timing, Worker
from probegym.benchmarks.statistics import relative_l2
from probegym.benchmarks.stem.crystals import strontium_titanate
from probegym.oracle.verdict import check

OURS = Path(__file__).with_name("stem_jobs.py")
_PEER = Path(__file__).with_name("abtem_jobs.py")
_NO_PEER = (
    "abTEM was not timed: run `make peers`, or set PROBEGYM_ABTEM_PYTHON to a Python that has it."
)
GRID: dict[str, Any] = {"gpts": [480, 480], "slice_a": 1.9525}
_RATES = (0.1, 1, 10, 100, 1e4, 1e6)


def abtem_python() -> Path | None:
    """abTEM, in the environment that `make peers` builds for it or the one the user names."""
    python = Path(
        os.environ.get("PROBEGYM_ABTEM_PYTHON") or Path(sys.prefix, "peers/abtem/bin/python")
    )
    return python if python.exists() else None


def abtem_worker() -> Worker | None:
    return Worker(_PEER, python) if (python := abtem_python()) else None


def multislice(quick: bool) -> Comparison:
    """The same static job on both sides: 480² grid, 20 slices, 32 × 32 probes."""
    result, side = Comparison(), 4 if quick else 32
    with specimen_file(5) as path:
        with Worker(OURS) as worker:
            ours, image = worker.time(
                f"probegym multislice, {side}² probes",
                "image",
                path=path,
                side=side,
                phonons=0,
                **GRID,
            )
        result.timings.append(ours)
        if (peer := abtem_worker()) is None:
            return _without_peer(result)
        with peer:
            options = [{"batch": batch} for batch in ((4,) if quick else (2, 8, 32))]
            libraries = _libraries(peer, quick)
            theirs, other = best_multislice(peer, options, libraries, path, min(side, 12), side)
    result.timings.append(theirs)
    result.checks.append(check("times abTEM's speed", theirs.seconds / ours.seconds, "at_least", 2))
    result.notes.append(f"The images differ by {relative_l2(other, image):.1%}, relative L2.")
    return result


def thermal(quick: bool) -> Comparison:
    """A thermal 64 × 64 image: the absorptive model beside abTEM's PRISM with 12 configurations."""
    result, side, configurations = Comparison(), 8 if quick else 64, 1 if quick else 12
    with specimen_file(5) as path:
        with Worker(OURS) as worker:
            ours, image = worker.time(
                f"probegym absorptive, {side}² pixels",
                "image",
                3,
                path=path,
                side=side,
                method="absorptive",
            )
            # Every eighth pixel samples a unit cell evenly, at a sixty-fourth of the cost.
            truth = worker.call("image", path=path, side=side // 8, phonons=2 if quick else 128)[1]
        words = ["stem", "image", path, "-o", f"{path}.npy", "--method", "absorptive"]
        words += ["--scan-shape", str(side), str(side)]
        with Worker(JOBS, home=Path(path).parent) as worker:
            label = "the same as a command, with start-up"
            command = worker.time(label, "whole_command", words=words)[0]
        result.timings += [ours, command]
        error = relative_l2(np.array(image)[::8, ::8], truth)
        result.checks.append(check("error from converged frozen phonons", error, "at_most", 0.06))
        if (peer := abtem_worker()) is None:
            return _without_peer(result)
        with peer:
            options = [
                {"batch": b, "reduction": r}
                for b, r in (("auto", "auto"), (8, "auto"), (8, 64))[: 1 if quick else 3]
            ]
            best = _fastest(
                peer,
                "prism",
                options,
                _libraries(peer, quick),
                path=path,
                side=side,
                configurations=1 if quick else 2,
            )
            theirs, other = peer.time(
                f"abTEM PRISM {_words(best)}",
                "prism",
                0,
                path=path,
                side=side,
                configurations=configurations,
                **best,
            )
    result.timings.append(theirs)
    result.checks.append(
        check("times abTEM's speed", theirs.seconds / ours.seconds, "at_least", 50)
    )
    result.notes.append(
        f"As a command: {theirs.seconds / command.seconds:.0f} times abTEM's speed in process."
    )
    result.notes.append(
        f"abTEM's image is {relative_l2(np.array(other)[::8, ::8], truth):.1%} from converged."
    )
    return result


def prism(quick: bool) -> Comparison:
    """PRISM beside our multislice on a static 64 × 64 scan, both at their defaults."""
    images, result = [], Comparison()
    with specimen_file(5) as path, Worker(OURS) as worker:
        for method in ("prism", "multislice"):
            timing, image = worker.time(
                f"probegym {method}",
                "image",
                1,
                path=path,
                side=4 if quick else 64,
                phonons=0,
                method=method,
            )
            result.timings.append(timing)
            images.append(image)
    ratio = result.timings[1].seconds / result.timings[0].seconds
    result.checks += [
        check("times multislice's speed", ratio, "at_least", 1),
        check("error from multislice", relative_l2(*images), "at_most", 0.03),
    ]
    return result


def area(quick: bool) -> Comparison:
    """5 × 5 cells against 16 × 16, which is 10.24 times the area, at the same scan step."""
    result = Comparison()
    for method, per_cell in {"multislice": 4, "prism": 13, "absorptive": 13}.items():
        for cells in (5, 6 if quick else 16):
            with specimen_file(cells) as path, Worker(OURS) as worker:
                job = {"path": path, "side": cells * (1 if quick else per_cell), "method": method}
                static = {} if method == "absorptive" else {"phonons": 0}
                result.timings.append(
                    worker.time(
                        f"{method}, {cells}² cells, {job['side']}² pixels",
                        "image",
                        1,
                        **job,
                        **static,
                    )[0]
                )
        small, large = result.timings[-2:]
        result.checks.append(
            check(f"{method}: times as long", large.seconds / small.seconds, "at_most", 12)
        )
        result.checks.append(check(f"{method}: peak GB", large.peak_mb / 1e3, "at_most", 4))
        if quick:
            break
    return result


def poisson(quick: bool) -> Comparison:
    """A million counts on one core beside NumPy, at several rates and at all of them mixed."""
    result = Comparison()
    with Worker(OURS, one_core=True) as worker:
        for low, high in [
            (_RATES[0], _RATES[-1]),
            *(() if quick else zip(_RATES, _RATES, strict=True)),
        ]:
            rates = f"{low:g}" if low == high else f"{low:g} to {high:g}"
            ours, theirs = (
                worker.time(f"{name}, rate {rates}", f"{name}_poisson", 9, low=low, high=high)[0]
                for name in ("probegym", "numpy")
            )
            result.timings += [ours, theirs]
            result.checks.append(
                check(
                    f"times NumPy's speed at {rates}", theirs.seconds / ours.seconds, "at_least", 3
                )
            )
    return result


COMPARISONS = {run.__name__: run for run in (multislice, thermal, prism, area, poisson)}


@contextmanager
def specimen_file(cells: int) -> Iterator[str]:
    with TemporaryDirectory() as folder:
        atoms = strontium_titanate() * (cells, cells, 10)
        del atoms[5 * (len(atoms) // 10)]
        ase.io.write(path := str(Path(folder, "srtio3.extxyz")), atoms)
        yield path


def best_multislice(
    peer: Worker,
    options: list[dict[str, Any]],
    libraries: list[str],
    path: str,
    trial_side: int,
    side: int,
) -> tuple[Timing, Any]:
    """abTEM's time and image, with the settings that were fastest on a trial scan."""
    best = _fastest(peer, "multislice", options, libraries, path=path, side=trial_side)
    return peer.time(f"abTEM {_words(best)}", "multislice", 0, path=path, side=side, **best)


def _libraries(peer: Worker, quick: bool) -> list[str]:
    return ["fftw-measure"] if quick else list(peer.call("libraries")[1])


def _fastest(
    peer: Worker, job: str, options: list[dict[str, Any]], libraries: list[str], **arguments: Any
) -> dict[str, Any]:
    """The peer's best transform library, and then its best options, each timed when warm."""

    def warm(option: dict[str, Any]) -> float:
        peer.call(job, **arguments, **option)
        return peer.call(job, **arguments, **option)[0]

    library = min(libraries, key=lambda name: warm({**options[0], "library": name}))
    return min(({**option, "library": library} for option in options), key=warm)


def _words(options: dict[str, Any]) -> str:
    return f"({', '.join(f'{name} {value}' for name, value in options.items())})"


def _without_peer(result: Comparison) -> Comparison:
    result.checks.append(check("times abTEM's speed", None, "at_least", 2))
    result.notes.append(_NO_PEER)
    return result
