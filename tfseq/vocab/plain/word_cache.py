"""Remembers what was computed for each word, in bounded memory."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")

MAX_WORDS = 1 << 15
_MAX_WORD_BYTES = 48  # A longer word is unlikely to come again.


class WordCache(dict[bytes, T]):
    """`cache[word]` is `compute(word)`. When it is full, it starts afresh.

    Threads need no lock, since each step on a dict is atomic, and all compute the same values.
    """

    def __init__(self, compute: Callable[[bytes], T]) -> None:
        super().__init__()
        self._compute = compute

    def __missing__(self, word: bytes) -> T:
        value = self._compute(word)
        if len(word) <= _MAX_WORD_BYTES:
            if len(self) >= MAX_WORDS:
                self.clear()
            self[word] = value
        return value


def joined_ids(cache: WordCache[Sequence[int]], words: Iterable[bytes]) -> list[int]:
    """Returns the ids of each word in turn. No Python code runs for a word that is cached."""
    return list(itertools.chain.from_iterable(map(cache.__getitem__, words)))
