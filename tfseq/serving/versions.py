"""The versions of an export, which are folders that are named by numbers."""

from collections.abc import Iterator
from pathlib import Path

from tfseq.core.errors import DataError


def version_of(path: Path) -> int | None:
    """Returns the number that a path is named by, if it is."""
    if path.name.isascii() and path.name.isdigit():
        return int(path.name)
    return None


def latest_version(base: Path) -> Path:
    """Returns the version with the highest number in a folder, or the folder if it has none."""
    if not base.is_dir():
        raise DataError(base, "is no folder; give the path that tfseq-export has printed")
    versions = {number: path for number, path in _numbered(base) if path.is_dir()}
    return versions[max(versions)] if versions else base


def next_version(base: Path) -> Path:
    """Returns the path after the highest number in a folder, even if a file has that number."""
    highest = max((number for number, _ in _numbered(base)), default=0)
    return base / str(highest + 1)


def _numbered(base: Path) -> Iterator[tuple[int, Path]]:
    for path in base.iterdir():
        number = version_of(path)
        if number is not None:
            yield number, path
