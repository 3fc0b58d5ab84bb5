"""Instances: a context drawn as NeutronGym draws it, and targets that are known to be in reach."""

import functools
import itertools
import random
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probegym.oracle.neutron.ladder import Problem, Truth, climb, grading_key, specified
from probegym.physics.compiling import chunk_jit
from probegym.physics.neutron.family import FLOOR_EVENTS, Family, Measured

TARGET_SHARE = 0.85
"""Of the best that a search finds, in a family that maximises."""
_TARGET_NOISE = 1 / 3
"""Of a grade's."""
_BATCH = 1 + 30 + 5**3
_HIDDEN_TRIES, _EVALUATIONS, _REDRAWS = 200, 2000, 50


@functools.lru_cache(maxsize=2**15)
def draw(family: Family, split: str, index: int, tolerances: tuple[float, ...]) -> Truth:
    """Where NeutronGym would skip an instance, the draw goes on until it has one."""
    for attempt in range(_REDRAWS):
        suffix = f"/{attempt}" if attempt else ""
        context, seed, first = draw_context(family, split, f"{index}{suffix}")
        baseline, name = _baseline(family, context), f"{family.name}-{split}-{index:06d}{suffix}"
        instance = _Instance(family, context, seed, baseline)
        if family.open_ended:
            return instance.truth(np.ones(1), baseline)
        if family.matching:
            found = instance.hidden(
                itertools.chain([first], _uniform(family, f"hidden/{name}")), np.array(tolerances)
            )
        else:
            found = instance.optimum(_uniform(family, f"calib2/{name}"))
        if found is not None:
            return found
    raise RuntimeError(f"{family.name} has no instance {index}.")


def draw_context(family: Family, split: str, index: object) -> tuple[np.ndarray, int, np.ndarray]:
    """The context, the seed of the grades and the first hidden design."""
    generator = random.Random(f"{family.name}/{split}/{index}")
    ranges = family.context | family.splits.get(split, {})
    values = {name: round(generator.uniform(*span), 6) for name, span in ranges.items()}
    if family.derived:
        name, base, span = family.derived
        values[name] = round(values[base] * generator.uniform(*span), 6)
    seed = 1 + generator.randrange(2**31 - 1)
    return np.array(list(values.values()), np.float32), seed, _design(family, generator)


def _design(family: Family, generator: random.Random) -> np.ndarray:
    drawn = [round(generator.uniform(k.low, k.high), 6) for k in family.knobs.values()]
    return np.array(drawn, np.float32)


def _uniform(family: Family, name: str) -> Iterator[np.ndarray]:
    generator = random.Random(name)
    return (_design(family, generator) for _ in itertools.count())


def _baseline(family: Family, context: np.ndarray) -> np.ndarray:
    design = np.array([knob.baseline for knob in family.knobs.values()], np.float32)
    if family.baseline_share is not None:
        sides = [limit.sides(family.named(context, design)) for limit in family.limits]
        room = min(b / a for a, b in sides)
        design = np.clip(family.baseline_share * design * room, *family.bounds)
    return design


@chunk_jit
def _measured(family: Family, context: Any, design: Any, seed: Any, noise: Any) -> Measured:
    key = grading_key(seed[0], seed[1])
    return family.measure(context, design, key, noise, specified(family, context, design).all())


@chunk_jit
def _merits(family: Family, problem: Problem, designs: Any, count: Any, seed: Any) -> Any:
    """Of the first `count`. One block of the grades' own rays is enough to rank neighbours."""

    def one(index: Any, merits: Any) -> Any:
        measured = family.measure(problem.context, designs[index], grading_key(seed), jnp.inf)
        return merits.at[index].set(climb(family, problem, designs[index], measured, None).merit)

    return jax.lax.fori_loop(0, count, one, jnp.zeros(len(designs), jnp.float32))


class _Instance:
    def __init__(
        self, family: Family, context: np.ndarray, seed: int, baseline: np.ndarray
    ) -> None:
        self.family, self.context, self.seed, self.baseline = family, context, seed, baseline
        self.noise = family.allowed_noise()
        self.baseline_values = self.measure(baseline, self.noise).values

    def measure(self, design: np.ndarray, noise: Any, fresh: bool = False) -> Measured:
        """With the grades' own rays, or with `fresh` ones that no grade uses."""
        seed = np.array([self.seed, 2**32 - 1 if fresh else 0], np.uint32)
        found = _measured(self.family, self.context, design, seed, np.float32(noise))
        return Measured(*jax.device_get(found))

    def truth(self, targets: Any, solution: np.ndarray) -> Truth:
        parts = self.context, targets, self.baseline, self.baseline_values
        arrays: list[Any] = [np.array(part, np.float32) for part in parts]
        return Truth(Problem(*arrays), solution, np.uint32(self.seed))  # type: ignore[arg-type]

    def hidden(self, candidates: Iterator[np.ndarray], tolerances: np.ndarray) -> Truth | None:
        """The first that fills its monitors, and that the baseline plainly misses."""
        family = self.family
        for design in itertools.islice(candidates, _HIDDEN_TRIES):
            if family.worth_hiding and not family.worth_hiding(family.named(self.context, design)):
                continue
            values, _, events = self.measure(design, self.noise)
            if events.min() < FLOOR_EVENTS or not values.all():
                continue
            if np.abs(self.baseline_values / values - 1).max() > family.baseline_miss:
                noise = np.minimum(self.noise, family.allowed_noise(tolerances)) * _TARGET_NOISE
                return self.truth(self.measure(design, noise, True).values.round(6), design)
        return None

    def optimum(self, candidates: Iterator[np.ndarray]) -> Truth | None:
        """A pattern search from the best three of a grid and 30 draws. Its winner is measured again
        with fresh rays, since the best of many noisy values is too high."""
        family = self.family
        merits: dict[bytes, float] = {}
        problem = self.truth([1, *self.baseline_values[1:]], self.baseline).problem
        low, high = family.bounds

        def ranked(designs: np.ndarray) -> list[np.ndarray]:
            """The best first. What fails L1, or comes after the last evaluation, is not
            simulated."""
            named = family.named(self.context, designs.T)
            legal = np.all([np.less_equal(*limit.sides(named)) for limit in family.limits], 0)
            new = {d.tobytes(): d for d in designs[legal] if d.tobytes() not in merits}
            new = dict(itertools.islice(new.items(), _EVALUATIONS - len(merits)))
            if new:
                padded = np.resize(list(new.values()), (_BATCH, len(low)))
                found = _merits(
                    family, problem, padded, np.array(len(new)), np.array(self.seed, np.uint32)
                )
                merits.update(zip(new, np.asarray(found).tolist(), strict=False))
            return sorted(designs, key=merit, reverse=True)

        def merit(design: np.ndarray) -> float:
            return merits.get(design.tobytes(), -3)

        grid = itertools.product(np.linspace(0, 1, 5, dtype=np.float32), repeat=len(low))
        starts = [self.baseline, *itertools.islice(candidates, 30)]
        starts += [np.clip(low + np.array(place) * (high - low), low, high) for place in grid]
        offsets = (-1, -0.5, 0, 0.5, 1) if len(low) == 2 else (-1, 0, 1)
        moves = np.array(list(itertools.product(offsets, repeat=len(low))), np.float32) * (
            high - low
        )
        ends = []
        for design in ranked(np.array(starts, np.float32))[:3]:
            step = 1 / 8
            while step >= 1 / 512:
                better = ranked(np.clip(design + step * moves, low, high))[0]
                gained = merit(better) > merit(design)
                design, step = (better, min(2 * step, 1 / 4)) if gained else (design, step / 2)
            ends.append(design)
        best = max(ends, key=merit)
        again = self.measure(best, self.noise * _TARGET_NOISE, True)
        target = TARGET_SHARE * again.values[0]
        reached = merit(best) > 0 and self.measure(best, self.noise).events[0] >= FLOOR_EVENTS
        if not reached or not target > self.baseline_values[0] > 0:
            return None
        return self.truth([target, *self.baseline_values[1:]], best)
