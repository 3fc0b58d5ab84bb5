"""The installed McStas's components, from the head of each `.comp` file."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from probegym.physics.errors import unknown_name
from probegym.physics.neutron import installation
from probegym.physics.neutron.arithmetic import split_list, without_comments


class Setting(NamedTuple):
    """One parameter of a component. Without a `default` it is required."""

    kind: str
    default: str | None
    unit: str
    doc: str


class Entry(NamedTuple):
    name: str
    category: str
    summary: str
    description: str
    parameters: dict[str, Setting]

    @property
    def emits(self) -> bool:
        """Whether it seems to be a source."""
        words = f"{self.category} {self.name}"
        return bool(re.search("source|moderator|input|commodus|viewmod", words, re.IGNORECASE))


def catalogue() -> dict[str, Entry]:
    return _entries(installation.required() / installation.RESOURCES)


def entry(name: str) -> Entry:
    if name not in (entries := catalogue()):
        raise unknown_name("component", name, entries)
    return entries[name]


@functools.cache
def _entries(resources: Path) -> dict[str, Entry]:
    paths = {p.stem: p for p in sorted(resources.glob("*/*.comp")) if p.parent.name != "examples"}

    def read(path: Path) -> Entry:
        text = path.read_text("utf-8", "replace")
        head = re.search(
            r"^\s*DEFINE\s+COMPONENT\s+\w+(?:\s+(?:INHERIT|COPY)\s+(\w+))?", text, re.M
        )
        assert head is not None
        parts = _documentation(text[: head.start()])
        parameters = dict(read(paths[head[1]]).parameters) if head[1] else {}
        signature = without_comments(text[head.end() :].partition("%{")[0])
        for listed in re.findall(
            r'(?:SETTING|DEFINITION)\s+PARAMETERS\s*\(((?:"[^"]*"|[^()"])*)\)', signature
        ):
            for item in split_list(listed):
                declared, _, default = item.partition("=")
                *kind, name = declared.replace("*", " * ").split()
                words = re.search(
                    rf"^\s*{name}\s*:\s*(?:\[([^]\n]*)\])?(.*)$", parts.get("P", ""), re.MULTILINE
                )
                unit, doc = (words[1] or "", " ".join(words[2].split())) if words else ("", "")
                own = {"char *": "string", "double *": "vector"}.get(" ".join(kind), "".join(kind))
                parameters[name] = Setting(own or "double", default.strip() or None, unit, doc)
        lines = (line for line in parts.get("I", "").split("\n") if not re.match(r"[\w ]+:", line))
        summary = " ".join(" ".join(lines).split())[:200]
        return Entry(path.stem, path.parent.name, summary, parts.get("D", "").strip(), parameters)

    return {name: read(path) for name, path in paths.items()}


def _documentation(header: str) -> dict[str, str]:
    """By the first letter of each heading: identification, description and parameters."""
    parts = re.split(
        r"^%([A-Z])\w*", re.sub(r"^[ \t]*\*+[ \t]*", "", header, flags=re.M), flags=re.M
    )
    return dict(zip(parts[-2::-2], parts[:0:-2], strict=True))
