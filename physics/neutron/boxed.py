"""McStas in the sandbox, for instruments that an agent wrote.

Each build and each run has a folder of its own, so that none can change what another sees.
"""

import contextlib
import hashlib
import math
import os
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from probegym.physics.confined import Confined
from probegym.physics.errors import InputError, SandboxError
from probegym.physics.files import atomic_path, cache_folder
from probegym.physics.neutron import installation, mcstas
from probegym.physics.neutron.mccode import read_folder
from probegym.physics.neutron.results import Measurement
from probegym.physics.sandbox.box import Limits, Sandbox

DATA = "/data"
"""Where a run sees the user's own folder."""
KEPT_PROGRAMS = 200

_LIMITS = Limits(memory_bytes=8 * 2**30, disk_bytes=2 * 2**30)
_MAX_PROGRAM_BYTES = 2**26
_LOG_BYTES, _SHOWN = 2**20, 1500


class NotBuilt(InputError):
    """McStas or the compiler refused the instrument."""


class NotRun(InputError):
    """The program did not reach its end, or left nothing readable."""


class Cancelled(Exception):
    pass


class Boxed:
    """Runs one thing at a time. Any thread may set `stop`, or read the end of the output in `log`.

    `seconds` bounds each program, and `data` is a folder that runs may read.
    """

    def __init__(self, seconds: float, data: Path | None = None) -> None:
        self.seconds, self.data, self.stop, self.log = seconds, data, threading.Event(), ""

    def run(
        self, source: str, values: Mapping[str, Any], rays: int, seed: int, gravity: bool = False
    ) -> dict[str, Measurement]:
        """The monitors. A parameter without a value has its default."""
        program = self._built(source)
        with tempfile.TemporaryDirectory(prefix="probegym-", ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch)
            (folder / "instrument.out").write_bytes(program)
            (folder / "instrument.out").chmod(0o700)
            given = mcstas.arguments(values, rays, seed, gravity) + ["-y"] * (not values)
            fault = self._call(folder, ["./instrument.out", "-d", "out", *given], self.data)
            if fault or "TRACE end" not in self.log:
                raise NotRun(f"The simulation {fault or 'stopped early'}. {self._said()}")
            try:
                written = os.path.lexists(folder / "out/mccode.sim")
                return _finite(read_folder(folder, "out")) if written else {}
            except (InputError, MemoryError) as error:
                raise NotRun(f"The simulation's output cannot be read: {error!s:.300}") from None

    def _built(self, source: str) -> bytes:
        """A build sees only its source, so it is kept by that. It never runs outside a sandbox."""
        key = hashlib.sha256(ascii((source, installation.stamp())).encode()).hexdigest()
        kept = cache_folder() / "mcstas-boxed" / key
        with contextlib.suppress(FileNotFoundError):
            os.utime(kept)
            return kept.read_bytes()
        with tempfile.TemporaryDirectory(prefix="probegym-", ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch)
            (folder / "instrument.instr").write_text(source, "utf-8", "replace")
            fault = self._call(folder, ["mcrun", "-c", "-n", "0", "instrument.instr"], None)
            try:
                program = Confined(folder).read("instrument.out", _MAX_PROGRAM_BYTES)
            except InputError:
                program = b""
            if not program or fault.startswith("passed"):
                raise NotBuilt(f"The build {fault or 'failed'}. {self._said()}")
        with atomic_path(kept) as target:
            target.write_bytes(program)
        with contextlib.suppress(FileNotFoundError):
            every = sorted(kept.parent.glob("[!.]*"), key=lambda path: -path.stat().st_mtime)
            for old in every[KEPT_PROGRAMS:]:
                old.unlink()
        return program

    def _call(self, folder: Path, words: Sequence[str], data: Path | None) -> str:
        """In words, how it failed; or nothing."""
        root = installation.required()
        sandbox = Sandbox(
            folder,
            {str(root): root, **({DATA: data} if data else {})},
            hidden=[root / installation.RESOURCES / "examples"],
            environment={"PATH": f"{root}/bin:/usr/bin:/bin", "PYTHONPATH": ""}
            | installation.environment(),
            limits=_LIMITS,
        )
        deadline, self.log = time.monotonic() + self.seconds, ""
        command = ["sh", "-c", 'exec "$@" >log 2>&1 </dev/null', "sh", *words]
        with contextlib.closing(sandbox.start(command)) as program:
            while program.running and time.monotonic() < deadline:
                if self.stop.wait(0.05):
                    raise Cancelled
                self._look(folder, _SHOWN)
            ran = program.read(0 if program.running else 10)
        self._look(folder, _LOG_BYTES)
        if ran.stopped:
            return f"passed its limit of {ran.stopped}"
        # A program that a signal ends inside the sandbox has a status above 128 instead.
        if (ran.status or 0) < 0:
            raise SandboxError("The sandbox was stopped from outside, before McStas had ended.")
        if not os.path.lexists(folder / "log") and ran.output.startswith("bwrap:"):
            raise SandboxError(f"The sandbox did not start. {ran.output[:300]}")
        return f"failed with status {ran.status}" if ran.status else ""

    def _look(self, folder: Path, most: int) -> None:
        with contextlib.suppress(InputError), Confined(folder).open("log") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - most, 0))
            self.log = file.read(most).decode(errors="replace")

    def _said(self) -> str:
        """A compiler's errors come long before the end of its output."""
        errors = [line[:200] for line in self.log.split("\n") if "error" in line.lower()]
        return "McStas said:\n" + "\n".join([*errors[:8], "...", self.log[-_SHOWN // 2 :]])


def _finite(monitors: dict[str, Measurement]) -> dict[str, Measurement]:
    """Less those whose counts or place mean nothing."""
    return {
        name: own
        for name, own in monitors.items()
        if len(own.position_m) == 3
        and all(map(math.isfinite, (*own.position_m, float(own.reading.events))))
    }
