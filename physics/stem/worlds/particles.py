"""Particle worlds: platinum nanoparticles on amorphous carbon."""

import functools
import json
import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from jaxtyping import Array, Bool, Float, Int
from scipy.fft import next_fast_len
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from probegym.kernels.stem.render import interpolate
from probegym.physics.stem.measurement import TILE_PX, Field, FindingType
from probegym.physics.stem.microscope import Microscope
from probegym.physics.stem.specimen import Specimen, make_specimen
from probegym.physics.stem.worlds import atom_images
from probegym.physics.stem.worlds.atom_images import PIXEL_A, RMS_A
from probegym.physics.stem.worlds.materials import Difficulty
from probegym.physics.stem.worlds.world import Rows, SimulatedWorld, make_marks, tile_offsets
from probegym.physics.structures.nanoparticles import (
    LARGEST_NM,
    atom_count,
    diameter_nm,
    nanoparticle,
)

MATCH_NM = 0.5
"""How near to a particle's centroid a claim must lie."""

_SUPPORT_A = (30.0, 50.0, 80.0)
_PER_1600_TILES = (8, 20, 40)
_GAP_NM = (10.0, 5.0, 2.0)
_DIAMETERS = ((4.0, 0.2, 2.5), (3.0, 0.33, 1.5), (1.8, 0.44, 0.8))
"""Median in nm, standard deviation of the logarithm, and minimum."""
_MORPHOLOGY_ODDS = ((0.8, 0.1, 0.1), (0.5, 0.25, 0.25), (0.3, 0.3, 0.4))

_CARBON_PER_A3 = 0.1003
_SUPPORT_PX = 256
_SUPPORT_BELOW_FOCUS_A = 18.0
_CONTACT_A = 2.2
_BLOCK_PX = 32
_HALO_A = 4.0
_STRONGEST = 3.0
"""A particle is turned again if channelling brightens any atom by more than this factor."""


class ParticleWorld(SimulatedWorld):
    """The particles' image is held in square blocks; block 0 is empty, and `index` places them.

    `index` starts one block outside the field. The support repeats every 6.4 nm.
    """

    index: Int[Array, "row column"]
    blocks: Float[Array, "block 32 32"]
    support: Float[Array, "256 256"]
    support_offset_px: Int[Array, "2"]
    survey: Float[Array, "y x"]
    particles_a: Any
    support_a: float = eqx.field(static=True)

    host_only: ClassVar[tuple[str, ...]] = ("phase_map", "particles_a")

    def render(
        self, centre_nm: Float[Array, "2"], pixel_nm: Float[Array, ""]
    ) -> tuple[Float[Array, "128 128"], Bool[Array, ""]]:
        span = math.ceil((TILE_PX - 1) * 10 * self.field.pixel_nm / PIXEL_A) + 4
        points = 10 * (centre_nm[:, None] + tile_offsets(pixel_nm)[None]) / PIXEL_A
        corner = jnp.floor(jax.lax.stop_gradient(points[:, 0])).astype(jnp.int32) - 1
        (i, j), (x, y) = jnp.divmod(corner + _BLOCK_PX, _BLOCK_PX)
        count = math.ceil(span / _BLOCK_PX) + 1
        blocks = self.blocks[jax.lax.dynamic_slice(self.index, (j, i), (count, count))]
        window = blocks.swapaxes(1, 2).reshape(count * _BLOCK_PX, -1)
        window = jax.lax.dynamic_slice(window, (y, x), (span, span)).astype(points.dtype)
        xs, ys = ((corner + self.support_offset_px)[:, None] + jnp.arange(span)[None]) % _SUPPORT_PX
        window += self.support[ys][:, xs].astype(points.dtype)
        tile = interpolate(window, *(points - corner[:, None].astype(points.dtype)))
        return jnp.maximum(tile, 0), jnp.bool_(False)

    def overview(self) -> Float[Array, "y x"]:
        return jnp.asarray(self.survey, jnp.float32)

    def rows(self) -> Rows:
        marks = jax.tree.map(np.asarray, self.marks)
        real = marks.types > 0
        numbers = np.full(real.sum(), atomic_numbers["Pt"])
        rest = marks.d_prime, marks.diameters_nm, marks.morphologies
        return Rows(marks.positions_nm[real], marks.types[real], numbers, *(a[real] for a in rest))

    def record(self) -> dict[str, Any]:
        return {
            "rows": "particles",
            "support_thickness_nm": self.support_a / 10,
            "microscope": json.dumps(Microscope().record()),
        }

    def extras(self) -> dict[str, np.ndarray]:
        return {"particle_n_atoms": np.array(list(map(len, self.particles_a)), np.int32)}

    def atoms(
        self, low_nm: np.ndarray, high_nm: np.ndarray, omit: int = -1
    ) -> tuple[Specimen, Microscope]:
        low_a, high_a, period_a = 10 * low_nm, 10 * high_nm, _SUPPORT_PX * PIXEL_A
        carbon = _support(self.support_a)[0] - np.append(self.support_offset_px * PIXEL_A, 0)
        carbon[:, :2] = low_a + (carbon[:, :2] - low_a) % period_a
        repeats = np.indices(np.ceil((high_a - low_a) / period_a).astype(int)).reshape(2, -1).T
        parts = [carbon + np.append(period_a * repeat, 0) for repeat in repeats]
        numbers = [atomic_numbers["C"]] * len(parts)
        parts += [atoms for i, atoms in enumerate(self.particles_a) if i != omit]
        numbers += [atomic_numbers["Pt"]] * (len(parts) - len(numbers))
        positions_a = np.concatenate(parts)
        inside = ((positions_a[:, :2] >= low_a) & (positions_a[:, :2] < high_a)).all(axis=1)
        atoms = Atoms(np.repeat(numbers, list(map(len, parts)))[inside], positions_a[inside])
        specimen = make_specimen(atoms, rms_a={s: RMS_A[s] for s in atoms.symbols.species()})
        return specimen, Microscope(defocus_a=-atoms.positions[:, 2].min())


def make_particle_world(
    field: Field, level: Difficulty, generator: np.random.Generator, dark: bool = False
) -> ParticleWorld:
    """Scatter and turn the particles, and image them unless `dark`."""
    count = max(round(_PER_1600_TILES[level.index] * math.prod(field.grid) / 1600), 1)
    median, spread, least = _DIAMETERS[level.index]
    typical = _blocks_under(median * math.exp(spread**2))
    capacity = math.ceil(1.2 * count * typical + _blocks_under(LARGEST_NM))
    diameters_nm = np.full(count, np.inf)
    while _blocks_under(diameters_nm).sum() >= capacity:
        drawn = np.clip(median * generator.lognormal(0, spread, count), least, LARGEST_NM)
        diameters_nm = diameter_nm(atom_count(drawn))
    centres_nm, diameters_nm = _scatter(diameters_nm, _GAP_NM[level.index], field, generator)
    morphologies = generator.choice(3, len(centres_nm), p=_MORPHOLOGY_ODDS[level.index])
    offset_px = generator.integers(_SUPPORT_PX, size=2, dtype=np.int32)

    support = _support(_SUPPORT_A[level.index])[1]
    floor = float(support.mean(dtype=float))
    survey, d_prime = _survey(field, centres_nm, diameters_nm, floor)
    marks, order = make_marks(
        centres_nm,
        MATCH_NM,
        count,
        types=FindingType.SUBSTITUTION,
        d_prime=d_prime * math.sqrt(level.dose_e_per_a2),
        diameters_nm=diameters_nm,
        morphologies=morphologies,
    )
    side = math.ceil(10 * field.size_nm[0] / PIXEL_A / _BLOCK_PX) + 4
    index = np.zeros((side, side), np.int32)
    blocks = np.zeros((capacity, _BLOCK_PX, _BLOCK_PX), np.float16)
    particles_a, brightest = [], 0.0
    for i in () if dark else order[: len(centres_nm)]:
        shape = nanoparticle(int(morphologies[i]), atom_count(diameters_nm[i]).item())
        atoms_a, lit = _turned(shape, generator)
        atoms_a += np.append(10 * centres_nm[i], 0)
        brightest = max(brightest, _store(atoms_a, lit, index, blocks))
        particles_a.append(atoms_a)
    arrays: dict[str, Any] = {
        "levels": np.array([support.min(), floor + max(brightest, floor)], np.float32),
        "index": index,
        "blocks": blocks,
        "support": support,
        "support_offset_px": offset_px,
        "survey": survey,
    }
    return ParticleWorld(
        field=field,
        marks=marks,
        phase_map=None,
        particles_a=particles_a,
        support_a=_SUPPORT_A[level.index],
        **arrays,
    )


def _blocks_under(diameter_nm: Any) -> Any:
    """A bound on the blocks that a particle's image touches."""
    block_a = _BLOCK_PX * PIXEL_A
    return np.pi * ((5.8 * diameter_nm + _HALO_A) / block_a + 0.75) ** 2


def _scatter(
    diameters_nm: np.ndarray, gap_nm: float, field: Field, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Centres inside the field with a gap between the surfaces; what finds no room is left out."""
    centres, kept = np.empty((0, 2)), np.empty(0)
    for diameter in diameters_nm:
        margin = min(diameter, field.size_nm[0]) / 2
        tries = generator.uniform(margin, field.size_nm[0] - margin, (32, 2))
        apart = np.linalg.norm(tries[:, None] - centres, axis=2) - (kept + diameter) / 2
        if (free := (apart >= gap_nm).all(axis=1)).any():
            centres, kept = np.vstack([centres, tries[free.argmax()]]), np.append(kept, diameter)
    return centres, kept


def _survey(
    field: Field, centres_nm: np.ndarray, diameters_nm: np.ndarray, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """The overview and each particle's d′ at 1 e/Å², with the particles taken as spheres."""
    signals_a2 = atom_count(diameters_nm) * atom_images.cross_section_a2("Pt")
    image, pixel_nm = np.full(field.overview_shape, floor), field.overview_pixel_nm
    d_prime = []
    for centre, diameter, signal_a2 in zip(centres_nm, diameters_nm, signals_a2, strict=True):
        radius = max(diameter / 2, pixel_nm)
        first = np.maximum((centre - radius) // pixel_nm, 0).astype(int)
        last = np.minimum((centre + radius) // pixel_nm + 1, len(image)).astype(int)
        x, y = ((np.arange(first[k], last[k]) + 0.5) * pixel_nm - centre[k] for k in (0, 1))
        chords = np.sqrt(np.maximum(radius**2 - x**2 - y[:, None] ** 2, 0))
        added = chords * signal_a2 / (chords.sum() * (10 * pixel_nm) ** 2)
        image[first[1] : last[1], first[0] : last[0]] += added
        d_prime.append(10 * pixel_nm * np.sqrt(np.sum(added**2 / (floor + added / 2))))
    return image.astype(np.float16), np.array(d_prime)


def _turned(
    shape_a: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """The particle at rest on the support in a random orientation, and its illumination."""
    while True:
        atoms_a = Rotation.random(rng=generator).apply(shape_a)
        atoms_a = atoms_a[np.argsort(atoms_a[:, 2])]
        atoms_a[:, 2] += _SUPPORT_BELOW_FOCUS_A - _CONTACT_A - atoms_a[-1, 2]
        logs, above = atom_images.illumination(atoms_a)
        if np.exp(2 * logs.real).mean(axis=1).max() <= _STRONGEST:
            return atoms_a, (logs, above)


def _store(
    atoms_a: np.ndarray, lit: tuple[np.ndarray, np.ndarray], index: np.ndarray, blocks: np.ndarray
) -> float:
    """Add a particle's image to the blocks, and return its brightest pixel."""
    block_a = _BLOCK_PX * PIXEL_A
    corners = atoms_a[:, None, :2] + _HALO_A * np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)])
    touched = (corners // block_a).astype(int).reshape(-1, 2)
    first = touched.min(axis=0)
    count = next_fast_len(int((touched - first).max()) + 1, real=True)
    local_a = atoms_a - np.append(first * block_a, 0)
    image = atom_images.platinum_image(local_a, *lit, count * _BLOCK_PX)
    parts = image.reshape(count, _BLOCK_PX, count, _BLOCK_PX).swapaxes(1, 2)
    used = index.max()
    for j, i in zip(*np.divmod(np.unique((touched - first) @ (1, count)), count), strict=True):
        row, column = j + first[1] + 1, i + first[0] + 1
        if 0 <= row < len(index) and 0 <= column < len(index):
            if not index[row, column]:
                index[row, column] = used = used + 1
            blocks[index[row, column]] += parts[j, i]
    return float(image.max())


@functools.cache
def _support(thickness_a: float) -> tuple[np.ndarray, np.ndarray]:
    """One period of carbon at 2 g/cm³, and its image: random atoms pushed a bond length apart."""
    box = np.array([_SUPPORT_PX * PIXEL_A] * 2 + [thickness_a])
    atoms = np.random.default_rng(0).random((round(_CARBON_PER_A3 * box.prod()), 3)) * box
    for _ in range(12):
        first, second = KDTree(atoms, boxsize=box).query_pairs(1.42, output_type="ndarray").T
        apart = (atoms[first] - atoms[second] + box / 2) % box - box / 2
        push = apart * (1.55 / np.linalg.norm(apart, axis=1, keepdims=True) - 1) / 2
        np.add.at(atoms, first, push)
        np.add.at(atoms, second, -push)
        atoms %= box
    atoms[:, 2] += _SUPPORT_BELOW_FOCUS_A
    return atoms, atom_images.lone_atoms("C", atoms, _SUPPORT_PX).astype(np.float16)
