import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import probegym as pg
from support import CHEAP, lopsided

MICROSCOPE = pg.Microscope(
    detectors_mrad=(41, 79),
    defocus_a=20,
    astigmatism_a=8,
    coma_a=300,
    spherical_a=1e4,
    source_fwhm_a=0.3,
    tilt_mrad=(3, 1),
)
SCAN = pg.Scan(start_a=(2.9, 3), end_a=(4.9, 5), shape=(3, 2))
WEIGHTS = np.arange(1.0, 7).reshape(2, 3)
STEPS = [
    ("defocus_a", (), 1e-2),
    ("semiangle_mrad", (), 1e-4),
    ("detectors_mrad", (0, 0), 1e-4),
    ("detectors_mrad", (0, 1), 1e-4),
    ("astigmatism_a", (), 1e-2),
    ("coma_a", (), 1.0),
    ("spherical_a", (), 10.0),
    ("source_fwhm_a", (), 1e-4),
    ("tilt_mrad", (1,), 1e-2),
    ("positions_a", (0, 0), 1e-4),
    ("positions_a", (2, 1), 1e-4),
    ("positions_a", (2, 2), 1e-2),
    ("occupancy", (1,), 1e-4),
    ("rms_a", (0,), 1e-5),
]


def loss(images):
    return jnp.sum(WEIGHTS * images[0, 0] ** 2)


def simulation_by(method):
    numerics = pg.Numerics(method=method, phonons=2, **CHEAP | {"window_a": 5})
    return pg.Simulation(pg.make_specimen(lopsided((5, 5, 12))), MICROSCOPE, SCAN, numerics)


@pytest.mark.long
@pytest.mark.parametrize("method", ["multislice", "prism", "absorptive"])
def test_gradients_match_finite_differences_in_float64(method):
    with jax.enable_x64(True):
        simulation = simulation_by(method)
        parameters = simulation.specimen, simulation.microscope
        value = eqx.filter_jit(lambda p: loss(simulation(*p)))
        assert value(parameters).dtype == jnp.float64
        gradients = eqx.filter_jit(eqx.filter_grad(value))(parameters)
        worst = 0
        for name, index, step in STEPS:
            part = int(hasattr(MICROSCOPE, name))

            def moved(by, name=name, index=index, part=part):
                array = np.array(getattr(parameters[part], name))
                array[index] += by
                return value(eqx.tree_at(lambda p: getattr(p[part], name), parameters, array))

            difference = float(moved(step) - moved(-step)) / (2 * step)
            assert difference != 0, name
            worst = max(worst, abs(getattr(gradients[part], name)[index] / difference - 1))
            assert worst < 0.01, name
        print(method, "worst relative error", worst)

        if method == "multislice":
            chunked = simulation.value_and_grad(loss)
            assert chunked[0] == pytest.approx(float(value(parameters)), rel=1e-9)
            for ours, theirs in zip(*map(jax.tree.leaves, (chunked[1], gradients)), strict=True):
                assert np.allclose(ours, theirs, rtol=1e-7, atol=1e-14)


def test_vmap_gives_a_focal_series_and_a_value_outside_the_layout_raises():
    simulation = simulation_by("absorptive")
    focus = jax.jit(
        jax.vmap(lambda defocus: simulation(microscope=MICROSCOPE.replace(defocus_a=defocus)))
    )
    series = focus(jnp.array([20.0, -10.0]))
    assert np.allclose(series[0], simulation.run().images, rtol=1e-3)
    assert not np.allclose(series[0], series[1], rtol=0.05)
    with pytest.raises(Exception, match="outgrows the window"):
        focus(jnp.array([20.0, 900.0])).block_until_ready()
    with pytest.raises(pg.InputError, match="other atoms"):
        simulation(simulation.specimen.select(np.arange(3)))
    with pytest.raises(Exception, match="aperture is wider"):
        simulation(microscope=MICROSCOPE.replace(semiangle_mrad=30))
