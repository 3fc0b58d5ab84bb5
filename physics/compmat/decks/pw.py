"""The input of Quantum ESPRESSO's pw.x."""

import posixpath
import re
from dataclasses import dataclass
from typing import Any

import ase
import numpy as np
from ase.data import atomic_numbers
from ase.units import Bohr

from probegym.physics.compmat.decks.bravais import bravais_cell
from probegym.physics.compmat.decks.cells import checked_cell, crystal
from probegym.physics.compmat.decks.kpoints import Kpoints
from probegym.physics.compmat.decks.namelists import VARIABLES, read_namelists
from probegym.physics.compmat.decks.text import (
    calculate,
    count,
    integer,
    is_real,
    leading,
    lines_of,
    reading,
    real,
    unanimous,
)
from probegym.physics.errors import InputError

DEFAULTS: dict[str, Any] = {
    **{"calculation": "scf", "restart_mode": "from_scratch", "prefix": "pwscf", "nspin": 1},
    **{"etot_conv_thr": 1e-4, "forc_conv_thr": 1e-3, "conv_thr": 1e-6, "electron_maxstep": 100},
    **{"occupations": "fixed", "smearing": "gaussian", "degauss": 0.0, "tot_charge": 0.0},
    **{"mixing_beta": 0.7, "mixing_mode": "plain", "diagonalization": "david", "press": 0.0},
    **{"press_conv_thr": 0.5, "cell_dofree": "all", "vdw_corr": "none", "max_seconds": 1e7},
    **{"assume_isolated": "none", "constrained_magnetization": "none", "qcutz": 0.0},
    **{"scf_must_converge": True, "startingpot": "atomic", "startingwfc": "atomic+random"},
    **dict.fromkeys(("tstress", "tprnfor", "noncolin", "lspinorb", "lda_plus_u", "nosym"), False),
    **dict.fromkeys(("tefield", "dipfield", "lelfield", "gate", "london", "xdm"), False),
}
"""From pw.x's input description. Those that depend on others are in `PwDeck.setting`."""
_SMEARINGS = {
    word: words.split()[0]
    for words in (
        "gaussian gauss Gaussian Gauss",
        "methfessel-paxton m-p mp Methfessel-Paxton M-P MP",
        "marzari-vanderbilt cold m-v mv Marzari-Vanderbilt M-V MV",
        "fermi-dirac f-d fd Fermi-Dirac F-D FD",
    )
    for word in words.split()
}
_FUNCTIONALS = {
    **{"pz sla": "pz", "slapz": "pz", "pbc pbx pw sla": "pbe", "pbe pw sla": "pbe"},
    **{"psc psx pw sla": "pbesol"},
}
"""Short names, by the terms that `input_dft` may spell out, in any order."""
_CHOICES = {
    "calculation": "scf nscf bands relax md vc-relax vc-md",
    "restart_mode": "from_scratch restart",
    "occupations": "fixed smearing from_input tetrahedra tetrahedra_lin tetrahedra_opt "
    "tetrahedra-lin tetrahedra-opt",
    "smearing": " ".join(_SMEARINGS),
    "mixing_mode": "plain TF local-TF",
    "diagonalization": "david davidson cg ppcg paro rmm-davidson rmm-paro",
    "ion_dynamics": "none bfgs damp fire verlet langevin langevin-smc beeman",
    "cell_dynamics": "none sd damp-pr damp-w bfgs pr w",
}
_CARDS = """ATOMIC_SPECIES ATOMIC_POSITIONS K_POINTS CELL_PARAMETERS OCCUPATIONS CONSTRAINTS
    ATOMIC_FORCES ATOMIC_VELOCITIES ADDITIONAL_K_POINTS SOLVENTS HUBBARD"""
_PRECEDENCE = {
    "ATOMIC_POSITIONS": ("crystal", "bohr", "angstrom", "alat"),
    "CELL_PARAMETERS": ("bohr", "angstrom", "alat"),
    "K_POINTS": ("automatic", "crystal", "tpiba", "gamma"),
}
"""pw.x takes the first of these that stands anywhere on a card's line, even in a comment."""
_Cards = dict[str, tuple[str, list[str]]]


@dataclass(frozen=True)
class PwDeck:
    """`species` holds each label's element, mass and file. `atoms.info["scale_a"]` is alat."""

    values: dict[str, Any]
    species: dict[str, tuple[str, float, str]]
    cards: tuple[str, ...]
    atoms: ase.Atoms
    kpoints: Kpoints

    def setting(self, name: str) -> Any:
        """A variable as pw.x would use it, or None. `mass.Si` and the like are by element."""
        name, _, element = name.partition(".")
        name, given = name.lower(), DEFAULTS | self.values
        if element:
            rows = (
                {"mass": mass, "pseudopotential": file}.get(name, given.get(f"{name}({i})", 0.0))
                for i, (symbol, mass, file) in enumerate(self.species.values(), 1)
                if symbol == element
            )
            return unanimous(list(rows))
        match name:
            case "ecutrho":
                return given.get(name) or 4 * given["ecutwfc"]
            case "tprnfor":
                return given[name] or self.moves
            case "tstress":
                return given[name] or given["calculation"].startswith("vc-")
            case "nstep":
                return given.get(name, 50 if self.moves else 1)
            case "bands_per_atom":  # Left unset, pw.x takes enough.
                return (given.get("nbnd") or 1e9) / len(self.atoms)
            case "smearing":
                return _SMEARINGS.get(given[name])
            case "pseudo_dir" if name in given:
                return posixpath.normpath(given[name])
            case "input_dft":
                written = given.get(name, "from the pseudopotentials").lower()
                terms = set(re.findall("[a-z0-9]+", written)) - {"nogx", "nogc", "nonlc"}
                return _FUNCTIONALS.get(" ".join(sorted(terms)), written)
            case "magnetisation":
                return self._magnetisation()
            case "extra_physics":
                return ", ".join(self._extra_physics()) or "none"
            case "needs_version_7":
                newer = {key.split("(")[0] for key in self.values} - set(VARIABLES)
                solvers = given.get("ion_dynamics") == "fire" or "rmm" in given["diagonalization"]
                return bool(newer or solvers or {"HUBBARD", "SOLVENTS"} & set(self.cards))
        return given.get(name)

    @property
    def moves(self) -> bool:
        return self.values.get("calculation", "scf") not in ("scf", "nscf", "bands")

    def _magnetisation(self) -> str:
        if self.setting("noncolin") or self.setting("nspin") == 1:
            return "noncollinear" if self.setting("noncolin") else "none"
        if self.values.get("tot_magnetization", -1) not in (-1, -10000):
            return "fixed"
        starts = [f"starting_magnetization({i + 1})" for i in range(len(self.species))]
        signs = {np.sign(self.values.get(key, 0.0)) for key in starts} - {0}
        return ("none", "parallel", "antiparallel")[len(signs)]

    def _extra_physics(self) -> list[str]:
        """Whatever takes the run away from the plain, neutral crystal."""
        switches = """tot_charge lda_plus_u vdw_corr london xdm tefield lelfield gate lspinorb qcutz
            assume_isolated constrained_magnetization"""
        changed = [name for name in switches.split() if self.setting(name) != DEFAULTS[name]]
        return changed + [c for c in self.cards if c in ("CONSTRAINTS", "ATOMIC_FORCES", "HUBBARD")]


def read_pw(text: str) -> PwDeck:
    with reading("pw.x input"):
        groups, values, rest = read_namelists("\n".join(lines_of(text)))
        _check(groups, DEFAULTS | values)
        cards = _cards(rest)
        species = _species(cards, count(str(values["ntyp"])))
        cell_a, alat_a = _cell(values, cards)
        atoms = _atoms(cards, count(str(values["nat"])), species, cell_a, alat_a)
        atoms.info["scale_a"] = alat_a
        return PwDeck(values, species, tuple(cards), atoms, _kpoints(cards))


def _check(groups: list[str], given: dict[str, Any]) -> None:
    for name, words in _CHOICES.items():
        unused = name == "smearing" and given["occupations"] != "smearing"
        if name in given and given[name] not in words.split() and not unused:
            raise InputError(f"{name} = {given[name]!r:.40} is not one of: {words}.")
    extra = {"relax": 1, "md": 1, "vc-relax": 2, "vc-md": 2}.get(given["calculation"], 0)
    needed = ["control", "system", "electrons", "ions", "cell"][: 3 + extra]
    if groups[: len(needed)] != needed:
        raise InputError(f"it needs the namelists {', '.join(needed)}, in this order.")
    for name in ("ibrav", "nat", "ntyp", "ecutwfc"):
        if name not in given:
            raise InputError(f"{name} must be set.")
    started = any(name.startswith(("starting_magnet", "tot_magnet")) for name in given)
    faults = {
        "ecutrho must exceed ecutwfc, which must be positive": not (
            0 < given["ecutwfc"] < (given.get("ecutrho") or np.inf)
        ),
        "smearing needs a degauss": given["occupations"] == "smearing" and given["degauss"] <= 0,
        "mixing_beta must be above zero": given["mixing_beta"] <= 0,
        "nspin must be 1 or 2": given["nspin"] not in (1, 2, 4),
        "nspin = 2 needs a starting_magnetization": given["nspin"] == 2
        and not (started or given["calculation"] in ("nscf", "bands")),
        "fixed occupations with nspin = 2 need tot_magnetization": given["nspin"] == 2
        and given["occupations"] == "fixed"
        and given["calculation"] not in ("nscf", "bands")
        and "tot_magnetization" not in given,
        "this ion_dynamics does not relax": given["calculation"] == "relax"
        and given.get("ion_dynamics", "bfgs") not in ("bfgs", "damp", "fire"),
        "space_group cannot be read here; list the atoms": given.get("space_group"),
    }
    for fault, found in faults.items():
        if found:
            raise InputError(f"{fault}.")


def _cards(text: str) -> _Cards:
    cards: _Cards = {}
    rows: list[str] = []
    for whole in text.split("\n"):
        if whole.startswith("#") or not whole.strip():
            continue
        line = re.split("[!#]", whole)[0].strip()
        name, *options = re.findall(r"\w+", line) or [""]
        if name.upper() not in _CARDS.split():
            rows.append(whole.strip())
        elif not name.isupper():
            raise InputError(f"write {name} in capitals, or pw.x 6.7 passes over the card.")
        elif name in cards:
            raise InputError(f"the card {name} comes twice.")
        elif line[len(name) :][:1].strip():
            raise InputError(f"a space must follow the name of the card {name}.")
        else:
            cards[name] = (option := "".join(options[:1]).lower(), rows := [])
            taken = next((own for own in _PRECEDENCE.get(name, ()) if own in whole.lower()), "")
            if not option.startswith(taken):
                raise InputError(f"pw.x would take {taken} from the line of {name} as its option.")
    return cards


def _card(cards: _Cards, name: str, length: int, *options: str) -> tuple[str, list[str]]:
    option, rows = cards.get(name, ("", []))
    if len(rows) < length:
        raise InputError(f"the card {name} needs {length} rows, and has {len(rows)}.")
    if any(row[0] in "!#" for row in rows[:length]):
        raise InputError(
            f"within {name}, pw.x 6.7 passes over a comment only if # begins its line."
        )
    if option and options and option not in options:
        raise InputError(f"{name} {option:.20} cannot be read; use one of {', '.join(options)}.")
    return option, rows[:length]


def _species(cards: _Cards, number: int) -> dict[str, tuple[str, float, str]]:
    species = {}
    for row in _card(cards, "ATOMIC_SPECIES", number)[1]:
        label, mass, file = (word.strip("'\"") for word in leading(row, 3, str))
        # The file decides the element, so its name is asked first.
        names = (re.split("[^A-Za-z]", file)[0], label[:2], label[:1])
        symbols = [name.capitalize() for name in names if atomic_numbers.get(name.capitalize())]
        if not symbols or label[:3] in species:
            raise InputError(f"the species {label:.20} comes twice, or names no element.")
        species[label[:3]] = (symbols[0], real(mass), file)
    return species


def _cell(values: dict[str, Any], cards: _Cards) -> tuple[np.ndarray, float]:
    ibrav, celldm = values["ibrav"], [values.get(f"celldm({i})", 0.0) for i in range(1, 7)]
    if a := values.get("a"):
        if celldm[0]:
            raise InputError("give celldm or A, B and C, but not both.")
        b, c, ab, ac, bc = (values.get(name, 0.0) for name in ("b", "c", "cosab", "cosac", "cosbc"))
        celldm = [a / Bohr, b / a, c / a, bc if ibrav == 14 else ab, ac, ab]
    alat_a = celldm[0] * Bohr
    if ibrav:
        if "CELL_PARAMETERS" in cards or alat_a <= 0:
            raise InputError(f"ibrav = {ibrav} needs celldm(1) or A, and no CELL_PARAMETERS.")
        return checked_cell(alat_a * bravais_cell(ibrav, celldm)), alat_a
    unit, rows = _card(cards, "CELL_PARAMETERS", 3, "alat", "bohr", "angstrom")
    unit = unit or ("alat" if alat_a else "bohr")
    if (unit == "alat") != bool(alat_a):
        raise InputError("CELL_PARAMETERS in alat need celldm(1) or A; other units forbid them.")
    scale_a = {"alat": alat_a, "bohr": Bohr, "angstrom": 1.0}[unit]
    cell_a = checked_cell(scale_a * np.array([leading(row, 3) for row in rows]))
    return cell_a, alat_a or float(np.linalg.norm(cell_a[0]))


def _atoms(
    cards: _Cards, number: int, species: dict[str, Any], cell_a: np.ndarray, alat_a: float
) -> ase.Atoms:
    unit, rows = _card(cards, "ATOMIC_POSITIONS", number, "alat", "bohr", "angstrom", "crystal")
    numbers, places, free = [], [], []
    for row in rows:
        label, *words = row.partition("!")[0].split()
        if "#" in "".join(words):
            raise InputError("pw.x cannot read # after a position; begin the comment with !.")
        if label[:3] not in species or len(words) not in (3, 6):
            raise InputError(f"the row {row!r:.60} must be a species, 3 numbers and 0 or 3 flags.")
        if any(word[0] == "+" for word in words[:3]):
            raise InputError("pw.x cannot read a position that begins with +.")
        numbers.append(atomic_numbers[species[label[:3]][0]])
        places.append([real(word) if is_real(word) else calculate(word) for word in words[:3]])
        free.append([integer(word) != 0 for word in words[3:]] or [True] * 3)
    scale_a = {"bohr": Bohr, "angstrom": 1.0}.get(unit, alat_a)
    basis = cell_a if unit == "crystal" else scale_a * np.eye(3)
    return crystal(numbers, cell_a, places @ basis, free)


def _kpoints(cards: _Cards) -> Kpoints:
    option, rows = cards.get("K_POINTS", ("gamma", []))
    if option == "gamma":
        return Kpoints("mesh", np.ones(3, int))
    lists = [f"{unit}{form}" for unit in ("tpiba", "crystal") for form in ("", "_b", "_c")]
    _card(cards, "K_POINTS", 1, "automatic", "gamma", *lists)
    if option == "automatic":
        shift = np.array(leading(rows[0], 6, integer)[3:])
        if not set(shift) <= {0, 1}:
            raise InputError("the offsets of K_POINTS must be 0 or 1.")
        return Kpoints("mesh", np.array(leading(rows[0], 3, count)), shift / 2)
    rows = _card(cards, "K_POINTS", 1 + leading(rows[0], 1, count)[0])[1][1:]
    table, cartesian = np.array([leading(row, 4) for row in rows]), "crystal" not in option
    points, weights = table[:, :3], table[:, 3]
    if option.endswith("_b"):
        # One point or none from a vertex to the next is a jump.
        ends = np.stack([points[:-1], points[1:]], axis=1)[drawn := weights[:-1] > 1]
        return Kpoints("path", ends, weights=weights[:-1][drawn], cartesian=cartesian)
    # The three corners of a plane carry no weight, and make no mesh.
    weights = weights * (not option.endswith("_c"))
    return Kpoints("list", points, weights=weights, cartesian=cartesian)
