import importlib
import linecache

from probegym.benchmarks.sources import source_text


def test_a_scripts_source_takes_in_the_users_modules_and_no_installed_one(tmp_path, monkeypatch):
    files = {
        "lab_agent/__init__.py": "",
        "lab_agent/main.py": "import json, numpy\ndef run(t):\n from .steps import go\n",
        "lab_agent/steps.py": "from lab_limits import BIAS as go\nfrom . import main\n",
        "lab_limits.py": "BIAS = 1\n",
    }
    (tmp_path / "lab_agent").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    run = importlib.import_module("lab_agent.main").run
    assert source_text(run) == "".join(files.values())
    (tmp_path / "lab_limits.py").write_text("BIAS = 20\n")
    linecache.checkcache()
    assert "BIAS = 20" in source_text(run)
