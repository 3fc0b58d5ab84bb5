"""New inputs for the timed features. Each function fills a folder, given a size and a seed."""

import math
from pathlib import Path

import ase
import numpy as np

import probegym as pg
from probegym.physics.crystal.generator import generate_crystals
from probegym.physics.stm.data import Frame, Raster

_GUIDE = """DEFINE INSTRUMENT guide(mouth={mouth:.4f}, coat={coat:.2f}, length={length:.1f})
TRACE
COMPONENT source = Source_gen(xwidth=0.08, yheight=0.12, dist=2, focus_xw=mouth, focus_yh=0.06,
  lambda0=4, dlambda=2, T1=60, I1=1e12) AT (0, 0, 0) ABSOLUTE
COMPONENT guide = Guide(w1=mouth, h1=0.06, w2=0.025, h2=0.06, l=length, m=coat)
  AT (0, 0, 2) RELATIVE source
COMPONENT spot = PSD_monitor(xwidth=0.03, yheight=0.05) AT (0, 0, length + 0.2) RELATIVE guide
END
"""


def slab(folder: Path, cells: int, seed: int) -> None:
    """KTaO3, 4 cells thick, with a vacancy."""
    places = np.array([(0, 0, 0), (1, 1, 1), (1, 1, 0), (1, 0, 1), (0, 1, 1)]) / 2
    across = max(n for n in range(1, math.isqrt(cells) + 1) if cells % n == 0)
    unit = ase.Atoms("KTaO3", scaled_positions=places, cell=[3.988] * 3, pbc=True)
    atoms = unit * (across, cells // across, 4)
    del atoms[seed % len(atoms)]
    atoms.write(folder / "slab.xyz")


def micrograph(folder: Path, side: int, seed: int) -> None:
    """Counts of a square lattice of columns."""
    wave = ((1 + np.cos(2 * np.pi * np.arange(side) / 21.3)) / 2) ** 4
    np.save(
        folder / "image.npy", np.random.default_rng(seed).poisson(4 + 60 * np.outer(wave, wave))
    )


def frame(folder: Path, side: int, seed: int) -> None:
    """Adatoms on a terrace, in pixels of 0.1 nm."""
    generator, along = np.random.default_rng(seed), np.arange(side)
    places = generator.uniform(0, side, (2, side**2 // 5000, 1))
    rows, columns = np.exp(-(((along - places) / 5) ** 2))
    z_m = {
        direction: 8e-11 * rows.T @ columns + generator.normal(0, 1e-12, (side, side))
        for direction in ("forward", "backward")
    }
    raster = Raster((0, 0), (side / 10, side / 10), (side, side))
    pg.write_measurement(Frame(raster, {"z": z_m}, 0, 0.1, 1e-10), folder / "frame.sxm")


def guide(folder: Path, _: int, seed: int) -> None:
    mouth, coat, length = np.random.default_rng(seed).uniform((0.04, 2, 8), (0.06, 3, 16))
    (folder / "guide.instr").write_text(_GUIDE.format(mouth=mouth, coat=coat, length=length))


def cell(folder: Path, atoms: int, seed: int) -> None:
    """Without symmetry: atoms near the points of a grid of 3 Å."""
    generator, side = np.random.default_rng(seed), math.ceil(atoms ** (1 / 3))
    points = generator.permutation(np.indices((side,) * 3).reshape(3, -1).T)[:atoms]
    positions_a = 3 * (points + generator.uniform(0.35, 0.65, points.shape))
    numbers = generator.choice([8, 14, 26], atoms)
    ase.Atoms(numbers, positions_a, cell=[3 * side] * 3, pbc=True).write(folder / "cell.xyz")


def views(folder: Path, atoms: int, seed: int) -> None:
    cell(folder, atoms, seed)
    pg.render(folder / "cell.xyz").save(folder)


def sample(folder: Path, count: int, seed: int) -> None:
    generate_crystals(range(seed, seed + count), "heldout", out=folder / "sample.extxyz")


def solved(folder: Path, _: int, seed: int) -> None:
    """A workspace that holds the right answer."""
    pg.stage("compmat/spin_waves", folder, seed)
    truth = pg.make_instance("compmat/spin_waves", "heldout", seed).truth
    for name, data in truth.solution().items():
        (folder / name).write_bytes(data)


def grid(folder: Path, seeds: int, seed: int) -> None:
    (folder / "grid.toml").write_text(
        'tasks = ["compmat/equation_of_state"]\nagents = ["answer_key", "mistaken", "idle"]\n'
        f'seeds = "{seed}:{seed + seeds}"\n'
    )


def results(folder: Path, seeds: int, seed: int) -> None:
    grid(folder, seeds, seed)
    pg.run(folder / "grid.toml", folder / "run")
