import dataclasses
import json
from importlib import metadata

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from typer.testing import CliRunner

import probegym as pg
from probegym.benchmarks.doctor import installation, run, shared, stem
from probegym.benchmarks.doctor.cases import Job, case, compare, unoptimised_jit
from probegym.cli import app
from support import ROOT

WITHOUT_A_CASE = {"batching": "it only orders the work of other kernels, whose cases run it"}


@pytest.fixture
def command(monkeypatch):
    """Runs the command on these cases, with no outside program on the PATH."""
    monkeypatch.setenv("PATH", "")

    def call(cases, *words):
        monkeypatch.setitem(run.SUITES, "stem", cases)
        return CliRunner().invoke(app, ["doctor", "--only", "stem", *words])

    return call


def compared(function, *arguments):
    own = case(tolerance=1e-6)(lambda rng: Job(function, *arguments))
    return compare(own, jax.local_devices(), jax.local_devices(backend="cpu")[0])


@pytest.mark.parametrize("suite", run.SUITES)
def test_every_kernel_agrees_with_float64(suite, monkeypatch):
    """A CPU would spend most of the time optimising, so there only the shared kernels are."""
    if jax.default_backend() == "cpu" and suite != "shared":
        quick = [dataclasses.replace(own, jit=unoptimised_jit) for own in run.SUITES[suite]]
        monkeypatch.setitem(run.SUITES, suite, quick)
    monkeypatch.setattr(installation, "programs", dict)
    steps = []
    report = pg.doctor(suite, lambda *step: steps.append(step))
    assert report.passed, report.kernels.text()
    assert steps[-1] == (len(report.kernels.checks), len(run.SUITES[suite]))


@pytest.mark.long
def test_every_kernel_agrees_when_compiled_as_for_a_user():
    report = pg.doctor()
    assert report.passed, report.kernels.text()


def test_every_kernel_module_has_a_case_or_a_reason():
    folder = ROOT / "kernels"
    names = {".".join(p.relative_to(folder).with_suffix("").parts) for p in folder.rglob("*.py")}
    covered = {
        module.__name__.removeprefix("probegym.kernels.")
        for cases in run.SUITES.values()
        for own in cases
        for module in own.modules
    }
    assert {name for name in names - covered if "__init__" not in name} == set(WITHOUT_A_CASE)


def test_products_in_tf32_fail_the_command(command, monkeypatch):
    def rounded(x):
        return jax.lax.reduce_precision(x, 8, 10) if x.dtype == jnp.float32 else x

    monkeypatch.setattr(jnp, "matmul", lambda a, b, precision: jnp.dot(rounded(a), rounded(b)))
    result = command([stem.blur_and_shift], "--json")
    record = json.loads(result.stdout)
    assert (result.exit_code, record["passed"]) == (1, False)
    assert 1e-4 < record["kernels"]["checks"][0]["value"] < 3e-3


def test_a_case_that_raises_spares_the_rest(command):
    broken = dataclasses.replace(shared.angles, job=lambda rng: 1 / 0)
    result = command([broken, shared.sobol_points])
    assert result.exit_code == 1
    assert "FAIL  shared/angles: ZeroDivisionError" in result.stdout
    assert "pass  shared/sobol_points" in result.stdout


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.astype(jnp.float32), "is float32, not of 64-bit"),
        (lambda x: (x, jnp.log(x - 2)), "nan is not"),
        (lambda x: 2**24 + x.itemsize + 0 * x.astype(jnp.int32), "1 is not at most"),
    ],
)
def test_a_float32_reference_a_nan_or_another_whole_number_fails(function, reason):
    found = compared(function, np.ones(2))
    assert not found.passed
    assert reason in found.reason


def test_what_is_missing_is_named_and_fails_nothing(command, monkeypatch, tmp_path):
    def version(name, real=metadata.version):
        return real("not-installed" if name == "distributed" else name)

    monkeypatch.setattr(metadata, "version", version)
    monkeypatch.setenv("PROBEGYM_MCSTAS", str(tmp_path))
    result = command([shared.sobol_points])
    lines = {line.split()[0]: line for line in result.stdout.splitlines() if line}
    assert result.exit_code == 0
    assert 'missing: pip install ".[cluster]"' in lines["cluster"]
    assert "missing" not in lines["compmat"]
    assert "missing" in lines["McStas"]
    assert "Install bubblewrap" in lines["bubblewrap"]
    assert "NVIDIA" not in result.stdout


def test_a_driver_without_a_card_in_use_gets_its_cure(monkeypatch, tmp_path):
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(installation, "_unmet", lambda *_: ["jax-cuda12-plugin"])
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    cpu, card = (installation.Device(kind, kind, kind, 2**30) for kind in ("cpu", "gpu"))
    assert 'pip install ".[cuda]"' in installation.unused_card([cpu])
    assert installation.unused_card([card]) is None
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert "JAX_PLATFORMS is cpu" in installation.unused_card([cpu])


def test_an_unknown_suite_is_refused():
    with pytest.raises(pg.InputError, match="Did you mean 'neutron'"):
        pg.doctor("neutrons")
