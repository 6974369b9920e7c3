"""Writes answers to a file of CSV, JSON Lines or Parquet, which appears only when it is whole."""

import csv
import importlib.util
import io
import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

from tfseq.core.atomic import atomic_write
from tfseq.core.errors import ConfigError, flag, show
from tfseq.formats.files import STDIN
from tfseq.formats.texts import input_files
from tfseq.serving.outputs import Answer, as_text, json_line
from tfseq.serving.parquet_answers import write_parquet

# A spreadsheet computes a cell that starts like this, unless it is just a number.
_FORMULA_START = re.compile(r"\s*[-+=@]|[\t\r]")
# Where a spreadsheet splits rows at semicolons, as in much of Europe, a cell can also start in the
# middle of a text. This finds such a place before an "=", or before a sign and a call.
_INNER_FORMULA = re.compile(r'(?<=[;\r\n])(?=[ "]*(=|[-+@][^;\r\n]*\w[(|]))')
_NUMBER = re.compile(r"\s*[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?%?\s*")


def check_output(output: Path, source: Path | None) -> None:
    """Raises ConfigError unless the answers to the input `source` can be written to `output`."""
    suffix = output.suffix.lower()
    if suffix not in _WRITERS:
        problem = f"{show(output.name)} names no format; end it in {', '.join(_WRITERS)}"
        raise ConfigError(flag("output"), problem)
    if suffix == ".parquet" and not importlib.util.find_spec("pyarrow"):
        raise ConfigError(flag("output"), "Parquet needs `pip install pyarrow`; or write .csv")
    if not output.parent.is_dir():
        raise ConfigError(flag("output"), f"the folder {output.parent} does not exist; create it")
    if not output.exists():
        return
    if not output.is_file():
        raise ConfigError(flag("output"), f"{output} is no regular file; choose another name")
    if source is not None and _is_among(output, source):
        raise ConfigError(flag("output"), f"{output} is read as input; choose another name")


def _is_among(output: Path, source: Path) -> bool:
    """Returns whether `output` is a file of the input, even through a link or a redirection."""
    if source != STDIN:
        return any(output.samefile(file) for file in input_files(source))
    try:
        return os.path.samestat(output.stat(), os.fstat(sys.stdin.fileno()))
    except (OSError, ValueError, AttributeError):  # Standard input is closed, or is no file.
        return False


def write_answers(output: Path, records: Iterable[Answer]) -> None:
    """Writes one row per record, in the format of the file's suffix. See `check_output`."""
    target = output.resolve()  # So the file behind a link is replaced, and the link stays.
    mode = target.stat().st_mode & 0o777 if target.exists() else 0o666
    with atomic_write(target, mode) as file:
        _WRITERS[output.suffix.lower()](file, records)


def _write_json_lines(file: IO[bytes], records: Iterable[Answer]) -> None:
    for record in records:
        file.write(json_line(record) + b"\n")


def _write_csv(file: IO[bytes], records: Iterable[Answer]) -> None:
    """Writes UTF-8 with a byte-order mark, which Excel needs. The first record gives the header."""
    text = io.TextIOWrapper(file, "utf-8-sig", errors="replace", newline="")
    rows = None
    try:
        for record in records:
            if rows is None:
                rows = csv.DictWriter(text, list(record))
                rows.writerow({name: _cell(name) for name in record})
            rows.writerow({name: _cell(value) for name, value in record.items()})
    finally:
        text.detach()  # This flushes it, and leaves the file open.


def _cell(value: Any) -> str:
    """Puts an apostrophe before a text that a spreadsheet would run as a formula."""
    text = _INNER_FORMULA.sub("'", as_text(value))
    if _FORMULA_START.match(text) and not _NUMBER.fullmatch(text):
        return "'" + text
    return text


_WRITERS: dict[str, Callable[[IO[bytes], Iterable[Answer]], None]] = {
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".parquet": write_parquet,
}
