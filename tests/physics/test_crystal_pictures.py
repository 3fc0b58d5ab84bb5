import dataclasses
import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ase import Atoms
from ase.utils import rotate
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import probegym as pg
from probegym.benchmarks.crystal.peers import ase_views
from probegym.kernels.crystal.projection import rotation
from probegym.physics.crystal.cameras import condition
from probegym.physics.crystal.crystal import read_crystal
from probegym.physics.crystal.views import read_views
from support import perovskite

TRICLINIC = Atoms(
    "BaOH",
    scaled_positions=[(0.1, 0.2, 0.15), (0.6, 0.5, 0.4), (0.3, 0.8, 0.7)],
    cell=(3.6, 4.1, 4.4, 80, 97, 105),
    pbc=True,
)


@given(st.tuples(*[st.floats(-180, 180)] * 3))
def test_angles_mean_what_they_do_in_ase(angles):
    theirs = rotate("{}x,{}y,{}z".format(*angles))
    assert np.allclose(pg.read_cameras([angles])[0], theirs)
    assert np.allclose(jax.jit(rotation)(jnp.array(angles)), theirs, atol=1e-5)


def test_the_camera_sets_have_their_published_conditioning():
    found = [condition(pg.read_cameras(name)) for name in ("standard", "Off-Axis")]
    assert found == pytest.approx([2.7321, 8.4258], abs=1e-4)


@pytest.mark.parametrize("atoms", [TRICLINIC, perovskite()], ids=["triclinic", "cubic"])
def test_pictures_match_those_of_ase(atoms):
    ours, theirs = (np.array(f(read_crystal(atoms)).images, int) for f in (pg.render, ase_views))
    assert abs(ours - theirs)[3:].mean() < 0.25
    assert (abs(ours - theirs)[3:] > 64).mean() < 1e-5
    # Matplotlib moves upright dashes onto whole pixels, so the axis views may differ by one.
    low, high = (f(theirs, (1, 3, 3, 1)) for f in (ndimage.minimum_filter, ndimage.maximum_filter))
    assert ((ours < low - 128) | (ours > high + 128)).mean() < 1e-4


def test_a_discs_place_and_area_follow_the_protocol():
    atoms = Atoms("O", [(2, 1, 1.5)], cell=(5, 4, 3), pbc=True)
    red = pg.render(atoms, [(0, 0, 0)]).images[0].astype(float) @ (1, -1, 0) / (255 - 13)
    scale, near = 768 / (1.05 * 10), red[400:, :384]
    assert near.sum() == pytest.approx(np.pi * (0.33 * scale - 0.694) ** 2, rel=2e-3)
    centre = np.add(ndimage.center_of_mass(near), (400.5, 0.5))
    assert centre == pytest.approx([384 + 3 * scale, 384 - 3 * scale], abs=0.01)


@pytest.mark.long
def test_the_differentiable_mode_draws_the_same_and_has_true_gradients():
    scene, angles = pg.make_scene(TRICLINIC), jnp.array([-60.0, -30, -15])
    same = pg.render(TRICLINIC, size=192).images[3]
    drawn = jax.jit(pg.draw_scene, static_argnums=(2, 4))
    assert abs(255 * drawn(scene, rotation(angles), 192, 1.0, 64) - same).max() < 3
    assert np.isnan(drawn(scene, rotation(angles), 192, 1.0, 2)).any()

    weights = jnp.sin(jnp.indices((192, 192, 3)).sum(0) / 9)

    def loss(x):
        moved = eqx.tree_at(
            lambda s: (s.positions_a, s.cell_a),
            scene,
            (jnp.asarray(scene.positions_a).at[0, 0].add(x[0]), scene.cell_a * (1 + x[1])),
        )
        return (weights * (1 - pg.draw_scene(moved, rotation(angles + 30 * x[2]), 192, 3.0))).sum()

    both = jax.jit(jax.value_and_grad(loss))
    steps = [(both(step)[0] - both(-step)[0]) / 4e-4 for step in 2e-4 * jnp.eye(3)]
    assert np.allclose(both(jnp.zeros(3))[1], np.array(steps), rtol=0.01, atol=30)


def test_blur_resizing_and_noise_match_their_definitions():
    clean = pg.render(TRICLINIC, [(10, 20, 30)], size=192).images[0]

    def drawn(**settings):
        return pg.render(TRICLINIC, [(10, 20, 30)], size=192, **settings).images[0].astype(float)

    wanted = ndimage.gaussian_filter(clean.astype(float), (1.5, 1.5, 0))
    assert abs(drawn(blur_px=1.5) - wanted)[6:-6, 6:-6].max() < 0.6
    assert (
        abs(drawn(resize=96) - Image.fromarray(clean).resize((96, 96), Image.LANCZOS)).mean() < 0.3
    )
    middling = (clean > 60) & (clean < 205)
    assert (drawn(noise=0.05) - clean)[middling].std() == pytest.approx(0.05 * 255, rel=0.06)
    assert np.array_equal(drawn(noise=0.05), drawn(noise=0.05))
    assert not np.array_equal(drawn(noise=0.05), drawn(noise=0.05, seed=1))


def test_a_batch_draws_as_its_members_do():
    alone = [pg.render(atoms, size=192).images for atoms in (TRICLINIC, perovskite())]
    together = [views.images for views in pg.render_all([TRICLINIC, perovskite()], size=192)]
    assert np.array_equal(alone, together)


@pytest.fixture
def folder(tmp_path):
    pg.render(TRICLINIC, size=192).save(tmp_path)
    return tmp_path


def test_a_folder_holds_pictures_and_cameras_alone_and_survives_conversion(folder):
    index = json.loads((folder / "cameras.json").read_text())
    assert set(index) == {"format", "format_version", "images", "cameras"}
    Image.open(folder / "view_1.png").convert("RGBA").save(folder / "VIEW_1.TIFF")
    (folder / "view_1.png").unlink()
    assert np.array_equal(read_views(folder).images, pg.render(TRICLINIC, size=192).images)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: Image.new("RGB", (192, 192), "white").save(path), "Image 2 is blank"),
        (lambda path: Image.open(path).resize((192, 100)).save(path), "wrong size, 192 × 100"),
        (lambda path: Image.open(path).resize((96, 96)).save(path), "must have one size"),
        (lambda path: path.write_bytes(path.read_bytes()[:300]), "not a whole image"),
        (lambda path: Image.open(path).convert("L").save(path), "view_2.png is greyscale"),
        (lambda path: path.unlink(), "no image"),
        (lambda path: path.with_name("cameras.json").write_text("{"), "not JSON"),
    ],
)
def test_bad_pictures_are_refused_by_cause(folder, spoil, cause):
    spoil(folder / "view_2.png")
    with pytest.raises(pg.InputError, match=cause):
        read_views(folder)


@pytest.mark.parametrize(
    ("cameras", "cause"),
    [
        ([(0, 0, 0), (180, 0, 40)], "0 and 1 are parallel"),
        ([np.eye(3), 1.01 * np.eye(3)], "Camera 1 is not orthonormal"),
        ([(0, 0, 0), (np.nan, 0, 0)], "NaN"),
        ([(0, 0, 0), (1, 2)], "equal length"),
        ("standart", "Did you mean 'standard'"),
    ],
)
def test_bad_cameras_are_refused_by_cause(cameras, cause):
    with pytest.raises(pg.InputError, match=cause):
        pg.read_cameras(cameras, 2)


def test_one_rotation_is_not_taken_for_three_cameras():
    camera = pg.read_cameras("standard")[3]
    with pytest.raises(pg.InputError, match="one rotation"):
        pg.render(TRICLINIC, camera)
    assert np.array_equal(pg.read_cameras([camera]), [camera])


def test_partial_occupancy_and_open_cells_are_refused_by_name():
    partial = dataclasses.replace(pg.read_structure(perovskite()), occupancy=np.r_[0.8, np.ones(4)])
    with pytest.raises(pg.InputError, match=r"partial occupancy: Sr at 0\.8"):
        pg.render(partial)
    with pytest.raises(pg.InputError, match="NaN"):
        pg.render(pg.Crystal(np.array([8]), np.full((1, 3), np.nan), np.eye(3)))
    with pytest.raises(pg.InputError, match="singular lattice"):
        pg.render(Atoms("O", cell=(3, 3, 0), pbc=True))
