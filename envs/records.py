"""What was done and claimed at each step of an episode, and playing that back to a grader."""

import io
import json
from collections import Counter
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.envs.core import Env
from probegym.envs.rollout import Step
from probegym.envs.task import Task
from probegym.physics.reading import refusing
from probegym.physics.transcript import Transcript

Trace = dict[str, np.ndarray]
"""Arrays with a row for each step, named `action.*`, `findings.*` and `observation.*`."""


def traced(env: Env, step: Step) -> dict[str, Array]:
    """One row of a trace."""
    parts = {
        "action": vars(env.checked_action(step.action)),
        "findings": vars(step.findings),
        "observation": env.logged(step.observation),
    }
    return {f"{kind}.{name}": row for kind, part in parts.items() for name, row in part.items()}


def as_row(value: Any) -> np.ndarray:
    """Plain values as one row of a trace: the bytes of their JSON."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)[None]


def from_row(row: np.ndarray) -> Any:
    return json.loads(row.tobytes())


def transcript_rows(transcript: Transcript | None) -> Trace:
    own = {} if transcript is None else vars(transcript)
    return {name.replace("messages", "transcript"): as_row(part) for name, part in own.items()}


def transcript_of(trace: Trace) -> Transcript | None:
    """The messages of an episode that a model or a client played, and what they cost."""
    if "transcript" not in trace:
        return None
    *parts, counts = (
        from_row(trace[k]) for k in ("transcript", "functions", "responses", "counts")
    )
    return Transcript(*parts, Counter(counts))  # type: ignore[call-arg]


def pack(arrays: dict[str, np.ndarray]) -> bytes:
    """A compressed `.npz`, in which each row's bits are XORed with those of the row before.

    Findings change little in a step, so only the places and values of what is not zero are kept.
    """
    stored: dict[str, Any] = {}
    for name, array in arrays.items():
        bits = np.atleast_1d(array).view(f"u{array.itemsize}")
        changes = np.concatenate([bits[:1], bits[1:] ^ bits[:-1]]).ravel()
        places = np.flatnonzero(changes != 0)
        stored[name] = np.concatenate(
            [[array.ndim, *array.shape], np.diff(places, prepend=0)], dtype=np.int64
        )
        stored[f"{name}:values"] = changes[places].view(array.dtype)
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **stored)
    return buffer.getvalue()


def unpack(packed: bytes) -> dict[str, np.ndarray]:
    """What `pack` was given, bit for bit."""
    arrays = {}
    with (
        refusing("A stored episode is damaged", "Copy the results again."),
        np.load(io.BytesIO(packed)) as stored,
    ):
        for name in (name for name in stored if not name.endswith(":values")):
            index, values = stored[name], stored[f"{name}:values"]
            shape, gaps = np.split(index[1:], [index[0]])
            changes = np.zeros(tuple(shape) or 1, f"u{values.itemsize}")
            changes.flat[np.cumsum(gaps)] = values.view(changes.dtype)
            arrays[name] = np.bitwise_xor.accumulate(changes).view(values.dtype).reshape(shape)
    return arrays


class Playback(eqx.Module):
    """Gives stored rows in turn: actions as a policy, or findings as an analyst."""

    rows: Any

    @classmethod
    def of(cls, task: Task, trace: Trace) -> tuple["Playback", "Playback"]:
        """The policy and the analyst that repeat an episode."""

        def rows(kind: str) -> dict[str, np.ndarray]:
            steps = len(next(iter(trace.values())))
            length = task.env.horizon if steps <= task.env.horizon else task.env.longest
            return {
                name.removeprefix(f"{kind}."): values[np.minimum(np.arange(length), steps - 1)]
                for name, values in trace.items()
                if name.startswith(f"{kind}.")
            }

        return cls(task.action_type(**rows("action"))), cls(task.findings_type(**rows("findings")))

    def initial(self, key: Array) -> Array:
        return jnp.zeros((), jnp.int32)

    def __call__(self, index: Array, *_: Any) -> tuple[Array, Any]:
        return index + 1, jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], self.rows)
