"""Timing a contender in a process of its own, and the record of a comparison."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import psutil

from probegym.oracle.verdict import Check


@dataclass(frozen=True)
class Timing:
    """`first_s` is the first call in a new process, with no compile cache; `seconds` the best."""

    label: str
    seconds: float
    first_s: float | None
    peak_mb: float


@dataclass
class Comparison:
    """Timings taken in one run, and the targets that they are held to."""

    timings: list[Timing] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Worker:
    """A process that runs the jobs of one file. A job sets up, then returns the work to time."""

    def __init__(
        self, jobs: Path, python: Path | str = sys.executable, one_core: bool = False
    ) -> None:
        # A forced BLAS kernel would hold a peer back, and a cache would hide compile time.
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")
        }
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = psutil.Popen(
            [str(python), "-P", str(Path(__file__).with_name("serve.py")), str(jobs)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=environment
            | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
            | ({"JAX_PLATFORMS": "cpu"} if one_core else {}),
        )
        if one_core and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(self._process.pid, [min(os.sched_getaffinity(0))])
        self._peaks = [0, 0]
        """Its own memory, and that of a program that it runs."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()
        self._log.close()

    def call(self, job: str, **arguments: Any) -> tuple[float, Any]:
        """The seconds that the job's work took, and what it returned."""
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
        seconds, value = json.loads(reply.result())
        return seconds, value

    def time(self, label: str, job: str, repeats: int = 2, **arguments: Any) -> tuple[Timing, Any]:
        """A first call, then the best of `repeats` more. With none, the worker is taken as warm."""
        self._peaks = [0, 0]
        calls = [self.call(job, **arguments) for _ in range(1 + repeats)]
        seconds = [call[0] for call in calls]
        return Timing(
            label,
            min(seconds),
            seconds[0] if repeats else None,
            (self._peaks[1] or self._peaks[0]) / 1e6,
        ), calls[-1][1]
