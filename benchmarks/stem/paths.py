"""Scan paths over the specimen."""

import math
from collections.abc import Sequence
from textwrap import fill

import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

from probegym.envs.records import Trace
from probegym.physics.stem.measurement import TILE_PX, FindingType

COLOURS = {FindingType.VACANCY: "#1f9bcf", FindingType.SUBSTITUTION: "#e8710a"}


def paths(
    portrait: dict[str, np.ndarray], traces: Sequence[tuple[str, Trace]]
) -> tuple[str, Figure]:
    """A caption, and a panel for each named trace."""
    columns = min(len(traces), 4) if len(traces) not in (5, 6) else 3
    rows = math.ceil(len(traces) / columns)
    side = min(10 / columns, 4.5)
    figure = Figure((side * columns + 0.8, (side + 0.25) * rows), layout="constrained")
    (width, height), image = portrait["size_nm"], portrait["overview"]
    low, high = np.quantile(image, (0.02, 0.995))
    at, types, sizes = (portrait[name] for name in ("positions_nm", "types", "diameters_nm"))
    for index, (name, trace) in enumerate(traces):
        axes = figure.add_subplot(rows, columns, index + 1)
        span = max(high - low, 0.005 * abs(high), 1e-12)
        axes.imshow(image, "Greys", vmin=low, vmax=low + 4 * span, extent=(0, width, height, 0))
        for kind, colour in COLOURS.items():
            x, y = at[(types == kind) & (sizes == 0)].T
            axes.scatter(x, y, s=4, c=colour, linewidths=0)
        discs = [Circle(centre, size / 2) for centre, size in zip(at, sizes, strict=True) if size]
        axes.add_collection(PatchCollection(discs, fc="none", ec=COLOURS[FindingType.SUBSTITUTION]))
        fresh = trace["observation.fresh"]
        centres = trace["observation.centre_nm"][fresh]
        sides = TILE_PX * trace["observation.pixel_nm"][fresh]
        axes.plot(*centres.T, color="0.3", linewidth=0.3, alpha=0.4)
        frames = PatchCollection(
            [Rectangle(c - s / 2, s, s) for c, s in zip(centres, sides, strict=True)],
            array=1 - trace["observation.budget_remaining"][fresh],
            clim=(0, 1),
            alpha=0.6,
        )
        axes.add_collection(frames)
        axes.set(xlim=(0, width), ylim=(height, 0))
        axes.set_title(fill(name, 32), fontsize=10)
        axes.tick_params(labelsize=7)
    figure.colorbar(frames, ax=figure.axes, label="share of the budget spent", shrink=0.7)
    return (
        "Squares are the acquired tiles; axes are in nm. Grey is the noise-free specimen, darker "
        "where it is brighter. The hidden vacancies are blue, substitutions and particles orange.",
        figure,
    )
