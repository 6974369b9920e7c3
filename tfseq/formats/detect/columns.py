"""Chooses a table's columns: text and label, source and target, or the text to predict on."""

import contextlib
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, NoReturn

from tfseq.errors import DataError, show
from tfseq.formats.detect.header import SOURCE, TARGET
from tfseq.formats.detect.table import open_table
from tfseq.formats.table import Role, Table
from tfseq.formats.text import TextFile

_ASIDE = re.compile(r"(?i)(.*[ _])?(id|idx|index|split|source|lang|language|url|date)|unnamed.*|")


class Choice(NamedTuple):
    text: list[int]
    label: int
    doubt: str | None  # Words another column that would do as well.


def choose_columns(table: Table, texts: Role, labels: Role, known: Collection[str]) -> Choice:
    """Takes them as set, else by name, else by content. `known` are the training labels."""
    header = table.header or []
    values = {n: [row[n] for row in table.sample] for n in range(table.width)}
    distinct = {n: len(set(cells)) for n, cells in values.items()}
    words = {n: sum(len(cell.split()) for cell in cells) for n, cells in values.items()}

    def give_up(role: Role) -> NoReturn:
        choices = f"one of {show(header, 120)}" if header else f"0 to {table.width - 1}"
        fix = f"set `{role.option}` to {choices}" + ", or set `separator`" * (not header)
        raise DataError(table.path, f"cannot tell which column is which; {fix}")

    text, label = table.chosen(texts), table.chosen(labels)
    settled = bool(text), bool(label)
    label = label or _by_name(header, labels, text, "label", "labels")
    text = text or _by_name(header, texts, label, "text")
    free = [n for n in values if n not in text + label and any(values[n])]
    if header or len(free) > (not label) + (not text):
        free = [n for n in free if len(values[n]) < 3 or not _is_index(values[n])]
    if not label and len(free) < 1 + (not text) and header and table.sample:
        trained = f", such as {labels.trained[0]!r} in the training data" if labels.trained else ""
        raise DataError(
            table.path, f"has no column of labels{trained}; add one, or set `label_column`"
        )
    if not label:
        label = [n for n in free if 2 * sum(x in known for x in values[n]) > len(values[n])]
    if len(label) != 1 and len(free) == 1 + (not text):
        # Labels repeat more than texts do, and have fewer words. The two signs must not conflict.
        a, b = free[0], free[-1]
        signs = (
            [distinct] if 4 * min(distinct[a], distinct[b]) <= len(values[a]) else [distinct, words]
        )
        label = (
            free if text else list({min(a, b, key=x.__getitem__) for x in signs if x[a] != x[b]})
        )
    if len(label) != 1:
        give_up(labels)
    free = [n for n in free if n not in label]
    if label[0] in text or not (text or len(free) == 1):
        give_up(texts)
    text, doubt = text or [free.pop()], None
    for n in (n for n in free if header and not _ASIDE.fullmatch(header[n])):
        rival = f"{table.name(n)} could be the"
        if not settled[0] and header[text[0]].lower() != "text" and words[n] > words[text[0]]:
            doubt = f"{rival} text as well as {table.name(text[0])}; set `text_column`"
        own = len({*zip(values[n], values[label[0]], strict=True)}) > distinct[label[0]]
        plain = header[label[0]].lower() in ("label", "labels", "class", "target")
        if not settled[1] and not plain and own and 1 < distinct[n] <= min(50, len(values[n]) / 4):
            doubt = f"{rival} label as well as {table.name(label[0])}; set `label_column`"
    return Choice(text, label[0], doubt)


def pair_columns(table: Table, role: Role) -> list[int]:
    """Takes them as set, else those named as source and target, else the only two."""
    names = list(enumerate(table.header or ()))
    ends = [n for usual in (SOURCE, TARGET) for n, name in names if re.fullmatch(usual, name)]
    rest = [n for n, name in names if name.lower() not in ("", "id", "index")]
    columns = table.chosen(role) or (ends if len(ends) == 2 else rest or [*range(table.width)])
    if len(columns) != 2:
        found = f"{len(columns)} cells: {show(table.header or next(iter(table.sample), []))}"
        fix = "set `columns` to [source, target]"
        raise DataError(table.path, f"expected a source and a target, got {found}; {fix}")
    return columns


def input_columns(
    file: TextFile, role: Role, separator: str | None, labels: Collection[str], demanded: bool
) -> tuple[Table, list[int]] | None:
    """Returns a file to predict on as a table with its text columns, if it is certainly one."""
    first = next(filter(str.strip, file.first_lines()), "")
    named = demanded or re.search(r"(?i)\.[ct]sv(\.\w+)?$", file.path.name)
    if not separator or separator not in first or (separator == " " and not demanded):
        separator = (
            "\t"
            if named and not re.search("[,;|]", first) and role.fits(first.strip(' "'))
            else None
        )
    with contextlib.suppress(*[] if demanded else [DataError]):
        table = open_table(
            file, [role, Role("", None, "(?i:id|index|label)")], separator, None, labels
        )
        names, columns = (
            table.header or [],
            [[row[n] for row in table.sample] for n in range(table.width)],
        )
        labelled = [2 * sum(x in labels for x in cells) > len(cells) for cells in columns]
        others = [n for n, cells in enumerate(columns) if not labelled[n] and not _is_index(cells)]
        # A line such as "No comment, thanks" must not pass for a header, nor for a labelled row.
        certain = named or table.separator in ("\t", None)
        found = table.chosen(role) if role.given is not None else text_keys(names, role)
        if found and (certain or " " not in first):
            return table, found
        if len(others) == 1 and (
            demanded or (names and named) or (any(labelled) and (certain or len(table.sample) > 4))
        ):
            return table, others
        choices = show(names, 120) if names else f"0 to {table.width - 1}"
        raise DataError(
            file.path, f"cannot tell which column is the text; set --column to one of {choices}"
        )
    return None


def text_keys(names: Sequence[str], role: Role) -> list[int]:
    """Returns the columns with the training data's names, or the one with a usual name, or none."""
    lower = [name.lower() for name in names]
    if role.trained and {*map(str.lower, role.trained)} <= {*lower}:
        return [lower.index(name.lower()) for name in role.trained]
    return _by_name(list(names), role, [], "text")


def _by_name(header: list[str], role: Role, taken: list[int], *plain: str) -> list[int]:
    """Returns the one column with a `plain` name, or else the one with a usual name, or none."""
    usual = [n for n, name in enumerate(header) if role.fits(name) and n not in taken]
    usual = [n for n in usual if header[n].lower() in plain] or usual
    return usual if len(usual) == 1 else []


def _is_index(cells: list[str]) -> bool:
    return all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)
