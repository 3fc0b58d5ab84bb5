import shutil

import h5py
import jax
import numpy as np
import pytest
import tifffile

import probegym as pg
from probegym.benchmarks.stem.navigators import Tour
from probegym.physics.stem.micrograph import read_micrograph
from probegym.physics.stem.worlds.labels import read_labels
from support import write_dm, write_emd

IMAGE = np.random.default_rng(0).poisson(50, (260, 400)).astype(np.float32)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("worlds") / "batio3.h5"
    return path, pg.save_world("batio3", path, seed=5, tiles=4)


def tiles_of(task, seed=5):
    instances = pg.make_instances(task, seeds=[seed])
    result = pg.rollout(
        task.env, instances, Tour(task.env), keep="observation.frame.tile", horizon=17
    )
    return np.asarray(result.trajectory[0])


def test_a_file_has_the_published_layout_and_true_metadata(saved):
    path, world = saved
    with h5py.File(path) as file:
        metadata, truth = file["metadata"].attrs, file["ground_truth"]
        assert [metadata[k] for k in ("pixel_size_nm", "tile_size_px", "overlap_px")] == [
            0.02,
            128,
            4,
        ]
        assert metadata["world_shape_px"].tolist() == [500, 500]
        assert metadata["fov_nm"].tolist() == [10, 10]
        tiles = np.array([[file[f"tiles/{j}_{i}"] for i in range(4)] for j in range(4)])
        assert (tiles.dtype, tiles.min(), tiles.max()) == (np.float32, 0, 1)
        assert np.array_equal(tiles[1, 0, :, 124:], tiles[1, 1, :, :4])
        assert file["overview"].shape == (256, 256)
        assert truth["phase_map"].shape == file["valid_region"].shape == (500, 500)
        assert truth.attrs["n_vacancies"] == np.sum(world.marks.types == 1) > 3
        assert set(truth["defect_types"][truth["defect_mask"][...]]) == {b"vacancy"}
        barium = (truth["atom_species"][...] == b"Ba") & ~truth["defect_mask"][...]
        x, y = np.round(truth["atom_positions"][barium] / 0.02).astype(int).clip(0, 495).T
        assert np.median(tiles[y // 124, x // 124, y % 124, x % 124]) > 0.9


def test_a_replay_gives_the_episode_of_its_seed(saved):
    live = pg.make_task("stem/phase_mapping", world="batio3", tiles=4)
    replay = pg.make_task("stem/phase_mapping", world=saved[0])
    assert np.mean(abs(tiles_of(live) - tiles_of(replay)) > 1e-6) < 2e-3
    assert np.array_equal(
        pg.make_instance(live, seed=5).truth.facts["phases"], replay.env.stored.facts["phases"]
    )
    assert replay.env.stored.world.marks.points.radius == saved[1].marks.points.radius
    assert pg.make_agent(lambda env: pg.Agent(env), "stem", replay.env).policy.stored is None


def test_a_file_as_stemgym_writes_it_runs_under_the_paper_protocol(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "theirs.h5"
    tiles = rng.random((2, 3, 128, 128), np.float32)
    with h5py.File(path, "w") as file:
        file.create_group("metadata").attrs.update(
            pixel_size_nm=0.02, tile_size_px=128, overlap_px=4, grid_shape=(2, 3), fov_nm=(5.6, 8.0)
        )
        file["metadata"].attrs["difficulty"] = np.bytes_("real")
        for row, column in np.ndindex(2, 3):
            file[f"tiles/{row}_{column}"] = tiles[row, column]
        file["overview"] = rng.random((179, 256), np.float32)
        file["ground_truth/atom_positions"] = np.repeat(rng.uniform(0, 5, (30, 2)), 4, axis=0)
        file["ground_truth/atom_types"] = np.arange(120) % 3
    task = pg.make_task("stem/defect_census", world=path, protocol="paper")
    assert np.array_equal(tiles_of(task)[:6], tiles.reshape(6, 128, 128))
    with h5py.File(path, "a") as file:
        file["metadata"].attrs["difficulty"] = "easy"
    with pytest.raises(pg.InputError, match="protocol=paper"):
        pg.make_task("stem/defect_census", world=path)


def replace(file, name, value):
    del file[name]
    file[name] = value


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: f.__delitem__("tiles/2_1"), "lacks /tiles/2_1"),
        (lambda f: f.copy("tiles/0_0", "tiles/4_0"), "outside its grid"),
        (lambda f: replace(f, "tiles/0_1", np.zeros((64, 64))), "shape"),
        (lambda f: replace(f, "tiles/0_1", np.full((128, 128), np.nan)), "tile 0_1"),
        (lambda f: f["metadata"].attrs.update(pixel_size_nm=0.01), "fov_nm"),
        (lambda f: f["metadata"].attrs.update(grid_shape=(5, 4)), "tiles, not"),
        (lambda f: f["metadata"].attrs.update(format_version=2), "newer"),
        (lambda f: f["metadata"].attrs.update(world_shape_px=(10**6, 10**6)), "limit"),
        (lambda f: replace(f, "ground_truth/atom_types", np.zeros(3)), "shape"),
        (lambda f: f["ground_truth/defect_mask"].__setitem__(..., True), "defect_mask"),
        (lambda f: f["ground_truth/atom_positions"].__setitem__(..., 40), "outside its field"),
        (lambda f: f["metadata"].attrs.update(intensity_range=(np.nan, 1)), "intensity_range"),
        (lambda f: f["metadata"].attrs.update(difficulty="tough"), "difficulty"),
        (lambda f: f["ground_truth"].attrs.update(n_vacancies=999), "n_vacancies"),
        (lambda f: f.__delitem__("metadata"), "not a whole world"),
    ],
)
def test_a_damaged_world_file_is_refused(saved, tmp_path, damage, cause):
    path = shutil.copy(saved[0], tmp_path)
    with h5py.File(path, "a") as file:
        damage(file)
    with pytest.raises(pg.InputError, match=cause):
        pg.read_world(path)


def test_an_imported_image_replays_without_noise_and_with_its_polarisation(tmp_path):
    image = IMAGE.copy()
    image[:20, 100:150] = np.nan
    with h5py.File(tmp_path / "cells.h5", "w") as file:
        file["xy_COM"] = np.array([(60, 60), (300, 60), (60, 200), (300, 200)]).T
        file["Pxy"] = np.array([(1, 2), (-1, 2), (1, -2), (-1, -2)]).T
    pg.import_image(image, tmp_path / "w.h5", pixel_nm=0.0156, labels=tmp_path / "cells.h5")
    world = pg.read_world(tmp_path / "w.h5")
    assert np.array_equal(world.source.valid_region, ~np.isnan(image))
    assert world.phase_map[[50, 50, 250, 250, 5], [50, 350, 50, 350, 120]].tolist() == [
        0,
        1,
        2,
        3,
        -1,
    ]
    shown = np.where(np.isnan(image), 50, image)[:252, :376]
    for protocol in ("strict", "paper"):
        task = pg.make_task("stem/phase_mapping", world=tmp_path / "w.h5", protocol=protocol)
        expected = (shown[:128, 124:252] - shown.min()) / np.ptp(shown)
        assert np.allclose(tiles_of(task)[1], expected, atol=1e-6)
    with pytest.raises(pg.InputError, match="nothing for"):
        pg.make_task("stem/defect_census", world=tmp_path / "w.h5")


def test_an_images_margin_does_not_move_its_phases_and_its_overview_shows_no_columns(tmp_path):
    rows = (f"{64 + 124 * i},64,{i % 2},vacancy" for i in range(5))
    (tmp_path / "t.csv").write_text("\n".join(["x_px,y_px,phase,type", *rows]))
    image = np.tile(IMAGE, 2)[:128, :740]
    pg.import_image(image, tmp_path / "w.h5", pixel_nm=0.02, labels=tmp_path / "t.csv")
    phases, census = (
        pg.Episode(f"stem/{task}", world=tmp_path / "w.h5")
        for task in ("phase_mapping", "targeted")
    )
    assert phases.task.env.stored.facts["phases"].tolist() == [0, 1, 0, 1, 0]
    assert not phases.observation.overview.any()
    assert 0 < census.observation.overview[12:50].std() < 0.003
    assert census.task.env.stored.world.marks.points.radius == pytest.approx(0.1)


WRITERS = {
    "imagej.tif": lambda p: tifffile.imwrite(
        p, IMAGE, imagej=True, resolution=(1e3 / 0.017,) * 2, metadata={"unit": "\\u00B5m"}
    ),
    "cm.TIFF": lambda p: tifffile.imwrite(
        p, IMAGE, resolution=(1e7 / 0.017,) * 2, resolutionunit=3
    ),
    "a.ome.tif": lambda p: tifffile.imwrite(
        p, IMAGE, metadata={"PhysicalSizeX": 1.7e-5, "PhysicalSizeY": 1.7e-5}
    ),
    "a.dm3": lambda p: write_dm(p, IMAGE, 0.017, "nm"),
    "a.dm4": lambda p: write_dm(p, IMAGE, 1.7e-5, "µm"),
    "a.emd": lambda p: write_emd(p, IMAGE),
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_pixel_size_comes_from_the_file(tmp_path, name):
    WRITERS[name](tmp_path / name)
    image, pixel_nm, _ = read_micrograph(tmp_path / name)
    assert np.array_equal(image, IMAGE)
    assert pixel_nm == pytest.approx(0.017, rel=1e-4)
    assert read_micrograph(tmp_path / name, 0.03).pixel_nm == 0.03


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.npy", lambda p: np.save(p, IMAGE), "--pixel-nm"),
        ("a.tif", lambda p: tifffile.imwrite(p, IMAGE, resolution=(300, 300)), "--pixel-nm"),
        (
            "a.tif",
            lambda p: tifffile.imwrite(p, IMAGE, resolution=(5e8, 6e8), resolutionunit=3),
            "square",
        ),
        ("a.npy", lambda p: np.save(p, [IMAGE] * 2), "one grey image"),
        ("a.npy", lambda p: np.save(p, IMAGE * np.nan), "blank"),
        ("a.dm4", lambda p: p.write_bytes(b"\0" * 99), "not a whole"),
        ("a.png", lambda p: p.write_bytes(b""), "Give a .tif"),
    ],
)
def test_a_bad_image_is_refused_and_no_pixel_size_is_guessed(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(pg.InputError, match=cause):
        pg.import_image(tmp_path / name, tmp_path / "w.h5")
    assert not (tmp_path / "w.h5").exists()


@pytest.mark.parametrize(
    "text",
    [
        "x_nm,y_nm,type\n1.5,2,vacancy\n3,0.25,\n",
        "\ufeffMy labels\r\n\r\nType; X (nm) ;Y [nm];note\r\n"
        " VACANCY;1,5;2;a\r\n;;;\r\n0;3;0,25\r\n",
        "# x_nm y_nm by eye\nx_nm,y_nm,type\n1.5,2,1 # faint, maybe\n3,0.25,0",
        "# x_px y_px type\n75  100 1.0\n# the second\n150 12.5 pristine",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "t.csv").write_text(text, newline="")
    rows = read_labels(tmp_path / "t.csv", 0.02).rows
    assert np.allclose(rows.positions_nm, [(1.5, 2), (3, 0.25)])
    assert rows.types.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\n1,2", "header"),
        ("x_nm,y_nm,type\n1,2,hole", "line 2: type"),
        ("x_nm,y_nm\n1,5,2,5", "more values"),
        ("x_nm,y_nm\n1,", "line 2: y_nm"),
        ("x_nm,y_nm\n#N/A,1", "line 2: x_nm"),
        ("x_nm,y_nm\n75,100", "outside the image"),
        ("x_nm,y_nm,defect\n1,1,vacancy", "'defect'"),
        ("x_nm,y_nm,type\n1,1,1\n1,1,1", "same place"),
        ("x_nm,y_nm,p_x\n1,1,1", "both"),
    ],
)
def test_bad_labels_are_refused(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(pg.InputError, match=cause):
        pg.import_image(IMAGE, tmp_path / "w.h5", pixel_nm=0.02, labels=tmp_path / "t.csv")


def test_a_particle_world_keeps_its_truth(tmp_path):
    world = pg.save_world("pt", tmp_path / "pt.h5", difficulty="hard", tiles=9)
    again = pg.read_world(tmp_path / "pt.h5")
    assert jax.tree.all(jax.tree.map(np.allclose, world.marks, again.marks))
