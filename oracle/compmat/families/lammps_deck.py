"""A LAMMPS minimisation with more atom types than elements: EAM, Stillinger-Weber or a bilayer."""

import itertools
from typing import Any, NamedTuple

import ase
import numpy as np
from ase.build import bulk
from ase.data import atomic_masses, atomic_numbers

from probegym.oracle.compmat.decks import DeckSettings, DeckStructure, LammpsPotential, PairTerm
from probegym.oracle.compmat.decks.runs import deck_answer
from probegym.oracle.compmat.job_files import job_file
from probegym.oracle.compmat.problem import Problem
from probegym.physics.compmat.decks.lammps_atoms import data_text
from probegym.physics.compmat.decks.potentials import kolmogorov_crespi_text, setfl_text, sw_text
from probegym.physics.compmat.decks.recipes import lammps_lines, layer_pairs

_STATEMENT = """# Prepare a LAMMPS minimisation

Write a LAMMPS script that minimises the energy of the {system} in `atoms.data`.

Lengths are in Å and energies in eV. `job.json` gives each atom type's element and mass, which is
that of an isotope, and names the potential. The potentials are models with made-up parameters.

- Start from these atoms, and keep their types' numbers. {boundary}
- {potential}
- Each type must have its listed mass, within 0.01%, when the minimisation runs.
- Move all atoms, with no dynamics and no other forces. {box}
- The last `minimize` must use the `minimiser` named, and stop on the force tolerance `force_ev_a`
  or a tighter one. So its energy tolerance is at most 1e-12, and it allows at least 10000
  iterations and 10000 evaluations.

The script will be run from its own folder, and must read files of the workspace by relative paths.
It is graded by following its commands, so what they set must not depend on results of the run, and
`shell` may only make folders. Name it in `answer.json`:

    {{"runs": {{"lammps": "relative/path/to/in.lammps"}}}}
"""
_METHOD = """Set `units metal` before `read_data`: the default is `lj`. After a potential's file,
`pair_coeff` takes one element name for each atom type, in the order of the types, however few the
elements are. {own} Finish with `min_style` and `minimize 0 ftol 10000 100000`.
"""
_HINTS = {
    "eam": "An EAM file sets the masses, so put the `mass` commands after `pair_coeff`.",
    "sw": "The data file has no masses, so set each with `mass`.",
    "bilayer": """Use `pair_style hybrid/overlay sw sw ...`, numbering the two `sw` in `pair_coeff`
and writing NULL for the other layer's types. The interlayer style gets a line for each pair of
types from different layers; `kolmogorov/crespi/z` too needs a name for every type on each.""",
}
_BONDS_A = {"Ni": 2.49, "Cu": 2.56, "Co": 2.51, "Pd": 2.75, "Pt": 2.77}
_SEMICONDUCTORS = {"Si": (2.17, 2.35), "Ge": (1.93, 2.45), "Sn": (1.56, 2.70)}


class _System(NamedTuple):
    """`types` is each atom's, from 1; `elements` and `layers` are each type's."""

    atoms: ase.Atoms
    types: np.ndarray
    elements: list[str]
    job: dict[str, Any]
    files: dict[str, str]
    layers: tuple[str, ...] = ()


def _alloy(rng: np.random.Generator, kind: str) -> _System:
    number = int(rng.integers(2, 9))
    pool = list(_BONDS_A if kind == "eam" else _SEMICONDUCTORS)
    listed = rng.permutation(pool)[: rng.integers(2, 4)].tolist()
    elements = rng.permutation([*listed[:number], *rng.choice(listed, 8)][:number]).tolist()
    if kind == "eam":
        bonds_a = [_BONDS_A[own] * rng.uniform(0.99, 1.01) for own in listed]
        atoms = bulk("Cu", a=np.mean(bonds_a) * 2**0.5, cubic=True).repeat(2)
        style, file, text = "eam/alloy", "model.eam.alloy", setfl_text(listed, bonds_a)
    else:
        own = {
            name: np.array(_SEMICONDUCTORS[name]) * rng.uniform(0.98, 1.02, 2) for name in listed
        }
        bonds = {(i, j): tuple((own[i] + own[j]) / 2) for i in listed for j in listed}
        atoms = bulk(
            "Si", a=np.mean([own[i][1] for i in elements]) * 4 / 3**0.5, cubic=True
        ).repeat(2)
        style, file, text = "sw", "model.sw", sw_text(bonds, 21.0, -1 / 3)
    types = 1 + rng.permutation(len(atoms)) % number
    return _System(
        atoms, types, elements, {"potential": {"style": style, "file": file}}, {file: text}
    )


def _bilayer(rng: np.random.Generator) -> _System:
    """Two layers of MX₂, each with a type for its metal and one for each sheet of X."""
    a, gap_a = rng.uniform(3.15, 3.3), round(rng.uniform(3.1, 3.4), 3)
    metals, ligands = rng.choice(["Mo", "W"], 2).tolist(), rng.permutation(["S", "Se"]).tolist()
    sheets, files = [], {}
    for layer, metal, ligand, up in zip(("lower", "upper"), metals, ligands, (0, 1), strict=True):
        height = 10 + up * (3.15 + gap_a)
        for element, across, dz in (
            (metal, up, 0),
            (ligand, 1 - up, -1.575),
            (ligand, 1 - up, 1.575),
        ):
            sheets.append((element, layer, across / 3, height + dz))
        pairs = itertools.product((metal, ligand), repeat=2)
        bonds = {(i, j): (0.2, 3.2) if i == j else (2.2, a * 0.764) for i, j in pairs}
        files[f"{layer}.sw"] = sw_text(bonds, 4.0, 0.14)
    sheets = [sheets[i] for i in rng.permutation(6)]
    places = [(h, h + y, z / 30) for *_, y, z in sheets for h in (0, 0.5)]
    atoms = ase.Atoms("X12", scaled_positions=places, cell=[a, a * 3**0.5, 30]).repeat((3, 2, 1))
    between: dict[str, Any] = {"style": "lj/cut", "cutoff_a": float(rng.integers(9, 15))}
    if rng.random() < 0.5:
        between |= {"style": "kolmogorov/crespi/z", "file": "layers.KC"}
        files["layers.KC"] = kolmogorov_crespi_text(sorted({*metals, *ligands}), gap_a)
    else:
        between |= {"epsilon_ev": round(rng.uniform(0.01, 0.03), 4), "sigma_a": gap_a}
    potential = {"style": "sw", "files": {"lower": "lower.sw", "upper": "upper.sw"}}
    elements, layers, *_ = zip(*sheets, strict=True)
    types, job = (
        np.tile(np.arange(1, 7).repeat(2), 6),
        {"potential": potential, "interlayer": between},
    )
    return _System(atoms, types, list(elements), job, files, layers)


def _terms(system: _System, job: dict[str, Any]) -> list[PairTerm]:
    def term(style: str, file: str, **rest: Any) -> PairTerm:
        given: dict[str, Any] = {"elements": system.elements} | rest
        return PairTerm(style=style, file=file, text=system.files[file], **given)

    if not (between := job.get("interlayer")):
        return [term(**job["potential"])]
    terms = []
    for layer, file in job["potential"]["files"].items():
        names = [own["element"] if own["layer"] == layer else "NULL" for own in job["types"]]
        terms.append(term("sw", file, elements=names))
    numbers = [between[key] for key in ("epsilon_ev", "sigma_a", "cutoff_a") if key in between]
    rest = {"style": between["style"], "pairs": layer_pairs(job), "numbers": numbers}
    return [*terms, term(file=between["file"], **rest) if "file" in between else PairTerm(**rest)]


def _settings(job: dict[str, Any]) -> DeckSettings:
    masses = {f"mass.{own['type']}": own["mass_amu"] for own in job["types"]}
    equals: dict[str, Any] = {
        **{"units": "metal", "dimension": 3, "action": "minimize", "min_style": job["minimiser"]},
        **{f"boundary.{axis}": "p" for axis in ("xy" if "interlayer" in job else "xyz")},
        **{"box_relaxation": "x, y, z" if job["relax_box"] else "none", "box_pressure": 0.0},
        **{"dynamics_steps": 0, "extra_forces": "none", **masses},
    }
    return DeckSettings(
        code="lammps",
        run="lammps",
        equals=equals,
        at_least={"maxiter": 10_000, "maxeval": 10_000},
        at_most={"etol": 1e-12, "ftol": job["force_ev_a"]},
        usage=["units", *masses],
    )


def _mistakes(lines: list[str], system: _System) -> dict[str, list[str]]:
    names, distinct = " ".join(system.elements), list(dict.fromkeys(system.elements))
    wrong = {"default lj units": lines[1:]}
    if system.layers:
        distinct = sorted({"S", "Se"})
    short = [line.replace(names, " ".join(distinct)) for line in lines]
    if system.layers and short == lines:
        short = [line.replace(" NULL", "") for line in lines]
    if short != lines:
        wrong["fewer element names than types"] = short
    if "pair_style eam/alloy" in lines:
        masses = [line for line in lines if line.startswith("mass")]
        rest = [line for line in lines[4:] if line not in masses]
        wrong["masses reset by the potential"] = [*lines[:4], *masses, *rest]
    return wrong


def draw(rng: np.random.Generator) -> Problem:
    kind = str(rng.choice(list(_HINTS)))
    system = _bilayer(rng) if kind == "bilayer" else _alloy(rng, kind)
    system.atoms.positions += rng.normal(0, 0.04, (len(system.atoms), 3))
    system.atoms.wrap(pbc=True)
    types = []
    for i, element in enumerate(system.elements):
        heavier = 1 + system.elements[:i].count(element)
        mass = round(atomic_masses[atomic_numbers[element]]) + heavier - rng.uniform(0.02, 0.09)
        types.append({"type": i + 1, "element": element, "mass_amu": round(mass, 3)})
        types[-1] |= {"layer": system.layers[i]} if system.layers else {}
    relax_box = kind != "bilayer" and rng.random() < 0.5
    job = {
        **{"data_file": "atoms.data", "types": types, **system.job, "relax_box": relax_box},
        "minimiser": "cg" if relax_box else str(rng.choice(["cg", "fire"])),
        "force_ev_a": float(rng.choice([1e-3, 1e-4, 1e-5])),
    }
    data, lines = data_text(system.atoms, system.types.tolist()), lammps_lines(job)
    rules = [
        _settings(job),
        DeckStructure(code="lammps", run="lammps", structure=data, site_a=0.01),
        LammpsPotential(run="lammps", terms=_terms(system, job)),
    ]

    def answer(own: list[str]) -> dict[str, str]:
        return deck_answer({"lammps": "in.lammps"}, {"in.lammps": "\n".join([*own, ""])})

    layered = {
        "system": "bilayer",
        "boundary": "The box is periodic in x and y.",
        "potential": "Each layer's own Stillinger-Weber file acts within it alone. The "
        "`interlayer` potential acts between each type of one layer and each of the other, and "
        "nowhere else. The `lmp` installed here may lack its style.",
    }
    plain = {
        "system": "alloy",
        "boundary": "The box is periodic in all directions.",
        "potential": "The potential's file, unchanged, gives all interactions.",
    }
    box = """The last `minimize` must also relax the
  box's three lengths independently to zero pressure. Keep its right angles."""
    words = (layered if system.layers else plain) | {"box": box if relax_box else "Keep the box."}
    files = {**job_file(job), "atoms.data": data, **system.files}
    mistakes = {name: answer(own) for name, own in _mistakes(lines, system).items()}
    method = _METHOD.format(
        own=_HINTS[kind] + " `fix box/relax aniso 0` frees the box." * relax_box
    )
    return Problem(_STATEMENT.format(**words), method, files, rules, answer(lines), mistakes)
