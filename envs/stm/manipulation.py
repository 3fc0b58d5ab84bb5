"""`stm/atom_manipulation`: drag an atom to a given site, past two that must stay."""

import math
from typing import Any, ClassVar

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jaxtyping import Array
from pydantic import Field

from probegym.envs.stm.trials import Trial, TrialEnv, TrialTask
from probegym.envs.tools import Tool
from probegym.kernels.stm import tip as tips
from probegym.kernels.stm.manipulation import STRIDE_NM, Atoms, drag, nearest_site
from probegym.oracle.stm.trials import BUDGET_S, moved_alone, placed
from probegym.physics.seeds import host_stream
from probegym.physics.stm import closeup
from probegym.physics.stm.scenario import draw_world, scenario

LONGEST_NM = 4.8
REACH_NM, RESISTANCES_KOHM, SPEEDS_NM_S = closeup.SIZE_NM / 2, (13.0, 2000.0), (0.01, 10.0)
_STEPS, _SETTINGS_S = round(LONGEST_NM / STRIDE_NM), 1.4


class Stroke(eqx.Module):
    """A straight drag in the image's coordinates. It stops after 4.8 nm."""

    start_nm: Any
    end_nm: Any
    resistance_kohm: Any
    speed_nm_s: Any


class ManipulationEnv(TrialEnv):
    """It ends when the atom is on its goal, an atom is picked up, or the time is spent."""

    def first(self, truth: Any) -> tuple[Array, Array, Array]:
        """The atoms' places, which are present, and the last stroke's hops."""
        return truth["atoms_nm"], jnp.ones(len(truth["atoms_nm"]), bool), jnp.float32(0)

    def checked_action(self, action: Any) -> Stroke:
        return Stroke(*(jnp.asarray(own, jnp.float32) for own in vars(action).values()))

    def valid(self, action: Stroke) -> Array:
        ranges = [(-REACH_NM, REACH_NM)] * 2 + [RESISTANCES_KOHM, SPEEDS_NM_S]
        pairs = zip(vars(action).values(), np.array(ranges, np.float32), strict=True)
        return jnp.stack([((own >= low) & (own <= high)).all() for own, (low, high) in pairs]).all()

    def acted(self, trial: Trial, action: Stroke, key: Array) -> tuple[Any, Array, Array]:
        truth, (places, present, _) = trial.truth, trial.hidden
        way = action.end_nm - action.start_nm
        whole = jnp.sqrt(jnp.sum(way**2) + 1e-12)
        length = jnp.minimum(whole, LONGEST_NM)
        gone = STRIDE_NM * jnp.arange(_STEPS + 1, dtype=jnp.float32)
        path = action.start_nm[None] + jnp.minimum(gone, length)[:, None] * (way / whole)[None]
        none, terrain = jnp.zeros_like(present), closeup.flat_terrace(truth["lattice_angle"])
        atoms, loaded, moves = drag(
            terrain,
            jnp.zeros((0, 4), jnp.float32),
            truth["grip"],
            _tip(),
            Atoms(places, present, truth["thresholds_kohm"], none, none),
            path,
            gone[:-1] < length,
            action.resistance_kohm,
            action.speed_nm_s,
            jax.random.uniform(key, (_STEPS, 2), jnp.float32),
        )
        hops = jnp.sum((moves.atom >= 0) & ~moves.picked, dtype=jnp.float32)
        seconds = length / action.speed_nm_s + _SETTINGS_S + closeup.IMAGE_S
        last = loaded | placed(truth, atoms.positions_nm) | (trial.seconds + seconds > BUDGET_S)
        return (atoms.positions_nm, atoms.present, hops), seconds, last

    def seen(self, truth: Any, hidden: Any, key: Array) -> dict[str, Array]:
        """`atom_nm` is where the atom to be moved began."""
        places, present, hops = hidden
        height, width = truth["shape_nm"]
        bumps = jnp.column_stack([places, height * present, jnp.full(len(places), width)])
        image = closeup.image(closeup.flat_terrace(truth["lattice_angle"]), bumps, _tip(), key)[0]
        given = {"atom_nm": truth["atoms_nm"][0], "goal_nm": truth["goal_nm"]}
        return {"forward": image, "hops": hops, **given}

    def passes(self, trial: Trial) -> Array:
        places, present, _ = trial.hidden
        return moved_alone(trial.truth, places, present, trial.seconds)


def _tip() -> tips.Tip:
    return tips.sharp_tip(**scenario("P4").tip)


class Drag(Tool):
    """Drag the tip in a straight line at low resistance, and look again."""

    start_x_nm: float = Field(ge=-REACH_NM, le=REACH_NM)
    start_y_nm: float = Field(ge=-REACH_NM, le=REACH_NM)
    end_x_nm: float = Field(ge=-REACH_NM, le=REACH_NM)
    end_y_nm: float = Field(ge=-REACH_NM, le=REACH_NM)
    resistance_kohm: float = Field(ge=RESISTANCES_KOHM[0], le=RESISTANCES_KOHM[1])
    speed_nm_s: float = Field(default=0.1, ge=SPEEDS_NM_S[0], le=SPEEDS_NM_S[1])

    def action(self) -> Stroke:
        own = np.array(list(self.model_dump().values()), np.float32)
        return Stroke(own[:2], own[2:4], own[4], own[5])


class AtomManipulation(TrialTask):
    name, tools = "stm/atom_manipulation", (Drag,)
    goal = (
        f"Drag the atom that begins at atom_nm to goal_nm within {BUDGET_S:g} s, and leave the "
        "others in place. An atom follows a slow tip below a resistance of some 100 kΩ, and well "
        "below that it jumps to the tip, which fails."
    )
    env_type, action_type = ManipulationEnv, Stroke
    action_spaces: ClassVar[dict[str, gymnasium.Space[Any]]] = {
        "start_nm": Box(-REACH_NM, REACH_NM, (2,)),
        "end_nm": Box(-REACH_NM, REACH_NM, (2,)),
        "resistance_kohm": Box(*RESISTANCES_KOHM, ()),
        "speed_nm_s": Box(*SPEEDS_NM_S, ()),
    }

    def draw(self, split: str, seed: int, dark: bool = False) -> Any:
        """The atoms of `stm/P4`. The goal is 2 to 4 nm away, and the others 1.5 nm off the way."""
        rng = host_stream(seed, split, "truth", self.name)
        world, (lattice_angle, turn) = draw_world(scenario("P4"), rng), rng.uniform(0, math.tau, 2)
        axes = np.array([[math.cos(turn), math.sin(turn)], [-math.sin(turn), math.cos(turn)]])
        half, aside = rng.uniform(1, 2), rng.uniform((-2, 1.5), (2, 3), (2, 2)) * [[1, 1], [1, -1]]
        points = np.vstack([[half, 0], [-half, 0], aside]) @ axes + rng.uniform(-0.5, 0.5, 2)
        goal, *atoms = nearest_site(closeup.flat_terrace(lattice_angle), points)
        truth = {
            "lattice_angle": lattice_angle,
            "atoms_nm": np.array(atoms),
            "goal_nm": goal,
            "shape_nm": np.array([world.values["atom_nm"], world.values["atom_width_nm"]]),
            "thresholds_kohm": world.values["threshold_kohm"] * rng.lognormal(0, 0.18, len(atoms)),
            "grip": world.grip(),
        }
        return jax.tree.map(lambda leaf: np.array(leaf, np.float32), truth)
