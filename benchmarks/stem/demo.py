"""The STEM section of the demo: from a crystal to graded episodes."""

import math
from tempfile import TemporaryDirectory
from typing import Any

import jax
import numpy as np
from ase.data import chemical_symbols
from matplotlib.figure import Figure

from probegym.benchmarks.agents import make_agent
from probegym.benchmarks.cells import Cell
from probegym.benchmarks.comparison import comparison
from probegym.benchmarks.page import Block
from probegym.benchmarks.report import figures
from probegym.benchmarks.runner import run_cells
from probegym.benchmarks.stem.paths import COLOURS
from probegym.benchmarks.store import open_store
from probegym.envs.rollout import rollout
from probegym.envs.stem.task import DefectCensus
from probegym.envs.task import make_instance, make_instances
from probegym.physics.executor import Progress
from probegym.physics.stem.measurement import PIXEL_NM, TILE_PX
from probegym.physics.stem.microscope import Scan
from probegym.physics.stem.simulation import simulate
from probegym.physics.stem.specimen import Specimen
from probegym.physics.stem.worlds.world import World
from probegym.physics.structures.read import StructureLike

_SEEDS = range(32)
_AGENTS = ("raster", "random", "learned")
_VIEW_A = 12.0
_TILE_NM = TILE_PX * PIXEL_NM


def stem_section(structure: StructureLike | None, progress: Progress | None) -> list[Block]:
    """Image the crystal by multislice, then run three navigators on held-out worlds of it."""
    tick = progress or (lambda done, total: None)
    task = DefectCensus(world=structure or "srtio3", difficulty="medium")
    responses = task.settings.responses()
    tick(1, 4)
    specimen = _specimen_block(responses.specimen)
    tick(2, 4)
    with TemporaryDirectory() as folder:
        results = run_cells([Cell(task, name, _SEEDS) for name in _AGENTS], folder)
        with open_store(folder) as store:
            pictures = figures(store, dict(enumerate(results)))
    tick(3, 4)
    episode = _first_episode(task, "random")
    world = make_instance(task, "heldout", _SEEDS[0]).truth.world
    tick(4, 4)
    return [
        specimen,
        Block(
            "Noisy tiles",
            f"Four tiles of one episode at {task.env.protocol.dose_e_per_a2:g} e/Å². The defects "
            f"are columns with {' or '.join(responses.describe())}. Rings mark the true ones (blue "
            "vacancies, orange substitutions), and crosses the findings of the trained analyst.",
            _tiles_figure(world, *episode),
        ),
        Block(
            "Dose efficiency",
            f"The dose budget buys {task.env.budget:g} of the {math.prod(world.field.grid):,} "
            "tiles at the reference dose. The defects cluster along a new line in every world. The "
            "score is the census F1, and DEC-AUC the area under its curve. Recall is relative to a "
            "navigator that knows where the defects are. Only the learned policy listens to the "
            "analyst, and only it chooses its dwell.",
        ),
        *comparison(results)[:2],
        *pictures,
    ]


def _specimen_block(specimen: Specimen) -> Block:
    result = simulate(
        specimen,
        scan=Scan(start_a=(0, 0), end_a=(_VIEW_A,) * 2, shape=(120, 120)),
        phonons=8 if specimen.period_a(1) else 2,
    )
    atoms = specimen.cutout(np.zeros(2), np.full(2, _VIEW_A))
    figure = Figure((10, 3.6), layout="constrained")
    side, top, image = figure.subplots(1, 3, width_ratios=(1, 1, 1.2))
    for number in np.unique(atoms.numbers)[::-1]:
        x, y, z = atoms.positions_a[atoms.numbers == number].T
        side.scatter(x, z, s=number, label=chemical_symbols[number])
        top.scatter(x, y, s=4 * number)
    side.set(title="From the side", xlabel="x (Å)", ylabel="depth (Å)")
    side.invert_yaxis()
    figure.legend(loc="outside left upper")
    top.set(
        title="Along the beam",
        xlim=(-0.5, _VIEW_A),
        ylim=(_VIEW_A, -0.5),
        aspect=1,
        xlabel="x (Å)",
        ylabel="y (Å)",
    )
    edges = (-0.05, _VIEW_A - 0.05)
    figure.colorbar(
        image.imshow(result.image, cmap="gray", extent=(*edges, *edges[::-1])),
        label="fraction of the beam",
    )
    image.set(title="HAADF", xlabel="x (Å)")
    return Block(
        "The specimen",
        f"{specimen.name} at 200 keV, 21 mrad, 68-200 mrad: {result.describe()}",
        figure,
    )


def _first_episode(task: DefectCensus, name: str) -> tuple[Any, Any]:
    """The acquired frames and the findings."""
    agent = make_agent(name, "stem", task.env)
    instances = make_instances(task, "heldout", _SEEDS[:1])
    result = rollout(task.env, instances, agent.policy, agent.analyst, keep="observation")
    seen, findings = jax.tree.map(
        lambda leaf: np.asarray(leaf[0]), (result.trajectory, result.findings)
    )
    return jax.tree.map(lambda leaf: leaf[seen.fresh], seen.frame), findings


def _tiles_figure(world: World, frames: Any, findings: Any) -> Figure:
    held = (
        (abs(np.asarray(world.marks.positions_nm)[None] - frames.centre_nm[:, None]) < _TILE_NM / 2)
        .all(-1)
        .sum(-1)
    )
    figure = Figure((10, 2.8), layout="constrained")
    for axes, index in zip(figure.subplots(1, 4), np.argsort(-held, kind="stable"), strict=False):
        x, y = frames.centre_nm[index] - (_TILE_NM + PIXEL_NM) / 2
        axes.imshow(frames.tile[index], cmap="gray", extent=(x, x + _TILE_NM, y + _TILE_NM, y))
        axes.autoscale(False)
        for kind, colour in COLOURS.items():
            axes.scatter(
                *world.marks.positions_nm[world.marks.types == kind].T, s=300, fc="none", ec=colour
            )
            axes.scatter(
                *findings.positions_nm[findings.valid & (findings.types == kind)].T,
                s=25,
                c=colour,
                marker="+",
            )
        axes.set_xlabel("nm")
    return figure
