"""The error that every refusal of user input raises."""

import importlib.util
from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED, _NEAREST = 60, 6


class InputError(ValueError):
    """Input that cannot be honoured. The message names the cause and the cure."""

    def __str__(self) -> str:
        """One that quotes a huge value loses its middle."""
        text = super().__str__()
        return text if len(text) <= 10_000 else f"{text[:500]} ... {text[-500:]}"


def unknown_name(what: str, name: object, valid: Iterable[str]) -> InputError:
    """The refusal of a misspelt name, with the nearest valid one and, unless many, all of them."""
    choices = sorted(valid)
    spelling, typed = {choice.lower(): choice for choice in choices}, str(name)[:80].lower()
    if len(choices) > _MOST_LISTED:
        near = [spelling[own] for own in get_close_matches(typed, spelling, _NEAREST, 0)]
        cure = f"The next nearest: {', '.join(near[1:])}."
    else:
        near = [spelling[own] for own in get_close_matches(typed, spelling, 1)]
        cure = f"Choose from: {', '.join(choices)}." if choices else "There is none yet."
    hint = f"Did you mean {near[0]!r}? " if near else ""
    return InputError(f"Unknown {what} {name!r:.200}. {hint}{cure}")


def install_line(extra: str) -> str:
    return f'pip install ".[{extra}]"'


def need_extra(extra: str, *modules: str) -> None:
    """Refuse, before an optional import, unless the modules are installed."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f"This needs {module}. In probegym's folder, run: {install_line(extra)}"
            )


class SandboxError(InputError):
    """There is no sandbox. An agent is not told so: its episode fails, without a score."""


class ProviderError(OSError):
    """A model's provider failed. Its episode has no score, and a resumed run plays it again."""
