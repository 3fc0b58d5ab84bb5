"""What several test files use."""

import json
import struct
from pathlib import Path

import h5py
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


def write_dm(path, image, scale, unit):
    """The least that Gatan's tag format, version 3 or 4, needs for one image."""
    wide = path.suffix == ".dm4"
    count = ">q" if wide else ">l"

    def tag(name, value):
        if isinstance(value, dict | list):
            items = list(value.items()) if isinstance(value, dict) else [("", v) for v in value]
            kind, body = 20, group(items)
        else:
            if isinstance(value, str):
                info, data = (20, 4, len(value)), value.encode("utf-16-le")
            elif isinstance(value, np.ndarray):
                info, data = (20, 6, value.size), value.astype("<f4").tobytes()
            else:
                real = isinstance(value, float)
                info, data = (6 if real else 5,), struct.pack("<f" if real else "<I", value)
            kind = 21
            body = b"%%%%" + b"".join(struct.pack(count, n) for n in (len(info), *info)) + data
        size = struct.pack(">q", len(body)) if wide else b""
        return struct.pack(">bh", kind, len(name)) + name.encode() + size + body

    def group(items):
        return b"\0\1" + struct.pack(count, len(items)) + b"".join(tag(*item) for item in items)

    axis = {"Origin": 0.0, "Scale": scale, "Units": unit}
    data = {
        "Calibrations": {"Brightness": {**axis, "Units": "e"}, "Dimension": [axis, axis]},
        "Data": image,
        "DataType": 2,
        "Dimensions": list(image.shape[::-1]),
    }
    body = group([("ImageList", [{"ImageData": data, "ImageTags": {"a": 1}, "Name": "HAADF"}])])
    path.write_bytes(
        struct.pack(">l", 3 + wide) + struct.pack(count, len(body)) + b"\0\0\0\1" + body
    )


def write_emd(path, image):
    with h5py.File(path, "w") as file:
        file.attrs.update(version_major=0, version_minor=2)
        group = file.create_group("data/haadf")
        group.attrs["emd_group_type"] = 1
        group["data"] = image
        for index, size in enumerate(image.shape, 1):
            group[f"dim{index}"] = 0.017 * np.arange(size)
            group[f"dim{index}"].attrs.update(name="yx"[index - 1], units="[n_m]")
