"""What all worlds of one crystal share: its image, and that of each kind of defect in it."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import scipy
from ase.data import chemical_symbols

from probegym.kernels.stem.render import LatticeImage, Stamps
from probegym.physics.errors import InputError
from probegym.physics.stem.measurement import FindingType
from probegym.physics.stem.microscope import Microscope
from probegym.physics.stem.specimen import Specimen
from probegym.physics.stem.worlds.columns import Hosts, column_atoms, find_hosts, with_atoms
from probegym.physics.stem.worlds.materials import Material
from probegym.physics.stem.worlds.phases import DEFECT_SHARE, Alloy, Polar
from probegym.physics.stem.worlds.stamps import StampProbe, factorise, lattice_image
from probegym.physics.structures.structure import HEAVIEST

MAX_CELL_A = 60.0
FAIR_D_PRIME = 4.0
"""No defect is planted that the ideal observer sees less well at the reference dose."""

_RANK = 6
_DEPTHS = 3
_CLOSE_ENOUGH = 0.85
"""The share of the wanted d′ below which a run is lengthened."""
_WORTH_PLANTING = 2 / 3
"""The share of the wanted d′ that a whole column must reach."""


class TooFaintError(InputError):
    """Even a whole column, removed or replaced, would not be seen."""


@dataclass(frozen=True)
class Variant:
    """A run of consecutive atoms of a host column's element, removed or replaced by `number`.

    `d_prime` is the ideal observer's at the reference dose, and grows as the root of the dose.
    `signal_a2` is the change of the image, integrated over area.
    """

    host: int
    number: int
    first: int
    count: int
    d_prime: float = 0.0
    signal_a2: float = 0.0

    @property
    def type(self) -> FindingType:
        return FindingType.SUBSTITUTION if self.number else FindingType.VACANCY

    def planted(self, specimen: Specimen, column: np.ndarray) -> Specimen:
        """The specimen with this variant in a column."""
        return with_atoms(specimen, column[self.first : self.first + self.count], self.number)


@dataclass(frozen=True, eq=False)
class Responses:
    """Stamp i is that of `variants[i]`. `levels` are the darkest and brightest pixel of any."""

    specimen: Specimen
    microscope: Microscope
    hosts: Hosts
    lattice: LatticeImage
    mean: float
    levels: tuple[float, float]
    variants: tuple[Variant, ...]
    stamps: Stamps
    phases: Alloy | Polar | None

    def describe(self) -> list[str]:
        """The kinds of defect, in words."""
        counts: dict[tuple[int, int], set[int]] = {}
        for v in self.variants:
            counts.setdefault((self.hosts.numbers[v.host], v.number), set()).add(v.count)
        return [
            " to ".join(map(str, sorted({min(sizes), max(sizes)})))
            + f" {chemical_symbols[host]} "
            + (f"replaced by {chemical_symbols[number]}" if number else "removed")
            for (host, number), sizes in counts.items()
        ]


def compute_responses(
    specimen: Specimen, material: Material, dopant: int | None, dose: float, d_prime: float
) -> Responses:
    """Simulate the crystal and its defects with the absorptive model.

    Each defect takes about as many atoms as give `d_prime` at `dose` (e/Å²), and is tabulated at
    three depths, since channelling makes its contrast depend on them. A type that would be faint
    even if it took the whole column is left out, unless all are. The default dopant has 1.5 times
    the host's atomic number, and at least that of germanium.
    """
    cell = specimen.repeats_a[:, :2]
    if not cell[0, 0] or cell[0, 1] or not cell[1, 1] or abs(cell).max() > MAX_CELL_A:
        raise InputError(
            f"A world needs a crystal that repeats within {MAX_CELL_A:g} Å across the beam, with a "
            f"lattice vector along x, which {specimen.name} does not. Give its unit cell."
        )
    hosts = find_hosts(specimen)
    if dopant is not None and dopant <= hosts.numbers.max():
        raise InputError(
            f"The dopant must be heavier than its host, {chemical_symbols[hosts.numbers.max()]}, "
            "or an image could not tell it from a vacancy."
        )
    microscope = Microscope(material.energy_kev, material.semiangle_mrad)
    probes = [StampProbe(specimen, microscope, axis_a) for axis_a in hosts.positions_a]
    columns = [
        column_atoms(probe.patch, *host)
        for probe, *host in zip(probes, hosts.positions_a, hosts.numbers, strict=True)
    ]
    dopants = [dopant or int(np.clip(round(1.5 * z), 32, HEAVIEST)) for z in hosts.numbers]
    alloy = None
    if material.alloy:
        alloy = Alloy(specimen, hosts, probes, columns, dopants[0], material.alloy)

    @functools.cache
    def measure(host: int, number: int, first: int, count: int) -> tuple[Variant, np.ndarray]:
        probe, variant = probes[host], Variant(host, number, first, count)
        stamp = probe.stamp(variant.planted(probe.patch, columns[host]))
        null = (alloy.brightest[host], alloy.haze) if alloy else (0.0, 0.0)
        seen, signal_a2 = dose**0.5 * probe.d_prime(stamp, *null), stamp.sum() * probe.pixel_a2
        return replace(variant, d_prime=seen, signal_a2=float(signal_a2)), stamp

    whole = [
        measure(host, dopants[host] * (kind == FindingType.SUBSTITUTION), 0, len(column))[0]
        for host, column in enumerate(columns)
        for kind in material.types
    ]
    if (best := max(variant.d_prime for variant in whole)) < FAIR_D_PRIME:
        raise TooFaintError(
            f"No defect in {specimen.name} can be seen at this dose: the clearest has d′ = "
            f"{best:.1f}, below {FAIR_D_PRIME:g}. Choose an easier difficulty, a heavier dopant or "
            "a thicker specimen."
        )
    least = max(min(d_prime * _WORTH_PLANTING, best), FAIR_D_PRIME)
    kept: dict[Variant, np.ndarray] = {}
    for full in (variant for variant in whole if variant.d_prime >= least):
        ordinary, fewest = (alloy.most, DEFECT_SHARE * full.count) if alloy else (0, 1)
        wanted = max(ordinary + (full.count - ordinary) * d_prime / full.d_prime, fewest)
        for depth in np.linspace(0, 1, _DEPTHS):
            for count in range(int(min(np.ceil(wanted), full.count)), full.count + 1):
                first = round(depth * (full.count - count))
                variant, stamp = measure(full.host, full.number, first, count)
                if variant.d_prime >= max(least, _CLOSE_ENOUGH * d_prime):
                    break
            kept[variant] = stamp

    images = [probes[variant.host].perfect + stamp for variant, stamp in kept.items()]
    fine = np.array([probes[0].perfect, *images])
    for axis in (1, 2):
        fine = scipy.signal.resample(fine, 96, axis=axis)
    inner = fine[:, 16:-16, 16:-16]
    lattice = lattice_image(specimen, microscope)
    return Responses(
        specimen,
        microscope,
        hosts,
        lattice,
        lattice.coefficients[lattice.gy_per_a == 0, lattice.gx_per_a == 0].real.item(),
        (max(float(inner.min()), 0), float(inner.max())),
        tuple(kept),
        factorise(np.array(list(kept.values())), _RANK),
        Polar(specimen, microscope) if material.pattern == "walls" else alloy,
    )
