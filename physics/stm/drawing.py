"""Pictures of frames and spectra."""

import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from matplotlib.image import imsave

from probegym.physics.errors import InputError, unknown_name
from probegym.physics.files import PathLike, atomic_path, check_picture
from probegym.physics.stm.data import DIRECTIONS, Frame, Spectrum
from probegym.physics.stm.nanonis import read_measurement

MAKER = "probegym stm show"
"""What a saved picture names as its software."""
_LEAST_PIXELS, _MOST_PANELS, _MOST_LABELS = 512, 48, 8
_COLOURS = colormaps["afmhot"].with_extremes(bad="slategray")
_FILTERED = "Filtered "
_PREFIXES = {-15: "f", -12: "p", -9: "n", -6: "µ", -3: "m", 0: "", 3: "k", 6: "M"}


def flattened(image: np.ndarray) -> np.ndarray:
    """Each row less its own straight line, which is fitted to the ground and not to what lies on
    it: adatoms may cover a quarter of a row. Pixels without a value are NaN."""
    image = np.where(np.isfinite(image), image, np.nan).astype(float)
    count = image.shape[1]
    x, lag = np.arange(count) - (count - 1) / 2, max(count // 3, 1)
    rest = image - _median(image[:, lag:] - image[:, :-lag]) / lag * x
    rest -= _median(rest)
    for _ in range(2):
        ground = abs(rest) <= 3.5 * _median(abs(rest))
        used, values = ground.sum(1, keepdims=True).clip(1), np.where(ground, rest, 0)
        centred = x - (ground * x).sum(1, keepdims=True) / used
        spread = (ground * centred**2).sum(1, keepdims=True).clip(1e-9)
        slope = (values * centred).sum(1, keepdims=True) / spread
        rest -= values.sum(1, keepdims=True) / used + slope * centred
    return np.asarray(rest)


def picture(image: np.ndarray) -> bytes:
    """A PNG of the flattened image, from black at 0.5 % of its values to white at 99.5 %. Pixels
    are repeated until the longer side has 512 or more. Those without a value are grey."""
    flat, times, file = flattened(image), math.ceil(_LEAST_PIXELS / max(image.shape)), io.BytesIO()
    low, high = _contrast(flat)
    colours = _COLOURS(((flat - low) / (high - low)).clip(0, 1), bytes=True)
    enlarged = colours.repeat(times, 0).repeat(times, 1)
    imsave(file, enlarged, format="png", origin="upper", pil_kwargs={"compress_level": 1})
    return file.getvalue()


def show_measurement(
    data: Frame | Spectrum | PathLike,
    out: PathLike | None = None,
    *,
    channels: str | Sequence[str] = (),
    direction: str | None = None,
    flatten: bool | None = None,
    title: str = "",
) -> Figure:
    """Plot a frame's images or a spectrum's columns, or those of an `.sxm` or `.dat` file.

    By default it shows every channel in both directions, and flattens the lines of Z alone.
    """
    if out is not None:
        check_picture(out)
    if not isinstance(data, Frame | Spectrum):
        title, data = title or Path(data).name, read_measurement(data)
    if direction is not None and (direction := direction.lower()) not in DIRECTIONS:
        raise unknown_name("direction", direction, DIRECTIONS)
    names = [channels] if isinstance(channels, str) else list(channels)
    with rc_context({"text.parse_math": False}):
        if isinstance(data, Frame):
            figure = _frame(data, names, direction, flatten, title)
        else:
            figure = _spectrum(data, names, direction, title)
        if out is not None:
            with atomic_path(out) as scratch:
                key = "Software" if scratch.suffix.lower() == ".png" else "Creator"
                figure.savefig(scratch, dpi=130, metadata={key: MAKER})
    return figure


def _frame(
    frame: Frame, names: list[str], direction: str | None, flatten: bool | None, title: str
) -> Figure:
    for name in names:
        frame.image(name, direction)
    keys, raster = list(map(frame.key, names or frame.images)), frame.raster
    shown = [(key, way) for key in keys for way in frame.images[key] if direction in (None, way)]
    (x, y), (width, height) = raster.center_nm, raster.size_nm
    facts = (
        f"{width:g} × {height:g} nm at ({x:.6g}, {y:.6g}) nm, {raster.angle_deg:g}°, "
        f"{raster.direction}\n{frame.bias_v:g} V, feedback {'on' if frame.feedback else 'off'}"
    )
    figure, panels = _panels(len(shown), 4 if len(shown) > 4 else 2, f"{title}\n{facts}", 3.7)
    labels = {"xlabel": "x (nm)", "ylabel": "y (nm)"}
    if raster.angle_deg:
        x, y, labels = 0, 0, {"xlabel": "along a line (nm)", "ylabel": "across the lines (nm)"}
    for axes, (key, way) in zip(panels, shown, strict=False):
        level = key.partition("_pass")[0] == "z" if flatten is None else flatten
        image = flattened(frame.images[key][way]) if level else frame.images[key][way]
        ends = _contrast(image)
        scale, unit = _prefixed(np.array(ends), frame.unit(key))
        drawn = axes.imshow(
            image * scale,
            cmap=_COLOURS,
            clim=(ends[0] * scale, ends[1] * scale),
            origin="upper",
            extent=(x - width / 2, x + width / 2, y - height / 2, y + height / 2),
        )
        axes.set(title=f"{key}, {way}{', lines flattened' * level}", **labels)
        axes.locator_params(nbins=4)
        axes.ticklabel_format(useOffset=False)
        figure.colorbar(drawn, label=unit, shrink=0.85)
    return figure


def _spectrum(spectrum: Spectrum, names: list[str], direction: str | None, title: str) -> Figure:
    swept, *others = spectrum.columns
    quantities: dict[str, list[str]] = {}
    for column in others:
        if direction is None or ("[bwd]" in column.lower()) == (direction == "backward"):
            quantities.setdefault(_quantity(column), []).append(column)
    if names:
        wanted = {_quantity(own) for name in names for own in spectrum.named(name)}
        quantities = {k: v for k, v in quantities.items() if k.removeprefix(_FILTERED) in wanted}
    place = "at ({:.6g}, {:.6g}) nm".format(*spectrum.position_nm)
    heading = f"{title}\n{place if np.isfinite(spectrum.position_nm).all() else ''}"
    figure, panels = _panels(len(quantities), 3 if len(quantities) > 4 else 2, heading, 3.1)
    along, xlabel = _axis(swept, spectrum.columns[swept])
    for axes, (quantity, columns) in zip(panels, quantities.items(), strict=False):
        scale, ylabel = _axis(quantity, np.array([spectrum.columns[own] for own in columns]))
        for column in columns:
            marks = re.findall(r"\[(?!filt)(.*?)\]", column.replace("[bwd]", "[backward]"))
            label = " ".join(marks) or "forward"
            axes.plot(
                spectrum.columns[swept] * along, spectrum.columns[column] * scale, lw=1, label=label
            )
        axes.set(xlabel=xlabel, ylabel=ylabel)
        axes.ticklabel_format(useOffset=False)
        if 1 < len(columns) <= _MOST_LABELS:
            axes.legend(
                fontsize="small",
                loc="best" if len(spectrum.columns[swept]) < 10_000 else "upper left",
            )
    return figure


def _panels(count: int, across: int, title: str, height: float) -> tuple[Figure, list[Any]]:
    if not count:
        raise InputError("Nothing was recorded for that choice of channel and direction.")
    if count > _MOST_PANELS:
        count, title = _MOST_PANELS, f"{title}\nthe first {_MOST_PANELS} of {count} panels"
    across, down = min(across, count), math.ceil(count / across)
    figure = Figure((4.5 * across + 0.5, height * down + 0.7), layout="constrained")
    figure.suptitle(title.strip(), fontsize="medium")
    return figure, [figure.add_subplot(down, across, index + 1) for index in range(count)]


def _quantity(column: str) -> str:
    """Filtered columns stand apart, since the filter may have been a derivative."""
    return _FILTERED * ("[filt]" in column.lower()) + " ".join(
        re.sub(r"\[.*?\]", "", column).split()
    )


def _axis(column: str, values: np.ndarray) -> tuple[float, str]:
    """The factor for its values, and its label."""
    if not (parts := re.fullmatch(r"(.*)\((.*)\)", column)):
        return 1.0, column
    scale, unit = _prefixed(values, parts[2])
    return scale, f"{parts[1]}({unit})"


def _prefixed(values: np.ndarray, unit: str) -> tuple[float, str]:
    """The factor that brings the largest value between 1 and 1000, and the unit after it."""
    largest = float(abs(values[np.isfinite(values)]).max(initial=0))
    if unit not in ("m", "A", "V", "Hz", "s", "N") or not largest:
        return 1.0, unit
    power = min(max(3 * math.floor(math.log10(largest) / 3), min(_PREFIXES)), max(_PREFIXES))
    return 10.0**-power, _PREFIXES[power] + unit


def _contrast(image: np.ndarray) -> tuple[float, float]:
    """Two different values, even for an image that is flat or empty."""
    values = image[np.isfinite(image)].astype(float)
    for shares in ((0.5, 99.5), (0, 100)) if values.size else ():
        low, high = np.percentile(values, shares).tolist()
        if low < high:
            return low, high
    level = float(values[0]) if values.size else 0.0
    margin = 1e-3 * abs(level) or 1e-15
    return level - margin, level + margin


def _median(rows: np.ndarray) -> np.ndarray:
    """[row, 1], without the NaNs; zero for a row of nothing else."""
    ordered = np.sort(np.pad(rows, ((0, 0), (0, 1)), constant_values=np.nan), 1)
    count = np.isfinite(ordered).sum(1, keepdims=True)
    middle = np.take_along_axis(ordered, np.hstack([(count - 1) // 2, count // 2]), 1)
    return np.asarray(np.nan_to_num(middle.mean(1, keepdims=True)))
