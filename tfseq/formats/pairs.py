"""Reads sentence pairs from two aligned files, or from one TSV."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from tfseq.errors import DataError, show
from tfseq.formats.delimited import read_rows
from tfseq.formats.text import read_lines
from tfseq.logs import log

MAX_SENTENCE_BYTES = 10_000

Pairs = Iterator[tuple[int, str, str]]  # The line number, the source and the target.

_HEADINGS = re.compile(r"(source|src|input)\w*\t(target|tgt|trg|output|translation)\w*", re.I)
_LANGUAGES = set(
    "ar cs da de el en es fi fr he hi hu it ja ko nl no pl pt ro ru sv tr uk vi zh arabic chinese "
    "czech dutch english french german hindi italian japanese korean polish portuguese russian "
    "spanish turkish".split()
)


def aligned_pairs(source: Path, target: Path, encoding: str) -> Pairs:
    """Counts both files before it yields anything. Extra blank lines at the end do no harm."""
    (lines, filled), (other_lines, other_filled) = (_count(x, encoding) for x in (source, target))
    if lines != other_lines and filled != other_filled:
        problem = f"has {lines:,} lines, but {target} has {other_lines:,}"
        raise DataError(source, f"{problem}; line n of one must translate line n of the other")
    sides = (map(bytes.decode, read_lines(path, encoding)) for path in (source, target))
    return zip(itertools.count(1), *sides, strict=False)


def _count(path: Path, encoding: str) -> tuple[int, int]:
    """Returns the numbers of the last line, and of the last one that is not blank."""
    number = filled = 0
    for number, line in enumerate(read_lines(path, encoding), 1):
        filled = number if line.strip() else filled
    return number, filled


def table_pairs(path: Path, encoding: str, columns: list[int] | None, header: bool | None) -> Pairs:
    """`columns` are those of source and target; by default a row has just these two."""
    lines = map(bytes.decode, read_lines(path, encoding))
    head = list(itertools.islice(lines, 20))
    # Only a file in which every cell is quoted has quotes that are not part of the text.
    quoted = all(re.fullmatch(r'(".*"\t".*")?', line.strip()) for line in head)
    rows = read_rows(itertools.chain(head, lines), "\t", path, speech=not quoted)
    first = list(itertools.islice(rows, 5))
    source, target = columns or (0, 1)
    for place, (line, cells) in enumerate(first):
        names = [cells[n].strip() for n in (source, target) if n < len(cells)]
        if all(names) and len(names) == 2:
            turned = _HEADINGS.fullmatch("\t".join(names[::-1]))
            languages = len({*map(str.lower, names)} & _LANGUAGES) == 2
            known = turned or languages or _HEADINGS.fullmatch("\t".join(names))
            if header or (header is None and known):
                source, target = (1, 0) if turned and not columns else (source, target)
                found = show(cells[source]), show(cells[target])
                log.info("%s: line %d is the header; translating %s to %s", path, line, *found)
                first = first[place + 1 :]
            break
    for line, cells in itertools.chain(first, rows):
        if len(cells) <= max(source, target) or (not columns and "".join(cells[2:]).strip()):
            fix = "set `columns` to [source, target]" if cells[2:] else "separate them by a tab"
            problem = f"expected a source and a target, got {len(cells)} cells: {show(cells)}"
            problem += f"; {fix}"
            raise DataError(f"{path}:{line}", problem)
        yield line, cells[source], cells[target]
