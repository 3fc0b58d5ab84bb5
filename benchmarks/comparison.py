"""The agents of one condition side by side: leaderboard, paired tests and other metrics."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from probegym.benchmarks import statistics
from probegym.benchmarks.compmat.report import failures
from probegym.benchmarks.llm.report import repeats, usage
from probegym.benchmarks.page import Block
from probegym.benchmarks.results import Evaluation
from probegym.envs.task import stored_class

PAPER_MARGIN, SHARE_MARGIN = 0.05, 0.1
"""Scores count as equivalent within STEMGym's margin under its protocol. Others may be much smaller
than that margin, so theirs is a share of the higher mean."""
_PAIRED = 16
"""The most agents in a table of pairs."""


def comparison(results: Sequence[Evaluation]) -> list[Block]:
    """The leaderboard of one condition, its paired tests and the agreement of its metrics."""
    ranked = sorted(results, key=lambda one: np.inf if one.mean is None else -one.mean)
    pass_fail = ranked[0].setup["pass_fail"]
    rows = [("Agent", "Mean (95% interval)", "Episodes", "Failed", "Flagged", "Median seconds")]
    for one in ranked:
        seconds = f"{np.median(one.seconds[one.scored]):.3g}" if one.scored.any() else ""
        flags = ", ".join(f"{n} {name}" for name, n in one.headline()["flagged"].items())
        counts = str(one.scored.sum()), str(len(one.errors)), flags
        rows.append((one.setup["agent"], one.figure(), *counts, seconds))
    kind = "Wilson's" if pass_fail else "the bootstrap's"
    text = f"Intervals are {kind}, over seeds. Failed episodes have no score and are left out."
    scored = [one for one in ranked if one.mean is not None]
    blocks = [
        Block("Leaderboard", text, table=rows),
        _tests(scored),
        *_pairs(scored),
        _agreement(scored),
        *failures(scored),
        *repeats(scored),
        *usage(scored),
    ]
    return [block for block in blocks if block is not None]


def _tests(ranked: Sequence[Evaluation]) -> Block | None:
    rows, p_values = [], []
    for other in ranked[1:]:
        best, own = ranked[0].paired_with(other)
        pass_fail = other.setup["pass_fail"]
        if len(own) > 1:
            p_values.append((statistics.mcnemar if pass_fail else statistics.wilcoxon)(best, own))
            gap = statistics.with_interval(
                np.mean(best - own), statistics.mean_interval(best - own)
            )
            margin = _margin(ranked[0])
            equal = "" if pass_fail else f"{statistics.tost(best, own, margin, True):.2g}"
            rows.append([other.setup["agent"], str(len(own)), gap, equal])
        elif pass_fail:
            p_values.append(statistics.fisher(*(e.scores[e.scored] for e in (ranked[0], other))))
            rows.append([other.setup["agent"], "unpaired", "", ""])
    if not rows:
        return None
    header = ["Agent", "Pairs", "Behind by (95% interval)", "p, equivalent", "p, different"]
    table = [[*row, f"{p:.2g}"] for row, p in zip(rows, statistics.holm(p_values), strict=True)]
    test = "McNemar's, or Fisher's where no seeds are shared" if pass_fail else "Wilcoxon's"
    text = (
        f"Each agent beside the leader, {ranked[0].setup['agent']}, on the same seeds. The test of "
        f"difference is {test}, with Holm's correction for the rows here. The leader was picked on "
        "these seeds, which flatters a narrow lead."
    )
    if not pass_fail:
        text += f" Equivalence within {_margin(ranked[0]):.2g} is tested on ranks and on means."
    return Block("Paired tests", text, table=[header, *table])


def _margin(higher: Evaluation) -> float:
    paper = higher.setup.get("protocol") == "paper"
    return PAPER_MARGIN if paper else SHARE_MARGIN * abs(higher.mean or 0)


def _pairs(ranked: Sequence[Evaluation]) -> Iterator[Block]:
    """For each analyst, every pair of its navigators."""
    for analyst in dict.fromkeys(one.setup["analyst"] for one in ranked):
        own = [one for one in ranked if one.setup["analyst"] == analyst][:_PAIRED]
        pairs = {(i, j): own[i].paired_with(own[j]) for i, j in combinations(range(len(own)), 2)}
        pairs = {pair: scores for pair, scores in pairs.items() if len(scores[0]) > 1}
        if len(own) < 3 or not pairs:
            continue
        pass_fail = own[0].setup["pass_fail"]
        test = statistics.mcnemar if pass_fail else statistics.wilcoxon
        rows = [
            [f"{i + 1} {one.setup['navigator']}", *[""] * (len(own) - 1)]
            for i, one in enumerate(own)
        ]
        adjusted = statistics.holm([test(*scores) for scores in pairs.values()])
        for ((i, j), scores), p in zip(pairs.items(), adjusted, strict=True):
            same = not pass_fail and statistics.tost(*scores, _margin(own[i]), means=True) < 0.05
            rows[j][i + 1] = f"{p:.1g}" + (" ≈" if same else "")
        text = (
            f"The navigators with the analyst {analyst}, best first: p of a difference, with "
            "Holm's correction for this table. ≈ marks equivalence at p < 0.05, within "
            f"{PAPER_MARGIN} under the paper's protocol, and otherwise within "
            f"{SHARE_MARGIN:.0%} of the higher mean."
        )
        yield Block("All pairs", text, table=[["", *map(str, range(1, len(own)))], *rows])


def _agreement(ranked: Sequence[Evaluation]) -> Block | None:
    if len(ranked) < 3:
        return None
    rows = [("Metric", "Spearman's ρ with the score")]
    for name, sign in stored_class(ranked[0].setup).metrics.items():
        if all(name in one.summary for one in ranked):
            means = [sign * np.nanmean(one.summary[name]) for one in ranked]
            rho = statistics.rank_correlation(np.array([one.mean for one in ranked]), means)
            rows.append((name, "ranks nothing" if rho is None else f"{rho:.2f}"))
    text = "Whether other metrics rank the agents alike. One that is better when low is negated."
    return Block("Other metrics", text, table=rows) if rows[1:] else None
