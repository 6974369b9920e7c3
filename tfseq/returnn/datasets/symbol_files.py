"""Reads RETURNN's vocabulary files, without running them."""

import ast
import json
import re
from pathlib import Path

from tfseq.core.errors import DataError, Line, show
from tfseq.formats.text import read_lines


def read_symbol_list(path: Path) -> dict[str, int]:
    """Reads one symbol per line, and returns their ids. An empty line takes an id too."""
    lines = _lines(path)
    empty_lines = [number for number, line in enumerate(lines, 1) if not line]
    if len(empty_lines) > 1:
        problem = "is a second empty line, and each takes an id; remove it"
        raise DataError(Line(path, empty_lines[1]), problem)
    pairs = [(symbol, symbol_id) for symbol_id, symbol in enumerate(lines)]
    return _checked_ids(pairs, path)


def read_symbol_map(path: Path) -> dict[str, int]:
    """Reads lines of `symbol id`, or a Python dict of them, and returns the ids."""
    lines = _lines(path)
    text = "\n".join(lines).strip()
    if text.startswith("{") and text.endswith("}"):
        return _checked_ids(_pairs_of_dict(text, path), path)
    return _checked_ids(_pairs_of_lines(lines, path), path)


def read_replacements(path: Path) -> dict[str, str]:
    """Reads a JSON object that maps symbols to the texts that replace them."""
    try:
        replacements = json.loads("\n".join(_lines(path)))
    except json.JSONDecodeError as error:
        raise DataError(Line(path, error.lineno), f"is not JSON: {error.msg}") from None
    is_dict = isinstance(replacements, dict)
    if not is_dict or not all(isinstance(text, str) for text in replacements.values()):
        fix = "map each symbol to the text that replaces it"
        raise DataError(path, f"got {show(replacements)}; {fix}")
    return replacements


def _lines(path: Path) -> list[str]:
    return [line.decode() for line in read_lines(path)]


def _pairs_of_dict(text: str, path: Path) -> list[tuple[str, int]]:
    try:
        pairs = list(ast.literal_eval(text).items())
    except (SyntaxError, ValueError, TypeError, AttributeError, MemoryError) as error:
        raise DataError(path, f"is not a dict of symbols and ids: {error}") from None
    for symbol, symbol_id in pairs:
        if not isinstance(symbol, str) or not isinstance(symbol_id, int):
            raise DataError(path, f"got {show({symbol: symbol_id})}; map strings to integers")
    return pairs


def _pairs_of_lines(lines: list[str], path: Path) -> list[tuple[str, int]]:
    pairs = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        match = re.fullmatch(r"\s*(\S+)\s+(\d{1,10})\s*", line)
        if not match:
            raise DataError(Line(path, number), f"got {show(line)}; give a symbol and its id")
        pairs.append((match[1], int(match[2])))
    return pairs


def _checked_ids(pairs: list[tuple[str, int]], path: Path) -> dict[str, int]:
    """Refuses a symbol with two ids, and a gap in the ids. Several symbols may share an id."""
    ids: dict[str, int] = {}
    for symbol, symbol_id in pairs:
        first_id = ids.setdefault(symbol, symbol_id)
        if first_id != symbol_id:
            problem = f"gives {show(symbol)} the ids {first_id} and {symbol_id}"
            raise DataError(path, f"{problem}; keep one")
    used = set(ids.values())
    expected = set(range(max(1, len(used))))  # An empty file lacks the id 0.
    missing = expected - used
    if missing:
        raise DataError(path, f"has no symbol with the id {min(missing)}; number them from 0")
    return ids
