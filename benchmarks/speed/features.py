"""Every feature with its interfaces, and the jobs that time them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import probegym as pg
from probegym.benchmarks.speed.ways import (
    Case,
    Way,
    command,
    episodes,
    gym,
    rollout,
    run_command,
    tools,
)

_STEM, _TIP, _GUIDE = "stem/defect_census", "stm/tip_conditioning", "neutron/guide_match"
_CRYSTAL, _WORK = "crystal/system", "compmat/spin_waves"
_CHEAP = "compmat/equation_of_state"
_SCAN = {"center_x_nm": 0, "center_y_nm": 0, "size_nm": 60, "line_time_s": 0.05}
_READ = {"path": "prompt.md"}


class Feature(NamedTuple):
    """`sizes` are the usual one and ten times that, in `unit`. `inputs` names the function of
    `feature_inputs` that writes what is given."""

    sizes: tuple[int, ...]
    unit: str
    ways: dict[str, Way]
    inputs: str = ""


def _both(python: Way, line: str) -> dict[str, Way]:
    return {"Python": python, "CLI": command(line)}


def _survey(step: int, batch: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Moves and acquisitions in turn."""
    position = np.random.default_rng(step).uniform(0, 99, (*batch, 2))
    return {"action_type": np.full(batch, step % 2), "position": position}


def _look(step: int, batch: tuple[int, ...]) -> dict[str, np.ndarray]:
    return {"angles_deg": np.full((*batch, 3), 20.0 * step)}


def _read(step: int, batch: tuple[int, ...]) -> dict[str, Any]:
    return {"tool": "read_file", "arguments": _READ}


FEATURES = {
    "start/import": Feature((1,), "", {"Python": lambda c: None}),
    "start/help": Feature((1,), "", {"CLI": command("--help")}),
    "start/list": Feature((1,), "", _both(lambda c: pg.catalogue(), "list")),
    "stem/image": Feature(
        (16, 160),
        "cells",
        _both(
            lambda c: pg.simulate(pg.make_specimen(c.given / "slab.xyz"), method="absorptive"),
            "stem image {given}/slab.xyz -o {out}/image.npy --method absorptive",
        ),
        "slab",
    ),
    "stem/world": Feature(
        (12, 38),
        "tiles a side",
        _both(
            lambda c: pg.save_world("mos2", c.out / "world.h5", seed=c.seed, tiles=c.size),
            "stem world mos2 --seed {seed} --set tiles={size} -o {out}/world.h5",
        ),
    ),
    "stem/analyse": Feature(
        (384, 1214),
        "pixels a side",
        _both(
            lambda c: pg.analyse(c.given / "image.npy", pixel_nm=0.02).save(c.out),
            "stem analyse {given}/image.npy --pixel-nm 0.02 -o {out}",
        ),
        "micrograph",
    ),
    "stem/episodes": Feature(
        (4, 40),
        "episodes",
        {
            "rollout": rollout(_STEM, "random"),
            "VectorEnv": gym(_STEM, 100, _survey),
            "Env": gym(_STEM, 100, _survey, vector=False),
            **episodes(_STEM, "random"),
        },
    ),
    "stem/tools": Feature((4, 40), "acquisitions", tools(_STEM, "acquire", {}, budget=100)),
    "stm/show": Feature(
        (256, 810),
        "pixels a side",
        _both(
            lambda c: pg.show_measurement(c.given / "frame.sxm", c.out / "frame.png"),
            "stm show {given}/frame.sxm -o {out}/frame.png",
        ),
        "frame",
    ),
    "stm/analyse": Feature(
        (256, 810),
        "pixels a side",
        _both(lambda c: pg.analyse_stm(c.given), "stm analyse {given}"),
        "frame",
    ),
    "stm/episodes": Feature(
        (8, 80),
        "episodes",
        {
            "rollout": rollout(_TIP, "trained"),
            "VectorEnv": gym(_TIP, 4),
            "CLI": episodes(_TIP, "trained")["CLI"],
        },
    ),
    "stm/tools": Feature((2, 20), "scans", tools("stm/P1", "scan", _SCAN)),
    "neutron/run": Feature(
        (10**6, 10**7),
        "rays",
        _both(
            lambda c: pg.trace(c.given / "guide.instr", rays=c.size, seed=c.seed),
            "neutron run {given}/guide.instr --rays {size} --seed {seed}",
        ),
        "guide",
    ),
    "neutron/grad": Feature(
        (10**6, 10**7),
        "rays",
        _both(
            lambda c: pg.trace(c.given / "guide.instr", rays=c.size, grad=["mouth", "coat"]),
            "neutron run {given}/guide.instr --rays {size} --grad mouth,coat",
        ),
        "guide",
    ),
    "neutron/design": Feature(
        (30, 300),
        "steps",
        _both(
            lambda c: pg.design(
                c.given / "guide.instr",
                {"mouth": (0.02, 0.08)},
                maximize="spot.intensity",
                steps=c.size,
            ),
            "neutron design {given}/guide.instr --vary mouth=0.02:0.08 --maximize spot.intensity "
            "--steps {size} -o {out}/best.instr",
        ),
        "guide",
    ),
    "neutron/episodes": Feature(
        (8, 80),
        "episodes",
        {
            "rollout": rollout(_GUIDE, "formula"),
            "VectorEnv": gym(_GUIDE, 4),
            "CLI": episodes(_GUIDE, "formula")["CLI"],
        },
    ),
    "neutron/tools": Feature(
        (10, 100),
        "designs",
        tools(_GUIDE, "submit", {"w_in": 0.05, "w_out": 0.03, "m_coat": 2}, steps=300),
    ),
    "crystal/render": Feature(
        (8, 80),
        "atoms",
        _both(
            lambda c: pg.render(c.given / "cell.xyz").save(c.out),
            "crystal render {given}/cell.xyz -o {out}",
        ),
        "cell",
    ),
    "crystal/solve": Feature(
        (4, 40), "atoms", _both(lambda c: pg.solve(c.given), "crystal solve {given}"), "views"
    ),
    "crystal/ceiling": Feature(
        (14, 140),
        "crystals",
        _both(
            lambda c: pg.ceilings(c.given / "sample.extxyz"),
            "crystal ceiling {given}/sample.extxyz",
        ),
        "sample",
    ),
    "crystal/episodes": Feature(
        (4, 40),
        "episodes",
        {
            "rollout": rollout(_CRYSTAL, "cnn"),
            "VectorEnv": gym(_CRYSTAL, 5, _look),
            "CLI": episodes(_CRYSTAL, "cnn")["CLI"],
        },
    ),
    "crystal/tools": Feature(
        (2, 20), "looks", tools(_CRYSTAL, "look", {"x_deg": 10, "y_deg": 20, "z_deg": 0}, views=64)
    ),
    "compmat/stage": Feature(
        (1,),
        "",
        _both(
            lambda c: pg.stage(_WORK, c.out, c.seed),
            f"compmat stage {_WORK} --seed {{seed}} -o {{out}}",
        ),
    ),
    "compmat/grade": Feature(
        (1,),
        "",
        _both(
            lambda c: pg.grade_workspace(_WORK, c.given, c.seed),
            f"compmat grade {_WORK} --seed {{seed}} {{given}}",
        ),
        "solved",
    ),
    "compmat/episodes": Feature(
        (4, 40),
        "episodes",
        {"Env": gym(_WORK, 5, _read, vector=False), **episodes(_WORK, "reference")},
    ),
    "compmat/tools": Feature((10, 100), "reads", tools(_WORK, "read_file", _READ)),
    "grids/run": Feature(
        (10, 100),
        "seeds",
        _both(lambda c: pg.run(c.given / "grid.toml", c.out), "run {given}/grid.toml --out {out}"),
        "grid",
    ),
    "grids/report": Feature(
        (10, 100),
        "seeds",
        _both(
            lambda c: pg.report(c.given / "run", c.out / "page.html"),
            "report {given}/run -o {out}/page.html",
        ),
        "results",
    ),
    "grids/audit": Feature(
        (10, 100),
        "seeds",
        _both(lambda c: pg.audit(_CHEAP, seeds=c.size), f"audit {_CHEAP} --seeds {{size}}"),
    ),
}


def use(name: str, way: str, size: int, seed: int, given: str, out: str) -> Callable[[], None]:
    def work() -> None:
        FEATURES[name].ways[way](Case(size, seed, Path(given), Path(out)))

    return work


def prepare(inputs: str, size: int, seed: int, given: str) -> Callable[[], None]:
    from probegym.benchmarks.speed import feature_inputs

    return lambda: getattr(feature_inputs, inputs)(Path(given), size, seed)


def whole_command(words: list[str]) -> Callable[[], None]:
    return lambda: run_command(*words)
