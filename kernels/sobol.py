"""Scrambled Sobol points: each is uniform, and together they are spread more evenly than chance.

The direction numbers are Joe and Kuo's, SIAM J. Sci. Comput. 30, 2635 (2008). The scrambling is
Owen's, by hashing (Burley, JCGT 9, 1, 2020, with the multipliers that N. Vegdahl published).
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from probegym.kernels.batching import settled

_POLYNOMIALS = (
    (0, (1,)),
    (1, (1, 3)),
    (1, (1, 3, 1)),
    (2, (1, 1, 1)),
    (1, (1, 1, 3, 3)),
    (4, (1, 3, 5, 13)),
    (2, (1, 1, 5, 5, 17)),
    (4, (1, 1, 5, 5, 5)),
    (7, (1, 1, 7, 11, 19)),
    (11, (1, 1, 5, 1, 1)),
    (13, (1, 1, 1, 3, 11)),
    (14, (1, 3, 5, 5, 31)),
)
DIMENSIONS = 1 + len(_POLYNOMIALS)
"""Further dimensions are plainly random."""


def uniform(
    seeds: UInt32[Array, "row 2"], first: UInt32[Array, " row"], width: int, dimension: int
) -> Float[Array, "row width"]:
    """One coordinate, strictly between 0 and 1, of the points `first` to `first + width`.

    `width` is a power of two that divides `first`. Rows with equal seeds continue one sequence;
    rows with different seeds are independent.
    """
    salt = np.uint32(0x9E3779B9 * (dimension + 1) % 2**32)
    shift = mix(seeds[:, :1] + mix(seeds[:, 1:] ^ salt))
    odd = mix(seeds[:, 1:] + shift) | np.uint32(1)
    if dimension < DIMENSIONS:
        bits = mirrored_points(first, width, dimension)
        bits = ((bits ^ bits * np.uint32(0x3D20ADEA)) + shift) * odd
        for factor in (0x05526C56, 0x53A22864):
            bits ^= bits * np.uint32(factor)
        bits = _mirror(bits)
    else:
        bits = mix(mix(first[:, None] + np.arange(width, dtype=np.uint32)[None] ^ shift) + odd)
    return settled(((bits >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23)


def mirrored_points(first: UInt32[Array, " row"], width: int, dimension: int) -> Array:
    """Unscrambled coordinates, with the most significant binary digit in the lowest bit."""
    directions, places = _directions(dimension), np.arange(32, dtype=np.uint32)
    low = np.arange(width, dtype=np.uint32)[:, None] >> places & 1
    high = (first[:, None] >> places[None] & 1) * directions[None]
    offset: Array = jax.lax.reduce(high, np.uint32(0), jax.lax.bitwise_xor, (1,))
    return offset[:, None] ^ np.bitwise_xor.reduce(low * directions, axis=1)[None]  # type: ignore[no-any-return]


def mix(word: Array) -> Array:
    """A one-to-one hash of 32 bits, with MurmurHash3's constants."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        word = (word ^ word >> shift) * np.uint32(factor)
    return word ^ word >> 16


@functools.cache
def _directions(dimension: int) -> np.ndarray:
    numbers = [1] * 32
    if dimension:
        coefficients, start = _POLYNOMIALS[dimension - 1]
        numbers, degree = list(start), len(start)
        while len(numbers) < 32:
            new = numbers[-degree] ^ numbers[-degree] << degree
            for k in range(1, degree):
                new ^= (coefficients >> degree - 1 - k & 1) * numbers[-k] << k
            numbers.append(new)
    return np.array([int(f"{m:0{k + 1}b}"[::-1], 2) for k, m in enumerate(numbers)], np.uint32)


def _mirror(bits: Array) -> Array:
    for shift, mask in ((1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F), (8, 0x00FF00FF)):
        bits = bits >> shift & np.uint32(mask) | (bits & np.uint32(mask)) << shift
    return bits >> 16 | bits << 16
