"""Results of costly pure functions, kept on disk between processes."""

import functools
import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import ParamSpec, TypeVar

import jax
import psutil

from probegym.physics.devices import current_device
from probegym.physics.files import atomic_path, cache_folder

P = ParamSpec("P")
T = TypeVar("T")

_LAYERS = tuple(Path(__file__).parents[1] / layer for layer in ("kernels", "physics"))
_LIBRARIES = ("ase", "equinox", "jax", "jaxlib", "numpy", "scipy")
# The system gives this time to within a second.
_STARTED = psutil.Process().create_time() - 1


def kept(function: Callable[P, T]) -> Callable[P, T]:
    """For a function of this layer whose result holds nothing of an instance's hidden truth.

    A result is filed under a digest of all that it can depend on: the arguments, every file of
    `kernels` and `physics`, the libraries' versions, the device and JAX's precision. A process
    that is older than one of those files may run other code, so it neither reads nor writes.
    """

    @functools.wraps(function)
    def looked_up(*args: P.args, **kwargs: P.kwargs) -> T:
        if (code := _code()) is None:
            return function(*args, **kwargs)
        call = function.__module__, function.__qualname__, args, kwargs
        key = hashlib.sha256(pickle.dumps((code, _platform(), call))).hexdigest()
        path = cache_folder() / "results" / key
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            found: T = pickle.loads(path.read_bytes())
            return found
        result = function(*args, **kwargs)
        if _code() == code:
            with suppress(OSError), atomic_path(path) as scratch:
                scratch.write_bytes(pickle.dumps(result))
        return result

    return looked_up


def _code() -> str | None:
    digest = hashlib.sha256()
    for path in sorted(path for layer in _LAYERS for path in layer.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(path.name.encode() + path.read_bytes())
            if path.stat().st_ctime > _STARTED:
                return None
    return digest.hexdigest()


@functools.cache
def _versions() -> list[str]:
    return [sys.version, *map(version, _LIBRARIES)]


def _platform() -> str:
    names = ("jax_enable_x64", "jax_default_matmul_precision")
    settings = [getattr(jax.config, name) for name in names]
    device = current_device().device_kind
    return repr((_versions(), device, settings, os.environ.get("XLA_FLAGS")))
