"""Eigenvalues of many small Hermitian matrices, with the batch as the last axis.

A Hermitian X + iY is packed as the real matrix X + Y: its symmetric part is X and the rest is Y.
That halves the memory and the arithmetic, and keeps a CPU's vector units on real numbers.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from probegym.kernels.batching import map_lines, settled
from probegym.kernels.numerics import matmul

Packed = Float[Array, "n n batch"]
Vector = tuple[Array, Array]
"""Real and imaginary parts, each [n, batch]."""

ALWAYS_WRITTEN_OUT, _LARGEST, _FEWEST = 4, 16, 64


def chunk_size(n: int) -> int:
    """How many n × n matrices stay in a core's cache."""
    return max(1, min(512, 2**14 // n**2))


def over_wavevectors(solve: Callable[[Array], Array], k: Float[Array, "*k axis"], n: int) -> Array:
    """[*k, n] from `solve`, which takes a chunk [point, axis] and gives [n, point]."""
    points = k.reshape(-1, k.shape[-1])
    found = map_lines(solve, [points], min(len(points), chunk_size(n)))
    return found.T.reshape(*k.shape[:-1], n)


def pack(matrices: Complex[Array, "batch n n"]) -> Packed:
    return jnp.moveaxis(matrices.real + matrices.imag, 0, -1)


def unpack(packed: Packed) -> Complex[Array, "batch n n"]:
    own = jnp.moveaxis(packed, -1, 0)
    return jax.lax.complex(own + own.mT, own - own.mT) / 2


@jax.custom_jvp
def eigenvalues(packed: Packed) -> Float[Array, "n batch"]:
    """In rising order, to a few rounding errors of the largest.

    Householder reflections make each matrix tridiagonal, and its Sturm sequence is bisected. At a
    degeneracy the derivative holds for changes that keep it, and for sums over its levels.
    """
    n = len(packed)
    if n == 1:
        return packed[0]
    if n == 2:
        mean, half = (packed[0, 0] + packed[1, 1]) / 2, (packed[0, 0] - packed[1, 1]) / 2
        root = jnp.sqrt(half**2 + (packed[0, 1] ** 2 + packed[1, 0] ** 2) / 2)
        return jnp.stack([mean - root, mean + root])
    if not _is_written_out(packed):
        values: Array = jax.lax.map(jnp.linalg.eigvalsh, unpack(packed))
        return values.T
    norm = jnp.sqrt(_total(_total(packed**2)))
    scale = jnp.where(norm == 0, 1, norm)[None]
    return _bisect(*_tridiagonal(packed / scale[None])) * norm[None]


@eigenvalues.defjvp
def _first_order(primals: tuple[Packed], tangents: tuple[Packed]) -> tuple[Array, Array]:
    vectors = jax.lax.map(jnp.linalg.eigh, unpack(primals[0]))[1]
    change = unpack(tangents[0])
    shifts = jnp.einsum("bin,bij,bjn->nb", vectors.conj(), change, vectors, precision="highest")
    return eigenvalues(primals[0]), shifts.real


def signed_form(
    packed: Packed, signs: Float[Array, " n"], noise: Array
) -> tuple[Packed, Bool[Array, " batch"]]:
    """L†σL for H = LL†, which has the eigenvalues of σH; and whether H is positive semidefinite.

    Pivots are kept above `noise`, the rounding error of H, so that H may be singular.
    """
    n, pivots = len(packed), []
    if not _is_written_out(packed):
        shift = 2 * n**0.5 * noise * jnp.eye(n, dtype=packed.dtype)[None]
        lower = jax.lax.map(jnp.linalg.cholesky, unpack(packed) + shift)
        whole = matmul(lower.conj().mT * signs[None, None], lower)
        return pack(whole), jnp.isfinite(lower).all((1, 2))
    columns: list[Vector] = []
    for j in range(n):
        real, imag = _column(packed[j:, j:])
        for a, b in ((a[j - n :], b[j - n :]) for a, b in columns):
            real, imag = real - a * a[:1] - b * b[:1], imag - b * a[:1] + a * b[:1]
        real, imag = settled((real, imag))
        pivots.append(real[0])
        root = jnp.sqrt(jnp.maximum(real[:1], noise))
        columns.append(settled((jnp.concatenate([root, real[1:] / root]), imag / root)))
    real, imag = (
        settled(jnp.stack([jnp.pad(own, ((n - len(own), 0), (0, 0))) for own in part]))
        for part in zip(*columns, strict=True)
    )
    rows = [(real[:, i], -imag[:, i]) for i in range(n)]
    form = _total([signs[i] * _outer(row, row) for i, row in enumerate(rows)])
    return settled(form), jnp.stack(pivots).min(0) > -64 * n * noise


def _tridiagonal(rest: Packed) -> tuple[Array, Array]:
    """The diagonal, and the squares beside it, for matrices of norm at most 1."""
    eps, diagonal, squares = np.finfo(rest.dtype).eps, [], []
    while len(rest) > 2:
        rest = settled(rest)
        x = [own[1:] for own in _column(rest)]
        square = settled(_total(x[0] ** 2 + x[1] ** 2))
        diagonal.append(rest[0, 0])
        squares.append(square)
        rest = rest[1:, 1:]
        norm, lead = jnp.sqrt(square), jnp.sqrt(x[0][0] ** 2 + x[1][0] ** 2)
        stretch = norm / jnp.maximum(lead, eps**2)
        extra = jnp.where(lead < eps**2, norm, x[0][0] * stretch), x[1][0] * stretch
        # With v†v = 2, the reflection is 1 − vv†; a column that is already zero gets none.
        scale = jnp.where(norm < eps, 0, jax.lax.rsqrt(square + lead * norm))[None]
        top = (jnp.arange(len(rest)) == 0)[:, None]
        v = settled([(a + top * b[None]) * scale for a, b in zip(x, extra, strict=True)])
        terms = list(
            zip(
                rest.swapaxes(0, 1),
                rest,
                (v[0] + v[1])[:, None],
                (v[0] - v[1])[:, None],
                strict=True,
            )
        )
        real = settled(_total([down * m + along * s for down, along, s, m in terms]) / 2)
        imag = settled(_total([down * s - along * m for down, along, s, m in terms]) / 2)
        half = settled(_total(v[0] * real + v[1] * imag) / 2)[None]
        q = settled((real - half * v[0], imag - half * v[1]))
        rest = rest - _outer((v[0], v[1]), q) - _outer(q, (v[0], v[1]))
    squares.append((rest[0, 1] ** 2 + rest[1, 0] ** 2) / 2)
    return jnp.stack([*diagonal, rest[0, 0], rest[1, 1]]), jnp.stack(squares)


def _bisect(diagonal: Array, squares: Array) -> Array:
    """All eigenvalues at once: as many lie below x as the minors of T − x change sign."""
    n, info = len(diagonal), np.finfo(diagonal.dtype)
    index = jnp.arange(n, dtype=diagonal.dtype)[:, None]
    # The scale keeps a product of 16 factors within float64's range. With no square zero, a minor
    # that vanishes does not take the later ones with it.
    scale = 2.0**24
    diagonal, squares = settled((scale * diagonal, scale**2 * jnp.maximum(squares, info.eps**4)))

    def halve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        x, step = state
        before, minor = jnp.ones_like(x), diagonal[0][None] - x
        below = (minor < 0).astype(x.dtype)
        for d, e in zip(diagonal[1:, None], squares[:, None], strict=True):
            if info.bits == 64:
                before, minor = minor, (d - x) * minor - e * before
            else:  # Ratios of minors need a division, and fit float32's range.
                minor = d - x - e / minor
            below = jnp.where((minor < 0) != (before < 0), below + 1, below)
        return jnp.where(below > index, x - step, x + step), step / 2

    start = jnp.zeros_like(diagonal), jnp.asarray(scale / 2, diagonal.dtype)
    return jnp.asarray(jax.lax.fori_loop(0, info.nmant, halve, start)[0] / scale)


def _is_written_out(packed: Packed) -> bool:
    """If not, LAPACK takes one matrix at a time: slower, but the program compiles at once."""
    n = len(packed)
    return n <= ALWAYS_WRITTEN_OUT or (n <= _LARGEST and packed.shape[-1] >= _FEWEST)


def _column(packed: Packed) -> Vector:
    down, along = packed[:, 0], packed[0]
    return (down + along) / 2, (down - along) / 2


def _outer(u: Vector, v: Vector) -> Packed:
    """The real part of uv† plus its imaginary part."""
    return (u[0] + u[1])[:, None] * v[0][None] + (u[1] - u[0])[:, None] * v[1][None]


def _total(rows: Array | list[Array]) -> Array:
    """Over the first axis, written out so that it fuses with what comes before."""
    return sum(rows[1:], rows[0])
