"""The STEM section of the demo: from a crystal to graded episodes."""

import math
from typing import Any

import jax
import numpy as np
from ase.data import chemical_symbols
from matplotlib.figure import Figure

from probegym.benchmarks.agents import AGENTS, make_agent
from probegym.benchmarks.page import Block
from probegym.benchmarks.runner import Evaluation, evaluate
from probegym.envs.core import Timestep
from probegym.envs.rollout import rollout
from probegym.envs.stem.task import DefectCensus
from probegym.envs.task import make_instance, make_instances
from probegym.physics.executor import Progress
from probegym.physics.stem.measurement import PIXEL_NM, TILE_PX, FindingType
from probegym.physics.stem.microscope import Scan
from probegym.physics.stem.simulation import simulate
from probegym.physics.stem.specimen import Specimen
from probegym.physics.stem.worlds.world import World
from probegym.physics.structures.read import StructureLike

_SEEDS = range(64)
_VIEW_A = 12.0
_TILE_NM = TILE_PX * PIXEL_NM
_COLOURS = {FindingType.VACANCY: "#1f9bcf", FindingType.SUBSTITUTION: "#e8710a"}


def stem_section(structure: StructureLike | None, progress: Progress | None) -> list[Block]:
    """Image the crystal by multislice, then run both navigators on held-out worlds of it."""
    tick = progress or (lambda done, total: None)
    task = DefectCensus(world=structure or "srtio3", difficulty="medium")
    responses = task.settings.responses()
    tick(1, 4)
    specimen = _specimen_block(responses.specimen)
    tick(2, 4)
    results = {name: evaluate(task, name, _SEEDS) for name in AGENTS["stem"]}
    tick(3, 4)
    episodes = {name: _first_episode(task, name) for name in results}
    world = make_instance(task, "heldout", _SEEDS[0]).truth.world
    tick(4, 4)
    return [
        specimen,
        Block(
            "Noisy tiles",
            f"Four tiles of one episode at {task.env.protocol.dose_e_per_a2:g} e/Å². The defects "
            f"are columns with {' or '.join(responses.describe())}. Rings mark the true ones (blue "
            "vacancies, orange substitutions), and crosses the findings of the trained analyst.",
            _tiles_figure(world, *episodes["random"]),
        ),
        Block(
            "Scan paths",
            f"The dose budget buys {task.env.budget:g} of the {math.prod(world.field.grid):,} "
            "tiles. Dots are the hidden defects, which cluster along a new line in every world.",
            _paths_figure(world, episodes),
        ),
        Block(
            "Dose efficiency",
            f"Census F1 against dose on {len(_SEEDS)} held-out worlds, with bands of two standard "
            "errors; DEC-AUC is the area. Recall is relative to a navigator that knows where the "
            "defects are, so these two, which ignore their findings, score low.",
            _curves_figure(results),
            [("Navigator", "DEC-AUC", "95% interval", "Final precision", "Final recall")]
            + [_row(name, result) for name, result in results.items()],
        ),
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


def _keep(action: Any, timestep: Timestep) -> Any:
    return timestep.observation.frame, timestep.observation.fresh


def _first_episode(task: DefectCensus, name: str) -> tuple[Any, Any]:
    """The acquired frames and the findings."""
    agent = make_agent(name, "stem", task.env)
    instances = make_instances(task, "heldout", _SEEDS[:1])
    result = rollout(task.env, instances, agent.policy, agent.analyst, keep=_keep)
    (frames, fresh), findings = jax.tree.map(
        lambda leaf: np.asarray(leaf[0]), (result.trajectory, result.findings)
    )
    return jax.tree.map(lambda leaf: leaf[fresh], frames), findings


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
        for kind, colour in _COLOURS.items():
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


def _paths_figure(world: World, episodes: dict[str, tuple[Any, Any]]) -> Figure:
    figure, side_nm = Figure((10, 4.8), layout="constrained"), world.field.size_nm[0]
    for axes, (name, (frames, _)) in zip(
        figure.subplots(1, len(episodes)), episodes.items(), strict=True
    ):
        for kind, colour in _COLOURS.items():
            axes.scatter(*world.marks.positions_nm[world.marks.types == kind].T, s=4, c=colour)
        axes.plot(
            *frames.centre_nm.T,
            color="0.65",
            linewidth=0.5,
            marker="s",
            markersize=7,
            mfc="none",
            mec="k",
        )
        axes.set(
            title=name,
            xlim=(0, side_nm),
            ylim=(side_nm, 0),
            aspect=1,
            xlabel="x (nm)",
            ylabel="y (nm)",
        )
    return figure


def _curves_figure(results: dict[str, Evaluation]) -> Figure:
    figure = Figure((7, 3.4), layout="constrained")
    axes = figure.subplots()
    for name, result in results.items():
        curves = result.summary["curve"]
        dose, mean = np.linspace(0, 1, curves.shape[1]), curves.mean(axis=0)
        band = 2 * curves.std(axis=0, ddof=1) / np.sqrt(len(curves))
        axes.plot(dose, mean, label=name)
        axes.fill_between(dose, mean - band, mean + band, alpha=0.2)
    axes.set(xlabel="share of the dose budget", ylabel="F1", xlim=(0, 1), ylim=(0, None))
    axes.legend()
    return figure


def _row(name: str, result: Evaluation) -> tuple[str, ...]:
    interval = " to ".join(f"{bound:.3f}" for bound in result.ci95 or ())
    finals = (f"{result.summary[key].mean():.3f}" for key in ("precision", "recall"))
    return (name, f"{result.mean:.3f}", interval, *finals)
