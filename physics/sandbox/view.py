"""What a sandbox shows of this machine, as arguments of bubblewrap."""

import contextlib
import functools
import importlib
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata
from pathlib import Path

from probegym.physics.errors import InputError, SandboxError
from probegym.physics.files import PathLike, cache_folder

PYTHON_HOME, PACKAGES_HOME = "/opt/python/bin", "/opt/python/packages"
PACKAGES = ("numpy", "scipy", "ase", "spglib")
"""An agent's Python has these and what they need, and nothing else of this environment."""

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"),
    *("--hostname", "sandbox", "--new-session", "--die-with-parent"),
)
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/openmpi", "/etc/fonts"),
)
_LAYERS = ("kernels", "physics", "oracle", "analysts", "envs", "benchmarks")
_hidden: list[Path] = []


@contextlib.contextmanager
def hiding(folder: PathLike | None) -> Iterator[None]:
    """Meanwhile no sandbox shows the folder, which holds results and so seeds and answers."""
    own = [] if folder is None else [Path(folder).absolute()]
    _hidden.extend(own)
    try:
        yield
    finally:
        for path in own:
            _hidden.remove(path)


def bubblewrap() -> list[str]:
    """The start of every command. Without a sandbox that works, this refuses."""
    if (program := shutil.which("bwrap")) is None:
        raise SandboxError(
            "An agent's code runs only in a sandbox, and bwrap was not found. Install bubblewrap, "
            "which needs Linux."
        )
    return _tried(program)


@functools.cache
def _tried(program: str) -> list[str]:
    words = [program, *_ISOLATION]
    trial = [*words, "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    done = subprocess.run(trial, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SandboxError(
            f"An agent's code runs only in a sandbox, and bubblewrap fails here: "
            f"{done.stderr.strip()[:300]}. Allow unprivileged user namespaces."
        )
    return words


def system_program(name: str) -> str | None:
    """Its path, if it is among the system's programs, which a sandbox shows."""
    return shutil.which(name, path="/usr/bin:/bin")


def checked_mounts(names: str, separator: str) -> list[Path]:
    """The folders that a user asks to show."""
    paths = [Path(name).expanduser().resolve() for name in names.split(separator) if name]
    for path in paths:
        if not path.exists() or Path(tempfile.gettempdir()).resolve().is_relative_to(path):
            raise InputError(f"Cannot mount {path}: it is missing, or holds others' workspaces.")
    return paths


def view(mounts: Mapping[str, Path], hidden: Iterable[Path]) -> list[str]:
    """The system's programs, a Python, and `mounts` by their places inside; all read-only.

    Wherever these hold probegym, its cache or something `hidden`, an empty folder covers it.
    """
    words, shown = [], {}
    for path in map(Path, _SYSTEM):
        if path.is_symlink():
            words += ["--symlink", str(path.readlink()), str(path)]
        elif path.exists():
            shown[str(path)] = path
    python = Path(sys.executable).resolve()
    for path in (python, Path(sys.base_prefix, "lib").resolve()):
        if not path.is_relative_to("/usr"):
            shown[str(path)] = path
    shown |= {inside: outside.resolve() for inside, outside in mounts.items()}
    words += [w for inside, outside in shown.items() for w in ("--ro-bind", str(outside), inside)]

    covered = set[Path]()
    for secret in sorted(
        {path.resolve() for path in (*_own_folders(), *_hidden, *hidden) if path.is_dir()}
    ):
        for inside, outside in shown.items():
            if secret.is_relative_to(outside):
                place = Path(inside, secret.relative_to(outside))
                if not covered.intersection(place.parents):
                    covered.add(place)
                    words += ["--tmpfs", str(place), "--remount-ro", str(place)]
    for path in _packages():
        words += ["--ro-bind", str(path), f"{PACKAGES_HOME}/{path.name}"]
    for name in ("python", "python3"):
        words += ["--symlink", str(python), f"{PYTHON_HOME}/{name}"]
    return words


def _own_folders() -> list[Path]:
    """probegym's code and its checkout, its cache, and where other copies could be installed."""
    package = Path(str(importlib.import_module("probegym").__file__)).resolve().parent
    layers = [Path(importlib.import_module(f"probegym.{name}").__path__[0]) for name in _LAYERS]
    checkout = [package.parent] if (package.parent / "pyproject.toml").exists() else []
    base = sysconfig.get_path("purelib", vars={"base": sys.base_prefix})
    return [
        package,
        *layers,
        *checkout,
        cache_folder(),
        *map(Path, (base, *site.getsitepackages())),
    ]


@functools.cache
def _packages() -> list[Path]:
    """The top-level files and folders of `PACKAGES` and of what they require."""
    pending, seen, found = list(PACKAGES), set(), set()
    while pending:
        if (name := pending.pop().lower()) in seen:
            continue
        seen.add(name)
        for own in metadata.distributions(name=name):
            needs = (need for need in own.requires or () if "extra" not in need.partition(";")[2])
            pending += [re.split(r"[^\w.-]", need)[0] for need in needs]
            tops = {file.parts[0] for file in own.files or ()} - {"..", "__pycache__"}
            found |= {Path(str(own.locate_file(top))) for top in tops}
            break
    return sorted(path for path in found if path.exists())
