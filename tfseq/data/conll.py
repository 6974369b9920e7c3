"""Reads the sentences of a file whose layout is known, and writes them back with new labels."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfseq.data.conll_layout import COMMENT, DOCUMENT_START, Layout
from tfseq.errors import DataError, show

MAX_TOKENS = 100_000

_NO_WORD = re.compile(rb"\d+[-.]\d+")  # The ID of a multiword token or of an empty node.
_SPACED_COMMENT = re.compile(rb"# \S+ = ")


class Sentence(NamedTuple):
    """Attributes:
    lines: All since the sentence before, with comments and the blank line at the end.
    rows: The place in `lines` of each word.
    words, labels: The labels are empty if the file has none.
    """

    lines: list[bytes]
    rows: list[int]
    words: list[bytes]
    labels: list[bytes]


def read_sentences(
    lines: Iterable[bytes], path: Path, layout: Layout, labelled: bool = False
) -> Iterator[Sentence]:
    """Yields every line once, so some sentences have no words. `labelled` demands labels."""
    block, first = list[bytes](), 1
    for line in lines:
        block.append(line)
        if not layout.width or not line or line.isspace() or line.startswith(DOCUMENT_START):
            yield _Parser(path, layout, labelled).parse(block, first)
            block, first = [], first + len(block)
        elif len(block) > 2 * MAX_TOKENS:
            raise _too_long(f"{path}:{first}")
    if block:
        yield _Parser(path, layout, labelled).parse(block, first)


def check_tokens(text: bytes, place: str) -> bytes:
    """Returns a sentence of plain text, unless it has too many tokens."""
    if len(text.split(None, MAX_TOKENS)) > MAX_TOKENS:
        raise _too_long(place)
    return text


def _too_long(place: str) -> DataError:
    fix = "end each with a blank line, or in plain text with a line end"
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
                raise DataError(place, f"the {kind} is empty; fill it in, with _ if there is none")
        return sentence

    def _columns(self, lines: list[bytes], first: int) -> Sentence:
        layout, rows, table = self.layout, list[int](), list[list[bytes]]()
        width, separator, numbered = layout.width, layout.separator, layout.numbered
        for row, line in enumerate(lines):
            if not line or line.isspace() or line.startswith(DOCUMENT_START):
                continue
            if (line[0] == 35 and self._is_comment(line, not rows)) or first + row == layout.header:
                continue
            cells = line.split(separator)
            if len(cells) != width:
                cells = self._mended(line, first + row, bool(rows) or first > 1)
            if numbered and cells[0].strip() != b"%d" % (len(rows) + 1):
                if _NO_WORD.fullmatch(cells[0]):
                    continue
                fix = "number each sentence's words from 1, and end it with one blank line"
                problem = f"expected the ID {len(rows) + 1}, got {show(cells[0].decode())}; {fix}"
                raise DataError(f"{self.path}:{first + row}", problem)
            rows.append(row)
            table.append(cells)
        word, label = layout.word, layout.label if self.labelled else None
        words = [cells[word].strip() for cells in table]
        labels = [] if label is None else [cells[label].strip() for cells in table]
        return Sentence(lines, rows, words, labels)

    def _is_comment(self, line: bytes, before_words: bool) -> bool:
        if self.layout.numbered:
            return True
        if self.layout.separator or len(line.split()) != self.layout.width:
            return before_words and bool(COMMENT.match(line))
        return before_words and bool(_SPACED_COMMENT.match(line))

    def _mended(self, line: bytes, number: int, in_data: bool) -> list[bytes]:
        """Allows for tabs that only align, and for spaces in place of a tab, except in a title."""
        layout = self.layout
        readings = [line.rstrip().split(layout.separator)]
        if not layout.numbered:
            readings.append([cell for cell in readings[0] if cell.strip()])
            readings += [line.split()] if in_data else []
        for cells in readings:
            if len(cells) == layout.width:
                return cells
        kind = "tabs" if layout.separator else "spaces"
        problem = f"expected {layout.width} cells separated by {kind}, got {len(readings[0])}"
        fix = "mend or remove the line"
        raise DataError(f"{self.path}:{number}", f"{problem}: {show(line.decode())}; {fix}")


def relabelled(
    sentence: Sentence, layout: Layout, labels: Sequence[bytes], shares: Sequence[float] | None
) -> list[bytes]:
    """Returns the sentence's lines with `labels`. Plain text becomes a token per line.

    `shares` are the labels' probabilities. They go in a last column, or in CoNLL-U into MISC.
    """
    lines, rows = list(sentence.lines), sentence.rows
    if not layout.width:
        lines, rows = [*sentence.words, b""], list(range(len(sentence.words)))
    separator = layout.separator or (b" " if layout.width > 1 else b"\t")
    for place, row in enumerate(rows):
        line = lines[row]
        if layout.label is None:
            line = line.rstrip() + separator + labels[place]
        else:
            start, end = _cells(line, layout)[layout.label].span()
            line = line[:start] + labels[place] + line[end:]
        if shares is not None and layout.numbered and layout.width == 10 and layout.label != 9:
            start = _cells(line, layout)[9].start()
            notes = [x for x in line[start:].strip().split(b"|") if not _OLD_NOTE.fullmatch(x)]
            line = line[:start] + b"|".join([*notes, b"Probability=%.6f" % shares[place]])
        elif shares is not None:
            line = line.rstrip() + separator + b"%.6f" % shares[place]
        lines[row] = line
    return lines


_OLD_NOTE = re.compile(rb"_?|Probability=.*")
_TAB_CELL, _FILLED_CELL = re.compile(rb"(?<![^\t])[^\t]*"), re.compile(rb"[^\t]*[^\s][^\t]*")


def _cells(line: bytes, layout: Layout) -> list[re.Match[bytes]]:
    """Finds the cells that `_Parser` found."""
    for text, pattern in (
        (line, _TAB_CELL),
        (line.rstrip(), _TAB_CELL),
        (line.rstrip(), _FILLED_CELL),
    ):
        if layout.separator and len(cells := list(pattern.finditer(text))) == layout.width:
            return cells
    return list(re.finditer(rb"\S+", line))
