"""The report of a folder of results: one self-contained page."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from probegym.benchmarks.comparison import (
    comparison,
)
from probegym.benchmarks.compmat.report import failures
from probegym.benchmarks.llm.report import transcripts
from probegym.benchmarks.page import Block, render_page
from probegym.benchmarks.results import Evaluation, condition_labels, conditions, evaluations
from probegym.benchmarks.rosters import ROSTERS, roster_of
from probegym.benchmarks.store import DATABASE, Store, open_store
from probegym.envs.loading import load
from probegym.envs.records import unpack
from probegym.physics.errors import InputError
from probegym.physics.files import PathLike, write_text

_DRAWN, _ILLUSTRATED = 8, 32
"""The most agents in a figure, and the most conditions with figures."""


def report(folder: PathLike, out: PathLike | None = None) -> Path:
    """Write the page, by default as `report.html` in the folder. A run need not be finished.

    The folder may also be one STM episode's record.
    """
    page = Path(folder, "report.html") if out is None else Path(out)
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The page's name must end in .html; got {page}.")
    readers = (load(f"{own.package}.{own.record}") for own in ROSTERS.values() if own.record)
    if not Path(folder, DATABASE).exists() and any(read(folder, page) for read in readers):
        return page
    with open_store(folder) as store, rc_context({"text.parse_math": False}):
        results = evaluations(store)
        settings = conditions([result.setup for result in results])
        labels, groups = condition_labels(settings), defaultdict(list)
        for cell, label in enumerate(labels):
            groups[label].append(cell)
        sections = {"Overview": _overview(store, results, settings, labels)}
        for index, (label, cells) in enumerate(groups.items()):
            blocks = comparison([results[cell] for cell in cells])
            if index < _ILLUSTRATED:
                blocks += figures(store, {cell: results[cell] for cell in cells})
            sections[label] = [*blocks, *transcripts(store, {c: results[c] for c in cells})]
        write_text(page, render_page(store.title, sections))
    return page


def figures(store: Store, results: dict[int, Evaluation]) -> list[Block]:
    """The curves, paths or replay of the best agents of one condition, which are keyed by cell."""
    scored = [cell for cell, one in results.items() if one.mean is not None]
    cells = sorted(scored, key=lambda cell: -(results[cell].mean or 0))[:_DRAWN]
    which = f"The best {_DRAWN} agents" if len(scored) > _DRAWN else "Each agent"
    blocks = []
    if cells and "curve" in results[cells[0]].summary:
        text = f"{which}: mean score against the budget, with a band of two standard errors."
        blocks.append(Block("Curves", text, _curves([results[cell] for cell in cells])))
    first = min(results)
    setup, portrait = results[first].setup, store.portrait(first)
    roster, seed = roster_of(setup["task"].partition("/")[0]), setup["seeds"][0]
    traces = [(results[cell].setup["agent"], store.trace(cell, seed)) for cell in cells]
    traces = [(name, trace) for name, trace in traces if trace and "action.type" in trace]
    if roster.paths and portrait and traces:
        text, figure = load(f"{roster.package}.{roster.paths}")(unpack(portrait), traces)
        blocks.append(Block("Scan paths", f"{which} on seed {seed}. {text}", figure))
    if (
        roster.replay
        and cells
        and (trace := store.trace(cells[0], results[cells[0]].setup["seeds"][0]))
    ):
        blocks += load(f"{roster.package}.{roster.replay}")(results[cells[0]].setup, trace)
    return blocks


def _curves(results: Sequence[Evaluation]) -> Figure:
    figure, lines = Figure((9, 3.6), layout="constrained"), []
    axes = figure.subplots()
    for result in results:
        curves = result.summary["curve"][result.scored]
        spent, mean = np.linspace(0, 1, curves.shape[1]), curves.mean(axis=0)
        lines += axes.plot(spent, mean)
        if len(curves) > 1:
            band = 2 * curves.std(axis=0, ddof=1) / np.sqrt(len(curves))
            axes.fill_between(spent, mean - band, mean + band, fc=lines[-1].get_color(), alpha=0.15)
    axes.set(xlabel="share of the budget", ylabel="score", xlim=(0, 1))
    names = [fill(result.setup["agent"], 40) for result in results]
    figure.legend(lines, names, loc="outside right upper")
    return figure


def _overview(
    store: Store, results: list[Evaluation], settings: list[dict[str, Any]], labels: list[str]
) -> list[Block]:
    planned = sum(len(one.scores) for one in results)
    scored, failed = (
        sum(n) for n in zip(*((e.scored.sum(), len(e.errors)) for e in results), strict=True)
    )
    text = f"{scored:,} of {planned:,} episodes have a score, and {failed:,} failed."
    if scored + failed < planned:
        text += " The run is not finished, so these figures will change."
    shared = {k: v for k, v in settings[0].items() if all(own[k] == v for own in settings)}
    machines = Counter(tuple(row["machine"].items()) for row in store.episodes())
    facts = [("Setting", "Value"), *((key, str(value)) for key, value in shared.items())]
    for machine, count in machines.items():
        facts.append((f"{count:,} episodes on", ", ".join(f"{k} {v}" for k, v in machine)))
    blocks = [Block("The run", text, table=facts)]

    agents, navigators, analysts = (
        [one.setup[key] for one in results] for key in ("agent", "navigator", "analyst")
    )
    if len(set(analysts)) > 1 and len({own.get("world") for own in settings}) > 1:
        others = condition_labels([{k: v for k, v in s.items() if k != "world"} for s in settings])
        panels = [f"{a}, {b}" for a, b in zip(navigators, others, strict=True)]
        worlds = [str(own.get("world")) for own in settings]
        blocks += _matrices("Transfer matrix", "Analyst", results, analysts, worlds, panels)
    if len(set(analysts)) > 1 and len(set(navigators)) > 1:
        blocks += _matrices(
            "Navigator by analyst", "Navigator", results, navigators, analysts, labels
        )
    elif len(set(labels)) > 1:
        blocks += _matrices("Mean scores", "Condition", results, labels, agents, [""] * len(labels))
    if len(set(labels)) > 1:
        blocks += failures(results)
    if failed:
        rows = [
            (label, one.setup["agent"], str(len(one.errors)), *map(str, min(one.errors.items())))
            for label, one in zip(labels, results, strict=True)
            if one.errors
        ]
        header = ("Condition", "Agent", "Failed", "First seed", "Its error")
        blocks.append(Block("Failures", "", table=[header, *rows]))
    return blocks


def _matrices(
    title: str, corner: str, results: list[Evaluation], *keys: Sequence[str]
) -> list[Block]:
    """Shaded tables of means. `keys` give each result's row, column and table."""
    tables: dict[str, dict[tuple[str, str], float | None]] = defaultdict(dict)
    for result, row, column, name in zip(results, *keys, strict=True):
        tables[name][row, column] = result.mean
    blocks = []
    for name, means in tables.items():
        rows, columns = (list(dict.fromkeys(pair[k] for pair in means)) for k in (0, 1))
        values = np.array([[means.get((r, c)) for c in columns] for r in rows], float)
        table = [
            [row, *("" if np.isnan(value) else f"{value:.3f}" for value in own)]
            for row, own in zip(rows, values, strict=True)
        ]
        shades = np.nan_to_num(values).clip(0)
        shades = np.pad(shades / max(shades.max(), 1e-9), ((0, 0), (1, 0))).tolist()
        blocks.append(Block(title, name, table=[[corner, *columns], *table], shades=shades))
    return blocks
