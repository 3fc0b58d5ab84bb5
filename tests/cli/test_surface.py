"""The same thing has the same name in every suite."""

import typer

from probegym.benchmarks.rosters import ROSTERS
from probegym.benchmarks.spec import Spec
from probegym.cli import app
from probegym.envs.loading import load


def commands(group, path=()):
    for name, own in group.commands.items():
        if hasattr(own, "commands"):
            yield from commands(own, (*path, name))
        else:
            yield " ".join((*path, name)), {opt for one in own.params for opt in one.opts}


def test_commands_share_their_options():
    found = dict(commands(typer.main.get_command(app)))
    assert len(found) > 35
    assert [name for name, options in found.items() if "--json" not in options] == ["serve"]
    for name, options in found.items():
        assert ("--out" in options) == ("-o" in options), name
        assert "train" not in name or {"--steps", "--seed", "--out"} <= options, name


def test_every_name_held_as_text_leads_somewhere():
    for roster in ROSTERS.values():
        agents = [Spec.parse(text).navigator for text in roster.agents.values()]
        hooks = roster.analyst, roster.saved, roster.paths, roster.replay, roster.record
        for name in (*agents, "blind:plan", *filter(None, hooks)):
            assert callable(load(f"{roster.package}.{name}"))
