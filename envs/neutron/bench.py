"""The workbench, and McStasBench's three tiers, as tasks."""

import zlib
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import numpy as np
from pydantic import Field

from probegym.envs.core import Instance
from probegym.envs.hosted import HostedEnv, HostedTask, Session
from probegym.envs.neutron import graded, workbench
from probegym.envs.neutron.tools import MAX_RAYS, TOOLS
from probegym.oracle.neutron import contract, references
from probegym.oracle.neutron.floors import FLOORS
from probegym.oracle.neutron.improvement import IMPROVEMENTS
from probegym.physics.errors import InputError, need_extra, unknown_name
from probegym.physics.neutron import installation
from probegym.physics.sandbox.view import bubblewrap
from probegym.physics.seeds import host_stream
from probegym.physics.settings import Settings


class _Common(Settings):
    job_s: float = Field(900, gt=0, le=86_400)


class WorkbenchSettings(_Common):
    benchmark: bool = False
    folder: Path | None = None


class BenchSettings(_Common):
    world: str
    benchmark: bool = True
    fresh_seed: bool = True
    rays: int = Field(contract.RAYS, ge=1000, le=MAX_RAYS)


class _Env(HostedEnv):
    @property
    def family(self) -> NoReturn:
        """What the suite's other agents are built from."""
        raise InputError(f"That agent plays a family, and not {self.task}. See docs/neutron.md.")


class _OnMcStas(HostedTask):
    version, tools, pass_fail, runs_code = 1, TOOLS, True, True
    salted = False

    def draw(self, split: str, seed: int, dark: bool = False) -> dict[str, np.ndarray]:
        """An episode's seed decides only the rays that grade it."""
        need_extra("mcstas", "mccode_antlr")
        installation.required()
        bubblewrap()
        rays = host_stream(seed, split, "truth", self.name).integers(10**4, 2**31 - 1)
        return {"seed": np.array(rays)}


class Workbench(_OnMcStas):
    name, worlds = "neutron/workbench", ()
    settings: WorkbenchSettings

    def __init__(self, /, **settings: Any) -> None:
        self.given, self.env = settings, _Env(self.name)
        self.settings = WorkbenchSettings(**settings)

    def open(self, instance: Instance) -> Session:
        own = self.settings
        if own.folder is not None and not own.folder.is_dir():
            raise InputError(f"There is no folder {own.folder}. Make it, or name another.")
        kind = workbench.Workbench if own.benchmark else workbench.OpenWorkbench
        return kind(self, own.benchmark, own.job_s, own.folder)


class Tier(_OnMcStas):
    """Its `world` is one instrument, and by default the first."""

    session: ClassVar[type[graded.Graded]]
    metrics: ClassVar[dict[str, int]] = {"partial": 1, "level": 1}
    scoring = ("fresh_seed", "rays")
    settings: BenchSettings

    def __init__(self, /, **settings: Any) -> None:
        spelling = {own.lower(): own for own in self.worlds}
        world = str(settings.get("world", self.worlds[0])).strip()
        if world.lower() not in spelling:
            raise unknown_name("world", world, self.worlds)
        self.given, self.env = settings, _Env(self.name)
        named: dict[str, Any] = {"world": spelling[world.lower()]}
        self.settings = BenchSettings(**settings | named)

    @property
    def label(self) -> str:
        return f"{self.name} {self.settings.world}"

    def open(self, instance: Instance) -> graded.Graded:
        seed = int(instance.truth["seed"]) if self.settings.fresh_seed else contract.SEED
        return self.session(self, self.settings, seed)


class Reproduce(Tier):
    name, worlds, session = "neutron/reproduce", (*references.REFERENCES,), graded.Reproduction

    def draw(self, split: str, seed: int, dark: bool = False) -> dict[str, np.ndarray]:
        """With a digest of the reference, which another McStas may ship changed."""
        drawn, text = super().draw(split, seed), references.instrument(self.settings.world).text()
        return drawn | {"reference": np.array(zlib.crc32(ascii(text).encode()))}


class Improve(Tier):
    name, worlds, session = "neutron/improve", (*IMPROVEMENTS,), graded.Improving


class OpenDesign(Tier):
    name, worlds, session = "neutron/open_design", (*FLOORS,), graded.Designing
