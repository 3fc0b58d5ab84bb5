import gc
import os
import shutil
from importlib.metadata import entry_points, version

import pytest
from hypothesis import HealthCheck, settings

from probegym.cli.common import share_cards, use_compile_cache

use_compile_cache()
share_cards()
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
UNOPTIMISED = "jax_disable_most_optimizations"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if a peer or program is missing")
    parser.addoption("--light", action="store_true", help="have XLA optimise less on a CPU")


def pytest_configure(config):
    """Compiling is two thirds of the short tests' time, and `--light` about halves it."""
    # Asking JAX whether it has cards would start it, after which no flag is read.
    if not config.getoption("--light") or entry_points(group="jax_plugins"):
        return
    if version("jaxlib").startswith("0.10."):
        flags = "--xla_backend_optimization_level=1 --xla_cpu_use_fusion_emitters=false"
        os.environ.setdefault("XLA_FLAGS", flags)
    else:
        os.environ[UNOPTIMISED.upper()] = "1"


@pytest.fixture(autouse=True)
def _optimise_what_runs_long(request):
    import jax

    if UNOPTIMISED.upper() in os.environ:
        jax.config.update(UNOPTIMISED, not request.node.get_closest_marker("optimised"))


@pytest.fixture
def missing(request):
    """What to call when an outside program is absent."""
    return pytest.fail if request.config.getoption("--no-skips") else pytest.skip


@pytest.fixture
def mcstas(missing):
    """The folder of the real McStas."""
    from probegym.physics.neutron.installation import home

    return home() or missing("McStas is not installed; run `make peers`")


@pytest.fixture(scope="session")
def task():
    import probegym

    return probegym.make_task("stem/defect_census")


@pytest.fixture(scope="module", autouse=True)
def _release_compiled_code():
    """Each compiled function holds memory maps, of which Linux allows a process only 65,530."""
    import jax

    from probegym.physics import compiling

    yield
    compiling._slots.cache_clear()
    jax.clear_caches()
    gc.collect()


@pytest.fixture
def toy(monkeypatch):
    """Adds the suite of tests/toy.py."""
    import toy

    toy.register(monkeypatch.setitem)
    return toy


@pytest.fixture
def programs(missing):
    """Call it with the programs that a test runs, such as bwrap, pw.x and lmp."""

    def need(*names):
        for name in names:
            if shutil.which(name) is None:
                missing(f"{name} is not installed; see docs/extending.md")

    return need


@pytest.fixture
def provider(monkeypatch):
    """A scripted endpoint on loopback, which `llm:` agents then use."""
    import llm_support

    with llm_support.Provider() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", llm_support.KEY)
        yield server
        server.shutdown()


@pytest.fixture
def own_task(tmp_path):
    """A user's task: the sum of two numbers."""
    home = tmp_path / "tasks/sum"
    (home / "inputs").mkdir(parents=True)
    (home / "inputs/terms.txt").write_text("1.25 30.5\n")
    (home / "prompt.md").write_text("Add the terms. Write answer.json, with total. Use +.\n")
    (home / "prompt_reduced.md").write_text("Add the terms. Write answer.json, with total.\n")
    (home / "task.toml").write_text('[[check]]\nfield = "total"\ntruth = 31.75\nrtol = 1e-3\n')
    return home
