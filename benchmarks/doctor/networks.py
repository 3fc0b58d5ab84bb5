"""Cases for the analysts' shipped networks.

They take a card's default of TF32, and so their tolerances allow it. Each imports Flax itself, so
that a Flax that does not load is a failed check.
"""

from typing import Any

import numpy as np
from jaxtyping import Array

from probegym.benchmarks.doctor.cases import Job, Rng, case, plain_jit


@case(tolerance=5e-3)
def stem_analyst(rng: Rng) -> Job:
    from probegym.analysts.stem.view import COLUMN_TRAITS, PATCH_PX, TRAITS
    from probegym.analysts.stem.weights import Weights, load_weights

    def work(weights: Weights, patches: Array, of_columns: Array, of_tiles: Array) -> Any:
        nets = weights.nets
        return nets.defects(patches, of_columns), nets.router(patches, of_tiles)[0]

    shapes = (PATCH_PX, PATCH_PX, 3), (COLUMN_TRAITS,), (TRAITS,)
    return Job(work, load_weights(), *(rng.normal(0, 0.5, (8, *own)) for own in shapes))


@case(tolerance=5e-3, jit=plain_jit)
def stm_tip_classifier(rng: Rng) -> Job:
    from probegym.analysts.stm.tip_state import Glimpse, load_weights, logits
    from probegym.physics.stm.closeup import BIASES_V, PIXELS

    across = np.exp(-(np.linspace(-6, 6, PIXELS) ** 2))
    patch, spectrum = 0.06 * np.outer(across, across), rng.normal(1, 0.05, len(BIASES_V))
    seen: Any = patch, 0.01, 0.002, spectrum, np.array([0.3, 100])
    return Job(logits, load_weights(), Glimpse(*seen))


@case(tolerance=5e-3)
def crystal_classifier(rng: Rng) -> Job:
    from probegym.analysts.crystal.network import SIZE, load_network, log_chances

    return Job(log_chances, load_network(), rng.integers(64, size=(2, SIZE, SIZE, 4), dtype="u1"))
