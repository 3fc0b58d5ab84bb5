"""Training the tip classifier on close-ups that are drawn as it goes."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from probegym.analysts.checkpoints import train_in_stretches
from probegym.analysts.stm import tip_state
from probegym.analysts.stm.tip_state import Glimpse
from probegym.kernels.batching import select
from probegym.kernels.stm import tip as tips
from probegym.kernels.stm.surface_state import Band
from probegym.physics.devices import sharded
from probegym.physics.executor import Progress
from probegym.physics.files import PathLike
from probegym.physics.seeds import check_seed, fold, stream
from probegym.physics.stm import closeup

_BATCH = 64


def train_tip_classifier(
    out: PathLike, *, updates: int = 3000, seed: int = 0, progress: Progress | None = None
) -> dict[str, Any]:
    """Returns the run's record. A second call resumes it."""
    setup = {"updates": updates, "seed": check_seed(seed)}
    head = {"format": tip_state.FORMAT, "format_version": tip_state.FORMAT_VERSION, "setup": setup}
    weights = tip_state.new_weights(seed)

    def stretch(weights: Any, state: Any, done: int, count: int) -> Any:
        weights, state, loss = _stretch(weights, state, stream(seed, "tips", done), count, updates)
        return weights, state, {"loss": float(loss)}

    state = _optimiser(max(updates, 1)).init(weights)
    return train_in_stretches(Path(out), head, weights, state, stretch, progress)


def example(key: Array) -> tuple[Glimpse, Array]:
    """A tip with any mix of faults, as close-ups of many kinds show it; and those faults."""

    def between(name: str, low: float, high: float, *shape: int) -> Array:
        return jax.random.uniform(fold(key, name), shape, jnp.float32, low, high)

    radius = between("radius", 0.5**0.5, 2.8**0.5) ** 2
    tip = tips.sharp_tip(radius, 0.06 + 0.04 * radius, 10 ** between("rate", -4.3, -2.7))
    for state, (luck, severity, turn) in enumerate(between("faults", 0, 1, 4, 3), 1):
        tip = tips.spoiled(tip, jnp.where(luck < 0.22, state, 0), severity, 2 * jnp.pi * turn)
    split = tips.pulsed(tip, 4.0, False, between("luck", 0, 1, tips.LUCK).at[0].set(1))
    tip = select(between("split", 0, 1) < 0.1, dataclasses.replace(tip, apexes=split.apexes), tip)

    line_s = closeup.SIZE_NM / (speed := 5 + tip_state.FASTEST_NM_S * between("speed", 0, 1) ** 2)
    shape = between("height", 0.07, 0.15), between("width", 0.24, 0.36)
    centre, other = between("centre", -0.12, 0.12, 2), between("other", -6, 6, 2)
    # A frame's patch is centred on the atom as it appears, which trails by most of the loop's lag.
    centre = centre.at[0].add(-speed * between("trail", 0.5e-3, 0.95e-3))
    other_nm = jnp.where((between("crowd", 0, 1) < 0.25) & (jnp.hypot(*other) > 1), shape[0], 0)
    atoms = jnp.stack([jnp.stack([*centre, *shape]), jnp.stack([*other, other_nm, shape[1]])])
    band = Band(
        between("bottom", -0.5, -0.4),
        between("mass", 0.33, 0.44),
        phase=between("phase", 0.8, 1.6),
        survival=between("survival", 0.2, 1),
    )
    how = line_s, band, between("quiet", 0.0004, 0.0022)
    forward, backward = closeup.image(closeup.flat_terrace(), atoms, tip, key, *how)
    band = dataclasses.replace(band, weight=between("weight", -0.2, 0.8).clip(0))
    spectrum = closeup.spectrum(tip, band, fold(key, "spectrum"), between("noise", 0.003, 0.035))
    spectrum *= between("spectrum given", 0, 1) < 0.7
    seen = tip_state.glimpse(closeup.Look(forward, backward, spectrum), line_s)
    # A frame is blurred by its own pixel along the line, so a finer one is sharper.
    pixel_nm, own_nm = between("pixel", 0.1, 0.5), closeup.SIZE_NM / closeup.PIXELS
    patch = seen.patch
    for _ in range(2):
        sides = (jnp.roll(patch, 1, 1) + jnp.roll(patch, -1, 1)) / 2 - patch
        patch += ((pixel_nm / own_nm) ** 2 - 1) / 2 * sides
    return seen._replace(patch=patch, scan=seen.scan.at[0].set(pixel_nm)), tips.faults(tip)


def _optimiser(updates: int) -> Any:
    return optax.adamw(optax.warmup_cosine_decay_schedule(0, 3e-3, updates // 20, updates + 1))


@jax.jit(static_argnums=4)
def _stretch(weights: Any, state: Any, key: Array, count: Any, updates: int) -> Any:
    def update(index: Array, carry: Any) -> Any:
        weights, state, total = carry
        seen, faults = sharded(jax.vmap(example), jax.random.split(fold(key, index), _BATCH))

        def loss(weights: Any) -> Any:
            logits = sharded(jax.vmap(lambda one: tip_state.logits(weights, one)), seen)
            return optax.sigmoid_binary_cross_entropy(logits, faults).mean()

        value, gradient = jax.value_and_grad(loss)(weights)
        change, state = _optimiser(updates).update(gradient, state, weights)
        return optax.apply_updates(weights, change), state, total + value / count

    return jax.lax.fori_loop(0, count, update, (weights, state, jnp.float32(0)))
