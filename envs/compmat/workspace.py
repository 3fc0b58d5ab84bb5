"""One episode: a staged folder, tools that work in it, and a grader at the end."""

import codecs
import functools
import json
import os
import re
import tempfile
import time
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from probegym.envs.compmat.tools import PAGE, TOOLS
from probegym.envs.hosted import Reply, Session
from probegym.envs.records import Trace, as_row
from probegym.envs.tools import parse_call
from probegym.oracle.compmat.assignment import PROMPT, Assignment, Graded
from probegym.oracle.compmat.failures import cause_of
from probegym.oracle.compmat.submission import ANSWER
from probegym.oracle.verdict import Verdict
from probegym.physics.confined import Confined
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.sandbox.box import Limits, Ran, Sandbox
from probegym.physics.sandbox.python import Python
from probegym.physics.sandbox.view import system_program

if TYPE_CHECKING:
    from probegym.envs.compmat.task import CompmatTask

_LISTED, _INLINE_BYTES = 1000, 400_000
_FENCE = re.compile(r"^```[ \t]*+([^\n`]*)\n(.*?)(?:^```|\Z)", re.MULTILINE | re.DOTALL)


class Workspace(Session):
    """Its folder has a random name, since a sandbox can read that, and is deleted on closing."""

    task: "CompmatTask"

    def __init__(self, task: "CompmatTask", assignment: Assignment) -> None:
        self.task, self.assignment, self.calls = task, assignment, []
        self._scratch = tempfile.TemporaryDirectory(prefix="probegym-", ignore_cleanup_errors=True)
        self.folder = Confined(self._scratch.name)
        assignment.stage(self.folder)
        self.deadline = time.monotonic() + task.seconds
        self._graded: Graded | None = None
        self._interpreter: Python | None = None

    @functools.cached_property
    def sandbox(self) -> Sandbox:
        return self.sandbox_with({}, {})

    def sandbox_with(self, mounts: dict[str, Path], environment: dict[str, str]) -> Sandbox:
        """On this workspace, with more to see."""
        self._graded = None
        limits = Limits(memory_bytes=int(self.task.settings.memory_gib * 2**30))
        own: dict[str, Any] = {"hidden": self.assignment.secrets, "environment": environment}
        return Sandbox(self.folder.root, self._mounts | mounts, limits=limits, **own)

    def expire(self) -> None:
        super().expire()
        self._halt()

    def brief(self, tools: bool = True) -> Reply:
        return Reply(text=f"{self.assignment.prompt}\n{self._offer() if tools else self._inline()}")

    def call(self, name: str, /, **arguments: Any) -> Reply:
        if time.monotonic() > self.deadline:
            self.expire()
        if self.finished:
            raise InputError("The time is up." if self.expired else "The episode is finished.")
        checked = parse_call(TOOLS, name, arguments).action()
        self._graded = None
        return Reply(getattr(self, f"_{name}")(**checked))

    def respond(self, text: str) -> Reply:
        """Each fenced block is the file that its first line names; a JSON one is the answer."""
        files = {}
        for head, body in _FENCE.findall(text) or [("json", text[max(text.find("{"), 0) :])]:
            if named := re.search(r"file=(\S+)", head):
                files[named[1]] = body
            elif head.strip().lower() in ("json", "") and body.lstrip().startswith("{"):
                files[ANSWER] = body
        if not files:
            raise InputError("The reply holds no file. Fence each, with file=PATH after the ```.")
        for path, body in files.items():
            self.call("write_file", path=path, text=body)
        return self.call("finish")

    def verdict(self) -> Verdict:
        return self._grade().verdict

    def summary(self) -> dict[str, np.ndarray]:
        verdict, _, mistake = self._grade()
        failed = [own.name for own in verdict.checks if not own.passed]
        facts = {
            "score": float(verdict.passed),
            "checks_passed": 1 - len(failed) / len(verdict.checks),
            "assignment": self.assignment.name,
            "cause": cause_of(verdict, self.expired) or "",
            "failed_check": failed[0] if failed else "",
            "wrong_approach": mistake,
        }
        return {name: np.asarray(value) for name, value in facts.items()}

    def answer(self) -> list[float]:
        return [zlib.crc32(json.dumps(self._grade().files).encode())]

    def trace(self) -> Trace:
        """The files that were graded, so that grading again runs none of the agent's commands."""
        verdict, files, _ = self._grade()
        self.calls = [
            ("write_file", {"path": p, "text": text}) for p, text in (files or {}).items()
        ]
        own = {"verdict": as_row(verdict.record()), "whole": np.array([files is not None])}
        return super().trace() | own

    def interrupt(self) -> None:
        if "sandbox" in vars(self):
            self.sandbox.interrupt()

    def close(self) -> None:
        self._halt()
        self._scratch.cleanup()

    @property
    def _mounts(self) -> dict[str, Path]:
        manuals = {f"/mnt/manuals/{name}": path for name, path in self.assignment.manuals.items()}
        return manuals | {str(path): path for path in self.task.mounts}

    def _halt(self) -> None:
        if self._interpreter is not None:
            self._interpreter.close()

    def _grade(self) -> Graded:
        """Nothing of the agent's runs meanwhile."""
        self._halt()
        if self._graded is None:
            self.folder.mend_links()
            self._graded = self.assignment.grade(self.folder)
        return self._graded

    def _offer(self) -> str:
        codes = [name for name in ("pw.x", "lmp") if system_program(name)]
        lines = [
            "## Workspace\n",
            f"You work in /workspace, which holds the files. You have {self.task.seconds:g} s, "
            f"{self.task.settings.memory_gib:g} GiB of memory and no network. Call finish when "
            "your files are written.",
            f"Installed: {', '.join(['python with NumPy, SciPy, ASE and spglib', *codes])}.",
            *([f"Read-only: {', '.join(self._mounts)}."] if self._mounts else []),
        ]
        return "\n".join(lines)

    def _inline(self) -> str:
        sizes = {path: own.st_size for path, own in self.folder.entries().items() if path != PROMPT}
        if sum(sizes.values()) > _INLINE_BYTES:
            raise InputError("The inputs are too long for one prompt. Use the tools.")
        texts = {path: self.folder.read(path, _INLINE_BYTES) for path in sizes}
        blocks = (f"```file={p}\n{data.decode(errors='replace')}\n```" for p, data in texts.items())
        closing = "You have no tools. Reply with each file to write, fenced as ```file=PATH."
        return "\n\n".join(["## Files", *blocks, closing])

    def _sizes(self) -> dict[str, int]:
        """By path. A program can give a file a name that is not text."""
        entries = self.folder.entries().items()
        return {path.encode(errors="replace").decode(): own.st_size for path, own in entries}

    def _get_task(self) -> dict[str, Any]:
        return self.brief()

    def _list_files(self, offset: int) -> dict[str, Any]:
        sizes = list(self._sizes().items())
        more = offset + _LISTED if offset + _LISTED < len(sizes) else None
        return {"files": dict(sizes[offset : offset + _LISTED]), "next_offset": more}

    def _read_file(self, path: str, offset: int) -> dict[str, Any]:
        if not os.path.lexists(self.folder.locate(path)):
            raise unknown_name("file", path[:200], list(self._sizes())[:50])
        with self.folder.open(path) as file:
            file.seek(offset)
            data, more = file.read(PAGE), bool(file.read(1))
        text, used = codecs.utf_8_decode(data, "replace", not more)
        return {"text": text, "next_offset": offset + used if more else None}

    def _write_file(self, path: str, text: str) -> dict[str, Any]:
        self.folder.write(path, data := text.encode(errors="replace"))
        return {"written": path, "bytes": len(data)}

    def _shell(self, command: str, timeout_s: float) -> dict[str, Any]:
        return _told(self.sandbox.run(["bash", "-c", command], self._within(timeout_s)))

    def _python(self, code: str, timeout_s: float) -> dict[str, Any]:
        self._interpreter = self._interpreter or Python(self.sandbox)
        ran = self._interpreter.run(code, self._within(timeout_s))
        lost = {"note": "Python ended, and its variables are lost."}
        return {"output": ran.output} if ran.status is None else _told(ran) | lost

    def _finish(self) -> dict[str, Any]:
        self.finished = True
        return {"finished": True}

    def _within(self, seconds: float) -> float:
        return min(seconds, self.deadline - time.monotonic())


def _told(ran: Ran) -> dict[str, Any]:
    stopped = {"stopped": f"It reached the limit on {ran.stopped}."} if ran.stopped else {}
    return {"output": ran.output, "status": ran.status, **stopped}
