"""Images of a crystal with defects, from tabulated responses, at any position and pixel size."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, Int

from probegym.kernels.numerics import matmul, phasor


class LatticeImage(eqx.Module):
    """The perfect crystal's image, Re Σ c[v, u]·exp(2πi(gx[u]·x + gy[v]·y))."""

    gx_per_a: Float[Array, " u"]
    gy_per_a: Float[Array, " v"]
    coefficients: Complex[Array, "v u"]


class Stamps(eqx.Module):
    """What each variant of defect adds to the image: Σ_rank along_y(y)·along_x(x).

    A factor is Re Σ_h c[h]·exp(iπh·x/`radius_a`) within `radius_a` of its centre, and 0 beyond.
    """

    along_x: Complex[Array, "variant rank harmonic"]
    along_y: Complex[Array, "variant rank harmonic"]
    radius_a: Float[Array, ""]


class Modulation(eqx.Module):
    """Site s of cell [j, i] of a rectangular lattice adds `amounts[j, i, s]` times stamp s.

    `reach` is how many cells, along (x, y), can touch one grid of points.
    """

    stamps: Stamps
    sites_a: Float[Array, "site 2"]
    cell_a: Float[Array, "2"]
    amounts: Float[Array, "row column site"]
    reach: tuple[int, int] = eqx.field(static=True)


def render_lattice(
    lattice: LatticeImage, xs_a: Float[Array, " x"], ys_a: Float[Array, " y"]
) -> Float[Array, "y x"]:
    """The perfect crystal at a grid of points."""
    along_x = phasor(2 * jnp.pi * jnp.outer(lattice.gx_per_a, xs_a))
    along_y = phasor(2 * jnp.pi * jnp.outer(ys_a, lattice.gy_per_a))
    rows = matmul(along_y, lattice.coefficients)
    left, right = jnp.hstack([rows.real, -rows.imag]), jnp.vstack([along_x.real, along_x.imag])
    return matmul(left, right)


def render_stamps(
    stamps: Stamps,
    centres_a: Float[Array, "defect 2"],
    variants: Int[Array, " defect"],
    xs_a: Float[Array, " x"],
    ys_a: Float[Array, " y"],
) -> Float[Array, "y x"]:
    """The sum of the defects' stamps at a grid of points, as one matrix product."""
    along_x = _factors(stamps.along_x[variants], stamps.radius_a, centres_a[:, 0], xs_a)
    along_y = _factors(stamps.along_y[variants], stamps.radius_a, centres_a[:, 1], ys_a)
    return _summed(along_y, along_x)


def render_modulation(
    modulation: Modulation, xs_a: Float[Array, " x"], ys_a: Float[Array, " y"]
) -> Float[Array, "y x"]:
    """The sum over all sites at a rising grid of points. Cells of a row share their y factors."""
    stamps, sites = modulation.stamps, len(modulation.sites_a)

    def along(axis: int, table: Array, points_a: Array) -> tuple[Array, Array]:
        count, step_a = modulation.reach[axis], modulation.cell_a[axis]
        first = jnp.floor((points_a[0] - stamps.radius_a) / step_a)
        first = jnp.clip(first, 0, modulation.amounts.shape[1 - axis] - count)
        centres_a = modulation.sites_a[:, axis, None] + step_a * jnp.arange(count)[None]
        factors = _factors(
            jnp.repeat(table, count, axis=0),
            stamps.radius_a,
            centres_a.ravel(),
            points_a - first * step_a,
        )
        return first.astype(jnp.int32), factors.reshape(sites, count, -1)

    (i, along_x), (j, along_y) = along(0, stamps.along_x, xs_a), along(1, stamps.along_y, ys_a)
    size = (*modulation.reach[::-1], sites)
    amounts = jax.lax.dynamic_slice(modulation.amounts, (j, i, jnp.int32(0)), size)
    rows = matmul(amounts.transpose(2, 0, 1).astype(xs_a.dtype), along_x)
    return _summed(along_y.reshape(-1, len(ys_a)), rows.reshape(-1, len(xs_a)))


def interpolate(
    image: Float[Array, "row column"], xs_px: Float[Array, " x"], ys_px: Float[Array, " y"]
) -> Float[Array, "y x"]:
    """Cubic convolution at a grid of points inside the image; exact on whole pixels."""

    def weights(points: Array, count: int) -> Array:
        return cubic_weight(points[:, None] - jnp.arange(count, dtype=points.dtype)[None])

    rows = matmul(weights(ys_px, image.shape[0]), image)
    return matmul(rows, weights(xs_px, image.shape[1]).T)


def cubic_weight(offset_px: Array) -> Array:
    """Keys's kernel with a = −½, IEEE Trans. ASSP 29, 1153 (1981)."""
    t = jnp.minimum(abs(offset_px), 2)
    return jnp.where(t < 1, (1.5 * t - 2.5) * t**2 + 1, ((2.5 - 0.5 * t) * t - 4) * t + 2)


def _factors(
    table: Complex[Array, "n rank harmonic"], radius_a: Array, centres_a: Array, points_a: Array
) -> Float[Array, "n rank point"]:
    """A matrix product and a mask, which is several times faster than looking values up."""
    k = jnp.pi * jnp.arange(table.shape[2], dtype=points_a.dtype) / radius_a
    shifted = table * phasor(-centres_a[:, None, None] * k[None, None])
    waves = phasor(jnp.outer(k, points_a))
    values = matmul(
        jnp.concatenate([shifted.real, -shifted.imag], axis=2).reshape(-1, 2 * len(k)),
        jnp.concatenate([waves.real, waves.imag]),
    ).reshape(*table.shape[:2], -1)
    return jnp.where(abs(points_a[None, None] - centres_a[:, None, None]) < radius_a, values, 0)


def _summed(along_y: Float[Array, "... y"], along_x: Float[Array, "... x"]) -> Float[Array, "y x"]:
    left, right = (factor.reshape(-1, factor.shape[-1]) for factor in (along_y, along_x))
    return matmul(left.T, right)
