"""Reads a vocabulary file."""

import re
from pathlib import Path

from tfseq.core.errors import DataError, show
from tfseq.formats.delimited import read_rows
from tfseq.formats.text import read_lines


def read_word_list(path: Path, encoding: str) -> list[str]:
    """Reads lines of a word and, optionally, its count: spaced, or as CSV, with any header."""
    lines = list(read_lines(path, encoding))
    rows = [(n, [cell.decode() for cell in line.split()]) for n, line in enumerate(lines, 1)]
    for mark in ",;":
        beside_number = re.compile(rf'[^\s\d]\s*{mark}[\s"]*\d|^[\d"]+{mark}\D')
        if 2 * sum(bool(beside_number.search(line.decode())) for line in lines) > len(lines):
            table = read_rows(map(bytes.decode, lines), mark, path)
            rows = [(n, [cell.strip() for cell in cells if cell.strip()]) for n, cells in table]
    words: dict[str, int] = {}
    columns = None
    for number, cells in (row for row in rows if row[1]):
        if not words and re.fullmatch(r"(?i)\S+ (counts?|freq(uency)?)|sep=", " ".join(cells)):
            continue
        columns, place = columns or len(cells), f"{path}:{number}"
        if (
            len(cells) != columns
            or columns > 2
            or not re.fullmatch(r"(\d+(\.0+)?)?", "".join(cells[1:]))
        ):
            fix = "give every line as 'word' or as 'word count'"
            raise DataError(place, f"got {show(lines[number - 1].decode())}; {fix}")
        if words.setdefault(cells[0], number) != number:
            raise DataError(place, f"{show(cells[0])} is on line {words[cells[0]]} too; remove one")
    if not words:
        raise DataError(path, "holds no words; give one per line")
    return list(words)
