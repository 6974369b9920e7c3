"""Randomness that follows from one seed: further seeds, and permutations that take no memory."""

import hashlib

import numpy as np

_ROUNDS = 6


def derive_seed(*parts: int | str) -> int:
    """Returns a 63-bit seed that depends on every part, the same in every process."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def permute(places: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Returns the items that stand at `places` in a seeded permutation of range(size).

    A Feistel network permutes the next power of four. Results that fall outside the range are
    fed through it again, which keeps the map one-to-one.
    """
    half = np.uint64(max(1, ((size - 1).bit_length() + 1) // 2))
    low = (np.uint64(1) << half) - np.uint64(1)
    keys = [np.uint64(derive_seed(seed, number)) for number in range(_ROUNDS)]
    items = np.array(places, np.uint64)
    pending = np.arange(len(items))
    while len(pending):
        left, right = items[pending] >> half, items[pending] & low
        for key in keys:
            mixed = (right + key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
            left, right = right, left ^ ((mixed >> np.uint64(32)) & low)
        items[pending] = (left << half) | right
        pending = pending[items[pending] >= size]
    return items.astype(np.int64)
