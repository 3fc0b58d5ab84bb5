"""The timed jobs of the crystal suite, for probegym and for its peers."""

import functools
import tempfile
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from ase.build import bulk

from probegym.benchmarks.crystal.peers import ase_views, numpy_triangulation
from probegym.physics.crystal.cameras import read_cameras
from probegym.physics.crystal.crystal import Crystal, read_crystal, read_crystals
from probegym.physics.crystal.generator import generate_balanced
from probegym.physics.crystal.render import render
from probegym.physics.crystal.triangulation import Projections, triangulate

_EVENTS: list[str] = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: _EVENTS.append(event))


@functools.cache
def _sample(count: int, path: str | None = None) -> list[Crystal]:
    if path is not None:
        return read_crystals(path)[:count]
    return [one.crystal for one in generate_balanced(range(count), "heldout")]


def pictures(peer: bool, files: bool, count: int) -> Callable[[], Any]:
    """Both sides write their files with the same quick PNG encoder."""
    crystals = _sample(count)

    def work() -> None:
        for crystal in crystals:
            views = ase_views(crystal) if peer else render(crystal)
            if files:
                with tempfile.TemporaryDirectory() as folder:
                    views.save(folder)

    return work


def points(peer: bool, count: int, path: str | None = None, repeat: int = 1) -> Callable[[], Any]:
    """The work returns how many points were accepted, and how many programs have been compiled."""
    crystals, cameras = _sample(count, path), read_cameras("standard")
    if repeat > 1:
        crystals = [read_crystal(bulk("Si", cubic=True).repeat(repeat))]
    seen = [Projections.of(crystal, cameras, 0, np.random.default_rng(0)) for crystal in crystals]

    def work() -> list[int]:
        found: Any = (
            [numpy_triangulation(*own, cameras, 0.01) for own in seen]
            if peer
            else triangulate(seen)
        )
        return [
            sum(len(species) for species, _ in found),
            sum("backend_compile" in e for e in _EVENTS),
        ]

    return work
