"""Nanonis files: frames as `.sxm` and spectra as `.dat`."""

from pathlib import Path

from probegym.physics.errors import InputError
from probegym.physics.files import PathLike, atomic_path
from probegym.physics.stm import dat, sxm
from probegym.physics.stm.data import Frame, Spectrum


def write_measurement(data: Frame | Spectrum, path: PathLike, t_start_s: float = 0.0) -> None:
    """Save a frame as `.sxm`, in float32, or a spectrum as `.dat`, in float64.

    The same data give the same bytes: the file's date is 1 January 2000 plus the virtual clock,
    which is a frame's own `t_start_s`, or the argument for a spectrum without a `Date`.
    """
    kind, suffix = ("frame", ".sxm") if isinstance(data, Frame) else ("spectrum", ".dat")
    if Path(path).suffix.lower() != suffix:
        raise InputError(f"A {kind} is saved as {suffix}; got {path}.")
    with atomic_path(path) as scratch:
        if isinstance(data, Frame):
            sxm.write(data, scratch)
        else:
            dat.write(data, scratch, t_start_s)


def read_measurement(path: PathLike) -> Frame | Spectrum:
    """A frame from an `.sxm` file of up to 2 GiB, or a spectrum from a `.dat` of up to 128 MiB.

    A frame's `t_start_s` counts from 1 January 2000, and is NaN if the file has no date.
    """
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if (suffix := path.suffix.lower()) not in (".sxm", ".dat"):
        raise InputError(f"Cannot read {path}: give a Nanonis scan (.sxm) or spectrum (.dat).")
    limit = sxm.MAX_BYTES if suffix == ".sxm" else dat.MAX_BYTES
    try:
        if not 0 < (size := path.stat().st_size) <= limit:
            raise InputError(f"it is larger than {limit:,} bytes" if size else "it is empty")
        return sxm.read(path) if suffix == ".sxm" else dat.read(path)
    except (InputError, OSError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
