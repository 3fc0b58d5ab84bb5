"""What the readers of files share: limits of size and nesting, and one way to refuse."""

import json
import re
import tomllib
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from probegym.physics.errors import InputError

MAX_DEPTH = 32
MAX_INFLATION = 2000
"""Of an array over the file that holds it. Deflate reaches about 1,030."""

_MALFORMED = (OSError, EOFError, ValueError, LookupError, TypeError, ArithmeticError, RuntimeError)
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")


@contextmanager
def refusing(problem: str, cure: str) -> Iterator[None]:
    """Around the parsing of a file, and nothing else: turns its failure into `InputError`.

    A library's parser may raise anything. From our own code, only what a wrong value raises is
    taken, so an assertion or a wrong name stays a bug. The original is kept as the cause.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        ours = frame.f_globals.get("__name__", "").startswith("probegym.")
        if ours and not isinstance(error, _MALFORMED):
            raise
        said = " ".join(f"{type(error).__name__}: {error!s:.200}".split())
        raise InputError(f"{problem} ({said}). {cure}") from error


def check_size(path: Path, most_bytes: int) -> None:
    with refusing(f"Cannot read {path!s:.300}", "Check the path."):
        if not path.is_file():
            raise InputError(f"There is no file {path!s:.300}. Check the path.")
    if path.stat().st_size > most_bytes:
        raise InputError(f"{path} is larger than the limit of {most_bytes:,} bytes.")


def check_version(name: object, found: Any, known: Any) -> None:
    """Of one of our own formats."""
    if found != known:
        raise InputError(
            f"{name} has format version {found!r:.40}, and this probegym reads {known}. Upgrade to "
            "read a newer one."
        )


def check_depth(value: Any, name: object) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        nested = (own for own in level if isinstance(own, dict | list))
        level = [v for own in nested for v in (own.values() if isinstance(own, dict) else own)]
    if level:
        raise InputError(f"{name} nests deeper than {MAX_DEPTH} levels.")


def read_utf8(path: Path, most_bytes: int) -> str:
    """With plain line ends."""
    check_size(path, most_bytes)
    with refusing(f"{path} is not text in UTF-8", "Save it so."):
        return path.read_text("utf-8-sig")


def parse_json(text: str | bytes, name: object) -> Any:
    with refusing(f"{name} is not JSON", "Correct it, or copy it again."):
        found = json.loads(text)
    check_depth(found, name)
    return found


def read_json(path: Path, most_bytes: int) -> dict[str, Any]:
    """The one object that a file holds."""
    check_size(path, most_bytes)
    if not isinstance(found := parse_json(path.read_bytes(), path), dict):
        raise InputError(f"{path} must hold one JSON object.")
    return found


def read_toml(path: Path, most_bytes: int) -> dict[str, Any]:
    # The parser's time and memory grow as the square of a dotted key's length.
    if _LONG_KEY.search(text := read_utf8(path, most_bytes)):
        raise InputError(f"{path} nests deeper than {MAX_DEPTH} levels.")
    with refusing(f"{path} is not TOML", "Correct it."):
        found = tomllib.loads(text)
    check_depth(found, path)
    return found


def check_claim(node: Any) -> None:
    """Of HDF5, in which a few bytes can claim any size. For use within `refusing`."""
    if (claimed := getattr(node, "nbytes", 0)) > MAX_INFLATION * node.file.id.get_filesize():
        raise ValueError(f"{node.name} claims {claimed:,} bytes, more than the file can hold")


def read_dataset(dataset: Any) -> np.ndarray:
    check_claim(dataset)
    return np.asarray(dataset[...])


def check_ending(text: str, name: str) -> None:
    """Refuse text that stops inside a number, as 2.5E-10 may at 2.5E-1.

    That shows if the last line is not ended, and its last number is shorter than the three before
    it, which a program wrote alike, with six decimals or more.
    """

    def form(number: str) -> tuple[int, int]:
        decimals, _, exponent = number.lower().partition(".")[2].partition("e")
        return len(decimals), len(exponent)

    words = [own for own in text[-400:].split() if re.fullmatch(r"[-+.\d]+([eE][-+\d]*)?", own)]
    if len(words) < 4 or not text.endswith(words[-1]):
        return
    forms = {form(own) for own in words[-4:-1]}
    if len(forms) == 1 and min(forms)[0] >= 6 and form(words[-1]) < min(forms):
        raise InputError(
            f"{name} seems cut short in its last number, {words[-1]!r}. If that is whole, end the "
            "line."
        )
