"""Pictures of an instrument's layout and of its monitors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from probegym.physics.files import PathLike, atomic_path, check_picture
from probegym.physics.neutron.components.monitors import Monitor
from probegym.physics.neutron.layout import Setup, set_up
from probegym.physics.neutron.mccode import scanned
from probegym.physics.neutron.results import Measurement, Result
from probegym.physics.neutron.run import InstrumentLike, as_instrument

_MOST_MONITORS, _COLUMNS, _MOST_NAMES = 24, 3, 40


def draw(
    instrument: InstrumentLike | None = None,
    results: Result | Sequence[Result] = (),
    *,
    values: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
) -> Figure:
    """The layout from above and from the side, then the monitors of a run or the curves of a
    scan."""
    if out is not None:
        check_picture(out)
    points = [results] if isinstance(results, Result) else list(results)
    names = list(points[0].monitors)[:_MOST_MONITORS] if points else []
    rows, top = -(-len(names) // _COLUMNS), 2 * (instrument is not None)
    with rc_context({"text.parse_math": False}):
        figure = Figure((11, 2 * top + 3 * rows or 1), layout="constrained")
        grid = figure.add_gridspec(
            top + rows or 1, _COLUMNS, height_ratios=[2] * top + [3] * rows or None
        )
        if instrument is not None:
            setup = set_up(
                as_instrument(instrument), values or (points[0].parameters if points else {})
            )
            for axis in (0, 1):
                _layout(figure.add_subplot(grid[axis, :]), setup, axis)
        for index, name in enumerate(names):
            axes = figure.add_subplot(grid[top + index // _COLUMNS, index % _COLUMNS], title=name)
            if len(points) == 1:
                _monitor(axes, points[0].monitors[name])
            else:
                along = scanned(points)[0]
                curve = [(p.parameters[along], p[name].intensity, p[name].error) for p in points]
                places, heights, errors = zip(*curve, strict=True)
                axes.errorbar(places, heights, errors, fmt="o-")
                axes.set(xlabel=along, ylabel="intensity (n/s)")
        if out is not None:
            with atomic_path(out) as scratch:
                figure.savefig(scratch, dpi=130)
    return figure


def _layout(axes: Any, setup: Setup, axis: int) -> None:
    """Monitors are lines across the whole picture, since most are far wider than the beam."""
    labels: dict[float, list[str]] = {}
    reach = np.ptp([p.frame.position[2] for p in setup.placed]) or 1
    for component, part, frame in (p for p in setup.placed if p.active and p.part.outline()):
        edges = np.array(
            [
                [
                    frame.point(
                        (
                            *(
                                c + side * h * (k == axis)
                                for k, (c, h) in enumerate(zip(w.centre, w.half, strict=True))
                            ),
                            w.z,
                        )
                    )
                    for w in part.outline()
                ]
                for side in (-1, 1)
            ],
            float,
        )
        ring = np.concatenate([edges[0], edges[1][::-1]])
        if isinstance(part, Monitor):
            axes.axvline(frame.position[2], color="C2", lw=0.8, ls=":")
            axes.plot(frame.position[2], 100 * frame.position[axis], "s", color="C2", ms=3)
        else:
            axes.fill(ring[:, 2], 100 * ring[:, axis], fc="#1f77b422", ec="C0", lw=1.4)
        near = next(
            (z for z in labels if abs(z - frame.position[2]) < 0.04 * reach), frame.position[2]
        )
        labels.setdefault(near, []).append(component.name)
    axes.set(xlabel="z (m)" * axis, ylabel=f"{'xy'[axis]} (cm)")
    if not axis and len(setup.placed) <= _MOST_NAMES:
        top = axes.secondary_xaxis("top")
        top.set_xticks(list(labels), ["\n".join(own) for own in labels.values()], fontsize=8)


def _monitor(axes: Any, monitor: Measurement) -> None:
    scales, (intensity, error, _) = monitor.scales, monitor.histogram
    labels = [f"{scale.name} ({scale.unit})" for scale in scales]
    if not scales or not monitor.events:
        text = (
            monitor.stopped or f"{monitor.reading.intensity:.5g} ± {monitor.reading.error:.2g} n/s"
        )
        axes.text(
            0.5, 0.5, text.replace(". ", ".\n").replace(", ", ",\n"), ha="center", va="center"
        )
        axes.set_axis_off()
    elif len(scales) == 1:
        axes.errorbar(scales[0].centres, intensity, error, drawstyle="steps-mid")
        axes.set(xlabel=labels[0], ylabel="n/s a bin")
    else:
        extent = [edge for scale in scales for edge in (scale.low, scale.high)]
        image = axes.imshow(intensity, origin="lower", extent=extent, aspect="auto", cmap="magma")
        axes.figure.colorbar(image, ax=axes, label="n/s a bin")
        axes.set(xlabel=labels[0], ylabel=labels[1])
