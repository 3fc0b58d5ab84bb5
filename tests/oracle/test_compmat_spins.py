"""The families of spins and electrons, and their references against the prompts' own words."""

import itertools
import json

import numpy as np
import pytest
from ase.build import bulk
from ase.neighborlist import neighbor_list

from compmat_support import check_family, failed, verdict_of
from probegym.oracle.compmat.magnet_runs import draw_runs
from probegym.oracle.compmat.problem import answer_file, draw_problem
from probegym.physics.compmat.decks.vasp import read_poscar
from probegym.physics.compmat.magnets import neel_magnet
from probegym.physics.compmat.monte_carlo import binder_crossing, spin_monte_carlo
from probegym.physics.crystal.crystal import Crystal
from probegym.physics.crystal.symmetry import space_group
from probegym.physics.errors import InputError

pytestmark = pytest.mark.optimised

FAMILIES = (
    *("exchange", "spin_waves", "berry_phase", "landau_devonshire", "substitutions"),
    *("spin_splitting", "workflow_ferroelectric", "workflow_altermagnet"),
)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_worked_solution_passes_and_wrong_approaches_fail(name):
    check_family(name, 0)


@pytest.mark.parametrize(("name", "path"), [("neel_point", "magnet"), ("workflow_magnet", "runs")])
def test_monte_carlo_finds_the_stored_neel_point(name, path):
    """One lattice for both, so that they share their compiled sweeps."""
    staged = (draw_problem(name, "heldout", seed).files[f"{path}.json"] for seed in range(20))
    check_family(name, next(seed for seed, text in enumerate(staged) if '"bcc"' in text))


def test_the_total_moment_of_an_antiferromagnet_never_orders():
    bonds, exchange, spins = neel_magnet("bcc", [-1.0, 0.1], 1.0)
    staggered = spin_monte_carlo(bonds, exchange, spins, np.linspace(10, 30, 16), 6, sweeps=160)
    assert staggered.binder == pytest.approx(2 / 3, abs=0.005)
    with pytest.raises(InputError, match="do not cross"):
        binder_crossing(bonds, exchange, abs(spins), sweeps=32)


def test_planted_exchange_is_recovered_and_pairs_count_once():
    atoms, planted = bulk("Fe", "bcc", 3.0, cubic=True).repeat((4, 2, 2)), [-7.0, 2.5]
    runs = draw_runs(np.random.default_rng(0), atoms, planted, 1.5)
    assert runs.exchange_mev == pytest.approx(planted, 1e-6)
    i, j, lengths = neighbor_list("ijd", atoms, 3.1)
    rest = []
    for run in json.loads(runs.files["runs.json"])["runs"]:
        signs = np.sign(run["moments"])
        pairs = (np.where(lengths < 2.9, *planted) * signs[i] * signs[j])[i > j].sum()
        rest += [run["energy_ev"] + 2e-3 * 1.5**2 * pairs] * (run["name"] != runs.rejected)
    assert np.ptp(rest) < 1e-7


def test_the_spin_waves_method_passes_in_plain_numpy():
    problem = draw_problem("spin_waves", "heldout", 0)
    given = json.loads(problem.files["magnet.json"])
    k, signs = np.array([[0, 0, 0], *given["k"]]), np.array(given["signs"])
    sums = np.zeros((len(k), len(signs), len(signs)), complex)
    for (i, j, *cell), value in zip(given["bonds"], given["exchange_mev"], strict=True):
        sums[:, i, j] += value * np.exp(2j * np.pi * k @ cell)
    sums += sums.conj().mT
    matrices = 2 * given["spin"] * (np.diag(sums[0] @ signs) - signs[:, None] * sums[1:])
    values = np.linalg.eigvals(matrices).real
    last = values[-1]
    answer = {
        "energies_mev": abs(values),
        "splitting_mev": min(last[last > 0]) + max(last[last < 0]),
    }
    assert not failed(verdict_of(problem, answer_file(answer)))


def test_the_altermagnet_workflow_passes_without_any_use_of_symmetry():
    problem = draw_problem("workflow_altermagnet", "heldout", 0)
    atoms, given = read_poscar(problem.files["POSCAR"]), json.loads(problem.files["model.json"])
    spins, k = np.array(given["spins"]), np.array(list(itertools.product(range(3), repeat=3))) / 3
    i, j, cells = neighbor_list("ijS", atoms, given["cutoff_a"])
    assert spins.sum() == 0
    assert (abs(spins[i]) + abs(spins[j]) == 1).all()
    assert (np.bincount(i) == 6).all()
    found = {}
    for choice in itertools.combinations(np.flatnonzero(spins == 0), given["count"]):
        doped, matrices = (
            np.isin(range(len(atoms)), choice),
            np.zeros((len(atoms),) * 2 + (27,), complex),
        )
        hoppings = np.where(doped[i] | doped[j], given["dopant_hopping_ev"], given["hopping_ev"])
        np.add.at(matrices, (i, j), -hoppings[:, None] * np.exp(2j * np.pi * cells @ k.T))
        levels = np.where(doped, given["dopant_level_ev"], given["anion_level_ev"] * (spins == 0))
        up, down = (
            np.linalg.eigvalsh(matrices.T + np.diag(levels - sign * spins * given["exchange_ev"]))
            for sign in (1, -1)
        )
        crystal = Crystal(atoms.numbers + doped, atoms.positions, atoms.cell.array)
        rms = 1e3 * np.sqrt(np.mean((up - down) ** 2))
        found.setdefault(space_group(crystal, 1e-3), []).append(rms)
    answer = {
        "counts": {group: len(own) for group, own in found.items()},
        "splittings_mev": [max(found[group]) for group in sorted(found)],
    }
    assert not failed(verdict_of(problem, answer_file(answer)))
