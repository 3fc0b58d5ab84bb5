"""An agent written as text."""

import re
from typing import NamedTuple, Self

from probegym.analysts.llm.model import UNRECORDED
from probegym.benchmarks.rosters import ROSTERS
from probegym.physics.errors import InputError
from probegym.physics.options import parse_pairs


class Spec(NamedTuple):
    """An agent as text: `NAVIGATOR[,option=value][+ANALYST]`, or `cmd[,option=value]:COMMAND`."""

    navigator: str
    options: dict[str, str]
    analyst: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Registered names and those of options come out in lower case."""
        if command := re.fullmatch(r"(?is)\s*cmd((?:,[^:]*)?):(.*)", text):
            return cls(f"cmd:{command[2]}", cls.parse(f"cmd{command[1]}").options, None)
        text = re.sub(r"(?i)(^|\+)\s*(llm|llm_planner):", lambda m: m[0].lower(), text)
        head, plus, analyst = (part.strip() for part in text.partition("+"))
        navigator, *options = (part.strip() for part in head.split(","))
        if not navigator or (plus and not analyst):
            raise InputError(f"An agent is NAVIGATOR[,option=value][+ANALYST]; got {text!r}.")
        navigator, analyst = map(registered_spelling, (navigator, analyst))
        items = (k.lower() + equals + v for k, equals, v in (o.partition("=") for o in options))
        return cls(navigator, parse_pairs(items, "An agent"), analyst or None)

    def own_analyst(self) -> str | None:
        """The one that it names, or that its registered name stands for."""
        presets = (r.agents[self.navigator] for r in ROSTERS.values() if self.navigator in r.agents)
        return self.analyst or next((Spec.parse(text).analyst for text in presets), None)

    @property
    def has_model(self) -> bool:
        parts = self.navigator, self.analyst or ""
        return any(part.startswith(("llm:", "llm_planner:", "cmd:")) for part in parts)

    def recorded(self) -> "Spec":
        """Without the options that change no result, nor the endpoint, which the model records."""
        if not self.has_model:
            return self
        options = {k: v for k, v in self.options.items() if k not in (*UNRECORDED, "base_url")}
        analyst = self.analyst and str(Spec.parse(self.analyst).recorded())
        return Spec(self.navigator, options, analyst)

    def __str__(self) -> str:
        options = (f"{name}={value}" for name, value in self.options.items())
        if self.navigator.startswith("cmd:"):
            return ",".join(["cmd", *options]) + self.navigator.removeprefix("cmd")
        return ",".join([self.navigator, *options]) + (f"+{self.analyst}" if self.analyst else "")


def registered_spelling(name: str) -> str:
    """In lower case if that is an agent's or an analyst's name; a folder's or a module's stays."""
    known = any(name.lower() in (*r.agents, *r.analysts) for r in ROSTERS.values())
    return name.lower() if known else name
