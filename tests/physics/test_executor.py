import os
import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import probegym as pg
from probegym.physics.compiling import chunk_jit, compiled_ahead


def test_chunks_run_side_by_side_in_order_and_in_the_callers_precision():
    meeting, square = threading.Barrier(2, timeout=30), chunk_jit(jnp.square)

    def work(offset, chunk):
        meeting.wait()
        return square(offset + chunk)

    with jax.enable_x64(True):
        results = list(pg.Executor(2).map(work, np.arange(20.0), np.ones(())))
    assert results == [(i + 1) ** 2 for i in range(20)]
    assert results[0].dtype == np.float64


def test_an_error_in_a_chunk_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(pg.Executor().map(lambda chunk: 1 / chunk, [1, 0, 1]))


def test_gradients_add_up_over_chunks():
    value, gradient = pg.Executor().value_and_grad(
        lambda w, x: jnp.sum(w**2 * x), jnp.array(3.0), np.arange(6.0).reshape(3, 2)
    )
    assert (value, gradient) == (9 * 15, 6 * 15)


def test_several_devices_share_the_work_and_importing_changes_no_setting():
    script = """
import ase, jax, threading, numpy as np
before = dict(jax.config.values)
import probegym as pg
[getattr(pg, name) for name in pg.__all__]
assert all(jax.config.values[name] == value for name, value in before.items())
meeting = threading.Barrier(3, timeout=30)
device = lambda x, i: (meeting.wait(), (x + i).device.id)[1]
assert set(map(int, pg.Executor().map(device, range(3), np.ones(1)))) == {0, 1, 2}
gold = pg.make_specimen(ase.Atoms("Au", cell=[5] * 3, pbc=True))
job = gold, None, pg.Scan(shape=(4, 4)), pg.Numerics(phonons=4, window_a=5)
assert np.allclose(pg.Simulation(*job).run().image, pg.Simulation(*job, pg.Executor(1)).run().image)
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_a_users_arctangent_survives_compilation():
    x = np.linspace(-3, 3, 2048, dtype=np.float32)
    np.testing.assert_allclose(compiled_ahead(jnp.arctan, x)(), np.arctan(x), atol=1e-6)
    value = pg.Executor().value_and_grad(lambda p, x: jnp.arctan(p * x).var(), jnp.ones(()), [x])[0]
    assert float(value) == pytest.approx(np.arctan(x).var(), rel=1e-4)
