"""The readers of input decks."""

import re
import warnings

import numpy as np
import pytest
from ase.build import bulk

import probegym as pg
from probegym.oracle.compmat.problem import draw_problem
from probegym.physics.compmat.decks.kpoints import least_divisions, read_kpoints
from probegym.physics.compmat.decks.lammps import read_lammps
from probegym.physics.compmat.decks.lammps_script import logical_lines
from probegym.physics.compmat.decks.pw import read_pw
from probegym.physics.compmat.decks.tb2j import read_tb2j
from probegym.physics.compmat.decks.vampire import read_keywords, read_unit_cell, read_vampire
from probegym.physics.compmat.decks.vasp import read_incar, read_poscar, read_vasp_deck
from probegym.physics.compmat.decks.write import poscar_text
from probegym.physics.errors import InputError
from support import shared

SALT = poscar_text(bulk("NiO", "rocksalt", a=4.2))


def sample(name):
    return shared(f"compmat/inputs/{name}").read_text()


def test_the_sample_incars():
    tags = read_incar(sample("INCAR_repeat_counts"))
    assert (len(tags), len(tags["MAGMOM"]), tags["LCHARG"]) == (28, 24, True)
    assert tags["SYSTEM"].startswith("id=[0]")
    tags = read_incar(sample("INCAR_semicolons"))
    assert (len(tags), tags["LEPSILON"], "NSW" in tags) == (13, True, False)
    tags = read_incar(sample("INCAR_bare_comments"))
    assert (len(tags), tags["ENCUT"], tags["ISMEAR"], tags["NELMDL"]) == (16, 200.01, 1, 3)


def test_the_sample_kpoints_and_poscars():
    auto, line = (read_kpoints(sample(f"KPOINTS_{name}")) for name in ("auto_length", "line_mode"))
    assert (auto.mode, auto.values) == ("length", 10)
    assert (line.values.shape, line.weights.tolist()) == ((12, 2, 3), [16] * 12)
    salt, slab = (read_poscar(sample(f"POSCAR_{name}")) for name in ("vasp4", "selective"))
    assert (str(salt.symbols), round(salt.get_volume(), 4)) == ("Na4Cl4", 184.2493)
    assert (str(slab.symbols), round(slab.get_volume(), 4)) == ("Fe16S32", 960.7003)
    assert (~slab.arrays["free"].any(axis=1)).sum() == 24


def test_the_sample_pw_and_lammps_inputs():
    nitride, atom = read_pw(sample("pw_ibrav2.in")), read_pw(sample("pw_alat_cell.in"))
    assert (str(nitride.atoms.symbols), round(nitride.atoms.get_volume(), 4)) == ("BN", 11.8173)
    assert (nitride.setting("conv_thr"), nitride.setting("outdir")) == (1e-13, "./")
    assert (str(atom.atoms.symbols), round(atom.atoms.get_volume(), 2)) == ("Si", 5021.54)
    assert (atom.kpoints.values.tolist(), atom.kpoints.shift.tolist()) == ([6] * 3, [0.5] * 3)
    hybrid = read_lammps(sample("lammps_hybrid.in"))
    assert hybrid.setting("units") == "metal"
    assert [words[0] for words in hybrid.commands].count("pair_coeff") == 6
    text = sample("lammps_continuation.in")
    written = [line for line in text.splitlines() if line.partition("#")[0].strip()]
    assert len(written) - len(logical_lines(text)) == 10
    looping = read_lammps(text)
    assert "units" not in [words[0] for words in looping.commands]
    assert looping.commands.count(["run", "50000"]) == 12
    assert looping.missing == ["system.in.init", "system.data", "system.in.settings"]


@pytest.mark.parametrize(
    ("name", "sites", "amounts", "volume_a3"),
    [
        ("partial_occupancy", 58, {3: 20.2, 32: 2.06, 15: 3.94, 16: 24}, 952.349),
        ("symop_only", 14, {82: 2, 31: 4, 8: 8}, 210.918),
        ("cod_1011130", 8, {7: 4, 17: 4}, 278.829),
    ],
)
def test_the_sample_cifs(name, sites, amounts, volume_a3):
    found = pg.read_structure(shared(f"compmat/inputs/{name}.cif"))
    assert len(set(found.shared_sites()[0])) == sites
    given = {z: found.occupancy[found.numbers == z].sum() for z in set(found.numbers)}
    assert given == pytest.approx(amounts, abs=0.005)
    assert np.linalg.det(found.cell_a) == pytest.approx(volume_a3, abs=1e-3)


def test_vasp_files_and_the_least_mesh_agree_with_pymatgen():
    from pymatgen.io.vasp.inputs import Incar, Kpoints, Poscar

    for seed in range(8):
        files = draw_problem("vasp_deck", "train", seed).solution
        deck = read_vasp_deck(lambda name: files[f"run/{name}"])  # noqa: B023
        with warnings.catch_warnings(action="ignore"):
            theirs = Poscar.from_str(files["run/POSCAR"]).structure
        assert deck.tags == dict(Incar.from_str(files["run/INCAR"]))
        assert np.allclose(deck.atoms.positions, theirs.cart_coords)
        assert deck.atoms.numbers.tolist() == list(theirs.atomic_numbers)
        assert tuple(deck.kpoints.values) == Kpoints.from_str(files["run/KPOINTS"]).kpts[0]
        least = Kpoints.automatic_density_by_vol(theirs, 64).kpts[0]
        assert tuple(least_divisions(deck.atoms.cell.array)) == least


def vasp(incar, kpoints=None):
    return read_vasp_deck({"INCAR": incar, "POSCAR": SALT, "KPOINTS": kpoints}.get)


def test_vasp_defaults_depend_on_other_tags():
    assert [vasp("").setting(t) for t in ("IBRION", "ISIF", "ENCUT", "static")] == [
        -1,
        2,
        None,
        True,
    ]
    assert [vasp("NSW=5").setting(t) for t in ("IBRION", "ISIF", "relaxes")] == [0, 0, "nothing"]
    assert vasp("NSW=5;IBRION=-1").setting("static")
    assert vasp("LDAUU = 4 0\nLDAUJ = 1 \\\n 0").setting("u_effective.Ni") == 0
    assert vasp("ldau=T;LDAUU = 4 0\nLDAUJ = 1 \\\n 0").setting("u_effective.Ni") == 3
    assert not vasp('! LASPH = T\nWANNIER90_WIN = "\nLASPH = T\n"').setting("LASPH")


@pytest.mark.parametrize(
    ("rows", "divisions", "gamma"),
    [
        ("0\ngamma\n4 4 3", [4, 4, 3], True),
        ("0\nGamma\n4 4 3\n0.5 0 0", [4, 4, 3], False),
        ("0\nMonkhorst\n4 4 3", [4, 4, 3], False),
        ("0\nM\n4 4 3\n.5 .5 0", [4, 4, 3], True),
        ("0\nAuto\n20", [8, 8, 8], True),
        ("0\nReciprocal\n0.25 0 0\n0 0.25 0\n0 0 0.333333\n0 0 0", [4, 4, 3], True),
        ("0\nCartesian\n0.0595238 0 0\n0 0.0595238 0\n0 0 0.0595238\n0 0 0", [8, 8, 8], True),
        ("3\nRec\n0 0 0 1\n0.33333 0 0 1\n-0.33333 0 0 1", [3, 1, 1], True),
        ("2\nRec\n0.25 0 0 1\n-0.25 0 0 1", [2, 1, 1], False),
        ("2\nRec\n0 0 0 1\n0.33333 0 0 2", None, None),
        ("2\nRec\n0 0 0 1\n0.5 0.5 0 1", None, None),
        ("9\nLine\nRec\n0 0 0\n0.5 0 0", None, None),
    ],
)
def test_each_notation_of_a_mesh(rows, divisions, gamma):
    mesh = read_kpoints(f"\n{rows}").mesh(read_poscar(SALT).cell.array, 1.0)
    assert (mesh and mesh.divisions.tolist(), mesh and mesh.holds_gamma) == (divisions, gamma)


def test_kspacing_stands_in_for_kpoints():
    assert vasp("KSPACING = 0.3").kpoints.values.tolist() == [9, 9, 9]


def test_a_tb2j_command_in_a_script():
    script = """#!/bin/sh\nEF=-1.5  # eV\ncd dft && mpirun -n 2 /opt/wann2J.py --efermi $EF \\
      --elem Fe --prefix_up=wannier90.1 --path ./w > log 2>&1\n# wann2J.py --efermi 2\n"""
    command = read_tb2j(script)
    found = [command.setting(name) for name in ("efermi", "prefix_up", "prefix_down", "kmesh")]
    assert found == [-1.5, "dft/w/wannier90.1", "dft/w/wannier90.dn", [5, 5, 5]]


def test_a_tb2j_command_in_the_shells_idioms():
    script = """K=(7 5 3)  # it's dense\nEF=${EF:-2.5}\npython "$(which wann2J.py)" --path "$PWD" \\
      --efermi "$EF" --kmesh "${K[@]}" --np $(nproc) --elements Fe "$@"\n"""
    command = read_tb2j(script)
    found = [command.setting(name) for name in ("efermi", "posfile", "kmesh", "elements")]
    assert found == [2.5, "POSCAR", [7, 5, 3], ["Fe"]]


def test_vampire_keywords_take_units_and_the_last_holds():
    text = "dimensions:system-size = 1 !nm\n dimensions:system-size-x=2 ! nm # wide\noutput:time"
    values = read_keywords(text)
    assert [values[f"dimensions:system-size-{axis}"] for axis in "xyz"] == [20, 10, 10]
    assert values["output:time"] is True


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (vasp, "ENCUT = 400\nencut = 500", "ENCUT: it is set twice"),
        (vasp, "LASPH = yes", "neither .TRUE. nor .FALSE."),
        (vasp, "ISPIN = 2.0", "not a whole number"),
        (vasp, "MAGMOM = 3*1", "MAGMOM needs 2 entries"),
        (vasp, "MAGMOM = 999999999*1", "from 1 to 100,000"),
        (vasp, "#" * (2**22 + 1), "longer than the limit"),
        (read_kpoints, "0\nGamma\n4 4 4", "not a whole number"),
        (read_poscar, SALT[:-30], "POSCAR"),
        (read_pw, "&control\n ecutwfc=3\n/", "It is in &system"),
        (read_lammps, "label a\njump SELF a", "limit of 20,000 commands"),
        (lambda text: read_lammps(text, lambda _: text), "include me", "nest deeper than 16"),
        (read_lammps, "variable a string x\n" + "variable a string $a$a$a\n" * 99, "limit"),
        (read_lammps, 'variable e equal pe\nif "$e > 0" then clear', "cannot tell without running"),
        (read_tb2j, "wann2J.py --efermi 1 --elements Fe --prefix_dn x", "unrecognized"),
        (read_unit_cell, "3 3 3\n1 0 0\n.5 1 0\n0 0 1", "unit matrix"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(read, text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read(text)


def _vasp(files):
    deck = read_vasp_deck(lambda name: files[f"run/{name}"])
    deck.kpoints.mesh(deck.atoms.cell.array, 1.0)
    return deck.setting("dipole_correction"), deck.setting("u_effective.O"), deck.setting("MAGMOM")


READERS = {
    "vasp_deck": _vasp,
    "pw_deck": lambda files: [*map(read_pw(files["pw.in"]).setting, ("ecutrho", "magnetisation"))],
    "lammps_deck": lambda files: read_lammps(files["in.lammps"], files.get).setting("mass.1"),
    "spin_deck": lambda files: (
        read_tb2j(files["tb2j.sh"]).options,
        read_vampire(files["vampire/input"], lambda name: files.get(f"vampire/{name}")).values,
    ),
}


@pytest.mark.parametrize("family", READERS)
def test_decks_as_windows_saves_them(family):
    problem = draw_problem(family, "train", 0)
    clean = {**problem.files, **problem.solution}
    saved = {path: "\ufeff" + text.replace("\n", " \r\n") for path, text in clean.items()}
    assert READERS[family](saved) == READERS[family](clean)
