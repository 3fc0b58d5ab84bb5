"""STEMGym's Gymnasium spaces, with the keys that our settings add."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from probegym.envs.stem.actions import DWELL_RANGE, ZOOM_RANGE, Action, ActionType
from probegym.envs.stem.env import StemEnv
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.stem.measurement import (
    MAX_FINDINGS,
    MAX_PHASES,
    MORPHOLOGIES,
    OVERVIEW_CROP_PX,
    TILE_PX,
    Field,
    Findings,
    FindingType,
    Observation,
)

_BRIGHTEST = 1e6
"""A bound on a noisy pixel; the noise-free ones are below 1."""
_WIDEST_NM = 100
_DEFAULTS: dict[str, Any] = {
    "action_type": 0,
    "position": (0, 0),
    "zoom": 1,
    "dwell": 1,
    "finding_type": FindingType.PRISTINE,
    "phase": -1,
    "morphology": -1,
    "diameter_nm": 0,
}


def observation_space(env: StemEnv) -> spaces.Dict:
    field = env.field
    keys: dict[str, spaces.Space[Any]] = {
        "tile": _box(0, _BRIGHTEST, TILE_PX, TILE_PX),
        "overview": _box(0, _BRIGHTEST, OVERVIEW_CROP_PX, OVERVIEW_CROP_PX),
        "position": _box(0, field.size_nm, 2),
        "budget_remaining": _box(0, 1, 1),
        "step_count": _box(0, 1, 1),
        "visited_mask": _box(0, 1, *field.grid),
    }
    if env.analyst is not None:
        keys |= {
            "findings": _box(0, np.tile(_largest(field), (MAX_FINDINGS, 1)), MAX_FINDINGS, 5),
            "findings_map": _box(0, MAX_FINDINGS, *field.grid),
            "phase_map": _box(-1, MAX_PHASES - 1, *field.grid),
            "uncertainty": _box(0, 1, *field.grid),
        }
    return spaces.Dict(keys)


def action_space(env: StemEnv, extra: tuple[str, ...]) -> spaces.Dict:
    keys: dict[str, spaces.Space[Any]] = {
        "action_type": spaces.Discrete(ActionType.DONE + 1),
        "position": _box(0, env.field.size_nm, 2),
        "zoom": _box(*ZOOM_RANGE, 1),
        "dwell": _box(*DWELL_RANGE, 1),
        "finding_type": spaces.Discrete(len(FindingType)),
    }
    optional: dict[str, spaces.Space[Any]] = {
        "phase": spaces.Discrete(MAX_PHASES),
        "morphology": spaces.Discrete(len(MORPHOLOGIES)),
        "diameter_nm": _box(0, _WIDEST_NM, 1),
    }
    return spaces.Dict(keys | {name: optional[name] for name in extra})


def to_action(action: Mapping[str, Any], batch: tuple[int, ...], keys: list[str]) -> Action:
    """A dict with any of `keys`, or a batch of them."""
    if not isinstance(action, Mapping) or "action_type" not in action:
        raise InputError(f"An action is a dict with action_type, and any of {', '.join(keys)}.")
    values = {
        name: np.full(batch + np.shape(value), value, np.float32)
        for name, value in _DEFAULTS.items()
    }
    for name, value in action.items():
        if name not in keys:
            raise unknown_name("action key", name, keys)
        try:
            values[name] = np.asarray(value, np.float32).reshape(values[name].shape)
        except (TypeError, ValueError):
            raise InputError(
                f"{name} must be numbers of shape {values[name].shape}; got {value!r:.60}."
            ) from None
    claim = "phase" if "phase" in keys else "finding_type"
    for kind, name in {ActionType.NAVIGATE: "position", ActionType.DECLARE: claim}.items():
        if name not in action and (values["action_type"] == kind).any():
            raise InputError(f"A {kind.name.lower()} action needs {name}.")
    code = np.where(values["action_type"] <= ActionType.DONE, values["action_type"], np.float32(-1))
    label = values["phase" if claim == "phase" else "morphology"]
    own = {name: values[name] for name in ("zoom", "dwell", "finding_type", "diameter_nm")}
    return Action(code, values["position"], label=label, **own)


def from_observation(
    observation: Observation, field: Field
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Gymnasium's observation, and what goes into `info`."""
    frame = observation.frame
    shown: dict[str, Any] = {
        "tile": frame.tile,
        "overview": observation.overview,
        "position": observation.position_nm,
        "budget_remaining": observation.budget_remaining[..., None],
        "step_count": observation.step_count[..., None],
        "visited_mask": observation.visited_mask.astype(np.float32),
    }
    if observation.findings is not None:
        shown |= _findings(observation.findings, field)
    info = {
        "tile_centre_nm": frame.centre_nm,
        "tile_pixel_nm": frame.pixel_nm,
        "tile_dose_e_per_a2": frame.dose_e_per_a2,
    }
    return shown, info


def _findings(findings: Findings, field: Field) -> dict[str, np.ndarray]:
    """Rows of (x, y, type, confidence, diameter), zero where there is no claim, and the maps."""
    claims = np.asarray(findings.claims)
    columns = np.stack([findings.types, findings.confidence, findings.diameters_nm], axis=-1)
    rows = np.nan_to_num(np.concatenate([findings.positions_nm, columns], -1, dtype=np.float32))
    rows = rows.clip(0, _largest(field)) * claims[..., None]
    counts = np.zeros((*claims.shape[:-1], np.prod(field.grid)), np.float32)
    np.add.at(counts, (*np.nonzero(claims)[:-1], field.tile_of(rows[claims][:, :2])), 1)
    return {
        "findings": rows,
        "findings_map": counts.reshape(findings.phase_map.shape),
        "phase_map": findings.phase_map.clip(-1, MAX_PHASES - 1).astype(np.float32),
        "uncertainty": np.nan_to_num(findings.uncertainty, nan=1).clip(0, 1),
    }


def _largest(field: Field) -> np.ndarray:
    return np.array([*field.size_nm, len(FindingType) - 1, 1, _WIDEST_NM], np.float32)


def _box(low: float, high: Any, *shape: int) -> spaces.Box:
    return spaces.Box(np.full(shape, low, np.float32), np.full(shape, high, np.float32))
