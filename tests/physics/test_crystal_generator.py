import itertools

import ase.io
import gemmi
import numpy as np
import pytest
from ase.data import covalent_radii
from ase.neighborlist import neighbor_list

import probegym as pg
from probegym.physics.crystal import generator
from probegym.physics.crystal.crystal import write_crystals
from probegym.physics.crystal.symmetry import GROUP_SYSTEMS, SYSTEMS, space_group, system_of
from probegym.physics.crystal.wyckoff import sites
from support import perovskite, shared


def test_systems_agree_with_gemmi():
    for group in range(1, 231):
        assert system_of(group) == gemmi.find_spacegroup_by_number(group).crystal_system_str()


@pytest.mark.parametrize(
    ("group", "sizes"),
    [(1, {1}), (62, {4, 8}), (194, {2, 4, 6, 12, 24}), (230, {16, 24, 32, 48, 96})],
)
def test_wyckoff_multiplicities_are_those_of_the_international_tables(group, sizes):
    assert set(sites(group).multiplicity) == sizes


def test_every_group_is_generated_with_its_atoms_apart():
    for group in range(1, 231):
        crystal, claimed = pg.generate_crystal(group, group=group)
        assert claimed == group == space_group(crystal, 1e-4)
        if group % 10 == 0:
            i, j, d = neighbor_list("ijd", crystal.atoms(), 4.0)
            radii = covalent_radii[crystal.numbers]
            assert (d >= np.maximum(0.75 * (radii[i] + radii[j]), 1.4) - 1e-9).all()


def test_the_recipe_says_nothing_of_the_system():
    joint = generator._joint()
    by_system = np.array([joint[:, k == GROUP_SYSTEMS].sum(1) for k in range(1, 8)])
    assert np.allclose(by_system, by_system[0])
    assert joint.sum(0)[1:].min() > 0.005
    for seed in range(3):
        same = [pg.generate_crystal(seed, system=system).crystal for system in SYSTEMS]
        assert len({tuple(crystal.numbers) for crystal in same}) == 1
        assert np.ptp([np.linalg.det(crystal.cell_a) for crystal in same]) < 1e-6
        assert [system_of(space_group(crystal)) for crystal in same] == list(SYSTEMS)


def test_seeds_repeat_and_splits_differ():
    first, again, other = (pg.generate_crystal(5, s).crystal for s in ("train", "train", "heldout"))
    assert np.array_equal(first.positions_a, again.positions_a)
    assert not np.allclose(first.cell_a, other.cell_a)


def test_the_stored_groups_are_what_a_survey_finds():
    counts = next(iter(generator.COUNTS))
    assert generator.survey(counts) == np.flatnonzero(generator._joint()[0]).tolist()


def test_a_label_that_changes_with_the_tolerance_is_quarantined():
    atoms = perovskite()
    assert (pg.label_crystal(atoms).symbol, pg.label_crystal(atoms).quarantined) == ("Pm-3m", False)
    assert pg.label_crystal(atoms, claimed=99).quarantined
    atoms.positions[1, 2] += 0.015
    found = pg.label_crystal(atoms)
    assert (found.space_group, found.sweep[0.05, 5], found.quarantined) == (99, 221, True)


def test_the_published_labels_reproduce():
    path = shared("oracle/eval.extxyz")
    stated = [atoms.info["space_group"] for atoms in ase.io.read(path, ":")]
    assert [space_group(crystal) for crystal in pg.read_crystals(path)] == stated


def test_files_of_many_structures_read_as_they_were_written(tmp_path):
    crystals = [pg.generate_crystal(seed).crystal for seed in range(3)]
    write_crystals(crystals, path := tmp_path / "many.extxyz")
    spaced = path.read_text().replace("\n", "\r\n") + "\r\n\r\n"
    (tmp_path / "typed.XYZ").write_bytes(b"\xef\xbb\xbf" + spaced.encode())
    for found, own in zip(pg.read_crystals(tmp_path), itertools.cycle(crystals)):
        assert np.allclose(found.positions_a, own.positions_a)
    assert len(pg.read_crystals(tmp_path)) == 6
    path.write_text(path.read_text().rsplit("\n", 2)[0])
    with pytest.raises(pg.InputError, match="frame 2: the first line must count"):
        pg.read_crystals(path)
