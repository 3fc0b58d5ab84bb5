"""The base of every group of user settings."""

import re
from difflib import get_close_matches
from typing import Any, get_args

import pydantic

from probegym.physics.errors import InputError, unknown_name

ANY_CASE = pydantic.BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)
"""For a choice among names."""


class Settings(pydantic.BaseModel):
    """Immutable, hashable settings. A misspelt name or a bad value raises `InputError`."""

    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    def __init__(self, /, **values: Any) -> None:
        for name, value in values.items():
            if name not in type(self).model_fields:
                raise unknown_name("setting", name, type(self).model_fields)
            kind = type(self).model_fields[name].annotation
            if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
                raise InputError(f"{name} = {value}: it is not a setting of true or false.")
        try:
            super().__init__(**values)
        except OSError as error:
            raise InputError(f"A setting names a file that cannot be read: {error}.") from None
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            message = first["msg"].removeprefix("Value error, ").rstrip(".")
            if first["loc"]:
                name = str(first["loc"][0])
                message = f"{name} = {values.get(name)!r:.200}: {message}"
                if first["type"] == "literal_error":
                    choices = re.findall("'([^']*)'", first["msg"])
                    nearest = get_close_matches(str(first["input"])[:200].lower(), choices, n=1)
                    message += f". The nearest is {nearest[0]!r}" if nearest else ""
            raise InputError(f"{message}.") from None
