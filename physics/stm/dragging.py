"""What the tip's way does to the atoms along it."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from scipy.spatial import KDTree

from probegym.kernels.stm import manipulation
from probegym.kernels.stm.manipulation import STRIDE_NM, Atoms
from probegym.physics.chunks import arrays
from probegym.physics.padding import padded
from probegym.physics.stm.state import State

_STEPS, _ATOMS, _DEBRIS = 64, 32, 8
_SAFE = 6.0
"""Above so many times its threshold, an atom's chance to hop is under 1e-6."""

_drag = jax.jit(manipulation.drag)


def can_grip(state: State) -> bool:
    thresholds = state.area.thresholds_kohm
    return not state.tip.loaded and state.resistance_kohm < _SAFE * thresholds.max(initial=0)


def walk(
    state: State, ends_nm: np.ndarray, times_s: tuple[float, float], scanning: bool = False
) -> Iterator[float]:
    """Go straight between two points of the sample. After each hop or pick-up, yields the share of
    the way that is done."""
    area, length = state.area, math.dist(*ends_nm)
    if not can_grip(state) or length == 0 or not area.present.any():
        return
    grip, count = state.world.grip(scanning), math.ceil(length / STRIDE_NM)
    apexes, way = state.apexes[:, :2], (ends_nm[1] - ends_nm[0]) / length
    atoms_nm = area.atoms_nm[area.present]
    aside = abs((atoms_nm[:, None] - ends_nm[0] - apexes) @ (way[1], -way[0])).min(1)
    if not len(atoms_nm := atoms_nm[aside < grip.capture_nm]):
        return
    path, speed = np.linspace(ends_nm[0], ends_nm[1], count + 1), length / (times_s[1] - times_s[0])
    reach = KDTree(atoms_nm).query(path[:, None] + apexes, distance_upper_bound=1)[0].min(1)
    close = np.flatnonzero(reach < grip.capture_nm)
    if not len(close):
        return
    rng, first = state.stream("drag"), 0
    held, left = np.zeros((2, len(area.present)), bool)
    while first < count and not state.tip.loaded:
        if not held.any():
            if not (close > first).any():
                return
            first = close[close > first][0] - 1
        steps = first + np.arange(_STEPS + 1)
        piece = path[steps.clip(0, count)]
        under = KDTree((piece[:, None] + apexes).reshape(-1, 2))
        near = np.where(area.present, under.query(area.atoms_nm)[0], np.inf).argsort()[:_ATOMS]
        debris = area.bumps[
            np.hypot(*(area.bumps[:, :2] - piece[_STEPS // 2]).T).argsort()[:_DEBRIS]
        ]
        columns = area.atoms_nm, area.present, area.thresholds_kohm, held, left
        rows: list[Any] = [np.resize(c[near], (_ATOMS, *c.shape[1:])) for c in columns]
        rows[1][len(near) :] = False
        atoms = Atoms(*rows)
        given = area.terrain, padded(debris, _DEBRIS, (1e5, 0, 0, 0)), grip, state.tip, atoms, piece
        luck = rng.random((_STEPS, 2))
        after, loaded, moves = jax.device_get(
            _drag(*arrays((*given, steps[1:] <= count, state.resistance_kohm, speed, luck)))
        )
        held[:], left[:] = False, False
        held[near], left[near] = after.held[: len(near)], after.left[: len(near)]
        for step in np.flatnonzero(moves.atom >= 0):
            atom, done = int(near[moves.atom[step]]), float(first + step + 1) / count
            time_s = times_s[0] + done * (times_s[1] - times_s[0])
            if moves.picked[step]:
                area.present[atom], state.tip = False, dataclasses.replace(state.tip, loaded=loaded)
                state.log("pick_up", time_s, atom=atom)
            else:
                site = manipulation.nearest_site(area.terrain, moves.to_nm[step].astype(float))
                area.atoms_nm[atom], area.last_hop_s = site, time_s
                area.dragged += not scanning
                state.log("hop", time_s, atom=atom, to_nm=site.round(4).tolist())
            yield done
        first += _STEPS
