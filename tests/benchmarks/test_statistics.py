"""Each statistic beside a value worked out by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import probegym as pg
from probegym.benchmarks import statistics as s


def test_intervals_cover_the_true_mean_also_on_small_samples():
    samples = np.random.default_rng(0).beta(3, 20, (400, 8))
    covered = [low <= 3 / 23 <= high for low, high in map(s.mean_interval, samples)]
    assert 0.91 < np.mean(covered) < 0.98
    assert s.mean_interval(np.array([0.3])) is None
    assert s.mean_interval(np.zeros(4)) == (0, 0)


@given(st.integers(1, 300), st.floats(0, 1))
def test_wilsons_interval_is_its_closed_form(n, share):
    z, p = 1.959964, round(share * n) / n
    half = z * np.sqrt(p * (1 - p) / n + z**2 / (4 * n**2))
    expected = (p + z**2 / (2 * n) + np.array([-half, half])) / (1 + z**2 / n)
    assert np.allclose(s.wilson_interval(round(share * n), n), expected, atol=1e-6)


def test_the_signed_rank_test_counts_sign_patterns():
    gains = np.arange(1, 11) / 100
    assert s.wilcoxon(0.3 + gains, [0.3] * 10) == pytest.approx(2 / 2**10)
    assert s.wilcoxon([-0.01, *gains[1:], 0, 0], [0] * 12) == pytest.approx(4 / 2**10)
    assert s.wilcoxon(gains, gains) == 1


def test_equivalence_needs_both_sides_within_the_margin():
    noise = np.linspace(-0.01, 0.01, 10)
    assert s.tost(noise, 0 * noise) == pytest.approx(1 / 2**10)
    assert s.tost(noise + 0.07, 0 * noise) == s.tost(noise - 0.07, 0 * noise) == 1
    assert s.tost(noise + 0.07, 0 * noise, margin=0.1) == pytest.approx(1 / 2**10)
    rare = np.repeat([0.0, 1.0], [90, 10])
    assert s.tost(rare, 0 * rare) < 0.05 < s.tost(rare, 0 * rare, means=True)


def test_exact_tests_of_passes():
    first, second = [1] * 7 + [0] + [1, 0] * 20, [0] * 7 + [1] + [1, 0] * 20
    assert s.mcnemar(first, second) == pytest.approx(2 * 9 / 2**8)
    assert s.mcnemar(first, first) == 1
    assert s.fisher([1, 1, 1, 0], [0, 0, 0, 1]) == pytest.approx(34 / 70)


def test_ranks_and_holms_correction():
    assert s.rank_correlation([1, 2, 3, 4, 5], [1, 30, 20, 400, 5000]) == pytest.approx(0.9)
    assert s.rank_correlation([1, 2, 3], [1, 1, 1]) is None
    assert np.allclose(s.holm([0.04, 0.01, 0.03, 0.6]), [0.09, 0.04, 0.09, 0.6])


def test_failed_episodes_and_other_scores_are_refused():
    with pytest.raises(pg.InputError, match="failed"):
        s.wilcoxon([1, np.nan], [0, 0])
    with pytest.raises(pg.InputError, match="passes"):
        s.mcnemar([0.5, 1], [0, 0])
