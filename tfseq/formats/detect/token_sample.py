"""Splits the first lines of a file of tokens into cells, and says what they look like.

`tokens.py` chooses a layout from these facts.
"""

import collections
import itertools
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from tfseq.core.errors import DataError, show
from tfseq.formats.conll import COMMENT, DOCUMENT_START, ColumnOptions, Layout, unquoted
from tfseq.formats.delimited import QUOTED, Row, all_quoted
from tfseq.formats.detect.header import TAG, WORD, find_header
from tfseq.formats.table import Role
from tfseq.formats.unicode import UNSPACED

SAMPLE_LINES = 300  # The lines, or records, by which a file of tokens is judged.
CONLLU_WIDTH = 10

_QUOTED_LINES = 50  # The lines with quotes by which their style is judged.
_MIN_CELLS = 6  # Fewer cells of a column could repeat by chance.
# These are shares of the sample's lines. An even line has the commonest number of cells.
_MIN_SHARE_WITH_SEPARATOR = 0.9
_MIN_SHARE_EVEN_FOR_HEADER = 0.7
_MIN_SHARE_EVEN_FOR_COLUMNS = 0.8

_DOCUMENT_START = DOCUMENT_START.decode()
_TAB_OR_PROSE = re.compile(r"\t|[,;].*[^,; ] ")
_UNSPACED_SENTENCE = f"(?=.*[{UNSPACED}]).{{4,}}"  # It is longer than most words of such scripts.
_TAG_SHAPE = r"[A-Z][^a-z]*|.-.+"  # Such as NOUN or B-per.


class TokenRoles(NamedTuple):
    word: Role
    label: Role


def token_roles(options: ColumnOptions, trained: Layout | None = None) -> TokenRoles:
    names = trained.own_names() if trained else []
    word = Role("word_column", options.word_column, WORD, names[:1])
    label = Role("label_column", options.label_column, TAG, names[1:])
    return TokenRoles(word, label)


def token_separator(lines: list[str]) -> str | None:
    """Returns a comma or a semicolon if nearly every line has it, and few lines are like prose."""
    lines = [line.strip() for line in lines if line.strip()]
    if not lines:
        return None
    num_other = sum(bool(_TAB_OR_PROSE.search(line)) for line in lines)
    has_csv_header = re.search(f'[,;]"?{WORD}"?[,;]', lines[0])
    if num_other >= len(lines) / 2 and not has_csv_header:
        return None
    for separator in ",;":
        if sum(separator in line for line in lines) > _MIN_SHARE_WITH_SEPARATOR * len(lines):
            return separator
    return None


def quotes_as_spreadsheet(lines: Iterable[str]) -> bool:
    """Returns whether lines that hold a quote have it only as a spreadsheet writes it."""
    cells = []
    for line in itertools.islice(lines, _QUOTED_LINES):
        cells += [cell.strip() for cell in line.split("\t") if '"' in cell]
    are_enclosed = all(QUOTED.fullmatch(cell) for cell in cells)
    needed_quotes = any(re.search('[",]', cell[1:-1]) for cell in cells)
    return are_enclosed and needed_quotes


class Sample:
    """The first lines of a file, as a table of tokens.

    Attributes:
        tabs: Whether tabs separate the cells, and not any white space.
        quoted: Whether every cell is in quotes, which `rows` no longer have.
        rows: The lines of tokens, without comments and the header.
        width: The number of cells in most rows.
        names: The names of the columns in lower case, if the file gives any.
        header: The number of the line with those names, or 0.
    """

    def __init__(
        self, lines: list[str], path: Path, roles: TokenRoles, labels: Collection[str] = ()
    ) -> None:
        self.path = path
        self._lines = lines
        token_lines = _token_lines(lines)
        texts = token_lines.values()
        self.tabs = sum("\t" in line.strip() for line in texts) > len(texts) / 2
        self.quoted = all_quoted(texts, "\t" if self.tabs else " ")
        self.names: list[str] = []
        self.header = 0
        self.rows = [(number, self._split(line)) for number, line in token_lines.items()]
        if self.tabs:
            self._drop_padding()
        self.width = _commonest_width(self.rows).width
        self._find_names(roles, labels)
        if len(set(self.names)) < len(self.names):
            raise DataError(path, f"names a column twice: {show(self.names)}; rename one")
        if self.names:
            self.width = len(self.names)

    def _split(self, line: str) -> list[str]:
        # Bytes are split only at ASCII spaces, so a no-break space stays within its token.
        cells = [cell.strip() for cell in line.encode().split(b"\t" if self.tabs else None)]
        if self.quoted:
            cells = [unquoted(cell) for cell in cells]
        return [cell.decode() for cell in cells]

    def _drop_padding(self) -> None:
        """Removes empty cells that only align the others, or that end every line."""
        commonest = _commonest_width(self.rows)
        packed = [(number, [cell for cell in cells if cell]) for number, cells in self.rows]
        if _commonest_width(packed).num_rows > commonest.num_rows:
            self.rows = packed
        elif commonest.width != CONLLU_WIDTH or not self.is_numbered():
            # CoNLL-U keeps its ten columns, even if the last ones are always empty.
            used = [n for _, cells in self.rows for n, cell in enumerate(cells) if cell]
            width = max(used, default=0) + 1
            self.rows = [(number, cells[:width]) for number, cells in self.rows]

    def _find_names(self, roles: TokenRoles, labels: Collection[str]) -> None:
        """Takes the names from the first comment of CoNLL-U Plus, or from a header."""
        first_line = next((line for line in self._lines if line.strip()), "")
        match = re.match(r"#\s*global\.columns\s*=(.*)", first_line)
        if match:
            self.names = match[1].lower().split()
            return
        if self.width < 2 or len(self.column(0)) <= _MIN_SHARE_EVEN_FOR_HEADER * len(self.rows):
            return
        min_names = 1 if self.tabs else 2
        index = find_header(self.rows, self.width, roles, None, labels, min_names)
        if index is None:
            return
        number, cells = self.rows[index]
        if len(cells) == self.width and not _is_tagged_word(cells):
            self.header = number
            self.names = [cell.lower() for cell in cells]
            self.rows = self.rows[index + 1 :]

    def column(self, index: int) -> list[str]:
        """Returns one cell of each row that has the usual width."""
        return [cells[index] for _, cells in self.rows if len(cells) == self.width]

    def repeats(self, index: int) -> bool:
        """Returns whether most cells of a column equal the next one, as sentence numbers do."""
        cells = self.column(index)
        num_repeats = sum(cell == following for cell, following in itertools.pairwise(cells))
        return len(cells) >= _MIN_CELLS and num_repeats > len(cells) / 2

    def mostly_matches(self, index: int, pattern: str) -> bool:
        matching = [cell for cell in self.column(index) if re.fullmatch(pattern, cell)]
        return len(matching) > len(self.rows) / 2

    def mostly_holds(self, index: int, labels: Collection[str]) -> bool:
        cells = [cells[index] for _, cells in self.rows if index < len(cells)]
        return sum(cell in labels for cell in cells) > len(self.rows) / 2

    def is_numbered(self) -> bool:
        """Returns whether the rows start with their token's ID, which counts from 1."""
        first_cells = [cells[0] for _, cells in self.rows]
        ids = [cell for cell in first_cells if re.fullmatch(r"\d+([-.]\d+)?", cell)]
        if len(ids) <= len(first_cells) / 2 or first_cells[0] == "0":
            return False
        return not self.header or (self.names[0] == "id" and not self.repeats(0))

    def has_columns(self, labels: Collection[str]) -> bool:
        """Returns whether the file has a token per line, and not a sentence per line."""
        has_documents = any(line.startswith(_DOCUMENT_START) for line in self._lines)
        if self.names or not self.rows or has_documents:
            return True
        if self.tabs:  # Sentences may have a tab too, after an ID say.
            num_spaced = sum(" " in max(cells[:2], key=len) for _, cells in self.rows)
            return self.width == CONLLU_WIDTH or num_spaced <= len(self.rows) / 2

        # This has an "x" for each filled line, and a space for each blank one.
        outline = "".join("x" if line.strip() else " " for line in self._lines).strip()
        last_cells = self.column(-1)
        has_adjacent_lines = "xx" in outline
        if len(last_cells) < _MIN_SHARE_EVEN_FOR_COLUMNS * len(self.rows) or not has_adjacent_lines:
            return False
        if self.width == 1:
            return not self.mostly_matches(0, _UNSPACED_SENTENCE)
        has_breaks = " " in outline
        recur = len(last_cells) >= _MIN_CELLS and len(set(last_cells)) <= len(last_cells) / 2
        if has_breaks and recur and self.mostly_matches(-1, _TAG_SHAPE):
            return True
        # Punctuation may be a label, and ends sentences too.
        telling_labels = {label for label in labels if re.search(r"\w", label)} | {"_"}
        return any(self.mostly_holds(index, telling_labels) for index in range(self.width))


def _token_lines(lines: list[str]) -> dict[int, str]:
    """Returns, by their numbers, the lines that are neither blank nor comments."""
    filled = {number: line for number, line in enumerate(lines, 1) if line.strip()}
    kept = {n: line for n, line in filled.items() if not line.startswith(("#", _DOCUMENT_START))}
    if kept:
        return kept
    # Every token may be a hashtag.
    hashed = {number: line for number, line in filled.items() if line.startswith("#")}
    return {number: line for number, line in hashed.items() if not COMMENT.match(line.encode())}


def _is_tagged_word(cells: list[str]) -> bool:
    """Returns whether what passed for a header is a token, such as "Words", with a rare tag."""
    ends_in_tag = re.fullmatch(r"[A-Z$]+|[A-Z]-.*", cells[-1]) and not re.fullmatch(TAG, cells[-1])
    return bool(ends_in_tag) and not cells[0].isupper()


class _Width(NamedTuple):
    width: int
    num_rows: int


def _commonest_width(rows: list[Row]) -> _Width:
    if not rows:
        return _Width(1, 0)
    counts = collections.Counter(len(cells) for _, cells in rows)
    return _Width(*counts.most_common(1)[0])
