"""A task of your own, outside probegym: estimate a temperature from eight noisy readings.

From this folder: probegym eval thermometer:Thermometry --agent thermometer:averaging
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict

import probegym as pg

READINGS = 8


class Estimate(eqx.Module):
    kelvin: jax.Array


class State(eqx.Module):
    truth_k: jax.Array
    key: jax.Array
    taken: jax.Array
    estimate: Estimate


class Thermometer(pg.Env):
    """Each step states an estimate and takes a reading. The last estimate must be within 1 K."""

    noise_k: np.ndarray

    def reset(self, instance, key):
        state = State(instance.truth, key, jnp.int32(0), Estimate(jnp.float32(0)))
        return state, self._reading(state)

    def step(self, state, action):
        live = state.taken < READINGS
        estimate = Estimate(jnp.where(live, action.kelvin, state.estimate.kelvin))
        after = State(state.truth_k, state.key, state.taken + live, estimate)
        reward, ended = self.score(after) - self.score(state), after.taken >= READINGS
        return after, pg.Timestep(self._reading(after), reward, ended, jnp.bool(0), jnp.int32(0))

    def findings(self, state):
        return state.estimate

    def score(self, state):
        return jnp.float32(self.summary(state)["error_k"] <= 1)

    def summary(self, state):
        return {"error_k": abs(state.estimate.kelvin - state.truth_k)}

    def verdict(self, summary):
        return pg.Verdict((pg.check("error_k", float(summary["error_k"]), "at_most", 1),))

    def _reading(self, state):
        noise = jax.random.normal(jax.random.fold_in(state.key, state.taken), dtype=jnp.float32)
        return {"reading_k": state.truth_k + self.noise_k * noise}


class Measure(pg.Tool):
    """State your estimate so far, and take another reading."""

    kelvin: float

    def action(self):
        return Estimate(np.float32(self.kelvin))


class Options(pg.Settings):
    noise_k: float = 1.0


class Thermometry(pg.Task):
    name, version, pass_fail, tools = "lab/thermometry", 1, True, (Measure,)
    action_type = findings_type = Estimate

    def __init__(self, **settings):
        self.given, self.settings = settings, Options(**settings)
        self.env = Thermometer(READINGS, READINGS, np.float32(self.settings.noise_k))

    def draw(self, split, seed, dark=False):
        return np.float32(pg.truth_stream(seed, split).uniform(100, 400))

    def spaces(self):
        return Dict(reading_k=Box(-1e3, 1e3, ())), Dict(kelvin=Box(0, 500, ()))

    def sheet(self, observation):
        return f"Find the temperature to 1 K. The first reading is {observation['reading_k']} K."


def averaging(env):
    def policy(count, observation, findings, key):
        mean = findings.kelvin + (observation["reading_k"] - findings.kelvin) / count
        return count + 1, Estimate(mean)

    policy.initial = lambda key: jnp.float32(1)
    return pg.Agent(policy)


class Constant(eqx.Module):
    estimate: Estimate

    def __call__(self, memory, observation, findings, key):
        return memory, self.estimate


def plan(task):
    """For the admission gate: no constant answer may pass on more than 5% of seeds."""
    probe = pg.Probe("constant", lambda k: pg.Agent(Constant(Estimate(np.float32(k)))), (200, 300))
    return pg.Plan([probe], 0.05, "thermometer:averaging")


if __name__ == "__main__":
    print(pg.evaluate(Thermometry(noise_k=2), averaging, range(32)).text())
