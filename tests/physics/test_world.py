import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ase import Atoms
from scipy.spatial import KDTree

import probegym as pg
from probegym.benchmarks.statistics import relative_l2
from probegym.benchmarks.stem import fidelity
from probegym.physics.stem.worlds.settings import WorldSettings
from probegym.physics.structures.nanoparticles import nanoparticle

pytestmark = pytest.mark.optimised

OBLIQUE = Atoms(
    "BaO",
    scaled_positions=[(0.1, 0.2, 0.1), (0.5, 0.6, 0.5)],
    cell=[4.1, 4.6, 4, 90, 90, 103],
    pbc=True,
)
CRYSTALS = ("srtio3", "batio3", "sige", "gan", "mos2")


def render(world, centre_nm, pixel_nm=0.02):
    tile, overflow = jax.jit(type(world).render)(
        world.lean(), np.float32(centre_nm), np.float32(pixel_nm)
    )
    assert not overflow
    return np.asarray(tile)


@pytest.mark.long
@pytest.mark.parametrize(
    "options",
    [
        *({"world": name} for name in CRYSTALS),
        {"world": OBLIQUE, "thickness_nm": 1.2, "difficulty": "hard"},
    ],
    ids=(*CRYSTALS, "oblique"),
)
def test_a_rendered_tile_is_the_image_of_the_same_atoms(options):
    world = pg.make_world(seed=4, **options)
    mark = fidelity.one_of_each_variant(world)[-1]
    assert fidelity.patch(world, mark, 16, 7, method="absorptive").error < 0.025


@pytest.mark.long
def test_a_defect_and_a_particle_agree_with_frozen_phonons():
    world = pg.make_world("srtio3", 2)
    mark = fidelity.one_of_each_variant(world)[0]
    pair = [fidelity.patch(world, mark, 4, 5, omit, phonons=12) for omit in (False, True)]
    assert pair[0].error < 0.08
    assert fidelity.contrast_error([pair]) < 0.25
    particles = pg.make_world("pt", 1, difficulty="medium", tiles=10)
    assert fidelity.patch(particles, 0, 5, 20, phonons=12).error < 0.08


@pytest.mark.long
@pytest.mark.parametrize("name", CRYSTALS)
def test_labels_lie_on_their_columns_in_every_corner(name):
    world = pg.make_world(name, 7)
    rows, side_nm = world.rows(), world.field.size_nm[0]
    for centre_nm in np.array([(0, 0), (0, 1), (1, 0), (1, 1), (0.5, 0.5)]) * (side_nm - 1.4) + 0.7:
        tile = render(world, centre_nm, 0.01)
        at = (rows.positions_nm[rows.types != pg.FindingType.VACANCY] - centre_nm) / 0.01 + 64
        at = at[(abs(at - 64) < 57).all(axis=1)]
        assert len(at) > 8
        for (x, y), (i, j) in zip(at, at.round().astype(int), strict=True):
            dy, dx = np.unravel_index(tile[j - 4 : j + 5, i - 4 : i + 5].argmax(), (9, 9))
            assert np.hypot(i + dx - 4 - x, j + dy - 4 - y) < 2


@pytest.mark.parametrize("name", CRYSTALS)
def test_seeds_give_new_clustered_rare_and_detectable_defects(name):
    worlds = [pg.make_world(name, *seed) for seed in ((0, "train"), (1, "train"), (0, "heldout"))]
    maps = []
    for world in worlds:
        rows = world.rows()
        assert 0.005 < np.mean(rows.types > 0) <= 0.02
        assert np.sum(rows.types > 0) == np.sum(world.marks.types > 0)
        assert rows.d_prime[rows.types > 0].min() > 4
        maps.append(np.histogram2d(*rows.positions_nm[rows.types > 0].T, bins=6)[0])
        assert maps[-1].var() > 2.5 * maps[-1].mean()
    assert np.corrcoef(np.reshape(maps, (3, -1))).min() < 0.5


def test_the_polar_phase_is_shifted_by_the_published_amount_and_the_cubic_is_not():
    world = pg.make_world("batio3", 3)
    shifts = []
    for label in (0, 1):
        places = np.argwhere(world.phase_map[20:-20, 20:-20] == label) + 20
        far = KDTree(np.argwhere(world.phase_map != label)).query(places)[0].argmax()
        centre_nm = places[far, ::-1] * world.field.size_nm / 320
        atoms = world.atoms(centre_nm - 0.5, centre_nm + 0.5)[0]
        barium, titanium = (atoms.positions_a[atoms.numbers == z][0, :2] for z in (56, 22))
        shifts.append(np.linalg.norm((titanium - barium) % 4.009 - 4.009 / 2))
        # The image itself loses its centre of inversion about a barium column.
        clean = dataclasses.replace(world, stamps=jax.tree.map(np.copy, world.stamps))
        clean.stamps.along_x[:] = 0
        tile = render(clean, barium / 10)[1:, 1:]
        assert (relative_l2(tile, tile[::-1, ::-1]) > 0.03) == label
    assert shifts == pytest.approx([0, 0.09], abs=0.002)


@pytest.mark.parametrize(
    ("name", "cell", "nearest"), [("sige", (3.840, 5.431), 1.358), ("gan", (5.524, 5.185), 2.751)]
)
def test_alloys_lie_along_their_zone_axes_and_only_defects_are_rich(name, cell, nearest):
    world = pg.make_world(name, 1)
    hosts = world.responses.hosts.positions_a
    assert np.diag(world.responses.specimen.repeats_a) == pytest.approx(cell, abs=0.002)
    at = world.rows().positions_nm
    assert 10 * KDTree(at).query(at[:99], [2])[0].min() == pytest.approx(nearest, abs=0.002)
    assert len(hosts) == 4
    assert world.states.mean(axis=-1).max() == 0.25
    assert min(variant.count for variant in world.responses.variants) >= 6
    assert set(np.unique(world.phase_map)) == {0, 1, 2}


def test_the_three_morphologies_have_their_own_twin_axes():
    """An atom on a five-fold axis has twelve neighbours, two of them opposite and ten in rings."""
    five_fold = []
    for morphology in range(3):
        atoms = nanoparticle(morphology, 561)
        tree = KDTree(atoms)
        assert tree.query(atoms, [2])[0].min() > 2.6
        near = [set(found) for found in tree.query_ball_point(atoms, 3.2)]
        five_fold.append(sum(len(near[i] & near[j]) == 7 for i, j in tree.query_pairs(3.2)))
    assert five_fold[0] == 0
    assert five_fold[1] == 12 * 5
    assert 5 < five_fold[2] < 12


def test_particles_lie_where_their_labels_say_also_in_a_dark_world():
    settings = WorldSettings(world="pt", difficulty="hard", tiles=14)
    world, dark = (settings.make(np.random.default_rng(0), dark) for dark in (False, True))
    assert jax.tree.all(jax.tree.map(np.array_equal, world.marks, dark.marks))
    image = world.image()
    y, x = np.indices(image.shape) * 0.01
    for (cx, cy), diameter in zip(world.marks.positions_nm, world.marks.diameters_nm, strict=True):
        signal = (image - np.median(image)) * (np.hypot(x - cx, y - cy) < 0.6 * diameter + 0.3)
        centroid = np.array([np.sum(signal * x), np.sum(signal * y)]) / signal.sum()
        assert np.linalg.norm(centroid - (cx, cy)) < 0.05
        atoms = 66.2 * np.pi / 6 * diameter**3
        assert signal.sum() * 0.01 == pytest.approx(0.0129 * atoms, rel=0.15)


def test_d_prime_is_what_a_likelihood_ratio_test_achieves():
    world = pg.make_world()
    at = world.marks.positions_nm
    index = np.argmax(KDTree(at).query(at, 2)[0][:, 1])
    blank = jax.tree.map(lambda leaf: 0 * leaf if leaf is world.stamps.along_x else leaf, world)
    with_it, without = (400 * render(w, at[index])[44:84, 44:84] + 1e-3 for w in (world, blank))
    generator = np.random.default_rng(0)
    a, b = (
        (generator.poisson(mean, (2000, 40, 40)) * np.log(with_it / without)).sum(axis=(1, 2))
        for mean in (with_it, without)
    )
    assert (a.mean() - b.mean()) / np.sqrt((a.var() + b.var()) / 2) == pytest.approx(
        world.marks.d_prime[index], rel=0.05
    )


@pytest.mark.parametrize("options", [{"world": "sige"}, {"world": "pt", "tiles": 4}])
def test_a_tile_moves_smoothly_with_the_probe(options):
    world = pg.make_world(**options)
    centre = jnp.asarray(world.marks.positions_nm[0]).clip(1.5, 8)
    lean = jax.device_put(world.lean())

    @jax.jit
    def value(at):
        return lean.render(at, jnp.float32(0.02))[0][60:63, 70:72].sum()

    expected = [(value(centre + step) - value(centre - step)) / 2e-3 for step in 1e-3 * jnp.eye(2)]
    assert relative_l2(jax.grad(value)(centre), np.array(expected)) < 0.02


def test_a_light_sheet_gets_a_dopant_that_can_be_seen():
    world = pg.make_world(Atoms("C", cell=[2.5, 2.5, 0], pbc=(1, 1, 0)), difficulty="hard")
    assert world.responses.describe() == ["1 C replaced by Au"]
    assert world.marks.d_prime[world.marks.types > 0].min() > 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"world": "srtio4"}, "Did you mean 'srtio3'"),
        ({"world": "nowhere.cif"}, "no structure file"),
        ({"world": Atoms("Au2", [(0, 0, 0), (3, 0, 0)])}, "repeats"),
        ({"world": Atoms("C", cell=[2.5, 2.5, 0], pbc=(1, 1, 0)), "dopant": "N"}, "can be seen"),
        ({"dopant": "Ca"}, "heavier"),
        ({"dopant": "Zz"}, "not an element"),
        ({"zone": (9, 7, 13)}, "no separate columns|repeats"),
        ({"difficulty": "brutal"}, "easy"),
        ({"world": "pt", "dopant": "Au"}, "no dopant"),
        ({"world": "gan", "zone": (0, 0, 1)}, "no zone"),
        ({"world": "sige", "thickness_nm": 0.7}, "at least 4 atoms"),
    ],
)
def test_an_impossible_world_is_refused(options, cause):
    with pytest.raises(pg.InputError, match=cause):
        pg.make_world(**options)
