"""A surface band's dispersion, from its standing waves beside a step."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, optimize, special

from probegym.analysts.stm import images
from probegym.analysts.stm.fitting import fit
from probegym.kernels.stm.surface_state import ROOT_2M, Band, at_step, density
from probegym.physics.errors import InputError
from probegym.physics.stm.data import Frame, Spectrum

_KAPPA = 10.5
_STEP_NM = 0.1
_NEAREST_NM, _FARTHEST_NM = 1.0, 12.0


class Edge(NamedTuple):
    """A point on a step, and the direction in which the step rises."""

    point_nm: np.ndarray
    normal: np.ndarray


class Dispersion(NamedTuple):
    """E = E₀ + ħ²k²/2m*. `wavenumbers` are each bias's own, in 1/nm, or NaN where it has no wave.

    `explained` is the share of the ripples' variance that the parabola accounts for.
    """

    bottom_mev: float
    mass: float
    explained: float
    biases_v: np.ndarray
    wavenumbers: np.ndarray


def step_pixels(frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """The places on the frame's steps, and the slope at each, both [pixel, 2]."""
    z, raster = images.without_plane(1e9 * frame.image("z").astype(float)), frame.raster
    width_nm = max(0.25, float(raster.pixel_nm.max()))
    down, across = (images.smoothed(frame, z, width_nm, order) for order in ((1, 0), (0, 1)))
    slopes = np.stack([across, -down], -1) / raster.pixel_nm @ raster.axes
    steep = np.hypot(slopes[..., 0], slopes[..., 1])
    labels, count = ndimage.label(steep > 0.4 * _STEP_NM / (width_nm + 0.2), np.ones((3, 3)))
    # The slopes of a bump cancel, and those of a step do not.
    x, y, total = (
        np.bincount(labels.ravel(), own.ravel(), count + 1)
        for own in (*slopes.transpose(2, 0, 1), steep)
    )
    steps = (np.hypot(x, y) > 0.7 * total) & (total * raster.pixel_nm.prod() > 3 * _STEP_NM)
    chosen = steps[labels] & (labels > 0)
    return images.places(frame)[chosen], slopes[chosen]


def find_edge(frame: Frame, near_nm: np.ndarray | None = None, reach_nm: float = 5.0) -> Edge:
    """The straight line of the step nearest to a point, by default the frame's centre."""
    points, slopes = step_pixels(frame)
    if not len(points):
        raise InputError("The frame shows no step of 0.1 nm or more.")
    near_nm = np.array(frame.raster.center_nm) if near_nm is None else near_nm
    point = points[np.hypot(*(points - near_nm).T).argmin()]
    normal = slopes[np.hypot(*(points - point).T) < 1.5].sum(0)
    for _ in range(3):
        normal /= np.hypot(*normal)
        own = (np.hypot(*(points - point).T) < reach_nm) & (abs((points - point) @ normal) < 1.5)
        weights = (slopes[own] @ normal).clip(0) ** 4
        middle = weights @ points[own] / weights.sum()
        line = np.linalg.eigh(np.cov(points[own].T, aweights=weights))[1][:, 0]
        normal = line * np.sign(line @ normal)
        point = point + ((middle - point) @ normal) * normal
    return Edge(near_nm + ((point - near_nm) @ normal) * normal, normal)


def from_spectra(spectra: Sequence[Spectrum], distances_nm: np.ndarray | None = None) -> Dispersion:
    """From bias spectra along a line that leads away from a step. Without their distances, the step
    is taken to lie 1 nm beyond the end at which the spectra differ most."""
    biases = spectra[0]["v"]
    if len(spectra) < 8 or any(
        not np.array_equal(own["v"].round(6), biases.round(6)) for own in spectra
    ):
        raise InputError("A dispersion needs 8 or more spectra along a line, over the same biases.")
    points = np.array([own.position_nm for own in spectra])
    if not np.isfinite(points).all() or np.ptp(points, axis=0).max() < 2:
        raise InputError("A dispersion needs spectra with their places, over 2 nm or more.")
    slopes = np.array([conductance(own) for own in spectra])
    slopes = slopes / slopes.mean(1, keepdims=True)
    if distances_nm is not None:
        return fit_step(distances_nm, biases, slopes.T)
    along = (points - points.mean(0)) @ np.linalg.svd(points - points.mean(0), full_matrices=False)[
        2
    ][0]
    along *= -np.sign(along @ ((slopes - slopes.mean(0)) ** 2).sum(1)) or 1
    return fit_dispersion(along - along.min() + _NEAREST_NM, biases, slopes.T)


def from_maps(frames: Sequence[Frame]) -> Dispersion:
    """From dI/dV maps across a step, on its wider side. Each map's own Z undoes the setpoint
    effect."""
    if len({round(own.bias_v, 3) for own in frames}) < 3:
        raise InputError("A dispersion needs dI/dV maps at 3 or more biases.")
    bins, profiles, side = np.arange(_NEAREST_NM, _FARTHEST_NM, 0.15), [], 0.0
    for frame in frames:
        edge, points = find_edge(frame), images.places(frame)
        across = (points - edge.point_nm) @ edge.normal
        beside = abs((points - edge.point_nm) @ (edge.normal[::-1] * (1, -1))) < 5
        others = (step_pixels(frame)[0] - edge.point_nm) @ edge.normal
        room = {
            s: min((s * across).max(), *(s * others[s * others > 3] - 1), np.inf) for s in (1, -1)
        }
        side = side or max(room, key=room.__getitem__)
        own = beside & (side * across > bins[0]) & (side * across < min(room[int(side)], bins[-1]))
        design = np.column_stack([points[own] - edge.point_nm, np.ones(own.sum())])
        z = images.heights(frame)[own]
        z -= design @ np.linalg.lstsq(design, z)[0]
        slope = frame.image("didv")[own] * np.exp(2 * _KAPPA * z * frame.feedback)
        index = np.digitize(side * across[own], bins)
        counts = np.bincount(index, minlength=len(bins))[1:]
        profiles.append(np.bincount(index, slope, len(bins))[1:] / np.where(counts, counts, np.nan))
    whole = np.isfinite(profiles).all(0)
    biases = np.array([own.bias_v for own in frames])
    return fit_dispersion((bins[1:] - 0.075)[whole], biases, np.array(profiles)[:, whole])


def fit_step(distances_nm: np.ndarray, biases_v: np.ndarray, slopes: np.ndarray) -> Dispersion:
    """`fit_dispersion`, refined by gradient through the kernel of a step's standing waves.

    There all biases share one phase, so the waves of other scatterers average out.
    """
    first, smooth = fit_dispersion(distances_nm, biases_v, slopes), _smooth(distances_nm)
    data = distances_nm, biases_v, smooth, _ripples(slopes, smooth)
    start = [first.bottom_mev / 1e3, first.mass, 0.006, 0.018, 0.4, np.pi, 0]
    bounds = np.transpose([(-9, 9), (0, 9), (0, 0.2), (0, 0.5), (-2, 2), (-9, 15), (-0.5, 0.5)])
    bottom_ev, mass = fit(_step_misses, start, *data, bounds=tuple(bounds))[0][:2].tolist()
    return first._replace(bottom_mev=1e3 * bottom_ev, mass=mass)


def _step_misses(p: Any, distances_nm: Any, biases_v: Any, smooth: Any, ripples: Any) -> Any:
    band = Band(p[0], p[1], p[2], p[3], step_reflections=(p[4], 0), step_phases=(p[5], 0))
    waves = at_step(band, biases_v[:, None], distances_nm[None] + p[6], 0)
    states = density(band, biases_v[:, None], waves)
    return (_ripples(states / states.mean(0, keepdims=True), smooth) - ripples).ravel()


def _smooth(distances_nm: np.ndarray) -> np.ndarray:
    """A basis of what is no wave."""
    return np.linalg.qr(np.stack([distances_nm**n for n in (-1, 0, 1)], 1))[0]


def _ripples(slopes: Any, smooth: Any) -> Any:
    own = slopes / slopes.mean(1, keepdims=True)
    along = (own[..., None] * smooth[None]).sum(1, keepdims=True)
    return own - (along * smooth[None]).sum(2)


def conductance(spectrum: Spectrum) -> np.ndarray:
    """The lock-in's signal, or else the slope of the current; positive, and of any scale."""
    own = spectrum["didv"] if spectrum.sweeps("didv") else np.gradient(spectrum["i"], spectrum["v"])
    if not np.isfinite(own).all() or not own.any():
        raise InputError("A spectrum has gaps or no signal. Give whole sweeps.")
    return np.asarray(own * np.sign(own.mean()))


def fit_dispersion(
    distances_nm: np.ndarray, biases_v: np.ndarray, slopes: np.ndarray
) -> Dispersion:
    """`slopes` is dI/dV as [bias, distance]. Each bias has its own amplitude and phase of J₀ and
    Y₀, and the parabola is the one along which they explain the most."""
    if len(distances_nm) < 8:
        raise InputError("A dispersion needs 8 or more distances from the step.")
    most = np.pi / 2 / np.quantile(np.diff(np.sort(distances_nm)), 0.75).clip(0.1)
    wavenumbers = np.arange(np.pi / np.ptp(distances_nm), min(most, 6), 0.004)
    smooth = _smooth(distances_nm)
    x = 2 * wavenumbers[:, None] * distances_nm
    waves = np.stack([special.j0(x), special.y0(x)], -1)
    basis = np.linalg.qr(waves - smooth @ (smooth.T @ waves))[0]
    ripples = _ripples(slopes, smooth)
    power = ((ripples @ basis) ** 2).sum(-1).T

    def along(bottom_ev: np.ndarray, mass: np.ndarray) -> np.ndarray:
        k = ROOT_2M * np.sqrt(abs(mass[..., None]) * (biases_v - bottom_ev[..., None]).clip(0))
        index = (k - wavenumbers[0]) / 0.004
        rows = np.broadcast_to(np.arange(len(biases_v)), index.shape)
        return np.asarray(ndimage.map_coordinates(power, [rows, index], order=1).sum(-1))

    bottoms = np.linspace(biases_v.min() - 0.4, biases_v.max(), 120)
    trials = np.meshgrid(bottoms, np.geomspace(0.1, 1.5, 110))
    start = [own.flat[along(*trials).argmax()] for own in trials]
    total = max(float((ripples**2).sum()), 1e-300)
    best = optimize.minimize(
        lambda p: -along(p[:1], p[1:])[0] / total, start, method="Nelder-Mead", tol=1e-6
    )
    explained, chance = -float(best.fun), 2 / (len(distances_nm) - 3)
    # Noise lets any parabola explain `chance`, and the best of many a few of its spreads more.
    needed = chance * (1 + 7 / np.sqrt(len(biases_v))) + 0.1
    if explained < needed or not (bottoms[0] < best.x[0] and 0.1 < best.x[1] < 1.5):
        raise InputError(
            f"No band shows: a parabola explains {explained:.0%} of the ripples, and "
            f"{min(needed, 1):.0%} are needed. Take more places, or integrate for longer."
        )
    clear = (power.max(1) > 0.4 * (ripples**2).sum(1)) & (biases_v > best.x[0])
    own = np.where(clear, wavenumbers[power.argmax(1)], np.nan)
    return Dispersion(1e3 * float(best.x[0]), abs(float(best.x[1])), explained, biases_v, own)
