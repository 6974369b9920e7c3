"""FarmHash's Fingerprint64 (Pike, 2014), on which `tf.strings.to_hash_bucket_fast` rests.

The short names are those of the algorithm. All arithmetic is modulo 2^64, so a value is masked
wherever its upper bits would move down.
"""

import struct

_MASK = (1 << 64) - 1
_K0 = 0xC3A5C85C97CB3127
_K1 = 0xB492B66FBE98F273
_K2 = 0x9AE16A3B2F90404F
_SEED = 81
_BLOCK = 64

_Pair = tuple[int, int]
_State = tuple[int, int, int, _Pair, _Pair]


def fingerprint64(data: bytes) -> int:
    if len(data) <= 16:
        return _hash_short(data)
    if len(data) <= _BLOCK:
        return _hash_medium(data)
    return _hash_long(data)


def _read(data: bytes, start: int, size: int = 8) -> int:
    return int.from_bytes(data[start : start + size], "little")


def _rotate(value: int, shift: int) -> int:
    value &= _MASK
    return (value >> shift | value << (64 - shift)) & _MASK


def _shift_mix(value: int) -> int:
    value &= _MASK
    return value ^ (value >> 47)


def _combine(u: int, v: int, multiplier: int) -> int:
    a = _shift_mix((u ^ v) * multiplier)
    b = _shift_mix((v ^ a) * multiplier)
    return b * multiplier & _MASK


def _hash_short(data: bytes) -> int:
    size = len(data)
    multiplier = _K2 + 2 * size
    if size >= 8:
        a = _read(data, 0) + _K2
        b = _read(data, size - 8)
        c = _rotate(b, 37) * multiplier + a
        d = (_rotate(a, 25) + b) * multiplier
        return _combine(c, d, multiplier)
    if size >= 4:
        return _combine(size + (_read(data, 0, 4) << 3), _read(data, size - 4, 4), multiplier)
    if size:
        y = data[0] + (data[size // 2] << 8)
        z = size + (data[-1] << 2)
        return _shift_mix(y * _K2 ^ z * _K0) * _K2 & _MASK
    return _K2


def _hash_medium(data: bytes) -> int:
    size = len(data)
    multiplier = _K2 + 2 * size
    a = _read(data, 0) * (_K1 if size <= 32 else _K2)
    b = _read(data, 8)
    c = _read(data, size - 8) * multiplier
    d = _read(data, size - 16) * _K2
    y = _rotate(a + b, 43) + _rotate(c, 30) + d
    z = _combine(y, a + _rotate(b + _K2, 18) + c, multiplier)
    if size <= 32:
        return z
    e = _read(data, 16) * multiplier
    f = _read(data, 24)
    g = (y + _read(data, size - 32)) * multiplier
    h = (z + _read(data, size - 24)) * multiplier
    return _combine(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, multiplier)


def _hash_long(data: bytes) -> int:
    size = len(data)
    x = _SEED * _K2 + _read(data, 0)
    y = _SEED * _K1 + 113
    z = _shift_mix(y * _K2 + 113) * _K2
    state = (x, y, z, (0, 0), (0, 0))
    for start in range(0, size - _BLOCK, _BLOCK):
        state = _absorb(state, data[start : start + _BLOCK], _K1, factor=1)

    # The last block may overlap with the one before it.
    x, y, z, v, w = state
    multiplier = _K1 + ((z & 0xFF) << 1)
    w = (w[0] + (size - 1) % _BLOCK, w[1])
    v = (v[0] + w[0], v[1])
    w = (w[0] + v[0], w[1])
    x, y, z, v, w = _absorb((x, y, z, v, w), data[-_BLOCK:], multiplier, factor=9)
    first = _combine(v[0], w[0], multiplier) + _shift_mix(y) * _K0 + z
    second = _combine(v[1], w[1], multiplier) + x
    return _combine(first, second, multiplier)


def _absorb(state: _State, block: bytes, multiplier: int, factor: int) -> _State:
    x, y, z, v, w = state
    words = struct.unpack("<8Q", block)
    x = _rotate(x + y + v[0] + words[1], 37) * multiplier
    x ^= w[1] * factor
    y = _rotate(y + v[1] + words[6], 42) * multiplier
    y += v[0] * factor + words[5]
    z = _rotate(z + w[0], 33) * multiplier
    v = _weak_hash(words[:4], v[1] * multiplier, x + w[0])
    w = _weak_hash(words[4:], z + w[1], y + words[2])
    return z, y, x, v, w


def _weak_hash(words: tuple[int, ...], a: int, b: int) -> _Pair:
    a += words[0]
    b = _rotate(b + a + words[3], 21) + a
    a += words[1] + words[2]
    b += _rotate(a, 44)
    return (a + words[3]) & _MASK, b & _MASK
