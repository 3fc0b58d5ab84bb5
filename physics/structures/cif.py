"""Crystallographic Information Files, parsed by gemmi."""

import re

import gemmi
import numpy as np

from probegym.physics.errors import InputError
from probegym.physics.structures.structure import MAX_ATOMS, Structure

MAX_OPERATIONS = 1536
"""Those of the largest group in a cell twice as long each way."""
_CELL_TAGS = [f"_cell_length_{axis}" for axis in "abc"]
_ANGLE_TAGS = [f"_cell_angle_{angle}" for angle in ("alpha", "beta", "gamma")]


def parse_cif(text: str, name: str) -> Structure:
    """The one crystal in a CIF, with its symmetry applied."""
    # gemmi reads anisotropic displacements only as U, so B is read under that name and scaled.
    text, as_b = re.subn("(?i)_atom_site_aniso_B_", "_atom_site_aniso_U_", text)
    blocks = [b for b in gemmi.cif.read_string(text) if b.find_values("_atom_site_fract_x")]
    if len(blocks) != 1:
        raise InputError(
            f"{name} has {len(blocks)} data blocks with fractional atom sites "
            "(_atom_site_fract_x). Keep exactly one."
        )
    block = blocks[0]
    # The CIF dictionary gives the angles a default of 90°, and the lengths none.
    for tag in _ANGLE_TAGS:
        if block.find_value(tag) is None:
            block.set_pair(tag, "90")
    for tag in _CELL_TAGS + _ANGLE_TAGS:
        if not gemmi.cif.as_number(block.find_value(tag) or "?") > 0:
            raise InputError(f"{name}: {tag} is missing or not a positive number.")
    for tag in (*(f"_atom_site_fract_{axis}" for axis in "xyz"), "_atom_site_occupancy"):
        for value in block.find_values(tag):
            omitted = tag.endswith("occupancy") and gemmi.cif.is_null(value)
            if np.isnan(gemmi.cif.as_number(value)) and not omitted:
                raise InputError(f"{name}: {tag} holds {value!r:.40}, which is not a number.")
    if not block.find_values("_atom_site_label"):
        raise InputError(f"{name}: the atom sites have no _atom_site_label column. Add one.")

    crystal = gemmi.make_small_structure_from_block(block)
    cell = np.array(crystal.cell.orth.mat.tolist()).T
    cell[abs(cell) < 1e-12] = 0
    if len(crystal.symops) > MAX_OPERATIONS:
        raise InputError(f"{name} lists more than {MAX_OPERATIONS:,} symmetry operations.")
    operations = np.array([op.float_seitz() for op in _operations(crystal, name)])
    if len(operations) * len(crystal.sites) > MAX_ATOMS:
        raise InputError(f"{name}: its sites and operations make over {MAX_ATOMS:,} positions.")
    rows: list[tuple[float, ...]] = []
    for site in crystal.sites:
        if site.element.atomic_number == 0:
            raise InputError(
                f"{name}: site {site.label!r:.40} names no element. Give its type symbol."
            )
        square = site.u_iso or (
            crystal.cell.calculate_u_eq(site.aniso) / (8 * np.pi**2 if as_b else 1)
            if site.aniso.nonzero()
            else 0
        )
        rms_a = np.sqrt(square) if square > 0 else np.nan
        # Images that nearly coincide are one atom on a special position, unless the site is split.
        images = _distinct(
            operations[:, :3] @ [*site.fract.tolist(), 1], cell, 0.4 if site.occ > 0.51 else 0.05
        )
        rows += [(site.element.atomic_number, site.occ, rms_a, *image) for image in images]
    table = np.array(rows).reshape(-1, 6)
    return Structure(
        table[:, 0].astype(int), table[:, 3:] @ cell, cell, table[:, 1], table[:, 2], name
    )


def _operations(crystal: gemmi.SmallStructure, name: str) -> list[gemmi.Op]:
    """The listed operations, or else those of the named group if the name leaves no doubt."""
    symbol, number = crystal.spacegroup_hm, crystal.spacegroup_number
    if crystal.symops:
        return [gemmi.Op(triplet.lower()) for triplet in crystal.symops]
    if crystal.spacegroup_hall:
        return list(gemmi.symops_from_hall(crystal.spacegroup_hall))
    if not symbol and not number:
        return [gemmi.Op("x,y,z")]
    if symbol:
        group = gemmi.find_spacegroup_by_name(symbol, crystal.cell.alpha, crystal.cell.gamma)
        settled = group is not None and (group.ext not in ("1", "2") or ":" in symbol)
    else:
        group = gemmi.find_spacegroup_by_number(number)
        settled = sum(entry.number == number for entry in gemmi.spacegroup_table_itb()) == 1
    if not settled or not crystal.cell.is_compatible_with_spacegroup(group, 0.1):
        raise InputError(
            f"{name}: space group {symbol or number!r:.40} is unknown, has several settings or "
            "does not fit the cell, and no operations are listed. List them, or give the full "
            "symbol, such as 'F d -3 m :2' or 'P 1 1 21/m'."
        )
    return list(group.operations())


def _distinct(fractions: np.ndarray, cell: np.ndarray, within_a: float) -> np.ndarray:
    """The mean of each cluster of points, in the cell, so that special positions are exact."""
    offsets = fractions[None] - fractions[:, None]
    offsets -= np.round(offsets)
    same = np.linalg.norm(offsets @ cell, axis=-1) < within_a
    means = fractions + (offsets * same[..., None]).sum(axis=1) / same.sum(axis=1, keepdims=True)
    return np.asarray(np.round(means[same.argmax(axis=1) == np.arange(len(same))], 12) % 1)
