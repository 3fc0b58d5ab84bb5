"""The `strict` rules, under which a score cannot be had without looking."""

import dataclasses
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from probegym.kernels.neighbours import find_within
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
from probegym.physics.stem.measurement import MAX_PHASES, Findings, FindingType
from probegym.physics.stem.worlds.world import World

DETECTABLE = 3.0
"""A mark that the ideal observer sees at a lower d′, at the reference dose, does not count."""

_DWELLS = np.geomspace(0.1, 1, 11)


class Census(Rule):
    """F1 of one-to-one matches of the right type, with recall relative to an informed navigator.

    If `targeted`, only the target's type counts: substitutions, or vacancies where there are none.
    Claims of that type or of `TARGET` are graded, and the others ignored.
    """

    targeted: bool = eqx.field(static=True, default=False)

    def facts(self, world: World, budget: float, acquisitions: int) -> dict[str, Any]:
        types = np.asarray(world.marks.types)
        kinds = FindingType.SUBSTITUTION, FindingType.VACANCY
        target = next((kind for kind in kinds if kind in types), FindingType.TARGET)
        wanted = types == target if self.targeted else types > 0
        attainable = attainable_marks(world, wanted, budget, acquisitions)
        return {"target": np.int32(target), "attainable": np.float32(attainable)}

    def grade(self, key: Key, findings: Findings, seen: Seen) -> dict[str, Array]:
        marks, claims, types = jax.lax.stop_gradient(key.marks), findings.claims, findings.types
        if self.targeted:
            kinds = jnp.arange(len(FindingType))
            graded = (kinds == key.facts["target"]) | (kinds == FindingType.TARGET)
            findings = dataclasses.replace(findings, unplaced=findings.unplaced * graded)
            types = jnp.where(types == FindingType.TARGET, key.facts["target"], types)
            claims &= types == key.facts["target"]
        # Each claim lies within the radius of one mark at most, so their order is idle.
        mark = look_up(lambda at: find_within(marks.points, at), findings, claims)
        counts = marks.d_prime >= DETECTABLE
        fits = (types == marks.types[mark]) | ~counts[mark]
        found = marked(jnp.where(fits, mark, -1), len(counts))
        claimed = claims.sum() - jnp.sum(found & ~counts) + extra_claims(findings)
        return _detection(jnp.sum(found & counts), claimed, key)


class Phases(Rule):
    """Balanced accuracy over the whole field's tiles, rescaled so that chance is 0 and the truth 1.

    A tile's true phase is the one that covers most of it, and a tile left at −1 counts as chance.
    The score is linear in the answer, so luck averages to 0; a map worse than chance is negative.
    """

    def facts(self, world: World, budget: float, acquisitions: int) -> dict[str, Any]:
        pixels = phase_pixels(world)
        return {"phases": np.where(pixels.any(axis=1), pixels.argmax(axis=1), -1).astype(np.int8)}

    def grade(self, key: Key, findings: Findings, seen: Seen) -> dict[str, Array]:
        truth, labels = key.facts["phases"], findings.phase_map.ravel()
        pixels = jax.nn.one_hot(truth, MAX_PHASES)
        sizes = pixels.sum(axis=0)
        present = jnp.sum(sizes > 0)
        credit = jnp.where(labels < 0, 0, (labels == truth) * present - 1)
        weights = jnp.sum(pixels * ratio(1, sizes)[None], axis=1)
        return {
            "score": ratio(jnp.sum(weights * credit), present * (present - 1)),
            "iou": mean_iou(pixels, findings.phase_map),
            "visited_iou": mean_iou(pixels * seen.visited.reshape(-1, 1), findings.phase_map),
        }


class ParticleCensus(Rule):
    """Detection F1 × (0.5 + 0.3·sizing + 0.2·morphology), the last two on the matched particles.

    A claim matches only a particle that the beam has met. Sizing is the mean of exp(−|error of
    the diameter| / diameter), and morphology the share named rightly.
    """

    depends_on_seen: ClassVar[bool] = True

    def facts(self, world: World, budget: float, acquisitions: int) -> dict[str, Any]:
        wanted = np.asarray(world.marks.types) > 0
        return {"attainable": np.float32(attainable_marks(world, wanted, budget, acquisitions))}

    def grade(self, key: Key, findings: Findings, seen: Seen) -> dict[str, Array]:
        marks, exposures = jax.lax.stop_gradient((key.marks, seen.exposures))
        met = exposures.reach(marks.positions_nm, marks.diameters_nm / 2)
        partner = closest_first(
            findings, findings.claims, marks.positions_nm, met, marks.points.radius
        )
        counts = marks.d_prime >= DETECTABLE
        hit = (partner >= 0) & counts
        claims = findings.claims.sum() - jnp.sum((partner >= 0) & ~counts) + extra_claims(findings)
        detection = _detection(hit.sum(), claims, key)
        diameters_nm = jax.lax.stop_gradient(findings.diameters_nm)[partner]
        closeness = jnp.exp(-abs(ratio(diameters_nm, marks.diameters_nm) - 1))
        sizing = ratio(jnp.where(hit & (diameters_nm > 0), closeness, 0).sum(), hit.sum())
        named = (findings.morphologies[partner] == marks.morphologies) | (marks.morphologies < 0)
        morphology = ratio(jnp.sum(hit & named), hit.sum())
        return detection | {
            "score": detection["score"] * (0.5 + 0.3 * sizing + 0.2 * morphology),
            "sizing": sizing,
            "morphology": morphology,
        }


def _detection(hits: Array, claims: Array, key: Key) -> dict[str, Array]:
    precision = ratio(hits, claims)
    recall = jnp.minimum(ratio(hits, jnp.maximum(key.facts["attainable"], 1)), 1)
    counts = {"hits": hits, "claims": claims}
    return {"score": f1(precision, recall), "precision": precision, "recall": recall} | counts


def attainable_marks(world: World, wanted: np.ndarray, budget: float, acquisitions: int) -> float:
    """How many marks a navigator that knows the truth brings to d′ ≥ 3 with a budget in dwells.

    It chooses tiles of the grid and a dwell for each. This is a knapsack problem, solved by
    pricing dose: each tile takes its most profitable dwell, and the best tiles that fit are kept.
    """
    # A label of unknown d′ needs the whole reference dose.
    d_prime = np.nan_to_num(np.asarray(world.marks.d_prime), posinf=DETECTABLE)
    counts = wanted & (d_prime >= DETECTABLE)
    places = world.field.tile_of(np.asarray(world.marks.positions_nm)[counts])
    tiles, tile = np.unique(places, return_inverse=True)
    seen = np.zeros((len(tiles), len(_DWELLS)))
    np.add.at(seen, tile, d_prime[counts, None] * np.sqrt(_DWELLS) >= DETECTABLE)
    best = 0.0
    for price in (1e-6, *np.geomspace(0.3, 100, 12)):
        choice = np.argmax(seen - price * _DWELLS, axis=1)
        gains, costs = seen[np.arange(len(tiles)), choice], _DWELLS[choice]
        order = np.argsort(price * costs - gains, kind="stable")[:acquisitions]
        best = max(best, gains[order][np.cumsum(costs[order]) <= budget + 1e-9].sum())
        if costs[order].sum() <= budget:
            break
    return float(best)
