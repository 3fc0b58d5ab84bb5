"""INCAR and POSCAR, and the deck that they make with KPOINTS."""

import io
import itertools
import re
from dataclasses import dataclass
from typing import Any

import ase
import numpy as np
from ase.io.vasp import read_vasp

from probegym.physics.compmat.decks.cells import crystal, heights_a, vacuum_axes
from probegym.physics.compmat.decks.kpoints import Kpoints, read_kpoints
from probegym.physics.compmat.decks.text import (
    MAX_ENTRIES,
    Read,
    integer,
    is_real,
    leading,
    lines_of,
    logical,
    reading,
    real,
    repeated,
    unanimous,
)
from probegym.physics.errors import InputError
from probegym.physics.reading import refusing
from probegym.physics.structures.read import poscar_rows

DEFAULTS: dict[str, Any] = {
    **{"NSW": 0, "ISIF": 2, "ISMEAR": 1, "SIGMA": 0.2, "EDIFF": 1e-4, "ISPIN": 1, "IVDW": 0},
    **{"LMAXMIX": 2, "NELM": 60, "NELMIN": 2, "LDAUTYPE": 2, "IDIPOL": 0, "LORBIT": 0},
    **{"KSPACING": 0.5, "KGAMMA": True, "NUPDOWN": -1.0, "PSTRESS": 0.0, "EFIELD": 0.0},
    **{"ICHARG": 2, "PREC": "Normal", "ALGO": "Normal", "LWAVE": True, "LCHARG": True},
    **dict.fromkeys(("LASPH", "LDIPOL", "LVHAR", "LVTOT", "LDAU", "LHFCALC", "LSORBIT"), False),
    **dict.fromkeys(("LNONCOLLINEAR", "LUSE_VDW", "LVDW", "LEPSILON", "LOPTICS"), False),
}
"""From the VASP manual. Those that depend on other tags are in `VaspDeck.setting`."""
_KINDS: dict[str, Any] = {
    **{tag: {bool: logical, int: integer, float: real}.get(type(v)) for tag, v in DEFAULTS.items()},
    **dict.fromkeys(("IBRION", "ISTART", "ISYM", "NBANDS", "NCORE", "NPAR", "KPAR"), integer),
    **dict.fromkeys(("ENCUT", "EDIFFG", "POTIM", "NELECT"), real),
    **dict.fromkeys(("VDW_S6", "VDW_SCALING", "VDW_RADIUS"), real),
}
_PER_SPECIES = {"LDAUL": 2, "LDAUU": 0.0, "LDAUJ": 0.0}
_DISPERSION_RANGES = {
    **dict.fromkeys(("VDW_S6", "VDW_SCALING"), (0.5, 1.5)),
    **dict.fromkeys(("VDW_C6", "VDW_C6AU"), (0.1, np.inf)),
    "VDW_RADIUS": (10.0, np.inf),
}
"""Wide enough for the published scalings, and for pairs across a gap between layers, in Å."""
_LISTS = ("MAGMOM", "DIPOL", "VDW_C6", "VDW_C6AU", *_PER_SPECIES)
_DISPERSIONS = (1, 10, 11, 12, 13, 14, 15, 2, 20, 21, 202, 263, 3, 4)


def read_incar(text: str) -> dict[str, Any]:
    """The written tags, in capitals. Words after a value are a comment, as in VASP."""
    tags, entries = dict[str, Any](), 0
    with reading("INCAR"):
        plain = re.sub(r'"[^"]*"|[#!].*', _unquoted, "\n".join(lines_of(text)))
        for statement in re.split(r"[;\n]", re.sub(r"\\[ \t]*\n", " ", plain)):
            tag, equals, words = (part.strip() for part in statement.partition("="))
            if not (equals and words and re.fullmatch(r"[A-Za-z][\w/]*", tag := tag.upper())):
                continue
            with reading(tag):
                value = _value(tag, words)
                if tags.setdefault(tag, value) != value:
                    raise InputError("it is set twice, to different values. Keep one.")
            if (entries := entries + np.size(value)) > 10 * MAX_ENTRIES:
                raise InputError(f"it holds more than {10 * MAX_ENTRIES:,} values.")
    return tags


def _unquoted(found: re.Match[str]) -> str:
    return re.sub(r'[";\n]', " ", found[0]) if found[0][0] == '"' else ""


def _value(tag: str, text: str) -> Any:
    if tag == "SYSTEM":
        return text
    words = text.replace(",", " ").split() or [text]
    if kind := _KINDS.get(tag):
        return kind(words[0])
    listed = itertools.takewhile(lambda word: is_real(word.rpartition("*")[2]), words)
    numbers = [real(word) for word in repeated(list(listed))]
    if tag in _LISTS:
        return numbers or real(words[0])
    if re.fullmatch(r"(?i)\.?(t|f|true|false)\.?", words[0]):
        return logical(words[0])
    return numbers if numbers[1:] else numbers[0] if numbers else words[0]


def read_poscar(text: str) -> ase.Atoms:
    """With the array `free`, and in `info` the `species` in order and the length `scale_a`."""
    with reading("POSCAR"):
        rows = poscar_rows("\n".join(lines_of(text)), "the file")
        selective = rows[7][0] in "sS"
        places = [row.replace(",", " ").split() for row in rows[8 + selective :]]
        numbers = [" ".join(map(str, leading(" ".join(row), 3))) for row in places]
        clean = "\n".join([*rows[:7], rows[7 + selective], *numbers, ""])
        with refusing("it is not complete", "Correct it."), np.errstate(all="ignore"):
            found = read_vasp(io.StringIO(clean))
        free = [leading(" ".join(row[3:]), 3, logical) for row in places] if selective else True
        atoms = crystal(found.numbers, found.cell.array, found.positions, free)
        firsts = np.cumsum([0, *map(int, rows[6].split())])[:-1]
        atoms.info["species"] = [atoms.symbols[i] for i in firsts]
        atoms.info["scale_a"] = atoms.cell.lengths()[0] / np.linalg.norm(leading(rows[2], 3))
    return atoms


@dataclass(frozen=True)
class VaspDeck:
    tags: dict[str, Any]
    atoms: ase.Atoms
    kpoints: Kpoints

    def setting(self, name: str) -> Any:
        """A tag as VASP would use it, or None. `LDAUU.Fe` is an element's entry of a list."""
        tag, _, element = name.partition(".")
        tag, get = tag.upper(), self.setting
        if element:
            values = self._hubbard_ev() if tag == "U_EFFECTIVE" else get(tag)
            pairs = zip(self.atoms.info["species"], np.atleast_1d(values).tolist(), strict=False)
            return unanimous([value for symbol, value in pairs if symbol == element])
        if tag in ("RELAXES", "DISPERSION", "FUNCTIONAL", "DIPOLE_CORRECTION", "EXTRA_PHYSICS"):
            return getattr(self, f"_{tag.lower()}")()
        if tag == "STATIC":
            return get("NSW") <= 0 or get("IBRION") == -1
        if tag == "SMEARING_WIDTH":
            return 0.0 if get("ISMEAR") in (-4, -5, -14, -15) else get("SIGMA")
        if tag == "LNONCOLLINEAR" and get("LSORBIT"):
            return True
        if tag in self.tags:
            return self.tags[tag]
        if tag in _PER_SPECIES:
            return [_PER_SPECIES[tag]] * len(self.atoms.info["species"])
        match tag:
            case "IBRION":
                return -1 if get("NSW") <= 0 else 0
            case "ISIF":
                return 0 if get("IBRION") == 0 or get("LHFCALC") else 2
            case "EDIFFG":
                return 10 * get("EDIFF")
            case "MAGMOM":
                return [1.0] * len(self.atoms) * (3 if get("LNONCOLLINEAR") else 1)
        return DEFAULTS.get(tag)

    @property
    def moves(self) -> bool:
        return not self.setting("static")

    def _relaxes(self) -> str:
        if not self.moves or self.setting("IBRION") not in (1, 2, 3):
            return "nothing"
        if self.setting("POTIM") == 0 and not self.setting("IOPT"):  # VTST takes its own steps.
            return "nothing"
        parts = {3: "ions, shape, volume", 4: "ions, shape", 5: "shape", 6: "shape, volume"}
        return (parts | {7: "volume", 8: "ions, volume"}).get(self.setting("ISIF"), "ions")

    def _dispersion(self) -> str:
        if self.setting("LUSE_VDW") and self.tags.get("AGGAC") != 0 and "BPARAM" not in self.tags:
            return "nonlocal without AGGAC = 0"
        added = self.setting("IVDW") in _DISPERSIONS or self.setting("LVDW")
        for tag, (low, high) in _DISPERSION_RANGES.items():
            if added and not low <= np.max(self.tags.get(tag, low)) <= high:
                return f"added, but undone or distorted by {tag}"
        return ("none", "added", "nonlocal", "both")[added + 2 * self.setting("LUSE_VDW")]

    def _functional(self) -> str:
        meta = str(self.tags.get("METAGGA", "none")).upper()
        if self.setting("LHFCALC") or self.setting("LUSE_VDW"):
            return "hybrid" if self.setting("LHFCALC") else "vdW-DF"
        if meta not in ("NONE", "FALSE", "--"):
            return meta
        gga = str(self.tags.get("XC", self.tags.get("GGA", "PE"))).upper()
        return {"PE": "PBE", "--": "PBE", "PS": "PBEsol", "CA": "LDA"}.get(gga, gga)

    def _dipole_correction(self) -> str:
        axis = self.setting("IDIPOL") - 1
        if not self.setting("LDIPOL") or axis < 0:
            return "none"
        if axis > 2 or not vacuum_axes(self.atoms)[axis]:
            return "along another axis"
        if centre := self.tags.get("DIPOL"):
            # The potential jumps half a cell from DIPOL.
            apart = (self.atoms.get_scaled_positions()[:, axis] - centre[axis]) % 1 - 0.5
            if abs(apart).min() * heights_a(self.atoms)[axis] < 2:
                return "with its jump among the atoms"
        return "across the vacuum"

    def _extra_physics(self) -> str:
        """Whatever takes the run away from the self-consistent, neutral, collinear crystal."""
        tags = ["NELECT", "EFIELD", "PSTRESS", "LNONCOLLINEAR", "I_CONSTRAINED_M", "LSOL"]
        found = [tag for tag in [*tags, "ML_LMLFF"] if self.setting(tag)]
        # A van der Waals functional sets its own shares of exchange and correlation.
        shares = () if self.setting("LUSE_VDW") else ("ALDAX", "ALDAC", "AGGAX", "AGGAC")
        found += [tag for tag in shares if self.tags.get(tag, 1) != 1]
        found += ["ICORELEVEL"] * (self.setting("ICORELEVEL") == 2)
        found += ["ICHARG"] * (self.setting("ICHARG") >= 10)
        found += ["ALGO"] * bool(re.match("(?i)non|not|eig|chi|.*g0?w", str(self.setting("ALGO"))))
        return ", ".join(found) or "none"

    def _hubbard_ev(self) -> list[float]:
        """U − J of each species, where it acts."""
        columns = zip(*map(self.setting, _PER_SPECIES), strict=True)
        return [u - j if self.setting("LDAU") and shell >= 0 else 0.0 for shell, u, j in columns]


def read_vasp_deck(read: Read) -> VaspDeck:
    """Without KPOINTS the mesh follows KSPACING. POTCAR is taken to be PBE's, in POSCAR's order."""
    tags, atoms = read_incar(read("INCAR") or ""), read_poscar(read("POSCAR") or "")
    given = DEFAULTS | tags
    lengths = {"DIPOL": 3} | dict.fromkeys(_PER_SPECIES, len(atoms.info["species"]))
    lengths["MAGMOM"] = len(atoms) * (3 if given["LNONCOLLINEAR"] or given["LSORBIT"] else 1)
    for tag, length in lengths.items():
        if tag in tags and len(tags[tag]) != length:
            raise InputError(f"INCAR: {tag} needs {length} entries, and has {len(tags[tag])}.")
    if given["ISPIN"] not in (1, 2) or given["IVDW"] not in (0, *_DISPERSIONS):
        raise InputError("INCAR: ISPIN or IVDW has a value that VASP does not know.")
    if (text := read("KPOINTS")) is not None:
        return VaspDeck(tags, atoms, read_kpoints(text))
    if given["KSPACING"] < 1e-3:
        raise InputError("INCAR: KSPACING must be at least 0.001.")
    divisions = np.ceil(2 * np.pi / heights_a(atoms) / given["KSPACING"])
    shift = (not given["KGAMMA"]) * (1 - divisions) / 2
    return VaspDeck(tags, atoms, Kpoints("mesh", divisions, shift))
