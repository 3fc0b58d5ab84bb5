"""What a name such as `package.module:name` stands for, imported when it is first asked for."""

import importlib
from typing import Any

from probegym.physics.errors import InputError


def load(name: str, what: str = "agent") -> Any:
    module, _, attribute = name.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot load the {what} {name!r}: {error}. Give package.module:name."
        ) from error
