"""Compressed sensing as in STEMGym: a random mask of tiles, and the rest inpainted at the end."""

import dataclasses
import math
from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import pydantic
from jaxtyping import Array, Bool, Float

from probegym.benchmarks.agents import Agent
from probegym.benchmarks.stem.navigators import Dwell, Tour
from probegym.envs.rollout import Analyst, first_memory
from probegym.envs.stem.env import StemEnv
from probegym.kernels.batching import select, when
from probegym.kernels.stem.inpaint import inpaint
from probegym.physics.stem.measurement import MAX_FINDINGS, TILE_PX, Field, Findings, Observation

_CELLS = 16
"""The side of a tile in the mosaic that is inpainted."""


class Mask(Tour):
    """Acquires a random share of the tiles, row by row. `reach` is for its `Inpainter`."""

    count: int = eqx.field(static=True)
    reach: int = eqx.field(static=True)

    def __init__(self, env: StemEnv, coverage: float, dwell: float, reach: int) -> None:
        super().__init__(env, True, dwell)
        self.count, self.reach = max(round(coverage * math.prod(env.field.grid)), 1), reach

    def initial(self, key: Array) -> tuple[Array, Array]:
        order, done = super().initial(key)
        return jnp.sort(order[: self.count]), done

    def equip(self, analyst: Analyst) -> Analyst:
        return Inpainter(analyst, self.pace.field, self.reach)


class _Memory(eqx.Module):
    real: Any
    unused: Any
    mosaic: Float[Array, "row column cell cell"]
    ended: Bool[Array, ""]
    findings: Findings


class Inpainter(eqx.Module):
    """Adds to an analyst's last findings what a second copy of it finds in the inpainted tiles.

    Only tiles within `reach` steps of an acquired one are read; further off the filling is flat.
    """

    analyst: Analyst
    field: Field = eqx.field(static=True)
    reach: int = eqx.field(static=True)

    def initial(self, key: Array) -> _Memory:
        mosaic = jnp.zeros((*self.field.grid, _CELLS, _CELLS), jnp.float32)
        memory = first_memory(self.analyst, key)
        return _Memory(
            memory, memory, mosaic, jnp.bool_(False), Findings.empty().completed(self.field)
        )

    def __call__(self, memory: _Memory, observation: Observation) -> tuple[_Memory, Findings]:
        real, findings = self.analyst(memory.real, observation)
        findings = findings.completed(self.field).with_room(MAX_FINDINGS)
        frame = jax.lax.stop_gradient(observation.frame)
        place = jnp.unravel_index(self.field.tile_of(frame.centre_nm), self.field.grid)
        small = frame.tile.reshape(_CELLS, -1, _CELLS, TILE_PX // _CELLS).mean(axis=(1, 3))
        mosaic = memory.mosaic.at[place].set(small)
        ended = ~observation.fresh | (observation.budget_remaining < 1e-5)
        ended |= observation.step_count >= 1
        observation = dataclasses.replace(observation, frame=frame)
        findings = when(
            ended & ~memory.ended & observation.visited_mask.any(),
            lambda: self._merged(findings, memory.unused, mosaic, observation),
            select(memory.ended, memory.findings, findings),
        )
        return _Memory(real, memory.unused, mosaic, ended, findings), findings

    def _merged(self, real: Findings, memory: Any, mosaic: Array, last: Observation) -> Findings:
        (rows, columns), visited = self.field.grid, last.visited_mask
        known = jnp.repeat(jnp.repeat(visited, _CELLS, 0), _CELLS, 1)
        filled = inpaint(mosaic.swapaxes(1, 2).reshape(known.shape), known, 100 * self.reach)
        tiles = filled.reshape(rows, _CELLS, columns, _CELLS).swapaxes(1, 2)
        near = visited
        for _ in range(self.reach):
            edged = jnp.pad(near, 1)
            near |= edged[:-2, 1:-1] | edged[2:, 1:-1] | edged[1:-1, :-2] | edged[1:-1, 2:]
        wanted = near & ~visited
        queue = jnp.flatnonzero(wanted, size=wanted.size)

        def read(index: Array, carry: tuple[Any, Findings]) -> tuple[Any, Findings]:
            small = tiles.reshape(-1, _CELLS, _CELLS)[queue[index]]
            frame = dataclasses.replace(
                last.frame,
                tile=jax.image.resize(small, (TILE_PX, TILE_PX), "linear"),
                centre_nm=self.field.centre_nm(queue[index]),
            )
            shown = dataclasses.replace(last, frame=frame, fresh=jnp.bool_(True))
            memory, findings = self.analyst(carry[0], shown)
            return memory, findings.completed(self.field).with_room(MAX_FINDINGS)

        nothing = Findings.empty().completed(self.field)
        found = jax.lax.fori_loop(0, wanted.sum(), read, (memory, nothing))[1]
        return dataclasses.replace(
            real.extended(found),
            unplaced=real.unplaced + found.unplaced,
            phase_map=jnp.where(wanted & (found.phase_map >= 0), found.phase_map, real.phase_map),
        )


def compressed_sensing(
    env: StemEnv,
    coverage: Annotated[float, pydantic.Field(gt=0, le=1)],
    dwell: Dwell = 1.0,
    reach: Annotated[int, pydantic.Field(ge=1, le=80)] = 1,
) -> Agent:
    """A mask of `coverage` of the tiles, as far as the budget goes."""
    return Agent(Mask(env, coverage, dwell, reach))
