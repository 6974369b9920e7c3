"""Works out how a file of tokens is laid out: CoNLL-U, CoNLL-X, plain columns or plain text."""

import collections
import itertools
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from tfseq.core.errors import DataError, show, unknown
from tfseq.formats.conll import COMMENT, DOCUMENT_START, ColumnOptions, Format, Layout, unquoted
from tfseq.formats.delimited import QUOTED, all_quoted
from tfseq.formats.detect.header import TAG, WORD, find_header
from tfseq.formats.table import Role
from tfseq.formats.unicode import UNSPACED

_CONLL = "id form lemma upos xpos feats head deprel deps misc".split()
_OLD_NAMES = dict(upostag=3, cpostag=3, xpostag=4, postag=4, phead=8, pdeprel=9)
_PLACEHOLDERS = ("", "_", "-", "?")
_SENTENCE = re.compile(r"sent(ence)?[ _]?(#|id|idx|no|num|number)?|id")


def token_roles(given: ColumnOptions, trained: Layout | None = None) -> tuple[Role, Role]:
    names = trained.own_names() if trained else []
    word = Role("word_column", given.word_column, WORD, names[:1])
    return word, Role("label_column", given.label_column, TAG, names[1:])


def token_separator(lines: list[str]) -> str | None:
    """A comma or semicolon separates cells if nearly every line has it, and few have a space."""
    lines = [line.strip() for line in lines if line.strip()]
    tight = 2 * sum(bool(re.search(r"\t|[,;].*[^,; ] ", line)) for line in lines) < len(lines)
    tight = tight or bool(re.search(f'[,;]"?{WORD}"?[,;]', lines[0] if lines else ""))
    return next((x for x in ",;" if tight and sum(x in y for y in lines) > 0.9 * len(lines)), None)


def as_spreadsheet(lines: Iterable[str]) -> bool:
    """Whether the lines that hold a quote have it only as a spreadsheet writes it."""
    cells = [x.strip() for row in itertools.islice(lines, 50) for x in row.split("\t") if '"' in x]
    return all(map(QUOTED.fullmatch, cells)) and any(re.search('[",]', x[1:-1]) for x in cells)


class Sample:
    """The first lines of a file, as a table of tokens."""

    def __init__(
        self, lines: list[str], path: Path, roles: tuple[Role, Role], labels: Collection[str] = ()
    ) -> None:
        self.path, self._lines, self.names, self.header = path, lines, list[str](), 0
        filled = [(n, x) for n, x in enumerate(lines, 1) if x.strip()]
        kept = [(n, x) for n, x in filled if not x.startswith(("#", DOCUMENT_START.decode()))]
        kept = kept or [(n, x) for n, x in filled if x[0] == "#" and not COMMENT.match(x.encode())]
        self.tabs = 2 * sum("\t" in x.strip() for _, x in kept) > len(kept)
        self.quoted = all_quoted((x for _, x in kept), "\t" if self.tabs else " ")
        split = ((n, x.encode().split(b"\t" if self.tabs else None)) for n, x in kept)
        clean = unquoted if self.quoted else bytes
        self.rows = [(n, [clean(x.strip()).decode() for x in cells]) for n, cells in split]
        if self.tabs:
            self._drop_padding()
        self.width = _commonest([len(cells) for _, cells in self.rows])[0]
        even = len(self.column(0)) > 0.7 * len(self.rows) and self.width > 1
        place = (
            find_header(self.rows, self.width, roles, None, labels, 2 - self.tabs) if even else None
        )
        if filled and (match := re.match(r"#\s*global\.columns\s*=(.*)", filled[0][1])):
            self.names = match[1].lower().split()
        elif place is not None and self._is_header(self.rows[place][1]):
            (self.header, cells), self.rows = self.rows[place], self.rows[place + 1 :]
            self.names = [cell.lower() for cell in cells]
        if len(set(self.names)) < len(self.names):
            raise DataError(path, f"names a column twice: {show(self.names)}; rename one")
        self.width = len(self.names) or self.width

    def _is_header(self, cells: list[str]) -> bool:
        """A first token may be "Words", with a rare tag."""
        tagged = re.fullmatch(r"[A-Z$]+|[A-Z]-.*", cells[-1]) and not re.fullmatch(TAG, cells[-1])
        return len(cells) == self.width and not (tagged and not cells[0].isupper())

    def repeats(self, place: int) -> bool:
        """Whether a column is the same within most sentences."""
        cells = self.column(place)
        return 2 * sum(map(str.__eq__, cells, cells[1:])) > len(cells) > 5

    def column(self, place: int) -> list[str]:
        return [cells[place] for _, cells in self.rows if len(cells) == self.width]

    def most(self, place: int, pattern: str) -> bool:
        return 2 * sum(bool(re.fullmatch(pattern, x)) for x in self.column(place)) > len(self.rows)

    def holds(self, place: int, labels: Collection[str]) -> bool:
        cells = (cells[place] for _, cells in self.rows if place < len(cells))
        return 2 * sum(cell in labels for cell in cells) > len(self.rows)

    def counts(self) -> bool:
        """Whether the rows start with their token's ID."""
        ids = sum(bool(re.fullmatch(r"\d+([-.]\d+)?", cells[0])) for _, cells in self.rows)
        named = not self.header or (self.names[0] == "id" and not self.repeats(0))
        return 2 * ids > len(self.rows) and named and self.rows[0][1][0] != "0"

    def has_columns(self, labels: Collection[str]) -> bool:
        """Tells a token per line from a sentence per line."""
        if self.names or not self.rows or any(x.startswith("-DOCSTART-") for x in self._lines):
            return True
        if self.tabs:  # Sentences may have a tab too, after an ID say.
            spaced = sum(" " in max(cells[:2], key=len) for _, cells in self.rows)
            return self.width == 10 or 2 * spaced <= len(self.rows)
        shape = "".join("w" if x.strip() else " " for x in self._lines).strip()
        if len(last := self.column(-1)) < 0.8 * len(self.rows) or "ww" not in shape:
            return False
        if self.width == 1:
            return not self.most(0, f"(?=.*[{UNSPACED}]).{{4,}}")
        # Punctuation may be a label, and ends sentences too.
        marks = {label for label in labels if re.search(r"\w", label)} | {"_"}
        tagged = (
            " " in shape
            and 2 * len({*last}) <= len(last) > 5
            and self.most(-1, r"[A-Z][^a-z]*|.-.+")
        )
        return tagged or any(self.holds(place, marks) for place in range(self.width))

    def _drop_padding(self) -> None:
        """Empty cells count, unless they only align the others or end every line."""
        width, agreeing = _commonest([len(cells) for _, cells in self.rows])
        packed = [(n, list(filter(None, cells))) for n, cells in self.rows]
        if _commonest([len(cells) for _, cells in packed])[1] > agreeing:
            self.rows = packed
        elif not (width == 10 and self.counts()):
            used = 1 + max((n for _, row in self.rows for n, x in enumerate(row) if x), default=0)
            self.rows = [(n, cells[:used]) for n, cells in self.rows]


def _commonest(numbers: list[int]) -> tuple[int, int]:
    """Returns the number, and how often it occurs."""
    return (collections.Counter(numbers).most_common(1) or [(1, 0)])[0]


def training_layout(
    lines: list[str], path: Path, given: ColumnOptions, trained: Layout | None = None
) -> Layout:
    """Returns the layout of a file that must have labels."""
    roles = token_roles(given, trained)
    sample = Sample(lines, path, roles)
    table = _Table(sample, given.format if sample.rows else "conllu")
    if table.width < 2:
        problem = f"expected a word and a label, got {show(sample.rows[0][1][0])}"
        raise DataError(f"{path}:{sample.rows[0][0]}", f"{problem}; separate them by a tab")
    if given.label_column is None and table.numbered and not table.names and table.width != 3:
        problem = f"has {table.width} numbered columns, and CoNLL-U has 10"
        raise DataError(path, f"{problem}; mend the file, or set `label_column`")
    word = table.find(roles[0], table.usual_word())
    label = table.find(roles[1], table.usual_label(word))
    unnamed = sample.header and not any(map(roles[1].fits, sample.names))
    if unnamed and given.label_column is None and table.width > word + 2:
        fix = f"set `label_column` to one of {show(sample.names, 120)}"
        raise DataError(path, f"cannot tell which column has the labels; {fix}")
    if word == label:
        problem = f"column {word} would be both word and label"
        raise DataError(path, f"{problem}; set `word_column` or `label_column`")
    placed = all(isinstance(role.given, int) and role.given >= 0 for role in roles)
    ragged = placed and not sample.tabs and table.width > max(word, label) + 1
    return table.layout(word, label, ragged)


def input_layout(
    lines: list[str],
    path: Path,
    given: ColumnOptions,
    trained: Layout | None = None,
    labels: Collection[str] = (),
) -> Layout:
    """Returns the layout of a file that need not have labels.

    With `trained`, the columns in `given` are the training data's. Their names count wherever
    the file has them, and their places only if it has that layout, with or without its label.
    """
    roles = token_roles(given, trained)
    sample, kind = Sample(lines, path, roles, labels), given.format
    lacking = trained.width - sample.width if trained and not sample.names else None
    if trained and trained.ragged and sample.holds(trained.label or 0, labels):
        return trained
    if not kind and not sample.has_columns(labels):
        is_even = len(sample.column(0)) == len(sample.rows) > 1 and sample.width > 1
        if trained and lacking in (0, 1) and is_even and (sample.counts() or not trained.numbered):
            problem = f"every line has {sample.width} cells, so it may be a token or a sentence"
            raise DataError(path, f"{problem}; set --format to columns or to text")
        return Layout()
    if trained and not kind and lacking in (0, 1) and (sample.counts() or not trained.numbered):
        kind = "conllx" if trained.numbered and trained.misc is None else None
        kind = "columns" if not trained.numbered and sample.width != 10 else kind
    table = _Table(sample, kind if sample.rows else "conllu")
    if trained is None:
        return table.layout(table.find(roles[0], table.usual_word()))
    if table.numbered == trained.numbered and trained.label is not None and lacking in (0, 1):
        word = trained.word - (lacking if trained.word > trained.label else 0)
        label = None if lacking else trained.label
    else:
        word, label = table.named(roles[0], table.usual_word()), table.named(roles[1], None)
        usual = table.usual_label(word)
        if label is None and ("upos" in table.names or sample.holds(usual, {*labels, "_", ""})):
            label = None if usual == word else usual
    layout = table.layout(word, label)
    if label is not None and not _has_trained_name(layout, trained):
        _check_replaced_column(sample, label, labels)
    return layout


def _has_trained_name(layout: Layout, trained: Layout) -> bool:
    """Whether the column of the labels is called as it was in the training data."""
    if not layout.names or not trained.names or layout.label is None or trained.label is None:
        return False
    return layout.names[layout.label] == trained.names[trained.label].lower()


def _check_replaced_column(sample: Sample, column: int, labels: Collection[str]) -> None:
    """If it holds something else, the output would lose that, and the words may be elsewhere."""
    cells = {cells[column] for _, cells in sample.rows if column < len(cells)}
    filled = {cell for cell in cells if cell not in _PLACEHOLDERS}
    if filled and filled.isdisjoint(labels):
        problem = f"the labels would replace column {column}, which holds {show(min(filled))}"
        fix = "set --column to that of the words, and the labels get a column of their own"
        raise DataError(sample.path, f"{problem} and none of the model's labels; {fix}")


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
            known = {name: place for place, name in enumerate(_CONLL)} | _OLD_NAMES
            self.names = {name: n for name, n in known.items() if n < self.width}
        starts = [n for x, n in self.names.items() if _SENTENCE.fullmatch(x) and not self.numbered]
        self._sentence = next(
            (n for n in starts if sample.names[n] != "id" or sample.repeats(n)), None
        )

    def usual_word(self) -> int:
        named = (n for name, n in self.names.items() if re.fullmatch(WORD, name))
        sample, others = self._sample, {*range(self._sample.width - 1)} - {self._sentence}
        filled = [n for n in sorted(others) if any(sample.column(n))]
        words = [n for n in filled if not sample.repeats(n) and not sample.most(n, r"\d+")]
        return next(named, min(1, self.width - 1) if self.numbered else [*words, *filled, 0][0])

    def usual_label(self, word: int) -> int:
        named = [n for name, n in self.names.items() if re.fullmatch(TAG, name)]
        last = self.width - 1 - (self.width - 1 == word and bool(self._sample.names))
        return self.names.get("upos", max(named, default=last))

    def named(self, role: Role, default: Any) -> Any:
        names = (str(name).lower() for name in (*role.trained, role.given))
        return next((self.names[name] for name in names if name in self.names), default)

    def find(self, role: Role, default: int) -> int:
        given = role.given
        if (found := self.named(role, default if given is None else None)) is not None:
            return found
        if isinstance(given, int) and -self.width <= given < self.width:
            return given % self.width
        problem = f"`{role.option}` is {show(given)}; the file has columns 0 to {self.width - 1}"
        if isinstance(given, str) and self.names:
            problem = f"`{role.option}`: {unknown('column', given, self.names)}"
        raise DataError(self._sample.path, problem)

    def layout(self, word: int, label: int | None = None, ragged: bool = False) -> Layout:
        sample = self._sample
        misc = None if self._kind == "conllx" or not self.numbered else self.names.get("misc")
        tabs = sample.tabs or self.width == 1 or not sample.rows or self._kind == "conllu"
        sentence = None if self._sentence in (word, label) else self._sentence
        names = list(self.names)[: self.width]
        cells = self.width, tabs, self.numbered, word, label
        return Layout(*cells, sample.header, misc, sample.quoted, sentence, ragged, names)
