"""Counts and encodes words in the same pass, before any vocabulary exists."""

import collections
import itertools

import numpy as np

from tfseq.data.cache import Entry, Writer

_END = b"\xff"  # Stands for a line end among the words; UTF-8 never has this byte.


class WordCounter:
    """Numbers words from 1, as they appear. 0 is a line end."""

    def __init__(self) -> None:
        self._numbers = collections.defaultdict(itertools.count(1).__next__, {_END: 0})
        self._counts = np.zeros(1, np.int64)

    def __len__(self) -> int:
        return len(self._numbers) - 1

    def add(self, text: bytes) -> np.ndarray:
        """Returns the int32 numbers of the words and line ends in `text`."""
        words = text.replace(b"\n", b" " + _END + b" ").split()
        ids = np.fromiter(map(self._numbers.__getitem__, words), np.int32, len(words))
        if len(self._counts) < len(self._numbers):
            self._counts = np.pad(self._counts, (0, len(self._numbers)))
        np.add.at(self._counts, ids, 1)
        return ids

    def write(self, writer: Writer) -> None:
        """Stores "words" and "counts", in which word number n is at n - 1."""
        writer.append("counts", self._counts[1 : len(self._numbers)])
        writer.append("words", np.frombuffer(b"\n".join(list(self._numbers)[1:]), np.uint8))


def words_of(entry: Entry) -> list[bytes]:
    """Returns what `WordCounter.write` stored."""
    return entry.arrays["words"].tobytes().split()
