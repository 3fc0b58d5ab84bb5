"""Turning cameras by gradient, so that they admit few phantoms and amplify noise little."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from probegym.kernels.crystal.projection import project, rotation, unprojection
from probegym.kernels.crystal.triangulation import soft_phantoms
from probegym.physics.crystal.cameras import CamerasLike, read_cameras
from probegym.physics.crystal.crystal import CrystalsLike, read_crystals
from probegym.physics.errors import InputError
from probegym.physics.executor import Progress
from probegym.physics.seeds import host_stream

_ATOMS = 16
_BATCH = 32
_NOISE_WEIGHT = 0.2


def placement_loss(
    cameras: Float[Array, "view 3 3"],
    positions_a: Float[Array, "crystal atom 3"],
    species: Int[Array, "crystal atom"],
    tolerance_a: Array,
) -> Float[Array, ""]:
    """The mean of log(1 + smooth count of phantoms), plus a term for the noise that the first two
    views, and all together, pass on to a point: the log of its variance."""
    counts = jax.vmap(soft_phantoms, (0, 0, None, None))(positions_a, species, cameras, tolerance_a)
    planes = jnp.concatenate(list(cameras[..., :2]), axis=1)
    variances = [(unprojection(own) ** 2).sum() for own in (planes[:, :4], planes)]
    return jnp.log1p(counts).mean() + _NOISE_WEIGHT * jnp.log(jnp.stack(variances)).mean()


def place_cameras(
    structures: CrystalsLike,
    start: CamerasLike = "standard",
    *,
    views: int | None = None,
    tolerance_a: float = 0.05,
    steps: int = 300,
    seed: int = 0,
    progress: Progress | None = None,
) -> np.ndarray:
    """The first `views` cameras of `start`, turned by Adam. Returns rotations, [view, 3, 3].

    Each step takes 32 of the structures, and of a large one the 16 atoms nearest a random one.
    """
    cameras, crystals = read_cameras(start, 2), read_crystals(structures)
    if views is not None and views not in range(2, len(cameras) + 1):
        raise InputError(f"Ask for 2 to {len(cameras)} views of these cameras; got {views}.")
    if not (1 <= steps <= 10**6 and 1e-3 <= tolerance_a <= 1):
        raise InputError("Give 1 to 1,000,000 steps, and a tolerance from 0.001 to 1 Å.")
    rng, base = host_stream(seed, "placement"), cameras[:views].astype(np.float32)
    optimiser = optax.adam(optax.cosine_decay_schedule(2.0, steps))

    def turned(angles: Array) -> Array:
        return jax.vmap(project)(jnp.asarray(base), jax.vmap(rotation)(angles))

    @jax.jit
    def step(angles: Any, state: Any, *batch: Any) -> tuple[Any, Any]:
        width = jnp.float32(tolerance_a)
        gradient = jax.grad(lambda a: placement_loss(turned(a), batch[0], batch[1], width))(angles)
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(angles, updates), state

    # Views along the axes are stationary points of the loss, so the search starts beside them.
    angles: Any = rng.normal(0, 3, (len(base), 3)).astype(np.float32)
    state = optimiser.init(angles)
    for done in range(steps):
        positions, species = np.zeros((_BATCH, _ATOMS, 3), "f4"), np.zeros((_BATCH, _ATOMS), "i4")
        for row, index in enumerate(rng.integers(len(crystals), size=_BATCH)):
            own = crystals[index].positions_a
            near = np.argsort(np.linalg.norm(own - rng.choice(own), axis=1))[:_ATOMS]
            positions[row, : len(near)] = own[near]
            species[row, : len(near)] = crystals[index].numbers[near]
        angles, state = step(angles, state, positions, species)
        if progress is not None:
            progress(done + 1, steps)
    left, _, right = np.linalg.svd(np.asarray(turned(angles), float))
    return np.asarray(left @ right)
