"""Decides whether the input to predict on is a table, and which of its columns are read.

Unlike training data, such input may as well be a text per line, with commas and quotes in it.
"""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tfseq.core.errors import DataError, advice, show
from tfseq.formats.delimited import QUOTED
from tfseq.formats.detect.columns import (
    column_by_name,
    holds_labels,
    is_note,
    rival_text,
    text_keys,
)
from tfseq.formats.detect.header import NUMBER, TOKEN
from tfseq.formats.detect.table import open_table
from tfseq.formats.detect.text_cells import doubt_about_text
from tfseq.formats.records import json_kind, named_as_json
from tfseq.formats.table import Role, Table
from tfseq.formats.text import TextFile

_ID_OR_LABEL = Role("", None, "(?i:id|label)")  # These names give a header away too.
_MIN_LABELLED_ROWS = 5  # Fewer lines of prose could end in ", good" by chance.
_MIN_SENTENCES = 2  # So many rows of sentences make a first row of bare words stand out.
_BARE_NAME = re.compile(r"[^\W\d][\w.-]*(?<!\.)")  # One word, as a program would name a column.


class TextColumns(NamedTuple):
    table: Table
    columns: list[int]


def input_columns(
    file: TextFile,
    role: Role,
    separator: str | None,
    labels: Collection[str],
    demanded: bool,
    header: bool | None = None,
) -> TextColumns | None:
    """Returns a file as a table with its columns of text, if it is certainly one.

    Args:
        separator: That of the training data, if it was set.
        labels: The model's labels, which give away a table that has no header.
        demanded: Whether the user has said that it is a table.
        header: Whether the user has said that its first row is a header, or that it is none.
    """
    first_line = next((line for line in file.first_lines() if line.strip()), "")
    is_named = _named_as_table(file)
    if is_named and json_kind(file):
        demanded = True
    separator = _input_separator(file, first_line, role, separator, demanded)
    try:
        table = open_table(file, [role, _ID_OR_LABEL], separator, header, labels)
    except DataError:
        if demanded:
            raise
        return None
    if demanded or (is_named and table.header):
        return TextColumns(table, text_columns(table, role, labels))

    # A line such as "No comment, thanks" must not pass for a header, nor for a labelled row.
    may_be_prose = not is_named and table.separator not in ("\t", None) and ", " in first_line
    if _named_text_columns(table, role) and not may_be_prose:
        return TextColumns(table, text_columns(table, role, labels))
    has_labels = any(holds_labels(cells, labels) for cells in table.columns())
    is_no_chance = is_named or "\t" in first_line or len(table.sample) >= _MIN_LABELLED_ROWS
    candidates = _possible_texts(table, labels)
    if has_labels and is_no_chance and len(candidates) == 1:
        if not table.header and not role.trained:  # The training data may have been just like it.
            return TextColumns(table, candidates)
        return TextColumns(table, _checked_texts(table, candidates, role))
    return None


def _input_separator(
    file: TextFile, first_line: str, role: Role, trained: str | None, demanded: bool
) -> str | None:
    """Returns the separator to open the file with, or None to have it detected."""
    if named_as_json(file) and json_kind(file):
        return None  # Its first line may be a title.
    # Prose has spaces too, so they separate cells only where the user has asked for a table.
    if trained and trained in first_line and (trained != " " or demanded):
        return trained
    # A table of one column has no separator to detect, and a tab leaves its lines whole.
    is_table = demanded or (_named_as_table(file) and role.fits(first_line.strip(' "')))
    has_separator = re.search("[,;|{[]", QUOTED.sub("", first_line))
    if is_table and first_line and not has_separator:
        return "\t"
    return None


def check_header(
    table: Table, columns: list[int], roles: Sequence[Role], labels: Collection[str]
) -> None:
    """Refuses a table whose first row may as well be a header as an input.

    A mistake either way would give every answer to another row. `columns` are those of the texts.
    """
    if table.is_json:
        return
    if table.header and not _is_surely_header(table.header, roles):
        first_row = table.header
    elif not table.header and _starts_with_names(table, columns, labels):
        first_row = table.sample[0]
    else:
        return
    problem = advice(
        f"cannot tell whether {show(first_row)} is a header or an input",
        command="add --header or --noheader",
        python="add header=True or header=False",
    )
    raise DataError(table.path, problem)


def _is_surely_header(names: list[str], roles: Sequence[Role]) -> bool:
    """Returns whether a first row cannot be an input, going by its `names`.

    A text can end in a usual name, as "I have a question" does. So a usual name counts only in a
    cell of one word.
    """
    known_names = set()
    for role in roles:
        known_names.update(role.trained_names())
        known_names.update(name.lower() for name in role.wanted() if isinstance(name, str))
    if any(name.lower() in known_names for name in names):
        return True
    filled = [name for name in names if name]
    if filled == [str(number) for number in range(len(filled))]:  # pandas numbers its columns.
        return True
    if any(name.isdecimal() for name in filled):
        return False
    bare_names = [name for name in filled if _BARE_NAME.fullmatch(name)]
    is_usual = [role.fits(name) for name in bare_names for role in (*roles, _ID_OR_LABEL)]
    return any(is_usual) or len(bare_names) == len(filled)


def _starts_with_names(table: Table, columns: list[int], labels: Collection[str]) -> bool:
    """Returns whether the first row has only bare words, above texts that all have several."""
    if len(table.sample) <= _MIN_SENTENCES:
        return False
    first_row, *below = table.sample
    if any(cell in labels or not _BARE_NAME.fullmatch(cell) for cell in first_row):
        return False
    texts = [row[column] for row in below for column in columns if row[column]]
    return len(texts) >= _MIN_SENTENCES and all(" " in text for text in texts)


def text_columns(table: Table, role: Role, labels: Collection[str]) -> list[int]:
    """Takes the text of a table as it is set, or else by name, or else as the only candidate."""
    named = _named_text_columns(table, role)
    candidates = _possible_texts(table, labels)
    if named and (role.given is not None or not rival_text(table, named[0], candidates, role)):
        return _checked_texts(table, named, role)
    if len(candidates) == 1:
        return _checked_texts(table, candidates, role)
    fix = f"set --column to one of {_choices(table)}, or --format text"
    raise DataError(table.path, f"cannot tell which column is the text; {fix}")


def _checked_texts(table: Table, columns: list[int], role: Role) -> list[int]:
    """Returns the columns, unless they hold no texts. A table of one column leaves no choice."""
    if table.width > 1:
        for column in columns:
            doubt = doubt_about_text(table, column, role)
            if doubt:
                raise DataError(table.path, doubt)
    return columns


def _named_text_columns(table: Table, role: Role) -> list[int]:
    if role.given is not None:
        return table.chosen(role)
    return text_keys(table.header or [], role)


def _possible_texts(table: Table, labels: Collection[str]) -> list[int]:
    """Returns the columns that hold neither the model's labels nor notes on the row."""
    return [
        column
        for column, cells in enumerate(table.columns())
        if not holds_labels(cells, labels) and not is_note(table, column)
    ]


def _choices(table: Table) -> str:
    return show(table.header, 120) if table.header else f"0 to {table.width - 1}"


def input_pair(table: Table, first: Role, second: Role) -> list[int]:
    """Returns the columns of a pair's two texts: as set or trained, or else the only two."""
    pair = _set_or_trained(table, second)
    text = _set_or_trained(table, first)
    if pair and not text:
        text = column_by_name(table.header or [], first, pair, ("text",))
    free = [column for column in range(table.width) if column not in text + pair]
    free = [column for column in free if not is_note(table, column)]
    if table.header:  # A column that is named like a label or a score is no text.
        free = [column for column in free if not re.fullmatch(NUMBER, table.header[column])]
    num_missing = sum(not columns for columns in (text, pair))
    if len(free) == num_missing:
        if not text:
            text = free[:1]
        if not pair:
            pair = free[-1:]
    if not text or not pair:
        fix = f"set --column and --pair_column to two of {_choices(table)}"
        raise DataError(table.path, f"cannot tell which two columns are the pair; {fix}")
    return _checked_texts(table, text, first) + _checked_texts(table, pair, second)


def _set_or_trained(table: Table, role: Role) -> list[int]:
    """Returns the columns that a flag sets or that have the training data's names, or else []."""
    has_trained_name = set(table.lower_names()) & set(role.trained_names())
    if role.given is not None or has_trained_name:
        return table.chosen(role)
    return []


def sentence_table(
    file: TextFile, role: Role, demanded: bool, header: bool | None = None
) -> TextColumns | None:
    """Returns a tagger's input as a table, if it has a sentence per row and not a token."""
    if demanded or header is not None:
        return input_columns(file, role, None, (), True, header)
    try:
        chosen = input_columns(file, role, None, (), demanded)
    except DataError:
        return None
    if chosen is None or not chosen.table.header:
        return None
    has_token_column = any(re.fullmatch(TOKEN, name) for name in chosen.table.header)
    if has_token_column and role.given is None:
        return None
    cells = chosen.table.columns()[chosen.columns[0]]
    has_sentences = chosen.table.is_json or sum(" " in cell for cell in cells) > len(cells) / 2
    return chosen if has_sentences and any(cells) else None


def sign_of_a_table(file: TextFile, role: Role) -> str | None:
    """Says why whole lines might give the model a header, an ID or the answer to read."""
    lines = [line.strip() for line in file.first_lines() if line.strip()]
    if not lines:
        return None
    if json_kind(file):
        return "it starts with a JSON record"
    if sum("\t" in line for line in lines) > len(lines) / 2:
        return "its lines have tabs"
    is_named = _named_as_table(file)
    if is_named and any(re.search(r'[\t,;|]|^"', line) for line in lines):
        return "it is named like one, and has separators or quotes"
    if len(lines[0].split()) == 1 and (is_named or role.fits(lines[0])):
        return f"{show(lines[0])} may be its header"
    return None


def _named_as_table(file: TextFile) -> bool:
    return named_as_json(file) or bool(re.search(r"(?i)\.[ct]sv(\.\w+)?$", file.path.name))
