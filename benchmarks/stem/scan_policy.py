"""The scan policy that is trained by gradient: it chooses each tile, its dwell and its zoom."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from probegym.benchmarks.layers import Layers, forward, new_layers
from probegym.benchmarks.stem.belief import CIRCUMSTANCES, LEVELS, Survey, log_rates, new_belief
from probegym.benchmarks.stem.navigators import MAX_VISITS, Pace, best_unvisited
from probegym.envs.stem.actions import DWELL_RANGE, ZOOM_RANGE, Action
from probegym.envs.stem.env import StemEnv
from probegym.physics.stem.measurement import Findings, Observation

FORMAT, FORMAT_VERSION = "probegym/stem-scan-policy", 1

_LEAST, _USUAL, _MOST = np.array([[1e3, 0.01, 20], [3e3, 0.02, 28], [1e4, 0.02, 40]], "f4")
"""The reference dose in e/Å², the pixel in nm and the side in tiles. Beyond the range of the
built-in worlds, the policy acts as at its nearer end."""

Parameters = dict[str, Any]


def new_parameters(key: Array) -> Parameters:
    """Those of a policy that takes random tiles, at dwell 1 and zoom 1.2."""
    keys = jax.random.split(key)
    return {
        "belief": new_belief(keys[0]),
        "pace": new_layers(keys[1], (CIRCUMSTANCES + 3, 16, 2), 0),
    }


class Memory(eqx.Module):
    """The visits, and the belief by which the last was chosen.

    `promise` is the logarithm of the defects expected in that tile, over the field's mean.
    """

    survey: Survey
    log_rates: Float[Array, " tile"]
    promise: Float[Array, ""]


class ScanPolicy(eqx.Module):
    """Goes to the unvisited tile in which its belief expects most defects.

    It knows the microscope's settings, each tile's mean brightness and the analyst's findings.
    """

    parameters: Parameters
    pace: Pace
    scales: Any

    def __init__(self, env: StemEnv, parameters: Parameters) -> None:
        self.parameters, self.pace = parameters, Pace.of(env)
        sizes = env.protocol.dose_e_per_a2, env.field.pixel_nm, max(env.field.grid)
        self.scales = jnp.log(jnp.array(sizes, jnp.float32).clip(_LEAST, _MOST) / _USUAL)

    def initial(self, key: Array) -> Memory:
        zeros, tiles = jnp.zeros(MAX_VISITS, jnp.float32), jnp.zeros(MAX_VISITS, jnp.int32)
        claims = jnp.zeros((MAX_VISITS, len(LEVELS)), jnp.float32)
        survey = Survey(
            jnp.int32(0), tiles, zeros + 1, zeros + 1, zeros, claims, tiles - 1, zeros, self.scales
        )
        return Memory(survey, jnp.zeros(self.pace.field.grid, jnp.float32).ravel(), zeros[0])

    def __call__(
        self, memory: Memory, observation: Observation, findings: Findings, key: Array
    ) -> tuple[Memory, Action]:
        survey = jax.lax.stop_gradient(self._updated(memory.survey, observation, findings))
        rates = log_rates(self.parameters["belief"], survey, self.pace.field.grid)
        fixed = jax.lax.stop_gradient(rates)
        tile = best_unvisited(fixed, observation.visited_mask, key)
        promise = fixed[tile] - jax.nn.logsumexp(fixed) + np.log(len(fixed), dtype="f4")
        dwell, zoom = self._exposure(self.parameters["pace"], survey, observation, promise)
        survey = dataclasses.replace(
            survey,
            tiles=survey.tiles.at[survey.count].set(tile.astype(jnp.int32)),
            dwells=survey.dwells.at[survey.count].set(dwell),
            zooms=survey.zooms.at[survey.count].set(zoom),
        )
        pace = dataclasses.replace(self.pace, dwell=dwell, zoom=zoom)
        return Memory(jax.lax.stop_gradient(survey), rates, promise), pace.visit(observation, tile)

    def _updated(self, survey: Survey, observation: Observation, findings: Findings) -> Survey:
        field, frame = self.pace.field, observation.frame
        brightness = jnp.log(jnp.maximum(frame.tile.mean(), 1e-9) / 0.02).clip(-1.5, 1.5)
        odds = jax.scipy.special.logit(findings.confidence.clip(1e-4, 1 - 1e-4))
        claims = [findings.per_tile(field, (odds - level).clip(0, 1)) for level in LEVELS]
        return dataclasses.replace(
            survey,
            count=survey.count + observation.fresh,
            brightness=survey.brightness.at[survey.count].set(brightness * frame.calibrated),
            claims=jnp.stack([count.ravel()[survey.tiles] for count in claims], axis=1),
            phases=findings.phase_map.ravel()[survey.tiles],
            uncertainty=findings.uncertainty.ravel()[survey.tiles],
        )

    def _exposure(
        self, layers: Layers, survey: Survey, observation: Observation, promise: Array
    ) -> tuple[Array, Array]:
        """The dwell and the zoom. The last tile takes what dose is left."""
        left = observation.budget_remaining * self.pace.budget
        even = jnp.log((left + 0.1) / (MAX_VISITS + 1 - survey.count) * 2).clip(-2, 2)
        inputs = jnp.append(
            survey.circumstances(), jnp.stack([even, observation.budget_remaining, promise / 2])
        )
        wanted = jnp.exp(forward(layers, jax.lax.stop_gradient(inputs)))
        zoom = jnp.clip(1.2 * wanted[1], *ZOOM_RANGE)
        return jnp.minimum(wanted[0], left / zoom**2).clip(*DWELL_RANGE), zoom
