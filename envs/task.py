"""A task: an environment, the instances it runs on, and how adapters speak to it."""

import abc
import functools
import json
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import gymnasium
import jax
import numpy as np

from probegym.envs.compmat.names import FAMILIES
from probegym.envs.core import Env, Instance
from probegym.envs.loading import load
from probegym.envs.tools import Tool
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.seeds import SPLITS, check_seed, check_split, host_stream
from probegym.physics.settings import Settings

if TYPE_CHECKING:
    from probegym.envs.hosted import Session

TASKS = {
    "stem/defect_census": "probegym.envs.stem.task:DefectCensus",
    "stem/phase_mapping": "probegym.envs.stem.task:PhaseMapping",
    "stem/targeted": "probegym.envs.stem.task:Targeted",
    "stem/particle_census": "probegym.envs.stem.task:ParticleCensus",
    "stm/P1": "probegym.envs.stm.task:Herringbone",
    "stm/P2": "probegym.envs.stm.task:StandingWaves",
    "stm/P3": "probegym.envs.stm.task:Corral",
    "stm/P3-repair": "probegym.envs.stm.task:CorralRepair",
    "stm/P4": "probegym.envs.stm.task:Positioning",
    "stm/P5": "probegym.envs.stm.task:ForceSpectroscopy",
    "stm/tip_conditioning": "probegym.envs.stm.conditioning:TipConditioning",
    "stm/atom_manipulation": "probegym.envs.stm.manipulation:AtomManipulation",
    "neutron/guide_divergence": "probegym.envs.neutron.task:GuideDivergence",
    "neutron/guide_match": "probegym.envs.neutron.task:GuideMatch",
    "neutron/sans_collimation": "probegym.envs.neutron.task:SansCollimation",
    "neutron/sans_match": "probegym.envs.neutron.task:SansMatch",
    "neutron/tof_chopper": "probegym.envs.neutron.task:TofChopper",
    "neutron/bender": "probegym.envs.neutron.task:Bender",
    "neutron/guide_transport": "probegym.envs.neutron.task:GuideTransport",
    "neutron/workbench": "probegym.envs.neutron.bench:Workbench",
    "neutron/reproduce": "probegym.envs.neutron.bench:Reproduce",
    "neutron/improve": "probegym.envs.neutron.bench:Improve",
    "neutron/open_design": "probegym.envs.neutron.bench:OpenDesign",
    "crystal/system": "probegym.envs.crystal.task:System",
    "crystal/space_group": "probegym.envs.crystal.task:SpaceGroup",
    **{f"compmat/{name}": f"probegym.envs.compmat.task:{name}" for name in FAMILIES},
    "compmat/folder": "probegym.envs.compmat.task:Folder",
    "compmat/published": "probegym.envs.compmat.task:Published",
}
_DRAWING = [threading.RLock() for _ in range(1024)]


class Task(abc.ABC):
    """Tasks with equal settings are equal, and share their cached instances."""

    name: ClassVar[str]
    version: ClassVar[int]
    """Rises whenever the scores change meaning."""
    tools: ClassVar[tuple[type[Tool], ...]] = ()
    worlds: ClassVar[tuple[str, ...]] = ()
    action_type: ClassVar[type]
    findings_type: ClassVar[type]
    splits: ClassVar[tuple[str, ...]] = SPLITS
    pass_fail: ClassVar[bool] = False
    runs_code: ClassVar[bool] = False
    """Whether an agent's tools run its code, and so need the sandbox."""
    salted: ClassVar[bool] = True
    """False where seeds only number fixed instances, which a salt cannot hide."""
    metrics: ClassVar[dict[str, int]] = {}
    """Other ways to rank agents, from the summary: 1 if more is better, else −1."""
    scoring: ClassVar[tuple[str, ...]] = ()
    """The settings that a stored episode can be graded under anew."""
    vectors: ClassVar[tuple[str, ...]] = ()
    """The settings of which one value is a list of numbers."""
    given: dict[str, Any]
    """The settings as they were passed."""
    settings: Settings
    env: Env

    @abc.abstractmethod
    def __init__(self, /, **settings: Any) -> None: ...

    @abc.abstractmethod
    def draw(self, split: str, seed: int, dark: bool = False) -> Any:
        """The truth of one instance, as NumPy arrays whose shapes depend only on the settings.

        A `dark` one is for agents that ignore their measurements: it is graded alike, but may
        leave out what only a measurement needs.
        """

    def functions(self) -> list[dict[str, Any]]:
        """The tools, described for a language model."""
        return [tool.function() for tool in self.tools]

    def open(self, instance: Instance) -> "Session":
        """An episode as tools, models and servers work it."""
        from probegym.envs.stepped import Stepped

        return Stepped(self, instance)

    def spaces(self) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        """The Gymnasium spaces of observations and of actions."""
        raise InputError(f"{self.name} has no Gymnasium spaces. Give its class a `spaces`.")

    def from_gym(self, action: Any, batch: tuple[int, ...]) -> Any:
        """A Gymnasium action, or a batch of them, as the environment's."""
        return self.action_type(**action)

    def to_gym(self, observation: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """An observation as Gymnasium's, and what else of it goes into `info`."""
        return dict(observation if isinstance(observation, Mapping) else vars(observation)), {}

    def sheet(self, observation: Any) -> str:
        """The task in words, given the first observation."""
        raise InputError(f"{self.name} has no description for a language model.")

    def feedback(self, observation: Any) -> str | Mapping[str, Any]:
        """What a language model is told after a step."""
        return self.to_gym(observation)[0]

    def pictures(self, observation: Any) -> list[bytes]:
        """What it is shown, as PNG files."""
        return []

    def parse(self, reply: str) -> Any:
        """The action in a model's reply, where one can answer without tools."""
        raise InputError(f"{self.name} is answered only through its tools.")

    def unaided(self) -> tuple[str, list[tuple[str, dict[str, Any]]]] | None:
        """For a model without tools: another sheet, and calls that are made on its behalf."""
        return None

    def portrait(self, instance: Instance) -> dict[str, np.ndarray]:
        """What a report needs to draw an instance's truth."""
        return {}

    def essence(self, instance: Instance) -> Any:
        """Arrays that tell an instance's truth from any other, and are the same on any device."""
        return instance.truth

    @property
    def suite(self) -> str:
        return self.name.partition("/")[0]

    @property
    def built_in(self) -> bool:
        """False for a user's class, even one that keeps the name of the task that it extends."""
        return self.name in TASKS and task_class(self.name) is type(self)

    @property
    def address(self) -> str:
        """What `make_task` finds its class by."""
        return self.name if self.built_in else f"{type(self).__module__}:{type(self).__name__}"

    @property
    def specimen_kind(self) -> str:
        """Equal for tasks whose instances can share a batch."""
        return self._identity

    def given_plainly(self) -> dict[str, Any]:
        """Those of the given settings that JSON can hold."""
        values = {k: str(v) if isinstance(v, Path) else v for k, v in self.given.items()}
        plain = json.loads(json.dumps(values, default=lambda v: getattr(v, "tolist", dict)()))
        return {name: value for name, value in plain.items() if value != {}}

    @property
    def label(self) -> str:
        """The name to show beside a result."""
        return self.name

    def record(self) -> dict[str, Any]:
        """What defines the task, as plain values."""
        return {
            "task": self.name,
            **({} if self.built_in else {"task_class": self.address}),
            "task_version": self.version,
            "settings": self.settings.model_dump(mode="json"),
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @functools.cached_property
    def _identity(self) -> str:
        return json.dumps(self.record())


def task_class(name: str) -> type[Task]:
    """The class of `suite/task`, in any letter case, or a user's `package.module:Class`."""
    homes = {own.lower(): home for own, home in TASKS.items()}
    if name.lower() not in homes and ":" not in name:
        raise unknown_name("task", name, TASKS)
    found = load(homes.get(name.lower(), name), "task")
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise InputError(f"{name} is not a task. Name a subclass of probegym.Task.")
    lacking = [own for own in ("name", "version") if not hasattr(found, own)]
    if lacking := [*lacking, *sorted(found.__abstractmethods__)]:
        raise InputError(f"The task {name} is incomplete. Give its class {', '.join(lacking)}.")
    return found


def in_suite(suite: str, name: str) -> str:
    """A task's whole name, given with or without its suite."""
    return name if "/" in name or ":" in name else f"{suite}/{name}"


def stored_class(record: Mapping[str, Any]) -> type[Task]:
    """The class of a stored task, or for a user's the base class: a file never names an import."""
    return Task if "task_class" in record else task_class(record["task"])


def make_task(task: str | Task, /, **settings: Any) -> Task:
    """The task `suite/task`, or `package.module:Class`, with its settings."""
    if isinstance(task, str):
        return task_class(task)(**settings)
    if settings:
        raise InputError("A Task has its settings already. Pass its name to change them.")
    return task


def make_instance(
    task: str | Task, split: str = "train", seed: int = 0, dark: bool = False
) -> Instance:
    """The instance of a seed. Splits draw from unrelated streams."""
    task = make_task(task)
    key = task, check_split(split, task.splits), check_seed(seed), dark
    # The workers of a run often want one instance at once, and would each draw it.
    with _DRAWING[key[2] % len(_DRAWING)]:
        return _instance(*key)


def make_instances(
    task: str | Task, split: str = "train", seeds: Iterable[int] = (0,), dark: bool = False
) -> Instance:
    """The instances of some seeds, stacked along a first axis."""
    task = make_task(task)
    instances = [make_instance(task, split, seed, dark) for seed in seeds]
    if not instances:
        raise InputError("There are no seeds. Give at least one.")
    stacked: Instance = jax.tree.map(lambda *leaves: np.stack(leaves), *instances)
    return stacked


@functools.lru_cache(maxsize=256)
def _instance(task: Task, split: str, seed: int, dark: bool) -> Instance:
    # The key is drawn apart from the truth, so that knowing one says nothing of the other.
    key_data = host_stream(seed, split, "episode").integers(2**32, size=2, dtype=np.uint32)
    instance = Instance(task.draw(split, seed, dark), key_data)
    for leaf in jax.tree.leaves(instance):
        if isinstance(leaf, np.ndarray):
            leaf.flags.writeable = False
    return instance
