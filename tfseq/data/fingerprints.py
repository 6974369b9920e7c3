"""Hashes the inputs of examples, so that copies are known in any file and by any later run.

Runs store these numbers, so nothing here may change its results.

A text is first folded: case, Unicode normal form, white space and invisible marks are removed. The
hash of its bytes b_0 ... b_(n-1) is then

    mix(sum over i of mix(b_i + 1) * BASE^i)    modulo 2^64.

The sum for a sentence follows from the sums and lengths of its words. So a corpus that is stored
as word numbers is not read again, and the result does not depend on where words were cut.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

TELLING_LENGTH = 24  # In folded bytes. Shorter lines of running text often repeat by chance.

_BASE = 0x9E3779B97F4A7C15  # It is odd, so its powers have inverses modulo 2^64.
_NEWTON_STEPS = 5  # They take an inverse from 3 correct bits to 96.
_BLOCK = 1 << 16  # Symbols that are summed at a time.
_ASCII_BLANKS = b"\x00\t\n\v\f\r\x1c\x1d\x1e\x1f "
_OTHER_BLANKS = re.compile(
    "[\x85\xad\u1680\u200b\u200e\u200f\u2028-\u202e\u2060\u2066-\u2069\ufeff]"
)


class Fingerprinted(NamedTuple):
    """The fingerprints and the lengths of N texts."""

    fingerprints: np.ndarray  # uint64 [N]
    lengths: np.ndarray  # int64 [N], in folded bytes.

    def telling(self) -> np.ndarray:
        """Returns which texts are so long that a second one is a copy, and no coincidence."""
        return self.lengths >= TELLING_LENGTH


class _Sums(NamedTuple):
    """What is known of N strings of bytes: enough to hash any sequence of them."""

    sums: np.ndarray  # uint64 [N]
    powers: np.ndarray  # uint64 [N]: BASE^length
    lengths: np.ndarray  # int64 [N]


def mix(values: np.ndarray) -> np.ndarray:
    """Scrambles uint64 values one-to-one, with the last step of SplitMix64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def fingerprint_texts(texts: Sequence[bytes]) -> Fingerprinted:
    """Hashes texts in UTF-8. Bytes that are not UTF-8 count as they are."""
    hashed = _text_sums(texts)
    return Fingerprinted(mix(hashed.sums), hashed.lengths)


def fingerprint_sentences(
    words: Sequence[bytes], numbers: np.ndarray, starts: np.ndarray
) -> Fingerprinted:
    """Returns what `fingerprint_texts` gives for sentences that are stored as word numbers.

    Sentence n has the words numbers[starts[n]:starts[n + 1]]. Number 1 is words[0], and number 0
    is no word.
    """
    hashed = _joined(_text_sums([b"", *words]), numbers, starts)
    return Fingerprinted(mix(hashed.sums), hashed.lengths)


def fingerprint_arrays(examples: Iterable[np.ndarray]) -> np.ndarray:
    """Returns uint64 [N] for N arrays of numbers. Equal values agree, whatever their dtype."""
    digests = bytearray()
    for example in examples:
        values = np.asarray(example, "<f4") + np.float32(0)  # The sum turns -0 into 0.
        digests += hashlib.blake2b(values.tobytes(), digest_size=8).digest()
    return np.frombuffer(digests, "<u8").astype(np.uint64)


def combine(parts: Iterable[np.ndarray]) -> np.ndarray:
    """Returns the fingerprints of examples with several inputs, from uint64 [N] for each input."""
    combined, *others = parts
    for other in others:
        combined = mix(combined * np.uint64(_BASE) + other)
    return combined


def _fold_unicode(text: bytes) -> bytes:
    """Removes case, normal form and blanks beyond ASCII. `_byte_sums` does the rest."""
    letters = unicodedata.normalize("NFKD", text.decode(errors="surrogateescape"))
    # Tokenizers lower the Turkish dotted capital to a plain i.
    letters = _OTHER_BLANKS.sub("", letters).casefold().replace("i\u0307", "i")
    return letters.encode(errors="surrogateescape")


def _byte_sums() -> _Sums:
    """Returns the sums of all 256 bytes. A capital counts as its small letter, a blank as none."""
    lowered = np.frombuffer(bytes(range(256)).lower(), np.uint8).astype(np.uint64)
    table = _Sums(
        sums=mix(lowered + np.uint64(1)),
        powers=np.full(256, _BASE, np.uint64),
        lengths=np.ones(256, np.int64),
    )
    blanks = list(_ASCII_BLANKS)
    table.sums[blanks] = 0
    table.powers[blanks] = 1
    table.lengths[blanks] = 0
    return table


def _text_sums(texts: Sequence[bytes]) -> _Sums:
    folded = [text if text.isascii() else _fold_unicode(text) for text in texts]
    starts = np.cumsum([0, *map(len, folded)])
    return _joined(_byte_sums(), np.frombuffer(b"".join(folded), np.uint8), starts)


def _joined(symbols: _Sums, numbers: np.ndarray, starts: np.ndarray) -> _Sums:
    """Returns the sums of sequences of `symbols`: sequence n is numbers[starts[n]:starts[n + 1]].

    It sums all of `numbers` as one string, and notes the state at each start. A sequence's own sum
    is the difference between two notes, divided by the power at which it began.
    """
    count = len(starts)
    noted = _Sums(
        sums=np.zeros(count, np.uint64),
        powers=np.ones(count, np.uint64),
        lengths=np.zeros(count, np.int64),
    )
    # These run on from block to block, so the last value of each carries over.
    sums = np.zeros(1, np.uint64)
    powers = np.ones(1, np.uint64)
    lengths = np.zeros(1, np.int64)
    for first in range(0, len(numbers), _BLOCK):
        block = numbers[first : first + _BLOCK].astype(np.intp)
        powers = np.cumprod(np.concatenate([powers[-1:], symbols.powers[block]]))
        sums = np.cumsum(np.concatenate([sums[-1:], symbols.sums[block] * powers[:-1]]))
        lengths = np.cumsum(np.concatenate([lengths[-1:], symbols.lengths[block]]))
        low, high = np.searchsorted(starts, [first, first + len(block)], "right")
        inside = slice(low, high)  # The starts that lie within this block.
        places = starts[inside] - first
        noted.sums[inside] = sums[places]
        noted.powers[inside] = powers[places]
        noted.lengths[inside] = lengths[places]
    inverses = _inverse(noted.powers[:-1])
    return _Sums(
        sums=np.diff(noted.sums) * inverses,
        powers=noted.powers[1:] * inverses,
        lengths=np.diff(noted.lengths),
    )


def _inverse(odd: np.ndarray) -> np.ndarray:
    """Returns 1 / odd modulo 2^64.

    An odd number is its own inverse in the lowest three bits, and each of Newton's steps doubles
    the number of correct bits.
    """
    inverse = odd.copy()
    for _ in range(_NEWTON_STEPS):
        inverse *= np.uint64(2) - odd * inverse
    return inverse
