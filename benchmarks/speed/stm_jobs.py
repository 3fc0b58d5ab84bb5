"""The timed jobs of the STM suite."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from probegym.benchmarks.agents import make_agent
from probegym.benchmarks.stm import numpy_corral
from probegym.envs.gym import GymVectorEnv
from probegym.envs.rollout import rollout
from probegym.envs.stm.experiment import Experiment
from probegym.envs.task import make_instances, make_task
from probegym.kernels.stm.surface_state import Band
from probegym.physics.stm import corral

_SAMPLE = slice(None, None, 97)


def _points(pixels: int) -> np.ndarray:
    axis = np.linspace(-10, 10, pixels)
    return np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)


def waves(peer: bool, pixels: int, energies: int, atoms: int = 48) -> Callable[[], Any]:
    """A map, or with one pixel the spectrum at the centre. Returns a sample of its values."""
    own, ring = (
        numpy_corral if peer else corral,
        numpy_corral.ring(atoms, 7.13 * (atoms / 48) ** 0.5),
    )
    if pixels == 1:
        biases = np.linspace(-0.43, 0.6, energies)
        return lambda: own.corral_spectrum(Band(), biases, ring, np.zeros(2))
    biases, points = np.linspace(-0.3, 0.2, energies), _points(pixels)
    return lambda: own.corral_map(Band(), biases, ring, points).ravel()[_SAMPLE]


def scan(task: str, size_nm: float, pixels: int) -> Callable[[], Any]:
    """Through the tool, both directions, with noise; on the layout, with the episode's own tip."""
    stm = Experiment(task, 7, "heldout")
    x, y = (0, 0) if (spot := stm.state.area.spot_nm) is None else spot.tolist()
    how = {"size_nm": size_nm, "pixels": pixels, "line_time_s": 0.3}
    return lambda: stm.scan(center_x_nm=x, center_y_nm=y, **how)["frame"]


def compilations(scans: int) -> Callable[[], Any]:
    """The programs compiled in each half of an episode that keeps changing its frame and losing
    atoms."""
    compiled, rng, stm = [0], np.random.default_rng(0), Experiment("stm/P3", 7, "heldout")

    def count(event: str, *_: Any, **__: Any) -> None:
        compiled[-1] += event.endswith("backend_compile_duration")

    def work() -> list[int]:
        jax.monitoring.register_event_duration_secs_listener(count)
        for number in range(2 * scans):
            compiled.extend([0] * (number == scans))
            stm.state.area.present[number % 8] ^= True
            x, y = stm.state.area.starts_nm[0] - stm.state.apex_nm + stm.state.scanner.position_nm
            how = {"size_nm": rng.uniform(5, 80), "pixels": int(rng.integers(16, 400))}
            stm.scan(center_x_nm=x, center_y_nm=y, line_time_s=0.1, **how)
        return compiled

    return work


@functools.cache
def batched(task: str, count: int, gym: bool) -> Callable[[], Any]:
    """Whole episodes of the trained policy in a rollout, or four random steps in Gymnasium."""
    made = make_task(task)
    if gym:
        env = GymVectorEnv("stm", task, count)
        env.reset(seed=0)
        env.action_space.seed(0)
        return lambda: [env.step(env.action_space.sample())[1].size for _ in range(4)]
    instances: Any = make_instances(made, "heldout", range(count))
    policy: Any = make_agent("trained", "stm", made.env).policy
    return lambda: [int(rollout(made.env, instances, policy).active.sum())]
