"""Tune aperture, detector angles and defocus by gradient, to see one defect for the least dose.

The defect is one La atom in a Sr column of SrTiO3, below the surface. For Poisson counts the ideal
observer's d′² is 4·dose·∫(√with − √without)² dA, so the integral is the detectability per dose.
The defocus comes to balance the lens's spherical aberration, and the angles run to their bounds,
since this defect gains from every electron. The absorptive model is rough at such low angles, so
check a result with method="multislice".
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ase.spacegroup import crystal

import probegym as pg

SPHERICAL_A, STEP_A, STEPS = 1e5, 0.2, 30
# Aperture, inner angle and outer angle in mrad, and defocus in Å. The bounds keep the detector
# clear of the direct beam.
NAMES = ("semiangle_mrad", "inner_mrad", "outer_mrad", "defocus_a")
LOW, START, HIGH = jnp.array([[10.0, 32, 80, -20], [15, 68, 100, 0], [28, 76, 130, 70]])

sites = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0)]
perfect = crystal(["Sr", "Ti", "O"], sites, spacegroup=221, cellpar=3.905).repeat((3, 3, 4))
doped = perfect.copy()
doped.numbers[np.linalg.norm(doped.positions - 3.905, axis=1).argmin()] = 57


def microscope(values):
    return pg.Microscope(
        semiangle_mrad=values[0],
        detectors_mrad=values[1:3],
        defocus_a=values[3],
        spherical_a=SPHERICAL_A,
    )


# The layout is made for the most demanding microscope, and serves all the others.
scan = pg.Scan(start_a=(2.305, 2.305), end_a=(5.505, 5.505), shape=(16, 16))
numerics = pg.Numerics(method="absorptive", window_a=12)
rms_a = {"Sr": 0.084, "Ti": 0.06, "O": 0.085}
simulations = [
    pg.Simulation(pg.make_specimen(atoms, rms_a=own), microscope(HIGH), scan, numerics)
    for atoms, own in ((perfect, rms_a), (doped, rms_a | {"La": 0.084}))
]


@jax.jit
@jax.value_and_grad
def log_detectability(shares):
    """The logarithm of d′² for one electron per Å², with each value as a share of its range."""
    own = microscope(LOW + shares * (HIGH - LOW))
    without, with_defect = (jnp.sqrt(simulation(microscope=own)) for simulation in simulations)
    return jnp.log(4 * STEP_A**2 * jnp.sum((with_defect - without) ** 2))


shares = (START - LOW) / (HIGH - LOW)
optimiser = optax.adam(optax.cosine_decay_schedule(0.12, STEPS), b1=0.5)
state, history = optimiser.init(shares), []
for _ in range(STEPS):
    value, gradient = log_detectability(shares)
    history.append((25 / np.exp(value), LOW + shares * (HIGH - LOW)))
    change, state = optimiser.update(-gradient, state)
    shares = jnp.clip(shares + change, 0, 1)

for label, (dose, values) in (("before", history[0]), ("after", history[-1])):
    settings = ", ".join(f"{name} {value:.1f}" for name, value in zip(NAMES, values, strict=True))
    print(f"{label}: d′ = 5 needs {dose:,.0f} e/Å² at {settings}")
