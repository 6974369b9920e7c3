"""Says which columns of a table could be the text and the label, or the source and the target.

`column_rule.py` chooses among them.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from tfseq.core.errors import DataError, show
from tfseq.formats.detect.column_rule import (
    EXACT_LABEL,
    EXACT_TEXT,
    MIN_ROWS_PER_CLASS,
    Chosen,
    Names,
    choose_column,
    describe_doubt,
    holds_classes,
    is_other_labelling,
    mostly,
    named_columns,
    unclear_columns,
)
from tfseq.formats.detect.header import SOURCE, TARGET
from tfseq.formats.detect.text_cells import doubt_about_text
from tfseq.formats.label_cells import FLAGS, is_collection, list_cell
from tfseq.formats.labelled import ReadingOptions
from tfseq.formats.number_cells import is_number
from tfseq.formats.records import Compound
from tfseq.formats.table import Role, Table

# A note is a column about the row, such as its ID or date, and so neither a text nor a label.
# The empty alternative at the end matches a column without a name.
_EXACT_NOTE = re.compile(r"(?i)id|idx|index|split|fold|url|date|is_(train|valid|test)|unnamed.*|")
_NOTE_NAME = re.compile(rf"{_EXACT_NOTE.pattern}|.*[ _](id|idx|index|split|fold|url|date)")
_NO_SIDE_NAME = re.compile("(?i)id|index|.*_lang.*|")
_MIN_ROW_NUMBERS = 3  # Fewer distinct numbers could be labels.


class Choice(NamedTuple):
    """The columns that a classifier reads."""

    text: list[int]
    label: list[int]  # Several columns are flags, one for each label.
    doubt: str | None  # Describes why the choice may be wrong.
    doubt_setting: str | None  # The option that settles this doubt.


def choose_columns(
    table: Table, options: ReadingOptions, known_labels: Collection[str], pair: list[int]
) -> Choice:
    """Takes the text and the label as they are set, or else by the rule.

    Args:
        known_labels: The labels of the training data, if this is other data.
        pair: The column of the second text, which is taken already.
    """
    columns = _Columns(table, options)
    text = Chosen(table.chosen(options.text))
    label = Chosen(table.chosen(options.label))
    if not label.columns:
        label = columns.label(text.columns, pair, known_labels)
    if not text.columns:
        text = columns.text(label.columns + pair)
    if set(label.columns) & set(text.columns + pair) or set(text.columns) & set(pair):
        raise unclear_columns(table.path, options.text, columns.names)
    if label.doubt:
        return Choice(text.columns, label.columns, label.doubt, options.label.setting)
    return Choice(text.columns, label.columns, text.doubt, options.text.setting)


class _Columns:
    """The `names` and the first `cells` of a table's columns."""

    def __init__(self, table: Table, options: ReadingOptions) -> None:
        self._table = table
        self._options = options
        self.names = dict(enumerate((table.header or [""] * table.width)[: table.width]))
        self.cells = table.columns()
        if options.several:
            self.cells = [list(map(_with_lists_spelled_out, cells)) for cells in self.cells]

    def text(self, taken: list[int]) -> Chosen:
        role = self._options.text
        free = self._free(taken, role, num_missing=1)
        if not free:
            raise unclear_columns(self._table.path, role, self.names)

        def rivals_of(text: int) -> Names:
            return {n: free[n] for n in _longer_columns(self._table, text, free, role)}

        chosen = choose_column(self._table.path, role, free, EXACT_TEXT, rivals_of)
        if chosen.doubt:
            return chosen
        return chosen._replace(doubt=doubt_about_text(self._table, chosen.columns[0], role))

    def label(self, text: list[int], pair: list[int], known_labels: Collection[str]) -> Chosen:
        role = self._options.label
        path = self._table.path
        if not text:
            no_labels = {n: name for n, name in self._except(pair).items() if not role.fits(name)}
            text = named_columns(no_labels, self._options.text, EXACT_TEXT)
        others = self._except(text + pair)
        has_exact_name = any(name.lower() in EXACT_LABEL for name in others.values())
        if self._options.several and not has_exact_name:
            flags = self._flags(others)
            if flags:
                return flags

        num_missing = 1 if text else 2
        free = self._free(text + pair, role, num_missing)
        if not free:  # A name such as "category_id" is that of a note only beside other labels.
            free = {n: name for n, name in others.items() if role.fits(name.removesuffix("_id"))}
        if not named_columns(free, role, EXACT_LABEL):
            if self._table.header and (len(free) < num_missing or role.trained):
                raise self._no_labels()
            free = self._by_content(free, known_labels, has_text=bool(text))
        if not free:
            raise unclear_columns(path, role, self.names)

        def rivals_of(label: int) -> Names:
            return {n: name for n, name in others.items() if self._is_rival(n, label)}

        return choose_column(path, role, free, EXACT_LABEL, rivals_of)

    def _except(self, taken: list[int]) -> dict[int, str]:
        return {column: name for column, name in self.names.items() if column not in taken}

    def _free(self, taken: list[int], role: Role, num_missing: int) -> Names:
        """Returns the columns that are named like the role, or that are filled and no notes.

        `num_missing` columns are still to be chosen. If a table without a header has no more than
        that, even one that looks like row numbers is kept.
        """
        others = self._except(taken)
        free = {n: name for n, name in others.items() if role.fits(name) or any(self.cells[n])}
        if not self._table.sample:
            return others
        if not self._table.header and len(free) <= num_missing:
            return free
        return {
            n: name for n, name in free.items() if role.fits(name) or not is_note(self._table, n)
        }

    def _no_labels(self) -> DataError:
        problem = "has no column of labels"
        trained = self._options.label.trained
        if trained:
            problem += f", such as {trained[0]!r} in the training data"
        fix = f"add one, or set `label_column` to one of {show(self._table.header, 120)}"
        return DataError(self._table.path, f"{problem}; {fix}", setting="label_column")

    def _by_content(self, free: Names, known_labels: Collection[str], has_text: bool) -> Names:
        """Narrows down columns whose names say nothing."""
        candidates = [column for column in free if holds_labels(self.cells[column], known_labels)]
        if len(candidates) != 1 and len(free) == 2 and not has_text:
            candidates = _more_like_labels(self.cells, *free)
        if len(candidates) != 1:
            return free
        return {column: free[column] for column in candidates}

    def _is_rival(self, column: int, label: int) -> bool:
        """Returns whether, by its content, `column` could be the label as well as `label`."""
        if column == label or _EXACT_NOTE.fullmatch(self.names[column]):
            return False
        cells = self.cells[column]
        if self._options.numeric:
            return not is_note(self._table, column) and mostly(is_number, cells)
        if self._options.several and _holds_lists(cells):
            return True
        return is_other_labelling(cells, self.cells[label])

    def _flags(self, others: Names) -> Chosen | None:
        """Takes the columns of 0 and 1 together as one candidate, if there are several."""
        flags = {n: name for n, name in others.items() if name and _holds_flags(self.cells[n])}
        if sum(any(self.cells[column]) for column in flags) < 2:
            return None
        role = self._options.label
        taken = {n: name for n, name in flags.items() if not _EXACT_NOTE.fullmatch(name)}
        rivals = {}
        for column, name in self._except(list(taken)).items():
            cells = self.cells[column]
            could_be_labels = role.fits(name) or holds_classes(cells) or _holds_lists(cells)
            is_free = column in others and not _EXACT_NOTE.fullmatch(name)
            if column in flags or (is_free and could_be_labels):
                rivals[column] = name
        if len(taken) < 2:
            raise unclear_columns(self._table.path, role, taken | rivals)
        return Chosen(list(taken), describe_doubt(role, taken, rivals))


def _with_lists_spelled_out(cell: str) -> str:
    if isinstance(cell, Compound) and cell.items is not None:
        return list_cell(cell.items)
    return cell


def _holds_flags(cells: list[str]) -> bool:
    """Returns whether most cells say yes or no, such as 1 and 0.

    A blank column counts, since its label may first apply below the sample.
    """
    if not any(cells):
        return not any(isinstance(cell, Compound) for cell in cells)
    return mostly(lambda cell: cell.lower() in FLAGS, cells) and not _are_row_numbers(cells)


def _holds_lists(cells: list[str]) -> bool:
    """Returns whether cells are lists, or are short ones whose parts recur as classes do."""
    if mostly(is_collection, cells):
        return True
    parts = [part.strip() for cell in cells for part in re.split("[|;,]", cell)]
    return len(parts) > len(cells) and holds_classes(parts)


def _more_like_labels(values: list[list[str]], first: int, second: int) -> list[int]:
    """Returns which of two columns looks more like labels: both if the evidence conflicts.

    Labels repeat more than texts do. Where neither column repeats much, labels have fewer words.
    """
    distinct = {column: len(set(values[column])) for column in (first, second)}
    signs = [distinct]
    if MIN_ROWS_PER_CLASS * min(distinct.values()) > len(values[0]):
        signs.append({column: len(" ".join(values[column]).split()) for column in (first, second)})
    winners = set()
    for counts in signs:
        if counts[first] < counts[second]:
            winners.add(first)
        elif counts[second] < counts[first]:
            winners.add(second)
    return list(winners)


def _longer_columns(table: Table, text: int, others: Iterable[int], role: Role) -> list[int]:
    """Returns the `others` with more content than the column `text`.

    They count only if that column was chosen by a name that leaves doubt, such as "title".
    """
    if not table.header or table.header[text].lower() in (*EXACT_TEXT, *role.trained_names()):
        return []
    sizes = [len("".join(cells).encode()) for cells in table.columns()]
    return [column for column in others if sizes[column] > sizes[text]]


def rival_text(table: Table, text: int, others: list[int], role: Role) -> bool:
    """Returns whether one of the `others` could be the text as well."""
    return bool(_longer_columns(table, text, others, role))


def pair_columns(table: Table, role: Role) -> list[int]:
    """Takes source and target as they are set, or else by name, or else the only two columns."""
    columns = table.chosen(role)
    if not columns:
        columns = _unset_pair_columns(table)
    if len(columns) != 2:
        first_row = table.sample[0] if table.sample else []
        shown = show(table.header or first_row)
        problem = f"expected a source and a target, got {len(columns)} cells: {shown}"
        fix = "set `columns` to [source, target]"
        raise DataError(table.path, f"{problem}; {fix}", setting="columns")
    return columns


def _unset_pair_columns(table: Table) -> list[int]:
    if not table.header:
        return list(range(table.width))
    names = table.lower_names()[: table.width]
    if names.count("source") == names.count("target") == 1:
        return [names.index("source"), names.index("target")]
    sources = [n for n, name in enumerate(names) if re.fullmatch(SOURCE, name)]
    targets = [n for n, name in enumerate(names) if re.fullmatch(TARGET, name)]
    if len(sources) == len(targets) == 1:
        return sources + targets
    sides = []
    for column, cells in enumerate(table.columns()):
        # "id" is also the code of Indonesian.
        is_indonesian = names[column] == "id" and mostly(lambda cell: " " in cell, cells)
        if is_indonesian or not _NO_SIDE_NAME.fullmatch(names[column]):
            sides.append(column)
    return sides if sides else list(range(table.width))


def text_keys(names: Sequence[str], role: Role) -> list[int]:
    """Returns the columns with the training data's names, or the one with a usual name, or none."""
    lower_names = [name.lower() for name in names]
    if role.trained and set(role.trained_names()) <= set(lower_names):
        return [lower_names.index(name) for name in role.trained_names()]
    return column_by_name(names, role, [], EXACT_TEXT)


def column_by_name(
    header: Sequence[str], role: Role, taken: list[int], exact_names: Sequence[str]
) -> list[int]:
    """Returns the one column with an exact name, or else the one with a usual name, or none."""
    names = {column: name for column, name in enumerate(header) if column not in taken}
    candidates = named_columns(names, role, exact_names)
    return candidates if len(candidates) == 1 else []


def is_note(table: Table, column: int) -> bool:
    """Returns whether a column holds row numbers, or is named like a note on the row."""
    if table.header and is_note_name(table.header[column]):
        return True
    return _are_row_numbers([row[column] for row in table.sample])


def is_note_name(name: str) -> bool:
    """Returns whether a name, such as "id" or "url", is that of a note on the row."""
    return _NOTE_NAME.fullmatch(name) is not None


def _are_row_numbers(cells: list[str]) -> bool:
    are_distinct = len(set(cells)) == len(cells)
    return len(cells) >= _MIN_ROW_NUMBERS and are_distinct and all(map(str.isdecimal, cells))


def holds_labels(cells: list[str], labels: Collection[str]) -> bool:
    """Returns whether most of the cells are among `labels`."""
    return sum(cell in labels for cell in cells) > len(cells) / 2
