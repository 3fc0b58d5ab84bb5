import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probegym.oracle.stem.curve import Curve, area, metrics
from probegym.oracle.verdict import Verdict, check


def area_of(points):
    curve = Curve.empty()
    for dose, score in points:
        curve = jax.jit(Curve.scored)(curve, jnp.float32(dose), jnp.float32(score))
    return float(area(curve.values))


def test_dec_auc_gives_the_published_test_values():
    assert area_of([(0.1, 1)]) == pytest.approx(0.908163, abs=1e-6)
    assert area_of([(1.0, 1)]) == pytest.approx(0.010204, abs=1e-6)


@given(st.lists(st.tuples(st.integers(0, 100), st.floats(0, 1)), min_size=1, max_size=12))
def test_the_running_area_is_that_of_the_whole_curve(points):
    points = sorted(((dose / 100, score) for dose, score in points), key=lambda point: point[0])
    doses, scores = zip(*dict(points).items(), strict=True)
    values = np.interp(np.linspace(0, 1, 50), doses, scores, left=0)
    assert area_of(points) == pytest.approx(np.trapezoid(values, dx=1 / 49), abs=1e-5)


def test_the_alternative_metrics_of_a_rising_line():
    found = {name: float(value) for name, value in metrics(jnp.linspace(0, 1, 50)).items()}
    expected = (1 / 2, 1, 0.8, 1 / 3, 2 / 3, 1 / 4)
    assert list(found.values()) == pytest.approx(expected, abs=2e-4)
    assert metrics(jnp.full(50, 0.79))["time_to_threshold"] == 1
    assert metrics(jnp.full(50, 0.9))["time_to_threshold"] == 0


@pytest.mark.parametrize(
    ("value", "rule", "passed"),
    [
        (-10.5, "absolute", True),
        (-11, "absolute", False),
        (-14, "relative", True),
        (-16, "relative", False),
        (-10.5, "at_least", True),
        (-9, "at_most", False),
        *((bad, "at_least", False) for bad in (np.nan, np.inf, True, "3", None)),
    ],
)
def test_tolerance_rules(value, rule, passed):
    result = check("x", value, rule, -10, 0.5)
    assert result.passed == Verdict((result,)).record()["passed"] == passed
    assert ("not" in result.reason) != passed
    assert not Verdict(()).passed
