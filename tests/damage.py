"""Ways to damage a file, and a trial of a reader on them under caps on time and memory."""

import contextlib
import functools
import io
import json
import re
import resource
import signal
import sqlite3
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import h5py
import numpy as np
import psutil
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from probegym.physics.errors import InputError

CPU_S, MEMORY_BYTES = 5, 2**30
"""For one damaged input, beyond what the process holds already."""
LONG = 60_000
"""Characters enough for a quadratic step to pass the cap."""

_MARKS = [*"*/&$'\"\n=#,;:()[]{}\0é", "2*"]
_NUMBERS = ["0", "-1", "1e999", "1e-320", "nan", "inf", "0.5", "40000", "99999999999", "9" * 5000]
_OTHERS = ["", "x", "null", "true", '""', "[]", "{}", "[[1]]"]
_DEEP = [a * n + "1" + b * n for a, b in ("[]", "()", ('{"a":', "}")) for n in (900, 3000)]
_RUNS = [unit * (LONG // len(unit)) for unit in (" ", "\n", "a", "1", "a.", "1 ", "{", "-", '"')]
WORDS = st.one_of(
    *map(st.sampled_from, (_NUMBERS, _OTHERS + _MARKS, _DEEP + _RUNS)), st.text(max_size=6)
)
VALUES = st.sampled_from(
    [None, True, 0, -1, 0.5, 10**6, 10**30, np.nan, np.inf, "", "x", [], {}, [[1]], ["x"], {"a": 1}]
)
_BYTES = st.sampled_from([b"\0" * 4, b"\xff" * 4, b"\x7f\xff\xff\x7f", b"\1"]) | st.binary(
    min_size=1, max_size=4
)


def _one(draw, items):
    return items[draw(st.integers(0, 2**24 - 1)) * 7919 % len(items)]


def _word(draw, data):
    words = re.split(rb"([\w.+-]+)", data)
    words[_one(draw, range(1, len(words), 2) or [0])] = draw(WORDS).encode()
    return b"".join(words)


def _line(draw, data):
    lines = data.splitlines(keepends=True) or [b"\n"]
    at = _one(draw, range(len(lines)))
    lines[at] *= draw(st.sampled_from([0, 2, 0, 2, LONG // len(lines[at])]))
    return b"".join(lines)


def _bytes(draw, data):
    at, noise = _one(draw, range(len(data) + 1)[: draw(st.sampled_from([400, None]))]), draw(_BYTES)
    return data[:at] + noise + data[at + len(noise) :]


def _ending(draw, data):
    junk = st.binary(max_size=40) | st.text(max_size=40).map(str.encode)
    return data[: _one(draw, range(len(data) + 1)) * draw(st.booleans())] + draw(junk)


def _json(draw, data):
    """One value of the tree replaced, or left out."""
    root = [json.loads(data)]
    places = [(root, 0)]
    for holder, key in places:
        if isinstance(inner := holder[key], dict | list):
            keys = inner if isinstance(inner, dict) else range(len(inner))[:3]
            places += [(inner, own) for own in keys]
    holder, key = _one(draw, places)
    holder[key] = draw(VALUES)
    if holder is not root and draw(st.integers(0, 3)) == 3:
        del holder[key]
    return json.dumps(root[0]).encode()


def _text(draw, data):
    edits = [_word, _word, _line, _bytes, _ending] + [_json] * 4 * data.startswith(b"{")
    with contextlib.suppress(ValueError, RecursionError):
        return _one(draw, edits)(draw, data)
    first, _, rest = data.partition(b"\n")
    return _text(draw, first) + b"\n" + rest if rest else _word(draw, data)


def _hdf5(draw, data):
    """An attribute or a dataset of another kind, or one that claims gigabytes."""
    with h5py.File(buffer := io.BytesIO(data), "r+") as file:
        names = ["/"]
        file.visit(names.append)
        places = [(name, key) for name in names for key in (None, *file[name].attrs)][1:]
        (name, key), value = _one(draw, places), draw(VALUES)
        holder = file if key is None else file[name].attrs
        old = holder[key or name]
        del holder[key or name]
        if isinstance(old, str) and draw(st.booleans()):
            holder[key] = _text(draw, old.encode()).decode(errors="ignore").replace("\0", "")
        elif key is None and draw(st.booleans()):
            shape = draw(st.sampled_from([(24_000, 24_000), (10**9,), (2, 10**9), (10**5,) * 4]))
            file.create_dataset(name, shape, "f8", chunks=True)
        else:
            with contextlib.suppress(TypeError, ValueError):
                alike = isinstance(old, h5py.Dataset) and draw(st.booleans())
                holder[key or name] = np.full(old.shape, value) if alike else value
    return buffer.getvalue()


def _sqlite(draw, data):
    """One field of a table's first row."""
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.deserialize(data)
        query = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
        table, column = _one(draw, database.execute(query).fetchall())
        (old,) = database.execute(f"SELECT {column} FROM {table}").fetchone() or [None]
        new = draw(st.sampled_from([None, -1, 10**12, 0.5, "x", b"x"]))
        if isinstance(old, str | bytes) and draw(st.integers(0, 3)):
            edited = _text(draw, old if isinstance(old, bytes) else old.encode())
            new = edited if isinstance(old, bytes) else edited.decode(errors="ignore")
        with contextlib.suppress(sqlite3.IntegrityError):
            database.execute(f"UPDATE {table} SET {column} = ? WHERE rowid <= 1", (new,))
        return database.serialize()


@st.composite
def damaged(draw, files):
    name = _one(draw, sorted(files))
    inside = {b"\x89HDF": _hdf5, b"SQLi": _sqlite}.get(files[name][:4])
    if inside:
        return name, _one(draw, [inside, inside, inside, _bytes, _ending])(draw, files[name])
    data = _text(draw, files[name])
    return name, _word(draw, data) if draw(st.integers(0, 3)) == 3 else data


class _TooSlow(BaseException): ...


def _stop(*_):
    raise _TooSlow(f"over {CPU_S} CPU seconds")


@contextlib.contextmanager
def _capped():
    """The kernel ends the process if native code never returns to hear the timer."""
    caps = {
        resource.RLIMIT_DATA: psutil.Process().memory_info().data + MEMORY_BYTES,
        resource.RLIMIT_CPU: int(time.process_time()) + 4 * CPU_S,
    }
    before = {kind: resource.getrlimit(kind) for kind in caps}
    for kind, cap in caps.items():
        resource.setrlimit(kind, (cap, before[kind][1]))
    signal.signal(signal.SIGPROF, _stop)
    signal.setitimer(signal.ITIMER_PROF, CPU_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        for kind, cap in before.items():
            resource.setrlimit(kind, cap)


def _fault(read, check):
    try:
        with _capped():
            found = read()
        check(found)
    except InputError as error:
        if isinstance(error.__context__, MemoryError):
            return f"Refused only for want of memory: {error}"
        if len(str(error).split()) < 4 or len(str(error)) > 10_000:
            return f"Unclear: {error!s:.200}"
    except (Exception, _TooSlow) as error:
        frames = traceback.extract_tb(error.__traceback__)
        where = ([own for own in frames if "/probegym/" in own.filename] or frames)[-1]
        return f"{type(error).__name__} at {where.filename}:{where.lineno}: {error!s:.200}"
    return None


def faults(reader, examples, start=0):
    """One of each kind, with the input that shows it. The sample itself must be read."""
    found = {}
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        reader.write(folder := Path(scratch))
        files = {p: p.read_bytes() for p in folder.glob(reader.files) if p.is_file()}
        read = functools.partial(reader.read, folder)
        whole, examples = read(), max(round(reader.share * examples), 1)

        def attempt(path, data, check=lambda result: None):
            path.write_bytes(data)
            if fault := _fault(read, check):
                at = next(
                    (i for i, b in enumerate(files[path]) if data[i : i + 1] != bytes([b])), 0
                )
                shown = f"{path.name}, {len(data)} bytes, from {at}: {data[max(at - 30, 0) :][:90]}"
                found.setdefault(re.sub(r"(:\d+): .*|\d", r"\1", fault, flags=re.S), (fault, shown))
            path.write_bytes(files[path])

        def begins_alike(result):
            if reader.shows_cuts:
                np.testing.assert_equal(result, whole[: len(result)], "A cut changed the result")

        for path, data in files.items():
            spread = np.linspace(0, len(data), max(examples // len(files), 2), endpoint=False)
            last = range(len(data))[-max(examples // 3, 1) :]
            for length in {*map(int, spread), *last}:
                attempt(path, data[:length], begins_alike)

        @seed(start)
        @settings(
            max_examples=examples,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        )
        @given(damaged(files))
        def edited(change):
            attempt(*change)

        edited()
    return list(found.values())
