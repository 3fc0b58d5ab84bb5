"""Nanonis files and their pictures, against nanonispy2, real files and bytes laid out here."""

import io
import json
import math

import nanonispy2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from matplotlib.image import imread
from typer.testing import CliRunner

from probegym.cli import app
from probegym.physics.errors import InputError
from probegym.physics.stm import dat, sxm
from probegym.physics.stm.data import DIRECTIONS, Frame, Raster, Spectrum
from probegym.physics.stm.drawing import flattened, picture, show_measurement
from probegym.physics.stm.nanonis import read_measurement, write_measurement
from support import shared

STORED = np.arange(24, dtype=">f4").reshape(4, 2, 3)
TABLE = (
    "Experiment\tbias spectroscopy\t\nX (m)\t1.5E-9\t\nY (m)\t-2E-9\t\nFinal Z (m)\tN/A\t\n\n"
    "[DATA]\nBias calc (V)\tCurrent (A)\tCurrent [bwd] (A)\n"
    "-1.00E-1\t-2.50E-10\t-2.70E-10\n0.00E+0\tNaN\t1.00E-12\n1.00E-1\t2.50E-10\t2.70E-10\n"
)


def scan_bytes(channels=("Z\tm\tboth", "Current\tA\tboth"), more="", **changes):
    keys = {
        "NANONIS_VERSION": "2",
        "SCANIT_TYPE": "   FLOAT   MSBFIRST",
        "REC_DATE": " 02.01.2000",
        "REC_TIME": "00:01:05",
        "SCAN_PIXELS": "  3  2",
        "SCAN_TIME": " 3.0E+0  1.0E+0",
        "SCAN_RANGE": " 6.0E-9  4.0E-9",
        "SCAN_OFFSET": " 1.0E-8  -2.0E-8",
        "SCAN_ANGLE": " 3.0E+1",
        "SCAN_DIR": "down",
        "BIAS": "5.0E-1",
    } | changes
    rows = "".join(f"\t{i}\t{own}\t1.0E+0\t0.0E+0\n" for i, own in enumerate(channels))
    text = "".join(f":{key}:\n{value}\n" for key, value in keys.items() if value is not None)
    text += f"{more}:DATA_INFO:\n\tChannel\tName\tUnit\tDirection\tCalibration\tOffset\n{rows}"
    return f"{text}\n:SCANIT_END:\n\n\n".encode("latin-1") + b"\x1a\x04" + STORED.tobytes()


def small_frame(direction="down", **more):
    images = {"z": dict(zip(DIRECTIONS, STORED[:2].astype("f4") * 1e-10, strict=True))}
    return Frame(Raster((1, 2), (6, 4), (3, 2), 0, direction), images, 3725.25, 0.1, 5e-11, **more)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def read(content):
        text = isinstance(content, str)
        path = folder / ("a.DAT" if text else "a.SXM")
        path.write_bytes(content.encode("latin-1") if text else content)
        return read_measurement(path)

    read.folder = folder
    return read


@st.composite
def frames(draw):
    pixels, place, size = st.integers(1, 5), st.floats(-1e3, 1e3), st.floats(0.5, 2e3)
    raster = Raster(
        *(draw(st.tuples(own, own)) for own in (place, size, pixels)),
        draw(st.floats(-180, 180)),
        draw(st.sampled_from(("up", "down"))),
        draw(st.floats(0.02, 60)),
    )
    names = draw(st.sets(st.sampled_from(("z", "current", "didv", "df", "phase")), min_size=1))
    ways = st.sampled_from((DIRECTIONS, DIRECTIONS[:1], DIRECTIONS[1:]))
    image = arrays("f4", raster.pixels[::-1])
    images = {name: {way: draw(image) for way in draw(ways)} for name in sorted(names)}
    numbers = st.floats(0, 1e5), st.floats(-10, 10), st.floats(1e-13, 1e-7), st.booleans()
    return Frame(raster, images, *map(draw, numbers))


@given(frames())
def test_a_frame_comes_back_exactly(read, frame):
    write_measurement(frame, path := read.folder / "trip.sxm")
    found = read_measurement(path)
    np.testing.assert_equal(found.images, frame.images)
    for name in ("raster", "t_start_s", "bias_v", "setpoint_a", "feedback"):
        assert getattr(found, name) == getattr(frame, name)


@given(arrays("f8", st.tuples(st.just(2), st.integers(1, 6))), st.floats(-1e3, 1e3))
def test_a_spectrum_comes_back_exactly(read, table, x):
    spectrum = Spectrum({"Z rel (m)": table[0], "Current (A)": table[1]}, (x, 0.1), {"a>b": "1"})
    write_measurement(spectrum, path := read.folder / "trip.dat")
    found = read_measurement(path)
    np.testing.assert_equal(found.columns, spectrum.columns)
    assert (found.position_nm, found.kind, found.header["a>b"]) == ((x, 0.1), "zspec", "1")


def test_nanonispy2_opens_our_files(tmp_path, read):
    frame = small_frame("up", header={"COMMENT": "one\n:BIAS:\nthree"})
    write_measurement(frame, tmp_path / "a.sxm")
    theirs = nanonispy2.read.Scan(str(tmp_path / "a.sxm"))
    assert (theirs.signals["Z"]["forward"] == frame.image("z")[::-1]).all()
    assert (theirs.signals["Z"]["backward"] == frame.image("z", "backward")[::-1, ::-1]).all()
    assert theirs.header["scan_range"].tolist() == [6e-9, 4e-9]
    assert (theirs.header["rec_date"], theirs.header["rec_time"]) == ("01.01.2000", "01:02:05")
    assert (theirs.header["bias"], theirs.header["comment"]) == (0.1, "one\n :BIAS:\nthree")
    assert theirs.header["z-controller"]["Setpoint"] == ("5E-11 A",)
    write_measurement(read(TABLE), tmp_path / "a.dat", 61)
    theirs = nanonispy2.read.Spec(str(tmp_path / "a.dat"))
    np.testing.assert_equal(theirs.signals["Current (A)"], [-2.5e-10, math.nan, 2.5e-10])
    assert (theirs.header["Date"], theirs.header["X (m)"]) == ("01.01.2000 00:01:01", "1.5E-9")


def test_the_same_data_give_the_same_bytes_anywhere(tmp_path, read):
    for data, name in ((small_frame(), "a.sxm"), (read(TABLE), "a.dat")):
        for folder in ("one", "two"):
            write_measurement(data, tmp_path / folder / name)
        assert (tmp_path / "one" / name).read_bytes() == (tmp_path / "two" / name).read_bytes()
    before, wrong = (tmp_path / "one/a.sxm").read_bytes(), small_frame()
    wrong.images["z"]["backward"] = np.zeros((1, 3))
    with pytest.raises(InputError, match="shape"):
        write_measurement(wrong, tmp_path / "one/a.sxm")
    with pytest.raises(InputError, match=r"saved as \.sxm"):
        write_measurement(wrong, tmp_path / "one/a.dat")
    assert (tmp_path / "one/a.sxm").read_bytes() == before


def test_images_are_turned_from_the_order_of_acquisition(read):
    down, up = read(scan_bytes()), read(scan_bytes(SCAN_DIR="UP"))
    assert down.raster == Raster((10, -20), (6, 4), (3, 2), 30, "down", 2)
    assert (down.t_start_s, down.bias_v) == (86_465, 0.5)
    assert down.image("z").tolist() == [[0, 1, 2], [3, 4, 5]]
    assert down.image("z", "backward").tolist() == [[8, 7, 6], [11, 10, 9]]
    assert up.image("Current").tolist() == [[15, 16, 17], [12, 13, 14]]
    assert up.image("current", "backward").tolist() == [[23, 22, 21], [20, 19, 18]]


def test_a_channel_may_have_one_direction(read):
    frame = read(scan_bytes(("Z\tm\tbackward", "Input_2\tV\tforward", "Current\tA\tboth")))
    assert [list(own) for own in frame.images.values()] == [
        ["backward"],
        ["forward"],
        [*DIRECTIONS],
    ]
    assert [frame.image(name)[0, 0] for name in ("z", "Input 2", "current")] == [2, 6, 12]
    assert frame.unit("Input 2") == "V"


def test_passes_and_namesakes_do_not_replace_each_other(read):
    table = ":Multipass-Config:\n\tRecord-Ch\tPlayback\n\t-1\tFALSE\n\t14\tTRUE\n"
    frame = read(scan_bytes(("[P1]_Z\tm\tboth", "[P2]_Z\tm\tboth"), table))
    assert [frame.image(name)[0, 0] for name in ("z", "[P2]_Z", "z_pass2")] == [0, 12, 12]
    assert frame.raster.duration_s == 2 * 2 * (3 + 1)
    frame = read(scan_bytes(("LI_Demod_1_X\tA\tboth", "LIX_1_omega\tV\tboth")))
    assert [frame.image(name)[0, 0] for name in ("didv", "LIX 1 omega")] == [0, 12]


def test_a_header_keeps_what_people_put_in_it(read):
    chinese = "探针 厖".encode("gbk").decode("latin-1")
    more = f":COMMENT:\n5 µm, 30°\n:) {chinese}\n\nend\n:A>b:\n1\n:A>b:\n2\n:A>b:\n1\n:Empty:\n\n"
    frame = read(scan_bytes(more=more, BIAS="1,5E-1", REC_DATE=""))
    assert frame.header["COMMENT"] == f"5 µm, 30°\n:) {chinese}\n\nend"
    assert [frame.header[key] for key in ("A>b", "A>b #2", "Empty")] == ["1", "2", ""]
    assert frame.bias_v == 0.15
    assert math.isnan(frame.t_start_s)
    head, mark, images = scan_bytes().partition(b"\x1a\x04")
    windows = read(head.replace(b"\n", b"\r\n") + mark + images)
    np.testing.assert_equal(vars(windows), vars(read(scan_bytes())))


@pytest.mark.parametrize(
    "saved",
    [
        TABLE,
        TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.replace("\n", "\t\t\n\n"),
        TABLE.replace(".", ","),
        TABLE.replace("NaN", "N/A"),
        TABLE.replace("NaN", ""),
        TABLE.replace("[DATA]", "[Data]").replace("X (m)", "x (M)"),
        TABLE.replace("Final", "X (m)\t9\t\nµ\x85\nFinal"),
        "\xef\xbb\xbf" + TABLE.partition("\n")[2],
        TABLE.rstrip(),
        TABLE.replace("[bwd] (A)", "[bwd] (A)\tCURRENT (A) [FILT]")
        .replace("E-10\n", "E-10\t1\n")
        .replace("E-12\n", "E-12\t1\n"),
    ],
    ids=range(12),
)
def test_a_table_reads_the_same_however_it_was_saved(read, saved):
    spectrum = read(saved)
    assert (spectrum.kind, spectrum.position_nm) == ("sts", (1.5, -2))
    assert spectrum["v"].tolist() == [-0.1, 0, 0.1]
    np.testing.assert_allclose(spectrum["i"], [-2.6e-10, 1e-12, 2.6e-10], rtol=1e-12)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\x89PNG" * 99, "no Nanonis scan"),
        (scan_bytes()[:99], "no :SCANIT_END:"),
        (scan_bytes()[:-1], "cut short.* 96 bytes, and it holds 95"),
        (scan_bytes(SCAN_PIXELS="2 2"), "too long"),
        (scan_bytes(SCAN_PIXELS="999999999 999999999"), "cut short"),
        (scan_bytes(SCAN_PIXELS="1.5 4"), "whole"),
        (scan_bytes(SCAN_RANGE="0 1"), "SCAN_RANGE"),
        (scan_bytes(SCAN_OFFSET=None), "no SCAN_OFFSET"),
        (scan_bytes(SCAN_ANGLE="x"), "SCAN_ANGLE"),
        (scan_bytes(SCAN_DIR="left"), "SCAN_DIR"),
        (scan_bytes(SCANIT_TYPE="INT MSBFIRST"), "SCANIT_TYPE"),
        (scan_bytes(NANONIS_VERSION="1"), "version 1"),
        (scan_bytes(("Z\tm\tsideways",)), "direction"),
        (scan_bytes(()), "0 channels"),
        (scan_bytes(more=":probegym>Format version:\n2\n"), "Upgrade"),
        (TABLE.replace("[DATA]", ""), r"no line \[DATA\]"),
        (TABLE.replace("NaN", "abc"), "line 9 .*abc"),
        (TABLE.replace("NaN\t", ""), "line 9 has 2 values for 3"),
        (TABLE.replace("NaN", "1\t2"), "line 9 has 4 values for 3"),
        (TABLE.replace("\t", ";"), "tabs"),
        (TABLE.replace("Bias calc (V)", "1"), "names"),
        (TABLE.replace("Current (A)", "(" * 999), "longer than 256"),
        (TABLE[:-2], "cut short in its last number"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_malformed_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(InputError, match=rf"Cannot read .*a\.(SXM|DAT): .*{cause}"):
        read(content)


def test_size_limits_refuse_at_once(read, monkeypatch):
    monkeypatch.setattr(sxm, "MAX_BYTES", 100)
    monkeypatch.setattr(dat, "MAX_LINES", 5)
    with pytest.raises(InputError, match="larger than 100 bytes"):
        read(scan_bytes())
    with pytest.raises(InputError, match="more than 5 lines"):
        read(TABLE)


@pytest.mark.parametrize(
    ("name", "channel", "first", "mean", "raster"),
    [
        ("A151216.123306-02602", "df", -1.902742, -3.232752, (2, 128, 0, "up", 9)),
        (
            "Au_mica_2023_Y_A_diPAMY_195",
            "current",
            -3.032829e-11,
            -6.020514e-10,
            (4, 256, 135.1, "down", 2),
        ),
    ],
)
def test_real_scans_give_their_listed_values(name, channel, first, mean, raster):
    frame = read_measurement(shared(f"stm/{name}.sxm"))
    own, image = frame.raster, frame.image(channel)
    assert (
        own.size_nm[0],
        own.pixels[0],
        own.angle_deg,
        own.direction,
        len(frame.images),
    ) == raster
    np.testing.assert_allclose([image[own.turn_of(0), 0], image.mean()], [first, mean], rtol=1e-6)
    both = [(v - v.mean(1, keepdims=True)).ravel() for v in frame.images[channel].values()]
    assert np.corrcoef(both)[0, 1] == pytest.approx(0.95, abs=0.005)
    assert own.duration_s == pytest.approx(float(frame.header["ACQ_TIME"]), rel=0.005)
    assert not frame.feedback


@pytest.mark.parametrize(
    ("name", "shape", "column", "ends"),
    [
        ("00015_20230420", (15, 2048), "Current (A)", [-1.4288776e-10, 2.5498792e-10]),
        ("002", (5, 1024), "Input 3 (A)", [-1.32523e-10, 2.15878e-10]),
    ],
)
def test_real_spectra_give_their_listed_values(name, shape, column, ends):
    spectrum = read_measurement(path := shared(f"stm/Bias-Spectroscopy{name}.dat"))
    assert np.shape(list(spectrum.columns.values())) == shape
    assert spectrum.columns[column][[0, -1]].tolist() == ends
    np.testing.assert_equal(spectrum.columns, nanonispy2.read.Spec(str(path)).signals)


def test_flattening_finds_the_ground_beside_adatoms():
    rng, x = np.random.default_rng(0), np.arange(128)
    atoms = sum(80 * np.exp(-((x - at) ** 2) / 12) for at in (8, 24)) * np.ones((40, 1))
    image = atoms + rng.normal(0, 2, atoms.shape)
    tilted = 1e-12 * (image + rng.normal(0, 500, (40, 1)) + rng.normal(0, 5, (40, 1)) * x) + 1e-7
    tilted[30:], tilted[29, 110:], tilted[0, 5] = np.nan, np.nan, np.inf
    flat = 1e12 * flattened(tilted)
    assert (np.isnan(flat) == ~np.isfinite(tilted)).all()
    assert np.nanmax(abs(flat - image)) < 2.5


def test_a_picture_is_large_and_upright():
    image = np.random.default_rng(0).normal(0, 0.01, (50, 50)) + np.arange(50)
    image[5:8, 30:34] += 1
    image[40:] = np.nan
    pixels = imread(io.BytesIO(picture(image)))[..., :3]
    assert pixels.shape == (550, 550, 3)
    assert pixels[55:88, 330:374].min() > 0.8
    assert pixels[110:440].mean() < 0.05
    assert np.ptp(pixels[440:], (0, 1)).max() == 0
    assert 0.4 < pixels[440:].mean() < 0.6
    for empty in (np.zeros((1, 1)), np.full((4, 4), np.nan)):
        assert imread(io.BytesIO(picture(empty))).shape[:2] == (512, 512)


def test_plots_have_their_axes_and_units(read):
    figure = show_measurement(small_frame(), direction="Backward", flatten=False)
    axes, bar = figure.axes
    assert list(axes.images[0].get_extent()) == [-2, 4, 0, 4]
    np.testing.assert_allclose(axes.images[0].get_array(), STORED[1] / 10, rtol=1e-6)
    assert (axes.get_title(), bar.get_ylabel()) == ("z, backward", "nm")
    (axes,) = show_measurement(read(TABLE), channels="i").axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Bias calc (mV)", "Current (pA)")
    np.testing.assert_allclose(axes.lines[1].get_xydata(), [[-100, -270], [0, 1], [100, 270]])
    with pytest.raises(InputError, match="Unknown channel 'df'"):
        show_measurement(small_frame(), channels="df")


def test_show_reports_a_file_and_spares_other_pictures(tmp_path, monkeypatch):
    def run(*words):
        return CliRunner().invoke(app, ["stm", "show", *words], catch_exceptions=False).stdout

    monkeypatch.chdir(tmp_path)
    (tmp_path / "$a^$.sxm").write_bytes(scan_bytes()[:-12] + np.full(3, np.nan, ">f4").tobytes())
    (tmp_path / "b.dat").write_text(TABLE)
    facts = json.loads(run("$a^$.sxm", "--json", "--channel", "Z", "--direction", "forward"))
    assert (facts["out"], facts["date"], facts["setpoint_a"]) == (
        "$a^$.png",
        "02.01.2000 00:01:05",
        None,
    )
    assert facts["channels"]["current"]["backward"] == pytest.approx(
        {"count": 3, "min": 18, "max": 20, "mean": 19, "std": math.sqrt(2 / 3)}
    )
    assert imread(tmp_path / facts["out"]).std() > 0.1
    assert run("b.dat") == run("b.dat")
    (tmp_path / "b.png").write_bytes(b"precious")
    with pytest.raises(InputError, match="exists"):
        run("b.dat")
    assert (tmp_path / "b.png").read_bytes() == b"precious"
