"""STEMGym's DQN, PPO and SAC, trained by Stable-Baselines3 through Gymnasium."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import gymnasium
import numpy as np
import pydantic

from probegym.analysts.checkpoints import to_resume
from probegym.benchmarks.stem.network_policy import FORMAT, FORMAT_VERSION, Head, NetworkPolicy
from probegym.envs.stem.flat import FlatSpaces
from probegym.physics.errors import need_extra
from probegym.physics.executor import Progress
from probegym.physics.files import PathLike, check_writable
from probegym.physics.seeds import SEED_LIMIT
from probegym.physics.settings import Settings
from probegym.physics.stem.measurement import Field

_REPLAY = {"buffer_size": 50_000, "batch_size": 64}
ALGORITHMS: dict[str, dict[str, Any]] = {
    "dqn": {"learning_rate": 1e-4, "exploration_fraction": 0.3, "gamma": 0.99, **_REPLAY},
    "ppo": {
        "learning_rate": 3e-4,
        "n_steps": 2048,
        "n_epochs": 10,
        "clip_range": 0.2,
        "ent_coef": 0.01,
        "gae_lambda": 0.95,
    },
    "sac": {"learning_rate": 3e-4, "tau": 0.005, "ent_coef": "auto", **_REPLAY},
}
"""The paper's settings (its section 25); the others are Stable-Baselines3's defaults."""
WORLDS = tuple({"world": world} for world in ("srtio3", "batio3", "sige", "gan", "pt"))


class Schedule(Settings):
    """Episodes are played on `specimens` seeds of each world's `train` split."""

    steps: Annotated[int, pydantic.Field(ge=1, le=10**9)] = 50_000
    specimens: Annotated[int, pydantic.Field(ge=1, le=SEED_LIMIT)] = 8
    seed: Annotated[int, pydantic.Field(ge=0, lt=SEED_LIMIT)] = 0


class Mixture(gymnasium.Env[np.ndarray, Any]):
    """Each episode is on one of several environments with the same spaces."""

    def __init__(self, envs: Sequence[Any], specimens: int) -> None:
        self.envs, self.specimens, self._current = envs, specimens, envs[0]
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self._current = self.envs[int(self.np_random.integers(len(self.envs)))]
        return self._current.reset(seed=int(self.np_random.integers(self.specimens)))

    def step(self, action: Any) -> Any:
        return self._current.step(action)


def train_baseline(
    algorithm: str,
    out: PathLike,
    worlds: Sequence[dict[str, Any]],
    *,
    progress: Progress | None = None,
    **schedule: Any,
) -> dict[str, Any]:
    """Train with the paper's shaped reward, and leave the policy in a folder for `--agent`.

    Each of `worlds` is a set of settings of `probegym/Stem-v0`, by default under the paper's
    protocol. A finished run is not repeated; a killed one starts again.
    """
    need_extra("rl", "stable_baselines3")
    import stable_baselines3

    plan, out = Schedule(**schedule), Path(out)
    check_writable(out)
    usual: dict[str, Any] = {"protocol": "paper"}
    made: list[Any] = [gymnasium.make("probegym/Stem-v0", **usual | world) for world in worlds]
    setup = {
        "algorithm": algorithm,
        "schedule": plan.model_dump(),
        "worlds": [env.unwrapped.task.record() for env in made],
    }
    fresh = {"format": FORMAT, "format_version": FORMAT_VERSION, "setup": setup}
    if to_resume(out, fresh)[0] is None:
        envs = [FlatSpaces(env, continuous=algorithm == "sac", shaped=True) for env in made]
        model = getattr(stable_baselines3, algorithm.upper())(
            "MlpPolicy", Mixture(envs, plan.specimens), seed=plan.seed, **ALGORITHMS[algorithm]
        )

        def tick(*_: Any) -> bool:
            if progress is not None:
                progress(min(model.num_timesteps, plan.steps), plan.steps)
            return True

        model.learn(plan.steps, tick)
        from_model(model, made[0].unwrapped.task.env.field).save(
            out / "final",
            setup=setup,
            step=model.num_timesteps,
            stable_baselines3=version("stable-baselines3"),
        )
    return to_resume(out, fresh)[1]


def from_model(model: Any, field: Field) -> NetworkPolicy:
    """A DQN, PPO or SAC with the default `MlpPolicy`, as a policy that runs batched in JAX."""
    policy, kind = model.policy, type(model).__name__
    heads: dict[str, Head] = {"DQN": "values", "PPO": "logits", "SAC": "place"}
    if kind == "DQN":
        parts = list(policy.q_net.q_net)
    elif kind == "PPO":
        parts = [*policy.mlp_extractor.policy_net, policy.action_net]
    else:
        parts = [*policy.actor.latent_pi, policy.actor.mu, policy.actor.log_std]
    layers: Any = [
        tuple(array.detach().cpu().numpy().T for array in (part.weight, part.bias))
        for part in parts
        if hasattr(part, "weight")
    ]
    if kind == "SAC":
        layers[-2:] = [tuple(np.concatenate(pair, -1) for pair in zip(*layers[-2:], strict=True))]
    return NetworkPolicy(layers, field, heads[kind])
