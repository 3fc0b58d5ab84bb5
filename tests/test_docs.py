"""The examples in the README, the docs and examples/ run as they stand, and the docs agree with
the code's formats and limits."""

import functools
import math
import re
import runpy
import shlex
import sys
from collections import Counter
from pathlib import Path

import jax
import pytest
from typer.testing import CliRunner

import probegym
from probegym.cli import app
from probegym.physics.neutron.components.base import KINDS
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LAYERS = ("kernels", "physics", "oracle", "analysts", "envs", "benchmarks")
SUITES = ("stem", "stm", "neutron", "crystal", "compmat")
FENCE = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)
TOO_LONG = re.compile(
    r"probegym (speed|demo|audit|serve|\w+ train|stm serve-tcp|crystal controls|run \w+/)"
)
NEEDS_MORE = re.compile("--engine mcstas|--scheduler|llm(_planner)?:|cmd[:,]|compmat_bench")
NO_REFUSALS = {
    "stem": {"MAX_COLUMNS", "MAX_VISITS", "MAX_DIFFERENTIATED"},
    "crystal": {"MAX_SUBSETS"},
    "compmat": {"MAX_SCANNED_BYTES"},
}
"""Constants that bound some work, and refuse no input."""


def steps(page):
    """Each thing that a reader does, as a label and a function. A block that starts with a file's
    name is saved as that file."""
    names = {"__name__": "docs"}
    for language, code in FENCE.findall(page.read_text()):
        if named := re.match(r"# ([\w/]+\.\w+)\n", code):
            yield named[1], functools.partial(save, Path(named[1]), code)
        elif language == "python":
            yield code, functools.partial(execute, compile(code, page.name, "exec"), names)
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                quick = not TOO_LONG.match(line) and not NEEDS_MORE.search(line)
                if line.startswith("probegym") and quick:
                    yield line, functools.partial(command, line)


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    sys.path_importer_cache.clear()


def execute(code, names):
    exec(code, names)
    return names


def command(line):
    words = shlex.split(line, comments=True)[1:]
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """An empty folder with examples/. A component that a page adds is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    known = set(KINDS)
    yield
    for name in KINDS.keys() - known:
        del KINDS[name]


@pytest.mark.long
@pytest.mark.parametrize("page", PAGES[1:], ids=lambda page: page.name)
def test_a_pages_examples_run(page, reader):
    for _, step in steps(page):
        step()


@pytest.mark.long
def test_the_readmes_gradient_is_the_one_that_it_states(reader):
    (names,) = [step() for _, step in steps(PAGES[0])]
    both = jax.jit(jax.value_and_grad(names["signal_to_noise"]))
    value, slope = map(float, both(1.0))
    assert [value, slope] == pytest.approx([8.65, 4.7], abs=0.05)
    assert slope == pytest.approx(float(both(1.05)[0] - both(0.95)[0]) / 0.1, rel=0.03)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text()))
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_to_one_place(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchors(target).count(anchor) == 1, f"{path}#{anchor}"


@functools.cache
def sources():
    return {path: path.read_text() for layer in LAYERS for path in (ROOT / layer).rglob("*.py")}


def test_the_code_names_only_pages_that_exist():
    named = {page for text in sources().values() for page in re.findall(r"docs/\S+?\.md", text)}
    assert {page for page in named if not (ROOT / page).exists()} == set()


def test_every_stored_format_is_documented():
    pattern = r'(?m)^FORMAT\b.* = "(probegym/[a-z-]+)'
    stored = {name for text in sources().values() for name in re.findall(pattern, text)}
    assert stored == set(
        re.findall(r"`(probegym/[a-z-]+)`", (ROOT / "docs/formats.md").read_text())
    )


def numbers(text):
    """Those of a cell, such as 2²⁵, 4 MiB and 20 million."""
    raised = "⁰¹²³⁴⁵⁶⁷⁸⁹"
    units = {"": 1, " million": 10**6, " KiB": 2**10, " MiB": 2**20, " GiB": 2**30}
    for base, power, unit in re.findall(rf"(\d[\d,]*)([{raised}]*)({'|'.join(units)[1:]}|)", text):
        exponent = int(power.translate(str.maketrans(raised, "0123456789")) or 1)
        yield int(base.replace(",", "")) ** exponent * units[unit]


def limits(text):
    """The public constants MAX_… of a module, where they are plain arithmetic."""
    for line in re.findall(r"(?m)^[A-Z_, ]*\bMAX_[A-Z_, ]* = [\d_ ,.*e]+$", text):
        found = {}
        exec(line, {}, found)
        yield from ((name, value) for name, value in found.items() if name.startswith("MAX_"))


def test_every_limit_in_the_code_stands_in_its_suites_rows_of_the_table():
    table = (ROOT / "docs/formats.md").read_text().partition("## Limits")[2]
    stated, missing, count = {}, [], 0
    for suite, cell in re.findall(r"(?m)^\| `?(\w+)`? \|.*\| (.*) \|$", table):
        stated.setdefault(suite, Counter()).update(numbers(cell))
    for path, text in sources().items():
        suite = next((part for part in path.relative_to(ROOT).parts if part in SUITES), "All")
        for name, value in limits(text):
            count += 1
            if name in NO_REFUSALS.get(suite, ()):
                continue
            stated[suite][value] -= 1
            if stated[suite][value] < 0:
                missing.append(f"{path.relative_to(ROOT)}: {name} = {value:,}")
    assert count > 50
    assert not missing, "Add these to the table of limits in docs/formats.md"


@pytest.mark.long
def test_the_readmes_picture_can_be_made_again(tmp_path):
    runpy.run_path(str(ROOT / "examples/suites.py"))["main"](tmp_path / "suites.png")
    made, kept = (path / "suites.png" for path in (tmp_path, ROOT / "docs"))
    assert math.isclose(made.stat().st_size, kept.stat().st_size, rel_tol=0.2)


@pytest.mark.long
def test_defocus_and_occupancy_are_recovered():
    example = runpy.run_path(str(ROOT / "examples/recover_defocus.py"))
    assert (abs(example["estimate"] - example["TRUTH"]) < 3 * example["error"]).all()
    assert example["error"][0] < 1
    assert example["error"][1] < 0.02


def test_type_checkers_see_every_public_name():
    declared = re.findall(r"\b(\w+) as \1\b", (ROOT / "probegym/__init__.py").read_text())
    assert sorted(declared) == probegym.__all__
    bare = {name for name in declared if not getattr(probegym, name).__doc__}
    assert bare - {"rollout", "FindingType"} == set()
