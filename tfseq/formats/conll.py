"""Reads the sentences of a file whose layout is known, and writes them back with new labels."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from tfseq.core.errors import DataError, Line, Place, show

DOCUMENT_START = b"-DOCSTART-"
# Comments such as "# newdoc" and "# text = ...", which cannot be mistaken for a token's line.
COMMENT = re.compile(rb"# (new(doc|par)\b|.*\w ?=)")
MAX_TOKENS = 100_000
TOO_MANY_TOKENS = f"a sentence is too long; the limit is {MAX_TOKENS:,} tokens"
END_SENTENCES = "end each sentence with a blank line, or number them in a column called `sentence`"

_MAX_SENTENCE_LINES = 2 * MAX_TOKENS  # This leaves room for comments and multiword tokens.
_HASH = ord("#")
_QUOTE = ord('"')
_TOKEN_IDS = [b"%d" % number for number in range(1, 1000)]
_NO_WORD_ID = re.compile(rb"\d+[-.]\d+")  # The ID of a multiword token or of an empty node.
_TAB_CELL = re.compile(rb"(?<![^\t])[^\t]*")
_SPACED_CELL = re.compile(rb"\S+")
# A new probability replaces these in CoNLL-U's MISC: the empty note, and an earlier probability.
_REPLACED_NOTE = re.compile(rb"_?|Probability=.*")

Format = Literal["conllu", "conllx", "columns", "text"]  # The ways to lay out lines of tokens.


@dataclasses.dataclass(frozen=True)
class ColumnOptions:
    """What the user has set. A column is a name, or a number from 0; -1 is the last."""

    format: str | None = None  # A `Format`, or the name of any other format of tagged sentences.
    word_column: int | str | None = None
    label_column: int | str | None = None
    strict: bool = True  # With False, the likeliest of several candidates for a column is taken.


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where the words and labels of a file are. Runs store these fields."""

    width: int = 0  # The cells of a token's line; 0 for plain text with a sentence per line.
    tabs: bool = False  # Whether tabs separate them, not any white space.
    numbered: bool = False  # The first cell counts the tokens, and `#` always starts a comment.
    word: int = 0  # The cell of the word.
    label: int | None = None  # The cell of the label, if the file has one.
    header: int = 0  # The number of the line that names the columns, or 0.
    misc: int | None = None  # The cell that holds CoNLL-U's notes, if there is one.
    quoted: bool = False  # Whether quotes around a cell are markup.
    sentence: int | None = None  # The cell in which a new value starts a sentence.
    ragged: bool = False  # Any number of cells may follow the word and the label.
    names: Sequence[str] = ()  # The names of the columns.
    records: bool = False  # The lines were made from records, such as JSON, so none is a comment.

    @classmethod
    def of_records(cls, names: Sequence[str]) -> "Layout":
        """Returns the layout of lines that were made from JSON: a word, and perhaps a label.

        `names` are the one or two keys under which the records hold them.
        """
        label = 1 if len(names) > 1 else None
        return cls(width=len(names), tabs=True, label=label, names=names, records=True)

    def own_names(self) -> list[str]:
        """Returns the names that the file gave its word and its label, if it named them."""
        if self.label is None or not self.names or not (self.header or self.records):
            return []
        return [self.names[self.word], self.names[self.label]]

    def __str__(self) -> str:
        if not self.width:
            return "plain text, a sentence per line"
        if self.records and not self.names:
            return "a sentence per record"
        parts = [self._kind()]
        if self.header:
            parts.append(f"header in line {self.header}")
        names = [show(name) for name in self.names]
        if not names:
            names = [f"column {index}" for index in range(self.width)]
        taken = {"word": self.word, "label": self.label, "sentence number": self.sentence}
        parts += [f"{role} in {names[index]}" for role, index in taken.items() if index is not None]
        text = ", ".join(parts)
        others = [name for index, name in enumerate(names) if index not in taken.values()]
        if others:
            text += f"; passed over: {', '.join(others)}"
        return text

    def _kind(self) -> str:
        if self.records:
            return "a sentence per record"
        if self.numbered:
            return "CoNLL"
        return "1 column" if self.width == 1 else f"{self.width} columns"


class Sentence(NamedTuple):
    """One sentence, with the lines that it came from."""

    lines: list[bytes]  # All since the sentence before, with comments and the last blank line.
    rows: list[int]  # The index in `lines` of each word.
    words: list[bytes]
    labels: list[bytes]  # It is empty if the file has none.
    header: int | None = None  # The index in `lines` of the file's header, if it is among them.
    first: int = 1  # The number in the file of the first of `lines`.


def unquoted(cell: bytes) -> bytes:
    if len(cell) > 1 and cell[0] == cell[-1] == _QUOTE:
        return cell[1:-1].replace(b'""', b'"')
    return cell


def read_sentences(
    lines: Iterable[bytes], path: Path, layout: Layout, labelled: bool = False
) -> Iterator[Sentence]:
    """Yields the sentences. Their labels are read only if `labelled` is set.

    Every line belongs to one sentence, so that the file can be written back. A sentence of only
    blank lines or comments has no words.
    """
    parser = _Parser(path, layout, labelled)
    column = layout.sentence
    separator = b"\t" if layout.tabs else None
    block: list[bytes] = []
    first = 1  # The number of the block's first line.
    sentence_id = None
    for line in lines:
        if column is not None and first + len(block) > layout.header:
            cells = line.split(separator)
            cell = cells[column].strip() if column < len(cells) else b""
            if cell and cell != sentence_id:
                if sentence_id is not None and block:
                    yield parser.parse(block, first)
                    first += len(block)
                    block = []
                sentence_id = cell
        block.append(line)
        is_break = not line or line.isspace() or line.startswith(DOCUMENT_START)
        if not layout.width or (is_break and column is None):
            yield parser.parse(block, first)
            first += len(block)
            block = []
        elif len(block) > _MAX_SENTENCE_LINES:
            raise _too_long(Line(path, first))
    if block:
        yield parser.parse(block, first)


def check_count(tokens: list[bytes], place: Place) -> list[bytes]:
    """Returns the tokens of a sentence, unless they are too many."""
    if len(tokens) > MAX_TOKENS:
        raise _too_long(place)
    return tokens


def _too_long(place: Place) -> DataError:
    fix = f"{END_SENTENCES}. In plain text, give one per line"
    return DataError(place, f"the sentence has over {MAX_TOKENS:,} tokens; {fix}")


_WordRows = tuple[list[int], list[list[bytes]]]  # Each word's index among the lines, and its cells.


@dataclasses.dataclass(frozen=True)
class _Parser:
    """Turns the lines of one sentence into a `Sentence`. `first` is their first line's number."""

    path: Path
    layout: Layout
    labelled: bool

    def parse(self, lines: list[bytes], first: int) -> Sentence:
        if self.layout.width:
            sentence = self._parse_columns(lines, first)
        else:
            sentence = Sentence(lines, [], lines[0].split(None, MAX_TOKENS), [])
        if len(sentence.words) > MAX_TOKENS:
            raise _too_long(Line(self.path, first))
        for kind, cells in (("word", sentence.words), ("label", sentence.labels)):
            if b"" in cells:
                place = Line(self.path, first + sentence.rows[cells.index(b"")])
                raise DataError(place, f"the {kind} is empty; fill it in, or remove the line")
        return sentence

    def _parse_columns(self, lines: list[bytes], first: int) -> Sentence:
        layout = self.layout
        word_rows = self._split_at_once(lines)
        if word_rows is None:
            word_rows = self._split_line_by_line(lines, first)
        rows, table = word_rows
        words = [cells[layout.word].strip() for cells in table]
        labels = []
        if self.labelled and layout.label is not None:
            labels = [cells[layout.label].strip() for cells in table]
        if layout.quoted:
            words = [unquoted(word) for word in words]
            labels = [unquoted(label) for label in labels]
        header = None
        if first <= layout.header < first + len(lines):
            header = layout.header - first
        return Sentence(lines, rows, words, labels, header, first)

    def _split_at_once(self, lines: list[bytes]) -> _WordRows | None:
        """Splits a numbered sentence quickly, unless it has to be mended or refused."""
        if not self.layout.numbered or self.layout.header:
            return None
        rows = [row for row, line in enumerate(lines) if line and line[0] != _HASH]
        table = [lines[row].split(b"\t") for row in rows]
        if set(map(len, table)) != {self.layout.width}:
            return None
        ids = [cells[0] for cells in table]
        if ids != _TOKEN_IDS[: len(ids)]:
            others = [index for index, cell in enumerate(ids) if not cell.isdigit()]
            for index in reversed(others):
                if _NO_WORD_ID.fullmatch(ids[index]):
                    del ids[index], rows[index], table[index]
        if ids != _TOKEN_IDS[: len(ids)]:
            return None
        return rows, table

    def _split_line_by_line(self, lines: list[bytes], first: int) -> _WordRows:
        layout = self.layout
        separator = b"\t" if layout.tabs else None
        header = [name.encode() for name in layout.own_names()] if layout.header else []
        named_columns = (layout.word, layout.label or 0)
        rows: list[int] = []
        table = []
        for row, line in enumerate(lines):
            if not line or line.isspace() or line.startswith(DOCUMENT_START):
                continue
            if first + row <= layout.header:
                continue
            if line[0] == _HASH and self._is_comment(line, before_words=not rows):
                continue
            cells = line.split(separator)
            if len(cells) != layout.width:
                cells = self._mended(line, first + row)
            if header and [cells[column].strip().lower() for column in named_columns] == header:
                continue  # Files that were joined with `cat` repeat their header.
            if layout.numbered and cells[0].strip(b' "') != b"%d" % (len(rows) + 1):
                if _NO_WORD_ID.fullmatch(cells[0].strip(b' "')):
                    continue
                raise self._wrong_id(cells[0], len(rows) + 1, first + row)
            rows.append(row)
            table.append(cells)
        return rows, table

    def _wrong_id(self, cell: bytes, expected: int, number: int) -> DataError:
        place = Line(self.path, number)
        problem = f"expected the ID {expected}, got {show(cell.decode())}"
        if number == 1 and not cell.strip(b' "').isdigit():
            fix = "if this is a header, set `word_column` and `label_column` to its names"
            return DataError(place, f"{problem}; {fix}", setting="word_column")
        fix = "number each sentence from 1 and end it with a blank line, or set `format`"
        return DataError(place, f"{problem}; {fix}", setting="format")

    def _is_comment(self, line: bytes, before_words: bool) -> bool:
        """Returns whether a line that starts with # is a comment, and no token like a hashtag."""
        layout = self.layout
        if layout.records:
            return False
        if layout.numbered:
            return True
        if layout.ragged and re.match(rb"#(begin|end) document", line):
            return True
        if not before_words:
            return False
        if COMMENT.match(line):
            return True
        could_be_token = not layout.tabs and len(line.split()) == layout.width
        return bool(re.match(rb"# +[^ \t]", line)) and not could_be_token

    def _mended(self, line: bytes, number: int) -> list[bytes]:
        """Returns the cells of a line that has too many or too few, if that does no harm."""
        layout = self.layout
        cells = [match[0] for match in _find_cells(line, layout)]
        has_enough = layout.ragged and len(cells) > max(layout.word, layout.label or 0)
        if has_enough or len(cells) == layout.width:
            return cells
        separators = "tabs" if layout.tabs else "spaces"
        problem = f"expected {layout.width} cells separated by {separators}, got {len(cells)}"
        fix = "give one token per line, and mend or remove this one"
        raise DataError(Line(self.path, number), f"{problem}: {show(line.decode())}; {fix}")


def _find_cells(line: bytes, layout: Layout) -> list[re.Match[bytes]]:
    """Finds a line's cells, without spare empty ones that end the line or align the others."""
    pattern = _TAB_CELL if layout.tabs else _SPACED_CELL
    cells = list(pattern.finditer(line))
    while len(cells) > layout.width and not cells[-1][0].strip():
        cells.pop()
    filled = [cell for cell in cells if cell[0].strip()]
    if len(filled) == layout.width and not layout.numbered:
        return filled
    return cells


def relabelled(
    sentence: Sentence,
    layout: Layout,
    labels: Sequence[bytes],
    probabilities: Sequence[float] | None,
) -> list[bytes]:
    """Returns the sentence's lines with `labels`. Plain text becomes a token per line.

    Any `probabilities` of the labels go into a last column, or in CoNLL-U into MISC.
    """
    lines = list(sentence.lines)
    rows = sentence.rows
    if not layout.width:
        lines = [*sentence.words, b""]
        rows = list(range(len(sentence.words)))
        layout = Layout(width=1, tabs=True)
    for index, row in enumerate(rows):
        lines[row] = _with_cell(lines[row], layout, layout.label, labels[index])
        if probabilities is not None:
            lines[row] = _with_probability(lines[row], layout, probabilities[index])
    header = sentence.header
    if header is not None and layout.label is None:
        lines[header] = _with_cell(lines[header], layout, None, b"label")
    if header is not None and probabilities is not None:
        lines[header] = _with_cell(lines[header], layout, None, b"probability")
    return lines


def _with_cell(line: bytes, layout: Layout, column: int | None, cell: bytes) -> bytes:
    """Returns the line with `cell` in `column`, or in a new last column if that is None."""
    cells = _find_cells(line, layout)
    if column is not None:
        return line[: cells[column].start()] + cell + line[cells[column].end() :]
    if layout.tabs:
        return line[: cells[-1].end()] + b"\t" + cell
    return line.rstrip() + b" " + cell


def _with_probability(line: bytes, layout: Layout, probability: float) -> bytes:
    if layout.misc is None or layout.misc == layout.label:
        return _with_cell(line, layout, None, b"%a" % probability)
    misc = _find_cells(line, layout)[layout.misc][0]
    notes = [note for note in misc.strip().split(b"|") if not _REPLACED_NOTE.fullmatch(note)]
    notes.append(b"Probability=%a" % probability)
    return _with_cell(line, layout, layout.misc, b"|".join(notes))
