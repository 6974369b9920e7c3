"""Opens the sentence pairs of a translator, which are in one file or in two aligned files.

The source `ParallelText` calls `table_reader` or `aligned_reader`.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfseq.core.errors import DataError, Line, Place
from tfseq.formats.base import FileFormat, find_format
from tfseq.formats.detect.header import LANGUAGE, SOURCE, TARGET
from tfseq.formats.table import Column, Role
from tfseq.formats.text import TextFile

MAX_SENTENCE_BYTES = 10_000

Pairs = Iterator[tuple[int, Sequence[str]]]  # Each is a line number, and (source, target).
PlacedPairs = Iterator[tuple[Place, Sequence[str]]]


class PairReader(NamedTuple):
    """The pairs of one file, or of two aligned files."""

    files: list[Path]
    about: str  # The format in words. It is part of the cache's key.
    pairs: Callable[[], Pairs]
    names: Sequence[str] = ()  # The names of the two columns, if they have any.


class PairFormat(FileFormat):
    """A format with both sides in one file. Implement `sentence_pairs`, or `open_pairs`."""

    def sentence_pairs(self, file: TextFile) -> Pairs:
        """Yields the line number and the (source, target) of each pair."""
        raise NotImplementedError

    def open_pairs(
        self, file: TextFile, role: Role, separator: str | None, header: bool | None
    ) -> PairReader:
        """Settles how to read a file. `role` has the option `columns`, which chooses the sides."""
        options = {role.option: role.given, "separator": separator, "header": header}
        self.refuse_options(file, options)
        pairs = functools.partial(self.sentence_pairs, file)
        return PairReader([file.path], self.description, pairs)

    def input_pairs(
        self, file: TextFile, role: Role, separator: str | None, header: bool | None
    ) -> PlacedPairs:
        """Yields the pairs to score. Unlike training, it must pass over no record."""
        for line, sides in self.open_pairs(file, role, None, header).pairs():
            yield Line(file.path, line), sides


class SideFormat(FileFormat):
    """A format with the sentences of one language, whose translations are in another file."""

    def sentences(self, file: TextFile) -> Iterator[bytes]:
        """Yields each sentence in UTF-8, even an empty one."""
        raise NotImplementedError

    def sentence_ids(self, file: TextFile) -> list[str] | None:
        """Returns the distinct ids of the sentences, if they and not their order pair them."""
        return None


def pair_role(given: list[Column] | None, trained: Sequence[str] = ()) -> Role:
    """Describes the two columns, from the option `columns` and their names in training."""
    return Role("columns", given, f"{SOURCE}|{TARGET}|{LANGUAGE}", trained)


def table_reader(
    file: TextFile, role: Role, separator: str | None, header: bool | None
) -> PairReader:
    """Opens a file that has both sides, such as a table."""
    return find_format(file, PairFormat).open_pairs(file, role, separator, header)


def input_pairs(
    file: TextFile, role: Role, separator: str | None, header: bool | None
) -> PlacedPairs:
    """Reads a file of pairs to score. `separator` is that of the training data, if it was set."""
    return find_format(file, PairFormat).input_pairs(file, role, separator, header)


def aligned_reader(source: Path, target: Path, encoding: str) -> PairReader:
    """Opens two files in which sentence n of one translates sentence n of the other."""
    source_side = _Side(source, encoding)
    target_side = _Side(target, encoding)
    about = f"two files, {source_side.format.description}"
    if target_side.format.description != source_side.format.description:
        about += f" and {target_side.format.description}"
    pairs = functools.partial(_aligned_pairs, source_side, target_side)
    return PairReader([source, target], about, pairs)


class _Side:
    """One of two aligned files."""

    def __init__(self, path: Path, encoding: str) -> None:
        self.file = TextFile(path, encoding)
        self.format = find_format(self.file, SideFormat)

    def sentences(self) -> Iterator[str]:
        return map(bytes.decode, self.format.sentences(self.file))

    def count(self) -> tuple[int, int]:
        """Returns the number of the last sentence, and of the last one that is not blank."""
        number = 0
        last_filled = 0
        for number, sentence in enumerate(self.format.sentences(self.file), 1):
            if sentence.strip():
                last_filled = number
        return number, last_filled


def _aligned_pairs(source: _Side, target: _Side) -> Pairs:
    source_ids = source.format.sentence_ids(source.file)
    target_ids = target.format.sentence_ids(target.file)
    if source_ids is None or target_ids is None:
        return _pairs_by_order(source, target)
    unpaired = sorted(set(source_ids) ^ set(target_ids))
    if unpaired:
        problem = f"has other sentences than {target.file.path}: only one has {unpaired[0]}"
        raise DataError(source.file.path, f"{problem}; give the two sides of one set")
    translations = dict(zip(target_ids, target.sentences(), strict=True))
    targets = [translations[sentence_id] for sentence_id in source_ids]
    return enumerate(zip(source.sentences(), targets, strict=True), 1)


def _pairs_by_order(source: _Side, target: _Side) -> Pairs:
    source_lines, source_filled = source.count()
    target_lines, target_filled = target.count()
    # Extra blank lines at the end do no harm.
    if source_lines != target_lines and source_filled != target_filled:
        problem = f"has {source_lines:,} lines, but {target.file.path} has {target_lines:,}"
        fix = "line n of one must translate line n of the other"
        raise DataError(source.file.path, f"{problem}; {fix}")
    return enumerate(zip(source.sentences(), target.sentences(), strict=False), 1)
