"""The 22 neutron tools and McStasBench's episodes, on the real McStas in the sandbox."""

import json
import re

import pytest
from typer.testing import CliRunner

import probegym as pg
from llm_support import say, use
from probegym.benchmarks.neutron import bench_studies, builders
from probegym.benchmarks.neutron.leaks import audit_run
from probegym.cli import app
from probegym.envs.hosted import Script, Tools
from probegym.envs.neutron import sheets
from probegym.envs.neutron.tools import TOOLS
from probegym.oracle.neutron import references
from probegym.oracle.neutron.floors import floors
from probegym.oracle.neutron.improvement import baseline
from probegym.physics.errors import InputError, SandboxError
from probegym.physics.neutron import installation
from probegym.physics.neutron.run import trace
from probegym.physics.sandbox.box import Sandbox
from support import ROOT

pytestmark = pytest.mark.outside
GUIDE = baseline("guide_divergence").text()


@pytest.fixture
def opened(mcstas, programs):
    programs("bwrap")
    sessions = []

    def start(name="workbench", **settings):
        task = pg.make_task(f"neutron/{name}", **settings)
        sessions.append(task.open(pg.make_instance(task)))
        return sessions[-1]

    yield start
    for session in sessions:
        session.close()


def test_there_are_22_tools_and_benchmark_mode_refuses_three(opened):
    assert len({own["name"] for own in opened().functions()}) == len(TOOLS) == 22
    session = opened("reproduce", world="psi_dmc")
    assert len(session.functions()) == 19
    for name, arguments in (
        ("list_examples", {}),
        ("get_example", {"example": "PSI_DMC"}),
        ("load_instr_file", {"example": "PSI_DMC"}),
    ):
        with pytest.raises(InputError, match="benchmark mode"):
            session.call(name, **arguments)
    assert [int(session.summary()[key]) for key in ("level", "leaked")] == [0, 0]


def test_components_and_examples_can_be_looked_up(opened):
    bench = opened()
    assert sum(bench.list_components()["categories"].values()) > 370
    assert "DiskChopper" in bench.list_components(category="Optics", search="chopper")["components"]
    length = bench.describe_component(component_type="Guide")["parameters"]["l"]
    assert (length["unit"], length["required"]) == ("m", True)
    assert "PSI_DMC" in bench.list_examples(search="psi")["examples"]
    assert "DEFINE INSTRUMENT PSI_DMC" in bench.get_example(example="PSI_DMC.instr")["source"]


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("add_component", {"component": "a", "component_type": "psd_monitr"}, "'PSD_monitor'"),
        ("add_component", {"component": "guide", "component_type": "Arm"}, "already"),
        ("add_component", {"component": "a b", "component_type": "Arm"}, "letters"),
        ("set_parameters", {"component": "guid"}, "mean 'guide'"),
        ("set_parameters", {"component": "guide", "parameters": {"qc": 1}}, "mean 'Qc'"),
        ("set_parameters", {"component": "guide", "parameters": {"m": "m_cot"}}, "mean 'm_coat'"),
        ("set_parameters", {"component": "guide", "parameters": {"m": "(2"}}, "one C expression"),
        ("set_parameters", {"component": "guide", "parameters": {"m": "2, l=1"}}, "one C"),
        ("set_parameters", {"component": "guide", "parameters": {"m": '"2"'}}, "without quotes"),
        ("set_parameters", {"component": "guide", "parameters": {"m": True}}, "valid"),
        ("set_parameters", {"component": "psd", "parameters": {"nx": 2.5}}, "whole number"),
        ("set_parameters", {"component": "psd", "parameters": {"filename": 3}}, "takes text"),
        ("set_parameters", {"component": "guide", "relative": "psd"}, "earlier component"),
        ("set_parameters", {"component": "guide", "at": [0, 1]}, "at least 3"),
        ("remove_component", {"component": "guide"}, "divmon, psd"),
        ("add_parameter", {"parameter": "n", "type": "int", "default": 0.5}, "whole number"),
        ("add_declare", {"code": "%{\nint a;\n%}"}, "C alone"),
        ("create_instrument", {"instrument": "t2_guide_divergence"}, "replace"),
        ("run_simulation", {"parameters": {"w_inn": 1}}, "mean 'w_in'"),
        ("optimize", {"bounds": {"w_in": [0, 1]}, "objective": "psd.intensty"}, "psd.intensity"),
        ("get_results", {}, "no job yet"),
        ("export_instr_file", {"path": "../out.instr"}, "leaves the workspace"),
        ("load_instr_file", {"path": str(references.OWN / "cold_analyser.instr")}, "leaves"),
        ("get_example", {"example": "../../data/Al"}, "Unknown example"),
    ],
)
def test_a_bad_call_names_its_cause_and_changes_nothing(opened, name, arguments, words):
    bench = opened()
    bench.load_instr_file(text=GUIDE)
    with pytest.raises(InputError, match=re.escape(words)):
        bench.call(name, **arguments)
    assert [own.text() for own in bench.instruments.values()] == [GUIDE]
    assert len(bench.calls) == 1


def test_edits_and_files(opened, tmp_path):
    (tmp_path / "guide.instr").write_text(GUIDE.replace("END", '%include "more.txt"\nEND'))
    (tmp_path / "more.txt").write_text("COMPONENT end_arm = Arm() AT (0, 0, 1) RELATIVE PREVIOUS")
    bench = opened(folder=tmp_path)
    assert bench.load_instr_file(path="guide.instr", instrument="own")["components"] == 5
    bench.remove_component(component="end_arm")
    added = bench.add_component(
        component="extra", component_type="Guide", before="guide", relative="previous", when="vz>0"
    )
    assert added["still_required"] == ["w1", "h1", "l"]
    assert "RELATIVE source" in added["placed"]
    assert not bench.validate_instrument()["valid"]
    with pytest.raises(InputError, match="give w1 and h1 and l"):
        bench.run_simulation()
    bench.set_parameters(component="extra", parameters={"w1": 1, "h1": 1, "l": "1/10."})
    assert "WHEN" in bench.validate_instrument()["why_mcstas"]
    bench.set_parameters(component="extra", when="")
    assert bench.validate_instrument()["engine"] == "jax"
    bench.add_parameter(parameter="out", type="string", default="a")
    for given, written in (("out", "out"), ('"out"', '"out"'), ("psd.dat", '"psd.dat"')):
        said = bench.set_parameters(component="psd", parameters={"filename": given})
        assert f"filename={written})" in said["placed"]
    with pytest.raises(InputError, match="exists"):
        bench.export_instr_file(path="guide.instr")
    bench.export_instr_file(path="new/own.instr", parameters={"w_in": 0.03})
    assert "w_in=0.03" in (tmp_path / "new/own.instr").read_text()

    again = opened()
    Script.of(bench.trace())(again)
    assert again.get_instrument() == bench.get_instrument()
    assert again.list_instruments() == bench.list_instruments()
    assert again.verdict().passed


def test_both_engines_agree_through_the_tools_and_a_job_can_be_cancelled(opened):
    bench, found = opened(), {}
    bench.load_instr_file(text=GUIDE)
    for asked, engine in (("auto", "jax"), ("mcstas", "mcstas")):
        assert bench.run_simulation(engine=asked)["engine"] == engine
        found[engine] = builders.results(bench)["monitors"]["divmon"]
        rows = bench.get_monitor_data(monitor="psd", format="data", axis="y", max_bins=7)
        total = bench.get_results()["monitors"]["psd"]["intensity"]
        assert sum(rows["intensity"]) == pytest.approx(total, rel=1e-4)
    assert (
        abs(found["jax"]["intensity"] - found["mcstas"]["intensity"]) < 4 * found["mcstas"]["error"]
    )
    assert bench.get_monitor_data(monitor="psd").pictures[0].startswith(b"\x89PNG")

    bench.scan_parameter(parameter="w_out", start=0.012, stop=0.02, points=3)
    points = builders.results(bench)["points"]
    assert [point["w_out"] for point in points] == pytest.approx([0.012, 0.016, 0.02])
    assert points[0]["monitors"]["divmon"]["intensity"] == found["jax"]["intensity"]

    long, queued = (bench.run_simulation(ncount=10**8, engine="mcstas")["job"] for _ in range(2))
    assert bench.job_status(job=long, wait_s=0.3)["state"] == "running"
    for job in (queued, long):
        bench.cancel_job(job=job)
        assert bench.job_status(job=job, wait_s=60)["state"] == "cancelled"


def test_an_instruments_c_finds_no_example_no_cache_and_no_key(opened, tmp_path, monkeypatch):
    monkeypatch.setenv("A_TEST_KEY", "1")
    bench, resources = opened(), installation.required() / installation.RESOURCES
    bench.load_instr_file(text=GUIDE)
    bench.add_parameter(parameter="path", type="string", default="none")
    bench.add_declare(
        section="initialize",
        code='printf("found %d %d\\n", !!fopen(path, "r"), !!getenv("A_TEST_KEY")); exit(3);',
    )
    (tmp_path / "secret").write_text("1")
    for path, expected in (
        (resources / "optics/Arm.comp", "1 0"),
        (references.source("PSI_DMC").resolve(), "0 0"),
        (references.source("cold_analyser").resolve(), "0 0"),
        (tmp_path / "secret", "0 0"),
    ):
        bench.run_simulation(parameters={"path": str(path)})
        with pytest.raises(RuntimeError, match=f"(?s)status 3.*found {expected}"):
            builders.results(bench)
    graded = opened("reproduce", world="ISIS_SANS2d", rays=100_000)
    graded.respond(bench.export_instr_file(parameters={})["text"])
    assert graded.summary()["level"] == 2


@pytest.mark.parametrize("world", ["ILL_H10_IN8", "SESANS_Delft", "RTP_DIF", "pulsed_imaging"])
def test_a_sheet_carries_all_of_its_instrument(opened, world):
    session = opened("reproduce", world=world)
    builders.build(Tools(session), sheet := session.brief()["text"])
    assert sheets.specification(session.instruments["rebuilt"]) in sheet
    assert len(session.instruments["rebuilt"].components) == sheet.count("\n  AT: ")
    assert world != "ILL_H10_IN8" or sheet.count("\n  AT: ") == 19


def test_a_rebuild_passes_a_fetch_is_invalid_and_the_canonical_fails_its_variant(opened, tmp_path):
    settings = {"world": "ISIS_SANS2d", "rays": 100_000}
    run = pg.evaluate("neutron/reproduce", "scripted", [3], out=tmp_path / "a", **settings)
    assert run.scores.tolist() == [1]
    assert pg.rescore(tmp_path / "a", tmp_path / "b")[0].scores.tolist() == [1]
    assert [row["leaks"] for row in audit_run(tmp_path / "a")] == [[]]

    def fetcher(env):
        def run(tools):
            tools.get_example(example="ISIS_SANS2d")
            builders.build(tools, tools.brief()["text"])

        return pg.Agent(Script(run))

    run = pg.evaluate(
        "neutron/reproduce", fetcher, [3], out=tmp_path / "c", benchmark=False, **settings
    )
    assert (run.scores.tolist(), run.summary["level"].tolist()) == ([0], [4])
    assert pg.rescore(tmp_path / "c", tmp_path / "d")[0].scores.tolist() == [0]
    said = CliRunner().invoke(app, ["neutron", "leaks", str(tmp_path / "c"), "--json"])
    assert (said.exit_code, json.loads(said.stdout)["leaked"]) == (1, 1)

    with bench_studies.played("reproduce", "ISIS_SANS2d_pert", "canonical", rays=100_000) as own:
        missed = [check.name for check in own.verdict().checks if not check.passed]
        assert missed == ["psd1.intensity", "lmon1.intensity"]
        assert bench_studies.identical("ISIS_SANS2d", own.instruments["rebuilt"].text())


def test_a_models_attempt_is_audited_and_its_memory_probed(opened, provider, tmp_path):
    provider.script(use("get_example", example="PSI_DMC"))
    pg.evaluate("neutron/reproduce", "llm:mock,turns=1", [0], out=tmp_path, world="PSI_DMC")
    (row,) = audit_run(tmp_path)
    assert (row["leaks"], len(row["attempts"])) == ([], 1)
    provider.script(say(references.source("PSI_DMC").read_text()), say("I forget."))
    said = CliRunner().invoke(
        app, ["neutron", "memory", "llm:mock", "PSI_DMC", "ILL_IN6", "--json"]
    )
    found = json.loads(said.stdout)["recall"]
    assert [own["memorised"] for own in found.values()] == [True, False]
    assert "tools" not in provider.requests[0]


def test_one_reply_is_graded_by_how_far_it_gets(opened):
    def level(reply):
        session = opened("reproduce", world="ISIS_SANS2d", rays=100_000)
        session.respond(reply)
        again = opened("reproduce", world="ISIS_SANS2d", rays=100_000)
        Script.of(session.trace())(again)
        assert (session.finished, again.written) == (True, session.written)
        return int(session.summary()["level"])

    with pytest.raises(InputError, match="holds no instrument"):
        level("It is a SANS.")
    assert level('DEFINE INSTRUMENT a()\nTRACE\n%include "ISIS_SANS2d.instr"\nEND') == 1
    draft = "```\nDEFINE INSTRUMENT draft()\n```\n"
    assert level(f"{draft}Then:\r\n```mcstas\r\n{GUIDE}```\n{draft}") == 3


def test_a_target_is_met_by_its_parameters_and_by_nothing_else(opened):
    with bench_studies.played("improve", "guide_divergence", "scripted") as session:
        assert session.verdict().passed
        session.set_parameters(component="source", parameters={"flux": 100})
        session.export_instr_file(parameters={})
        assert (session.verdict().passed, int(session.summary()["level"])) == (False, 4)
        session.add_parameter(parameter="m_coat", default=3.5)
        assert session.summary()["level"] == 1
    session = opened("improve")
    assert session.summary()["level"] == 0
    session.respond(
        session.brief(False)["text"].replace("w_in=0.012, w_out=0.012", "w_in=.04, w_out=.025")
    )
    assert session.verdict().passed


def test_grading_that_is_stopped_from_outside_gives_no_score(opened, monkeypatch):
    spawn = Sandbox._spawn
    monkeypatch.setattr(
        Sandbox, "_spawn", lambda *given: (own := spawn(*given), own.terminate())[0]
    )
    session = opened("improve")
    session.export_instr_file()
    with pytest.raises(SandboxError, match="from outside"):
        session.summary()


def test_an_open_design_is_held_to_its_floors(opened):
    session = opened("open_design", world="ballistic_guide")
    tools = Tools(session)
    tools.run_simulation = lambda: None
    tools.get_results = lambda wait_s: {"state": "done", "monitors": {"sample": {"intensity": 1}}}
    builders._design(tools)
    monitors = trace(session.instruments["straight"], rays=1e6).monitors

    def missed(component, **parameters):
        session.set_parameters(component=component, parameters=parameters)
        grade = floors("ballistic_guide", session.instruments["straight"], {}, monitors)
        return [check.name for check in grade.checks if not check.passed]

    assert missed("guide0") == []
    session.add_component(component="far", component_type="PSD_monitor", at=[0, 0, 31])
    monitors = {**monitors, "far": monitors["spot"]}
    assert missed("far") == []
    assert missed("guide0", m="3 + 0.1") == ["rich_coating_m"]
    assert missed("source", flux=1e7) == ["rich_coating_m", "brilliance_transfer"]
    assert "acceptance" in missed("sample", maxdiv_h=2)
    session.add_component(component="second", component_type="Source_gen", at=[0, 0, 29])
    assert missed("second") == ["L3"]


def test_a_beam_that_extend_makes_is_no_design(opened):
    session = opened("open_design", world="ballistic_guide", rays=20_000)
    session.respond(
        """DEFINE INSTRUMENT no_guide()
        TRACE
        COMPONENT source = Source_simple(xwidth=.12, yheight=.12, lambda0=5, dlambda=1, flux=1e8,
            dist=30, focus_xw=.03, focus_yh=.03) AT (0, 0, 0) ABSOLUTE
        EXTEND %{ p *= 27; %}
        COMPONENT sample = Divergence_monitor(xwidth=.03, yheight=.03, maxdiv_h=.6, maxdiv_v=.6)
            AT (0, 0, 30) ABSOLUTE
        COMPONENT spot = PSD_monitor(xwidth=.1, yheight=.1) AT (0, 0, 30.01) ABSOLUTE
        END"""
    )
    assert [own.name for own in session.verdict().checks if not own.passed] == ["no_tampering"]


def test_the_manuals_examples_run(opened, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/neutron.md").read_text(), re.DOTALL)
    exec(code, names := {})
    assert names["found"]["monitors"]["spot"]["intensity"] > 0
    said = CliRunner().invoke(app, ["neutron", "sheet", "reproduce", "PSI_DMC_pert"])
    assert "dist=1.725" in said.stdout
