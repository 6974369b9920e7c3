"""Finds the separator, the header, and the columns of text and label, in a sample of a table."""

import collections
import contextlib
import dataclasses
import re
import statistics
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NoReturn

from tfseq.errors import DataError, show, unknown
from tfseq.formats.delimited import Row, read_rows

Column = str | int

SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}
# The first of each wins over the others, which must be alone to count.
_NAMES = {
    "text_column": "text sentence title question content review body utterance tweet message "
    "document query comment headline description".split(),
    "label_column": "label class category intent target sentiment topic tag labels".split(),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOptions:
    """What the user can set; None means detect it. Columns are names, or numbers from 0."""

    separator: str | None = None
    header: bool | None = None
    text_column: Column | list[Column] | None = None
    label_column: Column | None = None


@dataclasses.dataclass(frozen=True)
class Columns:
    """How to read a table."""

    separator: str  # One character.
    skip: int  # The lines above the header, or above the first row.
    header: list[str] | None  # Its cells, if there is one.
    width: int  # The cells of a row, without empty ones at the end.
    text: list[int]  # text and label: Column numbers.
    label: int

    def __str__(self) -> str:
        def name(column: int) -> str:
            return show(self.header[column]) if self.header else f"column {column}"

        parts = [f"separated by {SEPARATORS.get(self.separator, repr(self.separator))}"]
        parts += [f"{self.skip} lines above the table skipped"] if self.skip else []
        parts += ["a header" if self.header else "no header"]
        parts += [f"text in {' and '.join(map(name, self.text))}, label in {name(self.label)}"]
        return ", ".join(parts)


def detect_columns(
    lines: list[str], path: Path, given: TableOptions, labels: Collection[str]
) -> Columns:
    """`lines` is the start of the file, and `labels` are those of the training data, if known."""
    hint = re.fullmatch(r'"?sep=(.)"?\s*', lines[0])  # Excel's own mark.
    skip, separator = int(bool(hint)), given.separator or (hint and hint[1])
    if not separator:
        separator = _find_separator(lines, path, given)
    rows = _sample(lines[skip:], separator, path, 1 + skip)
    if not rows:
        list(read_rows(lines[skip:], separator, path, 1 + skip))
        raise DataError(path, "holds no rows; give one text and its label per row")
    found = _find_header(rows, given, labels)
    if found is not None:
        skip, rows = rows[found][0] - 1 if found else skip, rows[found:]
    header = [cell.strip() for cell in rows.pop(0)[1]] if found is not None else None
    width = _filled(header) if header else _usual_width(rows)
    table = [[cell.strip() for cell in cells[:width]] for _, cells in rows if len(cells) >= width]
    text, label = choose_columns(header, width, table, path, given, labels)
    if header is None and given.header is None and _looks_like_header(table, text, label, labels):
        problem = f"{show(table[0])} may be a header or an example; set `header` to True or False"
        if not all(table[0]):
            problem = f"{show(table[0])} looks like a title; remove it, or put a header below it"
        raise DataError(f"{path}:{rows[0][0]}", problem)
    return Columns(separator, skip, header, width, text, label)


def choose_columns(
    header: Sequence[str] | None,
    width: int,
    table: list[list[str]],
    path: Path,
    given: TableOptions,
    labels: Collection[str],
) -> tuple[list[int], int]:
    """Returns the text and label columns: as given, else by name, else by their content."""

    def give_up(option: str) -> NoReturn:
        choices = f"one of {show(list(header), 120)}" if header else f"0 to {width - 1}"
        raise DataError(path, f"cannot tell which column is which; set `{option}` to {choices}")

    text = _named("text_column", header, width, path, given)
    label = next(iter(_named("label_column", header, width, path, given)), None)
    values = {c: [row[c] for row in table] for c in range(width) if c not in (*text, label)}
    free = [c for c in values if any(values[c])]
    if len(free) > (label is None) + (not text):
        free = [c for c in free if not _is_index(values[c])]
    if label is None:
        label = _label_among({c: values[c] for c in free}, bool(text), labels)
        if label is None:
            give_up("label_column")
    text = text or [c for c in free if c != label]
    if label in text or (len(text) != 1 and given.text_column is None):
        give_up("text_column")
    return text, label


def _named(
    option: str, header: Sequence[str] | None, width: int, path: Path, given: TableOptions
) -> list[int]:
    names, wanted = [name.lower() for name in header or ()], getattr(given, option)
    if wanted is None:
        other = _given_names(given)
        usual = [name for name in _NAMES[option] if name in names and name not in other]
        usual = usual[:1] if usual[:1] == _NAMES[option][:1] else usual
        return [names.index(usual[0])] if len(usual) == 1 and names.count(usual[0]) == 1 else []
    found = []
    for column in wanted if isinstance(wanted, list) else [wanted]:
        if isinstance(column, str) and column.lower() not in names:
            raise DataError(path, f"`{option}`: {unknown('column', column, header or ())}")
        if isinstance(column, int) and not -width <= column < width:
            raise DataError(path, f"`{option}` is {column}; the columns are 0 to {width - 1}")
        found.append(names.index(column.lower()) if isinstance(column, str) else column % width)
    return found


def _label_among(
    columns: dict[int, list[str]], has_text: bool, labels: Collection[str]
) -> int | None:
    known = [c for c, cells in columns.items() if 2 * sum(x in labels for x in cells) > len(cells)]
    if len(known) == 1 or (has_text and len(columns) == 1):
        return (known or list(columns))[0]
    if has_text or len(columns) != 2:
        return None
    # Labels repeat more than texts do, and have fewer words. The two signs must not conflict.
    first, second = columns.values()
    words = (sum(len(x.split()) for x in cells) for cells in (first, second))
    votes = {_sign(len(set(first)), len(set(second))), _sign(*words)} - {0}
    if len(votes) != 1 and 4 * min(len(set(cells)) for cells in (first, second)) <= len(first):
        votes = {_sign(len(set(first)), len(set(second)))} - {0}
    return list(columns)[votes.pop() > 0] if len(votes) == 1 else None


def _sign(a: int, b: int) -> int:
    return (a > b) - (a < b)


def _is_index(cells: list[str]) -> bool:
    return all(cell.isdecimal() for cell in cells) and len(set(cells)) == len(cells)


def _find_separator(lines: list[str], path: Path, given: TableOptions) -> str:
    shares = {}
    for separator in SEPARATORS:
        rows = _sample(lines, separator, path)
        if _find_header(rows, dataclasses.replace(given, header=None)) is not None:
            return separator
        width = _usual_width(rows)
        if width > 1:
            shares[separator] = sum(len(cells) == width for _, cells in rows) / len(rows)
    best = [separator for separator, share in shares.items() if share == max(shares.values())]
    if "\t" in shares or len(best) == 1:  # Texts are full of commas, but seldom hold tabs.
        return "\t" if "\t" in shares else best[0]
    if best:
        problem = f"can be split at {' or '.join(map(repr, best))}; set `separator` to one"
        raise DataError(path, problem)
    line = next(line for line in lines if line.strip())
    problem = f"{show(line)} has no label that a tab, comma or semicolon sets apart"
    fix = "set `separator` (' ' if the first word is the label), or `format`"
    raise DataError(path, f"{problem}; {fix}")


def _sample(lines: list[str], separator: str, path: Path, first: int = 1) -> list[Row]:
    rows: list[Row] = []
    with contextlib.suppress(DataError):  # A wrong separator, or the sample ends inside a cell.
        rows.extend(read_rows(lines, separator, path, first))
    return rows


def _filled(cells: list[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _usual_width(rows: list[Row]) -> int:
    """The commonest number of cells, without columns at the end that are always empty."""
    counts = collections.Counter(len(cells) for _, cells in rows)
    width = max(counts, key=lambda n: (counts[n], n), default=0)
    return max((_filled(cells) for _, cells in rows if len(cells) == width), default=0)


def _given_names(given: TableOptions) -> set[str]:
    text = given.text_column if isinstance(given.text_column, list) else [given.text_column]
    return {column.lower() for column in (*text, given.label_column) if isinstance(column, str)}


def _find_header(rows: list[Row], given: TableOptions, labels: Collection[str] = ()) -> int | None:
    """Returns the header's place among the rows; only titles may stand above it."""
    if given.header is False:
        return None
    width, named = _usual_width(rows), _given_names(given)
    for place, (_, cells) in enumerate(rows[:20]):
        names = {cell.strip().lower() for cell in cells} - {""}
        if len(names) < 2:
            continue
        text, label = (bool(names & {*usual}) for usual in _NAMES.values())
        # A word such as "question" or "review" can be a label too, but then it recurs.
        later = {cell.strip().lower() for _, more in rows[place + 1 :] for cell in more}
        short = all(len(name.split()) <= 3 for name in names) and not names & later
        short = short and not any(cell.strip() in labels for cell in cells)
        if given.header or names & named or (text and label) or ((text or label) and short):
            return place
        if len(cells) >= width:
            break
    return None


def _looks_like_header(
    table: list[list[str]], text: list[int], label: int, labels: Collection[str]
) -> bool:
    """Whether the first row is short, has a label of its own, and is unlike the rest."""
    if len(table) < 3 or table[0][label] in labels:
        return False
    first, *rest = table
    counts = collections.Counter(row[label] for row in rest)
    if first[label] in counts or any(len(cell.split()) > 3 or len(cell) > 30 for cell in first):
        return False
    size = statistics.median(len(row[text[0]]) for row in rest)
    numbers = all(name.isdecimal() for name in counts) and not first[label].isdecimal()
    seldom_alone = 50 * list(counts.values()).count(1) < len(rest)
    return numbers or seldom_alone or size > 2 * len(first[text[0]])
