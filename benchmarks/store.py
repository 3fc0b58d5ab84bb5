"""A folder of results. Its SQLite file takes each batch of episodes whole or not at all."""

import dataclasses
import itertools
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

import pydantic

from probegym.benchmarks.jobs import Item, Outcome
from probegym.envs.records import Trace, unpack
from probegym.physics.errors import InputError
from probegym.physics.files import PathLike, check_writable
from probegym.physics.reading import refusing

FORMAT, FORMAT_VERSION = "probegym/results", 1
DATABASE, TABLE = "results.sqlite", "episodes.csv"

_SCHEMA = (
    "run (format TEXT, format_version INTEGER, title TEXT)",
    "cells (cell INTEGER PRIMARY KEY, setup TEXT, given TEXT)",
    "machines (machine INTEGER PRIMARY KEY, record TEXT UNIQUE)",
    "episodes (cell INTEGER, seed INTEGER, machine INTEGER, error TEXT, score REAL, status INTEGER,"
    " seconds REAL, summary TEXT, truth TEXT, PRIMARY KEY (cell, seed))",
    "traces (cell INTEGER, seed INTEGER, packed BLOB, PRIMARY KEY (cell, seed))",
    "portraits (cell INTEGER PRIMARY KEY, packed BLOB)",
)
_ATTEMPTS = "attempts (cell INTEGER, seed INTEGER, error TEXT, summary TEXT, packed BLOB)"
"""What a model said and cost in episodes that failed. It is made when first needed."""


class _Setup(pydantic.BaseModel, strict=True):
    task: str
    split: str
    seeds: list[int]
    settings: dict[str, Any]
    pass_fail: bool
    agent: str
    navigator: str
    analyst: Any
    options: dict[str, str]


class _Episode(pydantic.BaseModel, strict=True):
    cell: int
    seed: int
    error: str | None
    score: float | None
    status: int
    seconds: float | None


class Store:
    """A cell is one agent on one task. Its `setup` says all that decides its results, and `given`
    holds the task's settings as they were typed."""

    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._db, self.name = connection, name
        connection.row_factory = sqlite3.Row

    @property
    def begun(self) -> bool:
        if not self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
            return False
        with self._refusing():
            kind, version = self._db.execute("SELECT format, format_version FROM run").fetchone()
        if (kind, version) != (FORMAT, FORMAT_VERSION):
            raise InputError(f"{self.name} was written by a newer probegym. Upgrade to read it.")
        return True

    @property
    def title(self) -> str:
        return str(self._db.execute("SELECT title FROM run").fetchone()[0])

    def setups(self) -> list[dict[str, Any]]:
        setups = self._json("SELECT setup FROM cells ORDER BY cell")
        with self._refusing():
            for setup in setups:
                _Setup.model_validate(setup)
        return setups

    def given(self) -> list[dict[str, Any]]:
        return self._json("SELECT given FROM cells ORDER BY cell")

    def begin(self, title: str, setups: list[dict[str, Any]], given: list[dict[str, Any]]) -> None:
        """Write the plan of a new run, or make sure that it is the stored one."""
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            if self.begun:
                if difference := _difference(self.setups(), json.loads(json.dumps(setups))):
                    raise InputError(
                        f"{self.name} holds another run: {difference}. Choose a new folder."
                    )
                return
            self._create(title)
            pairs = enumerate(zip(setups, given, strict=True))
            rows = [(cell, *map(json.dumps, pair)) for cell, pair in pairs]
            self._db.executemany("INSERT INTO cells VALUES (?, ?, ?)", rows)

    def join(self, title: str) -> None:
        """Make sure of a run that has no plan, and grows an episode at a time."""
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            if not self.begun:
                self._create(title)
            elif self.title != title:
                raise InputError(f"{self.name} holds another run. Choose a new folder.")

    def append(
        self,
        setup: dict[str, Any],
        given: dict[str, Any],
        outcome: Outcome,
        machine: dict[str, Any],
    ) -> None:
        """Add an episode to the first cell like `setup` that lacks its seed, or to a new one."""
        self._db.execute("BEGIN IMMEDIATE")
        setups, setup = self.setups(), json.loads(json.dumps(setup))
        for repeat in itertools.count(1):
            names = {key: f"{setup[key]},repeat={repeat}" for key in ("agent", "navigator")}
            wanted = (
                setup
                | {"seeds": []}
                | (names | {"options": {"repeat": str(repeat)}} if repeat > 1 else {})
            )
            cell = next(
                (i for i, s in enumerate(setups) if s | {"seeds": []} == wanted), len(setups)
            )
            seeds = setups[cell]["seeds"] if cell < len(setups) else []
            if outcome.seed not in seeds:
                break
        row = cell, json.dumps(wanted | {"seeds": [*seeds, outcome.seed]}), json.dumps(given)
        self._db.execute("INSERT OR REPLACE INTO cells VALUES (?, ?, ?)", row)
        self.add([dataclasses.replace(outcome, job=cell)], machine)

    def spent(self) -> tuple[float, float]:
        """The tokens and dollars of all episodes so far, failed ones included."""
        rows = [row["summary"] for row in (*self.episodes(), *self.attempts())]
        tokens = sum(row.get("prompt_tokens", 0) + row.get("completion_tokens", 0) for row in rows)
        return tokens, sum(row.get("cost_usd", 0) for row in rows)

    def attempts(self) -> Iterator[dict[str, Any]]:
        if self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'attempts'").fetchone():
            with self._refusing():
                for row in map(dict, self._db.execute("SELECT * FROM attempts ORDER BY rowid")):
                    yield row | {"summary": _object(row["summary"])}

    def done(self, failed_too: bool = True) -> set[Item]:
        """A provider's failure is never done."""
        query = (
            "SELECT cell, seed FROM episodes WHERE error IS NULL OR ? AND error NOT LIKE "
            "'ProviderError:%' AND error NOT LIKE 'ContextFull:%'"
        )
        return {(cell, seed) for cell, seed in self._db.execute(query, (failed_too,))}

    def add(self, outcomes: Sequence[Outcome], machine: dict[str, Any]) -> None:
        """An episode that is stored already stays, unless it failed."""
        record = json.dumps(machine)
        with self._db as db:
            db.execute("INSERT OR IGNORE INTO machines (record) VALUES (?)", (record,))
            (number,) = db.execute(
                "SELECT machine FROM machines WHERE record = ?", (record,)
            ).fetchone()
            for one in outcomes:
                key = one.job, one.seed
                summary = json.dumps({name: value.tolist() for name, value in one.summary.items()})
                if one.error is not None and one.trace is not None:
                    db.execute(f"CREATE TABLE IF NOT EXISTS {_ATTEMPTS}")
                    attempt = *key, one.error, summary, one.trace
                    db.execute("INSERT INTO attempts VALUES (?, ?, ?, ?, ?)", attempt)
                    summary = "{}"
                row = (
                    *key,
                    number,
                    one.error,
                    one.score,
                    one.status,
                    one.seconds,
                    summary,
                    one.truth,
                )
                db.execute(
                    "DELETE FROM episodes WHERE (cell, seed) = (?, ?) AND error NOT NULL", key
                )
                db.execute("INSERT OR IGNORE INTO episodes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
                if one.trace is not None and one.error is None:
                    db.execute("INSERT OR IGNORE INTO traces VALUES (?, ?, ?)", (*key, one.trace))

    def episodes(self) -> Iterator[dict[str, Any]]:
        """In the order of cells and seeds, with the `summary` and the `machine` as dicts."""
        query = "SELECT * FROM episodes LEFT JOIN machines USING (machine) ORDER BY cell, seed"
        rows = self._db.execute(query)
        (cells,) = self._db.execute("SELECT count(*) FROM cells").fetchone()
        with self._refusing():
            for row in map(dict, rows):
                if not 0 <= _Episode.model_validate(row).cell < cells:
                    raise ValueError("an episode belongs to no cell")
                summary, machine = _object(row["summary"]), _object(row.pop("record"))
                yield row | {"summary": summary, "machine": machine}

    def witnesses(self) -> list[tuple[int, int, str]]:
        """The first scored episode of each cell, with the fingerprint of its truth."""
        query = "SELECT cell, min(seed), truth FROM episodes WHERE error IS NULL GROUP BY cell"
        return list(map(tuple, self._db.execute(query)))

    def trace(self, cell: int, seed: int) -> Trace | None:
        """None for an episode that failed or has not run."""
        query = "SELECT packed FROM traces WHERE cell = ? AND seed = ?"
        row = self._db.execute(query, (int(cell), int(seed))).fetchone()
        return row and unpack(row[0])

    def add_portrait(self, cell: int, packed: bytes) -> None:
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO portraits VALUES (?, ?)", (cell, packed))

    def portrait(self, cell: int) -> bytes | None:
        """The specimen of a cell's first seed, which only the first cell of each task has."""
        row = self._db.execute("SELECT packed FROM portraits WHERE cell = ?", (cell,)).fetchone()
        return None if row is None else bytes(row[0])

    def _create(self, title: str) -> None:
        for table in _SCHEMA:
            self._db.execute(f"CREATE TABLE {table}")
        self._db.execute("INSERT INTO run VALUES (?, ?, ?)", (FORMAT, FORMAT_VERSION, title))

    def _json(self, query: str) -> list[Any]:
        with self._refusing():
            return [_object(text) for (text,) in self._db.execute(query)]

    def _refusing(self) -> AbstractContextManager[None]:
        return refusing(f"Cannot use the results in {self.name}", "Check the file and its disk.")


def _object(text: str) -> dict[str, Any]:
    return {**json.loads(text)}


@contextmanager
def open_store(folder: PathLike | None, create: bool = False) -> Iterator[Store]:
    """The results in a folder, or with None ones that last only for the block."""
    path = ":memory:" if folder is None else Path(folder, DATABASE).absolute()
    missing = InputError(f"{folder} holds no results. Give the --out folder of `eval` or `run`.")
    if folder is not None and not Path(path).exists():
        if not create:
            raise missing
        if Path(folder, TABLE).exists():
            raise InputError(f"{folder} holds another {TABLE}. Choose a new folder.")
        check_writable(folder)
        Path(folder).mkdir(parents=True, exist_ok=True)
    try:
        # Workers read traces, and Python's cache of statements is not safe between threads.
        connection = sqlite3.connect(
            path, timeout=600, check_same_thread=False, cached_statements=0
        )
        with closing(connection):
            store = Store(connection, str(folder))
            if not create and not (store.begun and store.setups()):
                raise missing
            # SQLite would fill the rest of a last page with zeros.
            (page,) = connection.execute("PRAGMA page_size").fetchone()
            if folder is not None and store.begun and Path(path).stat().st_size % page:
                raise InputError(f"{path} is cut short. Copy it again.")
            yield store
    except sqlite3.DatabaseError as error:
        raise InputError(f"Cannot use {path}: {error}. Check the file and its disk.") from error


def _difference(stored: Any, wanted: Any, name: str = "cells") -> str:
    """The first thing in which two plans differ, or nothing."""
    if stored == wanted:
        return ""
    if isinstance(stored, dict) and isinstance(wanted, dict):
        pairs = [(stored.get(key), wanted.get(key), key) for key in stored | wanted]
    elif name == "cells" and len(stored) == len(wanted):
        pairs = [(*pair, "cell") for pair in zip(stored, wanted, strict=True)]
    elif isinstance(stored, list) and name in ("cells", "seeds"):
        return f"its {len(stored):,} {name} are not these {len(wanted):,}"
    else:
        return f"its {name} is {stored!r:.60}, not {wanted!r:.60}"
    return next((found for pair in pairs if (found := _difference(*pair))), "")
