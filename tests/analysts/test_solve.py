import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from scipy.spatial import KDTree

import probegym as pg
from probegym.analysts.crystal import atoms, box, discs, refine, sightings
from probegym.benchmarks.crystal.peers import ase_views
from probegym.benchmarks.crystal.studies import as_jpeg
from probegym.physics.crystal.crystal import read_crystal
from probegym.physics.crystal.symmetry import space_group
from support import perovskite, shared

HYDROXIDE = Atoms(
    "MgO2H2",
    scaled_positions=[
        (0, 0, 0),
        *((x, 1 - x, z) for x, z in ((1 / 3, 0.22), (2 / 3, 0.78), (1 / 3, 0.42), (2 / 3, 0.58))),
    ],
    cell=(3.15, 3.15, 4.77, 90, 90, 120),
    pbc=True,
)


def miss(found, truth):
    """The furthest that an atom lies from a true one, after a shift, whatever the cell's signs."""
    assert sorted(found.numbers) == sorted(truth.numbers)
    ours, theirs = (c.positions_a - c.positions_a.mean(0) for c in (found, truth))
    return KDTree(ours).query(theirs)[0].max()


@pytest.mark.parametrize("group", [2, 14, 62, 76, 78, 148, 186, 205])
def test_generated_crystals_are_solved_to_thousandths_of_an_angstrom(group, tmp_path):
    truth = pg.generate_crystal(group, "heldout", group=group).crystal
    found = pg.solve(pg.render(truth), tmp_path / "found.cif")
    assert (found.space_group, found.doubts) == (group, ())
    assert miss(found.crystal, truth) < 0.005
    # Groups 76 and 78 are mirror images, so the file must keep the hand.
    assert pg.label_crystal(tmp_path / "found.cif").space_group == group


@pytest.mark.parametrize(
    "drawn",
    [
        ase_views,
        lambda crystal: as_jpeg(pg.render(crystal)),
        lambda crystal: pg.render(crystal, resize=384),
        lambda crystal: pg.render(crystal, "off_axis"),
        lambda crystal: pg.render(crystal, [(20, 30, 0), (-70, 10, 5), (10, -55, 80)]),
    ],
    ids=["ase", "jpeg", "half", "off_axis", "three"],
)
def test_other_pictures_are_solved_with_their_white_hydrogen(drawn):
    found = pg.solve(drawn(read_crystal(HYDROXIDE)))
    assert (found.space_group, found.record()["formula"]) == (164, "MgH2O2")


def test_one_atom_is_enough():
    assert pg.solve(pg.render(bulk("Cu"))).space_group == 225


@pytest.mark.long
def test_published_structures_are_solved():
    for crystal in pg.read_crystals(shared("oracle/train.extxyz"))[7::230]:
        assert pg.solve(pg.render(crystal)).space_group == space_group(crystal)


def test_rendering_pulls_displaced_atoms_back():
    truth = read_crystal(perovskite())
    views = pg.render(truth)
    seen = sightings.Sightings(discs.find_discs(views.images))
    model = atoms.fill(next(box.boxes(seen.views, views.cameras)), seen).model
    jolt = np.random.default_rng(0).normal(0, 0.004, (5, 3))
    shaken = model.with_atoms(model.numbers, model.middles_a + jolt)
    assert miss(refine.refine(shaken, views.images).model.crystal(), truth) < 0.1 * abs(jolt).max()


def test_it_says_when_it_is_unsure():
    shaky = perovskite()
    shaky.positions[1, 2] += 0.0035
    assert "but 99 at half that" in pg.solve(pg.render(shaky)).doubts[0]
    views = pg.render(HYDROXIDE)
    assert not pg.solve(pg.Views(views.images, views.cameras[[0, 1, 2, 4, 3]])).sure
    assert "ambiguous" in pg.solve(pg.Views(views.images[3:], views.cameras[3:])).doubts[-1]
    stained = np.array(views.images)
    stained[3, 20:50, 20:50] = 200, 30, 90
    assert "differs from the pictures" in pg.solve(pg.Views(stained)).doubts[0]
    noise = np.random.default_rng(0).integers(256, size=(5, 96, 96, 3), dtype=np.uint8)
    assert pg.solve(pg.Views(noise)).record()["space_group"] is None


def test_a_cube_seen_along_its_axes_is_ambiguous():
    # Four of its corners give the same three pictures as all eight.
    corners = 1 + 2.5 * np.indices((2, 2, 2)).reshape(3, -1).T
    views = pg.render(pg.Crystal(np.full(8, 14), corners, 7 * np.eye(3)))
    along_axes = pg.Views(views.images[:3], views.cameras[:3])
    assert "at 4 more places" in pg.solve(along_axes).doubts[0]
    assert not pg.solve(along_axes, polish=False).sure
    found = pg.solve(views)
    assert (found.space_group, found.doubts) == (221, ())


def test_an_atom_that_three_views_do_not_place_is_doubted():
    truth, group = pg.generate_crystal(7)
    found = pg.solve(pg.render(truth, pg.read_cameras("standard")[:3]))
    assert found.space_group != group
    assert "a disc of their own" in found.doubts[0]
