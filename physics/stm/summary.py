"""A frame's or a spectrum's settings and simple statistics, as a record and as text."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from probegym.physics.stm.data import Frame, Spectrum
from probegym.physics.stm.headers import date


def record(data: Frame | Spectrum) -> dict[str, Any]:
    """For JSON. Statistics are of the values as stored, and what is unknown is None."""
    if isinstance(data, Spectrum):
        return {
            "kind": data.kind,
            "points": len(next(iter(data.columns.values()))),
            "position_nm": list(map(_known, data.position_nm)),
            "columns": {name: _statistics(values) for name, values in data.columns.items()},
            "header": data.header,
        }
    scanned = [np.isfinite(image).all(1) for own in data.images.values() for image in own.values()]
    return {
        "kind": "frame",
        **asdict(data.raster),
        "rows_scanned": int(np.any(scanned, 0).sum()),
        "date": date(data.t_start_s) or None,
        "bias_v": _known(data.bias_v),
        "setpoint_a": _known(data.setpoint_a),
        "feedback": data.feedback,
        "channels": {
            name: {"unit": data.unit(name)} | {way: _statistics(own) for way, own in images.items()}
            for name, images in data.images.items()
        },
        "header": data.header,
    }


def text(facts: dict[str, Any]) -> str:
    """Of a `record`."""
    if facts["kind"] == "frame":
        first = "{:g} × {:g} nm, {} × {} pixels".format(*facts["size_nm"], *facts["pixels"])
        first += f", {facts['rows_scanned']} rows scanned {facts['direction']}"
        rows = {
            f"{name}, {way} ({channel['unit']})": own
            for name, channel in facts["channels"].items()
            for way, own in channel.items()
            if way != "unit"
        }
    else:
        first, rows = f"{facts['points']} points", facts["columns"]
    width, names = max(map(len, rows)), ("min", "max", "mean", "std")
    lines = [first, " " * width + "".join(f"{name:>14}" for name in names)]
    for label, own in rows.items():
        numbers = (f"{own[name]:14.6g}" if own["count"] else f"{'-':>14}" for name in names)
        printable = "".join(letter if letter.isprintable() else " " for letter in label)
        lines.append(printable.ljust(width) + "".join(numbers))
    return "\n".join(lines)


def _statistics(values: np.ndarray) -> dict[str, float | None]:
    values = values[np.isfinite(values)].astype(float)
    measures: dict[str, Any] = {"min": np.min, "max": np.max, "mean": np.mean, "std": np.std}
    found = {name: _known(of(values)) if values.size else None for name, of in measures.items()}
    return {"count": values.size, **found}


def _known(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
