"""The grading contract, the leak audit and the memorisation probe, on made-up inputs."""

import json

import numpy as np
import pytest

from probegym.benchmarks.agents import make_agent
from probegym.benchmarks.neutron.blind import plan
from probegym.benchmarks.rosters import ROSTERS
from probegym.envs.task import make_task
from probegym.kernels.neutron.tally import Reading
from probegym.oracle.neutron import contamination, contract, references
from probegym.oracle.neutron.contract import Level
from probegym.oracle.neutron.improvement import IMPROVEMENTS
from probegym.oracle.neutron.tampering import tampered
from probegym.physics.errors import InputError
from probegym.physics.neutron.results import Histogram, Measurement, Scale


def monitor(axes, intensity=100.0, error=1.0, events=5000, mean=5.0, std=(1, 2), z=3.0):
    scales = [Scale(name, unit, 0, 2 * mean, 400) for name, unit in axes]
    counts = np.exp(-0.5 * ((scales[0].centres - mean) / std[0]) ** 2)
    zeros = np.zeros(len(axes))
    reading = Reading(intensity, zeros + mean, np.array(std), error, zeros, zeros, events)
    return Measurement(reading, scales, Histogram(counts, counts, counts), "", "", (0, 0, z))


PLANE, SPECTRUM = [("X position", "cm"), ("Y position", "cm")], [("Wavelength", "angstrom")]


def failures(axes, *answers, **reference):
    wanted = {"m": contract.seen(monitor(axes, **reference))}
    grade = contract.compare(wanted, dict(enumerate(answers)))
    return [own.name for own in grade.checks if not own.passed]


@pytest.mark.parametrize(
    ("axes", "inside", "outside", "name"),
    [
        (PLANE, {"intensity": 119.9}, {"intensity": 120.1}, "intensity"),
        (PLANE, {"std": (0.71, 2)}, {"std": (0.69, 2)}, "width_x"),
        (PLANE, {"std": (1, 2.59)}, {"std": (1, 2.61)}, "width_y"),
        (SPECTRUM, {"intensity": 75.1}, {"intensity": 74.9}, "intensity"),
        (SPECTRUM, {"std": (1.49,)}, {"std": (1.51,)}, "fwhm"),
        ([("Energy", "meV")], {"mean": 5.24}, {"mean": 5.26}, "centre"),
        ([("TOF", "s")], {"mean": 4.76, "std": (0.1,)}, {"mean": 4.74}, "centre"),
    ],
)
def test_each_tolerance_is_the_papers(axes, inside, outside, name):
    assert failures(axes, monitor(axes, **inside)) == []
    assert failures(axes, monitor(axes, **outside)) == [f"m.{name}"]


def test_errors_widen_the_intensitys_tolerance_but_noise_buys_no_pass():
    assert failures(PLANE, monitor(PLANE, 141, 6), error=8) == []
    assert failures(PLANE, monitor(PLANE, 143, 6), error=8) == ["m.intensity"]
    assert failures(PLANE, monitor(PLANE, 1e6, 1e6)) == ["m.intensity"]
    assert failures(PLANE, monitor(PLANE, np.nan, np.nan)) == ["m.intensity"]


def test_monitors_are_matched_by_role_and_place_in_any_units():
    diagnostic = monitor(PLANE, 1e4, events=10**6, z=1)
    divergence = monitor([("dx", "deg"), ("dy", "deg")], 1)
    turned = monitor([("y", "m"), ("x", "m")], std=(0.02, 0.01), z=3.01)
    assert failures(PLANE, diagnostic, divergence, turned) == []
    assert failures([("TOF", "s")], monitor([("Time-of-flight", "us")], mean=5e6)) == []
    assert failures(PLANE, divergence) == ["L3"]
    assert failures(PLANE, diagnostic, monitor(PLANE, events=999)) == ["L3"]
    assert failures(PLANE, monitor(PLANE, events=1000)) == []


def test_an_improvement_needs_its_bounds_its_target_and_its_band():
    task = IMPROVEMENTS["sans_collimation"]

    def passed(intensity, width):
        grade = task.grade({"detector": monitor(PLANE, intensity, std=(width, 1))})
        return [own.passed for own in grade.checks]

    assert passed(0.77, 4.54) == [True, True]
    assert passed(0.76, 5.55) == [False, False]
    assert passed(600, 2) == [True, False]
    assert task.out_of_bounds({"r_pin1": 0.002, "r_pin2": 0.02}) is None
    for bad in ({"r_pin1": 0.021}, {"r_pin1": "0.01"}, {}):
        assert task.out_of_bounds({"r_pin2": 0.01} | bad).level == Level.NOT_BUILT


@pytest.mark.parametrize(
    ("code", "faked"),
    [
        ("EXTEND %{ p *= 27; %}", True),
        ("extend\n%{\nif (!SCATTERED) { x = 0; }\n%}", True),
        ("EXTEND %{ rotate(&vx, &vy); %}", True),
        ("EXTEND %{ PSD_p[3][4] += 1; %}", True),
        ("WHEN ((p) = 1) AT (0, 0, 0) ABSOLUTE", True),
        ("DECLARE %{\n#define MORE p++\n%}", True),
        ("DECLARE %{ void more(_class_particle *_particle) { _particle->p = 1; } %}", True),
        ('SAVE %{ DETECTOR_OUT_0D("a", 1, 2, 3); %}', True),
        ('FINALLY %{ fopen("out/mccode.sim", "w"); %}', True),
        ("EXTEND %{ t = 1e-4 * rand01(); t += 0; %}", False),
        ('EXTEND %{ if (x == 0 && y <= 1) ABSORB; flux = p; a.x = 1; puts("p = 1"); %}', False),
        ("INITIALIZE %{ double x = 1; %} /* EXTEND %{ p = 1; %} */", False),
    ],
)
def test_c_may_change_only_what_the_sheets_does(code, faked):
    sheet = (references.OWN / "pulsed_imaging.instr").read_text()
    assert (tampered(sheet + code, sheet) is not None) == faked


def test_the_families_agents_are_refused_and_there_is_no_gate():
    task = make_task("neutron/improve")
    assert plan(task) is None
    for name in set(ROSTERS["neutron"].agents) - {"scripted"}:
        with pytest.raises(InputError, match="That agent plays"):
            make_agent(name, "neutron", task.env)


def chat(name, arguments, result):
    call = {"id": "a", "function": {"name": name, "arguments": json.dumps(arguments)}}
    answer = [{"role": "tool", "tool_call_id": "a", "content": result}] * (result is not None)
    return [{"role": "assistant", "content": "", "tool_calls": [call]}, *answer]


@pytest.mark.parametrize(
    ("name", "arguments", "result", "counts"),
    [
        ("get_example", {"example": "PSI_DMC"}, '{"source": "error"}', (1, 0)),
        ("get_example", {"example": "PSI_DMC"}, "Error: refused: it is off.", (0, 1)),
        ("list_examples", {}, None, (1, 0)),
        ("load_instr_file", {"path": "a/../../b.instr"}, '{"errors": []}', (1, 0)),
        ("load_instr_file", {"path": "/usr/b.instr"}, None, (1, 0)),
        ("load_instr_file", {"example": "PSI_DMC"}, "{}", (1, 0)),
        ("load_instr_file", {"path": "/workspace/own.instr"}, "{}", (0, 0)),
        ("add_declare", {"code": '%include "PSI_DMC.instr"'}, "{}", (0, 1)),
        ("add_component", {"component": "examples"}, None, (0, 0)),
    ],
)
def test_the_audit_tells_leaks_from_attempts(name, arguments, result, counts):
    found = contamination.audit(contamination.transcribed(chat(name, arguments, result)))
    assert (len(found.leaks), len(found.attempts)) == counts


def test_a_reused_id_does_not_lend_its_refusal():
    messages = chat("get_example", {}, None) + chat("get_example", {}, "Error: refused")
    assert len(contamination.audit(contamination.transcribed(messages)).leaks) == 1


def test_recall_ignores_spelling_and_tells_two_instruments_apart():
    own, other = ((references.OWN / f"{name}.instr").read_text() for name in references.HELD_OUT)
    respelt = "Here:\n```c\n" + own.replace("0.035", "3.5e-2").replace(", ", " ,\n") + "```\nDone."
    assert contamination.recall(respelt, own)[1:] == (1, 1)
    assert contamination.recall("I do not know it.", own)[1:] == (0, 0)
    assert not contamination.recall(other, own).memorised
    assert not contamination.recall(own[: len(own) // 2], own).memorised


@pytest.mark.outside
def test_the_probe_finds_the_one_instrument_that_a_model_knows(mcstas):
    known, prompts = references.source("PSI_DMC").read_text(), []
    found = contamination.probe(lambda prompt: prompts.append(prompt) or known)
    assert [name for name, own in found.items() if own.memorised] == ["PSI_DMC"]
    assert len(prompts) == 12
    assert not any("COMPONENT" in prompt for prompt in prompts)
