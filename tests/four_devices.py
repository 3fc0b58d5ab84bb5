"""Sharded work beside the same on one device. test_devices.py runs this on four host devices."""

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import probegym as pg
import toy
from probegym.benchmarks.cells import Cell
from probegym.benchmarks.runner import run_cells
from probegym.physics import compiling, devices
from support import CHEAP, NARROW, beam, lopsided, part

TASK = toy.Guessing(guesses=4)


def alike(compute, rtol=1e-6):
    """Returns the sharded result, once it has been seen on all four and found equal."""
    everywhere = compute()
    with jax.default_device(jax.devices()[0]):
        alone = compute()
    assert max(len(leaf.devices()) for leaf in jax.tree.leaves(everywhere)) == 4
    for ours, wanted in zip(*map(jax.tree.leaves, (everywhere, alone)), strict=True):
        assert len(wanted.devices()) == 1
        assert np.allclose(ours, wanted, 0, rtol * np.nanmax(np.abs(wanted * 1.0)), equal_nan=True)
    return everywhere


def played(count, noise=0.1, **options):
    instances = pg.make_instances(TASK, seeds=range(count))
    return pg.rollout(TASK.env, instances, toy.Bisect(noise), keep="action.value", **options)


@pytest.mark.parametrize(
    ("count", "options"), [(8, {}), (7, {}), (2, {}), (11, {"parallel": 3, "horizon": 10})]
)
def test_a_rollout_does_not_depend_on_the_devices(count, options):
    assert len(set(alike(lambda: played(count, **options)).scores.tolist())) > 1


def test_each_device_holds_its_own_episodes_and_never_waits_for_another_or_the_host():
    shards = played(8).scores.addressable_shards
    assert [shard.data.shape for shard in shards] == [(2,)] * 4
    program = jax.jit(lambda: played(8).scores).lower().compile().as_text()
    assert not any(word in program for word in ("all-reduce", "all-gather", "callback"))


@pytest.mark.parametrize("count", [8, 7])
def test_a_policys_gradient_is_summed_over_the_devices(count):
    slope = alike(lambda: jax.grad(lambda noise: played(count, noise).scores.mean())(0.1), 1e-5)
    ends = [played(count, np.float32(0.1 + step)).scores.mean() for step in (-1e-3, 1e-3)]
    assert slope == pytest.approx(float(ends[1] - ends[0]) / 2e-3, rel=0.01)


def test_work_stays_where_the_user_has_put_it():
    third = jax.devices()[2]
    assert played(8, jax.device_put(np.float32(0.1), third)).scores.devices() == {third}
    slope = jax.grad(lambda noise: played(8, noise).scores.mean())
    assert slope(jax.device_put(np.float32(0.1), third)).devices() == {third}
    with jax.set_mesh(jax.make_mesh((4,), ("own",))):
        assert devices.shares() == 1


def test_a_grid_compiles_each_agent_once_a_device(monkeypatch):
    lowered, calls = compiling.lowered, []
    monkeypatch.setattr(compiling, "lowered", lambda *args: calls.append(1) or lowered(*args))
    agents = [pg.Agent(toy.Bisect(0.01 * n)) for n in range(1, 4)]
    run_cells([Cell(TASK, agent, range(24)) for agent in agents])
    assert 3 <= len(calls) <= 3 * 4


def test_a_scan_and_its_gradient_are_sharded_by_probes():
    specimen = pg.make_specimen(lopsided())
    numerics = pg.Numerics(phonons=0, slice_a=6, **CHEAP)
    simulation = pg.Simulation(specimen, NARROW, pg.Scan(shape=(3, 3)), numerics)

    def total(moved_a):
        moved = eqx.tree_at(lambda s: s.positions_a, specimen, specimen.positions_a + moved_a)
        return (images := simulation(moved)).sum(), images

    slope, images = alike(lambda: jax.jit(jax.grad(total, has_aux=True))(0.0), 1e-4)
    assert slope != 0
    assert np.allclose(images, simulation.run().images, rtol=1e-3)


def test_rays_are_sharded_by_replicate_and_gradients_by_parameter():
    slit = part("slit", "Slit", 2, xwidth="w", yheight="h")
    spot = part("spot", "PSD_monitor", 2.5, xwidth=0.1, yheight=0.1)
    line = pg.Beamline(beam(slit, spot, w=0.02, h=0.01), steps={"w": 1e-3, "h": 1e-3})

    def intensity(values):
        return line(values, jax.random.key(0))["spot"].intensity

    value, slopes = alike(lambda: jax.jit(jax.value_and_grad(intensity))({"w": 0.02, "h": 0.01}))
    assert slopes["h"] == pytest.approx(float(value) / 0.01, rel=0.03)


def test_a_vector_environment_is_sharded():
    def steps():
        env = gymnasium.make_vec("probegym/Crystal-v0", 3, size=96)
        env.action_space.seed(0)
        env.reset(seed=0)
        rewards = [env.step(env.action_space.sample())[1] for _ in range(4)]
        return jax.tree.leaves(eqx.filter(env._state, eqx.is_inexact_array)), jnp.asarray(
            np.array(rewards)
        )

    alike(steps)


def test_a_step_of_training_keeps_its_chunks_on_the_devices():
    def slope(weights, chunk):
        return jax.grad(lambda w: jnp.sin(w * chunk).sum())(weights)

    executor, chunks = pg.Executor(), list(np.arange(12, dtype="f4").reshape(4, 3))
    wanted = [(chunk * np.cos(chunk)).sum() for chunk in chunks]
    together = executor.stacked(slope, chunks, np.float32(1))
    assert len(together.addressable_shards) == 4
    assert np.allclose(together, wanted, atol=1e-5)
    first = jax.devices()[0]
    apart = list(executor.map(slope, jax.device_put(chunks, first), np.float32(1), fetched=False))
    assert all(result.devices() == {first} for result in apart)
    assert np.allclose(apart, wanted, atol=1e-5)
