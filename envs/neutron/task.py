"""The seven families as tasks."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import gymnasium
import jax
import numpy as np
import pydantic
from gymnasium.spaces import Box

from probegym.envs.core import Instance
from probegym.envs.episode import Episode
from probegym.envs.neutron import words
from probegym.envs.neutron.env import Best, Feedback, NeutronEnv, Submission
from probegym.envs.task import Task, in_suite, make_task
from probegym.envs.tools import Tool
from probegym.oracle.neutron import calibration
from probegym.oracle.neutron.ladder import Truth, failures
from probegym.physics.errors import InputError
from probegym.physics.files import PathLike, write_text
from probegym.physics.neutron.families import FAMILIES
from probegym.physics.neutron.family import Family
from probegym.physics.neutron.instrument import Instrument
from probegym.physics.settings import ANY_CASE, Settings


class NeutronSettings(Settings):
    steps: int = pydantic.Field(32, ge=1, le=10_000)
    tolerance: float | None = pydantic.Field(None, ge=0.002, le=0.5)
    """In place of each matched observable's own."""
    reward: Annotated[Literal["ladder", "pass_fail"], ANY_CASE] = "ladder"
    regrade: int = pydantic.Field(0, ge=0, le=10**6)
    """From 1, the best design is scored again with that set of fresh rays."""


class NeutronTask(Task):
    family: ClassVar[Family]
    version, worlds, scoring = 1, (), ("regrade",)
    action_type, findings_type = Submission, Best
    metrics: ClassVar[dict[str, int]] = {"reward": 1, "steps": -1}
    env: NeutronEnv
    settings: NeutronSettings

    def __init_subclass__(cls, family: str) -> None:
        cls.family = own = FAMILIES[family]
        cls.name, cls.pass_fail = f"neutron/{family}", not own.open_ended
        cls.splits, cls.tools = ("train", *own.splits), (_submit_tool(own),)

    def __init__(self, /, **settings: Any) -> None:
        self.given, self.settings = settings, NeutronSettings(**settings)
        chosen, family = self.settings, self.family
        if chosen.tolerance and not family.matching:
            raise InputError(f"{self.name} matches nothing, so it takes no tolerance.")
        if chosen.reward != "ladder" and family.open_ended:
            raise InputError(f"{self.name} has no pass. Leave reward out.")
        self.env = NeutronEnv(
            chosen.steps,
            chosen.steps,
            family,
            np.array([chosen.tolerance or o.tolerance for o in family.observables], np.float32),
            np.array(chosen.reward == "ladder"),
            np.array(chosen.regrade, np.uint32) if chosen.regrade else None,
        )

    @property
    def specimen_kind(self) -> str:
        return self.name

    def draw(self, split: str, seed: int, dark: bool = False) -> Truth:
        return calibration.draw(self.family, split, seed, tuple(self.env.tolerances))

    def essence(self, instance: Instance) -> Any:
        """Targets are left out, since their last digits depend on the device."""
        return instance.truth.problem.context, instance.truth.seed

    def sheet(self, observation: Feedback) -> str:
        """The task in words."""
        return words.sheet(self.env, observation.problem)

    def feedback(self, observation: Feedback) -> str:
        """The last step's grade in words."""
        return words.feedback(self.env, observation)

    def parse(self, reply: str) -> Submission:
        """A model's reply as an action. One that holds no design fails L1, and costs its turn."""
        return Submission(words.parse_reply(self.family, reply))

    def instrument(self, observation: Feedback, design: Any = None) -> Instrument:
        """This instance with a design, by default the last, for `trace` or for export."""
        values = self.family.named(
            observation.problem.context, observation.design if design is None else design
        )
        numbers = {name: float(str(np.float32(value))) for name, value in values.items()}
        return Instrument(self.family.name, self.family.components, numbers)

    def spaces(self) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        family, most = self.family, float(np.finfo(np.float32).max)
        counts = {"steps": self.env.longest, "repeat_of": self.env.longest, "level": 4}
        sizes = {
            "context": len(family.context),
            "baseline": len(family.knobs),
            "design": len(family.knobs),
        }
        sizes |= dict.fromkeys(
            ("targets", "baseline_values", "measured", "relative_error"), len(family.observables)
        )
        spaces: dict[str, gymnasium.Space[Any]] = {
            **{name: Box(-most, most, (size,)) for name, size in sizes.items()},
            **{name: Box(0, top, (), np.int32) for name, top in counts.items()},
            "failure": Box(0, len(failures(family)), (), np.int32),
            "ratio": Box(0, most, ()),
        }
        return gymnasium.spaces.Dict(spaces), Box(*family.bounds)

    def from_gym(self, action: Any, batch: tuple[int, ...]) -> Submission:
        """An array in the order of the knobs, a dict by their names, or a model's reply."""
        design: Any = action
        if isinstance(action, str):
            design = words.parse_reply(self.family, action)
        elif isinstance(action, Mapping) and not batch:
            design = words.design_of(self.family, action)
        elif isinstance(action, Mapping) and set(action) == set(self.family.knobs):
            design = np.stack([action[name] for name in self.family.knobs], -1)
        elif batch and all(isinstance(one, str | Mapping) for one in action):
            design = [self.from_gym(one, ()).design for one in action]
        shape = (*batch, len(self.family.knobs))
        if np.shape(design) != shape or np.asarray(design).dtype.kind not in "fiu":
            raise InputError(
                f"An action is numbers of the shape {shape}: {', '.join(self.family.knobs)}."
            )
        return Submission(
            np.asarray(design, np.float32), np.zeros(batch, bool), np.zeros(batch, np.float32)
        )

    def to_gym(self, observation: Feedback) -> tuple[dict[str, Any], dict[str, Any]]:
        own = {k: v for k, v in vars(observation).items() if k not in ("problem", "grade")}
        shown = jax.tree.map(np.asarray, vars(observation.problem) | vars(observation.grade) | own)
        if np.ndim(observation.steps):
            return shown, {}
        return shown, {"text": (self.feedback if observation.steps else self.sheet)(observation)}


def _submit_tool(family: Family) -> type[Tool]:
    class Submit(Tool):
        def action(self) -> Submission:
            return Submission(words.design_of(family, dict(self)))

    fields: dict[str, Any] = {
        name: (float, pydantic.Field(description=f"From {knob.low:g} to {knob.high:g}."))
        for name, knob in family.knobs.items()
    }
    text = "Submit a design. It is simulated and graded, and a pass ends the episode."
    return pydantic.create_model("Submit", __base__=Submit, __doc__=text, **fields)


class GuideDivergence(NeutronTask, family="guide_divergence"): ...


class GuideMatch(NeutronTask, family="guide_match"): ...


class SansCollimation(NeutronTask, family="sans_collimation"): ...


class SansMatch(NeutronTask, family="sans_match"): ...


class TofChopper(NeutronTask, family="tof_chopper"): ...


class Bender(NeutronTask, family="bender"): ...


class GuideTransport(NeutronTask, family="guide_transport"): ...


def family_task(task: str | Task, /, **settings: Any) -> NeutronTask:
    """A neutron family's task, whose name may go without `neutron/`."""
    made = make_task(in_suite("neutron", task) if isinstance(task, str) else task, **settings)
    if not isinstance(made, NeutronTask):
        raise InputError(
            f"{made.name} is no family of designs. Choose from: {', '.join(FAMILIES)}."
        )
    return made


def export_instrument(
    task: str | Task, out: PathLike, seed: int = 0, split: str = "heldout"
) -> str:
    """Write a family's instance with its baseline design as a .instr file, and return its sheet."""
    made = family_task(task)
    first = Episode(made, seed, split).observation
    write_text(out, made.instrument(first).text())
    return made.sheet(first)
