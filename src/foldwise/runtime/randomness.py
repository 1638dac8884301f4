"""Random numbers as pure functions of a key, so that no result depends on which thread or machine drew them."""

import numpy as np

from foldwise.annotations import Vector
from foldwise.runtime.kernels import kernel


@kernel(inline=True)
def derive(key: int | np.uint64, number: int) -> np.uint64:
    """The `number`-th 64-bit output of SplitMix64 started at `key`; it serves as a key in turn."""
    bits = np.uint64(key) + (np.uint64(number) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel(inline=True)
def below(bits: np.uint64, limit: int) -> np.int64:
    """A whole number from 0 to `limit` - 1, for a `limit` up to 2^32."""
    return np.int64(((bits >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32))


@kernel(inline=True)
def scramble(numbers: Vector, key: Vector) -> Vector:
    """32 random bits for each lane of a uint32 vector: MurmurHash3's finaliser."""
    bits = numbers * 0x9E3779B1 + key
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)
