"""The seven design families. The first six are NeutronGym's (arXiv:2610.03631).

Lengths are in m, wavelengths in Å, angles in degrees and frequencies in Hz.
"""

import math
from itertools import pairwise
from typing import Any

from probegym.physics.neutron.family import Family, Knob, Limit, Named, Observable, Range
from probegym.physics.neutron.instrument import Component

SEGMENTS = 8
BENDER_ANGLE_PER_A = 0.021 / (4 * math.pi)


def _at(z: Any, name: str, kind: str, /, **arguments: Any) -> Component:
    if kind.lower().endswith("monitor"):
        arguments["restore_neutron"] = 1
    return Component(name, kind, at=(0, 0, z), **arguments)


def _square(side: Any) -> dict[str, Any]:
    return {"xwidth": side, "yheight": side}


def _source(dist: Any, focus: tuple[Any, Any], band: tuple[str, str], **rest: Any) -> Component:
    aim = {"dist": dist, "focus_xw": focus[0], "focus_yh": focus[1]}
    return _at(0, "source", "Source_simple", lambda0=band[0], dlambda=band[1], **aim, **rest)


def _divergence(z: str, side: Any, most: Any, bins: int) -> Component:
    limits = {"maxdiv_h": most, "maxdiv_v": most, "nh": bins, "nv": bins}
    return _at(z, "divmon", "Divergence_monitor", **_square(side), **limits)


def _psd(z: str, name: str, side: Any, bins: int) -> Component:
    return _at(z, name, "PSD_monitor", **_square(side), nx=bins, ny=bins)


def _spectrum(z: str, name: str, size: tuple[float, float], low: Any, high: Any) -> Component:
    return _at(z, name, "L_monitor", xwidth=size[0], yheight=size[1], nL=200, Lmin=low, Lmax=high)


def penumbra(v: Named, distance: Any) -> Any:
    """The beam's radius so far behind the second pinhole."""
    return v["r_pin2"] + (v["r_pin1"] + v["r_pin2"]) * distance / v["L_coll"]


def cut_share(v: Named) -> float:
    """How much of a bender's incident band lies below its characteristic wavelength."""
    cut = math.sqrt(2 * v["w_ch"] / v["r_curve"]) / (BENDER_ANGLE_PER_A * v["m_coat"])
    return float((cut - v["lam0"] + v["dlam"]) / (2 * v["dlam"]))


_GUIDE = [
    _source("L_in", ("w_in", "w_in"), ("wl", "dwl"), **_square("src_wh")),
    _at(
        "L_in",
        "guide",
        "Guide",
        w1="w_in",
        h1="w_in",
        w2="w_out",
        h2="w_out",
        l="L_guide",
        m="m_coat",
    ),
]
_GUIDE_CONTEXT: dict[str, Range] = {
    "src_wh": (0.06, 0.14),
    "L_in": (1, 2),
    "L_guide": (6, 12),
    "wl": (3, 8),
    "dwl": (0.3, 1),
}
_PINHOLES = [
    _source(3, (0.045, 0.045), ("wl", "0.05*wl"), radius="src_r", flux=1e8),
    _at(3, "pin1", "Slit", radius="r_pin1"),
    _at("3+L_coll", "pin2", "Slit", radius="r_pin2"),
]
_SANS_CONTEXT: dict[str, Range] = {"src_r": (0.015, 0.03), "L_coll": (2.5, 4), "wl": (4, 8)}
_PINS = dict.fromkeys(("r_pin1", "r_pin2"), Knob(0.001, 0.02, 0.005))
_DISK: dict[str, Any] = {"radius": 0.35, "yheight": 0.05, "nslit": 1, "nu": "nu"}

# Joints crowd towards the ends, where an ellipse bends most.
_JOINTS = [
    round((1 - math.cos(math.pi * (k / SEGMENTS * 0.8 + 0.1)) / math.cos(0.1 * math.pi)) / 2, 4)
    for k in range(SEGMENTS + 1)
]
_GUIDE_LENGTH = "(L_total-L_in-d_sample)"
_UNIT_BRILLIANCE = "1/(1e4*sample_w*sample_h*pow(2*div_max*DEG2RAD,2)*2*dwl)"


def _segments(backwards: bool) -> list[Component]:
    segments = []
    for k, (start, end) in enumerate(pairwise(_JOINTS)):
        a, b = (k + 1, k) if backwards else (k, k + 1)
        z = f"d_sample+{1 - end:.4f}" if backwards else f"L_in+{start:.4f}"
        shape = {"w1": f"w{a}", "h1": f"h{a}", "w2": f"w{b}", "h2": f"h{b}", "m": f"m{k + 1}"}
        length = f"{end - start:.4f}*{_GUIDE_LENGTH}"
        segments.append(_at(f"{z}*{_GUIDE_LENGTH}", f"guide{k + 1}", "Guide", l=length, **shape))
    return segments[:: -1 if backwards else 1]


def coating_cost(v: Named) -> Any:
    """Mirror area in m² times the square of its m."""
    return (v["L_total"] - v["L_in"] - v["d_sample"]) * sum(
        (end - start) * v[f"m{k + 1}"] ** 2 * sum(v[f"{s}{j}"] for s in "wh" for j in (k, k + 1))
        for k, (start, end) in enumerate(pairwise(_JOINTS))
    )


_ALL = (
    Family(
        "guide_divergence",
        "Send as many neutrons as you can through a tapered supermirror guide into a square sample "
        "of side det_wh, 5 cm behind it, that accepts ±div_max degrees.",
        [
            *_GUIDE,
            _divergence("L_in+L_guide+0.05", "det_wh", "div_max", 20),
            _psd("L_in+L_guide+0.06", "psd", "1.5*det_wh", 60),
        ],
        _GUIDE_CONTEXT | {"det_wh": (0.015, 0.03), "div_max": (0.3564, 2.2176)},
        {"heldout": {"L_guide": (12.5, 16)}},
        {
            "w_in": Knob(0.01, 0.09, 0.012),
            "w_out": Knob(0.01, 0.09, 0.012),
            "m_coat": Knob(1, 3, 1),
        },
        (
            Observable("divmon", "intensity", "accepted intensity (n/s)"),
            Observable("divmon", "std", "horizontal divergence (std, degrees)", band=(0.3, 3)),
            Observable("psd", "std", "horizontal spot size (std, cm)", band=(0.3, 3)),
        ),
        1e5,
        ("div_max", "wl", (0.099 * 1.2, 0.099 * 2.8)),
        (
            Limit(
                "0.099·m_coat·wl ≤ div_max", lambda v: (0.099 * v["m_coat"] * v["wl"], v["div_max"])
            ),
            Limit("w_out ≤ det_wh", lambda v: (v["w_out"], v["det_wh"])),
        ),
        lambda v: (100 * v["det_wh"] * 2 * v["div_max"] * math.pi / 180) ** 2 * 2 * v["dwl"],
    ),
    Family(
        "guide_match",
        "Choose the entrance, the exit and the coating of a square supermirror guide, so that the "
        "beam d_sample behind it has the wanted size and divergence.",
        [
            *_GUIDE,
            _divergence("L_in+L_guide+d_sample", 0.3, 4, 40),
            _psd("L_in+L_guide+d_sample+0.001", "psd", 0.2, 100),
        ],
        _GUIDE_CONTEXT | {"d_sample": (0.1, 1.5)},
        {
            "heldout": {"L_guide": (12.5, 16)},
            "ood": {
                "src_wh": (0.15, 0.2),
                "L_in": (2.2, 3),
                "L_guide": (17, 21),
                "wl": (8.5, 11),
                "d_sample": (1.8, 2.6),
            },
        },
        {"w_in": Knob(0.01, 0.09, 0.05), "w_out": Knob(0.01, 0.09, 0.03), "m_coat": Knob(1, 3, 2)},
        (
            Observable("psd", "std", "horizontal spot size (std, cm)", 0.05),
            Observable("divmon", "std", "horizontal divergence (std, degrees)", 0.05),
        ),
        1e5,
    ),
    Family(
        "sans_collimation",
        "Choose two pinholes, L_coll apart, that put the most scattered neutrons on a small-angle "
        "detector. At d behind the second, the beam's radius is ρ(d) = r_pin2 + (r_pin1 + "
        "r_pin2)·d/L_coll.",
        [
            *_PINHOLES,
            _at(
                "3.2+L_coll",
                "sample",
                "Sans_spheres",
                split=60,
                **_square("sample_wh"),
                zdepth=0.005,
                R="r_sphere",
                Phi=0.04,
                Delta_rho=0.6,
                sigma_abs=0.5,
                focus_xw=0.6,
                focus_yh=0.6,
                target_index=2,
            ),
            _at("3.1+L_coll+det_dist", "stop", "Beamstop", radius="stop_r"),
            _psd("3.2+L_coll+det_dist", "detector", 0.6, 128),
            _spectrum("3.21+L_coll+det_dist", "Ldetector", (0.6, 0.6), "0.8*wl", "1.2*wl"),
        ],
        _SANS_CONTEXT
        | {
            "r_sphere": (50, 150),
            "det_dist": (2.5, 3.5),
            "stop_r": (0.011, 0.025),
            "sample_wh": (0.007, 0.016),
        },
        {"heldout": {"L_coll": (4.5, 6)}},
        _PINS,
        (
            Observable("detector", "intensity", "detector intensity (n/s)"),
            Observable("detector", "std", "pattern width (std, cm)", band=(0.4, 2.5)),
            Observable("Ldetector", "mean", "mean wavelength (Å)", band=(0.9, 1.1)),
        ),
        8e5,
        limits=(
            Limit("ρ(0.2) ≤ sample_wh/2", lambda v: (penumbra(v, 0.2), v["sample_wh"] / 2)),
            Limit(
                "ρ(det_dist + 0.1) ≤ stop_r",
                lambda v: (penumbra(v, v["det_dist"] + 0.1), v["stop_r"]),
            ),
            Limit(
                "ρ(det_dist + 0.2) ≤ wl·det_dist/(2π·r_sphere)",
                lambda v: (
                    penumbra(v, v["det_dist"] + 0.2),
                    v["wl"] * v["det_dist"] / (2 * math.pi * v["r_sphere"]),
                ),
            ),
        ),
        bound=lambda v: (
            1e7 * v["wl"] * (100 * math.pi * v["r_pin1"] * v["r_pin2"] / v["L_coll"]) ** 2
        ),
        baseline_share=0.8,
    ),
    Family(
        "sans_match",
        "Choose two pinholes, L_coll apart, so that the beam has the wanted width both 0.19 m and "
        "det_dist + 0.1 m behind the second.",
        [
            *_PINHOLES,
            _psd("3.19+L_coll", "at_sample", 0.1, 100),
            _psd("3.1+L_coll+det_dist", "at_stop", 0.3, 100),
        ],
        _SANS_CONTEXT | {"det_dist": (2.5, 3.5)},
        {"heldout": {"L_coll": (4.5, 6)}},
        _PINS,
        (
            Observable("at_sample", "std", "width at the sample (std, cm)", 0.015),
            Observable("at_stop", "std", "width at the beamstop (std, cm)", 0.015),
        ),
        2e6,
        baseline_miss=0.03,
    ),
    Family(
        "tof_chopper",
        "Two disk choppers, L_ch apart, turn at nu. The first opens for 5°. Choose nu and the "
        "second's phase and opening, so that the spectrum L_sample later has the wanted centre and "
        "width.",
        [
            _source(1, (0.03, 0.03), ("lam0", "dlam"), radius="src_r", flux=1e12),
            _at(1, "chopper1", "DiskChopper", **_DISK, theta_0=5, isfirst=1),
            _at("1+L_ch", "chopper2", "DiskChopper", **_DISK, theta_0="theta2", phase="phase"),
            _spectrum("1+L_ch+L_sample", "lmon", (0.04, 0.06), 0.2, 20),
        ],
        {
            "L_ch": (5, 9),
            "L_sample": (1, 3),
            "lam0": (5, 5),
            "dlam": (4, 4),
            "src_r": (0.015, 0.03),
        },
        {"heldout": {"L_ch": (9.5, 12)}},
        {"nu": Knob(20, 60, 30), "phase": Knob(20, 340, 110), "theta2": Knob(2, 20, 10)},
        (
            Observable("lmon", "mean", "mean wavelength (Å)", 0.02),
            Observable("lmon", "std", "wavelength spread (std, Å)", 0.05),
        ),
        5e6,
        least_rays=2**17,
    ),
    Family(
        "bender",
        "A curved guide of length L_bend loses short wavelengths. Choose its radius, width and "
        "coating, so that the spectrum behind it has the wanted centre and width.",
        [
            _source(2, ("w_ch", 0.05), ("lam0", "dlam"), **_square("src_wh"), flux=1e12),
            _at(
                2,
                "bender",
                "Bender",
                w="w_ch",
                h=0.05,
                r="r_curve",
                l="L_bend",
                k=1,
                d=0.0005,
                ma="m_coat",
                mi="m_coat",
                ms="m_coat",
            ),
            _spectrum("2+L_bend+L_out", "lmon", (0.12, 0.08), 0.2, 14),
        ],
        {
            "L_bend": (12, 22),
            "L_out": (1, 1),
            "src_wh": (0.1, 0.1),
            "lam0": (3, 7.5),
            "dlam": (0.9, 4.125),
        },
        {"heldout": {"L_bend": (23, 30)}},
        {
            "r_curve": Knob(40, 550, 200),
            "w_ch": Knob(0.02, 0.08, 0.03),
            "m_coat": Knob(1.5, 4, 2.5),
        },
        (
            Observable("lmon", "mean", "mean wavelength (Å)", 0.0025),
            Observable("lmon", "std", "wavelength spread (std, Å)", 0.01),
        ),
        2e6,
        ("dlam", "lam0", (0.3, 0.55)),
        baseline_miss=0.02,
        worth_hiding=lambda v: 0.25 <= cut_share(v) <= 0.85,
    ),
    Family(
        "guide_transport",
        "Carry the source's brilliance over L_total to a sample that accepts ±div_max degrees. "
        f"The guide starts at L_in and ends d_sample before the sample. Its {SEGMENTS} segments "
        f"meet at the shares {', '.join(f'{j:g}' for j in _JOINTS)} of its length. Choose the "
        "width w and height h there, and each segment's coating m: straight, tapered, ballistic "
        "or elliptic.",
        [
            _source(
                "L_in",
                ("w0", "h0"),
                ("wl", "dwl"),
                xwidth="src_w",
                yheight="src_h",
                flux=_UNIT_BRILLIANCE,
            ),
            *_segments(False),
            _at(
                "L_total",
                "sample",
                "Divergence_monitor",
                xwidth="sample_w",
                yheight="sample_h",
                maxdiv_h="div_max",
                maxdiv_v="div_max",
            ),
        ],
        {
            "L_total": (22, 29),
            "L_in": (1.5, 2.5),
            "d_sample": (0.3, 0.8),
            "src_w": (0.08, 0.16),
            "src_h": (0.08, 0.16),
            "wl": (2.5, 5.5),
            "dwl": (0.5, 1),
            "sample_w": (0.01, 0.04),
            "sample_h": (0.02, 0.05),
            "div_max": (0.5, 1),
            "budget": (11, 34.8),
        },
        {"heldout": {"L_total": (30, 36)}},
        {f"{s}{k}": Knob(0.01, 0.15, 0.04) for s in "wh" for k in range(SEGMENTS + 1)}
        | {f"m{k + 1}": Knob(1, 5, 1.5) for k in range(SEGMENTS)},
        (Observable("sample", "intensity", "brilliance transfer"),),
        1e6,
        ("budget", "L_total", (0.5, 1.2)),
        (Limit("Σ mirror area in m² · m² ≤ budget", lambda v: (coating_cost(v), v["budget"])),),
        lambda v: 1.0,
        open_ended=True,
        noise=0.007,
        # Mirrors are reciprocal, and nearly every ray that is sent back from the sample counts.
        graded_components=[
            _at(
                0,
                "accepted",
                "Source_div",
                xwidth="sample_w",
                yheight="sample_h",
                focus_aw="2*div_max",
                focus_ah="2*div_max",
                lambda0="wl",
                dlambda="dwl",
                flux=_UNIT_BRILLIANCE,
            ),
            *_segments(True),
            _at("L_total", "sample", "Monitor", xwidth="src_w", yheight="src_h"),
        ],
    ),
)
FAMILIES = {family.name: family for family in _ALL}
