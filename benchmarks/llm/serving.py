"""`probegym serve`: one episode for an MCP client, kept as results."""

import contextlib
import json
import os
import pickle
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from probegym.benchmarks.agents import Agent
from probegym.benchmarks.cells import Cell, machine_record, setup_of
from probegym.benchmarks.episodes import failed_outcome, session_outcome
from probegym.benchmarks.jobs import Job
from probegym.benchmarks.results import write_table
from probegym.benchmarks.store import open_store
from probegym.envs.hosted import Script, Session
from probegym.envs.mcp import McpServer
from probegym.envs.records import transcript_of, transcript_rows
from probegym.envs.task import Task, make_task
from probegym.physics.files import PathLike
from probegym.physics.sandbox.view import bubblewrap, hiding
from probegym.physics.seeds import SEED_LIMIT, check_seed

TITLE = "Episodes served over MCP"


def serve(
    task: str | Task,
    seed: int | None = None,
    *,
    split: str = "heldout",
    out: PathLike = "out/serve",
    salt: str | None = None,
    **settings: Any,
) -> None:
    """Serve one episode over MCP on the standard streams, until the client leaves.

    The seed is random unless given. The episode is graded as it stands and added to the results
    in `out`, unless no tool was called.
    """
    made = make_task(task, **settings)
    if made.runs_code:
        bubblewrap()
    if seed is None:
        seed = secrets.randbelow(SEED_LIMIT) if made.salted else 0
    job = Job(made, Agent(Script(mcp)), split, [check_seed(seed)], salt=salt)
    with open_store(out, create=True) as store:
        store.join(TITLE)
    with hiding(out), contextlib.closing(_Served(job, Path(out))) as served:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                signal.signal(number, served.abandon)
        with contextlib.suppress(OSError, ExceptionGroup):  # The client left in mid-reply.
            served.server.run()


def mcp(tools: Any) -> None:
    """Names the agent in the results, where it is a client's."""


class _Served:
    """Messages go to a journal as they come, which outlasts even a killed process."""

    def __init__(self, job: Job, out: Path) -> None:
        self._job, self._start = job, time.perf_counter()
        self._session = job.task.open(job.instance(job.seeds[0]))
        self.server = McpServer(self._session, self._after)
        self._journal = out / f"unfinished-{secrets.token_hex(4)}.jsonl"
        self._written, self._kept = 0, False

    def close(self) -> None:
        self.server.stop()
        with self.server.lock:
            unkept = self._written and not self._kept and not self.server.failure
            self._hand_over() if unkept and self._session.slow_to_grade else self._keep()
            self._session.close()

    def abandon(self, *_: object) -> None:
        """The SDK's reader cannot be cancelled, so this ends the process itself."""

        def end() -> None:
            try:
                self.close()
            finally:
                os._exit(0)

        threading.Thread(target=end).start()

    def _after(self) -> None:
        if self._kept:
            return
        messages = self.server.log.messages
        head = [] if self._written else [_setup(self._job)]
        with self._journal.open("a", encoding="utf-8") as file:
            file.writelines(f"{json.dumps(own)}\n" for own in (*head, *messages[self._written :]))
        self._written = len(messages)
        if self._session.finished or self.server.failure:
            self._keep()

    def _keep(self) -> None:
        if self._written and not self._kept:
            self._kept, seconds = True, time.perf_counter() - self._start
            _store(self._job, self._session, seconds, self._journal, self.server.failure)

    def _hand_over(self) -> None:
        """A client that leaves kills its server within seconds, so another process grades."""
        job, trace = self._job, self._session.trace() | transcript_rows(self.server.log)
        where = job.split, job.seeds, job.salt, self._journal, time.perf_counter() - self._start
        with tempfile.TemporaryFile() as told:
            pickle.dump(sys.path, told)
            pickle.dump((job.task.address, job.task.given, *where, trace), told)
            told.seek(0)
            subprocess.Popen(
                [sys.executable, "-m", __name__],
                stdin=told,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._kept = True


def _setup(job: Job) -> dict[str, Any]:
    return setup_of(Cell(job.task, job.agent, job.seeds, job.split, job.salt), job)


def _store(
    job: Job, session: Session, seconds: float, journal: Path, failure: Exception | None = None
) -> None:
    """Grade an episode, and put it in place of its journal."""
    try:
        if failure:
            raise failure
        outcome = session_outcome(job, (0, job.seeds[0]), session, seconds, True)
    except Exception as error:
        outcome = failed_outcome((0, job.seeds[0]), error, session)
    with open_store(out := journal.parent, create=True) as store:
        store.append(_setup(job), job.task.given_plainly(), outcome, machine_record(None))
        write_table(store, out)
    journal.unlink()
    print(f"The episode is kept. For its grade, run: probegym report {out}", file=sys.stderr)


def _take_over() -> None:
    sys.path[:] = pickle.load(sys.stdin.buffer)
    name, given, split, seeds, salt, journal, seconds, trace = pickle.load(sys.stdin.buffer)
    job = Job(make_task(name, **given), Agent(Script(mcp)), split, seeds, salt=salt)
    with hiding(journal.parent), job.task.open(job.instance(seeds[0])) as session:
        session.transcript = transcript_of(trace)
        Script.of(trace)(session)
        _store(job, session, seconds, journal)


if __name__ == "__main__":
    _take_over()
