"""Works out how a file of tokens is laid out: CoNLL-U, CoNLL-X, plain columns or plain text."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

from tfseq.errors import DataError, show, unknown

Format = Literal["conllu", "conllx", "columns", "text"]
Column = int | str | None

DOCUMENT_START = b"-DOCSTART-"
COMMENT = re.compile(rb"# [^\t]*\t?[^\t]*=|# [^\t]*$")  # What `#` starts, if it is no token.

_SAMPLE_LINES, _SAMPLE_SIZE = 300, 1 << 20
_ID = re.compile(rb"\d+([-.]\d+)?")
_CONLL_NAMES = {
    name: place
    for place, names in enumerate(
        "id form lemma upos/upostag/cpostag xpos/xpostag/postag feats head deprel deps/phead "
        "misc/pdeprel".split()
    )
    for name in names.split("/")
}
_WORD_NAMES = ("form", "word", "words", "token", "tokens", "text")
_LABEL_NAMES = ("upos", "label", "labels", "tag", "tags", "ner", "ner_tags", "pos", "xpos", "chunk")


@dataclasses.dataclass(frozen=True)
class ColumnOptions:
    """What the user has set. A column is a name, or a number from 0; -1 is the last."""

    format: Format | None = None
    word_column: Column = None
    label_column: Column = None


@dataclasses.dataclass(frozen=True)
class Layout:
    """Attributes:
    width: The cells of a token's line; 0 for plain text with a sentence per line.
    separator: A tab, or None for any white space.
    numbered: The first cell counts the tokens, and `#` always starts a comment.
    word, label: Their cells. A label that the file lacks is None.
    header: The number of the line that names the columns, or 0.
    """

    width: int = 0
    separator: bytes | None = None
    numbered: bool = False
    word: int = 0
    label: int | None = None
    header: int = 0

    def __str__(self) -> str:
        if not self.width:
            return "plain text, a sentence per line"
        kind = "CoNLL" if self.numbered else f"{self.width} column{'s' * (self.width > 1)}"
        label = "" if self.label is None else f", label in column {self.label}"
        return f"{kind}, word in column {self.word}{label} (from 0)"


def training_layout(lines: Iterator[bytes], path: Path, given: ColumnOptions) -> Layout:
    """Returns the layout of a file that must have labels."""
    table = _Table(_sample(lines), path, given.format)
    if not table.rows:
        return Layout(10, b"\t", True, 1, 3)
    if table.width < 2:
        number, cells = table.rows[0]
        problem = f"expected a word and a label, got {show(cells[0].decode())}"
        raise DataError(f"{path}:{number}", f"{problem}; separate them by a tab or a space")
    return table.layout(given.word_column, given.label_column)


def input_layout(
    lines: Iterator[bytes], path: Path, given: ColumnOptions, labels: Collection[bytes]
) -> tuple[Layout, Iterator[bytes]]:
    """Returns the layout of a file that need not have labels, and all of its lines.

    The columns in `given` are those of the training data, and count where the file has them.
    A first line that is plainly a sentence decides at once, so a pipe gets its answer.
    """
    head = []
    for line in lines:
        head.append(line)
        if line.strip():
            break
    first, marks = head[-1] if head else b"", {*labels, b"_"}
    cells = first.split()
    is_sentence = len(cells) > 1 and b"\t" not in first.strip() and not marks & {*cells[1:]}
    if given.format == "text" or (
        is_sentence and not given.format and not first.startswith((b"#", DOCUMENT_START))
    ):
        return Layout(), itertools.chain(head, lines)
    head += _sample(lines)
    table, lines = _Table(head, path, given.format), itertools.chain(head, lines)
    if not given.format and not table.has_columns(head, marks):
        return Layout(), lines
    word, label = (c if table.has(c) else None for c in (given.word_column, given.label_column))
    if table.numbered:
        return table.layout(word, label, strict=False), lines
    layout = table.layout(word, label, strict=False)
    if layout.label is not None and not table.is_placeholder(layout.label, marks):
        layout = dataclasses.replace(layout, label=None)  # That column holds something else.
    return layout, lines


def _sample(lines: Iterator[bytes]) -> list[bytes]:
    sample, size = [], 0
    for line in lines:
        sample.append(line)
        size += len(line) + 1
        if size > _SAMPLE_SIZE or (len(sample) >= _SAMPLE_LINES and not line.startswith(b"#")):
            break
    return sample


class _Table:
    """The first lines of a file, read as columns."""

    def __init__(self, lines: list[bytes], path: Path, kind: Format | None) -> None:
        self._path, self._names, self._header = path, dict[str, int](), 0
        filled = [(n, x.strip()) for n, x in enumerate(lines, 1) if x.strip()]
        kept = [(n, x) for n, x in filled if not x.startswith((b"#", DOCUMENT_START))]
        kept = kept or [(n, x) for n, x in filled if x[:1] == b"#" and not COMMENT.match(x)]
        self._separator = b"\t" if 2 * sum(b"\t" in x for _, x in kept) > len(kept) else None
        self.rows = [(n, [c.strip() for c in x.split(self._separator) if c]) for n, x in kept]
        self._read_names(filled)
        widths = collections.Counter(len(cells) for _, cells in self.rows)
        self.width = len(self._names) or max(widths, key=widths.__getitem__, default=1)
        counting = 2 * sum(bool(_ID.fullmatch(row[0])) for _, row in self.rows) > len(self.rows)
        self.numbered = kind in ("conllu", "conllx") or (not kind and counting and self.width > 2)
        if kind == "conllu" or (self.numbered and 10 in widths):
            self.width = len(self._names) or 10
        if kind == "conllu":
            self._separator = b"\t"
        if self.numbered and not self._names and (self.width in (8, 10) or kind):
            self._names = {name: n for name, n in _CONLL_NAMES.items() if n < self.width}

    def has_columns(self, lines: list[bytes], marks: Collection[bytes]) -> bool:
        """Tells a token per line from a sentence per line."""
        even = [cells for _, cells in self.rows if len(cells) == self.width]
        if self._separator or any(line.startswith(DOCUMENT_START) for line in lines):
            return True
        if not even:
            return all(COMMENT.match(line) for line in lines if line.strip())
        if self.width == 1:
            shape = "".join("w" if line.strip() else " " for line in lines).lstrip()
            return len(even) == len(self.rows) and "ww" in shape and " " in shape
        labelled = sum(any(cell in marks for cell in cells[1:]) for cells in even)
        return labelled > 0.8 * len(self.rows)

    def has(self, column: Column) -> bool:
        if isinstance(column, str):
            return column.lower() in self._names
        return column is not None and -self.width <= column < self.width

    def is_placeholder(self, column: int, marks: Collection[bytes]) -> bool:
        """Whether a column holds mostly labels, or one value throughout."""
        cells = [cells[column] for _, cells in self.rows if len(cells) == self.width]
        return len({*cells}) < 2 or 2 * sum(cell in marks for cell in cells) > len(cells)

    def layout(self, word: Column, label: Column, strict: bool = True) -> Layout:
        """Without `strict`, the label column may be missing."""
        if label is None and self.numbered and not self._names and self.width != 3 and strict:
            problem = f"has {self.width} numbered columns, and CoNLL-U has 10"
            raise DataError(self._path, f"{problem}; mend the file, or set `label_column`")
        first = self._column(word, "word_column", _WORD_NAMES, int(self.numbered))
        second = self._column(label, "label_column", _LABEL_NAMES, self.width - 1)
        if first == second and strict:
            problem = f"column {first} would be both word and label"
            raise DataError(self._path, f"{problem}; set `word_column` or `label_column`")
        found = None if first == second else second
        return Layout(self.width, self._separator, self.numbered, first, found, self._header)

    def _column(self, given: Column, option: str, usual: tuple[str, ...], default: int) -> int:
        if given is None:
            return next((self._names[name] for name in usual if name in self._names), default)
        if self.has(given):
            return self._names[given.lower()] if isinstance(given, str) else given % self.width
        problem = f"`{option}` is {show(given)}, but the file has columns 0 to {self.width - 1}"
        if isinstance(given, str) and self._names:
            problem = f"`{option}`: {unknown('column', given, self._names)}"
        raise DataError(self._path, problem)

    def _may_head(self, cells: list[str]) -> bool:
        """A sentence may hold such words too, and "text POS" may be a token with its label."""
        first, others = self.rows[0][1], [row for _, row in self.rows[1:]]
        as_wide = 2 * sum(len(row) == len(cells) for row in others) > len(others)
        return as_wide and not any(row[-1] == first[-1] and row != first for row in others)

    def _read_names(self, lines: list[tuple[int, bytes]]) -> None:
        """Takes them from CoNLL-U Plus's first comment, or from a header."""
        names = list[str]()
        if lines and (match := re.match(rb"#\s*global\.columns\s*=(.*)", lines[0][1])):
            names = match[1].decode().lower().split()
        elif self.rows:
            cells = [cell.decode().lower() for cell in self.rows[0][1]]
            if {*cells} & {*_WORD_NAMES} and {*cells} & {*_LABEL_NAMES} and self._may_head(cells):
                names, self._header = cells, self.rows.pop(0)[0]
        self._names = {name: place for place, name in enumerate(names)}
        if len(self._names) < len(names):
            raise DataError(self._path, f"names a column twice: {show(names)}; rename one")
