"""An episode's folder, written as the episode goes so that a killed one keeps what it had."""

import functools
import hashlib
import json
import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from probegym.envs.task import Task
from probegym.physics.errors import InputError
from probegym.physics.executor import Executor
from probegym.physics.files import PathLike, check_writable, write_text
from probegym.physics.stm.data import Frame, Spectrum
from probegym.physics.stm.nanonis import write_measurement

if TYPE_CHECKING:
    from probegym.envs.stm.experiment import Experiment

FORMAT, FORMAT_VERSION = "probegym/stm-episode", 1
EPISODE, ACTIONS, EVENTS, REPORT, DATA = (
    "episode.json",
    "actions.jsonl",
    "events.json",
    "report.json",
    "data",
)
_SETTINGS = (
    "XLA_FLAGS",
    "JAX_ENABLE_X64",
    "OPENBLAS_CORETYPE",
    "OPENBLAS_NUM_THREADS",
    "OMP_NUM_THREADS",
)


class Journal:
    def __init__(self, out: PathLike, task: Task, split: str, seed: int) -> None:
        check_writable(out)
        self.folder = Path(out).absolute()
        if self.folder.exists() and any(self.folder.iterdir()):
            raise InputError(f"{out} is not empty. Give each episode a new folder.")
        self._head = {"format": FORMAT, "format_version": FORMAT_VERSION, **task.record()}
        self._head |= {"split": split, "seed": int(seed), "environment": environment()}
        self._hashes: dict[str, dict[str, str]] = {}
        self._lines, self._events = 0, 0
        write_text(self.folder / ACTIONS, "")
        self._write(EVENTS, [])
        self._write(EPISODE, self._head | {"finished": False})

    def add(
        self, own: "Experiment", kind: str, name: Any, params: Any, start_s: float, result: Any
    ) -> None:
        """One call. Its data file is written first, so a line never names one that is missing."""
        line = {"i": self._lines, "kind": kind, "name": name, "params": params, "t0_s": start_s}
        line |= {"t1_s": own.state.clock_s, "result": result}
        if kind == "refused":
            line |= {"name": repr(name)[:200], "params": repr(params)[:2000]}
        if "file" in result:
            acquired = (own.microscope.frames if "frame" in result else own.microscope.spectra)[-1]
            path = self.folder / DATA / result["file"]
            write_measurement(acquired.data, path, acquired.t_start_s)
            line["sha256"] = hashes(acquired.data) | {"file": file_hash(path)}
            self._hashes[result["file"]] = line["sha256"]
        with (self.folder / ACTIONS).open("a", encoding="utf-8", newline="\n") as log:
            print(plain_json(line), file=log)
        self._lines += 1
        if len(own.state.events) > self._events:
            self._events = len(own.state.events)
            self._write(EVENTS, own.state.events)
        if kind in ("report", "diagnosis", "finish"):
            self._write(REPORT, reported(own))
        if kind == "finish":
            logs = {name: file_hash(self.folder / name) for name in (ACTIONS, EVENTS, REPORT)}
            ended = {"finished": True, **outcome(own), "sha256": logs | {DATA: self._hashes}}
            self._write(EPISODE, self._head | ended)

    def _write(self, name: str, value: Any) -> None:
        write_text(self.folder / name, plain_json(value, indent=1) + "\n")


def reported(own: "Experiment") -> dict[str, Any]:
    claims = {name: report._asdict() for name, report in own.reports.items()}
    return {"claims": claims, "diagnoses": own.diagnoses}


def outcome(own: "Experiment") -> dict[str, Any]:
    """The verdict, and the truth as the episode left it."""
    state = own.state
    truth = {
        "draws": state.world.values,
        "drift_nm_s": state.world.drift_nm_s,
        "tip": vars(state.tip),
        "atoms_nm": state.area.atoms_nm[state.area.present].round(4),
    }
    return {"instrument_time_s": state.clock_s, "verdict": own.verdict().record(), "truth": truth}


def named_arrays(data: Frame | Spectrum) -> dict[str, np.ndarray]:
    if isinstance(data, Spectrum):
        return data.columns
    return {f"{k} {way}": image for k, both in data.images.items() for way, image in both.items()}


def hashes(data: Frame | Spectrum) -> dict[str, str]:
    """Of each array, as little-endian float64."""
    own = named_arrays(data).items()
    return {k: hashlib.sha256(np.ascontiguousarray(v, "<f8").data).hexdigest() for k, v in own}


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def plain_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, default=lambda own: own.tolist(), indent=indent, allow_nan=False)


@functools.cache
def environment() -> dict[str, str]:
    """All that the last digits of a measurement depend on."""
    features = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    model = next((line.partition(":")[2].strip() for line in lines if "model name" in line), "")
    return {
        **{name: version(name) for name in ("probegym", "jax", "jaxlib", "numpy", "scipy")},
        "device": jax.local_devices()[0].device_kind,
        "settings": " ".join(f"{k}={v}" for k, v in sorted(os.environ.items()) if k in _SETTINGS),
        "cores": str(Executor().workers),
        "processor": " ".join([platform.system(), platform.machine(), model, *features]),
    }
