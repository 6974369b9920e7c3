"""Works out how a file of tokens is laid out: CoNLL-U, CoNLL-X, plain columns or plain text."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

from tfseq.errors import DataError, show, unknown
from tfseq.formats.conll_sample import WORD_NAMES, Sample, first_lines

log = logging.getLogger(__name__)

Format = Literal["conllu", "conllx", "columns", "text"]
Column = int | str | None

_CONLL_NAMES = {
    name: place
    for place, names in enumerate(
        "id form lemma upos/upostag/cpostag xpos/xpostag/postag feats head deprel deps/phead "
        "misc/pdeprel".split()
    )
    for name in names.split("/")
}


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
    tabs: Whether tabs separate them, not any white space.
    numbered: The first cell counts the tokens, and `#` always starts a comment.
    word, label: Their cells. A label that the file lacks is None.
    header: The number of the line that names the columns, or 0.
    misc: The cell that holds CoNLL-U's notes, if there is one.
    quoted: Whether cells are in quotes.
    """

    width: int = 0
    tabs: bool = False
    numbered: bool = False
    word: int = 0
    label: int | None = None
    header: int = 0
    misc: int | None = None
    quoted: bool = False

    def __str__(self) -> str:
        if not self.width:
            return "plain text, a sentence per line"
        kind = "CoNLL" if self.numbered else f"{self.width} column{'s' * (self.width > 1)}"
        header = f", header in line {self.header}" if self.header else ""
        label = "" if self.label is None else f", label in column {self.label}"
        return f"{kind}{header}, word in column {self.word}{label} (from 0)"


def training_layout(lines: Iterator[bytes], path: Path, given: ColumnOptions) -> Layout:
    """Returns the layout of a file that must have labels."""
    sample = Sample(first_lines(lines), path, given.format == "conllu")
    table = _Table(sample, path, given.format if sample.rows else "conllu")
    if table.width < 2:
        number, cells = sample.rows[0]
        problem = f"expected a word and a label, got {show(cells[0].decode())}"
        raise DataError(f"{path}:{number}", f"{problem}; separate them by a tab or a space")
    if given.label_column is None and table.numbered and not table.names and table.width != 3:
        problem = f"has {table.width} numbered columns, and CoNLL-U has 10"
        raise DataError(path, f"{problem}; mend the file, or set `label_column`")
    word = table.find(given.word_column, "word_column", table.usual_word())
    label = table.find(given.label_column, "label_column", table.usual_label(word))
    if word == label:
        problem = f"column {word} would be both word and label"
        raise DataError(path, f"{problem}; set `word_column` or `label_column`")
    cells = sample.column(label) if table.width == sample.width else []
    if (
        given.label_column is None
        and cells
        and all(re.fullmatch(rb"0\.\d+|1\.0+", x) for x in cells)
    ):
        problem = f"column {label} holds probabilities, such as {cells[0].decode()}"
        raise DataError(path, f"{problem}; set `label_column` to that of the labels")
    if given.word_column is None and not table.names and table.width == sample.width:
        words, labels = (len(set(sample.column(place))) for place in (word, label))
        if labels > 3 * words + 5:
            problem = f"starts with {words} distinct words and {labels} distinct labels"
            raise DataError(path, f"{problem}; set `word_column` and `label_column`")
    return table.layout(word, label)


def input_layout(
    lines: Iterator[bytes],
    path: Path,
    given: ColumnOptions,
    trained: Layout | None = None,
    labels: Collection[bytes] = (),
) -> tuple[Layout, Iterator[bytes]]:
    """Returns the layout of a file that need not have labels, and all of its lines.

    With `trained`, the columns in `given` are the training data's. Their names count wherever
    the file has them, and their places only if it has that layout, with or without its label.
    """
    if given.format == "text":
        return Layout(), lines
    head = first_lines(lines)
    sample, lines = Sample(head, path, given.format == "conllu"), itertools.chain(head, lines)
    if not given.format and not sample.has_columns(labels):
        is_even = len(sample.column(0)) == len(sample.rows) > 1 and sample.width > 1
        if trained and is_even and trained.width - sample.width in (0, 1):
            fix = "--format columns reads a token per line"
            log.warning("%s: taken as sentences, though all are equally long; %s", path, fix)
        return Layout(), lines
    layout = _column_layout(sample, path, given, trained, labels)
    if layout.label is not None and layout.width == sample.width:
        old = set(sample.column(layout.label)) - {b"_", b""}
        if old and old.isdisjoint(labels):
            others = show(min(old).decode())
            log.warning(
                "%s: the labels replace column %d, which holds others, such as %s",
                path,
                layout.label,
                others,
            )
    return layout, lines


def _column_layout(
    sample: Sample,
    path: Path,
    given: ColumnOptions,
    trained: Layout | None,
    labels: Collection[bytes],
) -> Layout:
    kind = given.format if sample.rows else "conllu"
    lacking = trained.width - sample.width if trained and not sample.names else None
    if trained and not kind and lacking in (0, 1) and (sample.counts() or not trained.numbered):
        kind = "conllx" if trained.numbered and trained.misc is None else None
        kind = "columns" if not trained.numbered and sample.width != 10 else kind
    table = _Table(sample, path, kind)
    if trained is None:
        return table.layout(table.find(given.word_column, "word_column", table.usual_word()))
    if table.numbered == trained.numbered and trained.label is not None and lacking in (0, 1):
        word = trained.word - (lacking if trained.word > trained.label else 0)
        return table.layout(word, None if lacking else trained.label)
    word = table.names.get(str(given.word_column).lower(), table.usual_word())
    label = table.names.get(str(given.label_column).lower())
    if label is None:
        label = table.usual_label(word)
        is_free = "upos" in table.names or sample.holds(label, {*labels, b"_", b""})
        label = label if is_free else None
    return table.layout(word, None if label == word else label)


class _Table:
    """A sample's columns, given its format if that is known."""

    def __init__(self, sample: Sample, path: Path, kind: Format | None) -> None:
        self._sample, self._path, self._kind, self.width = sample, path, kind, sample.width
        counts = not kind and self.width > 2 and sample.counts()
        self.numbered = kind in ("conllu", "conllx") or counts
        if kind == "conllu" or (counts and any(len(cells) == 10 for _, cells in sample.rows)):
            self.width = len(sample.names) or 10
        self.names = {name: place for place, name in enumerate(sample.names)}
        if self.numbered and not self.names and (self.width in (8, 10) or kind):
            self.names = {name: n for name, n in _CONLL_NAMES.items() if n < self.width}

    def usual_word(self) -> int:
        named = (self.names[name] for name in WORD_NAMES if name in self.names)
        filled = (n for n in range(self._sample.width) if any(self._sample.column(n)))
        return next(named, min(1, self.width - 1) if self.numbered else next(filled, 0))

    def usual_label(self, word: int) -> int:
        last = self.width - 1
        return self.names.get("upos", last - 1 if last == word and self._sample.names else last)

    def find(self, given: Column, option: str, default: int) -> int:
        if given is None:
            return default
        if isinstance(given, str) and given.lower() in self.names:
            return self.names[given.lower()]
        if isinstance(given, int) and -self.width <= given < self.width:
            return given % self.width
        problem = f"`{option}` is {show(given)}, but the file has columns 0 to {self.width - 1}"
        if isinstance(given, str) and self.names:
            problem = f"`{option}`: {unknown('column', given, self.names)}"
        raise DataError(self._path, problem)

    def layout(self, word: int, label: int | None = None) -> Layout:
        sample = self._sample
        misc = None if self._kind == "conllx" or not self.numbered else self.names.get("misc")
        tabs = bool(sample.separator) or self.width == 1 or not sample.rows
        return Layout(
            self.width, tabs, self.numbered, word, label, sample.header, misc, sample.quoted
        )
