"""Finds and counts the n-grams of texts, as hashes, with NumPy.

A stored run knows its n-grams only by these hashes, so nothing here may change its results.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfseq.core.structs import Tensor
from tfseq.vocab.plain.fingerprint import fingerprint64
from tfseq.vocab.plain.tokenizer import PlainTokenizer, TokenizerRules
from tfseq.vocab.plain.unicode import Unicode
from tfseq.vocab.plain.word_cache import WordCache

HASH_BITS = 24
HASHES = 1 << HASH_BITS  # The number of hashes.
WORD_BUCKETS = 1 << 62  # A word is first hashed to a number below this.
# N-grams of words have the even hashes, and those of characters the odd.
WORD_PARITY = 0
CHARACTER_PARITY = 1

# Two odd constants of SplitMix64, whose products spread each input bit over the upper bits.
STEP_MULTIPLIER = 0x9E3779B97F4A7C15
FINAL_MULTIPLIER = 0xBF58476D1CE4E5B9
# The same as arrays without axes, which NumPy takes faster than its scalars.
_STEP_MULTIPLIER = np.array(STEP_MULTIPLIER, np.uint64)
_FINAL_MULTIPLIER = np.array(FINAL_MULTIPLIER, np.uint64)
_HALF_WIDTH = np.array(32, np.uint64)
_DROPPED_BITS = np.array(64 - (HASH_BITS - 1), np.uint64)

# The capitals of these letters lower to other letters, so lowering alone would not ignore case.
CASELESS = {"ß": "ss", "ς": "σ", "ı": "i"}  # noqa: RUF001
START_MARK = "\x02 "
END_MARK = " \x03"


class Bag(NamedTuple):
    """The distinct n-grams of some texts, ordered by text.

    Attributes:
        rows: int64 [N], the text that has the n-gram.
        hashes: int64 [N], the n-gram.
        values: float32 [N], its count or its weight in that text.
    """

    rows: Tensor
    hashes: Tensor
    values: Tensor


class NgramCounter:
    """`words` and `characters` list the lengths n."""

    def __init__(self, words: Sequence[int], characters: Sequence[int], unicode: Unicode) -> None:
        self._words = words
        self._characters = characters
        self._spaces = PlainTokenizer(TokenizerRules.of("whitespace", lowercase=True), unicode)
        self._punctuation = PlainTokenizer(TokenizerRules.of("words", lowercase=True), unicode)
        self._word_hashes = WordCache(lambda word: fingerprint64(word) % WORD_BUCKETS)

    def __call__(self, texts: Sequence[bytes]) -> Iterator[Bag]:
        """Yields the n-grams of words and those of characters, with their counts as the values."""
        texts = [self._marked(text) for text in texts]
        if self._words:
            words = [self._punctuation.separated(text).split() for text in texts]
            hashes = map(self._word_hashes.__getitem__, itertools.chain.from_iterable(words))
            sizes = list(map(len, words))
            yield _counted(np.fromiter(hashes, np.uint64), sizes, self._words, WORD_PARITY)
        if self._characters:
            decoded = [text.decode() for text in texts]
            points = np.frombuffer("".join(decoded).encode("utf-32-le"), "<u4")
            sizes = list(map(len, decoded))
            yield _counted(points, sizes, self._characters, CHARACTER_PARITY)

    def _marked(self, text: bytes) -> bytes:
        """Returns valid UTF-8 without case, with single spaces, and between the two marks."""
        text = self._spaces.spaced(text)
        if not text.isascii():
            for letter, replacement in CASELESS.items():
                text = text.replace(letter.encode(), replacement.encode())
        return b" ".join((START_MARK.encode() + text + END_MARK.encode()).split())


def _counted(symbols: np.ndarray, sizes: list[int], lengths: Sequence[int], parity: int) -> Bag:
    """Counts the n-grams in integers [N], of which each text has its share in `sizes`."""
    size = len(symbols)
    longest = max(lengths)
    padded = np.zeros(size + longest, np.uint64)
    padded[:size] = symbols

    state = np.ones(size, np.uint64)
    wanted = sorted(set(lengths))
    states = np.empty((len(wanted), size), np.uint64)
    for n in range(1, longest + 1):
        state += padded[n - 1 : n - 1 + size]
        state *= _STEP_MULTIPLIER
        state ^= state >> _HALF_WIDTH
        if n in wanted:
            states[wanted.index(n)] = state
    states *= _FINAL_MULTIPLIER
    states >>= _DROPPED_BITS

    rows = np.arange(len(sizes), dtype=np.int64).repeat(sizes)
    remaining = np.array(sizes, np.int64).cumsum()[rows] - np.arange(size)
    keys = 2 * states.view(np.int64) + (rows * HASHES + parity)
    fits = remaining >= np.array(wanted)[:, None]
    keys, indices = distinct_in_order(keys.T[fits.T])
    counts = np.bincount(indices).astype(np.float32)
    return Bag(keys >> HASH_BITS, keys & (HASHES - 1), counts)


def distinct_in_order(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Is `tf.unique`: the distinct keys in the order in which they come, and each key's index."""
    order = keys.argsort()
    ordered = keys[order]
    is_new = np.ones(len(keys), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    first_places = np.minimum.reduceat(order, is_new.nonzero()[0])

    is_first = np.zeros(len(keys), bool)
    is_first[first_places] = True
    index_of_group = (is_first.cumsum() - 1)[first_places]
    indices = np.empty(len(keys), np.intp)
    indices[order] = index_of_group[is_new.cumsum() - 1]
    return keys[is_first], indices
