import collections

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from hypothesis import given
from hypothesis import strategies as st

import probegym as pg
from probegym.physics.structures.occupancy import Lottery
from support import GAN, shared

CIF = GAN.read_text()
POSCAR = "NaCl\n5.6\n1 0 0\n0 1 0\n0 0 1\nNa Cl\n2 1\nDirect\n0 0 0\n0 0.5 0.5\n0.5 0.5 0.5\n"
XYZ = '2\nLattice="4 0 0 0 5 0 0 0 6" Properties=species:S:1:pos:R:3\nSr 0 0 0\nTi 2 2.5 3\n'
SAMPLES = {"a.cif": CIF, "POSCAR": POSCAR, "a.xyz": XYZ}


@pytest.fixture
def read(tmp_path):
    def read(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return pg.read_structure(tmp_path / name)

    return read


def formula(structure):
    totals = collections.Counter()
    for number, share in zip(structure.numbers, structure.occupancy, strict=True):
        totals[ase.data.chemical_symbols[number]] += share
    return dict(totals)


@pytest.mark.parametrize(
    ("name", "elements", "volume"),
    [
        ("partial_occupancy.cif", {"Li": 20.2, "Ge": 2.06, "P": 3.94, "S": 24}, 952.349),
        ("symop_only.cif", {"Pb": 2, "Ga": 4, "O": 8}, 210.918),
        ("cod_1011130.cif", {"N": 4, "Cl": 4}, 278.829),
        ("POSCAR_vasp4", {"Na": 4, "Cl": 4}, 184.2493),
        ("POSCAR_selective", {"Fe": 16, "S": 32}, 960.7003),
    ],
)
def test_files_from_the_wild(name, elements, volume):
    structure = pg.read_structure(shared(f"compmat/inputs/{name}"))
    assert formula(structure) == pytest.approx(elements)
    assert abs(np.linalg.det(structure.cell_a)) == pytest.approx(volume, rel=1e-5)
    assert len(pg.make_specimen(structure, zone=(1, 0, 1), thickness_nm=3).numbers) > 10


def test_a_cif_is_expanded_onto_exact_special_positions(read):
    structure, wurtzite = read("a.cif", CIF), bulk("GaN", "wurtzite", a=3.189, c=5.185, u=0.377)
    assert formula(structure) == {"Ga": 2, "N": 2}
    assert np.allclose(structure.cell_a, wurtzite.cell)
    assert np.allclose(
        structure.positions_a[0] @ np.linalg.inv(structure.cell_a), (1 / 3, 2 / 3, 0), atol=1e-9
    )


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip("\n"),
        lambda text: text + "\n\n# the end\n",
        lambda text: text.replace("\n", "  \n").replace(" 0", "\t0"),
        lambda text: (
            text.replace("Na Cl", "NA cl")
            .replace("Lattice", "lattice")
            .replace("Sr", "SR")
            .replace("_cell_", "_CELL_")
        ),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, name, change):
    assert read(name, change(SAMPLES[name])) == read(name, SAMPLES[name])


def test_vasp4_species_come_from_a_formula_in_the_title(read):
    assert formula(read("POSCAR", POSCAR.replace("Na Cl\n", "").replace("NaCl", "Na2Cl1"))) == {
        "Na": 2,
        "Cl": 1,
    }


def test_plain_xyz_takes_atomic_numbers_and_any_comment(read):
    structure = read("a.xyz", "2\nit's \"odd = text\n79 0 0 0\nO 2 0 0\n")
    assert formula(structure) == {"Au": 1, "O": 1}
    assert not structure.periodic.any()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.cif", CIF.replace("P 63 m c", "F d -3 m"), "several settings"),
        ("a.cif", CIF.replace("P 63 m c", "Q 9"), "unknown"),
        ("a.cif", CIF.replace("_cell_length_c 5.185\n", ""), "_cell_length_c"),
        ("a.cif", CIF.replace("0.377", "0,377"), "0,377"),
        ("a.cif", CIF + CIF.replace("data_GaN", "data_2"), "2 data blocks"),
        ("a.cif", CIF.replace("N1 N", "Q1 Q"), "no element"),
        ("POSCAR", POSCAR.replace("Na Cl\n", "").replace("NaCl", "salt"), "element symbols"),
        ("POSCAR", POSCAR.replace("Direct\n", ""), "Direct or Cartesian"),
        ("POSCAR", POSCAR.replace("2 1", "2 1000000000"), "counts"),
        ("POSCAR", POSCAR.replace("Na Cl\n", "").replace("NaCl", "NaCl2"), "fit the counts"),
        ("a.cif", CIF.replace("P 63 m c", "P 21/m"), "fit the cell"),
        ("POSCAR", " \n", "is empty"),
        ("POSCAR", POSCAR[:-9], "three numbers"),
        ("a.xyz", XYZ + XYZ, "one whole structure"),
        ("a.xyz", XYZ.replace("2.5", "nan"), "atom 2"),
        ("a.xyz", XYZ.replace("0 5 0", "8 0 0"), "flat"),
        ("a.txt", XYZ, "does not say its format"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, name, text, cause):
    with pytest.raises(pg.InputError, match=cause):
        read(name, text)


MIXED = (
    CIF.replace("_fract_z\n", "_fract_z\n_atom_site_occupancy\n_atom_site_B_iso_or_equiv\n")
    .replace("0.000\n", "0.000 0.7 0.5\nIn1 In 0.33333 0.66667 0.000 0.2 0.5\n")
    .replace("0.377", "0.377 1 ?")
)


@pytest.mark.parametrize("route", ["cif", "atoms", "extxyz"])
def test_partial_occupancy_is_sampled_whichever_way_it_arrives(tmp_path, route):
    source = tmp_path / "a.cif"
    source.write_text(MIXED)
    if route != "cif":
        source = ase.io.read(source)
    if route == "extxyz":
        source.write(source := tmp_path / "a.extxyz")
    specimen, other = (
        pg.make_specimen(source, thickness_nm=20, seed=seed).cutout(np.zeros(2), np.full(2, 25.0))
        for seed in (1, 2)
    )
    count = collections.Counter(specimen.numbers)
    assert [count[31] / count[7], count[49] / count[7]] == pytest.approx([0.7, 0.2], abs=0.025)
    assert len(np.unique(specimen.positions_a.round(2), axis=0)) == len(specimen.numbers)
    assert not np.array_equal(specimen.numbers, other.numbers)


def test_a_dilute_element_is_drawn_afresh_in_every_repeat(read):
    specimen = pg.make_specimen(read("a.cif", MIXED.replace("0.2 0.5", "0.02 0.5")), thickness_nm=1)
    field, part = (specimen.cutout(np.full(2, low), np.full(2, 150.0)) for low in (-150.0, 0.0))
    indium = field.positions_a[field.numbers == 49]
    assert len(indium) / np.sum(field.numbers == 7) == pytest.approx(0.02, rel=0.12)
    assert np.sum((indium[:, :2] > -1e-4).all(axis=1)) == np.sum(part.numbers == 49)
    assert specimen.period_a(0) is None
    assert specimen.averaged().occupancy[specimen.numbers == 49] == pytest.approx(0.02)


def test_atoms_changed_or_added_after_ase_read_a_cif_are_kept(tmp_path):
    (tmp_path / "a.cif").write_text(MIXED)
    atoms = ase.io.read(tmp_path / "a.cif")
    atoms[0].symbol = "La"
    atoms.append(ase.Atom("Pt", (0, 0, 1)))
    assert formula(pg.read_structure(atoms)) == {"La": 1, "Ga": 0.7, "In": 0.2, "N": 2, "Pt": 1}


@pytest.mark.parametrize(("letter", "square_a2"), [("U", 0.5), ("B", 0.5 / 8 / np.pi**2)])
def test_anisotropic_displacements_are_averaged(read, letter, square_a2):
    tags = "".join(f"_atom_site_aniso_{letter}_{ij}\n" for ij in (11, 22, 33, 12, 13, 23))
    text = f"{CIF}loop_\n_atom_site_aniso_label\n{tags}Ga1 0.4 0.4 0.7 0.2 0 0\n"
    assert read("a.cif", text).rms_a[0] ** 2 == pytest.approx(square_a2)


def test_a_split_site_keeps_its_whole_occupancy(read):
    split = MIXED.replace("N 0.33333 0.66667 0.377 1", "N 0.36 0.72 0.377 0.3333")
    assert formula(read("a.cif", split))["N"] == pytest.approx(2, abs=0.01)


@given(st.lists(st.floats(0, 0.33), min_size=3, max_size=3))
def test_a_shared_site_holds_at_most_one_atom(shares):
    lottery = Lottery.of(np.repeat(np.arange(40), 3), np.tile(shares, 40), 7)
    present = lottery.present(np.tile(np.arange(120), 100), np.repeat(np.arange(100), 120))
    assert present.reshape(-1, 3).sum(axis=1).max() <= 1
    assert present.reshape(-1, 3).mean(axis=0) == pytest.approx(shares, abs=0.03)


def test_displacements_come_from_the_user_then_the_file_then_a_table(read):
    specimen = pg.make_specimen(read("a.cif", MIXED), repeat=(4, 4), rms_a={"in": 0.11})
    record = {entry.symbol: entry for entry in specimen.displacements}
    assert (record["In"].source, record["Ga"].source) == ("user", "file")
    assert "arXiv" in record["N"].source
    for number, value in {49: 0.11, 31: np.sqrt(0.5 / 8 / np.pi**2), 7: 0.063}.items():
        assert specimen.rms_a[specimen.numbers == number] == pytest.approx(value)


def test_a_value_from_another_material_is_recorded_as_an_estimate():
    assert pg.make_specimen(bulk("Au")).displacements[0][1:] == (
        0.0867,
        "bulk Au: Peng, Ren, Dudarev and Whelan, Acta Cryst. A52, 456 (1996), 280 K",
    )
    for entry in pg.make_specimen(bulk("NaCl", "rocksalt", 5.64)).displacements:
        assert entry.source.startswith("estimate")
