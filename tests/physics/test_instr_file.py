import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import probegym as pg
from probegym.benchmarks.neutron.agreement import CASES
from probegym.cli import app
from probegym.physics.neutron.arithmetic import Value, evaluate, execute
from probegym.physics.neutron.instr_file import with_defaults
from probegym.physics.neutron.layout import set_up
from probegym.physics.neutron.mccode import read_folder
from support import ROOT

GUIDE = ROOT / "examples/guide.instr"
TEXT = GUIDE.read_text()


def described(path, **values):
    placed = set_up(pg.read_instrument(path), values).placed
    return [(p.component.name, p.part.values, tuple(p.frame.position)) for p in placed]


@pytest.fixture
def written(tmp_path):
    def write(text, name="a.instr"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text.replace("\n", "\n \t"),
        lambda text: re.sub(r"\b[A-Z]{2,}\b", lambda word: word[0].lower(), text),
        lambda text: re.sub(r"\b[A-Z]{2,}\b", lambda word: word[0].title().swapcase(), text),
        lambda text: text.replace("length=12", "length=012"),
        lambda text: text.replace("cold", "froide à 20 K").encode("latin-1"),
        lambda text: text.replace("l=length,", "l=/* in m */ length, // long\n"),
        lambda text: text.replace("1.5) RELATIVE source", "3/2.) RELATIVE PREVIOUS"),
        lambda text: text.replace(
            "sample_z = length + 0.3;",
            'puts(";"); if (1/2) exit(1); else sample_z += length + .3;',
        ),
    ],
)
def test_a_file_as_people_type_it_reads_the_same(written, change):
    assert described(written(change(TEXT))) == described(GUIDE)


def test_includes_copies_and_target_index(written):
    head, tail = TEXT.split("COMPONENT spectrum")
    written("COMPONENT spectrum" + tail.removesuffix("END\n"), "piece.txt")
    assert described(written(head + '  %include "piece.txt"\nEND')) == described(GUIDE)
    inner = TEXT.replace("TRACE", "TRACE REMOVABLE COMPONENT gone = Arm() AT (0,0,9) ABSOLUTE")
    written(inner.replace("dist=1.5", "target_index=+1"), "inner.instr")
    outer = written(
        "DEFINE INSTRUMENT outer(length=7) INITIALIZE %{ sample_z *= 2; %} TRACE\n"
        '%include "inner.instr"\n'
        "COMPONENT COPY(spot) = COPY(spot)(nx=3) AT (0,0,1) RELATIVE PREVIOUS(2) END"
    )
    name, values, position = described(outer)[-1]
    assert (name, values["nx"], values["xwidth"]) == ("spot_7", 3, 0.1)
    assert position[2] == pytest.approx(1.5 + 14.6 + 1)
    assert set_up(pg.read_instrument(outer)).placed[0].part.focus().z == 1.5


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("= Guide(", "= Guide_wavy(", r"line 20: .*Guide_wavy.*--engine mcstas"),
        ("m=coating)", 'm=coating,\nreflect="a.dat")', r"line 21: .*reflect.*--engine mcstas"),
        ("m=coating)", "mm=coating)", r"line 20: .*'mm'"),
        ("m=coating)", "m=coating, m=1)", r"line 20: m is given twice"),
        ("l=length", "l=-length", r"line 20: .*l = -12 must be above 0"),
        ("l=length", "l=sqrt(-length)", r"line 20: .*is nan"),
        ("l=length, ", "", r"line 20: .*give l"),
        ("l=length", "l=lenght", r"line 20: .*lenght"),
        (
            "RELATIVE source",
            "RELATIVE source EXTEND %{ p *= 2; %}",
            r"line 21: .*EXTEND.*--engine mcstas",
        ),
        (
            "RELATIVE source",
            "RELATIVE source JUMP source ITERATE 2",
            r"line 21: .*JUMP.*--engine mcstas",
        ),
        ("RELATIVE source", "RELATIVE spot", r"line 20: .*earlier component 'spot'"),
        ("m=coating)", "m=coating) WHEN (vx > 0)", r"line 20: .*vx.*--engine mcstas"),
        ("sample_z = length + 0.3;", "\nwhile (1) {}", r"line 12: .*while.*--engine mcstas"),
        ("sample_z = length + 0.3;", "if (length > 9) exit(1);", r"line 11: .*exit"),
        ("double sample_z;", "double sample_z, a[3];", r"line 6: .*arrays"),
        (
            "double sample_z;",
            '%include "read_table-lib"',
            r"line 6: .*read_table-lib.*--engine mcstas",
        ),
        ("TRACE", 'SHELL "true" TRACE', r"line 14: .*--engine mcstas"),
        ("END", "FINALLY %{ sample_z = 0; %} END", r"FINALLY.*--engine mcstas"),
        ("END", '%include "a.instr"\nEND', "included"),
        (
            "L_monitor(Lmin=0, Lmax=10, nL=100,",
            'Monitor_nD(xwidth=1, yheight=1, options="x list",',
            "'list'",
        ),
        (
            "AT (0, 0, 0) ABSOLUTE",
            "AT (0, 0, 0) ABSOLUTE ROTATED (0, 0, 90) ABSOLUTE",
            "must be level",
        ),
        ("lambda0=wavelength, dlambda=1", "E0=9, dE=1, Lmin=1, Lmax=2", "not both"),
        ("sample_z = length + 0.3;", 'printf("%g", sample_z++);', "line 11: .*printf"),
        ("RELATIVE source", "RELATIVE PREVIOUS(2)", "names no component"),
        ("entry=0.05,", "entry=0.05, entry=1,", "declared twice"),
        (
            "L_monitor(Lmin=0, Lmax=10, nL=100,",
            'Monitor_nD(xwidth=1, yheight=1, options="theta",',
            "not bin theta",
        ),
        (
            "L_monitor(Lmin=0, Lmax=10, nL=100,",
            'Monitor_nD(xwidth=1, yheight=2, options="disk",',
            "diameter",
        ),
        (
            "L_monitor(Lmin=0, Lmax=10, nL=100,",
            'Monitor_nD(radius=1, options="disk x bins=inf",',
            "finite",
        ),
        ("Lmax=10", "Lmax=0", "range of Wavelength is empty"),
        ("nL=100", "nL=1e8", "bins"),
        ("\nEND", "", "cannot follow"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name_and_line(written, old, new, message):
    with pytest.raises(pg.InputError, match=message):
        described(written(TEXT.replace(old, new)))


def test_bad_values_and_a_local_component_are_refused(written):
    for values, message in (
        ({"lenght": 1}, "Did you mean 'length'"),
        ({"length": "nan"}, "finite"),
    ):
        with pytest.raises(pg.InputError, match=message):
            described(GUIDE, **values)
    with pytest.raises(pg.InputError, match="does not work under gravity"):
        pg.trace(GUIDE, gravity=True)
    written("", "Guide.comp")
    with pytest.raises(pg.InputError, match=r"your own Guide\.comp"):
        described(written(TEXT))


@given(st.integers(-99, 99), st.integers(-9, 9).filter(bool))
def test_integers_divide_as_in_c(a, b):
    names = {"a": Value(np.float64(a), True)}
    execute(f"int q = a / ({b}); double r = a % ({b}), h = a / ({b}.); int t = h;", names)
    assert (names["q"].number, names["t"].number, names["h"].number) == (
        int(a / b),
        int(a / b),
        a / b,
    )
    assert evaluate(f"q * ({b}) + r == a && !(abs(r) >= abs({b})) ? 010 : 2", names).number == 8


@pytest.mark.parametrize("case", CASES)
def test_an_export_reads_back(written, case):
    instrument = pg.Instrument(
        "case", CASES[case], {"a": 0.1, "name": "x y"}, "double b;", "b = a;"
    )
    back = pg.read_instrument(written(instrument.text()))
    assert (back.components, back.parameters) == (instrument.components, instrument.parameters)


def test_new_defaults_change_nothing_else(written):
    raw = "\ufeff" + TEXT.replace("\n", "\r\n")
    assert with_defaults(written(raw), {"length": 7.5}) == raw.replace("length=12", "length=7.5")


def command(*words):
    return CliRunner().invoke(app, ["neutron", *map(str, words)], catch_exceptions=False)


def test_a_run_prints_json_and_writes_a_folder_that_reads_back(tmp_path):
    words = "run", GUIDE, "length=9", "--rays", "1e5", "--json", "--out", tmp_path / "run"
    printed = json.loads(
        command(*words, "--grad", "coating,entry", "--plot", tmp_path / "a.png").stdout
    )
    assert printed["parameters"]["length"] == 9
    assert printed["monitors"]["spot"]["grad"]["intensity"]["coating"] > 0
    assert len(printed["monitors"]["spot"]["grad"]["std"]["entry"]) == 2
    assert printed["monitors"]["spectrum"]["fwhm"] == pytest.approx(2, abs=0.1)
    for name, stored in read_folder(tmp_path / "run").items():
        for key in ("intensity", "error", "mean", "std"):
            assert stored.record()[key] == pytest.approx(
                printed["monitors"][name][key], rel=1e-5, abs=1e-8
            )
        assert stored.record()["units"] == printed["monitors"][name]["units"]
    assert (tmp_path / "a.png").stat().st_size > 10_000
    with pytest.raises(pg.InputError, match="not empty"):
        command(*words)


def test_a_monitors_filename_stays_in_the_folder(written, tmp_path):
    text = TEXT.replace("restore_neutron=1", 'restore_neutron=1, filename="../out.dat"')
    pg.write_folder(pg.trace(written(text), rays=100), tmp_path / "run")
    assert not (tmp_path / "out.dat").exists()
    assert len(list((tmp_path / "run").iterdir())) == 4


def test_a_scan_runs_each_point(tmp_path):
    words = "run", GUIDE, "coating=1,3", "-N", 3, "--rays", 3e4, "--json", "-d", tmp_path / "scan"
    points = json.loads(command(*words).stdout)["scan"]
    table = np.loadtxt(tmp_path / "scan/mccode.dat")
    np.testing.assert_allclose(
        table[:, :2], [[k + 1, p["monitors"]["sample"]["intensity"]] for k, p in enumerate(points)]
    )
    assert (np.diff(table[:, 1]) > 0).all()
