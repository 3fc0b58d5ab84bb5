import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import probegym as pg
from probegym.cli import main
from support import GAN, ROOT


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line):
        monkeypatch.setattr(
            sys,
            "argv",
            ["probegym", *(str(GAN) if word == "GAN" else word for word in line.split())],
        )
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    return run


def test_every_option_of_stem_image_reaches_the_simulation(run):
    code, out, _ = run(
        "stem image GAN -o a.h5 --json --zone 1 -1 0 --up 0 0 1 --thickness-nm 1 --repeat 2 1 "
        "--rms-a Ga=0.05,N=0.07 --phonons 2 --energy-kev 100 --semiangle-mrad 18 --method prism "
        "--detector-mrad 0 9 --detector-mrad 40 80 --defocus-a -5 --astigmatism-a 4 "
        "--astigmatism-deg 10 --coma-a 200 --coma-deg 20 --spherical-a 1e4 --source-fwhm-a 0.4 "
        "--tilt-mrad 2 -3 --scan-start-a 0 1 --scan-end-a 3 3 --scan-shape 3 2 --series-nm 0.5,1 "
        "--pattern-mrad 30 --dose 1e5 --seed 4 --band-mrad 110 --slice-a 1 --window-a 8 "
        "--no-interpolate --memory-gb 2"
    )
    specimen = pg.make_specimen(
        GAN,
        zone=(1, -1, 0),
        up=(0, 0, 1),
        thickness_nm=1,
        repeat=(2, 1),
        rms_a={"Ga": 0.05, "N": 0.07},
    )
    microscope = pg.Microscope(100, 18, [(0, 9), (40, 80)], -5, 4, 10, 200, 20, 1e4, 0.4, (2, -3))
    scan = pg.Scan(
        start_a=(0, 1), end_a=(3, 3), shape=(3, 2), thicknesses_nm=(0.5, 1), pattern_mrad=30
    )
    expected = pg.simulate(
        specimen,
        microscope,
        scan,
        seed=4,
        method="prism",
        phonons=2,
        band_mrad=110,
        slice_a=1,
        window_a=8,
    ).with_dose(1e5, 4)
    saved = pg.StemImage.load("a.h5")
    assert (code, json.loads(out)["shape"]) == (0, [2, 2, 2, 3])
    assert saved.metadata() == expected.metadata()
    assert np.array_equal(saved.images, expected.images)
    assert np.array_equal(saved.patterns, expected.patterns)


@pytest.mark.long
def test_eval_runs_a_users_agent_and_prints_only_json(run, tmp_path, task):
    (tmp_path / "mine.py").write_text(
        "print('hello')\nfrom probegym.benchmarks.stem.navigators import random as agent\n"
    )
    code, out, err = run(
        "eval stem/defect_census --agent mine:agent+trained --seeds 2:5 "
        "--set difficulty=easy --set budget=50 --json"
    )
    result = json.loads(out)
    assert (code, err, result["n"]) == (0, "hello\n", 3)
    assert result["scores"] == pg.evaluate(task, "random", range(2, 5)).scores.tolist()
    assert result["ci95"][0] < result["mean"] < result["ci95"][1]


def test_list(run):
    suite = json.loads(run("list --json")[1])["suites"]["stem"]
    assert len(suite["tasks"]) == 4
    assert suite["worlds"] == ["srtio3", "batio3", "sige", "gan", "mos2", "pt"]
    assert {"raster", "random", "space_filling", "gp_ucb", "learned"} < set(suite["agents"])
    assert (suite["analysts"][0], "stem/transfer" in suite["grids"]) == ("trained", True)


def test_a_run_with_a_failed_episode_says_so_in_its_status(run, toy, tmp_path):
    code, out, _ = run("eval toy/guess --agent bisect --set world=void --out one --json")
    result = json.loads(out)
    assert (code, result["n"] + len(result["failed"])) == (1, 32)
    assert "FAILED" in run("eval toy/guess --agent bisect --set world=void --out one")[1]
    (tmp_path / "mine.toml").write_text('tasks = "toy/guess"\nagents = "bisect"')
    code, out, _ = run("run mine.toml --seeds 0:3 --json")
    (first,) = json.loads(out)["cells"]
    (again,) = json.loads(run("rescore out/mine --out squared --set power=2 --json")[1])["cells"]
    assert (code, again["scores"]) == (0, pytest.approx(np.square(first["scores"])))
    assert json.loads(run("report squared --json")[1]) == {"page": "squared/report.html"}


@pytest.mark.long
def test_an_image_is_analysed_imported_with_those_labels_and_run_under_a_label(run):
    assert run("stem world srtio3 --seed 3 --set tiles=3 -o w.h5")[0] == 0
    world = pg.read_world("w.h5")
    np.save("seen.npy", np.random.default_rng(0).poisson(400 * world.image()))
    found = json.loads(run("stem analyse seen.npy --pixel-nm 0.02 --json")[1])
    assert found["vacancies"] + found["substitutions"] == np.sum(world.marks.types > 0) > 3
    assert found["columns"] == pytest.approx(len(world.rows().types), rel=0.03)
    line = f"stem import seen.npy --pixel-nm 0.02 --labels {found['table']} -o seen.h5 --json"
    assert json.loads(run(line)[1])["marks"] == np.sum(world.marks.types > 0)
    Path(found["table"]).write_text("corrected")
    assert "holds other results" in run("stem analyse seen.npy --pixel-nm 0.02")[2]
    line = "eval stem/targeted --agent raster+heuristic --seeds 0 --set world=seen.h5"
    assert "(paper protocol)" in run(f"{line} --set protocol=paper")[1]
    assert json.loads(run(f"{line} --set protocol=paper --json")[1])["protocol"] == "paper"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("stem image none.cif -o a.npy", "no structure file"),
        ("stem image GAN -o a.jpg", ".npy, .h5"),
        ("stem image GAN -o a.npy --gpts 40 70", "carries"),
        ("stem image GAN -o a.npy --method bloch", "'multislice'"),
        ("stem image GAN -o a.npy --rms-a Ga=big", "--rms-a"),
        ("stem image GAN -o a.npy --dose nan", "dose"),
        ("stem image GAN -o a.npy --scan-shape 0 4", "shape"),
        ("stem image GAN -o a.npy --seed 4294967296", "seed"),
        ("eval stem/census --agent raster", "stem/defect_census"),
        ("eval stem/defect_census --agent raster --seeds 5:2", "A:B"),
        ("eval stem/defect_census --agent raster --seeds 0:4000000000", "1,000,000"),
        ("eval stem/defect_census --agent raster --set dificulty=hard", "'difficulty'"),
        ("eval stem/defect_census --agent raster --set hard", "name=value"),
        ("eval stem/defect_census --agent raster --set task=x", "Unknown setting"),
        ("eval stem/defect_census --agent raster+trianed", "'trained'"),
        ("eval stem/defect_census --agent raster --set census_f1=count", "protocol=paper"),
        ("eval stem/defect_census --agent raster --batch 0 --out new", "batch"),
        ("eval stem/defect_census --agent .", "no whole checkpoint"),
        ("run none.toml", "no grid file"),
        ("run stem/budgets", "'stem/budget'"),
        ("report .", "no results"),
        ("rescore none --out new", "no results"),
        ("stem train-agent lerned", "'learned'"),
        ("stem train-agent learned --set protocol=paper", "strict"),
        ("stem world srtio3 -o a.npy", ".h5"),
        ("stem world pt --thickness-nm 3 -o a.h5", "no thickness_nm"),
        ("stem world gan --difficulty real -o a.h5", "'hard'"),
        ("stem import none.tif -o a.h5", "no image"),
        ("stem analyse GAN", "Give a .tif"),
        ("stem train --width finder=0", "finder"),
        ("stem train --world none.h5", "no world file"),
        ("audit stem2", "'stem'"),
        ("audit stem --set world=nothing", "Unknown world"),
        ("speed stem2", "'stem'"),
    ],
)
def test_bad_input_gives_one_message_and_writes_nothing(run, tmp_path, line, cause):
    code, out, err = run(f"{line} --json")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert not list(tmp_path.iterdir())


def test_help_does_not_import_jax():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "probegym", "--help"],
        capture_output=True,
        text=True,
    )
    assert "stem" in done.stdout
    assert "jax" not in done.stderr


@pytest.mark.long
def test_the_demo_page_shows_a_users_crystal(run, tmp_path):
    (tmp_path / "<b>.cif").write_text(GAN.read_text())
    code, out, _ = run("demo --structure <b>.cif --out page --json")
    page = (tmp_path / json.loads(out)["page"]).read_text()
    assert (code, page.count("data:image/png"), page.count("data:image/gif")) == (0, 6, 1)
    assert "&lt;b&gt;.cif" in page
    assert "Ga removed" in page


@pytest.mark.outside
def test_a_wheel_and_a_git_url_install_outside_the_checkout(tmp_path):
    def call(*words, **options):
        return subprocess.run(
            list(map(str, words)),
            check=True,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            **options,
        ).stdout

    call("git", "clone", "--quiet", ROOT, "clone")
    call(sys.executable, "-m", "build", "--outdir", "dist", "clone")
    call(sys.executable, "-m", "venv", "venv")
    constraints = (
        ["--constraint", ROOT / ".ci/constraints.txt"] if sys.version_info < (3, 12) else []
    )
    call(
        "venv/bin/pip", "install", "--no-compile", *constraints, *(tmp_path / "dist").glob("*.whl")
    )
    from_wheel = call("venv/bin/pip", "show", "--files", "probegym")
    call("venv/bin/probegym", "demo")
    assert "DEC-AUC" in (tmp_path / "out/demo/index.html").read_text()
    call(
        "venv/bin/pip",
        "install",
        "--force-reinstall",
        "--no-deps",
        "--no-compile",
        f"git+{(tmp_path / 'clone').as_uri()}",
    )
    assert call("venv/bin/pip", "show", "--files", "probegym") == from_wheel
