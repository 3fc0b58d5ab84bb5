"""Cases for the materials solvers, which run in float64 but for Monte Carlo.

Their tolerances leave room for another library's eigenvectors, and none for float32.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from probegym.benchmarks.doctor.cases import Job, Rng, case, narrow_jit, plain_jit
from probegym.kernels.compmat import (
    bonds,
    dielectric,
    heisenberg,
    hermitian,
    landau,
    lanes,
    near_field,
    phonons,
    potentials,
    saddles,
    spin_waves,
    tight_binding,
    transmission,
)
from probegym.physics.compmat.bonds import make_bonds

double = partial(case, tolerance=1e-10, bits=64)


def _cubic_magnet(side: int) -> heisenberg.Colouring:
    """A ferromagnet, coloured as a chessboard."""
    order = np.argsort(np.indices([side] * 3).sum(0).ravel() % 2, stable=True)
    places = order.argsort().reshape([side] * 3)
    others = [np.roll(places, step, axis).ravel()[order] for axis in range(3) for step in (-1, 1)]
    neighbours = np.reshape(others, (6, 2, -1)).swapaxes(0, 1)
    fields: Any = neighbours, np.ones(neighbours.shape), np.full(side**3, side**-3)
    return heisenberg.Colouring(*fields)


@double(spin_waves, hermitian)
def magnons(rng: Rng) -> Job:
    """A ferrimagnetic chain of three sites."""
    table = np.zeros((3, 3, 3))
    table[[0, 1, 1, 2, 2, 0], [1, 0, 2, 1, 0, 2], [0, 0, 0, 0, 1, 2]] = -2, -2, -1.5, -1.5, 1, 1
    offsets, spins = np.array([[0], [1], [-1]]), np.array([2.5, -1, 1.5])
    return Job(spin_waves.signed_energies, table, offsets, spins, rng.uniform(0.1, 0.5, (1, 64)))


@case(heisenberg, tolerance=1.5e-2)
def monte_carlo(rng: Rng) -> Job:
    """Each precision draws its own numbers, so this compares means, within their scatter.

    That hides an error as small as TF32's, as it does in any run.
    """

    def work(lattice: heisenberg.Colouring, spins: Array, kt: Array, sweeps: Array) -> Any:
        return list(heisenberg.sample(lattice, spins, kt, jax.random.key(0), sweeps)[1].mean(1))

    spins = np.broadcast_to(np.array([0.0, 0, 1])[:, None], (64, 3, 64))
    return Job(work, _cubic_magnet(4), spins, np.full(64, 0.8), np.int32(100))


@double(tight_binding, bonds, jit=narrow_jit)
def haldane_model(rng: Rng) -> Job:
    def work(model: tight_binding.TightBinding, k: Array, fermi: Array) -> Any:
        return (
            tight_binding.bands(model, k),
            tight_binding.berry_phase(model, 1, k[0], 0, 16),
            tight_binding.hall_conductivity(model, fermi, 0.1 * fermi, k[0], 8),
        )

    near = [[0, 1, 0, 0], [0, 1, -1, 0], [0, 1, 0, -1]]
    far = [[site, site, *offset] for site in (0, 1) for offset in ((1, 0), (-1, 1), (0, -1))]
    hoppings = np.repeat([-1, 0.15j, -0.15j], 3)
    fields: Any = np.concatenate([hoppings, hoppings.conj()]), np.array([[1, 1], [2, 2]]) / 3
    model = tight_binding.TightBinding(make_bonds(near + far, 2, both_ways=True), *fields)
    return Job(work, model, rng.random((16, 2)), 0.3)


@double(phonons, dielectric, jit=plain_jit)
def polar_phonons(rng: Rng) -> Job:
    """A chain of two ions, each also held to its site."""

    def work(constants: Any, masses_amu: Array, q: Array, *infrared: Any) -> Any:
        return (
            phonons.frequencies(constants, masses_amu, q),
            dielectric.permittivity(constants, masses_amu, *infrared),
        )

    root = rng.normal(size=(3, 3))
    springs: Any = np.multiply.outer([-1, -0.6, 1, 1] * 2, root @ root.T + np.eye(3))
    pairs = make_bonds([[0, 1, 0], [0, 1, -1], [0, 0, 0], [1, 1, 0]], 2, both_ways=True)
    infrared = np.multiply.outer([2.7, -2.7], np.eye(3)), 20.0, 5.0, np.linspace(50, 1200, 32)
    constants, q = phonons.ForceConstants(pairs, springs), rng.random((4, 1))
    return Job(work, constants, np.array([28.1, 12.0]), q, *infrared)


@double(transmission, lanes, tolerance=1e-9)
def phonon_transmission(rng: Rng) -> Job:
    """A strip two atoms wide, with two layers of other masses."""
    onsite: Any = np.array([[4.0, -1], [-1, 4]])
    coupling: Any = -np.eye(2)
    layers = onsite + rng.uniform(-0.5, 0.5, (2, 2, 1)) * np.eye(2)
    lead = transmission.Lead(onsite, coupling)
    junction = transmission.Junction(lead, layers, coupling[None], lead)
    return Job(transmission.transmission, junction, np.linspace(1.1, 2.6, 16))


@double(near_field)
def near_field_flux(rng: Rng) -> Job:
    """Between two plates of SiC, 50 nm apart."""
    cm = np.linspace(700, 1050, 16)
    permittivity = 6.7 * (969**2 - cm**2 - 4.76j * cm) / (793**2 - cm**2 - 4.76j * cm)
    bodies = np.stack([permittivity, permittivity])
    return Job(near_field.spectral_flux, bodies, cm, 50.0, np.array([320.0, 300]))


@double(landau)
def ferroelectric(rng: Rng) -> Job:
    return Job(landau.equilibrium, 6.6e5, 381.0, -8e8, 8e9, np.linspace(200, 450, 16))


@double(potentials, jit=plain_jit)
def embedded_atoms(rng: Rng) -> Job:
    """The energy and forces of eight atoms of copper."""
    copper = potentials.SecondMomentEam(0.0855, 1.224, 10.96, 2.278, 2.556, 4.0, 5.0)
    pairs = make_bonds(np.pad(np.transpose(np.triu_indices(8, 1)), ((0, 0), (0, 3))), 8)
    cell_a: Any = 20 * np.eye(3)
    positions_a = rng.normal(2.556 * np.indices((2, 2, 2)).reshape(3, -1).T, 0.1)
    work = jax.value_and_grad(lambda x, energy: energy(x))
    return Job(work, positions_a, potentials.Energy(copper, pairs, cell_a))


@double(saddles, jit=plain_jit)
def saddle_search(rng: Rng) -> Job:
    """A hop between two wells, along a curved valley."""

    def energy(places: Array) -> Any:
        x, y = places[0]
        return 0.5 * (x**2 - 1) ** 2 + 2 * (y - 0.3 * x**2) ** 2

    def work(*search: Any) -> Any:
        found = saddles.saddle(energy, *search)
        return found.barrier_ev, found.prefactor_thz, found.converged

    start, end = np.array([[[-0.9, 0.2]], [[1.1, 0.4]]])
    return Job(work, start, end, np.array([63.5]), np.array([True]))
