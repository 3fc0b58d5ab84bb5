"""The comparisons of the crystal suite, each on one core."""

from pathlib import Path

from probegym.benchmarks.crystal.studies import published
from probegym.benchmarks.speed.worker import Comparison, Worker
from probegym.oracle.verdict import check

_JOBS = Path(__file__).with_name("crystal_jobs.py")


def rendering(quick: bool) -> Comparison:
    """Five views of generated crystals, beside ASE's `plot_atoms`."""
    result, count = Comparison(), 1 if quick else 7
    for files, kind, target in ((False, "arrays", 30), (True, "PNG files", 10)):
        for peer, name in ((False, "probegym"), (True, "ASE")):
            with Worker(_JOBS, one_core=True) as worker:
                label, job = f"{name}, {count} crystals to {kind}", {"peer": peer, "files": files}
                timing = worker.time(label, "pictures", 1 if peer else 4, **job, count=count)[0]
                result.timings.append(timing)
        ratio = result.timings[-1].seconds / result.timings[-2].seconds
        result.checks.append(check(f"{kind}: times ASE's speed", ratio, "at_least", target))
    return result


def triangulation(quick: bool) -> Comparison:
    """The ideal oracle without spglib, beside NumPy that is vectorised within each structure."""
    result, count = Comparison(), 14 if quick else 210
    samples: dict[str, str | None] = {f"{count} generated crystals": None}
    if published("eval").exists() and not quick:
        samples["eval"] = str(published("eval").resolve())
    for name, path in samples.items():
        with Worker(_JOBS, one_core=True) as ours, Worker(_JOBS, one_core=True) as peer:
            fast, (found, programs) = ours.time(
                f"probegym, {name}", "points", 30, peer=False, count=count, path=path
            )
            slow, (same, _) = peer.time(
                f"NumPy, {name}", "points", 30, peer=True, count=count, path=path
            )
        result.timings += [fast, slow]
        result.checks += [
            check(f"{name}: times NumPy's speed", slow.seconds / fast.seconds, "at_least", 5),
            check(f"{name}: points found", found, "absolute", same),
            check(f"{name}: compilations", programs, "at_most", 5),
        ]
    for repeat in (2,) if quick else (5, 11):
        with Worker(_JOBS, one_core=True) as worker:
            label = f"probegym, silicon, a cell of {8 * repeat**3:,} atoms"
            timing = worker.time(label, "points", peer=False, count=1, repeat=repeat)[0]
        result.timings.append(timing)
        result.checks.append(check(f"{8 * repeat**3:,} atoms: MB", timing.peak_mb, "at_most", 2000))
    return result


COMPARISONS = {"rendering": rendering, "triangulation": triangulation}
