"""The bytes of the Nanonis protocol. All numbers are big-endian.

A layout has one letter a field: `HIifd` as in `struct`; `s`, a string; `N`, a list
of strings; `A` and `F`, lists of int32 and float32; `M`, a matrix of float32. Fields after `|` may
be absent, as they are from older clients.
"""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from probegym.physics.errors import InputError

HEADER = struct.Struct(">32sIHxx")
"""The command's name, the size of the body, and whether a reply is wanted."""
MAX_BODY_BYTES = 2**16
_ZEROS = {"s": "", "N": (), "A": (), "F": (), "M": np.zeros((0, 0))}


def unpack(layout: str, body: bytes) -> list[Any]:
    """The arguments of a request."""
    reader, values = _Reader(body), []
    for kind in layout:
        if kind != "|":
            values.append(reader.field(kind))
        elif not reader.left:
            break
    if reader.left:
        raise InputError(f"The message is too long for its command, by {reader.left} bytes.")
    return values


def reply(name: bytes, layout: str, values: Sequence[Any], error: str = "") -> bytes:
    """With an error the fields are zeros, since clients read them before they look for one."""
    if error:
        values = [_ZEROS.get(kind, 0) for kind in layout]
    fields = zip(layout + "Is", (*values, bool(error), error), strict=True)
    body = b"".join(_packed(kind, value) for kind, value in fields)
    return HEADER.pack(name, len(body), 0) + body


def _packed(kind: str, value: Any) -> bytes:
    match kind:
        case "s":
            return _packed("i", len(text := str(value).encode(errors="replace"))) + text
        case "N":
            texts = b"".join(_packed("s", text) for text in value)
            return struct.pack(">ii", len(texts), len(value)) + texts
        case "A" | "F" | "M":
            array = np.asarray(value, ">i4" if kind == "A" else ">f4")
            return struct.pack(f">{array.ndim}i", *array.shape) + array.tobytes()
    return struct.pack(f">{kind}", value)


class _Reader:
    def __init__(self, body: bytes) -> None:
        self._body, self.left = body, len(body)

    def field(self, kind: str) -> Any:
        match kind:
            case "s":
                return self._take(self.field("I")).decode(errors="replace")
            case "N":
                self.field("I")  # Its size in bytes, which the maker's client miscounts.
                return [self.field("s") for _ in range(self.field("I"))]
            case "A":
                return [self.field("i") for _ in range(self.field("I"))]
        (value,) = struct.unpack(f">{kind}", self._take(struct.calcsize(f">{kind}")))
        if not math.isfinite(value):
            raise InputError(f"An argument is {value}. Send a finite number.")
        # The decimal that was meant: a float32's 0.02 would fall short of a limit of 0.02.
        return float(str(np.float32(value))) if kind == "f" else value

    def _take(self, size: int) -> bytes:
        if size > self.left:
            raise InputError(f"The message is too short for its command: {len(self._body)} bytes.")
        start, self.left = len(self._body) - self.left, self.left - size
        return self._body[start : start + size]
