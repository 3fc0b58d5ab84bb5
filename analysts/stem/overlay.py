"""An image with an analysis drawn on it."""

from typing import Any

import numpy as np
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from probegym.physics.stem.micrograph import Micrograph

COLOURS = {"vacancy": "#1f9bcf", "substitution": "#e8710a"}
_COLUMN, _PARTICLE = "#d62728", "#2ca02c"


def overlay(micrograph: Micrograph, table: dict[str, np.ndarray], unfamiliar: bool) -> Figure:
    """Dots on the columns, and rings around the defects or particles."""
    image, pixel_nm, name = micrograph
    figure = Figure((9, 9), dpi=int(np.clip(max(image.shape) / 8, 100, 500)), layout="constrained")
    axes = figure.subplots()
    height, width = (np.array(image.shape) - 0.5) * pixel_nm
    step = max(image.shape) // 5000 + 1
    low, high = np.nanquantile(image[::step, ::step], (0.001, 0.999))
    extent = (-pixel_nm / 2, width, height, -pixel_nm / 2)
    axes.imshow(image[::step, ::step], cmap="gray", vmin=low, vmax=high, extent=extent)
    at = np.stack([table["x_nm"], table["y_nm"]], axis=1)
    layers: list[Any] = [("particle", at, table.get("diameter_nm"), _PARTICLE)]
    if "type" in table:
        layers = [("column", at, 0.04, _COLUMN)]
        layers += [(kind, at[table["type"] == kind], 0.3, COLOURS[kind]) for kind in COLOURS]
    keys = []
    for kind, points, size_nm, colour in layers:
        face = colour if kind == "column" else "none"
        style = {"facecolors": face, "edgecolors": colour, "linewidths": float(face == "none")}
        discs = EllipseCollection(
            size_nm,
            size_nm,
            0,
            units="xy",
            offsets=points,
            offset_transform=axes.transData,
            **style,
        )
        axes.add_collection(discs, autolim=False)
        keys.append(
            Line2D(
                [], [], ls="", marker="o", mfc=face, mec=colour, label=f"{kind} ({len(points):,})"
            )
        )
    figure.legend(handles=keys, loc="outside lower center", ncols=3)
    warning = "\nUnlike the training images: do not trust these findings" if unfamiliar else ""
    axes.set_title(name + warning, parse_math=False)
    axes.set(xlabel="x (nm)", ylabel="y (nm)")
    return figure
