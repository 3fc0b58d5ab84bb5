"""The names of an episode's frames and spectra."""

import re
from collections.abc import Sequence

from probegym.physics.errors import InputError
from probegym.physics.stm.data import Frame
from probegym.physics.stm.state import Acquired

_FILES = {
    "frame": ("sim", 3, ".sxm"),
    "sts": ("Bias Spectroscopy", 5, ".dat"),
    "zspec": ("Z-Spectroscopy", 5, ".dat"),
}


def kind_of(acquired: Acquired) -> str:
    return "frame" if isinstance(acquired.data, Frame) else acquired.data.kind


def file_name(kind: str, number: int) -> str:
    """Frames count from 1, and so do the two kinds of spectra together."""
    stem, digits, suffix = _FILES[kind]
    return f"{stem}{number:0{digits}}{suffix}"


def find(
    reference: int | str, frames: Sequence[Acquired], spectra: Sequence[Acquired], usual: str = ""
) -> Acquired:
    """By `kind:N` or file name; or by number alone, if the `usual` is "frame" or "spectrum"."""
    text = str(reference).strip().lower().removeprefix("data/")
    if "/" in text or "\\" in text:
        raise InputError(f"{reference!r:.80} is foreign: only this episode's data count.")
    patterns = {
        kind: rf"{kind} ?: ?(\d{{1,9}})|{re.escape(stem.lower())}(\d{{1,9}})(?:\{suffix})?"
        for kind, (stem, _, suffix) in _FILES.items()
    }
    for kind, pattern in [*patterns.items(), *([(usual, r"(\d{1,9})")] if usual else [])]:
        if match := re.fullmatch(pattern, text):
            own, number = frames if kind == "frame" else spectra, int(match[match.lastindex or 1])
            if not 1 <= number <= len(own) or kind not in ("spectrum", kind_of(own[number - 1])):
                raise InputError(f"{reference!r:.80} is missing: no such {kind} had been acquired.")
            if usual and (usual == "frame") != (kind == "frame"):
                raise InputError(f"{reference!r:.80} is not a {usual}.")
            return own[number - 1]
    raise InputError(
        f"{reference!r:.80} is foreign to this episode. Cite frame:N, sts:N, zspec:N or a file."
    )
