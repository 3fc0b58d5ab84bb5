"""The agents that are checkpoints: the shipped ones, and a user's."""

import functools
from pathlib import Path

import jax

from probegym.analysts.checkpoints import finished, read_record, restore, shipped
from probegym.benchmarks.agents import Agent
from probegym.benchmarks.stem import network_policy, scan_policy
from probegym.envs.stem.env import StemEnv
from probegym.physics.errors import InputError

_FORMATS = {kind.FORMAT: kind.FORMAT_VERSION for kind in (scan_policy, network_policy)}


def from_folder(env: StemEnv, folder: Path, greedy: bool = False) -> Agent:
    """What `train-agent` or `NetworkPolicy.save` wrote. A `greedy` network draws nothing."""
    folder = finished(folder)
    if read_record(folder, _FORMATS)["format"] == network_policy.FORMAT:
        return Agent(network_policy.NetworkPolicy.load(env, folder, greedy))
    if greedy:
        raise InputError(f"The scan policy in {folder} has no option greedy. Leave it out.")
    like = jax.eval_shape(scan_policy.new_parameters, jax.random.key(0))
    return Agent(scan_policy.ScanPolicy(env, restore(folder, "weights", like)))


def learned(env: StemEnv) -> Agent:
    return _shipped("learned", env)


def _shipped(name: str, env: StemEnv, greedy: bool = False) -> Agent:
    return from_folder(env, shipped("benchmarks.stem", name), greedy)


dqn, ppo, sac = (functools.partial(_shipped, name) for name in ("dqn", "ppo", "sac"))
