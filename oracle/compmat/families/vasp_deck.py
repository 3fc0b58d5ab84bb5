"""VASP inputs for a 3d alloy, a DFT+U magnet, a van der Waals bilayer or a polar slab."""

from typing import Any

import ase
import numpy as np
from ase.build import bulk, mx2

from probegym.oracle.compmat.decks import DeckMoments, DeckSettings, DeckStructure, KMesh
from probegym.oracle.compmat.decks.runs import deck_answer
from probegym.oracle.compmat.job_files import job_file, job_structure
from probegym.oracle.compmat.problem import Problem
from probegym.physics.compmat.decks.recipes import job_atoms, vasp_files, vasp_tags
from probegym.physics.compmat.decks.write import poscar_text

_STATEMENT = """# Prepare a VASP calculation

{goal}

`job.json` has the cell's vectors and the Cartesian positions in Å, and the ENMAX of each element's
PBE potential. VASP is not installed, and you write no POTCAR: it will follow your POSCAR's order.

- Keep the atoms of this cell, each within 0.1 Å, with lengths within 0.1% and angles within 0.5°.
  The basis, origin, orientation and order are free. Hold no atom fixed.
- Work in PBE, and set whatever VASP's manual advises for a trustworthy result on this kind of
  system. Add nothing else that changes the energy.
- Set ENCUT yourself, to at least {cutoff}. Converge the electrons to `ediff_ev` or better, allowing
  at least 40 steps.
- Choose a smearing that suits {smearing}.
- Use a complete regular k-mesh that holds Γ. Along a periodic vector of length l it needs at least
  max(1, floor(2π (64 abc/V)^(1/3) / l)) divisions, and across a vacuum exactly one.

Write INCAR, POSCAR and KPOINTS into one folder, and name it in `answer.json`:

    {{"runs": {{"vasp": "relative/path/to/folder"}}}}

A tag counts at its written value, or else at VASP's default.
"""
_FORCES = "until no force exceeds `force_ev_a` (eV/Å), allowing at least 50 steps"
_MOMENTS = """Start from the collinear order of `moment_bohr`: those signs or all the opposite ones,
at least 1 μB on each magnetic atom, and less on the others."""
_GOALS = {
    "alloy": f"""Relax the atoms, shape and volume of a magnetic Heusler alloy {_FORCES}.
{_MOMENTS}""",
    "magnet": f"""Find the energy of an antiferromagnet at fixed geometry, in Dudarev's DFT+U with
the U and J of `hubbard` on that element's d shell. Its charge density will serve for a band
structure. {_MOMENTS}""",
    "bilayer": f"""Find how far apart the two layers of a bilayer sit: relax its atoms in a fixed
cell {_FORCES}.""",
    "slab": """Find the work functions of both faces of a polar slab at fixed geometry. The run must
write the electrostatic potential, without exchange and correlation, to LOCPOT.""",
}
_METHODS = {
    "alloy": """Use ISPIN = 2 with MAGMOM in the POSCAR's order, and IBRION = 2, ISIF = 3 with a
negative EDIFFG. The 3d shells are far from spherical, so set LASPH = .TRUE. Methfessel-Paxton
smearing suits a metal; tetrahedra give wrong forces.""",
    "magnet": """Use ISPIN = 2 with MAGMOM in the POSCAR's order. LDAUL, LDAUU and LDAUJ take one
entry for each species. DFT+U on d shells needs LASPH = .TRUE. and LMAXMIX = 4. Use ISMEAR = 0 or
-5.""",
    "bilayer": """PBE alone does not bind the layers: add a dispersion correction, such as IVDW =
12. Use IBRION = 2, ISIF = 2, a negative EDIFFG, and ISMEAR = 0.""",
    "slab": """The slab's dipole would put a field across the vacuum: set LDIPOL = .TRUE., IDIPOL to
the vacuum's axis, and DIPOL to the slab's middle. LVHAR writes the potential. Use ISMEAR = 0.""",
}
_OMISSIONS = {
    "alloy": {"LASPH unset": ["LASPH"]},
    "magnet": {"LASPH unset": ["LASPH"], "LMAXMIX below 4": ["LMAXMIX"]},
    "bilayer": {"IVDW unset": ["IVDW"]},
    "slab": {"no dipole correction": ["LDIPOL", "IDIPOL", "DIPOL"]},
}


def _alloy(rng: np.random.Generator) -> ase.Atoms:
    x, y = rng.choice(["V", "Cr", "Mn", "Fe", "Co", "Ni"], 2, replace=False)
    cell = bulk("Al", a=rng.uniform(5.6, 6.1)).cell.array * [1, 1, rng.uniform(0.95, 1.05)]
    moments = [2.0, 2.0, 3.0 * rng.choice([-1, 1]), 0.0]
    places = np.outer([0.25, 0.75, 0.5, 0.0], np.ones(3))
    symbols = [x, x, y, rng.choice(["Al", "Si", "Ga", "Ge", "Sn"])]
    return ase.Atoms(symbols, scaled_positions=places, magmoms=moments, cell=cell)


def _magnet(rng: np.random.Generator) -> ase.Atoms:
    """Rock salt, with moments that alternate between (111) planes or between (001) planes."""
    formula, a, moment = [
        *[("CrN", 4.15, 3), ("MnO", 4.44, 5), ("FeO", 4.33, 4)],
        *[("CoO", 4.26, 3), ("NiO", 4.17, 2), ("MnS", 5.22, 5)],
    ][rng.integers(6)]
    if rng.random() < 0.5:
        cell, second = (np.ones((3, 3)) + np.eye(3)) / 2, np.ones(3)
    else:
        cell, second = np.array([[0.5, -0.5, 0], [0.5, 0.5, 0], [0, 0, 1]]), np.array([0.5, 0, 0.5])
    places = np.array([0 * second, second, [0, 0, 0.5], np.add(second, [0, 0, 0.5])])
    scale = a * rng.uniform(0.98, 1.03) * np.array([1, 1, rng.uniform(0.97, 1.03)])
    symbols = [formula[:-1]] * 2 + [formula[-1]] * 2
    moments = [moment, -moment, 0, 0]
    atoms = ase.Atoms(symbols, places * scale, magmoms=moments, cell=cell * scale, pbc=True)
    atoms.wrap()
    return atoms


def _bilayer(rng: np.random.Generator) -> ase.Atoms:
    a = rng.uniform(3.15, 3.33)
    lower, upper = (mx2(str(f), a=a) for f in rng.choice(["MoS2", "MoSe2", "WS2", "WSe2"], 2))
    upper.positions[:, :2] *= rng.choice([-1, 1])
    upper.translate(
        rng.integers(3) * lower.positions[1] * [1, 1, 0] + [0, 0, rng.uniform(6.2, 6.8)]
    )
    return _in_vacuum(lower + upper, rng)


def _slab(rng: np.random.Generator) -> ase.Atoms:
    formula, a = [("AlN", 3.11), ("GaN", 3.19), ("InN", 3.54), ("BeO", 2.70)][rng.integers(4)]
    a *= rng.uniform(0.98, 1.02)
    atoms = bulk(formula, "wurtzite", a=a, c=a * rng.uniform(1.59, 1.64))
    return _in_vacuum(atoms.repeat((1, 1, rng.integers(2, 5))), rng)


def _in_vacuum(atoms: ase.Atoms, rng: np.random.Generator) -> ase.Atoms:
    atoms.center(vacuum=rng.uniform(7.5, 10), axis=2)
    atoms.wrap(pbc=True)
    return atoms


def _settings(job: dict[str, Any]) -> DeckSettings:
    kind, elements = job["system"], list(job["enmax_ev"])
    hubbard = job.get("hubbard", {"element": None})
    equals: dict[str, Any] = {"extra_physics": "none"}
    equals |= {f"u_effective.{own}": 0.0 for own in elements if own != hubbard["element"]}
    one_of: dict[str, list[Any]] = {
        "functional": ["PBE", "vdW-DF"] if kind == "bilayer" else ["PBE"],
        "dispersion": ["added", "nonlocal"] if kind == "bilayer" else ["none"],
        "ISMEAR": [-1, 0, 1, 2] if kind == "alloy" else [-15, -14, -5, -4, -1, 0],
        "NUPDOWN": [-1] if kind == "alloy" else [-1, 0],
        "dipole_correction": ["none"] * (kind != "slab") + ["across the vacuum"],
    }
    cutoff_ev = max(job["enmax_ev"].values()) * (1.3 if kind == "alloy" else 1)
    at_least = {"ENCUT": cutoff_ev, "NELM": 40}
    at_most = {"EDIFF": job["ediff_ev"], "smearing_width": 0.2 if kind == "alloy" else 0.1}
    names = {"dipole_correction": "dipole correction"}
    if kind in ("alloy", "bilayer"):
        equals["relaxes"] = "ions, shape, volume" if kind == "alloy" else "ions"
        at_least |= {"EDIFFG": -job["force_ev_a"], "NSW": 50}
        at_most["EDIFFG"] = -1e-8
    else:
        equals["static"] = True
    if kind in ("alloy", "magnet"):
        equals |= {"ISPIN": 2, "LASPH": True}
        names["LASPH"] = "LASPH for 3d elements" + " with DFT+U" * (kind == "magnet")
    if kind == "magnet":
        equals |= {"LDAUTYPE": 2, f"LDAUL.{hubbard['element']}": 2, "LCHARG": True}
        equals[f"u_effective.{hubbard['element']}"] = hubbard["u_ev"] - hubbard["j_ev"]
        at_least["LMAXMIX"] = 4
    if kind == "bilayer":
        names["dispersion"] = "dispersion correction (IVDW)"
    if kind == "slab":
        equals["LVHAR"] = True
    limits: dict[str, Any] = {
        "equals": equals,
        "one_of": one_of,
        "at_least": at_least,
        "at_most": at_most,
    }
    return DeckSettings(code="vasp", run="vasp", names=names, **limits)


def draw(rng: np.random.Generator) -> Problem:
    builders = {"alloy": _alloy, "magnet": _magnet, "bilayer": _bilayer, "slab": _slab}
    kind = str(rng.choice(list(builders)))
    atoms = builders[kind](rng)
    job: dict[str, Any] = {
        "system": kind,
        "enmax_ev": {own: round(rng.uniform(200, 450), 1) for own in sorted(set(atoms.symbols))},
        "ediff_ev": float(rng.choice([1e-5, 1e-6, 1e-7])),
    }
    if kind in ("alloy", "bilayer"):
        job["force_ev_a"] = float(rng.choice([0.005, 0.01, 0.02]))
    if kind == "magnet":
        u_ev, j_ev = round(rng.uniform(2, 6), 2), float(rng.choice([0, 0.5, 0.9]))
        job["hubbard"] = {"element": atoms.symbols[0], "u_ev": u_ev, "j_ev": j_ev}
    job |= job_structure(atoms, rng)
    staged, tags = job_atoms(job), vasp_tags(job)
    structure = poscar_text(staged)
    rules = [
        _settings(job),
        DeckStructure(code="vasp", run="vasp", structure=structure),
        KMesh(code="vasp", run="vasp", gamma=True),
    ]
    if (moments := staged.get_initial_magnetic_moments()).any():
        rules.append(DeckMoments(run="vasp", structure=structure, moments=moments))

    def without(*omitted: str) -> dict[str, str]:
        kept = {tag: value for tag, value in tags.items() if tag not in omitted}
        return deck_answer({"vasp": "run"}, vasp_files(job, kept))

    metal = kind == "alloy"
    statement = _STATEMENT.format(
        goal=_GOALS[kind],
        cutoff="1.3 times " * metal + "the largest ENMAX",
        smearing="a metal's forces, at most 0.2 eV wide" if metal else "a gap, at most 0.1 eV wide",
    )
    mistakes = {name: without(*omitted) for name, omitted in _OMISSIONS[kind].items()}
    return Problem(statement, _METHODS[kind], job_file(job), rules, without(), mistakes)
