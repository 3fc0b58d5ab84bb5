"""A suite of one quick task, which shows that the runner needs nothing of STEM.

The truth is a number from 0 to 1. Each guess is told whether it was too high, and the score is one
less the last guess's error; `toy/pass` asks for an error below 0.1.
"""

import os
import signal
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import probegym as pg
from probegym.benchmarks.rosters import ROSTERS, Roster
from probegym.benchmarks.store import Store
from probegym.envs.core import Env, Timestep
from probegym.envs.task import TASKS, Task
from probegym.physics.seeds import truth_stream
from probegym.physics.settings import Settings


class Guess(eqx.Module):
    value: jax.Array


class GuessEnv(Env):
    guesses: np.ndarray
    power: np.ndarray
    pass_fail: bool

    def reset(self, instance, key):
        return {"truth": instance.truth, "steps": 0, "last": Guess(jnp.float32(0))}, jnp.float32(0)

    def step(self, state, action):
        live = state["steps"] < self.guesses
        last = Guess(jnp.where(live, action.value, state["last"].value))
        after = state | {"steps": state["steps"] + live, "last": last}
        hint, reward = jnp.sign(state["truth"] - last.value), self.score(after) - self.score(state)
        ended = after["steps"] >= self.guesses
        return after, Timestep(hint, reward, ended, ended & False, jnp.int32(0))

    def findings(self, state):
        return state["last"]

    def score(self, state):
        error = abs(state["truth"] - state["last"].value)
        return jnp.float32(error < 0.1) if self.pass_fail else (1 - error) ** self.power

    def summary(self, state):
        return {"steps": state["steps"], "curve": self.score(state) * jnp.linspace(0, 1, 5)}

    def verdict(self, summary):
        raise NotImplementedError


class ToySettings(Settings):
    world: str = "plain"
    guesses: int = 3
    power: float = 1


class Guessing(Task):
    name, version, tools, worlds, scoring = "toy/guess", 1, (), ("plain",), ("power",)
    action_type = findings_type = Guess
    specimen_kind = ""

    def __init__(self, **settings):
        self.given, self.settings = settings, ToySettings(**settings)
        numbers = np.int32(self.settings.guesses), np.float32(self.settings.power)
        self.env = GuessEnv(8, 8, *numbers, self.pass_fail)

    def draw(self, split, seed, dark=False):
        truth = truth_stream(seed, split).random(dtype=np.float32)
        if self.settings.world == "fragile" and truth > 0.7 and "MENDED" not in os.environ:
            raise RuntimeError("=the <script> specimen broke")
        return np.float32(np.nan if self.settings.world == "void" and truth > 0.7 else truth)


class Passing(Guessing):
    name, pass_fail = "toy/pass", True


class Bisect(eqx.Module):
    noise: np.ndarray

    def initial(self, key):
        return jnp.float32(0.5), jnp.float32(0.5)

    def __call__(self, memory, hint, findings, key):
        guess = memory[0] + hint * memory[1]
        return (guess, memory[1] / 2), Guess(guess + self.noise * jax.random.normal(key))


def bisect(env, noise: float = 0.01):
    return pg.Agent(Bisect(np.float32(noise)))


def analyst(name, env):
    return None


def register(patch):
    patch(TASKS, "toy/guess", "probegym.benchmarks.toy:Guessing")
    patch(TASKS, "toy/pass", "probegym.benchmarks.toy:Passing")
    patch(
        ROSTERS,
        "toy",
        Roster("probegym.benchmarks", {"bisect": "toy:bisect"}, ("none",), "toy:analyst", ""),
    )
    patch(sys.modules, "probegym.benchmarks.toy", sys.modules[__name__])


if __name__ == "__main__":
    # The command line, killed inside the transaction that stores episode number KILL_AT.
    from probegym.cli import main

    add, stored = Store.add, []

    def dying(self, outcomes, machine):
        def each():
            for outcome in outcomes:
                yield outcome
                stored.append(outcome)
                if len(stored) == int(os.environ.get("KILL_AT", 0)):
                    os.kill(os.getpid(), signal.SIGKILL)

        add(self, each(), machine)

    Store.add = dying
    register(dict.__setitem__)
    main()
