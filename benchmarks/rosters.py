"""Each suite's agents and analysts, by name."""

from typing import NamedTuple

from probegym.analysts.stem import registry as stem


class Roster(NamedTuple):
    """A suite's agents, each as a `Spec` within `package`, and the names of its analysts.

    `analyst(name, env)` makes an analyst, if it has any, and `saved(env, folder)` the agent of a
    checkpoint. `paths(portrait, traces)`, if there is one, draws episodes for a report, and
    `replay(setup, trace)` animates one. `record(folder, page)` writes the page of a folder that is
    the suite's own record of an episode, and says whether it was. The first analyst is the default.
    """

    package: str
    agents: dict[str, str]
    analysts: tuple[str, ...] = ()
    analyst: str | None = None
    saved: str | None = None
    paths: str | None = None
    replay: str | None = None
    record: str | None = None


ROSTERS = {
    "stem": Roster(
        "probegym.benchmarks.stem",
        {
            **{name: f"navigators:{name}" for name in ("raster", "random", "space_filling")},
            **{
                name: f"gaussian_process:{name}"
                for name in ("gp_ucb", "gp_ei", "gp_thompson", "pf_gp_bo", "stem_agent")
            },
            "stem_agent_no_planner": "gaussian_process:gp_ucb",
            "stem_agent_no_uncertainty": "gaussian_process:stem_agent+single",
            "stem_agent_rule_planner": "gaussian_process:stem_agent,coverage=0.01,census=0.3",
            **{
                f"cs_{percent}": f"compressed_sensing:compressed_sensing,coverage={percent / 100}"
                for percent in (10, 20, 30)
            },
            **{name: f"saved:{name}" for name in ("dqn", "ppo", "sac")},
            "closed_loop": "closed_loop:closed_loop",
            "learned": "saved:learned",
        },
        stem.ANALYSTS,
        "navigators:analyst",
        "saved:from_folder",
        "paths:paths",
    ),
    "stm": Roster(
        "probegym.benchmarks.stm",
        {
            **{name: f"protocols:{name}" for name in ("reference", "blind")},
            **{name: f"policies:{name}" for name in ("trained", "recipe")},
        },
        saved="policies:from_folder",
        replay="replay:replay",
        record="replay:replay_page",
    ),
    "neutron": Roster(
        "probegym.benchmarks.neutron",
        {
            **{
                name: f"searches:{name}"
                for name in ("random_search", "nelder_mead", "coordinate_descent")
            },
            "formula": "rules:formula",
            "formula_then_search": "rules:formula,simulations=10",
            "strong_formula": "rules:formula,strong=true",
            "strong_formula_then_search": "rules:formula,strong=true,simulations=10",
            "gradient": "gradient:gradient",
            "grpo": "policy:shipped,reward=ladder",
            "grpo_pass_fail": "policy:shipped,reward=pass_fail",
            **{name: f"builders:{name}" for name in ("scripted", "canonical")},
        },
        saved="policy:from_folder",
    ),
    "crystal": Roster(
        "probegym.benchmarks.crystal",
        {
            "standard": "viewers:tour+solver",
            "off_axis": "viewers:tour,cameras=off_axis+solver",
            "random": "viewers:random+solver",
            "cnn": "viewers:tour+cnn",
            "constant": "viewers:constant",
        },
        ("none", "solver", "cnn"),
        "viewers:analyst",
        "viewers:from_folder",
    ),
    "compmat": Roster(
        "probegym.benchmarks.compmat",
        {name: f"workers:{name}" for name in ("reference", "mistaken", "answer_key", "idle")},
    ),
}


def roster_of(suite: str) -> Roster:
    """A user's own suite has no agents by name."""
    return ROSTERS.get(suite, Roster("", {}))
