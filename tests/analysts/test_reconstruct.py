import copy

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial import KDTree

import probegym as pg
from probegym.analysts.crystal.robust.parents import parents
from probegym.analysts.crystal.robust.problem import Problem
from probegym.analysts.crystal.robust.tracks import correspond, huber, huber_loss
from probegym.benchmarks.crystal import distortions
from probegym.physics.crystal.crystal import read_crystal
from probegym.physics.crystal.generator import generate_balanced
from support import perovskite, shared

STANDARD = pg.read_cameras("standard")
PARENT = pg.generate_crystal(4, group=136).crystal


def problem(crystal, cameras=STANDARD, noise=0.003, seed=0):
    seen = pg.Projections.of(crystal, cameras, noise, np.random.default_rng(seed))
    return Problem(seen, cameras, crystal.cell_a)


def worst(found, truth):
    assert sorted(found.crystal.numbers) == sorted(truth.numbers)
    return KDTree(found.crystal.positions_a).query(truth.positions_a)[0].max()


@pytest.mark.parametrize("method", ["huber", "atomic", "collective"])
def test_the_published_example_gives_the_published_keys(method):
    record = pg.reconstruct(shared("oracle/silicon_projections.json"), method).record()
    assert set(record) == {"method", "selected_configuration", "prediction", "diagnostics"}
    assert (record["prediction"]["label"], record["prediction"]["space_group"]) == ("cubic", 225)
    names = {"huber": "huber_adaptive_6", "atomic": "split_4", "collective": "atom_or_mode_split"}
    assert record["selected_configuration"] == names[method]
    extras = {
        "base",
        "delta",
        "observation_errors",
        "support",
        "error_support",
        "parent_hypothesis",
    }
    assert (extras <= set(record["prediction"])) == (method != "huber")


def test_huber_finds_the_minimum_that_scipy_does():
    given = problem(read_crystal(perovskite()), noise=0.01)
    given.seen.xy_a[3, 2] += 0.2
    tracks = correspond(given.seen, STANDARD, True)
    fit = huber(tracks)

    def loss(x):
        return huber_loss(
            np.linalg.norm(tracks.misses(x.reshape(-1, 3)), axis=-1), fit.sigma_a
        ).sum()

    plain = tracks.positions(np.ones((5, 5)))
    theirs = minimize(lambda x: 1e4 * loss(x), plain.ravel()).x.reshape(-1, 3)
    assert abs(fit.positions_a - theirs).max() < 0.1 * abs(plain - theirs).max()


def test_a_perovskites_modes_are_those_of_group_theory():
    parent = parents(read_crystal(perovskite()), [0.01])[-1]
    # At Γ they are 4 T1u + T2u, and one T1u is the global shift.
    assert (parent.free.shape[1], sorted(b.shape[1] for b in parent.blocks)) == (3, [3, 9])


def test_atomic_tells_a_moved_atom_from_a_wrong_centroid():
    moved = copy.deepcopy(PARENT)
    moved.positions_a[3] += (0.04, -0.03, 0.05)
    given = problem(moved)
    given.seen.xy_a[4, 7] += 0.08
    found = pg.reconstruct(given.record())
    (atom,), ((_, view),) = found.details["support"], found.details["error_support"]
    assert np.allclose(found.details["delta"][atom], (0.04, -0.03, 0.05), atol=0.008)
    assert (view, found.details["parent_hypothesis"]["space_group"]) == (4, 136)
    assert found.crystal_system == "triclinic"


@pytest.mark.long
def test_symmetry_cuts_the_error():
    pool, rng = [one.crystal for one in generate_balanced(range(28))], np.random.default_rng(0)
    chosen = distortions.pick_parents(pool, 3, 0, ("orthorhombic", "hexagonal", "cubic"))

    def cut(cases, before, after):
        errors = [[distortions.outcome(case, m)[0] for m in (before, after)] for case in cases]
        return 1 - np.divide(*np.mean(errors, axis=0)[::-1])

    atomic = [case for own in chosen for case in list(distortions.atomic_cases(own, rng))[3::15]]
    assert cut(atomic, "huber", "atomic") > 0.36
    modes = [case for own in chosen for case in distortions.collective_cases(own, rng)]
    assert cut(modes, "atomic", "collective") > 0.15


@pytest.mark.parametrize("views", [2, 3, 9])
def test_any_number_of_views_will_do(views):
    cameras = pg.read_cameras(np.random.default_rng(1).uniform(-180, 180, (views, 3)))
    truth = read_crystal(perovskite())
    found = pg.reconstruct(problem(truth, cameras).record())
    assert found.space_group == 221
    assert worst(found, truth) < 0.01


def test_missing_and_spurious_points_are_counted_when_allowed():
    given = problem(PARENT).record()
    for view, rows in zip(given["observations"][:3], ([0, 5], [2], [1]), strict=True):
        for key in view:
            view[key] = np.delete(view[key], rows, axis=0).tolist()
    for view in given["observations"][3:]:
        view["xy"].append([1.234, -0.77])
        view["species"].append(view["species"][0])
    with pytest.raises(pg.InputError, match="species counts are unequal"):
        pg.reconstruct(given)
    found = pg.reconstruct(given, incomplete=True)
    assert (found.diagnostics["missing_points"], found.diagnostics["spurious_points"]) == (4, 2)
    assert found.space_group == 136
    assert worst(found, PARENT) < 0.01


def test_an_ambiguous_case_gets_no_label():
    corners = np.array([(0, 0, 0), (2.0, 2, 0), (2, 0, 2), (0, 2, 2)])
    crystal = pg.Crystal(np.full(4, 14), corners, 6 * np.eye(3))
    prediction = pg.reconstruct(problem(crystal, STANDARD[:3]).record()).record()["prediction"]
    assert (prediction["ambiguous"], prediction["label"]) == (True, None)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lattice": [[1, 0, 0], [2, 0, 0], [0, 0, 1]]}, "lattice is singular"),
        ({"lattice": np.diag([1, 1, np.nan])}, "NaN"),
        ({"cameras": STANDARD[[0, 1, 2, 3, 3]]}, "3 and 4 are parallel"),
        ({"cameras": 2 * STANDARD}, "not orthonormal"),
        ({"cameras": STANDARD[::-1]}, "do not fit one structure"),
        ({"cameras": STANDARD[:4]}, "one view for each of 4"),
        ({"extra": 1}, "keys must be exactly"),
        ({"observations": [{"xy": [[0, 0]], "species": ["Si"]}] * 5}, "must be numbers"),
    ],
)
def test_bad_input_is_refused_by_cause(change, cause):
    with pytest.raises(pg.InputError, match=cause):
        pg.reconstruct(problem(PARENT).record() | change)
