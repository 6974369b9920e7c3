"""Writes the file of `--report`, without replacing any file but an earlier report."""

import os
from collections.abc import Iterable
from pathlib import Path

from tfseq.core.errors import ConfigError, flag
from tfseq.runs.privacy import withheld_rights, withhold

_LAST_LINE = b"\n(Written by tfseq-eval --report.)\n"  # An earlier report is recognised by this.
_USUAL_MODE = 0o666  # `open` asks for this mode for a new file, before the umask applies.


def check_report_path(path: Path) -> None:
    """Refuses a file whose content would be lost. A terminal, a pipe or an empty file has none."""
    if not path.is_file():
        return
    size = path.stat().st_size
    if size == 0:
        return
    with open(path, "rb") as file:
        file.seek(max(0, size - len(_LAST_LINE)))
        ending = file.read()
    if ending != _LAST_LINE:
        raise ConfigError(flag("report"), f"{path} exists, and is no report; name a new file")


def write_report(path: Path, report: str, quoted: Iterable[Path]) -> None:
    """Writes the report so that it is no more readable than the data files that it has `quoted`."""
    try:
        withheld = withheld_rights(quoted, path.absolute().parent)
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        descriptor = os.open(path, flags, _USUAL_MODE & ~withheld)
        with open(descriptor, "wb") as file:
            if path.is_file():  # An earlier report has kept its mode. A terminal must keep its own.
                withhold(path, withheld)
            file.write(report.encode() + b"\n" + _LAST_LINE)
    except OSError as error:
        raise ConfigError(flag("report"), f"cannot write {path}: {error.strerror}") from None
