"""Reads sentence pairs from two aligned files, or from one table."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfseq.core.errors import DataError
from tfseq.formats.detect.columns import pair_columns
from tfseq.formats.detect.header import LANGUAGE, SOURCE, TARGET
from tfseq.formats.detect.table import open_table
from tfseq.formats.table import Column, Role
from tfseq.formats.text import TextFile, read_lines

MAX_SENTENCE_BYTES = 10_000


class PairReader(NamedTuple):
    files: list[Path]
    about: str  # The format in words.
    pairs: Callable[[], Iterator[tuple[int, Sequence[str]]]]  # Line numbers, with both sides.
    names: Sequence[str] = ()  # Of the two columns.


def aligned_reader(source: Path, target: Path, encoding: str) -> PairReader:
    def pairs() -> Iterator[tuple[int, Sequence[str]]]:
        """Extra blank lines at the end do no harm."""
        (lines, filled), (others, other_filled) = (_count(x, encoding) for x in (source, target))
        if lines != others and filled != other_filled:
            problem = f"has {lines:,} lines, but {target} has {others:,}"
            raise DataError(source, f"{problem}; line n of one must translate line n of the other")
        sides = (map(bytes.decode, read_lines(path, encoding)) for path in (source, target))
        return zip(itertools.count(1), zip(*sides, strict=False))

    return PairReader([source, target], "two files, a sentence per line", pairs)


def _count(path: Path, encoding: str) -> tuple[int, int]:
    """Returns the numbers of the last line, and of the last one that is not blank."""
    number = filled = 0
    for number, line in enumerate(read_lines(path, encoding), 1):
        filled = number if line.strip() else filled
    return number, filled


def pair_role(given: list[Column] | None, trained: Sequence[str] = ()) -> Role:
    return Role("columns", given, f"{SOURCE}|{TARGET}|{LANGUAGE}", trained)


def table_reader(
    file: TextFile, role: Role, separator: str | None, header: bool | None
) -> PairReader:
    table = open_table(file, [role], separator, header, speech=True)
    columns = pair_columns(table, role)
    about = table.about(source=columns[:1], target=columns[1:])
    taken = [table.header[n] for n in columns] if table.header else []
    return PairReader([file.path], about, lambda: table.cells(columns), taken)
