"""Every reader of a user's or an agent's file, with a sample of what it reads.

For a longer trial than the tests give, run `python tests/readers.py EXAMPLES SEED [NAME ...]`.
"""

import functools
import json
import shutil
import signal
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import ase.io
import h5py
import numpy as np
import tifffile
from ase.build import bulk
from damage import faults

import probegym as pg
from probegym.analysts import checkpoints
from probegym.analysts.crystal.robust.problem import read_problem
from probegym.analysts.llm import model, replies
from probegym.benchmarks.grid import read_grid
from probegym.benchmarks.store import open_store
from probegym.envs import gym_text, records
from probegym.envs.neutron.words import parse_reply
from probegym.envs.stm.tcp import wire
from probegym.oracle.compmat import folders, published
from probegym.oracle.compmat.problem import draw_problem, grade
from probegym.oracle.compmat.submission import Submission
from probegym.physics.compmat import eam_files, pw_runs
from probegym.physics.compmat.decks.write import poscar_text
from probegym.physics.confined import Confined
from probegym.physics.crystal.views import read_views
from probegym.physics.neutron import instr_file, layout, mccode
from probegym.physics.neutron.families import FAMILIES
from probegym.physics.neutron.results import Histogram, Measurement, Result, Scale
from probegym.physics.reading import read_json
from probegym.physics.stem.micrograph import read_micrograph
from probegym.physics.stem.worlds.labels import read_labels
from probegym.physics.stm.data import Frame, Raster, Spectrum
from probegym.physics.transcript import Transcript, parts_of, user_message
from support import GAN, ROOT, write_dm, write_emd


class Reader(NamedTuple):
    """`write` and `read` take a folder. If the format `shows_cuts`, `read` returns a list, and a
    file that is cut short must be refused or give its first entries. A slow one has a smaller
    `share` of the examples."""

    write: Callable
    read: Callable
    shows_cuts: bool = False
    share: float = 1
    files: str = "**/*"


def written(files):
    def write(folder):
        for name, text in (files() if callable(files) else files).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    return write


def one(name, sample, read, shows_cuts=False, share=1):
    """Of one file, from its text or from what writes it at a path."""
    write = (lambda folder: sample(folder / name)) if callable(sample) else written({name: sample})
    return Reader(write, lambda folder: read(folder / name), shows_cuts, share)


def of_text(sample, read, shows_cuts=False):
    return Reader(
        written(lambda: {"text": sample() if callable(sample) else sample}),
        lambda folder: read((folder / "text").read_text(errors="replace")),
        shows_cuts,
    )


IMAGE = np.arange(48, dtype=np.float32).reshape(6, 8)
SALT = bulk("NaCl", "rocksalt", a=5.64)
SALT.positions += 0.123456789
POSCAR = "NaCl\n5.6\n1 0 0\n0 1 0\n0 0 1\n1 1\nSelective\nDirect\n0 0 0 T T F\n0.5 0.5 0.5 T T T\n"
DUMP = (
    "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS pp pp pp\n0 4\n0 4\n0 4\n"
    "ITEM: ATOMS id type xs ys zs mass fx fy fz\n2 1 0.5 0.5 0.5 63 0.1 0 0\n"
    "1 1 0 0 0 63 -0.1 0 1.25e-05\n"
)
LOG = (
    "Per MPI rank memory allocation = 3 Mbytes\nStep Temp PotEng\n0 300 -14.1\n10 295.5 -14.05\n"
    "Loop time of 0.1 on 1 procs for 10 steps with 108 atoms\n"
)
SWEEP = "X (m)\t1.5E-9\t\n\n[DATA]\nBias (V)\tCurrent (A)\n-1.00E-1\t-2.50E-10\n1.00E-1\t2.70E-10\n"
GRID = (
    'title = "A"\ntasks = ["stem/defect_census"]\nagents = ["raster,dwell=1"]\nseeds = "0:4"\n'
    'repeats = 1\nsplit = "train"\n[settings]\nworld = ["srtio3"]\nzone = [1, 1, 0]\n[[part]]\n'
    'analysts = "columns"\nseeds = [3, 9]\noptions.dwell = [0.5, 1]\n'
)
CARD = """version = 1
check = [
    {kind = "scalar", field = "a", truth = 1.5, rtol = 0.01},
    {kind = "curve", field = "b", truth = [[1, 2], [3, 4]], atol = 0.1},
    {kind = "counts", field = "c", truth = {x = 2}},
    {kind = "pairs", field = "d", truth = [[1, 2]]},
    {kind = "interval", field = "e.0", low = 0, high = 1},
    {kind = "direction", field = "f", truth = [0, 0, 1]},
    {kind = "deck_structure", code = "poscar", path = "POSCAR", structure = {file = "POSCAR"}},
]
"""
REPLY = {
    "choices": [{"message": {"content": [{"text": "Yes"}]}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11},
}
SAID = 'So: ```json\n{"tool": "a", "arguments": {"w_in": 0.05, "w_out": 0.03, "m_coat": 2}}\n```'


def structures(path):
    found = [*map(pg.Crystal.atoms, pg.read_crystals(path))]
    assert all(np.isfinite(own.positions).all() for own in found)
    return [own.todict() for own in found]


def micrograph(name, write, share=1):
    return one(name, write, lambda path: [read_micrograph(path)], True, share)


def write_stem_image(path):
    provenance = {
        "microscope": {"detectors_mrad": [(40, 80)]},
        "numerics": {"method": "prism", "slices": 2, "band_mrad": 100, "phonons": 1},
        "thermal": [],
    }
    pg.StemImage(IMAGE[None, None], None, None, (0, 0), (1, 1), (2,), None, provenance).save(path)


def write_world(path):
    (labels := path.with_suffix(".csv")).write_text("x_px,y_px,type,phase\n60,60,vacancy,1\n")
    pg.import_image(np.resize(IMAGE, (128, 128)), path, pixel_nm=0.02, labels=labels)
    labels.unlink()


def write_cells(path):
    with h5py.File(path, "w") as file:
        file["xy_COM"], file["Pxy"] = IMAGE[:2], IMAGE[2:4] - 20


def read_checkpoint(folder):
    checkpoints.read_record(folder / "own", {"ours": 1})
    return [checkpoints.restore(folder / "own", "weights", {"w": IMAGE})]


def read_policy(folder):
    field = SimpleNamespace(field=None)
    policy = pg.NetworkPolicy.load(field, folder / "own")
    assert policy.head in ("logits", "values", "place")


def shipped(path):
    return lambda folder: shutil.copytree(ROOT / path, folder / "own")


def write_results(folder):
    pg.evaluate("compmat/pw_deck", "answer_key", [0], out=folder)
    said = Transcript([user_message("Well?", [b"png"])])
    with open_store(folder) as store, store._db as database:
        packed = records.pack(store.trace(0, 0) | records.transcript_rows(said))
        database.execute("UPDATE traces SET packed = ?", (packed,))


def read_results(folder):
    transcript, table = pg.load_transcript(folder, 0, 0), pg.load_results(folder)
    return [[*map(parts_of, transcript.messages)], table.to_dict("list")]


def write_episode(folder):
    with pg.Experiment("P1", 0, out=folder / "own") as stm:
        stm.call("status")
        stm.call("set_bias", bias_v=0.2)


def write_scan(path):
    images = {"z": {"forward": IMAGE[:2, :3] * 1e-10}}
    pg.write_measurement(Frame(Raster((1, 2), (6, 4), (3, 2)), images, 5.0, 0.1, 5e-11), path)


def write_spectrum(path):
    columns = {"Bias calc (V)": IMAGE[0, :3], "Current (A)": IMAGE[1, :3] * 1e-10}
    pg.write_measurement(Spectrum(columns, (1, 2), {}), path)


def read_rows(path):
    return list(zip(*pg.read_measurement(path).columns.values(), strict=True))


def read_instrument(path):
    instr_file.read_whole(path.read_text(errors="replace"))
    layout.set_up(pg.read_instrument(path), {})
    return [instr_file.with_defaults(path, {}).strip()]


def write_monitors(folder):
    def monitor(*bins):
        scales = [Scale("x", "m", 0, 1, count) for count in bins]
        counts = Histogram(*[np.resize(IMAGE[1] + 0.25, bins[::-1])] * 3)
        reading = mccode.Reading(7.0, *np.ones((2, 2)), 1.0, *np.ones((2, 2)), 9.0)
        return Measurement(reading, scales, counts, "A title", f"{len(bins)}.dat", (0, 0, 1))

    monitors = {"spectrum": monitor(3), "spot": monitor(3, 2)}
    pg.write_folder(Result("own", "native", {"a": 1.0}, 1000, 0, False, monitors), folder)


def write_views(folder):
    image = np.random.default_rng(0).integers(0, 2, (8, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    pg.Views([255 * image] * 2, [(0, 0, 0), (90, 0, 0)]).save(folder)


def graded(family, seed=0, share=1):
    """Nothing that an agent writes may raise, not even `InputError`."""
    problem = functools.cache(lambda: draw_problem(family, "train", seed))

    def read(folder):
        try:
            return grade(problem().rules, Submission(Confined(folder)))
        except pg.InputError as error:
            raise AssertionError(error) from error

    def write(folder):
        written({**problem().files, **problem().solution})(folder)
        (folder / "job.json").unlink(missing_ok=True)
        assert read(folder).passed

    return Reader(write, read, share=share, files="**/*" if "deck" in family else "answer.json")


def read_task(folder):
    task = folders.folder_task(folder)
    return task.solution(), grade(task.rules, Submission(Confined(folder)))


def read_release(folder):
    return published.listed(folder, True), published.published(folder / "tasks/a", False)


def read_reply(text):
    """A reply that cannot be read is the provider's failure."""
    own = object.__new__(model.Model)
    own.settings, own.ledger, own.sampling = model.ModelSettings(), model.Ledger(), {}
    own.post = lambda *_: (text, 0)
    try:
        own.complete([], Transcript())
    except model.ProviderError as error:
        raise pg.InputError(error) from None


def read_words(text):
    parse_reply(FAMILIES["guide_match"], text)
    return list(replies.objects_in(text)), replies.arguments_of(text)


def eam_text():
    rows = "".join(f"{value:.11e} " * 5 + "\n" for value in (1.25, 0.75, 0.0325))
    return f"UNITS: metal\n\n\n1 Cu\n5 0.1 5 1.0 4.0\n29 63.5 3.6 fcc\n{rows}"


READERS = {
    "cif": one("a.cif", GAN.read_text(), structures),
    "poscar": one("POSCAR", functools.partial(ase.io.write, images=SALT), structures, True),
    "typed_poscar": one("POSCAR", POSCAR, structures),
    "extxyz": one("a.xyz", functools.partial(ase.io.write, images=[SALT] * 2), structures, True),
    "xyz": one("a.xyz", "2\nCO\n6 0 0 0\nO 0 0 1.13\n", pg.read_structure),
    "tiff": micrograph("a.tif", write_stem_image),
    "ome_tiff": micrograph(
        "a.ome.tif",
        lambda p: tifffile.imwrite(
            p, IMAGE, metadata={"PhysicalSizeX": 2e-5, "PhysicalSizeY": 2e-5}, compression="zlib"
        ),
    ),
    "npy": micrograph("a.npy", write_stem_image),
    "dm4": micrograph("a.dm4", lambda p: write_dm(p, IMAGE, 0.017, "nm")),
    "emd": micrograph("a.emd", lambda p: write_emd(p, IMAGE), 0.5),
    "stem_image": one("a.h5", write_stem_image, lambda p: [vars(pg.StemImage.load(p))], True),
    "world": one("a.h5", write_world, lambda p: [pg.read_world(p).source.digest], True),
    "labels": one(
        "a.csv", "x_nm,y_nm,type,phase\n1.5,2,vacancy,0\n3,0.25,,1\n", lambda p: read_labels(p, 1)
    ),
    "polarisation": one("a.h5", write_cells, lambda p: [read_labels(p, 1)], True),
    "checkpoint": Reader(
        lambda folder: checkpoints.save(
            folder / "own", {"format": "ours", "format_version": 1}, weights={"w": IMAGE}
        ),
        read_checkpoint,
        True,
        0.2,
    ),
    "policy": Reader(
        shipped("benchmarks/stem/shipped/ppo"), read_policy, share=0.3, files="**/record/metadata"
    ),
    "results": Reader(write_results, read_results, True, files="*.sqlite"),
    "grid": one("a.toml", GRID, read_grid),
    "sxm": one("a.sxm", write_scan, lambda p: [pg.read_measurement(p).images], True),
    "dat": one("a.dat", write_spectrum, lambda p: [pg.read_measurement(p).columns], True),
    "foreign_dat": one("a.dat", SWEEP, read_rows, True),
    "stm_episode": Reader(write_episode, lambda f: pg.verify_stm(f / "own").text(), share=0.5),
    "nanonis_request": one(
        "body",
        wire.reply(b"", "HNAfd", (1, ["a", "b"], [2, 3], 0.5, 0.25))[wire.HEADER.size :],
        lambda path: wire.unpack("HNAfdI|s", path.read_bytes()),
        True,
    ),
    "instr": one(
        "a.instr", (ROOT / "examples/guide.instr").read_text(), read_instrument, True, 0.4
    ),
    "mcstas_output": Reader(
        write_monitors, lambda f: [own.histogram for own in mccode.read_folder(f).values()], True
    ),
    "views": Reader(write_views, lambda folder: [vars(read_views(folder))], True),
    "centroids": one(
        "a.json",
        json.dumps(
            {
                "observations": [{"xy": [[0, 0], [1, 1]], "species": [11, 17]}] * 2,
                "cameras": [[0, 0, 0], [90, 0, 0]],
                "lattice": (4 * np.eye(3)).tolist(),
            }
        ),
        lambda path: [read_problem(path, True)],
        True,
    ),
    **{
        f"{code}_deck_{seed}": graded(f"{code}_deck", seed, 0.5)
        for code in ("vasp", "pw", "lammps", "spin")
        for seed in range(3)
    },
    "answer": graded("equation_of_state"),
    "eam": of_text(
        eam_text,
        lambda text: [eam_files.read_eam_alloy(text, bulk("Cu")).pair_times_r.coefficients],
        True,
    ),
    "lammps_dump": of_text(
        DUMP * 2,
        lambda text: [own.calc and own.get_forces() for own in pg.read_lammps_dump(text, ["Cu"])],
        True,
    ),
    "lammps_log": of_text(LOG * 2, pg.read_lammps_log, True),
    "pw_output": of_text(
        lambda: pw_runs.pool()[0]["outputs"][0],
        lambda text: [own for own in [pw_runs.read_pw_run(text)] if own.converged],
        True,
    ),
    "task_folder": Reader(
        written({"task.toml": CARD, "prompt.md": "Do it.", "POSCAR": poscar_text(SALT)}),
        read_task,
        files="[tP]*",
    ),
    "release": Reader(
        written(
            {
                "workflows/manifest.json": '{"workflows": [{"id": "w", "supplementary": false}]}',
                "tasks/a/task.yaml": "id: a\nenv_bundles:\n  - env/one\n",
                "tasks/a/agent/prompt.md": "Do it.",
            }
        ),
        read_release,
    ),
    "request_fields": one(
        "a.json", '{"provider": {"order": ["a"]}}', lambda p: read_json(p, 2**20)
    ),
    "provider_reply": of_text(json.dumps(REPLY), read_reply),
    "model_words": of_text(SAID, read_words),
    "text_action": of_text(SAID[12:-4], gym_text._call),
}


def faults_of(name, examples, start=0):
    return faults(READERS[name], examples, start)


def careless(fault):
    """The faults of a reader that has this one whenever its file is cut."""

    def read(path):
        if (text := path.read_text()) != "12":
            if fault == "TooSlow":
                signal.setitimer(signal.ITIMER_PROF, signal.getitimer(signal.ITIMER_PROF)[0] / 100)
            while fault == "TooSlow":
                pass
            np.empty(2**31 * (fault == "MemoryError") // (fault != "ZeroDivisionError"), bool)
        return [text]

    return faults(one("a", "12", read, True), 1)


if __name__ == "__main__":
    for name in sys.argv[3:] or READERS:
        began = time.process_time()
        found = faults_of(name, *map(int, sys.argv[1:3]))
        print(f"{name}: {len(found)} faults in {time.process_time() - began:.1f} s", flush=True)
        for fault, shown in found:
            print(f"  {fault}\n    {shown}", flush=True)
