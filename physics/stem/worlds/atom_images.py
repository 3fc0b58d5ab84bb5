"""Images of atoms that form no lattice, as sums of single-atom responses.

A lone atom's image at each defocus comes from the absorptive multislice. The atoms above it change
the wave that it meets: each plane wave of the probe is multiplied by the Fresnel-propagated
transmission of every one of them (the Rytov approximation). That holds while channelling is weak.
"""

import functools
from typing import Any

import jax
import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from scipy import fft, sparse, special
from scipy.spatial import KDTree

from probegym.kernels.stem.atom import lobato
from probegym.kernels.stem.optics import interaction_a, wavelength_a
from probegym.physics.kept import kept
from probegym.physics.stem.microscope import Microscope, Numerics, Scan
from probegym.physics.stem.plan import lobato_table
from probegym.physics.stem.simulation import Simulation
from probegym.physics.stem.specimen import make_specimen

PIXEL_A = 0.25
RMS_A = {"Pt": 0.07, "C": 0.08}

_DEFOCUS_A = np.arange(0, 105, 4.0)
_RADII_A = np.arange(120) * 0.05
_DEFOCUS_TERMS = 4
_WAVES = 32
_PAIR_A, _PAIR_BINS, _DEPTH_BINS_PER_A, _DEEPEST_A = 2.6, 1024, 4, 100
_SPOT_PX = 15
_CORE_A = 0.08
"""The width of the region in which an atom scatters to the detector."""
_BLUR_A = 0.12
"""The same for the change of a free probe, which the pair table does not hold."""
_RESCATTERING_A2, _RETURNED = 0.016, 0.25
"""Electrons scattered diffusely above an atom still meet it: they add this for each atom above it
per Å², and this share of what its coherent wave has lost. Both are fitted to frozen phonons."""


def lone_atoms(
    symbol: str, atoms_a: np.ndarray, side_px: int, weights: np.ndarray | float = 1.0
) -> np.ndarray:
    """The periodic image of atoms that ignore each other. Their z is measured from the focus."""
    by_defocus, spectra = _responses(symbol, side_px)
    place = atoms_a[:, :2] / PIXEL_A
    nearest = np.round(place).astype(int)
    t = place - nearest
    spline = np.stack([(0.5 - t) ** 2 / 2, 0.75 - t**2, (0.5 + t) ** 2 / 2], axis=2)
    x, y = ((nearest[:, axis, None] + (-1, 0, 1)) % side_px for axis in (0, 1))
    pixels = (y[:, :, None] * side_px + x[:, None]).ravel()
    shares = spline[:, 1, :, None] * spline[:, 0, None]
    total = 0
    for term, spectrum in zip(by_defocus, spectra, strict=True):
        amounts = weights * np.interp(abs(atoms_a[:, 2]), _DEFOCUS_A, term)
        density = np.bincount(pixels, (amounts[:, None, None] * shares).ravel(), side_px**2)
        total += spectrum * fft.rfft2(density.reshape(side_px, side_px).astype(np.float32))
    return np.asarray(fft.irfft2(total, (side_px, side_px)))


def cross_section_a2(symbol: str) -> float:
    """A lone atom's signal, integrated over area."""
    by_defocus, spectra = _responses(symbol, 2)
    return float(by_defocus[:, 0] @ spectra[:, 0, 0]) * PIXEL_A**2


def illumination(atoms_a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[atom, wave]: the log of each plane wave at each Pt atom, over its value in vacuum.

    Also the atoms per Å² above each. The atoms must be sorted by depth.
    """
    upper, lower = KDTree(atoms_a[:, :2]).query_pairs(_PAIR_A, output_type="ndarray").T
    above = np.bincount(lower, minlength=len(atoms_a)) / (np.pi * _PAIR_A**2)
    x, y, z = ((axis[lower] - axis[upper]) for axis in atoms_a.T.astype(np.float32))
    near = np.flatnonzero(x * x + y * y < (1.3 + 0.05 * z) ** 2)
    x, y, z, lower = x[near], y[near], z[near], lower[near]
    # |Δ − θz|² for each pair and tilt θ, in the table's bins.
    tilts = _tilts()
    terms = np.array([np.ones(_WAVES), *(-2 * tilts.T), (tilts**2).sum(axis=1)], np.float32)
    squares = np.stack([x * x + y * y, x * z, y * z, z * z], 1) @ (terms * (_PAIR_BINS / 9))
    bins = np.minimum(squares.astype(np.int32), _PAIR_BINS - 1)
    bins += (np.minimum(z, _DEEPEST_A) * _DEPTH_BINS_PER_A + 0.5).astype(np.int32)[:, None] * (
        _PAIR_BINS
    )
    owners = sparse.csc_array(
        (np.ones(len(lower), np.float32), lower, np.arange(len(lower) + 1)),
        (len(atoms_a), len(lower)),
    )
    logs = owners @ _pair_table().take(bins).view(np.float32)
    return np.ascontiguousarray(logs).view(np.complex64), above


def platinum_image(
    atoms_a: np.ndarray, logs: np.ndarray, above: np.ndarray, side_px: int
) -> np.ndarray:
    """The image of Pt atoms under their `illumination`. They must lie 2 Å inside it."""
    wavelength, half = wavelength_a(200.0), _SPOT_PX // 2
    k, lost = _tilts() / wavelength, np.maximum(1 - np.exp(2 * logs.real).mean(axis=1), 0)
    weights = 1 + _RESCATTERING_A2 * above + _RETURNED * lost
    nearest = np.round(atoms_a[:, :2] / PIXEL_A).astype(int)
    phases = 2 * np.pi * (atoms_a[:, :2] - nearest * PIXEL_A) @ k.T
    phases -= np.pi * wavelength * np.outer(atoms_a[:, 2], (k**2).sum(axis=1))
    free = np.exp(1j * phases.astype(np.float32))
    offsets = np.indices((_SPOT_PX, _SPOT_PX)).reshape(2, -1)[::-1].T - half
    offsets = offsets[np.hypot(*offsets.T) <= half + 0.5]
    waves = (np.exp(-2j * np.pi * PIXEL_A * k @ offsets.T) / _WAVES).astype(np.complex64)
    # So few waves give a poor probe, but the right change in it.
    change = abs((free * np.exp(logs)) @ waves) ** 2 - abs(free @ waves) ** 2
    pixels = (nearest @ (1, side_px))[:, None] + offsets @ (1, side_px)
    added = np.bincount(pixels.ravel(), change.ravel(), side_px**2)
    aperture_a2 = np.pi * float(Microscope().aperture_per_a) ** 2
    blur = np.exp(-2 * (np.pi * _BLUR_A * _radii_per_a(side_px)) ** 2)
    added = fft.rfft2(added.reshape(side_px, side_px).astype(np.float32)) * blur
    added = cross_section_a2("Pt") * aperture_a2 * fft.irfft2(added, (side_px, side_px))
    return np.maximum(lone_atoms("Pt", atoms_a, side_px, weights) + added, 0)  # type: ignore[no-any-return]


def _tilts() -> np.ndarray:
    """Directions in radians that fill the aperture evenly, as a sunflower's seeds do."""
    n = np.arange(_WAVES)
    turn = n * np.pi * (3 - np.sqrt(5))
    radii = 1e-3 * Microscope().semiangle_mrad * np.sqrt((n + 0.5) / _WAVES)
    return np.asarray(radii[:, None] * np.stack([np.cos(turn), np.sin(turn)], axis=1))


def _radii_per_a(side_px: int) -> np.ndarray:
    kx, ky = np.fft.rfftfreq(side_px, PIXEL_A), np.fft.fftfreq(side_px, PIXEL_A)
    return np.asarray(np.hypot(kx, ky[:, None]))


@functools.cache
@kept
def _profiles(symbol: str) -> np.ndarray:
    """[defocus, radius]: a lone atom's image, which is the same above the focus as below."""
    atom = make_specimen(Atoms(symbol), rms_a=RMS_A[symbol])
    (x, y, _), step = atom.positions_a[0], _RADII_A[1]
    scan = Scan(start_a=(x, y), end_a=(x + _RADII_A[-1] + step, y + step), shape=(len(_RADII_A), 1))
    numerics = Numerics(method="absorptive", window_a=20)
    simulation = Simulation(atom, Microscope(defocus_a=_DEFOCUS_A[-1]), scan, numerics)
    image = jax.jit(lambda defocus_a: simulation(None, Microscope(defocus_a=defocus_a))[0, 0, 0])
    return np.array([image(defocus_a) for defocus_a in _DEFOCUS_A])


@functools.lru_cache(maxsize=64)
def _responses(symbol: str, side_px: int) -> tuple[np.ndarray, np.ndarray]:
    """The atom's transfer function as Σ_term by_defocus(z)·spectrum(k), over the spline's."""
    k = np.linspace(0, 2 * float(Microscope().aperture_per_a), 200)
    rings = 2 * np.pi * _RADII_A * _RADII_A[1]
    transfer = (_profiles(symbol) * rings) @ special.j0(2 * np.pi * np.outer(_RADII_A, k))
    left, values, right = np.linalg.svd(transfer / PIXEL_A**2, full_matrices=False)
    spline = np.outer(np.sinc(np.fft.fftfreq(side_px)), np.sinc(np.fft.rfftfreq(side_px))) ** 3
    spectra = [
        np.interp(_radii_per_a(side_px), k, row, right=0) / spline for row in right[:_DEFOCUS_TERMS]
    ]
    return (left * values)[:, :_DEFOCUS_TERMS].T, np.array(spectra, np.float32)


@functools.cache
@kept
def _pair_table() -> np.ndarray:
    """log ψ behind a Pt atom in a unit plane wave, flat over [depth, distance² up to 9 Å²]."""
    side, pixel_a, wavelength = 1024, 0.04, wavelength_a(200.0)
    along = np.fft.fftfreq(side, pixel_a)
    given: Any = lobato_table()[atomic_numbers["Pt"]], np.hypot(along, along[:, None]), 200.0
    factors = interaction_a(given[2]) * lobato(*given[:2])
    phase = fft.ifft2(np.asarray(factors)).real / pixel_a**2
    k = along[: side // 4]
    spectrum = fft.fft2(np.exp(1j * phase) - 1)[0, : len(k)] * pixel_a**2
    spectrum *= (
        np.exp(-2 * (np.pi * k) ** 2 * (RMS_A["Pt"] ** 2 + _CORE_A**2)) * 2 * np.pi * k * k[1]
    )
    depths_a = np.arange(_DEEPEST_A * _DEPTH_BINS_PER_A + 1) / _DEPTH_BINS_PER_A
    radii_a = np.sqrt((np.arange(_PAIR_BINS) + 0.5) * 9 / _PAIR_BINS)
    waves = spectrum * np.exp(-1j * np.pi * wavelength * np.outer(depths_a, k**2))
    table = np.log1p(waves @ special.j0(2 * np.pi * np.outer(k, radii_a)))
    table[:, -1] = 0
    return np.asarray(table.ravel(), np.complex64)
