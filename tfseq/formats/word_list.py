"""Reads a vocabulary file, which has a word and perhaps its count on each line."""

import re
from pathlib import Path

from tfseq.core.errors import DataError, Line, show
from tfseq.formats.delimited import Row, read_rows
from tfseq.formats.text import read_lines

_HEADER = re.compile(r"(?i)\S+ (counts?|freq(uency)?)|sep=")
_COUNT = re.compile(r"\d+(\.0+)?")


def read_word_list(path: Path, encoding: str) -> list[str]:
    """Returns the words in order. Spaces or CSV's separators may stand before the counts."""
    lines = [line.decode() for line in read_lines(path, encoding)]
    line_of_word: dict[str, int] = {}
    width = None
    for number, cells in _rows(lines, path):
        is_header = not line_of_word and _HEADER.fullmatch(" ".join(cells))
        if not cells or is_header:
            continue
        if width is None:
            width = len(cells)
        has_count = len(cells) == 2 and _COUNT.fullmatch(cells[1])
        if len(cells) != width or (width > 1 and not has_count):
            fix = "give every line as 'word' or as 'word count'"
            raise DataError(Line(path, number), f"got {show(lines[number - 1])}; {fix}")
        word = cells[0]
        if word in line_of_word:
            problem = f"{show(word)} is on line {line_of_word[word]} too; remove one"
            raise DataError(Line(path, number), problem)
        line_of_word[word] = number
    if not line_of_word:
        raise DataError(path, "holds no words; give one per line")
    return list(line_of_word)


def _rows(lines: list[str], path: Path) -> list[Row]:
    """Splits the lines as CSV if most have a separator beside a number, and else at spaces."""
    for separator in ";,":
        beside_number = re.compile(rf'[^\s\d]\s*{separator}[\s"]*\d|^[\d"]+{separator}\D')
        if sum(bool(beside_number.search(line)) for line in lines) > len(lines) / 2:
            rows = read_rows(lines, separator, path)
            return [(n, [cell.strip() for cell in cells if cell.strip()]) for n, cells in rows]
    # Bytes are split only at ASCII spaces, so a no-break space stays within its word.
    split_lines = ([cell.decode() for cell in line.encode().split()] for line in lines)
    return list(enumerate(split_lines, 1))
