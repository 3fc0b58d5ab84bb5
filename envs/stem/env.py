"""The dose-limited microscope as pure functions."""

import dataclasses
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from probegym.envs.core import Env, Instance, Status, Timestep
from probegym.envs.rollout import first_memory
from probegym.envs.stem.actions import Action, ActionType
from probegym.envs.stem.protocols import Protocol, Shot
from probegym.kernels.batching import select, when
from probegym.oracle.stem.curve import THRESHOLD, Curve, area, metrics
from probegym.oracle.stem.key import Key, Rule, Seen
from probegym.oracle.verdict import Verdict, check
from probegym.physics.errors import InputError
from probegym.physics.seeds import fold
from probegym.physics.stem.measurement import (
    MAX_FINDINGS,
    OVERVIEW_CROP_PX,
    TILE_PX,
    Field,
    Findings,
    Frame,
    Observation,
)
from probegym.physics.stem.realism import Exposures
from probegym.physics.stem.worlds.world import World

MAX_STEPS = 200
_ROUNDING = 1e-4
_LOGGED = ("centre_nm", "pixel_nm", "dose_e_per_a2")


class Truth(eqx.Module):
    """A world, and what the task's rule has worked out from it."""

    world: World
    facts: dict[str, Any]


class State(eqx.Module):
    """`spent` is in units of the reference dose, and `grade` is that of the findings.

    `due` says whether the curve takes a point now, and `closed` that the findings are final.
    `phase_reach` is each tile's squared distance from the declaration that labels it.
    """

    truth: Truth | None
    key: Array
    overview: Float[Array, "y x"]
    frame: Frame
    position_nm: Float[Array, "2"]
    spent: Float[Array, ""]
    steps: Int[Array, ""]
    declarations: Int[Array, ""]
    seen: Seen
    findings: Findings
    phase_reach: Any
    memory: Any
    grade: dict[str, Array]
    curve: Curve
    due: Bool[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]
    closed: Bool[Array, ""]


class StemEnv(Env):
    """A tile costs dwell × zoom² reference doses, of which there are `budget`.

    `analyst`, if any, reads every tile within the step. `stored` is the truth of a world file,
    which all episodes share.
    """

    field: Field = eqx.field(static=True)
    budget: Float[Array, ""]
    protocol: Protocol
    rule: Rule
    maps_phases: bool = eqx.field(static=True)
    final_reward: bool = eqx.field(static=True)
    analyst: Any
    stored: Truth | None

    def public(self) -> Self:
        return dataclasses.replace(self, stored=None)

    def reset(self, instance: Instance, key: Array) -> tuple[State, Observation]:
        field, zero, no = self.field, jnp.float32(0), jnp.bool_(False)
        truth = jax.tree.map(jnp.asarray, instance.truth)
        world, centre_nm = self.truth_of(truth).world, jnp.float32(field.size_nm / 2)
        blank = jnp.zeros((TILE_PX, TILE_PX), jnp.float32)
        state = State(
            truth=truth,
            key=key,
            overview=jnp.pad(self.protocol.survey(world, key), OVERVIEW_CROP_PX // 2),
            frame=Frame(
                blank, centre_nm, zero + field.pixel_nm, zero, jnp.bool_(self.protocol.calibrated)
            ),
            position_nm=centre_nm,
            spent=zero,
            steps=jnp.int32(0),
            declarations=jnp.int32(0),
            seen=Seen(
                jnp.zeros(field.grid, bool), Exposures(jnp.zeros((MAX_STEPS, 4), jnp.float32))
            ),
            findings=Findings.empty().completed(field),
            phase_reach=jnp.full(field.grid, jnp.inf, jnp.float32) if self.maps_phases else None,
            memory=first_memory(self.analyst, fold(key, "analyst", "initial")),
            grade={},
            curve=Curve.empty(),
            due=no,
            terminated=no,
            truncated=no,
            closed=no,
        )
        state = dataclasses.replace(state, grade=self._grade(state))
        return state, self._observe(state, no)

    def step(self, state: State, action: Action) -> tuple[State, Timestep]:
        """An invalid or unaffordable action only spends its step. Values are clipped to range."""
        action, live = action.checked(), ~state.terminated & ~state.truncated
        kind = action.type
        moves, exposes, declares, stops = (
            live & ((kind == ActionType.NAVIGATE) | (kind == ActionType.MOVE_AND_ACQUIRE)),
            live & ((kind == ActionType.ACQUIRE) | (kind == ActionType.MOVE_AND_ACQUIRE)),
            live & (kind == ActionType.DECLARE) & action.declarable(self.maps_phases),
            live & (kind == ActionType.DONE),
        )
        sound = ~(moves & jnp.isnan(action.position_nm).any()) & ~(
            exposes & (jnp.isnan(action.zoom) | jnp.isnan(action.dwell))
        )
        invalid = live & ~(sound & (moves | exposes | declares | stops))
        steps = state.steps + jnp.where(live & ~declares, jnp.where(moves & exposes, 2, 1), 0)

        target = jnp.clip(jnp.nan_to_num(action.position_nm), 0, jnp.float32(self.field.size_nm))
        travel = jnp.where(moves & sound, self.protocol.travel(state.position_nm, target), 0)
        arrives = state.spent + travel <= self.budget + _ROUNDING
        spent = state.spent + jnp.where(arrives, travel, 0)
        position_nm = jnp.where(moves & sound & arrives, target, state.position_nm)
        zoom, cost = self.protocol.cost(action.zoom, action.dwell)
        affordable = arrives & (~exposes | (spent + cost <= self.budget + _ROUNDING))
        fresh = exposes & sound & affordable & (steps <= MAX_STEPS)
        shot = Shot(position_nm, zoom, cost, spent, steps, state.key)
        frame, exposures, overflow = when(
            fresh,
            lambda: self.protocol.acquire(
                self.truth_of(state.truth).world, shot, state.seen.exposures
            ),
            (state.frame, state.seen.exposures, jnp.bool_(False)),
        )
        spent += jnp.where(fresh, cost, 0)
        tile = jnp.unravel_index(self.field.tile_of(position_nm), self.field.grid)
        visited = state.seen.visited.at[tile].max(fresh)
        scheduled = self.protocol.scores_after(visited.sum(), fresh & ~state.seen.visited[tile])
        findings, phase_reach = self._declared(state, action, declares)
        after = dataclasses.replace(
            state,
            findings=findings,
            phase_reach=phase_reach,
            frame=frame,
            position_nm=position_nm,
            spent=spent,
            steps=jnp.minimum(steps, MAX_STEPS),
            declarations=state.declarations + declares,
            seen=Seen(visited, exposures),
            terminated=state.terminated | stops | (spent >= self.budget - _ROUNDING),
        )
        changed = declares | (fresh & self.rule.depends_on_seen)
        if self.analyst is not None:
            memory, findings = self.analyst(state.memory, self._observe(after, fresh))
            after = dataclasses.replace(self._reported(after, findings, ~live), memory=memory)
            changed |= live
        full = live & ((after.findings.overflow > 0) | (after.declarations > MAX_FINDINGS))
        truncated = ~after.terminated & (state.truncated | (steps >= MAX_STEPS) | full)
        after = dataclasses.replace(
            after,
            grade=when(changed, lambda: self._grade(after), state.grade),
            due=scheduled | (state.due & declares) | after.terminated | truncated,
            truncated=truncated,
            closed=state.closed | ~live,
        )
        after, reward = self._scored(state, after)
        flags = {
            Status.INVALID_ACTION: invalid,
            Status.UNAFFORDABLE: sound & ~affordable,
            Status.FINDINGS_FULL: full,
            Status.RENDER_OVERFLOW: overflow,
        }
        status = jnp.asarray(
            sum(jnp.where(on, flag.value, 0) for flag, on in flags.items()), jnp.int32
        )
        return after, Timestep(
            self._observe(after, fresh), reward, after.terminated, after.truncated, status
        )

    def checked_action(self, action: Action) -> Action:
        return action.checked()

    def logged(self, observation: Observation) -> dict[str, Array]:
        frame = {name: getattr(observation.frame, name) for name in _LOGGED}
        return frame | {
            "fresh": observation.fresh,
            "budget_remaining": observation.budget_remaining,
        }

    def checked(self, findings: Any) -> Findings:
        if not isinstance(findings, Findings):
            raise InputError(
                f"Findings must be a probegym.Findings; got {type(findings).__name__}."
            )
        return findings.completed(self.field).with_room(MAX_FINDINGS)

    def report(self, state: State, findings: Findings) -> tuple[State, Float[Array, ""]]:
        after = self._reported(state, findings, state.closed)
        after = dataclasses.replace(
            after, grade=self._grade(after), closed=state.terminated | state.truncated
        )
        return self._scored(state, after)

    def findings(self, state: State) -> Findings:
        return state.findings

    def score(self, state: State) -> Float[Array, ""]:
        return area(self._curve(state).values)

    def summary(self, state: State) -> dict[str, Array]:
        values = self._curve(state).values
        return {
            **metrics(values),
            **{name: value for name, value in state.grade.items() if name != "score"},
            "curve": values,
            "dose_fraction": state.spent / self.budget,
            "steps": state.steps,
            "paper_protocol": jnp.bool_(self.protocol.name == "paper"),
        }

    def verdict(self, summary: dict[str, Any]) -> Verdict:
        final = check("final_score", float(summary["final_score"]), "at_least", THRESHOLD)
        return Verdict((final,), float(summary["dec_auc"]), self.protocol.name)

    def truth_of(self, own: Truth | None) -> Truth:
        """An instance's own truth, or else the stored one."""
        truth = own or self.stored
        assert truth is not None
        return truth

    def _declared(self, state: State, action: Action, made: Array) -> tuple[Findings, Any]:
        """A phase labels the tiles nearer to the probe than to any earlier declaration."""
        findings, at_nm = state.findings, jax.lax.stop_gradient(state.position_nm)
        if not self.maps_phases:
            listed = Findings(
                at_nm[None],
                action.finding_type[None],
                made[None],
                diameters_nm=action.diameter_nm[None],
                morphologies=action.label[None],
            )
            return findings.extended(listed), None
        centres_nm = self.field.centre_nm(jnp.arange(state.phase_reach.size))
        reach = jnp.sum((centres_nm - at_nm[None]) ** 2, axis=1).reshape(self.field.grid)
        nearer = made & (reach <= state.phase_reach)
        return (
            dataclasses.replace(
                findings, phase_map=jnp.where(nearer, action.label, findings.phase_map)
            ),
            jnp.where(nearer, reach, state.phase_reach),
        )

    def _reported(self, state: State, findings: Findings, ignored: Array) -> State:
        findings = self.checked(findings)
        kept = select(ignored, state.findings, findings)
        return dataclasses.replace(state, findings=kept)

    def _grade(self, state: State) -> dict[str, Array]:
        truth = self.truth_of(state.truth)
        grade = self.rule.grade(Key(truth.world.marks, truth.facts), state.findings, state.seen)
        return {name: jnp.asarray(value, jnp.float32) for name, value in grade.items()}

    def _curve(self, state: State) -> Curve:
        """The curve if the episode ended now."""
        score = jnp.where(self.protocol.earns(state.seen.visited), state.grade["score"], 0)
        return state.curve.scored(jnp.minimum(state.spent / self.budget, 1), score)

    def _scored(self, before: State, after: State) -> tuple[State, Array]:
        """With a point on the curve if one is due, and the reward that this earns."""
        curve = select(after.due, self._curve(after), after.curve)
        after = dataclasses.replace(after, curve=curve)
        if not self.final_reward:
            return after, area(curve.values - before.curve.values)
        old, new = (s.curve.scores[1] * (s.terminated | s.truncated) for s in (before, after))
        return after, new - old

    def _observe(self, state: State, fresh: Array) -> Observation:
        x, y = (state.position_nm / self.field.overview_pixel_nm).astype(jnp.int32)
        return Observation(
            frame=state.frame,
            fresh=fresh,
            overview=jax.lax.dynamic_slice(state.overview, (y, x), (OVERVIEW_CROP_PX,) * 2),
            position_nm=state.position_nm,
            budget_remaining=jnp.maximum(1 - state.spent / self.budget, 0),
            step_count=state.steps.astype(jnp.float32) / MAX_STEPS,
            visited_mask=state.seen.visited,
            findings=None if self.analyst is None else state.findings,
        )
