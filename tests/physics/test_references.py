"""Against abTEM: stored runs, and a live one for what they do not cover."""

import ase.io
import numpy as np
import pytest

import probegym as pg
from probegym.benchmarks.speed.stem import abtem_worker
from probegym.benchmarks.statistics import relative_l2
from support import abtem_case, lopsided


@pytest.mark.parametrize("name", ["srtio3_static", "si110_ge_static"])
def test_static_lattices(name):
    specimen, scan, numerics, reference = abtem_case(name)
    multislice = pg.simulate(specimen, scan=scan, **numerics).image
    errors = {
        "multislice": relative_l2(multislice, reference),
        "prism from multislice": relative_l2(
            pg.simulate(specimen, scan=scan, method="prism", **numerics).image, multislice
        ),
        "default grids": relative_l2(pg.simulate(specimen, scan=scan, phonons=0).image, reference),
    }
    print(name, errors)
    assert errors["multislice"] <= 0.01
    assert errors["prism from multislice"] <= 0.03
    assert errors["default grids"] <= 0.02


@pytest.mark.long
@pytest.mark.parametrize(("method", "bound"), [("multislice", 0.05), ("absorptive", 0.06)])
def test_a_thermal_lattice(method, bound):
    specimen, scan, numerics, reference = abtem_case("srtio3_phonons")
    result = pg.simulate(specimen, scan=scan, method=method, **numerics)
    print(method, relative_l2(result.image, reference))
    assert relative_l2(result.image, reference) <= bound
    if method == "multislice":
        assert 0.01 < result.standard_error.max() / result.image.max() < 0.03


@pytest.mark.outside
def test_aberrations_tilt_and_detectors_follow_abtems_conventions(tmp_path, missing):
    atoms, detectors = lopsided((12, 12, 19.525)), [[0, 10], [10, 21], [30, 60]]
    atoms.positions[:, 2] *= 1.8
    ase.io.write(path := tmp_path / "a.extxyz", atoms)
    with abtem_worker() or missing("abTEM is not installed: run `make peers`") as peer:
        aberrations = {"C10": -40, "C12": 30, "phi12": 0.5, "C21": 2e3, "phi21": 2.0, "C30": 1e5}
        theirs = peer.call(
            "aberrated", path=str(path), side=12, detectors=detectors, tilt=[15, -8], **aberrations
        )[1]
    microscope = pg.Microscope(
        detectors_mrad=detectors,
        defocus_a=40,
        astigmatism_a=30,
        astigmatism_deg=28.648,
        coma_a=2e3,
        coma_deg=114.592,
        spherical_a=1e5,
        tilt_mrad=(15, -8),
    )
    ours = pg.simulate(
        pg.make_specimen(path),
        microscope,
        pg.Scan(shape=(12, 12)),
        phonons=0,
        gpts=(480, 480),
        slice_a=1.9526,
    ).image
    for mine, other in zip(ours, np.array(theirs), strict=True):
        assert relative_l2(mine / mine.mean() - 1, other / other.mean() - 1) < 0.05
