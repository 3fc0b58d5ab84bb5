"""What the workbench says of components, examples and monitors, as plain values."""

import io
import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from probegym.physics.errors import InputError, unknown_name
from probegym.physics.neutron import catalogue, installation
from probegym.physics.neutron.components.base import KINDS
from probegym.physics.neutron.results import Measurement, Result

MOST_MONITORS = 200


def components(category: str | None, search: str | None) -> dict[str, Any]:
    entries = catalogue.catalogue().values()
    counts = Counter(own.category for own in entries)
    if not category and not search:
        return {"categories": dict(counts)}
    if category and category.lower() not in counts:
        raise unknown_name("category", category, counts)
    found = {
        own.name: own.summary
        for own in entries
        if own.category == (category or own.category).lower()
        and _has(f"{own.name} {own.summary}", search)
    }
    return {"components": found}


def component(component_type: str) -> dict[str, Any]:
    entry = catalogue.entry(component_type)
    parameters = {
        name: {"type": own.kind, "unit": own.unit, "default": own.default}
        | {"required": own.default is None, "doc": own.doc}
        for name, own in entry.parameters.items()
    }
    about = {"summary": entry.summary, "description": entry.description[:6000]}
    head = {"component_type": entry.name, "category": entry.category}
    return head | about | {"native": entry.name in KINDS, "parameters": parameters}


def examples(search: str | None) -> dict[str, Any]:
    paths = installation.examples()
    return {"examples": [p.stem for p in paths if _has(" ".join(p.parts[-3:]), search)]}


def example(name: str) -> Path:
    paths = {path.stem: path for path in installation.examples()}
    if (name := name.removesuffix(".instr")) not in paths:
        raise unknown_name("example", name, paths)
    return paths[name]


def monitors(result: Result, briefly: bool = False) -> dict[str, Any]:
    found = {}
    for name, own in list(result.monitors.items())[-MOST_MONITORS:]:
        reading, counts = own.reading, own.histogram.intensity
        facts = {"intensity": reading.intensity, "error": reading.error, "events": own.events}
        facts |= {"centre_of_mass": reading.mean, "rms_width": reading.std}
        if not briefly:
            place = np.unravel_index(counts.argmax(), counts.shape)[::-1]
            facts |= {
                "axes": [f"{scale.name[:40]} [{scale.unit[:20]}]" for scale in own.scales],
                "peak": counts.max(),
                "peak_at": [s.centres[k] for s, k in zip(own.scales, place, strict=True)],
                "fwhm": [own.along(k).fwhm() for k in range(len(own.scales))],
            }
        found[name[:200]] = rounded(facts | ({"stopped": own.stopped} if own.stopped else {}))
    return found


def profile(monitor: Measurement, axis: str, most: int) -> dict[str, Any]:
    if "xy".index(axis) >= len(monitor.scales):
        raise InputError(f"That monitor has no {axis} axis. get_results gives its totals.")
    own = monitor.along("xy".index(axis))
    (scale,), (intensity, error, events) = own.scales, own.histogram
    starts = np.arange(0, scale.bins, -(-scale.bins // most))

    def summed(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, starts)

    centres = summed(scale.centres) / summed(np.ones(scale.bins))
    columns = {"centres": centres, "intensity": summed(intensity)}
    columns |= {"error": np.sqrt(summed(error**2)), "events": summed(events)}
    return {"axis": f"{scale.name[:40]} [{scale.unit[:20]}]", **rounded(columns)}


def picture(result: Result) -> bytes:
    from probegym.physics.neutron.drawing import draw

    buffer = io.BytesIO()
    draw(None, result).savefig(buffer, format="png", dpi=130, bbox_inches="tight")
    return buffer.getvalue()


def rounded(value: Any) -> Any:
    """To six figures, with None for what is not finite."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, dict):
        return {key: rounded(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [rounded(own) for own in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value


def _has(text: str, words: str | None) -> bool:
    return all(word in text.lower() for word in re.findall(r"\w+", (words or "").lower()))
