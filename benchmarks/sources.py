"""The source text of a user's code that runs on the host, by which a run tells that it changed."""

import ast
import contextlib
import importlib.util
import inspect
import linecache
import site
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def source_text(*parts: Any) -> str:
    """Of the files that define some functions or classes, and of the user's own that they import.

    A module is the user's if it is in the same package as a part, or is not installed.
    """
    texts: dict[str, str] = {}

    def read(file: str, package: str | None, home: str) -> None:
        if file not in texts:
            texts[file] = "".join(linecache.getlines(file))
            for name in _imports(texts[file], package):
                with contextlib.suppress(ImportError, ValueError, AttributeError):
                    spec = _is_users(name.partition(".")[0], home) and importlib.util.find_spec(
                        name
                    )
                    if spec and spec.origin and spec.origin.endswith(".py"):
                        read(spec.origin, spec.parent, home)

    for part in parts:
        file, module = "", inspect.getmodule(part)
        with contextlib.suppress(TypeError, OSError):  # A class typed at a prompt has no file.
            file = inspect.getsourcefile(part) or ""
        read(file, getattr(module, "__package__", None), str(part.__module__).partition(".")[0])
    return "".join(texts.values())


def _imports(text: str, package: str | None) -> Iterator[str]:
    """Every name that might be a module, with its parents."""
    with contextlib.suppress(SyntaxError, ImportError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                head = []
                if isinstance(node, ast.ImportFrom):
                    relative = "." * node.level + (node.module or "")
                    head = importlib.util.resolve_name(relative, package).split(".")
                for alias in node.names:
                    words = [*head, *alias.name.split(".")]
                    yield from (".".join(words[: end + 1]) for end in range(len(words)))


def _is_users(top: str, home: str) -> bool:
    if top == "probegym" or (spec := importlib.util.find_spec(top)) is None:
        return False
    place = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    installed = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return top == home or (place.is_absolute() and not any(map(place.is_relative_to, installed)))
