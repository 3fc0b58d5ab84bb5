"""The height of a surface, as one apex sees it: steps, lattice, herringbone and bumps."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from probegym.kernels.batching import settled, sum_wanted
from probegym.kernels.numerics import Number
from probegym.kernels.trigonometry import sin_and_cos_exactly

Points = Float[Array, "point 2"]
_REACH = 4.5
"""In widths, beyond which a bump is left out."""


class Terrain(eqx.Module):
    """Terraces that rise by `step_nm` at each of the sorted `edges_nm`, along the direction `rise`.

    The edges meander together: a row of `meander` is an amplitude, a wavenumber and a phase. The
    first and the last edge lie out of reach. `level` counts the edges below zero height.
    """

    edges_nm: Float[Array, " edge"]
    rise: Number
    meander: Float[Array, "wave 3"]
    step_nm: Number
    level: Number
    tilt: Float[Array, "2"]
    lattice_nm: Number
    lattice_angle: Number
    corrugation_nm: Number


class Herringbone(eqx.Module):
    """Voronoi domains about a jittered square grid, which repeats.

    A cell of `domains` holds its seed's place in the cell, from 0 to 1, the angle of its stripes'
    normal, and their two phases in turns. After Barth et al., Phys. Rev. B 42, 9307 (1990).
    """

    domains: Float[Array, "cell cell 5"]
    spacing_nm: Number
    period_nm: Number
    chevron_nm: Number
    arm_angle: Number
    amplitude_nm: Number
    second_harmonic: Number
    wall_nm: Number


class Surface(eqx.Module):
    """A row of `bumps` is x, y, a height, 0 if it is unused, and a width."""

    terrain: Terrain
    bumps: Float[Array, "bump 4"]
    herringbone: Herringbone | None = None


class Blur(NamedTuple):
    """Gaussian widths: the tip's, for shapes, and its apex's, for waves."""

    shapes_nm: Number
    waves_nm: Number


def terrace(terrain: Terrain, points: Points) -> tuple[Array, Array, Array]:
    """Each point's level, and its distance to the step that descends and the one that ascends."""
    across, along = _rotated(points, terrain.rise)
    slope = jnp.zeros_like(along)
    for amplitude, wavenumber, phase in terrain.meander:
        sin, cos = sin_and_cos_exactly(wavenumber * along + phase)
        across, slope = across - amplitude * sin, slope + amplitude * wavenumber * cos
    across, edges = settled(across), terrain.edges_nm
    index = jnp.searchsorted(edges, across, method="scan_unrolled").clip(1, len(edges) - 1)
    scale = jax.lax.rsqrt(1 + slope**2)
    return (
        index - terrain.level,
        (across - edges[index - 1]) * scale,
        (edges[index] - across) * scale,
    )


def domain(herringbone: Herringbone, points: Points) -> tuple[Array, Array]:
    """Each point's row of `domains`, as [5, point], and its distance to the nearest wall."""
    side, table = len(herringbone.domains), herringbone.domains.reshape(-1, 5).T
    x, y = (points[:, i] / herringbone.spacing_nm for i in (0, 1))
    seeds = []
    for column, row in (
        (jnp.floor(x) + i, jnp.floor(y) + j) for i in (-1, 0, 1) for j in (-1, 0, 1)
    ):
        cell = (row.astype(int) % side) * side + column.astype(int) % side
        seeds.append((*settled((column + table[0][cell] - x, row + table[1][cell] - y)), cell))
    own = seeds[0]
    for seed in seeds[1:]:
        nearer = seed[0] ** 2 + seed[1] ** 2 < own[0] ** 2 + own[1] ** 2
        own = tuple(jnp.where(nearer, new, old) for new, old in zip(seed, own, strict=True))  # type: ignore[assignment]
    wall = jnp.ones_like(x)
    for u, v, cell in seeds:
        apart = jax.lax.rsqrt((u - own[0]) ** 2 + (v - own[1]) ** 2 + 1e-12)
        halfway = (u**2 + v**2 - own[0] ** 2 - own[1] ** 2) * apart / 2
        wall = jnp.where(cell == own[2], wall, jnp.minimum(wall, halfway))
    return jnp.stack([column[own[2]] for column in table]), wall * herringbone.spacing_nm


def zigzag(turns: Any, chevron_nm: Number, arm_angle: Number) -> Any:
    """A triangle wave of slope ±tan(arm_angle), so many chevrons along, in NumPy or in JAX."""
    xp = turns.__array_namespace__()
    return (abs(turns - xp.floor(turns + 0.5)) - 0.25) * chevron_nm * xp.tan(arm_angle)


def stripes(herringbone: Herringbone, points: Points, blur_nm: Number) -> Array:
    """A (cos ψ + h₂ cos 2ψ)(1 − ½ exp(−d²/2w²)), with ψ = 2π(u + zigzag(v))/T."""
    (_, _, angle, phase, turn), wall = domain(herringbone, points)
    across, along = _rotated(points, angle)
    wavenumber, chevron = 2 * math.pi / herringbone.period_nm, herringbone.chevron_nm
    bent = across + zigzag((along + turn * chevron) / chevron, chevron, herringbone.arm_angle)
    cos = sin_and_cos_exactly(wavenumber * bent + 2 * math.pi * phase)[1]
    first = jnp.exp(-((wavenumber * blur_nm) ** 2) / 2)
    waves = first * cos + first**4 * herringbone.second_harmonic * (2 * cos**2 - 1)
    faded = 1 - jnp.exp(-((wall / herringbone.wall_nm) ** 2) / 2) / 2
    return jnp.asarray(herringbone.amplitude_nm * waves * faded)


def lattice(terrain: Terrain, points: Points, blur_nm: Number) -> Array:
    """The close-packed atoms, `corrugation_nm` from top to hollow. Adatoms sit in hollows, one of
    which is at the origin."""
    wavenumber = 4 * math.pi / (math.sqrt(3) * terrain.lattice_nm)
    turned = (terrain.lattice_angle + math.pi / 2 + n * 2 * math.pi / 3 for n in range(3))
    phases = (wavenumber * _rotated(points, angle)[0] + 2 * math.pi / 3 for angle in turned)
    scale = terrain.corrugation_nm / 4.5 * jnp.exp(-((wavenumber * blur_nm) ** 2) / 2)
    return jnp.asarray(scale * sum(sin_and_cos_exactly(phase)[1] for phase in phases))


def ground(surface: Surface, points: Points, blur_nm: Number) -> Array:
    """Steps, tilt and bumps, blurred by a Gaussian."""
    terrain, (x, y) = surface.terrain, points.T
    level, down, up = terrace(terrain, points)
    below, above = (jax.lax.erf(d / (math.sqrt(2) * blur_nm)) for d in (down, up))
    plane = terrain.tilt[0] * x + terrain.tilt[1] * y

    def bump(row: Array) -> Array:
        variance = row[3] ** 2 + blur_nm**2
        squares = (x - row[0]) ** 2 + (y - row[1]) ** 2
        return jnp.asarray(row[2] * row[3] ** 2 / variance * jnp.exp(squares * (-0.5 / variance)))

    bumps = surface.bumps
    wanted = (bumps[:, 2] != 0) & near(
        bumps[:, :2], points, _REACH * jnp.hypot(bumps[:, 3], blur_nm)
    )
    steps = terrain.step_nm * (level + (below - above) / 2)
    return jnp.asarray(steps + plane + sum_wanted(bump, bumps, wanted))


def heights(surface: Surface, points: Points, blur: Blur) -> Array:
    """All of it, without standing waves."""
    total = ground(surface, points, blur.shapes_nm) + lattice(
        surface.terrain, points, blur.waves_nm
    )
    if surface.herringbone is None:
        return total
    return total + stripes(surface.herringbone, points, blur.waves_nm)


def near(places: Any, points: Any, reach_nm: Number) -> Any:
    """Which of [place, 2] lie within reach of the box about [point, 2], in NumPy or in JAX."""
    x, y = (
        (own.min() - place).clip(0) + (place - own.max()).clip(0)
        for place, own in zip(places.T, points.T, strict=True)
    )
    return x**2 + y**2 < reach_nm**2


def _rotated(points: Points, angle: Number) -> tuple[Array, Array]:
    sin, cos = sin_and_cos_exactly(jnp.asarray(angle, points.dtype))
    return points[:, 0] * cos + points[:, 1] * sin, points[:, 1] * cos - points[:, 0] * sin
