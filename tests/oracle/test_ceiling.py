import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ase.build import bulk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

import probegym as pg
from probegym.benchmarks.crystal.peers import numpy_triangulation
from probegym.kernels.crystal.triangulation import soft_phantoms
from probegym.physics.crystal.cameras import condition
from probegym.physics.crystal.generator import generate_balanced
from support import perovskite, shared

STANDARD = pg.read_cameras("standard")


def cloud(points, numbers=None):
    numbers = np.full(len(points), 8) if numbers is None else numbers
    return pg.Crystal(numbers, np.array(points, float), 20 * np.eye(3))


def same_points(one, other, within=1e-8):
    trees = [KDTree(np.column_stack([own[1], 10.0 * own[0]])) for own in (one, other)]
    return trees[0].n == trees[1].n and trees[0].query(trees[1].data)[0].max() < within


@given(st.integers(0, 2**31), st.integers(2, 7), st.booleans())
def test_it_agrees_with_numpy_and_the_certificate_never_errs(seed, views, on_axes):
    rng = np.random.default_rng(seed)
    cameras = STANDARD[:views] if on_axes else pg.read_cameras(rng.uniform(-180, 180, (views, 3)))
    # Atoms on a coarse grid share coordinates, which is what makes phantoms.
    grids = [np.unique(rng.integers(4, size=(rng.integers(1, 40), 3)), axis=0) for _ in range(3)]
    crystals = [cloud(grid, rng.choice([8, 26], len(grid))) for grid in grids]
    seen = [pg.Projections.of(crystal, cameras, 0, rng) for crystal in crystals]
    found = pg.triangulate(seen, cameras, 1e-4)
    for crystal, one, points in zip(crystals, seen, found, strict=True):
        assert same_points(points, numpy_triangulation(*one, cameras, 1e-4), 1e-4)
        truth = KDTree(np.column_stack([crystal.positions_a, crystal.numbers]))
        real = truth.query(np.column_stack(points[::-1]))[0] < 1e-6
        certificate = pg.certify(one, points, cameras, 1e-4)
        assert real.sum() == len(crystal.numbers)
        assert certificate.consistent
        assert real[certificate.atom].all()
        assert not real[certificate.phantom].any()
        assert certificate.fixed or not real.all()


def test_a_tetrahedron_is_ambiguous_along_its_cubes_axes():
    crystal = cloud([(0, 0, 0), (2, 2, 0), (2, 0, 2), (0, 2, 2)])

    def certificate(cameras):
        seen = pg.Projections.of(crystal, cameras)
        return pg.certify(seen, pg.triangulate([seen], cameras)[0], cameras)

    assert not certificate(STANDARD[:3]).fixed
    assert len(certificate(STANDARD[:3]).record()["undecided"]) == 8
    assert certificate(STANDARD[:4]).fixed
    smooth = soft_phantoms(crystal.positions_a, crystal.numbers, STANDARD[:3], jnp.float32(0.05))
    assert smooth == pytest.approx(4, abs=1e-3)


def test_elimination_names_a_phantom_and_notices_views_that_disagree():
    crystal = cloud([(0, 0, 0), (2, 2, 0), (2, 0, 2), (0, 2, 2), (0, 0, 2), (0, 2, 0)])
    seen = pg.Projections.of(crystal, STANDARD[:3])
    certificate = pg.certify(seen, pg.triangulate([seen], STANDARD[:3])[0], STANDARD[:3])
    assert certificate.fixed
    assert np.allclose(sorted(certificate.record()["phantoms"], key=sum), [(2, 0, 0), (2, 2, 2)])
    seen.xy_a[2, 0] += 0.5
    assert not pg.certify(seen, pg.triangulate([seen], STANDARD[:3])[0], STANDARD[:3]).consistent


def test_sizes_compile_nothing_and_a_thousand_atoms_are_exact(caplog):
    crystals = [one.crystal for one in generate_balanced(range(7))]
    crystals += pg.read_crystals(bulk("Si", cubic=True).repeat(5))
    seen = [pg.Projections.of(crystal, STANDARD) for crystal in crystals]
    pg.triangulate(seen[:1])
    with jax.log_compiles():
        found = pg.triangulate(seen * 5)
    assert "Compiling" not in caplog.text
    for crystal, points in zip(crystals * 5, found, strict=True):
        assert same_points(points, (crystal.numbers, crystal.positions_a))


def test_the_published_ceiling_reproduces():
    crystals = pg.read_crystals(shared("oracle/eval.extxyz"))
    for tolerance in (0.01, 0.15):
        found = pg.ceiling(crystals, tolerance_a=tolerance).record()
        assert (found["n"], found["system_accuracy"], found["group_accuracy"]) == (210, 1, 1)
    first = pg.ceiling(crystals, tolerance_a=0.15, keep="first")
    assert (first.system_accuracy, first.group_accuracy) == pytest.approx((200 / 210, 198 / 210))
    pairs = pg.ceiling(crystals, views=2)
    assert (pairs.system_accuracy, pairs.group_accuracy) == pytest.approx((0.921, 0.845), abs=1e-3)


def test_noise_moves_points_within_its_bound_and_quarantine_leaves_out():
    crystal = pg.generate_crystal(3).crystal
    seen = pg.Projections.of(crystal, STANDARD)
    seen.xy_a[:] += np.random.default_rng(0).uniform(-0.007, 0.007, seen.xy_a.shape)
    (points,) = pg.triangulate([seen], STANDARD, 0.1)
    assert same_points(
        points, (crystal.numbers, crystal.positions_a), 2 * condition(STANDARD) * 0.01
    )
    shaky = perovskite()
    shaky.positions[1, 2] += 0.015
    found = pg.ceiling([perovskite(), shaky], noise_a=0.003)
    assert (found.found.tolist(), len(found.quarantined)) == ([[221]], 1)


def test_placement_removes_the_phantoms_of_axis_views():
    crystals = [one.crystal for one in generate_balanced(range(21))]
    placed = pg.place_cameras(crystals[:14], views=3, steps=40)
    before, after = (pg.ceiling(crystals[14:], c).phantoms.sum() for c in (STANDARD[:3], placed))
    assert after == 0 < before
    assert condition(placed) < 2


def test_bad_centroids_are_refused():
    seen = pg.Projections.of(cloud([(0, 0, 0)]), STANDARD)
    with pytest.raises(pg.InputError, match="For 2 cameras"):
        pg.triangulate([seen], STANDARD[:2])
    seen.xy_a[1, 0, 0] = np.nan
    with pytest.raises(pg.InputError, match="NaN"):
        pg.triangulate([seen])
