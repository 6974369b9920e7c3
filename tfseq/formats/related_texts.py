"""Reads tables of related texts: pairs, pairs with a score, or triples that end in a negative."""

import dataclasses
import re
from typing import Any, NamedTuple

from tfseq.core.errors import DataError, Line, show
from tfseq.formats.base import find_format
from tfseq.formats.detect.column_rule import holds_classes, mostly
from tfseq.formats.detect.columns import is_note, is_note_name
from tfseq.formats.files import find_files
from tfseq.formats.folder_files import without_readmes
from tfseq.formats.label_cells import FLAGS
from tfseq.formats.labelled import Examples, Reader
from tfseq.formats.number_cells import is_number
from tfseq.formats.table import Role, Table
from tfseq.formats.table_format import TableFormat
from tfseq.formats.text import TextFile

# The usual names of the four columns.
FIRST = r"(?i)(anchor|query|question|premise|text|sentence)s?|[a-z]+[ _]?[1a](?<![a-z]a)"
SECOND = (
    r"(?i)(positive|pos|answer|document|passage|context|hypothesis|text_pair|duplicate)s?"
    r"|[a-z]+[ _]?[2b](?<![a-z]b)"
)
NEGATIVE = r"(?i)(hard[ _])?neg(ative)?s?"
SCORE = r"(?i)(\w+[ _])?(score|similarity|label|rating|relevance)s?|is_duplicate"

NO_SCORE = "none"  # The cell of labels of a text whose row has no score.

_ID_NAME = re.compile(r"(?i)[a-z]?id_?\d?")  # Such as "qid1".


class PairOptions(NamedTuple):
    """The options of the source that say how to read it. What is None is detected."""

    format: str | None
    encoding: str
    separator: str | None
    header: bool | None
    first: Role
    second: Role
    negative: Role
    score: Role
    has_scores: bool | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class RelatedReader(Reader):
    """Yields each of a row's two or three texts as an example, with the row's score as its label.

    Attributes:
        texts: The columns of the first text, of the second, and of any negative.
        score: The column of the score, if there is one.
    """

    table: Table
    texts: list[int]
    score: list[int]

    def columns(self) -> dict[str, Any]:
        """Returns the name of the first text's column, by which prediction finds its input."""
        return {"text": [self.table.header[self.texts[0]]]} if self.table.header else {}

    def examples(self) -> Examples:
        for line, cells in self.table.cells(self.texts + self.score):
            score = self._score(line, cells[-1]) if self.score else NO_SCORE
            for column, text in zip(self.texts, cells, strict=False):
                if not self.score and not text.strip():
                    problem = f"{self.table.name(column)} is empty; fill it, or remove the row"
                    raise DataError(Line(self.path, line), problem)
                yield line, score, text

    def _score(self, line: int, cell: str) -> str:
        cell = cell.strip()
        if is_number(cell):
            return cell
        if cell.lower() in FLAGS and cell:
            return str(int(FLAGS[cell.lower()]))
        problem = f"the score {show(cell)} is no number; mend it, or check `label_column`"
        raise DataError(Line(self.path, line), problem, setting="label_column")


def open_related(pattern: str, options: PairOptions) -> list[RelatedReader]:
    """Returns a reader for each file that `pattern` names. All have the same kind of rows."""
    readers = []
    for path in without_readmes(find_files(pattern)):
        readers.append(_open_file(TextFile(path, options.encoding), options))
    for reader in readers:
        if (len(reader.texts), len(reader.score)) != (len(readers[0].texts), len(readers[0].score)):
            problem = f"is read as {reader.about}, but {readers[0].path} as {readers[0].about}"
            raise DataError(reader.path, f"{problem}; name files of one kind")
    return readers


def _open_file(file: TextFile, options: PairOptions) -> RelatedReader:
    separator = options.separator
    if options.format == "tsv" and separator is None:
        separator = "\t"
    roles = [options.first, options.second, options.negative, options.score]
    table_format = find_format(file, TableFormat, options.format)
    table = table_format.open_table(file, roles, separator, options.header)
    if not table.sample:
        raise DataError(file.path, "holds no examples; give two related texts per row")
    first, second, negative, score = _choose_columns(table, options)
    return RelatedReader(
        path=file.path,
        encoding=options.encoding,
        about=table.about(text=first, pair=second, negative=negative, score=score),
        kind="table" if table.header or table.is_json else "bare table",
        several=False,
        doubt=table.doubt,
        separator=table.separator,
        table=table,
        texts=first + second + negative,
        score=score,
    )


def _choose_columns(table: Table, options: PairOptions) -> list[list[int]]:
    """Returns the first text, the second, the negative and the score, each as one column or none.

    A column is taken as it is set, or else by its name, or else by its content and its place.
    """
    roles = (options.first, options.second, options.negative, options.score)
    first, second, negative, score = (table.chosen(role) for role in roles)
    taken = first + second + negative + score
    if len(set(taken)) < len(taken):
        raise _unclear(table, "one column is set for two purposes", options.second)
    texts_are_set = bool(first and second)

    cells = table.columns()
    free = [n for n in range(table.width) if n not in taken and any(cells[n])]
    free = [n for n in free if not _is_id(table, n)]
    numbers = [n for n in free if mostly(_is_score, cells[n])]
    texts = [n for n in free if n not in numbers]

    negative = negative or _take_named(table, texts, options.negative)
    first = first or _take_named(table, texts, options.first)
    second = second or _take_named(table, texts, options.second)
    if not score and not negative and options.has_scores is not False:
        score = _score_column(table, numbers, options)
    if score and negative:
        raise _unclear(table, "a row has either a score or a negative", options.negative)

    if not (first and second):
        missing = [columns for columns in (first, second) if not columns]
        if not table.header and not score and not negative and len(texts) > len(missing):
            missing.append(negative)
        if len(texts) != len(missing):
            raise _unclear(table, "it is unclear which two columns hold the texts", options.first)
        for columns in missing:
            columns.append(texts.pop(0))
    if not score:
        guessed = [] if texts_are_set else second + negative
        _check_not_classes(table, texts + guessed, options)
    return [first, second, negative, score]


def _score_column(table: Table, numbers: list[int], options: PairOptions) -> list[int]:
    named = _take_named(table, list(numbers), options.score)
    if named:
        return named
    if len(numbers) == 1 and not table.header:
        return numbers
    if numbers:
        problem = f"{table.name(numbers[0])} may hold scores; if none does, set `labels` to 'none'"
        raise _unclear(table, problem, options.score)
    if options.has_scores:
        raise _unclear(table, "no column holds scores", options.score)
    return []


def _check_not_classes(table: Table, columns: list[int], options: PairOptions) -> None:
    """Refuses labels such as "contradiction", under which a pair would still count as alike."""
    if options.has_scores is False or options.negative.given is not None:
        return
    cells = table.columns()
    for column in columns:
        if table.header:
            is_label = options.score.fits(table.header[column])
        else:
            has_phrases = mostly(lambda cell: " " in cell, cells[column])
            is_label = holds_classes(cells[column]) and not has_phrases
        if is_label:
            problem = f"{table.name(column)} holds labels such as {show(cells[column][0])}"
            fix = "make them numbers, or if all pairs are alike, set `labels` to 'none'"
            raise DataError(table.path, f"{problem}; {fix}", setting="labels")


def _take_named(table: Table, free: list[int], role: Role) -> list[int]:
    """Removes from `free` and returns the one column with a usual name, if there is just one."""
    if not table.header:
        return []
    named = [column for column in free if role.fits(table.header[column])]
    if len(named) != 1:
        return []
    free.remove(named[0])
    return named


def _is_id(table: Table, column: int) -> bool:
    """Distinct whole numbers are row numbers only in the first column, and may else be scores."""
    name = table.header[column] if table.header else None
    if name is not None and (is_note_name(name) or _ID_NAME.fullmatch(name)):
        return True
    return column == 0 and is_note(table, column) and not re.fullmatch(SCORE, name or "")


def _is_score(cell: str) -> bool:
    return is_number(cell) or cell.lower() in FLAGS


def _unclear(table: Table, problem: str, role: Role) -> DataError:
    fix = "set `text_column` and `pair_column`, and any `label_column` or `negative_column`"
    first_row = show(table.header or table.sample[0], 120)
    return DataError(table.path, f"{problem}, in {first_row}; {fix}", setting=role.setting)
