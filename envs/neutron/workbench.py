"""The neutron workbench: its calls and their record, its simulations, and its files."""

import dataclasses
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from probegym.envs.hosted import Reply, Session
from probegym.envs.neutron import replies
from probegym.envs.neutron.drafts import Drafts, Facts
from probegym.envs.neutron.tools import TOOLS, Call
from probegym.envs.records import Trace, as_row
from probegym.envs.task import Task
from probegym.envs.tools import parse_call
from probegym.oracle.verdict import Verdict, holds
from probegym.physics.confined import Confined
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.neutron import editing, installation
from probegym.physics.neutron.arithmetic import ENGINE_HINT
from probegym.physics.neutron.instr_file import MAX_BYTES, read_example, read_text, read_whole
from probegym.physics.neutron.instrument import Instrument, parameter_values
from probegym.physics.neutron.jobs import Job, Jobs, JobSearch, beyond_native

MAX_CALLS, MAX_SENT_BYTES = 20_000, 2**26


_BRIEF = """You have a McStas workbench for designing neutron instruments. Look components up, \
build an instrument in the beam's order, simulate it and read its monitors. Lengths are in m, \
angles in degrees and wavelengths in Å; z is along the beam and y up. A simulation is a job: start \
it, and then call get_results with a wait_s."""


class Workbench(Drafts, Session):
    """`folder` is the user's own, to load from and export to; a run reads it at /data.

    `log` has every call, with whether it was accepted. `calls` has what a replay needs, and so
    holds a simulation as the export that chooses the same instrument and values.
    """

    ends_itself = False

    def __init__(
        self, task: Task, benchmark: bool, job_s: float, folder: Path | None = None
    ) -> None:
        super().__init__()
        self.task, self.benchmark, self.calls = task, benchmark, []
        self.log: list[tuple[str, Facts, bool]] = []
        self._scratch = tempfile.TemporaryDirectory(prefix="probegym-")
        self._files, self._jobs = Confined(folder or self._scratch.name), Jobs(job_s, folder)
        self._sent = 0

    def brief(self, tools: bool = True) -> Reply:
        if not tools:
            raise InputError("The workbench has no task to answer in one reply. Use its tools.")
        return Reply(text=_BRIEF)

    def functions(self) -> list[Facts]:
        return [tool.function() for tool in TOOLS if not (self.benchmark and tool.retrieves)]

    def call(self, name: str, /, **arguments: Any) -> Reply:
        if self.finished:
            raise InputError("refused: the episode is finished.")
        self._sent += len(sent := json.dumps(arguments, default=repr))
        if len(self.log) >= MAX_CALLS or self._sent > MAX_SENT_BYTES:
            raise InputError(f"refused: the limit is {MAX_CALLS:,} calls, or 64 MB of them.")
        try:
            tool = parse_call(TOOLS, name, arguments)
            assert isinstance(tool, Call)
            if tool.retrieves and self.benchmark:
                raise InputError(f"{name} is off in benchmark mode. Build with add_component.")
            found = getattr(self, f"_{name}")(**tool.action())
        except InputError as error:
            self.log.append((str(name)[:200], json.loads(sent), False))
            raise InputError(f"refused: {error!s:.4000}".replace(f" {ENGINE_HINT}", "")) from None
        self.log.append((name, json.loads(sent), True))
        if tool.edits:
            self.calls.append((name, tool.model_dump(exclude_unset=True)))
        return found if isinstance(found, Reply) else Reply(found)

    def expire(self) -> None:
        super().expire()
        self._jobs.cancel()

    def interrupt(self) -> None:
        self._jobs.cancel()

    def close(self) -> None:
        self._jobs.close()
        self._scratch.cleanup()

    def verdict(self) -> Verdict:
        """There is no task, so this asks only for a whole instrument."""
        left = self.instruments[self.current] if self.current else Instrument("none", [])
        faults = editing.faults(left)
        return Verdict((holds("complete", not faults, " ".join(faults) or "Nothing is missing."),))

    def summary(self) -> dict[str, np.ndarray]:
        return {"score": np.asarray(float(self.verdict().passed))}

    def answer(self) -> list[float]:
        values = self.values.get(self.current or "", {}).values()
        return [value for value in values if not isinstance(value, str)]

    def trace(self) -> Trace:
        return super().trace() | {"log": as_row(self.log)}

    def _choose(self, name: str, values: Facts) -> None:
        self.current, self.values[name] = name, dict(values)
        self.calls.append(("export_instr_file", {"instrument": name, "parameters": dict(values)}))

    _list_components = staticmethod(replies.components)
    _describe_component = staticmethod(replies.component)
    _list_examples = staticmethod(replies.examples)

    def _get_example(self, example: str) -> Facts:
        source = read_text(replies.example(example))
        return {"source": source.encode(errors="replace").decode()}

    def _validate_instrument(self, instrument: Any) -> Facts:
        own = self._named(instrument)
        faults, why = editing.faults(own), beyond_native(own, self.values[own.name], False)
        found = {"valid": not faults, "errors": faults[:50], "warnings": editing.doubts(own)[:50]}
        return found | ({} if faults else _engine(why))

    def _start(
        self,
        own: Instrument,
        values: Facts,
        work: Callable[[Job], Facts],
        gravity: bool,
        engine: str,
    ) -> Facts:
        if faults := editing.faults(own):
            raise InputError(" ".join(faults[:8]))
        own.text(own.values(values))
        why = "You asked for it." if engine == "mcstas" else beyond_native(own, values, gravity)
        if why and engine == "jax":
            raise InputError(f"{why} Leave the engine out.")
        job = self._jobs.start(own, gravity, why, work)
        return {"job": job.name, "instrument": own.name, "state": job.state} | _engine(why)

    def _run_simulation(
        self, instrument: Any, parameters: Facts, ncount: int, seed: int, **how: Any
    ) -> Facts:
        def work(job: Job) -> Facts:
            job.results = [job.simulate(parameters, ncount, seed)]
            return {}

        started = self._start(own := self._named(instrument), parameters, work, **how)
        self._choose(own.name, {key: own.values(parameters)[key] for key in parameters})
        return started

    def _scan_parameter(
        self, instrument: Any, parameters: Facts, ncount: int, seed: int, parameter: str, **how: Any
    ) -> Facts:
        own = self._named(instrument)
        places = np.linspace(how.pop("start"), how.pop("stop"), how.pop("points")).tolist()
        points = [own.values(parameters | {parameter: place}) for place in places]
        if isinstance(points[0][parameter], str):
            raise InputError(f"{parameter} is text, so it cannot be scanned.")

        def work(job: Job) -> Facts:
            job.results = [job.simulate(point, ncount, seed) for point in points]
            return {"scanned": parameter}

        return self._start(own, points[0], work, **how)

    def _optimize(
        self, instrument: Any, parameters: Facts, bounds: Any, objective: str, goal: str, **how: Any
    ) -> Facts:
        own, sign = self._named(instrument), 1 if goal == "maximize" else -1
        aim, steps = f"{sign} * ({objective})", how.pop("simulations")
        limits, rays, seed = (how.pop(key) for key in ("constraints", "ncount", "seed"))
        search = JobSearch(own, bounds, parameters, aim, limits, {}, rays, seed)
        search.check_names()
        first = search.fixed | search.named(search.start)
        return self._start(own, first, lambda job: search.carry_out(job, steps, sign), **how)

    def _job_status(self, job: str | None, wait_s: float = 0) -> Facts:
        own = self._jobs[job]
        own.wait(max(min(wait_s, self.deadline - time.monotonic()), 0))
        said = {"job": own.name, "state": own.state, "elapsed_s": round(own.elapsed_s, 2)}
        said |= {"simulations": own.simulations} | _engine(own.why)
        return said | ({"error": own.error} if own.error else {"log": own.boxed.log[-1000:]})

    def _cancel_job(self, job: str | None) -> Facts:
        self._jobs[job].cancel()
        return self._job_status(job, 1)

    def _get_results(self, job: str | None, wait_s: float) -> Facts:
        said, own = self._job_status(job, wait_s), self._jobs[job]
        if said["state"] != "done":
            return said
        del said["log"]
        first = own.results[0]
        said |= {"instrument": first.instrument, "ncount": first.rays}
        if name := own.found.get("scanned"):
            points = (
                {name: one.parameters[name], "monitors": replies.monitors(one, True)}
                for one in own.results
            )
            return said | {"points": list(points)}
        found = {k: v if k == "best" else replies.rounded(v) for k, v in own.found.items()}
        return said | found | {"parameters": first.parameters, "monitors": replies.monitors(first)}

    def _get_monitor_data(
        self, job: str | None, monitor: str, format: str, axis: str, max_bins: int, point: int
    ) -> Reply:
        own = self._jobs[job]
        if own.state != "done":
            raise InputError(f"{own.name} is {own.state}, so it has no results. See job_status.")
        if point >= len(own.results):
            raise InputError(f"The points of {own.name} are 0 to {len(own.results) - 1}.")
        if monitor not in (result := own.results[point]).monitors:
            raise unknown_name("monitor", monitor, result.monitors)
        one = dataclasses.replace(result, monitors={monitor: result.monitors[monitor]})
        reply = Reply(job=own.name, engine=own.engine, monitor=monitor)
        if format == "data":
            reply.update(replies.profile(one.monitors[monitor], axis, max_bins))
        else:
            reply.update(*replies.monitors(one).values())
            reply.pictures = [replies.picture(one)]
        return reply

    def _load_instr_file(
        self, path: Any, text: Any, example: Any, instrument: Any, replace: bool
    ) -> Facts:
        if [path, text, example].count(None) != 2:
            raise InputError("Give one of path, text and example.")
        if example is not None:
            own = read_example(replies.example(example))
        else:
            text = self._text(path) if text is None else text
            own = read_whole(text, path or "instrument.instr", self._included)
        own = own.replaced(name=instrument or own.name)
        kept = self._new(own, replace)
        again = {"text": own.text()} if example is None else {"example": example}
        self.calls.append(("load_instr_file", again | {"instrument": own.name, "replace": True}))
        return kept | {"errors": editing.faults(own)[:50]}

    def _text(self, path: str) -> str:
        return self._files.read(path, MAX_BYTES).decode("utf-8-sig", "replace")

    def _included(self, beside: Path, name: str) -> tuple[Path, str] | None:
        """From the workspace, and in no other place."""
        try:
            return (path := beside.parent / name), self._text(str(path))
        except InputError:
            return None

    def _export_instr_file(
        self, instrument: Any, path: str | None, parameters: Facts | None, replace: bool
    ) -> Facts:
        own = self._named(instrument)
        values = self.values[own.name] if parameters is None else parameters
        values = parameter_values([p for p in own.parameters if p.name in values], values)
        text = own.text(values)
        if path is not None:
            if not path.lower().endswith(".instr"):
                raise InputError("The path ends in .instr.")
            if os.path.lexists(self._files.locate(path)) and not replace:
                raise InputError(f"{path} exists. Choose another path, or replace.")
            self._files.write(path, text.encode(errors="replace"))
        self._choose(own.name, values)
        return {"instrument": own.name} | ({"text": text} if path is None else {"path": path})


class OpenWorkbench(Workbench):
    """With no task to give away, a file may include McStas's examples too."""

    def _included(self, beside: Path, name: str) -> tuple[Path, str] | None:
        if (found := super()._included(beside, name)) or not (path := installation.example(name)):
            return found
        return Path(path.name), read_text(path)


def _engine(why: str | None) -> Facts:
    return {"engine": "mcstas", "why_mcstas": why[:300]} if why else {"engine": "jax"}
