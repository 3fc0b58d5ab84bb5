"""The studies behind the crystal figures.

Those on the published sets read them from the folder that PROBEGYM_CRYSTAL_SETS names, by default
`shared/data/oracle` beside the checkout.
"""

import functools
import io
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from probegym.analysts.crystal.solve import solve
from probegym.analysts.crystal.training import train_classifier
from probegym.benchmarks.crystal import distortions
from probegym.benchmarks.crystal.controls import controls
from probegym.benchmarks.crystal.peers import ase_views
from probegym.benchmarks.gate import audit
from probegym.benchmarks.runner import evaluate
from probegym.benchmarks.statistics import mean_interval, with_interval
from probegym.benchmarks.tables import (
    Row,
    Studies,
    gate_row,
    share_cell,
)
from probegym.oracle.crystal.ceiling import ceiling
from probegym.oracle.crystal.placement import place_cameras
from probegym.physics.crystal.cameras import condition, read_cameras
from probegym.physics.crystal.crystal import Crystal, read_crystals
from probegym.physics.crystal.render import render
from probegym.physics.crystal.symmetry import GROUP_SYSTEMS, SYSTEMS, space_group
from probegym.physics.crystal.views import Views
from probegym.physics.seeds import host_stream


def published(name: str) -> Path:
    return Path(os.environ.get("PROBEGYM_CRYSTAL_SETS", "../shared/data/oracle"), f"{name}.extxyz")


@functools.cache
def _set(name: str) -> list[Crystal]:
    return read_crystals(published(name))


def as_jpeg(views: Views, quality: int = 75) -> Views:
    """Through Pillow's defaults, which halve the resolution of colour."""

    def saved(image: np.ndarray) -> np.ndarray:
        Image.fromarray(image).save(buffer := io.BytesIO(), "jpeg", quality=quality)
        return np.asarray(Image.open(buffer))

    return Views([saved(image) for image in views.images], views.cameras)


PICTURES: dict[str, Callable[[Crystal], Views]] = {
    "probegym": render,
    "ASE": ase_views,
    "JPEG 75": lambda crystal: as_jpeg(render(crystal)),
    "half size": partial(render, resize=384),
    "blur 1 px, noise 3%": partial(render, blur_px=1, noise=0.03),
}


def from_pixels(name: str, pictures: str) -> Row:
    """Against spglib at 0.01 Å on every structure, quarantined or not."""
    rows = []
    for crystal in _set(name):
        found = solve(PICTURES[pictures](crystal))
        same = found.crystal and sorted(found.crystal.numbers) == sorted(crystal.numbers)
        rows.append((space_group(crystal), found.space_group, bool(same), found.sure))
    truth, group, atoms, sure = np.transpose(rows)
    return {
        "System": share_cell(GROUP_SYSTEMS[group] == GROUP_SYSTEMS[truth]),
        "Space group": share_cell(group == truth),
        "All atoms": f"{atoms.sum()} of {len(rows)}",
        "Unsure": str((1 - sure).sum()),
        "Sure and wrong": str((sure * (group != truth)).sum()),
    }


def ideal(cameras: object = "standard", **options: object) -> Row:
    found = ceiling(_set("eval"), cameras, **options).record()  # type: ignore[arg-type]
    keys = ("system_accuracy", "group_accuracy", "with_phantoms", "certified")
    return {key.replace("_", " ").capitalize(): f"{found[key]:.4f}" for key in keys}


def placed(views: int, optimised: bool) -> Row:
    """The first cameras of the standard set, or those turned on `train`, scored on `eval`."""
    cameras = place_cameras(_set("train"), views=views) if optimised else read_cameras("standard")
    return ideal(cameras[:views], tolerance_a=0.05) | {"κ": f"{condition(cameras[:views]):.2f}"}


@functools.cache
def _outcomes(methods: tuple[str, str]) -> np.ndarray:
    """[parent, case, column]: whether it is corrupted, and each method's error and label."""
    if methods[1] == "atomic":
        parents, cases = distortions.pick_parents(_set("eval"), 28, 0), distortions.atomic_cases
    else:
        parents = distortions.pick_parents(_set("eval"), 80, 0, SYSTEMS[1:])
        cases = distortions.collective_cases
    rows = [
        [
            [case.corrupted, *(x for method in methods for x in distortions.outcome(case, method))]
            for case in cases(parent, host_stream(index, "distortions"))
        ]
        for index, parent in enumerate(parents)
    ]
    return np.array(rows, float)


def robust(methods: tuple[str, str], corrupted: bool) -> Row:
    """The interval of the cut is the bootstrap's over parents."""
    every = _outcomes(methods)
    own = every[:, every[0, :, 0] == corrupted]
    before, after = own[..., 1].mean(1), own[..., 3].mean(1)
    cut = mean_interval(before - after, per=before)
    return {
        "Cases": str(own[..., 0].size),
        "Before, mÅ (labels right)": f"{1e3 * before.mean():.2f} ({own[..., 2].mean():.1%})",
        "After": f"{1e3 * after.mean():.2f} ({own[..., 4].mean():.1%})",
        "Cut": with_interval(1 - after.mean() / before.mean(), cut, ".1%"),
    }


def forests(generated: bool) -> Row:
    found = controls() if generated else controls(_set("train"), _set("eval"))
    return {
        f"{name}, {task}": with_interval(own["accuracy"], own["ci95"])
        for name, tasks in found["controls"].items()
        for task, own in tasks.items()
    }


def network_on_eval() -> Row:
    """The shipped network, which has seen generated crystals only."""
    return {
        task: evaluate(f"crystal/{task}", "cnn", range(210), structures=_set("eval")).figure()
        for task in ("system", "space_group")
    }


def gate(task: str) -> Row:
    (result,) = audit(f"crystal/{task}").values()
    return gate_row(result)


def train_shipped(out: Path) -> None:
    """`final` in this folder is what `analysts/crystal/shipped/v1` holds."""
    train_classifier(out / "crystal-network")


STUDIES: Studies = {
    "crystal_pixels": {
        **{f"eval, {kind}": partial(from_pixels, "eval", kind) for kind in PICTURES},
        **{
            f"eval_expansion, {kind}": partial(from_pixels, "eval_expansion", kind)
            for kind in ("probegym", "ASE")
        },
    },
    "crystal_ceiling": {
        **{f"{views} views": partial(ideal, views=views) for views in (2, 3, 4, 5)},
        "5 views, 0.15 Å": partial(ideal, tolerance_a=0.15),
        "5 views, 0.15 Å, keep first": partial(ideal, tolerance_a=0.15, keep="first"),
        **{f"off_axis, {views} views": partial(ideal, "off_axis", views=views) for views in (2, 5)},
        **{
            f"{cameras}, noise {noise} Å": partial(ideal, cameras, noise_a=noise)
            for cameras in ("standard", "off_axis")
            for noise in (0.003, 0.01)
        },
    },
    "crystal_placement": {
        f"{views} views, {'optimised' if own else 'standard'}": partial(placed, views, own)
        for views in (2, 3)
        for own in (False, True)
    },
    "crystal_robust": {
        f"{pair[0]} to {pair[1]}, {'corrupted' if own else 'Gaussian'}": partial(robust, pair, own)
        for pair in (("huber", "atomic"), ("atomic", "collective"))
        for own in (False, True)
    },
    "crystal_controls": {"generated": partial(forests, True), "eval": partial(forests, False)},
    "crystal_network": {"eval": network_on_eval},
    "crystal_gate": {task: partial(gate, task) for task in ("system", "space_group")},
}
