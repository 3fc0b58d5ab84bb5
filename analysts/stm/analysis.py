"""Every analyst that applies, on a set of frames and spectra."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from probegym.analysts.stm.survey import (
    ANALYSTS,
    Finding,
    Survey,
)
from probegym.physics.errors import InputError, unknown_name
from probegym.physics.files import PathLike
from probegym.physics.stm.data import Frame, Spectrum
from probegym.physics.stm.nanonis import read_measurement

MAX_FILES = 4000
Measurement = PathLike | Frame | Spectrum


def analyse_stm(
    measurements: Measurement | Sequence[Measurement],
    only: Sequence[str] = (),
    *,
    f0_hz: float | None = None,
    k_n_per_m: float | None = None,
    amplitude_pm: float | None = None,
    tip_weights: PathLike | None = None,
) -> list[Finding]:
    """Of `.sxm` and `.dat` files, folders of them, or data. Each finding names its `analyst` and
    its `files`; one that the data do not support has a reason as `skipped`, and no numbers.

    The sensor's constants replace those of the files.
    """
    only = [name.strip().lower() for name in ([only] if isinstance(only, str) else only)]
    for name in only:
        if name not in ANALYSTS:
            raise unknown_name("analyst", name, ANALYSTS)
    given = {"f0_hz": f0_hz, "k_n_per_m": k_n_per_m, "amplitude_pm": amplitude_pm}
    for name, value in given.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} must be a positive number; got {value}.")
    own, findings = Survey(dict(_named(measurements)), given, tip_weights), []
    for name in only or ANALYSTS:
        for files, work in ANALYSTS[name](own):
            try:
                found = work(files)
            except InputError as error:
                found = {"skipped": str(error)}
            findings.append({"analyst": name, "files": files} | _plain(found))
    return findings


def _named(measurements: Any) -> Iterator[tuple[str, Frame | Spectrum]]:
    many = list(measurements) if isinstance(measurements, list | tuple) else [measurements]
    every: list[Any] = []
    for own in many:
        folder = not isinstance(own, Frame | Spectrum) and Path(own).is_dir()
        inside = sorted(Path(own).iterdir()) if folder else []
        every += [p for p in inside if p.suffix.lower() in (".sxm", ".dat")] if folder else [own]
    if not 1 <= len(every) <= MAX_FILES:
        raise InputError(f"Give 1 to {MAX_FILES:,} .sxm or .dat files; got {len(every):,}.")
    for index, own in enumerate(every, 1):
        in_hand = isinstance(own, Frame | Spectrum)
        yield (f"#{index}", own) if in_hand else (str(own), read_measurement(own))


def _plain(value: Any) -> Any:
    """For JSON, with None for what is not finite."""
    if isinstance(value, dict):
        return {name: _plain(own) for name, own in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
