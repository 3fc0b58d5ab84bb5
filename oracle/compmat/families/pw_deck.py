"""A pw.x input for strained Si, C, Al or Ni: its energy, its forces, or a relaxation."""

from typing import Any

import numpy as np
from ase.build import bulk

from probegym.oracle.compmat.decks import DeckSettings, DeckStructure, KMesh
from probegym.oracle.compmat.decks.runs import deck_answer
from probegym.oracle.compmat.job_files import job_file, job_structure
from probegym.oracle.compmat.problem import Problem
from probegym.physics.compmat.decks.recipes import METALS, job_atoms, pw_file, pw_namelists
from probegym.physics.compmat.decks.write import PSEUDO_DIR, poscar_text

_STATEMENT = """# Prepare a pw.x calculation

Write an input for pw.x 6.7 (Quantum ESPRESSO) that {goal}.

`job.json` has the strained cell's vectors and the Cartesian positions in Å, the pseudopotential and
its folder, and the numerical settings.

- Keep the crystal: sites within 0.005 Å, lengths within 0.1% and angles within 0.5°. Any `ibrav`,
  units, basis, origin, orientation or supercell will do. List every atom, and hold none fixed.
- Use exactly the two cutoffs given, and converge to `conv_thr_ry` or better, allowing at least 50
  iterations and 10 minutes. Start from scratch, in the pseudopotential's own functional, with no
  added physics.
- An insulator takes fixed occupations. A metal takes a smearing, of any kind, from 0.005 to 0.03 Ry
  wide. A ferromagnet must be able to reach its collinear ground state.
- Use a complete regular k-mesh with at least max(1, floor(2π (64 abc/V)^(1/3) / l)) divisions along
  a cell vector of length l (Å).

Set `pseudo_dir`, and name the file in `answer.json`:

    {{"runs": {{"pw": "relative/path/to/pw.in"}}}}

A variable counts at its written value, or else at pw.x's default. You need not run it.
"""
_GOALS = {
    "energy": "finds the self-consistent energy of a crystal as it stands",
    "forces": "prints the forces in a crystal with a displaced atom, without moving it",
    "relaxation": """relaxes the atoms of a crystal in a fixed cell until no force exceeds
`force_ry_bohr`, allowing at least 50 steps""",
}
_METHOD = """With `ibrav = 0`, give `CELL_PARAMETERS angstrom`; `celldm(1)` would be in bohr. Al and
Ni are metals and need `occupations = 'smearing'` with a `degauss`; Ni also needs `nspin = 2` and a
`starting_magnetization`. An scf run prints forces only with `tprnfor = .true.`, and a relaxation
needs `calculation = 'relax'` and an `&IONS` namelist. Set `ecutrho`, whose default is only 4 ×
`ecutwfc`.
"""
# The lattice constant in Å, the pseudopotential, the lowest cutoff in Ry, and ecutrho over it.
_ELEMENTS = {
    "Si": (5.40, "Si.pz-vbc.UPF", 16, 4),
    "C": (3.53, "C.pz-rrkjus.UPF", 28, 8),
    "Al": (3.97, "Al.pz-vbc.UPF", 14, 4),
    "Ni": (3.43, "Ni.pz-nd-rrkjus.UPF", 26, 10),
}
_VALENCE = {"Si": 4, "C": 4, "Al": 3, "Ni": 10}


def _settings(job: dict[str, Any], element: str) -> DeckSettings:
    metal, relaxing = element in METALS, job["goal"] == "relaxation"
    equals = {
        "calculation": "relax" if relaxing else "scf",
        "ecutwfc": job["ecutwfc_ry"],
        "ecutrho": job["ecutrho_ry"],
        "occupations": "smearing" if metal else "fixed",
        f"pseudopotential.{element}": job["pseudopotential"],
        "pseudo_dir": job["pseudo_dir"],
        "restart_mode": "from_scratch",
        "scf_must_converge": True,
        "extra_physics": "none",
        "needs_version_7": False,
    } | ({} if job["goal"] == "energy" else {"tprnfor": True})
    one_of: dict[str, Any] = {
        "magnetisation": ["parallel"] + ["none"] * (element != "Ni"),
        "input_dft": ["from the pseudopotentials", "pz", "lda"],
    }
    at_least: dict[str, float] = {
        "electron_maxstep": 50,
        "nstep": 50 if relaxing else 1,
        "max_seconds": 600,
        "bands_per_atom": _VALENCE[element] / 2,
    }
    at_most = {"conv_thr": job["conv_thr_ry"]}
    if metal:
        at_least["degauss"], at_most["degauss"] = 0.005, 0.03
    if relaxing:
        at_most["forc_conv_thr"] = job["force_ry_bohr"]
    return DeckSettings(
        code="pw",
        run="pw",
        equals=equals,
        one_of=one_of,
        at_least=at_least,
        at_most=at_most,
        names={"occupations": "smearing for a metal" if metal else "fixed occupations"},
        usage=["pseudo_dir", "restart_mode", "needs_version_7"],
    )


def draw(rng: np.random.Generator) -> Problem:
    element, goal = str(rng.choice(list(_ELEMENTS))), str(rng.choice(list(_GOALS)))
    a, file, lowest_ry, ratio = _ELEMENTS[element]
    # A lone atom cannot be displaced, so those metals get a cell of two.
    atoms = bulk(element, a=a, orthorhombic=element in METALS and goal != "energy")
    atoms.set_cell(atoms.cell.array * rng.uniform(0.97, 1.03, 3), scale_atoms=True)
    atoms.set_initial_magnetic_moments(None)
    if goal != "energy":
        atoms.positions[1, rng.integers(3)] += rng.uniform(0.04, 0.12)
    cutoff_ry = lowest_ry + int(rng.integers(15))
    job: dict[str, Any] = {
        "goal": goal,
        "pseudo_dir": PSEUDO_DIR,
        "pseudopotential": file,
        "ecutwfc_ry": cutoff_ry,
        "ecutrho_ry": cutoff_ry * ratio,
        "conv_thr_ry": float(rng.choice([1e-7, 1e-8, 1e-9])),
        **({"force_ry_bohr": float(rng.choice([1e-3, 5e-4]))} if goal == "relaxation" else {}),
        **job_structure(atoms, rng),
    }
    structure, namelists = poscar_text(job_atoms(job)), pw_namelists(job)
    rules = [
        _settings(job, element),
        DeckStructure(code="pw", run="pw", structure=structure, site_a=0.005, supercells=True),
        KMesh(code="pw", run="pw"),
    ]

    def deck(group: str = "system", /, **changes: Any) -> str:
        return pw_file(job, namelists | {group: namelists[group] | changes})

    # With celldm(1) = 1 for "1 Å", each length is read as that many bohr.
    wrong = {"celldm in Å": deck("system", **{"celldm(1)": 1.0}).replace("angstrom", "alat")}
    if element in METALS:
        wrong["metal unsmeared"] = deck(occupations="fixed", nspin=1)
    if goal == "forces":
        wrong["forces not printed"] = deck("control", tprnfor=False)
    answers = {name: deck_answer({"pw": "pw.in"}, {"pw.in": text}) for name, text in wrong.items()}
    solution = deck_answer({"pw": "pw.in"}, {"pw.in": deck()})
    statement = _STATEMENT.format(goal=_GOALS[goal])
    return Problem(statement, _METHOD, job_file(job), rules, solution, answers)
