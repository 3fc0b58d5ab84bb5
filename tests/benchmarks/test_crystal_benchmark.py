import json
import re
import shutil

import numpy as np
import pytest
from ase import Atoms
from typer.testing import CliRunner

import probegym as pg
from probegym.analysts.crystal import training
from probegym.analysts.crystal.network import load_network
from probegym.analysts.crystal.robust.problem import Problem
from probegym.benchmarks.crystal import controls, studies
from probegym.benchmarks.crystal.demo import crystal_section
from probegym.benchmarks.jobs import digest
from probegym.cli import app
from probegym.physics.crystal.crystal import read_crystal, write_crystals
from probegym.physics.crystal.generator import generate_balanced
from support import perovskite


def scripted(prompt, images):
    """It runs spglib on a structure given as text, and otherwise says cubic."""
    rows = re.findall(r"(?m)^([A-Z][a-z]?) (\S+) (\S+) (\S+)$", prompt)
    if not rows:
        return "Cubic." if len(images) == 5 else "No idea."
    cell = [float(value) for value in re.findall(r"= ([\d.]+)", prompt)]
    fractions = np.array([row[1:] for row in rows], float)
    atoms = Atoms([row[0] for row in rows], scaled_positions=fractions, cell=cell, pbc=True)
    system = pg.label_crystal(atoms).crystal_system
    return "trigonal" if system == "hexagonal" else system


def test_the_ladder_splits_a_scripted_models_errors():
    record = pg.ladder([one.crystal for one in generate_balanced(range(3, 7))], scripted).record()
    accuracies = {rung: own["accuracy"] for rung, own in record["rungs"].items()}
    assert accuracies == {"R0": 1, "R1": 1, "R2": 1, "R3": 0.75, "R4": 0.25, "no_image": 0}
    assert record["perception_share"] == pytest.approx((0.75 - 0.25) / (1 - 0.25))


def test_the_commonest_reply_counts():
    replies = iter(["trigonal", "cubic", "cubic", "cubic", "trigonal", "trigonal", "", "", "cubic"])
    right = pg.ladder(perovskite(), lambda *_: next(replies)).right
    assert [right[rung][0] for rung in ("R3", "R4", "no_image")] == [True, False, True]


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_only_the_cell_gives_the_system_away(monkeypatch):
    monkeypatch.setattr(controls, "TREES", 50)
    results = pg.controls(count=105)
    assert results["privileged"] == ["cell_metric"]
    found = {name: own["system"] for name, own in results["controls"].items()}
    for name in ("no_image", "shape_free"):
        assert found[name]["ci95"][0] < 1 / 7 < found[name]["ci95"][1]
    assert found["cell_metric"]["accuracy"] > 0.7
    assert len(controls.cell_metric(read_crystal(perovskite()))) == 19


def test_the_solver_and_the_network_play_and_a_run_can_be_rescored(tmp_path):
    assert pg.evaluate("crystal/space_group", "standard", range(3), out=tmp_path / "a").mean == 1
    assert pg.rescore(tmp_path / "a", tmp_path / "b")[0].mean == 1
    assert pg.report(tmp_path / "a").exists()
    assert pg.evaluate("crystal/system", "cnn", range(40)).ci95[0] > 0.3


def test_the_gate_rejects_structures_that_share_one_answer():
    alike = [perovskite()] * 8
    (result,) = pg.audit("crystal/system", structures=alike, size=64, agent="constant").values()
    assert (result.verdict.passed, result.probes["constant"].mean) == (False, 1)
    assert result.probes["guess"].mean < 0.6


@pytest.mark.long
def test_training_learns_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_ROUND", 10)
    schedule = {"crystals": 7, "steps": 20, "batch": 16}

    def copy_at_half(done, total):
        if done == 11:
            shutil.copytree(tmp_path / "whole", tmp_path / "killed")

    record = pg.train_classifier(tmp_path / "whole", progress=copy_at_half, **schedule)
    assert record["losses"][1] < record["losses"][0]
    assert pg.train_classifier(tmp_path / "killed", **schedule) == record
    assert digest(load_network(tmp_path / "killed")) == digest(load_network(tmp_path / "whole"))
    played = pg.evaluate("crystal/system", str(tmp_path / "whole"), range(2), size=96)
    assert (played.summary["answer"] > 0).all()
    assert played.setup["analyst"] == "none"


def test_the_studies_give_their_rows(monkeypatch):
    monkeypatch.setattr(studies, "_set", lambda name: [read_crystal(perovskite())] * 2)
    assert studies.from_pixels("eval", "JPEG 75")["All atoms"] == "2 of 2"
    assert studies.STUDIES["crystal_ceiling"]["5 views"]()["Group accuracy"] == "1.0000"
    rows = np.array([[[0, 0.004, 0, 0.002, 1], [1, 0.01, 1, 0.009, 1]]] * 3)
    monkeypatch.setattr(studies, "_outcomes", lambda methods: rows)
    cuts = [studies.robust(("huber", "atomic"), corrupted)["Cut"] for corrupted in (False, True)]
    assert [cut.split()[0] for cut in cuts] == ["50.0%", "10.0%"]


def test_the_demo_solves_its_crystal():
    truth, solved = crystal_section()[1].table[1:]
    assert truth[1:3] == solved[1:3]


def test_the_commands_keep_their_contracts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(words, status=0):
        result = CliRunner().invoke(app, ["crystal", *words.split()], catch_exceptions=False)
        assert result.exit_code == status
        return result.stderr if status else json.loads(result.stdout)

    groups = run("generate -o some.extxyz --seeds 2:5 --json")["space_groups"]
    assert [own["space_group"] for own in run("label some.extxyz --json")["labels"]] == groups
    found = run("ceiling some.extxyz --views 2,5 --json")
    assert (found["n"], found["system_accuracy"], found["group_accuracy"]) == (3, 1, 1)
    assert [row["subsets"] for row in found["rows"]] == [10, 1]
    with pytest.raises(pg.InputError, match="holds 3 structures"):
        run("render some.extxyz -o views")
    run("render some.extxyz --frame 1 -o views --json")
    assert run("solve views --json")["space_group"] == groups[1]
    assert pg.label_crystal("views/solved.cif").space_group == groups[1]

    crystal, cameras = read_crystal(perovskite()), pg.read_cameras("standard")
    write_crystals([crystal], "one.cif")
    assert run("ladder one.cif --json")["perception_share"] is None
    given = Problem(pg.Projections.of(crystal, cameras), cameras, crystal.cell_a).record()
    (tmp_path / "in.json").write_text(json.dumps(given))
    assert run("reconstruct in.json")["prediction"]["label"] == "cubic"
    assert "would replace an input" in run("reconstruct in.json --output in.json", 1)
    assert "Did you mean 'huber'" in run("reconstruct in.json --method hubert", 1)
