"""Choosing a world by name or file, and making it from a seed."""

import dataclasses
import functools
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic
from ase.data import atomic_numbers

from probegym.physics.errors import InputError, unknown_name
from probegym.physics.kept import kept
from probegym.physics.settings import ANY_CASE, Settings
from probegym.physics.stem.measurement import Field
from probegym.physics.stem.specimen import make_specimen
from probegym.physics.stem.worlds.crystal import make_crystal_world
from probegym.physics.stem.worlds.materials import (
    DIFFICULTIES,
    MATERIALS,
    Difficulty,
    Level,
    Material,
    builtin_crystal,
)
from probegym.physics.stem.worlds.particles import make_particle_world
from probegym.physics.stem.worlds.patterns import PATTERNS
from probegym.physics.stem.worlds.replay import ReplayWorld
from probegym.physics.stem.worlds.responses import Responses, TooFaintError, compute_responses
from probegym.physics.stem.worlds.world import World
from probegym.physics.stem.worlds.world_file import WORLD_SUFFIXES, read_world
from probegym.physics.structures.read import read_structure
from probegym.physics.structures.structure import HEAVIEST, Structure

_THICKNESS_NM = 3.0
_OF_CRYSTALS = ("zone", "thickness_nm", "dopant")


class WorldSettings(Settings):
    """`world` is a built-in name, a structure file, ASE Atoms or a world file.

    What is left as None is the world's own. `tiles` is the field's side.
    """

    world: Any = pydantic.Field(default="srtio3", validate_default=True)
    difficulty: Annotated[Level, ANY_CASE] = "easy"
    zone: tuple[int, ...] | None = None
    thickness_nm: Annotated[float, pydantic.Field(gt=0, le=50)] | None = None
    dopant: str | None = None
    tiles: Annotated[int, pydantic.Field(ge=2, le=200)] | None = None
    pixel_nm: Annotated[float, pydantic.Field(ge=0.005, le=0.03)] | None = None

    @pydantic.field_validator("world")
    @classmethod
    def _read(cls, world: Any) -> str | Structure | ReplayWorld:
        if isinstance(world, ReplayWorld):
            return world
        if isinstance(world, str) and world.strip().lower() in MATERIALS:
            return world.strip().lower()
        if isinstance(world, str) and not {*world} & {*"./\\"} and not Path(world).exists():
            raise unknown_name("world", world, MATERIALS)
        if isinstance(world, int | float | list | dict):
            raise InputError("A world is a name or a file, in quotes")
        if isinstance(world, str | Path) and Path(world).suffix.lower() in WORLD_SUFFIXES:
            return read_world(world)
        return read_structure(world)

    @pydantic.field_validator("zone", mode="before")
    @classmethod
    def _split(cls, zone: Any) -> Any:
        return zone.split(",") if isinstance(zone, str) else zone

    @pydantic.model_validator(mode="after")
    def _applicable(self) -> "WorldSettings":
        idle: tuple[str, ...] = ("zone",) if self.has_phases else ()
        if self.stored is not None:
            idle = (*_OF_CRYSTALS, "difficulty", "tiles", "pixel_nm")
        elif self.has_particles:
            idle = _OF_CRYSTALS
        for name in idle:
            if name in self.model_fields_set and getattr(self, name) is not None:
                raise InputError(f"The world {self.name} has no {name} to choose. Leave it out")
        return self

    @pydantic.field_serializer("world")
    def _name(self, world: Any) -> str | dict[str, str]:
        source = world if self.stored is None else world.source
        return world if self.builtin else {"name": source.name, "digest": source.digest}

    @pydantic.field_serializer("difficulty")
    def _stated_difficulty(self, difficulty: str) -> str | None:
        return difficulty if self.stored is None else self.stored.source.difficulty or None

    @property
    def builtin(self) -> bool:
        return isinstance(self.world, str)

    @property
    def name(self) -> str:
        named = self._name(self.world)
        return named if isinstance(named, str) else named["name"]

    @property
    def stored(self) -> ReplayWorld | None:
        """The one specimen of a world file, which no seed changes."""
        return self.world if isinstance(self.world, ReplayWorld) else None

    @property
    def material(self) -> Material:
        return MATERIALS[self.world] if self.builtin else Material()

    @property
    def level(self) -> Difficulty:
        stated: Any = self.difficulty if self.stored is None else self.stored.source.difficulty
        level = DIFFICULTIES.get(stated, DIFFICULTIES["easy"])
        return dataclasses.replace(level, rate=level.rate * self.material.abundance)

    @property
    def field(self) -> Field:
        if self.stored is not None:
            return self.stored.field
        pixel_nm = self.pixel_nm or self.material.pixel_nm[self.level.index]
        return Field.square(self.tiles or self.material.tiles, pixel_nm)

    @property
    def has_particles(self) -> bool:
        if self.stored is not None:
            return bool(np.any(self.stored.marks.diameters_nm))
        return self.builtin and self.world == "pt"

    @property
    def has_phases(self) -> bool:
        if self.stored is not None:
            return self.stored.phase_map is not None
        return self.material.pattern != "line"

    def responses(self) -> Responses:
        """The crystal's responses, simulated on first use and then kept on disk."""
        material = self.material
        material = dataclasses.replace(material, zone=self.zone or material.zone)
        thickness_nm = self.thickness_nm or material.thickness_nm[self.level.index]
        return _responses(
            self.world, material, thickness_nm, self.dopant or material.dopant, self.level
        )

    def make(self, generator: np.random.Generator, dark: bool = False) -> World:
        """A new specimen. A `dark` one has the same truth, but its tiles may show none of it."""
        if self.stored is not None:
            return self.stored
        if self.has_particles:
            return make_particle_world(self.field, self.level, generator, dark)
        pattern = PATTERNS[self.material.pattern](self.level.index, generator)
        return make_crystal_world(self.responses(), self.field, self.level, pattern, generator)


@functools.lru_cache(maxsize=32)
@kept
def _responses(
    world: str | Structure,
    material: Material,
    thickness_nm: float | None,
    dopant: str | None,
    level: Difficulty,
) -> Responses:
    """Until a defect can be seen, raise what the user left open: dopant, then thickness."""
    number = None if dopant is None else atomic_numbers.get(dopant.capitalize(), 0)
    if number is not None and not 0 < number <= HEAVIEST:
        raise InputError(f"The dopant {dopant!r} is not an element symbol from H to Lr.")
    if isinstance(world, str):
        world = dataclasses.replace(read_structure(builtin_crystal(world)), name=world)
    cut = functools.partial(make_specimen, world, zone=material.zone, up=material.up)
    specimen = cut()
    # A sheet in vacuum is a specimen already; a bulk crystal is cut to a thickness.
    depths = np.sort(specimen.positions_a[:, 2])
    gaps = np.diff(depths, append=depths[0] + specimen.thickness_a)
    thicknesses_nm = [thickness_nm]
    if world.periodic.all() and gaps.max() < 6 and thickness_nm is None:
        # Whole periods give equivalent columns equal numbers of atoms.
        period_nm = specimen.thickness_a / 10
        usual_nm = period_nm * round(_THICKNESS_NM / period_nm) or _THICKNESS_NM
        thicknesses_nm = [usual_nm, 2 * usual_nm, 4 * usual_nm]
    dopants = [number] if number or specimen.numbers.max() >= 50 else [None, atomic_numbers["Au"]]
    for thickness, chosen in product(thicknesses_nm, dopants):
        specimen = cut(thickness_nm=thickness).averaged()
        try:
            return compute_responses(specimen, material, chosen, level.dose_e_per_a2, level.d_prime)
        except TooFaintError as error:
            refusal = error
    raise refusal
