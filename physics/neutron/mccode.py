"""McStas's output folder: writing one that `mcplot` opens, and reading one back."""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from probegym.kernels.neutron.tally import Reading
from probegym.physics.confined import Confined
from probegym.physics.errors import InputError
from probegym.physics.files import PathLike, atomic_path, check_writable
from probegym.physics.neutron.results import Histogram, Measurement, Result, Scale
from probegym.physics.reading import refusing

FORMAT = "probegym/neutron-run 1"
MAX_OUTPUT_BYTES = 2**30
_UNITS = {"AA": "angstrom", "Angs": "angstrom", "Angs-1": "1/angstrom", "\\gms": "us"}


def check_new(folder: PathLike) -> None:
    """As McStas does, refuse a folder that holds anything."""
    check_writable(folder)
    if Path(folder).exists() and any(Path(folder).iterdir()):
        raise InputError(f"{folder} is not empty. Choose a new folder.")


def write_folder(results: Result | Sequence[Result], folder: PathLike) -> Path:
    """`mccode.sim` and a file a monitor. A scan has a numbered folder a point, and `mccode.dat`."""
    check_new(folder)
    with atomic_path(Path(folder).resolve()) as scratch:
        scratch.mkdir()
        if isinstance(results, Result):
            _write_run(results, scratch)
        else:
            for index, result in enumerate(results):
                (scratch / str(index)).mkdir()
                _write_run(result, scratch / str(index))
            _write_scan(results, scratch)
    return Path(folder)


def scanned(results: Sequence[Result]) -> list[str]:
    """The numeric parameters that vary."""
    numeric = [k for k, v in results[0].parameters.items() if not isinstance(v, str)]
    return [k for k in numeric if len({r.parameters[k] for r in results}) > 1] or numeric[:1]


def read_folder(folder: Path, inner: str = ".") -> dict[str, Measurement]:
    """The monitors, by component. One that writes several files has each file's name appended.

    Errors of the moments take the bins as independent. `inner` is the run's place in the folder,
    out of which no name or link leads.
    """
    files, left = Confined(folder), MAX_OUTPUT_BYTES

    def read(name: str) -> str:
        nonlocal left
        data = files.read(f"{inner}/{name}", left)
        left -= len(data)
        if not data.rstrip(b" ").endswith(b"\n"):
            raise ValueError(f"{name} is cut short")
        return data.decode(errors="replace")

    with refusing("McStas's output is not whole", "Run it again."):
        return _monitors(read("mccode.sim"), read)


def _monitors(text: str, read: Callable[[str], str]) -> dict[str, Measurement]:
    if text.count("begin data") != text.count("end data"):
        raise ValueError("mccode.sim is cut short")
    blocks = [
        dict(re.findall(r"^[ \t]*(\w+): *(.*)$", block.partition("end data")[0], re.MULTILINE))
        for block in text.split("begin data")[1:]
    ]
    blocks = [block for block in blocks if block["type"].startswith("array_")]
    monitors, counts = {}, Counter(block["component"] for block in blocks)
    for block in blocks:
        alone = counts[block["component"]] == 1
        name = block["component"] + ("" if alone else f":{block['filename']}")
        monitors[name] = _measurement(block, read)
    return monitors


def _measurement(block: dict[str, str], read: Callable[[str], str]) -> Measurement:
    sizes = [int(n) for n in re.findall(r"\d+", block["type"].partition("(")[2])]
    limits = [float(v) for v in (block.get("xylimits") or block.get("xlimits", "")).split()]
    total, error, events = map(float, block["values"].split())
    scales, data = [], np.array([total, error, events])
    for k, bins in enumerate(sizes):
        name, _, unit = block["xy"[k] + "label"].partition("[")
        unit = unit.partition("]")[0]
        scales.append(
            Scale(name.strip(), _UNITS.get(unit, unit), limits[2 * k], limits[2 * k + 1], bins)
        )
    if sizes:
        table = np.loadtxt(read(block["filename"]).splitlines(), ndmin=2)
        data = table.T[1:4] if len(sizes) == 1 else table.reshape(-1, *sizes[::-1])
        if len(data) < (3 if error else 1):
            raise ValueError(f"{block['filename']} is cut short")
        data = np.concatenate([data, np.zeros((3 - len(data), *data.shape[1:]))]).reshape(
            3, *sizes[::-1]
        )
    moments = np.zeros((4, len(scales)))
    for k, scale in enumerate(scales if data[0].sum() else ()):
        weight, variance = (part.reshape(-1, sizes[0]).sum(k) for part in (data[0], data[1] ** 2))
        mean = weight @ scale.centres / weight.sum()
        squares = (scale.centres - mean) ** 2
        std = np.sqrt(max(weight @ squares / weight.sum(), 0))
        moments[:, k] = (
            mean,
            std,
            np.sqrt(variance @ squares) / abs(weight.sum()),
            np.sqrt(variance @ (squares - std**2) ** 2) / abs(weight.sum() * (2 * std or 1)),
        )
    reading = Reading(total, *moments[:2], error, *moments[2:], events)  # type: ignore[arg-type, call-arg]
    position = tuple(map(float, block["position"].split()))
    return Measurement(
        reading, scales, Histogram(*data), block["title"], block["filename"], position
    )


def _lines(fields: Sequence[tuple[str, object]], prefix: str) -> str:
    return "".join(f"{prefix}{key}: {' '.join(str(value).split())}\n" for key, value in fields)


def _head(result: Result) -> list[tuple[str, object]]:
    return [
        ("Format", "McCode with text headers"),
        ("Creator", f"probegym {version('probegym')}, {FORMAT}, engine {result.engine}"),
        ("Instrument", f"{result.instrument}.instr"),
        ("Ncount", result.rays),
        ("Gravitation", "yes" if result.gravity else "no"),
        ("Seed", result.seed),
        *(("Param", f"{name}={value}") for name, value in result.parameters.items()),
    ]


def _block(kind: str, fields: Sequence[tuple[str, object]], title: str = "") -> str:
    return f"\nbegin {kind}{title and f': {title}'}\n{_lines(fields, '  ')}end {kind}\n"


def _opening(result: Result, more: Sequence[tuple[str, object]] = ()) -> str:
    instrument = [("File", "mccode"), ("Source", f"{result.instrument}.instr")]
    return (
        f"mcstas simulation description file for {result.instrument}.\n"
        + _block("instrument", instrument, result.instrument)
        + _block("simulation", [*_head(result), *more], result.instrument)
    )


def _write_run(result: Result, folder: Path) -> None:
    index, taken = _opening(result), {"mccode.sim"}
    for name, monitor in result.monitors.items():
        # A name from an instrument file must stay inside the folder, and overwrite no other.
        filename = re.sub(r"[^\w.+-]|^\.", "_", monitor.filename)[-200:]
        while filename.lower() in taken:
            filename = f"_{filename}"
        taken.add(filename.lower())
        fields = _description(result, name, monitor, filename)
        index += _block("data", fields)
        with (folder / filename).open("w", encoding="utf-8", errors="replace") as file:
            file.write(_lines([*_head(result), *fields], "# "))
            if len(monitor.scales) < 2:
                columns = [*(scale.centres for scale in monitor.scales), *monitor.histogram]
                np.savetxt(file, np.column_stack(columns), "%.10g")
                continue
            titles = (("Data", "I"), ("Errors", "I_err"), ("Events", "N"))
            for (title, symbol), values in zip(titles, monitor.histogram, strict=True):
                np.savetxt(file, values, "%.10g", header=f"{title} [{name}/{filename}] {symbol}:")
    (folder / "mccode.sim").write_text(index, "utf-8", "replace")


def _description(
    result: Result, name: str, monitor: Measurement, filename: str
) -> list[tuple[str, object]]:
    r, scales, counts = monitor.reading, monitor.scales, monitor.histogram.intensity
    sizes = ", ".join(str(scale.bins) for scale in scales)
    moments = (
        f"{c}0={r.mean[k]:.9g}; d{c}={r.std[k]:.9g};" for k, c in enumerate("XY"[: len(scales)])
    )
    labels = [f"{scale.name} [{scale.unit}]" for scale in scales]
    limits = " ".join(f"{scale.low:.10g} {scale.high:.10g}" for scale in scales)
    fields: list[tuple[str, object]] = [
        ("Date", time.ctime()),
        ("type", f"array_{len(scales)}d" + (f"({sizes})" if scales else "")),
        ("Source", f"{result.instrument} ({result.instrument}.instr)"),
        ("component", name),
        ("position", " ".join(f"{p:.9g}" for p in monitor.position_m)),
        ("title", monitor.title),
        ("filename", filename),
        ("statistics", " ".join(moments) or "None"),
        ("signal", f"Min={counts.min():g}; Max={counts.max():g}; Mean={counts.mean():g};"),
        ("values", f"{r.intensity:.9g} {r.error:.6g} {monitor.events}"),
    ]
    if len(scales) == 2:
        keys = ("xvar", "yvar", "xlabel", "ylabel", "zvar", "zlabel", "xylimits", "variables")
        own = ("X", "Y", *labels, "I", "Signal per bin", limits, "I I_err N")
    elif scales:
        keys = ("xvar", "yvar", "xlabel", "ylabel", "xlimits", "variables")  # type: ignore[assignment]
        own = ("X", "(I,I_err)", *labels, "Intensity", limits, "X I I_err N")
    else:
        keys, own = ("xylimits", "variables"), ("0 0 0 0 0 0", "I I_err N")  # type: ignore[assignment]
    return fields + list(zip(keys, own, strict=True))


def _write_scan(results: Sequence[Result], folder: Path) -> None:
    first, names = results[0], scanned(results)
    monitors = [re.sub(r"\W", "_", name) for name in first.monitors]
    rows = [
        [r.parameters[name] for name in names]
        + [v for m in r.monitors.values() for v in (m.reading.intensity, m.reading.error)]
        for r in results
    ]
    along = [row[0] for row in rows]
    fields: list[tuple[str, object]] = [
        ("type", f"multiarray_1d({len(results)})"),
        ("title", f"Scan of {', '.join(names)}"),
        ("xvars", ", ".join(names)),
        ("yvars", " ".join(f"({name}_I,{name}_ERR)" for name in monitors)),
        ("xlabel", f"'{', '.join(names)}'"),
        ("ylabel", "'Intensity'"),
        ("xlimits", f"{min(along):.10g} {max(along):.10g}"),
        ("filename", "mccode.dat"),
        ("variables", " ".join([*names, *(f"{name}_I {name}_ERR" for name in monitors)])),
    ]
    count = ("Numpoints", len(results))
    (folder / "mccode.sim").write_text(
        _opening(first, [count]) + _block("data", fields), "utf-8", "replace"
    )
    held = ("Param", ", ".join(f"{k} = {v}" for k, v in first.parameters.items()))
    head = [
        ("Instrument-source", f"'{first.instrument}.instr'"),
        ("Ncount", first.rays),
        count,
        held,
    ]
    header = _lines([*head, *fields], "").rstrip()
    np.savetxt(folder / "mccode.dat", rows, "%.10g", header=header, encoding="utf-8")
