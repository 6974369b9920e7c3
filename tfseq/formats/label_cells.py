"""Reads cells that list several labels.

Such a cell is a collection as a program prints it, or else labels with one separator between them.
A cell that is neither keeps its brackets, and `Checks` refuses the labels that have them.
"""

import ast
import collections
import json
import re
from collections.abc import Collection, Iterable

# How a column of flags spells yes and no, in lower case.
FLAGS = dict.fromkeys(["", "0", "0.0", "false", "no"], False)
FLAGS |= dict.fromkeys(["1", "1.0", "true", "yes"], True)

# How a list of flags spells them. PostgreSQL writes t and f.
_SET_FLAG = re.compile(r"(?i)1(\.0*)?|true|t")
_UNSET_FLAG = re.compile(r"(?i)0(\.0*)?|false|f")

_EMPTY = re.compile(r"(frozen)?set\(\)|(character|integer|numeric|logical)\(0\)")
_WRAPPED = re.compile(r"(?:frozenset|tensor|(?:np\.)?array)\((.*[]}])(?:, \w+=[^,]*)*\)")
_COLLECTION = re.compile(r"\[(.*)\]|\{(.*)\}|(?:c|list)\((.*)\)|\((|['\"].*|.*,.*)\)")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(('[^']*'|\"[^\"]*\"|[^()]*)\)|np\.(True|False)_")
_QUOTED = r"""u?(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_BARE = r"""[^][(){}"',\s](?:[^][(){}",]|\([^(),"']*\))*"""
_ITEM = re.compile(rf"\s*(?:({_QUOTED})\s*,?|({_BARE})(?:,|\Z))")
_NUMPY_NUMBERS = re.compile(r"(?:\s*(?:[-+\d.e]+|True|False|nan)(?!\S))+\s*")
_DICT_START = re.compile(rf"\{{\s*({_QUOTED}|\d+)\s*:")
_NO_ITEM = ("None", "null", "NULL", "nan", "NaN", "NA", "...")  # NumPy cuts a long array with dots.
_REMARK = re.compile(r"(?<=\w)( \([^()]*\))")
_R_RANGE = re.compile(r"(\d{1,4}):(\d{1,4})")
_PARSER_ERRORS = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)


def list_cell(labels: Iterable[str]) -> str:
    """Returns a cell that `label_lists` reads as exactly these labels."""
    return json.dumps(list(labels), ensure_ascii=False)


def list_separator(cells: Collection[str]) -> str | None:
    """Returns the first of "|", ";" and "," that occurs in a cell, not counting collections."""
    plain_cells = "".join(cell for cell in cells if not is_collection(cell))
    for separator in "|;,":
        if separator in plain_cells:
            return separator
    return None


def label_lists(cells: Collection[str], separator: str | None) -> list[list[str]]:
    """Returns the labels of each cell.

    If the cells are lists of flags, such as [0, 1, 1], the labels are the places of those set.
    """
    is_from_r = any(cell.startswith("c(") for cell in cells)
    lists = []
    for cell in cells:
        if is_collection(cell):
            items = _parse_collection(cell)
        elif is_from_r and (match := _R_RANGE.fullmatch(cell)):  # R prints c(1, 2, 3) as 1:3.
            items = [str(number) for number in range(int(match[1]), int(match[2]) + 1)] or None
        else:
            items = _split(cell, separator) if separator else None
        if items is None:
            items = [cell]
        lists.append([" ".join(item.split()) for item in items])
    if _are_flags(lists):
        return _places_of_flags(cells, lists)
    return [list(filter(None, dict.fromkeys(items))) for items in lists]


def _split(cell: str, separator: str) -> list[str]:
    """Splits a cell at its separators, except within a remark as in "Other (rare, unclear)"."""
    items = [""]
    for number, part in enumerate(_REMARK.split(cell)):
        is_remark = number % 2 == 1
        first, *others = [part] if is_remark else part.split(separator)
        items[-1] += first
        items += others
    return items


def is_collection(cell: str) -> bool:
    """Returns whether a cell is enclosed as a list, a tuple, a set or a dict is."""
    return any(pattern.fullmatch(cell) for pattern in (_COLLECTION, _WRAPPED, _EMPTY))


def _parse_collection(cell: str) -> list[str] | None:
    """Returns the items of a flat collection, and None for a nested or a broken one."""
    if _EMPTY.fullmatch(cell):
        return []
    try:
        return _items_of(json.loads(cell))
    except _PARSER_ERRORS:
        pass
    cell = _NUMPY_SCALAR.sub(r"\1\2", cell)
    wrapped = _WRAPPED.fullmatch(cell)
    if wrapped:
        cell = wrapped[1]
    try:
        if _DICT_START.match(cell):
            return _items_of(ast.literal_eval(cell))
        match = _COLLECTION.fullmatch(cell)
        return _parse_items("".join(match.groups("")).strip()) if match else None
    except _PARSER_ERRORS:
        return None


def _items_of(value: object) -> list[str] | None:
    """Returns the items of a list. A dict holds flags by name, or one list under any name."""
    if isinstance(value, dict):
        values = list(value.values())
        if all(flag in (0, 1) for flag in values):
            return [str(name) for name, flag in value.items() if flag]
        if len(values) == 1:
            value = values[0]
    if isinstance(value, list) and all(isinstance(item, str | int | float) for item in value):
        return [str(item) for item in value]
    return None


def _parse_items(text: str) -> list[str] | None:
    """Parses what stands between the brackets.

    No one parser of a language does: NumPy writes no commas, and PostgreSQL few quotes.
    """
    if _NUMPY_NUMBERS.fullmatch(text):
        text = ",".join(text.split())
    items = []
    position = 0
    while position < len(text):
        match = _ITEM.match(text, position)
        if match is None:
            return None
        quoted, bare = match.groups()
        if quoted:
            items.append(ast.literal_eval(quoted))
        elif bare.strip() in _NO_ITEM or bare.startswith("... "):
            return None
        else:
            items.append(bare)
        position = match.end()
    return items


def _are_flags(lists: list[list[str]]) -> bool:
    """Tells lists of flags from lists of the labels 0 and 1, which name no label twice."""
    values = {item for items in lists for item in items}
    if not all(_SET_FLAG.fullmatch(value) or _UNSET_FLAG.fullmatch(value) for value in values):
        return False
    lengths = {len(items) for items in lists}
    are_equally_long = len(lengths) == 1 and min(lengths) > 1
    return are_equally_long or any(len(set(items)) < len(items) for items in lists)


def _places_of_flags(cells: Iterable[str], lists: list[list[str]]) -> list[list[str]]:
    """Returns, for each list of flags, the indices of those that are set.

    A list of an unusual length may be shifted. It stays one label in brackets, which `Checks`
    refuses.
    """
    lengths = collections.Counter(len(items) for items in lists if items)
    usual_length = lengths.most_common(1)[0][0]
    labels = []
    for cell, items in zip(cells, lists, strict=True):
        if items and len(items) != usual_length:
            labels.append([cell if is_collection(cell) else f"[{cell}]"])
        else:
            labels.append([str(n) for n, flag in enumerate(items) if _SET_FLAG.fullmatch(flag)])
    return labels
