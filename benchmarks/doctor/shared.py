"""Cases for the kernels that several suites use."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.benchmarks.doctor.cases import Job, Rng, case
from probegym.kernels import neighbours, numerics, poisson, sobol, trigonometry


@case(numerics, tolerance=4e-6)
def matrix_products(rng: Rng) -> Job:
    def work(a: Array, b: Array) -> Any:
        return numerics.matmul(a, b), numerics.matmul(numerics.phasor(a), numerics.phasor(b))

    return Job(work, *rng.normal(size=(2, 128, 128)))


@case(trigonometry, tolerance=1e-5)
def angles(rng: Rng) -> Job:
    def work(x: Array, y: Array) -> Any:
        waves = trigonometry.sin_and_cos(x), trigonometry.sin_and_cos_exactly(x)
        return waves, trigonometry.arctan2(y, x)

    return Job(work, *rng.uniform(-10, 10, (2, 1024)))


@case(poisson, tolerance=1e-4)
def poisson_counts(rng: Rng) -> Job:
    """Mean and variance from the same uniforms, since rounding may move a rare count by one."""

    def work(seed: Array, rates: Array) -> Any:
        def moments(rate: Array) -> Any:
            counts = poisson.poisson(jax.random.key(seed), jnp.full(16384, rate))
            return counts.mean() / rate, jnp.mean((counts - rate) ** 2) / rate

        return jax.lax.map(moments, rates)

    return Job(work, np.uint32(7), np.array([0.1, 2, 6, 50, 1000]))


@case(sobol, tolerance=0)
def sobol_points(rng: Rng) -> Job:
    """They are float32 in any precision, and so compared as whole numbers."""

    def work(seeds: Array, first: Array) -> Any:
        points = (sobol.uniform(seeds, first, 256, dimension) for dimension in (3, 20))
        return [(own * 2**24).astype(jnp.int32) for own in points]

    return Job(work, rng.integers(2**32, size=(4, 2), dtype="u4"), 256 * np.arange(4, dtype="u4"))


@case(neighbours, tolerance=0)
def nearest_points(rng: Rng) -> Job:
    places = 4.0 * (1 + np.indices((16, 16)).reshape(2, -1).T) + rng.uniform(-0.5, 0.5, (256, 2))
    cells = neighbours.cell_numbers(places, 1.0)
    order: Any = cells.argsort()
    fields: Any = places[order], cells[order], 1.0
    queries = places + rng.normal(0, 0.8, places.shape)
    return Job(neighbours.find_within, neighbours.SparsePoints(*fields), queries)
