"""Intervals, tests and errors of reported numbers."""

from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import ArrayLike

from probegym.physics.errors import InputError


def mean_interval(
    values: np.ndarray, confidence: float = 0.95, per: np.ndarray | None = None
) -> tuple[float, float] | None:
    """The bootstrap interval of the mean of bounded scores, or of Σ values / Σ `per`; None for one.

    The percentile bootstrap is too narrow on small samples, so its level is widened to that of
    Student's t (the expanded percentile interval). The resampling has a fixed seed.
    """
    n = len(values)
    if n < 2:
        return None
    quantile = np.sqrt(n / (n - 1)) * scipy.stats.t.ppf((1 + confidence) / 2, n - 1)
    interval = scipy.stats.bootstrap(
        (np.asarray(values, float), np.ones(n) if per is None else np.asarray(per, float)),
        lambda above, below, axis: above.sum(axis) / np.maximum(below.sum(axis), 1e-300),
        paired=True,
        n_resamples=10_000,
        batch=max(1, 10**7 // n),
        confidence_level=min(2 * scipy.stats.norm.cdf(quantile) - 1, 1 - 1e-9),
        method="percentile",
        rng=0,
    ).confidence_interval
    return float(interval.low), float(interval.high)


def with_interval(value: float, interval: Sequence[float] | None, spec: str = ".3f") -> str:
    """As `0.500 (0.400 to 0.600)`."""
    bounds = " to ".join(format(bound, spec) for bound in interval or ())
    return format(value, spec) + (f" ({bounds})" if bounds else "")


def upper_bound(scores: np.ndarray, confidence: float = 0.95) -> float:
    """A one-sided bound on the mean of scores up to 1: Clopper and Pearson's for passes and fails.

    For other scores it is the bootstrap's, but no less than theirs for no passes, since a sample
    cannot show the rare high scores that it lacks.
    """
    binary = bool(np.isin(scores, (0, 1)).all())
    test = scipy.stats.binomtest(
        int(scores.sum()) if binary else 0, len(scores), alternative="less"
    )
    exact = float(test.proportion_ci(confidence, method="exact").high)
    interval = None if binary else mean_interval(scores, 2 * confidence - 1)
    return exact if interval is None else max(exact, interval[1])


def relative_l2(values: ArrayLike, reference: ArrayLike) -> float:
    """‖values − reference‖ / ‖reference‖."""
    if np.shape(values) != np.shape(reference):
        raise ValueError(f"Shapes {np.shape(values)} and {np.shape(reference)} differ.")
    return float(
        np.linalg.norm(np.subtract(values, reference)) / np.linalg.norm(np.asarray(reference))
    )


def wilson_interval(passes: int, trials: int, confidence: float = 0.95) -> tuple[float, float]:
    """Wilson's interval of a share of passes."""
    interval = scipy.stats.binomtest(passes, trials).proportion_ci(confidence, method="wilson")
    return float(interval.low), float(interval.high)


def score_interval(scores: np.ndarray, pass_fail: bool) -> tuple[float, float] | None:
    """The 95% interval that suits a task's scores; None for too few."""
    if pass_fail and len(scores):
        return wilson_interval(int(scores.sum()), len(scores))
    return mean_interval(scores)


def wilcoxon(first: ArrayLike, second: ArrayLike, alternative: str = "two-sided") -> float:
    """The p-value of the signed-rank test on paired scores; 1 if no pair differs.

    Equal pairs are dropped. Differences are rounded to 1e-9, so that rounding breaks no tie.
    """
    differences = np.round(np.subtract(*_paired(first, second)), 9)
    differences = differences[differences != 0]
    if not len(differences):
        return 1.0
    return float(scipy.stats.wilcoxon(differences, alternative=alternative).pvalue)


def tost(first: ArrayLike, second: ArrayLike, margin: float = 0.05, means: bool = False) -> float:
    """The p-value of equivalence within a margin, by two one-sided signed-rank tests.

    Those pass where most pairs are equal, whatever the rest do. With `means`, two one-sided t-tests
    must pass too.
    """
    a, b = _paired(first, second)
    p_values = [wilcoxon(a + margin, b, "greater"), wilcoxon(a - margin, b, "less")]
    if means and np.ptp(a - b) > 1e-9:
        for bound, side in ((-margin, "greater"), (margin, "less")):
            p_values.append(float(scipy.stats.ttest_1samp(a - b, bound, alternative=side).pvalue))
    return max(p_values)


def mcnemar(first: ArrayLike, second: ArrayLike) -> float:
    """The exact two-sided p-value that paired passes and fails have the same rate."""
    a, b = (_passes(side) for side in _paired(first, second))
    split = int(np.sum(a != b))
    return float(scipy.stats.binomtest(int(np.sum(a & ~b)), split).pvalue) if split else 1.0


def fisher(first: ArrayLike, second: ArrayLike) -> float:
    """The exact two-sided p-value that two independent samples pass at the same rate."""
    table = [[side.sum(), (~side).sum()] for side in map(_passes, (first, second))]
    return float(scipy.stats.fisher_exact(table).pvalue)


def rank_correlation(first: ArrayLike, second: ArrayLike) -> float | None:
    """Spearman's ρ of two metrics; None if either ranks nothing."""
    a, b = _paired(first, second)
    return float(scipy.stats.spearmanr(a, b).statistic) if np.ptp(a) and np.ptp(b) else None


def holm(p_values: ArrayLike) -> np.ndarray:
    """P-values adjusted for their number, by Holm's step-down rule."""
    p = np.asarray(p_values, float)
    order = np.argsort(p)
    adjusted = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return np.asarray(adjusted[np.argsort(order)])


def _paired(first: ArrayLike, second: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    a, b = np.asarray(first, float), np.asarray(second, float)
    if a.ndim != 1 or a.shape != b.shape or not len(a) or not np.isfinite([a, b]).all():
        raise InputError("Give two lists of scores of one length, without the failed episodes.")
    return a, b


def _passes(scores: ArrayLike) -> np.ndarray:
    if not np.isin(scores, (0, 1)).all():
        raise InputError("This test is for passes and fails, given as 1 and 0.")
    return np.asarray(scores, bool)
