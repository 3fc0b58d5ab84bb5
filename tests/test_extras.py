"""An installation without extras works, and each optional feature names the extra that it needs."""

import contextlib
import io
import json
import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SOURCE = ("kernels", "physics", "oracle", "analysts", "envs", "benchmarks", "probegym/cli")
BROUGHT_BY = {
    "pydantic_core": "pydantic",
    "anyio": "mcp",
    "antlr4": "mccode-antlr",
    "cloudpickle": "dask",
    "distributed": "dask",
}
"""Modules whose version a declared package decides."""
OWN_ENVIRONMENT = {"abtem", "cupy"}
"""A peer's jobs run in the peer's Python."""
COMMANDS = {
    "run grid.toml --scheduler tcp://127.0.0.1:1 --out dask": "cluster",
    "crystal controls": "forest",
    "stem import a.dm4 -o a.h5": "formats",
    "serve stm/P1 --out served": "llm",
    "eval compmat/spin_waves --agent llm:any --seeds 0:1": "llm",
    f"neutron run {ROOT / 'examples/guide.instr'}": "mcstas",
    "stem train-agent dqn -o dqn": "rl",
    "compmat stage release/tasks/a -o staged": "compmat",
}


def names(requirements):
    """Of those that apply here when no extra is asked for."""
    found = map(Requirement, requirements or ())
    usual = (own for own in found if not own.marker or own.marker.evaluate({"extra": ""}))
    return {canonicalize_name(own.name) for own in usual}


def owners():
    found = metadata.packages_distributions() | {"stable_baselines3": ["stable-baselines3"]}
    return {module: set(map(canonicalize_name, own)) for module, own in found.items()}


def test_each_import_is_declared_and_an_optional_one_waits_until_it_is_used():
    core, owner = names(PROJECT["dependencies"]), owners()
    optional = set().union(*map(names, PROJECT["optional-dependencies"].values()))
    passed_over = {"probegym", *sys.stdlib_module_names, *OWN_ENVIRONMENT}
    for path in (path for folder in SOURCE for path in (ROOT / folder).rglob("*.py")):
        text = path.read_text("utf-8")
        assert "pip install" not in text or path.name == "errors.py", f"{path}: use need_extra"
        for line in re.finditer(r"(?m)^( *)(import [\w.]+( as \w+)?$|from [\w.]+ import )", text):
            if (module := re.split(r"[ .]", line[2])[1]) in passed_over:
                continue
            packages = {BROUGHT_BY[module]} if module in BROUGHT_BY else owner[module]
            assert packages & (core | optional), f"{path} imports {module}, which is not declared"
            if not packages & core:
                assert line[1], f"{path} imports {module} before it is used"
                # A job's worker is started by a comparison, which asks for the extra.
                assert "need_extra(" in text or path.stem.endswith("_jobs"), path


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """What each command said, in a Python that has only what `pip install .` brings."""
    folder = tmp_path_factory.mktemp("bare")
    ran = subprocess.run(
        [sys.executable, __file__], cwd=folder, capture_output=True, text=True, timeout=600
    )
    assert ran.returncode == 0, ran.stderr
    return json.loads((folder / "said.json").read_text())


@pytest.mark.parametrize("command", COMMANDS, ids=lambda own: "-".join(own.split()[:2]))
def test_a_feature_names_its_extra(bare, command):
    status, said = bare[command]
    assert status == 2
    assert re.fullmatch(rf'Error: This needs \w+\. .* "\.\[{COMMANDS[command]}\]"\n', said)
    assert COMMANDS[command] in PROJECT["optional-dependencies"]


def uninstall_extras():
    core, pending = {"probegym"}, names(PROJECT["dependencies"])
    while pending:
        core.add(name := pending.pop())
        for own in map(Requirement, metadata.requires(name) or ()):
            if canonicalize_name(own.name) in names([str(own)]) - core:
                pending.add(canonicalize_name(own.name))
    for module, packages in owners().items():
        if not packages & core and module not in sys.stdlib_module_names:
            sys.modules[module] = None


def main():
    uninstall_extras()
    import probegym as pg
    from probegym import cli

    def run(command):
        sys.argv[1:] = command.split()
        with contextlib.redirect_stderr(io.StringIO()) as said, pytest.raises(SystemExit) as end:
            cli.main()
        return end.value.code, said.getvalue()

    for command in ("list", "eval compmat/pw_deck --agent answer_key --seeds 0:1 --out run"):
        assert (ending := run(command))[0] == 0, ending
    assert run("report run")[0] == 0
    for name in pg.__all__:
        getattr(pg, name)
    Path("a.dm4").write_bytes(b"\0")
    Path("grid.toml").write_text('tasks = "compmat/pw_deck"\nagents = "answer_key"\nseeds = [0]')
    Path("release/tasks/a").mkdir(parents=True)
    Path("release/tasks/a/task.yaml").write_text("{}")
    sys.modules["yaml"] = None  # Flax and Orbax bring it today.
    Path("said.json").write_text(json.dumps({command: run(command) for command in COMMANDS}))


if __name__ == "__main__":
    main()
