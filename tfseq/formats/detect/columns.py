"""Chooses the columns of a table to train on: text and label, or source and target."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tfseq.core.errors import DataError, show
from tfseq.formats.detect.header import SOURCE, TARGET
from tfseq.formats.label_cells import FLAGS
from tfseq.formats.table import Role, Table

_NOTE_NAME = re.compile(r"(?i)(.*[ _])?(id|idx|index|split|fold|url|date)|unnamed.*|")
_NO_SIDE_NAME = re.compile("(?i)id|index|.*_lang.*|")
_MIN_ROW_NUMBERS = 3  # Fewer distinct numbers could be labels.
# A column looks like labels if it has few distinct values, and each is in several rows on average.
_MAX_CLASSES = 50
_MIN_ROWS_PER_CLASS = 4


class Choice(NamedTuple):
    """The columns that a classifier reads."""

    text: list[int]
    label: list[int]  # Several columns are flags, one for each label.
    doubt: str | None  # Describes another column that would do as well.
    doubt_setting: str | None  # The option that settles this doubt.


def choose_columns(
    table: Table,
    text_role: Role,
    label_role: Role,
    known_labels: Collection[str],
    pair: list[int],
    several: bool,
) -> Choice:
    """Takes the text and the label as they are set, or else by name, or else by content.

    Args:
        known_labels: The labels of the training data, if this is other data.
        pair: The column of the second text, which is taken already.
        several: Whether a text has several labels, so that each may have a column of flags.
    """
    header = table.header or []
    text = table.chosen(text_role)
    label = table.chosen(label_role)
    text_is_set = bool(text)
    label_is_set = bool(label)

    if several and not label and not {"label", "labels"} & set(table.lower_names()):
        label = _flag_columns(table, text + pair)
    if not label:
        label = column_by_name(header, label_role, text + pair, ("label", "labels"))
    if not text:
        text = column_by_name(header, text_role, label + pair, ("text",))

    free = _free_columns(table, text + label + pair, num_missing=[text, label].count([]))
    if not label:
        label = _label_by_content(table, label_role, known_labels, free, has_text=bool(text))
        free = [column for column in free if column not in label]
    if not label:
        raise _unclear_columns(table, label_role)
    if not text and len(free) == 1:
        text = [free.pop()]
    if not text or set(label) & set(text + pair) or set(text) & set(pair):
        raise _unclear_columns(table, text_role)

    if header and not label_is_set and len(label) == 1:
        doubt = _rival_label(table, label[0], free)
        if doubt:
            return Choice(text, label, doubt, "label_column")
    if not text_is_set:
        doubt = rival_text(table, text[0], free, text_role)
        if doubt:
            return Choice(text, label, doubt, text_role.setting)
    return Choice(text, label, None, None)


def _flag_columns(table: Table, taken: list[int]) -> list[int]:
    """Returns the named columns that hold only 0 and 1, if there are several."""
    if not table.header:
        return []
    columns = []
    for column, cells in enumerate(table.columns()):
        holds_flags = any(cells) and all(cell.lower() in FLAGS for cell in cells)
        if holds_flags and column not in taken and not is_note(table, column):
            columns.append(column)
    return columns if len(columns) > 1 else []


def _free_columns(table: Table, taken: list[int], num_missing: int) -> list[int]:
    """Returns the columns that could still be the text or the label."""
    free = [n for n, cells in enumerate(table.columns()) if n not in taken and any(cells)]
    if table.header or len(free) > num_missing:
        return [column for column in free if not is_note(table, column)]
    return free


def _label_by_content(
    table: Table, role: Role, known_labels: Collection[str], free: list[int], has_text: bool
) -> list[int]:
    """Returns the one column among `free` that must be the label, or none if that is unclear."""
    num_missing = 1 if has_text else 2
    if table.header and table.sample and (len(free) < num_missing or role.trained):
        problem = "has no column of labels"
        if role.trained:
            problem += f", such as {role.trained[0]!r} in the training data"
        fix = "add one, or set `label_column`"
        raise DataError(table.path, f"{problem}; {fix}", setting="label_column")
    values = table.columns()
    candidates = [column for column in free if holds_labels(values[column], known_labels)]
    if len(candidates) != 1 and len(free) == num_missing:
        candidates = list(free) if has_text else _more_like_labels(values, free[0], free[1])
    return candidates if len(candidates) == 1 else []


def _more_like_labels(values: list[list[str]], first: int, second: int) -> list[int]:
    """Returns the columns that a sign speaks for, so there are two if the signs conflict.

    Labels repeat more than texts do. Where neither column repeats much, labels have fewer words.
    """
    distinct = {column: len(set(values[column])) for column in (first, second)}
    signs = [distinct]
    if _MIN_ROWS_PER_CLASS * min(distinct.values()) > len(values[0]):
        signs.append({column: len(" ".join(values[column]).split()) for column in (first, second)})
    winners = set()
    for counts in signs:
        if counts[first] < counts[second]:
            winners.add(first)
        elif counts[second] < counts[first]:
            winners.add(second)
    return list(winners)


def _unclear_columns(table: Table, role: Role) -> DataError:
    choices = f"one of {show(table.header, 120)}" if table.header else f"0 to {table.width - 1}"
    fix = f"set `{role.option}` to {choices}, or set `separator`"
    return DataError(table.path, f"cannot tell which column is which; {fix}", setting=role.setting)


def _rival_label(table: Table, label: int, others: list[int]) -> str | None:
    """Describes another column of classes, if the label is known only by a name like "topic"."""
    names = table.lower_names()
    if names[label] in ("label", "labels", "class"):
        return None
    values = table.columns()
    labels = values[label]
    max_classes = min(_MAX_CLASSES, len(labels) / _MIN_ROWS_PER_CLASS)
    for column in reversed(others):
        if names[column] in ("source", "lang", "language"):
            continue
        has_classes = 1 < len(set(values[column])) <= max_classes
        # A column that follows from the label, such as its number, is no rival.
        is_independent = len(set(zip(values[column], labels, strict=True))) > len(set(labels))
        if has_classes and is_independent:
            doubt = f"{table.name(column)} could be the label as well as {table.name(label)}"
            return f"{doubt}; set `label_column`"
    return None


def rival_text(table: Table, text: int, others: list[int], role: Role) -> str | None:
    """Describes a longer column, if the text is known only by a name such as "title"."""
    if not table.header or not others:
        return None
    name = table.header[text]
    if name.lower() == "text" or name.lower() in role.trained_names():
        return None
    sizes = [len("".join(cells).encode()) for cells in table.columns()]
    longest = max(others, key=lambda column: sizes[column])
    if sizes[longest] <= sizes[text]:
        return None
    return f"{table.name(longest)} could be the text as well as {name!r}; set `{role.option}`"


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
    header = table.header or []
    sources = [n for n, name in enumerate(header) if re.fullmatch(SOURCE, name)]
    targets = [n for n, name in enumerate(header) if re.fullmatch(TARGET, name)]
    if len(sources + targets) == 2:
        return sources + targets
    sides = [n for n, name in enumerate(header) if not _NO_SIDE_NAME.fullmatch(name)]
    return sides if sides else list(range(table.width))


def text_keys(names: Sequence[str], role: Role) -> list[int]:
    """Returns the columns with the training data's names, or the one with a usual name, or none."""
    lower_names = [name.lower() for name in names]
    if role.trained and set(role.trained_names()) <= set(lower_names):
        return [lower_names.index(name) for name in role.trained_names()]
    return column_by_name(names, role, [], ("text",))


def column_by_name(
    header: Sequence[str], role: Role, taken: list[int], plain_names: Collection[str]
) -> list[int]:
    """Returns the one column with a plain name, or else the one with a usual name, or none."""
    candidates = [n for n, name in enumerate(header) if role.fits(name) and n not in taken]
    plainly_named = [column for column in candidates if header[column].lower() in plain_names]
    if plainly_named:
        candidates = plainly_named
    return candidates if len(candidates) == 1 else []


def is_note(table: Table, column: int) -> bool:
    """Returns whether a column holds row numbers, or is named like a note on the row."""
    if table.header and _NOTE_NAME.fullmatch(table.header[column]):
        return True
    cells = [row[column] for row in table.sample]
    are_distinct = len(set(cells)) == len(cells)
    return len(cells) >= _MIN_ROW_NUMBERS and are_distinct and all(map(str.isdecimal, cells))


def holds_labels(cells: list[str], labels: Collection[str]) -> bool:
    """Returns whether most of the cells are among `labels`."""
    return sum(cell in labels for cell in cells) > len(cells) / 2
