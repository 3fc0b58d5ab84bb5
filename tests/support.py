"""What several test files use."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from ase import Atoms

import probegym as pg
from probegym.kernels.stm.tip import sharp_tip

ROOT = Path(__file__).parents[1]
GAN = ROOT / "examples/gan.cif"
CHEAP = {"band_mrad": 110, "window_a": 8}
"""Numerics for tests that compare like with like, and a detector that fits them."""
NARROW = pg.Microscope(detectors_mrad=(40, 80))


def shared(name):
    path = ROOT.parent / "shared/data" / name
    if not path.exists():
        pytest.skip(f"{name} is a third party's file, kept in a shared folder beside the checkout")
    return path


def abtem_case(name):
    """The specimen, scan, numerics and [y, x] image of a stored abTEM run."""
    folder = ROOT / "tests/data/abtem" / name
    case = json.loads((folder / "case.json").read_text())
    specimen = pg.make_specimen(folder / "structure.extxyz", rms_a=case["rms_A"])
    scan = pg.Scan(start_a=case["scan_start_A"], end_a=case["scan_end_A"], shape=case["scan_shape"])
    numerics = {"gpts": case["gpts"], "slice_a": case["slice_A"], "phonons": case["phonons"]}
    return specimen, scan, numerics, np.load(folder / "image.npy").T


def lopsided(cell=(8, 8, 12)):
    """A few atoms with no symmetry, at different depths."""
    positions = [(3.1, 4.2, 1), (4.4, 3.3, 4), (3.2, 4.1, 7), (5.0, 5.1, 10)]
    return Atoms("AuSiSrO", positions, cell=cell, pbc=cell is not None)


def beam(*parts, source=None, **parameters):
    """An instrument of a plain source, aimed at 4 × 4 cm at 2 m, and these components."""
    usual = {"xwidth": 0.06, "yheight": 0.06, "dist": 2, "focus_xw": 0.04, "focus_yh": 0.04}
    first = pg.Component(
        "source", "Source_simple", **usual | {"lambda0": 5, "dlambda": 1} | (source or {})
    )
    return pg.Instrument("test", [first, *parts], parameters)


def part(name, kind, z, **arguments):
    return pg.Component(name, kind, at=(0, 0, z), **arguments)


def calm_stm(scenario, seed=0):
    """An experiment without drift, whose tip is good and never changes."""
    stm = pg.Experiment(scenario, seed)
    stm.state.tip = jax.device_get(sharp_tip(0.5, 0.08, 0.0))
    stm.state.scanner.drift_nm_s = np.zeros(3)
    return stm


def place_of(stm, atom):
    """In scan coordinates."""
    state = stm.state
    return state.area.atoms_nm[atom] - state.apex_nm + state.scanner.position_nm


def look_at(stm, centre, size_nm, pixels, line_time_s=0.2, **how):
    x, y = map(float, centre)
    stm.scan(
        center_x_nm=x, center_y_nm=y, size_nm=size_nm, pixels=pixels, line_time_s=line_time_s, **how
    )
    return stm.microscope.frames[-1].data


def perovskite():
    """Cubic SrTiO3, in group 221."""
    places = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0), (0.5, 0, 0.5), (0, 0.5, 0.5)]
    return Atoms("SrTiO3", scaled_positions=places, cell=[3.905] * 3, pbc=True)
