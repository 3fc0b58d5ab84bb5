"""Writing files so that an interrupted job never leaves half of one."""

import os
import tempfile
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

from probegym.physics.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_path(target: PathLike) -> Iterator[Path]:
    """A scratch path that replaces `target` if, and only if, the block succeeds."""
    target = Path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".probegym-") as folder:
        scratch = Path(folder, target.name)
        yield scratch
        scratch.replace(target)


def cache_folder() -> Path:
    """Where compiled code is kept between runs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "probegym")


def check_writable(folder: PathLike) -> None:
    """Refuse, before any work, a folder that could not be made or written to."""
    nearest = next(
        path for path in (Path(folder), *Path(folder).absolute().parents) if path.exists()
    )
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(
            f"Cannot write in {folder}: {nearest} is a file or read-only. Choose another place."
        )


def check_target(path: PathLike, *suffixes: str) -> str:
    """The path's suffix. Refuses, before any work, another one or a place that is not writable."""
    if (suffix := Path(path).suffix.lower()) not in suffixes or Path(path).is_dir():
        choices = " or ".join(", ".join(suffixes).rsplit(", ", 1))
        raise InputError(f"Cannot write {path}. Name a file that ends in {choices}.")
    check_writable(Path(path).parent)
    return suffix


def check_picture(path: PathLike) -> None:
    check_target(path, ".png", ".pdf", ".svg")


def check_distinct(target: PathLike, *inputs: object) -> None:
    """Refuse to write a result over a file that it is made from."""
    for source in inputs:
        if (
            isinstance(source, str | os.PathLike)
            and Path(source).resolve() == Path(target).resolve()
        ):
            raise InputError(f"Writing {target} would replace an input. Choose another name.")


def check_unshadowed(name: str, known: Container[str]) -> None:
    """Refuse a registered name that is also a checkpoint's folder here, as either may be meant."""
    if name in known and any(Path(name, part).is_dir() for part in ("final", "record")):
        raise InputError(
            f"{name} is a built-in name and also a checkpoint here. Write ./{name} for yours, or "
            "rename it."
        )


def write_text(target: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(target) as scratch:
        scratch.write_text(text, encoding="utf-8")
