"""Classical Heisenberg Monte Carlo on any bond list, and the Binder crossing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from ase.units import kB
from numpy.polynomial import Polynomial

from probegym.kernels.compmat import heisenberg
from probegym.kernels.compmat.bonds import Bonds
from probegym.physics.checks import numbers
from probegym.physics.compiling import chunk_jit
from probegym.physics.compmat.bonds import bond_rows
from probegym.physics.compmat.magnets import checked_magnet
from probegym.physics.errors import InputError
from probegym.physics.seeds import stream

MEV_PER_K = 1e3 * kB
MAX_SPINS, MAX_NEIGHBOURS = 2**25, 256
"""Sites times temperatures, and bonds of one site."""

_BLOCKS, _WARM_BLOCKS, _CHAINS = 16, 4, 16
_PILOT_SWEEPS, _WINDOWS = 320, 8
_CRITICAL_BINDER = 0.62
"""Near the value at the crossing in three dimensions. It only centres the search."""

_sample = chunk_jit(heisenberg.sample)


class Averages(NamedTuple):
    """At each temperature. The order parameter m is |Σ_i σ_i S_i| over its saturated value."""

    order: np.ndarray
    binder: np.ndarray
    """U = 1 − ⟨m⁴⟩/(3⟨m²⟩²): 2/3 in the ordered state and 4/9 in the paramagnet."""
    energy_mev: np.ndarray
    """Per site."""


class Crossing(NamedTuple):
    """The standard error is statistical: it leaves out the shift due to the finite sizes."""

    temperature_k: float
    error_k: float


def spin_monte_carlo(
    bonds: Bonds,
    exchange_mev: Any,
    spins: Any,
    temperatures_k: Any,
    size: int | Sequence[int],
    sweeps: int = 2000,
    seed: int = 0,
) -> Averages:
    """Thermal averages of classical spins under H = −2 Σ_{i>j} J_ij S_i·S_j.

    `spins` gives each site's length S, negative if it points down in the order to be measured.
    The cell repeats `size` times along each axis that a bond crosses. Each temperature has its own
    chain, which starts in that order and is given a quarter of `sweeps` more to settle.
    """
    temperatures = numbers("temperatures_k", temperatures_k)
    if not temperatures.size or temperatures.min() <= 0:
        raise InputError("temperatures_k must be positive.")
    box = _Box(bonds, exchange_mev, spins, size, temperatures.size)
    means = box.blocks(temperatures.ravel(), sweeps, seed).mean(0).reshape(4, *temperatures.shape)
    return Averages(means[0], _binder(means), means[3])


def binder_crossing(
    bonds: Bonds,
    exchange_mev: Any,
    spins: Any,
    sizes: tuple[int, int] = (6, 12),
    sweeps: int = 2000,
    seed: int = 0,
) -> Crossing:
    """The ordering temperature, where the Binder cumulants of two sizes cross.

    The arguments are those of `spin_monte_carlo`. Sixteen chains span a window that is moved until
    it holds the crossing; a parabola through the cumulants' difference locates it, and a
    jackknife over blocks of sweeps gives the error.
    """
    if np.shape(sizes) != (2,) or not sizes[0] < sizes[1]:
        raise InputError(f"sizes must be two numbers of cells, the smaller first; got {sizes}.")
    boxes = [_Box(bonds, exchange_mev, spins, size, _CHAINS) for size in sizes]
    if boxes[0].dimensions < 3:
        raise InputError("Heisenberg spins order above 0 K only if bonded in three dimensions.")
    steps, centre = np.linspace(-1, 1, _CHAINS), 0.3 * boxes[0].mean_field_k
    for number, span in enumerate((1.6, 0.2)):
        temperatures = centre * np.exp(span * steps)
        binder = _binder(
            boxes[0].blocks(temperatures, _PILOT_SWEEPS, seed, "search", number).mean(0)
        )
        centre = np.interp(-_CRITICAL_BINDER, np.sort(-binder), temperatures)
    width, effort = min(0.15, 1.8 * boxes[1].sites ** -0.47), min(sweeps, _PILOT_SWEEPS)
    for number in range(_WINDOWS):
        temperatures = centre * (1 + width * steps)
        small, large = (
            _binder(_left_out(box.blocks(temperatures, effort, seed, number, box.sites)))
            for box in boxes
        )
        roots = np.array([_root(steps, own) for own in large - small])
        found = centre * (1 + width * roots)
        centre = found.mean()
        if abs(roots).max() < 0.8 and 0.55 < large.mean() < 0.655:
            if effort == sweeps:
                return Crossing(float(centre), float(np.sqrt((_BLOCKS - 1) * found.var())))
            effort = sweeps
    raise InputError(
        "The Binder cumulants do not cross. Check that the signs of `spins` are those of the "
        "ordered state, or raise `sweeps`."
    )


def mean_field_temperature(bonds: Bonds, exchange_mev: Any, spins: Any) -> float:
    """In kelvin, for classical spins whose order repeats with the cell."""
    first, second = bond_rows(bonds).T[:2]
    coupling = np.zeros((bonds.sites, bonds.sites))
    np.add.at(coupling, (first, second), 2 * np.asarray(exchange_mev))
    lengths = np.abs(spins)
    return float(np.linalg.eigvalsh(coupling * np.outer(lengths, lengths))[-1] / 3 / MEV_PER_K)


class _Box:
    """A periodic supercell, coloured. Couplings are in units of the strongest."""

    def __init__(self, bonds: Bonds, exchange_mev: Any, spins: Any, size: Any, chains: int) -> None:
        exchange, spins = map(np.asarray, checked_magnet(bonds, exchange_mev, spins))
        if exchange.ndim != 1 or not exchange.any():
            raise InputError("Monte Carlo takes one set of exchange constants, not all zero.")
        rows, exchange = bond_rows(bonds)[exchange != 0], exchange[exchange != 0]
        crossed = rows[:, 2:].any(0)
        if np.shape(size) not in ((), crossed.shape) or numbers("size", size, "iu").min() < 1:
            raise InputError(f"size must be a number of cells, or one for each axis; got {size}.")
        shape = np.where(crossed, size, 1)
        if np.prod(shape, dtype=float) * bonds.sites * chains > MAX_SPINS:
            raise InputError(f"Sites times temperatures may be at most {MAX_SPINS:,}.")
        self.sites, self.dimensions = int(shape.prod()) * bonds.sites, int(crossed.sum())
        couplings = 2 * exchange * abs(spins[rows[:, 0]] * spins[rows[:, 1]])
        self.unit_mev = abs(couplings).max()
        strength = np.bincount(rows[:, 0], abs(couplings)).max()
        self.mean_field_k = strength / 3 / MEV_PER_K
        """Without frustration: an upper bound on the ordering temperature."""
        neighbours, table = _tiled(rows, couplings / self.unit_mev, bonds.sites, shape)
        weights = np.repeat(spins, shape.prod()) / (abs(spins).sum() * shape.prod())
        self.lattice = _coloured(neighbours, table, weights)

    def blocks(self, temperatures_k: np.ndarray, sweeps: int, *seed: Any) -> np.ndarray:
        """[block, quantity, temperature]: the means of m, m², m⁴ and the energy per site."""
        if not _BLOCKS <= numbers("sweeps", sweeps, "iu") <= 10**7:
            raise InputError(f"sweeps must be from {_BLOCKS} to 10,000,000; got {sweeps}.")
        kt = np.float32(temperatures_k * MEV_PER_K / self.unit_mev)
        start = np.zeros((len(self.lattice.weights), 3, len(temperatures_k)), np.float32)
        start[:, 2] = np.sign(np.asarray(self.lattice.weights))[:, None]
        spins, found, count = jnp.asarray(start), [], jnp.asarray(sweeps // _BLOCKS, jnp.int32)
        for block in range(_WARM_BLOCKS + _BLOCKS):
            spins, means = _sample(
                self.lattice, spins, jnp.asarray(kt), stream(*seed, block), count
            )
            found.append(np.asarray(means, float))
        scale = np.array([1, 1, 1, self.unit_mev / self.sites])
        return np.asarray(np.array(found[_WARM_BLOCKS:]) * scale[:, None])


def _tiled(
    rows: np.ndarray, couplings: np.ndarray, sites: int, shape: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[site, neighbour]: each site's neighbours and couplings in the supercell; −1 and 0 pad."""
    if ((rows[:, 0] == rows[:, 1]) & ~(rows[:, 2:] % shape).any(1)).any():
        raise InputError(f"In {shape.tolist()} cells a site is bonded to itself. Raise the size.")
    most = np.bincount(rows[:, 0]).max()
    if most > MAX_NEIGHBOURS:
        raise InputError(f"A site may have {MAX_NEIGHBOURS} bonds; one has {most}.")
    cells = np.indices(shape.tolist()).reshape(len(shape), -1)
    neighbours = np.full((sites, cells.shape[1], most), -1)
    table, used = np.zeros(neighbours.shape), np.zeros(sites, int)
    for (i, j, *offset), coupling in zip(rows, couplings, strict=True):
        cell = np.ravel_multi_index(tuple(cells + np.c_[offset]), tuple(shape), mode="wrap")
        neighbours[i, :, used[i]], table[i, :, used[i]] = j * len(cell) + cell, coupling
        used[i] += 1
    return neighbours.reshape(-1, most), table.reshape(-1, most)


def _coloured(neighbours: np.ndarray, table: np.ndarray, weights: np.ndarray) -> Any:
    """Greedily: each site takes the first colour that none of its neighbours has."""
    taken = [-1] * (len(neighbours) + 1)
    for site, others in enumerate(neighbours.tolist()):
        near = {taken[other] for other in others}
        taken[site] = next(colour for colour in range(len(near) + 1) if colour not in near)
    colour = np.array(taken[:-1])
    counts, place = np.bincount(colour), np.zeros(len(colour), np.int32)
    for own, count in enumerate(counts):
        place[colour == own] = own * counts.max() + np.arange(count)

    def placed(values: np.ndarray, dtype: Any) -> np.ndarray:
        out = np.zeros((len(counts) * counts.max(), *values.shape[1:]), dtype)
        out[place] = values
        return out

    tables = placed(place[neighbours], np.int32), placed(table, np.float32)
    first, second = (t.reshape(len(counts), counts.max(), -1).swapaxes(1, 2) for t in tables)
    return heisenberg.Colouring(*map(jnp.asarray, (first, second, placed(weights, np.float32))))


def _binder(means: np.ndarray) -> np.ndarray:
    return np.asarray(1 - means[2] / (3 * means[1] ** 2))


def _left_out(blocks: np.ndarray) -> np.ndarray:
    """[quantity, block, temperature]: the means without each block in turn."""
    return np.asarray((blocks.sum(0) - blocks) / (len(blocks) - 1)).swapaxes(0, 1)


def _root(steps: np.ndarray, difference: np.ndarray) -> float:
    """Where the fitted parabola falls through zero; ±1.5 if that is beyond the window."""
    curve = Polynomial.fit(steps, difference, 2)
    falling = [r.real for r in curve.roots() if not r.imag and curve.deriv()(r.real) < 0]
    return float(np.clip(falling[0], -1.5, 1.5) if falling else 1.5 * np.sign(difference.mean()))
