"""The study that a grid's results do not depend on where it runs."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from probegym.benchmarks.grid import run
from probegym.benchmarks.results import load_results
from probegym.benchmarks.tables import Row, Studies, yes_or_no
from probegym.physics.errors import need_extra

_GRIDS = {
    "stem/defect_census": ["random"],
    "stm/P5": ["reference"],
    "neutron/guide_match": ["random_search"],
    "crystal/system": ["cnn"],
    "compmat/spin_waves": ["reference"],
}


def everywhere(grid: str, batch: int) -> Row:
    """A grid's TOML, run here, on four host devices, and on Dask with one of two workers killed.

    All but the timings must agree to the last bit.
    """
    with TemporaryDirectory() as folder:
        (path := Path(folder, "grid.toml")).write_text(grid)
        run(path, Path(folder, "here"), batch=batch)
        words = [sys.executable, "-m", "probegym", "run", str(path), "--batch", str(batch)]
        four = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
        subprocess.run([*words, "--out", f"{folder}/four"], env=four, check=True, stdout=sys.stderr)
        killed_at = _with_a_death(lambda **how: run(path, Path(folder, "dask"), batch=batch, **how))
        here, *others = (
            load_results(Path(folder, name)).drop(columns="seconds")
            for name in ("here", "four", "dask")
        )
    return {
        "Episodes": str(len(here)),
        "Failed": str(here.failed.sum()),
        "Different scores": str(here.score.nunique()),
        "Done when the worker died": str(killed_at),
        "Same on four devices": yes_or_no(here.equals(others[0])),
        "Same on Dask": yes_or_no(here.equals(others[1])),
    }


def _with_a_death(play: Callable[..., Any]) -> int:
    need_extra("cluster", "distributed")
    import distributed

    dask: Any = distributed
    how = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with dask.LocalCluster(n_workers=2, **how) as cluster, dask.Client(cluster) as client:
        workers, killed = list(client.run(os.getpid).values()), list[int]()

        def kill_one(done: int, total: int) -> None:
            if not killed:
                killed.append(done)
                os.kill(workers[0], signal.SIGKILL)

        play(scheduler=cluster.scheduler_address, progress=kill_one)
    return killed[0]


def _case(task: str) -> Callable[[], Row]:
    return lambda: everywhere(f"tasks = {task!r}\nagents = {_GRIDS[task]}\nseeds = '0:8'\n", 2)


STUDIES: Studies = {"everywhere": {task: _case(task) for task in _GRIDS}}
