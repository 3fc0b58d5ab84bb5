"""Timing a contender in a process of its own, and the record of a comparison."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import psutil

from probegym.oracle.verdict import Check


@dataclass(frozen=True)
class Timing:
    """`first_s` is the first call in a new process, with no compile cache; `seconds` the best.

    `cpu_s` is what that best call took of all cores, with any programs that it ran.
    """

    label: str
    seconds: float
    first_s: float | None
    peak_mb: float
    cpu_s: float | None = None


@dataclass
class Comparison:
    """Timings taken in one run, and the targets that they are held to.

    `rows`, if there are any, show the timings as part of a table that comparisons share.
    """

    timings: list[Timing] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    rows: list[dict[str, str]] = field(default_factory=list)


class Worker:
    """A process that runs the jobs of one file. A job sets up, then returns the work to time.

    It has no compile cache, unless it is given a `home` for its caches and scratch files.
    """

    def __init__(
        self,
        jobs: Path,
        python: Path | str = sys.executable,
        one_core: bool = False,
        home: Path | None = None,
    ) -> None:
        # A forced BLAS kernel would hold a peer back.
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")
        }
        environment["JAX_ENABLE_COMPILATION_CACHE"] = str(home is not None)
        if home is not None:
            environment |= {
                "XDG_CACHE_HOME": str(home),
                "TMPDIR": str(home),
                "JAX_COMPILATION_CACHE_DIR": str(home / "probegym/jax"),
                "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            }
        self._started = time.perf_counter()
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = psutil.Popen(
            [str(python), "-P", str(Path(__file__).with_name("serve.py")), str(jobs)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            cwd=home,
            env=environment | ({"JAX_PLATFORMS": "cpu"} if one_core else {}),
        )
        if one_core and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(self._process.pid, [min(os.sched_getaffinity(0))])
        self._housed = home is not None
        self._peaks = [0, 0]
        """Its own memory, and that of a program that it runs."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.communicate()
        self._log.close()

    def call(self, job: str, **arguments: Any) -> tuple[float, Any]:
        """The seconds that the job's work took, and what it returned."""
        seconds, _, value = self._call(job, arguments)
        return seconds, value

    def time(self, label: str, job: str, repeats: int = 2, **arguments: Any) -> tuple[Timing, Any]:
        """A first call, then the best of `repeats` more. With none, the worker is taken as warm."""
        self._peaks = [0, 0]
        calls = [self._call(job, arguments) for _ in range(1 + repeats)]
        seconds, cpu_s = min(call[:2] for call in calls)
        peak = max(self._peaks) if self._housed else self._peaks[1] or self._peaks[0]
        first_s = calls[0][0] if repeats else None
        return Timing(label, seconds, first_s, peak / 1e6, cpu_s), calls[-1][2]

    def from_start(self, timing: Timing) -> Timing:
        """A timing that has just been taken, with all since the start of the process."""
        seconds = time.perf_counter() - self._started
        return replace(timing, seconds=seconds, cpu_s=self._cpu_s(self._family()))

    def _family(self) -> list[Any]:
        with suppress(psutil.NoSuchProcess):
            return [self._process, *self._process.children(recursive=True)]
        return []

    @staticmethod
    def _cpu_s(processes: list[Any]) -> float:
        total = 0.0
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
        return total

    def _call(self, job: str, arguments: dict[str, Any]) -> tuple[float, float, Any]:
        # The worker counts itself and the programs that have ended, but not those that stay.
        before = self._cpu_s(self._family()[1:])
        print(json.dumps([job, arguments]), file=self._process.stdin, flush=True)
        with ThreadPoolExecutor(1) as pool:
            reply = pool.submit(self._process.stdout.readline)
            while True:
                with suppress(psutil.Error):
                    children = self._process.children()
                    memory = (children or [self._process])[0].memory_info().rss
                    self._peaks[bool(children)] = max(self._peaks[bool(children)], memory)
                if wait([reply], timeout=0.05).done:
                    break
        if not reply.result():
            self._log.seek(0)
            raise ChildProcessError(f"The timed job {job!r} failed:\n{self._log.read()[-1500:]}")
        seconds, cpu_s, value = json.loads(reply.result())
        return seconds, cpu_s + self._cpu_s(self._family()[1:]) - before, value
