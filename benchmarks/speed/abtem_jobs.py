"""abTEM's side of the comparisons, through its documented interface.

This file runs in abTEM's own environment and imports nothing of probegym.
"""

import importlib.util
import os
from collections.abc import Callable
from typing import Any

import abtem
import ase.io

Work = Callable[[], Any]
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
_LIBRARIES: dict[str, dict[str, Any]] = {
    "fftw-measure": {"fft": "fftw", "fftw.planning_effort": "FFTW_MEASURE"},
    "fftw-patient": {"fft": "fftw", "fftw.planning_effort": "FFTW_PATIENT"},
    "mkl": {"fft": "mkl", "mkl.threads": 1},
    "cupy": {"device": "gpu"},
}
_NEEDS = {"mkl": "mkl_fft", "cupy": "cupy"}
_BEAM = {"energy": 200e3, "semiangle_cutoff": 21}


def libraries() -> Work:
    return lambda: [
        name for name in _LIBRARIES if importlib.util.find_spec(_NEEDS.get(name, "abtem"))
    ]


def multislice(path: str, side: int, batch: int | str, library: str) -> Work:
    def work() -> Any:
        potential = _potential(ase.io.read(path)).build().compute()
        return _image(
            abtem.Probe(**_BEAM).scan(potential, **_scan(potential, side), max_batch=batch)
        )

    return _configured(work, library)


def prism(
    path: str, side: int, configurations: int, batch: int | str, reduction: int | str, library: str
) -> Work:
    def work() -> Any:
        sigmas = {"Sr": 0.084, "Ti": 0.06, "O": 0.085}
        potential = _potential(
            abtem.FrozenPhonons(ase.io.read(path), configurations, sigmas, seed=0)
        )
        matrix = abtem.SMatrix(potential=potential, interpolation=2, **_BEAM)
        return _image(
            matrix.scan(
                **_scan(potential, side), max_batch_multislice=batch, max_batch_reduction=reduction
            )
        )

    return _configured(work, library)


def thermal_cell(path: str, configurations: int) -> Work:
    """For testing analysts: one period of a crystal at the Nyquist step."""

    def work() -> Any:
        phonons = abtem.FrozenPhonons(ase.io.read(path), configurations, 0.07, seed=0)
        potential = abtem.Potential(phonons, sampling=0.05, slice_thickness=2.1)
        matrix = abtem.SMatrix(potential=potential, interpolation=2, **_BEAM)
        side = int(potential.extent[0] / 0.29)
        detector = {"detectors": abtem.AnnularDetector(68, 160)}
        return _image(matrix.scan(**_scan(potential, side) | detector))

    return _configured(work, "fftw-measure")


def aberrated(path: str, side: int, detectors: list[list[float]], **probe: Any) -> Work:
    """For accuracy checks: any probe, and several detectors."""

    def work() -> Any:
        potential = _potential(ase.io.read(path)).build().compute()
        scan = _scan(potential, side) | {
            "detectors": [abtem.AnnularDetector(*pair) for pair in detectors]
        }
        probe["tilt"] = tuple(probe["tilt"])
        return [
            _image(one).tolist()
            for one in abtem.Probe(**_BEAM, **probe).scan(potential, **scan).compute()
        ]

    return _configured(work, "fftw-measure")


def _configured(work: Work, library: str) -> Work:
    abtem.config.set({"diagnostics.progress_bar": False, "device": "cpu", **_LIBRARIES[library]})
    return work


def _potential(atoms: Any) -> Any:
    return abtem.Potential(
        atoms, gpts=480, slice_thickness=1.9526, projection="infinite", parametrization="lobato"
    )


def _scan(potential: Any, side: int) -> dict[str, Any]:
    scan = abtem.GridScan((0, 0), potential.extent, gpts=(side, side), endpoint=False)
    return {"scan": scan, "detectors": abtem.AnnularDetector(68, 200)}


def _image(measurement: Any) -> Any:
    workers = {} if abtem.config.get("device") == "gpu" else {"num_workers": _CORES}
    return measurement.compute(**workers).to_cpu().array.T
