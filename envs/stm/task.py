"""The six scenarios as tasks."""

from typing import Any, ClassVar

from probegym.envs.core import Instance
from probegym.envs.hosted import HostedEnv, HostedTask
from probegym.envs.stm.experiment import Experiment
from probegym.envs.stm.tools import TOOLS
from probegym.physics.seeds import host_stream
from probegym.physics.settings import Settings
from probegym.physics.stm.area import draw_area
from probegym.physics.stm.scenario import World, draw_world, scenario


class ScenarioTask(HostedTask):
    version, worlds, tools, pass_fail = 1, (), TOOLS, True
    metrics: ClassVar[dict[str, int]] = {"partial": 1, "instrument_time_s": -1}

    def __init_subclass__(cls, scenario: str) -> None:
        cls.name = f"stm/{scenario}"

    def __init__(self, /, **settings: Any) -> None:
        self.given, self.settings, self.env = settings, Settings(**settings), HostedEnv(self.name)

    def draw(self, split: str, seed: int, dark: bool = False) -> World:
        return draw_world(scenario(self.name), host_stream(seed, split, "truth", self.name))

    def essence(self, instance: Instance) -> Any:
        return instance.truth, draw_area(instance.truth).starts_nm.round(4)

    def open(self, instance: Instance) -> Experiment:
        return Experiment(self, instance=instance)


class Herringbone(ScenarioTask, scenario="P1"): ...


class StandingWaves(ScenarioTask, scenario="P2"): ...


class Corral(ScenarioTask, scenario="P3"): ...


class CorralRepair(ScenarioTask, scenario="P3-repair"): ...


class Positioning(ScenarioTask, scenario="P4"): ...


class ForceSpectroscopy(ScenarioTask, scenario="P5"): ...
