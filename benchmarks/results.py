"""Reading results: one agent's scores, or all episodes as a table."""

import contextlib
import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from probegym.benchmarks.statistics import score_interval, with_interval
from probegym.benchmarks.store import TABLE, Store, open_store
from probegym.envs.core import Status
from probegym.envs.records import Trace, transcript_of, unpack
from probegym.physics.errors import InputError
from probegym.physics.files import PathLike, atomic_path
from probegym.physics.transcript import COUNTS, Transcript

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Evaluation:
    """One cell: a row for each seed of `setup`, in its order.

    An episode that failed has its reason in `errors`. It and any that has not run have NaN for
    their score and summary, and are left out of the mean and its interval.
    """

    setup: dict[str, Any]
    scores: np.ndarray
    status: np.ndarray
    seconds: np.ndarray
    summary: dict[str, np.ndarray]
    errors: dict[int, str]

    @property
    def scored(self) -> np.ndarray:
        return np.asarray(~np.isnan(self.scores))

    @property
    def mean(self) -> float | None:
        return float(self.scores[self.scored].mean()) if self.scored.any() else None

    @cached_property
    def ci95(self) -> tuple[float, float] | None:
        return score_interval(self.scores[self.scored], self.setup["pass_fail"])

    @property
    def counts(self) -> dict[str, float]:
        """A model's turns, tokens, parse failures and so on, over the scored episodes."""
        held = COUNTS if "prompt_tokens" in self.summary else ()
        own = {name: float(np.nansum(self.summary[name])) for name in held}
        return dict(self.setup.get("counts", own))

    def headline(self) -> dict[str, Any]:
        """The statistics, the failures, and how many episodes raised each status."""
        flagged = {
            str(flag.name).lower(): int(np.count_nonzero(self.status & flag)) for flag in Status
        }
        return {
            **{key: self.setup[key] for key in ("protocol",) if key in self.setup},
            "n": int(self.scored.sum()),
            "mean": self.mean,
            "ci95": self.ci95,
            "scores": [None if np.isnan(score) else score for score in self.scores.tolist()],
            "failed": {str(seed): error for seed, error in self.errors.items()},
            "flagged": {name: count for name, count in flagged.items() if count},
            **({"counts": self.counts} if self.counts else {}),
        }

    def text(self) -> str:
        """The mean and its interval, and anything that went wrong."""
        headline = self.headline()
        lines = [f"{headline['n']} {self.setup['split']} seeds: mean {self.figure(4)}"]
        lines += [f"{n} episodes were flagged {name}" for name, n in headline["flagged"].items()]
        if counts := [f"{name} {n:,.10g}" for name, n in self.counts.items() if n]:
            lines.append(", ".join(counts))
        if self.errors:
            seed, error = next(iter(self.errors.items()))
            lines.append(
                f"{len(self.errors)} episodes FAILED and have no score. Seed {seed}: {error}"
            )
        return "\n".join(lines)

    def figure(self, digits: int = 3) -> str:
        """The mean, with its 95% interval in brackets."""
        return "none" if self.mean is None else with_interval(self.mean, self.ci95, f".{digits}f")

    def paired_with(self, other: "Evaluation") -> tuple[np.ndarray, np.ndarray]:
        """The scores of both, on the seeds that both have a score for."""
        own, theirs = (np.array(one.setup["seeds"])[one.scored] for one in (self, other))
        _, here, there = np.intersect1d(own, theirs, return_indices=True)
        return self.scores[self.scored][here], other.scores[other.scored][there]


def pooled(repeats: Sequence[Evaluation]) -> Evaluation:
    """Each seed's mean over the repeats that have a score. Intervals are then over seeds."""
    if len(repeats) == 1:
        return repeats[0]

    def mean(rows: Iterable[np.ndarray]) -> np.ndarray:
        return np.asarray(np.ma.masked_invalid(list(rows)).mean(axis=0).filled(np.nan))

    shared = set.intersection(*(set(one.summary) for one in repeats))
    numeric = [k for k in sorted(shared) if all(e.summary[k].dtype.kind in "biuf" for e in repeats)]
    counted = [one.counts for one in repeats if one.counts]
    counts = {name: sum(own[name] for own in counted) for name in COUNTS if counted}
    return Evaluation(
        repeats[0].setup | {"pass_fail": False, "repeats": len(repeats), "counts": counts},
        mean(one.scores for one in repeats),
        np.bitwise_or.reduce([one.status for one in repeats]),
        mean(one.seconds for one in repeats),
        {name: mean(one.summary[name].astype(float) for one in repeats) for name in numeric},
        {seed: error for one in repeats for seed, error in one.errors.items()},
    )


def evaluations(store: Store) -> list[Evaluation]:
    """One for each cell."""
    setups = store.setups()
    stored: list[dict[int, dict[str, Any]]] = [{} for _ in setups]
    for row in store.episodes():
        stored[row["cell"]][row["seed"]] = row
    return [_evaluation(*pair) for pair in zip(setups, stored, strict=True)]


def _evaluation(setup: dict[str, Any], stored: dict[int, dict[str, Any]]) -> Evaluation:
    rows = [stored.get(seed, {}) for seed in setup["seeds"]]
    like: dict[str, Any] = next((row["summary"] for row in rows if row.get("summary")), {})
    blank = {name: np.full(np.shape(value), np.nan) for name, value in like.items()}
    return Evaluation(
        setup,
        np.array([row.get("score") for row in rows], float),
        np.array([row.get("status", 0) for row in rows]),
        np.array([row.get("seconds") for row in rows], float),
        {name: np.array([(row.get("summary") or blank)[name] for row in rows]) for name in like},
        {row["seed"]: row["error"] for row in rows if row.get("error")},
    )


def load_results(folder: PathLike) -> "pd.DataFrame":
    """A row for each finished episode: its settings, score, summary, latency and machine.

    One that `failed` has an `error`, and NaN for a score. A run need not be finished.
    """
    with open_store(folder) as store:
        return _frame(store)


def load_trace(folder: PathLike, cell: int, seed: int) -> Trace:
    """The actions and the raw findings at each step of one row of `load_results`."""
    with open_store(folder) as store:
        trace = store.trace(cell, seed)
    if trace is None:
        raise InputError(f"{folder} has no finished episode of cell {cell} with seed {seed}.")
    return trace


def load_transcript(folder: PathLike, cell: int, seed: int) -> Transcript:
    """The messages of a model's episode; of one that failed, those of its last attempt."""
    with open_store(folder) as store:
        failed = (row for row in store.attempts() if (row["cell"], row["seed"]) == (cell, seed))
        trace = store.trace(cell, seed) or {
            k: v for r in failed for k, v in unpack(r["packed"]).items()
        }
    if (transcript := transcript_of(trace)) is None:
        raise InputError(f"{folder} has no transcript of cell {cell} with seed {seed}.")
    return transcript


def conditions(setups: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each cell's task, split and settings as plain values, less those that no cell sets.

    A file is given by its name, and by its digest too if another file shares that name.
    """
    files: dict[str, set[str]] = {}
    for value in (v for setup in setups for v in setup["settings"].values() if _is_file(v)):
        files.setdefault(value["name"], set()).add(value["digest"])

    def plain(value: Any) -> Any:
        if _is_file(value):
            return value["name"] + (
                f" {value['digest'][:8]}" if len(files[value["name"]]) > 1 else ""
            )
        return json.dumps(value) if isinstance(value, list | dict) else value

    names = dict.fromkeys(k for s in setups for k, v in s["settings"].items() if v is not None)
    return [
        {"task": s["task"], "split": s["split"]}
        | ({"salt": _salt_name(s)} if any("salt" in own for own in setups) else {})
        | {_column(name): plain(s["settings"].get(name)) for name in names}
        for s in setups
    ]


def condition_labels(settings: list[dict[str, Any]]) -> list[str]:
    """The task, and the settings that vary. The world, and what makes a score less than a held-out
    `strict` one, are always named."""
    named = {"world"} | {key for key in settings[0] if len({own[key] for own in settings}) > 1}

    def label(own: dict[str, Any]) -> str:
        shown = (
            f"{key} {value:.10g}" if isinstance(value, float) else f"{key} {value}"
            for key, value in own.items()
            if key != "task" and value is not None and (key in named or value in ("paper", "train"))
        )
        return ", ".join([own["task"], *shown])

    return list(map(label, settings))


def write_table(store: Store, folder: PathLike) -> None:
    """The same table as CSV, without curves. Text that a spreadsheet would run gets a quote."""
    frame = _frame(store)
    frame = frame.loc[:, ~frame.map(lambda value: isinstance(value, list)).any()]
    frame = frame.map(lambda v: f"'{v}" if isinstance(v, str) and _is_formula(v) else v)
    with atomic_path(Path(folder, TABLE)) as scratch:
        frame.to_csv(scratch, index=False)


def _is_file(setting: Any) -> bool:
    return isinstance(setting, dict) and all(
        isinstance(setting.get(key), str) for key in ("name", "digest")
    )


def _salt_name(setup: dict[str, Any]) -> str | None:
    """Tells salts apart in a table or a page, which may be shared."""
    return hashlib.sha256(setup["salt"].encode()).hexdigest()[:4] if "salt" in setup else None


def _is_formula(text: str) -> bool:
    return text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))


def _column(setting: str) -> str:
    return "analyst_in_step" if setting == "analyst" else setting


def _options(setup: dict[str, Any]) -> dict[str, Any]:
    """An agent's options, each as a number if it is one."""
    options: dict[str, Any] = {}
    for name, text in setup["options"].items():
        options[f"option_{name}"] = text
        with contextlib.suppress(ValueError):
            options[f"option_{name}"] = float(text)
    return options


def _frame(store: Store) -> "pd.DataFrame":
    import pandas as pd

    setups = store.setups()
    heads = [
        {name: setup[name] for name in ("agent", "navigator", "analyst")}
        | _options(setup)
        | condition
        for setup, condition in zip(setups, conditions(setups), strict=True)
    ]
    rows = [
        {"cell": row["cell"], **heads[row["cell"]], "seed": row["seed"], "score": row["score"]}
        | {"failed": row["error"] is not None}
        | {name: row[name] for name in ("error", "status", "seconds")}
        | row["summary"]
        | row["machine"]
        for row in store.episodes()
    ]
    columns = ["cell", *heads[0], "seed", "score", "failed", "error", "status", "seconds"]
    return pd.DataFrame(rows, columns=None if rows else columns).astype({"score": float})
