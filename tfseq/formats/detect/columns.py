"""Chooses a table's columns: text and label, source and target, or the text to predict on."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tfseq.core.errors import DataError, show
from tfseq.formats.delimited import QUOTED
from tfseq.formats.detect.header import SOURCE, TARGET
from tfseq.formats.detect.table import open_table
from tfseq.formats.label_cells import FLAGS
from tfseq.formats.records import json_kind, named_as_json
from tfseq.formats.table import Role, Table
from tfseq.formats.text import TextFile

_ASIDE = re.compile(r"(?i)(.*[ _])?(id|idx|index|split|fold|url|date)|unnamed.*|")


class Choice(NamedTuple):
    text: list[int]
    label: list[int]  # Several are flags, one for each label.
    doubt: str | None  # Words another column that would do as well.


def choose_columns(
    table: Table, texts: Role, labels: Role, known: Collection[str], pair: list[int], several: bool
) -> Choice:
    """Takes them as set, else by name, else by content.

    `known` are the training labels, and `pair` is taken already. With `several`, there may be a
    column of flags per label.
    """
    header, values = table.header or [], table.columns()
    text, label = table.chosen(texts), table.chosen(labels)
    text_is_set, label_is_set = bool(text), bool(label)
    if several and not label and not {"label", "labels"} & {*map(str.lower, header)}:
        label = _flag_columns(table, text + pair)
    flags = label[1:]
    label = label[:1] or _by_name(header, labels, text + pair, "label", "labels")
    text = text or _by_name(header, texts, label + flags + pair, "text")
    taken = text + label + flags + pair
    free = [n for n, cells in enumerate(values) if n not in taken and any(cells)]
    if header or len(free) > (not label) + (not text):
        free = [n for n in free if not _is_aside(table, n)]
    if not label and header and table.sample and (len(free) < 1 + (not text) or labels.trained):
        like = f", such as {labels.trained[0]!r} in the training data" if labels.trained else ""
        raise DataError(
            table.path, f"has no column of labels{like}; add one, or set `label_column`"
        )
    label = label or [n for n in free if _mostly(values[n], known)]
    if len(label) != 1 and len(free) == 1 + (not text):
        label = free if text else _repeating(values, *free)
    free = [n for n in free if n not in label]
    if (
        len(label) != 1
        or {*label, *flags} & {*text, *pair}
        or {*text} & {*pair}
        or not (text or len(free) == 1)
    ):
        choices = f"one of {show(header, 120)}" if header else f"0 to {table.width - 1}"
        fix = f"set `{(texts if len(label) == 1 else labels).option}` to {choices}"
        raise DataError(table.path, f"cannot tell which column is which; {fix}, or set `separator`")
    text = text or [free.pop()]
    doubt = None if text_is_set else _rival_text(table, text[0], free, texts)
    own = values[label[0]]
    for n in free if header and not label_is_set and not flags else ():
        kinds, pairs = len({*values[n]}), len({*zip(values[n], own, strict=True)})
        plain = header[label[0]].lower() in ("label", "labels", "class")
        plain = plain or header[n].lower() in ("source", "lang", "language")
        if not plain and 1 < kinds <= min(50, len(own) / 4) and pairs > len({*own}):
            doubt = f"{table.name(n)} could be the label as well as {table.name(label[0])}"
            doubt += "; set `label_column`"
    return Choice(text, label + flags, doubt)


def _flag_columns(table: Table, taken: list[int]) -> list[int]:
    """Returns the named columns that hold only 0 and 1, if there are several."""
    found = [
        n
        for n, cells in enumerate(table.columns() if table.header else ())
        if any(cells) and {*map(str.lower, cells)} <= FLAGS.keys()
        if n not in taken and not _is_aside(table, n)
    ]
    return found if found[1:] else []


def pair_columns(table: Table, role: Role) -> list[int]:
    """Takes them as set, else those named as source and target, else the only two."""
    names = list(enumerate(table.header or ()))
    ends = [n for usual in (SOURCE, TARGET) for n, name in names if re.fullmatch(usual, name)]
    rest = [n for n, name in names if not re.fullmatch("(?i)id|index|.*_lang.*|", name)]
    columns = table.chosen(role) or (ends if len(ends) == 2 else rest or [*range(table.width)])
    if len(columns) != 2:
        found = f"{len(columns)} cells: {show(table.header or next(iter(table.sample), []))}"
        fix = "set `columns` to [source, target]"
        raise DataError(table.path, f"expected a source and a target, got {found}; {fix}")
    return columns


def input_pair(table: Table, first: Role, second: Role) -> list[int]:
    """Returns the two columns to predict on: as set or trained, or else the only two."""
    named = {*map(str.lower, table.header or ())}
    pair, text = (
        table.chosen(role)
        if role.given is not None or named & {*map(str.lower, role.trained)}
        else []
        for role in (second, first)
    )
    free = [n for n in range(table.width) if n not in text + pair]
    free = [n for n in free if table.width == 2 or not _is_aside(table, n)]
    text = text or _by_name(table.header or [], first, pair, "text") * bool(pair)
    free = [n for n in free if n not in text]
    if len(free) == (not text) + (not pair):
        text, pair = text or free[:1], pair or free[-1:]
    if not text or not pair:
        choices = show(table.header, 120) if table.header else f"0 to {table.width - 1}"
        fix = f"set --column and --pair_column to two of {choices}"
        raise DataError(table.path, f"cannot tell which two columns are the pair; {fix}")
    return text + pair


def named_as_table(file: TextFile) -> bool:
    return named_as_json(file) or bool(re.search(r"(?i)\.[ct]sv(\.\w+)?$", file.path.name))


def input_columns(
    file: TextFile, role: Role, separator: str | None, labels: Collection[str], demanded: bool
) -> tuple[Table, list[int]] | None:
    """Returns a file to predict on as a table with its text columns, if it is certainly one."""
    first = next(filter(str.strip, file.first_lines()), "")
    suffix = named_as_table(file)
    records = suffix and json_kind(file)
    demanded = demanded or bool(records)
    if records and named_as_json(file):
        separator = None  # `first` may be a title.
    elif not separator or separator not in first or (separator == " " and not demanded):
        alone = demanded or (suffix and role.fits(first.strip(' "')))
        outside_quotes = QUOTED.sub("", first)
        separator = "\t" if alone and first and not re.search("[,;|{[]", outside_quotes) else None
    try:
        table = open_table(file, [role, Role("", None, "(?i:id|label)")], separator, None, labels)
    except DataError:
        if demanded:
            raise
        return None
    names, values = table.header or [], table.columns()
    labelled = [n for n in range(table.width) if _mostly(values[n], labels)]
    others = [n for n in range(table.width) if n not in labelled and not _is_aside(table, n)]
    # A line such as "No comment, thanks" must not pass for a header, nor for a labelled row.
    certain = demanded or suffix or table.separator in ("\t", None) or not re.search(", ", first)
    found = table.chosen(role) if role.given is not None else text_keys(names, role)
    if (
        found
        and certain
        and (role.given is not None or not _rival_text(table, found[0], others, role))
    ):
        return table, found
    known = demanded or (names and (suffix or (found and certain)))
    if len(others) == 1 and (known or (labelled and (suffix or "\t" in first or table.sample[4:]))):
        return table, others
    if known:
        fix = f"set --column to one of {show(names, 120) if names else f'0 to {table.width - 1}'}"
        raise DataError(file.path, f"cannot tell which column is the text; {fix}, or --format text")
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


def _is_aside(table: Table, column: int) -> bool:
    """Whether it holds row numbers, or is named like a note on the row."""
    cells = [row[column] for row in table.sample]
    numbers = all(map(str.isdecimal, cells)) and len({*cells}) == len(cells) > 2
    return numbers or bool(table.header and _ASIDE.fullmatch(table.header[column]))


def _mostly(cells: list[str], labels: Collection[str]) -> bool:
    return 2 * sum(cell in labels for cell in cells) > len(cells)


def _repeating(values: list[list[str]], *both: int) -> list[int]:
    """Labels repeat more than texts do, and have fewer words. The two signs must not conflict."""
    signs = [{n: len({*values[n]}) for n in both}]
    if 4 * min(signs[0].values()) > len(values[0]):
        signs.append({n: len(" ".join(values[n]).split()) for n in both})
    return list({min(sign, key=sign.__getitem__) for sign in signs if len({*sign.values()}) > 1})


def _rival_text(table: Table, column: int, others: list[int], role: Role) -> str | None:
    """Words a longer column, if the text is known only by a name such as "title"."""
    sizes = [len("".join(cells).encode()) for cells in table.columns()]
    name, longest = (
        (table.header or ["text"] * table.width)[column],
        max(others, key=sizes.__getitem__, default=column),
    )
    if name.lower() in ("text", *map(str.lower, role.trained)) or sizes[longest] <= sizes[column]:
        return None
    return f"{table.name(longest)} could be the text as well as {name!r}; set `{role.option}`"
