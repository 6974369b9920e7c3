"""Looks at the first lines of a file as a table of tokens."""

import collections
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from tfseq.errors import DataError, show

DOCUMENT_START = b"-DOCSTART-"
COMMENT = re.compile(rb"# (new(doc|par)\b|.*\w ?=)")  # One that no token line looks like.
WORD_NAMES = ("form", "word", "words", "token", "tokens", "text")

_OTHER_NAMES = (
    "bio chunk class entity iob label labels lemma ne ner ner_tag ner_tags pos tag tags upos xpos"
).split()
_LINES, _SIZE = 300, 1 << 20
_ID = re.compile(rb"\d+([-.]\d+)?")


def first_lines(lines: Iterator[bytes]) -> list[bytes]:
    taken, size = [], 0
    for line in lines:
        taken.append(line)
        size += len(line) + 1
        if size > _SIZE or (len(taken) >= _LINES and not line.startswith(b"#")):
            break
    return taken


def unquoted(cell: bytes) -> bytes:
    return cell[1:-1].replace(b'""', b'"') if re.fullmatch(rb'".*"', cell) else cell


class Sample:
    """Attributes:
    separator: A tab, or None for any white space.
    quoted: Whether every cell is in quotes, as a spreadsheet may save them.
    rows: The line number and cells of each token.
    width: The usual number of cells.
    names: Of the columns, from a header or from CoNLL-U Plus's first comment.
    header: The header's line number, or 0.
    """

    def __init__(self, lines: list[bytes], path: Path, tabs: bool = False) -> None:
        self._lines, self.names, self.header = lines, list[str](), 0
        filled = [(n, x) for n, x in enumerate(lines, 1) if x.strip()]
        kept = [(n, x) for n, x in filled if not x.startswith((b"#", DOCUMENT_START))]
        kept = kept or [(n, x) for n, x in filled if x[:1] == b"#" and not COMMENT.match(x)]
        tabs = tabs or 2 * sum(b"\t" in x.strip() for _, x in kept) > len(kept)
        self.separator = b"\t" if tabs else None
        self.rows = [(n, [cell.strip() for cell in x.split(self.separator)]) for n, x in kept]
        cells = [cell for _, row in self.rows for cell in row if cell]
        self.quoted = tabs and bool(cells) and all(cell != unquoted(cell) for cell in cells)
        if self.quoted:
            self.rows = [(n, list(map(unquoted, row))) for n, row in self.rows]
        if tabs:
            self._drop_padding()
        self._read_names(filled, path)
        self.width = len(self.names) or _commonest([len(cells) for _, cells in self.rows])[0]

    def column(self, place: int) -> list[bytes]:
        return [cells[place] for _, cells in self.rows if len(cells) == self.width]

    def counts(self) -> bool:
        """Whether most rows start with an ID."""
        return 2 * sum(bool(_ID.fullmatch(cells[0])) for _, cells in self.rows) > len(self.rows)

    def holds(self, place: int, labels: Collection[bytes]) -> bool:
        """Whether most cells of a column are among `labels`."""
        return 2 * sum(cell in labels for cell in self.column(place)) > len(self.rows)

    def has_columns(self, labels: Collection[bytes]) -> bool:
        """Tells a token per line from a sentence per line."""
        if self.names or any(line.startswith(DOCUMENT_START) for line in self._lines):
            return True
        if not self.rows:
            return True
        if self.separator:  # Sentences may have a tab too, after an ID say.
            spaced = sum(b" " in max(cells[:2], key=len) for _, cells in self.rows)
            return self.width == 10 or 2 * spaced <= len(self.rows)
        shape = "".join("w" if x.strip() else " " for x in self._lines).strip()
        if len(self.column(0)) < 0.8 * len(self.rows) or len(self.rows) < 2 or "ww" not in shape:
            return False
        # Punctuation may be a label, and ends sentences too.
        marks = {label for label in labels if re.search(rb"\w", label)} | {b"_"}
        labelled = any(self.holds(place, marks) for place in range(self.width))
        return self.width == 1 or labelled or (" " in shape and len(self.rows) > 5)

    def _drop_padding(self) -> None:
        """Empty cells count, unless they only align the others or end every line."""
        width, agreeing = _commonest([len(cells) for _, cells in self.rows])
        packed = [(n, list(filter(None, cells))) for n, cells in self.rows]
        if _commonest([len(cells) for _, cells in packed])[1] > agreeing:
            self.rows = packed
        elif self.rows and not (width == 10 and self.counts()):
            used = 1 + max(n for _, cells in self.rows for n, cell in enumerate(cells) if cell)
            self.rows = [(n, cells[:used]) for n, cells in self.rows]

    def _read_names(self, lines: list[tuple[int, bytes]], path: Path) -> None:
        if lines and (match := re.match(rb"#\s*global\.columns\s*=(.*)", lines[0][1])):
            self.names = match[1].decode().lower().split()
        elif self.rows and self._starts_with_header():
            self.header, cells = self.rows.pop(0)
            self.names = [cell.decode().lower() for cell in cells]
        if len(set(self.names)) < len(self.names):
            raise DataError(path, f"names a column twice: {show(self.names)}; rename one")

    def _starts_with_header(self) -> bool:
        """A sentence may hold such words too, and "text POS" may be a token with its label."""
        first, *others = (cells for _, cells in self.rows)
        names = {cell.decode().lower() for cell in first}
        return (
            bool(names & {*WORD_NAMES} and names & {*_OTHER_NAMES})
            and sum(len(cells) == len(first) for cells in others) > 0.7 * len(others)
            and not any(cells[-1] == first[-1] and cells != first for cells in others)
        )


def _commonest(numbers: list[int]) -> tuple[int, int]:
    """Returns the number, and how often it occurs."""
    return (collections.Counter(numbers).most_common(1) or [(1, 0)])[0]
