"""STEMGym's spaces for reinforcement learning: 516 numbers in, and one choice or a place out."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from probegym.envs.stem.actions import ActionType
from probegym.physics.stem.measurement import Field

CELLS, POOLED = 8, 16
FEATURES, CHOICES = 2 * POOLED**2 + 4, 3 * CELLS**2

_NEW_TILE, _STEP = 0.01, 1e-4


def features(shown: dict[str, Any], field: Field) -> Any:
    """Tile and overview pooled to 16 × 16, x and y from 0 to 1, the budget and the step count.

    `shown` is a Gymnasium observation, of NumPy or JAX arrays.
    """
    pooled = [
        image.reshape(POOLED, -1, POOLED, len(image) // POOLED).mean(axis=(1, 3)).ravel()
        for image in (shown["tile"], shown["overview"])
    ]
    rest = shown["position"] / np.float32(field.size_nm), shown["budget_remaining"]
    return shown["tile"].__array_namespace__().concat([*pooled, *rest, shown["step_count"]])


def decode(choice: Any, field: Field) -> tuple[Any, Any]:
    """The action type and position of 3·(8·row + column) + (navigate, acquire, done)."""
    verb, cell = choice % 3, choice // 3
    place = cell // np.array([1, CELLS], np.int32) % CELLS
    return verb + (verb == 2), (place + 0.5) * np.float32(field.size_nm / CELLS)


class FlatSpaces(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """`probegym/Stem-v0` with 192 choices or, if `continuous`, an (x, y) from 0 to 1 at which to
    acquire. A `shaped` reward is the paper's: 0.01 for a new tile, less 0.0001 a step.
    """

    def __init__(self, env: Any, continuous: bool = False, shaped: bool = False) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, continuous=continuous, shaped=shaped)
        gymnasium.Wrapper.__init__(self, env)
        self.continuous, self.shaped, self._visited = continuous, shaped, 0.0
        self._field: Field = env.unwrapped.task.env.field
        highest = env.observation_space["tile"].high.max()
        self.observation_space = gymnasium.spaces.Box(0, highest, (FEATURES,))
        self.action_space = (
            gymnasium.spaces.Box(0, 1, (2,)) if continuous else gymnasium.spaces.Discrete(CHOICES)
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        shown, info = self.env.reset(seed=seed, options=options)
        self._visited = 0.0
        return features(shown, self._field), info

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        kinds, earned = [ActionType.NAVIGATE, ActionType.ACQUIRE], 0.0
        if self.continuous:
            position = np.multiply(action, self._field.size_nm)
        else:
            kind, position = decode(int(action), self._field)
            kinds = [kind]
        for kind in kinds:
            shown, reward, *ended, info = self.env.step({"action_type": kind, "position": position})
            earned += float(reward)
        before, self._visited = self._visited, float(shown["visited_mask"].sum())
        if self.shaped:
            earned = _NEW_TILE * (self._visited - before) - _STEP * len(kinds)
        return features(shown, self._field), earned, ended[0], ended[1], info
