"""Random streams. Each is named by seed and purpose, never by a place in a batch."""

import hmac
import zlib

import jax
import numpy as np
from jaxtyping import Array

from probegym.physics.checks import whole
from probegym.physics.errors import InputError, unknown_name

SEED_LIMIT = 2**32
SPLITS = ("train", "heldout")


def check_seed(seed: int) -> int:
    """Refuse what JAX would fold onto another seed."""
    return whole("A seed", seed, 0, SEED_LIMIT - 1)


def parse_seeds(text: str) -> range:
    """One seed, or A:B for those from A up to, not including, B."""
    first, colon, last = (part.strip() for part in text.partition(":"))
    if not first.isdecimal() or (
        colon and not (last.isdecimal() and int(first) < int(last) <= SEED_LIMIT)
    ):
        raise InputError(
            f"seeds takes one seed, or A:B with 0 ≤ A < B ≤ {SEED_LIMIT}; got {text!r}."
        )
    return range(int(first), int(last) if colon else int(first) + 1)


def salted(seed: int, salt: str | None) -> int:
    """The seed that stands in for `seed` under a private salt. No two seeds meet in one."""
    high, low = divmod(check_seed(seed), 2**16)
    for turn in range(8 if salt else 0):
        mixed = hmac.digest(str(salt).encode(), f"{turn} {low}".encode(), "sha256")
        high, low = low, high ^ int.from_bytes(mixed[:2])
    return high * 2**16 + low


def fold(key: Array, *parts: str | int | Array) -> Array:
    """The stream below `key` that the names and numbers in `parts` lead to."""
    for part in parts:
        key = jax.random.fold_in(
            key, np.uint32(_number(part)) if isinstance(part, str | int) else part
        )
    return key


def stream(seed: int, *parts: str | int) -> Array:
    """A JAX key for a seed and a purpose."""
    return fold(jax.random.key(0, impl="threefry2x32"), check_seed(seed), *parts)


def host_stream(seed: int, *parts: str | int) -> np.random.Generator:
    """A NumPy generator for a seed and a purpose."""
    spawn_key = tuple(_number(part) for part in parts)
    return np.random.default_rng(np.random.SeedSequence(check_seed(seed), spawn_key=spawn_key))


def check_split(split: str, splits: tuple[str, ...] = SPLITS) -> str:
    if split not in splits:
        raise unknown_name("split", split, splits)
    return split


def truth_stream(seed: int, split: str) -> np.random.Generator:
    """What an instance's hidden truth is drawn from. The two splits are unrelated."""
    return host_stream(seed, check_split(split), "truth")


def _number(part: str | int) -> int:
    return zlib.crc32(part.encode()) if isinstance(part, str) else part
