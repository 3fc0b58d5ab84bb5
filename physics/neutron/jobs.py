"""An agent's simulations, scans and searches, run in turn on a thread that can be cancelled."""

import math
import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from probegym.physics.errors import InputError, unknown_name
from probegym.physics.neutron.arithmetic import CONSTANTS, ENGINE_HINT
from probegym.physics.neutron.boxed import Boxed, Cancelled
from probegym.physics.neutron.instrument import Instrument
from probegym.physics.neutron.layout import set_up
from probegym.physics.neutron.results import Result
from probegym.physics.neutron.run import trace
from probegym.physics.neutron.search import Search

MAX_WAITING = 16
KEPT_BINS = 2**24
"""Beyond these, the oldest jobs' results are dropped."""

# The native engine runs in this process, outside the sandbox's limits, so it gets small jobs only.
_NATIVE_COMPONENTS, _NATIVE_BINS, _NATIVE_SPLIT, _NATIVE_CODE = 40, 10**6, 1000, 20_000


def beyond_native(instrument: Instrument, values: Mapping[str, Any], gravity: bool) -> str | None:
    """Why it needs McStas, if it does."""
    if len(instrument.components) > _NATIVE_COMPONENTS or len(instrument.text()) > _NATIVE_CODE:
        return "The instrument is too large for the native engine."
    try:
        setup = set_up(instrument, values, gravity)
    except InputError as error:
        return str(error).replace(ENGINE_HINT, "").strip()
    bins = sum(math.prod(axis.bins for axis in own.axes()) for own in setup.monitors.values())
    copies = math.prod(own.part.fixed("SPLIT") for own in setup.placed)
    if bins > _NATIVE_BINS or copies > _NATIVE_SPLIT:
        return "It has too many bins, or too high a SPLIT, for the native engine."
    return None


class Job:
    """`state` is queued, running, done, failed, cancelled or dropped. Its work gives `found`."""

    future: Future[None]

    def __init__(
        self, name: str, instrument: Instrument, gravity: bool, why: str | None, boxed: Boxed
    ) -> None:
        self.name, self.instrument, self.gravity, self.boxed = name, instrument, gravity, boxed
        self.why, self.engine = why, "jax" if why is None else "mcstas"
        self.state, self.error, self.simulations = "queued", "", 0
        self.results: list[Result] = []
        self.found: dict[str, Any] = {}
        self._span: list[float] = []

    @property
    def elapsed_s(self) -> float:
        return [*self._span, time.monotonic()][1] - self._span[0] if self._span else 0.0

    def simulate(self, given: Mapping[str, Any], rays: int, seed: int) -> Result:
        instrument, gravity = self.instrument, self.gravity
        self._tick()
        values = instrument.values(given)
        if self.engine == "mcstas":
            monitors = self.boxed.run(instrument.text(), values, rays, seed, gravity)
            result = Result(instrument.name, self.engine, values, rays, seed, gravity, monitors)
        elif why := beyond_native(instrument, values, gravity):
            raise InputError(f"{why} Ask for the engine mcstas, or change the values.")
        else:
            options: dict[str, Any] = {"rays": rays, "seed": seed, "gravity": gravity}
            result = trace(instrument, values, progress=self._tick, **options)
        self.simulations += 1
        return result

    def wait(self, seconds: float) -> None:
        wait([] if self.future.cancelled() else [self.future], seconds)

    def cancel(self) -> None:
        self.boxed.stop.set()
        if self.future.cancel():
            self.state = "cancelled"

    def _tick(self, *_: int) -> None:
        if self.boxed.stop.is_set():
            raise Cancelled
        if self.elapsed_s > self.boxed.seconds:
            raise InputError(f"The job passed its limit of {self.boxed.seconds:g} s.")

    def _work(self, work: Callable[["Job"], dict[str, Any]]) -> None:
        self.state, self._span = "running", [time.monotonic()]
        try:
            self.found, state = work(self), "done"
        except Cancelled:
            state = "cancelled"
        except Exception as error:
            self.error, state = str(error)[:4000] or type(error).__name__, "failed"
        self._span.append(time.monotonic())
        self.state = state


class Jobs:
    """`seconds` bounds each job, and `data` is a folder that McStas may read."""

    def __init__(self, seconds: float, data: Path | None) -> None:
        self._seconds, self._data = seconds, data
        self._jobs: dict[str, Job] = {}
        self._thread = ThreadPoolExecutor(1)

    def start(
        self,
        instrument: Instrument,
        gravity: bool,
        why: str | None,
        work: Callable[[Job], dict[str, Any]],
    ) -> Job:
        """On McStas if there is a reason `why`, and else natively."""
        if sum(not own.future.done() for own in self._jobs.values()) >= MAX_WAITING:
            raise InputError(f"{MAX_WAITING} jobs are waiting. Let one end, or cancel it.")
        bins = 0
        for own in reversed(self._jobs.values()):
            monitors = (monitor for one in own.results for monitor in one.monitors.values())
            if bins > KEPT_BINS and own.state == "done":
                own.results, own.state = [], "dropped"
            bins += sum(monitor.histogram.intensity.size for monitor in monitors)
        name = f"job{len(self._jobs) + 1}"
        job = Job(name, instrument, gravity, why, Boxed(self._seconds, self._data))
        job.future, self._jobs[name] = self._thread.submit(job._work, work), job
        return job

    def __getitem__(self, name: str | None) -> Job:
        """Without a name, the latest."""
        if not self._jobs:
            raise InputError("There is no job yet. Start one with run_simulation.")
        if name is not None and name not in self._jobs:
            raise unknown_name("job", name, self._jobs)
        return self._jobs[name or next(reversed(self._jobs))]

    def cancel(self) -> None:
        for job in list(self._jobs.values())[::-1]:
            job.cancel()

    def close(self) -> None:
        self.cancel()
        self._thread.shutdown()


class JobSearch(Search):
    """A search whose simulations are those of a job."""

    job: Job

    def check_names(self) -> None:
        """Before any simulation, as far as the components' names allow."""
        assert isinstance(self.instrument, Instrument)
        known = [*self.fixed, *CONSTANTS]
        ends = ("intensity", *(f"{a}{b}" for a in ("mean", "std") for b in ("", "_x", "_y")))
        known += [f"{own.name}.{end}" for own in self.instrument.components for end in ends]
        for name in re.findall(r"(?<![\w.])[A-Za-z_][\w.]*+(?!\s*\()", " , ".join(self.texts)):
            if name not in known:
                raise unknown_name("name", name, known)

    def simulate(self, values: Mapping[str, Any], rays: int, seed: int) -> Result:
        return self.job.simulate(values, rays, seed)

    def carry_out(self, job: Job, steps: int, sign: int) -> dict[str, Any]:
        """The best design, run again with rays that the search never saw."""
        self.job = job
        place = self.by_values(steps, None)
        job.results = [self.run(place, "check", 1)]
        objective, *sides = self.outputs(place, job.results[0]).tolist()
        met = (low <= high for low, high in zip(sides[::2], sides[1::2], strict=True))
        constraints = dict(zip(self.constraints, met, strict=True))
        return {"best": self.named(place), "objective": sign * objective, "met": constraints}
