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

    def add_words(self, words: list[bytes]) -> np.ndarray:
        """Returns the int32 numbers of `words`."""
        ids = np.fromiter(map(self._numbers.__getitem__, words), np.int32, len(words))
        if len(self._counts) < len(self._numbers):
            self._counts = np.pad(self._counts, (0, len(self._numbers)))
        np.add.at(self._counts, ids, 1)
        return ids

    def add_text(self, text: bytes) -> np.ndarray:
        """Returns the numbers of the words and line ends in `text`."""
        return self.add_words(text.replace(b"\n", b" " + _END + b" ").split())

    def add_lines(self, text: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Returns the numbers of the words in whole lines, and how many each line has."""
        ids = self.add_text(text)
        return ids[ids > 0], np.diff(np.flatnonzero(ids == 0), prepend=-1) - 1

    def tally(self) -> tuple[list[bytes], np.ndarray]:
        """Returns the words and their counts, in which word number n is at n - 1."""
        return list(self._numbers)[1:], self._counts[1 : len(self._numbers)]

    def write(self, writer: Writer) -> None:
        """Stores the tally as "words" and "counts"."""
        words, counts = self.tally()
        writer.append("counts", counts)
        writer.append("words", np.frombuffer(b"\n".join(words), np.uint8))


def words_of(entry: Entry) -> list[bytes]:
    """Returns what `WordCounter.write` stored."""
    text = entry.arrays["words"].tobytes()
    return text.split(b"\n") if text else []


class SequenceWriter:
    """Stores the two arrays of a Sequences, under the given names."""

    def __init__(self, writer: Writer, ids: str = "ids", starts: str = "starts") -> None:
        self._writer, self._names, self._size = writer, (ids, starts), 0
        writer.append(ids, np.zeros(0, np.int32))
        writer.append(starts, np.zeros(1, np.int64))

    def append(self, ids: np.ndarray, lengths: np.ndarray) -> None:
        self._writer.append(self._names[0], ids)
        self._writer.append(self._names[1], self._size + np.cumsum(lengths))
        self._size += len(ids)
