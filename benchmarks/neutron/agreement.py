"""Small instruments that exercise each component, and how far the two engines differ on them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from probegym.physics.neutron.instrument import Component, Instrument
from probegym.physics.neutron.run import trace

_BRAGG = math.degrees(math.asin(4.05 / (2 * 3.355)))


def _part(kind: str, z: Any, name: str = "part", /, **arguments: Any) -> Component:
    arguments.setdefault("at", (0, 0, z))
    return Component(name, kind, **arguments)


def _source(**changes: Any) -> Component:
    usual = {"xwidth": 0.08, "yheight": 0.06, "dist": 2, "focus_xw": 0.05, "focus_yh": 0.05}
    return _part("Source_simple", 0, "source", **usual | {"lambda0": 5, "dlambda": 3} | changes)


def _monitors(z: float, relative: str | None = None, divergence: float = 4) -> list[Component]:
    common = {"relative": relative, "xwidth": 0.3, "yheight": 0.3, "restore_neutron": 1}
    return [
        _part("PSD_monitor", z, "spot", **common),
        _part(
            "Divergence_monitor",
            z,
            "angles",
            nh=80,
            nv=80,
            maxdiv_h=divergence,
            maxdiv_v=divergence,
            **common,
        ),
        _part("E_monitor", z, "energy", nE=200, Emin=0, Emax=30, **common),
        _part("TOF_monitor", z, "arrival", nt=400, dt=150, **common),
    ]


def _after(kind: str, length: float, /, **arguments: Any) -> list[Component]:
    return [_source(), _part(kind, 2, **arguments), *_monitors(length + 2.3)]


def _own_source(kind: str, **arguments: Any) -> list[Component]:
    return [_part(kind, 0, **arguments), *_monitors(3)]


def _crystal(kind: str, **arguments: Any) -> list[Component]:
    return [
        _source(lambda0=4.05, dlambda=0.12),
        _part(kind, 2, rotated=(0, _BRAGG, 0), DM=3.355, **arguments),
        _part("Arm", 2, "out", rotated=(0, 2 * _BRAGG, 0)),
        _part("L_monitor", 1, "off", xwidth=0.01, Lmin=3, Lmax=5, when=0),
        *_monitors(1.5, "out"),
    ]


def _sample(**arguments: Any) -> list[Component]:
    focus = {"focus_xw": 0.3, "focus_yh": 0.25, "Phi": 0.02, "sigma_abs": 5}
    return [
        _source(dlambda=1, xwidth=0.01, yheight=0.01, focus_xw=0.008, focus_yh=0.008),
        _part("Sans_spheres", 2.2, **focus | arguments),
        *_monitors(4),
    ]


def _nd(*options: str, **arguments: Any) -> list[Component]:
    sizes = {"xwidth": 0.06, "yheight": 0.04} | arguments
    return [
        _source(),
        *(
            _part("Monitor_nD", 2, f"m{k}", at=(0.004, -0.003, 2 + k / 20), options=text, **sizes)
            for k, text in enumerate(options)
        ),
    ]


_TUBE = {"w1": 0.04, "h1": 0.05, "l": 12}
_TAPER = _TUBE | {"w2": 0.02, "h2": 0.07}
_ELLIPSE = {
    "xwidth": 0.04,
    "yheight": 0.05,
    "l": 15,
    "linxw": 2,
    "linyh": 3,
    "loutxw": 0.6,
    "loutyh": 1,
}
_DISK = {"radius": 0.3, "yheight": 0.06, "nslit": 2}

CASES: dict[str, list[Component]] = {
    "Source_simple, Gaussian energies": [
        _source(lambda0=0, dlambda=0, E0=8, dE=1, gauss=1),
        *_monitors(3),
    ],
    "Source_simple, disc and target_index": _own_source(
        "Source_simple", radius=0.03, lambda0=4, flux=0, target_index=2
    ),
    "Source_gen, three Maxwellians": _own_source(
        "Source_gen",
        radius=0.04,
        dist=2,
        Lmin=1.7,
        Lmax=9,
        T1=216.8,
        I1=1.2e13,
        T2=33.9,
        I2=1e13,
        T3=16.7,
        I3=3e12,
    ),
    "Source_gen, angles": _own_source(
        "Source_gen", E0=9, dE=4, focus_aw=3, focus_ah=2, radius=0.02
    ),
    "Source_div": _own_source(
        "Source_div", xwidth=0.05, yheight=0.02, focus_aw=3, focus_ah=2, E0=9, dE=4
    ),
    "Source_div, Gaussian": _own_source(
        "Source_div",
        xwidth=0.05,
        yheight=0.02,
        focus_aw=2,
        focus_ah=1,
        lambda0=4,
        dlambda=0.4,
        gauss=1,
    ),
    "Guide, one taper and m below 1": _after("Guide", 12, **_TUBE, w2=0.06, m=0.65),
    "Guide, steep": [
        _source(lambda0=30, dlambda=8),
        _part("Guide", 2, w1=0.05, h1=0.05, w2=0.012, h2=0.02, l=0.8, m=4),
        *_monitors(2.85, divergence=25),
    ],
    "Guide_gravity, four coatings": _after(
        "Guide_gravity", 12, **_TAPER, m=2, mleft=3, mbottom=1, atop=2
    ),
    "Guide_gravity, channels": _after(
        "Guide_gravity", 12, **_TAPER, m=2, nslit=3, nhslit=2, d=0.002
    ),
    "Guide_gravity, G": _after("Guide_gravity", 25, **_TUBE | {"l": 25}, G=-60, mtop=0.5),
    "Guide_gravity, under gravity": [
        _source(lambda0=14, dlambda=8),
        _part("Guide_gravity", 2, **_TAPER, rotated=(0.2, 0, 20)),
        *_monitors(17),
    ],
    # McStas lets a few rays in 10⁵ through the walls. The slit, around the exit, keeps them out.
    "Guide_curved": [
        _source(),
        _part("Guide_curved", 2, **_TUBE, curvature=700),
        _part("Slit", 14.01, "exit", xmin=0.082, xmax=0.124, yheight=0.052),
        *_monitors(14.3),
    ],
    "Elliptic_guide_gravity": _after("Elliptic_guide_gravity", 15, **_ELLIPSE, m=3),
    "Elliptic_guide_gravity, under gravity": [
        _source(lambda0=14, dlambda=8),
        _part("Elliptic_guide_gravity", 2, **_ELLIPSE, dimensionsAt="mid", enableGravity=3),
        *_monitors(17.5),
    ],
    "Elliptic_guide_gravity, by its axes": _after(
        "Elliptic_guide_gravity",
        10,
        l=10,
        enableGravity=0,
        majorAxisxw=7,
        minorAxisxw=0.03,
        majorAxisoffsetxw=4,
        majorAxisyh=9,
        minorAxisyh=0.04,
        majorAxisoffsetyh=6,
    ),
    "Collimator_linear": _after(
        "Collimator_linear", 0.5, length=0.5, divergenceV=50, transmission=0.9
    ),
    "V_selector": _after("V_selector", 0.2, nu=400),
    "DiskChopper, jitter and pulses": [
        _source(),
        _part(
            "DiskChopper",
            2,
            "first",
            **_DISK,
            nu=-60,
            xwidth=0.04,
            isfirst=1,
            n_pulse=3,
            delay=1e-3,
        ),
        _part("DiskChopper", 5, **_DISK, nu=90, theta_0=25, phase=130, jitter=2e-4, abs_out=0),
        *_monitors(6),
    ],
    "Monochromator_flat": _crystal("Monochromator_flat", mosaich=40, mosaicv=40),
    "Monochromator_curved": _crystal(
        "Monochromator_curved",
        NH=5,
        NV=4,
        width=0.07,
        height=0.045,
        gap=0.002,
        RV=2.4,
        RH=6,
        mosaic=45,
        split=3,
    ),
    "Sans_spheres, cylinder with SPLIT": _sample(
        radius=0.003, yheight=0.006, R=40, target_index=1, split=4
    ),
    "Sans_spheres, ball": _sample(radius=0.008, R=25, target_x=0.03, target_z=1.8),
    "Monitor_nD, flat": _nd(
        "x y, per cm2",
        "dx limits=[-2 2] bins=50, dy",
        "auto lambda",
        "capture, slit",
        "angle limits=[-3 3] energy limits=[0 9], borders",
        "abs x, t limits=[0 5e-3]",
        "k vz limits=[0 2000], all bins=30",
        "radius limits=[0 0.02], slit",
        "kx vy limits=[-20 20]",
    ),
    "Monitor_nD, by its edges": _nd("x y", xmin=0, xmax=0.01),
    "Monitor_nD, disk": _nd("disk x y, per cm2", xwidth=0.04),
    "Elliptic_guide_gravity, two in a row": [
        _source(),
        *(
            _part("Elliptic_guide_gravity", 2 + 15.1 * k, f"g{k}", **_ELLIPSE | {"loutxw": 2 + k})
            for k in (0, 1)
        ),
        *_monitors(32.5),
    ],
    "Monitor_nD, curved": _nd(
        "banana theta limits=[-80 80] y",
        "sphere theta phi",
        "banana, y v limits=[0 2000]",
        restore_neutron=1,
    ),
    "GROUP and WHEN": [
        _source(),
        _part("Beamstop", 1.9, "stop", radius=0.004, group="front"),
        _part("Slit", 1.95, "off", radius=0.1, group="front", when="2 < 1"),
        _part(
            "Guide_gravity",
            2,
            "left",
            at=(0.012, 0, 2),
            w1=0.02,
            h1=0.04,
            l=3,
            rotated=(0, 0.3, 0),
            group="front",
        ),
        _part("Slit", 2.1, "rest", xmin=-0.03, xmax=0.01, yheight=0.03, group="front"),
        _part("Monitor", 5.1, "all", xwidth=0.08),
        *_monitors(5.5),
    ],
}


def deviations(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, float]:
    """Of two monitors' records: the largest difference of each kind, in combined standard errors.

    A part in a million is allowed for rounding.
    """
    found = {}
    for key in ("intensity", "mean", "std"):
        error = "error" if key == "intensity" else f"{key}_error"
        rounding = 1e-6 * np.hypot(theirs[key], 0 if key == "intensity" else theirs["mean"])
        scale = np.hypot(ours[error], theirs[error]) + rounding + 1e-300
        found[key] = float(np.max(np.abs(np.subtract(ours[key], theirs[key])) / scale, initial=0))
    return found


def beside_mcstas(case: str, rays: float = 1e7, seed: int = 0) -> dict[str, dict[str, float]]:
    """By monitor, the `deviations` of one of the cases."""
    instrument = Instrument("case", CASES[case])
    options: dict[str, Any] = {"seed": seed, "gravity": "under gravity" in case}
    theirs = trace(instrument, rays=rays, engine="mcstas", **options).record()["monitors"]
    ours = trace(instrument, rays=rays, **options).record()["monitors"]
    # McStas counts a ray's copies as independent, and so understates its errors up to √copies.
    widen = math.sqrt(math.prod(float(c.split or 1) for c in instrument.components))
    return {
        name: {key: z / widen for key, z in deviations(own, theirs[name]).items()}
        for name, own in ours.items()
    }
