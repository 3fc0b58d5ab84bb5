"""The rules for decks, and the families that use them."""

import itertools
import json
import re
import tomllib

import ase
import numpy as np
import pytest
from ase.build import bulk, make_supercell
from ase.eos import EquationOfState
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from compmat_support import check_family, failed, verdict_of
from probegym.oracle.compmat.decks import DeckSettings, DeckStructure, KMesh, KPath
from probegym.oracle.compmat.folders import folder_task
from probegym.oracle.compmat.problem import draw_problem, grade
from probegym.oracle.compmat.rules import Rule
from probegym.oracle.compmat.submission import Submission
from probegym.physics.compmat.decks.kpoints import least_divisions
from probegym.physics.compmat.decks.recipes import job_atoms, vasp_tags
from probegym.physics.compmat.decks.write import incar_text, poscar_text, pw_text
from probegym.physics.compmat.equation_of_state import EV_A3_GPA, fit_equation_of_state
from probegym.physics.compmat.pw_runs import (
    RYDBERG_EV,
    fit_runs,
    lattice_constant_a,
    pool,
    read_pw_run,
)
from probegym.physics.confined import Confined
from probegym.physics.errors import InputError
from support import ROOT

DECKS = ("vasp_deck", "pw_deck", "lammps_deck", "spin_deck")
POLAR = bulk("GaN", "wurtzite", a=3.19, c=5.19, u=0.377)


def problem_with(family, word):
    drawn = (draw_problem(family, "train", seed) for seed in range(200))
    return next(own for own in drawn if word in own.files["job.json"])


def failures(problem, path, *edits):
    text = problem.solution[path]
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        text, found = re.subn(old, new, text)
        assert found
    return set(failed(verdict_of(problem, {**problem.solution, path: text})))


def failing(rule, files):
    return set(failed(grade([rule], Submission(files))))


@pytest.mark.parametrize("family", [*DECKS, "equation_of_state"])
def test_the_worked_solution_passes_and_no_other_instances_does(family):
    check_family(family, 0)
    problems = [draw_problem(family, "train", seed) for seed in range(5)]
    for own, other in itertools.permutations(problems, 2):
        assert not verdict_of(own, other.solution).passed


@pytest.mark.parametrize(
    ("family", "word", "mistake", "check", "cause"),
    [
        ("lammps_deck", "crespi", "fewer element names than types", "one element name", "software"),
        ("vasp_deck", "bilayer", "IVDW unset", "dispersion correction (IVDW)", "scientific"),
        ("spin_deck", "", "prefixes .up and .dn", "as VASP names the spin channel", "software"),
        ("spin_deck", "", "no unit-cell-category", "unit-cell-category for each", "software"),
        ("vasp_deck", "alloy", "LASPH unset", "LASPH for 3d elements", "scientific"),
        ("vasp_deck", "magnet", "LASPH unset", "LASPH for 3d elements with DFT+U", "scientific"),
    ],
)
def test_each_error_that_agents_share_is_caught_by_name(family, word, mistake, check, cause):
    problem = problem_with(family, word)
    found = [own for own in verdict_of(problem, problem.mistakes[mistake]).checks if not own.passed]
    assert found
    assert all(check in own.name and own.cause.startswith(cause) for own in found)


def test_vasp_tags_count_by_their_effect():
    bilayer, magnet, slab = (
        problem_with("vasp_deck", own) for own in ("bilayer", "magnet", "slab")
    )
    for other in ("IVDW = 202", "LVDW = .T.", "GGA = MK; LUSE_VDW = T; AGGAC = 0"):
        assert not failures(bilayer, "run/INCAR", "IVDW = 12", other)
    assert not failures(bilayer, "run/INCAR", r"\Z", "VDW_S6 = 1; VDW_RADIUS = 50.2")
    for off in ("VDW_S6 = 0", "VDW_SCALING = 0.01", "VDW_RADIUS = 2", "VDW_C6 = 4*0"):
        assert failures(bilayer, "run/INCAR", r"\Z", off) == {"vasp: dispersion correction (IVDW)"}
    assert failures(bilayer, "run/INCAR", "IVDW", "#IVDW") == {"vasp: dispersion correction (IVDW)"}
    assert failures(bilayer, "run/INCAR", "ISIF = 2", "ISIF = 3") == {"vasp: relaxes"}
    assert failures(bilayer, "run/INCAR", r"\Z", "POTIM = 0") == {"vasp: relaxes"}
    assert failures(slab, "run/INCAR", r"\Z", "AGGAC = 0") == {"vasp: extra_physics"}
    assert failures(bilayer, "run/INCAR", "EDIFFG = -", "EDIFFG = ") == {"vasp: EDIFFG"}
    assert failures(bilayer, "run/INCAR", "ENCUT.*", "") == {"vasp: ENCUT"}
    assert failures(bilayer, "run/INCAR", r"\Z", "IVDW = 0") == {"vasp: readable"}
    assert failures(bilayer, "run/KPOINTS", "1\n", "2\n") == {"vasp: one k-point across the vacuum"}
    held = ("Direct", "Selective\nDirect", r"(?m)(?<=\d{10})$", " T T F")
    assert failures(bilayer, "run/POSCAR", *held) == {"vasp: fixed atoms"}
    assert not failures(magnet, "run/POSCAR", *held)
    assert not failures(magnet, "run/INCAR", r"\Z", "NSW = 50; IBRION = -1")
    assert "vasp: magnetic order" in failures(magnet, "run/INCAR", r"(MAGMOM.*)-", r"\1")
    assert not failures(slab, "run/INCAR", "\nDIPOL.*", "")
    for wrong in (("IDIPOL = 3", "IDIPOL = 1"), ("\nDIPOL.*", "\nDIPOL = 0 0 0")):
        assert failures(slab, "run/INCAR", *wrong) == {"vasp: dipole correction"}


def test_a_functional_may_be_spelt_out_as_pw_x_reads_it():
    problem = problem_with("pw_deck", "")
    for name in ("sla+pz", "SLA-PZ-NOGX-NOGC", "pz sla", "LDA"):
        assert not failures(problem, "pw.in", "ecutwfc", f"input_dft = '{name}', ecutwfc")
    # With a blank or another term beside it, pw.x takes pz for the correlation alone.
    for name in ("sla", "sla+pw", "sla+pz+pbx", "pz+nogx", " pz", "sla-pw-pbx-pbc"):
        found = failures(problem, "pw.in", "ecutwfc", f"input_dft = '{name}', ecutwfc")
        assert found == {"pw: input_dft"}


def resettled(atoms, seed):
    """In another basis, orientation, origin and order."""
    rng = np.random.default_rng(seed)
    basis = np.eye(3)[rng.permutation(3)] @ [[1, 0, 0], [rng.integers(-1, 2), 1, 0], [0, 0, 1]]
    turn = Rotation.from_rotvec(rng.normal(size=3)).as_matrix()
    moved = atoms[rng.permutation(len(atoms))]
    moved.set_cell(basis @ atoms.cell.array @ turn)
    moved.positions = moved.positions @ turn + rng.normal(size=3)
    moved.wrap()
    return moved


@pytest.mark.parametrize("kind", ["alloy", "magnet", "bilayer", "slab"])
def test_a_vasp_deck_passes_in_another_setting(kind):
    problem = problem_with("vasp_deck", kind)
    job = json.loads(problem.files["job.json"])
    for seed in range(4):
        atoms, tags = resettled(job_atoms(job), seed), vasp_tags(job)
        blocks = [symbol for symbol, _ in itertools.groupby(atoms.symbols)]
        order = list(dict.fromkeys(job_atoms(job).symbols))
        for tag in {"LDAUL", "LDAUU", "LDAUJ"} & set(tags):
            tags[tag] = [tags[tag][order.index(symbol)] for symbol in blocks]
        tags |= {"MAGMOM": -atoms.get_initial_magnetic_moments()} if "MAGMOM" in tags else {}
        mesh, vacuum = least_divisions(atoms.cell.array), atoms.cell.lengths().argmax()
        if kind in ("bilayer", "slab"):
            mesh[vacuum] = 1
        if tags.pop("DIPOL", None):
            tags["IDIPOL"] = vacuum + 1
        files = {
            "run/INCAR": incar_text(tags),
            "run/POSCAR": poscar_text(atoms),
            "run/KPOINTS": "\n0\nG\n{} {} {}".format(*mesh),
        }
        assert not failed(verdict_of(problem, {**problem.solution, **files}))


def structure_failures(atoms, reference=POLAR, **fields):
    rule = DeckStructure(code="poscar", path="POSCAR", structure=poscar_text(reference), **fields)
    return {name.split(": ")[1] for name in failing(rule, {"POSCAR": poscar_text(atoms)})}


@given(st.integers(0, 2**31))
def test_a_structure_matches_in_any_setting_until_an_atom_moves(seed):
    rng = np.random.default_rng(seed)
    cell = np.diag(rng.uniform(4, 7, 3)) + rng.uniform(-1, 1, (3, 3))
    places = np.array(list(np.ndindex(2, 2, 2)))[:6] / 2 + rng.uniform(0, 0.2, (6, 3))
    reference = ase.Atoms("Ti2O4", scaled_positions=places, cell=cell, pbc=True)
    atoms = resettled(reference, seed)
    atoms.positions[0, 0] += 0.09
    assert not structure_failures(atoms, reference)
    atoms.positions[0, 0] += 0.06
    assert structure_failures(atoms, reference) == {"atomic positions"}


def test_matching_agrees_with_pymatgen():
    from pymatgen.analysis.structure_matcher import StructureMatcher
    from pymatgen.io.ase import AseAtomsAdaptor

    sites = 0.1 / (POLAR.get_volume() / 4) ** (1 / 3)
    matcher = StructureMatcher(1e-3, sites, 0.5, primitive_cell=False, scale=False)
    cases = [(3.19, 0.377), (3.192, 0.39), (3.2, 0.377), (3.19, 0.44), (3.19, 0.623)]
    found = []
    for seed, (a, u) in enumerate(cases):
        atoms = resettled(bulk("GaN", "wurtzite", a=a, c=5.19, u=u), seed)
        found.append(not structure_failures(atoms))
        assert found[-1] == matcher.fit(*map(AseAtomsAdaptor.get_structure, (atoms, POLAR)))
    assert found == [True, True, False, False, True]


def test_translation_alone_tells_a_reversed_polar_structure():
    reverse, shifted = POLAR.copy(), POLAR[[2, 1, 0, 3]]
    reverse.positions[:, 2] *= -1
    shifted.translate([0.3, 1, 2])
    assert not structure_failures(reverse)
    assert structure_failures(reverse, matching="translation") == {"atomic positions"}
    shifted.set_cell([[1, 1, 0], [0, 1, 0], [0, 0, 1]] @ POLAR.cell.array)
    assert not structure_failures(shifted, matching="translation")
    assert structure_failures(shifted, matching="translation", one_to_one=True)


def test_supercells_match_only_if_allowed_and_whole():
    larger = make_supercell(POLAR, [[1, 1, 0], [-1, 1, 0], [0, 0, 1]])
    assert structure_failures(larger) == {"composition"}
    assert not structure_failures(larger, supercells=True)
    larger.positions[4] = larger.positions[0]
    assert structure_failures(larger, supercells=True) == {"atomic positions"}


def pw_with(atoms, card):
    text = pw_text(atoms, {"system": {"ecutwfc": 20}}, {"Si": "Si.UPF"}, (1, 1, 1))
    return {"pw.in": text[: text.index("K_POINTS")] + f"K_POINTS {card}\n"}


def test_a_mesh_must_be_dense_on_each_axis_or_in_the_reduced_cell():
    rule, atoms = KMesh(code="pw", path="pw.in"), bulk("Si")
    assert not failing(rule, pw_with(atoms, "automatic\n7 7 7 1 1 1"))
    assert failing(rule, pw_with(atoms, "automatic\n9 9 6 0 0 0")) == {"pw.in: k-mesh density"}
    atoms.set_cell([[1, 0, 0], [2, 1, 0], [0, 0, 1]] @ atoms.cell.array)
    assert least_divisions(atoms.cell.array).max() > 7
    assert not failing(rule, pw_with(atoms, "automatic\n7 7 7 0 0 0"))
    assert failing(rule, pw_with(atoms, "automatic\n6 6 6 0 0 0"))


def test_a_path_needs_its_vertices_and_segments():
    vertices = [(0.5, 0.5, 0.5), (0, 0, 0), (0, 0.5, 0.5)]
    rule, atoms = KPath(code="pw", path="pw.in", vertices=vertices, connected=True), bulk("Si")
    rows = "crystal_b\n3\n0 .5 .5 {}\n0 0 0 9\n.5 .5 {} 1"
    assert not failing(rule, pw_with(atoms, rows.format(9, 0.5005)))
    assert "pw.in: k-path vertices" in failing(rule, pw_with(atoms, rows.format(9, 0.502)))
    assert "pw.in: k-path segments" in failing(rule, pw_with(atoms, rows.format(1, 0.5)))
    half, whole = 0.5 / 2**0.5, 1 / 2**0.5
    cartesian = f"tpiba_b\n3\n{whole} 0 0 9\n0 0 0 9\n{half} {half} {half} 1"
    assert not failing(rule, pw_with(atoms, cartesian))


def test_pw_variables_count_by_their_effect():
    nickel = problem_with("pw_deck", "Ni.pz")
    assert not failures(nickel, "pw.in", "'cold'", "'m-p'", "= 0.3", "= -1")
    assert failures(nickel, "pw.in", "nspin = 2", "nspin = 2, nspin = 1") == {"pw: magnetisation"}
    assert failures(nickel, "pw.in", "angstrom", "angstrom ! not bohr") == {"pw: readable"}
    assert failures(nickel, "pw.in", "ecutrho", "!ecutrho") == {"pw: ecutrho"}
    assert failures(nickel, "pw.in", "nspin", "tot_charge=1 nspin") == {"pw: extra_physics"}
    assert failures(nickel, "pw.in", " conv_thr", "exx_maxstep=1 conv_thr") == {
        "pw: needs_version_7"
    }


def test_a_spin_model_counts_by_its_effect():
    problem, ucf, mat = (
        draw_problem("spin_deck", "train", 0),
        "vampire/model.ucf",
        "vampire/model.mat",
    )
    assert not failures(problem, ucf, "isotropic", "vectorial", r"(\S+e-2\d)", r"\1 \1 \1")
    assert not failures(problem, mat, r"material\[1\]:unit-cell-category.*", "")
    rescaled = "material[1]:temperature-rescaling-exponent = "
    assert not failures(problem, mat, r"\Z", rescaled + "1")
    assert failures(problem, mat, r"\Z", rescaled + "2") == {"vampire: extra_physics"}
    assert failures(problem, mat, " !muB", "") == {"vampire: spin moments"}
    assert failures(problem, ucf, r"\n(1 \d \d) \S+", r"\n\1 3") == {"vampire: interactions"}
    assert failures(problem, "vampire/input", "sim:integrator.*", "") == {"vampire: sim:integrator"}


def test_a_rule_from_toml_and_paths_that_leave_the_workspace(tmp_path):
    card = 'code = "VASP"\nrun = "a"\nequals = {LASPH = true, "u_effective.Ga" = 0}\n'
    rule = Rule.kinds["deck_settings"](**tomllib.loads(card + "at_least = {ENCUT = 400}"))
    work = Confined(tmp_path / "work")
    work.root.mkdir()
    for folder in (tmp_path, work.root):
        (folder / "INCAR").write_text("encut = 4d2; LASPH = T")
        (folder / "POSCAR").write_text(poscar_text(POLAR))
    (work.root / "link").symlink_to(tmp_path)
    for path, cause in {
        ".": None,
        "INCAR": None,
        "..": "format",
        "link": "format",
        3: "format",
    }.items():
        work.write("answer.json", json.dumps({"runs": {"a": path}}).encode())
        assert {own.cause for own in grade([rule], Submission(work)).checks} == {cause}
    with pytest.raises(InputError, match="either run or path"):
        DeckSettings(code="vasp", equals={"NSW": 0})


def test_the_manuals_checks_grade_a_folder_task(tmp_path):
    card = re.search(r"(?s)```toml\n(.*?)```", (ROOT / "docs/formats.md").read_text())[1]
    task, atoms = Confined(tmp_path), bulk("FeO", "rocksalt", a=4.3)
    atoms.write(tmp_path / "reference.cif")
    task.write("task.toml", card.replace("reference/POSCAR", "reference.cif").encode())
    task.write("prompt.md", b"Relax it.")
    tags = "NSW=9;IBRION=2;LASPH=T;LDAU=T;LDAUU=5 0;LDAUJ=1 0;IVDW=11;ENCUT=520;KSPACING=0.2"
    work = {"answer.json": '{"runs": {"relax": "a/"}}', "a/INCAR": tags}
    rules = folder_task(tmp_path).rules
    assert grade(rules, Submission(work | {"a/POSCAR": poscar_text(atoms)})).passed
    atoms.positions[0, 0] += 0.3
    moved = grade(rules, Submission(work | {"a/POSCAR": poscar_text(atoms)}))
    assert set(failed(moved)) == {"relax: atomic positions"}


def test_silicon_from_the_pool():
    """18 Ry and a shifted 4³ mesh, from 9.9 to 10.5 bohr."""
    runs = [read_pw_run(text) for text in pool()[0]["outputs"][3:10]]
    fit = fit_runs(runs)
    assert runs[3].energy_ry == -15.84452726
    assert lattice_constant_a(fit.volume_a3, "diamond") == pytest.approx(5.403, abs=5e-4)
    assert fit.bulk_modulus_gpa == pytest.approx(94, abs=0.5)
    volumes, energies, _ = np.transpose(runs)
    theirs = EquationOfState(volumes, energies * RYDBERG_EV, "birchmurnaghan")
    volume, _, modulus = theirs.fit()
    wanted = volume, modulus * EV_A3_GPA, theirs.eos_parameters[2]
    assert (fit.volume_a3, fit.bulk_modulus_gpa, fit.derivative) == pytest.approx(wanted, rel=1e-4)


def test_the_pool_tells_nothing_of_a_machine_and_its_bad_runs_are_bad():
    for series in pool():
        bad = [text for _, text in series["unconverged"]]
        assert all(read_pw_run(text).converged for text in series["outputs"])
        assert not any(read_pw_run(text).converged for text in bad)
        assert not re.search(r"/(usr|tmp|work)|\d:\d|hwloc", "".join(bad + series["outputs"]))


@given(st.floats(20, 400), st.floats(3, 6), st.floats(-0.05, 0.2))
def test_a_planted_equation_of_state_and_its_pressure(modulus, slope, share):
    def energy(volume):
        eta = (40 / volume) ** (2 / 3)
        bracket = (eta - 1) ** 3 * slope + (eta - 1) ** 2 * (6 - 4 * eta)
        return 9 * 40 * modulus / EV_A3_GPA / 16 * bracket - 7

    volumes = np.linspace(34, 45, 6)
    fit = fit_equation_of_state(volumes, energy(volumes))
    assert fit == pytest.approx((40, -7, modulus, slope))
    volume, stiffness = fit.at_pressure(share * modulus)
    low, middle, high = energy(volume + np.array([-0.01, 0, 0.01])) * EV_A3_GPA
    assert (low - high) / 0.02 == pytest.approx(share * modulus, abs=1e-3)
    assert volume * (low - 2 * middle + high) / 1e-4 == pytest.approx(stiffness, rel=1e-4)
    with pytest.raises(InputError, match="no minimum"):
        fit_equation_of_state(volumes[:4] - 2, energy(volumes[:4] - 2))


@pytest.mark.parametrize(
    ("group", "line", "check"),
    [("&system", "nbnd = 1", "bands_per_atom"), ("&electrons", "mixing_beta = 0", "readable")],
)
def test_a_pw_deck_that_could_not_converge_fails(group, line, check):
    problem = draw_problem("pw_deck", "heldout", 0)
    text = re.sub(f"(?i){group}", f"{group}\n{line}", problem.solution["pw.in"])
    (name,) = failed(verdict_of(problem, {**problem.solution, "pw.in": text}))
    assert check in name
