"""TensorFlow's stateless uniform numbers, in NumPy: Philox 4x32-10 (Salmon et al., 2011).

So a seed gives the same sample with and without TensorFlow.
"""

import numpy as np

_ROUNDS = 10
_MULTIPLIERS = (np.uint64(0xD2511F53), np.uint64(0xCD9E8D57))
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_SCRAMBLING_KEY = (0x3EC8F720, 0x02461E29)  # TensorFlow hashes each seed with this key.
_WORD = 0xFFFFFFFF
_MANTISSA_BITS = 23


def stateless_uniform(count: int, seed: tuple[int, int]) -> np.ndarray:
    """Returns `tf.random.stateless_uniform([count], seed, alg="philox")`, as float32 [count]."""
    seed_words = [(half >> shift) & _WORD for half in seed for shift in (0, 32)]
    scrambled = _hashed(np.array(seed_words, np.uint64)[:, None], _SCRAMBLING_KEY)[:, 0]
    counters = np.zeros((4, -(-count // 4)), np.uint64)  # Each gives four numbers.
    counters[0] = np.arange(counters.shape[1])
    counters[2:] = scrambled[2:, None]
    bits = _hashed(counters, (int(scrambled[0]), int(scrambled[1]))).T.ravel()[:count]
    return (bits % np.uint64(1 << _MANTISSA_BITS) / (1 << _MANTISSA_BITS)).astype(np.float32)


def _hashed(counters: np.ndarray, key: tuple[int, int]) -> np.ndarray:
    """Maps uint64 [4, N] to the same shape. Each holds 32 bits, so that products are exact."""
    word = np.uint64(_WORD)
    half = np.uint64(32)
    a, b, c, d = counters
    for number in range(_ROUNDS):
        keys = [np.uint64((key[n] + number * _KEY_STEPS[n]) & _WORD) for n in range(2)]
        first = a * _MULTIPLIERS[0]
        second = c * _MULTIPLIERS[1]
        a = (second >> half) ^ b ^ keys[0]
        b = second & word
        c = (first >> half) ^ d ^ keys[1]
        d = first & word
    return np.stack([a, b, c, d])
