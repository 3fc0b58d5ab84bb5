"""STEMGym's Bayesian optimisers. They model how a tile looks, not what the analyst finds in it."""

import dataclasses
import math
from enum import IntEnum
from itertools import product
from typing import Annotated, Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pydantic
import tinygp
from jax.scipy.stats import norm
from jaxtyping import Array, Float, Int

from probegym.analysts.stem.heuristic import bright_peaks
from probegym.benchmarks.agents import Agent
from probegym.benchmarks.stem.navigators import MAX_VISITS, Dwell, Pace, Zoom, best_unvisited
from probegym.envs.stem.actions import Action
from probegym.envs.stem.env import StemEnv
from probegym.kernels.batching import when
from probegym.physics.stem.measurement import Findings, Observation

_STARTS, _REFIT = 4, 3
_CANDIDATES = np.array(list(product((0.04, 0.08, 0.16, 0.32, 0.64), (0.02, 0.2, 0.8))), "f4")
"""Lengths in sides of the field, and the share of the variance that is noise."""
_UNUSED = 1e8
"""The noise that takes an empty place of the list out of the model."""

Beta = Annotated[float, pydantic.Field(ge=0, le=100)]
Share = Annotated[float, pydantic.Field(ge=0, le=1)]


class Mode(IntEnum):
    SURVEY = 0
    INVESTIGATE = 1
    CHARACTERIZE = 2
    CENSUS = 3
    TERMINATE = 4


class Planner(eqx.Module):
    """STEMAgent's chain of modes. It leaves each at a coverage, a number of defects, or a share
    of the budget left."""

    coverage: Any
    defects: Any
    census: Any
    terminate: Any

    def next(self, mode: Array, observation: Observation, findings: Findings) -> Array:
        leaves = [
            observation.visited_mask.mean() >= self.coverage - 1e-6,
            findings.claims.sum() + findings.unplaced[1:].sum() >= self.defects,
            observation.budget_remaining < self.census,
            observation.budget_remaining < self.terminate,
            False,
        ]
        return mode + jnp.array(leaves)[mode]

    @staticmethod
    def beta(mode: Array) -> Array:
        return jnp.array([3, 2, 0.5, 1, 1], jnp.float32)[mode]


class Model(eqx.Module):
    """The visits so far, and the fitted row of `_CANDIDATES`."""

    tiles: Int[Array, " visit"]
    features: Float[Array, "visit feature"]
    count: Int[Array, ""]
    fitted: Float[Array, "2"]
    mode: Int[Array, ""]


class Optimiser(eqx.Module):
    """Goes to the unvisited tile that a Gaussian process of the tiles' interest rates highest.

    Interest is a tile's standard deviation or, with `physical`, the sum of its variance, its number
    of columns and their spread of brightness; each is standardised over the visits. The kernel is
    Gaussian, with the length and noise of greatest marginal likelihood.
    """

    pace: Pace
    beta: Any
    rule: Literal["ucb", "ei", "thompson"] = eqx.field(static=True, default="ucb")
    physical: bool = eqx.field(static=True, default=False)
    planner: Planner | None = None

    def initial(self, key: Array) -> Model:
        features = jnp.zeros((MAX_VISITS, 3 if self.physical else 1), jnp.float32)
        tiles, zero = jnp.zeros(MAX_VISITS, jnp.int32), jnp.int32(0)
        return Model(tiles, features, zero, jnp.asarray(_CANDIDATES[0]), zero)

    def __call__(
        self, model: Model, observation: Observation, findings: Findings, key: Array
    ) -> tuple[Model, Action]:
        frame, beta = jax.lax.stop_gradient(observation.frame), self.beta
        model = dataclasses.replace(
            model,
            tiles=model.tiles.at[model.count].set(self.pace.field.tile_of(frame.centre_nm)),
            features=model.features.at[model.count].set(self._features(frame.tile)),
            count=model.count + observation.fresh,
        )
        if self.planner is not None:
            mode = self.planner.next(model.mode, observation, findings)
            model, beta = dataclasses.replace(model, mode=mode), self.planner.beta(mode)
        draw_key, tie_key = jax.random.split(key)
        with jax.default_matmul_precision("highest"):
            due = (model.count - _STARTS) % _REFIT == 0
            fitted = when(due, lambda: self._fit(model), model.fitted)
            model = dataclasses.replace(model, fitted=fitted)
            values = (model.count >= _STARTS) * self._worth(model, beta, draw_key)
        tile = best_unvisited(values, observation.visited_mask, tie_key)
        return model, self.pace.visit(observation, tile, model.mode != Mode.TERMINATE)

    def posterior(self, model: Model, values: Array) -> tuple[Array, Array]:
        """The mean and variance at every tile, given a value for each visit."""
        process = self._process(model, model.fitted)
        mean, variance = process.predict(values, self._places(), return_var=True)
        return mean, jnp.maximum(variance, 1e-8)

    def sample(self, model: Model, values: Array, key: Array) -> Array:
        """One joint draw from the posterior: a draw from the prior, moved onto the data.

        The kernel is a product over the axes, so the prior costs two small factorisations.
        """
        (length, noise), grid, keys = model.fitted, self.pace.field.grid, jax.random.split(key)
        kernel = tinygp.kernels.ExpSquared(length)
        lines = (jnp.linspace(0, 1, n, dtype=jnp.float32) for n in grid)
        down, across = (jnp.linalg.cholesky(kernel(x, x) + 1e-3 * jnp.eye(len(x))) for x in lines)
        prior = down @ jax.random.normal(keys[0], grid, jnp.float32) @ across.T
        prior = jnp.sqrt(1 - noise) * prior.ravel()
        errors = jnp.sqrt(noise) * jax.random.normal(keys[1], values.shape, jnp.float32)
        return prior + self.posterior(model, values - prior[model.tiles] - errors)[0]  # type: ignore[no-any-return]

    def _features(self, tile: Array) -> Array:
        if not self.physical:
            return tile.std()[None]
        _, values, found = bright_peaks(tile)
        spread = jnp.nan_to_num(jnp.std(values, where=found))
        return jnp.stack([tile.var(), found.sum().astype(tile.dtype), spread])

    def _fit(self, model: Model) -> Array:
        values = _interest(model)
        odds = jax.lax.map(
            lambda row: self._process(model, row).log_probability(values), _CANDIDATES
        )
        return jnp.asarray(_CANDIDATES)[odds.argmax()]

    def _worth(self, model: Model, beta: Array, key: Array) -> Array:
        values = _interest(model)
        if self.rule == "thompson":
            return self.sample(model, values, key)
        mean, variance = self.posterior(model, values)
        deviation = jnp.sqrt(variance)
        if self.rule == "ucb":
            return mean + beta * deviation
        z = (mean - values.max()) / deviation
        return deviation * (z * norm.cdf(z) + norm.pdf(z))

    def _process(self, model: Model, row: Array) -> tinygp.GaussianProcess:
        length, noise = row
        kernel = (1 - noise) * tinygp.kernels.ExpSquared(length)
        diagonal = jnp.where(_used(model), noise, _UNUSED)
        return tinygp.GaussianProcess(kernel, self._places()[model.tiles], diag=diagonal)

    def _places(self) -> Array:
        """Each tile's row and column, from 0 to 1."""
        grid = self.pace.field.grid
        places = np.indices(grid).reshape(2, math.prod(grid)).T / np.maximum(np.add(grid, -1), 1)
        return jnp.asarray(places, jnp.float32)


def _used(model: Model) -> Array:
    return jnp.arange(MAX_VISITS) < model.count


def _interest(model: Model) -> Array:
    def standardised(values: Array) -> Array:
        used = _used(model)
        deviation = jnp.std(values, where=used)
        scaled = (values - jnp.mean(values, where=used)) / deviation
        return jnp.where(used & (deviation > 0), scaled, 0)

    return standardised(jax.vmap(standardised, 1)(model.features).sum(axis=0))


def gp_ucb(env: StemEnv, dwell: Dwell = 1.0, zoom: Zoom = 1.0, beta: Beta = 2.0) -> Agent:
    """The mean plus `beta` standard deviations."""
    return Agent(Optimiser(Pace.of(env, dwell, zoom), np.float32(beta)))


def gp_ei(env: StemEnv, dwell: Dwell = 1.0, zoom: Zoom = 1.0) -> Agent:
    """The expected improvement on the best tile so far."""
    return Agent(Optimiser(Pace.of(env, dwell, zoom), None, "ei"))


def gp_thompson(env: StemEnv, dwell: Dwell = 1.0, zoom: Zoom = 1.0) -> Agent:
    """The highest tile of one draw from the posterior."""
    return Agent(Optimiser(Pace.of(env, dwell, zoom), None, "thompson"))


def pf_gp_bo(env: StemEnv, dwell: Dwell = 1.0, zoom: Zoom = 1.0, beta: Beta = 2.0) -> Agent:
    """UCB on physical features."""
    return Agent(Optimiser(Pace.of(env, dwell, zoom), np.float32(beta), physical=True))


def stem_agent(
    env: StemEnv,
    dwell: Dwell = 1.0,
    zoom: Zoom = 1.0,
    coverage: Share = 0.15,
    defects: pydantic.NonNegativeInt = 2,
    census: Share = 0.2,
    terminate: Share = 0.05,
) -> Agent:
    """UCB whose β the planner sets."""
    planner = Planner(*map(np.float32, (coverage, defects, census, terminate)))
    return Agent(Optimiser(Pace.of(env, dwell, zoom), None, planner=planner))
