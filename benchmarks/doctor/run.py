"""`probegym doctor`: the installation, and each kernel on each local device."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import jax

from probegym.benchmarks.doctor import (
    compmat,
    crystal,
    installation,
    networks,
    neutron,
    shared,
    stem,
    stm,
)
from probegym.benchmarks.doctor.cases import Case, compare
from probegym.benchmarks.doctor.installation import Device, Extra, Program
from probegym.oracle.verdict import Verdict
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.executor import Progress

SUITES = {
    module.__name__.rpartition(".")[2]: [
        own for own in vars(module).values() if isinstance(own, Case)
    ]
    for module in (shared, stem, stm, neutron, crystal, compmat, networks)
}


@dataclass(frozen=True)
class DoctorReport:
    """Only the kernels decide `passed`: all else that can be missing is optional."""

    devices: list[Device]
    unused_card: str | None
    versions: dict[str, str | None]
    extras: dict[str, Extra]
    programs: dict[str, Program]
    kernels: Verdict

    @property
    def passed(self) -> bool:
        return self.kernels.passed

    def record(self) -> dict[str, Any]:
        return {"passed": self.passed, **asdict(self), "kernels": self.kernels.record()}

    def text(self) -> str:
        kinds = Counter(f"{own.kind}, {own.memory_bytes / 2**30:.1f} GiB" for own in self.devices)
        versions = (f"{name} {own or 'not installed'}" for name, own in self.versions.items())
        lines = [
            "Devices: " + "; ".join(f"{count} × {kind}" for kind, count in kinds.items()),
            *([self.unused_card] if self.unused_card else []),
            "Versions: " + ", ".join(versions),
            "\nExtras, which are installed from probegym's folder:",
        ]
        for name, extra in self.extras.items():
            state = "installed" if extra.installed else f"missing: {extra.install}"
            lines.append(f"  {name:<12}{state}")
        lines.append("\nOptional programs:")
        for name, program in self.programs.items():
            state = program.path or f"missing, for {program.needed_for}. {program.install}"
            lines.append(f"  {name:<12}{state}")
        heading = "\nKernels' errors against float64 on the CPU, on the device furthest off:"
        return "\n".join([*lines, heading, self.kernels.text()])


def doctor(only: str | Sequence[str] = (), progress: Progress | None = None) -> DoctorReport:
    """Describe this installation, and check the kernels of all suites, or `only` of some."""
    names = dict.fromkeys([only] if isinstance(only, str) else only or SUITES)
    for name in names:
        if name not in SUITES:
            raise unknown_name("suite", name, SUITES)
    try:
        devices, host = jax.local_devices(), jax.local_devices(backend="cpu")[0]
    except (RuntimeError, AssertionError) as error:  # The latter if it starts nothing at all.
        raise InputError(
            f"JAX must start its device and the CPU: leave JAX_PLATFORMS unset. {error}".strip()
        ) from None
    cases, checks = [own for name in names for own in SUITES[name]], []
    for own in cases:
        checks.append(compare(own, devices, host))
        if progress:
            progress(len(checks), len(cases))
    described = [Device.of(device) for device in devices]
    return DoctorReport(
        described,
        installation.unused_card(described),
        installation.versions(),
        installation.extras(),
        installation.programs(),
        Verdict(tuple(checks)),
    )
