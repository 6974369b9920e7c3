"""Randomness that follows from one seed: further seeds, and permutations that take no memory."""

import hashlib

import numpy as np

_FEISTEL_ROUNDS = 6
_HASH_FACTORS = (np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9))  # From SplitMix64.


def derive_seed(*parts: int | str) -> int:
    """Returns a 63-bit seed that depends on every part, the same in every process."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def permute(places: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Returns the items that stand at `places` in a seeded permutation of range(size).

    The permutation is computed for these places alone, and never stored. A Feistel network permutes
    the numbers below the next power of four. A result that falls outside the range is fed through
    it again, which keeps the map one-to-one.
    """
    num_bits = (size - 1).bit_length()
    half_bits = np.uint64(max(1, (num_bits + 1) // 2))
    keys = [np.uint64(derive_seed(seed, number)) for number in range(_FEISTEL_ROUNDS)]
    items = np.array(places, np.uint64)
    pending = np.arange(len(items))
    while len(pending):
        items[pending] = _feistel(items[pending], half_bits, keys)
        pending = pending[items[pending] >= size]
    return items.astype(np.int64)


def _feistel(numbers: np.ndarray, half_bits: np.uint64, keys: list[np.uint64]) -> np.ndarray:
    """Maps numbers of 2 * half_bits bits one-to-one to such numbers.

    Each round swaps the two halves, and XORs one with a hash of the other. That can be undone
    whatever the hash is, so no two numbers collide.
    """
    half_mask = (np.uint64(1) << half_bits) - np.uint64(1)
    left = numbers >> half_bits
    right = numbers & half_mask
    for key in keys:
        new_right = left ^ (_hash(right + key) & half_mask)
        left = right
        right = new_right
    return (left << half_bits) | right


def _hash(numbers: np.ndarray) -> np.ndarray:
    """Scrambles each uint64 into 32 bits."""
    mixed = numbers * _HASH_FACTORS[0]
    mixed = (mixed ^ (mixed >> np.uint64(29))) * _HASH_FACTORS[1]
    return mixed >> np.uint64(32)
