import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from probegym.kernels import sobol


def points(seed, first, width, dimension):
    seeds = np.random.default_rng(seed).integers(2**32, size=(len(first), 2), dtype=np.uint32)
    return np.asarray(
        sobol.uniform(jnp.asarray(seeds), jnp.array(first, jnp.uint32), width, dimension)
    )


def test_the_points_are_scipys():
    theirs = stats.qmc.Sobol(sobol.DIMENSIONS, scramble=False).random_base2(14)
    gray = np.arange(2**14) ^ np.arange(2**14) >> 1
    for k in range(sobol.DIMENSIONS):
        bits = np.ravel(sobol.mirrored_points(jnp.arange(16, dtype=jnp.uint32) * 1024, 1024, k))
        ours = sum((bits >> place & 1) * 0.5 ** (place + 1) for place in range(32))
        np.testing.assert_array_equal(ours[gray], theirs[:, k])


def test_scrambling_keeps_one_point_in_each_cell():
    seeds, first = jnp.array([[3, 4]], jnp.uint32), jnp.array([1024], jnp.uint32)
    x, y = (np.asarray(sobol.uniform(seeds, first, 1024, k))[0] for k in (0, 1))
    assert (np.histogram2d(x, y, 32, [(0, 1)] * 2)[0] == 1).all()


@pytest.mark.parametrize("dimension", [0, 5, sobol.DIMENSIONS + 3])
def test_each_point_is_uniform_over_seeds_and_apart_from_other_dimensions(dimension):
    own, other = (points(0, [0] * 4000, 2, k) for k in (dimension, dimension + 1))
    assert stats.kstest(own[:, 1], "uniform").pvalue > 1e-3
    assert abs(np.corrcoef(own[:, 1], other[:, 1])[0, 1]) < 0.06
    assert 0 < own.min() < own.max() < 1
