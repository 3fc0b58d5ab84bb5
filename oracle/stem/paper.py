"""STEMGym's published rules, faults included, for comparison with its numbers.

Except for phases, the truth is cut to the tiles that were visited.
"""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.oracle.stem.key import Key, Rule, Seen, phase_pixels
from probegym.oracle.stem.matching import (
    closest_first,
    extra_claims,
    f1,
    look_up,
    marked,
    mean_iou,
    ratio,
)
from probegym.physics.stem.measurement import MORPHOLOGIES, Findings, FindingType
from probegym.physics.stem.worlds.world import World

_REACH_NM = 5.0
_PARTICLE_REACH_NM = 1.0


class _Visited(Rule):
    depends_on_seen: ClassVar[bool] = True

    def facts(self, world: World, budget: float, acquisitions: int) -> dict[str, Any]:
        tiles = world.field.tile_of(np.asarray(world.marks.positions_nm))
        return {"tiles": tiles, "occupied": world.occupied()}

    def true(self, key: Key, seen: Seen) -> Array:
        kept: Array = (key.marks.types > 0) & seen.visited.ravel()[key.facts["tiles"]]
        return kept


class Census(_Visited):
    """The greater of an F1 of the counts by type and an F1 of positions within 5 nm.

    `branches` says which of the two may count.
    """

    branches: Any = eqx.field(default_factory=lambda: np.ones(2, bool))

    def grade(self, key: Key, findings: Findings, seen: Seen) -> dict[str, Array]:
        true, claims, kinds = self.true(key, seen), findings.claims, len(FindingType)
        types = jnp.where(
            (findings.types > 0) & (findings.types < kinds), findings.types, kinds - 1
        )
        claimed = jnp.maximum(findings.unplaced, 0).astype(jnp.float32).at[0].set(0)
        claimed = claimed.at[types].add(claims.astype(jnp.float32))
        claimed = claimed.at[-1].add(jnp.maximum(findings.overflow, 0).astype(jnp.float32))
        counted = jnp.zeros(kinds).at[key.marks.types].add(true.astype(jnp.float32))
        each = ratio(2 * jnp.minimum(claimed, counted), claimed + counted)
        by_count = ratio(each.sum(), jnp.sum(claimed + counted > 0), 1)
        # A claim hits if its nearest defect is unclaimed, so each such defect is hit once.
        hits = marked(_nearest(key, findings, true), len(true)).sum()
        spatial = ratio(2 * hits, claims.sum() + jnp.maximum(findings.overflow, 0) + true.sum())
        return {
            "score": jnp.max(self.branches * jnp.stack([by_count, spatial])),
            "count_f1": by_count,
            "spatial_f1": spatial,
        }


class Targeted(_Visited):
    """Targets are the substitutions, or else the vacancies. Any claim within 5 nm of one hits."""

    def grade(self, key: Key, findings: Findings, seen: Seen) -> dict[str, Array]:
        true = self.true(key, seen)
        substitutions = true & (key.marks.types == FindingType.SUBSTITUTION)
        vacancies = true & (key.marks.types == FindingType.VACANCY)
        targets = jnp.where(substitutions.any(), substitutions, vacancies)
        hits = jnp.sum(_nearest(key, findings, targets) >= 0)
        claims = findings.claims.sum() + jnp.maximum(findings.overflow, 0)
        precision, recall = ratio(hits, claims), jnp.minimum(ratio(hits, targets.sum()), 1)
        rows = jnp.any(key.facts["occupied"] & seen.visited.ravel())
        score = jnp.where(targets.any(), f1(precision, recall), rows & (claims == 0))
        return {"score": score, "precision": precision, "recall": recall}


class Phases(Rule):
    """Mean IoU with the true map's pixels. A map of −1 alone is no map; elsewhere −1 reads as 0."""

    def facts(self, world: World, budget: float, acquisitions: int) -> dict[str, Any]:
        return {"pixels": phase_pixels(world, stretched=True)}

    def grade(self, key: Key, findings: Findings, seen: Seen) -> dict[str, Array]:
        given, pixels = jnp.any(findings.phase_map >= 0), key.facts["pixels"]
        if not pixels.shape[1]:
            return {"score": jnp.where(given, 0.0, 1.0)}
        return {"score": given * mean_iou(pixels, jnp.maximum(findings.phase_map, 0))}


class ParticleCensus(_Visited):
    """0.5 × detection F1 + 0.3 × exp(−W₁ / mean diameter) + 0.2 × the morphologies' macro F1."""

    def grade(self, key: Key, findings: Findings, seen: Seen) -> dict[str, Array]:
        marks, true, claims = (
            jax.lax.stop_gradient(key.marks),
            self.true(key, seen),
            findings.claims,
        )
        partner = closest_first(findings, claims, marks.positions_nm, true, _PARTICLE_REACH_NM)
        claimed, hit = claims.sum() + extra_claims(findings), partner >= 0
        detection = ratio(2 * hit.sum(), claimed + true.sum())

        diameters_nm = jax.lax.stop_gradient(findings.diameters_nm)
        sized = claims & (diameters_nm > 0) & (diameters_nm < jnp.inf)
        values = jnp.concatenate([jnp.where(sized, diameters_nm, 0), marks.diameters_nm])
        masses = jnp.concatenate([ratio(sized, sized.sum()), -ratio(true, true.sum())])
        values, masses = jax.lax.sort((values, masses), num_keys=1)
        distance_nm = jnp.sum(abs(jnp.cumsum(masses)[:-1]) * jnp.diff(values))
        mean_nm = ratio(jnp.sum(marks.diameters_nm * true), true.sum())
        sizing = jnp.where(sized.any() & true.any(), jnp.exp(-ratio(distance_nm, mean_nm)), 0)

        # A claim that names no morphology is a class of its own.
        said, real = (
            jax.nn.one_hot(jnp.where((kind >= 0) & (kind < 3), kind, 3), len(MORPHOLOGIES) + 1)
            * hit[:, None]
            for kind in (findings.morphologies[partner], marks.morphologies)
        )
        totals = jnp.sum(said + real, axis=0)
        morphology = ratio(ratio(2 * jnp.sum(said * real, 0), totals).sum(), jnp.sum(totals > 0))
        score = (0.5 * detection + 0.3 * sizing + 0.2 * morphology) * (claimed > 0) * true.any()
        return {
            "score": jnp.where((claimed == 0) & ~true.any(), 1, score),
            "detection_f1": detection,
            "sizing": sizing,
            "morphology": morphology,
        }


def _nearest(key: Key, findings: Findings, true: Array) -> Array:
    """For each claim the nearest true mark within 5 nm, or −1."""
    positions_nm = jax.lax.stop_gradient(key.marks.positions_nm)

    def find(at: Array) -> Array:
        squares = sum((at[:, k, None] - positions_nm[None, :, k]) ** 2 for k in (0, 1))
        squares = jnp.where(true[None], squares, jnp.inf)
        near = squares.min(axis=1) < _REACH_NM**2
        return jnp.where(near, squares.argmin(axis=1), -1).astype(jnp.int32)

    return look_up(find, findings, findings.claims)
