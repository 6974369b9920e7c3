"""Reads the sentences of a file whose layout is known, and writes them back with new labels."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from tfseq.core.errors import DataError, show

DOCUMENT_START = b"-DOCSTART-"
COMMENT = re.compile(rb"# (new(doc|par)\b|.*\w ?=)")  # One that no token line looks like.
MAX_TOKENS = 100_000
END_SENTENCES = "end each sentence with a blank line, or number them in a column called `sentence`"

Cells = tuple[list[int], list[list[bytes]]]  # Each word's place among the lines, and its cells.

_IDS = [b"%d" % number for number in range(1, 1000)]
_NO_WORD = re.compile(rb"\d+[-.]\d+")  # The ID of a multiword token or of an empty node.
_TAB_CELL, _SPACED_CELL = re.compile(rb"(?<![^\t])[^\t]*"), re.compile(rb"\S+")
_OLD_NOTE = re.compile(rb"_?|Probability=.*")


Format = Literal["conllu", "conllx", "columns", "text"]


@dataclasses.dataclass(frozen=True)
class ColumnOptions:
    """What the user has set. A column is a name, or a number from 0; -1 is the last."""

    format: Format | None = None
    word_column: int | str | None = None
    label_column: int | str | None = None


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where the words and labels of a file are."""

    width: int = 0  # The cells of a token's line; 0 for plain text with a sentence per line.
    tabs: bool = False  # Whether tabs separate them, not any white space.
    numbered: bool = False  # The first cell counts the tokens, and `#` always starts a comment.
    word: int = 0  # word and label: Their cells. A label that the file lacks is None.
    label: int | None = None
    header: int = 0  # The number of the line that names the columns, or 0.
    misc: int | None = None  # The cell that holds CoNLL-U's notes, if there is one.
    quoted: bool = False  # Whether quotes around a cell are markup.
    sentence: int | None = None  # The cell in which a new value starts a sentence.
    ragged: bool = False  # Any number of cells may follow the word and the label.
    names: Sequence[str] = ()  # Of the columns.
    records: bool = False  # The lines were made from JSON, so none is a comment.

    def own_names(self) -> list[str]:
        """Returns the names that the file gave its word and its label."""
        named = self.label is not None and (self.header or self.records)
        return [self.names[self.word], self.names[self.label or 0]] if named else []

    def __str__(self) -> str:
        if not self.width:
            return "plain text, a sentence per line"
        names = [*map(show, self.names)] or [f"column {n}" for n in range(self.width)]
        taken = {"word": self.word, "label": self.label, "sentence number": self.sentence}
        kind = "CoNLL" if self.numbered else f"{self.width} column{'s' * (self.width > 1)}"
        parts = ["JSON, a sentence per record" if self.records else kind]
        parts += [f"header in line {self.header}"] * bool(self.header)
        parts += [f"{role} in {names[n]}" for role, n in taken.items() if n is not None]
        others = ", ".join(name for n, name in enumerate(names) if n not in taken.values())
        return ", ".join(parts) + f"; passed over: {others}" * bool(others)


def unquoted(cell: bytes) -> bytes:
    return cell[1:-1].replace(b'""', b'"') if len(cell) > 1 and cell[0] == cell[-1] == 34 else cell


class Sentence(NamedTuple):
    """One sentence, with the lines that it came from."""

    lines: list[bytes]  # All since the sentence before, with comments and the last blank line.
    rows: list[int]  # The place in `lines` of each word.
    words: list[bytes]  # words and labels: The labels are empty if the file has none.
    labels: list[bytes]
    header: int | None = None  # The place in `lines` of the file's header, if it is among them.
    first: int = 1  # The number of the first of `lines`.


def read_sentences(
    lines: Iterable[bytes], path: Path, layout: Layout, labelled: bool = False
) -> Iterator[Sentence]:
    """Yields every line once, so some sentences have no words. `labelled` demands labels."""
    block, first, column, current = list[bytes](), 1, layout.sentence, None
    for line in lines:
        if column is not None and first + len(block) > layout.header:
            cells = line.split(b"\t" if layout.tabs else None)
            if (cell := b"".join(cells[column : column + 1]).strip()) and cell != current:
                if current is not None and block:
                    yield _Parser(path, layout, labelled).parse(block, first)
                    block, first = [], first + len(block)
                current = cell
        block.append(line)
        ends = not line or line.isspace() or line.startswith(DOCUMENT_START)
        if not layout.width or (ends and column is None):
            yield _Parser(path, layout, labelled).parse(block, first)
            block, first = [], first + len(block)
        elif len(block) > 2 * MAX_TOKENS:
            raise _too_long(f"{path}:{first}")
    if block:
        yield _Parser(path, layout, labelled).parse(block, first)


def check_count(tokens: list[bytes], place: str) -> list[bytes]:
    """Returns the tokens of a sentence, unless they are too many."""
    if len(tokens) > MAX_TOKENS:
        raise _too_long(place)
    return tokens


def _too_long(place: str) -> DataError:
    fix = f"{END_SENTENCES}. In plain text, give one per line"
    return DataError(place, f"the sentence has over {MAX_TOKENS:,} tokens; {fix}")


class _Parser(NamedTuple):
    path: Path
    layout: Layout
    labelled: bool

    def parse(self, lines: list[bytes], first: int) -> Sentence:
        if self.layout.width:
            sentence = self._columns(lines, first)
        else:
            sentence = Sentence(lines, [], lines[0].split(None, MAX_TOKENS), [])
        if len(sentence.words) > MAX_TOKENS:
            raise _too_long(f"{self.path}:{first}")
        for kind, cells in (("word", sentence.words), ("label", sentence.labels)):
            if b"" in cells:
                place = f"{self.path}:{first + sentence.rows[cells.index(b'')]}"
                raise DataError(place, f"the {kind} is empty; fill it in, or remove the line")
        return sentence

    def _columns(self, lines: list[bytes], first: int) -> Sentence:
        layout = self.layout
        rows, table = self._regular(lines) or self._line_by_line(lines, first)
        word, label = layout.word, layout.label if self.labelled else None
        words = [cells[word].strip() for cells in table]
        labels = [] if label is None else [cells[label].strip() for cells in table]
        if layout.quoted:
            words, labels = list(map(unquoted, words)), list(map(unquoted, labels))
        header = layout.header - first
        inside = 0 <= header < len(lines)
        return Sentence(lines, rows, words, labels, header if inside else None, first)

    def _regular(self, lines: list[bytes]) -> Cells | None:
        """Splits a numbered sentence at once, if it has only comments and plain words."""
        if not self.layout.numbered or self.layout.header:
            return None
        rows = [row for row, line in enumerate(lines) if line and line[0] != 35]
        table = [lines[row].split(b"\t") for row in rows]
        counts = [cells[0] for cells in table] == _IDS[: len(table)]
        return (rows, table) if counts and {*map(len, table)} == {self.layout.width} else None

    def _line_by_line(self, lines: list[bytes], first: int) -> Cells:
        layout, rows, table = self.layout, list[int](), list[list[bytes]]()
        width, separator, numbered = layout.width, b"\t" if layout.tabs else None, layout.numbered
        names = [name.encode() for name in layout.own_names() if layout.header]
        places = layout.word, layout.label or 0
        for row, line in enumerate(lines):
            if not line or line.isspace() or line.startswith(DOCUMENT_START):
                continue
            if (line[0] == 35 and self._is_comment(line, not rows)) or first + row <= layout.header:
                continue
            cells = line.split(separator)
            if len(cells) != width:
                cells = self._mended(line, first + row)
            if names and [cells[n].strip().lower() for n in places] == names:
                continue  # Files that were joined with `cat` repeat their header.
            if numbered and cells[0].strip(b' "') != b"%d" % (len(rows) + 1):
                if _NO_WORD.fullmatch(cells[0].strip(b' "')):
                    continue
                fix = "number each sentence from 1 and end it with a blank line, or set `format`"
                if first + row == 1 and not cells[0].strip(b' "').isdigit():
                    fix = "if this is a header, set `word_column` and `label_column` to its names"
                problem = f"expected the ID {len(rows) + 1}, got {show(cells[0].decode())}; {fix}"
                raise DataError(f"{self.path}:{first + row}", problem)
            rows.append(row)
            table.append(cells)
        return rows, table

    def _is_comment(self, line: bytes, before_words: bool) -> bool:
        layout = self.layout
        if layout.records:
            return False
        if layout.numbered or (before_words and COMMENT.match(line)):
            return True
        no_token = layout.tabs or len(line.split()) != layout.width
        if layout.ragged and re.match(rb"#(begin|end) document", line):
            return True
        return before_words and no_token and bool(re.match(rb"# +[^ \t]", line))

    def _mended(self, line: bytes, number: int) -> list[bytes]:
        layout, cells = self.layout, _cells(line, self.layout)
        enough = layout.ragged and len(cells) > max(layout.word, layout.label or 0)
        if enough or len(cells) == layout.width:
            return [cell[0] for cell in cells]
        kind = "tabs" if layout.tabs else "spaces"
        problem = f"expected {layout.width} cells separated by {kind}, got {len(cells)}"
        fix = "give one token per line, and mend or remove this one"
        raise DataError(f"{self.path}:{number}", f"{problem}: {show(line.decode())}; {fix}")


def _cells(line: bytes, layout: Layout) -> list[re.Match[bytes]]:
    """Finds a line's cells. Of too many, those go that only end the line or align the others."""
    cells = list((_TAB_CELL if layout.tabs else _SPACED_CELL).finditer(line))
    while len(cells) > layout.width and not cells[-1][0].strip():
        cells.pop()
    filled = [cell for cell in cells if cell[0].strip()]
    return filled if len(filled) == layout.width and not layout.numbered else cells


def relabelled(
    sentence: Sentence, layout: Layout, labels: Sequence[bytes], shares: Sequence[float] | None
) -> list[bytes]:
    """Returns the sentence's lines with `labels`. Plain text becomes a token per line.

    `shares` are the labels' probabilities. They go in a last column, or in CoNLL-U into MISC.
    """
    lines, rows = list(sentence.lines), sentence.rows
    if not layout.width:
        lines, rows = [*sentence.words, b""], list(range(len(sentence.words)))
        layout = Layout(1, tabs=True)
    noted = layout.misc not in (None, layout.label)

    def changed(line: bytes, column: int | None, cell: bytes) -> bytes:
        cells = _cells(line, layout)
        if column is None:
            end = cells[-1].end() if layout.tabs else len(line.rstrip())
            return line[:end] + (b"\t" if layout.tabs else b" ") + cell
        return line[: cells[column].start()] + cell + line[cells[column].end() :]

    for place, row in enumerate(rows):
        line = changed(lines[row], layout.label, labels[place])
        if shares is not None and noted:
            old = _cells(line, layout)[layout.misc or 0][0].strip().split(b"|")
            notes = [note for note in old if not _OLD_NOTE.fullmatch(note)]
            notes.append(b"Probability=%.6f" % shares[place])
            line = changed(line, layout.misc, b"|".join(notes))
        elif shares is not None:
            line = changed(line, None, b"%.6f" % shares[place])
        lines[row] = line
    if (header := sentence.header) is not None:
        for name, added in ((b"label", layout.label is None), (b"probability", shares is not None)):
            lines[header] = changed(lines[header], None, name) if added else lines[header]
    return lines
