"""Intervals and errors of reported numbers."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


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
    quantile = np.sqrt(n / (n - 1)) * stats.t.ppf((1 + confidence) / 2, n - 1)
    interval = stats.bootstrap(
        (np.asarray(values, float), np.ones(n) if per is None else np.asarray(per, float)),
        lambda above, below, axis: above.sum(axis) / np.maximum(below.sum(axis), 1e-300),
        paired=True,
        n_resamples=10_000,
        batch=max(1, 10**7 // n),
        confidence_level=min(2 * stats.norm.cdf(quantile) - 1, 1 - 1e-9),
        method="percentile",
        rng=0,
    ).confidence_interval
    return float(interval.low), float(interval.high)


def upper_bound(scores: np.ndarray, confidence: float = 0.95) -> float:
    """A one-sided bound on the mean of scores up to 1: Clopper and Pearson's for passes and fails.

    For other scores it is the bootstrap's, but no less than theirs for no passes, since a sample
    cannot show the rare high scores that it lacks.
    """
    binary = bool(np.isin(scores, (0, 1)).all())
    test = stats.binomtest(int(scores.sum()) if binary else 0, len(scores), alternative="less")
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
