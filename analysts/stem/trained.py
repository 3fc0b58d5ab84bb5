"""The trained analyst: a router, and behind it the networks for crystals and for particles."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from probegym.analysts.stem.lattice import peaks_to_the_edge, sample, with_new, within
from probegym.analysts.stem.networks import NO_PHASES, Networks
from probegym.analysts.stem.view import MAX_COLUMNS, View, sketch, view
from probegym.analysts.stem.weights import FAMILIAR, Weights, load_weights
from probegym.kernels.batching import select, when
from probegym.physics.files import PathLike
from probegym.physics.stem.measurement import (
    MORPHOLOGIES,
    TILE_PX,
    Field,
    Findings,
    FindingType,
    Frame,
    Observation,
)

CANDIDATES = 24
"""Only so many of a tile's columns, those least like their repeats, go to the defect network."""

_COLUMN_THRESHOLD = 0.3
_CLOSEST_A = 0.7
_SIGHTING_ERROR_NM = 0.5
_REPORTED_ERROR_NM = 0.12


class Route(eqx.Module):
    """The router's odds over `SPECIMENS`, and `novelty`, which exceeds 1 outside what it knows."""

    odds: Float[Array, "4"]
    novelty: Float[Array, ""]


class CrystalReading(eqx.Module):
    """A tile's columns, with the odds of pristine, vacancy and substitution, and of each phase.

    `doubt` is the standard deviation between the atom finders at each column.
    """

    positions_nm: Float[Array, "column 2"]
    valid: Bool[Array, " column"]
    doubt: Float[Array, " column"]
    odds: Float[Array, "column 3"]
    phases: Float[Array, " phase"]

    def defects(self, threshold: float = 0.5) -> Findings:
        confidence = self.odds[:, 1:].max(axis=1)
        types = 1 + self.odds[:, 1:].argmax(axis=1).astype(jnp.int32)
        valid = self.valid & (confidence > threshold)
        return Findings(self.positions_nm, types, valid, 0, confidence)


class Particles(eqx.Module):
    """Sightings merged by inverse variance: sums of weight × (1, x, y, log diameter, logits)."""

    sums: Float[Array, "particle 7"]
    overflow: Int[Array, ""]

    @classmethod
    def empty(cls, capacity: int) -> "Particles":
        return cls(jnp.zeros((capacity, 4 + len(MORPHOLOGIES)), jnp.float32), jnp.int32(0))

    def seen(self, sighting: Float[Array, "7"]) -> "Particles":
        """With a sighting added to the particle that it shows, or as a new one."""
        (weight, *_), weights = sighting, self.sums[:, 0]
        own, means = sighting / jnp.maximum(weight, 1e-9), self._means()
        apart_nm = jnp.linalg.norm(means[:, 1:3] - own[None, 1:3], axis=1)
        touching = (weights > 0) & (apart_nm < (jnp.exp(means[:, 3]) + jnp.exp(own[3])) / 2 + 0.3)
        slot = jnp.where(
            touching.any(), jnp.where(touching, apart_nm, jnp.inf).argmin(), jnp.sum(weights > 0)
        )
        lost = (weight > 0) & (slot >= len(weights))
        return Particles(self.sums.at[slot].add(sighting, mode="drop"), self.overflow + lost)

    def findings(self) -> Findings:
        """Those whose centre is known well enough."""
        means, weights = self._means(), self.sums[:, 0]
        return Findings(
            means[:, 1:3],
            jnp.full(len(means), FindingType.TARGET, jnp.int32),
            weights > _REPORTED_ERROR_NM**-2,
            self.overflow,
            1 - jnp.exp(-0.5 * jnp.sqrt(weights)),
            jnp.exp(means[:, 3]),
            means[:, 4:].argmax(axis=1).astype(jnp.int32),
        )

    def _means(self) -> Array:
        return self.sums / jnp.maximum(self.sums[:, :1], 1e-9)


def route(weights: Weights, seen: View) -> Route:
    logits, hidden = weights.nets.router(seen.glance[None], seen.traits[None])
    own = logits[0, :FAMILIAR].argmax()
    means, whitening = (jnp.asarray(weights.familiar[name]) for name in ("means", "whitening"))
    novelty = jnp.linalg.norm((hidden[0] - means[own]) @ whitening[own])
    return Route(jax.nn.softmax(logits[0]), novelty)


def read_crystal(
    nets: Networks, frame: Frame, seen: View, candidates: int = CANDIDATES
) -> CrystalReading:
    """Find the columns with every member of the ensemble, classify the oddest, name the phase.

    Gradients reach the odds of the defects only.
    """
    batch = jax.tree.map(lambda leaf: leaf[None], jax.lax.stop_gradient(seen))
    maps = jax.nn.sigmoid(jnp.concatenate([finder(batch) for finder in nets.finders]))
    at, heights = peaks_to_the_edge(maps.mean(axis=0), MAX_COLUMNS)
    valid = heights > _COLUMN_THRESHOLD
    valid &= ~jnp.tril(within(at, at, _CLOSEST_A / seen.pixel_a), -1).any(axis=1)
    oddest = jax.lax.top_k(jnp.where(valid, abs(sample(seen.z, at)), -1), candidates)[1]
    odds = jax.nn.one_hot(jnp.zeros(MAX_COLUMNS, jnp.int32), 3)
    odds = odds.at[oddest].set(jax.nn.softmax(nets.defects(*seen.around(at[oddest]))))
    doubt = jax.vmap(sample, (0, None))(maps, at).std(axis=0)
    phases = jax.nn.softmax(nets.phases(batch.glance, batch.traits)[0][0])
    return CrystalReading(jax.lax.stop_gradient(frame).to_nm(at), valid, doubt, odds, phases)


def read_particle(nets: Networks, frame: Frame) -> Float[Array, "7"]:
    """A row for `Particles.seen`, which is zero if the tile shows no particle clearly."""
    batch = jax.tree.map(lambda leaf: leaf[None], sketch(frame))
    out = jax.tree.map(lambda leaf: leaf[0], nets.particle(batch))
    width_nm = TILE_PX * frame.pixel_nm
    error_nm = out["error"] * width_nm
    weight = jnp.where((out["logit"] > 0) & (error_nm < _SIGHTING_ERROR_NM), error_nm**-2, 0)
    size = out["log_diameter"] + jnp.log(width_nm)
    centre_nm = frame.centre_nm + out["centre"] * width_nm
    return weight * jnp.concatenate([jnp.ones(1), centre_nm, size[None], out["morphology"]])


class _Memory(eqx.Module):
    """`evidence` sums the router's odds; `votes` sums dose × log odds of each tile's phase."""

    evidence: Float[Array, "4"]
    defects: Findings
    particles: Particles
    votes: Float[Array, "tile phase"]
    nearest: Int[Array, " tile"]
    uncertainty: Float[Array, " tile"]


class TrainedAnalyst(eqx.Module):
    """Reports defects and a phase map, or particles, by what the router has seen so far.

    A tile of the grid that was not visited takes the phase of the nearest that was, and an
    uncertainty of 1. With `visited_only`, a particle whose centre lies in none is left out.
    A defect is reported above a confidence of `threshold`. If `differentiable`, gradients flow
    from those confidences back to the tiles.
    """

    field: Field = eqx.field(static=True)
    weights: Weights
    visited_only: bool = eqx.field(static=True)
    threshold: float = eqx.field(static=True)
    differentiable: bool = eqx.field(static=True)

    def __init__(
        self,
        field: Field,
        weights: Weights | PathLike | None = None,
        visited_only: bool = False,
        *,
        threshold: float = 0.5,
        differentiable: bool = False,
    ) -> None:
        self.threshold, self.differentiable = threshold, differentiable
        self.field, self.visited_only = field, visited_only
        loaded = weights if isinstance(weights, Weights) else load_weights(weights)
        self.weights = jax.tree.map(jnp.asarray, loaded)

    def initial(self, key: Array) -> _Memory:
        tiles = self.field.grid[0] * self.field.grid[1]
        return _Memory(
            jnp.zeros(4, jnp.float32),
            Findings.empty(),
            Particles.empty(256),
            jnp.zeros((tiles, NO_PHASES + 1), jnp.float32),
            jnp.full(tiles, -1, jnp.int32),
            jnp.ones(tiles, jnp.float32),
        )

    def __call__(self, memory: _Memory, observation: Observation) -> tuple[_Memory, Findings]:
        frame = observation.frame
        frame = frame if self.differentiable else jax.lax.stop_gradient(frame)
        memory = when(observation.fresh, lambda: self._read(memory, frame), memory)
        particles = memory.particles.findings()
        if self.visited_only:
            visited = observation.visited_mask.ravel()[self.field.tile_of(particles.positions_nm)]
            particles = dataclasses.replace(particles, valid=particles.valid & visited)
        crystal = _is_crystal(memory.evidence)
        listed = select(crystal, memory.defects, Findings.empty().extended(particles))
        labels = memory.votes[:, :NO_PHASES].argmax(axis=1)[memory.nearest]
        totals = memory.votes.max(axis=1) == memory.votes[:, NO_PHASES]
        visited = memory.votes.any(axis=1)
        phased = crystal & (2 * jnp.sum(totals & visited) < visited.sum())
        return memory, dataclasses.replace(
            listed,
            phase_map=jnp.where(phased, labels, -1).astype(jnp.int32).reshape(self.field.grid),
            uncertainty=memory.uncertainty.reshape(self.field.grid),
        )

    def _read(self, memory: _Memory, frame: Frame) -> _Memory:
        nets, seen, tile = self.weights.nets, view(frame), self.field.tile_of(frame.centre_nm)
        frame = jax.lax.stop_gradient(frame)
        odds = route(self.weights, jax.lax.stop_gradient(seen)).odds
        memory = dataclasses.replace(memory, evidence=memory.evidence + odds)

        def as_crystal() -> _Memory:
            reading = read_crystal(nets, frame, seen)
            defects = reading.defects(self.threshold)
            strongest = jax.lax.top_k(defects.confidence * defects.valid, CANDIDATES)[1]
            defects = jax.tree.map(
                lambda leaf: leaf[strongest] if jnp.ndim(leaf) else leaf, defects
            )
            unsure = jnp.maximum(1 - reading.odds.max(axis=1), reading.doubt) * reading.valid
            unsure = jax.lax.stop_gradient(unsure)
            centres = self.field.centre_nm(jnp.arange(len(memory.nearest)))
            near, far = (
                jnp.sum((centres - other) ** 2, axis=1)
                for other in (centres[tile, None], centres[memory.nearest])
            )
            votes = (1 + frame.dose_e_per_a2) * jnp.log(reading.phases.clip(1e-6, 1 - 1e-6))
            return dataclasses.replace(
                memory,
                defects=with_new(memory.defects, defects),
                votes=memory.votes.at[tile].add(votes),
                nearest=jnp.where((memory.nearest < 0) | (near < far), tile, memory.nearest),
                uncertainty=memory.uncertainty.at[tile].set(
                    jnp.maximum(unsure.max(), 1 - reading.phases.max())
                ),
            )

        def as_particle() -> _Memory:
            sighting = read_particle(nets, frame)
            unsure = jnp.where(sighting[0] > 0, jnp.exp(-0.5 * jnp.sqrt(sighting[0])), odds[1])
            return dataclasses.replace(
                memory,
                particles=memory.particles.seen(sighting),
                uncertainty=memory.uncertainty.at[tile].set(unsure),
            )

        crystal = _is_crystal(memory.evidence)
        return when(crystal, as_crystal, when(~crystal, as_particle, memory))


def _is_crystal(evidence: Any) -> Any:
    """Bare support counts for particles, though less than a particle does."""
    return evidence[0] + 0.1 * evidence[3] > evidence[1] + 0.3 * evidence[2]
