"""Reads the text of an LmDataset into the cache, as the ids of its symbols."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.errors import DataError, Line, show
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.cached_words import SequenceWriter
from tfseq.data.fingerprints import fingerprint_texts
from tfseq.data.ordered import Corpus
from tfseq.formats.text import read_lines
from tfseq.returnn.datasets.symbols import ListedSymbols

_LINES_PER_BLOCK = 4096


class _Block(NamedTuple):
    """B lines that are not blank."""

    lines: list[bytes]
    ids: np.ndarray  # Those of all lines, end to end.
    lengths: np.ndarray  # [B]
    is_valid: np.ndarray  # [B]. It is False for a line with a symbol that has no id.


@dataclasses.dataclass(frozen=True)
class LmCorpus:
    """The N lines of some files that are not blank, and whose symbols all have an id.

    Attributes:
        files: Hold a sequence per line.
        symbols: Splits and encodes the lines.
        refuses_invalid: Whether a symbol without an id is an error. If not, its line is skipped.
        cache: Keeps the ids.
    """

    files: list[Path]
    symbols: ListedSymbols
    refuses_invalid: bool
    cache: Cache

    @functools.cached_property
    def entry(self) -> Entry:
        """The lines' "ids" with their "starts", and the bytes of each as "sizes".

        Its facts count the "skipped" lines and the "unknown" ids.
        """
        return self.cache.get(self.files, self._recipe(), self._write)

    @property
    def num_lines(self) -> int:
        return len(self.entry.arrays["starts"]) - 1

    def sequences(self, line_numbers: np.ndarray) -> Corpus:
        """Returns some lines for a batcher: their ids as "classes", and one step late as "data"."""
        ids = self.entry.arrays["ids"]
        starts = self.entry.arrays["starts"]

        def read(key: str, number: int) -> np.ndarray:
            line = line_numbers[number]
            targets = ids[starts[line] : starts[line + 1]]
            if key == "classes":
                return targets
            return np.insert(targets[:-1], 0, self.symbols.start_id)

        def name(number: int) -> str:
            return f"sequence {line_numbers[number]}"

        lengths = np.diff(starts)[line_numbers]
        sizes = self.entry.arrays["sizes"][line_numbers]  # RETURNN sorts lines by their bytes.
        return Corpus({"data": lengths, "classes": lengths}, read, name, sizes)

    def fingerprints(self) -> np.ndarray:
        """Returns a hash of each line, as uint64 [N]. Copies of a line have the same."""

        def write(writer: Writer) -> dict[str, Any]:
            for block in self._blocks():
                fingerprints = fingerprint_texts(block.lines).fingerprints
                writer.append("fingerprints", fingerprints[block.is_valid])
            return {}

        recipe = [*self._recipe(), "fingerprints"]
        return self.cache.get(self.files, recipe, write).arrays["fingerprints"]

    def _recipe(self) -> list[Any]:
        return ["lines", self.symbols.digest(), self.refuses_invalid]

    def _write(self, writer: Writer) -> dict[str, int]:
        sequences = SequenceWriter(writer)
        writer.append("sizes", np.zeros(0, np.int32))
        num_skipped = 0
        num_unknown = 0
        for block in self._blocks():
            mask = np.repeat(block.is_valid, block.lengths)
            sequences.append(block.ids[mask], block.lengths[block.is_valid])
            sizes = np.array([len(line) for line in block.lines])
            writer.append("sizes", sizes[block.is_valid])
            num_skipped += int(np.sum(~block.is_valid))
            num_unknown += int(np.sum(block.ids == self.symbols.unknown_id))
        return {"skipped": num_skipped, "unknown": num_unknown}

    def _blocks(self) -> Iterator[_Block]:
        for file in self.files:
            numbered_lines = _nonblank_lines(file)
            while pairs := list(itertools.islice(numbered_lines, _LINES_PER_BLOCK)):
                line_numbers, lines = zip(*pairs, strict=True)
                if line_numbers[0] == 1 and lines[0].startswith(b"<?xml"):
                    raise DataError(file, "is XML; give plain text, with a sequence per line")
                block = self._encode(list(lines))
                if self.refuses_invalid and not block.is_valid.all():
                    row = np.flatnonzero(~block.is_valid)[0]
                    raise self._unknown_symbol(Line(file, line_numbers[row]), lines[row])
                yield block

    def _encode(self, lines: list[bytes]) -> _Block:
        encoded = self.symbols.encode(tf.constant(lines))
        ids = encoded.values.numpy()
        lengths = encoded.row_lengths().numpy()
        if self.symbols.end_id is not None:
            ids = np.insert(ids, np.cumsum(lengths), self.symbols.end_id)
            lengths = lengths + 1
        row_of_id = np.repeat(np.arange(len(lines)), lengths)
        is_valid = np.ones(len(lines), bool)
        is_valid[row_of_id[ids < 0]] = False
        return _Block(lines, ids, lengths, is_valid)

    def _unknown_symbol(self, place: Line, line: bytes) -> DataError:
        """Returns the error for a `line` with a symbol that has no id."""
        symbols = self.symbols.split(tf.constant([line])).values
        is_unlisted = self.symbols.table.lookup(symbols).numpy() < 0
        culprit = line  # If all its symbols are listed, the fault is in the replacement of one.
        if is_unlisted.any():
            culprit = symbols.numpy()[is_unlisted][0]
        fix = "add it, or set auto_replace_unknown_symbol"
        return DataError(place, f"{show(culprit.decode())} is not in the vocabulary; {fix}")


def _nonblank_lines(file: Path) -> Iterator[tuple[int, bytes]]:
    """Yields each line that is not blank, stripped, after its number."""
    for number, line in enumerate(read_lines(file, progress=True), 1):
        stripped = line.strip()
        if stripped:
            yield number, stripped
