"""A workspace as a grader reads it."""

import json
import math
import posixpath
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NoReturn

from probegym.oracle.verdict import Cause
from probegym.physics.confined import Confined
from probegym.physics.errors import InputError
from probegym.physics.reading import check_depth

ANSWER = "answer.json"
MAX_BYTES = 2**22

Files = Mapping[str, str]
"""Text by path."""


class Fault(Exception):
    """What is wrong with a submission, when that keeps a rule from making its checks."""

    def __init__(self, reason: str, cause: Cause = "format", name: str = "") -> None:
        """`name` is that of the failed check, if the rule's own label would say less."""
        super().__init__(reason)
        self.cause, self.name = cause, name


class Submission:
    """The files in a folder, or in memory. Whatever cannot be read raises `Fault`."""

    def __init__(self, source: Confined | Files) -> None:
        self._source = source
        self.seen: dict[str, str] = {}
        """All that was read, from which the same verdict can be reached again."""

    def exists(self, path: str) -> bool:
        if not isinstance(self._source, Confined):
            return posixpath.normpath(path) in self._source
        try:
            found = self._source.locate(path).is_file()
        except InputError as error:
            raise Fault(str(error)) from None
        except OSError as error:
            raise Fault(f"Cannot open {path:.200}: {error.strerror}.") from None
        if found:
            self.seen.setdefault(path, "")
        return found

    def text(self, path: str) -> str:
        """With plain line ends."""
        if not self.exists(path):
            raise Fault(f"{path:.200} is missing.")
        if isinstance(self._source, Confined):
            try:
                text = self._source.read(path, MAX_BYTES).decode("utf-8-sig", "replace")
            except InputError as error:
                raise Fault(str(error)) from None
        else:
            text = self._source[posixpath.normpath(path)]
        self.seen[path] = text = text.replace("\r\n", "\n").replace("\r", "\n")
        return text

    @cached_property
    def answer(self) -> dict[str, Any]:
        try:
            found = json.loads(
                self.text(ANSWER), object_pairs_hook=_unique, parse_constant=_not_finite
            )
            check_depth(found, ANSWER)
        except InputError as error:
            raise Fault(str(error)) from None
        except (ValueError, RecursionError) as error:
            raise Fault(f"{ANSWER} is not JSON in UTF-8: {error!s:.200}.") from None
        if not isinstance(found, dict):
            raise Fault(f"{ANSWER} must hold one object.")
        return found

    def field(self, name: str) -> Any:
        """A value of the answer. Dots lead into objects and lists: `runs.0.energy`."""
        if name in self.answer:
            return self.answer[name]
        value: Any = self.answer
        for key in name.split("."):
            if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
                value = value[int(key)]
            elif isinstance(value, dict) and key in value:
                value = value[key]
            else:
                raise Fault(f"{ANSWER} has no {name}.")
        return value

    def numbers(self, name: str, shape: tuple[int | None, ...] = ()) -> Any:
        """A field as a float, or nested lists of floats. None in `shape` allows any length."""
        return _numbers(self.field(name), shape, name)


def _numbers(value: Any, shape: tuple[int | None, ...], name: str) -> Any:
    if shape:
        if not isinstance(value, list) or shape[0] not in (None, len(value)):
            got = f"{len(value)} entries" if isinstance(value, list) else f"{value!r:.40}"
            raise Fault(f"{name} must be a list of {shape[0] or 'some'} entries; got {got}.")
        return [_numbers(own, shape[1:], f"{name}.{i}") for i, own in enumerate(value)]
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise Fault(f"{name} must be a number; got {json.dumps(value):.40}.")
    if not abs(value) < 1e300 or math.isnan(value):
        raise Fault(f"{name} is not a finite number.")
    return float(value)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise Fault(f"{ANSWER} has the duplicate key {key!r:.60}.")
        found[key] = value
    return found


def _not_finite(word: str) -> NoReturn:
    raise Fault(f"{ANSWER} holds {word}, which is not a finite number.")
