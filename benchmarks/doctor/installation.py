"""What is installed: devices, libraries, extras and outside programs."""

import os
import platform
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import psutil
from packaging.requirements import Requirement

from probegym.benchmarks.speed.stem import abtem_python
from probegym.physics.errors import SandboxError, install_line
from probegym.physics.neutron import installation as mcstas
from probegym.physics.sandbox.view import bubblewrap, system_program

_LIBRARIES = "probegym jax jaxlib equinox flax optax numpy scipy ase spglib gymnasium"
_APT = "On Debian or Ubuntu, run `make programs`."


@dataclass(frozen=True)
class Device:
    """`memory_bytes` is what JAX may take of a card, or all of the host's for a CPU."""

    name: str
    platform: str
    kind: str
    memory_bytes: int

    @classmethod
    def of(cls, device: Any) -> "Device":
        memory = (device.memory_stats() or {}).get("bytes_limit") or psutil.virtual_memory().total
        return cls(str(device), device.platform, device.device_kind, int(memory))


@dataclass(frozen=True)
class Extra:
    """`missing` are the requirements that are not met."""

    installed: bool
    missing: list[str]
    install: str


@dataclass(frozen=True)
class Program:
    """`path` is None unless it can be used. `install` then says how to mend that."""

    path: str | None
    needed_for: str
    install: str


def unused_card(devices: Sequence[Device]) -> str | None:
    """The cause and the cure, if there is an NVIDIA driver and JAX has only a CPU."""
    if shutil.which("nvidia-smi") is None or any(own.platform != "cpu" for own in devices):
        return None
    if platforms := os.environ.get("JAX_PLATFORMS"):
        cure = f"JAX_PLATFORMS is {platforms}: unset it."
    elif any(_unmet("probegym", "cuda")):
        cure = f"In probegym's folder, run: {install_line('cuda')}"
    else:
        cure = "The cuda extra is installed: check nvidia-smi and CUDA_VISIBLE_DEVICES."
    return f"An NVIDIA driver is present, but JAX sees only a CPU. {cure}"


def versions() -> dict[str, str | None]:
    return {"python": platform.python_version()} | {n: _version(n) for n in _LIBRARIES.split()}


def extras() -> dict[str, Extra]:
    """By the packages' metadata, so that none of them is imported."""
    names = metadata.metadata("probegym").get_all("Provides-Extra") if _version("probegym") else []
    unmet = {name: sorted(set(_unmet("probegym", name))) for name in names or []}
    return {name: Extra(not own, own, install_line(name)) for name, own in unmet.items()}


def programs() -> dict[str, Program]:
    sandbox, mending = None, _APT
    try:
        sandbox = bubblewrap()[0]
    except SandboxError as error:
        mending = str(error)
    found = {
        "bubblewrap": (sandbox, "agents that run code", mending),
        "McStas": (
            mcstas.home(),
            "--engine mcstas, McStasBench and speed comparisons",
            "Run `make mcstas`, or set PROBEGYM_MCSTAS.",
        ),
        "abTEM": (
            abtem_python(),
            "speed and accuracy comparisons",
            "Run `make peers`, or set PROBEGYM_ABTEM_PYTHON.",
        ),
        "pw.x": (system_program("pw.x"), "agents that run Quantum ESPRESSO", _APT),
        "lmp": (system_program("lmp"), "agents that run LAMMPS", _APT),
    }
    return {
        name: Program(str(path) if path else None, *words) for name, (path, *words) in found.items()
    }


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _unmet(package: str, extra: str) -> Iterator[str]:
    """What an extra adds that is absent or of a wrong version, through the extras that it names."""
    for need in map(Requirement, (_version(package) and metadata.requires(package)) or []):
        if not _applies(need, extra) or _applies(need, ""):
            continue
        found = _version(need.name)
        if found is None or not need.specifier.contains(found, prereleases=True):
            yield f"{need.name}{need.specifier}"
        else:
            for own in need.extras:
                yield from _unmet(need.name, own)


def _applies(need: Requirement, extra: str) -> bool:
    return need.marker is None or need.marker.evaluate({"extra": extra})
