"""Where a server saves its frames and spectra."""

import dataclasses
import re
from collections import Counter
from pathlib import Path

from probegym.physics.errors import InputError
from probegym.physics.files import PathLike, check_writable
from probegym.physics.stm.data import Frame, Spectrum
from probegym.physics.stm.nanonis import write_measurement


def base_name(name: str) -> str:
    """Refuse what could lead out of the folder, or could not name a file on some system."""
    if re.search(r'[\x00-\x1f/\\:*?"<>|]', name) or len(name.encode()) > 200:
        raise InputError(
            'A save name has at most 200 bytes, and no control character or any of /\\:*?"<>|.'
        )
    return name


class Folder:
    """Files are numbered, and none is ever replaced. Each one's comment begins with `label`."""

    def __init__(self, path: PathLike, label: str) -> None:
        check_writable(path)
        self.path, self._label, self._numbers = Path(path).absolute(), label, Counter[str]()

    def save(self, data: Frame | Spectrum, name: str, t_start_s: float, comment: str = "") -> str:
        frame = isinstance(data, Frame)
        key, digits, suffix = ("COMMENT", 3, "sxm") if frame else ("Comment01", 5, "dat")
        while True:
            self._numbers[name] += 1
            path = self.path / f"{base_name(name)}{self._numbers[name]:0{digits}}.{suffix}"
            if not path.exists():
                break
        header = data.header | {key: f"{self._label}\n{comment}".strip()}
        write_measurement(dataclasses.replace(data, header=header), path, t_start_s)
        return str(path)
