"""Reading name=value items, without the imports that would slow `--help`."""

from collections.abc import Iterable, Mapping
from typing import Any

from probegym.physics.errors import InputError


def parse_pairs(items: Iterable[str], option: str) -> dict[str, str]:
    """Items of the form name=value. `option` says whose they are."""
    pairs: dict[str, str] = {}
    for item in items:
        key, equals, value = (part.strip() for part in item.partition("="))
        if not (key and equals and value) or key in pairs:
            raise InputError(f"{option} takes name=value, each name once; got {item!r}.")
        pairs[key] = value
    return pairs


def lowered_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """With its keys in lower case. Two that then meet are refused."""
    lowered = {str(key).lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise InputError(f"A key is given twice among {', '.join(table)}. Keep one.")
    return lowered
