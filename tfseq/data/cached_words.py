"""Stores words and sequences of their numbers as the arrays of a cache entry."""

import collections
import itertools

import numpy as np

from tfseq.data.cache import Entry, Writer

_LINE_END = b"\xff"  # Stands for a line end among the words; UTF-8 never has this byte.


class WordCounter:
    """Counts words, and numbers them from 1 as they appear. The number 0 is a line end."""

    def __init__(self) -> None:
        # Looking up a new word gives it the next number, without a call into Python.
        self._numbers = collections.defaultdict(itertools.count(1).__next__, {_LINE_END: 0})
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
        return self.add_words(text.replace(b"\n", b" " + _LINE_END + b" ").split())

    def add_lines(self, text: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Returns the numbers of the words in whole lines, and how many each line has."""
        ids = self.add_text(text)
        line_ends = np.flatnonzero(ids == 0)
        lengths = np.diff(line_ends, prepend=-1) - 1
        return ids[ids > 0], lengths

    def tally(self) -> tuple[list[bytes], np.ndarray]:
        """Returns the words and their counts, in which word number n is at n - 1."""
        return list(self._numbers)[1:], self._counts[1 : len(self._numbers)]

    def write(self, writer: Writer) -> None:
        """Stores the words and their counts as the arrays "words" and "counts"."""
        words, counts = self.tally()
        writer.append("counts", counts)
        writer.append("words", np.frombuffer(b"\n".join(words), np.uint8))

    def write_labels(self, writer: Writer) -> dict[str, int]:
        """For a counter of labels: stores them as "names", and returns the count of each.

        They are stored as an array so that the entry's digest covers them.
        """
        names, counts = self.tally()
        writer.append("names", np.frombuffer(b"\n".join(names), np.uint8))
        return dict(zip(map(bytes.decode, names), counts.tolist(), strict=True))


def words_of(entry: Entry) -> list[bytes]:
    """Returns the words that `WordCounter.write` stored."""
    text = entry.arrays["words"].tobytes()
    return text.split(b"\n") if text else []


class SequenceWriter:
    """Stores the values and the starts of a `buckets.Sequences`, as arrays with the given names."""

    def __init__(self, writer: Writer, ids: str = "ids", starts: str = "starts") -> None:
        self._writer = writer
        self._ids_name = ids
        self._starts_name = starts
        self._num_ids = 0
        writer.append(ids, np.zeros(0, np.int32))
        writer.append(starts, np.zeros(1, np.int64))

    def append(self, ids: np.ndarray, lengths: np.ndarray) -> None:
        """Adds sequences of these `lengths`, whose `ids` lie end to end."""
        self._writer.append(self._ids_name, ids)
        self._writer.append(self._starts_name, self._num_ids + np.cumsum(lengths))
        self._num_ids += len(ids)
