"""Writes the file of `--report`, without replacing any file but an earlier report."""

import os
from collections.abc import Iterable
from pathlib import Path

from tfseq.core.errors import ConfigError
from tfseq.runs.privacy import withheld_rights, withhold

_LAST_LINE = b"\n(Written by tfseq-eval --report.)\n"


def check_report_path(path: Path) -> None:
    """A terminal, a pipe and an empty file hold nothing that could be lost."""
    if not path.is_file() or path.stat().st_size == 0:
        return
    with open(path, "rb") as file:
        file.seek(max(0, path.stat().st_size - len(_LAST_LINE)))
        is_report = file.read() == _LAST_LINE
    if not is_report:
        raise ConfigError("--report", f"{path} exists, and is no report; name a new file")


def write_report(path: Path, report: str, quoted: Iterable[Path]) -> None:
    """The report is no more readable than the files that it has `quoted`."""
    try:
        rights = withheld_rights(quoted, path.absolute().parent)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666 & ~rights)
        with open(descriptor, "wb") as file:
            if path.is_file():
                withhold(path, rights)
            file.write(report.encode() + b"\n" + _LAST_LINE)
    except OSError as error:
        raise ConfigError("--report", f"cannot write {path}: {error.strerror}") from None
