"""An episode as an animation: what the agent did and saw, beside the atoms as they truly were."""

import io
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from probegym.benchmarks.page import Block, render_page
from probegym.envs.hosted import HostedTask
from probegym.envs.records import Trace, from_row
from probegym.envs.stm.experiment import Experiment
from probegym.envs.stm.journal import EPISODE
from probegym.envs.stm.verify import read_episode
from probegym.envs.task import stored_class
from probegym.physics.errors import InputError
from probegym.physics.files import PathLike, write_text
from probegym.physics.seeds import salted
from probegym.physics.stm.data import Frame, Spectrum
from probegym.physics.stm.drawing import flattened

Calls = Sequence[tuple[str, dict[str, Any]]]
_MOST, _FRAME_MS, _LAST_MS = 24, 700, 3000
_SHOWN = ("scan", "sts", "zspec", "poke", "pulse")


class _Moment(NamedTuple):
    """`atoms_nm` are in the scan coordinates of its time, and `way_nm` is a drag's two ends."""

    name: str
    text: str
    frame: Frame | None
    spectrum: Spectrum | None
    atoms_nm: np.ndarray
    way_nm: np.ndarray


def replay(setup: dict[str, Any], trace: Trace) -> list[Block]:
    """The blocks of a report, for the first seed of one cell."""
    if not issubclass(stored_class(setup), HostedTask):
        return []
    stm = Experiment(setup["task"], salted(setup["seeds"][0], setup.get("salt")), setup["split"])
    who = f"{setup['agent']} on seed {setup['seeds'][0]}"
    return blocks(stm, from_row(trace["calls"]), who)


def replay_page(folder: PathLike, page: PathLike) -> bool:
    """Of a recorded episode, finished or not. False if the folder holds none."""
    if not Path(folder, EPISODE).is_file():
        return False
    head, lines = read_episode(folder)
    try:
        stm = Experiment(head["task"], head["seed"], head["split"])
        calls = [(n["name"], n["params"]) for n in lines if n["kind"] not in ("refused", "observe")]
        shown = blocks(stm, calls, f"Seed {head['seed']}")
    except (KeyError, TypeError) as error:
        raise InputError(f"The record in {folder} is malformed: {error!r:.100}.") from None
    write_text(page, render_page(stm.state.scenario.title, {stm.task.name: shown}))
    return True


def blocks(stm: Experiment, calls: Calls, who: str) -> list[Block]:
    """Play the calls on a new experiment. Returns the animation, and the verdict."""
    moments, verdict = list(_moments(stm, calls)), stm.verdict()
    rows = [(c.name, "passed" if c.passed else "FAILED", c.reason) for c in verdict.checks]
    judged = Block("Its verdict", "", table=[("Claim", "", "Why"), *rows])
    if not moments:
        return [judged]
    chosen = np.unique(np.linspace(0, len(moments) - 1, _MOST).round().astype(int))
    text = (
        f"{who}: {len(chosen)} of {len(moments)} moments. Rings mark the true atoms, which the "
        "agent never saw, and the line is the tip's way in a drag."
    )
    return [Block("Replay", text, gif=_gif([moments[index] for index in chosen])), judged]


def _moments(stm: Experiment, calls: Calls) -> Iterator[_Moment]:
    """Of a run of pokes or of spectra, only the last."""
    state, scope, held = stm.state, stm.microscope, None
    for name, arguments in calls:
        start = state.scanner.position_nm
        reply = stm.call(name, **arguments)
        if name not in _SHOWN and not reply.get("current_spikes"):
            continue
        words = ", ".join(f"{k} {v:.3g}" for k, v in arguments.items() if isinstance(v, float))
        hops = f", {reply['current_spikes']} hops" if name == "move_tip" else ""
        last: list[Any] = [own[-1].data if own else None for own in (scope.frames, scope.spectra)]
        frame, spectrum = last
        atoms = state.area.atoms_nm[state.area.present] - state.apex_nm + state.scanner.position_nm
        way = np.stack(
            [start if name == "move_tip" else state.scanner.position_nm, state.scanner.position_nm]
        )
        if held is not None and (held.name != name or name in ("scan", "move_tip")):
            yield held
        held = _Moment(
            name, f"{state.clock_s:,.0f} s: {name}{hops}\n{words}", frame, spectrum, atoms, way
        )
    if held is not None:
        yield held


def _gif(moments: list[_Moment]) -> bytes:
    figure = Figure((8.4, 4.4), dpi=90)
    canvas: Any = FigureCanvasAgg(figure)
    left = figure.add_axes((0.08, 0.11, 0.39, 0.745))
    right, pictures = figure.add_axes((0.57, 0.11, 0.41, 0.745)), []
    image = left.imshow([[0.0]], "afmhot")
    (atoms,) = left.plot([], [], "o", mfc="none", mec="#4fc3f7", ms=5, mew=0.7)
    (way,) = left.plot([], [], "-+", color="#00c853", ms=9)
    (curve,), title = right.plot([], [], lw=1), figure.text(0.02, 0.98, "", va="top", fontsize=9)
    left.set(xlabel="across the frame (nm)")
    for moment in moments:
        title.set_text("\n".join(textwrap.shorten(line, 125) for line in moment.text.splitlines()))
        left.set_visible(moment.frame is not None)
        right.set_visible(moment.spectrum is not None)
        if moment.frame is not None:
            raster, z = moment.frame.raster, flattened(moment.frame.image())
            reach = (-(half := raster.size_nm[0] / 2), half)
            image.set(data=z, extent=reach * 2, clim=tuple(np.quantile(z, (0.005, 0.999))))
            for line, points in ((atoms, moment.atoms_nm), (way, moment.way_nm)):
                line.set_data(*((points - raster.center_nm) @ raster.axes.T).T)
            left.set(xlim=reach, ylim=reach)
        if (own := moment.spectrum) is not None:
            bias = own.kind == "sts"
            curve.set_data(
                *((own["v"], 1e12 * own["didv"]) if bias else (1e9 * own["z_rel"], own["df"]))
            )
            right.set(
                xlabel="bias (V)" if bias else "Z (nm)",
                ylabel="lock-in (pA)" if bias else "Δf (Hz)",
            )
            right.relim()
            right.autoscale_view()
        canvas.draw()
        pictures.append(Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3]).quantize(128, 2))
    buffer, times = io.BytesIO(), [_FRAME_MS] * (len(pictures) - 1) + [_LAST_MS]
    pictures[0].save(
        buffer, "GIF", save_all=True, append_images=pictures[1:], duration=times, loop=0
    )
    return buffer.getvalue()
