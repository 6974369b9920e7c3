"""Works out how a file of tokens is laid out: CoNLL-U, CoNLL-X, plain columns or plain text."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

from tfseq.errors import DataError, show, unknown
from tfseq.logs import log

DOCUMENT_START = b"-DOCSTART-"
COMMENT = re.compile(rb"# (new(doc|par)\b|.*\w ?=)")  # One that no token line looks like.
WORD_NAMES = ("form", "word", "words", "token", "tokens", "text")

_OTHER_NAMES = (
    "bio chunk class entity iob label labels lemma ne ner ner_tag ner_tags pos tag tags upos xpos"
).split()
_LINES, _SIZE = 300, 1 << 20
_ID = re.compile(rb"\d+([-.]\d+)?")


Format = Literal["conllu", "conllx", "columns", "text"]
Column = int | str | None

_CONLL = "id form lemma upos xpos feats head deprel deps misc".split()
_OLD_NAMES = dict(upostag=3, cpostag=3, xpostag=4, postag=4, phead=8, pdeprel=9)
_CONLL_NAMES = {name: place for place, name in enumerate(_CONLL)} | _OLD_NAMES


@dataclasses.dataclass(frozen=True)
class ColumnOptions:
    """What the user has set. A column is a name, or a number from 0; -1 is the last."""

    format: Format | None = None
    word_column: Column = None
    label_column: Column = None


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
    quoted: bool = False  # Whether cells are in quotes.

    def __str__(self) -> str:
        if not self.width:
            return "plain text, a sentence per line"
        kind = "CoNLL" if self.numbered else f"{self.width} column{'s' * (self.width > 1)}"
        header = f", header in line {self.header}" if self.header else ""
        label = "" if self.label is None else f", label in column {self.label}"
        return f"{kind}{header}, word in column {self.word}{label} (from 0)"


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
    """The first lines of a file, as a table of tokens.

    Attributes:
        separator: A tab, or None for any white space.
        quoted: Whether every cell is in quotes, as a spreadsheet may save them.
        rows: The line number and cells of each token.
        width: The usual number of cells.
        names: Of the columns, from a header or from CoNLL-U Plus's first comment.
        header: The header's line number, or 0.
    """

    def __init__(self, lines: list[bytes], path: Path, tabs: bool = False) -> None:
        self.path = path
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


def training_layout(lines: Iterator[bytes], path: Path, given: ColumnOptions) -> Layout:
    """Returns the layout of a file that must have labels."""
    sample = Sample(first_lines(lines), path, given.format == "conllu")
    table = _Table(sample, given.format if sample.rows else "conllu")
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
    shares = cells and all(re.fullmatch(rb"0\.\d+|1\.0+", x) for x in cells)
    if given.label_column is None and shares:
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
    layout = _column_layout(sample, given, trained, labels)
    if layout.label is not None and layout.width == sample.width:
        old = set(sample.column(layout.label)) - {b"_", b""}
        if old and old.isdisjoint(labels):
            others = show(min(old).decode())
            problem = f"the labels replace column {layout.label}, which holds others"
            log.warning(f"{path}: {problem}, such as {others}")
    return layout, lines


def _column_layout(
    sample: Sample, given: ColumnOptions, trained: Layout | None, labels: Collection[bytes]
) -> Layout:
    kind = given.format if sample.rows else "conllu"
    lacking = trained.width - sample.width if trained and not sample.names else None
    if trained and not kind and lacking in (0, 1) and (sample.counts() or not trained.numbered):
        kind = "conllx" if trained.numbered and trained.misc is None else None
        kind = "columns" if not trained.numbered and sample.width != 10 else kind
    table = _Table(sample, kind)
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

    def __init__(self, sample: Sample, kind: Format | None) -> None:
        self._sample, self._kind, self.width = sample, kind, sample.width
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
        raise DataError(self._sample.path, problem)

    def layout(self, word: int, label: int | None = None) -> Layout:
        sample = self._sample
        misc = None if self._kind == "conllx" or not self.numbered else self.names.get("misc")
        tabs = bool(sample.separator) or self.width == 1 or not sample.rows
        cells = self.width, tabs, self.numbered, word, label
        return Layout(*cells, sample.header, misc, sample.quoted)
