"""Reads RETURNN's vocabulary files, without running them."""

import ast
import json
import re
from pathlib import Path

from tfseq.core.errors import DataError, show
from tfseq.formats.text import read_lines


def read_symbol_list(path: Path) -> dict[str, int]:
    """Reads one symbol per line. An empty line takes an id too."""
    lines = _lines(path)
    for number in [n for n, line in enumerate(lines, 1) if not line][1:]:
        raise DataError(
            f"{path}:{number}", "is a second empty line, and each takes an id; remove it"
        )
    return _checked([(line, n) for n, line in enumerate(lines)], path)


def read_symbol_map(path: Path) -> dict[str, int]:
    """Reads lines of `symbol id`, or a Python dict of them."""
    lines = _lines(path)
    text = "\n".join(lines).strip()
    if text.startswith("{") and text.endswith("}"):
        try:
            pairs = list(ast.literal_eval(text).items())
        except (SyntaxError, ValueError, TypeError, AttributeError, MemoryError) as error:
            raise DataError(path, f"is not a dict of symbols and ids: {error}") from None
        for symbol, number in pairs:
            if not isinstance(symbol, str) or not isinstance(number, int):
                raise DataError(path, f"got {show({symbol: number})}; map strings to integers")
        return _checked(pairs, path)
    pairs = []
    for place, line in enumerate(lines, 1):
        if match := re.fullmatch(r"\s*(\S+)\s+(\d{1,10})\s*", line):
            pairs.append((match[1], int(match[2])))
        elif line.strip():
            raise DataError(f"{path}:{place}", f"got {show(line)}; give a symbol and its id")
    return _checked(pairs, path)


def read_replacements(path: Path) -> dict[str, str]:
    try:
        found = json.loads("\n".join(_lines(path)))
    except json.JSONDecodeError as error:
        raise DataError(f"{path}:{error.lineno}", f"is not JSON: {error.msg}") from None
    if not isinstance(found, dict) or not all(isinstance(x, str) for x in found.values()):
        raise DataError(path, f"got {show(found)}; map each symbol to the text that replaces it")
    return found


def _lines(path: Path) -> list[str]:
    return [line.decode() for line in read_lines(path)]


def _checked(pairs: list[tuple[str, int]], path: Path) -> dict[str, int]:
    found: dict[str, int] = {}
    for symbol, number in pairs:
        if found.setdefault(symbol, number) != number:
            problem = f"gives {show(symbol)} the ids {found[symbol]} and {number}"
            raise DataError(path, f"{problem}; keep one")
    ids = set(found.values())
    for lacking in sorted(set(range(len(ids) or 1)) - ids):
        raise DataError(path, f"has no symbol with the id {lacking}; number them from 0")
    return found
