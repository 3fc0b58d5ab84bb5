"""What all commands share: output, progress, the compile cache and small parsers."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, Any

import typer

from probegym.physics.errors import InputError
from probegym.physics.files import cache_folder
from probegym.physics.options import parse_pairs

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A setting; repeatable."),
]
Seed = Annotated[int, typer.Option(help="Of the random numbers.")]
Instance = Annotated[int, typer.Option("--seed", help="Of the instance.")]
Split = Annotated[str, typer.Option(help="heldout, which `eval` uses, or train for tuning.")]


def suite_commands(text: str) -> typer.Typer:
    return typer.Typer(help=text, no_args_is_help=True, rich_markup_mode=None)


def use_compile_cache() -> None:
    """Keep compiled code between runs, unless the user has a cache. Call before importing JAX."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache_folder() / "jax")
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def share_cards() -> None:
    """Take a card's memory as it is needed, since servers, workers and tests run side by side."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def option(text: str, metavar: str | None = None) -> Any:
    """An option whose help gives its default."""
    return typer.Option(help=text, metavar=metavar, show_default=False)


def out_option(text: str | None = None, metavar: str | None = None, *aliases: str) -> Any:
    """Where any command writes."""
    return typer.Option("--out", "-o", *aliases, help=text, metavar=metavar)


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def emit(as_json: bool, record: dict[str, Any], text: str) -> None:
    print(json.dumps(record, allow_nan=False) if as_json else text)


@contextmanager
def working(title: str) -> Iterator[Callable[[int, int], None] | None]:
    """Show progress on a terminal, and keep whatever the work prints off standard output."""
    with redirect_stdout(sys.stderr):
        if not sys.stderr.isatty():
            yield None
            return
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(title, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)


def parse_settings(items: list[str] | None, reserved: Iterable[str] = ()) -> dict[str, Any]:
    """The values of `--set`."""
    pairs = parse_pairs(items or [], "--set")
    for name in reserved:
        if name in pairs:
            raise InputError(f"{name} is not a setting. See --help.")
    return pairs


def parse_number(text: str, option: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{option} takes numbers such as 0.08; got {text!r}.") from None
